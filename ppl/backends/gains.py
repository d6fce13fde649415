"""How much a climb has still to gain."""

import math
from collections.abc import Sequence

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
