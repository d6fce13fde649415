"""Running the kernels on a forest's tables."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.backends.chains.forest import Forest, Seat, find_forest
from ppl.backends.chains.kernels import forests as kernels
from ppl.backends.chains.kernels.forests import LOGS, MAXIMA, SCALED, Variant
from ppl.backends.finite import impossible
from ppl.backends.protocol import Maximum
from ppl.compiler.program import Variable
from ppl.errors import Intractable
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import Tables, factor_layouts, factor_tables
from ppl.ir.operations import Numbers
from ppl.results.exact import USE_A_SAMPLER, ExactAnswer, with_unknowns

_WIDEST_UNROLLED = 8
# Rescaling loses nothing that matters if every tie lets any value follow any other with at least this log weight.
_MIXES = np.log(1e-30)
_FAINTEST = np.log(1e-60)
_MOST_WORK = 2e9


class Pairs(NamedTuple):
    """Log tables, each at most 0, and the one for each node's tie to its parent. `shift` is what was taken out."""

    logs: Numbers
    links: Numbers
    shift: float
    # The least entry that is not padding, and the least that is not impossible.
    least: float
    least_possible: float


class Unary(NamedTuple):
    """Log tables over one node, each at most 0; what was taken out of each; and the one for each node."""

    seat: Seat
    logs: Numbers
    shifts: Numbers
    which: Numbers


def _all_tables(graph: FactorGraph, *ranks: int) -> list[tuple[int, Tables]]:
    """Those over any of these numbers of unknowns, each with the number of its layout."""
    found, number = [], 0
    for factor in graph.factors:
        layouts = factor_layouts(graph, factor)
        wanted = [at for at, layout in enumerate(layouts) if len(layout.shape) in ranks]
        if wanted:
            tables = factor_tables(graph, factor)
            found += [(number + at, tables[at]) for at in wanted]
        number += len(layouts)
    return found


def _lowered(logs: Numbers) -> tuple[Numbers, Numbers]:
    """Each table less its greatest entry, and those entries."""
    rows = logs.reshape(len(logs), -1)
    shifts = np.maximum.reduce(list(rows.T)) if rows.shape[1] <= 8 else rows.max(axis=1)
    shifts = np.where(shifts > -np.inf, shifts, 0.0)
    return (rows - shifts[:, None]).reshape(logs.shape), shifts


def _padded(logs: Numbers, width: int) -> Numbers:
    if set(logs.shape[1:]) == {width}:
        return logs
    return np.pad(logs, [(0, 0), *((0, width - size) for size in logs.shape[1:])], constant_values=-np.inf)


def _least_possible(logs: Numbers) -> float:
    return float(logs.min(initial=0, where=logs > -np.inf))


def _pairs(graph: FactorGraph) -> Pairs:
    forest = find_forest(graph)
    assert isinstance(forest, Forest)
    k, shift, least = forest.width, 0.0, 0.0
    parts, placed, done = [np.zeros((1, k, k))], [], 1
    for number, tables in _all_tables(graph, 2):
        logs, shifts = _lowered(tables.values)
        shift, least = shift + shifts[tables.which].sum(), min(least, logs.min())
        seat = forest.seats[number]
        for is_turned in (False, True):
            if (rows := seat.is_turned == is_turned).any():
                parts.append(_padded(logs.transpose(0, 2, 1) if is_turned else logs, k))
                placed.append((seat.nodes[rows], done + tables.which[rows]))
                done += len(logs)
    logs, links = np.concatenate(parts), np.zeros(forest.elements.size, dtype=np.int64)
    if forest.most_pairs <= 1:
        for nodes, which in placed:
            links[nodes] = which
        return Pairs(logs, links, shift, least, _least_possible(logs))
    summed = np.zeros((links.size + 1, k, k))
    for nodes, which in placed:
        links[nodes] = nodes + 1
        np.add.at(summed, nodes + 1, logs[which])
    summed, shifts = _lowered(summed)
    return Pairs(summed, links, shift + shifts.sum(), least * forest.most_pairs, _least_possible(summed))


class Passes:
    def __init__(self, graph: FactorGraph, forest: Forest) -> None:
        self.graph, self.forest, self.k = graph, forest, forest.width
        self.pairs = graph.remember("pairs", lambda: _pairs(graph))
        self.constant, unary = 0.0, []
        for at, (logs, which) in _all_tables(graph, 0, 1):
            if logs.ndim == 1:
                self.constant += float(logs[which].sum())
            else:
                unary.append(Unary(forest.seats[at], *_lowered(logs), which))
        self.unary = sorted(unary, key=lambda tables: not tables.seat.is_whole)

    def _variant(self, mode: int) -> Variant:
        """Logs are for rare trouble, so they get one kernel for all."""
        if mode == LOGS:
            return Variant(mode, 0, False)
        return Variant(mode, self.k if self.k <= _WIDEST_UNROLLED else 0, self.forest.is_plain)

    def _structure(self, mode: int) -> tuple[object, ...]:
        forest, pairs = self.forest, np.exp(self.pairs.logs) if mode == SCALED else self.pairs.logs
        return self.k, forest.order, forest.order.size, forest.parent, pairs, self.pairs.links

    def _own_beliefs(self, mode: int) -> tuple[Numbers, float]:
        """The product of each node's own tables, and the log of what was taken out of them."""
        forest, is_scaled, total = self.forest, mode == SCALED, 0.0
        beliefs, is_first = np.empty((forest.order.size, self.k)), bool(self.unary) and self.unary[0].seat.is_whole
        if not is_first:
            beliefs[:] = is_scaled
            if forest.fewest_values < self.k:
                beliefs[np.arange(self.k) >= forest.sizes[:, None]] = 0 if is_scaled else -np.inf
        gather = kernels.gather_kernel(self._variant(SCALED if is_scaled else MAXIMA)._replace(is_plain=False))
        for seat, logs, shifts, which in self.unary:
            tables = np.exp(_padded(logs, self.k)) if is_scaled else _padded(logs, self.k)
            total += gather(beliefs, self.k, seat.nodes, seat.nodes.size, tables, which, shifts, is_first)
            is_first = False
        return beliefs, total

    def collect(self, mode: int, clamped: dict[int, int] | None = None) -> tuple[Numbers, float]:
        """The beliefs after messages have reached the roots, and the log total."""
        is_strict = bool(self.pairs.least < _MIXES) or self.forest.most_children > 1
        if mode == SCALED and is_strict:
            faintest = (_least_possible(tables.logs) * self.forest.most_unary for tables in self.unary)
            if min([self.pairs.least_possible, *faintest]) < _FAINTEST:
                return np.zeros(0), np.nan
        beliefs, total = self._own_beliefs(mode)
        for node, value in (clamped or {}).items():
            beliefs[node, np.arange(self.k) != value] = 0 if mode == SCALED else -np.inf
        collect = kernels.collect_kernel(self._variant(mode))
        total += collect(beliefs, *self._structure(mode), np.empty(2 * self.k), is_strict)
        return beliefs, total + self.constant + self.pairs.shift

    def total(self, clamped: dict[int, int] | None = None) -> tuple[Numbers, float, int]:
        """As `collect`, in log space if rescaling would not be safe; and the mode that served."""
        beliefs, total = self.collect(SCALED, clamped)
        return (*self.collect(LOGS, clamped), LOGS) if np.isnan(total) else (beliefs, total, SCALED)

    def spread(self, beliefs: Numbers, mode: int) -> Numbers:
        kernels.spread_kernel(self._variant(mode))(beliefs, *self._structure(mode), np.empty(2 * self.k))
        return beliefs

    def maximum(self, wanted: list[Variable]) -> Maximum:
        beliefs, total = self.collect(MAXIMA)
        if total == -np.inf:
            raise impossible(self.graph)
        best = np.empty(len(beliefs), dtype=np.int64)
        kernels.trace_kernel(self._variant(MAXIMA))(beliefs, *self._structure(MAXIMA), best)
        return Maximum(self.graph, with_unknowns(self.graph, best, wanted), float(total))


class Smoothed(ExactAnswer):
    def __init__(self, passes: Passes) -> None:
        self._passes, self._forest = passes, passes.forest
        self._beliefs, total, self._mode = passes.total()
        if total == -np.inf:
            raise impossible(passes.graph)
        super().__init__(passes.graph, float(total))

    @cached_property
    def _marginals(self) -> Numbers:
        return self._passes.spread(self._beliefs, self._mode)

    def marginals(self, node: Variable, size: int) -> Numbers:
        first = int(self._forest.elements.searchsorted(self.graph.offsets[node.stored]))
        return self._marginals[first : first + np.count_nonzero(self.graph.unknown(node.stored)), :size]

    @cached_property
    def _collected(self) -> Numbers:
        return self._passes.collect(LOGS)[0]

    def _given_parent(self, nodes: Numbers) -> Numbers:
        """With shape (nodes, the parent's value, the node's value)."""
        pairs = self._passes.pairs
        weights = np.exp(
            _lowered(
                (pairs.logs[pairs.links[nodes]] + self._collected[nodes, None, :]).reshape(-1, self._forest.width)
            )[0]
        )
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        return np.reshape(weights, (nodes.size, self._forest.width, -1))

    def joints(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
        nodes, parent = self._forest.elements.searchsorted(scope), self._forest.parent
        if len(shape) == 1:
            return self._marginals[nodes[:, 0], : shape[0]]
        result, left = np.zeros((len(nodes), *shape)), np.ones(len(nodes), dtype=bool)
        for child in (0, 1) if len(shape) == 2 else ():
            if (rows := parent[nodes[:, child]] == nodes[:, 1 - child]).any():
                both = self._marginals[nodes[rows, 1 - child], :, None] * self._given_parent(nodes[rows, child])
                result[rows], left[rows] = (
                    (both if child else both.transpose(0, 2, 1))[:, : shape[0], : shape[1]],
                    False,
                )
        if left.sum() * np.prod(shape[:-1], dtype=float) * (parent.size * self._forest.width**2 + 1e4) > _MOST_WORK:
            message = f"the joint distribution of {len(shape)} steps would need too many passes along the chain"
            raise Intractable(message, help=USE_A_SAMPLER)
        for row in np.flatnonzero(left):
            for case in np.ndindex(*shape[:-1]):
                beliefs, total, mode = self._passes.total(dict(zip(nodes[row], case)))
                if total > -np.inf:
                    last = self._passes.spread(beliefs, mode)[nodes[row, -1], : shape[-1]]
                    result[(row, *case)] = np.exp(total - (self.log_evidence or 0)) * last
        return result

    def draw_unknowns(self, size: int, rng: np.random.Generator) -> Numbers:
        drawn = np.zeros((self._forest.order.size, size), dtype=np.int64)
        for node in self._forest.order[::-1]:
            above = self._forest.parent[node]
            chances = self._marginals[[node]] if above < 0 else self._given_parent(np.array([node]))[0, drawn[above]]
            running = chances.cumsum(axis=1)
            drawn[node] = (running <= rng.random((size, 1)) * running[:, -1:]).sum(axis=1)
        return drawn
