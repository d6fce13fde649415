"""Rounds of sampling until the checks pass, for every sampler."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.backends.interrupted import interruption
from ppl.backends.mcmc.checkpoints import Checkpoint
from ppl.backends.mcmc.machine import Chain, Sampler, Visited
from ppl.backends.mcmc.recording import Recorder
from ppl.backends.mcmc.settings import Settings
from ppl.backends.mcmc.strays import strays
from ppl.backends.mcmc.sweeping import Round, Sweeping
from ppl.backends.protocol import Request
from ppl.errors import Intractable, counted
from ppl.factors.graph import FactorGraph
from ppl.interrupts import keeping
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
_MOST_RESTARTS = 10
# A failed round with no more values than this is kept during the next, in case that is interrupted.
_MOST_VALUES_SPARED = 1 << 22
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
    with ThreadPoolExecutor(thread_count(request.threads, settings.chains)) as pool:
        shared = request, settings, pool
        if checkpoint and (saved := checkpoint.take()):
            with checkpoint.reading():
                sampler, rival = _followed(sampler, rival, saved["lineage"], saved["need"])
                run = Run(graph, sampler, *shared, rival)
                run.restore(saved)
            del saved
        else:
            run = Run(graph, sampler, *shared, rival)
        run.checkpoint = checkpoint
        with keeping(lambda: run.so_far()):
            while isinstance(outcome := run.until_checked(), Run):
                run = outcome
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


def _fewest_hits(records: list[Record]) -> float:
    """How often the rarer outcome came up, for the rarest of the single events that were asked about."""
    events = [record.draws for record in records if record.quantity.is_event and record.draws is not None]
    return min((min(draws.sum(), draws.size - draws.sum()) for draws in events if len(draws) == 1), default=np.inf)


class Run(Sweeping):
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
        turn = (1 + bool(rival), *[0] * len(spent)) if before else ()
        super().__init__(graph, sampler, request, settings, pool, turn)
        self.rival, self.spent, self.is_started = rival, spent, bool(before)
        for chain, old in zip(self.chains, before):
            chain.state[:], chain.held = old.state, old.held
        # How the sampler has been changed since the first: to a "stronger" one, or to the "rival".
        self.lineage: tuple[str, ...] = ()
        # The last round, for Ctrl-C, until this one has more to show.
        self._earlier: SampledAnswer | None = None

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
            self.round = Round(0, warmup, sweeps, _MOST_DRAWS_KEPT)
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
            is_small = recorder.width * settings.chains * recorder.length <= _MOST_VALUES_SPARED
            self._earlier = self._answer(recorder, records, faults, noted, is_cut=True) if is_small else None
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
            # This round's draws must be freed before the next one's are made.
            self._recorder, self._buffer = None, np.zeros((0, 0, 0))
            del recorder, records
            self.round = Round(self.swept, warmup, sweeps, most_kept)
        return self._answer(recorder, records, faults, noted)

    def _followed_by(
        self,
        change: tuple[str, ...],
        sampler: Sampler,
        rival: Rival | None = None,
        before: Sequence[Chain] = (),
        spent: tuple[int, ...] = (),
    ) -> Run:
        run = Run(self.graph, sampler, self.request, self.settings, self.pool, rival, before, spent)
        run.lineage, run.checkpoint, run._earlier = self.lineage + change, self.checkpoint, self._earlier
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
        shape, sweeps = (self.settings.chains, recorder.length), recorder.done * self._thin
        answer = SampledAnswer(self.graph, records, shape, faults, self._acceptance(), note, sweeps)
        answer.method = self.sampler.method
        answer.sample_stats = {
            name: values for found, _ in noted for name, values in found.items() if values.shape == shape
        }
        return answer

    def so_far(self) -> Callable[[float], Answer] | None:
        """After Ctrl-C: what makes an answer of the draws at hand, if there are any."""
        recorder, earlier, filled = self._recorder, self._earlier, self.round.filled
        if not recorder or (recorder.done + filled) * self._thin <= (earlier.sweeps if earlier else 0):
            return (lambda _: earlier) if earlier else None

        def make(most: float) -> SampledAnswer:
            if filled:
                self._hand_over(recorder, self._buffer[:, :, :filled])
            recorder.cut_short(most)
            records, faults = recorder.finish()
            noted = [tuner.finish() for _, tuner in self.tuners]
            faults += [fault for _, found in noted for fault in found]
            return self._answer(recorder, records, faults, noted, is_cut=True)

        return make

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "lineage": self.lineage,
            "need": self.rival and self.rival.need,
            "spent": self.spent,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self.lineage, self.spent = tuple(state["lineage"]), tuple(state["spent"])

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
