"""A law is a family with its arguments, perhaps chosen by a condition, truncated or censored.

A log density may be NaN where the value is impossible; whoever sums densities reads NaN as minus infinity.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.distributions.family import CONTINUOUS, NEARLY_ONE, TINY, Family, Support
from ppl.distributions.matrix import Factored
from ppl.ir import terms
from ppl.ir.arrays import Domain
from ppl.ir.evaluate import Points
from ppl.ir.formulas import (
    Matrix,
    Vector,
    floor,
    is_whole,
    log_difference,
    log_sum_exp,
    or_impossible,
    require,
)
from ppl.ir.intervals import typed_bounds
from ppl.ir.operations import Numbers
from ppl.ir.terms import FALSE, IMPOSSIBLE, TRUE, Term, choose, const

Argument = Term | Vector | Matrix
_DRAWN_WITHIN = {"real": (-1 / TINY, 1 / TINY), "positive": (TINY, 1 / TINY)}
_DRAWN_WITHIN |= dict.fromkeys(("unit", "simplex"), (TINY, NEARLY_ONE))


def at_most(x: Term, y: Term) -> Term:
    """`x <= y`, or plain truth where the types already say so."""
    return TRUE if typed_bounds(x)[1] <= typed_bounds(y)[0] else x <= y


class Law(ABC):
    """A value in a domain is given to the formulas as its position."""

    @property
    @abstractmethod
    def support(self) -> Support: ...

    @abstractmethod
    def ends(self) -> tuple[Term, Term]:
        """The least and greatest values."""

    @abstractmethod
    def log_density(self, x: Any) -> Term:
        """At `x`, a term, a `Vector` or a `Factored` matrix, according to the rank."""

    @abstractmethod
    def draw(self, points: Points, rng: np.random.Generator) -> Numbers:
        """One value for each point; NaN where there is no distribution to draw from."""

    def moments(self) -> tuple[Term, Term] | None:
        """The mean and the variance, where there is a formula."""
        return None

    def parts(self) -> Iterator[Law]:
        """This law and all those inside it."""
        yield self
        for field in vars(self).values():
            if isinstance(field, Law):
                yield from field.parts()

    @property
    def domain(self) -> Domain | None:
        return None

    @property
    def is_discrete(self) -> bool:
        return self.support not in CONTINUOUS

    @property
    def rank(self) -> int:
        """How many axes a value has."""
        return max(part.family.rank for part in self.parts() if isinstance(part, Basic))

    @property
    def is_vector(self) -> bool:
        """Whether a value is a whole vector or matrix."""
        return self.rank > 0

    @property
    def is_proper(self) -> bool:
        return not any(isinstance(part, Basic) and part.family.draw is None for part in self.parts())

    def censoring(self) -> tuple[Term, ...]:
        """If this law itself is censored: the conditions that say that the value is only a bound."""
        return ()

    @cached_property
    def is_censored(self) -> bool:
        return any(part.censoring() for part in self.parts())

    @property
    def is_generative(self) -> bool:
        """Whether it is a distribution of values. One told that its value is only a bound is just a likelihood."""
        return self.is_proper and all(flag is FALSE for part in self.parts() for flag in part.censoring())

    def contains(self, x: Any) -> Term:
        low, high = self.ends()
        return at_most(low, x) & at_most(x, high) & (is_whole(x) if self.is_discrete else TRUE)

    def is_observable(self, x: Any) -> Term:
        return self.contains(x)

    def has_mass(self) -> Term:
        """Whether truncation leaves it any value."""
        return TRUE

    def log_tail(self, x: Term, upper: bool) -> Term:
        """log P(X > x) if `upper`, else log P(X <= x)."""
        low, high = self.ends()
        x = floor(x) if self.is_discrete and x.kind == "real" else x
        none, everything = (0.0, IMPOSSIBLE) if upper else (IMPOSSIBLE, 0.0)
        inner = choose(less(x, high), self._log_tail_inside(x, upper), everything)
        # At an end that has no mass the formula is right too, but its slopes are undefined.
        is_open = not (self.is_discrete or self.is_censored or terms.is_const(low, -math.inf))
        return choose(x <= low if is_open else less(x, low), none, inner)

    def _log_tail_inside(self, x: Term, upper: bool) -> Term:
        low, high = (terms.cast(end, "int") for end in self.ends())
        k = terms.index("k")
        share = choose(low + k > x if upper else low + k <= x, or_impossible(self.log_density(low + k)), IMPOSSIBLE)
        return log_sum_exp(k, terms.cast(high - low + 1, "int"), share)

    def log_at_least(self, x: Term) -> Term:
        return self.log_tail(self._just_below(x), upper=True)

    def _just_below(self, x: Term) -> Term:
        return terms.apply("ceil", x) - 1 if self.is_discrete else x

    def log_between(self, low: Term, high: Term) -> Term:
        """log P(low <= X <= high), from whichever tail loses fewer digits."""
        if terms.is_const(high, math.inf):
            return self.log_at_least(low)
        if terms.is_const(low, -math.inf):
            return self.log_tail(high, upper=False)
        beyond = self.log_at_least(low)
        from_above = log_difference(beyond, self.log_tail(high, upper=True))
        from_below = log_difference(self.log_tail(high, upper=False), self.log_tail(self._just_below(low), upper=False))
        return choose(beyond < -math.log(2), from_above, from_below)


def less(x: Term, y: Term) -> Term:
    """An unknown is finite, but a bound from the data need not be."""
    return FALSE if terms.is_const(y, -math.inf) else TRUE if terms.is_const(y, math.inf) and x.is_random else x < y


@dataclass(frozen=True, eq=False)
class Basic(Law):
    """`valid` holds what the arguments must satisfy and no check before inference could settle."""

    family: Family
    arguments: tuple[Argument, ...]
    valid: Term = TRUE
    values: Domain | None = None

    is_censored = False

    @property
    def support(self) -> Support:
        return self.family.support

    @property
    def domain(self) -> Domain | None:
        return self.values

    @property
    def rank(self) -> int:
        return self.family.rank

    def parts(self) -> Iterator[Law]:
        yield self

    def ends(self) -> tuple[Term, Term]:
        low, high = self.family.support_ends(*self.arguments)
        return const(low), const(high)

    def contains(self, x: Any) -> Term:
        if not self.family.is_vector:
            return TRUE if self.values else super().contains(x)
        if isinstance(x, Factored):
            return x.is_correlation() if self.support == "correlation" else x.is_covariance()
        inside = super().contains(x.term)
        each = TRUE if inside is TRUE else replace(x, term=~inside).total().equals(0)
        return each & (self.family.vector_rule(x, *self.arguments) if self.family.vector_rule else TRUE)

    def is_observable(self, x: Any) -> Term:
        return self.contains(x) & (self.family.avoids_edge(x, *self.arguments) if self.family.avoids_edge else TRUE)

    def log_density(self, x: Any) -> Term:
        if self.values and self.ends()[1] is not self.values.size - 1:
            # The two sizes are checked to be equal only where this branch is taken.
            x = terms.apply("within", x, self.ends()[1] + 1)
        return self.family.log_density(x, *self.arguments) + require(self.contains(x)) + require(self.valid)

    def moments(self) -> tuple[Term, Term] | None:
        found = self.family.moments(*self.arguments) if self.family.moments else None
        return found and (const(found[0]), const(found[1]))

    def _log_tail_inside(self, x: Term, upper: bool) -> Term:
        formula = self.family.log_survival if upper else self.family.log_cdf
        return formula(x, *self.arguments) + require(self.valid) if formula else super()._log_tail_inside(x, upper)

    def draw(self, points: Points, rng: np.random.Generator) -> Numbers:
        if self.family.draw is None:
            return np.full((len(points), *[1] * self.family.rank), np.nan)
        arguments = [_argument_values(points, argument) for argument in self.arguments]
        usable = points.full(self.valid)
        for values in arguments:
            usable = usable & ~np.isnan(values).any(axis=tuple(range(1, values.ndim)))
        if self.family.rank == 2 and not usable.any():
            return np.full((len(points), 1, 1), np.nan)
        with np.errstate(all="ignore"):
            drawn = self.family.draw(rng, *(values[usable] for values in arguments))
        if self.support in _DRAWN_WITHIN:
            drawn = np.clip(drawn, *_DRAWN_WITHIN[self.support])
        result = np.full((len(points), *drawn.shape[1:]), np.nan)
        result[usable] = drawn
        return result


def _argument_values(points: Points, argument: Argument) -> Numbers:
    if isinstance(argument, Term):
        return points.full(argument)
    if isinstance(argument, Vector):
        return points.vector(argument)
    rows = points.inside(argument.over, np.arange(points(argument.row.size).max()))
    return np.moveaxis(rows.vector(argument.row), 0, -2)


def _wider(first: Support, second: Support) -> Support:
    order: tuple[Support, ...] = ("unit", "positive", "real", "count", "int")
    return first if first == second else max(first, second, key=order.index)


@dataclass(frozen=True, eq=False)
class Branch(Law):
    condition: Term
    then: Law
    otherwise: Law

    @property
    def support(self) -> Support:
        return self.then.support if self.domain else _wider(self.then.support, self.otherwise.support)

    @property
    def domain(self) -> Domain | None:
        return self.then.domain

    def ends(self) -> tuple[Term, Term]:
        low, high = (choose(self.condition, *pair) for pair in zip(self.then.ends(), self.otherwise.ends()))
        return low, high

    def contains(self, x: Any) -> Term:
        return choose(self.condition, self.then.contains(x), self.otherwise.contains(x))

    def is_observable(self, x: Any) -> Term:
        return choose(self.condition, self.then.is_observable(x), self.otherwise.is_observable(x))

    def has_mass(self) -> Term:
        return choose(self.condition, self.then.has_mass(), self.otherwise.has_mass())

    def log_density(self, x: Any) -> Term:
        return choose(self.condition, self.then.log_density(x), self.otherwise.log_density(x))

    def moments(self) -> tuple[Term, Term] | None:
        then, otherwise = self.then.moments(), self.otherwise.moments()
        if then is None or otherwise is None:
            return None
        return choose(self.condition, then[0], otherwise[0]), choose(self.condition, then[1], otherwise[1])

    def log_tail(self, x: Term, upper: bool) -> Term:
        return choose(self.condition, self.then.log_tail(x, upper), self.otherwise.log_tail(x, upper))

    def draw(self, points: Points, rng: np.random.Generator) -> Numbers:
        taken = points.full(self.condition)
        if taken.all() or not taken.any():
            return (self.then if taken.all() else self.otherwise).draw(points, rng)
        first, second = self.then.draw(points.select(taken), rng), self.otherwise.draw(points.select(~taken), rng)
        result = np.empty((len(points), *max(first.shape[1:], second.shape[1:])))
        result[taken], result[~taken] = first, second
        return result


@dataclass(frozen=True, eq=False)
class Numbered(Law):
    """A law over a domain of integers, seen as a law over the integers themselves."""

    inner: Law
    values: Domain

    @property
    def support(self) -> Support:
        return "int"

    def ends(self) -> tuple[Term, Term]:
        if self.values.members:
            return const(int(min(self.values.members))), const(int(max(self.values.members)))
        first = terms.load(self.values.fact("least")) if self.values.first is None else self.values.first
        width = terms.load(self.values.fact("width")) if self.values.first is None else self.values.size
        return first, first + width - 1

    def contains(self, x: Any) -> Term:
        return self.values.holds(self.values.position(x))

    def log_density(self, x: Any) -> Term:
        position = terms.apply("within", self.values.position(x), self.values.size)
        return choose(self.contains(x), self.inner.log_density(position), IMPOSSIBLE)

    def draw(self, points: Points, rng: np.random.Generator) -> Numbers:
        position, drawn = terms.index("position"), self.inner.draw(points, rng)
        numbers = points.with_index(position, np.nan_to_num(drawn)).full(self.values.number(position))
        return np.where(np.isnan(drawn), np.nan, numbers)


def numeric(law: Law) -> Law:
    return Numbered(law, law.domain) if law.domain else law
