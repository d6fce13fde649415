"""How a collapsed model is run: with its chains pooled and every element checked, or for one mode."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from ppl.backends.mcmc import driver
from ppl.backends.mcmc.collapsed.answer import ModeAnswer
from ppl.backends.mcmc.collapsed.modes import sample_one_mode
from ppl.backends.mcmc.collapsed.rewrite import Collapse
from ppl.backends.mcmc.collapsed.sampler import CollapsedSampler
from ppl.backends.mcmc.sampling import cost_of, lines_of
from ppl.backends.mcmc.settings import Settings
from ppl.backends.protocol import Plan, Request
from ppl.factors.forward import require_possible
from ppl.factors.pieces import Unknowns
from ppl.results.posterior import Answer
from ppl.results.verdict import LEAST_ESS

# The budget in which the chains of a small mixture must come to agree.
_TRIAL_WORK, _FEWEST_TRIAL_SWEEPS = 5e7, 4000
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


def plan_collapsed(collapse: Collapse, request: Request, settings: Settings) -> Plan:
    if collapse.is_closed_form:
        return _closed_form(collapse, request, settings)
    graph, is_large = collapse.graph, collapse.has_many_modes
    sampler = cache(lambda keeps_all: CollapsedSampler(collapse, settings, keeps_all))
    first = sampler(not is_large)

    def run() -> Answer:
        if is_large:
            return sample_one_mode(first, request, settings)
        if settings.draws or not collapse.is_mixture:
            return driver.sample(graph, first, request, settings)
        budget = int(np.clip(_TRIAL_WORK / first.work, _FEWEST_TRIAL_SWEEPS, driver.MOST_SWEEPS))
        answer = driver.sample(graph, first, request, replace(settings, max_sweeps=settings.max_sweeps or budget))
        has_modes = answer.faults and all(fault.kind in ("apart", "slow", "divergent") for fault in answer.faults)
        return sample_one_mode(sampler(False), request, settings) if has_modes and not settings.max_sweeps else answer

    lines = lines_of(graph, first)
    for words in (tokens.words for tokens in collapse.tokens if not tokens.words.node):
        if not Unknowns(graph).is_known(words.cell) and (cells := graph.store.count(words.axes)) > _SLOW_CELLS:
            lines.append(f"each sweep moves the {cells:,} cells of uncollapsed topics; `variational` would be quicker")
    if is_large:
        lines.append("its chains will find different modes, so the best one is reported")
    elif collapse.is_mixture:
        lines.append("if its chains stay in different modes, the best one is reported")
    return Plan(run, cost_of(first, settings), lambda: lines)
