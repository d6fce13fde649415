"""The same question of many rows of evidence."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ppl import progress
from ppl.backends.trees import abreast
from ppl.backends.trees.answer import Solver
from ppl.backends.trees.kernels import records as r
from ppl.backends.trees.planning import Asked, Tree, search
from ppl.backends.trees.running import Run, normalise
from ppl.backends.trees.workers import Route, Worker
from ppl.ir.operations import Numbers
from ppl.networks.structure import UNKNOWN
from ppl.threads import in_threads, thread_count

_ROWS_WORTH_A_THREAD = 500
_COARSE_LOG = 1e3
_ROWS_SAMPLED, _ROWS_AT_ONCE, _EFFORT = 5, 256, 0.1


def infer_cases(solver: Solver, columns: Numbers, cases: Numbers, scopes: Sequence[Numbers]) -> tuple[Numbers, Numbers]:
    """Each row's log total, and its distributions of `scopes` end to end. `cases` has a column for each of `columns`.

    Raises `Intractable` unless one order serves whatever is observed in every row.
    """
    structure, evidence = solver.network.structure, solver.network.evidence.copy()
    cases, which = _distinct(cases, structure.sizes[columns])
    is_given, seeds = cases != UNKNOWN, np.zeros(evidence.size, dtype=bool)
    evidence[columns], seeds[columns] = np.where(is_given.all(axis=0), 0, UNKNOWN), is_given.any(axis=0)
    widest = solver._replace(network=solver.network._replace(evidence=evidence)).tree(Asked(structure, scopes, seeds))
    order = _order_abreast(solver, columns, scopes, widest) if len(cases) >= abreast.WIDTH / 2 else None
    if order is None:
        totals, results = _in_turn(solver, columns, cases, scopes, widest)
    else:
        totals, results = abreast.infer_abreast(solver, columns, cases, scopes, order)
        if (left := np.isnan(totals)).any():
            totals[left], results[left] = _in_turn(solver, columns, cases[left], scopes, widest)
    if np.abs(totals).max() > _COARSE_LOG:
        normalise(results, Asked(structure, scopes))
    return totals[which], results[which]


def _order_abreast(solver: Solver, columns: Numbers, scopes: Sequence[Numbers], widest: Tree) -> Numbers | None:
    """An order that leaves every column open, if the rows would go faster abreast than each through its own tree."""
    structure = solver.network.structure
    if widest.header[r.MESSAGE_CELLS] > abreast.MOST_MESSAGE_CELLS:
        return None
    seeds = np.isin(np.arange(structure.sizes.size), columns)
    tree = search(structure, solver.network.evidence, Asked(structure, scopes, seeds), 1)
    if tree is None or tree.header[r.MESSAGE_CELLS] > abreast.MOST_MESSAGE_CELLS:
        return None
    # In nanoseconds for one row, as measured.
    together = 0.4 * tree.header[r.TOTAL_CELLS] + 3 * structure.sizes[columns].sum()
    alone = 0.5 * widest.header[r.TOTAL_CELLS] + 150 * widest.header[r.BUCKETS] + 30 * structure.tables
    return tree.order if together < alone and abreast.WIDTH * tree.bytes < solver.most_bytes else None


def _in_turn(
    solver: Solver, columns: Numbers, cases: Numbers, scopes: Sequence[Numbers], widest: Tree
) -> tuple[Numbers, Numbers]:
    asked = Asked(solver.network.structure, scopes)
    totals, results = np.empty(len(cases)), np.zeros((len(cases), int(asked.cells)))
    cases = np.ascontiguousarray(cases, dtype=np.int64)
    is_heavy = len(cases) * widest.cost > 1e7
    threads = thread_count(solver.threads, len(cases) if is_heavy else len(cases) // _ROWS_WORTH_A_THREAD)
    threads = max(1, min(threads, int(solver.most_bytes // (2 * widest.bytes + 1))))
    structure, potentials = solver.network.structure, solver.network.potentials()

    def planned(row: int) -> tuple[Numbers, Tree | None]:
        evidence = solver.network.evidence.copy()
        evidence[columns] = cases[row]
        return evidence, search(structure, evidence, asked, _EFFORT)

    def in_common_order(evidence: Numbers) -> Tree:
        tree = search(structure, evidence, asked, 0, widest.order)
        assert tree is not None
        return tree

    def gain_by_own_order(row: int) -> float:
        """In nanoseconds, as measured."""
        evidence, own = planned(row)
        saved = in_common_order(evidence).header[r.TOTAL_CELLS] - own.header[r.TOTAL_CELLS] if own else 0
        return 0.7 * saved - 200 * widest.header[r.BUCKETS] - 4e4

    def take_in_own_order(row: int) -> None:
        evidence, own = planned(row)
        run = Run(own if own and own.bytes <= widest.bytes else in_common_order(evidence), potentials, evidence)
        totals[row], results[row] = run.log_total, run.results

    if is_heavy and sum(map(gain_by_own_order, range(0, len(cases), 1 + len(cases) // _ROWS_SAMPLED))) > 0:
        for first in range(0, len(cases), _ROWS_AT_ONCE):
            rows = range(first, min(first + _ROWS_AT_ONCE, len(cases)))
            for row, _ in zip(rows, in_threads(take_in_own_order, rows, threads), strict=True):
                progress.report("predicting", (row + 1) / len(cases))
        return totals, results
    workers = [Worker(Route.along(widest), asked, columns, solver.network.evidence) for _ in range(threads)]
    for worker, (first, stop) in zip(workers, pairwise(np.linspace(0, len(cases), threads + 1).astype(int))):
        worker.take(potentials, cases[first:stop], totals[first:stop], results[first:stop])
    while busy := [worker for worker in workers if worker.rows_left]:
        list(in_threads(Worker.advance, busy, threads))
        progress.report("predicting", 1 - sum(worker.rows_left for worker in workers) / len(cases))
    return totals, results


def _distinct(cases: Numbers, sizes: Numbers) -> tuple[Numbers, Numbers | slice]:
    """Without repeats, if there are few enough columns for those to be likely; and where each row went."""
    if np.log2(sizes + 1).sum() > 62:
        return cases, slice(None)
    _, firsts, which = np.unique((cases + np.int64(1)) @ np.cumprod(np.append(1, sizes + 1))[:-1], True, True)
    return cases[firsts], which
