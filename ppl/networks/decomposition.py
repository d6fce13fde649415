"""Factors of many unknowns as several small ones."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.compiler.program import Factor
from ppl.errors import Intractable
from ppl.factors.barren import sums_to_one
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import factor_layouts
from ppl.ir.arrays import Axis, Domain
from ppl.ir.evaluate import Points
from ppl.ir.formulas import log, require
from ppl.ir.operations import OPERATIONS, Numbers
from ppl.ir.reads import INSTANCE, reads_of
from ppl.ir.terms import FALSE, ZERO, Term, apply, choose, index, substitute, subterms
from ppl.networks.circuit import Circuit, Signal, is_count
from ppl.networks.structure import NO_CHILD, Potentials, Sheaf

# Tables are left whole up to these sizes: of a few instances, and of however many.
_FEW_CELLS, _FEW_INSTANCES, _MANY_CELLS = 256, 2000, 1 << 16
# A product of up to this many values needs no coins, which would make its most probable case costly to find.
_FEW_VALUES = 8


def pieces_of(factor: Factor) -> list[Factor]:
    """Factors whose product it is. A sum over a domain in its log becomes one more axis."""
    if factor.owner or factor.table:
        return [factor]
    if "pieces" not in factor.memo:
        reads = reads_of(factor.term)
        is_wide = len(reads) > 3 or any(read.loops for read in reads)
        found = list(_summands(factor.term)) if is_wide else []
        pieces = [replace(factor, axes=factor.axes + axes, term=apply("real", term), memo={}) for axes, term in found]
        factor.memo["pieces"] = pieces or [factor]
    result: list[Factor] = factor.memo["pieces"]
    return result


def _summands(term: Term) -> Iterator[tuple[tuple[Axis, ...], Term]]:
    op, (first, second, third) = term.op if term.is_random else "", (*term.args, ZERO, ZERO, ZERO)[:3]
    if op in ("add", "sub", "neg", "real"):
        yield from ((axes, -part if op == "neg" else part) for axes, part in _summands(first))
        yield from ((axes, -part if op == "sub" else part) for axes, part in _summands(second) if len(term.args) > 1)
    elif op == "sum" and not first.is_random:
        axis = Axis(index(term.value.value), Domain(first, ZERO))
        yield from (((axis, *axes), part) for axes, part in _summands(substitute(second, {term.value: axis.over})))
    elif (
        op in ("mul", "weigh", "div")
        and _is_finite(second)
        and _has_sum(first)
        and not (op == "div" and second.is_random)
    ):
        yield from (
            (axes + more, piece) for axes, part in _summands(first) for more, piece in _scaled(op, part, second)
        )
    elif op in ("mul", "weigh"):
        yield from _scaled(op, first, second)
    elif op == "if" and (_has_sum(second) or _has_sum(third)):
        yield from ((axes, choose(first, part, 0)) for axes, part in _summands(second))
        yield from ((axes, choose(first, 0, part)) for axes, part in _summands(third))
    elif op == "require" and first.op == "if" and first.args[2] is FALSE:
        yield from _summands(require(first.args[0]) + choose(first.args[0], require(first.args[1]), 0))
    elif op == "require" and (count := _never(first)) is not None:
        yield from ((axes, require(part.equals(0))) for axes, part in _summands(count))
    else:
        yield (), term


def _scaled(op: str, scale: Term, term: Term) -> Iterator[tuple[tuple[Axis, ...], Term]]:
    splits = op != "div" and _is_finite(scale) and _has_sum(term)
    yield from ((axes, apply(op, scale, part)) for axes, part in (_summands(term) if splits else [((), term)]))


def _has_sum(term: Term) -> bool:
    """Whether splitting it may narrow it."""
    reads = reads_of(term)
    return len(reads) > 2 or any(read.loops for read in reads)


def _is_finite(term: Term) -> bool:
    """Multiplying out is sound only where nothing is impossible."""
    return not any(
        part.op in ("log", "log1m", "log1p", "require")
        or part is require(FALSE)
        or (part.op == "div" and part.args[1].is_random)
        for part in subterms(term)
    )


def _never(condition: Term) -> Term | None:
    """The count that `condition` says is 0, as `all` and `not any` do."""
    if condition.op == "not" and condition.args[0].op == "lt" and condition.args[0].args[0] is ZERO:
        count = condition.args[0].args[1]
    elif condition.op == "eq" and condition.args[1] is ZERO:
        count = condition.args[0]
    else:
        return None
    return count if count.op == "sum" and count.args[1].op == "int" and is_count(count.args[1]) else None


class Decomposed(NamedTuple):
    sheaf: Sheaf
    potentials: Potentials
    cells: float


def decomposed(graph: FactorGraph, factor: Factor) -> Decomposed | None:
    """None if its tables are better left whole, or must be."""

    def work() -> Decomposed | None:
        layouts = factor_layouts(graph, factor)
        count = sum(len(layout.places) for layout in layouts)
        widest = max(
            (layout for layout in layouts if len(layout.shape) > 3), key=lambda layout: layout.cells, default=None
        )
        if widest is None or widest.cells <= (_FEW_CELLS if count <= _FEW_INSTANCES else _MANY_CELLS):
            return None
        points = graph.instances(factor)
        try:
            if _through_circuit(graph, factor, points.select(widest.places[:1])).cells > widest.cells / 2:
                return None
            return _through_circuit(graph, factor, points)
        except Intractable:
            return None

    return graph.remember(("decomposed", factor), work)


def own_elements(graph: FactorGraph, factor: Factor, instances: Numbers) -> Numbers:
    """For each of these instances, the unknown that it is the distribution of, or NO_CHILD."""
    node = factor.owner
    if node and not node.is_vector and graph.is_finite(node):
        is_own = graph.unknown(node.stored)[instances]
        if is_own.any() and sums_to_one(graph, node):
            return np.where(is_own, graph.offsets[node.stored] + instances, NO_CHILD)
    return np.full(len(instances), NO_CHILD)


def _through_circuit(graph: FactorGraph, factor: Factor, points: Points) -> Decomposed:
    instances = points.indices[INSTANCE]
    own = own_elements(graph, factor, instances)
    circuit, signals = _densities(graph, factor.term, points, own[own >= 0].tolist())
    children = [child if child in signal.scope else NO_CHILD for child, signal in zip(own.tolist(), signals)]
    sheaf, potentials = circuit.sheaf(list(zip(signals, children, instances.tolist())))
    return Decomposed(sheaf._replace(has_coins=circuit.has_coins), potentials, circuit.cells)


def _densities(graph: FactorGraph, term: Term, points: Points, own: list[int]) -> tuple[Circuit, list[Signal]]:
    """An event's density is linear in its chance, so whatever averages to that chance may stand for it."""
    circuit = Circuit(graph, own)
    estimates = {chance: _estimate(circuit, chance, points) for chance in _chances(term)}
    circuit.known.update(estimates)
    signals = circuit.signals(term, points)
    # An estimate may be no probability, though its average is: as in twice a product that is always under a half.
    if circuit.has_coins and any(np.isnan(circuit.tables[table]).any() for table in {each.table for each in signals}):
        circuit = Circuit(graph, own)
        signals = circuit.signals(term, points)
    return circuit, signals


def _chances(term: Term) -> list[Term]:
    """If `term` is the density of an event: the wide chances in its branches, unless something else reads them."""
    parts = dict.fromkeys(subterms(term, lambda part: part.op == "if"))
    opposed = (part.args[0] for part in parts if part.op == "log1m" and log(part.args[0]) in parts)
    chances = dict.fromkeys(filter(_has_sum, opposed))
    logs = {part for part in parts if part.op in ("log", "log1m") and part.args[0] in chances}
    others = (part for part in parts if part.op != "if" and part not in logs)
    return [] if any(inner in chances for part in others for inner in subterms(part)) else list(chances)


def _estimate(circuit: Circuit, term: Term, points: Points) -> list[Signal]:
    """Signals that average to `term`. A product is the chance that a coin for each of its factors comes up."""
    if term.op == "prod" and term.is_random:
        return circuit.fold(term, points, each=circuit.coin)
    if term.op not in ("mul", "add", "sub", "neg") or not _has_sum(term):
        return circuit.signals(term, points)

    def join(*sides: Signal) -> Signal:
        counts = [np.unique(circuit.tables[side.table]).size for side in sides]
        if term.op == "mul" and min(counts) > 1 and math.prod(counts) > _FEW_VALUES:
            sides = tuple(map(circuit.coin, sides))
        return circuit.combine(term.op, OPERATIONS[term.op], *sides)

    return list(map(join, *(_estimate(circuit, side, points) for side in term.args)))
