"""Fitting the written numbers of a network with linear-Gaussian nodes, such as one that was learned.

Its tables become `Table(...)`s and its other numbers `param`s, and what is fitted goes back in their places.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ppl.data.cases import GAP, Cases
from ppl.data.cells import as_numbers
from ppl.data.store import Store
from ppl.errors import listing
from ppl.ir import tree
from ppl.ir.arrays import BOOL
from ppl.ir.operations import Numbers
from ppl.learning.protocol import Estimator, Job, Limits, Run, Values
from ppl.learning.tables.families import written_families
from ppl.learning.tables.smoothing import OPTIONS
from ppl.learning.tables.writing import with_tables
from ppl.learning.writing import literal_of
from ppl.questions.asking import Compilations

_ROUNDING = 1e-12


class _Line(NamedTuple):
    """`Normal(intercept + slope * parent + ..., sd)`. An intercept's parent is None, and the sd is the last number."""

    parents: tuple[str | None, ...]
    numbers: list[float]


class _Regression(NamedTuple):
    """The `lines` to fit, by their rows in the `match`, or under 0 if `law` is none. They have the same parents."""

    node: str
    law: tree.Expr
    parents: tuple[str | None, ...]
    lines: dict[int, _Line]

    @property
    def names(self) -> list[str]:
        roles = [*(f"slope on {each}" if each else "intercept" for each in self.parents), "sd"]
        return [f"{self.node} {role}" for role in roles]

    def _normal(self, numbers: Sequence[tree.Expr]) -> tree.Expr:
        span, mean = self.law.span, None
        for parent, number in zip(self.parents, numbers):
            operator = "+"
            if mean and isinstance(number, tree.Unary):
                operator, number = "-", number.operand
            term = tree.Binary("*", number, tree.Name(parent, span=span), span=span) if parent else number
            mean = tree.Binary(operator, mean, term, span=span) if mean else term
        return tree.Call(tree.Name("Normal", span=span), (mean, numbers[-1]), (), span=span)

    def freed(self) -> tuple[list[tree.Statement], tree.Expr]:
        """What to declare, and the law that reads it. Arrays compile far sooner than a `param` for each number."""
        law, span, declared = self.law, self.law.span, list[tree.Statement]()
        starts, axes = np.array([line.numbers for line in self.lines.values()]).T, tuple[tree.Expr, ...]()
        names = [tree.Name(name, span=span) for name in self.names]
        if isinstance(law, tree.Match):
            labels = {at: tree.Literal(_case(law.rows[at]), span=span) for at in self.lines}
            domain, case = (tree.Name(f"{self.node} {word}", span=span) for word in ("cases", "case"))
            axes, first = (domain,), next(iter(labels.values()))
            chosen = _with_results(law, lambda at, _: labels.get(at, first))
            declared.append(tree.DomainStatement(domain, tree.Members(tuple(labels.values()), span=span), span=span))
            declared.append(tree.Declaration("let", case, (), domain, chosen, None, span=span))
            found = self._normal([tree.Subscript(name, (case,), span=span) for name in names])
            if len(labels) < len(law.rows):
                is_fitted = _with_results(law, lambda at, _: tree.Literal(at in labels, span=span))
                found = tree.Conditional(is_fitted, found, law, span=span)
        else:
            starts, found = starts[:, 0], self._normal(names)
        for name, start in zip(names, starts.tolist()):
            kind = tree.Name("positive", span=span) if name is names[-1] else None
            declared.append(tree.Declaration("param", name, axes, kind, literal_of(start, span), None, span=span))
        return declared, found

    def fitted(self, values: Values) -> tree.Expr:
        law, rows = self.law, zip(*(values[name].tolist() for name in self.names))
        normals = {
            at: self._normal([literal_of(float(f"{number:.12g}"), law.span) for number in row])
            for at, row in zip(self.lines, rows)
        }
        return _with_results(law, normals.get) if isinstance(law, tree.Match) else normals[0]


def _with_results(law: tree.Match, result: Callable[[int, tree.Expr], tree.Expr]) -> tree.Match:
    rows = (tree.Row(row.patterns, result(at, row.result), span=row.span) for at, row in enumerate(law.rows))
    return tree.Match(law.subjects, tuple(rows), span=law.span)


def _with_law(node: tree.Declaration, law: tree.Expr, kind: tree.Expr | None = None) -> tree.Declaration:
    return tree.Declaration("node", node.name, (), node.type or kind, None, law, span=node.span)


def _number(expr: tree.Expr) -> float | None:
    if isinstance(expr, tree.Unary) and expr.operator == "-":
        return None if (size := _number(expr.operand)) is None else -size
    return float(expr.value) if isinstance(expr, tree.Literal) and not isinstance(expr.value, str | bool) else None


def _line(law: tree.Expr) -> _Line | None:
    if not (isinstance(law, tree.Call) and law.function.name == "Normal" and len(law.arguments) == 2):
        return None
    (mean, sd), terms, parents, numbers = law.arguments, [], list[str | None](), []
    while isinstance(mean, tree.Binary) and mean.operator in ("+", "-"):
        terms.append((1 if mean.operator == "+" else -1, mean.right))
        mean = mean.left
    for sign, term in reversed([*terms, (1, mean)]):
        parent = None
        if isinstance(term, tree.Binary) and term.operator == "*":
            term, other = (term.right, term.left) if isinstance(term.left, tree.Name) else (term.left, term.right)
            if not isinstance(other, tree.Name):
                return None
            parent = other.name
        if (number := _number(term)) is None:
            return None
        parents.append(parent)
        numbers.append(sign * number)
    are_distinct = len(set(parents)) == len(parents)
    return _Line(tuple(parents), [*numbers, spread]) if are_distinct and (spread := _number(sd)) else None


def _spelling(pattern: tree.Name | tree.Literal) -> str:
    return pattern.name if isinstance(pattern, tree.Name) else str(pattern.value)


def _case(row: tree.Row) -> str:
    return ", ".join(map(_spelling, row.patterns))


def _branches(law: tree.Expr, cases: Cases, store: Store) -> Iterator[tuple[tree.Expr, str, Numbers]]:
    """Each result of a `match`, or the law itself; words for it; and the rows that are known to take it."""
    is_left = np.ones(len(cases), dtype=bool)
    if not isinstance(law, tree.Match):
        yield law, "", is_left
        return
    columns = {}
    for at, subject in enumerate(law.subjects):
        if isinstance(subject, tree.Name) and subject.name in cases.columns:
            variable = cases.variable_of(subject.name)
            if variable.domain:
                members = store.members(variable.domain)
                columns[at] = [str(each) for each in members], cases.positions(subject.name, store, variable)
    for row in law.rows:
        is_taken, words = is_left.copy(), list(map(_spelling, row.patterns))
        for at, (labels, positions) in columns.items():
            is_taken &= positions == labels.index(words[at]) if words[at] in labels else positions != GAP
        if len(columns) == len(words):
            is_left &= ~is_taken
        yield row.result, f" at {_case(row)}", is_taken


def _has_spread(points: Numbers) -> bool:
    """Whether the last column may stray from a line in the others. If not, its sd would collapse to 0."""
    whole = points[np.isfinite(points).all(axis=1)]
    if len(whole) < points.shape[1]:
        return bool(len(points) >= points.shape[1])
    inputs, values = whole[:, :-1], whole[:, -1]
    residuals = values - inputs @ np.linalg.lstsq(inputs, values, rcond=None)[0]
    return bool(np.abs(residuals).max() > _ROUNDING * np.abs(values).max())


class Written(Estimator):
    """Only the nodes that have a column are fitted."""

    options = OPTIONS

    def __init__(self, job: Job, cases: Cases) -> None:
        self._job, self._cases, self._statements = job, cases, job.compilations.statements
        self._store = job.compilations.store_for(job.call)
        families = written_families(self._statements, cases.program)
        self._families = {each.node.name: each for each in families if each.node.name in cases.columns}
        self._regressions, self._sparse = dict[str, _Regression](), list[str]()
        for each in self._statements:
            if isinstance(each, tree.Declaration) and each.law and each.name.name in cases.columns:
                self._find_lines(each.name.name, each.law)

    def _find_lines(self, node: str, law: tree.Expr) -> None:
        cases, weights, lines, sparse = self._cases, self._job.weights, {}, []
        if not cases.variable_of(node).is_continuous:
            return

        @cache
        def numbers(name: str | None) -> Numbers:
            if name is None or name not in cases.columns:
                return np.full(len(cases), 1.0 if name is None else np.nan)
            return as_numbers(cases.columns[name], cases.table.uses_decimal_comma)

        is_given = ~np.isnan(numbers(node))
        is_given &= True if weights is None else weights > 0
        for at, (result, label, is_taken) in enumerate(_branches(law, cases, self._store)):
            if (line := _line(result)) is None:
                return
            rows = np.flatnonzero(is_taken & is_given)
            if _has_spread(np.column_stack([numbers(name)[rows] for name in (*line.parents, node)])):
                lines[at] = line
            else:
                sparse.append(f"`{node}`{label}")
        self._sparse += sparse
        if len(forms := {line.parents for line in lines.values()}) == 1:
            self._regressions[node] = _Regression(node, law, forms.pop(), lines)

    def through(self, choose: Callable[[Job], Estimator | None]) -> Estimator | None:
        """`choose` finds the estimator for a model with `param`s."""
        if not (self._regressions or self._families):
            return None
        compilations = Compilations(tuple(each for old in self._statements for each in self._freed(old)))
        cases = Cases(compilations.plain.program, self._cases.table, self._cases.shared, ignore_unknown=True)
        inner = choose(Job(compilations, self._job.call, cases, self._job.weights))
        assert inner is not None
        self._inner, self.method, self.params, self.store = inner, inner.method, inner.params, inner.store
        return self

    def _freed(self, statement: tree.Statement) -> list[tree.Statement]:
        if not isinstance(statement, tree.Declaration):
            return [statement]
        name, span = statement.name.name, statement.span
        if name in self._regressions:
            declared, law = self._regressions[name].freed()
            return [*declared, _with_law(statement, law)]
        if name not in self._families:
            return [statement]
        family = self._families[name]
        domain = family.param.axes[-1].domain
        labels = tuple(tree.Literal(each, span=span) for each in self._store.members(domain))
        kind = tree.Name("bool", span=span) if domain is BOOL else tree.Members(labels, span=span)
        return [_with_law(statement, tree.Call(tree.Name("Table", span=span), family.subjects, (), span=span), kind)]

    def given(self) -> Values:
        return self._inner.given()

    def start(self, given: Values, rng: np.random.Generator) -> Values:
        return self._inner.start(given, rng)

    def run(self, start: Values, limits: Limits) -> Run:
        found, fitted = self._inner.run(start, limits), self._regressions.keys() | self._families.keys()
        notes = [f"With too few rows to show an sd, {listing(self._sparse)} stayed as written."] * bool(self._sparse)
        if kept := [node for node in self._cases.program.nodes if node.law and node.name not in fitted]:
            notes.append(f"Only tables and linear normals that have a column are fitted, and so not {listing(kept)}.")
        return found._replace(notes=[*found.notes, *notes])

    def statements(self, values: Values) -> tuple[tree.Statement, ...]:
        body = tuple(
            _with_law(each, self._regressions[each.name.name].fitted(values))
            if isinstance(each, tree.Declaration) and each.name.name in self._regressions
            else each
            for each in self._statements
        )
        return with_tables(body, list(self._families.values()), values, self._store) if self._families else body
