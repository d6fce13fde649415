"""Families whose value is a positive definite matrix.

A density is with respect to the lower triangle, less the diagonal for a correlation matrix. After its parameters, each
formula takes the order of the matrix.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ppl.distributions.family import POSITIVE, REAL, TINY, Family, parameter
from ppl.ir.formulas import Matrix, absolute, lgamma, log, log_rising, sum_over
from ppl.ir.matrices import SYMMETRY_TOLERANCE
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term

# For each row of a drawn matrix, the share by which its correlations shrink so that rounding cannot leave it singular.
_MARGIN = 2.0**-48


@dataclass(frozen=True, eq=False)
class Factored:
    """A matrix with its Cholesky factor, which is NaN unless the matrix is symmetric and positive definite."""

    whole: Matrix
    root: Matrix

    @property
    def order(self) -> Term:
        return self.whole.row.size

    def log_determinant(self) -> Term:
        return 2 * sum_over(self.order, lambda i: log(self.root[i, i]))

    def is_covariance(self) -> Term:
        return sum_over(self.order, lambda i: self.root[i, i] > 0).equals(self.order)

    def is_correlation(self) -> Term:
        ones = sum_over(self.order, lambda i: absolute(self.whole[i, i] - 1) <= SYMMETRY_TOLERANCE)
        return self.is_covariance() & ones.equals(self.order)


def _wishart(x: Factored, df: Term, whitener: Matrix, n: Term) -> Term:
    """`whitener` is the inverse of the scale's Cholesky factor."""

    def row(i: Term) -> Term:
        squares = sum_over(n, lambda j: sum_over(n, lambda k: whitener[i, k] * x.root[k, j]) ** 2)
        constant = df * (log(whitener[i, i]) - 0.5 * math.log(2)) - lgamma(0.5 * (df - i)) - 0.5 * math.log(math.pi) * i
        return constant - 0.5 * squares

    return 0.5 * (df - n - 1) * x.log_determinant() + sum_over(n, row)


def _lkj(x: Factored, eta: Term, n: Term) -> Term:
    """The normaliser is a product of Beta(1/2, eta + (m - 1)/2) functions, one for each of the m entries of row m."""

    def row(m: Term) -> Term:
        return (m + 1) * (log_rising(eta + 0.5 * m, 0.5) - 0.5 * math.log(math.pi))

    return (eta - 1) * x.log_determinant() + sum_over(n - 1, row)


def _bartlett(rng: np.random.Generator, df: Numbers, n: int) -> Numbers:
    """The Cholesky factors of Wishart draws whose scale is the identity."""
    roots, along = np.tril(rng.standard_normal((df.size, n, n)), -1), np.arange(n)
    roots[:, along, along] = np.sqrt(np.maximum(rng.chisquare(df[:, None] - along), TINY))
    return roots


def _square(roots: Numbers) -> Numbers:
    n, products = roots.shape[-1], roots @ roots.swapaxes(-1, -2)
    return np.asarray((products + products.swapaxes(-1, -2)) * np.where(np.eye(n), 0.5, 0.5 * (1 - n * _MARGIN)))


def _wishart_draw(rng: np.random.Generator, df: Numbers, whitener: Numbers, n: Numbers) -> Numbers:
    return _square(np.linalg.solve(whitener, _bartlett(rng, df, int(n[0]))))


def _lkj_draw(rng: np.random.Generator, eta: Numbers, n: Numbers) -> Numbers:
    """The correlations of a Wishart draw with the identity as its scale follow this law."""
    roots = _bartlett(rng, 2 * eta + (n - 1), int(n[0]))
    return np.where(np.eye(int(n[0])), 1.0, _square(roots / np.linalg.norm(roots, axis=-1, keepdims=True)))


FAMILIES = (
    Family(
        "Wishart",
        (parameter("df", POSITIVE), parameter("scale", REAL, rank=2, convert=("cholesky", "lower_inverse"))),
        "covariance",
        _wishart,
        _wishart_draw,
        rule=("`df` must be above n - 1 for an n by n matrix", lambda df, whitener, n: df > n - 1),
        is_vector=True,
    ),
    Family("LKJ", (parameter("eta", POSITIVE),), "correlation", _lkj, _lkj_draw, is_vector=True),
)
