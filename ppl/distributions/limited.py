"""Laws that are truncated or censored."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.distributions.family import TINY, Support
from ppl.distributions.laws import Branch, Law, at_most, less, numeric
from ppl.ir import terms
from ppl.ir.evaluate import Points
from ppl.ir.formulas import is_whole, maximum, minimum, require
from ppl.ir.operations import Numbers
from ppl.ir.terms import FALSE, IMPOSSIBLE, TRUE, Term, choose

_REJECTION_ROUNDS = 12
_BISECTIONS = 64
_LEAST_LOG_MASS = -1e13


@dataclass(frozen=True, eq=False)
class _Limited(Law):
    inner: Law
    lower: Term = IMPOSSIBLE
    upper: Term = -IMPOSSIBLE

    def __post_init__(self) -> None:
        """The bounds on whole numbers are rounded inwards."""
        for name, rounding in (("lower", "ceil"), ("upper", "floor")):
            if self.is_discrete and getattr(self, name).kind == "real":
                object.__setattr__(self, name, terms.apply(rounding, getattr(self, name)))

    @property
    def support(self) -> Support:
        return self.inner.support

    def ends(self) -> tuple[Term, Term]:
        low, high = self.inner.ends()
        return _tighter(maximum, low, self.lower), _tighter(minimum, high, self.upper)


def _tighter(pick: Any, first: Term, second: Term) -> Term:
    if second.op == "const" and math.isinf(second.value):
        return first
    return second if first.op == "const" and math.isinf(first.value) else pick(first, second)


class Truncated(_Limited):
    def is_observable(self, x: Any) -> Term:
        return self.contains(x) & self.inner.is_observable(x)

    def has_mass(self) -> Term:
        if self.is_discrete:
            return self.inner.log_between(self.lower, self.upper) > IMPOSSIBLE
        low, high = self.ends()
        return self.inner.has_mass() & less(low, high) if not terms.is_const(low, -math.inf) else TRUE

    def log_density(self, x: Any) -> Term:
        inside = require(at_most(self.lower, x) & at_most(x, self.upper))
        if not self.inner.is_proper:
            return self.inner.log_density(x) + inside
        mass = self.inner.log_between(self.lower, self.upper)
        # Far enough out, rounding is all that the difference leaves, and a sampler would take that for a mode.
        # The mass is then all at the nearest bound, where a continuous value never is.
        least = _LEAST_LOG_MASS if mass.is_random and not self.is_discrete else IMPOSSIBLE
        density = self.inner.log_density(x) + inside - choose(mass > least, mass, math.nan)
        if not (self.is_discrete and mass.is_random) or terms.is_const(self.upper, math.inf):
            return density
        below = self.inner.log_tail(self.upper, upper=False)
        return choose((below < _LEAST_LOG_MASS) & (mass > IMPOSSIBLE), require(x.equals(self.upper)), density)

    def _log_tail_inside(self, x: Term, upper: bool) -> Term:
        low, high = ((x + 1 if self.is_discrete else x), self.upper) if upper else (self.lower, x)
        return self.inner.log_between(low, high) - self.inner.log_between(self.lower, self.upper)

    def draw(self, points: Points, rng: np.random.Generator) -> Numbers:
        result = np.full(len(points), np.nan)
        lower, upper, left = points.full(self.lower), points.full(self.upper), np.arange(len(points))
        for _ in range(_REJECTION_ROUNDS):
            drawn = self.inner.draw(points.select(left), rng)
            outside = (drawn < lower[left]) | (drawn > upper[left])
            result[left], left = drawn, left[outside]
            if not left.size:
                return result
        result[left] = self._invert(points.select(left), rng)
        return result

    def _invert(self, points: Points, rng: np.random.Generator) -> Numbers:
        """Bisect the distribution function, over the doubles in their order so that any scale is reached."""
        x = Term("index", (), "real", "x")
        log_cdf, level = self.log_tail(x, upper=False), np.log(rng.random(len(points)))
        below, above = _as_ordered(np.full(len(points), -1 / TINY)), _as_ordered(np.full(len(points), 1 / TINY))
        for _ in range(_BISECTIONS):
            middle = (below >> 1) + (above >> 1) + (below & above & 1)
            reached = points.with_index(x, _as_ordered(middle).view(np.float64))(log_cdf) >= level
            below, above = np.where(reached, below, middle), np.where(reached, middle, above)
        found = _as_ordered(above).view(np.float64)
        return np.where(points(self.inner.log_between(self.lower, self.upper)) > -np.inf, found, np.nan)


def _as_ordered(values: Numbers) -> Numbers:
    """Doubles as integers in the same order. Applied again, it gives back their bits."""
    bits = values.view(np.int64)
    return np.where(bits < 0, bits ^ np.int64(2**63 - 1), bits)


@dataclass(frozen=True, eq=False)
class Censored(_Limited):
    """`left` and `right` say that the value itself is only a bound."""

    left: Term = FALSE
    right: Term = FALSE

    def censoring(self) -> tuple[Term, ...]:
        return self.left, self.right

    def log_density(self, x: Any) -> Term:
        is_left = self.left | (FALSE if terms.is_const(self.lower, -math.inf) else x <= self.lower)
        is_right = self.right | (FALSE if terms.is_const(self.upper, math.inf) else x >= self.upper)
        density = choose(is_left, self.inner.log_tail(x, upper=False), self.inner.log_density(x))
        density = choose(is_right, self.inner.log_at_least(x), density)
        if self.is_discrete:
            density = choose(less(self.lower, self.upper), density, 0.0) + require(is_whole(x))
        return density + require(at_most(self.lower, x) & at_most(x, self.upper))

    def _log_tail_inside(self, x: Term, upper: bool) -> Term:
        return self.inner.log_tail(x, upper)

    def draw(self, points: Points, rng: np.random.Generator) -> Numbers:
        return np.asarray(np.clip(self.inner.draw(points, rng), points(self.lower), points(self.upper)))


def truncate(law: Law, lower: Term, upper: Term) -> Law:
    if isinstance(law, Branch) and not law.domain:
        return Branch(law.condition, truncate(law.then, lower, upper), truncate(law.otherwise, lower, upper))
    law = numeric(law)
    low, high = law.ends()
    return law if at_most(lower, low) is TRUE and at_most(high, upper) is TRUE else Truncated(law, lower, upper)
