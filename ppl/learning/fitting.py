"""`fit`: the best of an estimator's runs from several starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ppl import progress
from ppl.backends.options import fraction, whole_number
from ppl.data.partitions import Partitions
from ppl.errors import counted
from ppl.learning.choosing import OWN_OPTIONS, estimator_for
from ppl.learning.jobs import job_of, sources_of
from ppl.learning.protocol import Estimator, Limits, Run, Runner, Values
from ppl.learning.result import Fit, Fitted
from ppl.questions.asking import Call, Compilations
from ppl.threads import in_threads

_MAX_ITER, _TOL, _SAME_HEIGHT = 1000, 1e-8, 1e-3
# Every start gets this many iterations, and the best third then go on.
_TRIAL, _FEWEST_FINISHED = 25, 3


def fit(compilations: Compilations, call: Call, make_model: Callable[..., Any]) -> Fit:
    options = call.options
    max_iter, restarts = whole_number(options, "max_iter", least=0), whole_number(options, "restarts", least=0)
    limits = Limits(_MAX_ITER if max_iter is None else max_iter, fraction(options, "tol", _TOL))
    rest = {name: value for name, value in options.items() if name not in OWN_OPTIONS}
    call, weights, partitioned = replace(call, options=rest), options.get("weights"), None
    given = call.data if type(call.data) in (list, tuple) else [call.data]
    if any(isinstance(each, Partitions) for each in given):
        from ppl.learning.spreading import Partitioned

        partitioned = Partitioned(compilations, call, weights, given)
        call = replace(call, data=partitioned.first)
    elif call.workers:
        header = weights if isinstance(weights, str) else None
        call = replace(call, data=sources_of(call.data, compilations.plain.program, header))
    job = job_of(compilations, replace(call, workers=None), weights)
    estimator = estimator_for(job)
    starts = cache(lambda: _starts(estimator, restarts, call.seed))

    @cache
    def more_starts() -> list[Values]:
        rngs = np.random.default_rng([call.seed or 0, 1]).spawn(estimator.more_restarts)
        return [estimator.start(estimator.given(), rng) for rng in rngs]

    def search(runner: Runner) -> list[Run]:
        runs = _runs(runner, starts(), limits)
        if restarts is None and estimator.more_restarts and not runs[0].trace[-1] <= runs[-1].trace[-1] + _SAME_HEIGHT:
            return sorted(runs + _runs(runner, more_starts(), limits), key=_rank)
        return runs

    if partitioned:
        runs = partitioned.runs(estimator, search)
    elif call.workers and (sharded := estimator.sharded(call.workers)):
        with sharded:
            runs = search(partial(_run_here, estimator, 1))
    elif call.workers:
        from ppl.learning.spreading import spread

        runs = spread(job, call, weights, estimator, starts(), search)
    else:
        runs = search(partial(_run_here, estimator, call.threads if estimator.is_thread_safe else 1))
    best = runs[0]
    if not (best.converged or best.has_collapsed or len(best.trace) <= limits.max_iter):
        note = f"It stopped at the limit of {counted(limits.max_iter, 'iteration')}; raise `max_iter`."
        best = best._replace(notes=[*best.notes, note])
    found = Fit(Fitted(job, estimator, best), [run.trace[-1] for run in runs], make_model)
    if best.has_collapsed or (not best.converged and max_iter is None):
        found.warn()
    return found


def _starts(estimator: Estimator, restarts: int | None, seed: int | None) -> list[Values]:
    """Values that are given stay in every start, unless they are all given and more starts are still asked for."""
    given = estimator.given()
    is_whole = all(param.name in given for param in estimator.params)
    count = (1 if is_whole else estimator.restarts) if restarts is None else max(1, restarts)
    rngs = np.random.default_rng(seed or 0).spawn(count)
    return [estimator.start({} if at and is_whole else given, rng) for at, rng in enumerate(rngs)]


def _run_here(estimator: Estimator, threads: int | None, tasks: Sequence[tuple[Values, Limits]]) -> list[Run]:
    found = []
    for run in in_threads(lambda task: estimator.run(*task), tasks, threads):
        found.append(run)
        progress.report("fitting", len(found) / len(tasks))
    return found


def _runs(runner: Runner, starts: Sequence[Values], limits: Limits) -> list[Run]:
    """The best first."""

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
