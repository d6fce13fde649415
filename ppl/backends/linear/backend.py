"""`linear-gaussian`: closed forms where the unknowns are jointly Gaussian given the data."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from ppl.backends.protocol import Backend, Plan, Refusal, Request
from ppl.factors.barren import without_barren
from ppl.factors.graph import FactorGraph
from ppl.results.cases import nodes_read


class LinearGaussian(Backend):
    exact, rank, maximises = True, 0, True
    options = ("chains", "draws", "filtered")

    def least_cost(self, graph: FactorGraph, request: Request) -> float:
        if not _has_continuous_unknown(graph):
            return math.inf
        # The methods for finite unknowns can do without a continuous one only if it is a gap, or is not asked about.
        # Even then they give only a gap's mean and sd, so with nothing finite to find they have nothing to add.
        is_alone = request.targets is None and (
            all(node.is_continuous for node in graph.latents)
            or graph.remember("continuous node", lambda: _has_unseen_node(graph))
        )
        return -1 if is_alone else 2 * graph.tabulation_cost

    def plan(self, graph: FactorGraph, request: Request) -> Plan | Refusal:
        if not _has_continuous_unknown(graph):
            return Refusal("no unknown is continuous")
        reply = _plan(graph, request)
        if isinstance(reply, Plan) or request.targets is None:
            return reply
        # What is not Gaussian does not matter if neither the evidence nor a target depends on it.
        read = [array for target in request.targets for array in nodes_read(graph, target.value.term)]
        needed = {array for group in graph.program.groups(read) for array in group}
        if any(node.support != "real" and node.stored in needed for node in graph.latents):
            return reply
        pruned = without_barren(graph, frozenset(node for node in graph.latents if node.stored not in needed))
        return _plan(pruned, request) if pruned.dropped and pruned.latents else reply


def _has_continuous_unknown(graph: FactorGraph) -> bool:
    return not graph.prior and any(node.is_continuous for node in graph.latents)


def _has_unseen_node(graph: FactorGraph) -> bool:
    return any(node.is_continuous and graph.store.hidden(node.stored).all() for node in graph.latents)


def _plan(graph: FactorGraph, request: Request) -> Plan | Refusal:
    for node in graph.latents:
        if node.support != "real" or node.is_ordered:
            return Refusal(f"{node} is not Gaussian", node.span)
    return _planner()(graph, request)


@cache
def _planner() -> Callable[[FactorGraph, Request], Plan | Refusal]:
    from ppl.backends.linear.chain.planning import plan_chain_or_any

    return plan_chain_or_any


BACKEND = LinearGaussian()
