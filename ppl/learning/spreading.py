"""`fit` on an executor: each start on a worker, or each E-step summed over shards of the data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ppl.backends.protocol import Division
from ppl.data.domains import OpenDomain
from ppl.data.partitions import has_partitions
from ppl.errors import DataError, ImpossibleEvidence, Intractable, ModelError, counted
from ppl.learning.choosing import estimator_for
from ppl.learning.jobs import job_of
from ppl.learning.params import params_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Values
from ppl.learning.searching import Effort, Search
from ppl.questions.asking import Call, Compilations
from ppl.questions.partitioning import Partitioned, refuse_totals
from ppl.questions.sending import Sent, sources_of
from ppl.questions.splitting import along_plate, nodes_within, observed_plates, open_domains
from ppl.workers import Copies, Shards, Workers, even_slices

_ROUNDING = 1e-10
_ALONE = "It ran on one worker, since it has one start and its data does not fall into independent shards."


class _Part(NamedTuple):
    data: Any
    # A number for each row, or a column's name.
    weights: Any = None


def _estimator(sent: Sent, weights: Any, **details: Any) -> Estimator:
    return estimator_for(replace(job_of(sent.compiled(), sent.call, weights), **details))


def _run(estimator: Estimator, task: tuple[Values, Limits]) -> Run:
    return estimator.run(*task)


def _shard(sent: Sent, weights: Any, share: float, form: Any, local: frozenset[str]) -> Any:
    estimator = _estimator(sent, weights, prior_share=share, local=local)
    if estimator.form() != form:
        cure = "give each the same columns and sizes, with gaps in the same nodes"
        raise Intractable("the partitions need different kinds of update, so their sums cannot be added", help=cure)
    return estimator.as_shard()


def _shared_domains(weights: str | None, compilations: Compilations, call: Call) -> Mapping[str, OpenDomain]:
    job, params = job_of(compilations, call, weights), params_of(compilations.plain.program)
    if job.cases is None and call.method == "variational":
        from ppl.questions.remote_shards import shared_domains

        return shared_domains(compilations, job.call)
    if job.cases is None:
        store = compilations.store_for(job.call)
        shared = [axis.domain for param in params for axis in param.axes]
        plates = [plate for plate in observed_plates(store) if not any(map(plate.same_as, shared))]
        refuse_totals(store.program, plates, only_of_inputs=True)
        return open_domains(store, params)
    estimator = estimator_for(job)
    return open_domains(estimator.store, estimator.params)


def _local_nodes(job: Job, is_whole: bool) -> frozenset[str]:
    from ppl.questions.remote_shards import local_nodes

    if job.cases is None:
        return local_nodes(job.compilations.store_for(job.call), is_whole)
    return frozenset(node.name for node in job.compilations.plain.program.nodes)


class Spreading:
    def __init__(self, compilations: Compilations, call: Call, weights: Any) -> None:
        header, self._partitions = weights if isinstance(weights, str) else None, list[_Part]()
        if has_partitions(call.data):
            if weights is not header:
                raise ModelError("with partitions, `weights` must be a column's name")
            found = Partitioned(compilations, call, partial(_shared_domains, header), header)
            call, self._partitions = found.call, [_Part(data, header) for data in found.parts]
        else:
            call = replace(call, data=sources_of(call.data, compilations.plain.program, header))
        assert call.workers
        self._workers: Workers = call.workers
        self._sent, self._weights = Sent.of(compilations, call), weights
        self._is_variational = call.method == "variational"
        job = job_of(compilations, replace(call, workers=None), weights)
        self._local = _local_nodes(job, not self._partitions) if self._is_variational else frozenset()
        self.job = replace(job, local=self._local) if self._partitions else job
        self.estimator = estimator_for(self.job)

    def runs(self, effort: Effort) -> list[Run]:
        """The best first. Whole starts need the fewest journeys."""
        estimator, workers, search = self.estimator, self._workers, Search(self.estimator, effort)
        if self._is_variational:
            with closing(self._shards(self._partitions or self._parts())) as shards:
                shards.begin()
                estimator.divide(Division(shards, self._local, not self._partitions))
                return search.here(estimator)
        if self._partitions:
            if estimator.form() is None:
                cure = "give the data whole"
                raise Intractable(f"`{estimator.method}` cannot fit this model to partitions", help=cure)
            with closing(self._shards(self._partitions)) as shards:
                shards.begin()
                return _noted(search.here(estimator.over(shards)), shards)
        if len(search.starts) < max(2, workers.count) and (runs := self._in_shards(search)):
            return runs
        with closing(Copies(workers, partial(_estimator, self._sent, self._weights))) as copies:
            best, *others = search.by(lambda tasks: copies.map(_run, tasks, "fitting"))
        return [best._replace(notes=[*best.notes, _ALONE]) if not others and workers.count > 1 else best, *others]

    def _parts(self) -> list[_Part]:
        """Of the rows of a table of cases, or else along a plate; or none."""
        job, store, count = self.job, self.estimator.store, self._workers.count
        if job.cases is None:
            # Only `variational` can share a hidden node among the shards.
            is_whole = len(nodes_within(store, observed_plates(store)[:1])) == len(store.program.nodes)
            return list(map(_Part, along_plate(store, job.call, count))) if is_whole or self._is_variational else []
        cases, domains = job.cases, open_domains(store, self.estimator.params)
        return [
            _Part(
                [*cases.shared, cases.table.select(rows), domains], None if job.weights is None else job.weights[rows]
            )
            for rows in even_slices(len(cases), count)
        ]

    def _shards(self, parts: Sequence[_Part]) -> Shards:
        alike = 1 / max(1, len(parts)), self.estimator.form(), self._local
        return Shards(self._workers, [partial(_shard, self._sent.with_data(data), own, *alike) for data, own in parts])

    def _in_shards(self, search: Search) -> list[Run] | None:
        """None unless the shards' likelihood turns out to be that of the whole."""
        estimator = self.estimator
        if estimator.form() is None or not (parts := self._parts()):
            return None
        # A part may be no valid data by itself. Any true fault comes up again when the whole is run.
        with closing(self._shards(parts)) as shards, suppress(DataError, ImpossibleEvidence, Intractable, ModelError):
            runs = search.here(estimator.over(shards))
            own = estimator.run(runs[0].values, Limits(0, 0)).log_likelihood
            if math.isfinite(own) and math.isclose(own, runs[0].log_likelihood, rel_tol=_ROUNDING, abs_tol=_ROUNDING):
                return _noted(runs, shards)
        return None


def _noted(runs: list[Run], shards: Shards) -> list[Run]:
    note = f"The E-step was summed over {counted(len(shards), 'shard')}."
    return [runs[0]._replace(notes=[*runs[0].notes, note]), *runs[1:]]
