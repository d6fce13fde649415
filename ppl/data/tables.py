"""Matching a table's columns to a model's variables and domains."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.program import Program, Variable
from ppl.data.cells import as_positions, distinct_labels, each_cell, folded, is_gap
from ppl.data.columns import Coded, Table, code_type, codes_of, expanded, objects
from ppl.data.entries import Entry, Level, compound_cells
from ppl.data.frames import frame_columns
from ppl.data.ordering import ascending
from ppl.errors import DataError, did_you_mean, listing
from ppl.ir.arrays import Axis
from ppl.ir.evaluate import ranks_within
from ppl.ir.operations import Numbers


def table_of(source: Any) -> Table | None:
    found = frame_columns(source)
    return None if found is None else found.select()


def name_for(header: str, program: Program) -> str | None:
    """What a header names: a variable, a domain, or an element such as `s[a]`."""
    if header in program.variables and header not in program.domains:
        return header
    base, bracket, subscripts = header.strip().partition("[")
    if "folded names" not in program.memo:
        program.memo["folded names"] = (
            _by_folding([*program.variables, *program.domains]),
            _by_folding(program.variables),
        )
    everything, variables = program.memo["folded names"]
    if name := _only_match(header, everything) or _only_match(header, variables):
        return name
    name = _only_match(base, variables)
    return (
        name + bracket + subscripts if name and program.variables[name].axes and header.rstrip().endswith("]") else None
    )


def _by_folding(names: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(folded(name), []).append(name)
    return found


def _only_match(written: str, names: dict[str, list[str]]) -> str | None:
    close = names.get(folded(written), [])
    return written.strip() if written.strip() in close else close[0] if len(close) == 1 else None


def _match_headers(headers: list[str], program: Program) -> list[str | None]:
    """A domain's column that subscripts nothing here may be meant for a variable, as `Die` is for `die`."""
    names = [name_for(header, program) for header in headers]
    variables = [program.variables[name] for name in names if name and name in program.variables]
    keyed = {axis.domain.name for variable in variables for axis in variable.axes}
    for at, name in enumerate(names):
        if name and name in program.domains and name not in program.variables and name not in keyed:
            meant = _only_match(name, _by_folding(program.variables))
            if meant and meant not in names:
                names[at] = meant
            elif not program.domains[name].is_open:
                names[at] = None
    return names


class _Codes(NamedTuple):
    """A key column's distinct labels, whether they are in an order of their own, and each row's place among them."""

    labels: list[Any]
    do_ascend: bool
    codes: Numbers


class MatchedTable:
    def __init__(self, table: Table, program: Program, keeps_rows: bool = False) -> None:
        table = table._replace(columns=[pair for pair in table.columns if pair[0].strip() or _has_text(pair[1])])
        self.table, self.program = table, program
        self.columns: dict[str, Numbers] = {}
        self.spare: list[str] = []
        # For a variable whose last axis runs across several columns, their headers.
        self._parts: dict[str, Sequence[str]] = {}
        names = _match_headers([header for header, _ in self.table.columns], program)
        for name, (header, cells) in zip(names, self.table.columns):
            if name in self.columns:
                raise DataError(f"{table.name} has two columns for `{name}`")
            if not name:
                self.spare.append(header.strip())
                continue
            if header in table.parts:
                if name not in program.variables or not program.variables[name].axes:
                    raise DataError(f"`{name}` is given a list of columns, but has no axis to lay them along")
                self._parts[name] = table.parts[header]
            for at in compound_cells(cells.ravel() if cells.ndim > 1 else cells)[:1]:
                row = table.rows[at * len(cells) // cells.size]
                cure = "give each value a row of its own, or give nested lists in a dict"
                raise DataError(f"row {row} of {table.name} has more than one value for `{name}`", help=cure)
            self.columns[name] = cells
        if not self.columns:
            hints = (did_you_mean(header, program.variables) for header in self.spare)
            cure = next(filter(None, hints), f"the model has {listing(program.variables) or 'no variables'}")
            cure += "; map a column with `--column NAME=HEADER` or `ppl.read`, and give `--header` if there is none"
            headers = listing(self.spare) or "it has none"
            raise DataError(f"no column of {table.name} ({headers}) names anything in the model", help=cure)
        if not keeps_rows:
            self._drop_empty_rows(names)
        # The columns whose order within a row of a ragged domain skips a value.
        self.uneven: set[str] = set()
        self._known_codes: dict[str, _Codes] = {}

    def _drop_empty_rows(self, names: list[str | None]) -> None:
        """They may part the rows of a ragged array. In a table of one column, an inner one is a gap in a series."""
        table, empty = self.table, empty_rows(self.table)
        if not empty.any():
            return
        is_from_file, last = bool(table.rows[0] > 0), np.logical_and.accumulate(empty[::-1])[::-1]
        outer = self._unkeyed_outer_domain() if is_from_file and (empty & ~last).any() else None
        if len(table.columns) == 1 and not table.parts and not outer:
            empty = last & is_from_file
        self.table = table.select(~empty)
        self.columns = {name: cells for name, (_, cells) in zip(names, self.table.columns) if name}
        if outer:
            self.columns[outer] = (~empty & np.append(True, empty[:-1])).cumsum()[~empty] - 1

    def _unkeyed_outer_domain(self) -> str | None:
        for name in self.columns:
            axes = self.program.variables[name].axes if name in self.program.variables else ()
            if len(axes) > 1 and axes[1].is_ragged and not self._key_column(axes[0]):
                return axes[0].domain.name
        return None

    def entries(self) -> Iterator[Entry]:
        variables = [self.program.variables[name] for name in self.columns if name in self.program.variables]
        for variable in variables:
            if not variable.axes:
                yield self.one_value(variable.name)
                continue
            finer = any(self._distinguishes(other, variable) for other in variables)
            cells, rows, parts = self.columns[variable.name], self.table.rows, self._parts.get(variable.name)
            levels = self._levels(variable, len(variable.axes) - bool(parts))
            if parts:
                if not levels and len(rows) != 1:
                    raise DataError(f"{variable} is one row, but {self.table.name} has {len(rows)} rows for it")
                keys = expanded(Coded(objects(parts), np.tile(np.arange(len(parts)), len(rows))))
                levels += (Level(np.full(len(rows), len(parts)), keys, keys_are_optional=True),)
                cells, rows = cells.ravel(), rows.repeat(len(parts))
            yield Entry(
                variable.name,
                cells,
                nesting=levels,
                table=self.table.name,
                rows=rows,
                may_repeat=finer or variable.role != "node",
                uses_decimal_comma=self.table.uses_decimal_comma,
            )

    def one_value(self, name: str) -> Entry:
        cells = self.columns[name]
        is_input = name in self.program.variables and self.program.variables[name].role in ("data", "param")
        if len(cells) != 1 and not (is_input and len(distinct_labels(cells, True)) == 1):
            cure = f"put `{name}` in a plate if the rows share its parameters; independent cases are for `predict`"
            raise DataError(f"`{name}` is one value, but {self.table.name} has {len(cells)} rows for it", help=cure)
        at, table = [next((at for at, cell in enumerate(cells) if not is_gap(cell)), 0)], self.table
        return Entry(
            name, cells[at], table=table.name, rows=table.rows[at], uses_decimal_comma=table.uses_decimal_comma
        )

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

    def _is_one_predictor(self, axes: tuple[Axis, ...]) -> bool:
        """Beside a column for `y[N]`, each row is a case, so a single column for `x[N, features]` is one feature."""
        if len(axes) != 2 or any(axis.is_ragged or self._key_column(axis) for axis in axes):
            return False
        others = (self.program.variables[name].axes for name in self.columns if name in self.program.variables)
        cases, features = (axis.domain for axis in axes)
        is_plain = features.is_open and cases.name not in (None, features.name)
        return is_plain and any([axis.domain.name for axis in other] == [cases.name] for other in others)

    def _levels(self, variable: Variable, rank: int) -> tuple[Level, ...]:
        """Of the first `rank` axes."""
        count, axes = len(self.table.rows), variable.axes[:rank]
        if variable.role == "data" and rank == len(variable.axes) and self._is_one_predictor(axes):
            return Level(np.array([count])), Level(np.ones(count, dtype=np.int64))
        levels, groups = [], np.broadcast_to(0, count)
        for depth, axis in enumerate(axes):
            counts = np.broadcast_to(1, count) if depth else np.array([count])
            column = self._key_column(axis)
            if column is None and depth < rank - 1:
                cure = f"add a column named `{axis.domain}`" if axis.domain.name else "name that axis's domain"
                raise DataError(f"{self.table.name} does not say where each row goes in {variable}", help=cure)
            if column is not None and not axis.is_ragged:
                levels.append(Level(counts, keys=self.columns[column]))
            else:
                levels.append(Level(counts, ranks=self._ranks(groups, column) if depth else None))
            if column is not None and any(
                later.is_ragged or not self._key_column(later) for later in axes[depth + 1 :]
            ):
                labels, _, codes = self._codes(column)
                groups = (
                    np.unique(groups * np.int64(len(labels) + 1) + codes, return_inverse=True)[1] if depth else codes
                )
        return tuple(levels)

    def _codes(self, column: str) -> _Codes:
        if column not in self._known_codes:
            cells, domain = self.columns[column], self.program.domains.get(column)
            # A declared label such as NA is no gap.
            labels: list[Any] = list(domain.members) if domain and domain.members else []
            found: list[Any] = distinct_labels(cells, True)
            ordered = None if labels else ascending(column, found)
            labels = labels or ordered or found
            known = codes_of(cells)
            codes = as_positions(known.cells if known else cells, tuple(labels), True)
            # Whatever is no label has a code of its own, and is refused when its row is placed.
            codes = np.where(codes >= 0, codes, len(labels)).astype(code_type(len(labels) + 1))
            self._known_codes[column] = _Codes(labels, ordered is not None, codes.take(known.codes) if known else codes)
        return self._known_codes[column]

    def _ranks(self, groups: Numbers, column: str | None) -> Numbers:
        """Each row's position among the distinct keys of its group."""
        if column is None:
            sizes, ranks = np.bincount(groups), np.empty(groups.size, np.int64)
            # Narrow integers sort in linear time.
            ranks[groups.astype(code_type(sizes.size), copy=False).argsort(kind="stable")] = ranks_within(sizes)
            return ranks
        labels, do_ascend, codes = self._codes(column)
        for row in self.table.rows[codes == len(labels)][:1]:
            raise DataError(f"row {row} of {self.table.name} has no `{column}`, so its values have no place")
        pairs, first, inverse = np.unique(
            groups * np.int64(len(labels) + 1) + codes, return_index=True, return_inverse=True
        )
        order = np.lexsort((pairs if do_ascend else first, groups[first]))
        ranks = np.empty_like(order)
        ranks[order] = ranks_within(np.bincount(groups[first]))
        if all(isinstance(label, int) for label in labels):
            steps = np.diff(np.array(labels)[codes[first]])[groups[first][1:] == groups[first][:-1]]
            if np.unique(steps).size > 1:
                self.uneven.add(column)
        return ranks[inverse]


def _has_text(cells: Numbers) -> bool:
    known = codes_of(cells)
    return any(cell is not None and str(cell).strip() for cell in (known.cells if known else cells))


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def empty_rows(table: Table) -> Numbers:
    if table.blank_rows is not None:
        return np.isin(table.rows, table.blank_rows)
    empty = np.ones(len(table.rows), dtype=bool)
    for _, column in table.columns:
        for cells in column.T if column.ndim > 1 else [column]:
            if codes_of(cells):
                empty &= each_cell(cells, _is_blank) > 0
            elif cells.dtype.kind in "OU":
                empty[empty] = list(map(_is_blank, cells[empty]))
            else:
                empty &= np.isnan(cells)
        if not empty.any():
            break
    return empty
