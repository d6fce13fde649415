"""Short names for writing mathematics as terms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ppl.ir.terms import IMPOSSIBLE, Operand, Term, apply, choose, index, reduce, substitute

exp = partial(apply, "exp")
log = partial(apply, "log")
log1p = partial(apply, "log1p")
log1m = partial(apply, "log1m")
lgamma = partial(apply, "lgamma")
softplus = partial(apply, "softplus")
absolute = partial(apply, "abs")
floor = partial(apply, "floor")
weigh = partial(apply, "weigh")
require = partial(apply, "require")
maximum = partial(apply, "max")
minimum = partial(apply, "min")


def is_whole(x: Term) -> Term:
    return floor(x).equals(x) if x.kind == "real" else x.equals(x)


def or_impossible(log_density: Term) -> Term:
    return choose(log_density.equals(log_density), log_density, IMPOSSIBLE)


def log1p_square(x: Term) -> Term:
    """log(1 + x^2), even where the square overflows."""
    return choose(absolute(x) < 1e150, log1p(x**2), 2 * log(absolute(x)))


def log1mexp(x: Term) -> Term:
    """log(1 - exp(x))"""
    return choose(x > -math.log(2), log(-apply("expm1", x)), log1m(exp(x)))


def log_difference(larger: Term, smaller: Term) -> Term:
    """log(exp(larger) - exp(smaller))"""
    return choose(larger > smaller, larger + log1mexp(smaller - larger), -math.inf)


def log_beta(a: Term, b: Term) -> Term:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def log_rising(a: Term, steps: Operand) -> Term:
    """lgamma(a + steps) - lgamma(a). For a large `a` those would cancel, so it is by Stirling's formula."""
    stirling = (a - 0.5) * log1p(steps / a) + steps * (log(a + steps) - 1 - 1 / (12 * a * (a + steps)))
    return choose(a < 1e4, lgamma(a + steps) - lgamma(a), stirling)


def log_choose(n: Term, k: Term) -> Term:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def finite_or_zero(x: Term) -> Term:
    return choose(absolute(x) < math.inf, x, 0.0)


def sum_over(size: Term, body: Callable[[Term], Term]) -> Term:
    position = index("k")
    return reduce("sum", position, size, body(position))


def log_sum_exp(over: Term, size: Term, body: Term) -> Term:
    shift = finite_or_zero(reduce("greatest", over, size, body))
    return shift + log(reduce("sum", over, size, exp(body - shift)))


@dataclass(frozen=True, eq=False)
class Vector:
    """`term` for each value of `over` below `size`."""

    over: Term
    size: Term
    term: Term

    def __getitem__(self, position: Operand) -> Term:
        return substitute(self.term, {self.over: apply("int", position)})

    def total(self) -> Term:
        return reduce("sum", self.over, self.size, self.term)


@dataclass(frozen=True, eq=False)
class Matrix:
    """`row` for each value of `over`. It is square."""

    over: Term
    row: Vector

    def __getitem__(self, at: tuple[Term, Term]) -> Term:
        return substitute(self.row.term, {self.over: at[0], self.row.over: at[1]})
