"""Fits of Gaussian chains against closed forms, and against a search on the evidence that `infer` gives."""

import numpy as np
import pytest

import ppl

LEVEL = """param q: positive; param r: positive
plate t in T { node x[t] ~ if first(t) then Flat() else Normal(x[t - 1], %s=q); node y[t] ~ Normal(x[t], %s=r) }"""
RNG = np.random.default_rng(0)
WALK = RNG.normal(size=80).cumsum() + RNG.normal(size=80)


def test_a_variance_of_zero_is_reached():
    y = np.random.default_rng(1).normal(size=100)
    found = ppl.parse(LEVEL % ("var", "var")).fit({"y": y})
    assert found.converged and found.method == "kalman"
    assert found.params["q"] < 1e-9 and found.params["r"] == pytest.approx(y.var(ddof=1), rel=1e-4)


@pytest.mark.parametrize(("unit", "form", "power"), [(1e-6, "var", 2), (1e7, "sd", 1), (1e4, "precision", -2)])
def test_units_and_spellings_do_not_matter(unit, form, power):
    plain = ppl.parse(LEVEL % ("sd", "sd")).fit({"y": WALK}).params
    found = ppl.parse(LEVEL % (form, "var")).fit({"y": unit * WALK}).params
    assert [found["q"] ** (1 / power), found["r"] ** 0.5] == pytest.approx([unit * plain[name] for name in "qr"], 1e-3)


SUMMITS = {
    "a deterministic state": """param a: unit; param b; param mu; param q: positive; plate t in T {
      node e[t] ~ Normal(0, q); let x[t] = e[t] + (if first(t) then 0 else a * x[t - 1])
      node y[t] ~ Normal(x[t] + mu + b * t, 1) }""",
    "a vector": """param A[2, 2]; param Q[2, 2]: covariance; data z[2] = 0; plate t in T {
      node x[t, 2] ~ MvNormal(if first(t) then z else A @ x[t - 1], Q); node y[t, 2] ~ Normal(x[t], 0.5) }""",
}


@pytest.mark.parametrize("name", ["a deterministic state", pytest.param("a vector", marks=pytest.mark.slow)])
def test_no_nearby_values_are_better(name):
    rng, y = np.random.default_rng(2), np.where(np.arange(80) % 11 == 3, np.nan, WALK)
    data = {"y": np.column_stack([y, rng.normal(size=80)]) if "vector" in name else y + 500}
    model = ppl.parse(SUMMITS[name])
    found = model.fit(data, restarts=1)
    assert found.converged and found.log_likelihood == pytest.approx(found.model.infer(data).log_evidence)
    for _ in range(10):
        near = {key: value * (1 + 1e-3 * rng.normal()) for key, value in found.params.items()}
        assert model.infer(data | near).log_evidence < found.log_likelihood


def test_a_prior_moves_the_summit():
    found = ppl.parse((LEVEL % ("var", "var")).replace("q: positive", "q ~ Gamma(1e6, 2e5)")).fit({"y": WALK})
    assert found.converged and found.params["q"] == pytest.approx(5, rel=1e-3)


def test_limits_and_collapses_are_not_convergence():
    model = ppl.parse(LEVEL % ("var", "var"))
    assert not model.fit({"y": WALK}, max_iter=2).converged
    with pytest.warns(UserWarning, match="collapsing"):
        assert not model.fit({"y": np.ones(30)}).converged


@pytest.mark.parametrize(("q", "r"), [(1e-4, 1e-4), (1, 1e-12), (1e-12, 1), (1e8, 1e-3), (1e8, 1e8)])
def test_a_poor_start_does_not_stick_near_zero(q, r):
    model = ppl.parse(LEVEL % ("var", "var"))
    found = model.fit({"y": WALK, "q": q, "r": r})
    assert found.converged and found.log_likelihood == pytest.approx(model.fit({"y": WALK}).log_likelihood, abs=1e-6)


def test_passes_that_are_interrupted_give_the_same_fit(monkeypatch):
    model, data = ppl.parse(LEVEL % ("var", "var")), {"y": np.where(np.arange(80) % 7 == 3, np.nan, WALK)}
    expected = model.fit(data)
    monkeypatch.setattr("ppl.backends.linear.chain.passes._CHUNK_OPERATIONS", 30_000)
    monkeypatch.setattr("ppl.backends.linear.chain.passes._FIRST_RECORDS", 1)
    monkeypatch.setattr("ppl.results.spares.Spares.take", lambda _, size: np.empty(size))
    found = model.fit(data)
    assert found.params == pytest.approx(expected.params, rel=1e-5)
    assert found.log_likelihood == pytest.approx(found.model.infer(data).log_evidence, rel=1e-12)
