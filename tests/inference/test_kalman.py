"""Gaussian chains against dense algebra on the model's own log joint, and against published figures."""

import json
import re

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

_SLOW = ("level", "choices inside", "fixed seasons", "companion", "a state before the first observation")
QUICKLY = [pytest.param(name, marks=[pytest.mark.slow] * (name in _SLOW)) for name in CHAINS]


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


@pytest.mark.parametrize("gaps", [pytest.param((), marks=pytest.mark.slow), (0, 5, 6, 7, 20, 25)])
@pytest.mark.parametrize("name", QUICKLY)
def test_spellings_are_smoothed_along_the_chain(name, gaps):
    model, data = ppl.parse(CHAINS[name]), data_for(CHAINS[name], gaps=gaps)
    found, expected = model.infer(data), general(model, data)
    assert isinstance(found.answer, ChainAnswer) and found.exact
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-8)
    for text in (*found, "x", "x[4]", "x[9] - 2 * x[8]", "x[20] - x[2]", "x[3] > 0.1"):
        assert_same(found[text], expected[text])
    assert model.map(data).log_joint == pytest.approx(model.log_joint(data | dict(model.map(data))), abs=1e-8)


@pytest.mark.parametrize("name", QUICKLY)
def test_filtering_is_smoothing_without_the_later_data(name):
    model, data = ppl.parse(CHAINS[name]), data_for(CHAINS[name])
    found, shift = model.infer(data, filtered=True), int("before" in name)
    assert found.log_evidence == pytest.approx(model.infer(data).log_evidence)
    for step in (8, 20):
        expected = general(model, data | {"y": np.where(np.arange(STEPS) <= step, data["y"], np.nan)})
        for node, at in (("x", step + shift), ("y", step)):
            assert found[node].mean[at] == pytest.approx(expected[node].mean[at], rel=1e-8, abs=1e-8)
            assert found[node].sd[at] == pytest.approx(expected[node].sd[at], rel=1e-8)


@pytest.mark.parametrize(
    ("states", "outputs", "missing"), [(1, 1, 0), (3, 2, 0.2), (2, 9, 0.3), (8, 3, 0), (33, 5, 0.02)]
)
def test_vector_states_follow_the_textbook(states, outputs, missing, monkeypatch):
    # So that the pools grow, and are emptied, along the way.
    monkeypatch.setattr("ppl.backends.linear.chain.passes.MOST_SPARE_CELLS", 1)
    monkeypatch.setattr("ppl.backends.linear.chain.passes._FIRST_RECORDS", 1)
    model, data = ppl.parse(VECTOR), vector_data(states, outputs, 400, missing)
    filtered, smoothed, evidence = textbook(data)
    for is_filtered, expected in ((True, filtered), (False, smoothed)):
        found = model.infer(data, filtered=is_filtered)
        assert isinstance(found.answer, ChainAnswer)
        np.testing.assert_allclose(found["x"].mean, [mean for mean, _ in expected], atol=1e-8)
        np.testing.assert_allclose(found["x"].sd ** 2, [np.diag(cov) for _, cov in expected], rtol=1e-8)
        assert found.log_evidence == pytest.approx(evidence, rel=1e-10)


def test_a_covariance_keeps_its_definiteness():
    constant = "node c ~ Normal(0, var=1e8); plate t in T { let x[t] = %s; node y[t] ~ Normal(x[t], var=1e-8) }"
    walk = """plate t in T { node x[t] ~ if first(t) then Normal(0, var=1e8) else Normal(x[t - 1], var=1e-40)
      node y[t] ~ Normal(x[t], var=1e-8) }"""
    for text in (constant % "c", constant % "if first(t) then c else x[t - 1]", walk):
        model = ppl.parse(text)
        # The first calls on so small a model go to the general solver.
        for _ in range(5):
            smoothed = model.infer({"y": [1, 3]})["x"]
            np.testing.assert_allclose([smoothed.mean, smoothed.sd**2], [[2, 2], [5e-9, 5e-9]], rtol=1e-12)
        filtered = model.infer({"y": [1, 3]}, filtered=True)["x"]
        np.testing.assert_allclose([filtered.mean, filtered.sd**2], [[1, 2], [1e-8, 5e-9]], rtol=1e-12)


def test_the_nile(shared):
    folder = shared / "data" / "sequences"
    expected = json.loads((folder / "expected.json").read_text())["nile_local_level"]
    model, y = ppl.load("local_level"), np.loadtxt(folder / "nile.csv", delimiter=",", skiprows=1)[:, 1]
    gappy = np.where(np.isin(np.arange(100) // 20, [1, 3]), np.nan, y)
    for name, values in (("fixed", y), ("fixed_with_positions_20_to_39_and_60_to_79_missing", gappy)):
        data, own = {"y": values, "level_variance": 1469.1, "noise_variance": 15099}, expected[name]
        smoothed, filtered, at = model.infer(data), model.infer(data, filtered=True), own["positions"]
        assert smoothed.log_evidence == filtered.log_evidence == pytest.approx(own["log_likelihood"], rel=1e-10)
        np.testing.assert_allclose(filtered["level"].mean[at], own["filtered_mean"], rtol=1e-10)
        np.testing.assert_allclose(smoothed["level"].mean[at], own["smoothed_mean"], rtol=1e-10)
        np.testing.assert_allclose(smoothed["level"].sd[at] ** 2, own["smoothed_variance"], rtol=1e-10)
    fitted = ppl.parse(re.sub(r"Normal\(0, var.*?\)", "Flat()", model.to_pgm())).fit({"y": y})
    found = [fitted.params[name] for name in ("noise_variance", "level_variance")]
    assert fitted.converged and found == pytest.approx(
        list(expected["maximum_likelihood_diffuse_start"].values()), 1e-4
    )


@pytest.mark.parametrize("plates", ["s in S, t in T[s]", "s in S, t in T", "t in T, s in S"])
@pytest.mark.parametrize("is_filtered", [False, True])
def test_each_series_is_as_it_would_be_alone(plates, is_filtered):
    step = """node x[{at}] ~ Normal(if first(t) then 0 else 0.9 * x[{before}] + {drift}, 1)
      node y[{at}] ~ Normal(x[{at}], 2)"""
    at, is_ragged = "t, s" if plates[0] == "t" else "s, t", "[" in plates
    many = step.format(at=at, before=at.replace("t", "t - 1"), drift="b[s]")
    model = ppl.parse(f"node b[S] ~ Normal(0, 1); plate {plates} {{ {many} }}")
    one = ppl.parse(f"node b ~ Normal(0, 1); plate t in T {{ {step.format(at='t', before='t - 1', drift='b')} }}")
    rows = [series(seed, (3,) * (seed % 2))[: 26 - 5 * (seed % 6) * is_ragged] for seed in range(9)]
    found = model.infer({"y": np.transpose(rows) if at == "t, s" else rows}, filtered=is_filtered)
    alone = [one.infer({"y": row}, filtered=is_filtered) for row in rows]
    assert isinstance(found.answer, ChainAnswer) and "a state of 2 numbers" in str(model.explain({"y": rows}))
    assert found.log_evidence == pytest.approx(sum(each.log_evidence for each in alone))
    for name, moment in (("x", "mean"), ("x", "sd"), ("b", "mean"), ("b", "sd")):
        ours = getattr(found[name], moment)
        for own, each in zip(ours.T if at == "t, s" else ours, alone, strict=True):
            np.testing.assert_allclose(own, getattr(each[name], moment), atol=1e-10)


def test_what_is_still_flat_has_no_filtered_mean():
    found = ppl.parse(CHAINS["seasons"].replace("node y", "let both[t] = x[t] + s[t]; node y")).infer(
        {"y": series(gaps=())}, filtered=True
    )
    assert np.isinf(found["x"].sd).tolist() == np.isnan(found["x"].mean).tolist() == [True] * 3 + [False] * 23
    np.testing.assert_allclose([found["both"].mean[:4], found["both"].sd[:4]], [series(gaps=())[:4], np.ones(4)])


def test_an_improper_chain_is_refused():
    text = CHAINS["seasons"].replace("x[t] + s[t]", "0.3 * x[t] + s[t] + mu / 7") + "; node mu ~ Flat()"
    with pytest.raises(ppl.Intractable, match="improper"):
        ppl.parse(text).infer({"y": series()}, method="linear-gaussian")


def test_filtering_refuses_what_is_not_of_one_step():
    text = LEVEL.replace("node y", "let last[t] = if first(t) then 0 else x[t - 1]; node y")
    found = ppl.parse(text).infer({"y": series()}, filtered=True)
    assert found["2 * x[3] + 1"].mean == pytest.approx(2 * found["x"].mean[3] + 1)
    assert found.prob(f"x[3] > {found['x'].mean[3]}") == pytest.approx(0.5)
    for text, message in (
        ("x[3] - x[2]", "one step"),
        ("sum(x)", "one step"),
        ("last", "one step"),
        ("x[3]^2", "closed"),
    ):
        with pytest.raises(ppl.ModelError, match=message):
            found[text]
    with pytest.raises(ppl.ModelError, match="no joint draws"):
        found["x"].draws  # noqa: B018
    with pytest.raises(ppl.Intractable, match="cannot be filtered"):
        ppl.parse(LEVEL.replace("Normal(x[t],", "Normal(x[25 - t],")).infer({"y": series()}, filtered=True)


@pytest.mark.parametrize("name", ["regression", "seasons", pytest.param("companion", marks=pytest.mark.slow)])
def test_draws_and_joint_moments(name):
    model, data = ppl.parse(CHAINS[name]), data_for(CHAINS[name])
    found, expected = model.infer(data, seed=1), general(model, data)
    draws, gap = found["x"].draws.reshape(4000, -1), expected["x[12] - x[10]"]
    np.testing.assert_allclose((draws.mean(axis=0) - expected["x"].mean) / expected["x"].sd, 0, atol=0.07)
    assert np.std(draws[:, 12] - draws[:, 10]) == pytest.approx(gap.sd, rel=0.05)
    first = expected.answer.graph.unknown_elements()[4]
    for scope in (np.array([[first, first + 1, -1], [first + 3, -1, first + 2]]), np.array([[first, first + 15]])):
        for ours, theirs in zip(found.answer.moments(scope), expected.answer.moments(scope)):
            np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_long_deterministic_decay_neither_overflows_nor_drifts():
    model = ppl.parse("""node c ~ Normal(0, 1)
      plate t in T { let x[t] = if first(t) then c else 0.5 * x[t - 1]; node y[t] ~ Normal(x[t], 1) }""")
    y, weights = series(gaps=(), shape=(6000,)), 0.5 ** np.arange(6000)
    found, precision = model.infer({"y": y}), 1 + weights @ weights
    np.testing.assert_allclose(found["x"].mean, weights * (weights @ y) / precision, atol=1e-100)
    np.testing.assert_allclose(found["x"].sd, weights / np.sqrt(precision), atol=1e-100)


def test_an_explosion_is_refused():
    model = ppl.parse(LEVEL.replace("x[t - 1]", "3 * x[t - 1]"))
    with pytest.raises(ppl.Intractable, match="beyond the range"):
        model.forecast({"y": [1.0]}, 2000)


@pytest.mark.parametrize("is_filtered", [False, True])
@pytest.mark.parametrize("gaps", [[], [0, 7]])
def test_many_like_series_go_abreast(is_filtered, gaps, monkeypatch):
    model = ppl.parse("""node b[S] ~ Flat(); plate s in S, t in T {
      node x[s, t] ~ Normal(if first(t) then 1 else 0.9 * x[s, t - 1] + b[s], 1)
      node y[s, t] ~ Normal(x[s, t], 2) }""")
    y = np.random.default_rng(0).normal(size=(150, 20))
    y[:, gaps] = np.nan
    found = model.infer({"y": y}, filtered=is_filtered)
    assert found.answer._found.records.size < y.size
    monkeypatch.setattr("ppl.backends.linear.chain.passes._FEWEST_ABREAST", np.inf)
    expected = model.infer({"y": y}, filtered=is_filtered)
    assert found.log_evidence == pytest.approx(expected.log_evidence, rel=1e-12)
    for text in ("x", "y", "b", "x[149, 19] + b[149]"):
        assert_same(found[text], expected[text])


PANEL = """data A[K, K]; data Q[K, K]; data H[P, K]; data R[P, P]; data one[K] = 1
plate s in S, t in T {
  node x[s, t, K] ~ if first(t) then MvNormal(one, 4 * Q) else MvNormal(A @ x[s, t - 1], Q)
  node y[s, t, P] ~ MvNormal(H @ x[s, t], R) }"""


@pytest.mark.parametrize(("states", "outputs"), [(1, 1), (5, 2), (13, 4)])
def test_series_abreast_follow_the_textbook(states, outputs, monkeypatch):
    monkeypatch.setattr("ppl.backends.linear.chain.abreast._CHUNK_OPERATIONS", 1)
    data, y = vector_data(states, outputs, 60), np.random.default_rng(0).normal(size=(37, 60, outputs))
    filtered, smoothed, evidences = zip(*(textbook(data | {"y": row, "u": 0 * data["u"]}) for row in y))
    for is_filtered, expected in ((True, filtered), (False, smoothed)):
        found = ppl.parse(PANEL).infer({name: data[name] for name in "AQHR"} | {"y": y}, filtered=is_filtered)
        assert found.answer._found.records.size == 60
        np.testing.assert_allclose(found["x"].mean, [[mean for mean, _ in row] for row in expected], atol=1e-8)
        np.testing.assert_allclose(found["x"].sd ** 2, [[np.diag(cov) for _, cov in row] for row in expected], 1e-8)
        assert found.log_evidence == pytest.approx(sum(evidences), rel=1e-10)


@pytest.mark.parametrize("is_filtered", [False, True])
def test_one_series_that_overflows_is_refused(is_filtered):
    model = ppl.parse("""plate s in S, t in T {
      node x[s, t] ~ Normal(if first(t) then 0 else x[s, t - 1], 1e9); node y[s, t] ~ Normal(1e-9 * x[s, t], 1) }""")
    y = np.zeros((40, 60))
    y[35] = 1e305
    with pytest.raises(ppl.Error):
        model.infer({"y": y}, filtered=is_filtered)


def test_later_answers_leave_earlier_ones_alone():
    model = ppl.parse("""plate s in S, t in T {
      node x[s, t] ~ Normal(if first(t) then 0 else x[s, t - 1], 1); node y[s, t] ~ Normal(x[s, t], 1) }""")
    y = np.random.default_rng(0).normal(size=(400, 50))
    kept = model.infer({"y": y})["x"]
    expected, row = np.array(kept.mean), model.infer({"y": y})["x"].mean[7]
    kept.mean[:] = 0
    for scale in (2, 3, 4):
        np.testing.assert_allclose(model.infer({"y": scale * y})["x"].mean, scale * expected, atol=1e-12)
    assert (kept.mean == expected).all() and (row == expected[7]).all()


def test_a_long_series_with_a_flat_start_becomes_steady():
    model = ppl.parse("""plate t in T {
      node x[t] ~ if t < 2 then Flat() else Normal(2 * x[t - 1] - x[t - 2], 0.5); node y[t] ~ Normal(x[t], 1) }""")
    found = model.infer({"y": np.random.default_rng(0).normal(size=3000)}).answer._found
    assert np.unique(found.records).size < 300
