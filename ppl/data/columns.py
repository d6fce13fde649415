"""A table in memory, whatever it came from. A column of labels may be small integers, with no object for each cell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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

    def in_order(self) -> Numbers:
        """The cells, as they first appear."""
        stop = 4 * self.cells.size
        while (firsts := np.unique(self.codes[:stop], return_index=True)[1]).size < self.cells.size:
            stop *= 8
        return np.asarray(self.cells[self.codes[np.sort(firsts)]])


Column = Numbers | Coded


class _Expanded(np.ndarray[Any, Any]):
    """Objects that remember their codes. Any array that is made from this one has none."""

    coded: Coded | None = None


def codes_of(cells: Numbers) -> Coded | None:
    """Of cells that were expanded from codes, so that each distinct one need be looked at only once."""
    return cells.coded if isinstance(cells, _Expanded) else None


def expanded(column: Column, rows: slice | Numbers | None = None) -> Numbers:
    known = column if isinstance(column, Coded) else codes_of(column)
    if known is None or (rows is None and not isinstance(column, Coded)):
        return np.asanyarray(column) if rows is None else np.asarray(column)[rows]
    known = known if rows is None else Coded.of(known.cells, known.codes[rows])
    cells = known.cells.take(known.codes)
    if cells.dtype != object:
        return cells
    remembering = cells.view(_Expanded)
    remembering.coded, remembering.flags.writeable = known, False
    return remembering


def unread(count: int) -> Numbers:
    """Stands for a spare column of a long file."""
    return np.broadcast_to(np.array(""), count)


class Table(NamedTuple):
    """`rows` numbers the rows as the user sees them."""

    name: str
    columns: list[tuple[str, Numbers]]
    rows: Numbers
    uses_decimal_comma: bool = False
    # The numbers of the rows that hold nothing at all, if the cells alone do not show it.
    blank_rows: Numbers | None = None
    # For a column that was joined from several, and so has a second axis: their headers.
    parts: Mapping[str, Sequence[str]] = {}

    def select(self, rows: slice | Numbers) -> Table:
        columns = [(header, expanded(cells, rows)) for header, cells in self.columns]
        return self._replace(columns=columns, rows=self.rows[rows])


class Columns(NamedTuple):
    """A `Table` whose columns may be coded."""

    name: str
    columns: list[tuple[str, Column]]
    rows: Numbers
    uses_decimal_comma: bool = False
    blank_rows: Numbers | None = None
    parts: Mapping[str, Sequence[str]] = {}

    @staticmethod
    def of(table: Table | Columns) -> Columns:
        return Columns(table.name, list(table.columns), *table[2:])

    def select(self, rows: slice | Numbers | None = None) -> Table:
        columns = [(header, expanded(column, rows)) for header, column in self.columns]
        return Table(self.name, columns, self.rows if rows is None else self.rows[rows], *self[3:])
