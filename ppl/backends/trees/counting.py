"""How often each cell of each table is expected to hold, over weighted rows of evidence."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress, pairwise

import numpy as np

from ppl.backends.trees.planning import Asked, every_table, search, tree_for
from ppl.backends.trees.running import Run
from ppl.backends.trees.workers import Route, Worker
from ppl.errors import Intractable
from ppl.ir.operations import Numbers
from ppl.networks.structure import UNKNOWN, Potentials, Structure
from ppl.threads import in_threads

# A row whose tree has more cells than this is worth an order of its own.
_MOST_COMMON_CELLS = 1 << 22
# The rows are cut into shares by their number alone, so that sums are the same for any number of threads.
_MOST_SHARES, _TABLES_WORTH_A_SHARE = 8, 1 << 17
# Positions that are widened to the kernel's integers at one time.
_POSITIONS_AT_ONCE = 1 << 18


class TreeCounter:
    """`rows` has a position, or UNKNOWN, for each of `columns`. A table that a row prunes gains nothing from it."""

    def __init__(
        self,
        structure: Structure,
        evidence: Numbers,
        columns: Numbers,
        rows: Numbers,
        most_bytes: float,
        threads: int | None,
    ) -> None:
        self._structure, self._evidence, self._columns, self._rows = structure, evidence, columns, rows
        self._asked, self._most_bytes, self._threads = every_table(structure), most_bytes, threads
        self._route = self._common_route() if len(rows) > 1 else None

    def _common_route(self) -> Route:
        structure, evidence, seeds = self._structure, self._evidence.copy(), np.zeros(self._evidence.size, dtype=bool)
        evidence[self._columns] = np.where(self._rows.min(axis=0) == UNKNOWN, UNKNOWN, 0)
        seeds[self._columns] = True
        if widest := search(structure, evidence, Asked(structure, seeds=seeds), 1):
            return Route.along(widest)._replace(clique_room=widest.buffer.size + structure.tables)
        # Too much is missing somewhere, but one row may still leave only a few small groups of variables open.
        ties = np.bincount(structure.members, np.diff(structure.starts)[structure.table_of_member], evidence.size)
        return Route(structure, ties.argsort(kind="stable"), 32 * evidence.size)

    def __call__(self, logs: Numbers, weights: Numbers) -> tuple[Numbers, Numbers]:
        """Each row's log total, and the counts, which are laid out like `logs`. Raises `Intractable`."""
        structure, count = self._structure, len(self._rows)
        potentials = Potentials.of_logs(logs, structure.cells, np.arange(structure.tables))
        totals, shares = (
            np.full(count, np.nan),
            min(_MOST_SHARES, 1 + count * structure.tables // _TABLES_WORTH_A_SHARE),
        )
        counts = np.zeros((shares, logs.size))

        def turns(route: Route, share: int, first: int, stop: int) -> Iterator[bool]:
            worker = Worker(route, self._asked, self._columns, self._evidence, _MOST_COMMON_CELLS)
            step = max(1, _POSITIONS_AT_ONCE // max(1, self._columns.size))
            for part in (slice(start, min(start + step, stop)) for start in range(first, stop, step)):
                cases = np.ascontiguousarray(self._rows[part], dtype=np.int64)
                worker.take(potentials, cases, totals[part], counts[share], weights[part])
                while worker.rows_left:
                    worker.advance()
                    yield True

        if self._route:
            cuts = np.linspace(0, count, shares + 1).astype(int).tolist()
            self._finish([turns(self._route, share, *ends) for share, ends in enumerate(pairwise(cuts))])
        for row in np.flatnonzero(np.isnan(totals)).tolist():
            evidence = self._evidence.copy()
            evidence[self._columns] = self._rows[row]
            try:
                tree = tree_for(structure, evidence, self._asked, most_bytes=self._most_bytes)
            except Intractable as refusal:
                raise Intractable(f"what the data leaves open cannot be summed out: {refusal.message}") from None
            run = Run(tree, potentials, evidence, self._threads)
            totals[row] = run.log_total
            counts[0] += weights[row] * run.results
        return totals, counts.sum(axis=0)

    def _finish(self, shares: list[Iterator[bool]]) -> None:
        """A turn of each at a time, so that Ctrl-C is prompt."""
        while shares:
            shares = list(compress(shares, list(in_threads(lambda share: next(share, False), shares, self._threads))))
