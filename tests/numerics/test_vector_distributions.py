"""Distributions whose value is a vector."""

import numpy as np
import pytest
from scipy import special, stats

import ppl

MEAN, COV = [1, -2, 0.5], np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.5]])
NORMAL = stats.multivariate_normal(MEAN, COV)
CASES = [
    ("Dirichlet([0.5, 2, 3])", stats.dirichlet([0.5, 2, 3])),
    ("Dirichlet(1.5)", stats.dirichlet([1.5] * 3)),
    ("Multinomial(9, [0.2, 0.3, 0.5])", stats.multinomial(9, [0.2, 0.3, 0.5])),
    ("Multinomial(9, logits=[0, 1, -1])", stats.multinomial(9, special.softmax([0, 1, -1]))),
    (f"MvNormal({MEAN}, {COV.tolist()})", NORMAL),
    (f"MvNormal({MEAN}, precision={np.linalg.inv(COV).tolist()})", NORMAL),
    (f"MvNormal({MEAN}, chol={np.linalg.cholesky(COV).tolist()})", NORMAL),
]


@pytest.mark.parametrize(("law", "reference"), CASES, ids=[law[:32] for law, _ in CASES])
def test_density_and_draws(law, reference):
    model = ppl.parse(f"node x[3] ~ {law}")
    draws = model.simulate(n=20000, seed=0)["x"]
    log_density = getattr(reference, "logpmf", None) or reference.logpdf
    for x in draws[:3]:
        assert model.log_joint({"x": x}) == pytest.approx(log_density(x), rel=1e-9)
    expected = reference.rvs(20000, random_state=1)
    for direction in [*np.eye(3), [1, -2, 4]]:
        assert stats.ks_2samp(draws @ direction, expected @ direction).pvalue > 1e-4


@pytest.mark.parametrize(
    ("law", "x", "expected"),
    [
        ("Dirichlet([1, 1, 1])", [0, 0.5, 0.5], np.log(2)),
        ("Dirichlet([2, 1, 1])", [0, 0.5, 0.5], -np.inf),
        ("Multinomial(2, [0, 0.5, 0.5])", [0, 1, 1], np.log(0.5)),
        ("Multinomial(2, [0, 0.5, 0.5])", [1, 1, 0], -np.inf),
        ("Multinomial(1, logits=[0, 900, 0])", [1, 0, 0], -900),
    ],
)
def test_edges(law, x, expected):
    assert ppl.parse(f"node x[3] ~ {law}").log_joint({"x": x}) == pytest.approx(expected)
