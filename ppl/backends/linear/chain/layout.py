"""The steps of a chain, end to end through its series: which are alike, and what columns they have.

This depends on sizes and on whatever picks a branch, but not on parameters, observations or gaps.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.backends.linear.affine import NotAffine
from ppl.backends.linear.chain.frame import Frame, Place, Square
from ppl.compiler.program import Factor
from ppl.data.derived import DRAW, Batch
from ppl.data.store import Store
from ppl.errors import Intractable
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, Loop, constant_array, flat_address
from ppl.ir.evaluate import Points
from ppl.ir.operations import REDUCTIONS, Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import FALSE, Term, load, substitute

_MOST_COLUMNS = 2000
Loops = tuple[Loop, ...]


class Kinds(NamedTuple):
    """Each step's kind, and the first step of each kind."""

    of_step: Numbers
    firsts: Numbers

    @staticmethod
    def of(marks: Numbers) -> Kinds:
        heads = np.flatnonzero(np.append(True, marks[1:] != marks[:-1]))
        _, firsts, kinds = np.unique(marks[heads], return_index=True, return_inverse=True)
        # In the order of the steps, so that a pass reads their numbers in the order of memory.
        order = firsts.argsort()
        return Kinds(order.argsort()[kinds].repeat(np.diff(heads, append=marks.size)), heads[firsts[order]])


def marked(marks: Numbers, keys: Numbers) -> Numbers:
    """A 64-bit hash for each step, which now covers `keys` too. Those have the steps along their last axis."""
    if keys.ndim == 0 or keys.shape[-1] == 1:
        return marks
    keys = keys.reshape(-1, keys.shape[-1])
    odds = np.arange(1, len(keys) + 1) * 0x2545F4914F6CDD1D
    odds = (odds ^ (odds >> 29)) * 0x5851F42D4C957F2D
    mixed = (marks + np.einsum("k,ks->s", odds ^ (odds >> 31) | 1, keys)) * 0x369DEA0F31A53F85
    return np.asarray(mixed ^ (mixed >> 32))


class Input(NamedTuple):
    """A run of columns with the value of `term` at each turn of `loops`."""

    term: Term
    loops: Loops


class Layout:
    """Raises `NotAffine` or `Intractable` for what is no chain. The nodes that are `partial` are observed in part."""

    def __init__(self, graph: FactorGraph, frame: Frame, partial: Sequence[Array]) -> None:
        store = graph.store
        self.frame, self.partial, self._indices = frame, partial, store.instances(frame.axes).indices
        self.steps, points = self._indices[INSTANCE].size, self.points(Batch(store, 1))
        self.positions = self._indices[frame.axes[-1].over]
        if not self.steps:
            raise Intractable("it has no steps")
        self.widths = {array: math.prod(self.sizes(store, place.own)) for array, place in frame.places.items()}
        _require_narrow(sum(self.widths.values()))
        self.present = {array: self._present(store, points, place) for array, place in frame.places.items()}
        for place in frame.factor_places.values():
            self._present(store, points, place)
        # Each element's address at each step, unless that is its number among them; and the other way round.
        self.grids, self.numbers = dict[Array, Numbers](), dict[Array, Numbers]()
        for array in frame.moving:
            self._lay_out(store, points, array)
        self.squares = [square for factor in frame.factors for square in frame.squares(factor, _cut(graph, factor))]
        self.inputs: dict[Input, int] = {}
        self._lags = {array: np.zeros(width, dtype=np.int64) for array, width in self.widths.items()}
        self.kinds: dict[Square, Kinds] = {}
        self.marks = np.zeros(self.steps, dtype=np.int64)
        for square in (*self.squares, *frame.definitions.values()):
            marks = np.zeros(self.steps, dtype=np.int64)
            for keys in (
                *self._keys(points, square.weight, square.loops),
                *self._survey(points, square.term, square.loops),
            ):
                marks = marked(marks, keys)
            self.kinds[square], self.marks = Kinds.of(marks), marked(self.marks, marks)
        for present in self.present.values():
            self.marks = marked(self.marks, present)
        self.joint_kinds = Kinds.of(self.marks)
        self._number_columns(store, points)

    def points(self, batch: Batch, steps: Numbers | None = None) -> Points:
        """These steps, or all, once for each draw."""
        indices = self._indices if steps is None else {over: each[steps] for over, each in self._indices.items()}
        draws = np.zeros(1, dtype=np.int64)
        if batch.size > 1:
            draws, places = np.divmod(np.arange(batch.size * indices[INSTANCE].size), indices[INSTANCE].size)
            indices = {over: each[places] for over, each in indices.items()}
        return Points(batch.read, {**indices, DRAW: draws}, indices[INSTANCE].shape)

    @staticmethod
    def sizes(store: Store, loops: Loops) -> list[int]:
        return [max(0, int(store.origin()(loop.size).item())) for loop in loops]

    @staticmethod
    def table(points: Points, term: Term, loops: Loops) -> Numbers:
        """With a row for each step, and a column for each turn of `loops`."""
        return inside(points, loops).full(term).T.reshape(len(points), -1)

    def starts(self, depth: int) -> Numbers:
        """For each step, the first that has the same indices on the chain's first `depth` axes."""
        is_first = np.ones(self.steps, dtype=bool)
        for axis in self.frame.axes[depth:]:
            is_first &= self._indices[axis.over] == 0
        is_first[0] = True
        return np.maximum.accumulate(np.where(is_first, self._indices[INSTANCE], 0))

    def _present(self, store: Store, points: Points, place: Place) -> Numbers:
        present = points.full(place.present)
        if np.count_nonzero(present) * math.prod(self.sizes(store, place.own)) != store.count(place.axes):
            raise Intractable("its plates do not cover the same steps")
        return points(place.present)

    def _lay_out(self, store: Store, points: Points, array: Array) -> None:
        place, is_static = self.frame.places[array], self.frame.is_static(array)
        leading = [place.positions.get(axis.over) for axis in array.axes[: place.depth]]
        if is_static or leading != [axis.over for axis in self.frame.axes] or not self.present[array].all():
            steps = np.flatnonzero(np.broadcast_to(self.present[array], self.steps))
            address = substitute(array.address, place.positions)
            self.grids[array] = grid = self.table(self.points(Batch(store, 1), steps), address, place.own)
            self.numbers[array] = numbers = np.zeros(grid.size, dtype=np.int64)
            numbers[grid] = steps[:, None] * self.widths[array] + np.arange(self.widths[array])

    def by_step(self, array: Array, values: Numbers) -> Numbers:
        """An array's flat `values` with a row for each step, which is 0 where it is not present."""
        if array not in self.grids:
            return values.reshape(self.steps, -1)
        found = np.zeros(self.steps * self.widths[array], dtype=values.dtype)
        found[self.numbers[array]] = values
        return found.reshape(self.steps, -1)

    def codes(self, term: Term, points: Points) -> Numbers:
        """What a load reads, as `lag * width + element`; or -1, if that is not in the past of its series."""
        array, number, steps = term.value, points(term.args[0]), points.indices[INSTANCE]
        width = self.widths[array]
        if array in self.numbers:
            number = self.numbers[array].take(number, mode="clip")
        step, element = np.divmod(number, width) if width > 1 else (number, 0)
        if self.frame.is_static(array):
            depth = self.frame.places[array].depth
            return (
                np.where(step == self.starts(depth)[steps], element, -1)
                if depth
                else np.asarray(number.clip(0, width - 1))
            )
        lag = steps - step
        return np.where((lag >= 0) & (lag <= points.indices[self.frame.axes[-1].over]), lag * width + element, -1)

    def as_input(self, term: Term, loops: Loops) -> Input:
        return Input(term, tuple(loop for loop in loops if loop.over in term.indices))

    def _survey(self, points: Points, term: Term, loops: Loops) -> Iterator[Numbers]:
        """Notes the lags and the inputs of an affine term, and yields what its coefficients depend on."""
        varies, op, args = self.frame.varies, term.op, term.args
        if not varies(term):
            # An offset that a few conditions settle is a coefficient like any other.
            keys = list(self._keys(points, term, loops)) if not term.is_random else None
            if keys is None or any(key.dtype != bool for key in keys):
                self.inputs.setdefault(self.as_input(term, loops), 0)
            else:
                yield from keys
        elif op == "load" and term.value in self.widths and not varies(args[0]):
            codes = self.codes(term, inside(points, self.as_input(term, loops).loops))
            _require_narrow(int(codes.max(initial=0)))
            lags, elements = np.divmod(np.flatnonzero(np.bincount(codes.ravel() + 1)[1:]), self.widths[term.value])
            np.maximum.at(self._lags[term.value], elements, lags)
            yield codes
        elif op in ("add", "sub", "neg") or (op == "if" and not varies(args[0])):
            yield from self._keys(points, args[0], loops) if op == "if" else ()
            for arg in args[op == "if" :]:
                yield from self._survey(points, arg, loops)
        elif op == "sum" and not args[0].indices and not varies(args[0]):
            yield from self._survey(points, args[1], (*loops, Loop(term.value, args[0])))
        elif (op in ("mul", "weigh", "div") and not varies(args[1])) or (
            op in ("mul", "weigh") and not varies(args[0])
        ):
            factor, other = args[::-1] if varies(args[0]) else args
            yield from self._keys(points, factor, loops)
            yield from self._survey(points, other, loops)
        else:
            raise NotAffine

    def _keys(self, points: Points, term: Term, loops: Loops) -> Iterator[Numbers]:
        """Whole numbers such that a known term is the same at steps where they are."""
        if self.frame.indices.isdisjoint(term.indices):
            return
        used = self.as_input(term, loops).loops
        is_whole = (
            len(term.indices - self.frame.indices) == len(used)
            if term.kind == "bool"
            else term.indices <= self.frame.indices
        )
        if term.kind != "real" and is_whole:
            yield inside(points, used)(term)
        else:
            is_loop = term.op in REDUCTIONS and not term.args[0].indices
            for arg in term.args:
                yield from self._keys(points, arg, (*loops, Loop(term.value, term.args[0])) if is_loop else loops)

    def _number_columns(self, store: Store, points: Points) -> None:
        """Fresh elements, slots, inputs and derived columns. Each array's are reversed, which keeps triangles upper."""
        frame, count = self.frame, 0

        def claim(width: int) -> Numbers:
            nonlocal count
            count += width
            return np.arange(count - 1, count - width - 1, -1)

        order = sorted(frame.moving, key=lambda array: -frame.places[array].depth)
        self.fresh = {array: claim(self.widths[array]) for array in order if array in frame.nodes}
        self.fresh_count = count
        # For each array, the column of each element at each lag. A static one's lag 1 is its slot.
        lags = {array: np.ones_like(lags) if frame.is_static(array) else lags for array, lags in self._lags.items()}
        self.columns = {array: np.full((lags[array].max(initial=0) + 1, self.widths[array]), -1) for array in order}
        self.ended, series = np.zeros(self.steps, dtype=np.int64), len(frame.axes) - 1
        for depth in range(len(frame.axes), -1, -1):
            arrays = [array for array in order if frame.places[array].depth == depth]
            for lag in range(1, max((len(self.columns[array]) for array in arrays), default=0)):
                for array in (array for array in arrays if lag < len(self.columns[array])):
                    self.columns[array][lag, lags[array] >= lag] = claim(int((lags[array] >= lag).sum()))
            if arrays and depth and series:
                self.ended[np.diff(self.starts(min(depth, series)), append=self.steps) > 0] = count - self.fresh_count
        self.slot_count = count - self.fresh_count
        _require_narrow(count)
        self.observed = {array: claim(self.widths[array])[::-1] for array in self.partial}
        for given in self.inputs:
            self.inputs[given] = count
            count += math.prod(self.sizes(store, given.loops))
        self.unit = int(claim(1)[0])
        for array in order:
            is_plain = array in self.fresh and array not in self.observed and not frame.is_static(array)
            self.columns[array][0] = self.fresh[array] if is_plain else claim(self.widths[array])
        self.column_count = count
        self.row_count = count - self.unit + sum(math.prod(self.sizes(store, each.loops)) for each in self.squares)
        # The inputs that are whole arrays as they lie, which need no evaluating.
        self.whole_inputs = {
            given
            for given in self.inputs
            if given.term.op == "load" and not given.term.value.is_derived
            if np.array_equal(
                self.table(points, given.term.args[0], given.loops).ravel(),
                np.arange(store.count(given.term.value.axes)),
            )
        }

    @cached_property
    def outputs(self) -> Mapping[Array, slice]:
        ends = np.cumsum(list(self.widths.values())).tolist()
        return {array: slice(end - width, end) for (array, width), end in zip(self.widths.items(), ends)}

    @cached_property
    def picks(self) -> Numbers:
        """The column that each slot of the next step takes, and then those of the outputs."""
        carried = np.zeros(self.slot_count, dtype=np.int64)
        for columns in self.columns.values():
            carried[columns[1:][columns[1:] >= 0] - self.fresh_count] = columns[:-1][columns[1:] >= 0]
        return np.concatenate([carried, *(self.columns[array][0] for array in self.outputs)])


def inside(points: Points, loops: Loops) -> Points:
    """With a new first axis for each loop, so the innermost comes first."""
    for over, size in loops:
        points = points.inside(over, np.arange(points(size).item()))
    return points


def _cut(graph: FactorGraph, factor: Factor) -> Term:
    mask = graph.inactive(factor)
    return FALSE if mask is None else load(constant_array(mask), flat_address(factor.axes))


def _require_narrow(columns: int) -> None:
    if columns > _MOST_COLUMNS:
        raise Intractable(f"a step and what it reads of the past have over {_MOST_COLUMNS:,} unknowns")
