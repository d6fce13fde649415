"""Whether a run passes its checks."""

from __future__ import annotations

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ppl.ir.operations import Numbers
from ppl.results.diagnostics import Diagnostics

LEAST_ESS = 400
WORST_R_HAT = 1.05
_ALWAYS_FINE_R_HAT = 1.01
_FALSE_ALARMS = 0.005
_DRIFTED = 1e100


class Fault(NamedTuple):
    """The worst element of one variable. `shortfall` guesses how many times longer a run would need to be."""

    variable: str
    element: str
    kind: str
    description: str
    shortfall: float = 2.0


def r_hat_limit(ess: Numbers, quantities: int, chains: int) -> Numbers:
    """What chance gives the worst of this many quantities, since the half-chains' scatter is chi-squared."""
    freedom, z = 2 * chains - 1, NormalDist().inv_cdf(1 - _FALSE_ALARMS / (2 * quantities))
    ratio = (1 - 2 / (9 * freedom) + z * (2 / (9 * freedom)) ** 0.5) ** 3
    return np.asarray(np.clip(np.sqrt(1 + ratio * 2 * chains / ess), _ALWAYS_FINE_R_HAT, WORST_R_HAT))


def worst_element(
    found: Diagnostics, must_move: bool | Numbers, quantities: int, chains: int, is_sampled: bool
) -> tuple[int, str, str, float] | None:
    """The element that fails worst, the kind of fault, its description and the shortfall."""
    ess, is_still = np.fmin(found.ess_bulk, found.ess_tail), found.sd == 0
    for at in np.flatnonzero(~(np.abs(found.mean) < (_DRIFTED if is_sampled else np.inf)))[:1]:
        if not is_sampled:
            return at, "undefined", "is infinite or undefined in some draws", 8.0
        return at, "drift", "drifts without bound or is undefined", 8.0
    for at in np.flatnonzero(is_still & must_move)[:1]:
        return at, "stuck", "never moved", 2.0
    for at in np.flatnonzero(np.isnan(ess))[:1]:
        return at, "slow", "has too few draws to check", 2.0
    disagreement = np.where(is_still, 0, found.r_hat - r_hat_limit(ess, quantities, chains))
    if np.any(disagreement > 0) and (found.r_hat[np.nanargmax(disagreement)] > WORST_R_HAT or ess.min() >= LEAST_ESS):
        at = int(np.nanargmax(disagreement))
        kind, r_hat = "apart" if found.r_hat[at] > 1.2 else "slow", found.r_hat[at]
        description = f"has R-hat {r_hat:.3g}" if r_hat < 1e6 else "stays at different values in different chains"
        # Batch means overrate chains that never meet, each half of which is worth about one draw.
        least = min(ess.min(), 2 * chains / (1 - r_hat**-2))
        return at, kind, description, max(2.0, LEAST_ESS / least)
    ess = np.where(is_still, np.inf, ess)
    if np.any(ess < LEAST_ESS):
        at = int(ess.argmin())
        return at, "slow", f"has an effective sample size of {ess[at]:.0f}", LEAST_ESS / ess[at]
    return None


_CURES = {
    "drift": "the posterior may be improper: give it a proper prior, or more data",
    "undefined": "it has no mean: ask about an event, or guard it with an `if`, as in `if k > 0 then log(k) else 0`",
    "stuck": "hard constraints may trap the sampler: try an exact method,"
    " or solve a constraint for one of its variables",
    "modes": "zeros or strong ties split the posterior into modes that the chains seldom or never cross: try an exact"
    " method with a higher `max_memory`, or raise `max_sweeps`",
    "apart": "the run is too short, or the chains are in different modes: if labels can swap, declare the means"
    " `ordered`; else centre the predictors or tighten the priors",
    "divergent": "the density has a wall or a narrow neck: give bounded nodes their type, tighten the prior of a"
    ' scale, or unless a matrix is at fault, try `method="gibbs"`',
    "slow": "raise `max_sweeps` or `draws`, or reduce the correlation between unknowns, as by centring predictors",
    "unsettled": "raise `max_sweeps`, or with `draws`, `warmup`",
    "restless": "raise `damping` or `max_iter`, or use an exact method",
    "climbing": "raise `max_iter` or `tol`, or use a sampler",
    "uneven": 'the evidence is far from the prior: raise `max_sweeps` or `draws`, or use `method="auto"`',
}


def cure_for(faults: list[Fault]) -> str:
    return next(cure for kind, cure in _CURES.items() if any(fault.kind == kind for fault in faults))
