"""Naming a small part of impossible evidence that is already impossible."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ppl.compiler.program import Factor
from ppl.errors import ImpossibleEvidence, Intractable, listing
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.labels import show_label, show_number
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.networks.grounding import Network, network_of
from ppl.networks.structure import NO_CHILD, UNKNOWN, Potentials, Structure, joined

# In nanoseconds, as planned. Past it, whatever has not been ruled out is named.
_BUDGET, _LEAST_COST = 5e9, 2e6
_MOST_LISTED_CASES = 1 << 20
_MOST_NAMED = 12


def impossible(graph: FactorGraph) -> ImpossibleEvidence:
    """For a graph of finite unknowns whose total is 0."""
    try:
        network = network_of(graph)
    except Intractable:
        return ImpossibleEvidence("the evidence is impossible")
    observed, carriers = np.flatnonzero(network.evidence != UNKNOWN), _carriers(graph, network)
    test = _Test(network, observed, carriers)
    items = np.array(_shrink(test.is_impossible, [], list(range(observed.size + carriers.size))), dtype=np.int64)
    elements, rules = [observed[items[items < observed.size]]], []
    for table in carriers[items[items >= observed.size] - observed.size].tolist():
        factor, instance = network.origin(table)
        if not factor.owner:
            rules.append((factor, instance))
        if not (network.is_open and factor.owner) and not factor.table:
            elements.append(_observed_by(graph, factor, instance)[1])
    return _error(graph, np.unique(joined(elements)).tolist(), rules)


def ruled_out(graph: FactorGraph, factor: Factor, instance: int) -> ImpossibleEvidence:
    """For one instance of a factor that is 0 in every case. It names the evidence that the instance reads."""
    message = f"{graph.describe(factor, instance)} is impossible, whatever the unknowns are"
    elements = np.unique(_observed_by(graph, factor, instance)[1]).tolist()
    if not 1 < len(elements) <= _MOST_NAMED:
        return ImpossibleEvidence(message, factor.span)
    together = _error(graph, elements, [])
    error = ImpossibleEvidence(f"{message}: {together.message}", factor.span)
    error.conflict = together.conflict
    return error


def _observed_by(graph: FactorGraph, factor: Factor, instance: int | None = None) -> tuple[Numbers, Numbers]:
    """Instances beside the observed elements that they read."""
    points = graph.store.instances(factor.axes)
    points = points if instance is None else points.select(slice(instance, instance + 1))

    def is_observed(array: Array) -> Numbers:
        return ~graph.store.hidden(array)

    places, elements = graph.scope(factor.term, points, is_observed)
    return points.indices[INSTANCE][places], elements


def _carriers(graph: FactorGraph, network: Network) -> Numbers:
    """The tables that are constraints or have evidence worked into them, if they rule anything out."""
    structure, potentials = network.structure, network.potentials()
    carries = structure.child == NO_CHILD
    for number, factor in enumerate(() if network.is_open else network.factors):
        if factor.owner and not factor.table:
            own = np.flatnonzero(network.factor_numbers == number)
            carries[own] |= np.isin(network.instances[own], _observed_by(graph, factor)[0])
    zeros = np.append(0, np.cumsum(potentials.logs == -np.inf))
    has_zero = zeros[potentials.offsets + structure.cells] > zeros[potentials.offsets]
    return np.flatnonzero(carries & has_zero & (network.instances >= 0))


class _Test:
    """Items number the observed variables, and then the carriers."""

    def __init__(self, network: Network, observed: Numbers, carriers: Numbers) -> None:
        self.network, self.observed, self.carriers, self.left = network, observed, carriers, _BUDGET

    def is_impossible(self, items: list[int]) -> bool:
        """False also if that is too costly to tell."""
        if self.left < 0:
            return False
        network, is_in = self.network, np.zeros(self.observed.size + self.carriers.size, dtype=bool)
        is_in[items] = True
        evidence, kept = network.evidence.copy(), np.ones(network.structure.tables, dtype=bool)
        evidence[self.observed[~is_in[: self.observed.size]]] = UNKNOWN
        kept[self.carriers] = is_in[self.observed.size :]
        structure, potentials = network.structure.select(kept), network.potentials().select(kept)
        self.left -= _LEAST_COST + 100 * structure.members.size
        if np.log2(structure.sizes).sum() <= np.log2(_MOST_LISTED_CASES) and structure.tables < 1000:
            return not _support(structure, potentials, evidence).any()
        from ppl.backends.trees.planning import Asked, tree_for
        from ppl.backends.trees.running import Run

        try:
            tree = tree_for(structure, evidence, Asked(structure))
        except Intractable:
            self.left -= _BUDGET / 10
            return False
        self.left -= 2 * tree.cost
        return Run(tree, potentials, evidence).log_total == -math.inf


def _support(structure: Structure, potentials: Potentials, evidence: Numbers) -> Numbers:
    """Which cases are possible. A small model is spared the loading of a kernel."""
    free = np.flatnonzero((evidence == UNKNOWN) & (structure.sizes > 1))
    values = [*np.maximum(evidence, 0)]
    for variable, grid in zip(free, np.ix_(*map(np.arange, structure.sizes[free]))):
        values[variable] = grid
    possible = np.ones((), dtype=bool)
    for table in range(structure.tables):
        cell = 0
        for variable in structure.scope(table):
            cell = cell * structure.sizes[variable] + values[variable]
        possible = possible & (potentials.logs[potentials.offsets[table] + cell] > -np.inf)
    return possible


def _shrink(is_impossible: Callable[[list[int]], bool], kept: list[int], items: list[int]) -> list[int]:
    """Some of `items` that are impossible with `kept`, as all of them are, and of which none can be spared."""
    if len(items) < 2:
        return [] if items and is_impossible(kept) else items
    front, back = items[: len(items) // 2], items[len(items) // 2 :]
    for half in (front, back):
        if is_impossible(kept + half):
            return _shrink(is_impossible, kept, half)
    front = _shrink(is_impossible, kept + back, front)
    return front + _shrink(is_impossible, kept + front, back)


def _error(graph: FactorGraph, elements: list[int], rules: list[tuple[Factor, int]]) -> ImpossibleEvidence:
    store, parts, conflict = graph.store, [], []
    for element in elements:
        node = graph.program.nodes[int(graph.node_numbers(np.array(element)))]
        address, name = element - graph.offsets[node.stored], graph.element_name(element)
        value = store.values(node.stored)[address]
        shown = show_label(store.members(node.domain)[int(value)]) if node.domain else show_number(value)
        parts.append(f"`do({name} = {shown})`" if store.forced(node.stored)[address] else f"`{name} = {shown}`")
        conflict.append(name)
    for factor, instance in rules:
        described = graph.describe(factor, instance)
        parts.append(f"the evidence on {described}" if factor.name else described)
        conflict += [described.strip("`")] * bool(factor.name)
    parts, span = list(dict.fromkeys(parts)), rules[0][0].span if rules else None
    if len(parts) < 2:
        error = ImpossibleEvidence(f"{parts[0] if parts else 'every case'} is impossible", span)
    else:
        error = ImpossibleEvidence(f"{listing(parts[:-1], _MOST_NAMED)} and {parts[-1]} are impossible together", span)
    error.conflict = conflict
    return error
