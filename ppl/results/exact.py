"""The answer of an exact method: any quantity's posterior, from joint distributions of a few unknowns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.errors import Intractable
from ppl.factors.forward import draw_forward
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import MOST_CELLS, Layout, lay_out, tabulate
from ppl.ir.arrays import Array
from ppl.ir.evaluate import Points
from ppl.ir.formulas import require
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import Term
from ppl.results.marginal import Estimates
from ppl.results.posterior import Answer, Quantity

USE_A_SAMPLER = 'use `method="gibbs"`, or ask it as a query so that a method is chosen for it'


class ExactAnswer(Answer):
    """A backend gives `log_evidence` and `joints`. Elements are numbered as in `graph`, and values by position."""

    exact = True

    def __init__(self, graph: FactorGraph, log_evidence: float) -> None:
        self.graph, self.log_evidence = graph, log_evidence

    @abstractmethod
    def joints(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
        """For each row of ascending unknown elements, their joint distribution, with this shape."""

    def marginals(self, node: Variable, size: int) -> Numbers:
        """Of each unknown element of `node`, which has `size` values."""
        return self.joints(self.graph.unknown_elements([node])[:, None], (size,))

    def draw_unknowns(self, size: int, rng: np.random.Generator) -> Numbers:
        """Joint draws of `graph.unknown_elements()`, with shape (elements, size)."""
        raise Intractable("this method makes no draws", help=USE_A_SAMPLER)

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        batch = Batch(self.graph.store, size, with_unknowns(self.graph, self.draw_unknowns(size, rng)))
        draw_forward(batch, self.graph.dropped, rng)
        return batch

    def estimate(self, quantity: Quantity) -> Estimates:
        store, value = self.graph.store, quantity.value
        if quantity.variable and quantity.node:
            return self._node(quantity.variable)
        points = store.instances(value.axes)
        node = store.program.variable_of.get(value.term.value) if value.term.op == "load" else None
        if node and node.role == "node" and not self.graph.is_finite(node) and not value.term.args[0].is_random:
            return self._node(node).select(points.full(value.term.args[0]))
        outcomes = list(self._outcomes(value.term, points))
        if value.domain:
            values = np.arange(len(store.members(value.domain)))
        else:
            values = np.unique(
                np.concatenate(
                    [np.zeros(0), *(found[(chances > 0) | np.isfinite(found)] for _, found, chances in outcomes)]
                )
            )
        if len(points) * len(values) > MOST_CELLS or np.isnan(values).any():
            return Estimates(moments=_moments(len(points), outcomes))
        probs = np.zeros((len(points), len(values)))
        for places, results, chances in outcomes:
            np.add.at(probs, (places[:, None], values.searchsorted(results).clip(max=len(values) - 1)), chances)
        return Estimates(probs, values)

    def _outcomes(self, term: Term, points: Points) -> Iterator[tuple[Numbers, Numbers, Numbers]]:
        """Places among `points`; at each, the value of `term` in every case of its unknowns; and their chances."""
        for layout in self._layouts(term, points):
            if layout.cells * len(layout.places) > MOST_CELLS:
                message = f"this depends on {len(layout.shape)} unknowns at once, which have too many cases to list"
                raise Intractable(message, help=USE_A_SAMPLER)
            tables, count = tabulate(self.graph, term, layout), len(layout.places)
            yield layout.places, tables.values[tables.which].reshape(count, -1), self._joints(layout).reshape(count, -1)

    def _layouts(self, term: Term, points: Points) -> list[Layout]:
        try:
            return lay_out(self.graph, term, points, self.graph.store.hidden)
        except Intractable as refusal:
            raise Intractable(refusal.message, help=USE_A_SAMPLER) from None

    @cached_property
    def _dropped(self) -> Numbers:
        graph = self.graph
        found = (
            graph.offsets[array] + np.flatnonzero(graph.store.hidden(array) & ~graph.unknown(array))
            for array in graph.dropped
        )
        return np.concatenate([np.zeros(0, dtype=np.int64), *found])

    def _joints(self, layout: Layout) -> Numbers:
        is_dropped = np.isin(layout.scope, self._dropped)
        if not is_dropped.any():
            return self.joints(layout.scope, layout.shape) if layout.shape else np.ones(len(layout.scope))
        return np.stack([self._joint_with_dropped(*row) for row in zip(layout.scope, is_dropped)])

    def _joint_with_dropped(self, scope: Numbers, is_dropped: Numbers) -> Numbers:
        """Finite elements that were dropped have no children, so each only multiplies in its own table."""
        graph, operands = self.graph, []
        for element in scope[is_dropped]:
            array = graph.program.nodes[int(graph.node_numbers(element))].stored
            ((layout, table),) = self._own_tables(array, np.array([element - graph.offsets[array]]))
            operands.append((table[0], layout.scope[0]))
        involved = np.unique(np.concatenate([scope, *(elements for _, elements in operands)]))
        kept = involved[~np.isin(involved, self._dropped)]
        if kept.size:
            operands.append((self.joints(kept[None], tuple(graph.value_ranges(kept)[1].astype(int)))[0], kept))
        arguments = [part for table, elements in operands for part in (table, involved.searchsorted(elements).tolist())]
        return np.asarray(np.einsum(*arguments, involved.searchsorted(scope).tolist(), optimize=True))

    def _own_tables(self, array: Array, addresses: Numbers) -> Iterator[tuple[Layout, Numbers]]:
        factor = self.graph.program.factor_of[array]
        # A uniform density does not read its own value, but its table still needs that axis.
        term = factor.term + require(array.element > -np.inf)
        for layout in self._layouts(term, self.graph.store.instances(factor.axes).select(addresses)):
            tables = tabulate(self.graph, term, layout)
            yield layout, np.nan_to_num(np.exp(tables.values))[tables.which]

    def _node(self, node: Variable) -> Estimates:
        graph, array = self.graph, node.stored
        seen, hidden, unknown = graph.store.values(array), graph.store.hidden(array), graph.unknown(array)
        if not graph.is_finite(node):
            return self._infinite_node(node)
        low, high = graph.store.limits(array)
        values = np.arange(low, high + 1)
        if unknown.size and unknown.all():
            return Estimates(self.marginals(node, values.size), values)
        probs = (seen[:, None] == values).astype(float)
        if unknown.any():
            probs[unknown] = self.marginals(node, values.size)
        for layout, table in (
            self._own_tables(array, np.flatnonzero(hidden & ~unknown)) if array in graph.dropped else ()
        ):
            addresses = layout.indices[INSTANCE]
            columns = (layout.scope == (graph.offsets[array] + addresses)[:, None]).argmax(axis=1)
            for column in np.unique(columns):
                rows, shape = columns == column, (*layout.shape[:column], *layout.shape[column + 1 :])
                parents = self._joints(
                    layout._replace(scope=np.delete(layout.scope[rows], column, axis=1), shape=shape)
                )
                given = np.moveaxis(table[rows], column + 1, -1).reshape(len(parents), -1, values.size)
                probs[addresses[rows]] = np.einsum("np,npv->nv", parents.reshape(len(parents), -1), given)
        return Estimates(probs, values)

    def _infinite_node(self, node: Variable) -> Estimates:
        """Its hidden elements have no observed descendants, so each is a mixture of its own distribution."""
        store, array = self.graph.store, node.stored
        mean, sd, gaps = (
            store.values(array).copy(),
            np.zeros(store.count(node.axes)),
            np.flatnonzero(store.hidden(array)),
        )
        if gaps.size:
            formulas = node.law.moments() if node.law else None
            if formulas is None:
                raise Intractable(f"there is no formula for the mean of {node} where it is missing", help=USE_A_SAMPLER)
            points = store.instances(node.axes).select(gaps)
            mean[gaps], spread = _moments(gaps.size, list(self._outcomes(formulas[0], points)))
            sd[gaps] = np.sqrt(spread**2 + _moments(gaps.size, list(self._outcomes(formulas[1], points)))[0])
        return Estimates(moments=(mean, sd))


def _moments(count: int, outcomes: list[tuple[Numbers, Numbers, Numbers]]) -> tuple[Numbers, Numbers]:
    mean, sd = np.zeros(count), np.zeros(count)
    for places, results, chances in outcomes:
        results = np.where(chances > 0, results, 0)
        with np.errstate(invalid="ignore"):
            mean[places] = (chances * results).sum(axis=1)
            sd[places] = np.sqrt((chances * (results - mean[places, None]) ** 2).sum(axis=1))
    return mean, sd


def with_unknowns(graph: FactorGraph, positions: Numbers, nodes: list[Variable] | None = None) -> dict[Array, Numbers]:
    """The values of `nodes`, given those of their unknown elements, in ascending order, along the first axis."""
    values, done = {}, 0
    for node in sorted(graph.latents if nodes is None else nodes, key=lambda node: graph.offsets[node.stored]):
        array, unknown = node.stored, graph.unknown(node.stored)
        count = int(np.count_nonzero(unknown))
        found, low = positions[done : done + count].astype(np.float64, copy=False), graph.store.limits(array)[0]
        found = found + low if low else found
        if count < unknown.size:
            values[array] = np.multiply.outer(graph.store.values(array), np.ones(positions.shape[1:]))
            values[array][unknown] = found
        else:
            values[array] = found
        done += count
    return values
