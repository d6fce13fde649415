"""Chains that lie in different modes: whether each has settled, and how far they found the same labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.distributions.family import NEARLY_ONE, TINY
from ppl.factors.graph import FactorGraph
from ppl.factors.symmetry import Symmetry, block_shape
from ppl.ir.arrays import Array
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


def climbs_steadily(values: Numbers) -> Numbers:
    """For each row, whether its mean step is four standard errors from none, which a random walk's hardly ever is."""
    if values.shape[1] < _FEWEST_POINTS:
        return np.zeros(len(values), dtype=bool)
    steps = np.diff(values)
    return np.asarray(np.abs(steps.sum(axis=1)) > 4 * steps.std(axis=1) * np.sqrt(steps.shape[1]))


class Matches(NamedTuple):
    """(chain, label): which label of each chain is like each of the `reported` chain's, and their cosine."""

    labels: Numbers
    cosines: Numbers
    reported: int

    @staticmethod
    def of(counts: Sequence[Numbers], reported: int) -> Matches:
        """Each chain has a row of counts for each label. Rows are paired off for the greatest sum of cosines."""
        size = len(counts[reported])
        found = Matches(np.tile(np.arange(size), (len(counts), 1)), np.ones((len(counts), size)), reported)
        others, matches = [at for at in range(len(counts)) if at != reported], np.empty(size + 1, dtype=np.int64)
        mine = _directions(counts[reported]).T if others else np.zeros(0)
        for at in others:
            cosines = (_directions(counts[at]) @ mine).astype(np.float64)
            kernels.assign(-cosines, size, matches, np.empty(3 * size + 3), np.empty(2 * size + 2, dtype=np.int64))
            found.labels[at], found.cosines[at] = matches[:size], cosines[matches[:size], np.arange(size)]
        return found

    @property
    def stability(self) -> Numbers:
        others = np.delete(self.cosines, self.reported, axis=0)
        return np.minimum(others.mean(axis=0), 1) if len(others) else np.full(others.shape[1], np.nan)


def _directions(counts: Numbers) -> Numbers:
    return np.asarray(counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1), dtype=np.float32)


def rename(graph: FactorGraph, symmetry: Symmetry, draw: dict[Array, Numbers], order: Numbers) -> None:
    """Label `order[k]` becomes `k`, in those nodes that the draw has."""
    for node in (node for node in symmetry.nodes if node.stored in draw):
        values = draw[node.stored].reshape(block_shape(graph, node.axes))
        for depth in symmetry.axes.get(node, ()):
            values = values.take(order, axis=depth)
        if node in symmetry.valued:
            values = order.argsort().astype(values.dtype)[values]
        if node in symmetry.chances and order[0]:
            values = np.clip(1 - values, TINY, NEARLY_ONE)
        draw[node.stored] = values.ravel()
