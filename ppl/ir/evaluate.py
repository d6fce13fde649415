"""The reference evaluator: terms on NumPy arrays, at many points at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ppl.errors import Intractable
from ppl.ir.arrays import Loop
from ppl.ir.formulas import Vector
from ppl.ir.operations import LARGEST_INTEGER, OPERATIONS, REDUCTIONS, Numbers
from ppl.ir.terms import Term

Indices = Mapping[Term, Numbers]
# Gives what a load finds at some addresses. It must not fail on an address that is out of range, because both
# branches of an `if` are worked out and one is then thrown away.
Reader = Callable[[Term, Numbers, Indices], Numbers]

CHUNK_CELLS = 1 << 21
MOST_POINTS = 1 << 30
TYPES = {"bool": np.bool_, "int": np.int64, "real": np.float64}


def gather(values: Numbers, address: Numbers) -> Numbers:
    return values.take(address, mode="clip") if values.size else np.zeros(np.shape(address), values.dtype)


def empty_value(term: Term) -> Any:
    """What a reduction over nothing gives."""
    value = REDUCTIONS[term.op][1]
    return value if term.kind == "real" else int(np.clip(value, -LARGEST_INTEGER, LARGEST_INTEGER))


class Points:
    """Values for some indices, in arrays that broadcast to `shape`. Calling it evaluates a term there."""

    def __init__(self, read: Reader, indices: Indices | None = None, shape: tuple[int, ...] = (1,)) -> None:
        self.read, self.indices, self.shape = read, indices or {}, shape
        self._known: dict[Term, Numbers] = {}

    def __call__(self, term: Term) -> Numbers:
        """An array that broadcasts to `shape`."""
        with np.errstate(all="ignore"):
            return self.value(term)

    def full(self, term: Term) -> Numbers:
        value = self(term)
        return value if value.shape == self.shape else np.broadcast_to(value, self.shape)

    def vector(self, vector: Vector) -> Numbers:
        """A vector at each point, along a new last axis. Short ones are padded with zeros."""
        sizes = self(vector.size)
        inner = self.inside(vector.over, np.arange(sizes.max(initial=0)))
        return np.moveaxis(np.where(inner.indices[vector.over] < sizes, inner.full(vector.term), 0), 0, -1)

    def value(self, term: Term) -> Numbers:
        known = self._known.get(term)
        if known is None:
            known = self._known[term] = np.asarray(self._work_out(term), TYPES[term.kind])
        return known

    def _work_out(self, term: Term) -> Any:
        match term.op:
            case "const":
                return term.value
            case "index":
                return self.indices[term]
            case "load":
                return self.read(term, self.value(term.args[0]), self.indices)
            case "if":
                condition = self.value(term.args[0])
                if condition.all() or not condition.any():
                    return self.value(term.args[1 if condition.all() else 2])
                return np.where(condition, self.value(term.args[1]), self.value(term.args[2]))
            case op if op in REDUCTIONS:
                return self.fold(term, lambda inner: (inner.value(term.args[1]),))[0]
        return OPERATIONS[term.op](*[self.value(arg) for arg in term.args])

    def fold(self, term: Term, bodies: Callable[[Points], tuple[Numbers, ...]], count: int = 1) -> list[Numbers]:
        """Reduce `count` bodies as the reduction `term` does, a chunk of its range at a time."""
        join, empty = cast(np.ufunc, OPERATIONS[REDUCTIONS[term.op][0]]), empty_value(term)
        sizes = self.value(term.args[0])
        longest, step = int(sizes.max(initial=0)), max(1, CHUNK_CELLS // max(1, int(np.prod(self.shape))))
        results = [np.asarray(empty)] * count
        for start in range(0, longest, step):
            inner = self.inside(term.value, np.arange(start, min(start + step, longest)))
            live = inner.indices[term.value] < sizes
            parts = [join.reduce(np.where(live, body, empty), axis=0) for body in bodies(inner)]
            results = [join(result, part) for result, part in zip(results, parts)]
        return results

    def inside(self, over: Term, positions: Numbers) -> Points:
        """These points, with `over` running along a new first axis."""
        column = positions.reshape((-1,) + (1,) * len(self.shape))
        inner = Points(self.read, {**self.indices, over: column}, (positions.size, *self.shape))
        inner._known = {term: value for term, value in self._known.items() if over not in term.indices}
        return inner

    # The rest is for points in a flat list.

    def __len__(self) -> int:
        return self.shape[0]

    def select(self, which: Numbers | slice) -> Points:
        """The points that a mask, a slice or an array of point numbers picks."""
        if isinstance(which, slice):
            size = len(range(len(self))[which])
        else:
            size = int(which.sum()) if which.dtype == bool else which.size
        return Points(self.read, {over: values[which] for over, values in self.indices.items()}, (size,))

    def with_index(self, over: Term, values: Numbers) -> Points:
        return Points(self.read, {**self.indices, over: values}, self.shape)

    def reading(self, read: Reader) -> Points:
        return Points(read, self.indices, self.shape)

    def expand(self, loops: Sequence[Loop]) -> Points:
        """Each point followed through nested loops, in row order."""
        points = self
        for over, size in loops:
            counts = np.maximum(points.full(size), 0)
            if counts.sum(dtype=np.float64) > MOST_POINTS:
                raise Intractable(
                    f"a plate has {counts.sum(dtype=np.float64):.3g} elements; the limit is {MOST_POINTS:,}"
                )
            indices = {other: values.repeat(counts) for other, values in points.indices.items()}
            indices[over] = ranks_within(counts)
            points = Points(self.read, indices, indices[over].shape)
        return points

    def chunks(self, width: int = 1) -> Iterator[Points]:
        """Runs of points small enough to evaluate `width` values at each."""
        step = max(1, CHUNK_CELLS // max(1, width))
        for start in range(0, len(self), step):
            yield self if step >= len(self) else self.select(slice(start, start + step))


def ranks_within(counts: Numbers) -> Numbers:
    """0..n-1 for each n of `counts`, end to end."""
    ranks = np.arange(counts.sum())
    if counts.size > 1:
        ranks -= (counts.cumsum() - counts).repeat(counts)
    return ranks


def ranges(starts: Numbers, counts: Numbers) -> Numbers:
    """start..start+n-1 for each start and n, end to end."""
    return np.asarray((starts - (counts.cumsum() - counts)).repeat(counts) + np.arange(counts.sum()))


def row_numbers(starts: Numbers) -> Numbers:
    """The row of each element, given where each row starts and where the last one ends."""
    return np.arange(starts.size - 1).repeat(np.diff(starts))
