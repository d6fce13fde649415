"""The likelihood of weighted rows under some tables, and how often each cell is expected to hold.

Whatever the rows settle is counted once. Only the rest, with equal rows merged, is inferred at each call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ppl.backends.trees.plans import most_bytes
from ppl.errors import ImpossibleEvidence
from ppl.ir.operations import Numbers
from ppl.learning.protocol import Job
from ppl.learning.tables.layout import Observed
from ppl.learning.tables.listing import ListCounter, is_tiny
from ppl.networks.structure import UNKNOWN, Structure, starts_of
from ppl.questions.asking import Question

# Few enough for their cells' numbers to stay in the cache.
_ROWS_AT_ONCE = 1 << 16

Counter = Callable[[Numbers, Numbers], tuple[Numbers, Numbers]]


class Budget(NamedTuple):
    most_bytes: float
    threads: int | None


class Tally:
    """Logs and counts have every table's cells, end to end."""

    def __init__(self, structure: Structure, observed: Observed, weights: Numbers | None, budget: Budget) -> None:
        evidence, columns, positions = observed
        self._structure, self._observed, self._weights, self._budget = structure, observed, weights, budget
        self._starts, self.rows = starts_of(structure.cells), positions.shape[1]
        self.mean_weight = 1.0 if weights is None else float(weights.mean())
        self._column_of = np.full(evidence.size, -1)
        self._column_of[columns] = np.arange(columns.size)
        self._has_gaps = positions.min(axis=1, initial=0) == UNKNOWN
        # What no row gives, and what some row does not.
        self.is_hidden = (evidence == UNKNOWN) & (structure.sizes > 1)
        self.is_hidden[columns] = positions.max(axis=1, initial=UNKNOWN) == UNKNOWN
        is_open = self.is_hidden.copy()
        is_open[columns] = self._has_gaps
        self._is_inferred = structure.reads(is_open)
        self._cells_inferred = self._is_inferred.repeat(structure.cells)
        self._is_whole = np.full(self.rows, not self.is_hidden.any())
        for column in np.flatnonzero(self._has_gaps):
            self._is_whole &= positions[column] != UNKNOWN
        self._first_cells = self._starts[:-1] + structure.cell_at(np.maximum(evidence, 0))
        self._settled = self._count(~self._is_inferred, None) + self._count(self._is_inferred, self._is_whole)
        self.is_complete = bool(self._is_whole.all())
        self._open_rows = np.flatnonzero(~self._is_whole & (True if weights is None else weights > 0))
        if self._open_rows.size:
            self._prepare_inference()

    def _prepare_inference(self) -> None:
        (evidence, columns, positions), part = self._observed, self._structure.select(self._is_inferred)
        is_used = np.isin(columns, part.members) | self._has_gaps
        rows = np.empty((self._open_rows.size, is_used.sum()), dtype=positions.dtype)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            chosen = self._open_rows[first : first + _ROWS_AT_ONCE]
            rows[first : first + _ROWS_AT_ONCE] = positions.take(chosen, axis=1)[is_used].T
        rows, self._merged_as = merged(rows, part.sizes[columns[is_used]])
        shares = np.bincount(self._merged_as, None if self._weights is None else self._weights[self._open_rows])
        # Messages leave no room for weights far from 1.
        self._scale = float(shares.max())
        self._shares, evidence = shares / self._scale, evidence.copy()
        evidence[columns[~is_used]] = 0
        self._counter: Counter = self._tree_counter(part, evidence, columns[is_used], rows)
        if is_tiny(part, evidence, len(rows)):
            self._counter = ListCounter(part, evidence, columns[is_used], rows, self._counter)

    def _tree_counter(self, structure: Structure, evidence: Numbers, columns: Numbers, rows: Numbers) -> Counter:
        @cache
        def made() -> Counter:
            from ppl.backends.trees.counting import TreeCounter

            return TreeCounter(structure, evidence, columns, rows, *self._budget)

        return lambda logs, weights: made()(logs, weights)

    def _cells(self, tables: Numbers) -> Iterator[tuple[int, slice, Numbers]]:
        """For each of these tables that reads a column, and each run of rows: where they fall, from its first cell.

        That is negative for a row with a gap there.
        """
        structure, positions = self._structure, self._observed.positions
        for table in np.flatnonzero(tables & structure.reads(self._column_of >= 0)).tolist():
            span = slice(*structure.starts[table : table + 2])
            terms = [
                pair for pair in zip(self._column_of[structure.members[span]], structure.strides[span]) if pair[0] >= 0
            ]
            for rows in (slice(first, first + _ROWS_AT_ONCE) for first in range(0, self.rows, _ROWS_AT_ONCE)):
                cells = sum(np.multiply(positions[at, rows], stride, dtype=np.int32) for at, stride in terms)
                for at, _ in terms:
                    if self._has_gaps[at]:
                        # UNKNOWN has every bit set.
                        cells |= np.minimum(positions[at, rows], 0)
                yield table, rows, np.asarray(cells)

    def _count(self, tables: Numbers, is_counted: Numbers | None) -> Numbers:
        """Over the rows that `is_counted` masks, and that have no gap in the table."""
        counts, weights = np.zeros(self._starts[-1]), self._weights
        if is_counted is not None:
            if not is_counted.any():
                return counts
            weights = is_counted * (1.0 if weights is None else weights)
        is_constant = tables & ~self._structure.reads(self._column_of >= 0)
        counts[self._first_cells[is_constant]] = self.rows if weights is None else weights.sum()
        for table, rows, cells in self._cells(tables):
            found = np.bincount(cells + 1, None if weights is None else weights[rows])[1:]
            counts[self._first_cells[table] :][: found.size] += found
        return counts

    def seen(self) -> Numbers:
        """The counts of each table from the rows that give all of its variables."""
        tables = self._is_inferred & ~self._structure.reads(self.is_hidden)
        return np.where(self._cells_inferred, self._count(tables, None), self._settled)

    def expected(self, logs: Numbers) -> tuple[float, Numbers]:
        """The weighted sum of the rows' log totals, and the counts. A node's table gains nothing from a row that
        gives neither the node nor any descendant, as it is the same to that row whatever its numbers."""
        counts = self._settled.copy()
        total = float(counts @ np.where(counts > 0, logs, 0))
        if self._open_rows.size:
            totals, found = self._counter(logs[self._cells_inferred], self._shares)
            total += self._scale * float(totals @ self._shares)
            counts[self._cells_inferred] += self._scale * found
        return total, counts

    def totals(self, logs: Numbers) -> Numbers:
        """The log total of each row, unless its weight is 0."""
        is_constant, totals = ~self._structure.reads(self._column_of >= 0), np.zeros(self.rows)

        def add(tables: Numbers) -> None:
            totals[:] += logs[self._first_cells[tables & is_constant]].sum()
            for table, rows, cells in self._cells(tables):
                totals[rows] += logs[self._first_cells[table] :][cells]

        if self._is_whole.any():
            add(self._is_inferred)
        if self._open_rows.size:
            found, _ = self._counter(logs[self._cells_inferred], np.zeros(self._shares.size))
            totals[self._open_rows] = found[self._merged_as]
        add(~self._is_inferred)
        return totals


def merged(rows: Numbers, sizes: Numbers) -> tuple[Numbers, Numbers]:
    """The distinct rows, and which of them each row is."""
    if np.log2(sizes + 1).sum() < 62:
        keys = np.zeros(len(rows), dtype=np.int64)
        for column, size in zip(rows.T, sizes.tolist()):
            keys = keys * (size + 1) + column
    else:
        keys = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return rows[firsts], which


def budget_of(question: Question) -> Budget:
    return Budget(most_bytes(question.request(None)), question.call.threads)


def require_possible(tally: Tally, total: float, logs: Numbers, job: Job) -> None:
    """`total` is what the tally gave for these `logs`, in which only what is not fitted can rule anything out."""
    if total == -np.inf:
        is_impossible = (tally.totals(logs) == -np.inf) & (True if job.weights is None else job.weights > 0)
        place = job.cases.place(int(is_impossible.argmax())) if job.cases else "the data"
        raise ImpossibleEvidence(f"{place} has probability 0, by a part of the model that is not being fitted")
