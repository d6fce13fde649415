"""What the exact methods for finite unknowns have in common."""

from __future__ import annotations

import numpy as np

from ppl.backends.protocol import Refusal, Request
from ppl.compiler.program import Variable
from ppl.errors import ImpossibleEvidence, ModelError, listing
from ppl.factors.barren import without_barren
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import factor_layouts, factor_tables
from ppl.ir.arrays import Array
from ppl.ir.terms import arrays_in
from ppl.results.posterior import Quantity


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
    for target in request.targets or ():
        for node in infinite:
            if _needs_draws(graph, target, node):
                return _too_many(node)
    pruned = without_barren(graph, frozenset(infinite) | also_drop)
    return next((_too_many(node) for node in pruned.latents if node in infinite), pruned)


def _needs_draws(graph: FactorGraph, target: Quantity, node: Variable) -> bool:
    """Whether `target` depends on a hidden element of `node`, other than for the mean and spread of a gap."""
    term, hidden = target.value.term, graph.store.hidden
    if node.stored not in term.arrays and node.stored not in graph.sources(term):
        return False
    if target.node and node.law and node.law.moments() and not hidden(node.stored).all():
        return False
    points = graph.store.instances(target.value.axes)
    return bool(graph.scope(term, points, lambda array: hidden(array) & (array is node.stored))[1].size)


def _too_many(node: Variable) -> Refusal:
    return Refusal(f"{node} {'is continuous' if node.is_continuous else 'has infinitely many values'}", node.span)


def maximised(graph: FactorGraph, request: Request) -> list[Variable]:
    """The nodes whose most probable values are asked for."""
    if request.targets is None:
        return graph.latents
    for target in request.targets:
        if not target.node:
            raise ModelError(f"the targets of `map` are whole nodes, unlike `{target.name}`")
    return list(dict.fromkeys(target.variable for target in request.targets if target.variable))


def impossible(graph: FactorGraph) -> ImpossibleEvidence:
    for factor in graph.factors:
        for layout, tables in zip(factor_layouts(graph, factor), factor_tables(graph, factor)):
            for place in layout.places[tables.greatest() == -np.inf][:1]:
                given = _given(graph, arrays_in(factor.term), factor.owner)
                return ImpossibleEvidence(f"{graph.describe(factor, place)} is impossible{given}", factor.span)
    return ImpossibleEvidence(f"every case is impossible{_given(graph, list(graph.offsets), None)}")


def _given(graph: FactorGraph, arrays: list[Array], owner: Variable | None) -> str:
    names = [array.name for array in arrays if array in graph.offsets and not graph.store.hidden(array).all()]
    names += [factor.name for factor in graph.factors if factor.name and owner is None]
    names = [f"`{name}`" for name in dict.fromkeys(names) if not owner or name != owner.name]
    return f", given the evidence on {listing(names)}" if names else ""
