"""What every pass along sequences shares: the record of a job, and getting a block of steps from generated code.

The sequences lie end to end as one chain, since the table that leads into a first step has equal rows. A pass takes
`(state, job, part, work)`, where a part is a run of whole sequences. Generated code writes log potentials with the
steps along each row, and `turn` lays them out a step at a time.
"""

from __future__ import annotations

import math

from ppl.native import simd
from ppl.native.pointers import Doubles, Ints, call, doubles_at, helper, ints_at, shifted

# A table has `HEIGHT` rows of `WIDTH`, padded with impossible states. Steps share so many `TABLES` of ties, and so many
# `KINDS` of own potentials; either is 0 if each step has its own.
STATES, HEIGHT, WIDTH, BLOCK, TABLES, KINDS, IS_TIED, HAS_ROWS, SEQUENCES = range(9)
# Generated functions, and what they read.
OWN_CODE, LINK_CODE, TIE_CODE, ENV = range(9, 13)
# Addresses: the first step of each sequence and of each stream, and room to keep the predicted weights if that pays.
STARTS, CUTS, PREDICTED = range(13, 16)
# Results, by address; or if negative, at that far into `work`. `PAIRS` is 0 if none are wanted.
BELIEFS, PAIRS, PAIRS_BY_STEP, DRAWS, IS_IN_LOGS = range(16, 21)
# Where things are in `work`: what generated code sees, and the rest.
COUNT, SLOT, ROWS, POSITIONS, LINKS, OWN_LINKS, OWN, TIES = range(21, 29)
EMISSIONS, OWN_SHIFTS, FORTH, BACK, SHIFTS, SUMS, VECTORS, DOUBT = range(29, 37)
# A part is one stream of sequences; or `ABREAST` of them, which go step for step so that a large table is read once.
STREAMS, FIELDS, ABREAST = 37, 38, 4
# Whatever is possible keeps at least this weight, so that underflow can neither lose it nor slow the arithmetic.
FLOOR = 1e-140
_LANES = 8


@helper
def result(job: Ints, field: int, work: Doubles) -> Doubles:
    return doubles_at(job[field]) if job[field] >= 0 else shifted(work, -job[field])


@helper
def block_of(job: Ints) -> int:
    """In a form that shows the compiler that a range with this step cannot raise."""
    return int(max(1, job[BLOCK]))


@helper
def cuts_of(job: Ints, part: int) -> Ints:
    return shifted(ints_at(job[CUTS]), part * job[STREAMS])


@helper
def steps_of(job: Ints, part: int) -> tuple[int, int]:
    return cuts_of(job, part)[0], cuts_of(job, part + 1)[0]


@helper
def generate(code: int, state: Doubles, job: Ints, first: int, count: int, work: Doubles) -> None:
    work[job[COUNT]] = count
    call(code, state, ints_at(job[ENV]), first, work)


@helper
def locate(job: Ints, first: int, count: int, work: Doubles) -> None:
    """Note each step's sequence, and its position there."""
    if not job[HAS_ROWS]:
        return
    starts, rows, positions = ints_at(job[STARTS]), shifted(work, job[ROWS]), shifted(work, job[POSITIONS])
    row, beyond, like = 0, job[SEQUENCES], simd.zeros(work, _LANES)
    while beyond - row > 1:
        middle = (row + beyond) // 2
        row, beyond = (middle, beyond) if starts[middle] <= first else (row, middle)
    done = 0
    while done < count:
        end = min(count, starts[row + 1] - first)
        for at in range(done, end, _LANES):
            simd.store(rows, at, like + row)
            simd.store(positions, at, simd.positions(like) + (first + at - starts[row]))
        done, row = end, row + 1


@helper
def turn(logs: Doubles, cells: int, stride: int, count: int, shifts: Doubles, is_scaled: bool) -> None:
    """Lower each of `count` columns by its greatest cell, and if it `is_scaled` leave log space."""
    like = simd.zeros(logs, _LANES)
    for at in range(0, count, _LANES):
        top = like - math.inf
        for cell in range(cells):
            top = simd.larger(simd.load(logs, cell * stride + at, like), top)
        top = simd.if_less(-math.inf, top, top, like)
        for cell in range(cells):
            found = simd.larger(simd.load(logs, cell * stride + at, like), -math.inf)
            lowered = found - top
            if is_scaled:
                lowered = simd.if_less(-math.inf, found, simd.exp(simd.larger(lowered, math.log(FLOOR))), like)
            simd.store(logs, cell * stride + at, lowered)
        simd.store(shifts, at, top)


@helper
def _emissions(state: Doubles, job: Ints, first: int, count: int, work: Doubles, row: int, is_scaled: bool) -> None:
    """The own potentials of some steps or kinds of step, from this `row` of `EMISSIONS` on."""
    generate(job[OWN_CODE], state, job, first, count, work)
    own, k, width, block = shifted(work, job[OWN]), job[STATES], job[WIDTH], job[BLOCK]
    found = shifted(work, job[EMISSIONS] + row * width)
    turn(own, k, block, count, shifted(work, job[OWN_SHIFTS] + row), is_scaled)
    transpose(own, block, k, count, found, width)


@helper
def transpose(source: Doubles, source_stride: int, rows: int, columns: int, target: Doubles, stride: int) -> None:
    """The longer way is the inner loop, and two of the shorter go at a time."""
    if columns >= rows:
        across, along, short, long = (source_stride, 1), (1, stride), rows, columns
    else:
        across, along, short, long = (1, stride), (source_stride, 1), columns, rows
    for i in range(0, short, 2):
        read, written, has_pair = shifted(source, i * across[0]), shifted(target, i * across[1]), min(1, short - 1 - i)
        for _ in range(long):
            written[0], written[has_pair * across[1]] = read[0], read[has_pair * across[0]]
            read, written = shifted(read, along[0]), shifted(written, along[1])


@helper
def tie_stride(job: Ints) -> int:
    return int((job[TABLES] + _LANES - 1) // _LANES * _LANES if job[TABLES] else job[BLOCK])


@helper
def tabulate(state: Doubles, job: Ints, first: int, count: int, work: Doubles, is_scaled: bool) -> None:
    """So many tables, as they are in `FORTH` and transposed in `BACK`."""
    if not job[IS_TIED]:
        return
    generate(job[TIE_CODE], state, job, first, count, work)
    ties, forth, back = shifted(work, job[TIES]), shifted(work, job[FORTH]), shifted(work, job[BACK])
    k, height, width, stride = job[STATES], job[HEIGHT], job[WIDTH], tie_stride(job)
    turn(ties, k * k, stride, count, shifted(work, job[SHIFTS]), is_scaled)
    for cell in range(count * height * width):
        forth[cell] = back[cell] = 0.0 if is_scaled else -math.inf
    for i in range(k):
        for j in range(k):
            for at in range(count):
                found = ties[(i * k + j) * stride + at]
                forth[(at * height + i) * width + j] = back[(at * height + j) * width + i] = found


@helper
def link(state: Doubles, job: Ints, first: int, count: int, work: Doubles, slot: int, is_scaled: bool) -> None:
    """Get ready for a block. From this `slot` on, `LINKS` then numbers the table that leads into each step."""
    work[job[SLOT]] = slot
    locate(job, first, count, work)
    generate(job[LINK_CODE], state, job, first, count, work)
    if not job[TABLES]:
        tabulate(state, job, first, count, work, is_scaled)


@helper
def share_tables(state: Doubles, job: Ints, work: Doubles, is_scaled: bool) -> None:
    work[job[SHIFTS]] = 0.0
    if job[TABLES]:
        tabulate(state, job, 0, job[TABLES], work, is_scaled)


@helper
def begin(state: Doubles, job: Ints, work: Doubles, is_scaled: bool) -> None:
    """Get ready to go forward through a part."""
    share_tables(state, job, work, is_scaled)
    for row in range(job[KINDS] or job[STREAMS] * job[BLOCK]):
        for j in range(job[STATES], job[WIDTH]):
            work[job[EMISSIONS] + row * job[WIDTH] + j] = 0.0 if is_scaled else -math.inf
    for first in range(0, job[KINDS], block_of(job)):
        _emissions(state, job, first, min(job[BLOCK], job[KINDS] - first), work, first, is_scaled)


@helper
def advance(state: Doubles, job: Ints, first: int, count: int, work: Doubles, slot: int, is_scaled: bool) -> None:
    """As `link`. `OWN_LINKS` then numbers each step's row of `EMISSIONS`."""
    link(state, job, first, count, work, slot, is_scaled)
    if not job[KINDS]:
        _emissions(state, job, first, count, work, slot, is_scaled)


@helper
def set_first(vector: Doubles, width: int, one: float, zero: float) -> None:
    """What stands before a part's first step: any one state, for certain."""
    for j in range(width):
        vector[j] = zero if j else one


@helper
def pairs_at(job: Ints, part: int, step: int, table: int, work: Doubles) -> Doubles:
    """Where the joint distribution of a step and the one before goes: in its own place, or with its table's others."""
    place = step if job[PAIRS_BY_STEP] else part * job[TABLES] + table
    return shifted(result(job, PAIRS, work), place * job[STATES] ** 2)
