"""Predictions as the document of a `.ppl` file, and back."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ppl.compiler.program import Tensor
from ppl.data.cases import Cases
from ppl.data.columns import Table
from ppl.ir.arrays import Axis, Domain
from ppl.ir.operations import Numbers
from ppl.ir.terms import ZERO, const
from ppl.questions.asking import Call, Compilations, Question
from ppl.questions.prediction import predict
from ppl.results.marginal import Marginal
from ppl.results.predictions import Predictions
from ppl.storage.answers import check_length, estimates_document, estimates_from
from ppl.storage.evidence import Document, call_document, call_from, cells_document, cells_from, require_same_evidence


def predictions_document(found: Predictions) -> Document:
    compilations, cases, call = found.origin
    columns = [{"name": name, "cells": cells_document(cells)} for name, cells in cases.columns.items()]
    document = {
        "call": _shared_call(compilations, cases, call),
        "table": {
            "name": cases.table.name,
            "columns": columns,
            "rows": found.rows,
            "decimal_comma": cases.table.uses_decimal_comma,
        },
        **{name: getattr(found, name) for name in ("method", "exact", "converged", "targets")},
        "estimates": [estimates_document(found[text].name, found[text].estimates) for text in found.targets],
        # Unless it was asked for already, it may take a run for each row.
        "log_evidence": vars(found).get("log_evidence"),
    }
    require_same_evidence(_first_row(compilations, cases, call), _first_row(*_origin(compilations, document)))
    return document


def _question(compilations: Compilations, cases: Cases, call: Call, data: Any) -> Question:
    names = frozenset(cases.variable_of(column).name for column in cases.columns)
    return Question(compilations, replace(call, data=data, ignore_unknown=True), awaited=names)


def _first_row(compilations: Compilations, cases: Cases, call: Call) -> Question:
    return _question(compilations, cases, call, cases.data_for(0))


def _shared_call(compilations: Compilations, cases: Cases, call: Call) -> Document:
    """What holds for every row. The model cannot be bound without its inputs, so the first row lends them."""
    inputs = {name: cases.input_entry(name, 0) for name in cases.inputs}
    for name in cases.columns:
        if (variable := cases.variable_of(name)).role in ("data", "param") and not variable.axes:
            inputs[name] = cases.entry(name, cases.cells(name, slice(1)), rows=cases.table.rows[:1])
    document = call_document(_question(compilations, cases, call, [*cases.shared, inputs]))
    return document | {"values": [each for each in document["values"] if each["name"] not in inputs]}


def _origin(compilations: Compilations, document: Document) -> tuple[Compilations, Cases, Call]:
    saved, call = document["table"], call_from(document["call"])
    columns = [(each["name"], cells_from(each["cells"])) for each in saved["columns"]]
    table = Table(saved["name"], columns, saved["rows"], saved["decimal_comma"])
    return compilations, Cases(compilations.plain.program, table, call.data, ignore_unknown=True), call


def predictions_from(compilations: Compilations, document: Document) -> Predictions:
    """What was not saved comes from another run, when it is first needed."""
    origin = _, cases, call = _origin(compilations, document)
    again = cache(lambda: predict(compilations, cases.table, document["targets"], replace(call, ignore_unknown=True)))

    def draws_of(text: str) -> Numbers:
        found = again()[text].estimates
        return np.asarray(found.make_draws() if found.make_draws else found.draws)

    question, rows, marginals = _first_row(*origin), Axis.along(Domain(const(len(cases)), ZERO), "row"), {}
    for text, saved in zip(document["targets"], document["estimates"], strict=True):
        one, store = question.resolve(text).value, question.graph.store
        check_length(saved, len(cases) * store.count(one.axes))
        estimates = estimates_from(saved, partial(draws_of, text), None)
        marginals[text] = Marginal(saved["name"], Tensor((rows, *one.axes), one.term, one.domain), store, estimates)
    methods = document["method"], document["exact"], document["converged"]
    found = Predictions(marginals, cases.table.rows, methods, lambda row: again()[row], lambda: again().log_evidence)
    found.origin = origin
    if document["log_evidence"] is not None:
        found.log_evidence = document["log_evidence"].reshape(len(cases))
    return found
