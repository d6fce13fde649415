"""A model's text with standard spaces and indentation. Its tokens, its comments and its line breaks stay."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from ppl.errors import ModelError, Source
from ppl.garbage import without_collection
from ppl.syntax.parser import parse_model
from ppl.syntax.printer import aligned_rows
from ppl.syntax.scanning import Level, Nesting, Token, scan

_STEP = 2
# Declarations whose heads differ by more than this would be harder to read in columns.
_MOST_PADDING = 16
_DECLARATIONS = ("domain", "data", "param", "node", "let")
_LITERALS = ("true", "false")


@dataclass
class _Line:
    # The level that it starts in, and whether it starts a statement or a row there.
    level: Level
    is_first: bool
    indent: int = 0
    is_last: bool = True
    text: str = ""
    comment: str = ""
    tokens: list[Token] = field(default_factory=list)
    # Each sign at the line's own level, and where it is in `text`.
    signs: list[tuple[str, int]] = field(default_factory=list)
    # Whether it leaves its level, or a later line stands under one of its brackets.
    is_pinned: bool = False

    def __str__(self) -> str:
        content = "  ".join(filter(None, [self.text, self.comment]))
        return " " * self.indent + content if content else ""


@without_collection()
def formatted(source: Source) -> str:
    """Text that does not parse is refused, and so is a result that would parse differently."""
    statements, lines = parse_model(source), _Writer(source.text).lines
    _align_rows(lines)
    _align_declarations(lines)
    texts = [text for text, same in groupby(map(str, lines)) for text in (same if text else [text])]
    text = "\n".join(texts).strip("\n") + "\n" * any(texts)
    if text != source.text and parse_model(Source(source.name, text)) != statements:
        raise ModelError(f"{source.name} cannot be formatted without changing its meaning, so it is left as it is")
    return text


class _Writer:
    def __init__(self, text: str) -> None:
        self._text, self._nesting = text, Nesting()
        top = self._nesting.levels[0]
        self.lines = [_Line(top, is_first=True)]
        # For each level: the indentation of its lines, and that of its closing bracket.
        self._inner, self._outer = {top: 0}, {top: 0}
        # The level that the last token opened, those in a range's upper bound, and whether that token takes no space.
        self._opened: Level | None = None
        self._ranges: set[Level] = set()
        self._clings = False
        tokens = [token for token in scan(text) if token.kind != "space"]
        for token, following in zip(tokens, [*tokens[1:], None]):
            if token.kind == "newline":
                self._start_line(token)
            elif token.kind == "comment":
                self.lines[-1].comment = token.text.rstrip()
            else:
                self._write(token, following)

    def _start_line(self, newline: Token) -> None:
        nesting, line = self._nesting, self.lines[-1]
        if not nesting.goes_on:
            self._ranges.discard(nesting.levels[-1])
        nesting.take(newline, self._text)
        level, self._opened = nesting.levels[-1], None
        line.is_pinned |= level is not line.level and self._inner[level] != self._outer[level] + _STEP
        line.is_last = level is line.level and not nesting.goes_on
        extra = _STEP * (level.is_block and nesting.goes_on)
        self.lines.append(_Line(level, not nesting.goes_on, self._inner[level] + extra))

    def _write(self, token: Token, following: Token | None) -> None:
        nesting, line, word = self._nesting, self.lines[-1], token.text
        level, depth, last = nesting.levels[-1], len(nesting.levels), nesting.last
        nesting.take(token, self._text)
        opens, closes = len(nesting.levels) > depth, len(nesting.levels) < depth
        is_unary = word in "+-" and not _ends_value(last)
        if word == "..":
            self._ranges.add(level)
        elif token.kind == "keyword" or word in (",", ";", ":", "~", "=", "{", "<"):
            self._ranges.discard(level)
        is_tight = word in ("^", "..") or (word in "+-*/%" and level in self._ranges)
        is_tight |= word == "/" and bool(line.tokens) and _is_fraction(line.tokens[-1], following)

        if not line.tokens:
            if closes:
                line.indent = self._outer[level]
            elif opens and nesting.levels[-1].is_block and level.is_block:
                line.indent = self._inner[level]
        elif not (
            self._clings
            or word in (",", ";", ":")
            or (closes and not level.is_block)
            or (word in "([" and _ends_value(last))
            # `1. ..3` would run together.
            or (is_tight and not (word == ".." and last.endswith(".")))
        ):
            line.text += " "
        if self._opened and not self._opened.is_block:
            # What follows a bracket on its line sets the column for the lines below.
            self._inner[self._opened] = line.indent + len(line.text)
        if token.kind == "sign" and level is line.level:
            line.signs.append((word, len(line.text)))
        line.text += word
        line.tokens.append(token)
        line.is_pinned |= closes and level is line.level

        self._opened = opened = nesting.levels[-1] if opens else None
        self._clings = is_tight or is_unary or bool(opened and not opened.is_block)
        if opened:
            is_plate = opened.role == "plate" and line.level is level
            self._outer[opened] = self._inner[level] if is_plate else line.indent
            self._inner[opened] = self._outer[opened] + _STEP


def _ends_value(word: str) -> bool:
    return word in (")", "]", "}", *_LITERALS) or any(each.kind not in ("sign", "keyword") for each in scan(word))


def _is_fraction(before: Token, after: Token | None) -> bool:
    """Such as `1/6`, if it was written so."""
    return after is not None and before.kind == after.kind == "number" and before.stop + 1 == after.start


def _align_rows(lines: list[_Line]) -> None:
    tables = defaultdict[Level, list[_Line]](list)
    for line in lines:
        signs = [sign for sign, _ in line.signs]
        is_row = line.level.role == "match" and line.is_first and signs.count("->") == 1
        if is_row and not line.is_pinned and line.tokens[-1].text != "->":
            tables[line.level].append(line)
    for rows in tables.values():
        patterns, results = zip(*map(_cells, rows))
        for line, text in zip(rows, aligned_rows(list(patterns), list(results))):
            line.text = text


def _cells(row: _Line) -> tuple[list[str], str | list[str]]:
    arrow = dict(row.signs)["->"]
    commas = [at for sign, at in row.signs if sign == "," and at < arrow]
    patterns = [row.text[start + 1 : stop].strip() for start, stop in zip([-1, *commas], [*commas, arrow])]
    result = row.tokens[[token.text for token in row.tokens].index("->") + 1 :]
    items, between = result[1:-1:2], [token.text for token in result[::2]]
    is_array = len(result) % 2 and between == ["[", *[","] * (len(items) - 1), "]"]
    if is_array and all(item.kind in ("number", "string") or item.text in _LITERALS for item in items):
        return patterns, [item.text for item in items]
    return patterns, row.text[arrow + len("-> ") :]


def _defining_sign(line: _Line) -> str | None:
    """Of a declaration that has its line to itself."""
    signs = [sign for sign, _ in line.signs]
    is_alone = line.is_first and line.is_last and ";" not in signs and not line.is_pinned
    is_declaration = is_alone and bool(line.tokens) and line.tokens[0].text in _DECLARATIONS
    return next((sign for sign in signs if sign in ("=", "~")), None) if is_declaration else None


def _align_declarations(lines: list[_Line]) -> None:
    """Neighbours go in columns if their author began to put them so."""
    for (_, sign), group in groupby(lines, lambda line: (line.level, _defining_sign(line))):
        run = list(group)
        if sign and any(a.stop + 1 < b.start for line in run for a, b in pairwise(line.tokens) if b.text == sign):
            columns = [dict(reversed(line.signs))[sign] for line in run]
            furthest = min(columns) + _MOST_PADDING
            widest = max(at for at in columns if at <= furthest)
            for line, at in zip(run, columns):
                line.text = line.text[:at].ljust(widest) + line.text[at:]
