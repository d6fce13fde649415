"""Following the slope of an objective until next to nothing is left to gain."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl import progress
from ppl.backends.modes.climbing import Curvature, Point, search_along
from ppl.ir.operations import Numbers
from ppl.learning.protocol import Limits

# The curvature is only a guess, so this many steps running must promise next to nothing.
_PATIENCE = 3
# Of the objective's size: a gain that rounding may hide from the search.
_HIDDEN_GAIN = 1e-10
_STRIDE = 2.0


class Ascent(NamedTuple):
    """`drift` is the way that the last few steps went."""

    point: Point
    trace: list[float]
    converged: bool
    drift: Numbers


def ascend(at: Callable[[Numbers], Point], point: Point, limits: Limits) -> Ascent:
    """By BFGS. `at` gives a height of minus infinity where there is none."""
    curvature, trace, path, calm = Curvature(np.ones(point.q.size)), [point.height], [point.q], 0
    while calm < _PATIENCE and len(trace) <= limits.max_iter:
        progress.report("fitting", len(trace) / limits.max_iter)
        way = curvature.times(point.gradient)
        slope, reach = float(way @ point.gradient), np.abs(way / np.maximum(_STRIDE, np.abs(point.q))).max(initial=0)
        found = search_along(at, point, way, slope, 1 / reach) if slope > 1e-6 * limits.tol else None
        if found is None:
            calm = _PATIENCE * (slope < max(limits.tol, _HIDDEN_GAIN * abs(point.height)))
            break
        curvature.learn(found.q - point.q, point.gradient - found.gradient)
        point, calm, path = found, calm + 1 if slope < limits.tol else 0, [*path[-_PATIENCE - 1 :], found.q]
        trace.append(point.height)
    return Ascent(point, trace, calm == _PATIENCE, path[-1] - path[0])
