"""`ppl.read`: data, with what its file or frame cannot say for itself."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ppl.compiler.program import Program, Variable
from ppl.data import fasta
from ppl.data.cells import folded
from ppl.data.columns import Coded, Column, Columns, Table, expanded, objects
from ppl.data.files import extension, read_columns
from ppl.data.frames import frame_columns
from ppl.data.headers import Form, Wanted
from ppl.data.tables import name_for
from ppl.data.uai import read_evidence
from ppl.errors import DataError, did_you_mean, listing

Mapped = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True, eq=False)
class Reading:
    source: Any
    columns: Mapped = field(default_factory=dict)
    form: Form = field(default_factory=Form)
    # Whether it may be without some of those columns, as new inputs are without the outcomes.
    may_lack: bool = False


def read(
    source: Any,
    columns: Mapped | None = None,
    *,
    header: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Reading:
    """A file, a frame, a dict or a list of them, to give as data. It is read when it is used.

    `columns` maps a name in the model to the column that holds it, or to a list of those that make its last axis.
    `header` names the columns of a file that has no header. `decimal` is "." or ",".
    """
    columns = {} if columns is None else columns
    if not isinstance(columns, Mapping) or not all(
        isinstance(name, str) and (isinstance(held, str) or _are_names(held)) for name, held in columns.items()
    ):
        raise DataError("`columns` must be a dict from the model's names to headers", help='as in {"y": "volume"}')
    if header is not None and not _are_names(header):
        raise DataError("`header` must be a list of names, for a file that has none")
    if not isinstance(sheet, str | None) or not isinstance(encoding, str | None):
        raise DataError("`sheet` and `encoding` are given by name")
    if decimal not in (None, ".", ","):
        raise DataError(f'`decimal` is "." or ",", not {decimal!r}')
    return Reading(source, dict(columns), Form(header, sheet, encoding, decimal))


def _are_names(names: object) -> bool:
    return isinstance(names, list | tuple) and bool(names) and all(isinstance(name, str) for name in names)


def is_unread(source: object) -> bool:
    return isinstance(source, str | os.PathLike | Reading)


def opened(source: Any, program: Program) -> list[Any]:
    """What an unread source holds: tables, and dicts of names and values."""
    return [each.select() if isinstance(each, Columns) else each for each in opened_compact(source, program)]


def opened_compact(source: Any, program: Program, also: str | None = None) -> list[Any]:
    """Its tables are `Columns`. The column `also` is read as numbers, although it names nothing in the model."""
    variables = program.variables

    @cache
    def name_of(header: str) -> str | None:
        return name_for(header, program)

    def is_also(header: str) -> bool:
        return also is not None and folded(header) == folded(also)

    def is_numeric(header: str) -> bool:
        if is_also(header):
            return True
        name = name_of(header) or ""
        variable = variables.get(name) or variables.get(name.partition("[")[0])
        return variable is not None and variable.domain is None and name not in program.domains

    for name in source.columns if isinstance(source, Reading) else ():
        if name_of(name) is None:
            cure = f"put the model's name first and the column's second; the model has {listing(variables)}"
            raise DataError(
                f"`{name}` is given a column, but names nothing in the model",
                help=did_you_mean(name, [*variables, *program.domains], cure),
            )

    def is_known(header: str) -> bool:
        return name_of(header) is not None or is_also(header)

    return compact(source, Wanted(is_known, is_numeric), program)


def only(sources: list[Any]) -> Any:
    if len(sources) != 1:
        raise DataError(f"one table is needed here, not {len(sources)}", help="join them into one")
    return sources[0]


def compact(source: Any, wanted: Wanted, program: Program | None = None) -> list[Any]:
    """Like `opened`, but its tables are `Columns`, and it needs no model."""
    reading = source if isinstance(source, Reading) else Reading(source)
    mapping = reading.columns
    names: dict[str, list[str]] = {}
    for name, held in mapping.items():
        for header in _headers(held):
            names.setdefault(folded(header), []).append(name)

    def through(test: Callable[[str], bool] | None, combine: Any) -> Callable[[str], bool] | None:
        return test and (lambda header: combine(map(test, names.get(folded(header), [header]))))

    found, seen = [], dict[str, None]()
    own = Wanted(through(wanted.is_known, any), through(wanted.is_numeric, all))
    for part, is_fasta in _parts(reading.source, own, reading.form, program):
        if isinstance(part, Columns):
            seen |= dict.fromkeys(header for header, _ in part.columns)
            part = _of_letters(part, mapping, program) if is_fasta and program else _renamed(part, mapping)
        elif isinstance(part, Mapping) and mapping:
            seen |= dict.fromkeys(map(str, part))
            part = _rekeyed(part, mapping)
        found.append(part)
    for name, held in () if reading.may_lack else mapping.items():
        for header in _headers(held):
            if _find(header, list(seen)) is None:
                cure = did_you_mean(header, seen, f"the columns are {listing(filter(None, seen)) or 'none'}")
                raise DataError(f"the data has no column `{header}` to take `{name}` from", help=cure)
    return found


def _headers(held: str | Sequence[str]) -> Sequence[str]:
    return [held] if isinstance(held, str) else held


def _parts(source: Any, wanted: Wanted, form: Form, program: Program | None) -> Iterator[tuple[Any, bool]]:
    """Each file's or frame's content, and whether it was FASTA."""
    if isinstance(source, list | tuple):
        for item in source:
            yield from _parts(item, wanted, form, program)
    elif isinstance(source, Reading):
        yield from ((part, False) for part in compact(source, wanted, program))
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        is_evidence = extension(path) == ".evid"
        content = read_evidence(path, program) if is_evidence and program else read_columns(path, wanted, form)
        yield content, extension(path) in fasta.SUFFIXES
    elif isinstance(source, Table | Columns):
        yield Columns.of(source), False
    elif (frame := frame_columns(source)) is not None:
        yield frame._replace(uses_decimal_comma=form.decimal == ","), False
    elif source is not None:
        yield source, False


def _find(header: str, headers: Sequence[str]) -> int | None:
    exact = [at for at, other in enumerate(headers) if other.strip() == header.strip()]
    found = exact or [at for at, other in enumerate(headers) if folded(other) == folded(header)]
    if len(found) > 1:
        raise DataError(f"several columns are headed `{header}`")
    return found[0] if found else None


def _places(mapping: Mapped, headers: Sequence[str], source: str) -> tuple[dict[str, list[int]], list[int]]:
    """Where each name's columns are, and which other columns stay. One that has such a name already gives way."""
    places = {}
    for name, held in mapping.items():
        found = {header: _find(header, headers) for header in _headers(held)}
        if present := [at for at in found.values() if at is not None]:
            for header in (header for header, at in found.items() if at is None):
                raise DataError(
                    f"{source} has no column `{header}` to take `{name}` from", help=did_you_mean(header, headers)
                )
            places[name] = present
    taken, names = {at for found in places.values() for at in found}, set(map(folded, places))
    return places, [at for at, header in enumerate(headers) if at not in taken and folded(header) not in names]


def _renamed(table: Columns, mapping: Mapped) -> Columns:
    places, rest = _places(mapping, [header for header, _ in table.columns], table.name)
    columns, parts = [table.columns[at] for at in rest], dict(table.parts)
    for name, found in places.items():
        headers, own = zip(*(table.columns[at] for at in found))
        if isinstance(mapping[name], str):
            columns.append((name, own[0]))
        else:
            columns.append((name, _side_by_side(own)))
            parts[name] = [header.strip() for header in headers]
    return table._replace(columns=columns, parts=parts)


def _side_by_side(columns: Sequence[Column]) -> Column:
    cells = [np.asarray(expanded(column)) for column in columns]
    is_uniform = len({each.dtype.kind for each in cells}) == 1 or all(each.dtype.kind in "iuf" for each in cells)
    return np.column_stack(cells if is_uniform else [each.astype(object) for each in cells])


def _rekeyed(values: Mapping[Any, Any], mapping: Mapped) -> dict[Any, Any]:
    keys = list(values)
    places, rest = _places(mapping, list(map(str, keys)), "the data")
    found = {keys[at]: values[keys[at]] for at in rest}
    for name, own in places.items():
        try:
            parts = [values[keys[at]] for at in own]
            is_one = isinstance(mapping[name], str)
            found[name] = parts[0] if is_one else [list(row) for row in zip(*parts, strict=True)]
        except (TypeError, ValueError):
            raise DataError(f"the columns of `{name}` must be lists of one length") from None
    return found


def _of_letters(table: Columns, mapping: Mapped, program: Program) -> Columns:
    """The letters go to the node that is mapped to them, or else to the only one that could hold them."""
    (_, records), (_, letters) = table.columns
    assert isinstance(records, Coded) and isinstance(letters, Coded)
    named = [name_for(name, program) for name, held in mapping.items() if held == fasta.LETTER]
    holders = [program.variables[name] for name in named if name and name in program.variables]
    holders = holders or _holders(set(letters.cells.tolist()), program)
    if len(holders) != 1:
        raise DataError(
            f"{'several nodes' if holders else 'no node'} could hold the letters of {table.name}",
            help=f"declare them as a node's domain, or give that node the column `{fasta.LETTER}`",
        )
    (holder,), members = holders, _declared(holders[0])
    if members and members <= set("ACGTU"):
        # This is how a base that could not be read is written.
        letters = letters._replace(cells=objects([None if cell == "N" else cell for cell in letters.cells]))
    columns: list[tuple[str, Column]] = [(holder.name, letters)]
    if len(holder.axes) > 1:
        columns.append((holder.axes[0].domain.name or fasta.RECORD, records))
    elif records.cells.size > 1:
        cure = "put it in a plate of records, with a ragged plate of positions inside"
        raise DataError(f"{table.name} has {records.cells.size:,} records, but {holder} is one sequence", help=cure)
    return table._replace(columns=columns)


def _declared(variable: Variable) -> set[str]:
    members = variable.domain.members if variable.domain else None
    return {member.upper() for member in members if isinstance(member, str)} if isinstance(members, tuple) else set()


def _holders(letters: set[str], program: Program) -> list[Variable]:
    """Those with the most of these letters among their labels; else those with open domains and no children."""
    arrays = [each for each in program.variables.values() if each.axes and each.domain and each.role != "let"]
    shared = [len(_declared(each) & letters) for each in arrays]
    if any(shared):
        return [each for each, count in zip(arrays, shared) if count == max(shared)]
    parents = {parent for node in program.nodes for parent in program.parents_of(node.stored) if parent != node.stored}
    return [each for each in arrays if each.domain and each.domain.is_open and each.stored not in parents]
