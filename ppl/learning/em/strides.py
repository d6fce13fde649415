"""Leaping ahead along the path of a slow EM, by squared extrapolation (Varadhan and Roland, 2008).

The length of a leap follows from how fast the gains shrink, so it does not depend on any parameter's units.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ppl import progress
from ppl.backends.gains import gain_left
from ppl.compiler.program import Variable
from ppl.data.store import Store
from ppl.ir.operations import Numbers
from ppl.learning.params import as_chances
from ppl.learning.protocol import Limits, Run, Step, Values

# The first iterations are plain EM, which is surer of ending at the nearest summit.
_PLAIN, _GROWTH = 20, 4
# Of the log of a probability or a scale, in one leap.
_FARTHEST = 3.0


class Strides:
    def __init__(self, params: Sequence[Variable], store: Store) -> None:
        self._params, self._store, self._count = params, store, 0
        # Since the last leap.
        self._path, self._heights = list[Values](), list[float]()
        self._stride, self._longest, self._slowest = 1.0, float(_GROWTH), 1.0

    def note(self, values: Values, objective: float) -> None:
        self._path, self._heights, self._count = (
            [*self._path[-1:], values],
            [*self._heights[-2:], objective],
            self._count + 1,
        )

    def has_converged(self, tol: float) -> bool:
        """After a leap the gains shrink quickly for a while, though the slow climb is not over."""
        left = gain_left(self._heights)
        return left < tol and (not left or (self._heights[-1] - self._heights[-2]) * self._slowest < tol)

    def leap(self, following: Values) -> Values | None:
        if self._count <= _PLAIN or len(self._heights) < 3:
            return None
        before, gain = np.diff(self._heights)
        self._stride = min(self._longest, 1 / (1 - math.sqrt(gain / before)) if 0 <= gain < before else math.inf)
        if self._stride < 2:
            return None
        with np.errstate(all="ignore"):
            return {
                each.name: self._beyond(each, *(at[each.name] for at in (*self._path, following)))
                for each in self._params
            }

    def landed(self, is_better: bool) -> bool:
        if is_better:
            self._longest *= _GROWTH if self._stride == self._longest else 1
            self._slowest = max(self._slowest, self._stride)
            self._path, self._heights = [], []
        else:
            self._longest, self._heights = max(2.0, self._stride / _GROWTH), self._heights[-1:]
        return is_better

    def _beyond(self, param: Variable, *path: Numbers) -> Numbers:
        support, stride = param.support, self._stride
        is_logged = support in ("positive", "simplex", "unit")
        a, b, c = (np.log(x) - (np.log1p(-x) if support == "unit" else 0) if is_logged else x for x in path)
        step = np.nan_to_num(a - c + 2 * stride * (b - a) + stride**2 * (c - 2 * b + a), posinf=0, neginf=0)
        if not is_logged:
            return np.asarray(c + step)
        found = path[-1] * np.exp(step.clip(-_FARTHEST, _FARTHEST))
        if support == "simplex":
            return as_chances(found, param, self._store)
        return np.asarray(found / (found + 1 - path[-1]) if support == "unit" else found)


def stride_on(step: Callable[[Values], Step], start: Values, strides: Strides, limits: Limits) -> Run:
    """Repeats a step of EM. At values that it cannot take, `step` gives an objective of minus infinity."""
    values, found = start, step(start)
    trace = [found.objective]
    strides.note(values, found.objective)
    while len(trace) <= limits.max_iter and not strides.has_converged(limits.tol):
        progress.report("fitting", len(trace) / limits.max_iter)
        leap = strides.leap(found.following)
        if leap and strides.landed((beyond := step(leap)).objective > found.objective):
            values, found = leap, beyond
        else:
            values, found = found.following, step(found.following)
        trace.append(found.objective)
        strides.note(values, found.objective)
    return Run(values, found.log_likelihood, trace, strides.has_converged(limits.tol))
