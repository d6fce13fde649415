"""`fit`: the best of an estimator's runs from several starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ppl.backends.options import fraction, whole_number
from ppl.data.partitions import has_partitions
from ppl.errors import counted
from ppl.learning.choosing import OWN_OPTIONS, estimator_for
from ppl.learning.jobs import job_of
from ppl.learning.protocol import Limits
from ppl.learning.result import Fit, Fitted
from ppl.learning.searching import Effort, Search
from ppl.questions.asking import Call, Compilations

_MAX_ITER, _TOL = 1000, 1e-8


def fit(compilations: Compilations, call: Call, make_model: Callable[..., Any]) -> Fit:
    options = call.options
    max_iter, restarts = whole_number(options, "max_iter", least=0), whole_number(options, "restarts", least=0)
    limits = Limits(_MAX_ITER if max_iter is None else max_iter, fraction(options, "tol", _TOL))
    call = replace(call, options={name: value for name, value in options.items() if name not in OWN_OPTIONS})
    effort, weights = Effort(limits, restarts, call.seed), options.get("weights")
    if call.workers or has_partitions(call.data):
        from ppl.learning.spreading import Spreading

        spreading = Spreading(compilations, call, weights)
        job, estimator, runs = spreading.job, spreading.estimator, spreading.runs(effort)
    else:
        estimator = estimator_for(job := job_of(compilations, call, weights))
        runs = Search(estimator, effort).here(estimator, call.threads if estimator.is_thread_safe else 1)
    best = runs[0]
    if not (best.converged or best.has_collapsed or len(best.trace) <= limits.max_iter):
        note = f"It stopped at the limit of {counted(limits.max_iter, 'iteration')}; raise `max_iter`."
        best = best._replace(notes=[*best.notes, note])
    found = Fit(Fitted(job, estimator, best), [run.trace[-1] for run in runs], make_model)
    if best.has_collapsed or (not best.converged and max_iter is None):
        found.warn()
    return found
