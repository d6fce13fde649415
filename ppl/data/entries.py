"""One variable's data, in one form whatever it came from."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numpy as np

from ppl.data.cells import folded
from ppl.data.columns import codes_of
from ppl.data.columns import objects as objects
from ppl.errors import DataError, counted
from ppl.ir.evaluate import ranks_within
from ppl.ir.operations import Numbers

_PLAIN_TYPES = frozenset({str, int, float, bool, type(None)})

_SMALL = 10_000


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
    # An index with a name is no such leftover.
    index_name: str | None = None

    def is_named_after(self, domain: str | None) -> bool:
        return self.index_name is not None and domain is not None and folded(self.index_name) == folded(domain)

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

    def content(self) -> tuple[object, ...] | None:
        """Equal for entries that say the same; None unless it is a small array of numbers, in order."""
        is_keyed = any(level.keys is not None or level.ranks is not None for level in self.nesting)
        if is_keyed or self.cells.dtype.kind not in "biuf" or self.cells.size > _SMALL:
            return None
        return self.cells.dtype, self.cells.tobytes(), self.shape, [level.counts.tobytes() for level in self.nesting]

    def place(self, cell: int) -> str:
        """Where a cell of a table is, to follow its element's name."""
        return "" if self.rows is None else f" (row {self.rows[cell]} of {self.table})"


def is_nested(value: object) -> bool:
    if type(value) is np.ndarray:
        return value.ndim > 0
    if isinstance(value, str | bytes | int | float) or value is None:
        return False
    return hasattr(type(value), "__len__") and hasattr(value, "__iter__") and getattr(value, "ndim", 1) != 0


def as_cells(values: Any) -> Numbers:
    """A flat column of any kind as numbers if it is all numbers, else as objects with None for each gap."""
    if codes_of(values):
        return cast(Numbers, values)
    # Asking a list would import `np.ma` for nothing.
    if type(values) not in (list, np.ndarray) and np.ma.isMaskedArray(values):
        if values.dtype.kind == "f":
            return as_cells(values.filled(np.nan))
        return _with_gaps(as_cells(values.data), np.ma.getmaskarray(values))
    if hasattr(values, "to_numpy"):
        plain = np.asarray(values.to_numpy())
        if plain.dtype.kind in "biuf":
            return plain.ravel()
        if hasattr(values, "isna"):
            cells = _with_gaps(values.to_numpy(dtype=object), values.isna())
            return cells if getattr(values.dtype, "type", None) is str else _plain(cells)
        return _plain(objects(values.to_list()) if hasattr(values, "to_list") else plain.astype(object).ravel())
    if isinstance(values, np.ndarray):
        flat = np.asarray(values).ravel()
        if flat.dtype.kind in "mM":
            # Any finer unit would become a bare integer.
            flat = flat.astype(f"{flat.dtype.kind}8[us]")
        return flat if flat.dtype.kind in "biufU" else _plain(flat.astype(object))
    types = set(map(type, values))
    if types <= {int, float} or types == {bool}:
        return np.array(values)
    return objects(values) if types <= _PLAIN_TYPES else _plain(objects(values))


def _with_gaps(cells: Numbers, mask: Any) -> Numbers:
    found = cells.astype(object).ravel()
    found[np.ravel(mask)] = None
    return found


def _plain(cells: Numbers) -> Numbers:
    """With Python's own values in place of NumPy's scalars."""

    def scalar(cell: Any) -> Any:
        if cell is np.ma.masked:
            return None
        if isinstance(cell, np.datetime64 | np.timedelta64):
            return as_cells(np.array(cell))[0]
        return cell.item() if isinstance(cell, np.generic | np.ndarray) and not cell.ndim else cell

    return cells if set(map(type, cells)) <= _PLAIN_TYPES else objects(list(map(scalar, cells)))


def compound_cells(cells: Numbers) -> list[int]:
    """Which cells hold a list, or anything else that is not one value."""
    if cells.dtype != object or codes_of(cells) or set(map(type, cells)) <= _PLAIN_TYPES:
        return []
    return [at for at, cell in enumerate(cells) if is_nested(cell) or type(cell).__hash__ is None]


def entry_of(name: str, value: Any, rank: int) -> Entry:
    """`rank` is the number of axes that the model gives the variable."""
    if isinstance(value, Entry):
        return value
    if type(value) in _PLAIN_TYPES and not rank:
        return Entry(name, as_cells([value]))
    if _is_labelled(value) and rank in (value.ndim, value.index.nlevels if value.ndim == 1 else None):
        return _checked(_labelled(name, value, rank), rank, value)
    if hasattr(value, "__array__") and not isinstance(value, Mapping):
        shape, cells = np.shape(value), as_cells(value if hasattr(value, "to_numpy") else np.asanyarray(value))
        if len(shape) >= rank or cells.dtype != object:
            return _checked(Entry(name, cells, shape if rank or shape != (1,) else ()), rank, value)
    if rank == 0 and isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    items, levels = [value], []
    for depth in range(rank):
        items = [_row(name, item) for item in items]
        present = [item for item in items if item is not None]
        if not all(map(is_nested, present)):
            is_text = depth == rank - 1 and any(isinstance(item, str) and len(item) > 1 for item in present)
            cure = "text is one label; for a sequence of its characters, give `list(...)` of it" if is_text else None
            raise wrong_rank(name, _outline(value), rank, cure)
        keyed = [isinstance(item, Mapping) for item in present]
        if any(keyed) and not all(keyed):
            raise DataError(f"the data for `{name}` mixes lists with dicts along one axis")
        keys = as_cells([key for item in present for key in item]) if any(keyed) else None
        levels.append(Level(np.array([-1 if item is None else len(item) for item in items], dtype=np.int64), keys))
        if present and all(type(item) is np.ndarray and item.ndim == rank - depth for item in present):
            for inner in range(1, rank - depth):
                shapes = np.array([item.shape for item in present])
                levels.append(Level(shapes[:, inner].repeat(shapes[:, :inner].prod(axis=1))))
            present = present if depth == rank - 1 else [item.ravel() for item in present]
            return _checked(Entry(name, _joined(present), nesting=tuple(levels)), rank, value)
        items = list(chain.from_iterable(item.values() if keys is not None else item for item in present))
    return _checked(Entry(name, as_cells(items), nesting=tuple(levels)), rank, value)


def _is_labelled(value: Any) -> bool:
    """Whether it is a pandas series or frame."""
    return hasattr(value, "iloc")


def _row(name: str, item: Any) -> Any:
    """An item that should span an axis, as a sequence or a mapping; None if it is missing whole."""
    if type(item) is list or type(item) is np.ndarray:
        return item
    if isinstance(item, Set):
        raise DataError(f"the data for `{name}` has a set, which has no order", help="give a list")
    if _is_labelled(item):
        if item.ndim > 1:
            return item.to_dict("index") if item.index.is_unique else as_cells(item).reshape(item.shape)
        is_keyed = item.index.is_unique and (item.index.name or item.index.dtype.kind not in "iu")
        return dict(zip(item.index, as_cells(item))) if is_keyed else as_cells(item)
    if hasattr(item, "get_columns"):
        return item.rows()
    return None if isinstance(item, float) and item != item else item


def _joined(rows: list[Numbers]) -> Numbers:
    rows = [row for row in rows if row.size] or rows
    is_uniform = len({"f" if row.dtype.kind in "biuf" else row.dtype.kind for row in rows}) == 1
    return as_cells(np.concatenate(rows if is_uniform else [as_cells(row).astype(object) for row in rows]))


def _labelled(name: str, value: Any, rank: int) -> Entry:
    """A pandas series or frame, whose labels may place its cells."""
    levels, above = [], 1
    if rank > value.ndim:
        for depth in range(rank):
            counts = np.ones(len(value), dtype=np.int64) if depth else np.array([len(value)])
            levels.append(Level(counts, as_cells(value.index.get_level_values(depth))))
        return Entry(name, as_cells(value), nesting=tuple(levels))
    for labels in value.axes:
        is_default = type(labels).__name__ == "RangeIndex" and labels.start == 0 and labels.name is None
        keys = None if is_default or labels.nlevels > 1 else np.tile(as_cells(labels), above)
        index_name = None if labels.name is None else str(labels.name)
        levels.append(Level(np.full(above, len(labels)), keys, None, True, index_name))
        above *= len(labels)
    return Entry(name, as_cells(value), nesting=tuple(levels))


def _checked(entry: Entry, rank: int, value: Any) -> Entry:
    """Data with too many axes keeps only its shape, to be refused once the right one is known."""
    for keys in (level.keys for level in entry.nesting if level.keys is not None):
        for at in compound_cells(keys)[:1]:
            message = f"the data for `{entry.name}` has the key {keys[at]}, which is not a label"
            raise DataError(message, help="nest one dict in another for each axis")
    compound = compound_cells(entry.cells)
    if not compound:
        return entry
    shape = _outline(value)
    if len(compound) < len(entry.cells) or len(shape) <= rank:
        found = reprlib.repr(entry.cells[compound[0]])
        raise DataError(f"the data for `{entry.name}` has {found} where one value belongs")
    return Entry(entry.name, entry.cells[:0], shape)


def _outline(value: Any) -> tuple[int, ...]:
    """The shape that nested data has along its deepest-looking items."""
    if not is_nested(value):
        return ()
    items = list(value.values() if isinstance(value, Mapping) else value)
    return (len(items), *_outline(next((item for item in items if is_nested(item)), None)))


def wrong_rank(name: str, shape: tuple[int, ...], rank: int, cure: str | None = None) -> DataError:
    found = "is one value" if not shape else "is unevenly nested" if len(shape) >= rank else f"has shape {shape}"
    return DataError(f"the data for `{name}` {found}, but it needs {counted(rank, 'axis', 'axes')}", help=cure)
