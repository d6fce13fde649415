"""Small dense matrices, by rows. Whole vectors are read and written, so up to seven cells past a row are touched."""

from __future__ import annotations

import math

from ppl.native.pointers import Doubles, Ints, helper, shifted
from ppl.native.simd import Vector, if_less, load, load_first, prefetch, store, total, zeros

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
def fetch(cells: Doubles, count: int) -> None:
    at = 0
    while at < count:
        prefetch(cells, at)
        at += LANES


@helper
def sum_of_squares(row: Doubles, width: int) -> float:
    none, at = zeros(row, LANES), 0
    squares = none
    while at < width:
        part = load_first(row, at, width - at, none)
        squares, at = squares + part * part, at + LANES
    return total(squares)


@helper
def combine(row: Doubles, weights: Doubles, count: int, rows: Doubles, stride: int, width: int) -> None:
    """`row` becomes the weighted sum of the first `count` of `rows`.

    The first is added last, since in a triangular solve it has only just been made.
    """
    none, at = zeros(row, LANES), 0
    while at + 3 * LANES < width:
        a, b, c, d = none, none, none, none
        for i in range(count - 1, -1, -1):
            weight, cell = weights[i], i * stride + at
            if weight != 0:
                a, b = a + load(rows, cell, none) * weight, b + load(rows, cell + LANES, none) * weight
                c, d = c + load(rows, cell + 2 * LANES, none) * weight, d + load(rows, cell + 3 * LANES, none) * weight
        store(row, at, a)
        store(row, at + LANES, b)
        store(row, at + 2 * LANES, c)
        store(row, at + 3 * LANES, d)
        at += 4 * LANES
    if at + LANES < width:
        a, b = none, none
        for i in range(count - 1, -1, -1):
            weight, cell = weights[i], i * stride + at
            a, b = a + load(rows, cell, none) * weight, b + load(rows, cell + LANES, none) * weight
        store(row, at, a)
        store(row, at + LANES, b)
        at += 2 * LANES
    if at < width:
        a = none
        for i in range(count - 1, -1, -1):
            a = a + load(rows, i * stride + at, none) * weights[i]
        store(row, at, a)


@helper
def add(work: Doubles, at: int, vector: Vector, weight: float) -> None:
    store(work, at, load(work, at, vector) + vector * weight)


@helper
def _flushed(old: Vector, change: Vector, flushes: int) -> Vector:
    new = old + change
    return if_less(new * new, old * old * ROUNDING**2, 0.0, new) if flushes else new


@helper
def _reflect(
    work: Doubles,
    rows: Ints,
    entries: Doubles,
    count: int,
    pivot: int,
    norm: float,
    column: int,
    width: int,
    flushes: int,
) -> None:
    """Right of `column`, the reflection that takes these rows' `entries` to `norm` in the `pivot` row and 0 elsewhere.

    The mirror is `entries` but for its `head`, which is put right afterwards, so the sums need not wait for the root.
    """
    none, at, head, top = zeros(work, LANES), (column + 1) & -LANES, work[pivot + column] - norm, shifted(work, pivot)
    scale = 1 / (norm * head)
    while at + LANES < width and not flushes:
        a, b, first, second = none, none, load(top, at, none), load(top, at + LANES, none)
        for i in range(count):
            weight, cell = entries[i], rows[i] + at
            a, b = a + load(work, cell, none) * weight, b + load(work, cell + LANES, none) * weight
        a, b = (a - first * norm) * scale, (b - second * norm) * scale
        for i in range(count):
            weight, cell = entries[i], rows[i] + at
            add(work, cell, a, weight)
            add(work, cell + LANES, b, weight)
        store(top, at, first + a * head)
        store(top, at + LANES, second + b * head)
        at += 2 * LANES
    while at < width:
        a, b, first = none, none, load(top, at, none)
        for i in range(count):
            a, b = b + load(work, rows[i] + at, none) * entries[i], a
        a = (a + b - first * norm) * scale
        for i in range(count):
            store(work, rows[i] + at, _flushed(load(work, rows[i] + at, none), a * entries[i], flushes))
        store(top, at, _flushed(first, a * head, flushes))
        at += LANES
    top[column] = norm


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
        active, square, other, largest, best, last = 0, 0.0, 0.0, -1.0, 0, 0
        for i in range(count):
            row = rows[i]
            entry = work[row + column]
            if not abs(entry) <= _NEGLIGIBLE:
                moved[active], mirror[active] = row, entry
                square, other = other + entry * entry, square
                best = best if abs(entry) <= largest else i
                largest, active, last = max(largest, abs(entry)), active + 1, i
        if not active:
            pivots[column] = -1
            continue
        pivots[column] = pivot = rows[best]
        if active > 1:
            norm = -math.copysign(math.sqrt(square + other), work[pivot + column])
            _reflect(work, moved, mirror, active, pivot, norm, column, width, flushes)
        # The zeros then lie in the same places whichever row was the pivot, so the processor can foresee them.
        count -= 1
        rows[best] = rows[last]
        rows[last] = rows[count]
    return count
