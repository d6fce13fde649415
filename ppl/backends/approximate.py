"""What `variational` and `ep` share: an approximation with closed forms for nodes, and draws for the rest."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.errors import Intractable
from ppl.factors.barren import without_barren
from ppl.factors.forward import draw_forward
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.results.cases import nodes_read
from ppl.results.exact import ExactAnswer
from ppl.results.marginal import Estimates
from ppl.results.posterior import Answer, Quantity
from ppl.results.sampled import MOST_DRAWS, tally

# It makes this many draws in each chain, or fewer if they would hold too many values.
_CHAINS, _DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 4, 1000, 10, 1 << 25


def without_predictions(graph: FactorGraph, also: Collection[Variable] = ()) -> FactorGraph:
    """Gaps in the observations, and nodes below all evidence, would only narrow the factors of their parents.

    The nodes in `also` lose their barren elements too.
    """
    nodes = graph.program.nodes
    seen = [node.stored for node in nodes if not graph.store.hidden(node.stored).all()]
    seen += [array for factor in graph.factors if factor.owner is None for array in nodes_read(graph, factor.term)]
    above = {array for group in graph.program.groups(seen) for array in group}
    parents = {parent for node in nodes for parent in nodes_read(graph, graph.program.recipe(node.stored)[1])}

    def may_drop(node: Variable) -> bool:
        if node.stored in above:
            return node.stored not in parents
        return not graph.is_finite(node) and bool(seen)

    dropped = frozenset([*filter(may_drop, graph.latents), *also])
    return without_barren(graph, dropped) if dropped else graph


class ApproximateAnswer(Answer):
    exact = False

    def __init__(self, graph: FactorGraph, seed: int | None) -> None:
        self.graph, self._seed = graph, np.random.SeedSequence(seed).spawn(2)[1]
        self._estimates: dict[Variable, Estimates] = {}
        self._batches: dict[frozenset[Array], Batch] = {}

    @abstractmethod
    def closed_form(self, node: Variable) -> Estimates:
        """Of an unknown node, all its elements."""

    @abstractmethod
    def draw(self, wanted: Collection[Array], size: int, seed: np.random.SeedSequence) -> dict[Array, Numbers]:
        """At least these unknown nodes, each with shape (elements, size)."""

    def are_independent(self, nodes: Collection[Variable]) -> bool:
        """Whether the elements of these finite nodes are."""
        return True

    def of_node(self, node: Variable) -> Estimates:
        if node not in self._estimates:
            self._estimates[node] = self.closed_form(node)
        return self._estimates[node]

    def _needed(self, arrays: Collection[Array]) -> frozenset[Array]:
        """What was dropped is drawn from its parents."""
        graph = self.graph
        if any(array in graph.dropped for array in arrays):
            arrays = [array for group in graph.program.groups(arrays) for array in group]
        return frozenset(array for array in arrays if array in graph.offsets and graph.store.hidden(array).any())

    def _batch(self, arrays: Collection[Array], size: int, seed: np.random.SeedSequence) -> Batch:
        graph = self.graph
        _require_room(size * sum(graph.store.count(array.axes) for array in arrays))
        batch = Batch(graph.store, size, self.draw(arrays, size, seed))
        dropped = {array: mask for array, mask in graph.dropped.items() if array in arrays}
        draw_forward(batch, dropped, np.random.default_rng(seed))
        return batch

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        return self._batch(self._needed(self.graph.offsets), size, np.random.SeedSequence(int(rng.integers(1 << 62))))

    def _kept(self, arrays: Collection[Array], values: int = 0) -> tuple[Batch, tuple[int, int]]:
        """Where the whole model's draws are cheap, all quantities share them."""
        needed = self._needed(self.graph.offsets if self._is_small else arrays)
        values = max(values, sum(self.graph.store.count(array.axes) for array in needed), 1)
        shape = _CHAINS, min(_DRAWS, max(_FEWEST_DRAWS, _MOST_VALUES // (_CHAINS * values)))
        if needed not in self._batches or self._batches[needed].size != shape[0] * shape[1]:
            self._batches = {needed: self._batch(needed, shape[0] * shape[1], self._seed)}
        return self._batches[needed], shape

    @cached_property
    def _is_small(self) -> bool:
        return sum(self.graph.store.count(array.axes) for array in self._needed(self.graph.offsets)) <= _DRAWS

    def joint_draws(self) -> tuple[Batch, tuple[int, int]]:
        return self._kept(self.graph.offsets)

    def draws_of(self, quantity: Quantity) -> Numbers:
        points, term = self.graph.store.instances(quantity.value.axes), quantity.value.term
        batch, shape = self._kept(nodes_read(self.graph, term), len(points))
        _require_room(len(points) * batch.size)
        return batch.table(term, points).reshape(len(points), *shape)

    def by_formula(self, quantity: Quantity) -> Estimates | None:
        graph, term = self.graph, quantity.value.term
        nodes = [graph.program.variable_of[array] for array in self._needed(nodes_read(graph, term))]
        if any(node.stored in graph.dropped for node in nodes):
            return None
        if len(nodes) == 1 and term.op == "load" and term.value is nodes[0].stored and not term.args[0].is_random:
            found = self.of_node(nodes[0])
            return (
                found if quantity.node else found.select(graph.store.instances(quantity.value.axes).full(term.args[0]))
            )
        if nodes and all(map(graph.is_finite, nodes)) and self.are_independent(nodes):
            try:
                return _Independent(self).estimate(quantity)
            except Intractable:
                return None
        return None

    def estimate(self, quantity: Quantity) -> Estimates:
        found = self.by_formula(quantity)
        if found is not None:
            return replace(found, make_draws=partial(self.draws_of, quantity))
        draws = self.draws_of(quantity)
        probs, values = tally(draws, quantity.value, self.graph) or (None, None)
        return Estimates(probs, values, (draws.mean(axis=(1, 2)), draws.std(axis=(1, 2))), make_draws=lambda: draws)


class _Independent(ExactAnswer):
    """Lists the cases of an expression in independent finite elements."""

    def __init__(self, source: ApproximateAnswer) -> None:
        super().__init__(source.graph, 0.0)
        self._source = source

    def joints(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
        graph, found = self.graph, np.ones(len(scope))
        for elements, size in zip(scope.T, shape):
            numbers, own = graph.node_numbers(elements), np.zeros((len(scope), size))
            for number in np.unique(numbers):
                node = graph.program.nodes[number]
                probs = self._source.of_node(node).probs
                assert probs is not None
                own[numbers == number] = probs[elements[numbers == number] - graph.offsets[node.stored]]
            found = found[..., None] * own.reshape(len(scope), *[1] * (found.ndim - 1), size)
        return found


def _require_room(values: int) -> None:
    if values > MOST_DRAWS // 4:
        raise Intractable(
            f"the draws would hold {values:,} values; the limit is {MOST_DRAWS // 4:,}", help="ask for less"
        )
