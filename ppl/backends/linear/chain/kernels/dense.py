"""Small dense matrices, by rows. Whole vectors are read and written, so up to seven cells past a row are touched."""

from __future__ import annotations

import math

from ppl.native.pointers import Doubles, Ints, helper, shifted
from ppl.native.simd import Vector, if_less, load, store, zeros

LANES = 8
# Anything smaller is taken as zero, since its square would underflow.
_NEGLIGIBLE = 1e-140
# A difference this small beside its operands is rounding, which must not pass for information.
ROUNDING = 1e-13


@helper
def padded(width: int) -> int:
    return (width + LANES - 1) & -LANES


@helper
def fill_zeros(row: Doubles, width: int) -> None:
    for at in range(0, width, LANES):
        store(row, at, zeros(row, LANES))


@helper
def copy_scaled(row: Doubles, source: Doubles, width: int, scale: float) -> None:
    for at in range(0, width, LANES):
        store(row, at, load(source, at, zeros(row, LANES)) * scale)


@helper
def combine(row: Doubles, weights: Doubles, count: int, rows: Doubles, stride: int, width: int) -> None:
    """`row` becomes the weighted sum of the first `count` of `rows`."""
    none, at = zeros(row, LANES), 0
    while at + 3 * LANES < width:
        a, b, c, d = none, none, none, none
        for i in range(count):
            weight, cell = weights[i], i * stride + at
            if weight != 0:
                a, b = a + load(rows, cell, none) * weight, b + load(rows, cell + LANES, none) * weight
                c, d = c + load(rows, cell + 2 * LANES, none) * weight, d + load(rows, cell + 3 * LANES, none) * weight
        store(row, at, a)
        store(row, at + LANES, b)
        store(row, at + 2 * LANES, c)
        store(row, at + 3 * LANES, d)
        at += 4 * LANES
    while at < width:
        a = none
        for i in range(count):
            a = a + load(rows, i * stride + at, none) * weights[i]
        store(row, at, a)
        at += LANES


@helper
def _add(work: Doubles, at: int, vector: Vector, weight: float) -> None:
    store(work, at, load(work, at, vector) + vector * weight)


@helper
def _reflect(
    work: Doubles, rows: Ints, mirror: Doubles, count: int, scale: float, at: int, width: int, flushes: int
) -> None:
    """Adds `scale * mirror * mirror'` times these rows to them, from column `at`."""
    none = zeros(work, LANES)
    while at + 3 * LANES < width and not flushes:
        a, b, c, d = none, none, none, none
        for i in range(count):
            weight, cell = mirror[i], rows[i] + at
            a, b = a + load(work, cell, none) * weight, b + load(work, cell + LANES, none) * weight
            c, d = c + load(work, cell + 2 * LANES, none) * weight, d + load(work, cell + 3 * LANES, none) * weight
        a, b, c, d = a * scale, b * scale, c * scale, d * scale
        for i in range(count):
            weight, cell = mirror[i], rows[i] + at
            _add(work, cell, a, weight)
            _add(work, cell + LANES, b, weight)
            _add(work, cell + 2 * LANES, c, weight)
            _add(work, cell + 3 * LANES, d, weight)
        at += 4 * LANES
    while at + LANES < width and not flushes:
        a, b = none, none
        for i in range(count):
            weight, cell = mirror[i], rows[i] + at
            a, b = a + load(work, cell, none) * weight, b + load(work, cell + LANES, none) * weight
        a, b = a * scale, b * scale
        for i in range(count):
            weight, cell = mirror[i], rows[i] + at
            _add(work, cell, a, weight)
            _add(work, cell + LANES, b, weight)
        at += 2 * LANES
    while at < width:
        a, b = none, none
        for i in range(count):
            a, b = b + load(work, rows[i] + at, none) * mirror[i], a
        a = (a + b) * scale
        for i in range(count):
            old = load(work, rows[i] + at, none)
            new = old + a * mirror[i]
            store(work, rows[i] + at, if_less(new * new, old * old * ROUNDING**2, 0.0, new) if flushes else new)
        at += LANES


@helper
def triangulate(
    work: Doubles, rows: Ints, count: int, pivots: Ints, columns: int, width: int, mirror: Doubles, flushes: int
) -> int:
    """Householder's QR of the first `columns`, but for those whose `pivots` are 0. `rows` lists where each row starts.

    Each of `pivots` becomes the start of its column's row, or -1 if it has none. Cells left of a pivot are rubbish.
    Gives how many of `rows` are left. If it `flushes`, what cancels becomes exactly zero, so that the rank shows.
    `pivots` is followed by room for `count` more.
    """
    moved = shifted(pivots, columns)
    for column in range(columns):
        if not pivots[column]:
            pivots[column] = -1
            continue
        # Only the rows with an entry are moved. The largest is the pivot, so that light rows keep their digits.
        active, square, largest, best, place = 0, 0.0, 0.0, 0, 0
        for i in range(count):
            row = rows[i]
            entry = work[row + column]
            if not abs(entry) <= _NEGLIGIBLE:
                moved[active], mirror[active] = row, entry
                square += entry * entry
                best, place = (active, i) if abs(entry) > largest or not active else (best, place)
                largest, active = max(largest, abs(entry)), active + 1
        if not active:
            pivots[column] = -1
            continue
        if active > 1:
            norm = -math.copysign(math.sqrt(square), mirror[best])
            mirror[best] -= norm
            _reflect(work, moved, mirror, active, 1 / (norm * mirror[best]), (column + 1) & -LANES, width, flushes)
            work[moved[best] + column] = norm
        count -= 1
        pivots[column], rows[place] = rows[place], rows[count]
    return count
