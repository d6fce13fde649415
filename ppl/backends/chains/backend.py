"""`forward-backward`: chains of finite unknowns, and any branches that hang from them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.backends.chains.forest import Forest, find_forest
from ppl.backends.finite import finite_part, large_table_cells, maximised, startup_cost
from ppl.backends.protocol import Backend, Maximum, Plan, Refusal, Request
from ppl.compiler.program import Variable
from ppl.errors import counted, listing
from ppl.factors.barren import leaves_with_gaps, widest_scope
from ppl.factors.graph import FactorGraph
from ppl.factors.sequences import Chains, find_any_chains, find_chains
from ppl.factors.tables import MOST_CELLS
from ppl.results.exact import ExactAnswer
from ppl.results.posterior import Answer, Quantity

_NANOSECONDS_PER_CELL, _NANOSECONDS_PER_PRODUCT = 1.5, 0.1
# With more joint states than this, nodes that merely hang from a chain are better taken one at a time.
_FEW_STATES = 64


class ForwardBackward(Backend):
    exact, rank, maximises, options = True, 0, True, ("filtered",)

    def least_cost(self, graph: FactorGraph, request: Request) -> float:
        return startup_cost(graph, request) + graph.tabulation_cost

    def plan(self, graph: FactorGraph, request: Request) -> Plan | Refusal:
        is_filtered = request.options.get("filtered", False)
        if is_filtered and request.maximise:
            return Refusal("a most probable path is not found step by step; leave out `filtered`")
        kept = maximised(graph, request) if request.maximise else []
        finite = finite_part(graph, request, frozenset(node for node in leaves_with_gaps(graph) if node not in kept))
        if isinstance(finite, Refusal):
            return finite
        wanted = maximised(finite, request) if request.maximise else None
        if wanted is not None and (others := [str(node) for node in finite.latents if node not in wanted]):
            return Refusal(f"it cannot sum over {listing(others)} while it maximises the rest")
        find, least = find_any_chains if is_filtered else find_chains, self.least_cost(graph, request)
        chains = find(finite, finite.latents)
        if is_filtered:
            refusal = Refusal("filtering needs every unknown to look only back along one axis, or be constant along it")
            return _along_chains(finite, chains, wanted, request, least) if chains else refusal
        is_near = all(
            target.node or widest_scope(finite, target.value.term, target.value.axes) <= 1
            for target in request.targets or ()
        )
        if chains and is_near and (len(chains.slots) == 1 or chains.states <= _FEW_STATES):
            return _along_chains(finite, chains, wanted, request, least)
        plan = _over_forest(finite, wanted, request, least)
        is_left = chains and is_near and isinstance(plan, Refusal)
        return _along_chains(finite, chains, wanted, request, least) if chains and is_left else plan


def _along_chains(
    graph: FactorGraph, chains: Chains, wanted: list[Variable] | None, request: Request, least: float
) -> Plan:
    steps, states = graph.store.count(chains.axes), chains.states

    def general() -> ExactAnswer | None:
        plan = _over_forest(graph, None, replace(request, targets=None), least)
        found = plan.run() if isinstance(plan, Plan) else None
        return found if isinstance(found, ExactAnswer) else None

    def run() -> Answer | Maximum:
        from ppl.backends.chains import answer

        if wanted is not None:
            return answer.maximum(graph, chains, wanted, request.threads)
        kind = answer.Filtered if request.options.get("filtered") else answer.Smoothed
        return kind(graph, chains, request.threads, general)

    def lines() -> list[str]:
        count = graph.store.count(chains.axes[:-1]) if chains.is_tied else steps
        return _lines(graph, f"{counted(count, 'chain')}", steps, f"{states} states")

    return Plan(run, least + steps * states * (1 + _NANOSECONDS_PER_PRODUCT * states * chains.is_tied), lines)


def _over_forest(graph: FactorGraph, wanted: list[Variable] | None, request: Request, least: float) -> Plan | Refusal:
    forest = find_forest(graph)
    if isinstance(forest, Refusal):
        return forest
    if not forest.fewest_values or forest.width**2 > MOST_CELLS or forest.order.size * forest.width > 8 * MOST_CELLS:
        return Refusal(f"an unknown has {forest.fewest_values and forest.width:,} values")
    if forest.order.size * forest.width**2 > MOST_CELLS:
        large_table_cells(graph, graph.factors)
    for target in request.targets or ():
        if not target.node and (refusal := _too_wide(graph, forest, target)):
            return refusal

    def run() -> Answer | Maximum:
        from ppl.backends.chains.passing import Passes, Smoothed

        passes = Passes(graph, forest)
        return Smoothed(passes) if wanted is None else passes.maximum(wanted)

    def lines() -> list[str]:
        roots = counted(int(np.count_nonzero(forest.parent < 0)), "chain" if forest.most_children <= 1 else "tree")
        return _lines(graph, roots, forest.order.size, f"up to {forest.width} states")

    return Plan(run, least + _NANOSECONDS_PER_CELL * forest.order.size * forest.width**2, lines)


BACKEND = ForwardBackward()


def _too_wide(graph: FactorGraph, forest: Forest, target: Quantity) -> Refusal | None:
    widest = widest_scope(graph, target.value.term, target.value.axes)
    if widest > 2 and (widest + 1) * np.log10(max(forest.width, 2)) + np.log10(forest.order.size + 1e4) > 9:
        return Refusal(f"`{target.name}` depends on {widest} unknowns at once")
    return None


def _lines(graph: FactorGraph, chains: str, steps: int, states: str) -> list[str]:
    first = f"{chains} over {listing(graph.latents)}: {counted(steps, 'step')} of {states}"
    return [first, *(f"`{array.name}`: summed out where it has no data" for array in graph.dropped)]
