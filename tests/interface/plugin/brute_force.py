"""A backend in an outside package: it scores every case of the unknowns."""

from math import prod

import numpy as np

from ppl import ImpossibleEvidence
from ppl.backends.protocol import Backend, Plan, Refusal
from ppl.data.derived import Batch
from ppl.results.exact import ExactAnswer, with_unknowns


class BruteForce(Backend):
    exact = True
    options = ("max_cases",)

    def plan(self, graph, request):
        for node in graph.latents:
            if not graph.is_finite(node):
                return Refusal(f"{node} has infinitely many values", node.span)
        sizes = [int(size) for size in graph.value_ranges(graph.unknown_elements())[1]]
        if prod(sizes) > request.options.get("max_cases", 100_000):
            return Refusal(f"there are {prod(sizes):,} cases")
        return Plan(lambda: Scores(graph, sizes), cost=100 * prod(sizes), steps=lambda: ["score every case"])


class Scores(ExactAnswer):
    def __init__(self, graph, sizes):
        self.cases = np.indices(sizes).reshape(len(sizes), prod(sizes))
        batch = Batch(graph.store, prod(sizes), with_unknowns(graph, self.cases))
        scores = sum(graph.log_densities(factor, batch).sum(axis=0) for factor in graph.factors)
        total = float(np.logaddexp.reduce(scores))
        if total == -np.inf:
            raise ImpossibleEvidence("every case is impossible")
        super().__init__(graph, log_evidence=total)
        self.chances = np.exp(scores - total)

    def joints(self, scope, shape):
        tables = np.zeros((len(scope), *shape))
        for table, rows in zip(tables, self.graph.unknown_elements().searchsorted(scope)):
            np.add.at(table, tuple(self.cases[rows]), self.chances)
        return tables


BACKEND = BruteForce()
