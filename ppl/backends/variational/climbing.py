"""A whole run: starts, warm-up, sweeps until next to nothing is left to gain, and the checks on the outcome."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl import progress
from ppl.backends.gains import gain_left
from ppl.backends.options import fraction, whole_number
from ppl.backends.protocol import Division
from ppl.backends.variational.families import Simplexes
from ppl.backends.variational.field import Field
from ppl.backends.variational.minibatches import Minibatches
from ppl.backends.variational.normal import Normals
from ppl.backends.variational.starts import put_in_order, size_of, start
from ppl.backends.variational.sweeps import sweep
from ppl.errors import DataError, ImpossibleEvidence, Intractable, ModelError, NotConverged, counted

if TYPE_CHECKING:
    from ppl.backends.variational.sharding import Spread

MOST_SWEEPS = 2000
_FIRST_LESSONS, _WINDOW = 3, 10
_WARM_SWEEPS, _TRIAL_SWEEPS = 60, 30
_FEWEST_PASSES, _WARM_STEPS = 3, 150
# The most cells that a model may have to get this many starts.
_STARTS = ((5e4, 5), (3e5, 3))


class Settings(NamedTuple):
    max_iter: int | None = None
    tol: float | None = None
    warmup: int | None = None
    restarts: int | None = None
    batch_size: int | None = None

    @staticmethod
    def of(options: Mapping[str, Any]) -> Settings:
        return Settings(
            whole_number(options, "max_iter"),
            fraction(options, "tol", 0) if "tol" in options else None,
            whole_number(options, "warmup", least=0),
            whole_number(options, "restarts"),
            whole_number(options, "batch_size"),
        )


class Climb(NamedTuple):
    trace: list[float]
    has_converged: bool
    # How it was spread over workers.
    note: str = ""


def has_settled(trace: list[float], allowance: float) -> bool:
    """Twice running, since a slow climb can hide behind the end of a quick one. A long one may also pause."""
    is_calm = len(trace) <= _TRIAL_SWEEPS or trace[-1] - trace[-1 - _WINDOW] <= _WINDOW * allowance
    return is_calm and gain_left(trace) <= allowance and gain_left(trace[:-1]) <= 10 * allowance


class Climber:
    """Each start is made on the `whole` field. After `divide`, the `field` that is then swept is on workers."""

    def __init__(self, field: Field, settings: Settings) -> None:
        self.whole, self.field, self.settings = field, field, settings
        self.batches = Minibatches(field, settings.batch_size) if settings.batch_size else None
        self.spread: Spread | None = None
        # How it ran, if it was to run on workers.
        self.note = ""
        self._measure(*size_of(field))

    def _measure(self, count: int, chances: int) -> None:
        field, settings = self.whole, self.settings
        self.count = count = max(1, count)
        self.allowance = count * (1e-9 * min(count, 1e5) if settings.tol is None else settings.tol)
        self.cells = count + chances + 2000 * len(field.summands)
        products = sum(isinstance(block, Normals) and block.is_symmetric for block in field.blocks)
        usual = next((starts for most, starts in _STARTS if self.cells <= most), 1)
        self.starts = settings.restarts or (usual if field.finite or products > 1 else 1)

    def divide(self, division: Division) -> None:
        from ppl.backends.variational.sharding import Spread

        with self._or_here(division):
            self.spread = Spread(self.whole, division)
            self.note = f"the E-step was summed over {counted(len(division.shards), 'shard')}"
            if not division.is_whole:
                self._measure(*np.sum([size_of(self.whole), *self.spread.sizes[1:]], axis=0).tolist())

    @contextmanager
    def _or_here(self, division: Division) -> Iterator[None]:
        """A shard may be no valid data by itself. Any true fault comes up again in the whole."""
        try:
            yield
        except (DataError, ImpossibleEvidence, Intractable, ModelError) as error:
            if not division.is_whole:
                raise
            self.spread, self.note = None, f"it ran in the caller alone, since {error.message}"

    def warm_up(self, rng: np.random.Generator, learn: Callable[[], None] | None = None, leads: bool = False) -> None:
        """`learn` moves whatever is pinned. If that `leads`, it sets the first labels."""
        field = self.field = self.whole
        state, sweeps = field.state, self.settings.warmup
        start(field, rng)
        sweep(field, field.finite if leads else ())
        has_simplex = any(isinstance(block, Simplexes) for block in field.blocks)
        state.is_warming = True
        sweep(field, field.continuous)
        put_in_order(field, rng)
        for _ in range(_FIRST_LESSONS if learn else 0):
            assert learn
            learn()
        if self.batches:
            usual = min(_WARM_SWEEPS, max(_FEWEST_PASSES, _WARM_STEPS // self.batches.count))
            self.batches.run(usual if sweeps is None else sweeps, rng)
        if self.spread:
            with self._or_here(self.spread.division):
                self.spread.take_over(rng)
                field = self.field = self.spread
        if not self.batches:
            sweeps = _WARM_SWEEPS * bool(has_simplex and field.finite) if sweeps is None else sweeps
            for done in range(sweeps):
                sweep(field, [*field.finite, *field.continuous])
                if learn:
                    learn()
                progress.report("warming up", done / sweeps)
        sweep(field, field.finite)
        state.is_warming = False

    def climb(self, limit: int, so_far: Climb | None = None) -> Climb:
        trace = list(so_far.trace) if so_far else []
        while len(trace) < limit and not has_settled(trace, self.allowance):
            sweep(self.field)
            trace.append(self.field.bound())
            if not math.isfinite(trace[-1]):
                return Climb(trace, False)
            progress.report("raising the bound", len(trace) / limit)
        return Climb(trace, has_settled(trace, self.allowance))

    def run(self, seed: int | None) -> Climb:
        """Every start gets a few sweeps, and the best goes on. The field is left at its end."""
        best, saved = Climb([-math.inf], False), None
        limit = self.settings.max_iter or MOST_SWEEPS
        for rng in np.random.default_rng(seed).spawn(self.starts):
            self.warm_up(rng)
            found = self.climb(min(limit, _TRIAL_SWEEPS))
            if best.trace[-1] < found.trace[-1] < math.inf:
                best, saved = found, self.field.saved()
        if saved is None:
            raise NotConverged(
                "`variational` found no start with a finite bound",
                help="hard constraints may leave independent factors no room: raise `restarts`, or use another method",
            )
        self.field.restore(saved)
        best = self.climb(limit, best)
        if put_in_order(self.field, rng):
            best = self.climb(limit)
        for fault in self.field.faults():
            raise Intractable(fault, help="give it a proper prior of a sensible width, or data that bears on it")
        if self.spread:
            self.spread.hand_back()
        return best._replace(note=self.note)
