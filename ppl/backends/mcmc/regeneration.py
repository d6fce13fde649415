"""Moves for a finite unknown that is tied to continuous or unbounded ones, which no block can hold.

A switch can seldom change while the values that it governs stay put, so they are redrawn along with it.
"""

from __future__ import annotations

import numpy as np

from ppl.backends.mcmc.ground import Ground
from ppl.backends.mcmc.kernels import frame, joint
from ppl.backends.mcmc.state import Layout
from ppl.backends.mcmc.steps import Field, Step
from ppl.compiler.program import Variable
from ppl.distributions.laws import Censored
from ppl.errors import listing
from ppl.factors.barren import sums_to_one
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import load, substitute
from ppl.native.statements import OUT, UNIT, Function

# Redrawing more children than this at once would almost never be accepted.
_MOST_CHILDREN = 12
_ONE_IN = 8
_WORK_PER_DRAW = 200


def mixed_ties(graph: FactorGraph) -> list[tuple[Variable, Variable]]:
    """Each unknown parent and child of which exactly one is finite."""
    return graph.remember("mixed ties", lambda: _mixed_ties(graph))


def _mixed_ties(graph: FactorGraph) -> list[tuple[Variable, Variable]]:
    latents = {node.stored: node for node in graph.latents}
    pairs = (
        (latents.get(array), child) for child in latents.values() for array in graph.program.parents_of(child.stored)
    )
    return [(parent, child) for parent, child in pairs if parent and graph.is_finite(parent) != graph.is_finite(child)]


def _can_redraw(graph: FactorGraph, node: Variable) -> bool:
    if node.law is None or node.is_vector or any(isinstance(part, Censored) for part in node.law.parts()):
        return False
    is_recursive = any(node.stored in group for group in graph.program.recursive_groups)
    return (
        not is_recursive and not graph.sources(graph.program.factor_of[node.stored].term) and sums_to_one(graph, node)
    )


def _own_instances(ground: Ground, node: Variable) -> tuple[Numbers, Numbers]:
    """The node's unknowns, numbered as in `ground`, and the instance of each one's own density there, or -1."""
    graph, done = ground.graph, 0
    elements, own = graph.unknown_elements([node]), graph.program.factor_of[node.stored]
    instances = np.full(graph.store.count(node.axes), -1)
    for factor, places in ground.factors:
        if factor is own:
            instances[graph.instances(factor).indices[INSTANCE][places]] = done + np.arange(places.size)
        done += places.size
    return ground.elements.searchsorted(elements), instances[elements - graph.offsets[node.stored]]


def _log_cdf(graph: FactorGraph, layout: Layout, node: Variable) -> Function:
    """Of the element whose address is the unit, at the value in `out`."""
    assert node.law is not None
    indices = graph.store.instances(node.axes).indices
    positions = {axis.over: load(layout.supply(indices[axis.over]), UNIT) for axis in node.axes}
    x = (
        node.domain.first + load(OUT)
        if node.domain and node.domain.first is not None and not node.law.domain
        else load(OUT)
    )
    return Function((), substitute(node.law.log_tail(x, upper=False), positions))


def plan_regeneration(graph: FactorGraph, layout: Layout) -> list[Step]:
    ties = [
        (parent, child)
        for parent, child in mixed_ties(graph)
        if _can_redraw(graph, child)
        and not parent.is_vector
        and (graph.is_finite(parent) or _can_redraw(graph, parent))
    ]
    if not ties:
        return []
    nodes = [node for node in graph.latents if any(node in tie for tie in ties)]
    ground = Ground(graph, layout, nodes)
    is_hard = ground.may_be_zero()
    node_of = [graph.program.nodes[number] for number in graph.node_numbers(ground.elements)]
    owns = np.full(ground.elements.size, -1)
    children: dict[int, list[int]] = {}
    drawn = [
        node
        for node in nodes
        if any(node is child or (node is parent and not graph.is_finite(node)) for parent, child in ties)
    ]
    for node in drawn:
        unknowns, instances = _own_instances(ground, node)
        owns[unknowns] = instances
        # A finite child follows a continuous parent well enough by itself, unless zeros bind them.
        matters = (instances >= 0) & (is_hard[instances] | (not graph.is_finite(node)))
        for unknown, instance in zip(unknowns[matters].tolist(), instances[matters].tolist()):
            for parent in ground.scopes[ground.scope_starts[instance] : ground.scope_starts[instance + 1]].tolist():
                if (node_of[parent], node) in ties:
                    children.setdefault(parent, []).append(unknown)
    groups = [[root, *below] for root, below in children.items() if len(below) <= _MOST_CHILDREN]
    if not groups:
        return []
    members = np.concatenate(groups)
    kinds = np.array([drawn.index(node_of[member]) if node_of[member] in drawn else -1 for member in members])
    starts = np.cumsum([0, *map(len, groups)])
    kinds[starts[:-1][ground.values[members[starts[:-1]]] > 0]] = -1
    addresses = ground.addresses[members] - [layout.offsets[node_of[member].stored] for member in members]
    functions = [_log_cdf(graph, layout, node) for node in drawn]
    plan: list[Field] = [starts, members, kinds, functions, addresses, owns[members]]
    fields: dict[int, Field] = {frame.EXTRA: ground.record(), frame.SECOND_EXTRA: plan, frame.SELDOM: _ONE_IN}
    roots = listing(dict.fromkeys(node_of[group[0]] for group in groups))
    description = f"{roots}: also redrawn with its unknown children, in one sweep of {_ONE_IN}"
    work = (
        (_WORK_PER_DRAW * members.size + 2 * np.bincount(ground.scopes, minlength=owns.size)[members].sum())
        / len(groups)
        / _ONE_IN
    )
    return [Step(description, joint.regenerate, len(groups), fields, scratch=3 * _MOST_CHILDREN + 8, work=float(work))]
