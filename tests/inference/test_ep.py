"""`ep` beside closed forms, quadrature and enumeration."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.cli.main import main

REGRESSION = "node b[2] ~ Normal(0, 2)\nplate i in N { data x[i, 2]; node y[i] ~ %s }"
SKILL = """node skill[players] ~ Normal(25, 25 / 3)
plate g in games { data a[g]: players; data b[g]: players
  node one[g] ~ Normal(skill[a[g]], 25 / 6); node second[g] ~ Normal(skill[b[g]], 25 / 6); %s }"""
ADMIXTURE = """data phi[topics, vocab]; data alpha
plate d in docs { node theta[d, topics] ~ Dirichlet(alpha)
  plate n in tokens[d] { node z[d, n] ~ Categorical(theta[d]); node w[d, n] ~ Categorical(phi[z[d, n]]) } }"""
PHI = np.array([[0.6, 0.2, 0.1, 0.1], [0.1, 0.5, 0.3, 0.1], [0.1, 0.1, 0.2, 0.6]])
LINKS = {
    "Bernoulli(logit=x[i] @ b)": lambda u: stats.bernoulli(special.expit(u)),
    "Bernoulli(1 / (1 + exp(-(x[i] @ b))))": lambda u: stats.bernoulli(special.expit(u)),
    "Bernoulli(cdf(Normal(0, 1), x[i] @ b))": lambda u: stats.bernoulli(special.ndtr(u)),
    "Poisson(exp(x[i] @ b))": lambda u: stats.poisson(np.exp(u)),
    "StudentT(4, x[i] @ b, 1)": lambda u: stats.t(4, u),
}


def regression(link):
    """Data, and by a grid the exact log evidence, means and sds."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 2))
    y = LINKS[link](x @ [1, -0.5]).rvs(random_state=rng)
    axis = np.linspace(-6, 6, 201)
    grid = np.array(np.meshgrid(axis, axis)).reshape(2, -1).T
    law = LINKS[link](grid @ x.T)
    logs = (law.logpdf if "Student" in link else law.logpmf)(y).sum(axis=1) + stats.norm.logpdf(grid, 0, 2).sum(axis=1)
    weights = special.softmax(logs)
    mean = weights @ grid
    return {"x": x, "y": y}, special.logsumexp(logs) + 2 * np.log(0.06), mean, np.sqrt(weights @ (grid - mean) ** 2)


@pytest.mark.parametrize("link", LINKS)
def test_regressions_are_close_to_quadrature(link):
    data, evidence, mean, sd = regression(link)
    found = ppl.parse(REGRESSION % link).infer(data, method="ep")
    assert found.converged and not found.exact
    assert np.abs((found["b"].mean - mean) / sd).max() < 0.02 and found["b"].sd == pytest.approx(sd, rel=0.04)
    assert found.approximate_log_evidence == pytest.approx(evidence, abs=0.03)


@pytest.mark.parametrize(("low", "high"), [(0, 50), (30, 50), (1, 1.001), (-50, -3)])
def test_one_site_is_exact_wherever_its_mass_lies(low, high):
    found = ppl.parse(f"node u ~ Normal(0, 1); factor u > {low} and u < {high}").infer(method="ep")
    exact = stats.truncnorm(low, high)
    assert (found["u"].mean, found["u"].sd) == pytest.approx((exact.mean(), exact.std()), rel=1e-3)


@pytest.mark.parametrize(
    ("outcome", "data"), [("factor one[g] > second[g]", {}), ("let won[g] = one[g] - second[g] > 0", {"won": [True]})]
)
def test_one_game_has_the_closed_form(outcome, data):
    found = ppl.parse(SKILL % outcome).infer({"a": ["ann"], "b": ["bo"], **data}, method="ep")
    variance, spread = (25 / 3) ** 2, 2 * (25 / 3) ** 2 + 2 * (25 / 6) ** 2
    gain = variance * np.sqrt(2 / np.pi / spread)
    assert found["skill"].mean == pytest.approx([25 + gain, 25 - gain], rel=1e-5)
    assert found["skill"].sd == pytest.approx(np.sqrt(variance - gain**2), rel=1e-5)
    assert found.approximate_log_evidence == pytest.approx(np.log(0.5))


@pytest.mark.slow
def test_many_sites_do_not_overshoot_and_gaps_are_predicted():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    y = [None, *(rng.random(2999) < special.expit(x[1:] @ [2, -1])).tolist()]
    model = ppl.parse((REGRESSION % "Bernoulli(logit=x[i] @ b)").replace("0, 2", "0, 100"))
    found = model.infer({"x": x, "y": y}, method="ep", seed=0)
    assert found["b"].mean == pytest.approx([2, -1], abs=0.2)
    assert found.prob("y[0]") == pytest.approx(special.expit(x[0] @ found["b"].mean), abs=0.03)


def admixture(words, alpha):
    """By enumeration: the log evidence, the mean proportions, and the chances of each label."""
    cases = np.array(list(itertools.product(range(3), repeat=len(words))), dtype=int)
    labels = np.eye(3)[cases]
    shapes = alpha + labels.sum(axis=1)
    logs = np.log(PHI[cases, words]).sum(axis=1) + (special.gammaln(shapes) - special.gammaln(alpha)).sum(axis=1)
    logs += special.gammaln(3 * alpha) - special.gammaln(3 * alpha + len(words))
    weights = special.softmax(logs)
    return special.logsumexp(logs), weights @ shapes / shapes[0].sum(), np.tensordot(weights, labels, 1)


@pytest.mark.parametrize(("alpha", "error"), [(1, 0.005), (0.5, 0.02)])
def test_admixture_is_close_to_enumeration_and_closer_than_mean_field(alpha, error):
    documents = [[0, 0, 1, 3, 0, 2, 0], [3], [1, 1, 2, 2, 3]]
    data, model = {"phi": PHI, "alpha": alpha, "w": [*documents, []]}, ppl.parse(ADMIXTURE)
    evidence, means, labels = zip(*(admixture(words, alpha) for words in documents))
    found, other = (model.infer(data, method=method, seed=0) for method in ("ep", "variational"))
    assert np.abs(found["theta"].mean[:3] - means).max() < error < np.abs(other["theta"].mean[:3] - means).max()
    assert found["theta"].mean[1] == pytest.approx(means[1], abs=1e-5)
    assert found["theta"].mean[3] == pytest.approx(1 / 3)
    assert np.concatenate(found["z"].probs) == pytest.approx(np.concatenate(labels), abs=3 * error)
    assert found.approximate_log_evidence == pytest.approx(sum(evidence), abs=10 * error)


def test_an_admixture_may_have_its_labels_summed_out():
    summed = ADMIXTURE.replace("node z[d, n] ~ Categorical(theta[d]); ", "").replace("phi[z[d, n]]", "theta[d] @ phi")
    data = {"phi": PHI, "alpha": 1, "w": [[0, 0, 1, 3, 2], [3, 1]]}
    first, second = (ppl.parse(text).infer(data, method="ep") for text in (ADMIXTURE, summed))
    assert first["theta"].mean == pytest.approx(second["theta"].mean, abs=1e-5)
    assert first.approximate_log_evidence == pytest.approx(second.approximate_log_evidence)


def test_a_corpus_of_empty_documents_keeps_its_prior():
    found = ppl.parse(ADMIXTURE).infer({"phi": PHI, "alpha": 1, "vocab": 4, "w": [[], []]}, method="ep")
    assert found["theta"].mean == pytest.approx(np.full((2, 3), 1 / 3))


def test_a_limit_is_not_convergence():
    link = next(iter(LINKS))
    assert not ppl.parse(REGRESSION % link).infer(regression(link)[0], method="ep", max_iter=2).converged
    assert (
        not ppl.parse(ADMIXTURE).infer({"phi": PHI, "alpha": 1, "w": [[0, 1, 2, 3]]}, method="ep", max_iter=1).converged
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node s ~ Gamma(1, 1); node y ~ Normal(0, s)", "`s` is neither a Gaussian"),
        ("node u ~ Normal(0, 1); node v ~ Normal(0, 1); node y ~ Normal(u * v, 1)", "one affine predictor"),
        ("node u ~ Normal(0, 1); node y ~ Normal(u, 1); factor u > 1 and u < 0", "no value of the unknowns"),
    ],
)
def test_what_it_cannot_do_is_refused(text, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.parse(text).infer({"y": 1}, method="ep")


def test_the_command_line_says_that_it_is_approximate(capsys):
    assert main(["run", "logistic_regression", "--method", "ep"]) == 0
    assert "ep: approximate" in capsys.readouterr().out
