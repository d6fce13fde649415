"""Free coordinates for parameters, in which a variance of zero is an ordinary point."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ppl.ir.operations import Numbers
from ppl.learning.protocol import Values

SUPPORTS = frozenset({"real", "positive", "unit", "covariance"})
# A root is like an exponential down to this share of where it starts, and is linear below that.
_KNEE = 0.05
# Keeps a covariance whose summit is singular from failing by rounding.
_JITTER = 1e-14


class Coordinates:
    """They are 0 at `centre`. `orders` has the size of each covariance matrix."""

    def __init__(self, centre: Values, supports: Mapping[str, str], orders: Mapping[str, int]) -> None:
        self._centre, self._supports, self._roots, self._slices, self.size = centre, supports, {}, {}, 0
        for name, values in centre.items():
            count = values.size
            if supports[name] == "covariance":
                order = orders[name]
                self._roots[name] = np.linalg.cholesky(values.reshape(-1, order, order) * (1 + _JITTER * np.eye(order)))
                count = count // order * (order + 1) // 2
            self._slices[name], self.size = slice(self.size, self.size + count), self.size + count
        self.is_real = np.zeros(self.size, dtype=bool)
        for name, own in self._slices.items():
            self.is_real[own] = supports[name] == "real"

    def values(self, points: Numbers) -> Values:
        """With a column for each point, as `points` has."""
        return {name: self._values(name, points[own]) for name, own in self._slices.items()}

    def _values(self, name: str, q: Numbers) -> Numbers:
        centre, support = self._centre[name][:, None], self._supports[name]
        if support == "real":
            return np.asarray(centre + q)
        if support == "unit":
            return np.asarray(np.sin(np.arcsin(np.sqrt(centre)) + q / 2) ** 2)
        stretches = _KNEE * np.sinh(np.arcsinh(1 / _KNEE) + q)
        if support == "positive":
            return np.asarray(centre * stretches**2)
        count, order, _ = self._roots[name].shape
        rows, columns = np.tril_indices(order)
        lower = np.zeros((q.shape[1], count, order, order))
        lower[..., rows, columns] = np.where(
            rows == columns, *(each.T.reshape(-1, count, rows.size) for each in (stretches, q))
        )
        roots = self._roots[name] @ lower
        return np.asarray((roots @ roots.swapaxes(2, 3)).reshape(q.shape[1], -1).T)
