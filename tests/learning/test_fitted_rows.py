"""Linear-Gaussian and mixed networks, against the marginal likelihood of a mixture of multivariate normals."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_normal, poisson

import ppl

MIXED = """
param level[Kind]
param slope
param tilt
param spread[3]: positive
domain Kind = {a, b}
node kind: Kind ~ Table()
node flag: bool ~ Table(kind)
node x ~ Normal(level[kind], spread[0])
node y ~ Normal(slope * x, spread[1])
node z ~ if flag then Normal(x + tilt * y, spread[2]) else Normal(x, spread[2])
"""


def by_row(theta, table):
    level, slope, tilt, spread, chances = theta[:2], theta[2], theta[3], np.exp(theta[4:7]), expit(theta[7:])
    values, logs = table[["x", "y", "z"]].to_numpy(float), np.zeros((len(table), 2, 2))
    for kind, flag in np.ndindex(2, 2):
        mixing = np.linalg.inv(np.eye(3) - [[0, 0, 0], [slope, 0, 0], [1, tilt * flag, 0]])
        mean, covariance = mixing[:, 0] * level[kind], (mixing * spread**2) @ mixing.T
        fits = (table.kind != "ba"[kind]).to_numpy() & (table.flag != (not flag)).to_numpy()
        chance = abs(1 - kind - chances[0]) * abs(1 - flag - chances[1 + kind])
        logs[:, kind, flag] = np.where(fits, np.log(chance), -np.inf)
        for seen in np.unique(~np.isnan(values), axis=0):
            if seen.any():
                rows = (~np.isnan(values) == seen).all(axis=1)
                logs[rows, kind, flag] += multivariate_normal.logpdf(
                    values[rows][:, seen], mean[seen], covariance[seen][:, seen]
                )
    return logsumexp(logs, axis=(1, 2))


def drawn(gappy, count=120):
    rng = np.random.default_rng(0)
    kind = rng.random(count) < 0.6
    flag, x = rng.random(count) < np.where(kind, 0.7, 0.3), rng.normal(np.where(kind, 2, -1))
    y = rng.normal(0.7 * x, 0.7)
    columns = {"kind": np.where(kind, "b", "a"), "flag": flag, "x": x, "y": y, "z": rng.normal(x - 0.8 * y * flag, 1.2)}
    table = pd.DataFrame(columns).astype({"kind": object, "flag": object})
    for name in gappy:
        table[name] = table[name].mask(rng.random(count) < 0.2)
    return table


def as_theta(params):
    chances = np.array([params["kind table"][1], *params["flag table"][:, 1]])
    numbers = [*params["level"], params["slope"], params["tilt"], *np.log(params["spread"])]
    return np.append(numbers, np.log(chances / (1 - chances)))


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("gappy", "has_weights", "added"),
    [
        ("", True, 2),
        ("kind flag x y z", True, 0.5),
        slow("kind flag x y z", False, 0),
        slow("kind flag", False, 0.5),
        slow("kind flag", True, 0.5),
        slow("x y z", False, 0.5),
        slow("x y z", True, 0.5),
    ],
)
def test_a_mixed_network_reaches_the_top(gappy, has_weights, added):
    table, model = drawn(gappy.split()), ppl.parse(MIXED)
    weights = np.random.default_rng(1).gamma(2, size=len(table)) if has_weights else None
    fit = model.fit(table, weights=weights, **({} if added == 0.5 else {"smoothing": added}))
    theta, counts = as_theta(fit.params), np.ones(len(table)) if weights is None else weights

    def objective(theta):
        return counts @ by_row(theta, table) + added * np.log(expit(theta[7:]) * expit(-theta[7:])).sum()

    assert fit.converged and fit.trace[-1] == pytest.approx(objective(theta))
    assert fit.log_likelihood == pytest.approx(counts @ by_row(theta, table))
    assert -minimize(lambda x: -objective(x), theta, options={"maxiter": 2}).fun < objective(theta) + 1e-6
    assert fit.model.score(table).by_row == pytest.approx(by_row(theta, table))


def test_rows_of_any_distribution_are_scored():
    model = ppl.parse("data dose\nnode strong ~ Bernoulli(0.3)\nnode hits ~ Poisson(dose * (1 + strong))")
    table = {"dose": [1.0, 2.0, 3.0], "strong": [True, None, False], "hits": [2, 5, None]}
    expected = [0.3 * poisson.pmf(2, 2), 0.3 * poisson.pmf(5, 4) + 0.7 * poisson.pmf(5, 2), 0.7]
    assert model.score(table).by_row == pytest.approx(np.log(expected))
    with pytest.raises(ppl.DataError, match="row 1"):
        model.score(table | {"dose": [1.0, None, 3.0]})


def test_a_score_that_cannot_be_exact_is_refused():
    model = ppl.parse("node x ~ Normal(0, 1)\nnode y ~ Normal(x * x, 1)")
    assert model.score({"x": [0, None], "y": [0, None]}).by_row == pytest.approx([-np.log(2 * np.pi), 0])
    with pytest.raises(ppl.Intractable, match="row 1"):
        model.score({"x": [0, None], "y": [0, 1]})


def test_a_series_is_one_row():
    model, rolls = ppl.load("casino"), {"roll": [6, 6, None, 1]}
    assert model.score(rolls).by_row == pytest.approx([model.infer(rolls).log_evidence])
