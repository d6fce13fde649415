"""Tables of counts.

A search asks for many tables that differ only in their last variable, so the work on the others is kept. A small table
is counted 64 rows to a word, by intersecting sets of rows; a large one row by row.
"""

from __future__ import annotations

import numpy as np

from ppl.learning.structure.kernels.layout import (
    BITS,
    CODES,
    FIRST_BITS,
    INDEXED,
    KEYS,
    MASK_CELLS,
    MASK_COUNT,
    MASK_TOTALS,
    MASKED,
    MASKS,
    MOST_MASKS,
    ROW_CELLS,
    ROWS,
    SIZES,
    TABLE,
    WEIGHTS,
    WORDS,
    WORK,
)
from ppl.native.kernel import Kernel
from ppl.native.pointers import Ints, Words, bytes_at, doubles_at, helper, int32s_at, ints_at, shifted, words_at

# So many intersections take as long as one pass over the rows.
_MOST_INTERSECTIONS = 600
_MIXER = 0x2545F4914F6CDD1D


@helper
def _ones(word: np.uint64) -> int:
    """LLVM knows this for a population count."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))


@helper
def _shared_rows(first: Words, second: Words, words: int) -> int:
    total = 0
    for at in range(words):
        total += _ones(first[at] & second[at])
    return total


@helper
def _rows_with(sample: Ints, variable: int, state: int) -> Words:
    return shifted(words_at(sample[BITS]), (ints_at(sample[FIRST_BITS])[variable] + state) * sample[WORDS])


@helper
def _mask(sample: Ints, variables: Ints, length: int) -> int:
    """Gives the number of filled cells, or 0 if they are too many."""
    words, masks, sizes = sample[WORDS], words_at(sample[MASKS]), ints_at(sample[SIZES])
    cells, totals = ints_at(sample[MASK_CELLS]), ints_at(sample[MASK_TOTALS])
    for at in range(words):
        masks[at] = ~np.uint64(0)
    cells[0], totals[0], filled = 0, sample[ROWS], 1
    for depth in range(length):
        size = sizes[variables[depth]]
        for whole in range(filled):
            mask, cell, left = shifted(masks, whole * words), cells[whole] * size, totals[whole]
            for state in range(size):
                rows = _rows_with(sample, variables[depth], state)
                total = 0
                if filled == MOST_MASKS:
                    return 0
                part = shifted(masks, filled * words)
                for at in range(words if state < size - 1 else 0):
                    part[at] = mask[at] & rows[at]
                    total += _ones(part[at])
                if total == left or state == size - 1:
                    # The last part takes the place of the whole.
                    for at in range(words):
                        mask[at] &= rows[at]
                    cells[whole], totals[whole] = cell + state, left
                    break
                if total:
                    cells[filled], totals[filled] = cell + state, total
                    filled, left = filled + 1, left - total
        sample[WORK] += filled * words
    return filled


@helper
def index_rows(sample: Ints, variables: Ints, length: int) -> None:
    """Each row's cell among the discrete `variables`."""
    rows, cells = sample[ROWS], int32s_at(sample[ROW_CELLS])
    for row in range(rows):
        cells[row] = 0
    for depth in range(length):
        size, codes = (
            np.int32(ints_at(sample[SIZES])[variables[depth]]),
            shifted(bytes_at(sample[CODES]), variables[depth] * rows),
        )
        for row in range(rows if size else 0):
            cells[row] = cells[row] * size + codes[row]


@Kernel
def count(sample: Ints, variables: Ints, length: int, cells: int) -> float:
    """Fills the `cells` of TABLE, with the last variable varying fastest."""
    table, last, rows = doubles_at(sample[TABLE]), variables[length - 1], sample[ROWS]
    size, key = ints_at(sample[SIZES])[last], 1
    for cell in range(cells):
        table[cell] = 0.0
    for depth in range(length - 1):
        key = key * _MIXER + ints_at(sample[KEYS])[variables[depth]]
    if not sample[WEIGHTS] and sample[MASKED] != key:
        sample[MASKED], sample[MASK_COUNT] = key, _mask(sample, variables, length - 1)
    if 0 < sample[MASK_COUNT] * (size - 1) <= _MOST_INTERSECTIONS:
        for at in range(sample[MASK_COUNT]):
            mask, left = shifted(words_at(sample[MASKS]), at * sample[WORDS]), ints_at(sample[MASK_TOTALS])[at]
            first = ints_at(sample[MASK_CELLS])[at] * size
            for state in range(size - 1):
                total = _shared_rows(mask, _rows_with(sample, last, state), sample[WORDS]) if left else 0
                table[first + state], left = total, left - total
            table[first + size - 1] = left
        sample[WORK] += sample[MASK_COUNT] * (size - 1) * sample[WORDS] // 4
        return 0.0
    if sample[INDEXED] != key:
        sample[INDEXED] = key
        index_rows(sample, variables, length - 1)
    row_cells, codes = int32s_at(sample[ROW_CELLS]), shifted(bytes_at(sample[CODES]), last * rows)
    weights = doubles_at(sample[WEIGHTS])
    for row in range(rows):
        table[row_cells[row] * size + codes[row]] += weights[row] if sample[WEIGHTS] else 1.0
    sample[WORK] += 2 * rows
    return 0.0
