"""Chains, warm-up, stopping and progress, for every sampler."""

from __future__ import annotations

import math
import os
from bisect import bisect
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ppl import progress
from ppl.backends.mcmc.kernels import frame, walks
from ppl.backends.mcmc.machine import Chain, Sampler, Visited
from ppl.backends.mcmc.recording import Recorder
from ppl.backends.mcmc.remote import sweep_chain
from ppl.backends.mcmc.settings import Settings
from ppl.backends.mcmc.strays import strays
from ppl.backends.protocol import Request
from ppl.errors import Intractable, NotConverged, counted
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.results.sampled import Record, SampledAnswer
from ppl.results.verdict import Fault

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
    threads = min(request.threads or os.cpu_count() or 1, settings.chains)
    with ThreadPoolExecutor(threads) as pool:
        return Run(graph, sampler, request, settings, pool if threads > 1 else None, rival).until_checked()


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

    def until_checked(self) -> SampledAnswer:
        """A round that fails counts as warm-up for the next, which is longer and thinned to fit."""
        settings, budget = self.settings, self.budget
        warmup, sweeps = settings.warmup, settings.draws or _FIRST_DRAWS
        if settings.draws is None and warmup + sweeps > budget:
            warmup, sweeps = min(warmup, budget // 2), budget - min(warmup, budget // 2)
        most_kept = _MOST_DRAWS_KEPT
        while True:
            thin = 1 if settings.draws else -(-sweeps // most_kept)
            recorder = Recorder(self.graph, self.sampler.layout, self.request.targets, settings.chains, sweeps // thin)
            if not self.is_started:
                self.sampler.start(self.graph, self.chains, self.rng)
                self.is_started = True
            self.planned = self.swept + warmup + recorder.length * thin
            self._warm_up(warmup)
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
                del recorder, records
                shared = self.graph, self.sampler, self.request, settings, self.pool, self.rival
                return Run(*shared, self.chains, (*self.spent, self.swept)).until_checked()
            most_kept = min(most_kept, recorder.longest)
            is_last = is_spent or left < sweeps or self._is_hopeless(faults, sweeps, budget)
            need = math.inf if is_last else sweeps * max(shortfalls) * self.work
            warmup = min(sweeps, left) // 8
            sweeps = int(min(left - warmup, sweeps * np.clip(1.4 * max(shortfalls), 2, 8)))
            stronger = self.sampler.stronger if faults else None
            if stronger and (is_last or sweeps * self.sampler.work > _FIRST_DRAWS * stronger.work):
                del recorder, records
                return Run(self.graph, stronger, self.request, settings, self.pool).until_checked()
            if faults and (other := self._better_sampler(need, faults)):
                del recorder, records
                rival = Rival(lambda: self.sampler, need) if self.rival and self.rival.need is None else None
                return Run(self.graph, other, self.request, settings, self.pool, rival, self.chains).until_checked()
            if is_last:
                break
            # This round's draws must be freed before the next one's are made.
            del recorder, records
        if not self.sampler.may_drift:
            faults = [fault._replace(kind="modes") if fault.kind in ("apart", "stuck") else fault for fault in faults]
        note = f"{counted(settings.chains, 'chain')} of {counted(recorder.length, 'draw')}"
        note += f" from {counted(self.swept, 'sweep')}{recorder.alignment.note}"
        shape = settings.chains, recorder.length
        answer = SampledAnswer(self.graph, records, shape, faults, self._acceptance(), note, recorder.length * thin)
        answer.method = self.sampler.method
        answer.sample_stats = {
            name: values for found, _ in noted for name, values in found.items() if values.shape == shape
        }
        return answer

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
        for chain in self.chains:
            chain.record[frame.ADAPTING] = self.swept + 1
        settling = 0 if self.swept else min(_SETTLING_SWEEPS, sweeps // 8)
        phases, done = [*self.sampler.settling, self.sampler.code.record], 0
        stops = [tuner.begin(sweeps) for _, tuner in self.tuners]
        ends = [settling * number for number in range(1, len(phases))]
        for end in sorted({*ends, *(stop for own in stops for stop in own), sweeps}):
            while done < end:
                length, nothing = min(self.at_once, end - done), np.zeros((0, len(self.chains), 0))
                self._advance(phases[bisect(ends, done)], length, 0, np.zeros(0, dtype=np.int64), nothing)
                done += length
            for (_, tuner), own in zip(self.tuners, stops):
                if end in own:
                    tuner.adapt(end)
        for _, tuner in self.tuners:
            tuner.end_warmup()
        for chain in self.chains:
            chain.record[frame.ADAPTING] = 0
            for _, memory in self._proposing(chain):
                memory[:, [walks.PROPOSED, walks.ACCEPTED]] = 0

    def _record(self, recorder: Recorder, thin: int) -> None:
        batches = min(_BATCHES, recorder.length) if recorder.has_running else 1
        most = max(1, min(self.at_once // thin, _CELLS_AT_ONCE // max(1, recorder.width * len(self.chains))))
        for batch, (first, stop) in enumerate(
            pairwise(np.linspace(0, recorder.length, batches + 1).astype(int).tolist())
        ):
            for done in range(first, stop, most):
                length = min(most, stop - done)
                out = recorder.buffer(length)
                self._advance(self.sampler.code.record, length * thin, thin, recorder.kept, out)
                recorder.add(out, self.rng)
                for _, tuner in self.tuners:
                    tuner.note(thin)
            recorder.end_batch(2 * batch // batches)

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
