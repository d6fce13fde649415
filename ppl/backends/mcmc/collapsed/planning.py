"""How a collapsed model is run: with its chains pooled and every element checked, or for one mode."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache

import numpy as np

from ppl.backends.interrupted import interruption
from ppl.backends.mcmc import driver
from ppl.backends.mcmc.collapsed.answer import ModeAnswer
from ppl.backends.mcmc.collapsed.modes import sample_one_mode
from ppl.backends.mcmc.collapsed.rewrite import Collapse
from ppl.backends.mcmc.collapsed.sampler import CollapsedSampler
from ppl.backends.mcmc.sampling import cost_of, lines_of
from ppl.backends.mcmc.settings import Settings
from ppl.backends.protocol import Plan, Request
from ppl.factors.forward import require_possible
from ppl.interrupts import keeping
from ppl.results.posterior import Answer
from ppl.results.verdict import LEAST_ESS

# The budget in which the chains of a small mixture must come to agree.
_TRIAL_WORK, _FEWEST_TRIAL_SWEEPS = 5e7, 4000
# Where this share of the labels keeps changing, and a sweep is no dearer than the last, they get a longer one.
_LOOSE, _PATIENT_WORK, _MOST_POOLED_WORK = 0.02, 1e9, 5e5
_SLOW_CELLS = 50_000


def _closed_form(collapse: Collapse, request: Request, settings: Settings) -> Plan:
    def run() -> Answer:
        graph, count = collapse.graph, settings.draws or LEAST_ESS // settings.chains
        for factor in collapse.others:
            require_possible(graph, factor, np.arange(len(graph.instances(factor))))
        seed = int(np.random.default_rng(request.seed).integers(1 << 62))
        answer = ModeAnswer(collapse, [{}] * (settings.chains * count), None, seed, settings.chains)
        answer.note = f"means and sds in closed form, and {settings.chains * count:,} independent draws on demand"
        return answer

    lines = [f"{table.node}: collapsed into counts, which give it in closed form" for table in collapse.tables]
    return Plan(run, sum(collapse.graph.store.count(table.axes) for table in collapse.tables), lambda: lines)


def _falling_back_on(answer: Answer) -> AbstractContextManager[None]:
    """For Ctrl-C in a later run that has no draws yet."""

    def make(_: float) -> Answer:
        answer.faults = [interruption(answer.graph.latents[0].name), *answer.faults]
        return answer

    return keeping(lambda: make)


def plan_collapsed(collapse: Collapse, request: Request, settings: Settings) -> Plan:
    if collapse.is_closed_form:
        return _closed_form(collapse, request, settings)
    graph, is_large = collapse.graph, collapse.has_many_modes or settings.checks == "joint"
    sampler = cache(lambda keeps_all: CollapsedSampler(collapse, settings, keeps_all))
    first = sampler(not is_large)

    def pooled(work: float) -> Answer:
        budget = int(np.clip(work / sampler(True).work, _FEWEST_TRIAL_SWEEPS, driver.MOST_SWEEPS))
        return driver.sample(graph, sampler(True), request, replace(settings, max_sweeps=settings.max_sweeps or budget))

    def one_mode() -> Answer:
        """Classes that keep changing hold no chain fast, and a short run would give only a rough idea of them."""
        mode = sample_one_mode(sampler(False), request, settings)
        may_pool = not collapse.tokens and settings.checks == "auto" and first.work < _MOST_POOLED_WORK
        if not (may_pool and mode.turnover > _LOOSE):
            return mode
        with _falling_back_on(mode):
            answer = pooled(_PATIENT_WORK)
        return mode if answer.faults and not settings.draws else answer

    def run() -> Answer:
        if is_large:
            return one_mode()
        if settings.draws or not collapse.is_mixture:
            return driver.sample(graph, first, request, settings)
        answer = pooled(_TRIAL_WORK)
        has_modes = answer.faults and all(fault.kind in ("apart", "slow", "divergent") for fault in answer.faults)
        with _falling_back_on(answer):
            return one_mode() if has_modes and not settings.max_sweeps else answer

    lines = lines_of(graph, first)
    if (cells := first.slow_topic_cells) > _SLOW_CELLS:
        lines.append(f"each sweep moves the {cells:,} cells of uncollapsed topics; `variational` would be quicker")
    if collapse.has_many_modes:
        lines.append("its chains will find different modes, so the best one is reported")
    elif is_large:
        lines.append("it is judged by the log joint, and the best chain is reported")
    elif collapse.is_mixture:
        lines.append("if its chains stay in different modes, the best one is reported")
    return Plan(run, cost_of(first, settings), lambda: lines)
