"""What follows from which moves of a chain are possible: its classes, their periods, and whether it is reversible."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ppl.ir.evaluate import row_numbers
from ppl.ir.operations import Numbers

# Of the logarithm of the ratio between the flows in the two directions of a move.
_IMBALANCE = 1e-8


class Classes:
    """`matrix` is in compressed rows, sorted and with no zeros. `of_state` numbers the communicating classes."""

    def __init__(self, matrix: Any) -> None:
        self._matrix, self._sources, self._targets = matrix, row_numbers(matrix.indptr), matrix.indices
        count, found = csgraph.connected_components(matrix, connection="strong")
        self._roots = np.sort(np.unique(found, return_index=True)[1])
        self.count, self.of_state = int(count), found[self._roots].argsort()[found]
        self._is_inner = self.of_state[self._sources] == self.of_state[self._targets]
        self.is_closed = np.bincount(self.of_state[self._sources[~self._is_inner]], minlength=count) == 0

    def members(self) -> list[Numbers]:
        order = self.of_state.argsort(kind="stable")
        return np.split(order, np.bincount(self.of_state).cumsum()[:-1])

    @cached_property
    def _parents(self) -> Numbers:
        """In a tree that spans each class from its first state, whose parent is itself."""
        size, inner = self.of_state.size, self._is_inner
        sources = np.append(self._sources[inner], np.full(self.count, size))
        targets = np.append(self._targets[inner], self._roots)
        joined = sparse.csr_matrix((np.ones(sources.size), (sources, targets)), shape=(size + 1, size + 1))
        parents = csgraph.breadth_first_order(joined, size)[1][:-1]
        parents[self._roots] = self._roots
        return np.asarray(parents)

    def _from_roots(self, steps: Numbers) -> Numbers:
        """The sum down the tree to each state, by doubling."""
        sums, above = steps.copy(), self._parents
        sums[self._roots] = 0
        while not np.array_equal(above, self._roots[self.of_state]):
            sums, above = sums + sums[above], above[above]
        return sums

    @cached_property
    def depths(self) -> Numbers:
        return self._from_roots(np.ones(self.of_state.size, dtype=np.int64))

    @cached_property
    def periods(self) -> Numbers:
        """Of each class; 0 for a state that can never come back."""
        sources, targets = self._sources[self._is_inner], self._targets[self._is_inner]
        found = np.zeros(self.count, dtype=np.int64)
        np.gcd.at(found, self.of_state[sources], self.depths[sources] + 1 - self.depths[targets])
        return found

    @cached_property
    def is_reversible(self) -> bool:
        """Kolmogorov's criterion in each closed class, in logarithms, so that a rare state counts like any other."""
        counts = self.is_closed[self.of_state[self._sources]]
        sources, targets, there = self._sources[counts], self._targets[counts], self._matrix.data[counts]
        back = np.ravel(self._matrix[targets, sources])
        if not back.all():
            return False
        ratios, steps = np.log(there) - np.log(back), np.zeros(self.of_state.size)
        in_tree = self._parents[targets] == sources
        steps[targets[in_tree]] = ratios[in_tree]
        logs = self._from_roots(steps)
        return bool(
            (np.abs(logs[sources] + ratios - logs[targets]) <= _IMBALANCE + 1e-14 * np.abs(logs[sources])).all()
        )
