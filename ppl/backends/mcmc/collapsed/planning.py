"""How a collapsed model is run: with its chains pooled and every element checked, or for one mode."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from ppl.backends.mcmc import driver
from ppl.backends.mcmc.collapsed.modes import sample_one_mode
from ppl.backends.mcmc.collapsed.rewrite import Collapse
from ppl.backends.mcmc.collapsed.sampler import CollapsedSampler
from ppl.backends.mcmc.sampling import cost_of, lines_of
from ppl.backends.mcmc.settings import Settings
from ppl.backends.protocol import Plan, Request
from ppl.results.posterior import Answer

# The budget in which the chains of a small mixture must come to agree.
_TRIAL_WORK, _FEWEST_TRIAL_SWEEPS = 5e7, 4000


def plan_collapsed(collapse: Collapse, request: Request, settings: Settings) -> Plan:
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
        has_modes = answer.faults and all(fault.kind in ("apart", "slow") for fault in answer.faults)
        return sample_one_mode(sampler(False), request, settings) if has_modes and not settings.max_sweeps else answer

    lines = lines_of(graph, first)
    if is_large:
        lines.append("its chains will find different modes, so the best one is reported")
    elif collapse.is_mixture:
        lines.append("if its chains stay in different modes, the best one is reported")
    return Plan(run, cost_of(first, settings), lambda: lines)
