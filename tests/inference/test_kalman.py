"""Gaussian chains against dense algebra on the model's own log joint, and against published figures."""


import numpy as np
import pytest

import ppl
from ppl.backends.linear.chain.answer import ChainAnswer

STEPS = 26
LEVEL = """
plate t in T {
  node x[t] ~ if first(t) then Normal(0, var=1e7) else Normal(x[t - 1], var=1469.1)
  node y[t] ~ Normal(x[t], var=15099)
}"""
VECTOR = """
data A[K, K]; data Q[K, K]; data H[P, K]; data R[P, P]; data B[K, U]
plate t in T {
  data u[t, U]
  node x[t, K] ~ if first(t) then MvNormal(0 * (B @ u[t]) + 1, 4 * Q) else MvNormal(A @ x[t - 1] + B @ u[t], Q)
  node y[t, P] ~ MvNormal(H @ x[t], R)
}"""
CHAINS = {
    "level": LEVEL,
    "choices inside": """plate t in 1..26 {
      node x[t] ~ Normal(if t == 1 then 2 else 0.8 * x[t - 1] + 0.3, if first(t) then 5 else 0.5)
      node y[t] ~ Normal(2 * x[t] - 1, precision=3) }""",
    "regression": """node b[2] ~ Normal(0, 3); plate t in T { data c[t]
      node x[t] ~ Normal(if first(t) then 0 else x[t - 1], exp(c[t] / 3))
      node y[t] ~ Normal(x[t] * c[t] + b[0] + b[1] * sin(t) + c[t]^2, 1) }""",
    "smooth trend": """node start ~ Normal(0, 10); plate t in T {
      node slope[t] ~ Normal(if first(t) then 0 else slope[t - 1], 0.3)
      let x[t] = if first(t) then start else x[t - 1] + slope[t - 1]
      node y[t] ~ Normal(x[t], 1) }""",
    "seasons": """plate t in 0..25 {
      node x[t] ~ if t < 1 then Flat() else Normal(x[t - 1], 0.2)
      node s[t] ~ if t < 3 then Flat() else Normal(-sum(j in 1..3: s[t - j]), 0.1)
      node y[t] ~ Normal(x[t] + s[t], 1) }""",
    "fixed seasons": """node s[4] ~ Normal(0, 2); plate t in 0..25 {
      node x[t] ~ Normal(if first(t) then 0 else x[t - 1], 0.2)
      node y[t] ~ Normal(x[t] + s[t % 4], 1) }""",
    "companion": """data F[2, 2] = [[0.5, 0.3], [1, 0]]; data G[2] = [1, 0]; plate t in T {
      node e[t] ~ Normal(0, 1)
      let z[t, 2] = if first(t) then G * e[t] else F @ z[t - 1] + G * e[t]
      let x[t] = z[t, 0] + 0.4 * z[t, 1]
      node y[t] ~ Normal(x[t], 0.1) }""",
    "lets that read each other": """plate t in T { node e[t] ~ Normal(0, 1)
      let a[t] = (if first(t) then 1 else 0.5 * x[t - 1]) + e[t]
      let x[t] = a[t] + (if first(t) then 0 else 0.1 * a[t - 1]) + cos(t)
      node y[t] ~ Normal(x[t], 1) }""",
    "moving average": """plate t in T { node x[t] ~ Normal(0, 1)
      node y[t] ~ Normal(x[t] + (if first(t) then 0 else 0.6 * x[t - 1] + 0.2 * y[t - 1]), 0.3) }""",
    "factors": """node x[0..25]: real; plate t in 1..25 { factor exp(-2 * (x[t] - x[t - 1])^2) }
      plate t in 0..25 { node y[t] ~ Normal(x[t], 1) }""",
    "a state before the first observation": """
      plate t in 0..26 { node x[t] ~ Normal(if first(t) then 0 else x[t - 1], 1) }
      plate t in 1..26 { node y[t] ~ Normal(x[t], 1) }""",
}


def series(seed=0, gaps=(0, 5, 6, 7, 20, 25), shape=(STEPS,)):
    y = np.random.default_rng(seed).normal(size=shape).cumsum(axis=0)
    y[list(gaps)] = np.nan
    return y


def data_for(text, **others):
    return {"y": series(**others)} | ({"c": np.random.default_rng(5).normal(size=STEPS)} if "data c" in text else {})


def vector_data(states=3, outputs=2, steps=STEPS, missing=0.2):
    rng = np.random.default_rng(states)
    q, r, y = rng.normal(size=(states, states)), rng.normal(size=(outputs, outputs)), rng.normal(size=(steps, outputs))
    y[rng.random(y.shape) < missing] = np.nan
    matrices = {"A": 0.9 * np.linalg.qr(q)[0], "Q": q @ q.T + np.eye(states), "R": r @ r.T + np.eye(outputs)}
    others = {"H": (outputs, states), "B": (states, 2), "u": (steps, 2)}
    return {"y": y, **matrices, **{name: rng.normal(size=shape) for name, shape in others.items()}}


def textbook(data):
    """The covariance filter and the Rauch-Tung-Striebel smoother."""
    a, q, h, r, b, u, y = (data[name] for name in "AQHRBuy")
    predicted, filtered, evidence = [], [], 0.0
    for t, row in enumerate(y):
        m, p = (a @ filtered[-1][0] + b @ u[t], a @ filtered[-1][1] @ a.T + q) if t else (np.ones(len(a)), 4 * q)
        predicted.append((m, p))
        seen = ~np.isnan(row)
        error, s = row[seen] - h[seen] @ m, h[seen] @ p @ h[seen].T + r[np.ix_(seen, seen)]
        gain = p @ h[seen].T @ np.linalg.inv(s)
        evidence -= (error @ np.linalg.solve(s, error) + np.linalg.slogdet(2 * np.pi * s)[1]) / 2
        filtered.append((m + gain @ error, p - gain @ s @ gain.T))
    smoothed = [filtered[-1]]
    for (m, p), (ahead, spread) in zip(filtered[-2::-1], predicted[:0:-1]):
        gain = p @ a.T @ np.linalg.inv(spread)
        smoothed.insert(0, (m + gain @ (smoothed[0][0] - ahead), p + gain @ (smoothed[0][1] - spread) @ gain.T))
    return filtered, smoothed, evidence


def general(model, data, **options):
    """The sparse solver, which `test_linear_gaussian.py` holds to dense algebra."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ppl.backends.linear.chain.planning._system", lambda *_: ppl.backends.protocol.Refusal(""))
        return ppl.parse(model.to_pgm()).infer(data, **options)


def assert_same(found, expected, tolerance=1e-8):
    for moment in ("mean", "sd"):
        ours, theirs = (
            np.hstack([np.ravel(row) for row in np.atleast_1d(np.array(getattr(each, moment), dtype=object))])
            for each in (found, expected)
        )
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("gaps", [(), (0, 5, 6, 7, 20, 25)])
@pytest.mark.parametrize("name", CHAINS)
def test_spellings_are_smoothed_along_the_chain(name, gaps):
    model, data = ppl.parse(CHAINS[name]), data_for(CHAINS[name], gaps=gaps)
    found, expected = model.infer(data), general(model, data)
    assert isinstance(found.answer, ChainAnswer) and found.exact
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-8)
    for text in (*found, "x", "x[4]", "x[9] - 2 * x[8]", "x[20] - x[2]", "x[3] > 0.1"):
        assert_same(found[text], expected[text])
    assert model.map(data).log_joint == pytest.approx(model.log_joint(data | dict(model.map(data))), abs=1e-8)


@pytest.mark.parametrize("name", CHAINS)
def test_filtering_is_smoothing_without_the_later_data(name):
    model, data = ppl.parse(CHAINS[name]), data_for(CHAINS[name])
    found, shift = model.infer(data, filtered=True), int("before" in name)
    assert found.log_evidence == pytest.approx(model.infer(data).log_evidence)
    for step in (8, 13, 20, 25):
        expected = general(model, data | {"y": np.where(np.arange(STEPS) <= step, data["y"], np.nan)})
        for node, at in (("x", step + shift), ("y", step)):
            assert found[node].mean[at] == pytest.approx(expected[node].mean[at], rel=1e-8, abs=1e-8)
            assert found[node].sd[at] == pytest.approx(expected[node].sd[at], rel=1e-8)


@pytest.mark.parametrize(
    ("states", "outputs", "missing"), [(1, 1, 0), (3, 2, 0.2), (2, 9, 0.3), (8, 3, 0), (33, 5, 0.02)]
)
def test_vector_states_follow_the_textbook(states, outputs, missing):
    model, data = ppl.parse(VECTOR), vector_data(states, outputs, 400, missing)
    filtered, smoothed, evidence = textbook(data)
    for is_filtered, expected in ((True, filtered), (False, smoothed)):
        found = model.infer(data, filtered=is_filtered)
        assert isinstance(found.answer, ChainAnswer)
        np.testing.assert_allclose(found["x"].mean, [mean for mean, _ in expected], atol=1e-8)
        np.testing.assert_allclose(found["x"].sd ** 2, [np.diag(cov) for _, cov in expected], rtol=1e-8)
        assert found.log_evidence == pytest.approx(evidence, rel=1e-10)
