"""The plated factor graph: what a backend is given."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from ppl.compiler.program import Factor, Program, Variable
from ppl.data.derived import Batch, any_in_piece, piece_starts
from ppl.data.store import Store
from ppl.errors import Intractable
from ppl.ir.arrays import Array, Memo
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE, reads_of, spans_of
from ppl.ir.terms import Term, arrays_in

T = TypeVar("T")
_MOST_EDGES = 1 << 28


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """The log joint is the sum of each factor's term over its instances.

    The elements of all nodes are numbered in one run. Those that are neither observed nor dropped are unknown.
    """

    store: Store
    factors: tuple[Factor, ...]
    memo: Memo
    # The same model with no evidence, if this graph differs from it in nothing else.
    prior: FactorGraph | None = None
    # What was dropped: the rule's name, and for each node which of its factor's instances.
    pruning: Hashable = None
    find_dropped: Callable[[], Mapping[Array, Numbers]] = field(default=dict)

    @property
    def program(self) -> Program:
        return self.store.program

    @property
    def tabulation_cost(self) -> float:
        """Roughly, in nanoseconds: of going through the factors one by one, whatever their size."""
        return 1e5 * len(self.factors)

    def remember(self, key: Hashable, work: Callable[[], T]) -> T:
        """The result of an analysis, which is redone only if something that it read has changed."""
        return self.store.remember(self.memo, (self.pruning, key), work)

    def dropping(self, rule: Hashable, find: Callable[[], Mapping[Array, Numbers]]) -> FactorGraph:
        return replace(self, pruning=rule, find_dropped=find)

    @property
    def dropped(self) -> Mapping[Array, Numbers]:
        return self.remember("dropped", self.find_dropped) if self.pruning else {}

    def unknown(self, array: Array) -> Numbers:
        """A mask over a node's elements."""
        hidden, dropped = self.store.hidden(array), self.dropped.get(array)
        return hidden if dropped is None else hidden & ~dropped.repeat(np.diff(piece_starts(self.store, array)))

    @property
    def latents(self) -> list[Variable]:
        """The nodes with an unknown element, parents first."""

        def work() -> list[Variable]:
            nodes = (self.program.variable_of.get(array) for group in self.program.node_groups for array in group)
            return [node for node in nodes if node and node.role == "node" and self.unknown(node.stored).any()]

        return self.remember("latents", work)

    @property
    def offsets(self) -> dict[Array, int]:
        """The number of each node's first element."""
        if self.prior:
            return self.prior.offsets

        def work() -> dict[Array, int]:
            counts = [self.store.count(node.axes) for node in self.program.nodes]
            return {node.stored: int(start) for node, start in zip(self.program.nodes, np.cumsum([0, *counts]))}

        return self.remember("offsets", work)

    @property
    def element_count(self) -> int:
        """Of all nodes."""
        return sum(self.offsets[last.stored] + self.store.count(last.axes) for last in self.program.nodes[-1:])

    def unknown_elements(self, nodes: list[Variable] | None = None) -> Numbers:
        """Their numbers, ascending."""
        offsets = self.offsets
        found = [
            offsets[node.stored] + np.flatnonzero(self.unknown(node.stored))
            for node in (self.latents if nodes is None else nodes)
        ]
        return np.sort(np.concatenate([np.zeros(0, dtype=np.int64), *found]), kind="stable")

    def unknown_pieces(self) -> dict[Array, Numbers]:
        """For each node with a distribution, a mask of its factor's instances that have an unknown element."""
        arrays = (node.stored for node in self.latents if node.law)
        return {array: any_in_piece(self.store, array, self.unknown(array)) for array in arrays}

    def node_numbers(self, elements: Numbers) -> Numbers:
        """Which of `program.nodes` each element belongs to."""
        return np.searchsorted(list(self.offsets.values()), elements, side="right") - 1

    def value_ranges(self, elements: Numbers) -> tuple[Numbers, Numbers]:
        """The least value of each element, and how many it has (infinity unless it is finite)."""
        nodes = self.node_numbers(elements)
        lows, sizes = np.zeros(len(self.program.nodes)), np.full(len(self.program.nodes), np.inf)
        for at in np.flatnonzero(np.bincount(nodes.ravel())):
            array = self.program.nodes[at].stored
            lows[at], high = self.store.limits(array)
            sizes[at] = np.inf if array.kind == "real" else max(0, high - lows[at] + 1)
        return lows[nodes], sizes[nodes]

    def is_finite(self, node: Variable) -> bool:
        if node.is_continuous:
            return False
        low, high = self.store.limits(node.stored)
        return high - low < np.inf

    def element_name(self, element: int) -> str:
        node = self.program.nodes[int(self.node_numbers(np.array(element)))]
        return self.store.element_name(node.name, node.axes, element - self.offsets[node.stored])

    def inactive(self, factor: Factor) -> Numbers | None:
        """A mask of the instances that an intervention cuts or that were dropped, if there are any."""
        if factor.owner is None:
            return None
        array = factor.owner.stored
        cut, dropped = self.store.forced(array), self.dropped.get(array)
        if not cut.any():
            return dropped
        cut = any_in_piece(self.store, array, cut)
        return cut if dropped is None else cut | dropped

    def instances(self, factor: Factor) -> Points:
        points, inactive = self.store.instances(factor.axes), self.inactive(factor)
        return points if inactive is None else points.select(~inactive)

    def sources(self, term: Term) -> list[Array]:
        """The nodes that `term` reads through derived arrays."""
        found: dict[Array, None] = {}
        pending = [array for array in arrays_in(term) if array.is_derived]
        while pending:
            for parent in self.program.parents_of(pending.pop()):
                if parent not in found:
                    found[parent] = None
                    pending += [parent] * parent.is_derived
        return [array for array in found if not array.is_derived]

    def scope(
        self, term: Term, points: Points, among: Callable[[Array], Numbers] | None = None
    ) -> tuple[Numbers, Numbers]:
        """Each point's place in `points` beside each unknown element that `term` may depend on there, sorted.

        `among` masks the elements that count instead. A derived array depends on all that it is made from.
        """
        among, offsets, store = among or self.unknown, self.offsets, self.store
        points = points.with_index(INSTANCE, np.arange(len(points)))
        width = self.element_count + 1
        codes = [np.zeros(0, dtype=np.int64)]
        for read in reads_of(term, lambda array: array in offsets and bool(among(array).any())):
            mask = among(read.array)
            spans = spans_of(read, points, store.bounds, mask.size)
            _require_few(spans.count)
            places, addresses = spans.pairs()
            codes.append((places * width + (offsets[read.array] + addresses))[mask[addresses]])
        for array in self.sources(term):
            elements = offsets[array] + np.flatnonzero(among(array))
            _require_few(elements.size * len(points))
            codes.append((np.arange(len(points))[:, None] * width + elements).ravel())
        merged = np.sort(np.concatenate(codes), kind="stable")
        places, elements = np.divmod(merged[np.diff(merged, prepend=-1) > 0], width)
        return places, elements

    def log_densities(self, factor: Factor, batch: Batch) -> Numbers:
        """With shape (instances, draws)."""
        values = batch.table(factor.term, self.instances(factor))
        return np.where(np.isnan(values), -np.inf, values)

    def describe(self, factor: Factor, instance: int) -> str:
        """One of a factor's instances, by its place among `instances(factor)`."""
        number = int(self.instances(factor).indices[INSTANCE][instance])
        name = factor.owner.name if factor.owner else factor.name
        if not name:
            where = self.store.element_name("at", factor.axes, number) if factor.axes else ""
            return f"the factor `{' '.join(factor.span.text.split())}` {where.replace('[', ' [', 1)}".rstrip()
        return f"`{self.store.element_name(name, factor.axes, number)}`"


def _require_few(edges: int) -> None:
    if edges > _MOST_EDGES:
        raise Intractable(f"the unknowns are tied to factors in {edges:,} ways; the limit is {_MOST_EDGES:,}")
