"""`predict`: a posterior for each row of a table of cases.

Rows of finite nodes go through one batch of junction trees. Others are inferred together, as one model with a plate
round it; or, where that cannot be written, one at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl import progress
from ppl.arguments import listed
from ppl.compiler.program import Tensor
from ppl.data.cases import Cases
from ppl.data.cells import is_gap
from ppl.data.sources import Supplied
from ppl.errors import DataError, ImpossibleEvidence, Intractable, ModelError, within_limits
from ppl.ir.arrays import Axis, Domain
from ppl.ir.operations import Numbers
from ppl.ir.terms import ZERO, const
from ppl.questions.asking import Call, Compilations, Question
from ppl.questions.batches import in_one_batch
from ppl.questions.plating import plated_cases, refuse_hidden_roots
from ppl.questions.remote import question_for
from ppl.questions.sending import Sent, joined, with_files_read
from ppl.results.marginal import Estimates, Marginal
from ppl.results.posterior import Posterior
from ppl.results.predictions import Predictions
from ppl.syntax.parser import parse_event
from ppl.workers import Copies, Workers, even_slices

# A job within both is done sooner than a kernel is loaded.
_FEW_NODES, _FEW_ROWS = 12, 30


def predict(compilations: Compilations, table: Any, targets: str | Iterable[str] | None, call: Call) -> Predictions:
    """The call's data is for every row."""
    cases = Cases(compilations.plain.program, table, call.data, call.ignore_unknown)
    prediction = _Prediction(compilations, cases, replace(call, data=cases.shared, workers=None), targets)
    found = prediction.on(call.workers) if call.workers else prediction.result()
    found.origin = compilations, cases, prediction.call
    return found


class _Share(NamedTuple):
    """What a worker found for some rows."""

    estimates: list[Estimates]
    methods: tuple[str, bool, bool]
    log_evidence: Numbers | None


def _predict_rows(sent: Sent, task: tuple[Any, list[str], bool]) -> _Share:
    compilations, (table, targets, is_exact) = sent.compiled(), task
    cases = Cases(compilations.plain.program, table, sent.call.data, sent.call.ignore_unknown)
    prediction = _Prediction(compilations, cases, replace(sent.call, data=cases.shared), targets)
    batch = prediction.as_batch() if is_exact else None
    found = batch or (prediction.result() if is_exact else prediction.one_by_one())
    methods = found.method, found.exact, found.converged
    return _Share([_summarised(found[text]) for text in targets], methods, batch.log_evidence if batch else None)


def _summarised(marginal: Marginal) -> Estimates:
    """Its chances, or else its moments."""
    own = marginal.estimates
    found = Estimates(excuse="take one row's posterior", is_normal=own.is_normal)
    if own.probs is not None:
        found.probs, found.values = marginal.table
    elif marginal.is_numeric:
        found.moments = marginal.flat_moments
    return found


def _together(methods: Sequence[tuple[str, bool, bool]]) -> tuple[str, bool, bool]:
    names, exact, converged = zip(*methods)
    return ", ".join(dict.fromkeys(names)), all(exact), all(converged)


def _uneven(text: str) -> DataError:
    return DataError(f"the size or the values of `{text}` differ from row to row", help="use `infer` on each")


class _Prediction:
    def __init__(self, compilations: Compilations, cases: Cases, call: Call, targets: str | Iterable[str] | None):
        self.compilations, self.cases, self.call = compilations, cases, call
        self.shared = Supplied(cases.program, cases.shared, call.ignore_unknown)
        self.names = frozenset(cases.variable_of(column).name for column in cases.columns)
        given = {*self.shared.entries, *(call.do or ()), *(name for name, _ in cases.program.body.literals)}
        refuse_hidden_roots(cases, given)
        if targets is None:
            whole = {name for name, cells in cases.columns.items() if not any(map(is_gap, set(cells.tolist())))}
            targets = [node.name for node in cases.program.nodes if node.name not in whole | given]
        self.targets = listed(targets)
        self.rows = Axis.along(Domain(const(len(cases)), ZERO), "row")

    def result(self) -> Predictions:
        nodes = self.cases.program.nodes
        is_tiny = len(nodes) <= _FEW_NODES and all(node.domain and not node.axes for node in nodes)
        if is_tiny and len(self.cases) <= _FEW_ROWS and self.call.method == "auto":
            return self.one_by_one()
        return self.as_batch() or self._as_plate() or self.one_by_one()

    def on(self, workers: Workers) -> Predictions:
        """The first row, taken here, shows how the results are laid out, and whether they need a sampler.

        If they do, the workers run the chains of all the rows together. Otherwise each has a run of rows.
        """
        cases, example = self.cases, self.posterior_of(0)
        if not example.exact and (sampled := self._as_plate(workers)):
            return sampled
        sent = Sent.of(self.compilations, replace(self.call, data=with_files_read(self.call.data, cases.program)))
        runs = even_slices(len(cases), workers.count)
        tasks = [(cases.table.select(rows), self.targets, example.exact) for rows in runs]
        with closing(Copies(workers, partial(Sent, *sent))) as copies:
            shares: list[_Share] = copies.map(_predict_rows, tasks, "predicting")
        marginals = {}
        for text, parts in zip(self.targets, zip(*(share.estimates for share in shares))):
            marginals[text], found = self._over_rows(example[text], estimates := joined(parts)), estimates.probs
            size = len(found) if found is not None else len(estimates.moments[0]) if estimates.moments else None
            if size != len(cases) * example[text].store.count(example[text].value.axes):
                raise _uneven(text)
        totals = [share.log_evidence for share in shares if share.log_evidence is not None]
        evidence = partial(np.concatenate, totals) if len(totals) == len(shares) else self._log_evidence
        methods = _together([share.methods for share in shares])
        return Predictions(marginals, cases.table.rows, methods, self.posterior_of, evidence)

    @within_limits
    def posterior_of(self, row: int, has_targets: bool = True) -> Posterior:
        try:
            call = replace(self.call, data=self.cases.data_for(row), ignore_unknown=True)
            question = Question(self.compilations, call, awaited=self.names)
            return question.infer(question.targets(self.targets if has_targets else []))
        except (ImpossibleEvidence, DataError) as error:
            if self.cases.place(row) not in error.message:
                error.message = f"in {self.cases.place(row)}, {error.message}"
            raise

    def _log_evidence(self) -> Numbers:
        return np.array([self.posterior_of(row, has_targets=False).log_evidence for row in range(len(self.cases))])

    def _over_rows(self, example: Marginal, estimates: Estimates) -> Marginal:
        value = Tensor((self.rows, *example.value.axes), example.value.term, example.value.domain)
        return Marginal(example.name, value, example.store, estimates)

    def as_batch(self) -> Predictions | None:
        batch = in_one_batch(self.compilations, self.cases, self.call, self.targets, self.posterior_of)
        if batch is None:
            return None
        marginals = {text: self._over_rows(each, each.estimates) for text, each in zip(self.targets, batch[1])}
        return Predictions(
            marginals, self.cases.table.rows, ("junction-tree", True, True), self.posterior_of, lambda: batch[0]
        )

    def _as_plate(self, workers: Workers | None = None) -> Predictions | None:
        cases, call, variables = self.cases, self.call, self.cases.program.variables
        if (
            call.do
            or call.likelihood
            or self.shared.elements
            or not all(isinstance(text, str) for text in self.targets)
        ):
            return None
        if any(variables[name].role in ("node", "let") for name in self.shared.entries):
            return None
        # A fault is named better, with its row, when that row is taken alone.
        with suppress(ModelError, DataError, ImpossibleEvidence, Intractable):
            names = {
                text: f"\n{text}" for text in self.targets if text not in variables or variables[text].role != "node"
            }
            lets = [(name, parse_event(f"`{text}`" if text in variables else text)) for text, name in names.items()]
            if plated := plated_cases(self.compilations, cases, replace(call, workers=workers), lets):
                question = question_for(*plated, awaited=self.names)
                posterior = question.infer(question.targets([names.get(text, text) for text in self.targets]))
                marginals = {text: posterior[names.get(text, text)] for text in self.targets}
                for text, marginal in marginals.items():
                    marginal.name = text
                methods = posterior.method, posterior.exact, posterior.converged
                return Predictions(marginals, cases.table.rows, methods, self.posterior_of, self._log_evidence)
        return None

    def one_by_one(self) -> Predictions:
        posteriors = []
        for row in range(len(self.cases)):
            posteriors.append(self.posterior_of(row))
            progress.report("predicting", (row + 1) / len(self.cases))
        marginals = {text: self._stacked([posterior[text] for posterior in posteriors]) for text in self.targets}
        methods = _together([(each.method, each.exact, each.converged) for each in posteriors])
        return Predictions(marginals, self.cases.table.rows, methods, posteriors.__getitem__, self._log_evidence)

    def _stacked(self, marginals: list[Marginal]) -> Marginal:
        shapes = {
            (each.store.count(each.value.axes), *(each.states if each.value.domain else ())) for each in marginals
        }
        if len(shapes) > 1:
            raise _uneven(marginals[0].name)
        parts = list(map(_summarised, marginals))
        if marginals[0].is_numeric and any(each.probs is None for each in parts):
            for part, marginal in zip(parts, marginals):
                part.moments = marginal.flat_moments
        return self._over_rows(marginals[0], joined(parts))
