"""Any text as tokens, with its comments and its mistakes, for tools that work on what is still being written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ppl.ir.labels import KEYWORDS
from ppl.syntax.layout import LINE_GOES_ON_AFTER, STATEMENTS

TYPES = ("bool", "int", "count", "real", "positive", "unit", "simplex", "ordered", "covariance")

_TOKEN = re.compile(
    r"""(?P<space>[^\S\n]+) | (?P<newline>\n) | (?P<comment>\#.*)
    | (?P<name>[^\W\d][\w\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e]* | `(?:[^`\n]|``)++`?)
    | (?P<number>(?:[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<string>"(?:[^"\\\n]|\\.)*+"?)
    | (?P<sign>[=!<>]= | -> | \.\. | [-+*/%@^<>=~:|,;()\[\]{}])
    | (?P<stray>.)""",
    re.VERBOSE,
)
_STATEMENT_END = re.compile(r"(?:[^\S\n]|>)*+(?:[\n;}#]|\Z)")
_BEFORE_MEMBERS = ("in", "=", ":", "(", "[", ",")


class Token(NamedTuple):
    """`kind` is `keyword`, or the name of a group in the pattern above."""

    kind: str
    text: str
    start: int

    @property
    def stop(self) -> int:
        return self.start + len(self.text)

    @property
    def is_code(self) -> bool:
        return self.kind not in ("space", "newline", "comment")


def scan(text: str) -> Iterator[Token]:
    """Every character is in one token."""
    for found in _TOKEN.finditer(text):
        yield Token("keyword" if found[0] in KEYWORDS else found.lastgroup or "", found[0], found.start())


def styled(text: str) -> Iterator[tuple[str, Token]]:
    """Each token after its style: `statement`, `constant`, `distribution`, `function`, `type`, or else its kind."""
    tokens, previous = list(scan(text)), ""
    following = iter([*(token.text for token in tokens if token.is_code), ""][1:])
    for token in tokens:
        style = token.kind
        if token.is_code:
            is_called = next(following) == "("
            if token.kind == "keyword":
                style = "statement" if token.text in STATEMENTS else style
                style = "constant" if token.text in ("true", "false") else style
            elif token.kind == "name" and is_called:
                style = "distribution" if token.text[0].isupper() else "function"
            elif previous == ":" and token.text in TYPES:
                style = "type"
            previous = token.text
        yield style, token


@dataclass(eq=False)
class Level:
    """What stands between two brackets. `role` is `model`, `plate`, `match`, `members`, `(` or `[`."""

    role: str
    # Each `if` that has no `else` yet, and each `plate` or `match` that has no body.
    waiting: list[str] = field(default_factory=list)

    @property
    def is_block(self) -> bool:
        return self.role in ("model", "plate", "match")


class Nesting:
    """Where in a text its tokens have got to. It takes mistakes in its stride, and leaves them to the parser."""

    def __init__(self) -> None:
        self.levels = [Level("model")]
        # The last token of the statement or the row under way.
        self.last = ""

    @property
    def goes_on(self) -> bool:
        """Whether a new line here would continue a statement or a row."""
        level = self.levels[-1]
        return not level.is_block or bool(level.waiting) or self.last in LINE_GOES_ON_AFTER

    @property
    def is_finished(self) -> bool:
        return len(self.levels) == 1 and not self.goes_on

    def take(self, token: Token, text: str) -> None:
        """`text` is what the token was scanned from."""
        level, word = self.levels[-1], token.text
        if word == ";" or (word == "\n" and not self.goes_on):
            level.waiting, self.last = [], ""
            return
        if not token.is_code:
            return
        awaited = level.waiting[-1] if level.waiting else ""
        if word in ("if", "plate", "match"):
            level.waiting.append(word)
        elif word == "else" and awaited == "if":
            level.waiting.pop()
        elif word in ("(", "["):
            self.levels.append(Level(word))
        elif word == "{" and (self.last in _BEFORE_MEMBERS or awaited in ("", "if")):
            self.levels.append(Level("members"))
        elif word == "{" or (word == "<" and awaited == "plate"):
            self.levels.append(Level(level.waiting.pop()))
            word = ""
        elif len(self.levels) > 1 and (
            word in (")", "]", "}")
            or (word == ">" and level.role == "plate" and _STATEMENT_END.match(text, token.stop))
        ):
            self.levels.pop()
        self.last = word


def nesting_after(text: str) -> Nesting:
    nesting = Nesting()
    for token in scan(text):
        nesting.take(token, text)
    return nesting
