"""Switching autoregressions with gaps in their own lags, against a Gaussian integral along every path."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import ppl

MODEL = """data A[2, 2] = [[0.8, 0.2], [0.3, 0.7]]; param c[2]; param f; param sd
plate t in T {{
  node z[t] ~ Categorical(if first(t) then [0.5, 0.5] else A[z[t - 1]])
  node y[t] ~ {}
}}"""
# With each law: the weight of the last state's level in the mean, and of the output two steps back.
LAWS = [
    ("Normal(c[z[t]] + (if first(t) then 0 else f * y[t - 1]), sd)", 0, 0),
    ("Normal(c[z[t]] + (if first(t) then 0 else f * (y[t - 1] - c[z[t - 1]])), sd)", 1, 0),
    ("Normal(c[z[t]] + (if t < 1 then 0 else f * y[t - 1]) + (if t < 2 then 0 else 0.3 * y[t - 2]), sd)", 0, 0.3),
]
Y = np.array([0.3, np.nan, 2.9, 4.6, np.nan, np.nan, 0.9, -0.8, 1.2])


def log_likelihood(numbers, centred, second):
    (*c, f, sd), n, seen = numbers, Y.size, ~np.isnan(Y)
    z, spread = (
        np.array([*product((0, 1), repeat=n)]),
        np.linalg.inv(np.eye(n) - f * np.eye(n, k=-1) - second * np.eye(n, k=-2)),
    )
    means = np.array(c)[z] @ (np.eye(n) - centred * f * np.eye(n, k=1)) @ spread.T
    paths = np.log(0.5) + np.log([[0.8, 0.2], [0.3, 0.7]])[z[:, :-1], z[:, 1:]].sum(axis=1)
    noise = stats.multivariate_normal(cov=sd**2 * spread[seen] @ spread[seen].T)
    return special.logsumexp(paths + noise.logpdf(Y[seen] - means[:, seen]))


@pytest.mark.parametrize(("law", "centred", "second"), LAWS)
def test_the_fit_is_a_summit_of_the_exact_likelihood(law, centred, second):
    fit = ppl.parse(MODEL.format(law)).fit({"y": Y, "c": [0, 3], "f": 0.2, "sd": 1})
    top = np.hstack([*fit.params.values()])
    assert fit.converged and fit.exact
    assert fit.log_likelihood == pytest.approx(log_likelihood(top, centred, second), abs=1e-9)
    for step in 1e-3 * np.vstack([np.eye(4), -np.eye(4)]):
        assert log_likelihood(top + step, centred, second) < fit.log_likelihood


@pytest.mark.parametrize(
    ("law", "y", "cause"),
    [
        (LAWS[0][0], [0, 1, *[None] * 30, 2], "too many cases"),
        ("Normal(if first(t) then 0 else c[z[t]] + f * y[t - 1]^2, sd)", Y, "not Gaussian"),
        ("if first(t) then Flat() else Normal(c[z[t]] + f * y[t - 1], sd)", Y[1:], "no distribution"),
    ],
)
def test_other_gaps_are_refused(law, y, cause):
    with pytest.raises(ppl.Error, match=cause):
        ppl.parse(MODEL.format(law)).fit({"y": y})
