"""`variational` beside exact answers, textbook updates and planted structure."""

import itertools
import json
import tracemalloc

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.cli.main import main

HEAD = "data K; data alpha; data eta; domain topics = K\nnode phi[topics, vocab] ~ Dirichlet(eta)\n"
NESTED = (
    HEAD
    + """plate d in docs { node theta[d, topics] ~ Dirichlet(alpha)
  plate n in tokens[d] { node z[d, n] ~ Categorical(theta[d]); node w[d, n] ~ Categorical(phi[z[d, n]]) } }"""
)
FLAT = (
    HEAD
    + """node theta[docs, topics] ~ Dirichlet(alpha)
plate n in N { data doc[n]: docs; node z[n] ~ Categorical(theta[doc[n]]) }
plate m in N { node w[m] ~ Categorical(phi[z[m]]) }"""
)
TINY = {"K": 2, "alpha": 0.5, "eta": 0.2, "vocab": 4, "w": [[0, 1, 2, 1], [], [3, 3, 1], [2, 0]]}


def infer(model, data=None, **options):
    """Every run is also a test that the bound never falls."""
    model = ppl.parse(model) if isinstance(model, str) else model
    posterior = model.infer(data, method="variational", **{"seed": 0, "restarts": 1} | options)
    assert not posterior.exact and np.diff(posterior.trace).min(initial=0) > -1e-10 * (1 + abs(posterior.trace[-1]))
    return posterior


def library(name):
    return ppl.load(name), json.loads(ppl.library.model_paths()[name].with_suffix(".json").read_text())


def planted(rng, documents=150, length=40):
    topics = np.kron(np.eye(4), np.full(6, 1 / 6))
    shares = rng.dirichlet(np.full(4, 0.3), documents)
    words = [rng.choice(24, length, p=share @ topics) for share in shares]
    return topics, {"K": 4, "alpha": 0.3, "eta": 0.1, "vocab": 24, "w": words}


def worst_match(found, truth):
    return (np.abs(found[:, None] - truth).sum(axis=2) / 2).min(axis=0).max()


def test_lda_is_at_the_textbook_fixed_point_and_below_the_evidence():
    posterior = infer(NESTED, TINY, tol=1e-14)
    docs, words = np.array([(d, w) for d, row in enumerate(TINY["w"]) for w in row]).T

    def shapes(shares):
        return 0.5 + np.eye(4)[docs].T @ shares, 0.2 + shares.T @ np.eye(4)[words]

    def log_beta(x):
        return (special.gammaln(x).sum(axis=1) - special.gammaln(x.sum(axis=1))).sum()

    def collapsed(shares):
        return sum(log_beta(a) - log_beta(b) for a, b in zip(shapes(shares), shapes(0 * shares)))

    shares = np.concatenate(posterior["z"].probs)
    theta, phi = (special.psi(x) - special.psi(x.sum(axis=1, keepdims=True)) for x in shapes(shares))
    assert shares == pytest.approx(special.softmax(theta[docs] + phi.T[words], axis=1), abs=1e-5)
    assert posterior.trace[-1] == pytest.approx(collapsed(shares) + special.entr(shares).sum())
    evidence = special.logsumexp([collapsed(np.eye(2)[list(z)]) for z in itertools.product((0, 1), repeat=9)])
    assert 0 < evidence - posterior.approximate_log_evidence < 4
    assert posterior["theta"].mean[1] == pytest.approx([0.5, 0.5])
    assert posterior.prob("z[0, 0] == z[3, 1]") == pytest.approx(shares[0] @ shares[-1])
    with pytest.raises(ppl.Intractable, match="does not give the evidence"):
        _ = posterior.log_evidence


@pytest.mark.parametrize("options", [{}, {"batch_size": 30, "max_iter": 2}])
def test_planted_topics_are_recovered_nested_or_flat(options):
    topics, data = planted(np.random.default_rng(0))
    flat = data | {"w": np.concatenate(data["w"]), "doc": np.arange(150).repeat(40)}
    nested, flat = infer(NESTED, data, **options), infer(FLAT, flat, **options)
    assert worst_match(nested["phi"].mean, topics) < 0.1
    assert flat.trace[-1] == pytest.approx(nested.trace[-1], abs=5)


def test_labels_that_are_summed_out_give_the_same_bound():
    shares = HEAD + "plate d in docs { node theta[d, topics] ~ Dirichlet(alpha)\n"
    summed = shares + "plate n in tokens[d] { node w[d, n] ~ Categorical(theta[d] @ phi) } }"
    counted = shares + "data size[d]; node counts[d, vocab] ~ Multinomial(size[d], theta[d] @ phi) }"
    topics, data = planted(np.random.default_rng(0), documents=60)
    bound, counts = infer(NESTED, data).trace[-1], np.array([np.bincount(row, minlength=24) for row in data["w"]])
    assert infer(summed, data).trace[-1] == pytest.approx(bound, abs=0.5)
    del data["w"]
    found = infer(counted, data | {"counts": counts, "size": counts.sum(axis=1)})
    orders = 60 * special.gammaln(41) - special.gammaln(counts + 1).sum()
    assert found.trace[-1] == pytest.approx(bound + orders, abs=0.5) and worst_match(found["phi"].mean, topics) < 0.15


def test_authors_and_topics_share_one_factor():
    data = {"K": 2, "vocab": 3, "phi": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], "theta": [[0.9, 0.1], [0.2, 0.8]]}
    data |= {"authors": 2, "author": [[0, 1], [1]], "w": [[0, 2, 1], [0]]}
    model = ppl.load("author_topic")
    found, exact = infer(model, data), model.infer(data)
    assert found.trace[-1] == pytest.approx(exact.log_evidence)
    for name in "xz":
        assert np.concatenate(found[name].probs) == pytest.approx(np.concatenate(exact[name].probs))
    event = "x[0, 2] == z[0, 2]"
    assert found.prob(event) == pytest.approx(exact.prob(event), abs=0.03)


def test_memory_does_not_grow_with_tokens_times_topics():
    words = list(np.random.default_rng(0).integers(300, size=(200, 1000)))
    tracemalloc.start()
    posterior = infer(NESTED, TINY | {"K": 200, "vocab": 300, "w": words}, warmup=0, max_iter=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 200 * 8 / 4 and "`z` is left out" in str(posterior)


def test_ising_solves_the_mean_field_equations():
    model, data = library("ising")
    found, exact = infer(model, data, tol=1e-14), model.infer(data)
    spins = np.pad(found["s"].mean, 1)
    around = spins[:-2, 1:-1] + spins[2:, 1:-1] + spins[1:-1, :-2] + spins[1:-1, 2:]
    assert found["s"].mean == pytest.approx(np.tanh(0.4 * around + data["field"]), abs=1e-5)
    assert 0 < exact.log_evidence - found.trace[-1] < 1.5


@pytest.mark.parametrize(
    ("name", "data"), [("asia", None), ("sprinkler", {"Grass": "wet"}), ("xor", None), ("casino", ...)]
)
def test_finite_models_stay_below_their_evidence(name, data):
    model, data = library(name) if data is ... else (ppl.load(name), data)
    assert -1e-9 < model.infer(data).log_evidence - infer(model, data, restarts=3).trace[-1] < 10


def test_squared_sums_of_labels_give_the_bound_of_brute_force():
    text = """data c[3]; node z[5] ~ Categorical([0.2, 0.3, 0.5]); node y ~ Normal(sum(n in 5: c[z[n]]), 2)"""
    posterior, c = infer(text, {"c": [-1, 0.5, 2], "y": 1}), np.array([-1, 0.5, 2])
    cases = np.array(list(itertools.product(range(3), repeat=5)))
    q = posterior["z"].probs[np.arange(5), cases].prod(axis=1)
    logs = np.log([0.2, 0.3, 0.5])[cases].sum(axis=1) + stats.norm.logpdf(1, c[cases].sum(axis=1), 2)
    assert posterior.trace[-1] == pytest.approx(q @ logs + special.entr(q).sum())
    given_first = np.bincount(cases[:, 0], q * logs) / np.bincount(cases[:, 0], q)
    assert posterior["z"].probs[0] == pytest.approx(special.softmax(given_first), abs=1e-4)


def test_one_conjugate_block_is_exact():
    coin = infer("node p ~ Beta(2, 3); node k ~ Binomial(10, p)", {"k": 7})
    assert (coin["p"].mean, coin["p"].sd) == pytest.approx((stats.beta(9, 6).mean(), stats.beta(9, 6).std()))
    assert coin.trace[-1] == pytest.approx(stats.betabinom(10, 2, 3).logpmf(7))
    for spelling in ("precision=s", "var=1 / s", "1 / sqrt(s)"):
        found = infer(f"node s ~ Gamma(2, 1); node y[3] ~ Normal(0, {spelling})", {"y": [1, -2, 1]})
        assert found["s"].mean == pytest.approx(3.5 / 4)
    found = infer("node v ~ InverseGamma(2, 1); node y[3] ~ Normal(0, var=v)", {"y": [1, -2, 1]})
    assert found["v"].mean == pytest.approx(4 / 2.5)
    x = np.random.default_rng(0).normal(size=(6, 2))
    found = infer("node P[2, 2] ~ Wishart(4, [[1, 0], [0, 1]]); node x[6, 2] ~ MvNormal([0, 0], precision=P)", {"x": x})
    scale = np.linalg.inv(np.eye(2) + x.T @ x)
    assert found["P"].mean == pytest.approx(10 * scale)
    assert found["P"].draws.mean(axis=(0, 1)) == pytest.approx(10 * scale, abs=0.1)
    gammas = special.multigammaln(5, 2) - special.multigammaln(2, 2)
    assert found.trace[-1] == pytest.approx(gammas + 5 * np.linalg.slogdet(scale)[1] - 6 * np.log(np.pi))


@pytest.mark.parametrize("groups", [3, 30])
def test_gaussian_unknowns_share_one_exact_factor(groups):
    model = ppl.parse("""plate g in G { node a[g] ~ Normal(0, 10); node b[g] ~ Normal(a[g], 1) }
        plate i in N { data of[i]: G; data x[i]; node y[i] ~ Normal(a[of[i]] + b[of[i]] * x[i], 2) }""")
    x, y = np.random.default_rng(0).normal(50, 1, (2, 4 * groups))
    data = {"of": np.arange(groups).repeat(4), "x": x, "y": np.append(y[1:], np.nan)}
    found, exact = infer(model, data), model.infer(data)
    assert found.trace[-1] == pytest.approx(exact.log_evidence)
    assert found["a"].mean == pytest.approx(exact["a"].mean) and found["b"].sd == pytest.approx(exact["b"].sd)
    assert found["y"].sd[-1] == pytest.approx(exact["y"].sd[-1], rel=0.05)


def test_unknown_mean_and_precision_follow_the_textbook():
    y = np.random.default_rng(0).normal(1000, 3, 20)
    text = "node t ~ Gamma(2, 1); node m ~ Normal(990, precision=0.01 * t); node y[20] ~ Normal(m, precision=t)"
    found, mean = infer(text, {"y": y}), (y.sum() + 9.9) / 20.01
    rate = 1 + (((y - mean) ** 2).sum() + 0.01 * (mean - 990) ** 2) / 2
    assert (found["m"].mean, found["t"].mean) == pytest.approx((mean, 12 / rate), rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"batch_size": 100}])
def test_planted_clusters_are_recovered(options):
    rng, centres = np.random.default_rng(0), np.array([[0, 0], [8, 0], [0, 8]])
    x = centres.repeat(200, axis=0) + rng.normal(size=(600, 2)) @ [[1, 0.8], [0, 0.6]]
    text = """node weight[3] ~ Dirichlet(1)
        plate k in 3 { node P[k, 2, 2] ~ Wishart(3, [[1, 0], [0, 1]])
            node m[k, 2] ~ MvNormal([0, 0], precision=0.01 * P[k]) }
        plate i in N { node z[i] ~ Categorical(weight); node x[i, 2] ~ MvNormal(m[z[i]], precision=P[z[i]]) }"""
    found = infer(text, {"x": x}, warmup=3, **options)
    assert worst_match(found["m"].mean, centres) < 0.2
    assert np.linalg.inv(found["P"].mean) == pytest.approx(np.tile([[1, 0.8], [0.8, 1]], (3, 1, 1)), abs=0.25)


@pytest.mark.parametrize(("prior", "law"), [("Gamma(1, 1)", "Poisson(%s)"), ("Normal(0, 3)", "Normal(%s, 2)")])
def test_a_planted_product_of_factors_is_recovered(prior, law):
    rng = np.random.default_rng(0)
    rates = rng.gamma(1, 2, (20, 2)) @ rng.gamma(1, 2, (2, 15))
    y, outcome = rng.poisson(rates), law % "u[i] @ v[j]"
    text = f"node u[R, 2] ~ {prior}; node v[C, 2] ~ {prior}; plate i in R, j in C {{ node y[i, j] ~ {outcome} }}"
    found = infer(text, {"y": y}, max_iter=40)
    assert np.abs(found["u"].mean @ found["v"].mean.T - rates).mean() < 0.7 * np.abs(y - rates).mean()


def test_a_label_may_pick_among_known_matrices():
    model = ppl.parse("data S[2, 2, 2]; node z ~ Categorical([0.3, 0.7]); node x[2] ~ MvNormal([0, 0], S[z])")
    data = {"S": [[[1, 0.5], [0.5, 1]], [[4, 0], [0, 1]]], "x": [1, 2]}
    assert infer(model, data)["z"].probs == pytest.approx(model.infer(data)["z"].probs)


def test_ordered_means_come_out_in_order():
    for seed in range(3):
        assert infer(*library("mixture"), seed=seed, warmup=0)["mean"].mean == pytest.approx([-2, 2.5], abs=0.4)


@pytest.mark.parametrize(
    ("laws", "y", "prior", "likelihood"),
    [
        (
            ("Normal(0, 2)", "Binomial(10, logit=u)"),
            8,
            stats.norm(0, 2),
            lambda u: stats.binom.pmf(8, 10, special.expit(u)),
        ),
        (("Normal(0, 2)", "Poisson(exp(u))"), 30, stats.norm(0, 2), lambda u: stats.poisson.pmf(30, np.exp(u))),
        (("Uniform(1, 5)", "Normal(u, 0.5)"), 3.5, stats.uniform(1, 4), lambda u: stats.norm.pdf(3.5, u, 0.5)),
        (("HalfCauchy(2)", "Poisson(u)"), 9, stats.halfcauchy(0, 2), lambda u: stats.poisson.pmf(9, abs(u))),
    ],
)
def test_laplace_updates_are_close_to_quadrature(laws, y, prior, likelihood):
    text, u = "node u ~ {}; node y ~ {}".format(*laws), np.linspace(-10, 40, 50_001)
    mass, first, second = (np.trapezoid(u**k * prior.pdf(u) * likelihood(u), u) for k in range(3))
    found, sd = infer(text, {"y": y}), np.sqrt(second / mass - (first / mass) ** 2)
    assert abs(found["u"].mean - first / mass) < 0.05 * sd and found["u"].sd == pytest.approx(sd, rel=0.1)
    assert 0 < np.log(mass) - found.trace[-1] < 0.05


@pytest.mark.parametrize("name", ["correlated_topics", "dynamic_topics", "supervised_topics"])
def test_variations_of_lda_find_the_simulated_topics(name):
    found = infer(*library(name), warmup=30, max_iter=10, seed=1)
    words, phi = found["w"].states, found["phi"].mean
    phi = phi.mean(axis=0) if phi.ndim == 3 else phi
    assert len({phi[:, words.index(word)].argmax() for word in ("money", "river", "song")}) == 3


def test_a_limit_is_not_convergence():
    posterior = infer(*library("pumps"), max_iter=3)
    assert len(posterior.trace) == 3 and not posterior.converged and "NOT CONVERGED" in str(posterior)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("node k ~ Poisson(3); node y ~ Normal(k, 1)", {}, "`k` is a count with too many values"),
        ("node u ~ Normal(0, 1); node y ~ Normal(if u > 0 then 1 else 0, 1)", {}, "through a threshold"),
        ("node u ~ Normal(0, 1); factor u > 0; node y ~ Normal(u, 5)", {}, "beyond the hard constraint"),
        ("node u: real; node v: real; node y ~ Normal(u + v, 1)", {}, "improper"),
        ("node u ~ Normal(0, 1); node y ~ Normal(u, 1)", {"batch_size": 5}, "is for a plate of finite unknowns"),
        ("node u ~ Normal(0, 1); node y ~ Normal(u, 1)", {"restarts": 0}, "`restarts` must be"),
    ],
)
def test_what_it_cannot_do_is_refused(text, options, message):
    with pytest.raises(ppl.Error, match=message):
        infer(text, {"y": 1}, **options)


def test_em_with_an_exact_e_step_finds_the_maximum():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(0, 1, (40, 2)), rng.normal(6, 2, (60, 2))])
    model = ppl.parse("""param weight[2]: simplex; param m[2, 2]; param S[2, 2, 2]: covariance
        plate i in N { node z[i] ~ Categorical(weight); node x[i, 2] ~ MvNormal(m[z[i]], S[z[i]]) }""")
    fit = model.fit({"x": x}, method="variational", restarts=1)
    densities = np.array([w * stats.multivariate_normal(m, S).pdf(x) for w, m, S in zip(*fit.params.values())])
    assert fit.converged and not fit.exact and np.diff(fit.trace).min() > -1e-9
    assert fit.log_likelihood == pytest.approx(np.log(densities.sum(axis=0)).sum())
    shares = densities / densities.sum(axis=0)
    assert fit.params["m"] == pytest.approx(shares @ x / shares.sum(axis=1, keepdims=True), abs=1e-3)
    assert fit.params["S"][0] == pytest.approx(np.cov(x.T, aweights=shares[0], bias=True), abs=1e-3)


def test_em_learns_topics_and_their_prior():
    topics, data = planted(np.random.default_rng(1))
    text = NESTED.replace("data alpha; data eta", "param alpha: positive = 1").replace(
        "node phi[topics, vocab] ~ Dirichlet(eta)", "param phi[topics, vocab]: simplex"
    )
    fit = ppl.parse(text).fit({"K": 4, "vocab": 24, "w": data["w"]}, method="variational", restarts=1, tol=1e-6)
    assert worst_match(fit.params["phi"], topics) < 0.1 and 0.2 < fit.params["alpha"] < 0.4
    assert np.diff(fit.trace).min() > -1e-8


def test_em_does_not_call_a_collapse_convergence():
    model = ppl.parse("""param m[2] = [0, 9]; param s[2]: positive = [1, 0.1]
        plate i in N { node z[i] ~ Categorical([0.5, 0.5]); node y[i] ~ Normal(m[z[i]], s[z[i]]) }""")
    with pytest.warns(UserWarning, match="`s` is heading for"):
        assert not model.fit({"y": [-1, 0, 0.5, 1, 9]}, method="variational").converged


def test_em_takes_a_table_of_cases_and_a_prior():
    model = ppl.parse("param p: unit ~ Beta(3, 3); node a ~ Bernoulli(p); node b ~ Bernoulli(if a then 0.9 else 0.2)")
    table = {"b": [True] * 7 + [False] * 3}
    found, exact = (model.fit(table, method=method) for method in ("variational", "auto"))
    assert found.params["p"] == pytest.approx(exact.params["p"], abs=1e-3)
    assert (found.log_likelihood, found.trace[-1]) == pytest.approx((exact.log_likelihood, exact.trace[-1]), abs=1e-3)


def test_the_command_line_says_that_it_is_approximate(capsys):
    assert main(["run", "lda", "--method", "variational", "--batch-size", "8", "--restarts", "1", "--seed", "0"]) == 0
    assert "variational: approximate" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_one_start_finds_a_concentration(seed):
    """The data's documents each keep to few topics, so it is well below 1."""
    text = ppl.load("lda").to_pgm().replace("data alpha = 0.1", "param alpha: positive")
    fit = ppl.parse(text).fit(ppl.library.sample_data("lda"), method="variational", restarts=1, seed=seed)
    assert fit.converged and 0.05 < fit.params["alpha"] < 0.5
