"""What the exact methods for finite unknowns have in common."""

from __future__ import annotations

import sys
from collections.abc import Iterable

import numpy as np

from ppl.backends.protocol import Refusal, Request
from ppl.compiler.program import Factor, Variable
from ppl.errors import ImpossibleEvidence, Intractable, ModelError
from ppl.factors.barren import without_barren
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import MOST_CELLS, distinct_cells, factor_layouts
from ppl.results.posterior import Quantity

_LOADING_COST = 1e8
_FEW_CELLS = 1 << 20


def finite_part(
    graph: FactorGraph, request: Request, also_drop: frozenset[Variable] = frozenset()
) -> FactorGraph | Refusal:
    """The graph without the unknowns that have infinitely many values, if nothing asked or observed depends on them."""
    infinite = [node for node in graph.latents if not graph.is_finite(node)]
    if not infinite and not also_drop:
        return graph
    for node in infinite:
        # A gap in a series is summed out, but a node with no data at all is what the user wants to know.
        if request.targets is None and graph.store.hidden(node.stored).all():
            return _too_many(node)
    pruned = without_barren(graph, frozenset(infinite) | also_drop)
    culprits = [node for node in pruned.latents if node in infinite]
    for target in request.targets or ():
        culprits += _infinite_ancestors(pruned, target, infinite, request.maximise) if infinite and not culprits else []
    return _too_many(culprits[0]) if culprits else pruned


def _infinite_ancestors(
    graph: FactorGraph, target: Quantity, infinite: list[Variable], maximise: bool
) -> list[Variable]:
    """Those of `infinite` whose hidden elements `target` needs, other than for the mean and spread of a gap."""
    store, program = graph.store, graph.program
    elements = graph.scope(target.value.term, store.instances(target.value.axes), store.hidden)[1]
    numbers, found = graph.node_numbers(elements), []
    for number in np.unique(numbers):
        node = program.nodes[number]
        has_moments = target.node and node.law and node.law.moments() and not store.hidden(node.stored).all()
        if node in infinite and (maximise or not has_moments):
            return [node]
        if node.stored in graph.dropped:
            factor = program.factor_of[node.stored]
            points = store.instances(factor.axes).select(elements[numbers == number] - graph.offsets[node.stored])
            parents = graph.node_numbers(graph.scope(factor.parents, points, store.hidden)[1])
            found += [program.nodes[parent] for parent in np.unique(parents) if program.nodes[parent] in infinite]
    return found


def _too_many(node: Variable) -> Refusal:
    return Refusal(f"{node} {'is continuous' if node.is_continuous else 'has infinitely many values'}", node.span)


def large_table_cells(graph: FactorGraph, factors: Iterable[Factor]) -> float:
    """How many cells must be worked out, small tables aside. Raises `Intractable` now if tabulating would later."""
    total = 0.0
    for factor in factors:
        for layout in factor_layouts(graph, factor):
            if layout.cells * len(layout.places) > _FEW_CELLS:
                total += (cells := distinct_cells(graph, factor.term, layout))
                if cells > MOST_CELLS:
                    subject = f"{graph.describe(factor, layout.places[0])} and its like"
                    raise Intractable(f"{subject} need {cells:.3g} cells; the limit is {MOST_CELLS:,}", factor.span)
    return total


def maximised(graph: FactorGraph, request: Request) -> list[Variable]:
    """The nodes whose most probable values are asked for."""
    if request.targets is None:
        return graph.latents
    for target in request.targets:
        if not target.node:
            raise ModelError(f"the targets of `map` are whole nodes, unlike `{target.name}`")
    return list(dict.fromkeys(target.variable for target in request.targets if target.variable))


def impossible(graph: FactorGraph) -> ImpossibleEvidence:
    from ppl.backends import conflict

    return conflict.impossible(graph)


def startup_cost(graph: FactorGraph, request: Request) -> float:
    """Of a compiled method, spread over as many more calls as the model has had. A seed makes the choice repeatable."""
    calls = 1 if request.seed is not None else graph.program.memo.get("calls", 1)
    is_loaded = request.seed is None and "ppl.native.machine" in sys.modules and calls > 1
    return 0 if is_loaded else _LOADING_COST / calls
