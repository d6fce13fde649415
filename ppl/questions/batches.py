"""`predict` where the columns and the unknowns are finite: the model is ground once, and each row is evidence."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ppl.backends.finite import finite_part
from ppl.backends.protocol import Refusal
from ppl.compiler.program import Variable
from ppl.data.cases import Cases
from ppl.data.cells import BAD, as_numbers, as_positions
from ppl.errors import DataError, Intractable
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import lay_out, tabulate
from ppl.ir.operations import Numbers
from ppl.networks.structure import UNKNOWN
from ppl.questions.asking import Call, Compilations, Question
from ppl.results.marginal import Estimates, Marginal
from ppl.results.posterior import Quantity

_MOST_RESULT_CELLS, _WIDEST_EVENT = 1 << 29, 1 << 12


def in_one_batch(
    compilations: Compilations, cases: Cases, call: Call, texts: Sequence[str], take_alone: Callable[[int], object]
) -> tuple[Numbers, list[Marginal]] | None:
    """Each row's log evidence, and marginals with every row's elements end to end; None if this way does not apply.

    `take_alone` infers one row, and so raises what is wrong with it.
    """
    from ppl.backends.trees.batches import infer_cases
    from ppl.backends.trees.plans import solver_for

    names = [cases.variable_of(column).name for column in cases.columns]
    if call.method not in ("auto", "junction-tree") or not set(call.options) <= {"max_memory"}:
        return None
    if any(variable.role != "node" or variable.is_continuous for variable in map(cases.variable_of, cases.columns)):
        return None
    try:
        question = Question(compilations, call, awaited=frozenset(names))
        # An intervention on a `let` has a program of its own.
        variables = [question.scope.program.variables[name] for name in names]
        targets = list(map(question.resolve, texts))
        request = question.request([*targets, *map(Quantity.of, variables)])
        graph = question.graph if question.graph.prior else finite_part(question.graph, request)
        if isinstance(graph, Refusal) or not all(map(graph.is_finite, variables)):
            return None
        solver, (columns, rows) = solver_for(graph, request), _evidence(question, graph, cases, variables)
        readers = [_Reader(graph, solver.network.is_open, target) for target in targets]
        is_free = np.isin(columns, graph.unknown_elements(list(dict.fromkeys(variables))))
        if not is_free.all() or np.unique(columns).size < columns.size or not all(each.applies for each in readers):
            return None
        for row in np.flatnonzero((rows < UNKNOWN).any(axis=1))[:1].tolist():
            take_alone(row)
            return None
        scopes = [scope for reader in readers for scope in reader.scopes]
        cells = len(cases) * sum(max(each.cells, each.count * each.values.size) for each in readers)
        if cells <= _MOST_RESULT_CELLS:
            totals, results = infer_cases(solver, columns, rows, scopes)
    except (Intractable, DataError):
        return None
    if cells > _MOST_RESULT_CELLS:
        message = f"the answers would hold {cells:,} probabilities; the limit is {_MOST_RESULT_CELLS:,}"
        raise Intractable(message, help="name fewer `targets`, or give fewer rows at a time")
    for row in np.flatnonzero(totals == -np.inf)[:1].tolist():
        take_alone(row)
    parts = np.split(results, np.cumsum([reader.cells for reader in readers]), axis=1)
    return totals, [reader.marginal(part) for reader, part in zip(readers, parts)]


def address_of(question: Question, column: str) -> int:
    """Of the element that a column names."""
    _, addresses, fragment = question.scope.elements("data", column)
    question.verify(fragment)
    if addresses.axes:
        raise DataError(f"`{column}` is not one element")
    return int(question.graph.store.origin()(addresses.term).item())


def _evidence(question: Question, graph: FactorGraph, cases: Cases, nodes: list[Variable]) -> tuple[Numbers, Numbers]:
    """Each column's element, and each row's positions: UNKNOWN for a gap, and less for what is no value."""
    store, elements = graph.store, []
    widest = max((high - low for low, high in (store.limits(node.stored) for node in nodes)), default=0)
    rows = np.empty((len(cases.columns), len(cases)), np.min_scalar_type(-2 - int(widest)))
    for row, node, (column, cells) in zip(rows, nodes, cases.columns.items()):
        elements.append(graph.offsets[node.stored] + (0 if column == node.name else address_of(question, column)))
        if node.domain:
            found = as_positions(cells, store.members(node.domain), True)
        else:
            low, high = store.limits(node.stored)
            numbers = as_numbers(cells, cases.table.uses_decimal_comma)
            found = np.where((numbers < low) | (numbers > high) | (np.floor(numbers) < numbers), BAD, numbers - low)
        row[:] = np.where(found == BAD, UNKNOWN - 1, np.fmax(found, UNKNOWN))
    return np.array(elements, dtype=np.int64), rows.T


class _Reader:
    """The joint distributions that a target needs, and how its own follows from them."""

    def __init__(self, graph: FactorGraph, is_open: bool, target: Quantity) -> None:
        store, value, self.graph, self.target = graph.store, target.value, graph, target
        self.count, self._outcomes, self.applies = store.count(value.axes), [], True
        if target.variable and target.node and (is_open or graph.unknown(target.node).all()):
            low, high = store.limits(target.node)
            self.scopes = [graph.offsets[target.node] + np.arange(self.count)[:, None]]
            self.values, self.cells = np.arange(low, high + 1), self.count * int(high - low + 1)
            self._is_direct = True
            return
        layouts = lay_out(graph, value.term, store.instances(value.axes), store.hidden)
        self.scopes, self._is_direct = [layout.scope for layout in layouts], False
        self.applies = all(layout.cells <= _WIDEST_EVENT for layout in layouts)
        self.cells = int(sum(layout.cells * len(layout.places) for layout in layouts))
        for layout in layouts if self.applies else ():
            tables = tabulate(graph, value.term, layout)
            self._outcomes.append((layout.places, tables.values[tables.which].reshape(len(layout.places), -1)))
        found = np.unique(np.concatenate([np.zeros(0), *(outcomes.ravel() for _, outcomes in self._outcomes)]))
        self.values = np.arange(len(store.members(value.domain))) if value.domain else found
        self.applies &= bool(np.isfinite(found).all())

    def marginal(self, results: Numbers) -> Marginal:
        probs, done = results if self._is_direct else np.zeros((len(results), self.count, self.values.size)), 0
        for places, outcomes in self._outcomes:
            cells = (places[:, None] * self.values.size + self.values.searchsorted(outcomes)).ravel()
            order = cells.argsort(kind="stable")
            distinct, firsts = np.unique(cells[order], return_index=True)
            probs.reshape(len(results), -1)[:, distinct] = np.add.reduceat(results[:, done + order], firsts, axis=1)
            done += outcomes.size
        estimates = Estimates(probs.reshape(-1, self.values.size), self.values)
        return Marginal(self.target.name, self.target.value, self.graph.store, estimates)
