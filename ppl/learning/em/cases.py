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


class Mixture(NamedTuple):
    """For each row and each case of its finite elements: the chance, and the moments of its Gaussian ones."""

    chances: Numbers
    means: Numbers
    covariances: Numbers


class Beliefs(Protocol):
    """About rows of hidden elements. It needs only the method that suits their kind."""

    def joints(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers: ...

    def moments(self, scope: Numbers) -> tuple[Numbers, Numbers]: ...

    def mixture(self, finite: Numbers, shape: tuple[int, ...], gaussian: Numbers) -> Mixture: ...


class Enumerated(NamedTuple):
    """Some of a factor's instances. `cells` holds the weights of their cases, or with no `shape` the values.

    If `shape` covers only the first columns of `scope`, the others are Gaussian, and `cells` holds values and weights.
    """

    weighted: Weighted
    scope: Numbers
    shape: tuple[int, ...] | None
    cells: Array | None

    def found(self, beliefs: Beliefs) -> Numbers:
        """What `cells` should hold."""
        if self.shape is not None and len(self.shape) < self.scope.shape[1]:
            return _mixed_cells(beliefs, self.scope, self.shape)
        if self.shape is not None:
            return np.ravel(beliefs.joints(self.scope, self.shape).reshape(len(self.scope), -1).T)
        means, covariances = beliefs.moments(self.scope)
        steps = _roots(covariances).transpose(2, 1, 0) * math.sqrt(self.scope.shape[1])
        return np.concatenate([means.T + steps, means.T - steps]).ravel()


def _mixed_cells(beliefs: Beliefs, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
    """With shape (finite cases, points, Gaussian elements and then the weight, rows)."""
    width = scope.shape[1] - len(shape)
    chances, means, covariances = beliefs.mixture(scope[:, : len(shape)], shape, scope[:, len(shape) :])
    steps = _roots(covariances.reshape(-1, width, width)).reshape(covariances.shape).swapaxes(2, 3) * math.sqrt(width)
    points = means[:, :, None] + np.concatenate([steps, -steps], axis=2)
    weights = np.broadcast_to(chances[:, :, None, None] / (2 * width), (*points.shape[:3], 1))
    return np.moveaxis(np.concatenate([points, weights], axis=3), 0, -1).ravel()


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
            scope = elements[widths[places] == width].reshape(chosen.size, width)
            groups += _by_finite_part(graph, chosen, scope)
    for chosen, scope, shape, lows in groups:
        yield _enumerated(graph, room, factor.term, row_weight, points.select(chosen), arrays, scope, shape, lows)


def _by_finite_part(
    graph: FactorGraph, chosen: Numbers, scope: Numbers
) -> Iterator[tuple[Numbers, Numbers, tuple[int, ...] | None, Numbers]]:
    """Rows whose finite elements, which are put first, have one shape. None is for Gaussian ones alone."""
    lows, sizes = graph.value_ranges(scope)
    is_finite = np.isfinite(sizes)
    if not is_finite.any():
        yield chosen, scope, None, np.zeros(0)
        return
    order = np.argsort(~is_finite, axis=1, kind="stable")
    scope, lows, sizes = (np.take_along_axis(each, order, axis=1) for each in (scope, lows, sizes))
    kinds, labels = np.unique(np.hstack([sizes, np.where(np.isfinite(sizes), lows, 0)]), axis=0, return_inverse=True)
    for label, (own, least) in enumerate(kinds.reshape(len(kinds), 2, -1)):
        shape = tuple(map(int, own[np.isfinite(own)]))
        yield chosen[labels == label], scope[labels == label], shape or None, least[: len(shape)]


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
    finite = len(shape or ())
    spread = max(1, 2 * (width - finite))
    # The numbers that `cells` has for each case.
    cases, held = spread * math.prod(shape or ()), width - finite + (shape is not None)
    if (size := cases * count * held) > MOST_CELLS:
        raise Intractable(f"one factor has {size:.3g} cases of its hidden nodes; the limit is {MOST_CELLS:,}")
    columns, cells = {index("element"): column for column in scope.T}, room.array("cases", size) if width else None
    values = constant_array((np.indices(shape).reshape(finite, -1).T + lows).repeat(spread, axis=0)) if shape else None

    def in_case(part: Term) -> Term | None:
        if cells is None or part.op != "load" or part.value not in arrays:
            return None
        address = rewrite(part.args[0], in_case)
        element = graph.offsets[part.value] + address
        slot = total(choose(element.equals(column), at, 0) for at, column in enumerate(columns))
        is_hidden = total(element.equals(column) for column in columns) > 0
        is_listed = graph.is_finite(graph.program.variable_of[part.value])
        if is_listed and values:
            found = load(values, _CASE * finite + slot)
        elif not is_listed and finite < width:
            found = load(cells, (_CASE * held + choose(is_hidden, slot - finite, 0)) * count + _ROW)
        else:
            return load(part.value, address)
        return choose(is_hidden, cast(found, part.kind), load(part.value, address))

    flat = Flat(room.layout, Points(points.read, {**points.indices, **columns, _ROW: np.arange(count)}, (count,)))
    loops = (Loop(_CASE, const(cases)),) * bool(width)
    term, weight = flat(rewrite(term, in_case), loops), flat(weight)
    if cells is not None:
        weight *= 1 / cases if shape is None else load(cells, (_CASE * held + (held - 1)) * count + flat.turn)
    weighted = Weighted(
        term, cast(weight, "real"), loops, Loop(flat.turn, room.layout.number(count)), flat.is_wide([term])
    )
    return Enumerated(weighted, scope, shape, cells)
