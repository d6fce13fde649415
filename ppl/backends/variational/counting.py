"""The E-step of a plate's tokens: their expected counts in each table."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.backends.variational.kernels.shares import LANES, share
from ppl.ir.operations import Numbers
from ppl.native.simd import aligned_zeros

_CHUNK_CELLS = 1 << 24


class Cases(NamedTuple):
    """Token `k` has the cases from `starts[k]`, and each case has a row in every table."""

    starts: Numbers
    rows: Numbers
    repeats: Numbers
    offsets: Numbers
    priors: Numbers
    most_cases: int

    def expected(self, logs: Numbers) -> tuple[Numbers, float]:
        """The counts, in the shape of `logs`, and the sum of the tokens' log totals."""
        width = logs.shape[1]
        shape = len(logs), -(-width // LANES) * LANES
        weights, counts = (aligned_zeros(math.prod(shape)).reshape(shape) for _ in range(2))
        padded = np.full(shape, -np.inf)
        padded[:, :width], weights[:, :width] = logs, np.exp(logs)
        # Weights below this would be slow to multiply, and count for nothing beside a total that the kernel accepts.
        weights[weights < 1e-250] = 0
        count, longest = self.repeats.size, self.most_cases * shape[1]
        step, totals, scratch = max(1, _CHUNK_CELLS // longest), np.ones(count), aligned_zeros(longest)
        given = self.starts, self.rows, self.repeats, self.offsets, self.priors, padded, weights, counts, totals
        taken_out = sum(
            share(first, min(first + step, count), shape[1], self.rows.shape[1], *given, scratch)
            for first in range(0, count, step)
        )
        return counts[:, :width], taken_out + self.repeats @ np.log(totals)
