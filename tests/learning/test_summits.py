"""Fits whose climbs meet walls, start far off in size, or have no top."""

import numpy as np
import pytest
from scipy import optimize, stats

import ppl

RNG = np.random.default_rng(3)
X, U = RNG.normal(size=40), RNG.uniform(2, 7, 40)
LOGISTIC = "param a; param b; plate i in N { data x[i]; node y[i] ~ Bernoulli(logit = a + b * x[i]) }"


@pytest.mark.parametrize(
    ("law", "expected"),
    [("Uniform(a, b)", (U.min(), U.max())), ("Pareto(a, b)", (1 / np.log(U / U.min()).mean(), U.min()))],
)
def test_the_ends_of_a_range_meet_the_data(law, expected):
    fit = ppl.parse(f"param a; param b; node y[N] ~ {law}").fit({"y": U})
    assert fit.converged
    np.testing.assert_allclose([fit.params["a"], fit.params["b"]], expected, rtol=1e-6)


def test_a_slanted_wall_is_no_summit():
    with pytest.warns(UserWarning, match="edge"):
        assert not ppl.parse("param m = 6; param w = 9; node y[N] ~ Uniform(m - w, m + w)").fit({"y": U}).converged


@pytest.mark.parametrize(
    ("x", "y"),
    [(X + 5, X > 0.3), ([0, 0, 0, 1, 1], [0, 1, 0, 1, 1]), ([0, 0, 1, 1, 1], [0, 0, 1, 0, 1])],
)
def test_separation_is_reported(x, y):
    with pytest.warns(UserWarning, match="no maximum"):
        assert not ppl.parse(LOGISTIC).fit({"x": x, "y": y}).converged


def test_a_steep_slope_is_no_separation():
    assert ppl.parse(LOGISTIC).fit({"x": [*X, -0.01, 0.01, 1e3], "y": [*(X > 0), True, False, True]}).converged


def test_a_decay_rate_is_found_in_any_units():
    model = ppl.parse(
        "param v; param k; param s; plate i in N { data x[i]; node y[i] ~ Normal(v * exp(-k * x[i]), s) }"
    )
    y = 200 * np.exp(-U / 3) + X
    v, k = optimize.curve_fit(lambda x, v, k: v * np.exp(-k * x), U, y, (200, 0.3))[0]
    for unit in (1e-3, 1e3, 1e7):
        found = model.fit({"x": U * unit, "y": y}).params
        np.testing.assert_allclose([found["v"], found["k"] * unit], [v, k], rtol=1e-5)


@pytest.mark.parametrize("spread", ["S", "precision = S"])
def test_columns_may_have_very_different_units(spread):
    model = ppl.parse(f"""param m[2, 2]; param S[2, 2, 2]: covariance
    plate i in N {{ node z[i] ~ Categorical([0.5, 0.5]); node y[i, 2] ~ MvNormal(m[z[i]], {spread}[z[i]]) }}""")
    halves = RNG.normal(size=(2, 30, 2)) + np.array([0, 30])[:, None, None]
    best = sum(stats.multivariate_normal(y.mean(0), np.cov(y.T, ddof=0)).logpdf(y).sum() for y in halves)
    fit = model.fit({"y": halves.reshape(-1, 2) * [1e-6, 1e6]}, restarts=6)
    assert fit.log_likelihood == pytest.approx(best + 60 * np.log(0.5))


def test_a_rate_of_zero_still_makes_a_model():
    fit = ppl.parse("param r: positive; node y[N] ~ Poisson(r)").fit({"y": [0, 0]})
    assert fit.model.infer({"y": [0, 0]}).log_evidence == pytest.approx(0)


def test_cuts_need_no_type():
    fit = ppl.parse("param c[2]; node y[N] ~ OrderedLogistic(0, c)").fit({"y": [0, 1, 1, 2]})
    np.testing.assert_allclose(fit.params["c"], [-np.log(3), np.log(3)], rtol=1e-5)


def test_a_crawl_from_a_tiny_variance_is_not_convergence():
    model = ppl.parse("""param m = 0; param v: positive = 1e-12
    plate g in G { node a[g] ~ Normal(m, var = v); node y[g] ~ Normal(a[g], 1) }""")
    fit = model.fit({"y": 3 * U})
    np.testing.assert_allclose([fit.params["m"], fit.params["v"]], [3 * U.mean(), 9 * U.var() - 1], rtol=1e-4)


def test_a_crawl_from_a_tiny_chance_is_not_convergence():
    model = ppl.parse("""param w[2] = [1, 1e-30]
    plate i in N { node z[i] ~ Categorical(w); node y[i] ~ Bernoulli([0.2, 0.8][z[i]]) }""")
    np.testing.assert_allclose(model.fit({"y": [0, 1]}).params["w"], 0.5, atol=1e-3)


def test_a_growth_curve_needs_no_starting_values():
    model = ppl.parse("""param a; param k; param c
    plate i in N { data x[i]; node y[i] ~ Normal(a / (1 + exp(-k * (x[i] - c))), 1) }""")
    y = 50 * stats.logistic.cdf(U, 4.5, 0.4) + X
    best = optimize.curve_fit(lambda x, a, k, c: a * stats.logistic.cdf(k * (x - c)), U, y, (50, 2.5, 4.5))[0]
    found = model.fit({"x": U * 1000, "y": y}).params
    np.testing.assert_allclose([*found.values()], best * [1, 1e-3, 1e3], rtol=1e-4)
