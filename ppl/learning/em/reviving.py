"""Telling a summit from a crawl. Near 0, EM changes a chance or a hidden variance too slowly to show any gain."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.compiler.program import Variable
from ppl.ir.operations import Numbers
from ppl.learning.em.stepping import Stepper
from ppl.learning.params import as_chances
from ppl.learning.protocol import Values

# A chance below `_RAISED` that an iteration multiplies by `_GROWING` is tried at that size.
_RAISED, _GROWING = 1e-5, 1.001
_WIDENING, _MOST_WIDENINGS, _LEAST_GAIN = 1e3, 100, 1e-6


def revived(stepper: Stepper, before: Values, objective: float) -> Values | None:
    """Better values than the present ones, which came from `before`, if there are any."""
    values, has_tried = stepper.values, False
    for param in stepper.twins.free if stepper.twins.hidden else ():
        best, height = None, objective + _LEAST_GAIN
        for own in _trials(stepper, param, before[param.name], values[param.name]):
            found, has_tried = stepper.expect(values | {param.name: own})[1], True
            if height < found < np.inf:
                best, height = values | {param.name: own}, found
            elif best or (param.support == "positive" and not found > objective - _LEAST_GAIN):
                break
        if best:
            return best
    if has_tried:
        stepper.expect(values)
    return None


def _trials(stepper: Stepper, param: Variable, before: Numbers, now: Numbers) -> Iterator[Numbers]:
    graph = stepper.twins.graph
    if param.support == "positive" and now.size and not all(map(graph.is_finite, stepper.twins.hidden)):
        yield from (np.maximum(now, now.min() * _WIDENING**times) for times in range(1, _MOST_WIDENINGS))
    elif param.support in ("simplex", "unit") and (is_low := (now < _RAISED) & (now > _GROWING * before)).any():
        raised = np.where(is_low, _RAISED, now)
        yield as_chances(raised, param, graph.store) if param.support == "simplex" else raised
