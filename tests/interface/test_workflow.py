"""Predictive draws, pointwise likelihoods, traces and ArviZ, against closed forms."""

import json

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.cli.main import main

LINE = "node b[K] ~ Normal(0, 1); plate i in N { data x[i, K]; node y[i] ~ Normal(x[i] @ b, 1) }"
X = np.array([[1, -1.0], [1, 0], [1, 1], [1, 2], [1, 0.5]])
Y = np.array([-1, 0.5, 2, 4, 1.0])
COV = np.linalg.inv(np.eye(2) + X.T @ X)
MEAN = COV @ X.T @ Y
GROUPS = """
data spread = 1
plate g in towns { data height[g]; node a[g] ~ Normal(height[g], spread) }
plate h in houses { data town[h]: towns; node e[h] ~ Normal(0, 0.6); node y[h] ~ Normal(a[town[h]] + e[h], 0.8) }
"""
HOUSES = {"spread": 2, "height": {"Oslo": 0, "Rome": 5}, "town": ["Rome", "Oslo", "Rome"], "y": [9, -5, 9]}
# The mean and the variance of each town's `a`.
ROME, OSLO = ((18 + 5 / 4) / 2.25, 1 / 2.25), (-5 / 1.25, 1 / 1.25)
COINS = "node bent ~ Bernoulli(0.5); node heads[n] ~ Bernoulli(if bent then 0.9 else 0.5)"
BENT = 0.81 / (0.81 + 0.25)


@pytest.fixture(scope="module")
def line():
    return ppl.parse("data N; data K;" + LINE).infer({"x": X, "y": Y}, method="gibbs", seed=0, draws=2000)


@pytest.fixture(scope="module")
def towns():
    return ppl.parse(GROUPS).infer(HOUSES, method="gibbs", seed=0, draws=3000)


def assert_moments(draws, means, variances):
    assert np.abs((draws.mean(axis=0) - means) / np.sqrt(variances)).max() < 0.08
    np.testing.assert_allclose(draws.var(axis=0), variances, rtol=0.1)


def test_prior_predictive_keeps_sizes_and_labels():
    cases = ppl.parse(LINE).simulate({"x": X, "y": Y}, 4000, seed=0, prior=True)
    assert_moments(cases["y"], 0, 1 + (X**2).sum(axis=1))
    model = ppl.parse("node p[vocab] ~ Dirichlet(1); plate d in docs { node w[d, words[d]] ~ Categorical(p) }")
    words = model.simulate({"w": [["a", "a", "a"], [], ["b"]]}, 2000, seed=0, prior=True)["w"]
    assert [row.shape for row in words] == [(2000, 3), (2000, 0), (2000, 1)]
    assert np.mean(words[0] == "b") == pytest.approx(0.5, abs=0.04)


def test_prior_predictive_drops_all_evidence_but_keeps_interventions_and_constraints():
    model = ppl.parse("""
    node a ~ Bernoulli(0.2); node b ~ Bernoulli(0.5); node c ~ Bernoulli(0.1); let both = a and b; observe a = true
    node m[2]: ordered ~ Normal(0, 1)
    """)
    cases = model.simulate({"both": True}, 2000, seed=0, prior=True, do={"c": True}, likelihood={"b": [0.1, 0.9]})
    assert [cases[name].mean() for name in ("a", "b", "c")] == pytest.approx([0.2, 0.5, 1], abs=0.04)
    assert np.all(np.diff(cases["m"]) > 0)
    assert model.simulate(n=5, seed=0)["a"].all()


def test_posterior_predictive_follows_the_draws(line):
    cases = line.simulate(seed=0)
    np.testing.assert_array_equal(cases["b"], line["b"].draws.reshape(-1, 2))
    assert_moments(cases["y"], X @ MEAN, 1 + np.diag(X @ COV @ X.T))
    assert_moments(cases["y"] - cases["b"] @ X.T, 0, 1)
    np.testing.assert_array_equal(*(line.simulate(n=7, seed=1)["y"] for _ in range(2)))


@pytest.mark.parametrize("new", [np.array([[1, 10.0], [1, -3]]), X + 1])
def test_new_inputs(line, new):
    for data in ({"x": new}, {"x": new, "N": len(new), "K": 2, "y": np.zeros(len(new))}):
        assert_moments(line.simulate(data, seed=0)["y"], new @ MEAN, 1 + np.diag(new @ COV @ new.T))


@pytest.mark.parametrize("names", [["Bern", "Rome", "Oslo", "Bern"], ["Bern", "Rome", "Oslo"], ["Rome"]])
def test_groups_are_matched_by_label_and_new_ones_come_from_the_prior(towns, names):
    cases = towns.simulate({"town": names, "height": {"Bern": 20} if "Bern" in names else None}, seed=0)
    means, variances = np.array([{"Bern": (20, 4), "Rome": ROME, "Oslo": OSLO}[name] for name in names]).T
    assert_moments(cases["y"], means, variances + 1)
    assert_moments(cases["e"], 0, 0.36)
    if len(names) == 4:
        assert np.cov(cases["y"].T)[0, 3] == pytest.approx(4, rel=0.1)


def test_groups_with_codes_and_a_table(tmp_path):
    model = ppl.parse("node a[G] ~ Normal(0, 10); plate i in n { data g[i]: G; node y[i] ~ Normal(a[g[i]], 0.01) }")
    posterior = model.infer({"g": [5, 7], "y": [1, 2]}, seed=0)
    (tmp_path / "new.csv").write_text("g\n7\n1\n5\n")
    assert_moments(posterior.simulate(tmp_path / "new.csv", seed=0)["y"], [2, 0, 1], [2e-4, 100, 2e-4])


def test_sizes_as_inputs_and_subscripts_as_numbers():
    model = ppl.parse("""
    data N; data J = 5; node a[1..J] ~ Normal(0, 10); node c ~ Normal(0, 1); let shift = 2 * c
    plate i in 1..N { data g[i]; node y[i] ~ Normal(a[g[i]] + shift, 0.01) }
    """)
    posterior = model.infer({"N": 2, "J": 2, "g": [1, 2], "y": [4, 6]}, do={"shift": 3}, seed=0)
    assert_moments(posterior.simulate({"N": 3, "g": [2, 2, 1]}, seed=0)["y"], [6, 6, 4], 2e-4)
    assert_moments(posterior.simulate({"J": 3, "g": [3, 1]}, seed=0)["y"], [3, 4], [100, 2e-4])
    with pytest.raises(ppl.Error, match="3"):
        posterior.simulate({"g": [3, 1]})


def test_own_effects_are_kept_unless_redrawn(towns):
    np.testing.assert_array_equal(towns.simulate()["e"], towns["e"].draws.reshape(-1, 3))
    assert_moments(towns.simulate(redraw=["a", "e"], seed=0)["y"], [5, 0, 5], 5)


def test_observed_parents_stay_as_they_were():
    model = ppl.parse("""
    node s ~ Exponential(1); node m ~ Normal(0, 1)
    plate i in n { node x[i] ~ Normal(m, 1); node y[i] ~ Normal(x[i], s) }
    """)
    posterior = model.infer({"s": 0.1, "x": [3, 5], "y": [3, 5]}, seed=0)
    assert_moments(posterior.simulate(seed=0)["y"], [3, 5], 0.01)
    assert_moments(posterior.simulate({"x": [7, None, 1]}, seed=0)["y"], [7, 8 / 3, 1], [0.01, 4 / 3 + 0.01, 0.01])


def test_series_starts_from_its_first_value_and_goes_on_under_new_labels():
    text = (
        "node d ~ Normal(1, 0.001); plate t in T { node y[t] ~ if first(t) then Flat() else Normal(y[t - 1] + d, 1) }"
    )
    cases = ppl.parse(text).infer({"y": [10, 0, 0]}, seed=0).simulate(seed=0)["y"]
    assert np.all(cases[:, 0] == 10)
    assert_moments(cases[:, 1:], [11, 12], [1, 2])
    walk = "plate t in T { node x[t] ~ Normal(if first(t) then 0 else x[t - 1], 1); node y[t] ~ Normal(x[t], 0.01) }"
    posterior = ppl.parse(walk).infer({"y": {2001: 1, 2002: 3}}, seed=0)
    assert_moments(posterior.simulate({"T": [2001, 2002, 2003, 2004]}, seed=0)["x"][:, 2:], 3, [1, 2])
    with pytest.raises(ppl.DataError, match="old members first"):
        posterior.simulate({"T": [2003, 2004]})


def test_new_documents():
    model = ppl.parse("node p[vocab] ~ Dirichlet(1); plate d in docs { node w[d, words[d]] ~ Categorical(p) }")
    posterior = model.infer({"w": [["a", "a", "a"], ["b"]]}, seed=0)
    words = posterior.simulate({"words": [1, 0, 2]}, seed=0)["w"]
    assert [row.shape[1] for row in words] == [1, 0, 2]
    assert np.mean(words[2] == "a") == pytest.approx(4 / 6, abs=0.03)
    with pytest.raises(ppl.DataError, match="`p` was inferred as a whole"):
        posterior.simulate({"w": [["c"]]})


@pytest.mark.parametrize("method", ["enumerate", "junction-tree", "likelihood-weighting", "gibbs"])
def test_any_method_that_draws(method):
    posterior = ppl.parse(COINS).infer({"heads": [True, True]}, method=method, seed=0)
    heads = posterior.simulate({"n": 3}, n=4000, seed=0)["heads"]
    assert heads.shape == (4000, 3)
    assert heads.mean() == pytest.approx(0.5 + 0.4 * BENT, abs=0.025)
    chance = np.where(posterior.simulate()["bent"], 0.9, 0.5)
    np.testing.assert_allclose(posterior.log_likelihood()["heads"][..., 1].ravel(), np.log(chance))
    np.testing.assert_allclose(posterior.log_joint().ravel(), np.log(0.5 * chance**2))


def test_refusals(line, towns):
    with pytest.raises(ppl.DataError, match="`K` from 2 members to 3"):
        line.simulate({"x": np.ones((4, 3))})
    with pytest.raises(ppl.DataError, match="no value for `x`"):
        line.simulate({"N": 9})
    with pytest.raises(ppl.DataError, match="names nothing"):
        line.simulate({"X": X})
    with pytest.raises(ppl.DataError, match=r"`height\[Bern\]` is missing"):
        towns.simulate({"town": ["Bern"]})
    for options in ({"redraw": "c"}, {"n": 0}, {"seed": -1}):
        with pytest.raises(ppl.ModelError, match=next(iter(options))):
            line.simulate(**options)
    text = """node z[n] ~ Bernoulli(0.5)
    plate i in n { node x[i] ~ Bernoulli(0.1 + z[i] / 2); node y[i] ~ Normal(x[i], 1) }"""
    with pytest.raises(ppl.DataError, match="evidence about the new `z`"):
        ppl.parse(text).infer({"x": [1], "y": [0]}).simulate({"x": [0, 1]})


def test_only_the_draws_that_are_needed_must_have_been_kept():
    posterior = ppl.parse(GROUPS).infer(HOUSES, targets="a", method="gibbs", seed=0, draws=20)
    assert posterior.simulate({"town": ["Oslo"]})["y"].shape == (80, 1)
    for ask in (posterior.simulate, posterior.log_likelihood, posterior.log_joint):
        with pytest.raises(ppl.ModelError, match="`e` were not kept"):
            ask()


def test_log_densities(line):
    b = line["b"].draws
    pointwise = stats.norm.logpdf(Y, b @ X.T)
    np.testing.assert_allclose(line.log_likelihood()["y"], pointwise)
    np.testing.assert_allclose(line.log_joint(), pointwise.sum(axis=-1) + stats.norm.logpdf(b).sum(axis=-1))


def test_gaps_and_vectors_in_the_likelihood():
    model = ppl.parse("node m[2] ~ Normal(0, 1); node y[n, 2] ~ MvNormal(m, [[1, 0], [0, 1]])")
    posterior = model.infer({"y": [[1, 2], [None, None], [0, 1]]}, method="gibbs", seed=0, draws=20)
    logs = posterior.log_likelihood()["y"]
    assert np.isnan(logs[..., 1]).all()
    np.testing.assert_allclose(logs[..., 2], stats.norm.logpdf([0, 1], posterior["m"].draws).sum(axis=-1))
    exported = posterior.to_arviz(predictive=True)
    np.testing.assert_array_equal(exported.log_likelihood["y"], logs[..., [0, 2]])
    assert exported.observed_data["y"].values.tolist() == [1, 2, 0, 1]
    with pytest.raises(ppl.Intractable, match="partly observed"):
        model.infer({"y": [[1, None]]}, method="gibbs", draws=20).log_likelihood()


def test_autocorrelation_of_a_known_chain():
    """Drawing two bits of correlation 0.8 in turn makes each a Markov chain whose correlation is 0.8 squared."""
    model = ppl.parse("node a: bool; node b: bool; factor if a == b then 9 else 1")
    posterior = model.infer(method="gibbs", block="zeros", seed=0, draws=10_000)
    np.testing.assert_allclose(posterior["a"].autocorrelation(3), 0.64 ** np.arange(4), atol=0.03)
    with pytest.raises(ppl.ModelError, match="lags"):
        posterior["a"].autocorrelation(10_000)


def test_loo_matches_leaving_each_out(line):
    arviz = pytest.importorskip("arviz")
    expected = []
    for left in range(len(Y)):
        rest = np.arange(len(Y)) != left
        cov = np.linalg.inv(np.eye(2) + X[rest].T @ X[rest])
        expected.append(
            stats.norm.logpdf(Y[left], X[left] @ cov @ X[rest].T @ Y[rest], (1 + X[left] @ cov @ X[left]) ** 0.5)
        )
    found = arviz.loo(line.to_arviz(), pointwise=True)
    # ArviZ 1 renamed it.
    np.testing.assert_allclose(found.loo_i if hasattr(found, "loo_i") else found.elpd_i, expected, atol=0.15)


def test_arviz_groups(towns, monkeypatch):
    monkeypatch.setattr(towns.answer, "sample_stats", {"diverging": np.zeros((4, 3000), bool)})
    exported = towns.to_arviz(predictive=True, seed=0)
    assert list(exported.posterior["a"].towns) == ["Oslo", "Rome"]
    assert exported.observed_data["y"].values.tolist() == HOUSES["y"]
    assert exported.log_likelihood["y"].dims == exported.posterior_predictive["y"].dims == ("chain", "draw", "houses")
    np.testing.assert_array_equal(exported.posterior_predictive["y"].values.reshape(-1, 3), towns.simulate(seed=0)["y"])
    np.testing.assert_array_equal(exported.sample_stats["lp"], towns.log_joint())
    assert not exported.sample_stats["diverging"].any()
    assert not hasattr(towns.to_arviz(log_likelihood=False), "log_likelihood")


def test_arviz_from_an_exact_answer():
    exported = ppl.parse(COINS).infer({"heads": [True, True]}).to_arviz()
    bent = exported.posterior["bent"].values
    assert bent.mean() == pytest.approx(BENT, abs=0.03)
    np.testing.assert_allclose(exported.log_likelihood["heads"][..., 0], np.log(np.where(bent, 0.9, 0.5)))


def test_run_writes_a_file_for_arviz(tmp_path, monkeypatch, towns):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "towns.pgm").write_text(GROUPS + "query P(a)")
    (tmp_path / "houses.json").write_text(json.dumps(HOUSES))
    command = "run towns.pgm --data houses.json --method gibbs --seed 0 --draws 3000 --out run.nc"
    assert main(command.split()) == 0
    saved = pytest.importorskip("arviz").from_netcdf("run.nc")
    np.testing.assert_array_equal(saved.log_likelihood["y"], towns.log_likelihood()["y"])
    np.testing.assert_array_equal(saved.posterior["a"].sel(towns="Rome"), towns["a[Rome]"].draws)


def test_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coins.pgm").write_text(COINS)
    (tmp_path / "new.json").write_text('{"n": 3}')
    start = ["simulate", "coins.pgm", "--set", "heads=[true,true]", "-n", "3000", "--seed", "0", "--json"]
    for flags, size, chance in (
        (["--prior"], 2, 0.7),
        (["--posterior"], 2, 0.5 + 0.4 * BENT),
        (["--new", "new.json"], 3, 0.5 + 0.4 * BENT),
        (["--redraw", "bent"], 2, 0.7),
    ):
        assert main([*start, *flags]) == 0
        heads = np.array(json.loads(capsys.readouterr().out)["heads"])
        assert heads.shape == (3000, size)
        assert heads.mean() == pytest.approx(chance, abs=0.03)
    assert main([*start, "--new", "new.json", "--out", "new.json"]) == main([*start, "--prior", "--posterior"]) == 1
