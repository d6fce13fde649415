"""Pseudo-likelihood: the chance of each observed site given the others, which needs no total over the whole field."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.ir.evaluate import ranks_within
from ppl.ir.operations import Numbers
from ppl.learning.tables.layout import Observed
from ppl.learning.tables.tally import merged
from ppl.networks.structure import Structure, starts_of

# Stands for the log of 0, which a product of matrices cannot carry.
_IMPOSSIBLE = -1e100
# A dense product is worth this many cells for each that is not 0.
_DENSE_RATIO, _CELLS_AT_ONCE = 40, 1 << 18


class Sitewise:
    """For rows that give every site.

    A site's scores, one for each of its values, are a matrix times indicators of what its tables' other members are:
    a constant, the value of each site, and then a run for each member of each table that is over more than two.
    """

    def __init__(self, structure: Structure, observed: Observed, weights: Numbers | None) -> None:
        evidence, columns, positions = observed
        self._structure, self._evidence, self._columns = structure, np.maximum(evidence, 0), columns
        self._rows, which = merged(np.ascontiguousarray(positions.T), structure.sizes[columns])
        self._weights, sizes, tables = np.bincount(which, weights), structure.sizes, structure.table_of_member
        self._values, widths = int(sizes.max()), np.diff(structure.starts)[tables]
        self._slots = self._values * sizes.size
        self._padding = np.where(np.arange(self._values)[:, None] < sizes, 0, -np.inf)[..., None]
        self._wide = np.flatnonzero(widths > 2)
        firsts = 1 + self._slots + starts_of(np.where(widths > 2, structure.cells[tables], 0))
        self._firsts, self._contexts = firsts[self._wide], int(firsts[-1])
        # An entry for each member of each cell.
        member, cell = np.arange(tables.size).repeat(structure.cells[tables]), ranks_within(structure.cells[tables])

        def value_of(member: Numbers) -> Numbers:
            return np.asarray(cell // structure.strides[member] % sizes[structure.members[member]])

        value, width = value_of(member), widths[member]
        other = np.where(width == 2, 2 * structure.starts[tables[member]] + 1 - member, member)
        contexts = np.where(width == 2, 1 + value_of(other) * sizes.size + structure.members[other], 0)
        contexts = np.where(width > 2, firsts[member] + cell - value * structure.strides[member], contexts)
        keys = (value * sizes.size + structure.members[member]) * self._contexts + contexts
        self._cell = starts_of(structure.cells)[tables[member]] + cell
        self._is_dense = len(self._rows) > 1 and self._slots * self._contexts <= _DENSE_RATIO * keys.size
        self._keys, self._entry = np.unique(keys, return_inverse=True)
        self._slot, self._context = np.divmod(self._keys, self._contexts)
        self._row_starts = self._slot.searchsorted(np.arange(self._slots + 1))

    def _indicators(self) -> Iterator[tuple[Numbers, Numbers]]:
        """For a run of rows, with a column for each; and their weights."""
        structure = self._structure
        step = (
            max(64, _CELLS_AT_ONCE // self._contexts) if self._is_dense else max(1, _CELLS_AT_ONCE // self._keys.size)
        )
        for first in range(0, len(self._rows), step):
            rows = self._rows[first : first + step]
            values, found = self._evidence[:, None].repeat(len(rows), axis=1), np.zeros((self._contexts, len(rows)))
            values[self._columns], found[0] = rows.T, 1
            found[1 : 1 + self._slots] = (values == np.arange(self._values)[:, None, None]).reshape(-1, len(rows))
            if self._wide.size:
                steps = values[structure.members] * structure.strides[:, None]
                sums = np.vstack([np.zeros(len(rows), dtype=np.int64), steps.cumsum(axis=0)])
                cells = np.diff(sums[structure.starts], axis=0)[structure.table_of_member[self._wide]]
                found[self._firsts[:, None] + cells - steps[self._wide], np.arange(len(rows))] = 1
            yield found, self._weights[first : first + step]

    def __call__(self, logs: Numbers) -> tuple[float, Numbers]:
        """The log pseudo-likelihood, and its slope along each of `logs`."""
        entries = np.bincount(self._entry, np.maximum(logs, _IMPOSSIBLE)[self._cell], self._keys.size)
        matrix, total, slopes = self._matrix(entries), 0.0, np.zeros(entries.size)
        for indicators, weights in self._indicators():
            scores = (matrix @ indicators).reshape(self._values, -1, weights.size) + self._padding
            holds = indicators[1 : 1 + self._slots].reshape(scores.shape)
            scores -= scores.max(axis=0)
            chances = np.exp(scores)
            sums = chances.sum(axis=0)
            total += float((np.where(holds, scores, 0).sum(axis=0) - np.log(sums)).sum(axis=0) @ weights)
            errors = ((holds - chances / sums) * weights).reshape(-1, weights.size)
            if self._is_dense:
                slopes += (errors @ indicators.T).take(self._keys)
            else:
                slopes += np.einsum("er,er->e", errors.take(self._slot, 0), indicators.take(self._context, 0))
        return total, np.bincount(self._cell, slopes[self._entry], logs.size)

    def _matrix(self, entries: Numbers) -> Any:
        from scipy.sparse import csr_array

        matrix = csr_array((entries, self._context, self._row_starts), (self._slots, self._contexts))
        return matrix.toarray() if self._is_dense else matrix
