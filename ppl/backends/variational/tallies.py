"""How many of a run of independent labels have each value: the expected counts, and their expected products."""

from __future__ import annotations

from typing import Any

import numpy as np

from ppl.backends.variational.frames import POINT, Slopes
from ppl.ir.arrays import Array, Loop
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, load


class Tally:
    """There is a run at each of `points`. Its labels are at `address`, which differs at each turn of `run`."""

    def __init__(self, points: Points, run: Loop, address: Term, size: int, width: int) -> None:
        from scipy.sparse import csr_array

        inner = points.expand([run])
        places = inner.indices[POINT], inner.full(address).clip(0, size - 1)
        self._members: Any = csr_array((np.ones(len(inner)), places), (len(points), size))
        self._width, self.moments = width, [Array("counts", "real"), Array("products of counts", "real")]

    def expected(self, *positions: Term) -> Term:
        """Of the count of one value, or of the product of those of two."""
        address = POINT
        for position in positions:
            address = address * self._width + position
        return load(self.moments[len(positions) - 1], address)

    def of(self, probs: Numbers) -> dict[Array, Numbers]:
        counts = self._members @ probs
        products = counts[:, :, None] * (counts[:, None] + np.eye(self._width))
        for value, column in enumerate(probs.T):
            products[:, value] -= self._members @ (probs * column[:, None])
        return dict(zip(self.moments, (counts.ravel(), products.ravel())))

    def pulled_back(self, slopes: Slopes, probs: Numbers) -> Numbers:
        """The slopes in the labels' chances that come through these moments."""
        by_count = slopes[self.moments[0]].reshape(-1, self._width)
        by_product = slopes[self.moments[1]].reshape(-1, self._width, self._width)
        both_ways, owners = by_product + by_product.mT, self._members.T
        whole = (
            by_count + by_product.diagonal(axis1=1, axis2=2) + np.einsum("pij,pj->pi", both_ways, self._members @ probs)
        )
        found = owners @ whole
        for value, column in enumerate(probs.T):
            found -= owners @ both_ways[:, value] * column[:, None]
        return np.asarray(found)
