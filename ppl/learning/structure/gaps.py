"""Filling gaps by stochastic EM: draws from the network that the last filling gave."""

from __future__ import annotations

import math

import numpy as np

from ppl.ir.operations import Numbers
from ppl.learning.structure.laws import Law, Regression, Table, fitted_laws
from ppl.learning.structure.sample import Parents, Sample
from ppl.learning.tables.smoothing import Smoothing

# In a small table, each row with a gap is filled many times over, so that chance matters little.
_FEWEST_DRAWN_ROWS, _MOST_DRAWN_ROWS = 2000, 200_000
_SMOOTHING = Smoothing("dirichlet", 0.1)


class Filling:
    """`sample` has no gaps, and is changed in place. It starts with draws from each column's own values."""

    def __init__(self, with_gaps: Sample, seed: int) -> None:
        self._rng, split = np.random.default_rng(seed), _split(with_gaps)
        self._gaps = {variable: np.flatnonzero(split.is_gap(variable)).astype(np.int32) for variable in split.with_gaps}
        self.sample = Sample(split.sizes, [column.copy() for column in split.columns], split.weights)
        for variable, rows in self._gaps.items():
            present = split.columns[variable][~split.is_gap(variable)]
            self.sample.columns[variable][rows] = self._rng.choice(present, rows.size) if present.size else 0

    def laws(self, graph: Parents, smoothing: Smoothing) -> list[Law]:
        return fitted_laws(self.sample, graph, smoothing, self._counts)

    def _counts(self, family: list[int]) -> Numbers:
        shape = [self.sample.sizes[member] for member in family]
        return np.bincount(self.sample.cases(family), self.sample.weights, math.prod(shape)).reshape(shape)

    def redraw(self, graph: Parents, sweeps: int) -> None:
        """Gibbs sampling, a column at a time."""
        for _ in range(sweeps):
            touching: list[list[Law]] = [[] for _ in graph]
            for law in self.laws(graph, _SMOOTHING):
                for member in law.family:
                    touching[member].append(law)
            for variable, rows in self._gaps.items():
                self._draw(variable, rows, touching[variable])

    def _draw(self, variable: int, rows: Numbers, laws: list[Law]) -> None:
        column, size = self.sample.columns[variable], self.sample.sizes[variable]
        # A continuous variable's log density is a parabola, which three points fix.
        points = range(size) if size else (-1, 0, 1)
        logs = np.empty((len(points), rows.size))
        for at, point in enumerate(points):
            column[rows] = point
            logs[at] = sum(law.log_density(self.sample, rows) for law in laws)
        if size:
            sums = np.exp(logs - logs.max(axis=0)).cumsum(axis=0)
            column[rows] = (sums[:-1] < sums[-1] * self._rng.random(rows.size)).sum(axis=0)
        else:
            precision = 2 * logs[1] - logs[0] - logs[2]
            column[rows] = (logs[2] - logs[0]) / 2 / precision + self._rng.standard_normal(rows.size) / np.sqrt(
                precision
            )

    def averaged_laws(self, graph: Parents, smoothing: Smoothing, sweeps: int) -> list[Law]:
        history = []
        for _ in range(sweeps):
            self.redraw(graph, 1)
            history.append(self.laws(graph, smoothing))
        averages = ((own[0], [np.mean(arrays, axis=0) for arrays in list(zip(*own))[1:]]) for own in zip(*history))
        return [(Table if isinstance(law, Table) else Regression)(law.family, *arrays) for law, arrays in averages]


def _split(sample: Sample) -> Sample:
    """Shares out the weight of each row with a gap among copies of it, so that one draw never counts for many cases."""
    has_gap = np.zeros(sample.rows, dtype=bool)
    for variable in sample.with_gaps:
        has_gap |= sample.is_gap(variable)
    weights = np.ones(sample.rows) if sample.weights is None else sample.weights
    total = weights[has_gap].sum()
    for_each_case = min(max(1, _FEWEST_DRAWN_ROWS // max(total, sample.rows)), _MOST_DRAWN_ROWS / total)
    copies = np.where(has_gap, np.ceil(weights * for_each_case), 1).astype(np.intp)
    if copies.max() == 1:
        return sample
    return Sample(sample.sizes, sample.columns, weights / copies).take(np.arange(sample.rows).repeat(copies))
