"""`junction-tree` and `eliminate`. Importing this loads no kernel."""

from __future__ import annotations

import numpy as np

from ppl.backends.finite import startup_cost
from ppl.backends.protocol import Backend, Plan, Refusal, Request
from ppl.factors.graph import FactorGraph

_NANOSECONDS_PER_ELEMENT, _NANOSECONDS_PER_TREE = 500.0, 2e5


class JunctionTree(Backend):
    """One tree for all that is asked."""

    exact, rank, maximises = True, 0, True
    options = ("max_memory",)

    def least_cost(self, graph: FactorGraph, request: Request) -> float:
        if graph.prior:
            return startup_cost(graph, request)
        elements = sum(graph.store.count(node.axes) for node in graph.program.nodes)
        # A node that reads itself has a table over two of its elements, for nearly each of them.
        chains = (array for array in graph.program.recursive_arrays if array.domain and array in graph.offsets)
        cells = sum(np.count_nonzero(graph.unknown(each)) * (graph.store.limits(each)[1] + 1) ** 2 for each in chains)
        return startup_cost(graph, request) + graph.tabulation_cost + _NANOSECONDS_PER_ELEMENT * elements + cells / 4

    def plan(self, graph: FactorGraph, request: Request) -> Plan | Refusal:
        from ppl.backends.trees.plans import plan_trees

        return plan_trees(graph, request, isinstance(self, Eliminate), JunctionTree.least_cost(self, graph, request))


class Eliminate(JunctionTree):
    """A tree for each target, pruned to it. That repeats work, but each may fit where one for all would not."""

    def least_cost(self, graph: FactorGraph, request: Request) -> float:
        count = len(graph.program.nodes) / 4 if request.targets is None else len(request.targets)
        return super().least_cost(graph, request) + _NANOSECONDS_PER_TREE * (50 + count)


JUNCTION_TREE, ELIMINATE = JunctionTree(), Eliminate()
