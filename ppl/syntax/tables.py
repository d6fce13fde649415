"""Reading the statements that large networks are made of, each at one go and not a token at a time.

They are a part of the grammar, and give the same trees. Whatever does not fit exactly is left to the parser.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import Source, Span
from ppl.ir import tree
from ppl.ir.labels import KEYWORDS
from ppl.ir.operations import Numbers

_LARGEST_INTEGER = 2**53
_RESERVED = KEYWORDS - {"true", "false"}

_GAP = r"[ \t\r]*+"
_WORD = r"[^\W\d]\w*+"
_NAME = rf"(?:(?!(?:{'|'.join(sorted(KEYWORDS))})\b){_WORD}|`(?:[^`\n]|``)++`)"
_INTEGER = r"[0-9]{1,15}+"
_NUMBER = r"(?:[0-9]++(?:\.[0-9]*+)?+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?+"
_LABEL = rf'(?:{_WORD}|{_INTEGER}|"[^"\\\n]*+")'
_LINE_END = rf"{_GAP}(?:#.*+)?+$"


def _list(item: str) -> str:
    return rf"{item}(?:{_GAP},{_GAP}{item})*+"


# Loosely, which is quicker: `float` then takes just what the grammar does.
_ARRAY = r"\[(?:[0-9., \t]++|[eE][+-]?+)++\]"
_TYPE = rf"(?P<type>{_NAME}|\{{{_GAP}{_list(_LABEL)}{_GAP}\}}|{_INTEGER}\.\.{_INTEGER})"
_HEADS = re.compile(
    rf"^{_GAP}(?:(?P<kind>node|domain)[ \t]++(?P<name>{_NAME}){_GAP}(?P<sign>[:=]){_GAP}{_TYPE}"
    rf"(?:{_GAP}~{_GAP}(?P<family>Categorical)\({_GAP}(?P<array>{_ARRAY})?+)?+|(?P<factor>factor)[ \t]++)"
    rf"(?P<match>match[ \t]++(?P<subjects>{_list(_NAME)}){_GAP}\{{{_LINE_END}"
    rf"(?P<rows>(?:\n(?!{_GAP}(?:\}}|node\b|factor\b)).*+)++)\n{_GAP}\}})?+"
    rf"(?P<close>{_GAP}\))?+(?={_LINE_END})",
    re.MULTILINE,
)
_ROW = re.compile(rf"\n{_GAP}({_list(_LABEL)}){_GAP}->{_GAP}({_ARRAY}|{_NUMBER}){_LINE_END}", re.MULTILINE)
_LABELS = re.compile(_LABEL)
_ATOMS = re.compile(rf'{_NUMBER}|{_WORD}|"(?:[^"\\\n]|\\.)*+"|`(?:[^`\n]|``)++`')
_NOTHING = re.compile(r"(?:\s++|#.*+)*+")
_NAMES = re.compile(rf"{_WORD}|`(?:[^`\n]|``)++`")
# For the left sides of a table's rows, their columns. Most tables share them with others.
_Patterns = dict[tuple[str, ...], tuple[tuple[str, ...], ...]]


@dataclass
class Run:
    """Statements with nothing else between `start` and `stop`."""

    start: int
    stop: int
    statements: list[tree.Statement]


class _UnusualError(Exception):
    """The statement only looked like a table."""


def read_runs(source: Source) -> list[Run]:
    runs: list[Run] = []
    known: _Patterns = {}
    for found in _HEADS.finditer(source.text):
        try:
            statement = _statement(source, found, known)
        except _UnusualError:
            continue
        span = statement.span
        if not runs or not _NOTHING.fullmatch(source.text, runs[-1].stop, span.start):
            runs.append(Run(span.start, span.stop, []))
        runs[-1].stop = span.stop
        runs[-1].statements.append(statement)
    return runs


def number_of(text: str) -> float:
    value = float(text)
    return int(value) if text.isdigit() and value < _LARGEST_INTEGER else value


def name_of(text: str) -> str:
    return text[1:-1].replace("``", "`") if text[0] == "`" else text


def _atom(text: str, span: Span) -> tree.Name | tree.Literal:
    """A name, a label or a number."""
    if text[0] in "0123456789.":
        return tree.Literal(number_of(text), span=span)
    if text[0] == '"' or text in ("true", "false"):
        return tree.Literal(json.loads(text, strict=False), span=span)
    return tree.Name(name_of(text), span=span)


def _atoms(source: Source, start: int, stop: int) -> tuple[Any, ...]:
    found = _ATOMS.finditer(source.text, start, stop)
    return tuple([_atom(each[0], Span(source, *each.span())) for each in found])


def _rows_in(body: Span) -> Iterator[tree.Row]:
    """The rows of numbers in `body`, each of which follows a newline."""
    source = body.source
    for row in _ROW.finditer(source.text, body.start, body.stop):
        numbers = _atoms(source, *row.span(2))
        result = tree.ArrayLiteral(numbers, span=Span(source, *row.span(2))) if row[2][0] == "[" else numbers[0]
        yield tree.Row(_atoms(source, *row.span(1)), result, span=Span(source, row.start(1), row.end(2)))


def _statement(source: Source, found: re.Match[str], known: _Patterns) -> tree.Statement:
    kind, sign, family, array, match, close = found.group("kind", "sign", "family", "array", "match", "close")
    if not kind:
        if not match or close:
            raise _UnusualError
        grid = _grid(source, found, _table(found, known))
        return tree.FactorStatement(grid, span=Span(source, found.start("factor"), found.end()))
    is_table = kind == "node" and close and bool(array) != bool(match)
    if (kind == "node") != (sign == ":") or (not is_table if family else match or close):
        raise _UnusualError
    name = tree.Name(name_of(found["name"]), span=Span(source, *found.span("name")))
    domain, span = _domain(Span(source, *found.span("type"))), Span(source, found.start("kind"), found.end())
    if kind == "domain":
        return tree.DomainStatement(name, domain, span=span)
    if not family:
        return tree.Declaration(kind, name, (), domain, None, None, span=span)
    table = _table(found, known) if match else tree.PlainTable((), None, _numbers([array]))
    if table.numbers.ndim != 2:
        raise _UnusualError
    return tree.Declaration.tabled(name, domain, table, partial(_law, source, found, table), span)


def _law(source: Source, found: re.Match[str], table: tree.PlainTable) -> tree.Call:
    start, row = found.start("family"), Span(source, *found.span("array"))
    rows = (
        _grid(source, found, table)
        if table.subjects
        else tree.ArrayLiteral(_atoms(source, row.start, row.stop), span=row)
    )
    function = tree.Name(found["family"], span=Span(source, start, found.end("family")))
    return tree.Call(function, (rows,), (), span=Span(source, start, found.end()))


def _domain(span: Span) -> tree.Expr:
    source, text = span.source, span.text
    if text[0] == "{":
        if not _RESERVED.isdisjoint(_LABELS.findall(text)):
            raise _UnusualError
        return tree.Members(_atoms(source, span.start, span.stop), span=span)
    if text[0] in "0123456789":
        dots = span.start + text.index("..")
        return tree.Range(*_atoms(source, span.start, dots), *_atoms(source, dots + 2, span.stop), span=span)
    return tree.Name(name_of(text), span=span)


def _grid(source: Source, found: re.Match[str], table: tree.PlainTable) -> tree.Grid:
    rows, subjects = partial(_rows_in, Span(source, *found.span("rows"))), _atoms(source, *found.span("subjects"))
    return tree.Grid(subjects, table.patterns, table.numbers, rows, span=Span(source, *found.span("match")))


def _table(found: re.Match[str], known: _Patterns) -> tree.PlainTable:
    text, (start, stop) = found.string, found.span("rows")
    rows, subjects = _ROW.findall(text, start, stop), list(map(name_of, _NAMES.findall(found["subjects"])))
    if len(rows) != text.count("\n", start, stop):
        raise _UnusualError
    cases, results = zip(*rows)
    if (columns := known.get(cases)) is None:
        patterns = list(map(_LABELS.findall, cases))
        columns = tuple(zip(*patterns))
        if len(set(map(len, patterns))) > 1 or not all(map(_RESERVED.isdisjoint, columns)):
            raise _UnusualError
        known[cases] = columns
    if len(columns) != len(subjects):
        raise _UnusualError
    return tree.PlainTable(subjects, columns, _numbers(results))


def _numbers(results: Sequence[str]) -> Numbers:
    """They must be all numbers, or all arrays of one length."""
    cells = ",".join(results)
    arrays = cells.count("[")
    if arrays not in (0, len(results)) or len({result.count(",") for result in results}) > 1:
        raise _UnusualError
    try:
        numbers = list(map(float, cells.replace("[", "").replace("]", "").split(",")))
    except ValueError:
        raise _UnusualError from None
    if math.inf in numbers:
        raise _UnusualError
    return np.array(numbers).reshape(arrays, -1) if arrays else np.array(numbers)
