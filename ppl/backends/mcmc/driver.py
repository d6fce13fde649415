"""Chains, warm-up, stopping and progress, for every sampler."""

from __future__ import annotations

import math
import time
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ppl import progress
from ppl.backends.mcmc.checkpoints import Checkpoint, plain_state, restore_plain
from ppl.backends.mcmc.kernels import frame, walks
from ppl.backends.mcmc.machine import Chain, Sampler, Visited
from ppl.backends.mcmc.recording import Recorder
from ppl.backends.mcmc.remote import sweep_chain
from ppl.backends.mcmc.settings import Settings
from ppl.backends.mcmc.strays import strays
from ppl.backends.protocol import Request
from ppl.errors import Intractable, NotConverged, counted
from ppl.factors.graph import FactorGraph
from ppl.interrupts import Interrupted, postponed
from ppl.ir.operations import Numbers
from ppl.results.posterior import Answer
from ppl.results.sampled import Record, SampledAnswer
from ppl.results.verdict import Fault
from ppl.threads import thread_count

_FIRST_DRAWS = 1000
# A long run is thinned to this many draws a chain, or for a rare event to this many values in all.
_MOST_DRAWS_KEPT, _MOST_VALUES_KEPT = 4000, 1 << 21
# A run goes on, within this much work, until an event that was asked about has gone each way this often.
_RARE_WORK, _FEWEST_HITS = 1e7, 100
_BATCHES = 20
_SETTLING_SWEEPS = 25
_MOST_RESTARTS = 10
# A kernel returns after about this many operations, so that Ctrl-C and progress are prompt.
_WORK_AT_ONCE = 1e7
_SLICE_SECONDS, _FIRST_SLICES = 0.1, 64
# A failed round with no more values than this is kept during the next, in case that is interrupted.
_MOST_VALUES_SPARED = 1 << 22
_CELLS_AT_ONCE = 1 << 21
_WORK_WORTH_THREADS = 2e5
# The default budget in sweeps, which shrinks for a large model so that a hopeless run ends in minutes.
MOST_SWEEPS, FEWEST_SWEEPS, _MOST_WORK = 500_000, 16_000, 5e9
# Where nothing drifts, a run that has used this share of that budget ends if it needs this many times the whole.
_FAIR_TRIAL, _HOPELESS = 1 / 16, 4


class Rival(NamedTuple):
    """Another sampler for when the checks fail. `need` is the work that it would take, once a trial has shown that."""

    make: Callable[[], Sampler]
    need: float | None = None


def sample(
    graph: FactorGraph, sampler: Sampler, request: Request, settings: Settings, rival: Rival | None = None
) -> SampledAnswer:
    if checkpoint := Checkpoint.of(graph, request, sampler.method, f"pooled {settings.max_sweeps}"):
        request = replace(request, seed=checkpoint.seed)
    threads = thread_count(request.threads, settings.chains)
    with ThreadPoolExecutor(threads) as pool:
        shared = request, settings, pool if threads > 1 else None
        if checkpoint and (saved := checkpoint.take()):
            with checkpoint.reading():
                sampler, rival = _followed(sampler, rival, saved["lineage"], saved["need"])
                run = Run(graph, sampler, *shared, rival, spent=tuple(saved["spent"]))
                run.restore(saved)
            del saved
        else:
            run = Run(graph, sampler, *shared, rival)
        run.checkpoint = checkpoint
        try:
            while isinstance(outcome := run.until_checked(), Run):
                run = outcome
        except KeyboardInterrupt as stop:
            raise Interrupted(run.so_far()).with_traceback(stop.__traceback__) from None
        return outcome


def _followed(
    sampler: Sampler, rival: Rival | None, lineage: Sequence[str], need: float | None
) -> tuple[Sampler, Rival | None]:
    """The sampler and the rival that a run has after these changes of sampler."""
    for change in lineage:
        other = sampler.stronger if change == "stronger" else rival.make() if rival else None
        if other is None:
            raise ValueError(change)
        is_trial = change == "rival" and rival and rival.need is None
        sampler, rival = other, _tried(sampler, math.inf if need is None else need) if is_trial else None
    return sampler, rival


def _tried(sampler: Sampler, need: float) -> Rival:
    return Rival(lambda: sampler, need)


def interruption(name: str) -> Fault:
    return Fault(name, name, "slow", "and the rest were interrupted before the checks had passed")


@dataclass
class Round:
    """What a round that follows the `first` sweeps is to do, and how far it has got."""

    first: int
    warmup: int
    sweeps: int
    most_kept: int = _MOST_DRAWS_KEPT
    warmed: int = 0
    # After which sweeps each tuner adapts; None until warm-up has begun.
    stops: list[list[int]] | None = None
    is_warm: bool = False
    # How many draws go to the recorder at once, and how many of the next such chunk are made.
    chunk: int = 0
    filled: int = 0


def _fewest_hits(records: list[Record]) -> float:
    """How often the rarer outcome came up, for the rarest of the single events that were asked about."""
    events = [record.draws for record in records if record.quantity.is_event and record.draws is not None]
    return min((min(draws.sum(), draws.size - draws.sum()) for draws in events if len(draws) == 1), default=np.inf)


class Run:
    def __init__(
        self,
        graph: FactorGraph,
        sampler: Sampler,
        request: Request,
        settings: Settings,
        pool: ThreadPoolExecutor | None,
        rival: Rival | None = None,
        before: Sequence[Chain] = (),
        spent: tuple[int, ...] = (),
    ) -> None:
        """The chains go on from those `before`, if any: a fresh start could miss a mode that they have found.

        `spent` has the sweeps of each earlier attempt from which a chain had to start again.
        """
        self.graph, self.sampler, self.request, self.settings, self.pool = graph, sampler, request, settings, pool
        turn, self.spent = (1 + bool(rival), *[0] * len(spent)) if before else (), spent
        own, *seeds = np.random.SeedSequence(request.seed, spawn_key=turn).spawn(settings.chains + 1)
        self.rng, environment = np.random.default_rng(own), sampler.code.link(graph.store)
        self.chains, self.rival = [Chain(sampler, environment, seed) for seed in seeds], rival
        for chain, old in zip(self.chains, before):
            chain.state[:], chain.held = old.state, old.held
        self.is_started, self.swept, self.planned = bool(before), 0, 0
        self.tuners = [
            (step, step.tuner([chain.memory[start:stop] for chain in self.chains], settings))
            for step, (start, stop) in zip(sampler.steps, pairwise(sampler.memory_starts))
            if step.tuner
        ]
        # How the sampler has been changed since the first: to a "stronger" one, or to the "rival".
        self.lineage: tuple[str, ...] = ()
        self.checkpoint: Checkpoint | None = None
        self.round, self._pace = Round(0, 0, 0), max(1, int(_WORK_AT_ONCE / sampler.work) // _FIRST_SLICES)
        self._recorder: Recorder | None = None
        self._buffer: Numbers = np.zeros((0, 0, 0))
        # The last round, for Ctrl-C, until this one has more to show.
        self._earlier: SampledAnswer | None = None

    @property
    def work(self) -> float:
        """Of a sweep, as far as the run has shown it."""
        return self.sampler.work + sum(step.work * (tuner.effort - 1) for step, tuner in self.tuners)

    @property
    def at_once(self) -> int:
        return max(1, min([int(_WORK_AT_ONCE / self.work), *(tuner.most_sweeps for _, tuner in self.tuners)]))

    @property
    def budget(self) -> int:
        fewest = FEWEST_SWEEPS // (4 if self.sampler.method == "nuts" else 1)
        whole = self.settings.max_sweeps or int(np.clip(_MOST_WORK / self.work, fewest, MOST_SWEEPS))
        return max(whole // 2, whole - sum(self.spent))

    def until_checked(self) -> SampledAnswer | Run:
        """The answer, or another run to go on with.

        A round that fails counts as warm-up for the next, which is longer and thinned to fit.
        """
        settings, budget = self.settings, self.budget
        if not self.round.sweeps:
            warmup, sweeps = settings.warmup, settings.draws or _FIRST_DRAWS
            if settings.draws is None and warmup + sweeps > budget:
                warmup, sweeps = min(warmup, budget // 2), budget - min(warmup, budget // 2)
            self.round = Round(0, warmup, sweeps)
        while True:
            sweeps, most_kept, thin = self.round.sweeps, self.round.most_kept, self._thin
            recorder = self._recorder = self._recorder or self._new_recorder()
            if not self.is_started:
                self.sampler.start(self.graph, self.chains, self.rng)
                self.is_started = True
            self.planned = self.round.first + self.round.warmup + recorder.length * thin
            self._warm_up(self.round.warmup)
            self._record(recorder, thin)
            records, faults = recorder.finish()
            faults = faults or self._trapped(records, recorder.length * thin)
            noted = [tuner.finish() for _, tuner in self.tuners]
            faults, budget = faults + [fault for _, found in noted for fault in found], self.budget
            left, is_spent = budget - self.swept, any(tuner.is_spent for _, tuner in self.tuners)
            shortfalls = [fault.shortfall for fault in faults]
            if self.swept * self.work < _RARE_WORK and (hits := _fewest_hits(records)) < _FEWEST_HITS:
                shortfalls.append(_FEWEST_HITS / max(hits, 1))
                most_kept = max(_MOST_DRAWS_KEPT, _MOST_VALUES_KEPT // (settings.chains * recorder.width))
            if (settings.draws and not (is_spent and self.rival)) or not shortfalls:
                break
            if self._restarts_strays(recorder, faults):
                return self._followed_by((), self.sampler, self.rival, self.chains, (*self.spent, self.swept))
            most_kept = min(most_kept, recorder.longest)
            is_last = is_spent or left < sweeps or self._is_hopeless(faults, sweeps, budget)
            need = math.inf if is_last else sweeps * max(shortfalls) * self.work
            warmup = min(sweeps, left) // 8
            sweeps = int(min(left - warmup, sweeps * np.clip(1.4 * max(shortfalls), 2, 8)))
            stronger = self.sampler.stronger if faults else None
            if stronger and (is_last or sweeps * self.sampler.work > _FIRST_DRAWS * stronger.work):
                return self._followed_by(("stronger",), stronger)
            if faults and (other := self._better_sampler(need, faults)):
                rival = _tried(self.sampler, need) if self.rival and self.rival.need is None else None
                return self._followed_by(("rival",), other, rival, self.chains)
            if is_last:
                break
            is_small = recorder.width * settings.chains * recorder.length <= _MOST_VALUES_SPARED
            self._earlier = self._answer(recorder, records, faults, noted, is_cut=True) if is_small else None
            # This round's draws must be freed before the next one's are made.
            self._recorder, self._buffer = None, np.zeros((0, 0, 0))
            del recorder, records
            self.round = Round(self.swept, warmup, sweeps, most_kept)
        return self._answer(recorder, records, faults, noted)

    @property
    def _thin(self) -> int:
        return 1 if self.settings.draws else -(-self.round.sweeps // self.round.most_kept)

    def _new_recorder(self) -> Recorder:
        draws = self.round.sweeps // self._thin
        return Recorder(self.graph, self.sampler.layout, self.request.targets, self.settings.chains, draws)

    def _followed_by(
        self,
        change: tuple[str, ...],
        sampler: Sampler,
        rival: Rival | None = None,
        before: Sequence[Chain] = (),
        spent: tuple[int, ...] = (),
    ) -> Run:
        run = Run(self.graph, sampler, self.request, self.settings, self.pool, rival, before, spent)
        run.lineage, run.checkpoint = self.lineage + change, self.checkpoint
        return run

    def _answer(
        self,
        recorder: Recorder,
        records: list[Record],
        faults: list[Fault],
        noted: Sequence[tuple[dict[str, Numbers], list[Fault]]],
        is_cut: bool = False,
    ) -> SampledAnswer:
        if not self.sampler.may_drift:
            faults = [fault._replace(kind="modes") if fault.kind in ("apart", "stuck") else fault for fault in faults]
        faults = [interruption(record.quantity.name) for record in records[:1] if is_cut] + faults
        note = f"{counted(self.settings.chains, 'chain')} of {counted(recorder.length, 'draw')}"
        note += f" from {counted(self.swept, 'sweep')}{recorder.alignment.note}"
        shape, sweeps = (self.settings.chains, recorder.length), recorder.length * self._thin
        answer = SampledAnswer(self.graph, records, shape, faults, self._acceptance(), note, sweeps)
        answer.method = self.sampler.method
        answer.sample_stats = {
            name: values for found, _ in noted for name, values in found.items() if values.shape == shape
        }
        return answer

    def so_far(self) -> Callable[[], Answer] | None:
        """After Ctrl-C: what makes an answer of the draws at hand, if there are any."""
        recorder, earlier, filled = self._recorder, self._earlier, self.round.filled
        if not recorder or (recorder.done + filled) * self._thin <= (earlier.sweeps if earlier else 0):
            return (lambda: earlier) if earlier else None

        def make() -> SampledAnswer:
            if filled:
                self._hand_over(recorder, self._buffer[:, :, :filled])
            recorder.cut_short()
            records, faults = recorder.finish()
            noted = [tuner.finish() for _, tuner in self.tuners]
            faults += [fault for _, found in noted for fault in found]
            return self._answer(recorder, records, faults, noted, is_cut=True)

        return make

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
            state |= {"lineage": self.lineage, "need": self.rival and self.rival.need, "spent": self.spent}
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
            self.lineage, self._recorder = tuple(state["lineage"]), self._new_recorder()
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
        with postponed(self.save) as allow:

            def pause() -> None:
                allow()
                if self.checkpoint and self.checkpoint.is_due:
                    self.save()

            yield pause

    def _restarts_strays(self, recorder: Recorder, faults: list[Fault]) -> bool:
        """They start afresh, not beside the others, so that all must still find the same mode by themselves."""
        has_room = len(self.spent) < _MOST_RESTARTS and sum(self.spent) + 2 * self.swept <= self.budget
        if not (has_room and self.sampler.may_drift and any(fault.kind == "apart" for fault in faults)):
            return False
        if found := strays(recorder, self.rng):
            self.sampler.start(self.graph, [self.chains[at] for at in found], self.rng)
        return bool(found)

    def _better_sampler(self, need: float, faults: list[Fault]) -> Sampler | None:
        """The rival, if it is worth a trial beside the work that this one would `need`, or did better in its own."""
        if self.rival is None:
            return None
        try:
            other = self.rival.make()
        except Intractable:
            return None
        if self.rival.need is not None:
            return other if need > 3 * self.rival.need else None
        # A few divergences or a small shortfall are usual for NUTS, and cheaply mended.
        is_poor = self.sampler.method != "nuts" or need == math.inf or max(fault.shortfall for fault in faults) > 8
        return other if is_poor and need > 2 * _FIRST_DRAWS * other.work else None

    def _is_hopeless(self, faults: list[Fault], sweeps: int, budget: int) -> bool:
        if self.sampler.may_drift or self.settings.max_sweeps or sweeps <= _FIRST_DRAWS:
            return False
        needed = sweeps * max((fault.shortfall for fault in faults), default=0)
        return self.swept >= _FAIR_TRIAL * budget and needed > _HOPELESS * budget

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

            each = self.pool.map if self.pool and sweeps * self.sampler.work > _WORK_WORTH_THREADS else map
            list(each(run, range(len(self.chains))))
        self.swept += sweeps
        progress.report("sampling", self.swept / self.planned)
        for chain in self.chains:
            if chain.record[frame.FAULT]:
                self.sampler.refuse_impossible(self.graph, chain)
                raise self._improper(int(chain.record[frame.FAULT]) - 1)

    def _improper(self, address: int) -> NotConverged:
        array, offset = [item for item in self.sampler.layout.offsets.items() if item[1] <= address][-1]
        name = self.graph.store.element_name(array.name, array.axes, address - offset)
        cure = "the posterior may be improper: give it a proper prior, or more data"
        return NotConverged(f"the distribution of `{name}` given the rest has no finite total", help=cure)

    def _trapped(self, records: list[Record], sweeps: int) -> list[Fault]:
        graph, lows = self.graph, self.sampler.layout.lows
        if not self.sampler.at_risk.size:
            return []
        parts = [
            (graph.offsets[node] + record.addresses, record.diagnostics.mean - lows.get(node, 0), record.diagnostics.sd)
            for record in records
            if (node := record.quantity.node)
        ]
        elements, means, sds = map(np.concatenate, zip(*parts))
        elements, at, _ = np.intersect1d(elements, self.sampler.at_risk, return_indices=True)
        element = self.sampler.trapped(graph, self.chains[0], Visited(elements, means[at], sds[at], sweeps), self.rng)
        if element is None:
            return []
        owner = graph.program.nodes[int(graph.node_numbers(np.array(element)))]
        is_still = sds[at[elements.searchsorted(element)]] == 0
        how = "never moved, though it has other possible values" if is_still else "has a mode that no chain visited"
        return [Fault(owner.name, graph.element_name(element), "stuck", how)]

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
