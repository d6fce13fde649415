"""A user's table as a sample, with its columns in the order of their names, so that their own order cannot matter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.arguments import listed
from ppl.data.coding import compact_table
from ppl.data.columns import Coded, Columns, expanded
from ppl.data.entries import as_cells, is_nested
from ppl.data.files import table_of_records
from ppl.errors import DataError, ModelError, counted, listing
from ppl.ir.operations import Numbers
from ppl.learning.jobs import checked_weights
from ppl.learning.structure.limits import Names
from ppl.learning.structure.sample import Sample
from ppl.learning.structure.variables import NoNode, Variable, variable_of


@dataclass(frozen=True)
class Cases:
    """`left_out` says why each other column is no node."""

    names: list[str]
    variables: list[Variable]
    sample: Sample
    left_out: dict[str, str]

    def as_table(self) -> Columns:
        """Of discrete variables, for `fit`."""
        cells = (np.array([*variable.labels, None], dtype=object) for variable in self.variables)
        columns = [(name, Coded.of(own, codes)) for name, own, codes in zip(self.names, cells, self.sample.columns)]
        return Columns("the table", list(columns), np.arange(self.sample.rows))


def table_from(source: Any) -> Columns:
    if isinstance(source, list | tuple) and source and all(isinstance(row, Mapping) for row in source):
        source = dict(table_of_records("the table", source).columns)
    table = _of_mapping(source) if isinstance(source, Mapping) else compact_table(source)
    if table is None:
        cure = "give a data frame, the path of a table, a dict of columns or a list of dicts"
        raise DataError(f"cannot use this `{type(source).__name__}` as a table of cases", help=cure)
    if not len(table.rows):
        raise DataError(f"{table.name} has no rows")
    columns = [(" ".join(header.strip().splitlines()), column) for header, column in table.columns]
    named = [name for name, _ in columns if name]
    if len(set(named)) < len(named):
        raise DataError(f"{table.name} has two columns named `{next(name for name in named if named.count(name) > 1)}`")
    return table._replace(columns=columns)


def _of_mapping(source: Mapping[Any, Any]) -> Columns:
    columns = []
    for name, values in source.items():
        if not is_nested(values) or isinstance(values, Mapping) or getattr(values, "ndim", 1) != 1:
            raise DataError(f"the column `{name}` must be a flat list or array, with a value for each row")
        columns.append((str(name), as_cells(values)))
        if len(values) != len(columns[0][1]):
            first, cells = columns[0]
            raise DataError(f"the column `{name}` has {counted(len(values), 'value')}, but `{first}` has {len(cells)}")
    return Columns("the table", list(columns), np.arange(len(columns[0][1]) if columns else 0))


def cases_of(source: Any, table: Columns, kinds: Mapping[str, Any], weights: Any, usual: str | None) -> Cases:
    """`kinds` has the columns that the user calls `discrete` or `continuous`, or says to `ignore`.

    `usual` is the kind that all must have, if any.
    """
    columns = {name: column for name, column in table.columns if name}
    headers, kind_of = Names(list(columns), {}), dict[str, str]()
    for kind, names in kinds.items():
        for name in (headers.names[headers.one(name, kind)] for name in listed(names)):
            if kind_of.setdefault(name, kind) != kind:
                raise ModelError(f"`{name}` is in both `{kind_of[name]}` and `{kind}`")
    cells = None
    if isinstance(weights, str):
        cells = expanded(columns.pop(headers.names[headers.one(weights, "weights")]))
    weights = checked_weights(weights, cells, table)
    repeats, orders = 1.0 if weights is None else max(1.0, float(weights.mean())), _orders(source)
    left_out = {f"column {at + 1}": "it has no name" for at, (name, _) in enumerate(table.columns) if not name}
    found = {}
    for name in sorted(columns):
        try:
            if kind_of.get(name) == "ignore":
                left_out[name] = "it was to be ignored"
                continue
            found[name] = variable_of(name, columns[name], table, kind_of.get(name), orders.get(name, ()), repeats)
            if usual and bool(found[name].labels) != (usual == "discrete"):
                kind_of[name] = usual
                found[name] = variable_of(name, columns[name], table, usual, (), repeats)
        except NoNode as reason:
            if name in kind_of:
                raise DataError(f"`{name}` in {table.name} cannot be a {kind_of[name]} node: {reason}") from None
            left_out[name] = str(reason)
    if not found:
        reasons = listing((f"`{name}`: {reason}" for name, reason in left_out.items()), 4).replace(", `", "; `")
        raise DataError(f"no column of {table.name} can be a node", help=reasons or None)
    sample = Sample([len(each.labels) for each in found.values()], [each.column for each in found.values()], weights)
    return Cases(list(found), list(found.values()), _informative(sample), left_out)


def _orders(source: Any) -> dict[str, list[Any]]:
    """Of the labels of a frame's categorical columns."""
    if not hasattr(source, "dtypes") or not hasattr(source, "shape") or len(source.shape) != 2:
        return {}
    categories: dict[str, Any] = {
        str(name).strip(): getattr(kind, "categories", None) for name, kind in zip(source.columns, source.dtypes)
    }
    return {name: each.to_list() for name, each in categories.items() if hasattr(each, "to_list")}


def _informative(sample: Sample) -> Sample:
    """A row that is all gaps, or has no weight, says nothing."""
    is_idle: Numbers = np.zeros(sample.rows, dtype=bool)
    if len(sample.with_gaps) == len(sample.sizes):
        is_idle = ~is_idle
        for variable in sample.with_gaps:
            is_idle &= sample.is_gap(variable)
    if sample.weights is not None:
        is_idle |= sample.weights == 0
    if is_idle.all():
        raise DataError("every row that has a value has a weight of 0")
    return sample.take(np.flatnonzero(~is_idle)) if is_idle.any() else sample
