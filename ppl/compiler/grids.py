"""Tables of plain numbers over single nodes, compiled whole and not a row at a time.

The result is what the general rules give. Anything unusual, and every mistake, is left to them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ppl.compiler.branches import MOST_CASES
from ppl.compiler.constraints import each_renormalised
from ppl.compiler.context import Context
from ppl.compiler.declarations import TYPES
from ppl.compiler.domains import domain_of, label_of
from ppl.compiler.lookups import listed_node, lookup
from ppl.compiler.program import Factor, Variable, WrittenTable
from ppl.compiler.written import is_listed_node
from ppl.ir import tree
from ppl.ir.arrays import BOOL, Array, Domain
from ppl.ir.labels import is_plain, show_label, show_literal
from ppl.ir.operations import Numbers

_ANY = -1


class Grids:
    """For the statements outside any plate. `variables` and `domains` are those declared so far."""

    def __init__(
        self,
        statements: Iterable[tree.Statement],
        context: Context,
        variables: Mapping[str, Variable],
        domains: Mapping[str, Domain],
    ) -> None:
        self._context, self._variables, self._domains = context, variables, domains
        self._listed: dict[str, tuple[Array, Domain]] = {}
        self._unnamed: dict[tuple[object, ...], Domain] = {}
        self._spellings: dict[Domain, dict[str, int]] = {}
        self._orders: dict[tuple[object, ...], Numbers | None] = {}
        nodes = [each for each in statements if isinstance(each, tree.Declaration) and each.kind == "node"]
        tables = {node.name.name: table for node in nodes if (table := node.table or _categorical(node.law))}
        self._tables = dict(
            zip(tables, zip(tables.values(), each_renormalised([each.numbers for each in tables.values()])))
        )

    def node(self, statement: tree.Declaration) -> tuple[Variable, list[Factor]] | None:
        name, span = statement.name.name, statement.name.span
        table, rows = self._tables.get(name, (None, None))
        if statement.kind != "node" or statement.subscripts or (rows is None and statement.law):
            return None
        if (domain := self._domain(statement.type)) is None:
            return None
        node, factors = listed_node(name, domain, span), []
        if table and rows is not None:
            if rows.shape[1] != domain.size.value or not (written := self._written(table, rows, node.stored)):
                return None
            factors.append(lookup(written, span, node))
        self._listed[name] = node.stored, domain
        return node, factors

    def factor(self, potential: tree.Expr) -> Factor | None:
        table = _plain_table(potential) if isinstance(potential, tree.Match) else None
        written = self._written(table, table.numbers) if table and table.numbers.ndim == 1 else None
        return written and lookup(written, potential.span)

    def _domain(self, written: tree.Expr | None) -> Domain | None:
        if isinstance(written, tree.Name) and written.name not in TYPES:
            is_bool = written.name == "bool" and not self._context.knows("bool")
            domain = BOOL if is_bool else self._domains.get(written.name)
            return domain if domain and domain.known_members else None
        key: tuple[object, ...]
        if isinstance(written, tree.Members):
            labels = tuple(map(label_of, written.labels))
            key = (labels, *map(type, labels))
        elif isinstance(written, tree.Range) and type(written.first) is type(written.last) is tree.Literal:
            key = (*written.first.fields(), *written.last.fields(), written.span.text)
        else:
            return None
        if key not in self._unnamed:
            self._unnamed[key] = domain_of(written, self._context)
        return self._unnamed[key] if self._unnamed[key].known_members else None

    def _written(self, table: tree.PlainTable, rows: Numbers, *own: Array) -> WrittenTable | None:
        """`rows` stand for the table's numbers, and get an axis for each subject."""
        nodes, domains, shape = [], [], []
        for name in table.subjects:
            if not (found := self._listed.get(name) or self._other_node(name)) or found[0] in nodes:
                return None
            nodes.append(found[0])
            domains.append(found[1])
            shape.append(found[1].size.value)
        if math.prod(shape) > MOST_CASES or len(shape) > tree.MOST_AXES:
            return None
        numbers = table.numbers
        if table.patterns is not None:
            key = (table.patterns, *domains)
            if (taken := self._orders.get(key)) is None:
                taken = self._orders[key] = self._order(table.patterns, domains, shape)
            if taken is None:
                return None
            rows, numbers = rows.take(taken, 0), numbers.take(taken, 0)
        shape += numbers.shape[1:]
        return WrittenTable((*nodes, *own), rows.reshape(shape), numbers.reshape(shape))

    def _other_node(self, name: str) -> tuple[Array, Domain] | None:
        """One that the general rules declared."""
        node = self._variables.get(name)
        return (node.array, node.domain) if node and node.array and node.domain and is_listed_node(node.array) else None

    def _order(self, patterns: Sequence[Sequence[str]], domains: list[Domain], shape: list[int]) -> Numbers | None:
        try:
            picks = [list(map(self._positions(d).__getitem__, column)) for d, column in zip(domains, patterns)]
        except KeyError:
            return None
        return _row_of_each_case(picks, shape)

    def _positions(self, domain: Domain) -> dict[str, int]:
        """By the usual spellings of its members."""
        if domain not in self._spellings:
            found = self._spellings[domain] = {"_": _ANY}
            for at, member in enumerate(domain.known_members or ()):
                found[show_literal(member)] = at
                if isinstance(member, str) and not self._context.knows(member):
                    found[show_label(member)] = at
        return self._spellings[domain]


def _plain_numbers(items: Sequence[tree.Expr]) -> list[float] | None:
    values = [item.value for item in items if type(item) is tree.Literal]
    numbers = [value for value in values if not isinstance(value, str | bool) and value >= 0]
    return numbers if len(numbers) == len(items) > 0 else None


def _categorical(law: tree.Expr | None) -> tree.PlainTable | None:
    if not isinstance(law, tree.Call) or law.function.name != "Categorical" or law.keywords:
        return None
    match law.arguments:
        case [tree.Match() as match] if (table := _plain_table(match)) and table.numbers.ndim == 2:
            return table
        case [tree.ArrayLiteral(items)] if row := _plain_numbers(items):
            return tree.PlainTable((), None, np.array([row], np.float64))
    return None


def _plain_table(match: tree.Match) -> tree.PlainTable | None:
    names = [subject.name for subject in match.subjects if isinstance(subject, tree.Name)]
    if len(names) < len(match.subjects):
        return None
    if isinstance(match, tree.Grid):
        return tree.PlainTable(names, match.patterns, match.numbers)
    numbers, cases, shapes = [], [], set()
    for row in match.rows:
        items = row.result.items if isinstance(row.result, tree.ArrayLiteral) else None
        shapes.add(() if items is None else (len(items),))
        numbers.append(_plain_numbers([row.result] if items is None else items))
        if numbers[-1] is None or len(shapes) > 1 or len(row.patterns) != len(match.subjects):
            return None
        if any(isinstance(each, tree.Name) and not is_plain(each.name) for each in row.patterns):
            return None
        cases.append([each.name if isinstance(each, tree.Name) else show_literal(each.value) for each in row.patterns])
    return tree.PlainTable(names, tuple(zip(*cases)), np.array(numbers, np.float64).reshape(-1, *shapes.pop()))


def _row_of_each_case(columns: Sequence[list[int]], shape: Sequence[int]) -> Numbers | None:
    """The first that fits. None if a case has no row, or a row is never reached."""
    count, flat = len(columns[0]), columns[0]
    if not any(_ANY in column for column in columns):
        for size, column in zip(shape[1:], columns[1:]):
            flat = [before * size + at for before, at in zip(flat, column)]
        return np.array(flat).argsort() if len(set(flat)) == count == math.prod(shape) else None
    first, picks = np.full(shape, count), np.array(columns)
    is_single = picks.min(axis=0) >= 0
    first[tuple(picks[:, is_single])] = is_single.nonzero()[0]
    for row in (~is_single).nonzero()[0].tolist():
        covered = first[tuple([slice(None) if column[row] == _ANY else column[row] for column in columns])]
        np.minimum(covered, row, out=covered)
    uses = np.bincount(first.ravel(), minlength=count)
    return first.ravel() if uses.size == count and uses.all() else None
