"""Messages for text that does not parse."""

import re
from itertools import pairwise

from lark import Token

from ppl.errors import ModelError, Source, Span, did_you_mean
from ppl.ir.labels import KEYWORDS
from ppl.syntax.layout import STATEMENTS, token_span

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_QUOTES = {'"': "label", "`": "name"}
_CHARACTER_HELP = {
    "&": "write `and`",
    "?": "write `if condition then value else value`",
    "!": "write `not`",
    **dict.fromkeys("'\u2018\u2019\u201c\u201d", 'labels take straight double quotes: "like this"'),
    "\u2212": "write `-`",
    ".": "put a name that has a dot between backticks",
}
_STATEMENT_HELP = {
    **dict.fromkeys(("for", "while"), "repeat statements with `plate i in D { ... }`"),
    **dict.fromkeys(("if", "match"), "it yields a value or a distribution: `node x ~ if c then d else e`"),
    **dict.fromkeys(("+", "-", "*", "^", "@", "~", "=", "and", "or"), "to go on, end the line above with it"),
    "/": "a comment starts with `#`; to go on with a division, end the line above with `/`",
}
# What was most likely left out, when the parser would have accepted it.
_MISSING = {"THEN": "`then`", "ELSE": "`else`", "IN": "`in`", "NUMBER": "a value", "NAME": "a name"}
_PLATE = "write `plate i in D { ... }`, with a domain such as `N` or `1..N`"
_ODD_VALUE = re.compile(r'(?<![<>])=++\s*+(?!-?[0-9.]++(?![^\s,|)])|[^\W\d]\w*+(?![^\s,|)]))([^\s,|()"`]++)')
_QUERY = "write `P(targets | conditions)`"


def unexpected_character(source: Source, at: int) -> ModelError:
    character, span = source.text[at], Span(source, at, at + 1)
    if character in _QUOTES:
        return ModelError(f"this {_QUOTES[character]} is never closed", span, "close it on the same line")
    shown = f"`{character}`" if character.isprintable() else repr(character)
    return ModelError(f"unexpected character {shown}", span, _CHARACTER_HELP.get(character))


def unexpected_token(source: Source, before: list[Token], token: Token, expected: set[str], start: str) -> ModelError:
    span = token_span(source, token)
    found = "end of text" if token.type == "$END" else "end of line" if token == "\n" else f"`{token}`"
    if start == "question" and len(before) < 2:
        return ModelError("this is not a query", span, _QUERY)
    if token.type == "$END" and (opener := _open_plate(before)):
        return ModelError("this `<` is never closed", token_span(source, opener), "end the plate with `>`")
    if "NODE" in expected and token.type != "CLOSE":
        return ModelError(f"expected a statement, found {found}", span, _statement_cure(source, token))
    if before and token in STATEMENTS and "NUMBER" in expected and token.line != before[-1].line:
        message = f"expected a value after `{before[-1]}`"
        return ModelError(message, token_span(source, before[-1]), "finish the line, or remove it")
    if token in KEYWORDS and token not in ("if", "not", "then", "else") and "NAME" in expected:
        cure = f'to use it as a name, put it between backticks; as a label, write "{token}"'
        return ModelError(f"`{token}` is a keyword", span, cure)
    missing = next((text for kind, text in _MISSING.items() if kind in expected and len(expected) < 16), None)
    message = f"expected {missing}, found {found}" if missing else f"unexpected {found}"
    quoting = _label_cure(span) if start != "model" else None
    return ModelError(message, span, quoting or _place_cure(before, token, expected) or _expression_cure(before, token))


def _label_cure(span: Span) -> str | None:
    """For a value in a query, such as `1_1` or `<5`, copied from another tool's file."""
    for found in _ODD_VALUE.finditer(span.source.text):
        if found.start(1) <= span.start <= found.end(1):
            return f'if `{found[1]}` is a label, write "{found[1]}"'
    return None


def _open_plate(before: list[Token]) -> Token | None:
    openers = []
    for previous, token in pairwise(before):
        if previous == "<" and token in STATEMENTS:
            openers.append(previous)
        elif token.type == "CLOSE" and openers and previous != "<":
            openers.pop()
    return openers[-1] if openers else None


def _statement_cure(source: Source, token: Token) -> str | None:
    rest = source.text[token_span(source, token).stop :]
    if token.type == "NAME" and (sign := re.match(r"\s*(\[[^]]*\])?\s*(~|=|<-)", rest)):
        return f"start it with `{'node' if sign[2] == '~' else 'let'}`"
    otherwise = f"a statement starts with one of: {', '.join(STATEMENTS)}"
    return _STATEMENT_HELP.get(token) or did_you_mean(token, STATEMENTS, otherwise)


def _place_cure(before: list[Token], token: Token, expected: set[str]) -> str | None:
    """Advice that follows from the statement or the braces that the token stands in."""
    start = max((at for at, other in enumerate(before) if other in STATEMENTS), default=len(before))
    statement, open_at = before[start:], []
    for at, other in enumerate(statement):
        if other in ("(", "[", "{"):
            open_at.append(at)
        elif other in (")", "]", "}") and open_at:
            open_at.pop()
    if not statement or token in STATEMENTS or token.type == "CLOSE":
        return None
    if statement[0] == "plate" and not open_at:
        return _PLATE
    if statement[0] == "query" and len(statement) < 3:
        return _QUERY
    if open_at and statement[open_at[-1]] == "[" and token == ":":
        return "there are no slices: `X[i]` is a row, `transpose(X)[j]` is a column, and a plate gives `X[i, j]`"
    if open_at and statement[open_at[-1]] == "{":
        if "match" not in statement:
            return "separate the labels with commas, and put any that is not a name between double quotes"
        if token == ",":
            return "end each row with a new line or `;`"
        return "write a row as `pattern -> value`" if "ARROW" in expected else None
    if len(statement) == 2 and statement[0] in ("data", "param", "node", "let"):
        return {",": "declare each variable in a statement of its own", "<": "write `=`"}.get(token)
    return None


def _expression_cure(before: list[Token], token: Token) -> str | None:
    line = before[max((at for at, other in enumerate(before) if other.type == "END"), default=0) :]
    if token == "*" and line[-1:] == ["*"]:
        return "write a power as `x^2`"
    if token == "=":
        return "compare with `==`"
    if token == "|":
        return "write `or`; `|` only separates a query's conditions"
    if token.type == "CLOSE":
        return "a `>` at the end of a line closes a plate; put the right side of a comparison on the same line"
    if token in _COMPARISONS and any(other in _COMPARISONS for other in line):
        return "comparisons do not chain: write `a < x and x < b`"
    if token in ("if", "not"):
        return f"put the `{token}` expression in parentheses"
    if token in STATEMENTS:
        return "start each statement on a new line, or after `;`"
    if line.count(Token("IF", "if")) > line.count(Token("ELSE", "else")):
        return "write `if condition then value else value`"
    if token.type in ("NAME", "NUMBER") and line and line[-1].type in ("NAME", "NUMBER"):
        return "an operator or a comma is missing before it"
    return None
