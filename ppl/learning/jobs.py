"""Telling a table of independent cases from the data of one instance of a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.compiler.program import Program
from ppl.data.cases import Cases
from ppl.data.cells import as_numbers, is_gap
from ppl.data.columns import Columns
from ppl.data.entries import is_nested
from ppl.data.files import Table, table_of_records
from ppl.data.frames import frame_columns
from ppl.data.reading import is_unread, opened_compact
from ppl.data.sources import Overrides
from ppl.data.tables import name_for
from ppl.errors import DataError
from ppl.ir.operations import Numbers
from ppl.learning.protocol import Job
from ppl.questions.asking import Call, Compilations

_MOST_WEIGHT = 1e100


def job_of(compilations: Compilations, call: Call, weights: Any = None) -> Job:
    program, header = compilations.plain.program, weights if isinstance(weights, str) else None
    sources = _sources(call.data, program, header)
    tables = [source for source in sources if _holds_cases(source, program)]
    rest = [
        each.select() if isinstance(each, Columns) else each for each in sources if all(each is not t for t in tables)
    ]
    if len(tables) > 1:
        raise DataError("the data has several tables of cases", help="join them into one")
    if not tables:
        if weights is not None:
            raise DataError("`weights` are for a table of cases, and the data has none")
        return Job(compilations, replace(call, data=rest))
    cases = Cases(program, tables[0], rest, call.ignore_unknown, header)
    return Job(
        compilations, replace(call, data=cases.shared), cases, checked_weights(weights, cases.weight_cells, cases.table)
    )


def _sources(data: Any, program: Program, weights: str | None) -> list[Any]:
    """In one flat list, with each file read."""
    if isinstance(data, list | tuple):
        if len(data) > 1 and all(type(row) is dict for row in data) and data[0].keys() & data[1].keys():
            return [dict(table_of_records("the table", data).columns)]
        return [source for part in data for source in _sources(part, program, weights)]
    if is_unread(data):
        return opened_compact(data, program, weights)
    return (
        [] if data is None else [data if isinstance(data, Mapping | Table | Columns) else frame_columns(data) or data]
    )


def _holds_cases(source: Any, program: Program) -> bool:
    def is_one_observation(header: Any) -> bool:
        name = name_for(str(header), program) or ""
        variable = program.variables.get(name) or program.variables.get(name.partition("[")[0])
        return (
            variable is not None and variable.role in ("node", "let") and (variable.name != name or not variable.axes)
        )

    if isinstance(source, Table | Columns):
        return any(is_one_observation(header) for header, _ in source.columns)
    is_columns = isinstance(source, Mapping) and not isinstance(source, Overrides)
    return is_columns and any(is_one_observation(key) and is_nested(value) for key, value in source.items())


def checked_weights(given: Any, cells: Numbers | None, table: Table | Columns) -> Numbers | None:
    """`cells` are those of the column that `given` names, if it names one."""
    if given is None:
        return None
    if cells is not None:
        given = as_numbers(cells, table.uses_decimal_comma)
    try:
        weights = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise DataError("`weights` must be a column's name, or a number for each row") from None
    if weights.shape != (len(table.rows),):
        raise DataError(f"`weights` has shape {weights.shape}, but the table has {len(table.rows):,} rows")
    for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1]:
        shown = weights[row] if cells is None else cells[row]
        shown = "missing" if is_gap(shown) else f"`{shown}`"
        raise DataError(
            f"the weight of row {table.rows[row]} of {table.name} is {shown}", help="a weight is a number, 0 or more"
        )
    if not 0 < weights.sum() < _MOST_WEIGHT:
        raise DataError(
            f"the weights sum to {weights.sum():g}", help=f"that must be above 0, and below {_MOST_WEIGHT:g}"
        )
    return weights
