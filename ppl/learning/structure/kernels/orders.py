"""A local search over orders of the nodes, in which each takes the best parents that it can find among those before it.

Moving one node in an order can turn, add and drop many edges at once, which frees a search from most of the traps
of changing an edge at a time.
"""

from __future__ import annotations

import math

from ppl.learning.structure.kernels.layout import (
    CANDIDATE_ROW,
    CANDIDATES,
    CHOSEN,
    EARLIER,
    FAMILY,
    IS_QUEUED,
    KEYS,
    MOST_CANDIDATES,
    MOST_PARENTS,
    NO_SLOT,
    ORDER,
    POSITION,
    QUEUE,
    RANDOM,
    REQUIRED,
    SAVED,
    SCORE,
    SCORES,
    SLOTS,
    STATE,
    STATE_ROWS,
    TIE,
    TRIAL,
    VARIABLES,
    WORK,
)
from ppl.native.kernel import Kernel
from ppl.native.pointers import Ints, bytes_at, call, doubles_at, helper, ints_at, shifted

# A node stops sliding after more losses than this, since far places call for large families and seldom pay.
_MOST_SETBACKS = 1
_MOST_TURNS = 3


@helper
def _row(search: Ints, which: int, row: int, count: int) -> Ints:
    return shifted(ints_at(search[which]), row * count)


@helper
def _bit(search: Ints, child: int, parent: int, count: int) -> int:
    slot = bytes_at(search[SLOTS])[child * count + parent]
    return 0 if slot == NO_SLOT else 1 << slot


@helper
def _best_change(sample: Ints, search: Ints, node: int, parents: int, changes: int) -> tuple[float, int]:
    """The best score from adding or dropping one of `changes`, and the parents that have it."""
    candidates, keys, family = (
        _row(search, CANDIDATES, node, CANDIDATE_ROW),
        ints_at(sample[KEYS]),
        ints_at(sample[FAMILY]),
    )
    best, chosen, slot, listed, length, key = -math.inf, parents, 0, -1, 0, 0
    while changes >> slot:
        if changes >> slot & 1:
            kept = parents & ~(1 << slot)
            if kept != listed:
                family[0], length, key, listed, at = node, 1, keys[sample[VARIABLES] + node], kept, 0
                while kept >> at:
                    if kept >> at & 1:
                        family[length], length, key = candidates[at], length + 1, key + keys[candidates[at]]
                    at += 1
            is_added = kept == parents and slot < MOST_CANDIDATES
            if length + is_added <= search[MOST_PARENTS] + 1:
                family[length] = candidates[slot] if is_added else 0
                found = call(sample[SCORE], sample, family, length + is_added, key + is_added * keys[family[length]])
                if found > best + TIE:
                    best, chosen = found, kept | is_added << slot
        slot += 1
    return best, chosen


@helper
def _choose(sample: Ints, search: Ints, node: int, allowed: int, start: int) -> tuple[float, int]:
    """Parents among `allowed`, by single changes from `start`."""
    # The slot past the last stands for no change, which scores the start.
    score, parents, changes = -math.inf, start & allowed, 1 << MOST_CANDIDATES
    while True:
        found, changed = _best_change(sample, search, node, parents, changes)
        if found <= score + TIE:
            return score, parents
        score, parents, changes = found, changed, allowed & ~ints_at(search[REQUIRED])[node]


@helper
def _enqueue(search: Ints, node: int) -> None:
    """QUEUE holds its length, then its nodes."""
    queue, is_queued = ints_at(search[QUEUE]), bytes_at(search[IS_QUEUED])
    if not is_queued[node]:
        queue[0] += 1
        queue[queue[0]], is_queued[node] = node, 1


@helper
def _settle(search: Ints, node: int, count: int, earlier: int, score: float, parents: int) -> None:
    """If its parents change, it and they are worth moving again."""
    chosen = _row(search, STATE, CHOSEN, count)
    if chosen[node] != parents:
        _enqueue(search, node)
        for slot in range(MOST_CANDIDATES):
            if (chosen[node] | parents) >> slot & 1:
                _enqueue(search, _row(search, CANDIDATES, node, CANDIDATE_ROW)[slot])
    _row(search, STATE, EARLIER, count)[node], chosen[node] = earlier, parents
    doubles_at(search[STATE])[SCORES * count + node] = score


@helper
def _move(sample: Ints, search: Ints, node: int) -> None:
    """To the best place for it."""
    count = sample[VARIABLES]
    order, position = _row(search, STATE, ORDER, count), _row(search, STATE, POSITION, count)
    earlier, chosen = _row(search, STATE, EARLIER, count), _row(search, STATE, CHOSEN, count)
    scores, required = shifted(doubles_at(search[STATE]), SCORES * count), ints_at(search[REQUIRED])
    tried, tried_scores = ints_at(search[TRIAL]), shifted(doubles_at(search[TRIAL]), count)
    start = position[node]
    best, target, best_own = 0.0, start, (earlier[node], scores[node], chosen[node])
    for step in range(-1, 2, 2):
        allowed, score, parents, others = earlier[node], scores[node], chosen[node], 0.0
        setbacks, previous = 0, 0.0
        for at in range(start + step, count if step > 0 else -1, step):
            other = order[at]
            own_bit, other_bit = _bit(search, node, other, count), _bit(search, other, node, count)
            if own_bit & required[node] or other_bit & required[other]:
                break
            tried[other], tried_scores[other] = chosen[other], scores[other]
            if not own_bit | other_bit:
                continue
            allowed ^= own_bit
            if own_bit & (allowed | parents):
                score, parents = _choose(sample, search, node, allowed, parents)
            if other_bit & (~earlier[other] | chosen[other]):
                tried_scores[other], tried[other] = _choose(
                    sample, search, other, earlier[other] ^ other_bit, chosen[other]
                )
                others += tried_scores[other] - scores[other]
            gain = others + score - scores[node]
            if gain > best + TIE:
                best, target, best_own = gain, at, (allowed, score, parents)
            setbacks, previous = setbacks + (gain < previous - TIE), gain
            if setbacks > _MOST_SETBACKS:
                break
    step = 1 if target > start else -1
    for at in range(start, target, step):
        other = order[at + step]
        order[at], position[other] = other, at
        _settle(
            search, other, count, earlier[other] ^ _bit(search, other, node, count), tried_scores[other], tried[other]
        )
    order[target], position[node] = node, target
    _settle(search, node, count, best_own[0], best_own[1], best_own[2])


@helper
def _refresh(sample: Ints, search: Ints, first: int, stop: int, always: bool) -> None:
    """After a change to this stretch of the order."""
    count = sample[VARIABLES]
    order, position = _row(search, STATE, ORDER, count), _row(search, STATE, POSITION, count)
    for at in range(first, stop):
        position[order[at]] = at
    for at in range(first, stop):
        node, allowed = order[at], 0
        candidates = _row(search, CANDIDATES, node, CANDIDATE_ROW)
        for slot in range(MOST_CANDIDATES):
            if candidates[slot] < 0:
                break
            allowed |= (position[candidates[slot]] < at) << slot
        if always or allowed != _row(search, STATE, EARLIER, count)[node]:
            score, parents = _choose(sample, search, node, allowed, _row(search, STATE, CHOSEN, count)[node])
            _settle(search, node, count, allowed, score, parents)


@helper
def _below(search: Ints, limit: int) -> int:
    search[RANDOM] = search[RANDOM] * 6364136223846793005 + 1442695040888963407
    return int((search[RANDOM] >> 33 & 0x3FFFFFFF) % limit)


@helper
def _turn(sample: Ints, search: Ints, node: int) -> int:
    """Turns one of the node's edges, picked at random, and as few others as it can. Gives the other end."""
    count = sample[VARIABLES]
    order, position = _row(search, STATE, ORDER, count), _row(search, STATE, POSITION, count)
    chosen, required = _row(search, STATE, CHOSEN, count), ints_at(search[REQUIRED])
    picked, seen = node, 0
    for other in range(count):
        if _bit(search, node, other, count) & chosen[node] or _bit(search, other, node, count) & chosen[other]:
            seen += 1
            picked = picked if _below(search, seen) else other
    first, last = min(position[node], position[picked]), max(position[node], position[picked])
    # The child goes before the parent, along with its other ancestors between them.
    leading, following, leaders, followers = ints_at(search[TRIAL]), _row(search, TRIAL, 1, count), 0, 0
    for at in range(last, first - 1, -1):
        leads = at == last
        for led in range(leaders):
            child = leading[led]
            leads |= _bit(search, child, order[at], count) & (chosen[child] if at > first else required[child]) != 0
        if leads:
            leading[leaders], leaders = order[at], leaders + 1
        else:
            following[followers], followers = order[at], followers + 1
    for at in range(leaders + followers):
        order[last - at] = following[at] if at < followers else leading[at - followers]
    _refresh(sample, search, first, last + 1, False)
    return picked


@Kernel
def improve(sample: Ints, search: Ints, done: int, kicks: int, work: int) -> float:
    """Moves queued nodes until none gains. Then, up to `kicks` times, turns a few edges and does so again, keeping
    the outcome unless it is worse.

    When `work` runs out it gives the steps `done`, to go on from; at the end, -1. The first steps score each node.
    """
    count, queue, state, saved = (
        sample[VARIABLES],
        ints_at(search[QUEUE]),
        ints_at(search[STATE]),
        ints_at(search[SAVED]),
    )
    sample[WORK] = 0
    while sample[WORK] < work:
        if done < count:
            _refresh(sample, search, done, done + 1, True)
            _enqueue(search, _row(search, STATE, ORDER, count)[done])
        elif queue[0]:
            at = 1 + _below(search, queue[0])
            node, queue[at] = queue[at], queue[queue[0]]
            queue[0] -= 1
            _move(sample, search, node)
            bytes_at(search[IS_QUEUED])[node] = 0
            continue
        else:
            gain = 0.0
            for at in range(SCORES * count, SCORES * count + count):
                gain += doubles_at(search[STATE])[at] - doubles_at(search[SAVED])[at]
            source, target = (state, saved) if done == count or gain > -TIE else (saved, state)
            for at in range(STATE_ROWS * count):
                target[at] = source[at]
            if done == count + kicks:
                return -1.0
            node = done % count
            for _ in range(1 + _below(search, _MOST_TURNS)):
                node = _turn(sample, search, node)
            sample[WORK] += 8 * count
        done += 1
    return float(done)
