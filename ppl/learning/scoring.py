"""`score`: how probable a model makes data that it was not fitted to. Whatever the data leaves open is summed out."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl import progress
from ppl.backends.registry import backend_named
from ppl.data.cases import Cases
from ppl.data.sources import Supplied
from ppl.errors import DataError, Error, ImpossibleEvidence, Intractable, ModelError, counted, did_you_mean, listing
from ppl.ir.operations import Numbers
from ppl.learning.fields.field import Field, field_graph
from ppl.learning.jobs import job_of
from ppl.learning.protocol import Job
from ppl.learning.rows.completion import Completion
from ppl.learning.tables.layout import Tables, finite_graph, has_finite_columns, question_of
from ppl.learning.tables.tally import Tally, budget_of
from ppl.questions.asking import Call, Compilations, Question
from ppl.questions.plating import plated_cases, refuse_hidden_roots
from ppl.results.posterior import Answer

_OPTIONS = ("weights", "max_memory")


class Score:
    """Natural logs, worked out exactly. Data that is no table of cases counts as one row."""

    def __init__(self, job: Job, by_row: Numbers) -> None:
        """`by_row` is before any weights."""
        self.rows, self.by_row = job.cases.table.rows if job.cases else np.zeros(1, dtype=np.int64), by_row
        self._weights = np.ones(self.rows.size) if job.weights is None else job.weights
        self.log_likelihood = float(self._weights @ np.where(self._weights > 0, by_row, 0))
        self.mean = self.log_likelihood / float(self._weights.sum())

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
        return Score(job, _of_field(job))
    if (cases := job.cases) is None:
        return Score(job, np.array([_log_evidence(job)]))
    for way in (_of_network, _of_completed_rows):
        if (found := way(job, cases)) is not None:
            return Score(job, found)
    return Score(job, np.array([_log_evidence(job, cases, row) for row in range(len(cases))]))


def _of_network(job: Job, cases: Cases) -> Numbers | None:
    if not has_finite_columns(job.cases):
        return None
    question = question_of(job, {})
    if (graph := finite_graph(question, job.cases)) is None:
        return None
    tables = Tables(graph, graph.factors)
    observed = tables.observe(question, job.cases, graph.store)
    return Tally(tables.structure(), observed, None, budget_of(question)).totals(tables.logs())


def _of_completed_rows(job: Job, cases: Cases) -> Numbers | None:
    """Whatever goes wrong is named better, with its row, when the rows are taken one at a time."""
    program, call = cases.program, job.call
    shared = Supplied(program, cases.shared, call.ignore_unknown)
    refuse_hidden_roots(cases, {*shared.entries, *(call.do or ()), *(name for name, _ in program.body.literals)})
    if (
        call.do
        or call.likelihood
        or shared.elements
        or any(program.variables[name].value.term.is_random for name in shared.entries)
    ):
        return None
    with suppress(Error):
        if plated := plated_cases(job.compilations, cases, call):
            return np.concatenate([copies.totals() for copies in Completion(Question(*plated).graph)])
    return None


def _of_field(job: Job) -> Numbers:
    if (cases := job.cases) and not has_finite_columns(cases):
        # Each row has its own tables, and its own total.
        calls = (replace(job.call, data=cases.data_for(row), ignore_unknown=True) for row in range(len(cases)))
        return np.concatenate([_of_field(Job(job.compilations, call)) for call in calls])
    question = question_of(job, {})
    if (graph := field_graph(question, job.cases)) is None:
        raise Intractable("a model with factors is scored only where they are over finite nodes")
    field = Field(question, graph, job.cases, lambda term: False)
    try:
        log_total, _ = field.whole()(field.logs)
    except Intractable as refusal:
        raise Intractable(f"the total over all nodes is out of reach: {refusal.message}") from None
    if log_total == -np.inf:
        raise ImpossibleEvidence("the model's factors rule out every state")
    return Tally(field.structure, field.observed, None, field.budget).totals(field.logs) - log_total


def _log_evidence(job: Job, cases: Cases | None = None, row: int = 0) -> float:
    """Of one row, or of data that has none. It refuses before any sampler has run."""
    call, awaited = job.call, frozenset[str]()
    if cases:
        progress.report("scoring", row / len(cases))
        call = replace(call, data=cases.data_for(row), ignore_unknown=True)
        awaited = frozenset(cases.variable_of(column).name for column in cases.columns)
    try:
        method, plan = Question(job.compilations, call, awaited=awaited).choice([]).plan()
        answer = plan.run() if backend_named(method).exact else None
    except ImpossibleEvidence:
        return -np.inf
    except DataError as error:
        if cases and cases.place(row) not in error.message:
            error.message = f"in {cases.place(row)}, {error.message}"
        raise
    if not isinstance(answer, Answer) or answer.log_evidence is None:
        message = f"the unknowns of {cases.place(row) if cases else 'the model'} cannot be summed out exactly"
        raise Intractable(message, help="a score is exact or refused; `explain` says why no exact method applies")
    return float(answer.log_evidence)
