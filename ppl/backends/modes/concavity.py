"""Proving that a log density is smooth and concave, so that it has no summit but the highest."""

from __future__ import annotations

import math
from collections.abc import Collection

from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.evaluate import Points
from ppl.ir.formulas import log_sum_exp
from ppl.ir.intervals import Intervals
from ppl.ir.terms import Term

# The sign of a term's curvature; NaN where it is not known to have one.
_CONCAVE, _AFFINE, _CONVEX = -1.0, 0.0, 1.0
# Each rises, so it keeps its own curvature on an argument that has the same.
_RISING = {"exp": _CONVEX, "expm1": _CONVEX, "softplus": _CONVEX, "log_ndtr": _CONCAVE}


def is_concave(graph: FactorGraph, unknowns: Collection[Array]) -> bool:
    return all(
        _Curvatures(graph, unknowns, graph.store.instances(factor.axes))(factor.term) <= _AFFINE
        for factor in graph.factors
    )


def _joined(first: float, second: float) -> float:
    return (first or second) if first * second >= 0 else math.nan


def _softened(term: Term) -> Term | None:
    """The `greatest` that `term` is the log-sum-exp of, if it is one."""
    if term.op != "add" or term.args[0].op != "if" or (most := term.args[0].args[1]).op != "greatest":
        return None
    return most if term is log_sum_exp(most.value, *most.args) else None


class _Curvatures:
    def __init__(self, graph: FactorGraph, unknowns: Collection[Array], points: Points) -> None:
        self._store, self._unknowns, self._points = graph.store, unknowns, points
        self._known: dict[Term, float] = {}

    def __call__(self, term: Term) -> float:
        if term not in self._known:
            self._known[term] = self._work_out(term) if self._varies(term) else _AFFINE
        return self._known[term]

    def _varies(self, term: Term) -> bool:
        return any(array in self._unknowns or (array.is_derived and array.is_random) for array in term.arrays)

    def _work_out(self, term: Term) -> float:
        op, (first, *others) = term.op, term.args
        if (softened := _softened(term)) is not None:
            return math.nan if self._varies(softened.args[0]) else _joined(_CONVEX, self(softened.args[1]))
        if op in _RISING:
            return _joined(_RISING[op], self(first))
        if op == "neg":
            return -self(first)
        if op in ("add", "sub"):
            return _joined(self(first), self(others[0]) * (1 if op == "add" else -1))
        if op == "pow" and others[0].op == "const" and others[0].value == 2:
            return _CONVEX if self(first) == _AFFINE else math.nan
        if op in ("mul", "weigh", "div") and not self._varies(others[0]):
            return self._scaled(first, others[0])
        if self._varies(first):
            return math.nan
        if op in ("mul", "weigh"):
            return self._scaled(others[0], first)
        if op in ("if", "sum"):
            return _joined(self(others[0]), self(others[-1]))
        return _AFFINE if op == "load" and not term.value.is_derived else math.nan

    def _scaled(self, term: Term, scale: Term) -> float:
        if self(term) == _AFFINE:
            return _AFFINE
        points = self._points if scale.indices <= self._points.indices.keys() else None
        low, high = Intervals(self._store.bounds, points)(scale)
        return self(term) * (1 if (low >= 0).all() else -1 if (high <= 0).all() else math.nan)
