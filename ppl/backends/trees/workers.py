"""One thread's way through rows of evidence, each with a tree of its own from a common order."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.backends.trees.kernels import cases as kernel
from ppl.backends.trees.kernels import records as r
from ppl.backends.trees.planning import Asked, Tree
from ppl.backends.trees.running import record_of, room_sizes
from ppl.ir.operations import Numbers
from ppl.native.kernel import address_of
from ppl.networks.structure import Potentials, Structure


class Route(NamedTuple):
    """An order that covers whatever a row may leave open, and room to list the cliques of one tree."""

    structure: Structure
    order: Numbers
    clique_room: int

    @staticmethod
    def along(widest: Tree) -> Route:
        """No clique of a row's tree is wider than that of the same variable in the widest."""
        return Route(widest.structure, widest.order, widest.buffer.size)


class Worker:
    """Its memory grows to fit the largest tree that it meets, as long as that has at most `most_cells`."""

    def __init__(
        self, route: Route, asked: Asked, columns: Numbers, evidence: Numbers, most_cells: float = math.inf
    ) -> None:
        self._route, self._columns, self._evidence, self._most_cells = route, columns, evidence.copy(), most_cells
        self._tree = Tree(route.structure, asked, route.clique_room)
        self._batch = np.zeros(kernel.ROOM + r.BLOCK_CELLS + 1 - r.LARGEST, dtype=np.int64)
        places = address_of(columns), columns.size, address_of(route.order), route.order.size
        self._batch[kernel.COLUMNS : kernel.LENGTH + 1] = places
        self._make_room()

    def take(
        self, potentials: Potentials, cases: Numbers, totals: Numbers, results: Numbers, weights: Numbers | None = None
    ) -> None:
        """`results` has a row for each case; or else it is flat, and gains the sum of theirs times `weights`."""
        self._row, self._totals, self._held = 0, totals, (potentials, cases, results, weights)
        self._batch[kernel.CASES] = address_of(cases)
        self._batch[kernel.WEIGHTS : kernel.ROOM] = (
            *(record_of(potentials, in_logs) for in_logs in (False, True)),
            address_of(results),
            results.shape[1] if results.ndim == 2 else 0,
            0 if weights is None else address_of(weights),
        )

    @property
    def rows_left(self) -> int:
        return len(self._totals) - self._row

    def _make_room(self) -> None:
        header = [0] * r.HEADER
        header[r.BUCKETS] = self._route.order.size
        header[r.LARGEST : r.BLOCK_CELLS + 1] = self._batch[kernel.ROOM :].tolist()
        work, room, expanded = room_sizes(header)
        self._memory = np.empty(work + room)
        start = address_of(self._memory)
        self._run = np.array([self._tree.address, 0, address_of(self._evidence), start, 0, expanded])
        self._room = start + 8 * work

    def advance(self) -> None:
        """Through a bounded amount of work. A row whose tree is too large is passed over, with a total of NaN."""
        reached = int(kernel.run_cases(self._run, self._room, self._batch, self._row, len(self._totals), self._totals))
        if reached == self._row:
            if self._tree.buffer[r.TOTAL_CELLS : r.LARGEST + 1].max() > self._most_cells:
                self._totals[reached], reached = np.nan, reached + 1
            else:
                needs = self._tree.buffer[r.LARGEST : r.BLOCK_CELLS + 1]
                self._batch[kernel.ROOM :] = np.maximum(self._batch[kernel.ROOM :], needs + needs // 2)
                self._make_room()
        self._row = reached
