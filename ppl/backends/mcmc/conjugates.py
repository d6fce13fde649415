"""The conditionals that can be drawn from directly.

A row pairs a family with the statistics that its log density is linear in. Any prior and any likelihoods that add up
to those are conjugate, so Normal-Normal, Gamma-Poisson, Beta-Binomial and the rest need no rows of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ppl.backends.mcmc.kernels import draws
from ppl.factors.conditionals import Statistic
from ppl.ir.formulas import log, log1m
from ppl.ir.terms import Term
from ppl.native.kernel import Kernel


class Conjugate(NamedTuple):
    family: str
    support: str
    # In the order in which the kernel reads their coefficients.
    statistics: Callable[[Term], tuple[Statistic, ...]]
    kernel: Kernel[Any]
    power: float = 1.0


def _gamma_of_power(family: str, power: float) -> Conjugate:
    return Conjugate(family, "positive", lambda x: (Statistic(0, log(x)), Statistic(power)), draws.draw_gamma, power)


CONJUGATES = (
    Conjugate("Normal", "real", lambda x: (Statistic(1), Statistic(2)), draws.draw_normal),
    _gamma_of_power("Gamma", 1),
    _gamma_of_power("InverseGamma", -1),
    _gamma_of_power("InverseGamma (for its square)", -2),
    Conjugate("Beta", "unit", lambda x: (Statistic(0, log(x)), Statistic(0, log1m(x))), draws.draw_beta),
)


def conjugate_for(support: str, x: Term, statistics: Collection[Statistic]) -> Conjugate | None:
    return next(
        (row for row in CONJUGATES if row.support == support and set(statistics) <= set(row.statistics(x))), None
    )
