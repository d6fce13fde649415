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

# A parent and a child.
Tie = tuple[Variable, Variable]


def mixed_ties(graph: FactorGraph) -> list[Tie]:
    """Each unknown parent and child of which exactly one is finite."""
    return graph.remember("mixed ties", lambda: _mixed_ties(graph))


def _mixed_ties(graph: FactorGraph) -> list[Tie]:
    latents = {node.stored: node for node in graph.latents}
    pairs = (
        (latents.get(array), child) for child in latents.values() for array in graph.program.parents_of(child.stored)
    )
    return [(parent, child) for parent, child in pairs if parent and graph.is_finite(parent) != graph.is_finite(child)]


def _can_redraw(graph: FactorGraph, node: Variable) -> bool:
    if node.law is None or node.is_vector or node.law.is_censored:
        return False
    is_recursive = node.stored in graph.program.recursive_arrays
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


def _groups(ground: Ground, ties: list[Tie], node_of: list[Variable], owns: Numbers) -> list[list[int]]:
    """Each unknown that governs a few others across a tie, followed by them, parents first."""
    is_hard, children = ground.may_be_zero(), dict[int, list[int]]()
    for node in ground.graph.latents:
        unknowns = ground.elements.searchsorted(ground.graph.unknown_elements([node] if node in ground.nodes else []))
        # A finite child follows a continuous parent well enough by itself, unless zeros bind them.
        matters = (owns[unknowns] >= 0) & (is_hard[owns[unknowns]] | (not ground.graph.is_finite(node)))
        for unknown in unknowns[matters].tolist():
            start, stop = ground.scope_starts[owns[unknown] : owns[unknown] + 2]
            for parent in ground.scopes[start:stop].tolist():
                if (node_of[parent], node) in ties:
                    children.setdefault(parent, []).append(unknown)
    return [[root, *below] for root, below in children.items() if len(below) <= _MOST_CHILDREN]


def plan_regeneration(graph: FactorGraph, layout: Layout) -> list[Step]:
    ties = [
        (parent, child)
        for parent, child in mixed_ties(graph)
        if _can_redraw(graph, child)
        and (not parent.is_vector if graph.is_finite(parent) else _can_redraw(graph, parent))
    ]
    if not ties:
        return []
    ground = Ground(graph, layout, list(dict.fromkeys(node for tie in ties for node in tie)))
    node_of = [graph.program.nodes[number] for number in graph.node_numbers(ground.elements)]
    drawn = [node for node in ground.nodes if not graph.is_finite(node) or any(node is child for _, child in ties)]
    owns = np.full(ground.elements.size, -1)
    for node in drawn:
        unknowns, instances = _own_instances(ground, node)
        owns[unknowns] = instances
    groups = _groups(ground, ties, node_of, owns)
    if not groups:
        return []
    members, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
    is_even = np.isin(np.arange(members.size), starts) & (ground.values[members] > 0)
    kinds = np.array([-1 if even else drawn.index(node_of[member]) for member, even in zip(members, is_even)])
    units = ground.addresses[members] - [layout.offsets[node_of[member].stored] for member in members]
    plan: list[Field] = [
        starts,
        members,
        kinds,
        [_log_cdf(graph, layout, node) for node in drawn],
        units,
        owns[members],
    ]
    fields: dict[int, Field] = {frame.EXTRA: ground.record(), frame.SECOND_EXTRA: plan, frame.SELDOM: _ONE_IN}
    roots = listing(dict.fromkeys(node_of[group[0]] for group in groups))
    description = f"{roots}: also redrawn with its unknown children, in one sweep of {_ONE_IN}"
    visits = 2 * np.bincount(ground.scopes, minlength=owns.size)[members].sum()
    work = float(_WORK_PER_DRAW * members.size + visits) / len(groups) / _ONE_IN
    return [Step(description, joint.regenerate, len(groups), fields, scratch=3 * _MOST_CHILDREN + 8, work=work)]
