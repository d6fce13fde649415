"""`fit` on an executor: each start on a worker, or each E-step summed over shards of the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ppl.data.partitions import Partitions
from ppl.errors import Error, Intractable, ModelError, counted
from ppl.learning.choosing import estimator_for
from ppl.learning.jobs import job_of, sources_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Runner, Values
from ppl.learning.splitting import Part, parts_of, shared_domains
from ppl.questions.asking import Call, Compilations
from ppl.questions.sending import Sent
from ppl.workers import Copies, Shards, Workers

# Given a way to run starts, all the runs with the best first.
Search = Callable[[Runner], list[Run]]
_ROUNDING = 1e-10
_ALONE = "It ran on one worker, since it has one start and its data does not fall into independent shards."


def _estimator(sent: Sent, weights: Any, share: float = 1) -> Estimator:
    return estimator_for(replace(job_of(sent.compiled(), sent.call, weights), prior_share=share))


def _run(estimator: Estimator, task: tuple[Values, Limits]) -> Run:
    return estimator.run(*task)


def _shard(sent: Sent, weights: Any, share: float, form: Any) -> Any:
    estimator = _estimator(sent, weights, share)
    if estimator.form() != form:
        cure = "give each the same columns and sizes, with gaps in the same nodes"
        raise Intractable("the partitions need different kinds of update, so their sums cannot be added", help=cure)
    return estimator.as_shard()


def _shards(workers: Workers, sent: Sent, parts: Sequence[Part], lead: Estimator) -> Shards:
    share, form = 1 / len(parts), lead.form()
    return Shards(workers, [partial(_shard, sent.with_data(data), weights, share, form) for data, weights in parts])


def _in_turn(estimator: Estimator) -> Runner:
    return lambda tasks: [estimator.run(*task) for task in tasks]


def spread(
    job: Job, whole: Call, weights: Any, estimator: Estimator, starts: Sequence[Values], search: Search
) -> list[Run]:
    """`whole` is the call before its table of cases was set apart. Whole starts need the fewest journeys."""
    workers, sent = whole.workers, Sent.of(job.compilations, whole)
    assert workers
    if len(starts) < max(2, workers.count) and (runs := _in_shards(workers, sent, job, estimator, starts[0], search)):
        return runs
    with closing(Copies(workers, partial(_estimator, sent, weights))) as copies:
        best, *others = search(lambda tasks: copies.map(_run, tasks, "fitting"))
    return [best._replace(notes=[*best.notes, _ALONE]) if not others and workers.count > 1 else best, *others]


def _in_shards(
    workers: Workers, sent: Sent, job: Job, estimator: Estimator, start: Values, search: Search
) -> list[Run] | None:
    """None unless the shards' likelihood is that of the whole, both at the start and at the end."""
    parts = parts_of(job, estimator, workers.count) if estimator.form() is not None else []
    if not parts:
        return None

    def agrees(values: Values, found: float) -> bool:
        own = estimator.run(values, Limits(0, 0)).log_likelihood
        return math.isfinite(own) and math.isclose(own, found, rel_tol=_ROUNDING, abs_tol=_ROUNDING)

    with closing(_shards(workers, sent, parts, estimator)) as shards:
        sharded, is_sound = estimator.over(shards), False
        # A part may be no valid data by itself. Any true fault comes up again when the whole is run.
        with suppress(Error):
            is_sound = agrees(start, sharded.run(start, Limits(0, 0)).log_likelihood)
        if not is_sound:
            return None
        best, *others = search(_in_turn(sharded))
    return [_noted(best, len(parts)), *others] if agrees(best.values, best.log_likelihood) else None


def _noted(run: Run, count: int) -> Run:
    return run._replace(notes=[*run.notes, f"The E-step was summed over {counted(count, 'shard')}."])


def _read(sent: Sent, header: str | None) -> list[Any]:
    return sources_of(sent.call.data, sent.compiled().plain.program, header)


class Partitioned:
    """The caller holds only the first partition, from which come the starts and the members of open domains."""

    def __init__(self, compilations: Compilations, call: Call, weights: Any, given: Sequence[Any]) -> None:
        found = [each for each in given if isinstance(each, Partitions)]
        if call.workers is None:
            raise ModelError("partitions are fitted on workers", help="give an `executor`, or `--scheduler`")
        if len(found) > 1:
            raise ModelError("the data has several lists of partitions", help="give one, with a list for each part")
        if not isinstance(weights, str | None):
            raise ModelError("with partitions, `weights` must be a column's name")
        self._workers, self._parts, self._weights = call.workers, found[0].parts, weights
        self._sent, rest = Sent.of(compilations, call), [each for each in given if each is not found[0]]
        self._shared = sources_of(rest, compilations.plain.program, weights)
        variables = compilations.plain.program.variables
        for name in (name for each in self._shared if isinstance(each, Mapping) for name in each):
            if name in variables and variables[name].role == "node":
                cure = "put it in a partition"
                raise ModelError(f"`{name}` is given beside the partitions, so it would count once for each", help=cure)
        with closing(Copies(self._workers, partial(Sent.with_data, self._sent.with_data(None), self._parts[0]))) as one:
            self.first = [*one.map(_read, [weights])[0], *self._shared]

    def runs(self, lead: Estimator, search: Search) -> list[Run]:
        if lead.form() is None:
            raise Intractable(f"`{lead.method}` cannot fit this model to partitions", help="give the data whole")
        parts = [Part([part, *self._shared, shared_domains(lead)], self._weights) for part in self._parts]
        with closing(_shards(self._workers, self._sent, parts, lead)) as shards:
            best, *others = search(_in_turn(lead.over(shards)))
        return [_noted(best, len(parts)), *others]
