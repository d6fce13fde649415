"""The row of totals under a spreadsheet's table, which would otherwise pass for one more case."""

from __future__ import annotations

import re

import numpy as np

from ppl.data.cells import as_numbers
from ppl.data.columns import Columns, expanded
from ppl.errors import DataError

TOTAL = re.compile(r"\b(?:totals?|totale|totaal|sum|summe|somme|gesamt|mean|average)\b", re.IGNORECASE)
# How far from the end it may be, with blank rows after it.
LAST_ROWS = 10
_ROUNDING = 1e-3


def refuse_total(table: Columns) -> None:
    """It has such a word, which no other row has there, and the sum or the mean of some column."""
    first = max(2, len(table.rows) - LAST_ROWS)
    for _, column in table.columns:
        for row, word in enumerate(expanded(column, slice(first, None)), first):
            is_marked = isinstance(word, str) and len(word.split()) < 3 and TOTAL.search(word)
            if is_marked and word not in expanded(column, slice(row)) and _sums_up(table, row):
                message = f"row {table.rows[row]} of {table.name} (`{word.strip()}`) sums up the rows above it"
                raise DataError(message, help="remove it, or it would count as data")


def _sums_up(table: Columns, row: int) -> bool:
    for _, column in table.columns:
        *above, last = as_numbers(expanded(column, slice(row + 1)), table.uses_decimal_comma)
        numbers = np.array(above)[np.isfinite(above)]
        if last and numbers.size > 1:
            # A column that never varies is its own mean.
            found = [numbers.sum(), *[numbers.mean()][: int(np.ptp(numbers) > 0)]]
            if np.isclose(found, last, _ROUNDING, 0).any():
                return True
    return False
