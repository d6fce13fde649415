"""Values to try for the unknowns, in search of one that breaks a check."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.data.store import Store
from ppl.ir.arrays import Array
from ppl.ir.evaluate import Indices, Points, Reader, gather
from ppl.ir.intervals import Intervals
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE, Read, spans_of
from ppl.ir.terms import TRUE, Term, index, subterms

TRIAL = index("trial")
_MOST_TRIALS = 1 << 16
_FEWEST_TRIALS = 8
# How many elements a search may read in all, over its points and trials.
_MOST_WORK = 1 << 21
_WIDEST_WINDOW = 64
_LONGEST_RANGE = 1000


class Trials(NamedTuple):
    """`read` gives the unknowns their values in the trial that the index `TRIAL` numbers."""

    read: Reader
    size: int
    # Whether they cover every combination.
    is_complete: bool


def trials_for(store: Store, term: Term, reads: list[Read], points: Points, is_proof: bool) -> Trials:
    """Each of `term`'s unknown `reads` is varied as one value, but an array in a reduction element by element."""
    looped = {read.array for read in reads if read.loops}
    groups: dict[Term | Array, list[Read]] = {}
    for read in reads:
        groups.setdefault(read.array if read.array in looped else read.load, []).append(read)
    windows = [_window(store, group, points) if group[0].array in looped else 1 for group in groups.values()]
    widths, landmarks = [min(window, _WIDEST_WINDOW) for window in windows], _landmarks(term) if is_proof else []
    candidates = [
        _candidates(*store.limits(first.array), first.load.kind != "real", landmarks) for first, *_ in groups.values()
    ]
    sizes = [values.size for values, width in zip(candidates, widths) for _ in range(width)]
    affordable = _MOST_TRIALS
    if looped:
        affordable = min(max(_MOST_WORK // max(1, len(points) * sum(windows)), _FEWEST_TRIALS), _MOST_TRIALS)
    is_complete = widths == windows and math.prod(sizes) <= (_MOST_TRIALS if is_proof else affordable)
    if is_complete:
        picks = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    else:
        picks = np.random.default_rng(0).integers(sizes, size=(affordable, len(sizes))).T
        picks[:, 0], picks[:, 1] = 0, np.subtract(sizes, 1)
    rows = np.split(picks, np.cumsum(widths[:-1], dtype=int))
    tried = {read.load: values[row] for group, values, row in zip(groups.values(), candidates, rows) for read in group}
    return Trials(_trying(store, tried), picks.shape[1], is_complete)


def _trying(store: Store, tried: dict[Term, Numbers]) -> Reader:
    """`tried` gives a load's value by address, modulo its number of rows, and by trial."""
    ends = {load: _own_ends(store, load.value) for load in tried}

    def read(load: Term, address: Numbers, indices: Indices) -> Numbers:
        seen = store.read(load, address, indices)
        if load not in tried:
            return seen
        value = tried[load][address % len(tried[load]), indices[TRIAL]]
        if own := ends[load]:
            value = np.clip(value, gather(own[0], address), gather(own[1], address))
        return np.where(np.isnan(seen), value, seen)

    return read


def _own_ends(store: Store, array: Array) -> tuple[Numbers, Numbers] | None:
    """The least and greatest value of each element, for an integer node whose elements differ in that."""
    variable = store.program.variable_of.get(array)
    if not variable or not variable.law or variable.domain or variable.is_vector or array.kind != "int":
        return None
    low, high = variable.law.ends()
    if not low.indices and not high.indices:
        return None
    points = store.instances(array.axes)
    intervals = Intervals(store.bounds, points)
    least, most = np.ceil(intervals(low)[0]), np.floor(intervals(high)[1])
    return np.broadcast_to(least, len(points)), np.broadcast_to(most, len(points))


def _window(store: Store, reads: list[Read], points: Points) -> int:
    """The widest run of addresses that any one point reads. Addresses in such a run differ modulo its width."""
    size, points = store.count(reads[0].array.axes), points.with_index(INSTANCE, np.arange(len(points)))
    first, last = np.full(len(points), size), np.full(len(points), -1)
    for read in reads:
        used = read.load.indices.union(*(loop.size.indices for loop in read.loops))
        is_shared = used.isdisjoint(points.indices)
        spans = spans_of(
            read._replace(guard=TRUE), points.select(slice(1)) if is_shared else points, store.bounds, size
        )
        if is_shared:
            first, last = np.minimum(first, spans.first.min(initial=size)), np.maximum(last, spans.last.max(initial=0))
        else:
            np.minimum.at(first, spans.instances, spans.first)
            np.maximum.at(last, spans.instances, spans.last)
    return int((last - first).max(initial=0)) + 1


def _landmarks(term: Term) -> list[float]:
    """The numbers that it compares things with, about which its outcome is likeliest to change."""
    compared = (arg for part in subterms(term) if part.op in ("lt", "le", "eq") for arg in part.args)
    return [arg.value for arg in compared if arg.op == "const" and abs(arg.value) < np.inf]


def _candidates(low: float, high: float, is_whole: bool, landmarks: list[float]) -> Numbers:
    spread = _spread(low, high, is_whole)
    marks = np.floor(landmarks) if is_whole else np.array(landmarks)
    near = np.add.outer(marks, [-1, 0, 1] if is_whole else [-1e-6, 1e-6]).ravel()
    return np.append(spread, np.setdiff1d(near[(near >= low) & (near <= high)], spread))


def _spread(low: float, high: float, is_whole: bool) -> Numbers:
    if is_whole and high - low <= _MOST_TRIALS:
        return np.arange(low, high + 1)
    if not is_whole and high - low < np.inf:
        return np.asarray(low + (high - low) * np.array([0.5, 0.2, 0.8, 0.001, 0.999]))
    steps = np.append(np.arange(_LONGEST_RANGE), 1e9) if is_whole else np.array([1, 0.5, 3, 0.001, 100])
    if low > -np.inf or high < np.inf:
        return np.asarray(np.minimum(low + steps, high) if low > -np.inf else high - steps)
    return np.concatenate([-steps, steps])
