"""A Gaussian block that shards share. Their predictors differ, so a sparse covariance and its slopes travel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, triu

from ppl.backends.linear.rows import Rows
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers


class Predictors:
    """One shard's, by the array that holds their variances."""

    def __init__(self, tables: Mapping[Array, Rows], count: int) -> None:
        rows, self.sizes = Rows.stacked(list(tables.values())), {key: each.offsets.size for key, each in tables.items()}
        self._matrix: Any = csr_array((rows.coefficients, rows.variables, rows.starts), (rows.offsets.size, count))

    def ties(self) -> Any:
        """Not 0 for each two variables that meet in a predictor."""
        marks = self._matrix.astype(bool)
        return marks.T @ marks

    def variances(self, covariance: Any) -> dict[Array, Numbers]:
        found = np.maximum((self._matrix @ covariance).multiply(self._matrix).sum(axis=1), 0)
        return dict(zip(self.sizes, np.split(found, np.cumsum(list(self.sizes.values()), dtype=np.int64))))

    def pulled_back(self, slopes: Mapping[Any, Numbers]) -> Any:
        """From slopes in the variances to slopes in the covariance."""
        weighted = self._matrix.copy()
        flat = np.concatenate([np.zeros(0), *(slopes[array] for array in self.sizes)])
        weighted.data *= flat.repeat(np.diff(weighted.indptr))
        return self._matrix.T @ weighted


class Pairs:
    """Predictors that stand for every shard's: each variable, and the sum of each two that some shard ties."""

    def __init__(self, ties: Sequence[Any]) -> None:
        upper, self.array = triu(sum(ties[1:], ties[0]), 1, format="coo"), Array("variance", "real")
        self._count, self._ends = upper.shape[0], np.array([upper.row, upper.col], dtype=np.int64)
        alone, pairs = np.arange(self._count), self._count + np.arange(upper.nnz)
        owners, variables = np.concatenate([alone, pairs, pairs]), np.concatenate([alone, *self._ends])
        self.rows = Rows.of(owners, variables, np.ones(owners.size), np.zeros(self._count + upper.nnz))

    def covariance(self, variances: Numbers) -> Any:
        alone, (first, second) = np.arange(self._count), self._ends
        between = (variances[self._count :] - variances[first] - variances[second]) / 2
        places = np.concatenate([alone, first, second]), np.concatenate([alone, second, first])
        cells = np.concatenate([variances[: self._count], between, between])
        return coo_array((cells, places), (self._count, self._count)).tocsr()

    def pulled_back(self, slopes: Any) -> Numbers:
        """From slopes in the covariance to slopes in their variances."""
        between = csr_array(slopes)[*self._ends] if self._ends.size else np.zeros(0)
        taken = np.bincount(self._ends.ravel(), np.tile(between, 2), self._count)
        return np.concatenate([slopes.diagonal() - taken, between])
