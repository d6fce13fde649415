"""Families over the real line and its intervals."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.distributions.family import POSITIVE, REAL, Family, Form, log_gamma_draw, parameter
from ppl.distributions.tails import log_lower_beta, log_lower_gamma, log_student_cdf, log_upper_gamma
from ppl.ir.formulas import (
    absolute,
    exp,
    lgamma,
    log,
    log1m,
    log1mexp,
    log1p_square,
    log_beta,
    log_rising,
    softplus,
    weigh,
)
from ppl.ir.operations import Numbers
from ppl.ir.terms import FALSE, ZERO, Term, apply, choose

_LOG_2 = math.log(2)
_LOCATION, _SCALE, _SHAPE = parameter("loc", REAL), parameter("scale", POSITIVE), parameter("shape", POSITIVE)
_MEAN = parameter("mean", REAL)
_RATE = parameter("rate", POSITIVE, scale=Form(POSITIVE, lambda scale: scale**-1))
# The formulas take a precision, however the spread was given.
_SPREAD = parameter(
    "sd", POSITIVE, convert=lambda sd: sd**-2, var=Form(POSITIVE, lambda var: var**-1), precision=Form(POSITIVE)
)


def _normal(x: Term, mean: Term, precision: Term) -> Term:
    return 0.5 * log(precision) - 0.5 * precision * (x - mean) ** 2 - 0.5 * math.log(2 * math.pi)


def _normal_cdf(x: Term, mean: Term, precision: Term) -> Term:
    return apply("log_ndtr", (x - mean) * precision**0.5)


def _cauchy(x: Term, loc: Term, scale: Term) -> Term:
    return -log1p_square((x - loc) / scale) - log(scale) - math.log(math.pi)


def _cauchy_cdf(x: Term, loc: Term, scale: Term) -> Term:
    z = (x - loc) / scale
    return log(choose(z < -1, apply("atan", -1 / z) / math.pi, 0.5 + apply("atan", z) / math.pi))


def _student(x: Term, df: Term, loc: Term, scale: Term) -> Term:
    normaliser = log_rising(df / 2, 0.5) - 0.5 * log(df * math.pi) - log(scale)
    return normaliser - (df + 1) / 2 * log1p_square((x - loc) / (scale * df**0.5))


def _student_draw(rng: np.random.Generator, df: Numbers, loc: Numbers, scale: Numbers) -> Numbers:
    spread = np.exp(0.5 * (np.log(df / 2) - log_gamma_draw(rng, df / 2)))
    return np.asarray(loc + scale * spread * rng.standard_normal(df.shape))


def _weibull_cdf(x: Term, k: Term, scale: Term) -> Term:
    log_hazard = k * log(x / scale)
    return choose(log_hazard < -40, log_hazard, log1mexp(-exp(log_hazard)))


def _laplace_cdf(x: Term, loc: Term, scale: Term) -> Term:
    z = (x - loc) / scale
    return choose(z < 0, z - _LOG_2, log1m(0.5 * exp(-z)))


def _symmetric(name: str, *parameters: Any, log_density: Any, log_cdf: Any, draw: Any, moments: Any = None) -> Family:
    """A family whose last two parameters are its centre and its spread."""

    def log_survival(x: Term, *arguments: Term) -> Term:
        mirrored: Term = log_cdf(-x, *arguments[:-2], -arguments[-2], arguments[-1])
        return mirrored

    return Family(name, parameters, "real", log_density, draw, log_cdf, log_survival, moments=moments)


def _by_survival(
    name: str, *parameters: Any, log_density: Any, log_survival: Any, draw: Any, moments: Any = None
) -> Family:
    def log_cdf(*arguments: Term) -> Term:
        return log1mexp(log_survival(*arguments))

    return Family(name, parameters, "positive", log_density, draw, log_cdf, log_survival, moments=moments)


def _folded(whole: Family, cdf: Callable[[Term, Term], Term], moments: Any = None) -> Family:
    """The half above zero of a symmetric family centred there. Its own `cdf` keeps the digits near zero."""
    survival, draw = whole.log_survival, whole.draw
    assert survival is not None and draw is not None
    return Family(
        f"Half{whole.name}",
        whole.parameters[-1:],
        "positive",
        log_cdf=lambda x, spread: log(cdf(x, spread)),
        moments=moments,
        log_density=lambda x, spread: whole.log_density(x, ZERO, spread) + _LOG_2,
        log_survival=lambda x, spread: survival(x, ZERO, spread) + _LOG_2,
        draw=lambda rng, spread: np.abs(draw(rng, 0, spread)),
    )


NORMAL = _symmetric(
    "Normal",
    _MEAN,
    _SPREAD,
    log_density=_normal,
    log_cdf=_normal_cdf,
    draw=lambda rng, mean, precision: mean + rng.standard_normal(precision.shape) / np.sqrt(precision),
    moments=lambda mean, precision: (mean, 1 / precision),
)
CAUCHY = _symmetric(
    "Cauchy",
    _LOCATION,
    _SCALE,
    log_density=_cauchy,
    log_cdf=_cauchy_cdf,
    draw=lambda rng, loc, scale: loc + scale * rng.standard_cauchy(scale.shape),
)


def _may_be_one(shape: Term) -> Term:
    """A continuous unknown never is."""
    return FALSE if any(array.is_random and array.kind == "real" for array in shape.arrays) else shape.equals(1)


_EDGES: dict[str, Any] = {
    "LogNormal": lambda x, *_: x > 0,
    "InverseGamma": lambda x, *_: x > 0,
    "Gamma": lambda x, shape, _: (x > 0) | _may_be_one(shape),
    "Weibull": lambda x, shape, _: (x > 0) | _may_be_one(shape),
    "Beta": lambda x, a, b: ((x > 0) | _may_be_one(a)) & ((x < 1) | _may_be_one(b)),
}

_FAMILIES = (
    NORMAL,
    CAUCHY,
    _folded(
        NORMAL,
        lambda x, precision: apply("erf", x * precision**0.5 / math.sqrt(2)),
        lambda precision: (math.sqrt(2 / math.pi) / precision**0.5, (1 - 2 / math.pi) / precision),
    ),
    _folded(CAUCHY, lambda x, scale: 2 / math.pi * apply("atan", x / scale)),
    _symmetric(
        "StudentT",
        parameter("df", POSITIVE),
        _LOCATION,
        _SCALE,
        log_density=_student,
        log_cdf=lambda x, df, loc, scale: log_student_cdf(df, (x - loc) / scale),
        draw=_student_draw,
        moments=lambda df, loc, scale: (
            choose(df > 1, loc, math.nan),
            choose(df > 2, scale**2 * df / (df - 2), math.inf),
        ),
    ),
    _symmetric(
        "Laplace",
        _LOCATION,
        _SCALE,
        log_density=lambda x, loc, scale: -absolute(x - loc) / scale - log(scale) - _LOG_2,
        log_cdf=_laplace_cdf,
        draw=lambda rng, loc, scale: rng.laplace(loc, scale),
        moments=lambda loc, scale: (loc, 2 * scale**2),
    ),
    _symmetric(
        "Logistic",
        _LOCATION,
        _SCALE,
        log_density=lambda x, loc, scale: (loc - x) / scale - 2 * softplus((loc - x) / scale) - log(scale),
        log_cdf=lambda x, loc, scale: -softplus((loc - x) / scale),
        draw=lambda rng, loc, scale: rng.logistic(loc, scale),
        moments=lambda loc, scale: (loc, (math.pi * scale) ** 2 / 3),
    ),
    Family(
        "LogNormal",
        (_MEAN, _SPREAD),
        "positive",
        lambda x, mean, precision: _normal(log(x), mean, precision) - log(x),
        lambda rng, mean, precision: rng.lognormal(mean, precision**-0.5),
        lambda x, mean, precision: _normal_cdf(log(x), mean, precision),
        lambda x, mean, precision: _normal_cdf(mean, log(x), precision),
        moments=lambda mean, precision: (
            exp(mean + 0.5 / precision),
            apply("expm1", 1 / precision) * exp(2 * mean + 1 / precision),
        ),
    ),
    Family(
        "Gamma",
        (_SHAPE, _RATE),
        "positive",
        lambda x, shape, rate: shape * log(rate) - lgamma(shape) + weigh(shape - 1, log(x)) - rate * x,
        lambda rng, shape, rate: np.exp(log_gamma_draw(rng, shape)) / rate,
        lambda x, shape, rate: log_lower_gamma(shape, rate * x),
        lambda x, shape, rate: log_upper_gamma(shape, rate * x),
        moments=lambda shape, rate: (shape / rate, shape / rate**2),
    ),
    Family(
        "InverseGamma",
        (_SHAPE, _SCALE),
        "positive",
        lambda x, shape, scale: shape * log(scale) - lgamma(shape) - (shape + 1) * log(x) - scale / x,
        lambda rng, shape, scale: scale * np.exp(-log_gamma_draw(rng, shape)),
        lambda x, shape, scale: log_upper_gamma(shape, scale / x),
        lambda x, shape, scale: log_lower_gamma(shape, scale / x),
        moments=lambda shape, scale: (
            choose(shape > 1, scale / (shape - 1), math.inf),
            choose(shape > 2, (scale / (shape - 1)) ** 2 / (shape - 2), math.inf),
        ),
    ),
    _by_survival(
        "Exponential",
        _RATE,
        log_density=lambda x, rate: log(rate) - rate * x,
        log_survival=lambda x, rate: -rate * x,
        draw=lambda rng, rate: rng.exponential(1 / rate),
        moments=lambda rate: (1 / rate, rate**-2),
    ),
    Family(
        "Weibull",
        (_SHAPE, _SCALE),
        "positive",
        log_cdf=_weibull_cdf,
        log_density=lambda x, k, scale: log(k) - k * log(scale) + weigh(k - 1, log(x)) - (x / scale) ** k,
        log_survival=lambda x, k, scale: -((x / scale) ** k),
        draw=lambda rng, k, scale: scale * rng.weibull(k),
        moments=lambda k, scale: (
            scale * exp(lgamma(1 + 1 / k)),
            scale**2 * (exp(lgamma(1 + 2 / k)) - exp(2 * lgamma(1 + 1 / k))),
        ),
    ),
    replace(
        _by_survival(
            "Pareto",
            _SHAPE,
            _SCALE,
            log_density=lambda x, shape, scale: log(shape) + shape * log(scale) - (shape + 1) * log(x),
            log_survival=lambda x, shape, scale: shape * (log(scale) - log(x)),
            draw=lambda rng, shape, scale: scale * (1 + rng.pareto(shape)),
            moments=lambda shape, scale: (
                choose(shape > 1, shape * scale / (shape - 1), math.inf),
                choose(shape > 2, (scale / (shape - 1)) ** 2 * shape / (shape - 2), math.inf),
            ),
        ),
        ends=lambda shape, scale: (scale, math.inf),
    ),
    Family(
        "Beta",
        (parameter("a", POSITIVE), parameter("b", POSITIVE)),
        "unit",
        lambda x, a, b: weigh(a - 1, log(x)) + weigh(b - 1, log1m(x)) - log_beta(a, b),
        lambda rng, a, b: 1 / (1 + np.exp(log_gamma_draw(rng, b) - log_gamma_draw(rng, a))),
        lambda x, a, b: log_lower_beta(a, b, x, 1 - x),
        lambda x, a, b: log_lower_beta(b, a, 1 - x, x),
        moments=lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
    ),
    Family(
        "Uniform",
        (parameter("lower", REAL), parameter("upper", REAL)),
        "real",
        lambda x, lower, upper: -log(upper - lower),
        lambda rng, lower, upper: lower + (upper - lower) * rng.random(lower.shape),
        lambda x, lower, upper: log((x - lower) / (upper - lower)),
        lambda x, lower, upper: log((upper - x) / (upper - lower)),
        ends=lambda lower, upper: (lower, upper),
        moments=lambda lower, upper: ((lower + upper) / 2, (upper - lower) ** 2 / 12),
        rule=("`lower` must be below `upper`", lambda lower, upper: lower < upper),
    ),
    Family("Flat", (), "real", lambda x: ZERO, None),
)
FAMILIES = tuple(replace(family, avoids_edge=_EDGES.get(family.name)) for family in _FAMILIES)
