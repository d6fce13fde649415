"""Repeating a step that never lowers the objective, until next to nothing is left to gain."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ppl.learning.protocol import Limits, Run, Step, Values

# Of the objective's size: a change that rounding alone could make.
_ROUNDING = 1e-14


def gain_left(trace: Sequence[float]) -> float:
    """If the gains go on shrinking at their present rate. A slow climb has small gains, but much left."""
    if len(trace) < 2:
        return math.inf
    gain = trace[-1] - trace[-2]
    if gain <= _ROUNDING * abs(trace[-1]):
        return 0.0
    before = trace[-2] - trace[-3] if len(trace) > 2 else 0.0
    return gain / (1 - gain / before) if gain < before else math.inf


def iterate(step: Callable[[Values], Step], start: Values, limits: Limits) -> Run:
    values, found = start, step(start)
    trace = [found.objective]
    while len(trace) <= limits.max_iter and not gain_left(trace) < limits.tol:
        values = found.following
        found = step(values)
        trace.append(found.objective)
    return Run(values, found.log_likelihood, trace, gain_left(trace) < limits.tol)
