"""One step of each pass along a Gaussian chain, in square-root form.

A step's columns are its `FRESH` elements, its `SLOTS` (what earlier steps hand on), its `INPUTS` (the last being 1),
and `DERIVED` ones, which are affine in the others. Its log density is minus half the sum of the squares of some rows.

The smoother first goes backwards, eliminating each step's elements. That leaves rows on the slots, which hold the
likelihood of all that follows, and the elements' distribution given the slots. So nothing is inverted: a part of the
state may be deterministic, and a prior may be flat. It then goes forwards with a square root of the slots' covariance.

Means are affine in a vector `given`: the inputs, what the last step handed on, and going forwards the offsets that the
backward pass left. A step works out either their values (`width` is 1) or that map itself (`width` is the length of
`given`), into `results`, where it has a row for each of `width`: what it hands on, and then what it reports.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ppl.backends.linear.chain.kernels.dense import (
    LANES,
    ROUNDING,
    add,
    combine,
    copy_scaled,
    fill_zeros,
    padded,
    sum_of_squares,
    triangulate,
)
from ppl.native.pointers import Doubles, Ints, helper, shifted
from ppl.native.simd import load_first, zeros

# The fields of `shape`. From `PICKS`, it lists the column of each slot of the next step, then of each output.
FRESH, SLOTS, INPUTS, DERIVED, ROWS, LEFT, OUTPUTS, HAS_FLAT, READS_SLOTS, STRIDE, HEIGHT, PICKS = range(12)
# Those of a signature, which steps with equal rows and equal gaps share. From `HIDDEN`, a flag for each fresh element.
# The first `ENDED` slots belong to a series that ends with the step.
KIND, ACTIVE, ENDED, HIDDEN = range(4)


class Step(NamedTuple):
    """It starts from `state`, works in `room` and `lists`, and writes the `following` state, `body` and `results`."""

    shape: Ints
    signature: Ints
    template: Doubles
    state: Doubles
    given: Doubles
    width: int
    room: Doubles
    lists: Ints
    following: Doubles
    body: Doubles
    results: Doubles


@helper
def state_size(shape: Ints) -> int:
    """A state is a packed upper triangle on the slots, and then another for the directions in which they are flat."""
    return int(shape[SLOTS] * (shape[SLOTS] + 1) // 2 * (1 + shape[HAS_FLAT]))


@helper
def _pack(work: Doubles, pivots: Ints, count: int, out: Doubles) -> None:
    """With a positive diagonal, so that equal states look equal."""
    for i in range(count):
        if pivots[i] < 0:
            fill_zeros(out, count - i)
        else:
            copy_scaled(out, shifted(work, pivots[i] + i), count - i, math.copysign(1.0, work[pivots[i] + i]))
        out = shifted(out, count - i)


@helper
def _settle_given(row: Doubles, inputs: int, given: Doubles, extra: float) -> None:
    """The part of a row that multiplies the inputs becomes one number."""
    k = 0
    while k < inputs:
        extra, k = extra + row[k] * given[k], k + 1
    row[0] = extra


@helper
def _condition(work: Doubles, pivots: Ints, hidden: Ints, count: int, columns: int, out: Doubles) -> int:
    """For each hidden one of `count` columns, from the last: its sd given the later ones, and its slope by each.

    The sd is 0 for one that nothing holds. Gives the length.
    """
    at = 0
    for j in range(count - 1, -1, -1):
        if pivots[j] >= 0:
            scale = 1 / work[pivots[j] + j]
            copy_scaled(shifted(out, at), shifted(work, pivots[j] + j), columns - j, -scale)
            out[at] = scale
        elif hidden[j]:
            fill_zeros(shifted(out, at), columns - j)
        at += (columns - j) * hidden[j]
    return at


@helper
def _gather(work: Doubles, row: int, at: int, width: int, scale: float, results: Doubles, stride: int) -> None:
    # Not a `range`, which the compiler would turn into so much code that this could not be inlined.
    cell = 0
    while cell < width * stride:
        results[cell] = work[row + at] * scale if row >= 0 else 0.0
        cell, at = cell + stride, at + 1


@helper
def step_backwards(step: Step) -> tuple[int, float]:
    """Reports the offsets and what is left of the rows. Gives the length of `body` and the log of the step's volume."""
    shape, signature, template, state, given, width, room, lists, following, body, results = step
    fresh, slots, inputs, derived, stride = shape[FRESH], shape[SLOTS], shape[INPUTS], shape[DERIVED], shape[STRIDE]
    unknown, count, hidden = fresh + slots, signature[ACTIVE], shifted(signature, HIDDEN)
    columns, work, pivots = unknown + inputs, shifted(room, 2 * stride), shifted(lists, shape[HEIGHT])
    for i in range(count):
        row, lists[i] = shifted(work, i * stride), i * stride
        copy_scaled(row, shifted(template, i * columns), columns, 1.0)
        if width > 1:
            fill_zeros(shifted(row, columns), slots)
        else:
            _settle_given(shifted(row, unknown), inputs, given, 0.0)
    for i in range(slots):
        if state[0] != 0:
            row, lists[count] = shifted(work, count * stride), count * stride
            fill_zeros(row, columns + derived)
            for j in range(i, slots):
                row[shape[PICKS + j]] += state[j - i]
            if derived:
                combine(
                    room, shifted(row, columns), derived, shifted(template, shape[ROWS] * columns), columns, columns
                )
                for j in range(0, columns, LANES):
                    add(row, j, load_first(room, j, columns - j, zeros(room, LANES)), 1.0)
            if width > 1:
                fill_zeros(shifted(row, columns), slots)
                row[columns + i] = 1.0
            else:
                _settle_given(shifted(row, unknown), inputs, given, given[inputs + i])
            count += 1
        state = shifted(state, slots - i)
    for j in range(fresh):
        pivots[j] = hidden[j]
    for j in range(fresh, unknown):
        pivots[j] = 1
    left = triangulate(work, lists, count, pivots, unknown, unknown + width, room, shape[HAS_FLAT])
    _pack(shifted(work, fresh), shifted(pivots, fresh), slots, following)
    gap, volume, product = padded(unknown + shape[LEFT]), 0.0, 1.0
    for j in range(slots):
        row_at = pivots[fresh + j]
        _gather(work, row_at, unknown, width, math.copysign(1.0, work[row_at + fresh + j]), shifted(results, j), gap)
    for j in range(fresh):
        _gather(work, pivots[j], unknown, width, 1.0, shifted(results, slots + j), gap)
        if hidden[j]:
            product *= abs(work[pivots[j] + j]) / math.sqrt(2 * math.pi) if pivots[j] >= 0 else 0.0
            if not 1e-100 < product < 1e100:
                volume, product = volume - math.log(product), 1.0
    for i in range(shape[LEFT]):
        _gather(work, lists[i] if i < left else -1, unknown, width, 1.0, shifted(results, unknown + i), gap)
    return _condition(work, pivots, hidden, fresh, unknown, body), volume - math.log(product)


@helper
def _define(
    row: Doubles, weights: Doubles, count: int, rows: Doubles, stride: int, proper: int, sources: int, width: int
) -> None:
    """A variable that is a weighted sum of others. Each is a row: its slope by each source of noise, then its mean.

    The sources past `proper` are flat, and one that cancels must leave nothing.
    """
    combine(row, weights, count, rows, stride, sources + width)
    for source in range(proper, sources):
        bulk = 0.0
        for i in range(count):
            bulk += abs(weights[i] * rows[i * stride + source])
        row[source] = row[source] if abs(row[source]) > ROUNDING * bulk else 0.0


@helper
def _start_known(row: Doubles, sources: int, width: int, given: Doubles, which: int) -> None:
    """A variable that is element `which` of `given`."""
    fill_zeros(row, sources + width)
    row[sources + (which if width > 1 else 0)] = 1.0 if width > 1 else given[which]


@helper
def _finish(step: Step, table: Doubles, proper: int, sources: int, roots: int) -> int:
    """Given the fresh elements and the slots in `table`. `body` gets the outputs' sds, then any `roots`."""
    shape, signature, template, _, given, width, room, lists, following, body, results = step
    slots, outputs, stride, unknown = shape[SLOTS], shape[OUTPUTS], shape[STRIDE], shape[FRESH] + shape[SLOTS]
    columns, work, pivots = unknown + shape[INPUTS], shifted(room, 2 * stride), shifted(lists, shape[HEIGHT])
    for k in range(shape[INPUTS] if shape[DERIVED] else 0):
        _start_known(shifted(table, (unknown + k) * stride), sources, width, given, k)
    for k in range(shape[DERIVED]):
        weights = shifted(template, (shape[ROWS] + k) * columns)
        _define(shifted(table, (columns + k) * stride), weights, columns, table, stride, proper, sources, width)
    gap = padded(slots + outputs)
    for k in range(slots + outputs):
        is_dead = k < signature[ENDED]
        _gather(table, -1 if is_dead else shape[PICKS + k] * stride, sources, width, 1.0, shifted(results, k), gap)
    # Going forwards a state has the last slot first, which leaves least to do for lags and for triangular noise.
    for flats in range(1 + shape[HAS_FLAT]):
        first, count = (proper, sources - proper) if flats else (0, proper)
        for j in range(slots):
            row, pivots[j] = shifted(table, shape[PICKS + slots - 1 - j] * stride + first), j < slots - signature[ENDED]
            for i in range(count):
                work[i * stride + j] = row[i] if pivots[j] else 0.0
        for i in range(count):
            lists[i] = i * stride
        triangulate(work, lists, count, pivots, slots, slots, room, flats)
        _pack(work, pivots, slots, shifted(following, flats * (state_size(shape) // 2)))
    for k in range(outputs):
        row = shifted(table, shape[PICKS + slots + k] * stride)
        square = sum_of_squares(row, proper)
        source = proper
        while source < sources and row[source] == 0:
            source += 1
        body[k] = math.sqrt(square) if source == sources else math.inf
    # For the slots as they came, and then for the outputs. Flat sources are in the second half.
    for k in range(slots + outputs if roots else 0):
        row = shifted(table, (shape[FRESH] + k if k < slots else shape[PICKS + k]) * stride)
        root = shifted(body, outputs + k * roots)
        fill_zeros(root, roots)
        _gather(row, 0, 0, proper, 1.0, root, 1)
        _gather(row, 0, proper, sources - proper, 1.0, shifted(root, roots // 2), 1)
    return int(outputs + roots * (slots + outputs))


@helper
def step_forwards(step: Step, roots: int, conditional: Doubles) -> int:
    """`conditional` is the body of the backward step. Reports the outputs' means, and gives the length of `body`."""
    shape, signature, _, state, given, width, room, _, _, _, _ = step
    fresh, slots, inputs, stride = shape[FRESH], shape[SLOTS], shape[INPUTS], shape[STRIDE]
    table, hidden, sources = shifted(room, (2 + shape[HEIGHT]) * stride), shifted(signature, HIDDEN), slots
    for j in range(fresh):
        sources += hidden[j]
    for j in range(slots):
        _start_known(shifted(table, (fresh + j) * stride), sources, width, given, inputs + j)
    for i in range(slots):
        for j in range(i, slots):
            table[(fresh + slots - 1 - j) * stride + i] = state[j - i]
        state = shifted(state, slots - i)
    source = slots
    for j in range(fresh - 1, -1, -1):
        row, later, which = shifted(table, j * stride), fresh + slots - j - 1, inputs + slots + j
        combine(row, shifted(conditional, 1), later * hidden[j], shifted(row, stride), stride, sources + width)
        if hidden[j]:
            row[source] = conditional[0]
            row[sources + (which if width > 1 else 0)] -= conditional[0] * (1.0 if width > 1 else given[which])
            source, conditional = source + 1, shifted(conditional, later + 1)
    return _finish(step, table, sources, sources, roots)


@helper
def step_filter(step: Step, roots: int) -> int:
    """Like `step_forwards`, given the data so far. The sources of the slots' noise are its first unknowns."""
    shape, signature, template, state, given, width, room, lists, _, body, _ = step
    fresh, slots, inputs, stride, height = shape[FRESH], shape[SLOTS], shape[INPUTS], shape[STRIDE], shape[HEIGHT]
    work, table, pivots = shifted(room, 2 * stride), shifted(room, (2 + height) * stride), shifted(lists, height)
    hidden, columns, old = shifted(lists, 3 * height), fresh + slots + inputs, slots
    for at in range(slots * (slots + 1) // 2, state_size(shape)):
        old = 2 * slots if state[at] != 0 else old
    unknown, count, slopes = old + fresh, signature[ACTIVE], shifted(room, (2 + 2 * height) * stride)
    for j in range(slots):
        fill_zeros(shifted(slopes, j * stride), old)
    for i in range(old):
        first = i if i < slots else i - slots
        for j in range(first, slots):
            slopes[(slots - 1 - j) * stride + i] = state[j - first]
        state = shifted(state, slots - first)
    for i in range(count):
        row, own = shifted(work, i * stride), shifted(template, i * columns)
        _define(row, shifted(own, fresh), slots, slopes, stride, slots, old, 0)
        copy_scaled(shifted(row, old), own, fresh, 1.0)
        copy_scaled(shifted(row, unknown), shifted(own, fresh + slots), inputs, 1.0)
        copy_scaled(shifted(row, unknown + inputs), shifted(own, fresh), slots, 1.0)
        if width == 1:
            _settle_given(shifted(row, unknown), inputs + slots, given, 0.0)
    for i in range(slots):
        fill_zeros(shifted(work, (count + i) * stride), unknown + width)
        work[(count + i) * stride + i] = 1.0
    for i in range(count + slots):
        lists[i] = i * stride
    for j in range(old):
        pivots[j] = hidden[j] = 1
    for j in range(fresh):
        pivots[old + j] = hidden[old + j] = signature[HIDDEN + j]
    triangulate(work, lists, count + slots, pivots, unknown, unknown + width, room, shape[HAS_FLAT])
    # Unless the slots are read again, their sources have been summed out.
    kept = 0 if shape[READS_SLOTS] or roots else old
    _condition(shifted(work, kept), shifted(pivots, kept), shifted(hidden, kept), unknown - kept, unknown - kept, body)
    proper, sources, conditional = 0, 0, body
    for j in range(kept, unknown):
        proper, sources = proper + (pivots[j] >= 0), sources + hidden[j]
    source, flat = 0, proper
    for j in range(unknown - 1, kept - 1, -1):
        row, later = shifted(table, j * stride), unknown - j - 1
        _define(row, shifted(conditional, 1), later * hidden[j], shifted(row, stride), stride, proper, sources, width)
        if pivots[j] >= 0:
            row[source], source = conditional[0], source + 1
            for k in range(width):
                row[sources + k] -= conditional[0] * work[pivots[j] + unknown + k]
        elif hidden[j]:
            row[flat], flat = 1.0, flat + 1
        conditional = shifted(conditional, (later + 1) * hidden[j])
    for j in range(slots):
        row = shifted(table, (unknown + j) * stride)
        _define(row, shifted(slopes, j * stride), old - kept, table, stride, proper, sources, width)
        row[sources + (inputs + j if width > 1 else 0)] += 1.0 if width > 1 else given[inputs + j]
    return _finish(step, shifted(table, old * stride), proper, sources, roots)
