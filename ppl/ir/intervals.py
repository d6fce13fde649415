"""The least and greatest values that a term can take while some of what it reads is unknown."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ppl.ir.arrays import Array
from ppl.ir.evaluate import Points
from ppl.ir.operations import OPERATIONS, REDUCTIONS, Numbers
from ppl.ir.terms import Term

Interval = tuple[Numbers, Numbers]
# Bounds on an array's elements, given bounds on their addresses.
IntervalReader = Callable[[Array, Interval], Interval]

_INCREASING = {"add", "min", "max", "real", "int", "exp", "expm1", "floor", "ceil", "sigmoid", "softplus", "tanh"}
_INCREASING |= {"sinh", "atan", "erf", "log_ndtr", "require", "within"}
_RANGES = {"sin": (-1, 1), "cos": (-1, 1), "cosh": (1, np.inf), "acos": (0, np.pi), "lgamma": (-0.13, np.inf)}
_RANGES |= dict.fromkeys(("gammainc", "gammaincc", "betainc", "stdtr"), (0, 1))


def _pair(low: Any, high: Any) -> Interval:
    return np.asarray(low, dtype=np.float64), np.asarray(high, dtype=np.float64)


class Intervals:
    """Bounds at `points`. A condition's bounds are (0, 1) where it could go either way.

    With no points, nothing is known but what the model's types say.
    """

    def __init__(self, read: IntervalReader, points: Points | None = None) -> None:
        self.read, self.points = read, points
        self._known: dict[Term, Interval] = {}

    def __call__(self, term: Term) -> Interval:
        with np.errstate(all="ignore"):
            low, high = self._bounds(term)
        if self.points is None or low.shape == high.shape == self.points.shape:
            return low, high
        return np.broadcast_to(low, self.points.shape), np.broadcast_to(high, self.points.shape)

    def _bounds(self, term: Term) -> Interval:
        if term not in self._known:
            if self.points is not None and not term.is_random:
                value = self.points.value(term).astype(np.float64)
                self._known[term] = value, value
            else:
                self._known[term] = _pair(*self._work_out(term))
        return self._known[term]

    def _work_out(self, term: Term) -> tuple[Any, Any]:
        if term.op == "const":
            return term.value, term.value
        if term.op == "index":
            return 0, np.inf
        if term.op in REDUCTIONS:
            return self._reduction(term)
        args = [self._bounds(arg) for arg in term.args]
        if term.op == "load":
            return self.read(term.value, args[0])
        if term.op == "if":
            (surely, maybe), then, otherwise = args
            ends = np.minimum(then[0], otherwise[0]), np.maximum(then[1], otherwise[1])
            low, high = (np.where(surely, then[k], np.where(maybe, ends[k], otherwise[k])) for k in (0, 1))
            return low, high
        low, high = _operation(term.op, *args)
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        settled = reduce(np.logical_and, (arg[0] == arg[1] for arg in args))
        if not settled.any():
            return low, high
        exact = OPERATIONS[term.op](*(arg[0] for arg in args))
        return np.where(settled, exact, low), np.where(settled, exact, high)

    def _reduction(self, term: Term) -> tuple[Any, Any]:
        body = term.args[1]
        if self.points is None:
            low, high = self._bounds(body)
            if term.op == "sum":
                return (0 if low >= 0 else -np.inf), (0 if high <= 0 else np.inf)
            if term.op == "prod":
                return (0 if low >= 0 else -np.inf), (1 if low >= 0 and high <= 1 else np.inf)
            return low, high

        def ends(inner: Points) -> tuple[Numbers, ...]:
            low, high = Intervals(self.read, inner)._bounds(body)
            # An unknown factor that may be negative spoils the order of the ends; NaN carries that through.
            unordered = (low < 0) & (low != high) | (high < 0) if term.op == "prod" else False
            return low, high, np.where(unordered, np.nan, 1.0)

        low, high, marker = self.points.fold(term, ends, 3)
        vague = (np.isnan(marker) & (low != high)) | np.isnan(low) | np.isnan(high)
        return np.where(vague, -np.inf, low), np.where(vague, np.inf, high)


def _corners(function: Callable[..., Any], x: Interval, y: Interval) -> Interval:
    values = [function(a, b) for a in x for b in y]
    return reduce(np.minimum, values), reduce(np.maximum, values)


def _product(a: Numbers, b: Numbers) -> Any:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _magnitude(x: Interval) -> Interval:
    return np.maximum(np.maximum(x[0], -x[1]), 0), np.maximum(-x[0], x[1])


def _operation(op: str, *args: Interval) -> tuple[Any, Any]:
    function, x, y = OPERATIONS[op], args[0], args[-1]
    match op:
        case _ if op in _INCREASING:
            return function(*(arg[0] for arg in args)), function(*(arg[1] for arg in args))
        case "log" | "log1p":
            return function(x[0]), function(x[1])
        case "neg" | "not" | "log1m":
            return function(x[1]), function(x[0])
        case "sub" | "lt" | "le":
            ends = function(x[0], y[1]), function(x[1], y[0])
            return ends if op == "sub" else ends[::-1]
        case "eq":
            return 0, (x[0] <= y[1]) & (y[0] <= x[1])
        case "abs":
            return _magnitude(x)
        case "mul" | "weigh":
            return _corners(_product, x, y)
        case "div":
            crosses = (y[0] < 0) & (y[1] >= 0)
            low, high = _corners(_product, x, (1 / y[1], 1 / (y[0] + 0.0)))
            return np.where(crosses, -np.inf, low), np.where(crosses, np.inf, high)
        case "pow":
            # A negative base gives a number only under a whole power, and a negative one only under an odd power.
            low, high = _corners(function, _magnitude(x), y)
            return np.where((x[0] < 0) & ((y[0] != y[1]) | (y[0] % 2 == 1)), -high, low), high
        case "mod":
            return np.minimum(y[0], 0), np.maximum(y[1], 0)
    return _RANGES.get(op, (-np.inf, np.inf))


def typed_bounds(term: Term) -> tuple[float, float]:
    """Bounds that hold for any data."""
    low, high = Intervals(lambda array, _: _pair(*array.bounds))(term)
    return float(low), float(high)
