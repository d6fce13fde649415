"""A table whose rows are independent cases, and whose columns name scalars or single elements."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.compiler.program import Program, Variable
from ppl.data.cells import BAD, as_label, as_numbers, as_positions, folded, is_gap
from ppl.data.coding import coded
from ppl.data.columns import Coded, Column, Columns, Table, expanded, objects
from ppl.data.domains import OpenDomain, find_members
from ppl.data.entries import Entry, Level, as_cells, is_nested
from ppl.data.files import table_of_records
from ppl.data.frames import frame_columns
from ppl.data.reading import is_unread, only, opened_compact
from ppl.data.sources import Supplied
from ppl.data.store import Store
from ppl.data.tables import MatchedTable, empty_rows, name_for
from ppl.errors import DataError, counted, did_you_mean, listing
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers

GAP = -1
_FEW_FRACTIONS = 20
_INTEGER = re.compile(r" *-?[0-9]{1,15} *")


class _Cells(Mapping[str, Numbers]):
    """A coded column is expanded only while it is looked at."""

    def __init__(self, columns: dict[str, Column]) -> None:
        self.compact = columns

    def __getitem__(self, name: str) -> Numbers:
        return expanded(self.compact[name])

    def __contains__(self, name: object) -> bool:
        return name in self.compact

    def __iter__(self) -> Iterator[str]:
        return iter(self.compact)

    def __len__(self) -> int:
        return len(self.compact)


class Cases:
    """`columns` are by the name or the element that they give. `shared` is data that is the same for every row.

    The column that is headed `weights`, if that is given, is set aside as `weight_cells`.
    """

    def __init__(
        self,
        program: Program,
        source: Any,
        shared: Any = None,
        ignore_unknown: bool = False,
        weights: str | None = None,
    ) -> None:
        self.program, self.shared = program, [shared]
        source = only(opened_compact(source, program, weights)) if is_unread(source) else source
        table, self.weight_cells = _set_aside(
            _without_empty_rows(self._table(source, ignore_unknown, weights)), weights
        )
        # The headers are matched with each coded column's distinct cells standing in for it.
        distinct = [(header, _distinct(column)) for header, column in table.columns]
        whole = {id(cells): column for (_, cells), (_, column) in zip(distinct, table.columns)}
        matched = MatchedTable(Table(table.name, distinct, *table[2:]), program, keeps_rows=True)
        self.table, self.columns = table, _Cells({name: whole[id(cells)] for name, cells in matched.columns.items()})
        for name in self.columns:
            if name in program.domains and name not in program.variables:
                raise DataError(f"{table.name} has a column for the domain `{name}`, but each row must be a whole case")
            if name in program.variables and program.variables[name].axes:
                cure = f"give each element a column, such as `{name}[0]`; or give all of it in `data`, for every row"
                raise DataError(f"{table.name} has a column `{name}`, but that is an array", help=cure)
        if not len(self):
            raise DataError(f"{table.name} has no rows")
        # The columns that are elements of inputs, by the input's name, beside their subscripts.
        self.inputs: dict[str, dict[str, list[str]]] = {}
        for column in self.columns:
            if (variable := self.variable_of(column)).axes and variable.role in ("data", "param"):
                self.inputs.setdefault(variable.name, {})[column] = _subscripts(column, variable)
        apart = {column for columns in self.inputs.values() for column in columns}
        self._rest = [pair for pair in self.table.columns if not apart or name_for(pair[0], program) not in apart]
        self.shared.append(self._open_domains(ignore_unknown))
        # A header that nearly names a node is refused here.
        Supplied(program, self.data_for(next(filter(self._is_filled, range(len(self))), 0)), ignore_unknown)

    def __len__(self) -> int:
        return len(self.table.rows)

    def _open_domains(self, ignore_unknown: bool) -> dict[str, OpenDomain]:
        """Those that columns take values in. The rows share them, so no row may find its own."""
        variables = {column: self.variable_of(column) for column in self.columns}
        domains = filter(None, (variable.domain for variable in variables.values()))
        names = {domain.name for domain in domains if domain.is_open and not domain.size.indices}
        if not names:
            return {}
        supplied, found = Supplied(self.program, self.shared, ignore_unknown), {}
        given = [(entry, self.program.variables[entry.name]) for entry in supplied.entries.values()]
        own = [
            (self.entry(each.name, _as_labels(self.columns.compact[column]), nesting=()), each)
            for column, each in variables.items()
        ]
        for name in filter(None, names - supplied.domains.keys()):
            with suppress(DataError):
                # The keys of an array name every member, where the rows may have only some.
                if not ((known := find_members(name, supplied, given, None)).is_counted or known.values_of):
                    found[name] = known
                    continue
            holders = [pair for pair in own if pair[1].domain and pair[1].domain.name == name]
            found[name] = find_members(name, supplied, given + holders, holders[0][1].span)
        return found

    def entry(self, name: str, cells: Numbers, **layout: Any) -> Entry:
        return Entry(name, cells, table=self.table.name, uses_decimal_comma=self.table.uses_decimal_comma, **layout)

    def input_entry(self, name: str, row: int | None = None) -> Entry:
        """An input whose elements are columns: of one row, or else with the rows as its first axis."""
        chosen, columns = slice(None) if row is None else slice(row, row + 1), self.inputs[name]
        cells = np.column_stack([self.cells(column, chosen).astype(object) for column in columns])
        levels = [Level(np.array([len(cells)]))] if row is None else []
        for depth, keys in enumerate(zip(*columns.values())):
            counts = np.ones(cells.size, dtype=np.int64) if depth else np.full(len(cells), len(keys))
            levels.append(Level(counts, np.tile(as_cells(keys), len(cells))))
        return self.entry(name, cells.ravel(), nesting=tuple(levels), rows=self.table.rows[chosen].repeat(len(columns)))

    def _is_filled(self, row: int) -> bool:
        columns = (column for column in self.columns if self.variable_of(column).name not in self.inputs)
        cells = (self.cells(column, slice(row, row + 1))[0] for column in columns)
        return any(cell.strip() if isinstance(cell, str) else not is_gap(cell) for cell in cells)

    def _table(self, source: Any, ignore_unknown: bool, weights: str | None) -> Columns:
        if isinstance(source, list | tuple) and source and all(isinstance(row, Mapping) for row in source):
            source = dict(table_of_records("the table", source).columns)
        if isinstance(source, Mapping):
            return self._of_columns(source, ignore_unknown, weights)
        table = Columns.of(source) if isinstance(source, Table | Columns) else frame_columns(source)
        if table is None:
            cure = "give a data frame, a file's path, a dict of columns or a list of dicts"
            raise DataError(f"cannot use a value of type `{type(source).__name__}` as a table of cases", help=cure)
        return table

    def _of_columns(self, source: Mapping[Any, Any], ignore_unknown: bool, weights: str | None) -> Columns:
        """A single value, an array or a domain is shared by the rows."""
        variables, columns, shared, labels = self.program.variables, [], {}, list[Any]()
        for key, value in source.items():
            name = weights if weights and key == weights else name_for(str(key), self.program)
            if name is None and not ignore_unknown:
                cure = did_you_mean(str(key), variables, f"the model has {listing(variables)}")
                raise DataError(f"the table has `{key}`, which names nothing in the model", help=cure)
            is_whole = variables[name].axes if name and name in variables else name in self.program.domains
            if name and (is_whole or not is_nested(value)):
                shared[name] = value
            elif name:
                columns.append((name, _column(name, value, labels)))
        self.shared.append(shared)
        if not columns:
            raise DataError("the table has no column of values", help="for one case, use `infer`")
        (first, cells), *others = columns
        for name, other in others:
            if len(other) != len(cells):
                raise DataError(
                    f"the column `{name}` has {counted(len(other), 'value')}, but `{first}` has {len(cells)}"
                )
        return Columns("the table", [*columns], np.arange(len(cells)))

    def variable_of(self, column: str) -> Variable:
        return self.program.variables.get(column) or self.program.variables[column.partition("[")[0]]

    def data_for(self, row: int) -> list[Any]:
        one, inputs = slice(row, row + 1), {name: self.input_entry(name, row) for name in self.inputs}
        if self._is_filled(row):
            return [*self.shared, inputs, self.table._replace(columns=self._rest).select(one)]
        # A table would lose an empty row, but its gaps are gaps like any other.
        scalars = (name for name in self.columns if name in self.program.variables)
        gaps = {name: self.entry(name, self.cells(name, one), rows=self.table.rows[one]) for name in scalars}
        return [*self.shared, inputs, gaps]

    def cells(self, column: str, rows: slice) -> Numbers:
        return expanded(self.columns.compact[column], rows)

    def plain_address(self, column: str, store: Store) -> int | None:
        """Of the element that a column names, if its subscripts are just integers. That needs no compiler."""
        variable, address = self.variable_of(column), 0
        for axis, written in zip(variable.axes, column.partition("[")[2].removesuffix("]").split(",")):
            members = None if axis.is_ragged else store.members(axis.domain)
            if not (members and _INTEGER.fullmatch(written) and type(members[0]) is int and int(written) in members):
                return None
            address = address * len(members) + members.index(int(written))
        return address if not variable.axes or column.count(",") + 1 == len(variable.axes) else None

    def positions(self, column: str, store: Store, variable: Variable) -> Numbers:
        """Among the values of a finite variable, or GAP, in the narrowest integers."""
        cells, codes = coded(self.columns.compact[column])
        if variable.domain:
            members = store.members(variable.domain)
            found = as_positions(cells, members, True)
        else:
            low, high = map(int, store.limits(variable.stored))
            members, numbers = range(low, high + 1), as_numbers(cells, self.table.uses_decimal_comma)
            found = np.where((numbers < low) | (numbers > high) | (np.floor(numbers) < numbers), BAD, numbers - low)
        if (found == BAD).any():
            row = int((found == BAD)[codes].argmax())
            cell, labels = cells[codes[row]], listing(map(show_label, members[:50]))
            cure = did_you_mean(str(cell), map(str, members[:1000]), f"its values are {labels}; a gap is empty or NA")
            raise DataError(f"in {self.place(row)}, `{column}` is `{cell}`, which is not one of its values", help=cure)
        return np.nan_to_num(found, nan=GAP).astype(np.min_scalar_type(-len(members) - 1)).take(codes)

    def place(self, row: int) -> str:
        return f"row {self.table.rows[row]} of {self.table.name}"


def _distinct(column: Column) -> Numbers:
    return column.cells.view() if isinstance(column, Coded) else column


def _as_labels(column: Column) -> Numbers:
    """A few fractions, such as doses, are labels as they are in a file."""
    cells = _distinct(column)
    if cells.dtype.kind == "f" and (np.floor(cells) < cells).any() and (few := np.unique(cells)).size <= _FEW_FRACTIONS:
        return objects([str(as_label(cell, True)) for cell in few.tolist()])
    return cells


def _without_empty_rows(table: Columns) -> Columns:
    """The results for a frame must line up with it, so only a file loses any. In one column, an inner one is a gap."""
    if table.rows[:1].sum() <= 1:
        return table
    empty = np.ones(len(table.rows), dtype=bool)
    for pair in table.columns:
        if empty.any():
            empty &= empty_rows(table._replace(columns=[pair]).select())
    if sum(bool(header.strip()) for header, _ in table.columns) == 1:
        empty = np.logical_and.accumulate(empty[::-1])[::-1]
    if not empty.any():
        return table
    columns: list[tuple[str, Column]] = [
        (header, Coded.of(each.cells, each.codes[~empty]) if isinstance(each, Coded) else expanded(each, ~empty))
        for header, each in table.columns
    ]
    return table._replace(columns=columns, rows=table.rows[~empty])


def _set_aside(table: Columns, header: str | None) -> tuple[Columns, Numbers | None]:
    if header is None:
        return table, None
    found = [pair for pair in table.columns if folded(pair[0]) == folded(header)]
    if len(found) != 1:
        headers = [header for header, _ in table.columns]
        cure = did_you_mean(header, headers, f"its columns are {listing(headers)}")
        raise DataError(f"{table.name} has {len(found) or 'no'} columns of weights headed `{header}`", help=cure)
    return table._replace(columns=[pair for pair in table.columns if pair is not found[0]]), expanded(found[0][1])


def _subscripts(column: str, variable: Variable) -> list[str]:
    inner = column.partition("[")[2].removesuffix("]").strip()
    found = [label.strip() for label in next(csv.reader([inner], skipinitialspace=True))]
    if len(found) != len(variable.axes):
        raise DataError(f"the column `{column}` is not one element of {variable}")
    return found


def _column(name: str, cells: Any, labels: list[Any]) -> Numbers:
    """It may be a dict from the rows' labels, as pandas writes one. The first such column fills in `labels`."""
    if isinstance(cells, Set):
        raise DataError(f"the column `{name}` is a set, which has no order", help="give a list")
    if isinstance(cells, Mapping):
        labels += [] if labels else cells
        if cells.keys() != set(labels):
            raise DataError(f"the column `{name}` has other rows than the columns before it")
        cells = [cells[label] for label in labels]
    return as_cells(cells if hasattr(cells, "__array__") else list(cells))
