"""Telling a table of independent cases from the data of one instance of a model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.compiler.program import Program
from ppl.data.cases import Cases
from ppl.data.cells import as_numbers, is_gap
from ppl.data.columns import Columns, Table
from ppl.data.derived import derive_fixed
from ppl.data.entries import is_nested
from ppl.data.sources import Overrides, Supplied
from ppl.data.store import Store
from ppl.data.tables import name_for
from ppl.errors import DataError, Intractable
from ppl.ir.operations import Numbers
from ppl.learning.protocol import Job
from ppl.questions.asking import Call, Compilations
from ppl.questions.plating import plated_cases, refuse_hidden_roots
from ppl.questions.sending import sources_of
from ppl.results.arranging import element_names

_MOST_WEIGHT = 1e100


def job_of(compilations: Compilations, call: Call, weights: Any = None) -> Job:
    program, header = compilations.plain.program, weights if isinstance(weights, str) else None
    sources = _unstacked(sources_of(call.data, program, header), program)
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


def as_one_instance(job: Job) -> tuple[Compilations, Call]:
    """With a plate round the model if the data is a table of cases, and with no options."""
    call = replace(job.call, options={})
    if job.cases is None:
        return job.compilations, call
    shared = Supplied(job.cases.program, call.data, call.ignore_unknown)
    refuse_hidden_roots(job.cases, {*shared.entries, *(call.do or ())})
    plated = None if call.do or call.likelihood else plated_cases(job.compilations, job.cases, call)
    if plated is None:
        raise Intractable("the cases cannot be fitted together", help="write the model with a plate over the rows")
    return plated


def _unstacked(sources: list[Any], program: Program) -> list[Any]:
    """An array with one more axis than its node holds a case in each row, as `simulate` gives them."""

    def stack_of(key: Any, value: Any) -> Numbers | None:
        variable, inner = program.variables.get(key), value
        if not (variable and variable.axes and variable.value.term.is_random and isinstance(value, np.ndarray | list)):
            return None
        for _ in variable.axes:
            inner = inner[0] if isinstance(inner, np.ndarray | list) and is_nested(inner) and len(inner) else None
        if not is_nested(inner) or any(axis.is_ragged for axis in variable.axes):
            return None
        found = value if isinstance(value, np.ndarray) else np.array(value, dtype=object)
        return found if found.ndim == len(variable.axes) + 1 and found[0].size > 1 else None

    for at, source in enumerate(sources):
        pairs = source.items() if isinstance(source, Mapping) and not isinstance(source, Overrides) else ()
        if stacks := {key: stack for key, value in pairs if (stack := stack_of(key, value)) is not None}:
            others, rest = sources[:at] + sources[at + 1 :], {key: source[key] for key in source if key not in stacks}
            inputs = {key: value for key, value in rest.items() if not _holds_cases({key: value}, program)}
            firsts = {key: stack[0] for key, stack in stacks.items()}
            store = Store(Supplied(program, [others, inputs, firsts], ignore_unknown=True), derive_fixed)
            # A series with several channels by mistake must not pass for many short series.
            if (sizes := _sizes(store, stacks)) and all(factor.owner for factor in program.body.factors):
                break
            for key, stack in stacks.items():
                axes = program.variables[key].axes
                if (shape := store.shape(axes)) != stack.shape[1:]:
                    raise DataError(f"each case of `{key}` has shape {stack.shape[1:]}, but the model's has {shape}")
                cells = np.ascontiguousarray(stack.reshape(len(stack), -1).T)
                rest |= zip(element_names(key, axes, store, np.arange(len(cells))), cells)
            return [*others, sizes, rest]
    return sources


def _sizes(store: Store, names: Collection[str]) -> dict[str, Any]:
    """Those that only the shapes of these arrays gave."""
    found: dict[str, Any] = {}
    for axis in (axis for name in names for axis in store.program.variables[name].axes):
        if axis.domain.is_open and axis.domain.name and store.open_domain(axis.domain.name).measured_from in names:
            found[axis.domain.name] = store.shape([axis])[0]
        for size in filter(None, map(store.program.variable_of.get, axis.size.arrays)):
            if size.role == "data" and not size.axes and size.name not in store.entries:
                found[size.name] = store.values(size.stored).item()
    return found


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
