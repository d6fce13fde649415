"""Repeating a step that never lowers the objective, until next to nothing is left to gain."""

from __future__ import annotations

from collections.abc import Callable

from ppl.backends.gains import gain_left
from ppl.learning.protocol import Limits, Run, Step, Values


def iterate(step: Callable[[Values], Step], start: Values, limits: Limits) -> Run:
    values, found = start, step(start)
    trace = [found.objective]
    while len(trace) <= limits.max_iter and not gain_left(trace) < limits.tol:
        values = found.following
        found = step(values)
        trace.append(found.objective)
    return Run(values, found.log_likelihood, trace, gain_left(trace) < limits.tol)
