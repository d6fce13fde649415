"""Running the kernel along a chain, a bounded run of steps at a time."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.backends.linear.chain.abreast import common_length, fill_means
from ppl.backends.linear.chain.kernels import steps as s
from ppl.backends.linear.chain.kernels import sweep as k
from ppl.backends.linear.chain.kernels.dense import LANES, padded
from ppl.backends.linear.chain.system import System
from ppl.errors import Intractable
from ppl.ir.operations import Numbers
from ppl.native.simd import aligned_zeros
from ppl.results.spares import MOST_SPARE_CELLS, Spares

_MOST_CELLS, _CHUNK_OPERATIONS, _MOST_BUCKETS, _FIRST_RECORDS = 1 << 30, 1 << 30, 1 << 16, 256
_FEWEST_ABREAST = 2000
_NOTHING = np.zeros(1)
_pools, _answers = Spares(), Spares()


def _release(found: Pass) -> Pass:
    _pools.give(found.pool)
    return Pass(_NOTHING, *found[1:])


class Pass(NamedTuple):
    """`records` has each step's place in `pool`. `means` and `sds` have a row for each step."""

    pool: Numbers
    records: Numbers
    means: Numbers
    sds: Numbers
    roots: int
    # Whether doubles could hold it all. An sd may still be infinite because of a flat prior.
    is_finite: bool = True


class Passes:
    """If it `maps_all` steps, each pass keeps its pool."""

    def __init__(self, system: System, inputs: Numbers, maps_all: bool = False) -> None:
        self._maps_all, self._draw_cells = maps_all, 0
        self.system, self._inputs, self.steps = system, inputs, system.keys.size
        fresh, slots, known, _, _, left, outputs, has_flat, _, stride, height = system.shape[: s.PICKS].tolist()
        self._fresh, self._slots, self._outputs, self._has_flat, self._height = fresh, slots, outputs, has_flat, height
        self._room = aligned_zeros((5 + 2 * height + slots) * stride)
        self._state = slots * (slots + 1) + 2 * LANES
        self._largest = (known + slots + fresh) * padded(slots + max(outputs, fresh + left)) + (fresh + 2 * slots) ** 2
        self._chunk = max(1, _CHUNK_OPERATIONS // (height * height * stride))
        self._offsets, self._earlier = _NOTHING, Pass(_NOTHING, system.keys, _NOTHING, _NOTHING, 0)

    def fresh(self, maps_all: bool = False) -> Passes:
        """With room of its own, since several threads may ask more of one answer."""
        return Passes(self.system, self._inputs, maps_all)

    def backwards_with(self, cells: Numbers, inputs: Numbers) -> tuple[Numbers, Numbers]:
        """What `backwards` gives, for each row of `cells` as the templates. They stay in place of the system's own."""
        self.system, self._inputs = self.system._replace(templates=self.system.templates._replace(cells=cells)), inputs
        self._offsets, self._draw_cells = np.empty((self.steps, self._fresh)), max(1, cells.shape[1])
        found = _release(self._run(k.BACKWARDS, self.system.keys, rounds=len(cells)))
        return found.means, found.sds

    def backwards(self) -> tuple[float, float]:
        """The least sum of squares, and the log of the integral less the log of the peak."""
        self._offsets, self._earlier = np.empty((self.steps, self._fresh)), _release(self._earlier)
        self._earlier = self._run(k.BACKWARDS, self.system.keys)
        return float(self._room[0]), float(self._room[1])

    def forwards(self, is_filtered: bool = False, with_roots: bool = False) -> Pass:
        """Unless it is `with_roots`, it has no pool."""
        sources = self._fresh + self._slots
        roots = (2 * (sources + self._slots) if is_filtered and self._has_flat else sources) if with_roots else 0
        found = self._run(k.FILTER, self.system.keys, roots) if is_filtered else self._smoothed(roots)
        return found if with_roots or self._maps_all else _release(found)

    def _smoothed(self, roots: int) -> Pass:
        if self._earlier.pool is _NOTHING:
            self.backwards()
        found, self._earlier = self._run(k.FORWARDS, self._earlier.records, roots), _release(self._earlier)
        return found

    def solve(self, is_filtered: bool) -> tuple[Pass, float, float]:
        """What `forwards` gives; and unless it filters, what `backwards` does. It stops at an infinite volume."""
        if self.steps >= _FEWEST_ABREAST and (length := common_length(self.system)):
            few = Passes(self.system._replace(keys=self.system.keys[:length]), self._inputs, maps_all=True)
            if found := few._abreast(self._inputs, length, is_filtered):
                return found
        squares, volume = (0.0, 0.0) if is_filtered else self.backwards()
        if not math.isfinite(squares + volume):
            return Pass(_NOTHING, _NOTHING, _NOTHING, _NOTHING, 0, False), squares, volume
        return self.forwards(is_filtered), squares, volume

    def _abreast(self, inputs: Numbers, length: int, is_filtered: bool) -> tuple[Pass, float, float] | None:
        count = len(inputs) // length
        volume = 0.0 if is_filtered else self.backwards()[1] * count
        if not math.isfinite(volume):
            return None
        found = self._run(k.FILTER if is_filtered else k.FORWARDS, self._earlier.records)
        if not found.is_finite:
            return None
        means, sds = _answers.lend(2 * len(inputs) * self._outputs).reshape(2, len(inputs), -1)
        squares = fill_means(self.system.shape, inputs, None if is_filtered else self._earlier[:2], found[:2], means)
        self._earlier, sds.reshape(count, -1)[:] = _release(self._earlier), found.sds.ravel()
        return (_release(found)._replace(means=means, sds=sds), squares, volume) if math.isfinite(squares) else None

    def draw(self, size: int, rng: np.random.Generator) -> Numbers:
        """The outputs, with shape (size, steps, outputs). It must map all steps."""
        maps, out = self.forwards(), np.empty((size, self.steps, self._outputs))
        for part in np.array_split(out, min(size, 1 + out.size // (1 << 20))):
            offsets = rng.standard_normal((len(part), *self._offsets.shape))
            offsets += self._offsets
            lists, turns = np.zeros(k.HEADER, dtype=np.int64), len(part) * self.steps
            self._call(k.AGAIN, 0, turns, 0, 1, maps.records, offsets, lists, maps._replace(means=part))
        return out

    def _run(self, mode: int, keys: Numbers, roots: int = 0, rounds: int = 1) -> Pass:
        buckets = min(_MOST_BUCKETS, 2 << self.steps.bit_length())
        lists = np.zeros(k.HEADER + buckets + 4 * self._height, dtype=np.int64)
        lists[k.FIRST] = lists[k.USED] = padded(self._state)
        turn, turns, self._room[:3] = 0, rounds * self.steps, 0
        record = self._largest + self._state + self._outputs + roots * (self._slots + self._outputs) + 4 * LANES
        pool = _pools.take(self._state + record * (2 + min(self.steps, _FIRST_RECORDS)))
        pool[: self._state] = 0
        shape = rounds if mode == k.BACKWARDS else (self.steps, self._outputs)
        found = Pass(pool, np.empty(self.steps, dtype=np.int64), np.empty(shape), np.empty(shape), roots)
        while turn < turns:
            if (used := int(lists[k.USED])) >= found.pool.size - record:
                is_cache = mode in (k.FORWARDS, k.FILTER) and not (roots or self._maps_all)
                most = max(MOST_SPARE_CELLS, 8 * record) if is_cache else _MOST_CELLS
                if is_cache and found.pool.size >= most:
                    self._forget(found.pool, lists)
                else:
                    found = found._replace(pool=self._grown(found.pool, used, turn % self.steps, record, most))
            stop = min(turns, turn + self._chunk)
            turn = self._call(mode, turn, stop, buckets, found.pool.size - record, keys, self._offsets, lists, found)
        return found if self._room[2] == 0 else found._replace(is_finite=False)

    def _forget(self, pool: Numbers, lists: Numbers) -> None:
        """All but the current state, where nothing will read the records afterwards."""
        state, first = pool[lists[k.CURRENT] :][: self._state].copy(), padded(self._state)
        pool[first : first + state.size], lists[:] = state, 0
        lists[k.CURRENT], lists[k.USED] = first, 2 * first

    def _grown(self, pool: Numbers, used: int, turn: int, record: int, most: int) -> Numbers:
        """Large enough for the rest at the rate so far. Pages that are never written cost nothing."""
        if used + 2 * record > _MOST_CELLS:
            raise Intractable(f"the covariances along its steps would take over {_MOST_CELLS >> 27} GiB")
        larger = np.empty(min(most, 2 * (used * self.steps // turn + record)))
        larger[:used] = pool[:used]
        return larger

    def _call(
        self,
        mode: int,
        first: int,
        stop: int,
        buckets: int,
        limit: int,
        keys: Numbers,
        offsets: Numbers,
        lists: Numbers,
        out: Pass,
    ) -> int:
        system = self.system
        numbers = mode, self._maps_all, first, stop, self.steps, self._draw_cells, out.roots, buckets, limit
        model = system.shape, system.signatures, keys, system.templates.cells, self._inputs
        return int(k.sweep(*numbers, *model, offsets, self._earlier.pool, lists, self._room, *out[:4]))

    def roots(self, found: Pass, steps: Numbers, picks: Numbers) -> Numbers:
        """The slopes by each source of noise, along a new last axis, of slots and outputs at these steps."""
        starts = found.records[steps] + k.BODY + self._outputs + picks * found.roots
        return np.asarray(np.lib.stride_tricks.sliding_window_view(found.pool, found.roots)[starts])
