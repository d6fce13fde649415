"""Renaming the labels of each draw to agree best with the draws before it.

A label is known by its **traits**, the continuous unknowns that it indexes, and by its **members**, the unknowns that
take it as their value. Only a bounded number of each is compared, so that matching costs little beside sampling.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.distributions.family import NEARLY_ONE, TINY
from ppl.errors import listing
from ppl.factors.graph import FactorGraph
from ppl.factors.symmetry import Symmetry, block_shape, exchangeable_labels
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.results.labels import kernels

_TRAITS_OF_A_NODE, _MEMBERS_OF_A_LABEL = 32, 32
# The first reference is fitted to at most this many draws, and it is refined until it has seen the second number.
_PILOT, _ENOUGH = 200, 1000
_ROUNDS = 8
# What a trait's spread over all labels counts for beside a label's own spread, in draws.
_POOLING = 0.5
_LARGEST_TRAIT = 1e50
_CELLS_AT_ONCE = 1 << 20


class Alignment:
    """For draws that have a row for each unknown element. `rows` says which are each node's."""

    def __init__(self, graph: FactorGraph, rows: Mapping[Array, slice]) -> None:
        found = exchangeable_labels(graph)
        self._aligners = [_Aligner(graph, rows, each, found[at + 1 :]) for at, each in enumerate(found)]
        self.note = aligned_note(graph)

    def apply(self, columns: Numbers) -> None:
        """In place. `columns` are doubles with shape (rows, chains, draws)."""
        for aligner in self._aligners:
            aligner.apply(columns)

    def snapshot(self) -> list[Any]:
        """What it has learned from the draws so far, as plain arrays."""
        return [aligner.snapshot() for aligner in self._aligners]

    def restore(self, snapshot: list[Any]) -> None:
        for aligner, own in zip(self._aligners, snapshot, strict=True):
            if own:
                aligner.restore(*own)


def aligned_note(graph: FactorGraph) -> str:
    """To follow the description of a run."""
    return "".join(f", labels aligned in {listing(map(str, each.nodes))}" for each in exchangeable_labels(graph))


def aligned_cases(graph: FactorGraph, cases: Batch, typical: Callable[[], Numbers]) -> Batch:
    """For weighted cases, most of which may be nothing like the posterior. `typical` picks some that are."""
    if not exchangeable_labels(graph):
        return cases
    unknown = {node.stored: graph.unknown(node.stored) for node in graph.latents}
    starts = np.cumsum([0, *(mask.sum() for mask in unknown.values())]).tolist()
    rows = {array: slice(start, stop) for array, start, stop in zip(unknown, starts, starts[1:])}
    columns = np.concatenate([cases.values[array][mask] for array, mask in unknown.items()], dtype=float)[:, None]
    alignment = Alignment(graph, rows)
    alignment.apply(columns.take(np.resize(typical(), _ENOUGH), axis=2))
    alignment.apply(columns)
    values = {array: cases.values[array].copy() for array in unknown}
    for array, mask in unknown.items():
        values[array][mask] = columns[rows[array], 0]
    return Batch(cases.store, cases.size, values)


class _Aligner:
    def __init__(
        self, graph: FactorGraph, rows: Mapping[Array, slice], symmetry: Symmetry, unaligned: Sequence[Symmetry]
    ) -> None:
        """What the `unaligned` symmetries still shuffle says nothing of these labels."""
        self.size = size = symmetry.size
        shuffled = {node for other in unaligned for node in other.axes}
        groups: list[Numbers] = []
        self._candidates: dict[Variable, Numbers] = {}
        for node, depths in symmetry.axes.items():
            unknown = graph.unknown(node.stored)
            numbers = np.where(unknown, rows[node.stored].start + unknown.cumsum() - 1, -1)
            numbers = numbers.reshape(block_shape(graph, node.axes))
            groups += [_known_rows(np.moveaxis(numbers, depth, -1)) for depth in depths]
            if node.is_continuous and node not in shuffled and node not in symmetry.chances:
                # Of a matrix between labels, only the diagonal belongs to one alone.
                diagonal = np.moveaxis(numbers, depths, range(len(depths)))[(np.arange(size),) * len(depths)]
                self._candidates[node] = _known_rows(np.moveaxis(diagonal, 0, -1))
        self._groups = np.concatenate(groups)
        self._valued, self._chances = _rows_of(rows, symmetry.valued), _rows_of(rows, symmetry.chances)
        members = _rows_of(
            rows, [node for node in symmetry.valued if node not in shuffled and node not in symmetry.axes]
        )
        self._members = members[_spread_out(members.size, _MEMBERS_OF_A_LABEL * size)]
        self._traits: dict[Variable, Numbers] = {}
        self._reference: _Reference | None = None

    def apply(self, columns: Numbers) -> None:
        reference = self._reference = self._reference or self._first_reference(columns)
        step = max(1, _CELLS_AT_ONCE // (1 + reference.sums.size + self._members.size))
        for first in range(0, columns.shape[2], step):
            parts = [columns[:, chain, first : first + step] for chain in range(columns.shape[1])]
            for part in parts:
                self._relabel(part, reference.match(*self._features(part)))
            for part in parts if reference.count < _ENOUGH else ():
                reference.add(*self._features(part[:, _spread_out(part.shape[1], _ENOUGH // len(parts) + 1)]))

    def snapshot(self) -> list[Any] | None:
        traits = {node.name: rows for node, rows in self._traits.items()}
        return [traits, vars(self._reference)] if self._reference else None

    def restore(self, traits: Mapping[str, Numbers], reference: Mapping[str, Any]) -> None:
        nodes = {node.name: node for node in self._candidates}
        self._traits = {nodes[name]: rows for name, rows in traits.items()}
        self._reference = _Reference.__new__(_Reference)
        vars(self._reference).update(reference)

    def _relabel(self, draws: Numbers, names: Numbers) -> None:
        place = draws.ctypes.data, draws.strides[0] // 8, draws.strides[1] // 8
        groups, valued, spare = self._groups, self._valued, np.empty(self.size)
        kernels.relabel(*place, len(names), self.size, names, groups, len(groups), valued, valued.size, spare)
        swapped = np.ix_(self._chances, np.flatnonzero(names[:, 0]))
        draws[swapped] = np.clip(1 - draws[swapped], TINY, NEARLY_ONE)

    def _features(self, draws: Numbers) -> tuple[Numbers, Numbers]:
        """From (rows, draws): the traits, (draws, labels, traits), and the members' labels, (draws, members)."""
        parts = [_on_even_scale(node, draws[rows]) for node, rows in self._traits.items()]
        traits = np.concatenate([np.zeros((0, self.size, draws.shape[1])), *parts])
        members = np.ascontiguousarray(draws[self._members].T, dtype=np.int64)
        return np.ascontiguousarray(traits.T), members

    def _first_reference(self, columns: Numbers) -> _Reference:
        """One draw, then the average of the draws as they match it, and so on; with its labels in canonical order."""
        pilot = columns[:, :, _spread_out(columns.shape[2], _PILOT // columns.shape[1] + 1)].reshape(len(columns), -1)
        # Locations come first, since the first trait sets the order.
        for node in sorted(self._candidates, key=lambda node: (node.support == "simplex", node.support != "real")):
            rows = self._candidates[node]
            spreads = _on_even_scale(node, pilot[:, _spread_out(pilot.shape[1], 8)][rows]).var(axis=1).mean(axis=1)
            spreads[:1] = np.inf
            self._traits[node] = rows[np.sort(np.argsort(-spreads, kind="stable")[:_TRAITS_OF_A_NODE])]
        traits, members = self._features(pilot)
        reference, names = _Reference(traits[-1:], members[-1:]), np.zeros(0, dtype=np.int64)
        for _ in range(_ROUNDS):
            before, names = names, reference.match(traits, members)
            if np.array_equal(before, names):
                break
            reference = _Reference(*_renamed(traits, members, names))
        has_location = any(node.support != "simplex" for node in self._traits)
        keys = reference.sums[:, 0] if has_location or not members.size else -reference.tallies.sum(axis=0)
        return _Reference(*_renamed(traits, members, keys.argsort(kind="stable").argsort()[names]))


class _Reference:
    """What each label is like in some aligned draws: independent normal traits, and its chance of each member."""

    def __init__(self, traits: Numbers, members: Numbers) -> None:
        self.count, self._origins = 0, traits.mean(axis=(0, 1))
        self.sums, self._squares = np.zeros(traits.shape[1:]), np.zeros(traits.shape[1:])
        self.tallies = np.zeros((members.shape[1], traits.shape[1]))
        self.add(traits, members)

    def add(self, traits: Numbers, members: Numbers) -> None:
        self.count += len(traits)
        self.sums += (traits - self._origins).sum(axis=0)
        self._squares += ((traits - self._origins) ** 2).sum(axis=0)
        cells = members + np.arange(members.shape[1]) * self.tallies.shape[1]
        self.tallies += np.bincount(cells.ravel(), minlength=self.tallies.size).reshape(self.tallies.shape)

    def match(self, traits: Numbers, members: Numbers) -> Numbers:
        """The name here of each label of each draw."""
        draws, size, width = traits.shape
        means = self.sums / self.count
        scatter = np.maximum(self._squares - self.sums * means, 0)
        variances = (scatter + _POOLING * self._squares.mean(axis=0) / self.count) / (self.count + _POOLING)
        weights, surprises = 0.5 / np.maximum(variances, _LARGEST_TRAIT**-2), -np.log(self.tallies + 1 / size)
        names, room = np.empty((draws, size), dtype=np.int64), (size + 1) * (size + 3)
        compared = traits, width, means + self._origins, weights, members, members.shape[1], surprises
        kernels.match(draws, size, *compared, names, np.empty(room), np.empty(room, dtype=np.int64))
        return names


def _renamed(traits: Numbers, members: Numbers, names: Numbers) -> tuple[Numbers, Numbers]:
    return np.take_along_axis(traits, names.argsort(axis=1)[:, :, None], 1), np.take_along_axis(names, members, 1)


def _on_even_scale(node: Variable, values: Numbers) -> Numbers:
    """One on which a trait's spread depends less on its size. Even a chain that has run away gives finite numbers."""
    with np.errstate(all="ignore"):
        values = (
            np.log(values) if node.support == "positive" else np.sqrt(values) if node.support == "simplex" else values
        )
    return np.asarray(np.fmin(np.fmax(values, -_LARGEST_TRAIT), _LARGEST_TRAIT))


def _known_rows(numbers: Numbers) -> Numbers:
    """As a table with a column for each label, without the elements that are not drawn."""
    table = numbers.reshape(-1, numbers.shape[-1])
    return np.asarray(table[table[:, 0] >= 0])


def _rows_of(rows: Mapping[Array, slice], nodes: Sequence[Variable]) -> Numbers:
    runs = (np.arange(rows[node.stored].start, rows[node.stored].stop) for node in nodes)
    return np.concatenate([np.zeros(0, dtype=np.int64), *runs])


def _spread_out(count: int, most: int) -> Numbers:
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)
