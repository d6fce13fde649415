"""Many rows of evidence through one small tree, as the values of one more variable.

That variable is summed out last, so it is the innermost axis of every clique, where the loops run in vectors. Each
column becomes a table of 0s and 1s over its own variable and the row.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl import progress
from ppl.backends.trees.answer import Solver
from ppl.backends.trees.kernels import records as r
from ppl.backends.trees.planning import Asked, Tree, search
from ppl.backends.trees.running import Run
from ppl.ir.evaluate import ranks_within
from ppl.ir.operations import Numbers
from ppl.networks.structure import NO_CHILD, UNKNOWN, Potentials, Structure, starts_of

# Rows at a time: over half a block, so that they make one alone; and no power of 2, which would crowd the cache.
WIDTH = r.LONGEST_BLOCK // 2 + 8
# For one row. With more, the messages of all would not stay in the cache.
MOST_MESSAGE_CELLS = 8000
# A row that is this much less likely than the others may have lost precision.
_LEAST_SHARE = 1e-200


def infer_abreast(
    solver: Solver, columns: Numbers, cases: Numbers, scopes: Sequence[Numbers], order: Numbers
) -> tuple[Numbers, Numbers]:
    """Each row's log total, or NaN if it must be taken alone; and its distributions. `order` covers all it uses."""
    evidence, own = np.append(solver.network.evidence, UNKNOWN), solver.network.potentials()
    tree, sizes = _tree(solver.network.structure, evidence, columns, scopes, order), solver.network.structure.sizes
    starts, column = starts_of(sizes[columns]), np.arange(columns.size).repeat(sizes[columns])
    value, none = ranks_within(sizes[columns])[:, None].astype(cases.dtype), np.zeros(columns.size)
    weights = np.append(own.weights, np.empty(value.size * WIDTH))
    fits = weights[own.weights.size :].reshape(-1, WIDTH)
    offsets = np.append(own.offsets, own.weights.size + starts[:-1] * WIDTH)
    shifts, floors = np.append(own.shifts, none), np.append(own.floors, none)

    def find_logs() -> Numbers:
        return np.append(own.logs, np.where(fits > 0, 0, -np.inf))

    totals, results = np.empty(len(cases)), np.empty((len(cases), int(tree.asked.cells) // WIDTH - 1))
    for first in range(0, len(cases), WIDTH):
        count = min(WIDTH, len(cases) - first)
        given = cases[first : first + count].T[column]
        fits[:, :count], fits[:, count:] = (given == value) | (given == UNKNOWN), 0
        run = Run(tree, Potentials(offsets, shifts, floors, weights, find_logs), evidence)
        found = run.results.reshape(-1, WIDTH)[:, :count]
        shares = np.where(found[0] > _LEAST_SHARE, found[0], np.nan)
        totals[first : first + count] = run.log_total + np.log(shares)
        results[first : first + count] = (found[1:] / shares).T
        progress.report("predicting", (first + count) / len(cases))
    return totals, results


def _tree(old: Structure, evidence: Numbers, columns: Numbers, scopes: Sequence[Numbers], order: Numbers) -> Tree:
    """It gives the distribution of the row, and then that of each scope together with the row."""
    row = old.sizes.size

    def with_row(scope: Numbers) -> Numbers:
        return np.column_stack([scope, np.full(len(scope), row)])

    structure = Structure(
        np.append(old.sizes, WIDTH),
        np.append(old.starts, old.starts[-1] + 2 * np.arange(1, columns.size + 1)),
        np.append(old.members, with_row(columns)),
        np.append(old.child, np.full(columns.size, NO_CHILD)),
    )
    asked = Asked(structure, [np.array([[row]]), *map(with_row, scopes)])
    tree = search(structure, evidence, asked, 0, np.append(order, row))
    assert tree is not None
    return tree
