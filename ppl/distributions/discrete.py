"""Families over Booleans, categories and counts."""

from __future__ import annotations

from functools import partial

import numpy as np

from ppl.distributions.family import (
    ANY,
    CHANCE,
    COUNT,
    NONNEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    SIMPLEX,
    Family,
    Form,
    parameter,
)
from ppl.distributions.tails import log_lower_beta, log_lower_gamma, log_upper_gamma
from ppl.ir.formulas import (
    Vector,
    exp,
    lgamma,
    log,
    log1m,
    log1mexp,
    log_choose,
    log_rising,
    log_sum_exp,
    softplus,
    sum_over,
    weigh,
)
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, apply, cast, choose, unfolded

# NumPy's generator refuses larger rates.
_LARGEST_RATE = 1e18


def softmax(logits: Vector) -> Vector:
    return Vector(logits.over, logits.size, exp(logits.term - log_sum_exp(logits.over, logits.size, logits.term)))


_sigmoid = partial(unfolded, "sigmoid")
_P = parameter("p", PROBABILITY, logit=Form(ANY, _sigmoid))
TRIALS = parameter("n", COUNT)
WEIGHTS = parameter("p", SIMPLEX, rank=1, logits=Form(ANY, softmax))


def _bernoulli(x: Term, p: Term) -> Term:
    return choose(cast(x, "bool"), log(p), log1m(p))


def _categorical_draw(rng: np.random.Generator, p: Numbers) -> Numbers:
    running = p.cumsum(axis=-1)
    return np.asarray((running <= rng.random((len(p), 1)) * running[:, -1:]).sum(axis=-1))


def _negative_binomial(x: Term, n: Term, p: Term) -> Term:
    return log_rising(n, x) - lgamma(x + 1) + n * log(p) + weigh(x, log1m(p))


def _ordered_logistic(x: Term, eta: Term, cuts: Vector) -> Term:
    below = cuts[apply("within", x - 1, cuts.size)]
    above = cuts[apply("within", x, cuts.size)]
    has_below, has_above = x > 0, x < cuts.size
    tails = choose(has_below, -softplus(below - eta), 0) + choose(has_above, -softplus(eta - above), 0)
    return tails + choose(has_below & has_above, log1mexp(below - above), 0)


def ascends(vector: Vector) -> Term:
    return sum_over(vector.size - 1, lambda k: ~(vector[k] < vector[k + 1])).equals(0)


def _poisson_draw(rng: np.random.Generator, rate: Numbers) -> Numbers:
    return np.asarray(rng.poisson(np.minimum(rate, _LARGEST_RATE)))


# Its one argument is the size of its domain.
DISCRETE_UNIFORM = Family(
    "DiscreteUniform",
    (parameter("D", COUNT),),
    "category",
    lambda x, size: -log(size),
    lambda rng, size: rng.integers(size),
    ends=lambda size: (0, size - 1),
)

# The same over a range whose ends vary, so that no one domain holds its values.
VARYING_UNIFORM = Family(
    "DiscreteUniform",
    (parameter("first", REAL), parameter("last", REAL)),
    "int",
    lambda x, first, last: -log(last - first + 1),
    lambda rng, first, last: rng.integers(first, last, endpoint=True),
    lambda x, first, last: log((x - first + 1) / (last - first + 1)),
    lambda x, first, last: log((last - x) / (last - first + 1)),
    ends=lambda first, last: (first, last),
)

FAMILIES = (
    DISCRETE_UNIFORM,
    Family("Bernoulli", (_P,), "bool", _bernoulli, lambda rng, p: rng.random(p.shape) < p),
    Family(
        "Categorical",
        (WEIGHTS,),
        "category",
        lambda x, p: log(p[x]),
        _categorical_draw,
        ends=lambda p: (0, p.size - 1),
    ),
    Family(
        "OrderedLogistic",
        (parameter("eta", REAL), parameter("cuts", REAL, rank=1)),
        "category",
        _ordered_logistic,
        lambda rng, eta, cuts: (cuts < rng.logistic(eta)[:, None]).sum(axis=-1),
        ends=lambda eta, cuts: (0, cuts.size),
        rule=("`cuts` must ascend", lambda eta, cuts: ascends(cuts)),
    ),
    Family(
        "Binomial",
        (TRIALS, _P),
        "count",
        lambda x, n, p: log_choose(n, x) + weigh(x, log(p)) + weigh(n - x, log1m(p)),
        lambda rng, n, p: rng.binomial(n.astype(np.int64), p),
        lambda x, n, p: log_lower_beta(n - x, x + 1, 1 - p, p),
        lambda x, n, p: log_lower_beta(x + 1, n - x, p, 1 - p),
        ends=lambda n, p: (0, n),
    ),
    Family(
        "BetaBinomial",
        (TRIALS, parameter("a", POSITIVE), parameter("b", POSITIVE)),
        "count",
        lambda x, n, a, b: log_choose(n, x) + log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n),
        lambda rng, n, a, b: rng.binomial(n.astype(np.int64), rng.beta(a, b)),
        ends=lambda n, a, b: (0, n),
    ),
    Family(
        "Poisson",
        (parameter("rate", NONNEGATIVE, log_rate=Form(ANY, partial(unfolded, "exp"))),),
        "count",
        lambda x, rate: weigh(x, log(rate)) - rate - lgamma(x + 1),
        _poisson_draw,
        lambda x, rate: log_upper_gamma(x + 1, rate),
        lambda x, rate: log_lower_gamma(x + 1, rate),
        moments=lambda rate: (rate, rate),
    ),
    Family(
        "Geometric",
        (parameter("p", CHANCE),),
        "count",
        lambda x, p: log(p) + weigh(x, log1m(p)),
        lambda rng, p: rng.geometric(p) - 1,
        lambda x, p: log1mexp((x + 1) * log1m(p)),
        lambda x, p: (x + 1) * log1m(p),
        moments=lambda p: ((1 - p) / p, (1 - p) / p**2),
    ),
    Family(
        "NegativeBinomial",
        (parameter("n", POSITIVE), parameter("p", CHANCE)),
        "count",
        _negative_binomial,
        lambda rng, n, p: _poisson_draw(rng, rng.gamma(n, (1 - p) / p)),
        lambda x, n, p: log_lower_beta(n, x + 1, p, 1 - p),
        lambda x, n, p: log_lower_beta(x + 1, n, 1 - p, p),
        moments=lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2),
        variants=(
            (
                (parameter("mean", NONNEGATIVE), parameter("dispersion", POSITIVE)),
                lambda mean, dispersion: (dispersion, _sigmoid(log(dispersion) - log(mean))),
            ),
        ),
    ),
)
