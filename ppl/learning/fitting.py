"""`fit`: choosing an estimator, and the best of its runs from several starts."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from ppl import progress
from ppl.backends.options import fraction, whole_number
from ppl.data.sources import Supplied
from ppl.errors import ModelError, counted, did_you_mean, listing
from ppl.learning.jobs import job_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Values
from ppl.learning.result import Fit, Fitted
from ppl.questions.asking import Call, Compilations

# Each module has `estimator(job)`, which gives None if the job is not of its kind. The first to take it runs.
# `variational` goes before them all, but is imported only when it is asked for by name.
_ESTIMATORS: tuple[str, ...] = (
    "tables.networks",
    "fields.estimating",
    "priors",
    "series.estimator",
    "rows.estimating",
)
_OWN_OPTIONS = ("max_iter", "tol", "restarts", "weights")
_MAX_ITER, _TOL, _SAME_HEIGHT = 1000, 1e-8, 1e-3
# Every start gets this many iterations, and the best third then go on.
_TRIAL, _FEWEST_FINISHED = 25, 3


def fit(compilations: Compilations, call: Call, make_model: Callable[..., Any]) -> Fit:
    options = call.options
    max_iter, restarts = whole_number(options, "max_iter", least=0), whole_number(options, "restarts", least=0)
    limits = Limits(_MAX_ITER if max_iter is None else max_iter, fraction(options, "tol", _TOL))
    rest = {name: value for name, value in options.items() if name not in _OWN_OPTIONS}
    job = job_of(compilations, replace(call, options=rest), options.get("weights"))
    estimator = _estimator(job)
    starts = _starts(estimator, restarts, call.seed)
    threads = min(len(starts), call.threads or os.cpu_count() or 1) if estimator.is_thread_safe else 1
    runs = _runs(estimator, starts, limits, threads)
    if restarts is None and estimator.more_restarts and not runs[0].trace[-1] <= runs[-1].trace[-1] + _SAME_HEIGHT:
        rngs = np.random.default_rng([call.seed or 0, 1]).spawn(estimator.more_restarts)
        more = [estimator.start(estimator.given(), rng) for rng in rngs]
        runs = sorted(runs + _runs(estimator, more, limits, threads), key=_rank)
    best = runs[0]
    if not (best.converged or best.has_collapsed or len(best.trace) <= limits.max_iter):
        note = f"It stopped at the limit of {counted(limits.max_iter, 'iteration')}; raise `max_iter`."
        best = best._replace(notes=[*best.notes, note])
    found = Fit(Fitted(job, estimator, best), [run.trace[-1] for run in runs], make_model)
    if best.has_collapsed or (not best.converged and max_iter is None):
        found.warn()
    return found


def _estimator(job: Job) -> Estimator:
    for module in ("variational",) * (job.call.method == "variational") + _ESTIMATORS:
        estimator: Estimator | None = import_module(f"ppl.learning.{module}").estimator(job)
        if estimator is not None:
            known = [*_OWN_OPTIONS, "method", "seed", "threads", *estimator.options]
            for option in job.call.options.keys() - known:
                cure = did_you_mean(option, known, f"for this model the options are {listing(known, 20)}")
                raise ModelError(f"`fit` has no option `{option}`", help=cure)
            return estimator
    # A table that names nothing in the model is the likelier mistake.
    Supplied(job.compilations.plain.program, job.call.data, job.call.ignore_unknown)
    cure = "declare what to estimate as `param`; a directed network's own tables are fitted to a table of cases"
    raise ModelError("the model has no `param`, so there is nothing to fit", help=cure)


def _starts(estimator: Estimator, restarts: int | None, seed: int | None) -> list[Values]:
    """Values that are given stay in every start, unless they are all given and more starts are still asked for."""
    given = estimator.given()
    is_whole = all(param.name in given for param in estimator.params)
    count = (1 if is_whole else estimator.restarts) if restarts is None else max(1, restarts)
    rngs = np.random.default_rng(seed or 0).spawn(count)
    return [estimator.start({} if at and is_whole else given, rng) for at, rng in enumerate(rngs)]


def _runs(estimator: Estimator, starts: Sequence[Values], limits: Limits, threads: int) -> list[Run]:
    """The best first."""

    def ranked(work: Callable[[Any], Run], items: Sequence[Any]) -> list[Run]:
        found = []
        with ThreadPoolExecutor(threads) as pool:
            for run in pool.map(work, items) if threads > 1 else map(work, items):
                found.append(run)
                progress.report("fitting", len(found) / len(items))
        return sorted(found, key=_rank)

    def finished(run: Run) -> Run:
        left = limits.max_iter - len(run.trace) + 1
        if run.converged or run.has_collapsed or left <= 0:
            return run
        rest = estimator.run(run.values, limits._replace(max_iter=left))
        return rest._replace(trace=[*run.trace, *rest.trace[1:]])

    if len(starts) <= _FEWEST_FINISHED:
        return ranked(lambda start: estimator.run(start, limits), starts)
    trial = limits._replace(max_iter=min(_TRIAL, limits.max_iter))
    waiting, count = ranked(lambda start: estimator.run(start, trial), starts), max(_FEWEST_FINISHED, len(starts) // 3)
    done: list[Run] = []
    # A run on its way to a collapse looks best at first.
    while waiting and all(run.has_collapsed for run in done):
        done, waiting = done + ranked(finished, waiting[:count]), waiting[count:]
    return sorted(done, key=_rank) + waiting


def _rank(run: Run) -> tuple[bool, float]:
    return run.has_collapsed, -np.nan_to_num(run.trace[-1], nan=-np.inf)
