"""Expected counts for a tiny network, by listing every state. That is over before a kernel could be loaded."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.ir.operations import Numbers
from ppl.networks.structure import NO_CHILD, UNKNOWN, Structure, starts_of

_MOST_STATES, _MOST_CELLS, _MOST_TABLES = 1 << 10, 1 << 17, 64
# A row that is this much less likely than the best state may have lost precision.
_LEAST_TOTAL = 1e-200


def is_tiny(structure: Structure, evidence: Numbers, rows: int) -> bool:
    bits = np.log2(structure.sizes[evidence == UNKNOWN]).sum()
    fits = bits <= np.log2(min(_MOST_STATES, _MOST_CELLS / rows))
    return bool(fits and structure.tables <= _MOST_TABLES and evidence.size <= _MOST_TABLES)


class ListCounter:
    """Gives what the junction tree would, and leaves to that whatever needs logs."""

    def __init__(
        self,
        structure: Structure,
        evidence: Numbers,
        columns: Numbers,
        rows: Numbers,
        in_logs: Callable[[Numbers, Numbers], tuple[Numbers, Numbers]],
    ) -> None:
        sizes = np.where(evidence == UNKNOWN, structure.sizes, 1)
        states = np.arange(sizes.prod())[:, None] // (sizes.cumprod() // sizes) % sizes + np.maximum(evidence, 0)
        strides = np.zeros((evidence.size, structure.tables), dtype=np.int64)
        strides[structure.members, structure.table_of_member] = structure.strides
        self._cells, self._in_logs = starts_of(structure.cells)[:-1] + states @ strides, in_logs
        self._fits = ((rows[:, None] == states[:, columns]) | (rows[:, None] == UNKNOWN)).all(axis=2).astype(float)
        is_kept = np.tile(evidence != UNKNOWN, (len(rows), 1))
        is_kept[:, columns] = rows != UNKNOWN
        for _ in range(structure.tables + 1):
            self._is_active = is_kept[:, structure.child] | (structure.child == NO_CHILD)
            is_kept |= self._is_active @ (strides.T > 0)

    def __call__(self, logs: Numbers, weights: Numbers) -> tuple[Numbers, Numbers]:
        joint = logs[self._cells].sum(axis=1)
        top = np.nan_to_num(joint.max(), neginf=0)
        chances = np.exp(joint - top)
        totals = self._fits @ chances
        is_possible = totals > _LEAST_TOTAL
        if not is_possible.all() and (self._fits[~is_possible] @ (joint > -np.inf)).any():
            return self._in_logs(logs, weights)
        shares = np.divide(weights, totals, out=np.zeros(totals.size), where=is_possible)
        counts = chances[:, None] * (self._fits.T @ (shares[:, None] * self._is_active))
        totals = np.log(totals, out=np.full(totals.size, -np.inf), where=is_possible) + top
        return totals, np.bincount(self._cells.ravel(), counts.ravel(), logs.size)
