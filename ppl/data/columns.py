"""A table in memory, whatever it came from. A column of labels may be small integers, with no object for each cell."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from ppl.ir.operations import Numbers


def objects(items: Sequence[Any]) -> Numbers:
    return np.fromiter(items, dtype=object, count=len(items))


def code_type(count: int) -> type:
    return np.uint8 if count <= 1 << 8 else np.uint16 if count <= 1 << 16 else np.int32


class Coded(NamedTuple):
    """Row `k` has `cells[codes[k]]`. Each of `cells` occurs; they may be gaps, and two may spell one label."""

    cells: Numbers
    codes: Numbers

    @staticmethod
    def of(cells: Numbers, places: Numbers) -> Coded:
        """Without the cells that do not occur."""
        occurs = np.bincount(places, minlength=cells.size) > 0
        kind = code_type(int(occurs.sum()))
        codes = places.astype(kind) if occurs.all() else (occurs.cumsum() - 1).astype(kind)[places]
        return Coded(cells[occurs], codes)

    def respelt(self, texts: list[str]) -> Coded:
        """With these in place of its cells. Those that are now equal share a code."""
        numbers = {text: at for at, text in enumerate(dict.fromkeys(texts))}
        return Coded(objects(list(numbers)), np.array(list(map(numbers.get, texts)), self.codes.dtype)[self.codes])

    def in_order(self) -> Numbers:
        """The cells, as they first appear."""
        firsts, done = np.full(self.cells.size, self.codes.size), 0
        while done < self.codes.size and firsts.max(initial=0) == self.codes.size:
            part = self.codes[done : 4 * (done + self.cells.size)]
            np.minimum.at(firsts, part, np.arange(done, done + part.size))
            done += part.size
        return np.asarray(self.cells[firsts.argsort(kind="stable")])


Column = Numbers | Coded


class LazyCells(ABC):
    """Acts as an array of objects, which is slow to make and so is made only if need be."""

    dtype, ndim = np.dtype(object), 1

    def __init__(self, size: int) -> None:
        self.size, self.shape = size, (size,)

    def __len__(self) -> int:
        return self.size

    @abstractmethod
    def __getitem__(self, rows: Any) -> Any: ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Numbers:
        return np.asarray(self[:], dtype)

    def __iter__(self) -> Iterator[Any]:
        yield from self[:]

    def __eq__(self, other: object) -> Any:
        return self[:] == other

    def __ne__(self, other: object) -> Any:
        return self[:] != other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[:], name)


class _CodedCells(LazyCells):
    def __init__(self, coded: Coded) -> None:
        super().__init__(coded.codes.size)
        self.coded = coded

    def __getitem__(self, rows: Any) -> Any:
        return self.coded.cells[self.coded.codes[rows]]


def codes_of(cells: object) -> Coded | None:
    """Of cells that were expanded from codes, so that each distinct one need be looked at only once."""
    return cells.coded if isinstance(cells, _CodedCells) else None


def expanded(column: Column, rows: slice | Numbers | None = None) -> Numbers:
    known = column if isinstance(column, Coded) else codes_of(column)
    if known is None:
        return np.asarray(column) if rows is None else np.asarray(column)[rows]
    if known.cells.dtype != object or (rows is not None and known.codes[rows].size < known.cells.size):
        return np.asarray(known.cells[known.codes if rows is None else known.codes[rows]])
    return cast(Numbers, _CodedCells(known if rows is None else Coded.of(known.cells, known.codes[rows])))


def unread(count: int) -> Numbers:
    """Stands for a spare column of a long file."""
    return np.broadcast_to(np.array(""), count)


C = TypeVar("C", bound=Column)


class _Fields(NamedTuple, Generic[C]):
    """`rows` numbers the rows as the user sees them."""

    name: str
    columns: list[tuple[str, C]]
    rows: Numbers
    uses_decimal_comma: bool = False
    # The numbers of the rows that hold nothing at all, if the cells alone do not show it.
    blank_rows: Numbers | None = None
    # For a column that was joined from several, and so has a second axis: their headers.
    parts: Mapping[str, Sequence[str]] = {}

    def select(self, rows: slice | Numbers | None = None) -> Table:
        columns = [(header, expanded(column, rows)) for header, column in self.columns]
        return Table(self.name, columns, self.rows if rows is None else self.rows[rows], *self[3:])


class Table(_Fields[Numbers]):
    """Each column acts as an array of its cells."""


class Columns(_Fields[Column]):
    """A table as it was read, whose columns may be coded."""

    @staticmethod
    def of(table: Table | Columns) -> Columns:
        return Columns(table.name, list(table.columns), *table[2:])
