"""Drawing cases until there are enough, and the verdict on them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl import progress
from ppl.backends.interrupted import interruption, thinning
from ppl.backends.mcmc.settings import Settings
from ppl.backends.options import whole_number
from ppl.backends.protocol import Plan, Refusal, Request
from ppl.backends.registry import backend_named
from ppl.backends.weighting.laws import LawCases, undrawable
from ppl.backends.weighting.pool import Pool
from ppl.backends.weighting.tables import TableCases
from ppl.errors import Intractable, NotConverged, counted, listing
from ppl.factors.graph import FactorGraph
from ppl.interrupts import keeping, postponed
from ppl.ir.operations import Numbers
from ppl.results.posterior import Answer
from ppl.results.sampled import MOST_DRAWS
from ppl.results.verdict import LEAST_ESS, Fault
from ppl.results.weighted import WeightedAnswer, Weights

_FIRST_DRAWS = 1000
# The default budget, in rough nanoseconds and in cases.
_MOST_COST, _FEWEST_CASES, _MOST_CASES = 1e10, 64_000, 100_000_000
# A run that passes goes on, within this share of the default budget, while what it has not met could matter.
_CAUTION = 1 / 32
_FEWEST_HITS = 100
# How far the estimate of the evidence may fall short: in standard errors, and then in all.
_MOST_ERRORS, _MOST_MISSED = 5, 0.01
_MOST_BYTES, _FEWEST_KEPT, _MOST_KEPT = 1 << 28, 1024, 1 << 22
_MOST_NEEDED = 1 << 28


def plan_run(graph: FactorGraph, request: Request, rejects: bool) -> Plan | Refusal:
    rng = np.random.default_rng(request.seed)
    source: TableCases | LawCases
    if TableCases.suit(graph):
        source = TableCases(graph, rng)
    else:
        if refusal := undrawable(graph):
            return refusal
        source = LawCases(graph, rng)
        if rejects and source.unbounded:
            return source.unbounded
    run = _Run(source, request, rejects, rng)
    fate = "keep each with the chance that it fits the evidence" if rejects else "weigh each by the evidence"
    steps = [f"draw cases forward, up to {run.budget:,}, and {fate}"]
    return Plan(run.answer, source.cost * run.first, lambda: steps)


class _Run:
    def __init__(
        self, source: TableCases | LawCases, request: Request, rejects: bool, rng: np.random.Generator
    ) -> None:
        options = request.options
        self.source, self.graph, self.request, self.rejects, self.rng = source, source.graph, request, rejects, rng
        counts = Settings.of(options)
        self.chains, self.draws = counts.chains, counts.draws
        self.needed = max(whole_number(options, "effective_size") or 0, LEAST_ESS)
        self.first = self.chains * (self.draws or _FIRST_DRAWS)
        if self.first > MOST_DRAWS:
            raise Intractable(f"`draws` times `chains` is at most {MOST_DRAWS:,}", help="ask for fewer draws")
        if self.needed > LEAST_ESS and self.needed * source.width > _MOST_NEEDED:
            message = f"that `effective_size` would keep cases of over {_MOST_NEEDED:,} values in all"
            raise Intractable(message, help=f"ask for at most {max(LEAST_ESS, _MOST_NEEDED // source.width):,}")
        usual = int(np.clip(_MOST_COST / source.cost, _FEWEST_CASES, _MOST_CASES))
        self.budget = self.chains * (counts.max_sweeps or 0)
        self.budget = self.budget or max(usual, 16 * self.first, 16 * self.needed)
        self.budget = self.first if self.draws and not rejects else self.budget
        self.cautious = min(int(usual * _CAUTION), self.budget)
        capacity = int(np.clip(_MOST_BYTES // max(1, source.case_bytes), _FEWEST_KEPT, _MOST_KEPT))
        # A pool that is full must still be able to pass.
        self.pool = Pool(max(capacity, 2 * self.needed), source.bound if rejects else -np.inf, rng)

    def answer(self) -> WeightedAnswer:
        with keeping(lambda: self._so_far if self.pool.held else None):
            return self._until_checked()

    def _so_far(self, most: float) -> WeightedAnswer:
        pool = self.pool
        pool.capacity = min(pool.capacity, pool.held // thinning(pool.held, self.source.width, most, _FEWEST_KEPT))
        logs, cases = pool.contents()
        return self._answer(Weights(logs), cases, is_cut=True)

    def _until_checked(self) -> WeightedAnswer:
        pool, goal, may_be_impossible = self.pool, self.first, True
        while True:
            self._draw(min(goal, self.budget))
            is_over = pool.tried >= self.budget
            if not pool.held:
                if may_be_impossible and (is_over or pool.tried >= self.cautious):
                    # It raises `ImpossibleEvidence` if that is why.
                    self._exact_log_evidence(_MOST_COST)
                    may_be_impossible = False
                if is_over:
                    raise self._nothing_fits()
                goal = 4 * pool.tried
                continue
            logs, cases = pool.contents()
            weights = Weights(logs)
            shortfall = self.first / pool.fitted if self.draws else self.needed / weights.trusted_size
            if self.rejects:
                shortfall = max(shortfall, self.first / pool.fitted * (pool.tried < self.cautious))
            elif not self.draws and shortfall <= 1 and self._has_missed(weights):
                shortfall = 4
            if is_over or shortfall <= 1:
                is_wary = not (is_over or self.draws) and pool.tried < self.cautious
                if not (is_wary and self._could_be_outweighed(weights) and self.source.bound < np.inf):
                    answer = self._answer(weights, cases)
                    if not (is_wary and self._has_rare_event(answer)):
                        return answer
                goal = min(4 * pool.tried, self.cautious)
            else:
                goal = int(pool.tried * np.clip(1.1 * shortfall, 1.25, 8)) + 1

    def _draw(self, goal: int) -> None:
        pool, most = self.pool, self.first if self.rejects and self.draws else None
        step = min(self.source.cases_at_once, max(1024, int(1e8 / self.source.cost)))
        while pool.tried < goal and pool.fitted != most:
            logs, cases = self.source.weigh(min(step, goal - pool.tried))
            with postponed():
                pool.add(logs, cases, most)
            progress.report("drawing cases", pool.tried / self.budget)

    def _could_be_outweighed(self, weights: Weights) -> bool:
        """Whether a few cases of the greatest possible weight would outweigh all so far."""
        return not self.rejects and weights.log_total < self.source.bound + np.log(_FEWEST_HITS)

    def _has_missed(self, weights: Weights) -> bool:
        """Whether cases too rare to have been drawn hold much of the posterior. The weights alone cannot show it."""
        if not self._could_be_outweighed(weights) or self._reference is None:
            return False
        estimate = weights.log_total - np.log(self.pool.tried) + self.source.log_scale
        return bool(self._reference - estimate > _MOST_ERRORS / np.sqrt(weights.size) + _MOST_MISSED)

    @cached_property
    def _reference(self) -> float | None:
        return self._exact_log_evidence(_MOST_COST * _CAUTION)

    def _has_rare_event(self, answer: WeightedAnswer) -> bool:
        events = [target for target in self.request.targets or () if target.is_event and not target.value.axes]
        chances = [probs.min() for event in events if (probs := answer.estimate(event).probs) is not None]
        return bool(min(chances, default=1) * answer.weights.size < _FEWEST_HITS)

    def _answer(self, weights: Weights, cases: Numbers, is_cut: bool = False) -> WeightedAnswer:
        pool = self.pool
        if self.rejects:
            note, length = f"{pool.fitted:,} of {counted(pool.tried, 'case')} accepted", pool.held // self.chains
        else:
            note = f"{counted(pool.tried, 'case')}, effective sample size {weights.size:,.0f}"
            length = self.draws or max(_FIRST_DRAWS, int(weights.size) // self.chains)
            length = min(length, pool.held // self.chains) if is_cut else length
        note += f"; {pool.held:,} kept, to save memory" * (pool.held < pool.fitted)
        shape = (self.chains, length) if length else (1, pool.held)
        faults = [interruption(node.name) for node in self.graph.program.nodes[:1]] if is_cut else self._faults(weights)
        return WeightedAnswer(
            self.graph, self.source.batch(cases), weights, shape, self.request.targets, faults, note, self.rng
        )

    def _faults(self, weights: Weights) -> list[Fault]:
        if weights.size < self.needed:
            description = f"has an effective sample size of {weights.size:.0f}"
        elif weights.trusted_size < self.needed:
            description = "has weights so heavy-tailed that its effective sample size cannot be trusted"
        elif self._has_missed(weights):
            description = "has much of its posterior in cases too rare to have been drawn"
        elif self.rejects and self.draws and self.pool.fitted < self.first:
            description = f"has only {self.pool.fitted:,} of the {self.first:,} draws that were asked for"
        else:
            return []
        # The weights are those of whole cases, so every unknown has the same fault.
        names = [node.name for node in self.graph.latents]
        return [Fault(name, name, "uneven", description) for name in names[:1]]

    def _exact_log_evidence(self, most_cost: float) -> float | None:
        """None if it is not affordable."""
        with suppress(Intractable):
            plan = backend_named("eliminate").plan(self.graph, replace(self.request, targets=[], options={}))
            if isinstance(plan, Plan) and plan.cost < most_cost and isinstance(answer := plan.run(), Answer):
                return answer.log_evidence
        return None

    def _nothing_fits(self) -> NotConverged:
        graph = self.graph
        held = [node.name for node in graph.program.nodes if not graph.store.hidden(node.stored).all()]
        held = list(dict.fromkeys([*held, *(factor.name for factor in graph.factors if factor.name)]))
        subject = f"the evidence on {listing(f'`{name}`' for name in held)}" if held else "the factors"
        other = '`method="likelihood-weighting"`' if self.rejects else '`method="gibbs"`'
        cure = f"it may only be unlikely: raise `max_sweeps`, or use {other} or an exact method"
        return NotConverged(f"no sample fits {subject}, among {counted(self.pool.tried, 'case')}", help=cure)
