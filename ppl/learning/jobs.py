"""Telling a table of independent cases from the data of one instance of a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.compiler.program import Program
from ppl.data.cases import Cases
from ppl.data.entries import is_nested
from ppl.data.files import Table, table_of_records
from ppl.data.reading import is_unread, opened
from ppl.data.sources import Overrides
from ppl.data.tables import name_for, table_of
from ppl.errors import DataError
from ppl.ir.operations import Numbers
from ppl.learning.protocol import Job
from ppl.questions.asking import Call, Compilations


def job_of(compilations: Compilations, call: Call, weights: Any = None) -> Job:
    program = compilations.plain.program
    sources = _sources(call.data, program)
    tables = [source for source in sources if _holds_cases(source, program)]
    if len(tables) > 1:
        raise DataError("the data has several tables of cases", help="join them into one")
    if not tables:
        if weights is not None:
            raise DataError("`weights` are for a table of cases, and the data has none")
        return Job(compilations, replace(call, data=sources))
    cases = Cases(program, tables[0], [source for source in sources if source is not tables[0]], call.ignore_unknown)
    return Job(compilations, replace(call, data=cases.shared), cases, _weights(weights, cases))


def _sources(data: Any, program: Program) -> list[Any]:
    """In one flat list, with each file read."""
    if isinstance(data, list | tuple):
        if len(data) > 1 and all(type(row) is dict for row in data) and data[0].keys() & data[1].keys():
            return [dict(table_of_records("the table", data).columns)]
        return [source for part in data for source in _sources(part, program)]
    if is_unread(data):
        return opened(data, program)
    return [] if data is None else [data if isinstance(data, Mapping | Table) else table_of(data) or data]


def _holds_cases(source: Any, program: Program) -> bool:
    def is_one_observation(header: Any) -> bool:
        name = name_for(str(header), program) or ""
        variable = program.variables.get(name) or program.variables.get(name.partition("[")[0])
        return (
            variable is not None and variable.role in ("node", "let") and (variable.name != name or not variable.axes)
        )

    if isinstance(source, Table):
        return any(is_one_observation(header) for header, _ in source.columns)
    is_columns = isinstance(source, Mapping) and not isinstance(source, Overrides)
    return is_columns and any(is_one_observation(key) and is_nested(value) for key, value in source.items())


def _weights(given: Any, cases: Cases) -> Numbers | None:
    if given is None:
        return None
    try:
        weights = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise DataError("`weights` must be numbers, one for each row") from None
    if weights.shape != (len(cases),):
        raise DataError(f"`weights` has shape {weights.shape}, but the table has {len(cases):,} rows")
    for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1]:
        raise DataError(f"the weight of {cases.place(row)} is {weights[row]}", help="a weight is 0 or more")
    return weights
