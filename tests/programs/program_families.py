"""Every distribution of one number that is not over a domain, with SciPy's counterpart."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from program_parts import Expression, Law
from scipy import stats


class Frozen:
    """One of SciPy's distributions with its arguments. SciPy's own freezing would take most of the oracle's time."""

    def __init__(self, family, *shapes, **placing):
        self.is_count = hasattr(family, "pmf")
        for name in ("cdf", "sf", "ppf", "isf", "stats", "logpdf"):
            method = getattr(family, "logpmf" if self.is_count and name == "logpdf" else name)
            setattr(self, name, partial(lambda method, *x, **rest: method(*x, *shapes, **placing, **rest), method))


def normal(mean, sd):
    return Frozen(stats.norm, loc=mean, scale=sd)


def placed(family):
    return lambda *arguments: Frozen(family, *arguments[:-2], loc=arguments[-2], scale=arguments[-1])


def scaled(family):
    return lambda *arguments: Frozen(family, *arguments[:-1], scale=arguments[-1])


class Truncated:
    def __init__(self, inner, lower, upper):
        self.inner, self.lower, self.upper = inner, lower, upper
        start = lower - inner.is_count
        self.below, self.above = inner.cdf(start), inner.sf(start)
        self.mass = np.where(self.below < 0.5, inner.cdf(upper) - self.below, self.above - inner.sf(upper))

    def ppf(self, level):
        rising, falling = self.inner.ppf(self.below + level * self.mass), self.inner.isf(self.above - level * self.mass)
        return np.clip(np.where(self.below < 0.5, rising, falling), self.lower, self.upper)

    def logpdf(self, value):
        is_inside = (self.lower <= value) & (value <= self.upper)
        return np.where(is_inside, self.inner.logpdf(value) - np.log(self.mass), -np.inf)


@dataclass
class Censored:
    """Where `is_right`, the value is only a lower bound."""

    inner: Frozen
    lower: float = -np.inf
    upper: float = np.inf
    is_right: bool = False

    def ppf(self, level):
        return np.clip(self.inner.ppf(level), self.lower, self.upper)

    def logpdf(self, value):
        within = np.log(self.inner.cdf(value)) if value <= self.lower else self.inner.logpdf(value)
        return np.where(
            self.is_right | (value >= self.upper), np.log(self.inner.sf(value - self.inner.is_count)), within
        )


@dataclass
class Family:
    """`arguments` name methods of `Expressions`. `wordings` are ways to write one call, between bars."""

    support: str
    arguments: str
    wordings: str
    scipy: object
    is_heavy: bool = False
    # Whether its support moves with its arguments.
    has_wall: bool = False


def log_normal(mean, sd):
    return Frozen(stats.lognorm, sd, scale=np.exp(mean))


NORMAL = Family("real", "real spread", "Normal({0}, {1})|Normal({0}, var={1}^2)|Normal({0}, precision={1}^-2)", normal)
FAMILIES = [
    NORMAL,
    Family(
        "real",
        "real positive",
        "Normal({0}, precision={1})|Normal({0}, var=1 / {1})|Normal({0}, 1 / sqrt({1}))",
        lambda mean, precision: normal(mean, precision**-0.5),
    ),
    Family("real", "real spread", "Laplace({0}, {1})|Laplace(scale={1}, loc={0})", placed(stats.laplace)),
    Family("real", "real spread", "Logistic({0}, {1})", placed(stats.logistic)),
    Family("real", "real spread", "Cauchy({0}, {1})", placed(stats.cauchy), is_heavy=True),
    Family("real", "shape real spread", "StudentT({0}, {1}, {2})", placed(stats.t), is_heavy=True),
    Family(
        "real",
        "real spread",
        "Uniform({0} - 2, {0} + {1})",
        lambda centre, reach: Frozen(stats.uniform, loc=centre - 2, scale=reach + 2),
        has_wall=True,
    ),
    Family("positive", "real unit", "LogNormal({0}, {1})|LogNormal({0}, var={1}^2)", log_normal, is_heavy=True),
    Family("positive", "positive", "HalfNormal({0})|HalfNormal(precision={0}^-2)", scaled(stats.halfnorm)),
    Family("positive", "positive", "HalfCauchy({0})", scaled(stats.halfcauchy), is_heavy=True),
    Family("positive", "shape positive", "Gamma({0}, scale={1})|Gamma({0}, 1 / {1})", scaled(stats.gamma)),
    Family(
        "positive",
        "shape positive",
        "Gamma({0}, {1})|Gamma({0}, scale=1 / {1})",
        lambda shape, rate: Frozen(stats.gamma, shape, scale=1 / rate),
    ),
    Family(
        "positive",
        "positive",
        "Exponential({0})|Exponential(scale=1 / {0})",
        lambda rate: Frozen(stats.expon, scale=1 / rate),
    ),
    Family("positive", "shape positive", "InverseGamma({0}, {1})", scaled(stats.invgamma), is_heavy=True),
    Family("positive", "shape positive", "Weibull({0}, {1})", scaled(stats.weibull_min)),
    Family("positive", "shape unit", "Pareto({0}, {1})", scaled(stats.pareto), is_heavy=True, has_wall=True),
    Family("unit", "shape shape", "Beta({0}, {1})", partial(Frozen, stats.beta)),
    Family("count", "positive", "Poisson({0})", partial(Frozen, stats.poisson)),
    Family("count", "real", "Poisson(log_rate={0})|Poisson(exp({0}))", lambda log: Frozen(stats.poisson, np.exp(log))),
    Family("count", "unit", "Geometric({0})", lambda p: Frozen(stats.geom, p, loc=-1), is_heavy=True),
    Family("count", "shape unit", "NegativeBinomial({0}, {1})", partial(Frozen, stats.nbinom), is_heavy=True),
    Family(
        "count",
        "positive shape",
        "NegativeBinomial(mean={0}, dispersion={1})",
        lambda mean, n: Frozen(stats.nbinom, n, n / (n + mean)),
    ),
]
BOUNDS = {"real": (-0.5, 1.5), "positive": (0.4, 2.5), "unit": (0.2, 0.8), "count": (1, 4)}


def plain_law(scope, family):
    arguments = [getattr(scope, kind)() for kind in family.arguments.split()]
    text = scope.worded(*family.wordings.split("|")).format(*arguments)
    law = Law(text, lambda world, at: [each(world, at) for each in arguments], family.scipy)
    law.support, law.is_heavy = family.support, family.is_heavy
    return law


def some_family(scope, support=None, may_have_wall=True):
    may_have_wall = may_have_wall and not scope.writer.is_smooth
    found = [each for each in [*FAMILIES, *[NORMAL] * 4] if support in (None, each.support)]
    return scope.choose([each for each in found if may_have_wall or not each.has_wall])


def scalar_law(scope, is_output, support=None):
    """Any family, perhaps truncated, censored, or chosen by a test."""
    if scope.writer.kind == "gaussian":
        return plain_law(scope, NORMAL)
    kind = scope.rng.integers(12)
    if kind == 0 and support in ("positive", "unit"):
        return _narrowed(plain_law(scope, some_family(scope, "real", False)), support)
    family = some_family(scope, support, may_have_wall=kind > 3)
    law = plain_law(scope, family)
    if kind == 1 or (kind == 2 and is_output):
        return _limited(scope, law, Truncated if kind == 1 else Censored)
    if kind == 3 and is_output:
        flag = scope.test(1) if scope.rng.random() < 0.2 else scope.input_test()
        return _wrapped(law, f"Censored({law.text}, right={flag})", Censored, [_fixed(-np.inf), _fixed(np.inf), flag])
    if kind == 4:
        other = plain_law(scope, some_family(scope, family.support))
        return _either(scope, scope.test(1), law, other)
    if kind == 5 and is_output and family.support == "real":
        return _either(scope, scope.input_test(), Law("Flat()", lambda *_: (), Flat, must_be_seen=True), law)
    return law


def _fixed(value):
    return Expression(str(value), lambda *_: value)


def _wrapped(law, text, wrapper, extras):
    def meaning(world, at):
        return law.family(*law.meaning(world, at)), *(each(world, at) for each in extras)

    return Law(text, meaning, wrapper, law.support, law.is_heavy, must_be_seen=wrapper is Censored)


def _narrowed(law, support):
    """By the node's type."""
    narrowed = _wrapped(law, law.text, Truncated, [_fixed(0), _fixed(1 if support == "unit" else np.inf)])
    narrowed.support, narrowed.needs_type = support, True
    return narrowed


def _limited(scope, law, wrapper):
    lower, upper = map(_fixed, BOUNDS[law.support])
    if wrapper is Truncated and law.support == "real" and not scope.writer.is_smooth and scope.rng.random() < 0.4:
        share = scope.unit()
        lower = Expression(f"-{share}", lambda world, at: -share(world, at))
    named = scope.choose([{"lower": lower}, {"upper": upper}, {"lower": lower, "upper": upper}])
    text = f"{wrapper.__name__}({law.text}, {', '.join(f'{name}={end}' for name, end in named.items())})"
    return _wrapped(law, text, wrapper, [named.get("lower", _fixed(-np.inf)), named.get("upper", _fixed(np.inf))])


class Flat:
    def ppf(self, level):
        return level

    def logpdf(self, _):
        return 0.0


@dataclass
class Either:
    test: object
    yes: object
    no: object

    def ppf(self, level):
        return np.where(self.test, self.yes.ppf(level), self.no.ppf(level))

    def logpdf(self, value):
        return np.where(self.test, self.yes.logpdf(value), self.no.logpdf(value))


def _either(scope, test, yes, no):
    def meaning(world, at):
        return test(world, at), *(law.family(*law.meaning(world, at)) for law in (yes, no))

    text = scope.branch(test, yes.text, no.text)
    return Law(text, meaning, Either, no.support, yes.is_heavy or no.is_heavy, must_be_seen=yes.must_be_seen)
