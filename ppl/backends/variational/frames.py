"""The bound as a sum of terms in expected statistics, which are evaluated and differentiated many times."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from ppl.data.derived import Batch
from ppl.data.store import Store
from ppl.ir.arrays import Array, Loop
from ppl.ir.derivatives import Sink, pull_back
from ppl.ir.evaluate import CHUNK_CELLS, Indices, Points, gather
from ppl.ir.operations import REDUCTIONS, Numbers
from ppl.ir.terms import ONE, Term, index, subterms

Slopes = dict[Array, Numbers]
# Numbers the points of a summand. It keeps its values when some are selected.
POINT = index("point")
_MOST_KEPT = 1 << 25


class State:
    """`values` has every array that changes, and `own` what each block needs besides."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.values: dict[Array, Numbers] = {}
        self.own: dict[object, Any] = {}
        # While it is true, a simplex gives the logs of its means, with which early sweeps commit less hastily.
        self.is_warming = False
        # How many more fixed numbers the frames may keep.
        self.room = _MOST_KEPT
        self._observed = Batch(store, 1)

    def read(self, load: Term, address: Numbers, _: Indices) -> Numbers:
        array = load.value
        if array in self.values:
            return gather(self.values[array], address)
        is_derived = array.is_random and array.is_derived
        return gather(self._observed.derive(array)[:, 0] if is_derived else self.store.values(array), address)

    def moves(self, term: Term) -> bool:
        return any(array in self.values for array in term.arrays)

    def saved(self) -> tuple[dict[Array, Numbers], dict[object, Any]]:
        """Sweeps replace arrays rather than change them, so none is copied."""
        return dict(self.values), dict(self.own)

    def restore(self, saved: tuple[dict[Array, Numbers], dict[object, Any]]) -> None:
        self.values, self.own = dict(saved[0]), dict(saved[1])


class Frame(Points):
    """Points that keep what does not move for the next evaluation, and leave to outer loops what those can do."""

    def __init__(self, state: State, at: Points, kept: dict[Any, Any], outer: tuple[Frame, Term] | None = None) -> None:
        super().__init__(state.read, at.indices, at.shape)
        self._state, self._kept, self._outer = state, kept, outer
        self._inner: dict[Any, Frame] = {}

    def value(self, term: Term) -> Numbers:
        if self._outer and self._outer[1] not in term.indices:
            return self._outer[0].value(term)
        if term in self._kept:
            return np.asarray(self._kept[term])
        if self._state.moves(term):
            return super().value(term)
        found = self._known.get(term)
        if found is None:
            found = self._known[term] = Points(self.read, self.indices, self.shape).value(term)
            if found.size <= self._state.room:
                self._kept[term], self._state.room = found, self._state.room - found.size
        return found

    def inside(self, over: Term, positions: Numbers) -> Frame:
        key = over, int(positions[0]), positions.size
        if key not in self._inner:
            plain = Points(self.read, self.indices, self.shape).inside(over, positions)
            inner = Frame(self._state, plain, self._kept.setdefault(key, {}), (self, over))
            if math.prod(plain.shape) > CHUNK_CELLS // 2:
                return inner
            self._inner[key] = inner
        return self._inner[key]

    def fold(self, term: Term, bodies: Callable[[Points], tuple[Numbers, ...]], count: int = 1) -> list[Numbers]:
        """A sum of one length everywhere needs no mask."""
        sizes = self.value(term.args[0])
        if term.op != "sum" or sizes.size > 1 or not 0 < sizes.item() * math.prod(self.shape) <= CHUNK_CELLS:
            return super().fold(term, bodies, count)
        inner = self.inside(term.value, np.arange(sizes.item()))
        column = inner.indices[term.value].shape
        return [np.broadcast_to(body, np.broadcast_shapes(body.shape, column)).sum(axis=0) for body in bodies(inner)]

    def places(self, leaf: Term, addresses: Numbers, size: int) -> Numbers | slice:
        """The addresses of a load, flat and in range; as a slice if they run on."""
        found = self._kept.get(("places", leaf))
        if found is None:
            found = addresses.ravel().clip(0, size - 1)
            found = slice(found[0], found[-1] + 1) if found.size and (np.diff(found) == 1).all() else found
            if addresses.size <= self._state.room:
                self._kept["places", leaf], self._state.room = found, self._state.room - addresses.size
        return found if isinstance(found, slice) else np.asarray(found)

    def forget(self) -> None:
        """Inner frames refer to this one, so their arrays would otherwise wait for the collector."""
        for inner in self._inner.values():
            inner.forget()
        self._inner.clear()
        self._known.clear()


class Summand:
    """The sum of `term` over `points`. No derivative passes through the terms that are `held`."""

    def __init__(self, state: State, points: Points, term: Term, held: Collection[Term] = ()) -> None:
        self.state, self.points, self.term, self._held = state, points, term, held
        self._sinks: dict[frozenset[Array], list[Sink]] = {}
        self._chunks: list[tuple[Points, dict[Any, Any]]] = []
        self._is_kept = True

    def at(self, points: Points) -> Summand:
        """The same at other points, for one use."""
        other = Summand(self.state, points, self.term, self._held)
        other._sinks, other._is_kept = self._sinks, False
        return other

    def _frames(self) -> Iterable[Frame]:
        if not self._chunks and len(self.points):
            self._chunks = [(chunk, {}) for chunk in self.points.chunks(8 * self._width(self.term))]
        for chunk, kept in self._chunks:
            room, frame = self.state.room, Frame(self.state, chunk, kept)
            with np.errstate(all="ignore"):
                yield frame
            frame.forget()
            self.state.room = self.state.room if self._is_kept else room

    def _width(self, term: Term) -> int:
        """About how many values are worked out for each point."""

        def size(part: Term) -> int:
            is_plain = part.indices <= self.points.indices.keys()
            return int(self.points.reading(self.state.read)(part).max(initial=1)) if is_plain else 1

        outermost = (part for part in subterms(term, lambda part: part.op not in REDUCTIONS) if part.op in REDUCTIONS)
        return max((size(part.args[0]) * self._width(part.args[1]) for part in outermost), default=1)

    def total(self) -> float:
        return sum(float(frame.full(self.term).sum()) for frame in self._frames())

    def add_slopes(self, slopes: Slopes, scale: float = 1.0, meets_infinity: bool = False) -> None:
        arrays = self.term.arrays.intersection(slopes)
        if arrays not in self._sinks:

            def varies(part: Term) -> bool:
                return part not in self._held and not part.arrays.isdisjoint(arrays)

            self._sinks[arrays] = pull_back([(self.term, ONE)], varies, lambda _: False, meets_infinity)
        for frame in self._frames():
            for sink in self._sinks[arrays]:
                _scatter(frame, sink, sink.loops, np.True_, slopes[sink.leaf.value], scale)


def _scatter(frame: Frame, sink: Sink, loops: tuple[Loop, ...], live: Any, out: Numbers, scale: float) -> None:
    if loops:
        over, sizes = loops[0].over, frame.value(loops[0].size)
        longest, step = int(sizes.max(initial=0)), max(1, CHUNK_CELLS // math.prod(frame.shape))
        for start in range(0, longest, step):
            inner = frame.inside(over, np.arange(start, min(start + step, longest)))
            _scatter(
                inner, sink, loops[1:], live & (inner.indices[over] < sizes) if sizes.size > 1 else live, out, scale
            )
        return
    values, addresses = frame.full(sink.value), frame.value(sink.leaf.args[0])
    if live is not np.True_:
        values = np.where(live, values, 0.0)
    addresses = addresses.reshape((1,) * (values.ndim - addresses.ndim) + addresses.shape)
    alike = tuple(axis for axis, size in enumerate(addresses.shape) if size < values.shape[axis])
    values = values.sum(axis=alike, keepdims=True) if alike else values
    if out.size:
        flat = np.ascontiguousarray(values, dtype=np.float64).ravel()
        places, flat = frame.places(sink.leaf, addresses, out.size), flat if scale == 1 else scale * flat
        if isinstance(places, slice):
            out[places] += flat
        else:
            np.add.at(out, places, flat)


def keys_of(term: Term, among: Collection[Term], is_fixed: Callable[[Term], bool]) -> list[Term]:
    """The largest parts of `term` that the data and these indices settle. Points that agree in them are alike."""

    def is_key(part: Term) -> bool:
        return all(over in among for over in part.indices) and is_fixed(part)

    return [part for part in subterms(term, lambda part: not is_key(part)) if is_key(part) and part.indices]


def distinct(columns: Iterable[Numbers], count: int) -> tuple[Numbers, Numbers]:
    """A row that stands for each distinct one, in sorted order; and which of those each row is."""
    codes, span = np.zeros(count, dtype=np.int64), 1
    for column in columns if count else ():
        if column.dtype.kind == "f" and not (np.abs(column).max() < 1 << 31 and (column == column.round()).all()):
            column = np.unique(column, return_inverse=True)[1]
        column = column.astype(np.int64) - int(column.min())
        width = int(column.max()) + 1
        if span * width >= 1 << 62:
            codes, column, span, width = (
                *(np.unique(each, return_inverse=True)[1] for each in (codes, column)),
                count,
                count,
            )
        codes, span = codes * width + column, span * width
    if span > 4 * count:
        _, firsts, codes = np.unique(codes, return_index=True, return_inverse=True)
        return firsts, codes
    firsts = np.full(span, -1)
    firsts[codes] = np.arange(count)
    return firsts[firsts >= 0], ((firsts >= 0).cumsum() - 1)[codes]
