"""Applying the maps of one series to many, which lie side by side in the lanes of vectors."""

from __future__ import annotations

from ppl.backends.linear.chain.kernels import steps as s
from ppl.backends.linear.chain.kernels.dense import LANES, fill_zeros, padded
from ppl.backends.linear.chain.kernels.sweep import MAP
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, helper, shifted
from ppl.native.simd import load, prefetch, store, total, zeros

# Each number of a step is a row with a cell for each of so many series.
ABREAST = 2 * LANES


@helper
def _apply(matrix: Doubles, gap: int, columns: int, given: Doubles, length: int, results: Doubles) -> None:
    """Four columns at a time, so up to three rows of rubbish follow the results."""
    none = zeros(given, LANES)
    for column in range(0, columns, 4):
        a, b, c, d, e, f, g, h = none, none, none, none, none, none, none, none
        for i in range(length):
            low, high, at = load(given, i * ABREAST, none), load(given, i * ABREAST + LANES, none), i * gap + column
            a, b, c, d = (
                a + low * matrix[at],
                b + high * matrix[at],
                c + low * matrix[at + 1],
                d + high * matrix[at + 1],
            )
            e, f = e + low * matrix[at + 2], f + high * matrix[at + 2]
            g, h = g + low * matrix[at + 3], h + high * matrix[at + 3]
        at = column * ABREAST
        for vector in (a, b, c, d, e, f, g, h):
            store(results, at, vector)
            at += LANES


@helper
def _copy_row(rows: Doubles, row: int, others: Doubles, other: int) -> None:
    none = zeros(rows, LANES)
    low, high = load(others, other * ABREAST, none), load(others, other * ABREAST + LANES, none)
    store(rows, row * ABREAST, low)
    store(rows, row * ABREAST + LANES, high)


@helper
def _columns_used(matrix: Doubles, least: int, columns: int, length: int) -> int:
    """Without the last ones that are all zeros, as most of those for the rows left over are."""
    for i in range(length):
        for column in range(least, columns):
            least = column + 1 if matrix[i * padded(columns) + column] != 0 else least
    return least


@Kernel
def abreast(
    count: int,
    steps: int,
    is_filtered: int,
    shape: Ints,
    sources: Ints,
    back_pool: Doubles,
    back_records: Ints,
    pool: Doubles,
    records: Ints,
    inputs: Doubles,
    room: Doubles,
    means: Doubles,
) -> float:
    """Gives the least sum of squares of `count` series; or NaN, if a mean is not finite.

    Going forwards, slot `k` takes the column `sources[k]` of a map, and those before `sources[slots]` are skipped.
    """
    fresh, slots, known, outputs = shape[s.FRESH], shape[s.SLOTS], shape[s.INPUTS], shape[s.OUTPUTS]
    length, backs, skipped = known + slots + fresh * (not is_filtered), slots + fresh + shape[s.LEFT], sources[slots]
    none, size = zeros(room, LANES), length * ABREAST
    widths, results, squares, faults = room, shifted(room, padded(steps) + steps * size), none, none
    room = shifted(room, padded(steps))
    for first in range(0, count, ABREAST):
        used = min(ABREAST, count - first)
        for step in range(steps):
            given = shifted(room, step * size)
            if first == 0 or used < ABREAST:
                # Lanes with no series are all zeros, and add nothing to the squares.
                fill_zeros(given, known * ABREAST)
                for lane in range(used):
                    given[(known - 1) * ABREAST + lane] = 1.0
            for k in range(known - 1):
                cell, at = (first * steps + step) * (known - 1) + k, k * ABREAST
                while at < k * ABREAST + used:
                    value = inputs[cell]
                    given[at], cell, at = value if value == value else 0.0, cell + steps * (known - 1), at + 1
        fill_zeros(results, slots * ABREAST)
        for step in range(-1 if is_filtered else steps - 1, -1, -1):
            given, matrix = shifted(room, step * size), shifted(back_pool, int(back_pool[back_records[step] + MAP]))
            for k in range(slots):
                _copy_row(given, known + k, results, k)
            if first == 0:
                widths[step] = _columns_used(matrix, slots + fresh, backs, known + slots)
            _apply(matrix, padded(backs), int(widths[step]), given, known + slots, results)
            for k in range(slots, slots + fresh):
                _copy_row(given, known + k, results, k)
            for at in range((slots + fresh) * ABREAST, int(widths[step]) * ABREAST, ABREAST):
                low, high = load(results, at, none), load(results, at + LANES, none)
                squares = squares + (low * low + high * high)
        fill_zeros(results, (slots + outputs) * ABREAST)
        for step in range(steps):
            given, matrix = shifted(room, step * size), shifted(pool, int(pool[records[step] + MAP]) + skipped)
            for k in range(slots):
                _copy_row(given, known + k, results, sources[k])
            # So many streams are more than the processor follows by itself.
            for at in range(-step * outputs % LANES, outputs, LANES):
                for lane in range(used):
                    prefetch(means, ((first + lane) * steps + step) * outputs + at + 3 * LANES)
            gap, own = padded(slots + outputs), shifted(results, skipped * ABREAST)
            _apply(matrix, gap, slots + outputs - skipped, given, length, own)
            for k in range(outputs):
                cell, at = (first * steps + step) * outputs + k, (slots + k) * ABREAST
                faults = faults + (load(results, at, none) * 0.0 + load(results, at + LANES, none) * 0.0)
                lane = 0
                while lane < used:
                    means[cell], cell, lane = results[at + lane], cell + steps * outputs, lane + 1
    return total(squares + faults)
