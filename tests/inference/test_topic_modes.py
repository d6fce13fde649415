"""Corpora too large for their chains to agree, and the fitting of their priors."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, minimize
from scipy.special import gammaln
from scipy.stats import betabinom, dirichlet_multinomial

import ppl
from ppl.results.labels.modes import Matches, drift_of

LDA = """
data K = 4
data alpha = 0.3
data eta = 0.05
domain topics = K
node phi[topics, vocab] ~ Dirichlet(eta)
plate d in docs {
  node theta[d, topics] ~ Dirichlet(alpha)
  plate n in tokens[d] {
    node z[d, n] ~ Categorical(theta[d])
    node w[d, n] ~ Categorical(phi[z[d, n]])
  }
}
"""


def planted(alpha=(0.3,) * 4, docs=120, length=50):
    rng = np.random.default_rng(3)
    phi, theta = rng.dirichlet(np.full(60, 0.05), len(alpha)), rng.dirichlet(alpha, docs)
    return phi, theta, {"vocab": 60, "w": [rng.choice(60, length, p=row) for row in theta @ phi] + [[]]}


def matched(truth, found):
    return linear_sum_assignment(np.abs(truth[:, None] - found).sum(axis=2))[1]


def log_marginal(counts, prior):
    mass = prior * counts.shape[1]
    return (gammaln(counts + prior) - gammaln(prior)).sum() - (gammaln(counts.sum(axis=1) + mass) - gammaln(mass)).sum()


def test_planted_topics_come_back_as_one_mode():
    phi, theta, data = planted()
    posterior = ppl.parse(LDA).infer(data, seed=0)
    order, modes = matched(phi, posterior["phi"].mean), posterior.modes
    assert posterior.converged and "one mode" in str(posterior)
    assert np.abs(posterior["phi"].mean[order] - phi).sum(axis=1).max() < 0.15
    assert np.abs(posterior["theta"].mean[:-1, order] - theta).mean() < 0.06
    assert posterior["theta"].mean[-1] == pytest.approx(0.25)
    assert modes.stability["phi"].min() > 0.98 and modes.log_joint.shape == (4, modes.sweeps.size)
    # The moments are worked out from counts, and the draws are made apart from them.
    draws = posterior["phi"].draws
    assert draws.shape == (1, 100, 4, 60) and draws.mean(axis=(0, 1)) == pytest.approx(posterior["phi"].mean, abs=0.01)
    assert draws.std(axis=(0, 1)) == pytest.approx(posterior["phi"].sd, abs=0.005)
    first = posterior["z"].draws[0][0]
    assert posterior["z"].probs[0][1] == pytest.approx(np.bincount(first[:, 1], minlength=4) / 100)
    assert posterior.prob("z[0, 0] == z[0, 1]") == np.mean(first[:, 0] == first[:, 1])


def test_the_log_joint_is_that_of_the_draws_at_any_thread_count():
    data = planted()[2]
    one, two = (
        ppl.parse(LDA).infer(data, "z", warmup=20, draws=3, chains=2, seed=5, threads=count) for count in (1, 2)
    )
    z = np.concatenate(one["z"].draws, axis=2)[0, -1]
    assert np.array_equal(z, np.concatenate(two["z"].draws, axis=2)[0, -1])
    words, documents = np.zeros((4, 60)), np.zeros((120, 4))
    np.add.at(words, (z, np.concatenate(data["w"][:-1])), 1)
    np.add.at(documents, (np.arange(120).repeat(50), z), 1)
    assert one.collapsed_log_joint[0, -1] == pytest.approx(log_marginal(words, 0.05) + log_marginal(documents, 0.3))
    assert not one.converged


@pytest.mark.parametrize("targets", [None, ["phi", "z"]])
def test_set_draws_come_from_every_chain_and_summaries_from_one(targets, tmp_path):
    posterior = ppl.parse(LDA).infer(planted()[2], targets, chains=3, warmup=100, draws=40, seed=1)
    best, phi = posterior.modes.reported, posterior["phi"]
    assert phi.draws.shape == (3, 40, 4, 60) and posterior.collapsed_log_joint.shape == (3, 40)
    assert np.abs(phi.draws.mean(axis=1) - phi.mean).max() < 0.03
    assert "labels aligned" in str(posterior) and np.median(phi.mcse / phi.draws[best].std(axis=0)) > 0.75 / 40**0.5
    posterior.save(tmp_path / "run.ppl")
    for each in (posterior, ppl.reopen(tmp_path / "run.ppl")):
        first = each["z"].draws[0]
        assert first.shape == (3, 40, 50) and not np.array_equal(first[0], first[1])
        assert each["z"].probs[0] == pytest.approx(np.eye(4)[first[best]].mean(axis=0))
        assert each["phi"].quantile(0.5) == pytest.approx(np.median(phi.draws[best], axis=0))
        assert each.prob("phi[0, 0] > phi[0, 1]") == np.mean(phi.draws[best, :, 0, 0] > phi.draws[best, :, 0, 1])


def test_a_run_that_is_still_climbing_is_refused():
    with pytest.raises(ppl.NotConverged, match="log joint") as caught:
        ppl.parse(LDA).infer(planted(docs=600)[2], warmup=0, max_sweeps=10, seed=0)
    assert "still moved" in caught.value.posterior.faults[0]


@pytest.mark.slow
def test_classes_that_overlap_are_checked_with_all_chains():
    model = ppl.parse("""
        node share[K] ~ Dirichlet(1); node p[K, J] ~ Beta(1, 1)
        plate i in N { node z[i] ~ Categorical(share); plate j in J { node y[i, j] ~ Bernoulli(p[z[i], j]) } }""")
    data = {"K": 2, "y": np.random.default_rng(0).random((100, 25)) < np.repeat([0.4, 0.6], 50)[:, None]}
    found, other = (model.infer(data, method=method, seed=0) for method in ("auto", "nuts"))
    assert found.modes is None and found["share"].ess_bulk.min() > 400
    assert found["share"].mean.min() == pytest.approx(other["share"].mean.min(), abs=0.025)


def test_explain_does_not_plan_mh_for_tokens():
    assert "mh: its labels are drawn more cheaply" in str(ppl.parse(LDA).explain(planted()[2]))


@pytest.mark.slow
@pytest.mark.parametrize("topics", ["shared", "apart"])
def test_planted_topics_come_back_from_large_gaussian_tables(topics):
    phi, _, data = planted(docs=300)
    apart = ppl.load("correlated_topics")
    shared = ppl.parse("""
        node base[vocab] ~ Normal(0, 2)
        plate k in K { node change[k, vocab] ~ Normal(0, 3); let phi[k, vocab] = softmax(base + change[k]) }
        plate d in docs { node theta[d, K] ~ Dirichlet(0.3)
            plate n in N[d] { node z[d, n] ~ Categorical(theta[d]); node w[d, n] ~ Categorical(phi[z[d, n]]) } }""")
    model, size = (shared, 300) if topics == "shared" else (apart, 60)
    found = model.infer({"w": data["w"], "K": 4, "vocab": size}, method="variational", max_iter=200, seed=0)
    found = found["phi"].mean[:, :60]
    assert np.abs(found[matched(phi, found)] - phi).sum(axis=1).max() < 0.25


def test_missing_words_are_drawn_from_their_topics():
    phi, theta, data = planted()
    data["w"][0] = [None, *data["w"][0][1:]]
    posterior = ppl.parse(LDA).infer(data, seed=0, chains=1, warmup=100, draws=100)
    assert np.isnan(posterior.modes.stability["z"]).all()
    assert (theta @ phi)[0] @ posterior["w[0, 0]"].probs > 0.6 * ((theta @ phi)[0] ** 2).sum()
    assert posterior["w[0, 1]"].probs[data["w"][0][1]] == 1


def test_a_large_table_of_known_counts_is_not_sampled():
    labels, words = [0, 0, 1], [[5, 5, 7], [5], [9]]
    posterior = ppl.load("naive_bayes").infer({"label": labels, "w": words, "vocab": 20_000}, seed=0)
    assert posterior.converged and posterior["phi"].mean[0, 5] == pytest.approx(3.5 / 10_004)
    assert posterior["share"].sd == pytest.approx([0.2, 0.2])
    assert posterior["share"].draws.shape == (4, 100, 2)
    assert posterior.prob("share[0] > 0.5") == pytest.approx(11 / 16, abs=0.1)


@pytest.mark.slow
def test_a_model_with_no_labels_can_be_judged_by_its_log_joint():
    model = ppl.parse("node a ~ Gamma(2, 1)\nplate i in N { node p[i] ~ Beta(a, 2); node y[i] ~ Binomial(10, p[i]) }")
    y, grid = np.array([1, 4, 6, 3]), np.linspace(0.01, 15, 1500)
    weights = grid * np.exp(-grid) * betabinom.pmf(y[:, None], 10, grid, 2).prod(axis=0)
    found = model.infer({"y": y}, method="gibbs", checks="joint", draws=2000, seed=0)
    assert found["a"].mean == pytest.approx(np.average(grid, weights=weights), abs=0.1)


def test_stability_pairs_topics_off():
    own = np.array([[9.0, 0, 0], [0, 3, 4], [0, 4, 3]])
    matches = Matches.of([own[[2, 0, 1]], own, np.array([[0, 3, 4], [5, 0, 0], [0, 0, 0]])], 1)
    assert matches.stability == pytest.approx([1, 1, 0.5]) and matches.labels[0].tolist() == [1, 2, 0]


def test_a_steady_climb_is_no_noise():
    drift, noise = drift_of(np.array([np.arange(20.0), np.arange(20) % 2]))
    assert list(np.abs(drift) > noise) == [True, False]


@pytest.mark.slow
def test_fit_learns_an_uneven_prior():
    alpha = np.array([1.0, 0.4, 0.2, 0.1])
    text = LDA.replace("data alpha = 0.3", "param alpha[topics]: positive").replace(
        "data eta = 0.05", "param eta = 0.5"
    )
    fit = ppl.parse(text).fit(planted(alpha, docs=500, length=80)[2], seed=0)
    assert fit.converged and not fit.exact and fit.trace[-1] > fit.trace[0]
    assert np.sort(fit.params["alpha"])[::-1] == pytest.approx(alpha, rel=0.25)
    assert 0.025 < fit.params["eta"] < 0.1


@pytest.mark.parametrize("prior", ["", "~ Gamma(2, 3)"])
def test_fit_of_counts_that_are_all_known_is_exact(prior):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(30, rng.dirichlet([2, 0.5, 1], 40))
    text = f"""param alpha[kinds]: positive {prior}
    plate g in groups {{ node p[g, kinds] ~ Dirichlet(alpha); node x[g, kinds] ~ Multinomial(30, p[g]) }}"""

    def height(q):
        return dirichlet_multinomial.logpmf(counts, np.exp(q), 30).sum()

    best = minimize(lambda q: -height(q) - bool(prior) * (q - 3 * np.exp(q)).sum(), np.zeros(3), tol=1e-9).x
    fit = ppl.parse(text).fit({"x": counts})
    assert fit.exact and fit.converged and fit.params["alpha"] == pytest.approx(np.exp(best), rel=1e-4)
    assert fit.log_likelihood == pytest.approx(height(best), abs=1e-3)


def test_fit_of_a_beta_by_its_mean_and_size():
    y = betabinom.rvs(20, 2, 5, size=60, random_state=0)
    text = """param m: unit; param size_: positive
    plate g in groups { node p[g] ~ Beta(m * size_, (1 - m) * size_); node y[g] ~ Binomial(20, p[g]) }"""
    a, b = np.exp(minimize(lambda q: -betabinom.logpmf(y, 20, *np.exp(q)).sum(), np.zeros(2), tol=1e-9).x)
    assert ppl.parse(text).fit({"y": y}).params == pytest.approx({"m": a / (a + b), "size_": a + b}, rel=1e-4)


def test_two_million_tokens_take_under_forty_bytes_each():
    model, words = ppl.parse(LDA), np.split(np.random.default_rng(0).integers(500, size=2_000_000), 2000)
    model.infer({"w": words[:2]}, warmup=1, draws=1)
    tracemalloc.start()
    model.infer({"w": words}, warmup=1, draws=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 2_000_000


@pytest.mark.slow
@pytest.mark.parametrize(("name", "topics"), [("reuters", 20), ("ap", 20), ("ap", 100), ("ap", 500)])
def test_log_joints_of_other_samplers(shared, name, topics):
    folder = shared / "data" / "corpora"
    with gzip.open(folder / f"{name}.ldac.gz", "rt") as lines:
        w = [np.repeat(*np.array([pair.split(":") for pair in line.split()[1:]], dtype=int).T) for line in lines]
    expected = json.loads((folder / "expected.json").read_text())[name]
    runs = [run["after_sweeps"] for run in expected["runs"] if run["topics"] == topics]
    data = {"w": w, "K": topics, "alpha": 0.1, "eta": 0.01, "vocab": expected["vocabulary"]}
    modes = ppl.parse(LDA).infer(data, chains=1, warmup=max(map(int, runs[0])) - 1, draws=1, seed=0).modes
    for sweeps in runs[0]:
        found = modes.log_joint[0, list(modes.sweeps).index(int(sweeps))] / expected["tokens"]
        assert found == pytest.approx(np.mean([value for run in runs for value in run.get(sweeps, [])]), abs=0.05)
