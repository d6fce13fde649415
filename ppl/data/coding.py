"""Columns of labels as small integers, so that a large table needs no Python object for each cell."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppl.data.cells import _each
from ppl.data.entries import as_cells, compound_cells, objects
from ppl.data.files import Table, read_file
from ppl.data.tables import table_of
from ppl.ir.operations import Numbers

# Whole numbers that lie within this of each other are told apart by a look-up, with no sort.
_NARROW = 1 << 16


class Coded(NamedTuple):
    """Row `k` has `cells[codes[k]]`. Each of `cells` occurs; they may be gaps, and two may spell one label."""

    cells: Numbers
    codes: Numbers


Column = Numbers | Coded


class Columns(NamedTuple):
    """A `Table` whose columns may be coded."""

    name: str
    columns: list[tuple[str, Column]]
    rows: Numbers
    uses_decimal_comma: bool = False

    def select(self, rows: slice | Numbers = slice(None)) -> Table:
        columns = [(header, expanded(column, rows)) for header, column in self.columns]
        return Table(self.name, columns, self.rows[rows], self.uses_decimal_comma)


def code_type(count: int) -> type:
    return np.uint8 if count <= 1 << 8 else np.uint16 if count <= 1 << 16 else np.int32


def expanded(column: Column, rows: slice | Numbers = slice(None)) -> Numbers:
    return column.cells[column.codes[rows]] if isinstance(column, Coded) else column[rows]


def coded(column: Any) -> Coded:
    """No cell may be a list, or the like."""
    if isinstance(column, Coded):
        return column
    cells = as_cells(column)
    if cells.dtype.kind in "OU":
        numbers: dict[tuple[type, Any], int] = {}
        codes = _each(cells, lambda cell: numbers.setdefault((type(cell), cell), len(numbers)))
        return Coded(objects([cell for _, cell in numbers]), codes.astype(code_type(len(numbers))))
    return _of_narrow(cells) or _of_sorted(cells)


def _of_narrow(numbers: Numbers) -> Coded | None:
    if not numbers.size or numbers.dtype == bool:
        return _occurring(np.array([False, True]), numbers.astype(np.uint8))
    low, high = np.fmin.reduce(numbers).item(), np.fmax.reduce(numbers).item()
    if not (high - low < _NARROW and abs(low) < 2**52):
        return None
    values = np.arange(int(low), int(high) + 1)
    if numbers.dtype.kind != "f":
        return _occurring(values, np.subtract(numbers, low, dtype=np.intp, casting="unsafe"))
    if (np.floor(numbers) < numbers).any():
        return None
    places = np.fmin(np.subtract(numbers, low, dtype=np.float64), values.size).astype(np.intp)
    return _occurring(np.append(values, np.nan), places)


def _of_sorted(numbers: Numbers) -> Coded:
    distinct, codes = np.unique(numbers, return_inverse=True)
    return Coded(distinct, codes.astype(code_type(distinct.size)))


def _occurring(cells: Numbers, places: Numbers) -> Coded:
    occurs = np.bincount(places, minlength=cells.size) > 0
    kind = code_type(int(occurs.sum()))
    return Coded(cells[occurs], places.astype(kind) if occurs.all() else (occurs.cumsum() - 1).astype(kind)[places])


def _of_pandas(series: Any) -> Column:
    if hasattr(series, "cat"):
        places, distinct = series.cat.codes.to_numpy(), series.cat.categories
    elif isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return as_cells(series)
    else:
        try:
            places, distinct = series.factorize()
        except TypeError:
            return as_cells(series)
        # Of mixed objects, True and 1 would get one code.
        if series.dtype.kind == "f" or (series.dtype == object and set(map(type, distinct)) != {str}):
            return as_cells(series)
    cells = as_cells(distinct)
    if compound_cells(cells):
        return as_cells(series)
    if places.min(initial=0) >= 0:
        return _occurring(cells, places)
    return _occurring(objects([*cells.tolist(), None]), np.where(places < 0, np.intp(cells.size), places))


def _of_polars(series: Any) -> Column:
    polars = sys.modules["polars"]
    if series.dtype not in (polars.String, polars.Categorical, polars.Enum):
        return as_cells(series)
    if series.dtype != polars.Enum:
        series = series.cast(polars.String)
        series = series.cast(polars.Enum(series.drop_nulls().unique(maintain_order=True)))
    labels = series.dtype.categories.to_list()
    places = series.to_physical().cast(polars.Int64).fill_null(len(labels)).to_numpy()
    return _occurring(objects([*labels, None]), places)


def compact_table(source: Any, is_known: Callable[[str], bool] = bool) -> Columns | None:
    """From a frame, a table or a file of one. `is_known` says which headers are looked for in a file."""
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source), is_known)
    if isinstance(source, Table | Columns):
        return Columns(source.name, list(source.columns), source.rows, source.uses_decimal_comma)
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):
        source = source.collect()
    if hasattr(source, "get_columns"):
        named = [(series.name, _of_polars(series)) for series in source.get_columns()]
    elif hasattr(source, "iloc") and source.ndim == 2 and not any(source.index.names):
        named = [(str(name), _of_pandas(series)) for name, series in source.items()]
    else:
        return compact_table(table) if (table := table_of(source)) else None
    return Columns("the table", named, np.arange(len(source)))
