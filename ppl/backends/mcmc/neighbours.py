"""For each unit of a node, the instances of the factors that may depend on it, as loops in generated code.

A unit is an element, or a whole row of a simplex.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.backends.mcmc.state import Layout, work_of
from ppl.compiler.program import Factor, Variable
from ppl.factors.conditionals import Focus, summands
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, Axis, Loop, flat_address, loops_of
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE, Read, Spans, reads_of, spans_of
from ppl.ir.terms import ZERO, Term, choose, index, load, substitute, total
from ppl.native.statements import UNIT

# If a unit may touch this share of a factor's instances, it visits them all instead of keeping a list.
_DENSE = 0.5


class Part(NamedTuple):
    """The sum of `terms` over `loops` is one factor's share of a unit's log conditional.

    `only` is a load that reads the unit at every instance visited, and no other load reads its node.
    """

    loops: tuple[Loop, ...]
    terms: list[Term]
    only: Term | None = None


class Units:
    """`first` and `stop` bound each unit's addresses within its node."""

    def __init__(self, graph: FactorGraph, layout: Layout, node: Variable, mask: Numbers) -> None:
        self.graph, self.layout, self.node, self.array = graph, layout, node, node.stored
        self.is_row = node.support == "simplex"
        self.axes: tuple[Axis, ...] = node.axes[:-1] if self.is_row else node.axes
        if self.is_row:
            starts = graph.store.row_starts(node.axes)
            self.numbers = np.flatnonzero(np.append(mask, False)[starts[:-1]] & (np.diff(starts) > 0))
            self.first, self.stop = starts[self.numbers], starts[self.numbers + 1]
        else:
            self.numbers = self.first = np.flatnonzero(mask)
            self.stop = self.first + 1
        self.is_all = bool(mask.all()) and self.numbers.size == graph.store.count(self.axes)
        self.address = (
            ZERO
            if not self.axes
            else UNIT
            if self.is_all and not self.is_row
            else load(layout.supply(self.first), UNIT)
        )
        self.refresh = layout.refresh({self.array})
        # Roughly how many instances a pass over all units visits.
        self.work = self.numbers.size * layout.refresh_work({self.array})

    def positions(self) -> dict[Term, Term]:
        """The unit's position along each of `axes`."""
        if len(self.axes) == 1 and self.is_all:
            return {self.axes[0].over: UNIT}
        indices = self.graph.store.instances(self.axes).indices
        return {axis.over: load(self.layout.supply(indices[axis.over][self.numbers]), UNIT) for axis in self.axes}

    def parts(self) -> Iterator[Part]:
        positions = self.positions()
        for factor in self.graph.factors:
            if self.array in self.graph.sources(factor.term):
                loops, indices = self._everywhere(factor)
                yield Part(loops, [substitute(factor.term, indices)])
            elif self.array in factor.term.arrays:
                part = self._direct(factor, positions)
                if part:
                    yield part

    def _direct(self, factor: Factor, positions: dict[Term, Term]) -> Part | None:
        terms = list(summands(factor.term, self.array))
        reads = reads_of(total(terms), lambda array: array is self.array)
        only = reads[0].load if len(reads) == 1 and not reads[0].loops and not self.is_row else None
        inactive, depth = self.graph.inactive(factor), len(self.axes)
        if not reads or (inactive is not None and inactive.all()):
            return None
        is_own = factor.owner is self.node and self.array not in factor.parents.arrays and len(factor.axes) == depth
        leading = factor.axes[:depth]
        is_leading = only is not None and inactive is None and only.args[0] is flat_address(leading)
        is_leading = is_leading and [axis.size for axis in leading] == [axis.size for axis in self.axes]
        if is_own or is_leading:
            self.work += self.graph.store.count(factor.axes) * work_of(factor.term, self.graph.store)
            indices = {axis.over: positions[own.over] for axis, own in zip(leading, self.axes)}
            loops = tuple(Loop(axis.over, substitute(axis.size, indices)) for axis in factor.axes[depth:])
        else:
            listed = self._listed(factor, reads)
            loops, indices = listed or self._everywhere(factor)
            if only is not None and (not listed or only.args[0].is_random):
                terms = [choose(only.args[0].equals(self.address), term, 0) for term in terms]
        only = None if only is None else substitute(only, indices)
        return Part(loops, [substitute(term, indices) for term in terms], only)

    def _everywhere(self, factor: Factor) -> tuple[tuple[Loop, ...], dict[Term, Term]]:
        store = self.graph.store
        self.work += self.numbers.size * store.count(factor.axes) * work_of(factor.term, store)
        if self.graph.inactive(factor) is None:
            return loops_of(factor.axes), {}
        points, entry = self.graph.instances(factor), index("entry")
        return (Loop(entry, self.layout.number(len(points))),), self._columns(factor, points, entry)

    def _columns(self, factor: Factor, points: Points, entry: Term) -> dict[Term, Term]:
        return {axis.over: load(self.layout.supply(points.indices[axis.over]), entry) for axis in factor.axes}

    def _listed(self, factor: Factor, reads: Sequence[Read]) -> tuple[tuple[Loop, ...], dict[Term, Term]] | None:
        if not self.axes:
            return None
        store, points, count = self.graph.store, self.graph.instances(factor), self.numbers.size
        points, codes = points.with_index(INSTANCE, np.arange(len(points))), []
        for read in reads:
            found = spans_of(read, points, store.bounds, store.count(self.array.axes))
            first, last = (
                self.stop.searchsorted(found.first, side="right"),
                self.first.searchsorted(found.last, side="right") - 1,
            )
            touches = first <= last
            spans = Spans(found.instances[touches], first[touches], last[touches])
            if count > 1 and read.address.is_random and spans.count > _DENSE * count * len(points):
                return None
            instances, units = spans.pairs()
            codes.append(units * len(points) + instances)
        merged = np.sort(np.concatenate(codes), kind="stable")
        units, instances = np.divmod(merged[np.diff(merged, prepend=-1) > 0], max(1, len(points)))
        if count > 2 and units.size == count * len(points):
            return None
        self.work += units.size * work_of(factor.term, store)
        starts: Array = self.layout.supply(units.searchsorted(np.arange(count + 1)))
        entry = index("entry")
        size = load(starts, UNIT + 1) - load(starts, UNIT)
        return (Loop(entry, size),), self._columns(factor, points.select(instances), load(starts, UNIT) + entry)

    def focus(self, value: Term | None = None) -> Focus:
        return Focus(self.array, self.address, value)
