"""Which elements a term may read."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.ir.arrays import Array, Loop
from ppl.ir.evaluate import Points, ranges
from ppl.ir.intervals import Interval, IntervalReader, Intervals
from ppl.ir.operations import REDUCTIONS, Numbers
from ppl.ir.terms import TRUE, Term, index, load, rewrite

INSTANCE = index("instance")


class Read(NamedTuple):
    """`load` is evaluated inside the reductions `loops`, where `guard` holds."""

    load: Term
    loops: tuple[Loop, ...]
    guard: Term

    @property
    def array(self) -> Array:
        array: Array = self.load.value
        return array

    @property
    def address(self) -> Term:
        return self.load.args[0]


def reads_of(term: Term, wanted: Callable[[Array], bool] = lambda array: array.is_random) -> list[Read]:
    known: dict[Term, dict[tuple[Term, tuple[Loop, ...]], Term]] = {}

    def visit(current: Term) -> dict[tuple[Term, tuple[Loop, ...]], Term]:
        if current in known:
            return known[current]
        found = known[current] = {}
        if not any(map(wanted, current.arrays)):
            return found
        if current.op == "load" and wanted(current.value):
            found[current, ()] = TRUE
        for at, arg in enumerate(current.args):
            for (loaded, loops), guard in visit(arg).items():
                if current.op == "if" and at:
                    guard = (current.args[0] if at == 1 else ~current.args[0]) & guard
                elif current.op in REDUCTIONS and at:
                    if current.value in loaded.indices.union(guard.indices, *(loop.size.indices for loop in loops)):
                        loops = (Loop(current.value, current.args[0]), *loops)
                    elif current.args[0].indices:
                        guard = (current.args[0] > 0) & guard
                found[loaded, loops] = _either(found.get((loaded, loops)), guard)
        return found

    return [Read(loaded, loops, guard) for (loaded, loops), guard in visit(term).items()]


def _either(first: Term | None, second: Term) -> Term:
    if first is None or first is second:
        return second
    return TRUE if first is TRUE or second is TRUE or first is ~second else first | second


@dataclass(frozen=True)
class Spans:
    """Instance `instances[k]` may read any address from `first[k]` to `last[k]`."""

    instances: Numbers
    first: Numbers
    last: Numbers

    @property
    def count(self) -> int:
        return self.instances.size + (0 if self.first is self.last else int((self.last - self.first).sum()))

    def pairs(self) -> tuple[Numbers, Numbers]:
        """Each instance beside each address that it may read."""
        if self.first is self.last:
            return self.instances, self.first
        widths = self.last - self.first + 1
        return self.instances.repeat(widths), ranges(self.first, widths)


def spans_before(unready: Collection[Array], read: Read, points: Points, bounds: IntervalReader, size: int) -> Spans:
    """As `spans_of`, with no look at the `unready` arrays. A `let` may pick among its own elements by their values."""
    fixed = [array for array in read.guard.arrays | read.address.arrays if not array.is_random and array in unready]
    unknown = {array: Array(array.name, array.kind, bounds=array.bounds, is_random=True) for array in fixed}

    def hidden(term: Term) -> Term | None:
        if term.op == "load" and term.value in unknown:
            return load(unknown[term.value], rewrite(term.args[0], hidden))
        return term if term.arrays.isdisjoint(unknown) else None

    def within(array: Array, addresses: Interval) -> Interval:
        if array in unknown.values():
            return np.asarray(array.bounds[0]), np.asarray(array.bounds[1])
        return bounds(array, addresses)

    return spans_of(Read(rewrite(read.load, hidden), read.loops, rewrite(read.guard, hidden)), points, within, size)


def spans_of(read: Read, points: Points, bounds: IntervalReader, size: int) -> Spans:
    """`points` are the instances, numbered by the index `INSTANCE`; `size` is that of the array read."""
    if read.loops:
        points = points.expand(read.loops)
    if read.guard is not TRUE:
        possible = Intervals(bounds, points)(read.guard)[1] > 0 if read.guard.is_random else points.full(read.guard)
        points = points if possible.all() else points.select(possible)
    if not size:
        points = points.select(slice(0))
    if not read.address.is_random:
        addresses = points.full(read.address)
        return Spans(points.indices[INSTANCE], addresses, addresses)
    first, last = (np.clip(end, 0, size - 1).astype(np.int64) for end in Intervals(bounds, points)(read.address))
    return Spans(points.indices[INSTANCE], first, first if np.array_equal(first, last) else last)
