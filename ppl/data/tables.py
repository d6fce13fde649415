"""Matching a table's columns to a model's variables and domains."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.compiler.program import Program, Variable
from ppl.data.cells import ISO_DATE, as_label, as_positions, distinct_labels, is_gap
from ppl.data.entries import Entry, Level, as_cells
from ppl.data.files import Table
from ppl.errors import DataError, did_you_mean, listing
from ppl.ir.arrays import Axis
from ppl.ir.evaluate import ranks_within
from ppl.ir.operations import Numbers


def table_of_frame(frame: Any) -> Table:
    """A pandas or polars frame. A named index is a column like any other."""
    if any(getattr(getattr(frame, "index", None), "names", ())):
        frame = frame.reset_index()
    series = frame.items() if hasattr(frame, "items") else ((column.name, column) for column in frame.get_columns())
    return Table("the table", [(str(name), as_cells(column)) for name, column in series], np.arange(len(frame)))


def name_for(header: str, program: Program) -> str | None:
    """What a header names: a variable, a domain, or an element such as `s[a]`."""
    base, bracket, subscripts = header.partition("[")
    names = [*program.variables, *program.domains]
    for written, rest in ((header, ""), (base, bracket + subscripts)):
        close = [name for name in names if name.casefold() == written.strip().casefold()]
        name = written.strip() if written.strip() in close else close[0] if len(close) == 1 else None
        if name and (not rest or (name in program.variables and program.variables[name].axes)):
            return name + rest
    return None


def in_natural_order(labels: list[Any]) -> list[Any]:
    """Numbers and dates ascend; other labels keep their order."""
    is_dated = all(isinstance(label, str) and ISO_DATE.fullmatch(label) for label in labels)
    return sorted(labels) if is_dated or not any(isinstance(label, str) for label in labels) else labels


class MatchedTable:
    def __init__(self, table: Table, program: Program) -> None:
        self.table, self.program = _without_empty_rows(table), program
        self.columns: dict[str, Numbers] = {}
        self.spare: list[str] = []
        for header, cells in self.table.columns:
            name = name_for(header, program)
            if name in self.columns:
                raise DataError(f"{table.name} has two columns for `{name}`")
            if name:
                self.columns[name] = cells
            else:
                self.spare.append(header.strip())
        if not self.columns:
            hints = (did_you_mean(header, program.variables) for header in self.spare)
            cure = next(filter(None, hints), f"the model has {listing(program.variables)}")
            raise DataError(f"no column of {table.name} ({listing(self.spare)}) names anything in the model", help=cure)
        # The columns whose order within a row of a ragged domain skips a value.
        self.uneven: set[str] = set()

    def entries(self) -> Iterator[Entry]:
        variables = [self.program.variables[name] for name in self.columns if name in self.program.variables]
        for variable in variables:
            cells, rows = self.columns[variable.name], self.table.rows
            if not variable.axes:
                cells, rows = self.one_value(variable.name), rows[:1]
            finer = any(self._distinguishes(other, variable) for other in variables)
            yield Entry(
                variable.name,
                cells,
                nesting=self._levels(variable),
                table=self.table.name,
                rows=rows,
                may_repeat=finer or variable.role != "node",
                uses_decimal_comma=self.table.uses_decimal_comma,
            )

    def one_value(self, name: str) -> Numbers:
        cells = self.columns[name]
        is_input = name in self.program.variables and self.program.variables[name].role in ("data", "param")
        if len(cells) != 1 and not (is_input and len(distinct_labels(cells, True)) == 1):
            cure = f"put `{name}` in a plate if the rows share its parameters; independent cases are for `predict`"
            raise DataError(f"`{name}` is one value, but {self.table.name} has {len(cells)} rows for it", help=cure)
        return cells[[next((at for at, cell in enumerate(cells) if not is_gap(cell)), 0)]]

    def _distinguishes(self, other: Variable, variable: Variable) -> bool:
        own = {axis.domain.name for axis in variable.axes}
        return any(axis.domain.name not in own for axis in other.axes)

    def _key_column(self, axis: Axis) -> str | None:
        """The column that gives a subscript: the one named after its domain, or the only one with values in it."""
        name = axis.domain.name
        if name is None or name in self.columns:
            return name
        holders = [
            other.name
            for other in map(self.program.variables.get, self.columns)
            if other and other.domain and other.domain.name == name and other.axes
            if all(own.domain.name != name for own in other.axes)
        ]
        return holders[0] if len(holders) == 1 else None

    def _levels(self, variable: Variable) -> tuple[Level, ...]:
        count = len(self.table.rows)
        levels, groups = [], np.zeros(count, dtype=np.int64)
        for depth, axis in enumerate(variable.axes):
            counts = np.ones(count, dtype=np.int64) if depth else np.array([count])
            column = self._key_column(axis)
            if column is None and depth < len(variable.axes) - 1:
                cure = f"add a column named `{axis.domain}`" if axis.domain.name else "name that axis's domain"
                raise DataError(f"{self.table.name} does not say where each row goes in {variable}", help=cure)
            codes = np.arange(count) if column is None else self._codes(column)
            if column is None or axis.is_ragged:
                ranks = self._ranks(groups, codes, column)
                levels.append(Level(counts, ranks=ranks) if depth else Level(counts))
            else:
                levels.append(Level(counts, keys=self.columns[column]))
            if depth < len(variable.axes) - 1:
                groups = np.unique(groups * (count + 1) + codes, return_inverse=True)[1]
        return tuple(levels)

    def _codes(self, column: str) -> Numbers:
        cells = self.columns[column]
        codes = as_positions(cells, in_natural_order(distinct_labels(cells, True)), True)
        for row in self.table.rows[~(codes >= 0)][:1]:
            raise DataError(f"row {row} of {self.table.name} has no `{column}`, so its values have no place")
        return codes.astype(np.int64)

    def _ranks(self, groups: Numbers, codes: Numbers, column: str | None) -> Numbers:
        """Each row's position among the distinct codes of its group."""
        labels = distinct_labels(self.columns[column], True) if column else []
        is_text = in_natural_order(labels) is labels
        pairs, first, inverse = np.unique(groups * (len(codes) + 1) + codes, return_index=True, return_inverse=True)
        order = np.lexsort((first if is_text else pairs, groups[first]))
        ranks = np.empty_like(order)
        ranks[order] = ranks_within(np.bincount(groups[first]))
        if column and all(isinstance(label, int) for label in labels):
            values = np.array([as_label(cell, True) for cell in self.columns[column][first]])
            if np.unique(np.diff(values)[np.diff(groups[first]) == 0]).size > 1:
                self.uneven.add(column)
        return ranks[inverse]


def _without_empty_rows(table: Table) -> Table:
    """In a table of one column an inner empty row is a gap in a series, so only those at the end of a file go."""
    columns = [(header, cells) for header, cells in table.columns if header.strip() or any(cells)]
    empty = np.ones(len(table.rows), dtype=bool)
    for _, cells in columns:
        if cells.dtype.kind in "OU":
            empty[empty] = [cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells[empty]]
        else:
            empty &= np.isnan(cells)
    if len(columns) == 1:
        is_from_file = table.rows.size and table.rows[0] > 0
        empty &= np.logical_and.accumulate(empty[::-1])[::-1] & bool(is_from_file)
    if not empty.any():
        return table._replace(columns=columns)
    return table._replace(columns=[(header, cells[~empty]) for header, cells in columns], rows=table.rows[~empty])
