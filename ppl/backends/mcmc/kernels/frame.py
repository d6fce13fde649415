"""The calling convention that all steps share, and the loop that calls them.

A step is `step(spec, chain, first, last)`, and updates its sites from `first` up to `last`. `spec` and `chain` are
records of integers and addresses, with the fields below.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, call, doubles_at, helper, ints_at, shifted, words_at
from ppl.native.random import below, uniform

# A chain. ADAPTING counts warm-up sweeps from 1, and is 0 afterwards. FAULT is 1 + the address in the state of an
# element whose conditional could not be drawn from. Another thread sets STOP to have a sweep given up part way.
STATE, ENV, RNG, SCRATCH, MEMORY, PLANE, ADAPTING, FAULT, STOP, CHAIN_FIELDS = range(10)

# A step. A site is an element, at ADDRESSES[site] in the state. PREPARE and DENSITY are generated functions of a
# unit: UNITS[site], which is a whole row for a simplex and the site itself otherwise. SETTINGS are doubles. The step's
# own adaptation starts at OWN in a chain's memory. If REFRESHES, DENSITY also updates derived arrays.
KERNEL, SITES, ADDRESSES, UNITS, ROWS, PREPARE, DENSITY, SCALE, SETTINGS, OWN, REFRESHES, EXTRA, SECOND_EXTRA = range(
    13
)
# If not 0, the step takes its turn one time in this many.
SELDOM = 13
STEP_FIELDS = 14
# Settings: the ends of a site's values, and a conjugate step's power.
LOW, HIGH, POWER = range(3)

# The scale on which a site moves.
REAL, LOGARITHM, LOGIT, INTEGER, SHARE = range(5)

_LOG_TINY = math.log(1e-300)
_NEARLY_ONE = 1 - 2.0**-53


@Kernel
def sweep(
    steps: Ints,
    count: int,
    closing: int,
    chain: Ints,
    sweeps: int,
    thin: int,
    is_random: int,
    kept: Ints,
    width: int,
    out: int,
    row_stride: int,
    column_stride: int,
) -> float:
    """Run `count` steps `sweeps` times. After every `thin`, run the next `closing` steps and keep a draw.

    That is a column of doubles from the address `out`: the state at `width` addresses.
    """
    state, rng, column = doubles_at(chain[STATE]), words_at(chain[RNG]), doubles_at(out)
    sites, waited = 0, 0
    for number in range(count):
        sites += steps[number * STEP_FIELDS + SITES]
    for _ in range(sweeps):
        for number in range(sites if is_random else count):
            spec, site = (steps, below(rng, sites)) if is_random else (shifted(steps, number * STEP_FIELDS), 0)
            while is_random and site >= spec[SITES]:
                spec, site = shifted(spec, STEP_FIELDS), site - spec[SITES]
            if not spec[SELDOM] or not below(rng, spec[SELDOM]):
                call(spec[KERNEL], spec, chain, site, site + 1 if is_random else spec[SITES])
            if chain[STOP]:
                return 0.0
        chain[ADAPTING] += chain[ADAPTING] > 0
        waited += 1
        if waited == thin:
            for number in range(count, count + closing):
                spec = shifted(steps, number * STEP_FIELDS)
                call(spec[KERNEL], spec, chain, 0, spec[SITES])
            for row in range(width):
                column[row * row_stride] = state[kept[row]]
            column, waited = shifted(column, column_stride), 0
    return 0.0


@helper
def generated(function: int, chain: Ints, unit: int) -> float:
    return call(function, doubles_at(chain[STATE]), ints_at(chain[ENV]), unit, doubles_at(chain[SCRATCH]))


@helper
def density(function: int, chain: Ints, unit: int) -> float:
    """A value that is undefined or infinitely likely counts as impossible."""
    value = generated(function, chain, unit)
    return value if value < math.inf else -math.inf


@helper
def put_log(state: Doubles, plane: int, at: int, log_value: float) -> None:
    state[at], state[at + plane] = math.exp(log_value if log_value > _LOG_TINY else _LOG_TINY), log_value


@helper
def put_probability(state: Doubles, plane: int, at: int, log_value: float, log_rest: float) -> None:
    put_log(state, plane, at, log_value)
    state[at], state[at + 2 * plane] = state[at] if state[at] < 1 else _NEARLY_ONE, log_rest


@helper
def log_sum(a: float, b: float) -> float:
    return (a if a > b else b) + math.log1p(math.exp(-abs(a - b)))


@helper
def partner_of(spec: Ints, chain: Ints, site: int) -> int:
    """For an element of a simplex, another in its row to trade weight with."""
    at = ints_at(spec[ADDRESSES])[site]
    if spec[SCALE] != SHARE:
        return int(at)
    row = shifted(ints_at(spec[ROWS]), 2 * ints_at(spec[UNITS])[site])
    other = row[0] + below(words_at(chain[RNG]), row[1] - row[0] - 1)
    return int(other + (other >= at))


@helper
def coordinate(scale: int, chain: Ints, at: int, partner: int) -> float:
    state, plane = doubles_at(chain[STATE]), chain[PLANE]
    if scale == LOGIT or scale == SHARE:
        return float(state[at + plane] - state[at + 2 * plane if scale == LOGIT else partner + plane])
    return float(state[at + plane] if scale == LOGARITHM else state[at])


@helper
def move(scale: int, chain: Ints, at: int, partner: int, y: float) -> float:
    """Set a site to the coordinate `y`. Gives the log of the Jacobian."""
    state, plane = doubles_at(chain[STATE]), chain[PLANE]
    if scale == LOGARITHM:
        put_log(state, plane, at, y)
        return y
    if scale == REAL or scale == INTEGER:
        state[at] = y if scale == REAL else y // 1
        return 0.0
    both = log_sum(y, 0.0)
    if scale == LOGIT:
        put_probability(state, plane, at, y - both, -both)
    else:
        total = log_sum(state[at + plane], state[partner + plane])
        put_log(state, plane, at, total + (y - both))
        put_log(state, plane, partner, total - both)
    return y - 2 * both


@helper
def try_at(spec: Ints, chain: Ints, site: int, partner: int, y: float) -> float:
    """Move a site to `y`, unless that is out of range, and give its log conditional density on that scale."""
    settings, scale = doubles_at(spec[SETTINGS]), spec[SCALE]
    if not settings[LOW] <= y < settings[HIGH]:
        return -math.inf
    jacobian = move(scale, chain, ints_at(spec[ADDRESSES])[site], partner, y)
    return jacobian + density(spec[DENSITY], chain, ints_at(spec[UNITS])[site])


@helper
def at_value(function: int, chain: Ints, site: int, value: float) -> float:
    """Call a function of a distribution, which reads the value in question from the first element of its `out`."""
    out = doubles_at(chain[SCRATCH])
    kept, out[0] = out[0], value
    result = density(function, chain, site)
    out[0] = kept
    return result


@helper
def _double_of(rank: int) -> float:
    """The doubles in their order."""
    return float(np.int64(rank ^ (2**63 - 1) if rank < 0 else rank).view(np.float64))


@helper
def draw_by_inversion(log_cdf: int, chain: Ints, unit: int, scale: int) -> float:
    """Bisection over the doubles in their order, which serves any distribution at any scale."""
    level = math.log(uniform(words_at(chain[RNG])))
    under, over = -0x7E00000000000000, 0x7E00000000000000
    while under + 1 < over:
        middle = (under >> 1) + (over >> 1) + (under & over & 1)
        is_reached = at_value(log_cdf, chain, unit, _double_of(middle)) >= level
        under, over = (under, middle) if is_reached else (middle, over)
    return (_double_of(over) + 0.5) // 1 if scale == INTEGER else _double_of(over)


@helper
def coordinate_of(scale: int, value: float) -> float:
    return math.log(value) if scale == LOGARITHM else math.log(value / (1 - value)) if scale == LOGIT else value
