"""A long column of times, kept as one block of text. Making a string of each takes longer than reading the file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from ppl.data.columns import Coded, Column, LazyCells, codes_of, objects
from ppl.ir.operations import Numbers

# Dates that sort as text, if they are all written alike.
SORTABLE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?)?)?", re.ASCII)
_RUN = 1 << 12


class Stamps(Sequence[str]):
    """Acts as the tuple of some ascending times. `texts` has them as bytes."""

    def __init__(self, texts: Numbers) -> None:
        self._texts = texts

    @cached_property
    def _strings(self) -> tuple[str, ...]:
        return tuple(map(bytes.decode, self._texts.tolist()))

    def __len__(self) -> int:
        return self._texts.size

    def __getitem__(self, at: Any) -> Any:
        return tuple(map(bytes.decode, self._texts[at].tolist())) if isinstance(at, slice) else self._texts[at].decode()

    def __iter__(self) -> Iterator[str]:
        # The first is enough for whoever only asks whether they are text.
        yield self[0]
        yield from self._strings[1:]

    def index(self, value: Any, *within: Any) -> int:
        return self._strings.index(value, *within)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Stamps):
            return other is self or np.array_equal(self._texts, other._texts)
        return self._strings == other

    def __hash__(self) -> int:
        return hash(self._strings)


class _StampCells(LazyCells):
    def __init__(self, stamps: Stamps) -> None:
        super().__init__(len(stamps))
        self.stamps = stamps

    @cached_property
    def _objects(self) -> Numbers:
        return objects(self.stamps)

    def __getitem__(self, rows: Any) -> Any:
        return self._objects[rows]


def stamps_of(column: Column) -> Stamps | None:
    """The distinct cells of a column that `stamped` made."""
    known = column if isinstance(column, Coded) else codes_of(column)
    cells: object = known and known.cells
    return cells.stamps if isinstance(cells, _StampCells) else None


def stamped(letters: Numbers, width: int) -> Coded | None:
    """From the bytes of cells of one width. None unless they are times written alike, which only rise or only fall."""
    first = letters[:width]
    if not SORTABLE.fullmatch(first.tobytes().decode("latin-1")):
        return None
    is_digit = first - np.uint8(ord("0")) <= 9
    least, leeway = (np.tile(row.astype(np.uint8), _RUN) for row in (np.where(is_digit, ord("0"), first), 9 * is_digit))
    for start in range(0, letters.size, least.size):
        run = letters[start : start + least.size]
        if (run - least[: run.size] > leeway[: run.size]).any():
            return None
    texts = letters.view(f"S{width}")
    step = 1 if texts[0] < texts[-1] else -1
    texts, codes = texts[::step], np.arange(texts.size, dtype=np.int32)[::step]
    return Coded(cast(Numbers, _StampCells(Stamps(texts))), codes) if (texts[:-1] < texts[1:]).all() else None
