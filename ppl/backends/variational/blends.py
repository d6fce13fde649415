"""Logs of sums of probabilities or rates, as in `Categorical(theta[d] @ phi)`, where a label has been summed out.

Giving each its label again bounds it from below by terms that are conjugate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ppl.data.derived import Batch
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Piece, summands
from ppl.ir.arrays import Loop
from ppl.ir.evaluate import Points
from ppl.ir.formulas import log
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, is_nonnegative, subterms

_POINTS_TRIED = 20


class Blend(NamedTuple):
    """At each point of `source`, `repeats` times the log of the sum over `loop` of the exponential of all `logs`."""

    source: Piece
    repeats: Numbers
    loop: Loop
    logs: list[Term]


def without_blends(graph: FactorGraph, piece: Piece, is_fixed: Callable[[Term], bool]) -> Iterator[Piece | Blend]:
    """The parts of `piece`."""
    simplexes = {node.stored for node in graph.latents if node.support == "simplex"}

    def blended(term: Term) -> Term | None:
        inner = term.args[0] if term.op == "log" else term
        inner = inner.args[0] if inner.op == "div" else inner
        is_blend = term.op == "log" and inner.op == "sum" and not inner.args[0].indices and is_fixed(inner.args[0])
        if is_blend and inner.arrays.isdisjoint(simplexes):
            is_blend = inner.args[1].op == "mul" and is_nonnegative(inner.args[1]) and not is_fixed(inner)
        return inner if is_blend else None

    if not any(blended(part) is not None for part in subterms(piece.term, lambda part: not is_fixed(part))):
        yield piece
        return
    for part in summands(piece, is_fixed, lambda _: True, is_fixed):
        found = blended(part.term)
        repeats = part.points.full(part.weight) + 0.0
        part = part._replace(points=part.points.select(repeats != 0))
        whole = part.term.args[0] if found is not None else part.term
        if found is None or (repeats < 0).any() or not (whole is found or _is_one(graph, whole.args[1], part.points)):
            yield part
        elif len(part.points):
            yield Blend(part, repeats[repeats != 0], Loop(found.value, found.args[0]), list(_logs(found.args[1])))


def _logs(term: Term) -> Iterator[Term]:
    if term.op == "mul" and any(map(is_nonnegative, term.args)):
        yield from (each for arg in term.args for each in _logs(arg))
    else:
        yield log(term)


def _is_one(graph: FactorGraph, total: Term, points: Points) -> bool:
    """Whatever the unknown probabilities are, as two random choices of them show."""
    rng, batch = np.random.default_rng(0), Batch(graph.store, 2)
    for node in (node for node in graph.latents if node.support == "simplex" and node.stored in total.arrays):
        starts = graph.store.row_starts(node.axes)
        values = rng.random((starts[-1], 2))
        batch.values[node.stored] = values / np.add.reduceat(values, starts[:-1]).repeat(np.diff(starts), axis=0)
    some = points.select(rng.integers(len(points), size=_POINTS_TRIED * bool(len(points))))
    return bool((np.abs(batch.table(total, some) - 1) < 1e-6).all())
