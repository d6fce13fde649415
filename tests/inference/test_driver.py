"""Starting, tied unknowns, stopping, memory and seeds."""

import numpy as np
import pytest
from scipy import special, stats

import ppl

pytestmark = pytest.mark.parametrize("method", ["gibbs", "mh"])
MIXTURE = (
    "node m[2] ~ Normal([0, 1], 10); node z[n] ~ DiscreteUniform(2); plate i in n { node y[i] ~ Normal(m[z[i]], 0.5) }"
)


def test_one_seed_gives_the_same_draws_at_any_thread_count(method):
    model = ppl.load("mixture")
    data = {"y": np.r_[np.linspace(-3, -1, 40), np.linspace(1, 3, 40), np.nan]}
    one, two, other = (
        model.infer(data, method=method, seed=seed, threads=threads, draws=400)
        for seed, threads in ((5, 1), (5, 2), (6, 2))
    )
    for name in one:
        np.testing.assert_array_equal(one[name].draws, two[name].draws)
    assert not np.array_equal(one["mean"].draws, other["mean"].draws)


def test_chains_start_apart(method):
    first = ppl.parse("node x ~ Normal(0, 10); node y ~ Normal(x, 0.01); node w ~ Normal(y, 50)").infer(
        {"w": 0}, method=method, seed=0, warmup=0, draws=1
    )
    assert np.ptp(first["x"].draws) > 1


def test_equal_coins_move_together(method):
    posterior = ppl.parse("node a ~ Bernoulli(0.3); node b ~ Bernoulli(0.4); let same = a == b").infer(
        {"same": True}, method=method, seed=0, draws=5000, block="zeros"
    )
    assert posterior.prob("a") == pytest.approx(2 / 9, abs=0.015)


def test_fair_coins_do_not_flip_in_step(method):
    posterior = ppl.parse("node a: bool; node b: bool").infer(method=method, seed=0, draws=5000)
    assert posterior.prob("a == b") == pytest.approx(0.5, abs=0.04)


def test_long_deterministic_cycle_moves_whole(method):
    text = """
    data turn = [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    plate t in 300 { node z[t] ~ Categorical(if first(t) then [0.2, 0.3, 0.5] else turn[z[t - 1]]) }
    node y ~ Bernoulli(if z[299] == 2 then 0.9 else 0.3)
    """
    posterior = ppl.parse(text).infer({"y": True}, method=method, seed=0, block="zeros")
    np.testing.assert_allclose(posterior["z[0]"].probs, np.array([0.18, 0.09, 0.15]) / 0.42, atol=0.04)


def test_counts_with_a_known_sum(method):
    posterior = ppl.parse("node a ~ Poisson(2); node b ~ Poisson(6); let total = a + b").infer(
        {"total": 100}, method=method, seed=0
    )
    assert np.all(posterior["a"].draws + posterior["b"].draws == 100)
    assert abs(posterior["a"].mean - 25) < 5 * posterior["a"].mcse


@pytest.mark.slow
def test_sum_of_too_many_bits_for_one_block(method):
    text = """
    plate i in 20 { node x[i] ~ Bernoulli(if i < 10 then 0.4 else 0.7) }
    let ones = sum(x)
    let early = sum(i in 10: x[i])
    """
    posterior = ppl.parse(text).infer({"ones": 6}, method=method, seed=0)
    weights = stats.binom.pmf(np.arange(7), 10, 0.4) * stats.binom.pmf(6 - np.arange(7), 10, 0.7)
    assert abs(posterior["early"].mean - weights @ np.arange(7) / weights.sum()) < 5 * posterior["early"].mcse


@pytest.mark.slow
def test_value_that_constraints_force_may_stay_still(method):
    posterior = ppl.parse("node x[20] ~ Bernoulli(0.4); let some = any(x)").infer(
        {"some": False}, method=method, seed=0
    )
    assert not posterior["x"].draws.any()


def test_latent_multinomial(method):
    text = "node k[3] ~ Multinomial(30, [0.2, 0.3, 0.5]); node seen ~ Binomial(k[0], 0.5)"
    posterior = ppl.parse(text).infer({"seen": 8}, method=method, seed=0)
    assert abs(posterior["k[0]"].mean - (8 + 22 / 9)) < 5 * posterior["k[0]"].mcse


def test_trapped_chain_is_not_trusted(method):
    """The two solutions are too far apart for any move, and a lone chain has no other to disagree with."""
    model = ppl.parse("node x[24] ~ Bernoulli(0.5); let unanimous = all(x) or not any(x)")
    posterior = model.infer({"unanimous": True}, method=method, seed=0, chains=1, draws=500)
    assert not posterior.converged
    assert "never moved, though it has other possible values" in posterior.faults[0]


def test_start_is_found_for_a_count_far_beyond_its_prior(method):
    posterior = ppl.parse("node n ~ Poisson(3); node k ~ Binomial(n, 0.5)").infer({"k": 400}, method=method, seed=0)
    assert abs(posterior["n"].mean - 401.5) < 5 * posterior["n"].mcse


def test_start_is_found_in_a_narrow_window(method):
    posterior = ppl.parse("node x ~ Normal(0, 1); node y ~ Uniform(x - 0.5, x + 0.5)").infer(
        {"y": 9}, method=method, seed=0
    )
    assert abs(posterior["x"].mean - stats.truncnorm.mean(8.5, 9.5)) < 5 * posterior["x"].mcse


def test_no_start_names_the_node_and_its_value(method):
    text = "node x ~ Normal(0, 1); node a ~ Uniform(x - 1, x + 1); node b ~ Uniform(x - 1, x + 1)"
    with pytest.raises(ppl.Intractable, match=r"`a` = 0 stays impossible|`b` = 5 stays impossible"):
        ppl.parse(text).infer({"a": 0, "b": 5}, method=method, seed=0)


def test_impossible_evidence(method):
    with pytest.raises(ppl.ImpossibleEvidence, match="`b`"):
        ppl.parse("node a ~ Bernoulli(0.3); node b ~ Bernoulli(a); node c ~ Normal(a, 1)").infer(
            {"a": 0, "b": 1}, method=method
        )


def test_run_grows_until_it_passes(method):
    model = ppl.parse("node x ~ Normal(0, 1); node y ~ Normal(x, 0.15); node w ~ Normal(y, 10)")
    assert not model.infer({"w": 1}, method=method, seed=0, draws=1000, without="blocking").converged
    posterior = model.infer({"w": 1}, method=method, seed=0, without="blocking")
    assert posterior.converged
    assert min(posterior["x"].ess_bulk, posterior["x"].ess_tail) >= 400


def test_swapped_labels_of_unlike_priors_are_refused_with_the_run(method):
    data = {"y": np.r_[np.linspace(-6, -4, 20), np.linspace(4, 6, 20)]}
    with pytest.raises(ppl.NotConverged, match=r"(?s)`m\[\d\]` has R-hat.*ordered") as caught:
        ppl.parse(MIXTURE).infer(data, method=method, seed=1, chains=8, max_sweeps=8000)
    assert not caught.value.posterior.converged
    assert caught.value.posterior["m"].draws.shape[0] == 8


@pytest.mark.parametrize(
    "text", ["node x: real", "node x: positive", "node x: real; node y ~ Bernoulli(logit = x); observe y = true"]
)
def test_improper_posterior_is_refused(method, text):
    with pytest.raises(ppl.NotConverged, match="`x`"):
        ppl.parse(text).infer(method=method, seed=0, max_sweeps=20_000)


def test_large_array_keeps_summaries_unless_it_is_a_target(method):
    model = ppl.parse(
        """
        plate i in n { node z[i] ~ Bernoulli(0.4)
        node x[i] ~ Normal(0, 1)
        node y[i] ~ Normal(2 * z[i], 1)
        node w[i] ~ Normal(x[i], 1) }
        """
    )
    y = np.linspace(-1, 3, 1200)
    posterior = model.infer({"y": y, "w": y}, method=method, seed=0)
    assert posterior.converged
    np.testing.assert_allclose(posterior["z"].probs[:, 1], special.expit(special.logit(0.4) + 2 * y - 2), atol=0.06)
    assert np.abs((posterior["x"].mean - y / 2) / posterior["x"].mcse).max() < 5.5
    np.testing.assert_allclose(posterior["x"].sd, 0.5**0.5, rtol=0.12)
    with pytest.raises(ppl.Error, match="targets"):
        _ = posterior["z"].draws
    assert model.infer({"y": y, "w": y}, ["z"], method=method, seed=0, draws=50)["z"].draws.shape == (4, 50, 1200)


def test_other_data_compiles_nothing(method):
    from ppl.native.machine import library_of

    model = ppl.load("pumps")
    model.infer({"t": [1, 2, 3], "x": [0, 4, 1]}, method=method, draws=10)
    compiled = library_of.cache_info().misses
    model.infer({"t": [5, 2, 3, 8, 1], "x": [1, 1, 0, 9, 2]}, method=method, draws=10)
    assert library_of.cache_info().misses == compiled


@pytest.mark.parametrize(
    "option", [{"draws": 0}, {"chains": 1.5}, {"scan": "backwards"}, {"block": "all"}, {"warmup": -1}]
)
def test_bad_option_is_named(method, option):
    with pytest.raises(ppl.ModelError, match=next(iter(option))):
        ppl.load("xor").infer(method=method, **option)


@pytest.mark.parametrize("seed", range(6))
def test_frozen_field_is_never_trusted(method, seed):
    """Every spin is as likely up as down, but a chain never leaves the mode that it starts in."""
    posterior = ppl.load("ising").infer({"n": 12, "coupling": 1.0}, method=method, seed=seed, warmup=200, draws=200)
    assert not posterior.converged


def test_mirrored_modes_are_never_mistaken_for_one(method):
    model = ppl.parse("node a ~ Normal(0, 3); node b ~ Normal(0, 3); node y[2] ~ Normal([a * b, a - b], 0.1)")
    for seed in range(25):
        posterior = model.infer({"y": [9, 0]}, method=method, seed=seed, warmup=300, draws=100)
        assert 0 < posterior.prob("a > 0") < 1
