"""Logarithms of the incomplete gamma and beta ratios, which stay finite where the ratios underflow.

That far out, each one's continued fraction has converged after a few levels.
"""

import math
from collections.abc import Sequence

from ppl.ir.formulas import lgamma, log, log1p_square, log_beta, or_impossible
from ppl.ir.terms import Operand, Term, apply, choose, const

_UNDERFLOWS = 1e-280
_LEVELS = range(1, 4)


def _log_or(ratio: Term, far: Term) -> Term:
    return choose(ratio < _UNDERFLOWS, or_impossible(far), log(ratio))


def _log_fraction(numerators: Sequence[Term]) -> Term:
    """log(1 + n[0] / (1 + n[1] / (1 + ...)))"""
    value = const(1.0)
    for numerator in reversed(numerators):
        value = 1 + numerator / value
    return log(value)


def log_lower_gamma(a: Term, x: Term) -> Term:
    """log P(X <= x) for X ~ Gamma(a, 1)."""
    numerators = [-x / (a + 1)]
    for m in _LEVELS:
        step = x / (a + 2 * m)
        numerators += [step * m / (a + (2 * m - 1)), -step * (a + m) / (a + (2 * m + 1))]
    return _log_or(apply("gammainc", a, x), a * log(x) - x - lgamma(a + 1) - _log_fraction(numerators))


def log_upper_gamma(a: Term, x: Term) -> Term:
    """log P(X > x) for X ~ Gamma(a, 1)."""
    gap = x - a
    numerators = [m * (a - m) / (gap + (2 * m - 1)) / (gap + (2 * m + 1)) for m in _LEVELS]
    far = a * log(x) - x - lgamma(a) - log(gap + 1) - _log_fraction(numerators)
    return _log_or(apply("gammaincc", a, x), far)


def _far_beta(a: Term, b: Operand, x: Term, log_x: Term, log_rest: Term) -> Term:
    numerators = [-x * (a + b) / (a + 1)]
    for m in _LEVELS:
        step = x / (a + 2 * m)
        numerators += [step * m * (b - m) / (a + (2 * m - 1)), -step * (a + m) * (a + b + m) / (a + (2 * m + 1))]
    return a * log_x + b * log_rest - log(a) - log_beta(a, const(b)) - _log_fraction(numerators)


def log_lower_beta(a: Term, b: Term, x: Term, rest: Term) -> Term:
    """log P(X <= x) for X ~ Beta(a, b). `rest` is 1 - x, which may have digits that `x` has lost."""
    ratio = choose(rest < 1e-4, apply("betaincc", b, a, rest), apply("betainc", a, b, x))
    return _log_or(ratio, _far_beta(a, b, x, log(x), log(rest)))


def log_student_cdf(df: Term, z: Term) -> Term:
    scaled = z / df**0.5
    far = _far_beta(df / 2, 0.5, 1 / (1 + scaled**2), -log1p_square(scaled), -log1p_square(1 / scaled))
    return _log_or(apply("stdtr", df, z), far - math.log(2))
