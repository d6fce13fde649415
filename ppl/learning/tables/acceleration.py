"""EM that strides along its own path: SQUAREM (Varadhan and Roland, 2008), on the square roots of probabilities."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl import progress
from ppl.backends.gains import gain_left
from ppl.ir.operations import Numbers
from ppl.learning.protocol import Limits

# The log likelihood and the objective at some probabilities, and the probabilities that follow.
Update = Callable[[Numbers], tuple[float, float, Numbers]]
_GROWTH = 4
# A stride keeps at least this share of a root, since EM never leaves a probability of 0.
_LEAST_SHARE = 1e-2


def climb(
    update: Update, normalise: Callable[[Numbers], Numbers], start: Numbers, limits: Limits
) -> tuple[Numbers, float, list[float], bool]:
    """The last point, its log likelihood, the trace, and whether plain steps have next to nothing left to gain."""
    point, longest = start, 1.0
    log_likelihood, objective, following = update(point)
    trace, path = [objective], [point]
    while len(trace) <= limits.max_iter and not gain_left(trace[-len(path) :]) < limits.tol:
        progress.report("fitting", len(trace) / limits.max_iter)
        if len(path) == 3 and trace[-1] - trace[-2] > limits.tol:
            first, second, third = np.sqrt([*path[1:], following])
            slope, bend = second - first, third - 2 * second + first
            stride = min(longest, float(np.sqrt(slope @ slope / max(bend @ bend, 1e-300))))
            path, longest = path[-1:], longest * (_GROWTH if stride == longest else 1)
            if stride > 1:
                tried = normalise(np.maximum(first + 2 * stride * slope + stride**2 * bend, _LEAST_SHARE * third) ** 2)
                found = update(tried)
                if found[1] > objective:
                    point, path, (log_likelihood, objective, following) = tried, [tried], found
                    trace.append(objective)
                    continue
                longest = max(1.0, stride / _GROWTH)
        point = following
        log_likelihood, objective, following = update(point)
        trace.append(objective)
        path = [*path[-2:], point]
    return point, log_likelihood, trace, gain_left(trace[-len(path) :]) < limits.tol
