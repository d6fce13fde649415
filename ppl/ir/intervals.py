"""The least and greatest values that a term can take while some of what it reads is unknown.

NaN lies outside any bounds, but what it does to a comparison or to a conversion to an integer is allowed for. The
exception is NaN that needs an infinity, or 0 / 0 of continuous unknowns, which have no probability.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ppl.ir.arrays import Array
from ppl.ir.evaluate import Points
from ppl.ir.operations import LARGEST_INTEGER, OPERATIONS, REDUCTIONS, Numbers
from ppl.ir.terms import Term, subterms

Interval = tuple[Numbers, Numbers]
# Bounds on an array's elements, given bounds on their addresses.
IntervalReader = Callable[[Array, Interval], Interval]

_INCREASING = {"add", "min", "max", "real", "int", "exp", "expm1", "floor", "ceil", "sigmoid", "softplus", "tanh"}
_INCREASING |= {"sinh", "atan", "erf", "log_ndtr", "require", "within"}
_RANGES = {"sin": (-1, 1), "cos": (-1, 1), "cosh": (1, np.inf), "acos": (0, np.pi)}
_PROBABILITIES = ("gammainc", "gammaincc", "betainc", "betaincc", "stdtr")
_RANGES |= dict.fromkeys(_PROBABILITIES, (0, 1))
# These can give one exact value with a positive probability.
_STEPS = {"real", "if", "floor", "ceil", "min", "max", "require"}
# Outside these, the result is NaN.
_DOMAINS = {"log": (0, np.inf), "log1p": (-1, np.inf), "log1m": (-np.inf, 1), "asin": (-1, 1), "acos": (-1, 1)}


def _pair(low: Any, high: Any) -> Interval:
    return np.asarray(low, dtype=np.float64), np.asarray(high, dtype=np.float64)


class Intervals:
    """Bounds at `points`. A condition's bounds are (0, 1) where it could go either way.

    With no points, nothing is known but what the model's types say.
    """

    def __init__(self, read: IntervalReader, points: Points | None = None) -> None:
        self.read, self.points = read, points
        self._known: dict[Term, Interval] = {}
        self._undefined: dict[Term, Any] = {}
        self._is_narrowed = False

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
            return (0 if term.kind == "int" else -np.inf), np.inf
        if term.op in REDUCTIONS:
            return self._reduction(term)
        args = [self._bounds(arg) for arg in term.args]
        if term.op == "load":
            return self.read(term.value, args[0])
        if term.op == "if":
            (surely, maybe), then, otherwise = args
            ends = np.fmin(then[0], otherwise[0]), np.fmax(then[1], otherwise[1])
            low, high = (np.where(surely, then[k], np.where(maybe, ends[k], otherwise[k])) for k in (0, 1))
            return low, high
        low, high = _operation(term.op, *args)
        if term.op == "mod" and term.kind == "int":
            # A remainder stops short of its divisor.
            low, high = np.minimum(low + 1, 0), np.maximum(high - 1, 0)
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        settled = reduce(np.logical_and, (arg[0] == arg[1] for arg in args))
        if settled.any():
            exact = OPERATIONS[term.op](*(arg[0] for arg in args))
            exact = np.nan_to_num(exact) if term.op == "mod" and term.kind == "int" else exact
            low, high = np.where(settled, exact, low), np.where(settled, exact, high)
        if term.kind != "real" and term.args[0].kind == "real":
            from_nan = -LARGEST_INTEGER if term.op == "int" else 0
            low = np.where(reduce(np.logical_or, map(self._may_be_nan, term.args)), from_nan, low)
        return low, high

    def _may_be_nan(self, term: Term) -> Any:
        if term.kind != "real":
            return False
        if term not in self._undefined:
            self._undefined[term] = np.isnan(self._bounds(term)[0]) | self._meets_nan(term)
        return self._undefined[term]

    def _meets_nan(self, term: Term) -> Any:
        if term.op in ("const", "index", "load") or (self.points is not None and not term.is_random):
            return False
        if term.op in REDUCTIONS:
            if self.points is None or term.args[0].is_random:
                return self._anywhere()._may_be_nan(term.args[1])

            def marks(inner: Points) -> tuple[Numbers]:
                return (np.where(Intervals(self.read, inner)._may_be_nan(term.args[1]), np.nan, 1.0),)

            return np.isnan(self.points.fold(term, marks)[0])
        inherited = [self._may_be_nan(arg) for arg in term.args]
        x, y = self._bounds(term.args[0]), self._bounds(term.args[-1])
        if term.op == "if":
            for at in (1, 2):
                if np.any(inherited[at]) and (narrower := self._given(term.args[0], holds=at == 1)):
                    inherited[at] = inherited[at] & narrower._may_be_nan(term.args[at])
            return (inherited[1] & (x[1] > 0)) | (inherited[2] & (x[0] == 0))
        return reduce(np.logical_or, inherited, _leaves_domain(term, x, y))

    def _given(self, condition: Term, holds: bool) -> Intervals | None:
        """Bounds under a comparison, such as guards a root. They are narrowed only once, lest the work double."""
        while condition.op == "not":
            condition, holds = condition.args[0], not holds
        if self._is_narrowed or condition.op not in ("lt", "le"):
            return None
        lesser, greater = condition.args if holds else condition.args[::-1]
        (low, below), (above, high) = self._bounds(lesser), self._bounds(greater)
        found = Intervals(self.read, self.points)
        found._known = {lesser: _pair(low, np.minimum(below, high)), greater: _pair(np.maximum(above, low), high)}
        # A comparison with NaN fails, and then says nothing of the other side.
        if not holds and np.any(self._may_be_nan(lesser) | self._may_be_nan(greater)):
            return None
        found._is_narrowed = True
        return found

    def _anywhere(self) -> Intervals:
        return self if self.points is None else Intervals(self.read)

    def _reduction(self, term: Term) -> tuple[Any, Any]:
        size, body = term.args
        if self.points is None or size.is_random:
            low, high = self._anywhere()._bounds(body)
            if term.op == "sum":
                return (0 if low >= 0 else -np.inf), (0 if high <= 0 else np.inf)
            if term.op == "prod":
                return (0 if low >= 0 else -np.inf), (1 if low >= 0 and high <= 1 else np.inf)
            # The least or greatest of nothing is no value of any type, so it is not allowed for.
            return low, high

        def ends(inner: Points) -> tuple[Numbers, ...]:
            low, high = Intervals(self.read, inner)._bounds(body)
            # Multiplied together, these are 1 only if every factor is so.
            return (low, high, low >= 0, low == high) if term.op == "prod" else (low, high)

        low, high, *facts = self.points.fold(term, ends, 4 if term.op == "prod" else 2)
        # A negative factor spoils the order of the ends, unless all are known.
        vague = np.isnan(low) | np.isnan(high) | (facts[0] + facts[1] == 0 if facts else False)
        return np.where(vague, -np.inf, low), np.where(vague, np.inf, high)


def _leaves_domain(term: Term, x: Interval, y: Interval) -> Any:
    """Whether the operation may give NaN for numbers."""

    def may_vanish(arg: Term, ends: Interval) -> Any:
        has_atoms = not arg.is_random or any(part.op in _STEPS for part in subterms(arg, lambda p: p.op != "load"))
        return (ends[0] <= 0) & (ends[1] >= 0) & (has_atoms | (ends[0] == ends[1]))

    match term.op:
        case op if op in _DOMAINS:
            return (x[0] < _DOMAINS[op][0]) | (x[1] > _DOMAINS[op][1])
        case "pow":
            return (x[0] < 0) & ((y[0] != y[1]) | (y[0] % 1 != 0))
        case "div":
            return may_vanish(term.args[0], x) & may_vanish(term.args[1], y)
        case "mod":
            return may_vanish(term.args[1], y)
    return term.op in _PROBABILITIES


def _corners(function: Callable[..., Any], x: Interval, y: Interval) -> Interval:
    values = [function(a, b) for a in x for b in y]
    return reduce(np.fmin, values), reduce(np.fmax, values)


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
            low, high = _corners(function, x, (y[0] + 0.0, y[1] + 0.0))
            return np.where(crosses, -np.inf, low), np.where(crosses, np.inf, high)
        case "pow":
            # A negative base gives a number only under a whole power, and a negative one only under an odd power.
            low, high = _corners(function, _magnitude(x), y)
            return np.where((x[0] < 0) & ((y[0] != y[1]) | (y[0] % 2 == 1)), -high, low), high
        case "lgamma":
            # It is convex from 0 on.
            highest = np.maximum(function(x[0]), function(x[1]))
            return np.where(x[0] >= 0, -0.13, -np.inf), np.where(x[0] >= 0, highest, np.inf)
        case "mod":
            return np.minimum(y[0], 0), np.maximum(y[1], 0)
    return _RANGES.get(op, (-np.inf, np.inf))


def typed_bounds(term: Term) -> tuple[float, float]:
    """Bounds that hold for any data."""
    low, high = Intervals(lambda array, _: _pair(*array.bounds))(term)
    return float(low), float(high)
