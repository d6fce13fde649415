"""The shapes, labels and tables of results."""

import numpy as np
import pytest

import ppl

MEANS = ppl.parse("plate c in cities { node a[c] ~ Normal(0, 1); node y[c] ~ Normal(a[c], 1) }")
CITIES = {"y": {"St Louis": 2, "Oslo": -4, "Rome": None}}
TOPICS = ppl.parse("""
domain Topic = {art, law}
plate d in docs { plate n in tokens[d] {
  node z[d, n]: Topic ~ Categorical([0.5, 0.5])
  node w[d, n] ~ Bernoulli(if z[d, n] == art then 0.8 else 0.2)
} }
""")
WORDS = {"w": [[1, 0], [], [1]]}


@pytest.fixture(scope="module")
def post():
    return MEANS.infer(CITIES, method="gibbs", seed=0, chains=3, draws=2000)


def test_draws_and_their_summaries(post):
    a = post["a"]
    assert a.draws.shape == (3, 2000, 3)
    assert a.mean == pytest.approx([1, -2, 0], abs=0.06)
    assert a.sd == pytest.approx([0.5**0.5, 0.5**0.5, 1], abs=0.06)
    assert a.mean == pytest.approx(a.draws.mean(axis=(0, 1)))
    assert a.quantile(0.9) == pytest.approx(np.quantile(a.draws, 0.9, axis=(0, 1)))
    assert (post.exact, post.converged) == (False, True)


def test_elements_and_expressions_share_the_draws(post):
    draws = post["a"].draws
    assert post['a["St Louis"]'].draws.tolist() == draws[..., 0].tolist()
    assert post["a[Oslo] - a[Rome]"].mean == pytest.approx((draws[..., 1] - draws[..., 2]).mean())
    assert post.prob("a[Rome] > 0 and a[Oslo] < -2") == pytest.approx(
        ((draws[..., 2] > 0) & (draws[..., 1] < -2)).mean()
    )
    assert post.prob("a > 0") == pytest.approx((draws > 0).mean(axis=(0, 1)))


def test_observed_elements_keep_their_places(post):
    y = post["y"]
    assert (y.draws[..., :2] == [2, -4]).all()
    assert y.sd == pytest.approx([0, 0, 2**0.5], abs=0.06)
    assert [row["name"] for row in post.summary().rows] == ['a["St Louis"]', "a[Oslo]", "a[Rome]", "y[Rome]"]


def test_to_arviz(post):
    exported = post.to_arviz().posterior["a"]
    assert exported.dims == ("chain", "draw", "cities")
    assert exported.sel(cities="Oslo").values.tolist() == post["a[Oslo]"].draws.tolist()


def test_to_arviz_with_names_that_clash():
    model = ppl.parse(
        "data N = 2; domain D = 2; node draw ~ Normal(0, 1); node x[D, D] ~ Normal(0, 1); node y[chain] ~ Normal(0, 1)"
    )
    post = model.infer({"chain": 3}, seed=0, draws=10)
    exported = post.to_arviz().posterior
    assert exported["x"].values.tolist() == post["x"].draws.tolist()
    assert exported["y"].shape == (4, 10, 3)
    assert exported["draw_"].values.tolist() == post["draw"].draws.tolist()


def test_targets_limit_what_is_kept():
    post = MEANS.infer(CITIES, targets=["a[Oslo]", "sum(a)", "a[Oslo]"], method="gibbs", seed=0)
    assert list(post) == ["a[Oslo]", "sum(a)"]
    assert [post["a[Oslo]"].mean, post["sum(a)"].mean] == pytest.approx([-2, -1], abs=0.15)
    assert post["y[Oslo]"].mean == -4
    assert post["a[Rome]"].draws.shape == (4, 1000)
    with pytest.raises(ppl.ModelError, match="targets"):
        post["y"]


@pytest.mark.parametrize("method", ["enumerate", "forward-backward", "gibbs"])
def test_a_ragged_result_has_an_array_for_each_row(method):
    z = TOPICS.infer(WORDS, targets="z", method=method, seed=0)["z"]
    assert z.states == ["art", "law"]
    assert [row.shape for row in z.probs] == [(2, 2), (0, 2), (1, 2)]
    assert np.concatenate(z.probs)[:, 0] == pytest.approx([0.8, 0.2, 0.8], abs=0.04)
    if method == "gibbs":
        assert [row.shape for row in z.draws] == [(4, 1000, 2), (4, 1000, 0), (4, 1000, 1)]
        assert (z.draws[2] == "art").mean() == pytest.approx(z.probs[2][0, 0])


def test_ragged_map_and_simulate():
    assert [row.tolist() for row in TOPICS.map(WORDS)["z"]] == [["art", "law"], [], ["art"]]
    assert [row.shape for row in TOPICS.simulate({"tokens": [2, 0, 1]}, n=5)["z"]] == [(5, 2), (5, 0), (5, 1)]


def test_exact_moments_and_quantiles_use_values_not_positions():
    x = ppl.parse("node x: {30, 10, 20, 5} ~ Categorical([0.2, 0.5, 0.3, 0])").infer()["x"]
    assert (x.mean, x.sd) == pytest.approx((17, 61**0.5))
    assert [x.quantile(level) for level in (0, 0.5, 0.6, 1)] == [10, 10, 20, 30]


def test_a_table_of_an_exact_posterior():
    assert str(ppl.load("sprinkler").infer({"Rain": True, "Cloudy": True})).splitlines() == [
        "            false    true",
        "Sprinkler  0.9000  0.1000",
        "",
        "          dry     wet",
        "Grass  0.0910  0.9090",
        "",
        "exact, by enumerate; log evidence -0.916291",
    ]


def test_a_long_array_is_cut_short_only_in_print():
    summary = ppl.load("casino").infer({"roll": [6] * 100}).summary()
    assert "... and 80 more" in str(summary)
    assert len(summary.rows) == 100


def test_a_sampled_count_is_summarised_by_its_moments():
    (row,) = ppl.parse("node k ~ Poisson(1)").infer(seed=0).summary().rows
    assert [row["mean"], row["sd"], row["5%"]] == pytest.approx([1, 1, 0], abs=0.1)


def test_a_short_run_comes_with_its_verdict():
    post = MEANS.infer(CITIES, method="gibbs", seed=0, draws=10)
    assert not post.converged
    assert "NOT CONVERGED" in str(post)
    with pytest.raises(ppl.NotConverged) as caught:
        MEANS.query("P(a[Oslo] > -2)", CITIES, method="gibbs", seed=0, draws=10)
    assert caught.value.posterior.method == "gibbs"


def test_quantiles_of_draws_are_numpys():
    found = ppl.parse("node x[3] ~ Gamma(2, 1)").infer(seed=0, chains=3, draws=33)["x"]
    for level in (0, 0.05, 0.5, 0.777, 1):
        np.testing.assert_allclose(found.quantile(level), np.quantile(found.draws, level, axis=(0, 1)), rtol=1e-14)
