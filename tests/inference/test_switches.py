"""Finite unknowns tied to continuous or unbounded ones, and what may be summed out without a look."""

import numpy as np
import pytest
from scipy import stats

import ppl

TAIL = stats.norm.sf(2)
# Each has a switch `z` and an observation `y`: its value, and its joint density with z false and with z true.
SWITCHES = [
    (
        "node z ~ Bernoulli(0.01); node x ~ Normal(if z then 10 else 0, 1); node y ~ Normal(x, 2)",
        9,
        [0.99, 0.01] * stats.norm.pdf(9, [0, 10], 5**0.5),
    ),
    (
        "node x ~ Normal(0, 1); node z ~ Bernoulli(x > 2); node y ~ Bernoulli(if z then 0.99 else 0.01)",
        True,
        [0.01 * (1 - TAIL), 0.99 * TAIL],
    ),
    (
        "node z ~ Bernoulli(0.05); node b ~ Normal(0, if z then 10 else 0.001); node y ~ Normal(b, 1)",
        3,
        [0.95, 0.05] * stats.norm.pdf(3, 0, np.hypot(1, [0.001, 10])),
    ),
    (
        "node z ~ Bernoulli(0.05); node k ~ Poisson(if z then 60 else 2); node y ~ Binomial(k, 0.02)",
        1,
        [0.95, 0.05] * stats.poisson.pmf(1, [0.04, 1.2]),
    ),
    (
        "node z ~ Bernoulli(0.05); node x ~ if z then Uniform(2, 3) else Uniform(0, 1); node y ~ Normal(x, 0.5)",
        1.8,
        [0.95, 0.05] * (stats.norm.cdf([1, 3], 1.8, 0.5) - stats.norm.cdf([0, 2], 1.8, 0.5)),
    ),
    (
        "node z ~ Bernoulli(0.2); node p ~ Beta(if z then 90 else 10, 50); node y ~ Binomial(6, p)",
        3,
        [0.8, 0.2] * stats.betabinom.pmf(3, 6, [10, 90], 50),
    ),
]


@pytest.mark.parametrize("method", ["gibbs", "mh"])
@pytest.mark.parametrize(("text", "y", "weights"), SWITCHES, ids=[row[0] for row in SWITCHES])
def test_switch_moves_with_what_it_governs(text, y, weights, method):
    model = ppl.parse(text)
    for seed in range(3):
        found = model.infer({"y": y}, method=method, seed=seed)["z"]
        assert abs(found.mean - weights[1] / sum(weights)) < 5 * found.mcse


@pytest.mark.parametrize("seed", range(4))
def test_switch_over_too_many_children_is_not_trusted(seed):
    model = ppl.parse("node z ~ Bernoulli(0.01); node x[20] ~ Normal(10 * z, 1); node y ~ Normal(mean(x), 2)")
    assert not model.infer({"y": 9}, seed=seed, draws=500).converged


@pytest.mark.parametrize("method", ["enumerate", "forward-backward", "gibbs"])
def test_truncation_that_can_leave_nothing_is_evidence(method):
    model = ppl.parse("node n ~ Binomial(3, 0.5); node k ~ Truncated(Binomial(n, 0.5), lower = 2)")
    found = model.infer(method=method, seed=0)
    assert found["n"].mean == pytest.approx(2.25, abs=1e-12 if found.exact else 0.05)
    assert found["k"].probs[-1] == pytest.approx(1 / 16, abs=1e-12 if found.exact else 0.03)


def test_many_uniform_leaves():
    model = ppl.parse("node d[12] ~ DiscreteUniform(1..6)")
    np.testing.assert_allclose(model.infer()["d"].probs, 1 / 6)
    assert model.query("P(d[0] + d[1] = 7)") == pytest.approx(1 / 6)


def test_prediction_from_a_continuous_parent_gets_a_sampler():
    assert ppl.parse("node x ~ Beta(2, 3); node y ~ Bernoulli(x)").query("P(y)", seed=0).mean == pytest.approx(
        0.4, abs=0.04
    )
    series = ppl.parse("plate t in n { node y[t] ~ Normal(if first(t) then 0 else 0.5 * y[t - 1], 1) }")
    np.testing.assert_allclose(series.query("P(y)", {"y": [1, 2, None, None]}, seed=0).mean, [1, 2, 1, 0.5], atol=0.1)


def test_let_with_no_mean_does_not_fail_the_run():
    model = ppl.parse("node r ~ Gamma(2, 1); node y ~ Poisson(r); node a[2] ~ Poisson(r); let ratio = a[0] / a[1]")
    assert model.infer({"y": 3}, seed=0)["r"].mean == pytest.approx(2.5, abs=0.1)


@pytest.mark.parametrize("seed", range(6))
def test_count_under_a_vague_log_rate_starts_within_reach(seed):
    model = ppl.parse("node b ~ Normal(0, 100); node n[3] ~ Poisson(exp(b)); node y[3] ~ Binomial(n, 0.5)")
    assert model.infer({"y": [30, 40, 38]}, seed=seed)["b"].mean == pytest.approx(np.log(72), abs=0.03)


def test_proposal_over_a_range_is_read_by_value():
    model = ppl.parse("node k ~ Truncated(Poisson(9), lower = 1, upper = 10)")
    found = model.infer(method="mh", proposals={"k": "DiscreteUniform(1..10)"}, seed=0)
    weights = stats.poisson.pmf(np.arange(1, 11), 9)
    assert abs(found["k"].mean - weights @ np.arange(1, 11) / weights.sum()) < 5 * found["k"].mcse


def test_mixture_far_from_its_prior_usually_finds_its_components_at_once():
    model = ppl.parse("""
    node w[3] ~ Dirichlet(1); node m[3]: ordered ~ Normal(0, 100); node s[3] ~ HalfNormal(5)
    plate i in n { node z[i] ~ Categorical(w); node y[i] ~ Normal(m[z[i]], s[z[i]]) }
    """)
    y = np.random.default_rng(0).normal(np.repeat([10, 20, 30], 60), 1.5)
    runs = [model.infer({"y": y}, "m", seed=seed, warmup=500, draws=100)["m"].draws for seed in range(10)]
    is_found = np.all(np.abs(np.concatenate(runs).mean(axis=1) - [10, 20, 30]) < 1, axis=1)
    assert is_found.mean() > 0.85
