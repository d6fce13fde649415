"""Forward draws of any model from its nodes' own distributions, and the weights that its evidence gives them."""

from __future__ import annotations

import numpy as np

from ppl.backends.protocol import Refusal
from ppl.compiler.program import Factor
from ppl.data.derived import Batch, any_in_piece
from ppl.errors import Intractable
from ppl.factors.forward import draw_forward, require_possible, undrawn_places
from ppl.factors.graph import FactorGraph
from ppl.ir.evaluate import Points
from ppl.ir.intervals import Intervals
from ppl.ir.operations import Numbers

MOST_ELEMENTS = 1 << 17
_VALUES_AT_ONCE, _FEWEST_CASES_AT_ONCE = 1 << 21, 4


def undrawable(graph: FactorGraph) -> Refusal | None:
    store = graph.store
    for node in graph.latents:
        unknown = graph.unknown(node.stored)
        if not (node.law.is_generative if node.law else graph.is_finite(node)):
            return Refusal(f"{node} has no proper distribution to be drawn from", node.span)
        if node.law and (any_in_piece(store, node.stored, unknown) & any_in_piece(store, node.stored, ~unknown)).any():
            return Refusal(f"{node} is drawn as whole vectors, but one of them is partly observed", node.span)
    if (elements := sum(store.count(node.axes) for node in graph.latents)) > MOST_ELEMENTS:
        return Refusal(f"a case has {elements:,} values to keep; the limit is {MOST_ELEMENTS:,}")
    return None


class LawCases:
    """An endless supply of cases. One is kept as the values of the nodes that have unknowns, end to end."""

    def __init__(self, graph: FactorGraph, rng: np.random.Generator) -> None:
        self.graph, self._rng, self._pieces = graph, rng, graph.unknown_pieces()
        self._starts = np.cumsum([0, *(graph.store.count(node.axes) for node in graph.latents)])
        self._weighing: list[tuple[Factor, Numbers, Points]] = []
        # The log of a weight that no case exceeds, and why there is none if that is infinite.
        self.bound = 0.0
        self.unbounded: Refusal | None = None
        # The log of what the mean weight must be multiplied by, to give the evidence.
        self.log_scale = 0.0
        for node in graph.latents:
            if not node.law:
                self.log_scale += float(np.log(graph.value_ranges(graph.unknown_elements([node]))[1]).sum())
        for factor in graph.factors:
            places = undrawn_places(graph, factor)
            points = graph.instances(factor).select(places)
            varies = np.bincount(graph.scope(factor.term, points)[0], minlength=places.size) > 0
            if not varies.all():
                self.log_scale += require_possible(graph, factor, places[~varies])
            if varies.any():
                self._weighing.append((factor, places[varies], points.select(varies)))
                self.bound += self._bound(*self._weighing[-1])
        self._values = int(self._starts[-1]) + sum(len(points) for *_, points in self._weighing)
        self.width = int(self._starts[-1])
        self.case_bytes, self.cost = 8 * self.width, 50.0 * (self._values + 2)

    def _bound(self, factor: Factor, places: Numbers, points: Points) -> float:
        owner, subject = factor.owner, self.graph.describe(factor, places[0])
        if owner and owner.is_continuous:
            reason = f"{subject} is continuous, so no draw would ever equal its evidence"
        else:
            greatest = np.broadcast_to(Intervals(self.graph.store.bounds, points)(factor.term)[1], places.shape)
            # A probability is at most 1.
            total = float((np.fmin(greatest, 0) if owner else greatest).sum())
            if total < np.inf:
                return total if total > -np.inf else 0.0
            reason = f"no upper bound is known for {subject}"
        self.unbounded = self.unbounded or Refusal(f"{reason}; use `likelihood-weighting`", factor.span)
        return np.inf

    @property
    def cases_at_once(self) -> int:
        return max(_FEWEST_CASES_AT_ONCE, _VALUES_AT_ONCE // (self._values + 8))

    def weigh(self, count: int) -> tuple[Numbers, Numbers]:
        """The log weights of the next cases, and the cases along the last axis."""
        graph, store = self.graph, self.graph.store
        batch, logs, failed = Batch(store, count), np.zeros(count), np.zeros(count, dtype=bool)
        for node in graph.latents:
            if not node.law:
                (low, high), seen = store.limits(node.stored), store.values(node.stored)[:, None]
                drawn = self._rng.integers(int(low), int(high) + 1, size=(seen.size, count))
                batch.values[node.stored] = np.where(np.isnan(seen), drawn, seen)
        draw_forward(batch, self._pieces, self._rng, failed=failed)
        for factor, places, points in self._weighing:
            table = np.where(failed, -np.inf, batch.table(factor.term, points))
            for place in places[(table == np.inf).any(axis=1)][:1]:
                raise Intractable(f"{graph.describe(factor, place)} has an infinite density", factor.span)
            logs += table.sum(axis=0)
        logs[failed | np.isnan(logs)] = -np.inf
        return logs, np.concatenate([np.zeros((0, count)), *(batch.values[node.stored] for node in graph.latents)])

    def batch(self, cases: Numbers) -> Batch:
        parts = np.split(cases, self._starts[1:-1])
        values = {node.stored: np.ascontiguousarray(part) for node, part in zip(self.graph.latents, parts)}
        return Batch(self.graph.store, cases.shape[1], values)
