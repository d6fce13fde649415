"""What becomes of each unknown in the search for a mode, and the search over starts and finite cases."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from ppl.backends.finite import maximised
from ppl.backends.mcmc.hamiltonian.summing import Summed, summed_out
from ppl.backends.mcmc.paths.embedding import hidden_chains
from ppl.backends.modes.climbing import Point
from ppl.backends.modes.concavity import is_concave
from ppl.backends.modes.search import Search
from ppl.backends.modes.surface import Compiled, Surface
from ppl.backends.protocol import Maximum, Plan, Refusal, Request
from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.distributions.family import NEARLY_ONE, TINY
from ppl.errors import Intractable, counted, listing
from ppl.factors.barren import without_barren
from ppl.factors.graph import FactorGraph
from ppl.ir.terms import reduce

_STARTS, _STARTS_WITH_CHOICES, _STARTS_PER_CASE, _MOST_CASES = 8, 32, 2, 512
_FEW_CASES, _EVALUATIONS = 16, 10_000


def plan_mode(graph: FactorGraph, request: Request) -> Plan | Refusal:
    wanted = maximised(graph, request)
    if others := frozenset(graph.latents).difference(wanted):
        graph = without_barren(graph, others)
    nodes, finite = ([node for node in graph.latents if node.is_continuous == kind] for kind in (True, False))
    for node in graph.latents:
        if node.is_continuous and node not in wanted:
            return Refusal(f"it cannot integrate {node} out; add it to `targets`", node.span)
        if not node.is_continuous and not graph.is_finite(node):
            cure = "; if it is only a gap, name the other unknowns in `targets`" * (node in wanted)
            return Refusal(f"{node} is a count with no greatest value{cure}", node.span)
        if node.is_continuous and node.law and node.law.is_censored:
            return Refusal(f"{node} is censored but not observed", node.span)
    if not nodes:
        return Refusal("no unknown that matters is continuous")
    summed, tried, tied = [], [], []
    for node in finite:
        found = None if node in wanted and _cases(graph, [node]) <= _FEW_CASES else summed_out(graph, node)
        if found:
            summed.append(_at_best(found) if node in wanted else found)
        elif node not in wanted:
            tied.append(node)
        else:
            tried.append(node)
    chains = hidden_chains(graph, tied)
    if tied and chains is None:
        return Refusal(f"it cannot sum {tied[0]} out one element at a time, or along a chain", tied[0].span)
    if (cases := _cases(graph, tried)) > _MOST_CASES:
        return Refusal(f"{listing(tried)} must be tried case by case, and there are over {_MOST_CASES} cases")
    lines = [f"{listing(nodes, 20)}: climbed to the highest summit found from several starts"]
    lines += [f"{each.node}: {'at its best' if each.node in wanted else 'summed out'} at each point" for each in summed]
    lines += [f"{listing(tied)}: summed out along the chain"] if tied else []
    lines += [f"{listing(tried)}: each of {counted(int(cases), 'case')} is tried"] if tried else []

    def run() -> Maximum:
        compiled = graph.remember(("mode", *wanted), lambda: Compiled(graph, nodes, summed, chains))
        with np.errstate(all="ignore"):
            surface, rng = Surface(graph, compiled), np.random.default_rng(request.seed or 0)
            return _maximum(surface, summed, wanted, _highest(surface, summed, tried, rng))

    return Plan(run, _EVALUATIONS * cases * graph.tabulation_cost, lambda: lines)


def _cases(graph: FactorGraph, nodes: list[Variable]) -> float:
    with np.errstate(over="ignore"):
        return float(graph.value_ranges(graph.unknown_elements(nodes))[1].prod())


def _at_best(summed: Summed) -> Summed:
    over, size, term = summed.by_value.over, summed.by_value.size, summed.by_value.term
    best = reduce("greatest", over, size, term)
    return summed._replace(piece=summed.piece._replace(term=best))


def _in_each_case(graph: FactorGraph, tried: list[Variable], start: Batch) -> Iterator[Batch]:
    places = [(node.stored, at) for node in tried for at in np.flatnonzero(graph.unknown(node.stored))]
    limits = (graph.store.limits(array) for array, _ in places)
    for case in product(*(range(int(low), int(high) + 1) for low, high in limits)):
        values = {array: found.copy() for array, found in start.values.items()}
        for (array, at), value in zip(places, case):
            values[array][at] = value
        yield Batch(graph.store, 1, values)


def _log_joint(surface: Surface, summed: Sequence[Summed], batch: Batch) -> float:
    graph, chains = surface.graph, surface.chains
    taken = {*(factor for each in summed for factor in each.factors), *(chains.factors if chains else ())}
    total = sum(graph.log_densities(factor, batch).sum() for factor in graph.factors if factor not in taken)
    total += sum(batch.table(each.piece.term, each.piece.points).sum() for each in summed) + surface.chain_total(batch)
    return -math.inf if math.isnan(total) else float(total)


def _highest(surface: Surface, summed: list[Summed], tried: list[Variable], rng: np.random.Generator) -> Batch:
    graph, search, best = surface.graph, Search(surface, rng), -math.inf
    is_plain = all(node.is_continuous for node in graph.latents) and not surface.is_bounded.any()
    if is_plain and is_concave(graph, arrays := {node.stored for node in graph.latents}):
        # The elements that are observed or forced have no coordinates, so they must be loaded.
        known = {array: np.nan_to_num(graph.store.values(array))[:, None] for array in arrays}
        surface.load(Batch(graph.store, 1, known))
        if only := search.only_summit():
            return surface.batch(only.q)
    winner: tuple[Batch, Point] | None = None
    count = (
        _STARTS_PER_CASE
        if _cases(graph, tried) > _FEW_CASES
        else _STARTS_WITH_CHOICES
        if summed or surface.chains
        else _STARTS
    )
    for start in surface.starts(count, rng):
        q = surface.load(Batch(graph.store, 1, dict(start.values)))
        for case in _in_each_case(graph, tried, start):
            surface.load(case)
            if (point := surface.at(q)).height > -math.inf:
                point = search.summit(point, winner[1] if winner and not tried else None)
                # The surface leaves out the factors that read no continuous unknown.
                height = _log_joint(surface, summed, surface.batch(point.q)) if tried else point.height
                if height > best:
                    best, winner = height, (case, point)
    if winner is None:
        raise _no_start()
    surface.load(winner[0])
    return _on_boundaries(surface, summed, surface.batch(search.mode(winner[1]).q))


def _maximum(surface: Surface, summed: list[Summed], wanted: list[Variable], batch: Batch) -> Maximum:
    graph, log_joint = surface.graph, _log_joint(surface, summed, batch)
    if log_joint == -math.inf:
        raise _no_start()
    for each in summed:
        if each.node in wanted:
            array, (low, high) = each.node.stored, graph.store.limits(each.node.stored)
            points, values = each.piece.points, np.arange(int(high - low) + 1)
            cases = points.select(np.arange(len(points)).repeat(values.size))
            logs = batch.table(each.by_value.term, cases.with_index(each.by_value.over, np.tile(values, len(points))))
            batch.values[array][:, 0] = low + logs.reshape(len(points), -1).argmax(axis=1)
    found = {node.stored: batch.table(node.value.term, graph.store.instances(node.axes))[:, 0] + 0.0 for node in wanted}
    return Maximum(graph, found, log_joint, exact=False)


def _no_start() -> Intractable:
    return Intractable("no possible starting point was found", help="the evidence may be impossible")


def _on_boundaries(surface: Surface, summed: Sequence[Summed], batch: Batch) -> Batch:
    """Generated code keeps a hair inside 0 and 1."""
    values = {
        array: np.where(found == TINY, 0, np.where(found == NEARLY_ONE, 1, found))
        for array, found in batch.values.items()
    }
    if all(np.array_equal(values[array], found, equal_nan=True) for array, found in batch.values.items()):
        return batch
    rounded = Batch(batch.store, 1, values)
    return rounded if abs(_log_joint(surface, summed, rounded) - _log_joint(surface, summed, batch)) < 1e-9 else batch
