"""A model's tables side by side, each with cells of its own, and a table of cases as evidence about them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.backends.finite import finite_part
from ppl.backends.protocol import Refusal
from ppl.compiler.evidence import varies_continuously
from ppl.compiler.program import Factor, Variable
from ppl.data.cases import Cases
from ppl.data.sources import Overrides
from ppl.data.store import Store
from ppl.errors import DataError
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import lay_out, tabulate
from ppl.ir.evaluate import ranks_within
from ppl.ir.operations import Numbers
from ppl.learning.protocol import Job
from ppl.networks.grounding import network_of
from ppl.networks.structure import NO_CHILD, UNKNOWN, Structure, joined, starts_of
from ppl.questions.asking import Question
from ppl.questions.batches import address_of
from ppl.results.arranging import arrange
from ppl.results.posterior import Quantity


class Observed(NamedTuple):
    """`positions[k]` has each row's value of the variable `columns[k]`, or UNKNOWN. `evidence` is for all rows."""

    evidence: Numbers
    columns: Numbers
    positions: Numbers

    @staticmethod
    def of(evidence: Numbers) -> Observed:
        """One row, with no column."""
        return Observed(evidence, np.zeros(0, dtype=np.int64), np.zeros((0, 1), dtype=np.int8))


class Tables:
    """Some tables are added one kind at a time, to those of the `fixed` factors, which come first."""

    def __init__(self, graph: FactorGraph, fixed: Sequence[Factor]) -> None:
        self.graph = graph
        self.fixed = network_of(replace(graph, factors=tuple(fixed), memo={}, prior=None))
        old, potentials = self.fixed.structure, self.fixed.potentials()
        self.sizes, self.evidence = old.sizes, self.fixed.evidence
        self._widths, self._members, self._children = [np.diff(old.starts)], [old.members], [old.child]
        places = potentials.offsets.repeat(old.cells) + ranks_within(old.cells)
        self._logs = [potentials.logs[places] + potentials.shifts.repeat(old.cells)]

    def add(self, scope: Numbers, child: Numbers | int = NO_CHILD, logs: Numbers | None = None) -> None:
        """A table over each row of `scope`. Without `logs`, their cells are left open."""
        self._widths.append(np.full(len(scope), scope.shape[1]))
        self._members.append(scope.ravel())
        self._children.append(np.broadcast_to(child, len(scope)))
        self._logs.append(np.full(self.sizes[scope].prod(axis=1).sum(), np.nan) if logs is None else logs.ravel())

    def structure(self) -> Structure:
        return Structure(self.sizes, starts_of(joined(self._widths)), joined(self._members), joined(self._children))

    def logs(self) -> Numbers:
        """Of every cell; NaN where it was left open."""
        return joined(self._logs, np.float64)

    def observe(self, question: Question, cases: Cases | None, shared: Store) -> Observed:
        """`shared` has what is observed in every row. A column for a `let` adds a variable and a table."""
        if cases is None:
            return Observed.of(self.evidence)
        graph, store, columns, rows = self.graph, self.graph.store, dict[int, str](), []
        for column in evidence_columns(cases):
            variable = graph.program.variables[cases.variable_of(column).name]
            address = cases.plain_address(column, store)
            address = address_of(question, column) if address is None else address
            if variable.role == "let":
                element = self._add_let(variable, address)
            elif shared.hidden(variable.stored)[address]:
                element = graph.offsets[variable.stored] + address
            else:
                cure = "leave out the column, or else the `observe`, `do` or other data that gives it"
                raise DataError(f"`{column}` has a column, and also one value for every row", help=cure)
            if columns.setdefault(element, column) != column:
                raise DataError(f"`{column}` has two columns")
            rows.append(cases.positions(column, store, variable))
        return Observed(self.evidence, np.array([*columns], dtype=np.int64), np.array(rows).reshape(-1, len(cases)))

    def _add_let(self, let: Variable, address: int) -> int:
        assert let.domain is not None
        graph, size, added = self.graph, len(self.graph.store.members(let.domain)), self.sizes.size
        term = let.value.term
        (layout,) = lay_out(graph, term, graph.store.instances(let.axes).select(slice(address, address + 1)))
        holds = tabulate(graph, term, layout).values[..., None] == np.arange(size)
        self.sizes, self.evidence = np.append(self.sizes, size), np.append(self.evidence, UNKNOWN)
        self.add(np.append(layout.scope, added)[None], added, np.where(holds, 0, -np.inf))
        return added


def evidence_columns(cases: Cases) -> list[str]:
    """A `let` with no listed values is left out, since `simulate` writes those too and they follow from the nodes."""
    variables = {column: cases.variable_of(column) for column in cases.columns}
    return [
        name for name, each in variables.items() if not (each.role == "let" and varies_continuously(each.value.term))
    ]


def has_finite_columns(cases: Cases | None) -> bool:
    variables = map(cases.variable_of, evidence_columns(cases)) if cases else ()
    return all(
        each.domain if each.role == "let" else each.role == "node" and not each.is_continuous for each in variables
    )


def placeholders(store: Store, values: Mapping[Variable, Numbers]) -> Overrides:
    """As data: flat values to bind the model with, and the labels that they run along."""
    found = Overrides()
    for param, own in values.items():
        found[param.name] = arrange(own, param.axes, store)
        domains = (axis.domain for axis in param.axes if axis.domain.is_open and not axis.is_ragged)
        found.update({str(domain.name): list(store.members(domain)) for domain in domains})
    return found


def question_of(job: Job, values: dict[str, Any]) -> Question:
    """With what the rows share, and these values for parameters that have none."""
    awaited = (
        frozenset(job.cases.variable_of(column).name for column in job.cases.columns) if job.cases else frozenset()
    )
    return Question(job.compilations, replace(job.call, data=[job.call.data, values]), awaited=awaited)


def finite_graph(question: Question, cases: Cases | None) -> FactorGraph | None:
    """Without whatever has infinitely many values, if nothing that is observed depends on it."""
    names = dict.fromkeys(cases.variable_of(column).name for column in evidence_columns(cases)) if cases else ()
    variables = [question.scope.program.variables[name] for name in names]
    if not all(question.graph.is_finite(each) for each in variables if each.role == "node"):
        return None
    graph = finite_part(question.graph, question.request(list(map(Quantity.of, variables))))
    return None if isinstance(graph, Refusal) else graph
