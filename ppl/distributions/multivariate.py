"""Families whose value is a vector."""

from __future__ import annotations

import math

import numpy as np

from ppl.distributions.discrete import TRIALS, WEIGHTS
from ppl.distributions.family import POSITIVE, REAL, Family, Form, log_gamma_draw, parameter
from ppl.ir.formulas import Matrix, Vector, lgamma, log, sum_over, weigh
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term


def _dirichlet(x: Vector, alpha: Vector) -> Term:
    return lgamma(alpha.total()) + sum_over(x.size, lambda k: weigh(alpha[k] - 1, log(x[k])) - lgamma(alpha[k]))


def _dirichlet_draw(rng: np.random.Generator, alpha: Numbers) -> Numbers:
    logs = log_gamma_draw(rng, alpha)
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True, initial=-np.inf))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _multinomial(x: Vector, n: Term, p: Vector) -> Term:
    return lgamma(n + 1) + sum_over(x.size, lambda k: weigh(x[k], log(p[k])) - lgamma(x[k] + 1))


def _normal(x: Vector, mean: Vector, whitener: Matrix) -> Term:
    """`whitener` is triangular, and turns `x - mean` into independent standard normals."""

    def row(i: Term) -> Term:
        white = sum_over(x.size, lambda j: whitener[i, j] * (x[j] - mean[j]))
        return log(whitener[i, i]) - 0.5 * white**2

    return sum_over(x.size, row) - 0.5 * math.log(2 * math.pi) * x.size


FAMILIES = (
    Family(
        "Dirichlet", (parameter("alpha", POSITIVE, rank=1),), "simplex", _dirichlet, _dirichlet_draw, is_vector=True
    ),
    Family(
        "Multinomial",
        (TRIALS, WEIGHTS),
        "count",
        _multinomial,
        lambda rng, n, p: rng.multinomial(n.astype(np.int64), p / p.sum(axis=-1, keepdims=True)),
        ends=lambda n, p: (0, n),
        vector_rule=lambda x, n, p: x.total().equals(n),
        is_vector=True,
    ),
    Family(
        "MvNormal",
        (
            parameter("mean", REAL, rank=1),
            parameter(
                "cov",
                REAL,
                rank=2,
                convert=("cholesky", "lower_inverse"),
                precision=Form(REAL, ("cholesky", "transpose")),
                chol=Form(REAL, ("lower_inverse",)),
            ),
        ),
        "real",
        _normal,
        lambda rng, mean, whitener: mean + np.linalg.solve(whitener, rng.standard_normal((*mean.shape, 1)))[..., 0],
        is_vector=True,
    ),
)
