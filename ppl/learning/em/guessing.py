"""A guess at the hidden nodes from the data, in its own units. One M-step turns it into starting values."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppl.backends.chains.passes import Passes
from ppl.backends.clustering import clusters
from ppl.compiler.program import Variable
from ppl.factors.graph import FactorGraph
from ppl.factors.sequences import Chains
from ppl.ir.operations import Numbers
from ppl.learning.em.cases import Mixture

_MOST_CLUSTERED, _ROUNDS = 2000, range(4)
# The share of each element's weight that is spread over every value, so that nothing starts as impossible.
_DOUBT_IN_CLUSTERS, _DOUBT = 0.002, 0.05


class Guess:
    """The hidden elements as independent: finite ones with chances of each value, and others with a mean and an sd."""

    def __init__(
        self, graph: FactorGraph, hidden: Sequence[Variable], seen: Sequence[Variable], rng: np.random.Generator
    ):
        self._graph, self._seen, self._rng = graph, seen, rng
        self._found = {node: self._finite(node) if graph.is_finite(node) else self._continuous(node) for node in hidden}

    def _columns(self, node: Variable, are_labels: bool) -> Numbers:
        """The observations that lie beside each of its elements, with shape (elements, columns)."""
        store, count = self._graph.store, self._graph.store.count(node.axes)
        found = [np.zeros((count, 0))]
        for other in self._seen:
            if bool(other.domain) != are_labels or not count:
                continue
            for depth in range(min(len(node.axes), len(other.axes)), 0, -1):
                rows, values = store.count(node.axes[:depth]), store.values(other.stored)
                if rows == store.count(other.axes[:depth]) and not (count % rows or values.size % rows):
                    found.append(values.reshape(rows, -1).repeat(count // rows, axis=0))
                    break
        columns = np.hstack(found)
        return columns[:, ~np.isnan(columns).all(axis=0)]

    def _finite(self, node: Variable) -> Numbers:
        store, rng = self._graph.store, self._rng
        (low, high), known = store.limits(node.stored), store.values(node.stored)
        size, count = int(high - low) + 1, known.size
        numbers, labels, way = self._columns(node, False), self._columns(node, True), rng.random()
        numbers = np.nan_to_num((numbers - np.nanmean(numbers, axis=0)) / (np.nanstd(numbers, axis=0) + 1e-300))
        if numbers.size and way < 0.7:
            found = _softened(clusters(numbers, size, rng, _MOST_CLUSTERED, _ROUNDS), size, _DOUBT_IN_CLUSTERS)
        elif labels.size and way < 0.6:
            codes = np.nan_to_num(labels[:, rng.integers(labels.shape[1])]).astype(np.int64)
            found = rng.dirichlet(np.full(size, 0.5), codes.max() + 1)[codes] * (1 - _DOUBT) + _DOUBT / size
        else:
            # Runs of neighbours, from single elements to as few runs as there are values.
            runs = int(size * math.exp(rng.uniform(0, math.log(max(1, count / size)))))
            choices = rng.permutation(runs) % size
            found = _softened(choices[np.arange(count) * runs // max(1, count)], size, _DOUBT)
        return np.where(np.isnan(known)[:, None], found, known[:, None] == low + np.arange(size))

    def _continuous(self, node: Variable) -> Numbers:
        store, rng = self._graph.store, self._rng
        count, columns = store.count(node.axes), self._columns(node, False)
        if not columns.size:
            pooled = np.concatenate([[0.0], *(store.values(other.stored) for other in self._seen if not other.domain)])
            columns = rng.normal(0, np.nanstd(pooled) or 1, (count, 1))
        width = store.shape(node.axes[-1:])[0] if len(node.axes) > 1 and not node.axes[-1].is_ragged else 1
        picks = np.resize(rng.permutation(columns.shape[1]), width)[np.arange(count) % width]
        means, sds = columns[np.arange(count), picks], np.nanstd(columns, axis=0)[picks] * rng.uniform(0.1, 0.7)
        means = np.where(np.isnan(means), np.nanmean(columns, axis=0)[picks], means)
        return np.column_stack([means, np.where(sds > 0, sds, 1)])

    def _of(self, elements: Numbers) -> Numbers:
        graph = self._graph
        numbers = graph.node_numbers(elements)
        nodes = {number: graph.program.nodes[number] for number in np.unique(numbers)}
        found = np.empty((elements.size, self._found[next(iter(nodes.values()))].shape[1]))
        for number, node in nodes.items():
            found[numbers == number] = self._found[node][elements[numbers == number] - graph.offsets[node.stored]]
        return found

    def joints(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
        found = np.ones((len(scope), 1))
        for column in scope.T:
            found = (found[:, :, None] * self._of(column)[:, None, :]).reshape(len(scope), -1)
        return found

    def moments(self, scope: Numbers) -> tuple[Numbers, Numbers]:
        means, sds = self._of(scope.ravel()).T.reshape(2, *scope.shape)
        return means, sds[:, :, None] ** 2 * np.eye(scope.shape[1])

    def mixture(self, finite: Numbers, shape: tuple[int, ...], gaussian: Numbers) -> Mixture:
        chances = self.joints(finite, shape)
        return Mixture(chances, *(each[:, None].repeat(chances.shape[1], axis=1) for each in self.moments(gaussian)))

    def fill(self, passes: Passes, chains: Chains) -> None:
        """As smoothing would."""
        beliefs, pairs = passes.beliefs, passes.pairs
        beliefs[:] = 1
        for slot in chains.slots:
            beliefs *= np.roll(self._found[slot.node], slot.lag, axis=0)[:, chains.positions(slot.node, slot.lag)]
        before = np.roll(beliefs, 1, axis=0)
        if passes.job.blocks.tables:
            pairs[:] = (before.T @ beliefs + 1 / chains.states) / max(1, len(pairs))
        else:
            np.multiply(before[:, :, None], beliefs[:, None, :], out=pairs)


def _softened(choices: Numbers, size: int, doubt: float) -> Numbers:
    found = np.full((choices.size, size), doubt / size)
    found[np.arange(choices.size), choices] += 1 - doubt
    return found
