"""The runs of an estimator from several starts, of which only the better go on to the end."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppl import progress
from ppl.learning.protocol import Estimator, Limits, Run, Runner, Values
from ppl.threads import in_threads

_SAME_HEIGHT = 1e-3
# Every start gets this many iterations, and the best third then go on.
_TRIAL, _FEWEST_FINISHED = 25, 3


class Effort(NamedTuple):
    limits: Limits
    restarts: int | None
    seed: int | None


class Search:
    def __init__(self, estimator: Estimator, effort: Effort) -> None:
        self.estimator, (self._limits, self._restarts, seed) = estimator, effort
        self._seed = seed or 0

    @cached_property
    def starts(self) -> list[Values]:
        """Values that are given stay in every start, unless they are all given and more starts are still asked for."""
        estimator, given = self.estimator, self.estimator.given()
        is_whole = all(param.name in given for param in estimator.params)
        count = (1 if is_whole else estimator.restarts) if self._restarts is None else max(1, self._restarts)
        rngs = np.random.default_rng(self._seed).spawn(count)
        return [estimator.start({} if at and is_whole else given, rng) for at, rng in enumerate(rngs)]

    @cached_property
    def _more_starts(self) -> list[Values]:
        rngs = np.random.default_rng([self._seed, 1]).spawn(self.estimator.more_restarts)
        return [self.estimator.start(self.estimator.given(), rng) for rng in rngs]

    def here(self, estimator: Estimator, threads: int | None = 1) -> list[Run]:
        return self.by(partial(_run_here, estimator, threads))

    def by(self, runner: Runner) -> list[Run]:
        """The best first."""
        runs = _runs(runner, self.starts, self._limits)
        may_try_more = self._restarts is None and self.estimator.more_restarts
        if may_try_more and not runs[0].trace[-1] <= runs[-1].trace[-1] + _SAME_HEIGHT:
            return sorted(runs + _runs(runner, self._more_starts, self._limits), key=_rank)
        return runs


def _run_here(estimator: Estimator, threads: int | None, tasks: Sequence[tuple[Values, Limits]]) -> list[Run]:
    found = []
    for run in in_threads(lambda task: estimator.run(*task), tasks, threads):
        found.append(run)
        progress.report("fitting", len(found) / len(tasks))
    return found


def _runs(runner: Runner, starts: Sequence[Values], limits: Limits) -> list[Run]:
    def begun(own: Limits) -> list[Run]:
        return sorted(runner([(start, own) for start in starts]), key=_rank)

    def finished(runs: list[Run]) -> list[Run]:
        left = {at: limits.max_iter - len(run.trace) + 1 for at, run in enumerate(runs)}
        going = [at for at, run in enumerate(runs) if not (run.converged or run.has_collapsed) and left[at] > 0]
        for at, rest in zip(going, runner([(runs[at].values, limits._replace(max_iter=left[at])) for at in going])):
            runs[at] = rest._replace(trace=[*runs[at].trace, *rest.trace[1:]])
        return sorted(runs, key=_rank)

    if len(starts) <= _FEWEST_FINISHED:
        return begun(limits)
    waiting = begun(limits._replace(max_iter=min(_TRIAL, limits.max_iter)))
    count = max(_FEWEST_FINISHED, len(starts) // 3)
    done: list[Run] = []
    # A run on its way to a collapse looks best at first.
    while waiting and all(run.has_collapsed for run in done):
        done, waiting = done + finished(waiting[:count]), waiting[count:]
    return sorted(done, key=_rank) + waiting


def _rank(run: Run) -> tuple[bool, float]:
    return run.has_collapsed, -np.nan_to_num(run.trace[-1], nan=-np.inf)
