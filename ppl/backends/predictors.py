"""The affine functions of Gaussian unknowns through which a term reads them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.factors.squares import LINEAR
from ppl.ir.operations import REDUCTIONS, Numbers
from ppl.ir.terms import Term, apply, rewrite, subterms

Test = Callable[[Term], bool]


def gauss_hermite(count: int) -> tuple[Numbers, Numbers]:
    """Places and weights for the mean of a function of a standard normal."""
    places, weights = np.polynomial.hermite_e.hermegauss(count)
    return places, weights / weights.sum()


def is_affine(term: Term, varies: Test, is_fixed: Test) -> bool:
    """In what `varies`, with coefficients that `is_fixed` accepts."""

    def keeps_lines(part: Term) -> bool:
        if part.op not in LINEAR or part.kind != "real":
            return False
        if part.op in ("mul", "weigh"):
            return any(map(is_fixed, part.args))
        return part.op in ("add", "sub", "neg") or is_fixed(part.args[part.op == "div"])

    return all(keeps_lines(part) for part in subterms(term, varies) if varies(part))


def predictors_in(term: Term, varies: Test, is_predictor: Test) -> list[Term] | None:
    """The largest ones. None if a reduction runs over some, so that there is no end to them."""
    parts = [part for part in subterms(term, lambda part: varies(part) and not is_predictor(part)) if varies(part)]
    found = [part for part in parts if is_predictor(part)]
    bound = {part.value for part in parts if part.op in REDUCTIONS and not is_predictor(part)}
    return found if all(bound.isdisjoint(predictor.indices) for predictor in found) else None


def without_nan_tests(term: Term, varies: Test) -> Term:
    """For a term that will be used only where it is a number."""

    def rule(part: Term) -> Term | None:
        if part.op == "if" and part.args[0].op == "eq" and part.args[0].args == (part.args[1], part.args[1]):
            return rewrite(part.args[1], rule)
        return None if varies(part) else part

    return rewrite(term, rule)


def smoothed(term: Term) -> Term:
    """Without tests for NaN, and with a normal's upper tail in a form that keeps its digits."""

    def mirrored(part: Term) -> Term | None:
        if part.op == "log1m" and part.args[0].op == "exp" and part.args[0].args[0].op == "log_ndtr":
            return apply("log_ndtr", -part.args[0].args[0].args[0])
        return None if part.is_random else part

    return rewrite(without_nan_tests(term, lambda part: part.is_random), mirrored)
