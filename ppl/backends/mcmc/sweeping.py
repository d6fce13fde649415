"""Sweeping a set of chains through warm-up and kept draws, in slices between which they can be saved."""

from __future__ import annotations

import time
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ppl import progress
from ppl.backends.mcmc.checkpoints import Checkpoint, plain_state, restore_plain
from ppl.backends.mcmc.kernels import frame, walks
from ppl.backends.mcmc.machine import Chain, Sampler, sweep_chain
from ppl.backends.mcmc.recording import Recorder
from ppl.backends.mcmc.settings import Settings
from ppl.backends.protocol import Request
from ppl.errors import NotConverged
from ppl.factors.graph import FactorGraph
from ppl.interrupts import postponed
from ppl.ir.operations import Numbers
from ppl.threads import thread_count

_BATCHES = 20
_SETTLING_SWEEPS = 25
# A chunk is about this many operations. It runs in slices of about so many seconds, so that Ctrl-C is prompt.
_WORK_AT_ONCE = 2e8
_SLICE_SECONDS, _FIRST_SLICES = 0.1, 1280
_CELLS_AT_ONCE = 1 << 21
# A slice goes to the pool with this much work, or with the second if that has one thread. There it can be given up,
# which it is if Ctrl-C has come and it has not ended within so many seconds.
_WORK_WORTH_THREADS, _WORK_WORTH_WATCHING, _PATIENCE = 2e5, 1e6, 0.4


@dataclass
class Round:
    """What a round that follows the `first` sweeps is to do, and how far it has got."""

    first: int
    warmup: int
    sweeps: int
    most_kept: int = 1
    warmed: int = 0
    # After which sweeps each tuner adapts; None until warm-up has begun.
    stops: list[list[int]] | None = None
    is_warm: bool = False
    # How many draws go to the recorder at once, and how many of the next such chunk are made.
    chunk: int = 0
    filled: int = 0


class Sweeping:
    def __init__(
        self,
        graph: FactorGraph,
        sampler: Sampler,
        request: Request,
        settings: Settings,
        pool: ThreadPoolExecutor | None,
        turn: tuple[int, ...],
    ) -> None:
        """`turn` tells apart the random numbers of runs with one seed."""
        self.graph, self.sampler, self.request, self.settings, self.pool = graph, sampler, request, settings, pool
        own, *seeds = np.random.SeedSequence(request.seed, spawn_key=turn).spawn(settings.chains + 1)
        self.rng, environment = np.random.default_rng(own), sampler.code.link(graph.store)
        self.chains = [Chain(sampler, environment, seed) for seed in seeds]
        self.is_started, self.swept, self.planned = False, 0, 0
        self.tuners = [
            (step, step.tuner([chain.memory[start:stop] for chain in self.chains], settings))
            for step, (start, stop) in zip(sampler.steps, pairwise(sampler.memory_starts))
            if step.tuner
        ]
        self.checkpoint: Checkpoint | None = None
        self.round, self._pace = Round(0, 0, 0), max(1, int(_WORK_AT_ONCE / sampler.work) // _FIRST_SLICES)
        self._allow: Callable[[bool], None] = lambda _: None
        self._recorder: Recorder | None = None
        self._buffer: Numbers = np.zeros((0, 0, 0))

    @property
    def work(self) -> float:
        """Of a sweep, as far as the run has shown it."""
        return self.sampler.work + sum(step.work * (tuner.effort - 1) for step, tuner in self.tuners)

    @property
    def at_once(self) -> int:
        return max(1, min([int(_WORK_AT_ONCE / self.work), *(tuner.most_sweeps for _, tuner in self.tuners)]))

    @property
    def _thin(self) -> int:
        return 1 if self.settings.draws else -(-self.round.sweeps // self.round.most_kept)

    def _new_recorder(self) -> Recorder:
        draws = self.round.sweeps // self._thin
        return Recorder(self.graph, self.sampler.layout, self.request.targets, self.settings.chains, draws)

    def snapshot(self) -> dict[str, Any]:
        """Between slices of sweeps: all that decides the rest of the run."""
        memories = [chain.memory for chain in self.chains]
        state = {
            "chains": [chain.snapshot() for chain in self.chains],
            "tuners": [plain_state(tuner, memories) for _, tuner in self.tuners],
            "rng": self.rng.bit_generator.state,
            "swept": self.swept,
            "round": asdict(self.round),
        }
        if self._recorder:
            state |= {"recorder": self._recorder.snapshot(), "pending": self._buffer[:, :, : self.round.filled]}
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        self.sampler.prepare()
        for chain, own in zip(self.chains, state["chains"], strict=True):
            chain.restore(own)
        for (_, tuner), own in zip(self.tuners, state["tuners"], strict=True):
            restore_plain(tuner, own)
        self.rng.bit_generator.state, self.swept, self.round = state["rng"], state["swept"], Round(**state["round"])
        self.is_started = True
        if "recorder" in state:
            self._recorder = self._new_recorder()
            self._recorder.restore(state["recorder"])
            self._buffer = state["pending"]

    def save(self) -> None:
        if self.checkpoint:
            self.checkpoint.save(self.snapshot())

    @contextmanager
    def pausing(self) -> Iterator[Callable[[], None]]:
        """Gives what to call wherever the run could be taken up again. Ctrl-C and checkpoints wait for that."""
        # A first compilation takes seconds, for which Ctrl-C should not wait.
        _ = frame.sweep.address
        with postponed(self.save) as self._allow:

            def pause() -> None:
                self._allow(True)
                if self.checkpoint and self.checkpoint.is_due:
                    self.save()

            yield pause

    def _warm_up(self, sweeps: int) -> None:
        now = self.round
        if now.is_warm:
            return
        if now.stops is None:
            for chain in self.chains:
                chain.record[frame.ADAPTING] = self.swept + 1
            now.stops = [tuner.begin(sweeps) for _, tuner in self.tuners]
        settling = 0 if now.first else min(_SETTLING_SWEEPS, sweeps // 8)
        phases, nothing = [*self.sampler.settling, self.sampler.code.record], np.zeros((0, len(self.chains), 0))
        ends, resumed = [settling * number for number in range(1, len(phases))], now.warmed
        with self.pausing() as pause:
            for end in sorted({*ends, *(stop for own in now.stops for stop in own), sweeps}):
                while now.warmed < end:
                    pause()
                    steps, length = phases[bisect(ends, now.warmed)], min(self.at_once, self._pace, end - now.warmed)
                    self._slice(steps, length, 0, np.zeros(0, dtype=np.int64), nothing)
                    now.warmed += length
                for (_, tuner), own in zip(self.tuners, now.stops):
                    if end in own and end > resumed:
                        tuner.adapt(end)
        now.is_warm = True
        for _, tuner in self.tuners:
            tuner.end_warmup()
        for chain in self.chains:
            chain.record[frame.ADAPTING] = 0
            for _, memory in self._proposing(chain):
                memory[:, [walks.PROPOSED, walks.ACCEPTED]] = 0

    def _record(self, recorder: Recorder, thin: int) -> None:
        """The draws depend on the length of a chunk, and not on that of a slice, which goes by the clock."""
        now, batches = self.round, min(_BATCHES, recorder.length) if recorder.has_running else 1
        room = _CELLS_AT_ONCE // max(1, recorder.width * len(self.chains))
        now.chunk = now.chunk or max(1, min(self.at_once // thin, room))
        with self.pausing() as pause:
            for batch, stop in enumerate(np.linspace(0, recorder.length, batches + 1).astype(int).tolist()[1:]):
                while recorder.done < stop:
                    out = recorder.buffer(min(now.chunk, stop - recorder.done))
                    if now.filled:
                        out[:, :, : now.filled] = self._buffer
                    self._buffer = out
                    while left := out.shape[2] - now.filled:
                        pause()
                        length = min(max(1, self._pace // thin), left)
                        part = out[:, :, now.filled : now.filled + length]
                        self._slice(self.sampler.code.record, length * thin, thin, recorder.kept, part)
                        now.filled += length
                    self._hand_over(recorder, out)
                if recorder.batched < stop:
                    recorder.end_batch(2 * batch // batches)
            self.save()

    def _hand_over(self, recorder: Recorder, draws: Numbers) -> None:
        self.round.filled = 0
        recorder.add(draws, self.rng)
        for _, tuner in self.tuners:
            tuner.note(self._thin)

    def _slice(self, steps: Numbers, sweeps: int, thin: int, kept: Numbers, out: Numbers) -> None:
        """Also sets the pace, since a sweep of NUTS may take a hundred times as long as was planned."""
        began, seconds = time.perf_counter(), _SLICE_SECONDS * (4 if self.request.sweeper else 1)
        self._advance(steps, sweeps, thin, kept, out)
        taken = max(time.perf_counter() - began, 1e-6)
        self._pace = max(1, int(min(sweeps * seconds / taken, max(16 * sweeps, self._pace))))

    def _advance(self, steps: Numbers, sweeps: int, thin: int, kept: Numbers, out: Numbers) -> None:
        """`out` has shape (rows, chains, draws). If `thin` is 0, no draw is kept."""
        if self.request.sweeper:
            self.request.sweeper(self, steps, sweeps, thin, kept, out)
        else:

            def run(at: int) -> None:
                sweep_chain(self.chains[at], steps, sweeps, thin, self.settings.scan == "random", kept, out[:, at])

            self._for_each_chain(run, sweeps * self.sampler.work)
        self.swept += sweeps
        progress.report("sampling", self.swept / self.planned)
        for chain in self.chains:
            if chain.record[frame.FAULT]:
                self.sampler.refuse_impossible(self.graph, chain)
                raise self._improper(int(chain.record[frame.FAULT]) - 1)

    def _for_each_chain(self, run: Callable[[int], None], work: float) -> None:
        has_threads = thread_count(self.request.threads, len(self.chains)) > 1
        if not self.pool or work < (_WORK_WORTH_THREADS if has_threads else _WORK_WORTH_WATCHING):
            for at in range(len(self.chains)):
                run(at)
            return
        futures = [self.pool.submit(run, at) for at in range(len(self.chains))]
        try:
            while wait(futures, _PATIENCE).not_done:
                # The chains are part way through a sweep, which no checkpoint can hold.
                self._allow(False)
        except KeyboardInterrupt:
            for chain in self.chains:
                chain.record[frame.STOP] = True
            wait([future for future in futures if not future.cancel()])
            raise
        for future in futures:
            future.result()

    def _improper(self, address: int) -> NotConverged:
        array, offset = [item for item in self.sampler.layout.offsets.items() if item[1] <= address][-1]
        name = self.graph.store.element_name(array.name, array.axes, address - offset)
        cure = "the posterior may be improper: give it a proper prior, or more data"
        return NotConverged(f"the distribution of `{name}` given the rest has no finite total", help=cure)

    def _proposing(self, chain: Chain) -> list[tuple[str, Numbers]]:
        """Each node that moves by proposals, and its sites' memory, a row each."""
        steps = zip(self.sampler.steps, pairwise(self.sampler.memory_starts))
        return [
            (step.proposes_for, chain.memory[start:stop].reshape(-1, step.memory))
            for step, (start, stop) in steps
            if step.proposes_for
        ]

    def _acceptance(self) -> dict[str, float]:
        totals: dict[str, Numbers] = {}
        for chain in self.chains:
            for name, memory in self._proposing(chain):
                totals[name] = totals.get(name, 0) + memory[:, [walks.ACCEPTED, walks.PROPOSED]].sum(axis=0)
        return {name: float(accepted / proposed) for name, (accepted, proposed) in totals.items() if proposed}
