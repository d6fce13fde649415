"""One tree after another, for rows of evidence. Each is pruned and built afresh, from one order."""

from __future__ import annotations

import math

from ppl.backends.trees.kernels import records as r
from ppl.backends.trees.kernels.building import build, lay_out, prune
from ppl.backends.trees.kernels.passes import collect, distribute
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, doubles_at, helper, ints_at

# A batch is a record. Row `k` of CASES has a position, or -1, for each variable of COLUMNS. Its results lie `k` times
# RESULT_CELLS from RESULTS, and count ROW_WEIGHTS[k] times if there are any. From ROOM on is how much room a run has,
# in the order of a tree's header.
CASES, COLUMNS, WIDTH, ORDER, LENGTH, WEIGHTS, LOGS, RESULTS, RESULT_CELLS, ROW_WEIGHTS, ROOM = range(11)
_CELLS_AT_ONCE, _BEYOND_ANY_ROOM = 1 << 24, 1 << 60


@helper
def _fits(tree: Ints, batch: Ints) -> bool:
    fits = True
    for field in range(r.LARGEST, r.BLOCK_CELLS + 1):
        fits &= tree[field] <= batch[ROOM + field - r.LARGEST]
    return fits


@Kernel
def run_cases(run: Ints, room: int, batch: Ints, first: int, stop: int, totals: Doubles) -> float:
    """Gives the first row that was not done, which is `first` only if its tree needs more room than there is."""
    tree, evidence, columns, cells = ints_at(run[r.TREE]), ints_at(run[r.EVIDENCE]), ints_at(batch[COLUMNS]), 0
    lay_out(tree)
    for row in range(first, stop):
        is_alike = row > first
        for at in range(batch[WIDTH]):
            position = ints_at(batch[CASES])[row * batch[WIDTH] + at]
            is_alike &= (position < 0) == (evidence[columns[at]] < 0)
            evidence[columns[at]] = position
        if not is_alike:
            prune(tree, evidence)
            if not build(tree, ints_at(batch[ORDER]), batch[LENGTH]):
                tree[r.LARGEST] = _BEYOND_ANY_ROOM
        if cells > _CELLS_AT_ONCE or not _fits(tree, batch):
            return row
        cells += tree[r.TOTAL_CELLS] + 50 * tree[r.BUCKETS] + batch[WIDTH]
        run[r.RESULTS] = batch[RESULTS] + 8 * row * batch[RESULT_CELLS]
        for potentials in range(WEIGHTS, LOGS + 1):
            run[r.POTENTIALS] = batch[potentials]
            totals[row] = collect(run, room, 0, tree[r.BUCKETS], 0, 1)
            if not math.isnan(totals[row]):
                break
        weight = doubles_at(batch[ROW_WEIGHTS])[row] if batch[ROW_WEIGHTS] else 1.0
        if totals[row] > -math.inf and weight > 0:
            distribute(run, room, 0, tree[r.BUCKETS], 0, 1, weight)
    return stop
