import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import ppl

GRID = """
data n
param coupling
param lean
node s[n, n]: {-1, 1}
plate i in n, j in n { factor exp(lean * s[i, j]) }
plate i in 1..n-1, j in n {
  factor exp(coupling * s[i, j] * s[i - 1, j])
  factor exp(coupling * s[j, i] * s[j, i - 1])
}
"""
STATES = np.array(list(itertools.product((0, 1), repeat=4)))
PAIRS = list(itertools.combinations(range(4), 2))
FEATURES = np.column_stack([STATES, *(STATES[:, i] * STATES[:, j] for i, j in PAIRS)])
MACHINE = "param bias[4]\nparam weight[4, 4]\nnode on[4]: bool\n"
SPELLINGS = [
    "plate i in 4 { factor exp(bias[i] * on[i])\nplate j in 4 {\n"
    "factor if i < j and weight[i, j] != 0 then exp(weight[i, j] * on[i] * on[j]) else 1 } }",
    "factor exp(sum(i in 4: bias[i] * on[i]) + sum(i in 4, j in 4: if i < j then weight[i, j] * on[i] * on[j] else 0))",
    "plate i in 4, j in 4 { let tie[i, j] = if i < j then exp(weight[i, j]) else if i == j then exp(bias[i]) else 1\n"
    "factor if on[i] and on[j] then tie[i, j] else 1 }",
]


def machine_rows(missing, count=300):
    rng = np.random.default_rng(0)
    chances = np.exp(FEATURES @ rng.normal(0, 0.7, 10))
    rows = STATES[rng.choice(16, count, p=chances / chances.sum())].astype(float)
    rows[rng.random(rows.shape) < missing] = np.nan
    return rows, {f"on[{at}]": column for at, column in enumerate(rows.T)}


def log_marginals(logs, rows):
    fits = ((rows[:, None] == STATES) | np.isnan(rows[:, None])).all(axis=2)
    return logsumexp(np.where(fits, logs, -np.inf), axis=1) - logsumexp(logs)


def pseudo(logs, rows):
    blanked = (np.where(np.arange(4) == site, np.nan, rows) for site in range(4))
    return sum(log_marginals(logs, rows) - log_marginals(logs, each) for each in blanked)


def best_of(objective, size):
    found = minimize(lambda x: -objective(x), np.zeros(size), method="BFGS", jac="3-point")
    return found.x, -found.fun


def as_vector(fit):
    return np.append(fit.params["bias"], [fit.params["weight"][pair] for pair in PAIRS])


@pytest.mark.parametrize(
    ("spelling", "missing", "method"),
    [*itertools.product([0], [0, 0.2], ["auto", "pseudo-likelihood"]), (1, 0, "auto"), (2, 0, "pseudo-likelihood")],
)
def test_a_boltzmann_machine_equals_brute_force(spelling, missing, method):
    rows, table = machine_rows(missing)
    weights, by_row = np.random.default_rng(1).gamma(2, size=len(rows)), log_marginals if method == "auto" else pseudo
    best, height = best_of(lambda x: weights @ by_row(FEATURES @ x, rows), 10)
    fit = ppl.parse(MACHINE + SPELLINGS[spelling]).fit(table, weights=weights, method=method)
    assert fit.converged and fit.exact == (method == "auto") and ("pseudo" in fit.method) != fit.exact
    assert as_vector(fit) == pytest.approx(best, abs=1e-4) and fit.log_likelihood == pytest.approx(height)
    assert not np.tril(fit.params["weight"]).any()
    assert fit.model.score(table).by_row == pytest.approx(log_marginals(FEATURES @ as_vector(fit), rows))


@pytest.mark.parametrize("method", ["exact", "pseudo-likelihood"])
def test_wide_factors_priors_and_constrained_parameters(method):
    model = ppl.parse("""
        param triple: positive ~ Gamma(3, 2)
        param share[2]: simplex
        param tilt = 0.1
        param cuts[2]: ordered
        node on[4]: 2
        factor if on[0] + on[1] + on[2] == 2 then triple else 1
        factor share[on[3]]
        factor 1 + tilt * (2 * on[0] - 1)
        factor exp(cuts[0] * on[1] + (cuts[1] - 3) * on[2])
    """)
    rows, table = machine_rows(0)

    def objective(x):
        logs = np.column_stack([STATES[:, :3].sum(axis=1) == 2, STATES]) @ x
        return (log_marginals if method == "exact" else pseudo)(logs, rows).sum() + 2 * x[0] - 2 * np.exp(x[0])

    best, fit = best_of(objective, 5)[0], model.fit(table, method=method)
    assert fit.converged and fit.params["triple"] == pytest.approx(np.exp(best[0]), rel=1e-4)
    assert fit.params["tilt"] == pytest.approx(np.tanh(best[1] / 2), abs=1e-4)
    assert fit.params["cuts"] == pytest.approx(best[2:4] + np.array([0, 3]), abs=1e-4)
    assert fit.params["share"][1] == pytest.approx(1 / (1 + np.exp(-best[4])), abs=1e-4)


def grid_statistics(s):
    ties = (s[..., 1:, :] * s[..., :-1, :]).sum(axis=(-1, -2)) + (s[..., 1:] * s[..., :-1]).sum(axis=(-1, -2))
    return np.stack([ties, s.sum(axis=(-1, -2))], axis=-1)


SPINS = np.array(list(itertools.product((-1, 1), repeat=9))).reshape(-1, 3, 3)


def test_one_grid_with_a_gap_equals_brute_force():
    grid = np.array([[1, 1, -1], [1, np.nan, -1], [1, 1, 1]])
    fits, features = ((grid == SPINS) | np.isnan(grid)).all(axis=(1, 2)), grid_statistics(SPINS)
    best, height = best_of(lambda x: logsumexp(features[fits] @ x) - logsumexp(features @ x), 2)
    fit = ppl.parse(GRID).fit({"s": grid})
    assert fit.exact and [fit.params["coupling"], fit.params["lean"]] == pytest.approx(best, abs=1e-4)
    assert float(fit.model.score({"s": grid})) == pytest.approx(height)


def test_a_hidden_grid_is_fitted_through_noisy_readings():
    text = GRID + "param noise: positive\nplate i in n, j in n { node y[i, j] ~ Normal(s[i, j], noise) }"
    y, features = np.array([[1.2, 0.7, -0.9], [1.4, np.nan, -1.3], [0.8, 1.1, 0.6]]), grid_statistics(SPINS)

    def objective(x):
        readings = np.nansum(-0.5 * ((y - SPINS) / np.exp(x[2])) ** 2 - x[2] - 0.5 * np.log(2 * np.pi), axis=(1, 2))
        return logsumexp(features @ x[:2] + readings) - logsumexp(features @ x[:2])

    fit = ppl.parse(text).fit({"y": y})
    assert fit.converged and fit.log_likelihood == pytest.approx(best_of(objective, 3)[1])


def drawn_grid(side, coupling, rng):
    s, colour = rng.choice([-1.0, 1.0], (side, side)), np.indices((side, side)).sum(axis=0) % 2
    for sweep in range(200):
        p = np.pad(s, 1)
        around = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]
        s = np.where(colour == sweep % 2, np.sign(2 * coupling * around + rng.logistic(size=s.shape)), s)
    return s


@pytest.mark.parametrize("missing", [0, pytest.param(0.1, marks=pytest.mark.slow)])
def test_a_large_grid_falls_back_on_pseudo_likelihood(missing):
    rng = np.random.default_rng(0)
    grid = np.where(rng.random((48, 48)) < missing, np.nan, drawn_grid(48, 0.3, rng))
    fit = ppl.parse(GRID).fit({"s": grid})
    assert fit.converged and not fit.exact and fit.method == "pseudo-likelihood"
    assert fit.params["coupling"] == pytest.approx(0.3, abs=0.05)
    for call in (lambda: ppl.parse(GRID).fit({"s": grid}, method="exact"), lambda: fit.model.score({"s": grid})):
        with pytest.raises(ppl.Intractable, match="total over all nodes"):
            call()


def test_a_likelihood_with_no_maximum_is_reported():
    with pytest.warns(UserWarning, match="no maximum"):
        assert not ppl.parse(GRID).fit({"s": np.ones((3, 3))}).converged
    assert (
        ppl.parse(GRID.replace("coupling\nparam lean", "coupling ~ Normal(0, 1)\ndata lean = 0"))
        .fit({"s": np.ones((3, 3))})
        .converged
    )


def test_a_row_that_breaks_a_constraint_is_named():
    model = ppl.parse("param w\nnode a: bool\nnode b: bool\nfactor a or b\nfactor exp(w * a)")
    with pytest.raises(ppl.ImpossibleEvidence, match="row 1"):
        model.fit({"a": [1, 0, 0], "b": [1, 0, 1]})
    assert model.fit({"a": [1, 0, 0], "b": [1, 1, 1]}).params["w"] == pytest.approx(-np.log(4), abs=1e-5)


@pytest.mark.parametrize("size", ["data n", "", "data n = 3"])
def test_a_stack_of_grids_is_a_table_of_cases(size):
    model = ppl.parse(GRID.replace("data n", size).replace("1..n-1", "1..2"))
    features, grids = grid_statistics(SPINS), SPINS[np.random.default_rng(0).integers(512, size=40)]
    best, _ = best_of(lambda x: (grid_statistics(grids) @ x - logsumexp(features @ x)).sum(), 2)
    for given in (grids, grids.tolist()):
        fit = model.fit({"s": given})
        assert [fit.params["coupling"], fit.params["lean"]] == pytest.approx(best, abs=1e-5)


def test_a_parameter_that_the_data_cannot_settle_is_named():
    model = ppl.parse("param w\nnode a: bool\nnode b: bool\nfactor a xor b\nfactor exp(w * a)")
    table = {"a": [1, 0, 0], "b": [0, 1, 1]}
    assert "does not change with `w`" in model.fit(table, method="pseudo-likelihood").notes[-1]
    assert model.fit(table).params["w"] == pytest.approx(-np.log(2), abs=1e-5)


def test_inputs_may_differ_from_row_to_row():
    model = ppl.parse("data x\nparam w\nparam tie\nnode a: bool\nnode b: bool\nfactor exp(w * x * a + tie * a * b)")
    rng = np.random.default_rng(0)
    x, a, b = rng.normal(size=30), rng.random(30) < 0.6, rng.random(30) < 0.7

    def by_row(p):
        return p[0] * x * a + p[1] * a * b - np.log(2 + np.exp(p[0] * x) * (1 + np.exp(p[1])))

    best, fit = best_of(lambda p: by_row(p).sum(), 2)[0], model.fit({"x": x, "a": a, "b": b})
    assert [fit.params["w"], fit.params["tie"]] == pytest.approx(best, abs=1e-5)
    assert fit.model.score({"x": x, "a": a, "b": b}).by_row == pytest.approx(by_row(best), abs=1e-4)


def test_a_continuous_field_is_refused():
    with pytest.raises(ppl.Intractable, match="cannot be fitted"):
        ppl.parse("param w: positive\nnode x ~ Normal(0, 1)\nfactor exp(-w * x * x)").fit({"x": [0.1, 0.5]})
