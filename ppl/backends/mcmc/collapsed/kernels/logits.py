"""Rows of logits with a Gaussian prior, given how often each cell has been drawn.

Rows lie in **series**, in which a cell's prior mean is `slope * the cell above it + offset`. Given a gamma variable for
each row, a count is Poisson with the rate `exp(logit + log scale)`, so the columns of a series are independent. Each
follows a short Hamiltonian trajectory of its own, whose mass is the prior's precision plus the counts.
"""

from __future__ import annotations

import math

from ppl.backends.mcmc.kernels.frame import ADAPTING, ENV, EXTRA, MEMORY, OWN, PREPARE, RNG, SCRATCH, STATE
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, Words, call, doubles_at, helper, ints_at, shifted, words_at
from ppl.native.random import below, log_gamma, normal, uniform
from ppl.native.simd import (
    Vector,
    exp,
    greatest,
    if_less,
    larger,
    load,
    load_first,
    log,
    store,
    store_first,
    total,
    zeros,
)

# EXTRA. Series `s` has the members from STARTS[s] up to the next, each a row of the logits and its row of the table or
# -1. Three offsets in the state follow. PREPARE leaves slopes, precisions and offsets in the memory, STRIDE apart.
SERIES, COLUMNS, STARTS, ROWS, TABLE_ROWS, LOGITS, COUNTS, TOTALS, STRIDE = range(9)
# The scratch array has a record for each member, after one of zeros: vectors over a few columns, and then numbers.
_LANES = 8
_X, _START, _SLOPE, _PRECISION, _OFFSET, _COUNT, _SD, _LINK, _MOMENTUM, _NUMBERS, RECORD = range(0, 88, _LANES)
_LOG_SCALE, _SHIFT, _SHIFT_LINK, _SHIFT_SD = range(_NUMBERS, _NUMBERS + 4)
_LEAPS, _LONGEST_STEP, _SHORT_ONE_IN = 4, 0.7, 8
# A start may put a rate far above its count, so for these first sweeps of warm-up the mass has the rates too.
_FIRST_SWEEPS = 30


@helper
def _shift_rows(plan: Ints, x: Doubles, memory: Doubles, rows: Ints, length: int, own: Doubles, rng: Words) -> None:
    """No count can tell a row's level, so it is drawn from the prior. Leaves that shift, and minus the log total."""
    columns, zero = plan[COLUMNS], zeros(x, _LANES)
    later_precision = later_pull = 0.0
    for member in range(length - 1, -1, -1):
        first, above = rows[member] * columns, rows[max(member - 1, 0)] * columns
        weight = link = square = pull = pull_above = sums = zero
        top = zero - math.inf
        for at in range(0, columns, _LANES):
            left = columns - at
            slope = load_first(memory, first + at, left, zero)
            precision = load_first(memory, plan[STRIDE] + first + at, left, zero)
            mean = slope * load_first(x, above + at, left, zero) + load(memory, 2 * plan[STRIDE] + first + at, zero)
            force = precision * (load_first(x, first + at, left, zero) - mean)
            weight, link, square = weight + precision, link + precision * slope, square + precision * slope * slope
            pull, pull_above = pull - force, pull_above + force * slope
            top = larger(load_first(x, first + at, left, top), top)
        highest = greatest(top)
        for at in range(0, columns, _LANES):
            sums += exp(load_first(x, first + at, columns - at, zero - math.inf) - highest)
        record, pivot = shifted(own, member * RECORD), total(weight) + later_precision
        record[_SHIFT], record[_SHIFT_LINK] = (total(pull) + later_pull) / pivot, total(link) / pivot
        record[_SHIFT_SD], record[_LOG_SCALE] = 1 / math.sqrt(pivot), -highest - math.log(total(sums))
        later_precision = max(total(square) - total(link) * record[_SHIFT_LINK], 0.0)
        later_pull = total(pull_above) + total(link) * record[_SHIFT]
    for member in range(length):
        record = shifted(own, member * RECORD)
        record[_SHIFT] += record[_SHIFT_LINK] * record[_SHIFT - RECORD] + record[_SHIFT_SD] * normal(rng)
        record[_LOG_SCALE] -= record[_SHIFT]


@helper
def _factorise(own: Doubles, length: int, heeds_rates: bool, zero: Vector) -> None:
    """Under the mass, a member's velocity is its link times the one above, plus its sd times its momentum."""
    later = zero
    for at in range((length - 1) * RECORD, -1, -RECORD):
        slope, precision = load(own, at + _SLOPE, zero), load(own, at + _PRECISION, zero)
        later += load(own, at + _COUNT, zero)
        if heeds_rates:
            later += exp(load(own, at + _X, zero) + own[at + _LOG_SCALE])
        link = slope * precision / (precision + later)
        store(own, at + _SD, exp(log(precision + later) * -0.5))
        store(own, at + _LINK, link)
        later *= link * slope


@helper
def _kick(own: Doubles, length: int, step: float, zero: Vector) -> Vector:
    """Gives the log density."""
    height = later = zero
    for at in range((length - 1) * RECORD, -1, -RECORD):
        x, slope, count = load(own, at + _X, zero), load(own, at + _SLOPE, zero), load(own, at + _COUNT, zero)
        gap = x - slope * load(own, at - RECORD + _X, zero) - load(own, at + _OFFSET, zero)
        rate, pull = exp(x + own[at + _LOG_SCALE]), gap * load(own, at + _PRECISION, zero)
        force = count - rate - pull + later
        height += count * x - rate - pull * gap * 0.5
        later = slope * pull + load(own, at + _LINK, zero) * force
        store(own, at + _MOMENTUM, load(own, at + _MOMENTUM, zero) + force * load(own, at + _SD, zero) * step)
    return height


@helper
def _kinetic(own: Doubles, length: int, zero: Vector) -> Vector:
    found = zero
    for at in range(_MOMENTUM, length * RECORD, RECORD):
        found += load(own, at, zero) * load(own, at, zero)
    return found * 0.5


@helper
def _travel(own: Doubles, length: int, rng: Words, zero: Vector) -> Vector:
    """Moves _X, and gives a margin that is positive in the columns whose moves are accepted."""
    step = min(_LONGEST_STEP, length**-0.25)
    step *= 0.5 + 0.5 * uniform(rng) if below(rng, _SHORT_ONE_IN) else math.exp(-6 * uniform(rng))
    for lane in range(_LANES):
        own[_MOMENTUM - RECORD + lane] = uniform(rng)
        for member in range(length):
            own[member * RECORD + _MOMENTUM + lane] = normal(rng)
    margin = _kinetic(own, length, zero) - log(load(own, _MOMENTUM - RECORD, zero))
    height = _kick(own, length, step / 2, zero)
    margin -= height
    for leap in range(1, _LEAPS + 1):
        move = zero
        for at in range(0, length * RECORD, RECORD):
            move = load(own, at + _LINK, zero) * move + load(own, at + _SD, zero) * load(own, at + _MOMENTUM, zero)
            store(own, at + _X, load(own, at + _X, zero) + move * step)
        height = _kick(own, length, step if leap < _LEAPS else step / 2, zero)
    return margin + height - _kinetic(own, length, zero)


@Kernel
def draw_logits(spec: Ints, chain: Ints, first: int, last: int) -> float:
    if first == last:
        return 0.0
    plan, state, rng = ints_at(spec[EXTRA]), doubles_at(chain[STATE]), words_at(chain[RNG])
    memory, own = shifted(doubles_at(chain[MEMORY]), spec[OWN]), shifted(doubles_at(chain[SCRATCH]), RECORD)
    x, columns, starts, zero = shifted(state, plan[LOGITS]), plan[COLUMNS], ints_at(plan[STARTS]), zeros(state, _LANES)
    call(spec[PREPARE], state, ints_at(chain[ENV]), 0, memory)
    for at in range(-RECORD, 0):
        own[at] = 0.0
    for series in range(plan[SERIES]):
        rows, length = shifted(ints_at(plan[ROWS]), starts[series]), starts[series + 1] - starts[series]
        table_rows = shifted(ints_at(plan[TABLE_ROWS]), starts[series])
        _shift_rows(plan, x, memory, rows, length, own, rng)
        for member in range(length):
            draws = state[plan[TOTALS] + table_rows[member]] if table_rows[member] >= 0 else 0.0
            own[member * RECORD + _LOG_SCALE] += log_gamma(rng, draws) if draws > 0 else -math.inf
        for column in range(0, columns, _LANES):
            left = columns - column
            for member in range(length):
                record, at, row = shifted(own, member * RECORD), rows[member] * columns + column, table_rows[member]
                start = load_first(x, at, left, zero) + record[_SHIFT]
                store(record, _X, start)
                store(record, _START, start)
                store(record, _SLOPE, load_first(memory, at, left, zero))
                store(record, _PRECISION, load_first(memory, plan[STRIDE] + at, left, zero + 1))
                store(record, _OFFSET, load_first(memory, 2 * plan[STRIDE] + at, left, zero))
                counts = load_first(state, plan[COUNTS] + row * columns + column, left if row >= 0 else 0, zero)
                store(record, _COUNT, counts)
            _factorise(own, length, 0 < chain[ADAPTING] <= _FIRST_SWEEPS, zero)
            margin = _travel(own, length, rng, zero)
            for member in range(length):
                record = shifted(own, member * RECORD)
                found = if_less(zero, margin, load(record, _X, zero), load(record, _START, zero))
                store_first(x, rows[member] * columns + column, left, found)
    return 0.0
