"""Labels that nothing in a model or its data tells apart, such as the components of a mixture.

The symmetry is proved from the terms, since trying values could miss a rare case. A **slot** is an index, an axis of a
random array, or the values of one. Slots that meet in a subscript or an equality must be permuted together, and any
other use of one, such as arithmetic or a literal subscript, pins them all. A probability is a slot of
two labels as long as it is used only where its complement is too.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ppl.compiler.program import Variable
from ppl.factors.barren import without_barren
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, Axis, Defined, MatrixFunction
from ppl.ir.operations import REDUCTIONS, Numbers
from ppl.ir.terms import ONE, ZERO, Term, const, subterms

# Matching labels takes time that grows with the cube of their number.
MOST_LABELS = 256
_PINNED, _VALUES = "pinned", "values"


class Symmetry(NamedTuple):
    """Permuting `size` labels along these `axes` of nodes, and in the values of the `valued`, changes no density.

    Swapping two also turns each of the `chances` into its complement.
    """

    size: int
    axes: dict[Variable, list[int]]
    valued: list[Variable]
    chances: list[Variable]

    @property
    def nodes(self) -> list[Variable]:
        return list(dict.fromkeys([*self.axes, *self.chances, *self.valued]))


def exchangeable_labels(graph: FactorGraph, is_pruned: bool = False) -> list[Symmetry]:
    """Those that have continuous unknowns of their own, and that the evidence picks among.

    Any other symmetric posterior, such as that of a finite model or of independent effects, is meant as it stands.
    A graph that `is_pruned` is spared the search for barren nodes.
    """

    def work() -> list[Symmetry]:
        if all(factor.owner for factor in graph.factors) and not any(node.domain for node in graph.latents):
            return []
        return _Slots(graph).symmetries(is_pruned)

    if not any(node.axes and node.is_continuous for node in graph.program.nodes):
        return []
    return graph.remember(("exchangeable labels", is_pruned), work)


def block_shape(graph: FactorGraph, axes: Sequence[Axis]) -> tuple[int, ...]:
    """A size for each axis. Those up to the last ragged one are laid flat along it."""
    ragged = max((depth + 1 for depth, axis in enumerate(axes) if axis.is_ragged), default=0)
    flat = (1,) * (ragged - 1) + (graph.store.count(tuple(axes[:ragged])),) if ragged else ()
    return (*flat, *graph.store.shape(axes[ragged:]))


def _is_invariant(values: Numbers, depths: Sequence[int]) -> bool:
    """Under a swap and a rotation of these axes together, which generate every permutation."""
    size = values.shape[depths[0]]
    for order in ([1, 0, *range(2, size)], np.roll(np.arange(size), 1)):
        moved = values
        for depth in depths:
            moved = moved.take(order, axis=depth)
        if not _are_equal(moved, values):
            return False
    return True


def _are_equal(first: Numbers, second: Numbers) -> bool:
    """But for the rounding of sums that were taken in different orders."""
    return bool(np.allclose(first, second, rtol=1e-15, atol=0, equal_nan=True))


def _split(address: Term, size: Term) -> tuple[Term, Term]:
    """Undoes `row * size + position`, as it may have been simplified."""
    for start, position in ((address, ZERO), *([address.args] if address.op == "add" else [])):
        if start is size:
            return ONE, position
        if start.op == "mul" and start.args[1] is size:
            return start.args[0], position
        if start.op == size.op == "const" and size.value and not start.value % size.value:
            return const(start.value // size.value), position
    return (address, ZERO) if size is ONE else (ZERO, address)


def _shifted(term: Term) -> tuple[Term, float]:
    """A term without its casts and the constants added to it, and their sum."""
    if term.op in ("int", "real") and (term.op == "real" or term.args[0].kind != "real"):
        return _shifted(term.args[0])
    for at in (1, 0) if term.op == "add" else (1,) if term.op == "sub" else ():
        if term.args[at].op == "const":
            inner, shift = _shifted(term.args[1 - at])
            return inner, shift + term.args[at].value * (1 if term.op == "add" else -1)
    return term, 0


def _chance_in(first: Term, second: Term) -> Term | None:
    """The element `p` of a node, if these are log(p) and log(1 - p)."""
    if {first.op, second.op} != {"log", "log1m"} or (chance := first.args[0]) is not second.args[0]:
        return None
    is_node = chance.op == "load" and chance.value.is_random and not chance.value.is_derived
    return chance if is_node and chance.kind == "real" and tuple(chance.value.bounds) == (0, 1) else None


class _Slots:
    def __init__(self, graph: FactorGraph) -> None:
        self.graph, self.store = graph, graph.store
        self._parents: dict[Hashable, Hashable] = {}
        self._sizes: list[tuple[Hashable, Term]] = []
        # Each read of an input: its values, and the slot that subscripts each of their axes.
        self._inputs: list[tuple[Numbers, list[Hashable]]] = []
        self._seen: set[Term | Array] = set()
        self._mixed: list[Hashable] = []
        for node in graph.program.nodes:
            self._declare(node.stored)
            if node.rank == 2:
                self._join((node.stored, len(node.axes) - 1), (node.stored, len(node.axes) - 2))
        for factor in graph.factors:
            if (inactive := graph.inactive(factor)) is not None and inactive.all():
                continue
            for depth, axis in enumerate(factor.axes):
                self._loop(axis.over, axis.size)
                if factor.owner:
                    self._join(axis.over, (factor.owner.stored, depth))
            self._use(factor.term)
            if not factor.owner:
                # A mixture that was summed by hand, whose weighted densities are added in log space.
                sums = (part for part in subterms(factor.term) if part.op == "sum")
                self._mixed += [part.value for part in sums if part.args[1].op == "exp"]

    def _root(self, slot: Hashable) -> Hashable:
        while (parent := self._parents.get(slot, slot)) != slot:
            self._parents[slot], slot = self._parents.get(parent, parent), parent
        return slot

    def _join(self, first: Hashable, second: Hashable) -> None:
        self._parents[self._root(first)] = self._root(second)

    def _loop(self, slot: Hashable, size: Term) -> None:
        self._use(size)
        if size.indices or size.is_random:
            self._join(slot, _PINNED)
        else:
            self._sizes.append((slot, size))

    def _declare(self, array: Array) -> None:
        if array in self._seen:
            return
        self._seen.add(array)
        for depth, axis in enumerate(array.axes):
            self._loop((array, depth), axis.size)
            if any(later.is_ragged for later in array.axes[depth:]):
                self._join((array, depth), _PINNED)
        if array.domain:
            self._loop((array, _VALUES), array.domain.size)
        if isinstance(array.source, Defined):
            for depth, axis in enumerate(array.axes):
                self._join((array, depth), axis.over)
            self._join((array, _VALUES), self._slot(array.source.term) if array.domain else _PINNED)
            if not array.domain:
                self._use(array.source.term)
        elif isinstance(array.source, MatrixFunction):
            operand, rows = array.source.operand, len(array.axes) - 2
            self._declare(operand)
            for depth in range(len(array.axes)):
                self._join((operand, depth), (array, depth if depth < rows else rows + 1))
            self._join((array, rows), _PINNED)
            if array.source.function != "stationary":
                self._join((array, rows + 1), _PINNED)

    def _slot(self, term: Term) -> Hashable:
        """The slot whose value `term` is. If it is anything else, then whatever it uses is pinned."""
        inner, shift = _shifted(term)
        if not shift:
            if inner.op == "index":
                return inner
            if inner.op == "load" and inner.value.is_random and inner.value.domain:
                self._read(inner)
                return inner.value, _VALUES
            if inner.op == "within":
                self._loop(slot := self._slot(inner.args[0]), inner.args[1])
                return slot
            if inner.op == "if":
                self._use(inner.args[0])
                self._join(slot := self._slot(inner.args[1]), self._slot(inner.args[2]))
                return slot
        self._use(inner)
        return _PINNED

    def _use(self, term: Term) -> None:
        """`term` is used as a number."""
        if term in self._seen:
            return
        self._seen.add(term)
        if term.op == "index":
            self._join(term, _PINNED)
        elif term.op == "load":
            self._read(term)
            self._join((term.value, _VALUES), _PINNED)
        elif term.op in REDUCTIONS:
            self._loop(term.value, term.args[0])
            self._use(term.args[1])
        elif term.op == "eq" and (left := _shifted(term.args[0]))[1] == (right := _shifted(term.args[1]))[1]:
            self._join(self._slot(left[0]), self._slot(right[0]))
        elif not self._uses_both_sides(term):
            for arg in term.args:
                self._use(arg)

    def _uses_both_sides(self, term: Term) -> bool:
        """Whether it is the density of a choice of two, or has equal powers of a chance and its complement."""
        if term.op == "if" and (chance := _chance_in(*term.args[1:])) is not None:
            self._join(self._slot(term.args[0]), (chance.value, _VALUES))
        elif term.op == "add":
            first, second = term.args
            is_weighed = first.op == second.op and first.op in ("mul", "weigh") and first.args[0] is second.args[0]
            if (chance := _chance_in(*((first.args[1], second.args[1]) if is_weighed else term.args))) is None:
                return False
            self._use(first.args[0] if is_weighed else ONE)
        else:
            return False
        self._loop((chance.value, _VALUES), const(2))
        self._read(chance)
        return True

    def _read(self, load: Term) -> None:
        array, address = load.value, load.args[0]
        if array.is_random:
            self._declare(array)
            for depth, slot in enumerate(self._subscripts(address, [axis.size for axis in array.axes])):
                self._join((array, depth), slot)
            return
        if not (address.indices or address.is_random):
            return
        values = self.store.values(array)
        if _are_equal(values, values[:1]):
            return
        sizes = [axis.size for axis in array.axes] or _table_sizes(address, values.size)
        shape = block_shape(self.graph, array.axes) if array.axes else tuple(size.value for size in sizes)
        slots = self._subscripts(address, sizes)
        for slot, size in zip(slots, sizes):
            self._loop(slot, size)
        self._inputs.append((values.reshape(shape), slots))

    def _subscripts(self, address: Term, sizes: Sequence[Term]) -> list[Hashable]:
        if not sizes or sizes[-1].indices:
            self._use(address)
            return [_PINNED] * len(sizes)
        row, position = _split(address, sizes[-1]) if len(sizes) > 1 else (ZERO, address)
        return [*self._subscripts(row, sizes[:-1]), self._slot(position)]

    def symmetries(self, is_pruned: bool) -> list[Symmetry]:
        for values, slots in self._inputs:
            self._join_coupled(values, slots)
        informed = (self.graph if is_pruned else without_barren(self.graph)).latents
        picked = [*((node.stored, _VALUES) for node in informed if node.domain), *self._mixed]
        roots = [root for root in dict.fromkeys(map(self._root, picked)) if root != self._root(_PINNED)]
        found = (symmetry for symmetry in map(self._symmetry, roots) if symmetry)
        return [each for each in found if any(node.is_continuous and node in informed for node in each.axes)]

    def _join_coupled(self, values: Numbers, slots: list[Hashable]) -> None:
        """The axes of an input such as the identity matrix can be permuted together, though not alone."""
        free = [depth for depth, slot in enumerate(slots) if self._root(slot) != self._root(_PINNED)]
        for first, second in combinations(free, 2):
            is_square = 2 <= values.shape[first] == values.shape[second] <= MOST_LABELS
            if is_square and _is_invariant(values, [first, second]) and not _is_invariant(values, [first]):
                self._join(slots[first], slots[second])

    def _symmetry(self, root: Hashable) -> Symmetry | None:
        """None if the data tells the labels apart."""
        graph, store = self.graph, self.store
        sizes = {int(store.origin()(size).item()) for slot, size in self._sizes if self._root(slot) == root}
        if len(sizes) != 1 or not 2 <= min(sizes) <= MOST_LABELS:
            return None
        for values, slots in self._inputs:
            depths = [depth for depth, slot in enumerate(slots) if self._root(slot) == root]
            if depths and not _is_invariant(values, depths):
                return None
        found = Symmetry(min(sizes), {}, [], [])
        for node in graph.program.nodes:
            array, is_latent = node.stored, graph.unknown(node.stored).any()
            if self._root((array, _VALUES)) == root:
                if not store.hidden(array).all():
                    return None
                (found.valued if node.domain else found.chances).extend([node] if is_latent else [])
            if depths := [depth for depth in range(len(node.axes)) if self._root((array, depth)) == root]:
                shape = block_shape(graph, node.axes)
                masks = (mask.reshape(shape) for mask in (graph.unknown(array), store.forced(array)))
                if not all(_is_invariant(mask, [depth]) for mask in masks for depth in depths):
                    return None
                if not _is_invariant(store.values(array).reshape(shape), depths):
                    return None
                found.axes.update({node: depths} if is_latent else {})
        return found


def _table_sizes(address: Term, count: int) -> list[Term]:
    """An array literal has no axes of its own, but the address that reads it shows them."""
    if address.op == "add" and address.args[0].op == "mul":
        row, size = address.args[0].args
        if size.op == "const" and size.value > 0 and not count % size.value:
            return [*_table_sizes(row, count // size.value), size]
    return [const(count)]
