"""A pass along a Gaussian chain.

Covariances depend on the model and on the gaps, never on the values. So a step is *recorded* under its signature and
the state that it starts from, and when the same pair comes again only a matrix times a vector is left to do. That is so
once a long series has become steady, and from the second of many series that are alike.
"""

from __future__ import annotations

import math

from ppl.backends.linear.chain.kernels import steps as s
from ppl.backends.linear.chain.kernels.dense import LANES, combine, fetch, padded
from ppl.backends.linear.chain.kernels.steps import Step, state_size, step_backwards, step_filter, step_forwards
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, helper, shifted

# `AGAIN` goes round and round the maps of a pass forwards, with other offsets each time.
BACKWARDS, FORWARDS, FILTER, AGAIN = range(4)
# The fields of a record, which is known by its place in the pool. So is a state, and the one at 0 is all zeros.
_STATE, _KEY, _FOLLOWING, MAP, _SIGNATURE, VOLUME, BODY = range(7)
# What one call leaves in `lists` for the next. Records lie from `FIRST` to `USED`.
FIRST, USED, CURRENT, _STEADY, HEADER = range(5)
# States that differ by no more than rounding are the same.
_SAME = 1e-14


@helper
def _is_same(shape: Ints, first: Doubles, second: Doubles, may_be_flat: bool) -> bool:
    """Only a filter has flat directions. Going backwards, their triangle is not even written."""
    slots, at = shape[s.SLOTS], 0
    for i in range(slots * (1 + may_be_flat)):
        row = i if i < slots else i - slots
        diagonal = at
        for j in range(row, slots):
            if not abs(first[at] - second[at]) <= _SAME * (abs(first[at]) + first[diagonal]):
                return False
            at, diagonal = at + 1, diagonal + slots - j
    return True


@Kernel
def sweep(
    mode: int,
    maps_all: int,
    first: int,
    stop: int,
    steps: int,
    draw_cells: int,
    roots: int,
    buckets: int,
    limit: int,
    shape: Ints,
    signatures: Ints,
    keys: Ints,
    templates: Doubles,
    inputs: Doubles,
    offsets: Doubles,
    earlier: Doubles,
    lists: Ints,
    room: Doubles,
    pool: Doubles,
    records: Ints,
    means: Doubles,
    sds: Doubles,
) -> float:
    """Takes the turns from `first`, until `stop` or until the pool is used up to `limit`. Gives the next turn.

    `keys` has each step's signature; or going forwards, its record in the pool `earlier`. Backwards, it writes
    `offsets`, and adds to the least sum of squares in `room[0]` and to the log volume in `room[1]`.
    It may go round again, each time with the templates `draw_cells` further on; the sums of each round then go to
    `means` and `sds`. `room[2]` counts the outputs that are not finite.
    """
    fresh, slots, known, outputs, rows = (
        shape[s.FRESH],
        shape[s.SLOTS],
        shape[s.INPUTS],
        shape[s.OUTPUTS],
        shape[s.ROWS],
    )
    is_smoothing, stride = mode != BACKWARDS and mode != FILTER, shape[s.STRIDE]
    length = known + slots + (fresh if is_smoothing else 0)
    gap = padded(slots + (fresh + shape[s.LEFT] if mode == BACKWARDS else outputs))
    given, results, work = shifted(room, LANES), shifted(room, LANES + stride), shifted(room, LANES + 2 * stride)
    table, scratch = shifted(lists, HEADER), shifted(lists, HEADER + buckets)
    used, state, steady, squares, volumes = lists[USED], lists[CURRENT], lists[_STEADY], room[0], room[1]
    given[known - 1], turn, step = 1.0, first, steps - 1 - first % steps if mode == BACKWARDS else first % steps
    templates = shifted(templates, first // steps * draw_cells)
    faults, may_be_flat = 0, mode == FILTER and shape[s.HAS_FLAT] != 0
    cells = (rows + shape[s.DERIVED]) * (fresh + slots + known)
    record, last_key, last_state, found_map, newest = 0, -1, -1, 0, -1
    while turn < stop and used < limit:
        for k in range(known - 1):
            value = inputs[step * (known - 1) + k]
            given[k] = value if value == value else 0.0
        for k in range(fresh if is_smoothing else 0):
            given[known + slots + k] = offsets[turn * fresh + k]
        key, bucket = keys[step], 0
        if mode == AGAIN:
            record = records[step]
        elif not (found_map and key == last_key and state == last_state):
            bucket = ((key * 0x9E3779B1 + state) * 0x2545F4914F6CDD1D >> 32) & (buckets - 1)
            # No step has started from a state that was only just made.
            record, last_key, last_state = 0 if state == newest else table[bucket], key, state
            record = record if record and pool[record + _KEY] == key and pool[record + _STATE] == state else 0
        found_map = int(pool[record + MAP]) if record else 0
        if not found_map:
            # A map costs more than the values, so it is made only for a step that has come before.
            width, number = (
                length if record or maps_all else 1,
                int(earlier[key + _SIGNATURE]) if is_smoothing else key,
            )
            signature = shifted(signatures, number * (s.HIDDEN + fresh))
            template = shifted(templates, signature[s.KIND] * cells)
            # Steps that all differ take more memory than the caches hold.
            ahead = keys[max(step - 1, 0) if mode == BACKWARDS else min(step + 1, steps - 1)]
            if is_smoothing:
                fetch(shifted(earlier, ahead), fresh * (slots + fresh // 2 + 1))
            else:
                fetch(shifted(templates, signatures[ahead * (s.HIDDEN + fresh) + s.KIND] * cells), cells)
            found_map = used if width > 1 else 0
            before, out = shifted(pool, state), shifted(pool, used) if found_map else results
            following = used + (width * gap if found_map else 0)
            made = following + state_size(shape) + LANES
            after, body, volume, newest = shifted(pool, following), shifted(pool, made + BODY), 0.0, following
            own = Step(shape, signature, template, before, given, width, work, scratch, after, body, out)
            if mode == BACKWARDS:
                size, volume = step_backwards(own)
            elif mode == FILTER:
                size = step_filter(own, roots)
            else:
                size = step_forwards(own, roots, shifted(earlier, key + BODY))
            if record:
                following = int(pool[record + _FOLLOWING])
            else:
                for other in (0, steady, state):
                    if _is_same(shape, shifted(pool, other), after, may_be_flat):
                        following, steady = other, other if other == state else steady
                        break
            record, table[bucket], used = made, made, padded(made + BODY + size)
            pool[made + _STATE], pool[made + _KEY], pool[made + _FOLLOWING] = state, key, following
            pool[made + MAP], pool[made + _SIGNATURE], pool[made + VOLUME] = found_map, number, volume
        if found_map:
            combine(results, given, length, shifted(pool, found_map), gap, gap)
        for k in range(slots):
            given[known + k] = results[k]
        if mode == BACKWARDS:
            for k in range(fresh):
                offsets[step * fresh + k] = results[slots + k]
            for k in range(slots + fresh, slots + fresh + shape[s.LEFT]):
                squares += results[k] * results[k]
            volumes += pool[record + VOLUME]
        else:
            for k in range(outputs):
                mean, sd = results[slots + k], pool[record + BODY + k]
                means[turn * outputs + k], sds[step * outputs + k] = mean, sd
                faults += not (abs(mean) < math.inf and (sd < math.inf or (sd > 0 and may_be_flat)))
        records[step], state, turn = record, int(pool[record + _FOLLOWING]), turn + 1
        step = step - 1 if mode == BACKWARDS else step + 1 if step + 1 < steps else 0
        if step < 0 and draw_cells:
            means[turn // steps - 1], sds[turn // steps - 1], squares, volumes = squares, volumes, 0.0, 0.0
            templates, step, used = shifted(templates, draw_cells), steps - 1, lists[FIRST]
            state, steady, last_key = 0, 0, -1
            for k in range(buckets):
                table[k] = 0
    lists[USED], lists[CURRENT], lists[_STEADY] = used, state, steady
    room[0], room[1], room[2] = squares, volumes, room[2] + faults
    return float(turn)
