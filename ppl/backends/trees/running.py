"""One pass of messages over a tree: its memory, its threads, and the retry in logs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np

from ppl import progress
from ppl.backends.trees.kernels import passes, tracing
from ppl.backends.trees.kernels import records as r
from ppl.backends.trees.planning import Asked, Tree
from ppl.ir.operations import Numbers
from ppl.native.kernel import address_of
from ppl.networks.structure import Potentials
from ppl.threads import thread_count

# Copies of repeating operands should stay in the second cache.
_MOST_EXPANDED = 1 << 16
# A kernel returns after about this many cells, so that Ctrl-C is prompt; and shares a clique of this many.
_CELLS_AT_ONCE, _CELLS_WORTH_THREADS = 1 << 25, 1 << 18


def record_of(potentials: Potentials, in_logs: bool) -> int:
    if in_logs not in potentials.memo:
        cells = potentials.logs if in_logs else potentials.weights
        record = np.array(
            [*map(address_of, (potentials.offsets, potentials.shifts, potentials.floors, cells)), in_logs]
        )
        potentials.memo.setdefault(in_logs, (record, cells, address_of(record)))
    address: int = potentials.memo[in_logs][2]
    return address


def room_sizes(header: list[int]) -> tuple[int, int, int]:
    """In cells: a run's work, a thread's room, and the part of that which is for copies."""
    expanded = min(_MOST_EXPANDED, 2 * header[r.LARGEST]) if header[r.LARGEST] > r.LONGEST_BLOCK else 0
    work = r.TOTALS + 2 * header[r.BUCKETS] + header[r.MESSAGE_CELLS] + header[r.SPARE_CELLS]
    return work, header[r.ROOM_INTS] + expanded // r.SHORTEST_BLOCK + 8 + header[r.BLOCK_CELLS] + expanded, expanded


def normalise(results: Numbers, asked: Asked) -> None:
    """Along the last axis. Logs of great size are rounded too coarsely for the distributions to sum to 1 unaided."""
    if results.size:
        sums = np.add.reduceat(results, asked.offsets[:-1], axis=-1)
        results /= np.where(sums > 0, sums, 1).repeat(np.diff(asked.offsets), axis=-1)


class Run:
    """`log_total` is the log of the product's sum or maximum. If that is finite, `results` has what was asked."""

    def __init__(self, tree: Tree, potentials: Potentials, evidence: Numbers, threads: int | None = 1) -> None:
        self.tree, self._potentials, self._evidence = tree, potentials, evidence
        is_large = tree.header[r.TOTAL_CELLS] > _CELLS_AT_ONCE
        shares = thread_count(threads, r.MOST_PARTS) if tree.header[r.LARGEST] >= _CELLS_WORTH_THREADS else 1
        work, self._room_size, expanded = room_sizes(tree.header)
        self.results, self._memory = np.zeros(int(tree.asked.cells)), np.empty(work + shares * self._room_size)
        start, ways = address_of(self._memory), passes.BOTH if self.results.size else passes.UP
        self._room = start + 8 * work
        for in_logs in (False, True):
            places = record_of(potentials, in_logs), address_of(evidence), start, address_of(self.results)
            self._record = np.array([tree.address, *places, expanded])
            if is_large or shares > 1:
                self.log_total = self._in_stretches(ways, 1 if in_logs else shares)
            else:
                self.log_total = passes.propagate(self._record, self._room, ways, 0, tree.header[r.BUCKETS], 0, 1)
            if not math.isnan(self.log_total):
                break
        if in_logs and self.log_total > -math.inf:
            normalise(self.results, tree.asked)

    def _in_stretches(self, ways: int, most_shares: int) -> float:
        with ExitStack() as stack:
            each = stack.enter_context(ThreadPoolExecutor(most_shares)).map if most_shares > 1 else map
            total, done, cells = 0.0, 0.0, self.tree.cells
            for way in (passes.UP, passes.DOWN)[: 1 + (ways == passes.BOTH)]:
                stretches = list(self._stretches(way, most_shares))
                for first, stop, shares in stretches if way == passes.UP else reversed(stretches):
                    step = partial(self._step, way, first, stop, shares)
                    found = max(each(step, range(shares))) if shares > 1 else step(0)
                    if way == passes.UP:
                        total = step(-1) if shares > 1 else found
                    if not total > -math.inf:
                        return total
                    done += cells[first:stop].sum()
                    progress.report("eliminating", done / cells.sum() / (1 + (ways == passes.BOTH)))
        return total

    def _step(self, way: int, first: int, stop: int, shares: int, share: int) -> float:
        room = self._room + 8 * self._room_size * max(share, 0)
        return passes.propagate(self._record, room, way, first, stop, share, shares)

    def _stretches(self, way: int, most_shares: int) -> Iterator[tuple[int, int, int]]:
        """Runs of buckets, and into how many shares each is split. The first and the last are never shared."""
        tree, cells, first = self.tree, self.tree.cells, 0
        sizes, starts = tree.part(r.SIZE), tree.part(r.CLIQUE_STARTS)
        is_shared = (cells >= _CELLS_WORTH_THREADS) & (cells > sizes) & (most_shares > 1)
        for bucket in np.flatnonzero(is_shared | (np.diff(cells.cumsum() // _CELLS_AT_ONCE, prepend=0) > 0)).tolist():
            yield first, bucket, 1
            first = bucket + bool(is_shared[bucket])
            if is_shared[bucket]:
                split = tree.buffer[tree.header[r.CLIQUES] + starts[bucket] + (way == passes.UP)]
                yield bucket, first, min(most_shares, int(sizes[split]))
        yield first, cells.size, 1

    def choose(self, draws: int = 1, rng: np.random.Generator | None = None) -> Numbers:
        """Positions, with a row for each variable in the tree's order. No distribution may have been asked for."""
        values = np.zeros((self.tree.header[r.BUCKETS], draws), dtype=np.int64)
        words = rng.integers(1, 2**64, 4, dtype=np.uint64) if rng else np.ones(4, dtype=np.uint64)
        tracing.trace(self._record, self._room, words, values, draws)
        return values
