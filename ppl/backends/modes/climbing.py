"""BFGS with a weak Wolfe line search, which also finds its way to the top of a kink."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.ir.operations import Numbers

_MOST_DENSE, _PAIRS, _MOST_TRIALS, _PATIENCE = 200, 20, 90, 20
# The relative rounding of a log density, at best and after cancellation; and a gain that is not worth a step.
_ROUNDING, _NOISE, _NO_GAIN = 1e-14, 1e-10, 1e-32


class Point(NamedTuple):
    q: Numbers
    height: float
    gradient: Numbers


class Curvature:
    """The inverse of the negative Hessian, as steps have shown it: whole if it is small, or else by the last few."""

    def __init__(self, sizes: Numbers) -> None:
        """The coordinates' `sizes` are a first guess at their scales."""
        self._matrix: Numbers | None = None
        self._pairs, self._is_dense = deque[tuple[Numbers, Numbers, float]](maxlen=_PAIRS), sizes.size <= _MOST_DENSE
        self._diagonal = sizes**-2.0

    def learn(self, step: Numbers, fall: Numbers) -> None:
        bend = float(step @ fall)
        if not (1e-280 < bend < math.inf and 1e-280 < fall @ fall < math.inf):
            return
        if self._is_dense:
            matrix = self._matrix
            if matrix is None:
                matrix = np.diag(bend / (fall / self._diagonal @ fall) / self._diagonal)
            matrix = matrix - np.outer(step / bend, fall @ matrix)
            self._matrix = matrix - np.outer(matrix @ fall - step, step / bend)
            return
        self._pairs.append((step, fall, bend))
        # The diagonal of the same update (Gilbert and Lemaréchal, 1989), since unknowns differ widely in scale.
        own = self._diagonal * ((fall / self._diagonal) @ fall / bend)
        self._diagonal = np.maximum(own + fall**2 / bend - (own * step) ** 2 / ((own * step) @ step), 1e-6 * own)

    def times(self, vector: Numbers) -> Numbers:
        if self._matrix is not None:
            return np.asarray(self._matrix @ vector)
        if not self._pairs:
            return np.asarray(vector / (np.abs(vector).max(initial=0) or 1))
        shares = []
        for step, fall, bend in reversed(self._pairs):
            shares.append(step @ vector / bend)
            vector = vector - shares[-1] * fall
        vector = vector / self._diagonal
        for step, fall, bend in self._pairs:
            vector += (shares.pop() - fall @ vector / bend) * step
        return vector


def climb(
    at: Callable[[Numbers], Point],
    point: Point,
    is_free: Numbers,
    strides: Numbers,
    steps: int,
    curvature: Curvature | None = None,
    enough: float = _NO_GAIN,
) -> Point:
    """For so many `steps`, or until the gain in sight is below `enough`. No coordinate moves by more than its stride.

    `curvature` is what earlier climbs of a like surface have learnt.
    """
    curvature, idle, least = curvature or Curvature(np.clip(np.abs(point.q), 1, strides)), 0, math.inf
    for _ in range(steps):
        direction = curvature.times(point.gradient * is_free)
        slope = float(direction @ point.gradient)
        found = (
            search_along(at, point, direction, slope, 1 / np.abs(direction / strides).max()) if slope > enough else None
        )
        if found is None:
            break
        curvature.learn(found.q - point.q, (point.gradient - found.gradient) * is_free)
        is_better = found.height > point.height + _ROUNDING * (1 + abs(point.height)) or slope < least / 2
        point, idle, least = found, 0 if is_better else idle + 1, min(least, slope)
        if idle > _PATIENCE:
            break
    return point


def search_along(
    at: Callable[[Numbers], Point], start: Point, way: Numbers, slope: float, farthest: float
) -> Point | None:
    low, high, length, best = 0.0, math.inf, min(1.0, farthest), None
    noise = _NOISE * (1 + abs(start.height))
    for _ in range(_MOST_TRIALS):
        point = at(start.q + length * way)
        gain, now = point.height - start.height, float(way @ point.gradient)
        # Near the top the heights are all the same, but the slopes still tell.
        if not (
            gain > max(_ROUNDING * abs(start.height), 1e-4 * length * slope) or (gain >= -noise and now > -0.8 * slope)
        ):
            high = length
        elif now > 0.9 * slope and length < farthest:
            low, best = length, point
        else:
            return point
        if high - low < 1e-6 * low:
            break
        length = min(4 * length, farthest) if high == math.inf else (low + high) / (2 if low else 4)
    return best if best and (best.q != start.q).any() else None
