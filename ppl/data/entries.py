"""One variable's data, in one form whatever it came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ppl.errors import DataError
from ppl.ir.evaluate import ranks_within
from ppl.ir.operations import Numbers


@dataclass(frozen=True)
class Level:
    """One axis of nested data. Item `k` of the level above has `counts[k]` items here; -1 if it is missing whole.

    The items are placed by `keys`, else by `ranks`, else in order.
    """

    counts: Numbers
    keys: Numbers | None = None
    ranks: Numbers | None = None
    # A frame's row numbers are often left over from filtering, so they place items only where they clearly can.
    keys_are_optional: bool = False

    @property
    def widths(self) -> Numbers:
        return np.maximum(self.counts, 0)

    @property
    def positions(self) -> Numbers:
        return ranks_within(self.widths) if self.ranks is None else self.ranks


@dataclass(frozen=True)
class Entry:
    """`cells` are the values in reading order: numbers, or text, or objects."""

    name: str
    cells: Numbers
    # A plain rectangular array has a shape, and anything else has levels.
    shape: tuple[int, ...] | None = None
    nesting: tuple[Level, ...] = ()
    # For a table: where it came from, and the row of each cell.
    table: str | None = None
    rows: Numbers | None = None
    # Whether several rows may give one element, as they do for a group's value in a long table.
    may_repeat: bool = False
    uses_decimal_comma: bool = False

    @property
    def levels(self) -> tuple[Level, ...]:
        if self.shape is None:
            return self.nesting
        return tuple(Level(np.full(int(np.prod(self.shape[:at])), size)) for at, size in enumerate(self.shape))

    def place(self, cell: int) -> str:
        """Where a cell of a table is, to follow its element's name."""
        return "" if self.rows is None else f" (row {self.rows[cell]} of {self.table})"


def is_nested(value: object) -> bool:
    if isinstance(value, str | bytes | int | float) or value is None:
        return False
    return isinstance(value, Mapping | Sequence) or (hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0)


def objects(items: Sequence[Any]) -> Numbers:
    return np.fromiter(items, dtype=object, count=len(items))


def as_cells(values: Any) -> Numbers:
    """A flat column of any kind as numbers if it is all numbers, else as objects with None for each gap."""
    if np.ma.isMaskedArray(values):
        return objects(values.ravel().tolist())
    if hasattr(values, "to_numpy"):
        plain = np.asarray(values.to_numpy())
        if plain.dtype.kind in "biuf":
            return plain.ravel()
        if hasattr(values, "isna"):
            return np.where(np.ravel(values.isna()), None, values.to_numpy(dtype=object).ravel())
        return objects(values.to_list()) if hasattr(values, "to_list") else plain.astype(object).ravel()
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "biufU":
            return values.ravel()
        return (values.astype("datetime64[us]") if values.dtype.kind == "M" else values).ravel().astype(object)
    if set(map(type, values)) <= {int, float}:
        return np.array(values)
    return np.array(values) if all(type(value) is bool for value in values) else objects(values)


def entry_of(name: str, value: Any, rank: int) -> Entry:
    """`rank` is the number of axes that the model gives the variable."""
    is_frame = hasattr(value, "to_numpy") and hasattr(value, "index") and hasattr(value, "axes")
    if is_frame and len(value.axes) == rank:
        return _labelled(name, value)
    if hasattr(value, "__array__") and not isinstance(value, Mapping):
        shape, cells = np.shape(value), as_cells(value if hasattr(value, "to_numpy") else np.asanyarray(value))
        if len(shape) >= rank or cells.dtype != object:
            return _checked(Entry(name, cells, shape if rank or shape != (1,) else ()), rank, value)
    if rank == 0 and isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    items, levels = [value], []
    for depth in range(rank):
        if not all(item is None or is_nested(item) for item in items):
            raise _wrong_rank(name, value, rank)
        keyed = [isinstance(item, Mapping) for item in items if item is not None]
        if any(keyed) and not all(keyed):
            raise DataError(f"the data for `{name}` mixes lists with dicts along one axis")
        present = [item for item in items if item is not None]
        keys = as_cells([key for item in present for key in item]) if any(keyed) else None
        levels.append(Level(np.array([-1 if item is None else len(item) for item in items], dtype=np.int64), keys))
        if depth == rank - 1 and present and all(type(item) is np.ndarray and item.ndim == 1 for item in present):
            return _checked(Entry(name, _joined(present), nesting=tuple(levels)), rank, value)
        items = list(chain.from_iterable(item.values() if keys is not None else item for item in present))
    return _checked(Entry(name, as_cells(items), nesting=tuple(levels)), rank, value)


def _joined(rows: list[Numbers]) -> Numbers:
    rows = [row for row in rows if row.size] or rows
    is_uniform = len({"f" if row.dtype.kind in "biuf" else row.dtype.kind for row in rows}) == 1
    return as_cells(np.concatenate(rows if is_uniform else [row.astype(object) for row in rows]))


def _labelled(name: str, value: Any) -> Entry:
    """A pandas series or frame, whose labels may place its cells."""
    levels, above = [], 1
    for labels in value.axes:
        keys = (
            None
            if list(labels[:1]) == [0] and type(labels).__name__ == "RangeIndex"
            else np.tile(as_cells(labels), above)
        )
        levels.append(Level(np.full(above, len(labels)), keys, keys_are_optional=True))
        above *= len(labels)
    return Entry(name, as_cells(value), nesting=tuple(levels))


def _checked(entry: Entry, rank: int, value: Any) -> Entry:
    is_too_deep = entry.cells.dtype == object and not set(map(type, entry.cells)) <= {str, int, float, type(None)}
    if is_too_deep and any(map(is_nested, entry.cells)):
        return Entry(entry.name, entry.cells[:0], _outline(value))
    return entry


def _outline(value: Any) -> tuple[int, ...]:
    """The shape that nested data has along its deepest-looking items."""
    if not is_nested(value):
        return ()
    items = list(value.values() if isinstance(value, Mapping) else value)
    return (len(items), *_outline(next((item for item in items if is_nested(item)), None)))


def _wrong_rank(name: str, value: Any, rank: int) -> DataError:
    depth = len(_outline(value))
    found = "is one value" if not depth else "is unevenly nested" if depth >= rank else f"has shape {_outline(value)}"
    return DataError(f"the data for `{name}` {found}, but `{name}` has {rank} {'axis' if rank == 1 else 'axes'}")
