"""Messages for text that does not parse."""

from lark import Token

from ppl.errors import ModelError, Source, Span, did_you_mean
from ppl.ir.labels import KEYWORDS
from ppl.syntax.layout import token_span

_STATEMENTS = ("domain", "data", "param", "node", "let", "factor", "plate", "observe", "query")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_CHARACTER_HELP = {
    '"': 'close the label with `"` on the same line',
    "`": "close the name with a backtick on the same line",
    "&": "write `and`",
    "!": "write `not`",
    **dict.fromkeys("'\u2018\u2019\u201c\u201d", 'labels take straight double quotes: "like this"'),
    "\u2212": "write `-`",
    ".": "put a name that has a dot between backticks",
}
# What was most likely left out, when the parser would have accepted it.
_MISSING = {
    "THEN": "`then`",
    "ELSE": "`else`",
    "IN": "`in`",
    "NUMBER": "a value",
    "NAME": "a name",
}


def unexpected_character(source: Source, at: int) -> ModelError:
    character = source.text[at]
    shown = f"`{character}`" if character.isprintable() and character != "`" else repr(character)
    return ModelError(f"unexpected character {shown}", Span(source, at, at + 1), _CHARACTER_HELP.get(character))


def unexpected_token(source: Source, before: list[Token], token: Token, expected: set[str], start: str) -> ModelError:
    span = token_span(source, token)
    found = "end of text" if token.type == "$END" else "end of line" if token == "\n" else f"`{token}`"
    previous = str(before[-1]) if before else ""
    if start == "question" and len(before) < 2:
        return ModelError("this is not a query", span, "write `P(targets | conditions)`")
    if "NODE" in expected:
        cure = f"a statement starts with one of: {', '.join(_STATEMENTS)}"
        return ModelError(f"expected a statement, found {found}", span, did_you_mean(token, _STATEMENTS, cure))
    if token in KEYWORDS and token not in ("if", "not") and "NAME" in expected:
        cure = f'to use it as a name, put it between backticks; as a label, write "{token}"'
        return ModelError(f"`{token}` is a keyword", span, cure)
    missing = next((text for kind, text in _MISSING.items() if kind in expected and len(expected) < 16), None)
    message = f"expected {missing}, found {found}" if missing else f"unexpected {found}"
    return ModelError(message, span, _cure(before, previous, token))


def _cure(before: list[Token], previous: str, token: Token) -> str | None:
    line = before[max((at for at, other in enumerate(before) if other.type == "END"), default=0) :]
    if token == "*" and previous == "*":
        return "write a power as `x^2`"
    if token == "=":
        return "compare with `==`"
    if token == "|":
        return "write `or`; `|` only separates a query's conditions"
    if token in _COMPARISONS and any(other in _COMPARISONS for other in line):
        return "comparisons do not chain: write `a < x and x < b`"
    if token in ("if", "not"):
        return f"put the `{token}` expression in parentheses"
    if token.type == "CLOSE":
        return "a `>` at the end of a line closes a plate; put the right side of a comparison on the same line"
    if token in _STATEMENTS:
        return "start each statement on a new line, or after `;`"
    if line.count(Token("IF", "if")) > line.count(Token("ELSE", "else")):
        return "write `if condition then value else value`"
    if token.type in ("NAME", "NUMBER") and before and before[-1].type in ("NAME", "NUMBER"):
        return "an operator or a comma is missing before it"
    return None
