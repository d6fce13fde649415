"""Messages up a tree, which give its total, and down again, which give the queries' distributions.

Weights are multiplied as they stand only where their least and greatest show that no product can leave the range of
a double. Otherwise the pass gives up, to be done again in logs.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.backends.trees.kernels import records as r
from ppl.backends.trees.kernels.contraction import MAXIMUM, MAXIMUM_OF_LOGS, SUM, SUM_OF_LOGS, contract
from ppl.backends.trees.kernels.operands import (
    add_message,
    add_table,
    list_inputs,
    message_address,
    message_cells,
    narrow,
    notes_of,
    offset_at_evidence,
    width_of,
)
from ppl.backends.trees.kernels.records import part
from ppl.native.kernel import Kernel
from ppl.native.pointers import Ints, doubles_at, helper, ints_at, words_at

_WIDEST_LOG = 640.0
# A longer message is rescaled only once it has drifted.
_SHORT_MESSAGE = 2048


@helper
def _contract(run: Ints, room: int, bucket: int, inputs: int, count: int, how: int) -> None:
    """A thread's `room` has the tree's integers, one for each block that may be copied, and then its doubles."""
    tree, capacity = ints_at(run[r.TREE]), run[r.EXPANSION_CELLS]
    doubles = (room + 8 * (tree[r.ROOM_INTS] + capacity // r.SHORTEST_BLOCK) + 63) & -64
    contract(ints_at(room), width_of(tree, bucket), inputs, count, how, doubles, capacity)


@helper
def _fill(address: int, first: int, stop: int, value: float) -> None:
    values = doubles_at(address + 8 * first)
    for at in range(stop - first):
        values[at] = value


@helper
def _add_log(run: Ints, log: float) -> None:
    """The total's whole part is kept apart, so that a million terms lose no more than their own rounding."""
    totals = doubles_at(run[r.WORK])
    totals[r.LOG_REST] += log
    if 1024 < abs(totals[r.LOG_REST]) < math.inf:
        whole = np.floor(totals[r.LOG_REST])
        totals[r.LOG_WHOLE] += whole
        totals[r.LOG_REST] -= whole


@helper
def _send_logs(run: Ints, room: int, bucket: int) -> None:
    """Each cell's greatest term first, so that its sum can be taken relative to that."""
    tree, operands, address = ints_at(run[r.TREE]), ints_at(room), message_address(run, bucket)
    cells, message, spare = message_cells(tree, bucket), doubles_at(address), message_address(run, tree[r.BUCKETS])
    count = list_inputs(run, operands, bucket)
    add_message(tree, operands, bucket, count, address, bucket)
    _fill(address, 0, cells, -math.inf)
    _contract(run, room, bucket, count, count + 1, MAXIMUM_OF_LOGS)
    if bucket < tree[r.FIRST_MAXIMISED]:
        for at in range(cells):
            message[at], doubles_at(spare)[at] = -message[at] if message[at] > -math.inf else 0.0, 0.0
        list_inputs(run, operands, bucket)
        add_message(tree, operands, bucket, count, address, bucket)
        add_message(tree, operands, bucket, count + 1, spare, bucket)
        _contract(run, room, bucket, count + 1, count + 2, SUM_OF_LOGS)
        for at in range(cells):
            message[at] = math.log(doubles_at(spare)[at]) - message[at]
    top = -math.inf
    for at in range(cells):
        top = message[at] if message[at] > top else top
    for at in range(cells):
        message[at] -= top
    notes_of(run, bucket)[0] = top
    _add_log(run, top)


@helper
def _send_share(run: Ints, room: int, bucket: int, share: int, shares: int) -> None:
    """Works out some values of the separator's first axis, and notes the greatest and the least above 0."""
    tree, operands, address = ints_at(run[r.TREE]), ints_at(room), message_address(run, bucket)
    count, first, stop = list_inputs(run, operands, bucket), 0, message_cells(tree, bucket)
    add_message(tree, operands, bucket, count, address, bucket)
    if shares > 1:
        size = operands[1]
        low, high = size * share // shares, size * (share + 1) // shares
        narrow(operands, width_of(tree, bucket), count + 1, 1, low, high)
        first, stop = low * (stop // size), high * (stop // size)
    _fill(address, first, stop, 0.0)
    _contract(run, room, bucket, count, count + 1, SUM if bucket < tree[r.FIRST_MAXIMISED] else MAXIMUM)
    # The bits of doubles that are not negative are in the same order as they, and 0 less 1 wraps round.
    bits, one = words_at(address + 8 * first), np.uint64(1)
    top, least = np.uint64(0), ~np.uint64(0)
    for at in range(stop - first):
        top, least = max(top, bits[at]), min(least, bits[at] - one)
    totals = words_at(run[r.WORK])
    totals[r.PART_TOPS + share], totals[r.PART_LEASTS + share] = top, least + one


@helper
def _finish_sending(run: Ints, bucket: int, shares: int) -> None:
    totals, notes, top, least = doubles_at(run[r.WORK]), notes_of(run, bucket), 0.0, math.inf
    for share in range(shares):
        if totals[r.PART_TOPS + share] > 0:
            top, least = max(top, totals[r.PART_TOPS + share]), min(least, totals[r.PART_LEASTS + share])
    cells, message = message_cells(ints_at(run[r.TREE]), bucket), doubles_at(message_address(run, bucket))
    if cells > _SHORT_MESSAGE and 1e-6 < top < 1e6:
        notes[0], notes[1] = 1.0, math.log(max(top, 1.0)) - math.log(min(least, 1.0))
        return
    scale = 1 / top
    for at in range(cells):
        message[at] *= scale
    notes[0], notes[1] = top, -math.log(least * scale)
    _add_log(run, math.log(top))


@helper
def _is_in_range(run: Ints, bucket: int) -> bool:
    tree, floors, spread = ints_at(run[r.TREE]), doubles_at(ints_at(run[r.POTENTIALS])[r.FLOORS]), 0.0
    table, child = part(tree, r.FIRST_TABLE)[bucket], part(tree, r.FIRST_CHILD)[bucket]
    while table >= 0:
        spread, table = spread - floors[table], part(tree, r.NEXT_TABLE)[table]
    while child >= 0:
        spread, child = spread + notes_of(run, child)[1], part(tree, r.NEXT_CHILD)[child]
    return spread < _WIDEST_LOG


@helper
def _begin(run: Ints) -> None:
    """Starts the total with the tables' shifts, and the tables that the evidence settles."""
    tree, potentials = ints_at(run[r.TREE]), ints_at(run[r.POTENTIALS])
    _fill(run[r.WORK], r.LOG_WHOLE, r.LOG_REST + 1, 0.0)
    structure, shifts = ints_at(tree[r.STRUCTURE]), doubles_at(potentials[r.SHIFTS])
    starts, table = ints_at(structure[r.STARTS]), tree[r.FIRST_CONSTANT]
    while table >= 0:
        offset = offset_at_evidence(run, ints_at(structure[r.MEMBERS]), starts[table], starts[table + 1])
        value = doubles_at(potentials[r.CELLS])[ints_at(potentials[r.OFFSETS])[table] + offset]
        if not potentials[r.IN_LOGS]:
            value = math.log(value) if doubles_at(potentials[r.FLOORS])[table] > -_WIDEST_LOG else math.nan
        _add_log(run, shifts[table] + value)
        table = part(tree, r.NEXT_TABLE)[table]
    for bucket in range(tree[r.BUCKETS]):
        table = part(tree, r.FIRST_TABLE)[bucket]
        while table >= 0:
            _add_log(run, shifts[table])
            table = part(tree, r.NEXT_TABLE)[table]


@helper
def collect(run: Ints, room: int, first: int, stop: int, share: int, shares: int) -> float:
    """Sends the messages of these buckets, and gives the log total so far: NaN if it must be done in logs.

    With several `shares` of one bucket, each is done by its own call, and then one more with `share` at -1 ends it.
    """
    totals = doubles_at(run[r.WORK])
    if first == 0 and shares == 1:
        _begin(run)
    for bucket in range(first, stop):
        if not totals[r.LOG_REST] > -math.inf:
            break
        if ints_at(run[r.POTENTIALS])[r.IN_LOGS]:
            _send_logs(run, room, bucket)
            continue
        if not _is_in_range(run, bucket):
            return math.nan
        if share >= 0:
            _send_share(run, room, bucket, share, shares)
        if share < 0 or shares == 1:
            _finish_sending(run, bucket, shares)
    return float(totals[r.LOG_WHOLE] + totals[r.LOG_REST])


@helper
def _divide(run: Ints, bucket: int, chances: int, first: int, stop: int) -> None:
    """Replace part of a message by what its bucket's product must be multiplied by, to become its distribution."""
    message, given = doubles_at(message_address(run, bucket) + 8 * first), doubles_at(chances + 8 * first)
    scale = notes_of(run, bucket)[0]
    if ints_at(run[r.POTENTIALS])[r.IN_LOGS]:
        for at in range(stop - first):
            message[at] = math.log(given[at]) - message[at] - scale if given[at] > 0 else -math.inf
    else:
        for at in range(stop - first):
            message[at] = given[at] / (message[at] * scale if message[at] > 0 else 1.0)


@helper
def _spread_share(run: Ints, room: int, bucket: int, share: int, shares: int) -> None:
    """Every output has the bucket's own variable, so shares of its values write to different cells."""
    tree, operands, size = ints_at(run[r.TREE]), ints_at(room), part(ints_at(run[r.TREE]), r.SIZE)[bucket]
    asked, low, high = ints_at(tree[r.ASKED]), size * share // shares, size * (share + 1) // shares
    inputs = list_inputs(run, operands, bucket) + 1
    add_message(tree, operands, bucket, inputs - 1, message_address(run, bucket), bucket)
    count, query, starts = inputs, part(tree, r.FIRST_QUERY)[bucket], ints_at(asked[r.QUERY_STARTS])
    while query >= 0:
        address = run[r.RESULTS] + 8 * ints_at(asked[r.RESULT_OFFSETS])[query]
        add_table(
            run, operands, bucket, count, address, ints_at(asked[r.QUERY_MEMBERS]), starts[query], starts[query + 1]
        )
        query, count = part(tree, r.NEXT_QUERY)[query], count + 1
    for has_sums in (False, True):
        child, spare = part(tree, r.FIRST_CHILD)[bucket], message_address(run, tree[r.BUCKETS])
        while child >= 0:
            cells = message_cells(tree, child) // size
            if part(tree, r.WANTED)[child]:
                if has_sums:
                    _divide(run, child, spare, low * cells, high * cells)
                else:
                    _fill(spare, low * cells, high * cells, 0.0)
                    add_message(tree, operands, bucket, count, spare, child)
                    count += 1
                spare += 8 * cells * size
            child = part(tree, r.NEXT_CHILD)[child]
        if not has_sums:
            narrow(operands, width_of(tree, bucket), count, 0, low, high)
            _contract(run, room, bucket, inputs, count, SUM_OF_LOGS if ints_at(run[r.POTENTIALS])[r.IN_LOGS] else SUM)


@helper
def _begin_spreading(run: Ints, weight: float) -> None:
    """A query that the evidence settles is certain, and so is the empty separator of a root."""
    tree, certain = ints_at(run[r.TREE]), run[r.WORK] + 8 * r.PART_TOPS
    asked, query = ints_at(tree[r.ASKED]), tree[r.FIRST_SETTLED]
    starts = ints_at(asked[r.QUERY_STARTS])
    while query >= 0:
        offset = offset_at_evidence(run, ints_at(asked[r.QUERY_MEMBERS]), starts[query], starts[query + 1])
        doubles_at(run[r.RESULTS])[ints_at(asked[r.RESULT_OFFSETS])[query] + offset] += weight
        query = part(tree, r.NEXT_QUERY)[query]
    doubles_at(certain)[0] = weight
    for bucket in range(tree[r.BUCKETS]):
        if width_of(tree, bucket) == 1:
            _divide(run, bucket, certain, 0, 1)


@helper
def distribute(run: Ints, room: int, first: int, stop: int, share: int, shares: int, weight: float) -> None:
    """From the last of these buckets to the first, adding `weight` times each result. It uses the messages up."""
    tree = ints_at(run[r.TREE])
    if stop == tree[r.BUCKETS] and shares == 1:
        _begin_spreading(run, weight)
    for bucket in range(stop - 1, first - 1, -1):
        if part(tree, r.WANTED)[bucket]:
            _spread_share(run, room, bucket, share, shares)


UP, DOWN, BOTH = 1, 2, 3


@Kernel
def propagate(run: Ints, room: int, ways: int, first: int, stop: int, share: int, shares: int) -> float:
    total = collect(run, room, first, stop, share, shares) if ways & UP else 0.0
    if ways & DOWN and total > -math.inf:
        distribute(run, room, first, stop, share, shares, 1.0)
    return total
