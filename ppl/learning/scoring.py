"""`score`: how probable a model makes data that it was not fitted to. Whatever the data leaves open is summed out."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.backends.registry import backend_named
from ppl.errors import ImpossibleEvidence, Intractable, ModelError, counted, did_you_mean, listing
from ppl.ir.operations import Numbers
from ppl.learning.fields.field import Field, field_graph
from ppl.learning.jobs import job_of
from ppl.learning.protocol import Job
from ppl.learning.tables.layout import Tables, finite_graph, has_finite_columns, question_of
from ppl.learning.tables.tally import Tally, budget_of
from ppl.questions.asking import Call, Compilations, Question
from ppl.questions.prediction import predict
from ppl.results.posterior import Answer

_OPTIONS = ("weights", "max_memory")


class Score:
    """Natural logs, worked out exactly. Data that is no table of cases counts as one row."""

    def __init__(self, job: Job, by_row: Callable[[], Numbers], log_likelihood: float | None = None) -> None:
        self.rows, self._by_row = job.cases.table.rows if job.cases else np.zeros(1, dtype=np.int64), by_row
        self._weights = np.ones(self.rows.size) if job.weights is None else job.weights
        if log_likelihood is None:
            log_likelihood = float(self._weights @ np.where(self._weights > 0, self.by_row, 0))
        self.log_likelihood, self.mean = log_likelihood, log_likelihood / float(self._weights.sum())

    @cached_property
    def by_row(self) -> Numbers:
        """Before any weights."""
        return self._by_row()

    def __float__(self) -> float:
        return self.log_likelihood

    def __repr__(self) -> str:
        text = f"log likelihood {self.log_likelihood:.10g} for {counted(self.rows.size, 'row')}; mean {self.mean:.6g}"
        if self.log_likelihood == -np.inf and self.rows.size > 1:
            text += f"\nThe model rules out row {listing(self.rows[(self.by_row == -np.inf) & (self._weights > 0)])}."
        return text


def score(compilations: Compilations, call: Call) -> Score:
    for option in call.options.keys() - _OPTIONS:
        raise ModelError(f"`score` has no option `{option}`", help=did_you_mean(option, _OPTIONS))
    options = {name: value for name, value in call.options.items() if name != "weights"}
    job = job_of(compilations, replace(call, options=options), call.options.get("weights"))
    if not all(factor.owner for factor in compilations.plain.program.body.factors):
        by_row = _of_field(job)
        return Score(job, lambda: by_row)
    if (cases := job.cases) is None:
        log_evidence = _log_evidence(job)
        return Score(job, lambda: np.array([log_evidence]))
    if (found := _of_network(job)) is not None:
        return Score(job, lambda: found)
    return Score(job, lambda: predict(compilations, cases.table, [], job.call).log_evidence)


def _of_network(job: Job) -> Numbers | None:
    if not has_finite_columns(job.cases):
        return None
    question = question_of(job, {})
    if (graph := finite_graph(question, job.cases)) is None:
        return None
    tables = Tables(graph, graph.factors)
    observed = tables.observe(question, job.cases, graph.store)
    return Tally(tables.structure(), observed, None, budget_of(question)).totals(tables.logs())


def _of_field(job: Job) -> Numbers:
    question = question_of(job, {}) if has_finite_columns(job.cases) else None
    if question is None or (graph := field_graph(question, job.cases)) is None:
        raise Intractable("a model with factors is scored only where they, and any columns, are over finite nodes")
    field = Field(question, graph, job.cases, lambda term: False)
    try:
        log_total, _ = field.whole()(field.logs)
    except Intractable as refusal:
        raise Intractable(f"the total over all nodes is out of reach: {refusal.message}") from None
    if log_total == -np.inf:
        raise ImpossibleEvidence("the model's factors rule out every state")
    return Tally(field.structure, field.observed, None, field.budget).totals(field.logs) - log_total


def _log_evidence(job: Job) -> float:
    with suppress(ImpossibleEvidence):
        return exact_log_evidence(Question(job.compilations, job.call))
    return -np.inf


def exact_log_evidence(question: Question) -> float:
    """Refuses before any sampler has run."""
    method, plan = question.choice([]).plan()
    answer = plan.run() if backend_named(method).exact else None
    if not isinstance(answer, Answer) or answer.log_evidence is None:
        cure = "`explain` says why no exact method applies"
        raise Intractable("the unknowns cannot be summed out exactly, which a score needs", help=cure)
    return float(answer.log_evidence)
