"""A Gaussian that falls into many small independent clusters, each worked out as a dense matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ppl.backends.linear.rows import Rows
from ppl.ir.evaluate import ranges, ranks_within
from ppl.ir.operations import Numbers

_FEWEST_VARIABLES, _LARGEST, _MOST_PAIRS = 20, 64, 1 << 26
# A variance this many times the conditional one may be made of rounding.
_SUSPECT = 1e13


class Layout:
    """The clusters' matrices lie end to end, by size. `pairs` takes their cells to the variances of rows."""

    def __init__(self, rows: Rows, clusters: Numbers) -> None:
        from scipy.sparse import csr_array

        sizes = np.bincount(clusters)[clusters]
        self.order = np.lexsort((clusters, sizes))
        self.sizes, self.counts = np.unique(sizes, return_counts=True)
        starts, columns = np.zeros((2, clusters.size), dtype=np.int64)
        starts[self.order] = sizes[self.order].cumsum() - sizes[self.order]
        columns[self.order] = ranks_within(self.counts) % sizes[self.order]
        self.diagonal, lengths = starts + columns, rows.lengths[rows.owners]
        first = np.arange(lengths.size).repeat(lengths)
        second = ranges(rows.starts[rows.owners], lengths)
        cells = starts[rows.variables[first]] + columns[rows.variables[second]]
        entries = rows.coefficients[first] * rows.coefficients[second], cells, np.append(0, (rows.lengths**2).cumsum())
        self.pairs: Any = csr_array(entries, (rows.offsets.size, int(sizes.sum())))

    @staticmethod
    def of(rows: Rows, count: int) -> Layout | None:
        if count < _FEWEST_VARIABLES or (rows.lengths**2).sum() > _MOST_PAIRS:
            return None
        from scipy.sparse import coo_array, csgraph

        ties = np.ones(rows.variables.size), (rows.variables[rows.starts[rows.owners]], rows.variables)
        clusters = csgraph.connected_components(coo_array(ties, (count, count)), directed=False)[1]
        return Layout(rows, clusters) if np.bincount(clusters).max() <= min(_LARGEST, count // 2) else None

    def batches(self, cells: Numbers) -> Iterator[tuple[Numbers, Numbers]]:
        """For each size, the variables of the clusters, and a view of their matrices."""
        variables = np.split(self.order, self.counts.cumsum())
        for size, own, matrices in zip(self.sizes, variables, np.split(cells, (self.sizes * self.counts).cumsum())):
            yield own.reshape(-1, size), matrices.reshape(-1, size, size)


class Clusters:
    """Its log density is `pulls @ x - weights @ rows(x) ** 2 / 2`. Raises `LinAlgError` unless that is proper."""

    def __init__(self, layout: Layout, weights: Numbers, pulls: Numbers) -> None:
        self._layout, self._cells, self.mean = layout, weights @ layout.pairs, np.zeros(pulls.size)
        held = self._cells[layout.diagonal]
        self.log_volume = pulls.size * math.log(2 * math.pi) / 2
        for variables, matrices in layout.batches(self._cells):
            self.log_volume -= float(np.log(np.linalg.cholesky(matrices).diagonal(axis1=1, axis2=2)).sum())
            matrices[:] = np.linalg.inv(matrices)
            self.mean[variables] = np.einsum("cij,cj->ci", matrices, pulls[variables])
        self.marginal_variances: Numbers = self._cells[layout.diagonal]
        self._looseness = held * self.marginal_variances

    def fault(self, name: Callable[[int], str]) -> str | None:
        for variable in np.flatnonzero(~(self._looseness < _SUSPECT))[:1]:
            return f"the posterior is improper, or too nearly so: next to nothing holds `{name(variable)}` in place"
        return None

    def row_variances(self) -> Numbers:
        return np.asarray(self._layout.pairs @ self._cells)

    def draw(self, size: int, rng: np.random.Generator) -> Numbers:
        draws = rng.standard_normal((self.mean.size, size))
        for variables, matrices in self._layout.batches(self._cells):
            draws[variables] = np.linalg.cholesky(matrices) @ draws[variables]
        return np.asarray(draws + self.mean[:, None])
