"""Chains that lie in different modes: whether each has settled, and how far they found the same labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.ir.operations import Numbers
from ppl.results.labels import kernels

_FEWEST_POINTS = 8


@dataclass(frozen=True)
class Modes:
    """The posterior is that of the chain `reported`.

    `log_joint` has shape (chain, point), and is the collapsed log joint after each number of `sweeps`. `stability` has,
    for each label of a node, its mean cosine with its match in each other chain: 1 if they all found it, and NaN if
    there is no other.
    """

    reported: int
    sweeps: Numbers
    log_joint: Numbers
    stability: Mapping[str, Numbers]

    @property
    def note(self) -> str:
        """To follow the description of a run."""
        for name, values in list(self.stability.items())[: int(len(self.log_joint) > 1)]:
            return f"; the stability of `{name}` across chains is {values.mean():.2f} (least {values.min():.2f})"
        return ""


def drift_of(values: Numbers) -> tuple[Numbers, Numbers]:
    """For each row: the mean of its second half less that of its first, and how much of that chance could explain."""
    if values.shape[1] < _FEWEST_POINTS:
        return np.full(len(values), np.nan), np.zeros(len(values))
    first, second = np.array_split(values, 2, axis=1)
    # Each half may be worth only a draw or two. A steady climb moves by 3.5 of these.
    return second.mean(axis=1) - first.mean(axis=1), 2 * np.minimum(first.std(axis=1), second.std(axis=1))


def stability_of(own: Numbers, others: Sequence[Numbers]) -> Numbers:
    """Each has a row of counts for each label. Rows are paired off so that their cosines have the greatest sum."""
    size = len(own)
    if not others:
        return np.full(size, np.nan)

    def directions(counts: Numbers) -> Numbers:
        return np.asarray(counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1), dtype=np.float32)

    total, mine, matches = np.zeros(size), directions(own), np.empty(size + 1, dtype=np.int64)
    for other in others:
        cosines = (directions(other) @ mine.T).astype(np.float64)
        kernels.assign(-cosines, size, matches, np.empty(3 * size + 3), np.empty(2 * size + 2, dtype=np.int64))
        total += cosines[matches[:size], np.arange(size)]
    return np.minimum(total / len(others), 1)
