"""`fit` against closed forms, a general optimiser on an independent likelihood, and a plain Baum-Welch."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import ppl

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 2))
Y = 1 + X @ [2, -1] + RNG.normal(0, 0.5, 80)
CHAIN = """
data K = 2
param start[K]: simplex; param A[K, K]: simplex
plate t in T { node z[t] ~ Categorical(if first(t) then start else A[z[t - 1]]) }
"""
GAUSSIAN = CHAIN + "param mu[K]; param sd[K]: positive; plate t in T { node y[t] ~ Normal(mu[z[t]], sd[z[t]]) }"
STATES = np.cumsum(RNG.random(150) < 0.15) % 2
SERIES = RNG.normal(3 * STATES, 1 + 0.5 * STATES)
START = {"start": [0.5, 0.5], "A": [[0.7, 0.3], [0.4, 0.6]], "mu": [-1, 2], "sd": [1, 2]}


def rising(fit):
    return fit.converged and np.all(np.diff(fit.trace) > -1e-9)


@pytest.mark.parametrize("units", [1, 1e-9, 1e12])
@pytest.mark.parametrize(
    "text",
    [
        "param a; param b[2]; param s: positive; plate i in N { data x[i, 2]; node y[i] ~ Normal(a + x[i] @ b, s) }",
        "param a; param b[2]; param s; plate i in N { data x[i, 2]; let m[i] = a + sum(j in 2: b[j] * x[i, j])\n"
        "node y[i] ~ Normal(m[i], precision = s ^ -2) }",
        "param a; param b[2]; param l; let s = exp(l)\n"
        "plate i in N { data x[i, 2]; node y[i] ~ Normal(a + x[i] @ b, s) }",
    ],
)
def test_regression_is_least_squares(text, units):
    fit = ppl.parse(text).fit({"x": X, "y": Y * units})
    best, squares = np.linalg.lstsq(np.column_stack([np.ones(80), X]), Y)[:2]
    assert rising(fit) and fit.method == "direct"
    np.testing.assert_allclose([fit.params["a"], *fit.params["b"]], best * units, rtol=1e-6)
    assert fit.log_likelihood == pytest.approx(-40 * (np.log(2 * np.pi * squares[0] / 80 * units**2) + 1), abs=1e-7)


POSITIVE = RNG.gamma(3, 2, 60)


@pytest.mark.parametrize(
    ("text", "y", "expected"),
    [
        ("param p; node y[N] ~ Bernoulli(p)", [1, 0, 0, 1, None, 1], {"p": 0.6}),
        ("param p: unit ~ Beta(3, 2); node y[N] ~ Binomial(4, p)", [1, 3], {"p": 6 / 11}),
        ("param p = [0.2, 0.3, 0.5]; node y[N] ~ Categorical(p)", [0, 2, 2, 2], {"p": [0.25, 0, 0.75]}),
        ("param p[3] ~ Dirichlet(2); node y[N] ~ Categorical(p)", [0, 2, 2], {"p": [2 / 6, 1 / 6, 3 / 6]}),
        ("param r; node y[N] ~ Poisson(3 * r)", [1, 5, 6], {"r": 4 / 3}),
        ("param r: positive; node y[N] ~ Exponential(scale = r)", POSITIVE, {"r": POSITIVE.mean()}),
        ("param m ~ Normal(0, 1); node y[N] ~ Normal(m, 1)", [1, 2, 5], {"m": 2}),
        ("param m ~ Uniform(0, 1); node y[N] ~ Normal(m, 1)", [1, 2, 5], {"m": 1}),
        ("param m[2]: ordered; node y[N, 2] ~ MvNormal(m, [[1, 0], [0, 1]])", [[0, 3], [2, 1]], {"m": [1, 2]}),
        (
            "param a: positive; param b: positive; node y[N] ~ Gamma(a, scale = b)",
            POSITIVE,
            dict(zip("ab", stats.gamma.fit(POSITIVE, floc=0)[::2])),
        ),
        ("param m[2]; param S[2, 2]; node y[N, 2] ~ MvNormal(m, S)", X, {"m": X.mean(0), "S": np.cov(X.T, ddof=0)}),
        (
            "param P[2, 2]: covariance; node y[N, 2] ~ MvNormal([0, 0], precision = P)",
            X,
            {"P": np.linalg.inv(X.T @ X / 80)},
        ),
    ],
)
def test_known_estimates(text, y, expected):
    fit = ppl.parse(text).fit({"y": y})
    assert rising(fit)
    for name, value in expected.items():
        np.testing.assert_allclose(fit.params[name], value, rtol=1e-5, atol=1e-6)
    assert ppl.parse(fit.model.to_pgm()).infer({"y": y}).log_evidence == pytest.approx(fit.log_likelihood, abs=1e-8)


def smoothed(start, moves, own):
    """The log likelihood, and the posteriors of each state and of each pair. `moves` has a matrix for each step."""
    forth, back, moves = (
        [start * own[0]],
        [np.ones(len(start))],
        np.broadcast_to(moves, (len(own), *np.shape(moves)[-2:])),
    )
    for t in range(1, len(own)):
        forth.append(forth[-1] @ moves[t] * own[t])
        back.append(moves[-t] @ (own[-t] * back[-1]))
    forth, back, total = np.array(forth), np.array(back[::-1]), forth[-1].sum()
    return np.log(total), forth * back / total, forth[:-1, :, None] * moves[1:] * (own * back)[1:, None] / total


@pytest.mark.parametrize("method", ["auto", "junction-tree"])
def test_iterations_are_baum_welch(method):
    start, A, mu, sd = (np.array(each, dtype=float) for each in START.values())
    fit, trace = ppl.parse(GAUSSIAN).fit(START | {"y": SERIES}, max_iter=3, method=method), []
    for _ in range(3):
        total, weights, pairs = smoothed(start, A, stats.norm.pdf(SERIES[:, None], mu, sd))
        start, A, mu = weights[0], pairs.sum(0) / pairs.sum((0, 2))[:, None], SERIES @ weights / weights.sum(0)
        sd = np.sqrt((weights * (SERIES[:, None] - mu) ** 2).sum(0) / weights.sum(0))
        trace.append(total)
    assert not fit.converged and "limit" in fit.notes[0]
    np.testing.assert_allclose(fit.trace[:3], trace, rtol=1e-12)
    for found, expected in zip(fit.params.values(), (start, A, mu, sd)):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_switching_regression_with_gaps_and_covariates():
    model = ppl.parse("""
    param stay[bool] = [1, 1]; param push = 0; param a[bool] = [0, 2]; param b[bool] = [0, 0]; param s: positive = 1
    plate t in T {
      data x[t]
      node z[t] ~ if first(t) then Bernoulli(0.5)
                  else Bernoulli(logit = (if z[t - 1] then stay[true] else -stay[false]) + push * x[t])
      node y[t] ~ Normal(a[z[t]] + b[z[t]] * x[t], s)
    }""")
    x = np.random.default_rng(1).normal(size=150)
    y = np.where(np.arange(150) % 7 == 3, np.nan, SERIES + STATES * x)

    def loss(q):
        up = special.expit(np.array([-q[0], q[1]]) + q[2] * x[:, None])
        own = np.nan_to_num(stats.norm.pdf(y[:, None], q[3:5] + q[5:7] * x[:, None], q[7]), nan=1)
        return -smoothed(np.full(2, 0.5), np.stack([1 - up, up], axis=2), own)[0]

    fit = model.fit({"x": x, "y": y})
    found = np.hstack(list(fit.params.values()))
    assert rising(fit) and fit.method == "baum-welch"
    assert loss(found) == pytest.approx(-fit.log_likelihood, abs=1e-9)
    assert optimize.minimize(loss, found).fun > -fit.log_likelihood - 1e-7


def is_summit(fit, data):
    """No small change of any parameter raises the likelihood that inference finds."""
    rng = np.random.default_rng(0)
    for name, value in fit.params.items():
        for _ in range(4):
            moved = value * np.exp(rng.normal(0, 1e-3, np.shape(value)))
            moved = moved / moved.sum(-1, keepdims=True) if name in ("start", "A", "w", "B") else moved
            moved = (moved + moved.swapaxes(-1, -2)) / 2 if name == "S" else moved
            if fit.model.infer(data | {name: moved}).log_evidence > fit.log_likelihood + 1e-7:
                return False
    return fit.model.infer(data).log_evidence == pytest.approx(fit.log_likelihood, abs=1e-8)


WALK = np.cumsum(RNG.normal(size=60)) + RNG.normal(0, 2, 60)
HIDDEN = {
    "stationary start": (
        GAUSSIAN.replace("then start", "then stationary(A)").replace("param start[K]: simplex;", ""),
        SERIES,
    ),
    "heavy tails": (GAUSSIAN.replace("Normal(", "StudentT(4, "), SERIES),
    "symbols": (
        CHAIN + "param B[K, 3]: simplex; plate t in T { node y[t] ~ Categorical(B[z[t]]) }",
        np.digitize(SERIES, [0, 2]),
    ),
    "vectors": (
        CHAIN
        + "param m[K, 2]; param S[K, 2, 2]: covariance; plate t in T { node y[t, 2] ~ MvNormal(m[z[t]], S[z[t]]) }",
        np.column_stack([SERIES, SERIES + RNG.normal(size=150)]),
    ),
    "mixture by name": (
        "param p: unit; param a; param b; param s; param u\n"
        "plate t in T { node z[t] ~ Bernoulli(p); node y[t] ~ Normal(if z[t] then a else b, if z[t] then s else u) }",
        SERIES,
    ),
    "one class for each row": (
        "param w[2]: simplex; param m[2]\n"
        "plate g in G { node z[g] ~ Categorical(w); node y[g, 3] ~ Normal(m[z[g]], 1) }",
        SERIES.reshape(-1, 3),
    ),
    "tree": (
        "param A[2, 2]: simplex; param m[2]; plate t in T {\n"
        "node z[t] ~ Categorical(if first(t) then [0.5, 0.5] else A[z[floor((t - 1) / 2)]])\n"
        "node y[t] ~ Normal(m[z[t]], 1) }",
        SERIES[:40],
    ),
    "local level": (
        "param q: positive; param r: positive; plate t in T {\n"
        "node x[t] ~ if first(t) then Normal(0, 10) else Normal(x[t - 1], var = q)\n"
        "node y[t] ~ Normal(x[t], var = r) }",
        np.where(np.arange(60) % 9 == 4, np.nan, WALK),
    ),
    "autoregression with gaps": (
        "param c; param s; plate t in T { node y[t] ~ Normal(if first(t) then 0 else c * y[t - 1], s) }",
        np.where(np.arange(60) % 9 == 4, np.nan, WALK),
    ),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_hidden_nodes_reach_a_summit(name):
    data = {"y": HIDDEN[name][1]}
    fit = ppl.parse(HIDDEN[name][0]).fit(data, seed=0, restarts=2)
    assert rising(fit) and is_summit(fit, data)


def test_cases_with_a_hidden_parent_and_weights():
    model = ppl.parse("param p: unit; param a; param b; node A ~ Bernoulli(p); node y ~ Normal(a + b * A, 0.1)")
    fit = model.fit({"A": [0, 0, 1, 1, None, None], "y": [0, 1, 9, 9, 11, 11]})
    assert fit.params == pytest.approx({"p": 2 / 3, "a": 0.5, "b": 9.5})
    fit = model.fit({"A": [0, 0, 1], "y": [0, 1, 9]}, weights=[1, 3, 4])
    assert fit.params == pytest.approx({"p": 0.5, "a": 0.75, "b": 8.25})


def test_an_empty_state_keeps_valid_rows():
    model = ppl.parse(GAUSSIAN.replace("param sd[K]: positive", "data sd[K] = 1"))
    fit = model.fit({"start": [0.5, 0.5], "A": [[0.5, 0.5]] * 2, "mu": [0, 1000], "y": [0, 0.1, -0.1, 0.05]})
    np.testing.assert_allclose(fit.params["A"], [[1, 0], [0.5, 0.5]], atol=1e-12)
    np.testing.assert_allclose(fit.params["mu"], [0.0125, 1000])
    assert "no data for `A[1]`" in fit.notes[0] and "`mu[1]`" in fit.notes[0]


def test_units_do_not_matter():
    y = np.concatenate([RNG.normal(0, 1, 100), RNG.normal(8, 1, 100)])
    plain, small = (ppl.parse(GAUSSIAN).fit({"y": y * units}) for units in (1, 1e-3))
    np.testing.assert_allclose(np.sort(small.params["sd"]), np.sort(plain.params["sd"]) * 1e-3, rtol=1e-6)
    np.testing.assert_allclose(small.params["sd"], 1e-3, rtol=0.2)


@pytest.mark.parametrize("units", [1, 1e-8])
@pytest.mark.parametrize("law", ["Normal(", "StudentT(5, ", "Laplace("])
@pytest.mark.parametrize("tied", [0, 7.3])
def test_a_collapsing_variance_is_stopped(tied, law, units):
    y = np.concatenate([SERIES[:30] + 20, [tied] * 3]) * units
    with pytest.warns(UserWarning, match="collapsing"):
        fit = ppl.parse(GAUSSIAN.replace("Normal(", law)).fit(
            START | {"mu": [20 * units, 5 * units], "sd": [2 * units] * 2, "y": y}
        )
    assert not fit.converged and "`sd[1]`" in fit.notes[0] and np.all(fit.params["sd"] > 0)


def test_only_params_move_and_zeros_stay():
    model = ppl.parse(GAUSSIAN.replace("param start", "data start"))
    fit = model.fit(START | {"A": [[0.9, 0.1], [0, 1]], "y": SERIES})
    assert list(fit.params) == ["A", "mu", "sd"] and fit.params["A"][1, 0] == 0


def test_labels_keep_their_numbers_on_other_data():
    model = ppl.parse("param m[groups]; plate i in N { data g[i]: groups; node y[i] ~ Normal(m[g[i]], 1) }")
    fitted = model.fit({"g": ["b", "a", "b", "c"], "y": [1, -5, 2, 9]}).model
    assert ppl.parse(fitted.to_pgm()).infer({"g": ["c", "a"]})["y"].mean == pytest.approx([9, -5])


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        ("node y ~ Normal(0, 1)", {"y": 1}, "nothing to fit"),
        ("param n: count = 3; node y[N] ~ Binomial(n, 0.5)", {"y": [1]}, "not continuous"),
        ("param r; node y[N] ~ Poisson(r)", {"y": [1.9]}, "1.9"),
        ("param p = [1, 0]; node y[N] ~ Categorical(p)", {"y": [1]}, "cannot|not a value|probability 0"),
        ("param s; plate i in N { node u[i] ~ Normal(0, s); node y[i] ~ Poisson(exp(u[i])) }", {"y": [1]}, "no exact"),
    ],
)
def test_refusals(text, data, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.parse(text).fit(data)


@pytest.mark.parametrize("lengths", [[60], [6] * 24, [1, 9, 2, 40, 3, 5] * 4])
def test_many_states_and_sequences(lengths):
    rng, model = np.random.default_rng(0), ppl.load("tagger")
    tables = {"first_tag": (), "next_tag": 34, "spelling": 34}
    data = {name: rng.dirichlet(np.ones(34), rows) for name, rows in tables.items()}
    words = [rng.integers(34, size=length) for length in lengths]
    moves = sum(smoothed(data["first_tag"], data["next_tag"], data["spelling"].T[row])[2].sum(0) for row in words) + 0.1
    fit = model.fit(data | {"words": 34, "word": words}, max_iter=1)
    np.testing.assert_allclose(fit.params["next_tag"], moves / moves.sum(1, keepdims=True), rtol=1e-10)
