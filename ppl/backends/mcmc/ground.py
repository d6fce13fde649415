"""The factor graph element by element, for steps that move several unknowns at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.backends.mcmc.state import Layout
from ppl.backends.mcmc.steps import Field, coordinate_range, scale_of
from ppl.compiler.program import Factor, Variable
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.evaluate import ranks_within
from ppl.ir.intervals import Interval, Intervals
from ppl.ir.operations import Numbers
from ppl.ir.terms import load, substitute
from ppl.native.statements import UNIT, Function

_EMPTY = np.zeros(0, dtype=np.int64)


class Ground:
    """The unknown elements of `nodes`, and the instances of factors that depend on them, each numbered from 0.

    Instance `i` depends on `scopes[scope_starts[i]:scope_starts[i + 1]]`.
    """

    def __init__(self, graph: FactorGraph, layout: Layout, nodes: Sequence[Variable]) -> None:
        self.graph, self.layout = graph, layout
        self.nodes = sorted(nodes, key=lambda node: graph.offsets[node.stored])
        self.elements = graph.unknown_elements(self.nodes)
        arrays = {node.stored for node in nodes}

        def among(array: Array) -> Numbers:
            return graph.unknown(array) & (array in arrays)

        self.factors: list[tuple[Factor, Numbers]] = []
        scopes, widths = [_EMPTY], [np.zeros(1, dtype=np.int64)]
        for factor in graph.factors:
            if not arrays.isdisjoint([*factor.term.arrays, *graph.sources(factor.term)]):
                places, elements = graph.scope(factor.term, graph.instances(factor), among)
                counts = np.bincount(places)
                self.factors.append((factor, np.flatnonzero(counts)))
                scopes.append(self.elements.searchsorted(elements))
                widths.append(counts[counts > 0])
        self.scopes, self.scope_starts = np.concatenate(scopes), np.concatenate(widths).cumsum()
        self.widths = np.diff(self.scope_starts)
        counts = np.array([np.count_nonzero(graph.unknown(node.stored)) for node in self.nodes], dtype=np.int64)

        def each(values: list[float]) -> Numbers:
            return np.array(values, dtype=np.int64).repeat(counts)

        ranges = [(0, 0) if node.is_continuous else coordinate_range(graph, node) for node in self.nodes]
        self.addresses = self.elements + each(
            [layout.offsets[node.stored] - graph.offsets[node.stored] for node in self.nodes]
        )
        self.scales, self.least = each([scale_of(node) for node in self.nodes]), each([low for low, _ in ranges])
        self.values = each(
            [high - low if graph.is_finite(node) else 0 for node, (low, high) in zip(self.nodes, ranges)]
        )

    def may_be_zero(self) -> Numbers:
        """A mask of the instances that tie unknowns together and that some values of theirs may make impossible."""
        store = self.graph.store

        def bounds(array: Array, address: Interval) -> Interval:
            low, high = store.bounds(array, address)
            if not array.is_random or array.domain:
                return low, high
            # The far reaches of a count or a continuous value would make every density zero.
            least = np.maximum(low, -50) + 1e-3 * (array.kind == "real")
            greatest = np.minimum(high, np.maximum(low, 0) + 50) - 1e-3 * (array.kind == "real")
            return np.where(low == high, low, least), np.where(low == high, low, np.maximum(least, greatest))

        is_hard, done = np.zeros(self.widths.size, dtype=bool), 0
        for factor, places in self.factors:
            ties = np.flatnonzero(self.widths[done : done + places.size] > 1)
            if ties.size:
                points = self.graph.instances(factor).select(places[ties])
                is_hard[done + ties] = ~(Intervals(bounds, points)(factor.term)[0] > -np.inf)
            done += places.size
        return is_hard

    def record(self) -> list[Field]:
        """In the order of the fields that the kernels read."""
        arrays, functions = {node.stored for node in self.nodes}, []
        for factor, places in self.factors:
            indices = self.graph.instances(factor).select(places).indices
            positions = {axis.over: load(self.layout.supply(indices[axis.over]), UNIT) for axis in factor.axes}
            refresh = self.layout.refresh(arrays.intersection(self.graph.sources(factor.term)))
            functions.append(Function(refresh, substitute(factor.term, positions)))
        counts = np.array([places.size for _, places in self.factors], dtype=np.int64)
        order = self.scopes.argsort(kind="stable")
        touch_starts = self.scopes[order].searchsorted(np.arange(self.elements.size + 1))
        touches = np.arange(self.widths.size).repeat(self.widths)[order]
        instances: list[Field] = [functions, np.arange(counts.size).repeat(counts), ranks_within(counts)]
        lists = [self.scope_starts, self.scopes, touch_starts, touches]
        return [
            self.addresses,
            self.scales,
            self.least,
            self.values,
            *instances,
            *lists,
            Function(self.layout.refresh(arrays)),
        ]
