"""Many series with the same steps and gaps. One gives every step's map, which is then applied to all at once."""

from __future__ import annotations

import numpy as np

from ppl.backends.linear.chain.kernels import steps as s
from ppl.backends.linear.chain.kernels import sweep as k
from ppl.backends.linear.chain.kernels.dense import padded
from ppl.backends.linear.chain.system import System
from ppl.ir.operations import Numbers

_FEWEST_SERIES, _BLOCK_CELLS = 100, 1 << 20


def common_length(system: System) -> int:
    """Of the series, if there are many and they are all alike; or else 0."""
    length = int(system.layout.positions[-1]) + 1
    count, rest = divmod(system.keys.size, length)
    is_alike = not rest and count >= _FEWEST_SERIES and (system.keys.reshape(count, -1) == system.keys[:length]).all()
    return length if is_alike and system.signatures[system.keys[length - 1], s.ENDED] == system.shape[s.SLOTS] else 0


def maps_of(pool: Numbers, records: Numbers, rows: int, columns: int) -> Numbers:
    """With shape (steps, columns, rows)."""
    starts = pool[records + k.MAP].astype(np.int64)
    cells = starts[:, None, None] + np.arange(columns)[:, None] + padded(columns) * np.arange(rows)
    return np.asarray(pool[cells])


def means_of(shape: Numbers, inputs: Numbers, back: Numbers | None, forth: Numbers) -> tuple[Numbers, float]:
    """The outputs of each step, and the least sum of squares. With no maps `back`, it filters."""
    fresh, slots, known = shape[: s.INPUTS + 1].tolist()
    length, outputs, squares = len(forth), int(shape[s.OUTPUTS]), 0.0
    inputs = inputs.reshape(len(inputs) // length, length, known - 1)
    means, block = np.empty((len(inputs), length, outputs)), max(64, _BLOCK_CELLS // (4 * forth[:, 0].size))
    for first in range(0, len(inputs), block):
        own = inputs[first : first + block]
        given = np.empty((length, forth.shape[2], len(own)))
        given[:, : known - 1], given[:, known - 1], carried = own.transpose(1, 2, 0), 1, slice(known, known + slots)
        np.copyto(given[:, : known - 1], 0, where=np.isnan(given[:, : known - 1]))
        results = np.zeros((slots, len(own)))
        for step, matrix in reversed(list(enumerate(() if back is None else back))):
            given[step, carried] = results[:slots]
            results = matrix @ given[step, : known + slots]
            given[step, known + slots :], left = results[slots : slots + fresh], results[slots + fresh :]
            squares += float(np.vdot(left, left))
        results = np.zeros((slots, len(own)))
        for step in range(length):
            given[step, carried] = results[:slots]
            results = forth[step] @ given[step]
            means[first : first + block, step] = results[slots:].T
    return means.reshape(-1, outputs), squares
