"""Arrays that are made from others, and the order in which self-referring ones are filled."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ppl.data.store import Store
from ppl.errors import ModelError
from ppl.ir.arrays import Array, Defined, MatrixFunction
from ppl.ir.evaluate import Indices, Points, gather, row_numbers
from ppl.ir.matrices import apply_to_matrices
from ppl.ir.operations import Numbers
from ppl.ir.order import components, depths, find_cycle
from ppl.ir.reads import reads_of, spans_before, spans_of
from ppl.ir.sums import difference, tidied
from ppl.ir.terms import Term, index

DRAW = index("draw")
Stage = tuple[Array, Numbers]


def piece_starts(store: Store, array: Array) -> Numbers:
    """Where each piece of `array` starts, and where the last one ends. A piece is an element, a row or a matrix."""
    spanned = len(array.axes) - len(store.program.recipe(array)[0])
    if spanned == 0:
        return np.arange(store.count(array.axes) + 1)
    return store.row_starts(array.axes)[:: max(1, store.shape(array.axes[-1:])[0]) if spanned == 2 else 1]


def any_in_piece(store: Store, array: Array, mask: Numbers) -> Numbers:
    """A mask over elements as one over pieces."""
    if len(array.axes) == len(store.program.recipe(array)[0]):
        return mask
    return np.diff(np.append(0, mask.cumsum())[piece_starts(store, array)]) > 0


def piece_of(store: Store, array: Array, addresses: Numbers) -> Numbers:
    if len(array.axes) == len(store.program.recipe(array)[0]):
        return addresses
    return piece_starts(store, array).searchsorted(addresses, side="right") - 1


def dependencies(store: Store, group: list[Array]) -> tuple[Numbers, Numbers, Numbers]:
    """With the group's pieces numbered in one run: where each array's start, then each child beside a parent."""
    recipes = [store.program.recipe(array) for array in group]
    starts = np.cumsum([0, *(store.count(axes) for axes, _ in recipes)])
    children, parents = [np.zeros(0, dtype=np.int64)], [np.zeros(0, dtype=np.int64)]
    for start, (axes, term) in zip(starts, recipes):
        points = store.instances(axes)
        for read in reads_of(term, group.__contains__):
            pieces, addresses = spans_before(group, read, points, store.bounds, store.count(read.array.axes)).pairs()
            children.append(start + pieces)
            parents.append(starts[group.index(read.array)] + piece_of(store, read.array, addresses))
    return starts, np.concatenate(children), np.concatenate(parents)


def _runs_forward(store: Store, group: list[Array]) -> bool:
    """Whether each piece reads only earlier pieces, or that of its own number in an earlier array of the group."""
    for own, array in enumerate(group):
        axes, term = store.program.recipe(array)
        for read in reads_of(term, group.__contains__):
            other, is_whole = group.index(read.array), len(read.array.axes) == len(store.program.recipe(read.array)[0])
            if is_whole and read.array.axes == axes:
                # A fixed lag needs no look at the data, since the checks have shown that it stays in range.
                ahead = difference(tidied(read.address), tidied(read.array.address))
                if ahead.op == "const" and ahead.value < (other < own):
                    continue
            size = store.count(read.array.axes)
            starts = None if is_whole else piece_starts(store, read.array)
            for points in store.runs(axes):
                spans = spans_of(read, points, store.bounds, size)
                latest = spans.last if starts is None else starts.searchsorted(spans.last, side="right") - 1
                if not (np.less_equal if other < own else np.less)(latest, spans.instances).all():
                    return False
    return True


def refuse_cycles(store: Store, group: list[Array]) -> None:
    def work() -> None:
        if _runs_forward(store, group):
            return
        _, children, parents = dependencies(store, group)
        if not np.all(parents < children):
            stages(store, group)

    if store.program.is_recursive(group):
        store.remember(group[0].memo, "acyclic", work)


def stages(store: Store, group: list[Array]) -> list[Stage]:
    """Pieces of the group's arrays, in runs that need only earlier runs."""
    if not store.program.is_recursive(group):
        return [(group[0], np.arange(store.count(store.program.recipe(group[0])[0])))]

    def work() -> list[Stage]:
        starts, children, parents = dependencies(store, group)
        depth = depths(int(starts[-1]), children, parents)
        if np.any(depth < 0):
            raise _cycle(store, group, starts, children[depth[parents] < 0], parents[depth[parents] < 0])
        owner = row_numbers(starts)
        order = np.argsort(depth * len(group) + owner, kind="stable")
        cuts = np.flatnonzero(np.diff((depth * len(group) + owner)[order], prepend=-1, append=-1))
        return [(group[owner[order[a]]], order[a:b] - starts[owner[order[a]]]) for a, b in pairwise(cuts)]

    return store.remember(group[0].memo, ("stages", *group), work)


def _cycle(store: Store, group: list[Array], starts: Numbers, children: Numbers, parents: Numbers) -> ModelError:
    parent = dict(zip(children.tolist(), parents.tolist()))
    cycle = find_cycle([min(parent)], lambda piece: [parent[piece]]) or []

    def name(piece: int) -> str:
        at = int(starts.searchsorted(piece, side="right")) - 1
        return store.element_name(group[at].name, store.program.recipe(group[at])[0], piece - starts[at])

    path = [name(piece) for piece in reversed(cycle if len(cycle) < 10 else [*cycle[:4], *cycle[-4:]])]
    path[4:4] = ["..."] * (len(cycle) >= 10)
    array = group[int(starts.searchsorted(cycle[0], side="right")) - 1]
    return ModelError(f"`{path[0]}` depends on itself: {' -> '.join(path)}", array.span)


class Batch:
    """Several draws of some arrays, each with shape (elements, draws); the rest come from the store.

    Derived arrays are worked out for every draw when first read.
    """

    def __init__(self, store: Store, size: int, values: dict[Array, Numbers] | None = None) -> None:
        self.store, self.size, self.values = store, size, values or {}

    def read(self, load: Term, address: Numbers, indices: Indices) -> Numbers:
        array = load.value
        if array not in self.values:
            if not (array.is_random and array.is_derived):
                return self.store.read(load, address, indices)
            self.derive(array)
        return gather(self.values[array].reshape(-1), address * self.size + indices[DRAW])

    def table(self, term: Term, points: Points) -> Numbers:
        """`term` at flat `points` under every draw, with shape (points, draws)."""
        parts, draws = [], np.arange(self.size)
        for chunk in points.chunks(self.size):
            indices = {over: values[:, None] for over, values in chunk.indices.items()}
            parts.append(Points(self.read, {**indices, DRAW: draws}, (len(chunk), self.size)).full(term))
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros((0, self.size), dtype=bool), *parts])

    def derive(self, array: Array) -> Numbers:
        if array not in self.values:
            group = components_of(array, self.store.program.parents_of)
            self.values.update(
                {member: np.full((self.store.count(member.axes), self.size), np.nan) for member in group}
            )
            points = {member: self.store.instances(member.axes) for member in group}
            for member, pieces in stages(self.store, group):
                self.fill(member, points[member], pieces)
        return self.values[array]

    def fill(self, array: Array, elements: Points, pieces: Numbers) -> None:
        source, values = array.source, self.values[array]
        if isinstance(source, Defined):
            values[pieces] = self.table(source.term, elements.select(pieces))
        elif isinstance(source, MatrixFunction):
            order = self.store.shape(array.axes[-1:])[0]
            cells = (pieces[:, None] * order**2 + np.arange(order**2)).ravel()
            operand = self.table(source.operand.element, elements.select(cells)).astype(np.float64)
            values[cells] = apply_to_matrices(source.function, operand.T, order).T


def components_of(array: Array, parents_of: Callable[[Array], list[Array]]) -> list[Array]:
    """The derived arrays that `array` is defined together with, in a fixed order."""
    group = components([array], lambda other: [parent for parent in parents_of(other) if parent.is_derived])[-1]
    return sorted(group, key=lambda member: member.serial)


def derive_fixed(store: Store, array: Array) -> Numbers:
    """A derived array that depends on no node."""
    return Batch(store, 1).derive(array)[:, 0]
