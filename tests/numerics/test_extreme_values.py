"""Far tails, extreme logits, and scales and shapes near the limits of a double."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import ppl


def log_joint(law, x, **data):
    declared = "".join(f"data {name}\n" for name in data)
    return ppl.parse(f"{declared}node x ~ {law}").log_joint({"x": x, **data})


def log_integral(reference, x, direction, width):
    """The log of the mass from `x` onwards, for a density that has died away within `width`."""
    top = reference.logpdf(x)
    area = integrate.quad(lambda t: np.exp(reference.logpdf(x + direction * width * t) - top), 0, 1, epsabs=0)[0]
    return top + math.log(area * width)


def log_sum(reference, values):
    return special.logsumexp(reference.logpmf(values))


LOG_2 = math.log(2)
# A distribution, the side, the bound, and the log of the mass at or beyond it.
FAR_TAILS = [
    ("Normal(0, 1)", "upper", 60, stats.norm.logsf(60)),
    ("Normal(0, 1)", "lower", -60, stats.norm.logsf(60)),
    ("LogNormal(0, 0.1)", "upper", 1000, stats.norm.logsf(10 * math.log(1000))),
    ("HalfNormal(1)", "upper", 60, stats.norm.logsf(60) + LOG_2),
    ("HalfNormal(1)", "lower", 1e-30, math.log(1e-30 * math.sqrt(2 / math.pi))),
    ("HalfCauchy(1)", "lower", 1e-30, math.log(2e-30 / math.pi)),
    ("Cauchy(0, 1)", "upper", 1e200, math.log(1e-200 / math.pi)),
    ("Laplace(0, 1)", "upper", 2000, -2000 - LOG_2),
    ("Logistic(0, 1)", "lower", -2000, -2000),
    ("Exponential(2)", "upper", 2000, -4000),
    ("Weibull(2, 1)", "upper", 100, -1e4),
    ("Weibull(200, 1)", "lower", 1e-3, 200 * math.log(1e-3)),
    ("Pareto(300, 1)", "upper", 1000, -300 * math.log(1000)),
    ("Gamma(2, 1)", "upper", 2000, math.log(2001) - 2000),
    ("Gamma(0.5, 1)", "upper", 800, stats.norm.logsf(40) + LOG_2),
    ("Gamma(300, 1)", "lower", 2, log_integral(stats.gamma(300), 2, -1, 0.5)),
    ("Gamma(1e6, 1)", "lower", 9.6e5, log_integral(stats.gamma(1e6), 9.6e5, -1, 1000)),
    ("Gamma(1e6, 1)", "upper", 1.04e6, log_integral(stats.gamma(1e6), 1.04e6, 1, 1000)),
    ("InverseGamma(2, 1)", "lower", 1 / 2000, math.log(2001) - 2000),
    ("InverseGamma(300, 1)", "upper", 0.5, log_integral(stats.gamma(300), 2, -1, 0.5)),
    ("Beta(500, 1)", "lower", 0.01, 500 * math.log(0.01)),
    ("Beta(3000, 4000)", "upper", 0.7, log_integral(stats.beta(3000, 4000), 0.7, 1, 0.005)),
    ("Beta(0.001, 1)", "upper", 1e-20, math.log(1 - 1e-20**0.001)),
    ("StudentT(500, 0, 1)", "upper", 200, log_integral(stats.t(500), 200, 1, 20)),
    ("StudentT(1e6, 0, 1)", "lower", -40, log_integral(stats.t(1e6), -40, -1, 1)),
    ("StudentT(2, 0, 1)", "upper", 1e200, -2 * math.log(1e200) - LOG_2),
    ("Poisson(2)", "upper", 500, log_sum(stats.poisson(2), np.arange(500, 600))),
    ("Poisson(2000)", "lower", 3, log_sum(stats.poisson(2000), np.arange(4))),
    ("Poisson(log_rate=-800)", "upper", 1, -800),
    ("Binomial(5000, 0.5)", "lower", 100, log_sum(stats.binom(5000, 0.5), np.arange(101))),
    ("Binomial(5000, 0.5)", "upper", 4000, log_sum(stats.binom(5000, 0.5), np.arange(4000, 5001))),
    ("Binomial(3, logit=800)", "lower", 2, math.log(3) - 800),
    ("NegativeBinomial(2.5, 0.5)", "upper", 3000, log_sum(stats.nbinom(2.5, 0.5), np.arange(3000, 3100))),
    ("NegativeBinomial(3000, 0.5)", "lower", 10, log_sum(stats.nbinom(3000, 0.5), np.arange(11))),
    ("Geometric(0.5)", "upper", 3000, -3000 * LOG_2),
    (
        "BetaBinomial(2000, 2000, 2000)",
        "upper",
        1990,
        log_sum(stats.betabinom(2000, 2000, 2000), np.arange(1990, 2001)),
    ),
    ("Categorical(logits=[0, 0, -900])", "upper", 2, -900 - LOG_2),
]


@pytest.mark.parametrize(("law", "side", "bound", "expected"), FAR_TAILS)
def test_far_tails(law, side, bound, expected):
    assert log_joint(f"Censored({law}, {side}={bound})", bound) == pytest.approx(expected, rel=1e-9)
    assert log_joint(f"Censored({law}, {side}=b)", bound, b=bound) == pytest.approx(expected, rel=1e-9)
    kept = f"Truncated({law}, {'lower' if side == 'upper' else 'upper'}={bound})"
    assert log_joint(kept, bound) == pytest.approx(log_joint(law, bound) - expected, abs=1e-6)
    draws = ppl.parse(f"node x ~ {kept}").simulate(n=20, seed=0)["x"]
    assert np.all(np.isfinite(draws) & (draws >= bound if side == "upper" else draws <= bound))


@pytest.mark.parametrize(
    ("law", "reference"),
    [
        ("Truncated(Normal(0, 1), lower=40, upper=40.1)", stats.truncnorm(40, 40.1)),
        ("Truncated(Normal(0, 1), upper=-40)", stats.truncnorm(-np.inf, -40)),
        ("Truncated(Gamma(1, 1), lower=2000)", stats.expon(2000)),
        ("Truncated(StudentT(3, 0, 1), upper=-1e120)", stats.pareto(3, scale=1e120)),
    ],
)
def test_draws_from_a_far_tail(law, reference):
    draws = ppl.parse(f"node x ~ {law}").simulate(n=500, seed=0)["x"]
    assert stats.kstest(-draws if "StudentT" in law else draws, reference.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("law", "value", "x", "expected"),
    [
        ("Bernoulli(logit={})", 40, False, -40),
        ("Bernoulli(logit={})", 800, False, -800),
        ("Bernoulli(logit={})", -800, True, -800),
        ("Bernoulli(logit={})", 800, True, 0),
        ("Bernoulli({})", 0, True, -np.inf),
        ("Bernoulli({})", 1, True, 0),
        ("Binomial(3, logit={})", 800, 1, math.log(3) - 1600),
        ("Binomial(3, {})", 1, 3, 0),
        ("Binomial(3, {})", 0, 0, 0),
        ("Binomial({}, 0.5)", 0, 0, 0),
        ("Categorical(logits=[0, {}])", 900, 0, -900),
        ("OrderedLogistic({}, [0, 1])", 900, 0, -900),
        ("OrderedLogistic({}, [0, 1])", 900, 1, -899 + math.log1p(-math.exp(-1))),
        ("Poisson(log_rate={})", -800, 2, -1600 - LOG_2),
        ("Poisson({})", 0, 0, 0),
        ("Poisson({})", 0, 1, -np.inf),
        ("Geometric({})", 1, 0, 0),
        ("NegativeBinomial(2, {})", 1, 0, 0),
        ("NegativeBinomial(mean={}, dispersion=2)", 0, 0, 0),
        ("NegativeBinomial(mean=3, dispersion={})", 1e18, 5, stats.poisson(3).logpmf(5)),
        ("NegativeBinomial({}, 0.999)", 2e4, 25, stats.nbinom(2e4, 0.999).logpmf(25)),
        ("BetaBinomial(9, {0}, {0})", 1e15, 4, stats.binom(9, 0.5).logpmf(4)),
        ("StudentT({}, 0, 1)", 1e18, 2, stats.norm.logpdf(2)),
        ("Normal(0, {})", 1e-150, 1e-150, stats.norm(0, 1e-150).logpdf(1e-150)),
        ("Normal(0, {})", 1e150, 1e150, stats.norm(0, 1e150).logpdf(1e150)),
        ("Normal({}, 0.001)", 1e9, 1e9 + 2**-10, stats.norm(0, 0.001).logpdf(2**-10)),
        ("Cauchy(0, {})", 1e-200, 1, math.log(1e-200 / math.pi)),
        ("Laplace(0, {})", 1e-300, 0, -math.log(2e-300)),
        ("Gamma({}, 1)", 1e-10, 1e-300, stats.gamma(1e-10).logpdf(1e-300)),
        ("Exponential(scale={})", 1e300, 1e300, -1 - math.log(1e300)),
    ],
)
def test_extreme_arguments_as_literals_and_as_data(law, value, x, expected):
    assert log_joint(law.format(value), x) == pytest.approx(expected, rel=1e-9)
    assert log_joint(law.format("a"), x, a=value) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("law", "reference"),
    [("Normal(1, 2)", stats.norm(1, 2)), ("Gamma(2, 1)", stats.gamma(2)), ("StudentT(3, 0, 1)", stats.t(3))],
)
def test_bounds_that_work_out_infinite_do_not_truncate(law, reference):
    for a, lower, b, upper in [(0, -np.inf, 0, np.inf), (1, 0, 0, np.inf), (0, -np.inf, 0.25, 4)]:
        expected = reference.logpdf(3) - math.log(reference.cdf(upper) - reference.cdf(lower))
        assert log_joint(f"Truncated({law}, lower=log(a), upper=1/b)", 3, a=a, b=b) == pytest.approx(expected)


@pytest.mark.parametrize("wrapper", ["Truncated", "Censored"])
@pytest.mark.parametrize(("lower", "upper", "values"), [(1.5, 4.5, [2, 3, 4]), (3, 3, [3])])
def test_bounds_on_counts_round_inwards(wrapper, lower, upper, values):
    law = f"{wrapper}(Poisson(3), lower={lower}, upper={upper})"
    assert sum(math.exp(log_joint(law, value)) for value in values) == pytest.approx(1)
    assert np.unique(ppl.parse(f"node x ~ {law}").simulate(n=200, seed=0)["x"]).tolist() == values


@pytest.mark.parametrize(
    "law",
    [
        "Gamma(0.001, 0.001)",
        "InverseGamma(0.001, 0.001)",
        "Beta(0.001, 0.001)",
        "Dirichlet([0.0001, 0.0001, 0.0001])",
        "StudentT(0.001, 0, 1)",
        "Pareto(0.001, 1)",
        "Weibull(0.001, 1)",
        "LogNormal(0, 1000)",
        "NegativeBinomial(0.001, 0.001)",
        "BetaBinomial(5, 0.0001, 0.0001)",
    ],
)
def test_draws_with_tiny_shapes_have_a_finite_density(law):
    draws = ppl.parse(f"node x ~ {law}").simulate(n=300, seed=0)["x"]
    subscripts = "i, 3" if draws.ndim == 2 else "i"
    assert np.isfinite(ppl.parse(f"plate i in 300 {{ node x[{subscripts}] ~ {law} }}").log_joint({"x": draws}))
