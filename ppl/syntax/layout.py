"""Where statements end: a pass between the lexer and the parser."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from lark import Token

from ppl.errors import ModelError, Source, Span

STATEMENTS = ("domain", "data", "param", "node", "let", "factor", "plate", "observe", "query")
_DEEPEST = 10_000
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
LINE_GOES_ON_AFTER = {*",+-*/%@^<=~:|{", "==", "!=", "<=", ">=", "->", "..", "and", "or", "xor", "not"}
LINE_GOES_ON_AFTER |= {"if", "then", "else", "in"}
LINE_GOES_ON_BEFORE = {"then", "else", "{"}


def token_span(source: Source, token: Token) -> Span:
    start = token.start_pos or 0
    return Span(source, start, start + len(token))


def lay_out(tokens: Iterable[Token], source: Source, is_question: bool) -> Iterator[Token]:
    """The tokens that the grammar expects: one END between statements or rows, and no others."""
    kept = _equate(_close_plates(_join_lines(tokens, source)), is_question)
    previous = None
    for token, following in pairwise([*kept, None]):
        assert token is not None
        if token.type == "END":
            opens_block = previous is None or previous.type == "END" or previous in ("{", "<")
            closes_block = following is None or following.type in ("END", "CLOSE") or following == "}"
            if opens_block or closes_block:
                continue
        previous = token
        yield token


def _join_lines(tokens: Iterable[Token], source: Source) -> list[Token]:
    kept: list[Token] = []
    brackets: list[Token] = []
    for token in tokens:
        # Comparing a token's text is several times faster than comparing the token.
        text, previous = token.value, kept[-1].value if kept else "\n"
        if text == "\n":
            if previous == "\n" or previous in LINE_GOES_ON_AFTER or (brackets and brackets[-1].value != "{"):
                continue
        elif text in LINE_GOES_ON_BEFORE and kept and previous == "\n":
            kept.pop()
        if text in _CLOSERS:
            brackets.append(token)
            if len(brackets) > _DEEPEST:
                message = f"brackets are nested over {_DEEPEST:,} deep, which is the limit"
                raise ModelError(message, token_span(source, token))
        elif text in (")", "]", "}"):
            if not brackets:
                raise ModelError(f"this `{text}` closes nothing", token_span(source, token), "remove it")
            opener = brackets.pop()
            if _CLOSERS[opener.value] != text:
                cure = f"add `{_CLOSERS[opener]}` before the `{text}` on line {token.line}"
                raise ModelError(f"this `{opener}` is never closed", token_span(source, opener), cure)
        kept.append(token)
    if brackets:
        opener = brackets[-1]
        raise ModelError(f"this `{opener}` is never closed", token_span(source, opener), f"add `{_CLOSERS[opener]}`")
    return kept


def _close_plates(tokens: list[Token]) -> list[Token]:
    ends_statement = True
    for at in reversed(range(len(tokens))):
        token = tokens[at]
        if token.value == ">" and ends_statement:
            tokens[at] = token.update(type="CLOSE")
        else:
            ends_statement = token.type == "END" or token.value == "}"
    return tokens


def _equate(tokens: list[Token], is_question: bool) -> list[Token]:
    """Read `=` as `==` in queries, except for a distribution's keywords."""
    in_query = is_question
    in_distribution = [False]
    for at, token in enumerate(tokens):
        if token.value == "query":
            in_query = True
        elif token.type == "END" and len(in_distribution) == 1:
            in_query = is_question
        elif token.value in ("(", "["):
            in_distribution.append(token == "(" and at > 0 and tokens[at - 1][0].isupper() and tokens[at - 1] != "P")
        elif token.value in (")", "]"):
            in_distribution.pop()
        elif token.value == "=" and in_query and not (in_distribution[-1] and tokens[at - 2] in ("(", ",")):
            tokens[at] = token.update(type="SAME")
    return tokens
