"""Each factor as a sum over the cases of the hidden elements that it reads, weighted by an exact answer.

A finite element's cases are its values. Gaussian ones have two points along each axis of their spread, over which the
mean of a quadratic is exact.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ppl.backends.mcmc.flattening import Flat
from ppl.backends.mcmc.state import Room
from ppl.compiler.program import Factor, Variable
from ppl.errors import Intractable
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import MOST_CELLS, lay_out
from ppl.ir.arrays import Array, Loop, constant_array
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import ONE, Term, cast, choose, const, index, load, rewrite, total
from ppl.native.rooms import Weighted

_CASE, _ROW = index("case"), index("row")


class Beliefs(Protocol):
    """About rows of hidden elements. It needs only the method that suits their kind."""

    def joints(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers: ...

    def moments(self, scope: Numbers) -> tuple[Numbers, Numbers]: ...


class Enumerated(NamedTuple):
    """Some of a factor's instances. `cells` holds the weights of their cases, or with no `shape` the values."""

    weighted: Weighted
    scope: Numbers
    shape: tuple[int, ...] | None
    cells: Array | None

    def found(self, beliefs: Beliefs) -> Numbers:
        """What `cells` should hold."""
        if self.shape is not None:
            return np.ravel(beliefs.joints(self.scope, self.shape).reshape(len(self.scope), -1).T)
        means, covariances = beliefs.moments(self.scope)
        steps = _roots(covariances).transpose(2, 1, 0) * math.sqrt(self.scope.shape[1])
        return np.concatenate([means.T + steps, means.T - steps]).ravel()


def _roots(covariances: Numbers) -> Numbers:
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariances)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0))[:, None, :])


def enumerated(
    graph: FactorGraph, room: Room, factor: Factor, hidden: Sequence[Variable], row_weight: Term = ONE
) -> Iterator[Enumerated]:
    points, arrays = graph.instances(factor), {node.stored for node in hidden}
    if not arrays.isdisjoint(graph.sources(factor.term)):
        raise Intractable("a matrix function, or a `let` that refers to itself, reads a hidden node", factor.span)

    def among(array: Array) -> Numbers:
        return graph.unknown(array) & (array in arrays)

    groups: list[tuple[Any, Numbers, tuple[int, ...] | None, Any]] = []
    if arrays.isdisjoint(factor.term.arrays):
        groups = [(slice(None), np.zeros((len(points), 0), dtype=np.int64), (), ())] * bool(len(points))
    elif all(map(graph.is_finite, hidden)):
        groups = [
            (each.places, each.scope, each.shape, each.lows) for each in lay_out(graph, factor.term, points, among)
        ]
    else:
        places, elements = graph.scope(factor.term, points, among)
        widths = np.bincount(places, minlength=len(points))
        for width in np.unique(widths).tolist():
            chosen = np.flatnonzero(widths == width)
            groups.append((chosen, elements[widths[places] == width].reshape(chosen.size, width), None, ()))
    for chosen, scope, shape, lows in groups:
        yield _enumerated(graph, room, factor.term, row_weight, points.select(chosen), arrays, scope, shape, lows)


def _enumerated(
    graph: FactorGraph,
    room: Room,
    term: Term,
    weight: Term,
    points: Points,
    arrays: set[Array],
    scope: Numbers,
    shape: tuple[int, ...] | None,
    lows: Numbers,
) -> Enumerated:
    count, width = scope.shape
    cases = 2 * width if shape is None else math.prod(shape)
    if (size := cases * count * (width if shape is None else 1)) > MOST_CELLS:
        raise Intractable(f"one factor has {size:.3g} cases of its hidden nodes; the limit is {MOST_CELLS:,}")
    columns, cells = {index("element"): column for column in scope.T}, room.array("cases", size) if width else None
    values = constant_array(np.indices(shape).reshape(width, -1).T + lows) if width and shape else None

    def in_case(part: Term) -> Term | None:
        if cells is None or part.op != "load" or part.value not in arrays:
            return None
        address = rewrite(part.args[0], in_case)
        element = graph.offsets[part.value] + address
        slot = total(choose(element.equals(column), at, 0) for at, column in enumerate(columns))
        is_hidden = total(element.equals(column) for column in columns) > 0
        cell = _CASE * width + slot
        found = load(values, cell) if values else load(cells, cell * count + _ROW)
        return choose(is_hidden, cast(found, part.kind), load(part.value, address))

    flat = Flat(room.layout, Points(points.read, {**points.indices, **columns, _ROW: np.arange(count)}, (count,)))
    loops = (Loop(_CASE, const(cases)),) * bool(width)
    term, weight = flat(rewrite(term, in_case), loops), flat(weight)
    if cells is not None:
        weight *= 1 / cases if shape is None else load(cells, _CASE * count + flat.turn)
    weighted = Weighted(
        term, cast(weight, "real"), loops, Loop(flat.turn, room.layout.number(count)), flat.is_wide([term])
    )
    return Enumerated(weighted, scope, shape, cells)
