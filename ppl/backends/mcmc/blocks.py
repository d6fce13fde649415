"""Which discrete unknowns move together, and the order in which a block of them is eliminated."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from itertools import chain, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from ppl.backends.mcmc.ground import Ground
from ppl.backends.mcmc.kernels import frame, joint
from ppl.backends.mcmc.steps import Field, Step
from ppl.errors import counted, listing
from ppl.ir.operations import Numbers

# The most cells in a bucket of a block that zeros call for.
LARGEST_BUCKET = 4096
# With no zeros, a block may cost this many times what its elements would one by one, or else this much in all.
WORTH = 24
CHEAP = 5000
# Beyond this many unknowns, soft ties are tried as blocks only if they are as sparse as a few chains.
MANY = 5000
COVERS = 3
_SLIVERS_ONE_IN = 64

Neighbours = dict[int, set[int]]
Bucket = tuple[int, ...]


class Joint(NamedTuple):
    steps: list[Step]
    # Elements, numbered as in the graph: those that a block draws, and those with a tie that no block holds whole.
    covered: Numbers
    at_risk: Numbers


def plan_joint_steps(ground: Ground, only_zeros: bool) -> Joint:
    is_hard, values = ground.may_be_zero(), ground.values.tolist()
    is_tie = is_hard.copy()
    if not only_zeros and (len(values) <= MANY or np.count_nonzero(ground.widths > 1) <= 1.5 * len(values)):
        is_tie = ground.widths > 1
    if not is_tie.any():
        return Joint([], ground.elements[:0], ground.elements[:0])
    flat, starts = ground.scopes.tolist(), ground.scope_starts.tolist()
    scopes = [flat[start:stop] for start, stop in pairwise(starts)]
    touches: list[list[int]] = [[] for _ in values]
    for instance, scope in enumerate(scopes):
        for unknown in scope:
            touches[unknown].append(instance)
    # Some blocks hold only part of one wide constraint. Exchanges do most of their work, at a fraction of the cost.
    blocks, slivers = list[list[Bucket]](), list[list[Bucket]]()
    # The unknowns that share a block with all that zeros tie them to.
    settled: set[int] = set()
    for group in _connected(scopes[at] for at in np.flatnonzero(is_tie)):
        ties = [scopes[at] for at in dict.fromkeys(at for unknown in group for at in touches[unknown])]
        budget = max(CHEAP, WORTH * sum(values[unknown] for unknown in group))
        whole = _eliminate(group, ties, values, min(budget, 16 * LARGEST_BUCKET), may_skip=False)
        if whole and sum(_cells(bucket, values) for bucket in whole) <= budget:
            blocks.append(whole)
            settled.update(group)
            continue
        hard = dict.fromkeys(at for unknown in group for at in touches[unknown] if is_hard[at])
        for tied in _connected(scopes[at] for at in hard):
            own = dict.fromkeys(at for unknown in tied for at in touches[unknown])
            found = cover(tied, [scopes[at] for at in own], values, LARGEST_BUCKET)
            # One wide constraint leaves room for a dozen of its unknowns, and every cell would cost the whole of it.
            if max(map(len, found), default=0) <= min(LARGEST_BUCKET.bit_length(), len(tied) / (2 * COVERS)):
                continue
            is_wide = any(_cells(scopes[at], values) > LARGEST_BUCKET for at in own if is_hard[at])
            (slivers if is_wide else blocks).extend(found)
            settled.update(tied if found and len(found[-1]) == len(tied) else ())
    covered = sorted({bucket[0] for block in blocks for bucket in block})
    loose = [at for at in np.flatnonzero(is_hard).tolist() if scopes[at][0] not in settled]
    record = ground.record() if blocks or loose else []
    steps = [_block_step(ground, record, blocks, touches)] if blocks else []
    if slivers:
        step = _block_step(ground, record, slivers, touches)
        step.fields[frame.SELDOM], step.work = _SLIVERS_ONE_IN, step.work / _SLIVERS_ONE_IN
        step.description += f", in one sweep of {_SLIVERS_ONE_IN}"
        steps.append(step)
    at_risk = np.unique([unknown for at in loose for unknown in scopes[at]]).astype(np.int64)
    if loose:
        sites = np.array(loose).repeat(ground.widths[loose])
        work = 4 * np.mean([sum(len(scopes[at]) for at in touches[unknown]) for unknown in at_risk])
        fields: dict[int, Field] = {frame.EXTRA: record, frame.SECOND_EXTRA: sites}
        steps.append(
            Step(
                f"{_names(ground, at_risk)}: exchanges within hard constraints",
                joint.exchange,
                sites.size,
                fields,
                work=float(work),
            )
        )
    return Joint(steps, ground.elements[covered], ground.elements[at_risk])


def _names(ground: Ground, unknowns: Iterable[int]) -> str:
    numbers = np.unique(ground.graph.node_numbers(ground.elements[list(unknowns)]))
    return listing(ground.graph.program.nodes[number] for number in numbers)


def _connected(scopes: Iterable[list[int]]) -> list[list[int]]:
    leader: dict[int, int] = {}

    def find(unknown: int) -> int:
        while leader.setdefault(unknown, unknown) != unknown:
            leader[unknown] = leader[leader[unknown]]
            unknown = leader[unknown]
        return unknown

    for scope in scopes:
        for unknown in scope:
            root = find(scope[0])
            leader[find(unknown)] = root
    groups: dict[int, list[int]] = {}
    for unknown in sorted(leader):
        groups.setdefault(find(unknown), []).append(unknown)
    return list(groups.values())


def _cells(bucket: Iterable[int], values: list[int]) -> int:
    return prod(values[unknown] for unknown in bucket)


def cover(
    group: list[int], ties: list[list[int]], values: list[int], largest: int, count: int = COVERS
) -> list[list[Bucket]]:
    """Overlapping blocks, each of which leaves out other unknowns than those before it."""
    blocks, finite = [], [unknown for unknown in group if values[unknown]]
    left_out = dict.fromkeys(finite, 0)
    for _ in range(count):
        block = _eliminate(finite, ties, values, largest, may_skip=True, left_out=left_out)
        blocks += [block] if len(block) > 1 else []
        if len(block) == len(finite):
            break
        for unknown in left_out.keys() - {bucket[0] for bucket in block}:
            left_out[unknown] += 1
    return blocks


def _eliminate(
    group: list[int],
    ties: list[list[int]],
    values: list[int],
    largest: int,
    may_skip: bool,
    left_out: dict[int, int] | None = None,
) -> list[Bucket]:
    """Smallest bucket first. Where none is small enough, give up, or if `may_skip` leave an unknown out."""
    members, times = set(group), left_out or dict.fromkeys(group, 0)
    for scope in ties:
        inside = sorted((unknown for unknown in scope if unknown in members), key=lambda unknown: -times[unknown])
        cells = 1
        for unknown in inside:
            cells *= values[unknown] or largest + 1
            if cells > largest:
                if not may_skip:
                    return []
                members.remove(unknown)
                cells //= values[unknown]
    neighbours: Neighbours = {unknown: set() for unknown in group if unknown in members}
    for scope in ties:
        inside = [unknown for unknown in scope if unknown in members]
        for unknown in inside:
            neighbours[unknown].update(inside)

    def size(unknown: int) -> int:
        return _cells(neighbours[unknown], values) if len(neighbours[unknown]) < 20 else largest + 1

    queue, buckets = sorted((size(unknown), unknown) for unknown in neighbours), []
    while queue:
        cells, unknown = heapq.heappop(queue)
        if unknown not in neighbours or cells != size(unknown):
            continue
        if cells > largest:
            if not may_skip:
                return []
            heapq.heappush(queue, (cells, unknown))
            unknown = min(neighbours[unknown], key=lambda other: (times[other], -len(neighbours[other]), other))
        others = neighbours.pop(unknown) - {unknown}
        buckets += [(unknown, *sorted(others))] if cells <= largest else []
        for other in others:
            neighbours[other].discard(unknown)
            neighbours[other] |= others if cells <= largest else set()
            heapq.heappush(queue, (size(other), other))
    kept = {bucket[0] for bucket in buckets}
    return [tuple(unknown for unknown in bucket if unknown in kept) for bucket in buckets]


def _block_step(ground: Ground, record: list[Field], blocks: list[list[Bucket]], touches: list[list[int]]) -> Step:
    buckets, values = list(chain.from_iterable(blocks)), ground.values.tolist()
    held: list[list[int]] = []
    children: list[list[int]] = [[] for _ in buckets]
    for block in blocks:
        numbers, placed = {bucket[0]: len(held) + at for at, bucket in enumerate(block)}, set[int]()
        for own, *others in block:
            held.append([instance for instance in touches[own] if instance not in placed])
            placed.update(held[-1])
            if others:
                children[min(map(numbers.__getitem__, others))].append(numbers[own])

    def starts(sizes: Iterable[int]) -> Numbers:
        return np.cumsum([0, *sizes])

    def packed(lists: list[list[int]] | list[Bucket]) -> list[Numbers]:
        return [starts(map(len, lists)), np.array([*chain.from_iterable(lists), 0])]

    places = starts(_cells(bucket[1:], values) * (values[bucket[0]] + 1) for bucket in buckets)
    fields: dict[int, Field] = {
        frame.EXTRA: record,
        frame.SECOND_EXTRA: [starts(map(len, blocks)), *packed(buckets), *packed(held), *packed(children), places],
    }
    count, largest = counted(len(blocks), "block"), max(map(len, blocks))
    description = (
        f"{_names(ground, (bucket[0] for bucket in buckets))}: exact draws of {count} of up to {largest:,} elements"
    )
    work = 3 * np.diff(places) @ np.array([1 + len(instances) for instances in held]) / len(blocks)
    return Step(description, joint.draw_blocks, len(blocks), fields, scratch=int(places[-1]), work=float(work))
