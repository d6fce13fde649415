"""Any column as small integers, for learning from large tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.data.cells import each_cell
from ppl.data.columns import Coded, Columns, code_type, codes_of, objects
from ppl.data.entries import as_cells
from ppl.data.headers import Wanted
from ppl.data.reading import compact, only
from ppl.ir.operations import Numbers

# Whole numbers that lie within this of each other are told apart by a look-up, with no sort.
_NARROW = 1 << 16


def coded(column: Any) -> Coded:
    """No cell may be a list, or the like."""
    if isinstance(column, Coded):
        return column
    cells = as_cells(column)
    if known := codes_of(cells):
        return known
    if cells.dtype.kind in "OU":
        numbers: dict[tuple[type, Any], int] = {}
        codes = each_cell(cells, lambda cell: numbers.setdefault((type(cell), cell), len(numbers)))
        return Coded(objects([cell for _, cell in numbers]), codes.astype(code_type(len(numbers))))
    return _of_narrow(cells) or _of_sorted(cells)


def _of_narrow(numbers: Numbers) -> Coded | None:
    if not numbers.size or numbers.dtype == bool:
        return Coded.of(np.array([False, True]), numbers.astype(np.uint8))
    low, high = np.fmin.reduce(numbers).item(), np.fmax.reduce(numbers).item()
    if not (high - low < _NARROW and abs(low) < 2**52):
        return None
    values = np.arange(int(low), int(high) + 1)
    if numbers.dtype.kind != "f":
        return Coded.of(values, np.subtract(numbers, low, dtype=np.intp, casting="unsafe"))
    if (np.floor(numbers) < numbers).any():
        return None
    places = np.fmin(np.subtract(numbers, low, dtype=np.float64), values.size).astype(np.intp)
    return Coded.of(np.append(values, np.nan), places)


def _of_sorted(numbers: Numbers) -> Coded:
    distinct, codes = np.unique(numbers, return_inverse=True)
    return Coded(distinct, codes.astype(code_type(distinct.size)))


def compact_table(source: Any, is_known: Callable[[str], bool] | None = None) -> Columns | None:
    """From a frame, a table or a file of one. `is_known` says which headers are looked for in a file."""
    if isinstance(source, list | tuple) or source is None:
        return None
    found = only(compact(source, Wanted(is_known)))
    return found if isinstance(found, Columns) else None
