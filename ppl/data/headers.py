"""What a reader of tables is told, and how it finds the header."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ppl.errors import DataError, counted

ROWS_BEFORE_HEADER = 50


class Wanted(NamedTuple):
    """Whether a header names something in the model, and whether that holds numbers. With no model, all are wanted."""

    is_known: Callable[[str], bool] | None = None
    is_numeric: Callable[[str], bool] | None = None

    def reads(self, header: str) -> bool:
        return self.is_known is None or not header.strip() or self.is_known(header)

    def has_numbers(self, header: str) -> bool:
        return self.is_numeric is not None and self.is_numeric(header)

    def score(self, row: Sequence[str]) -> int:
        """The header is the first row with the highest. The first column may be an index, with no name."""
        if self.is_known is None:
            return sum(bool(cell.strip()) for cell in row[1:])
        return sum(map(self.is_known, row))


class Form(NamedTuple):
    """What the user says of a file that it cannot say itself."""

    # The names of the first columns of a file that has no header.
    header: Sequence[str] | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None


def header_among(rows: Iterable[Sequence[str]], wanted: Wanted) -> tuple[int, int]:
    """Its score and its place. Of equals, a row of several cells beats a title that is just a variable's name."""
    ranks = []
    for at, row in enumerate(rows):
        score, filled = wanted.score(row), sum(bool(cell.strip()) for cell in row)
        ranks.append((score, min(filled, 2 if score else 1), -at))
    score, _, at = max(ranks, default=(0, 0, 0))
    return score, -at


def stated_header(names: Sequence[str], first: Sequence[Any], place: str) -> list[str]:
    """For a file that has none, whose first row is `first`."""
    if len(names) > len(first):
        raise DataError(f"`header` has {counted(len(names), 'name')}, but {place} has {counted(len(first), 'column')}")
    return [*names, *(f"column {at + 1}" for at in range(len(names), len(first)))]
