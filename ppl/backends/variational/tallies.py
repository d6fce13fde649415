"""How many of a run of independent labels have each value: the expected counts, and their expected products."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.backends.variational.frames import POINT, Slopes
from ppl.ir.arrays import Array, Loop
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, load

_CLASSES_IN_A_DOUBLING = 4


class Tally:
    """There is a run at each of `points`. Its labels are at `address`, which differs at each turn of `run`."""

    def __init__(self, points: Points, run: Loop, address: Term, size: int, width: int) -> None:
        inner = points.expand([run])
        owners, members = inner.indices[POINT], inner.full(address).clip(0, size - 1)
        lengths = np.bincount(owners, minlength=len(points))
        members, starts = members[owners.argsort(kind="stable")], lengths.cumsum() - lengths
        classes = (_CLASSES_IN_A_DOUBLING * np.log2(1 + lengths)).astype(int)
        # Runs of like length make one stack of matrices. Their padding points just past the last label.
        self._stacks: list[tuple[Numbers, Numbers]] = []
        for runs in (np.flatnonzero(classes == each) for each in np.unique(classes[lengths > 0])):
            turns = np.arange(lengths[runs].max())
            found = members.take(starts[runs, None] + turns, mode="clip")
            self._stacks.append((runs, np.where(turns < lengths[runs, None], found, size)))
        self._count, self._overlaps = len(points), np.bincount(members).max(initial=0) > 1
        self._width, self.moments = width, [Array("counts", "real"), Array("products of counts", "real")]

    def expected(self, *positions: Term) -> Term:
        """Of the count of one value, or of the product of those of two."""
        address = POINT
        for position in positions:
            address = address * self._width + position
        return load(self.moments[len(positions) - 1], address)

    def _chances(self, probs: Numbers) -> Iterator[tuple[Numbers, Numbers, Numbers, Numbers]]:
        """For each stack: its runs, their labels, the chances as (run, turn, value), and their sums over turns."""
        for runs, members in self._stacks:
            chances = probs.take(members, axis=0, mode="clip")
            chances[members == len(probs)] = 0
            yield runs, members, chances, np.ones(members.shape[1]) @ chances

    def of(self, probs: Numbers) -> dict[Array, Numbers]:
        counts, products = np.zeros((self._count, self._width)), np.zeros((self._count, self._width, self._width))
        for runs, _, chances, sums in self._chances(probs):
            counts[runs] = sums
            products[runs] = sums[:, :, None] * (sums[:, None] + np.eye(self._width)) - chances.mT @ chances
        return dict(zip(self.moments, (counts.ravel(), products.ravel())))

    def pulled_back(self, slopes: Slopes, probs: Numbers) -> Numbers:
        """The slopes in the labels' chances that come through these moments."""
        by_count = slopes[self.moments[0]].reshape(-1, self._width)
        by_product = slopes[self.moments[1]].reshape(-1, self._width, self._width)
        both_ways, alone = by_product + by_product.mT, by_count + by_product.diagonal(axis1=1, axis2=2)
        found = np.zeros((len(probs) + 1, self._width))
        for runs, members, chances, sums in self._chances(probs):
            own = (sums[:, None] - chances) @ both_ways[runs] + alone[runs, None]
            if self._overlaps:
                np.add.at(found, members, own)
            else:
                found[members] = own
        return found[:-1]
