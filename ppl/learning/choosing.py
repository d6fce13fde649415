"""Which estimator takes a job."""

from __future__ import annotations

from importlib import import_module

from ppl.data.sources import Supplied
from ppl.errors import ModelError, did_you_mean, listing
from ppl.learning.protocol import Estimator, Job

# Each module has `estimator(job)`, which gives None if the job is not of its kind. The first to take it runs.
# `variational` goes before them all, but is imported only when it is asked for by name.
_ESTIMATORS: tuple[str, ...] = (
    "tables.networks",
    "fields.estimating",
    "priors",
    "series.estimator",
    "rows.estimating",
)
OWN_OPTIONS = ("max_iter", "tol", "restarts", "weights")


def estimator_for(job: Job) -> Estimator:
    for module in ("variational",) * (job.call.method == "variational") + _ESTIMATORS:
        estimator: Estimator | None = import_module(f"ppl.learning.{module}").estimator(job)
        if estimator is not None:
            known = [*OWN_OPTIONS, "method", "seed", "threads", "executor", *estimator.options]
            for option in job.call.options.keys() - known:
                cure = did_you_mean(option, known, f"for this model the options are {listing(known, 20)}")
                raise ModelError(f"`fit` has no option `{option}`", help=cure)
            return estimator
    # A table that names nothing in the model is the likelier mistake.
    Supplied(job.compilations.plain.program, job.call.data, job.call.ignore_unknown)
    cure = "declare what to estimate as `param`; a directed network's own tables are fitted to a table of cases"
    raise ModelError("the model has no `param`, so there is nothing to fit", help=cure)
