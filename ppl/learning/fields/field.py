"""A model with factors, as tables over all its finite nodes, whether or not they are observed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppl.backends.finite import finite_part
from ppl.backends.protocol import Refusal
from ppl.compiler.program import Factor
from ppl.data.cases import Cases
from ppl.errors import Intractable, ModelError
from ppl.factors.checks import refuse_gaps, verify
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import MOST_CELLS, Layout, lay_out
from ppl.ir.evaluate import Indices, Points, Reader
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, cast, rewrite
from ppl.learning.tables.layout import Observed, Tables, finite_graph, has_finite_columns
from ppl.learning.tables.listing import is_tiny
from ppl.learning.tables.tally import Tally, budget_of
from ppl.networks.decomposition import pieces_of
from ppl.networks.structure import UNKNOWN, joined
from ppl.questions.asking import Question


class Field:
    """The cells of the factors that `vary` are left open in `logs`, one of `parts` after another."""

    def __init__(
        self, question: Question, graph: FactorGraph, cases: Cases | None, varies: Callable[[Term], bool]
    ) -> None:
        self.budget, program = budget_of(question), graph.program
        self.graph, given = _opened(graph), graph.store
        pieces = [piece for factor in graph.factors for piece in pieces_of(factor)]
        tables = Tables(self.graph, [piece for piece in pieces if not varies(piece.term)])
        # A node with infinitely many values has no children here, so it adds nothing to the total.
        own = {
            piece
            for factor in program.body.factors
            if factor.owner is None or graph.is_finite(factor.owner)
            for piece in pieces_of(factor)
        }
        is_own = [np.array([factor in own for factor in tables.fixed.factors], dtype=bool)[tables.fixed.factor_numbers]]
        self.parts: list[tuple[Factor, Layout]] = []
        for piece in (piece for piece in pieces if varies(piece.term)):
            for layout in lay_out(self.graph, _any_branch(piece.term, varies), self.graph.instances(piece)):
                if (cells := layout.cells * len(layout.places)) > MOST_CELLS / 4:
                    subject = f"{self.graph.describe(piece, layout.places[0])} and its like"
                    raise Intractable(
                        f"{subject} need tables of {cells:.3g} cells, which is too many to fit", piece.span
                    )
                tables.add(layout.scope)
                self.parts.append((piece, layout))
                is_own.append(np.full(len(layout.places), piece in own))
        for node in filter(graph.is_finite, program.nodes):
            positions = given.values(node.stored) - self.graph.store.limits(node.stored)[0]
            tables.evidence[graph.offsets[node.stored] :][: positions.size] = np.nan_to_num(positions, nan=UNKNOWN)
        self.observed = tables.observe(question, cases, given)
        self.structure, self.logs = tables.structure(), tables.logs()
        # The tables that make up the total, as against those of the evidence alone.
        self.is_own = np.ones(self.structure.tables, dtype=bool)
        self.is_own[: sum(map(len, is_own))] = joined(is_own, bool)
        self.elements = sum(given.count(node.axes) for node in program.nodes)

    def whole(self, most_cells: float = np.inf) -> Callable[[Numbers], tuple[float, Numbers]]:
        """Gives the log of the total over all nodes, and the chance of each cell. Raises `Intractable`."""
        structure, is_kept = self.structure.select(self.is_own), self.is_own.repeat(self.structure.cells)
        variables = np.arange(structure.sizes.size)
        evidence = np.where((variables < self.elements) | np.isin(variables, structure.members), UNKNOWN, 0)
        if not is_tiny(structure, evidence, 1):
            from ppl.backends.trees.kernels.records import TOTAL_CELLS
            from ppl.backends.trees.planning import Asked, tree_for

            cells = tree_for(structure, evidence, Asked(structure), most_bytes=self.budget.most_bytes).header[
                TOTAL_CELLS
            ]
            if cells > most_cells:
                raise Intractable(f"it needs {cells:.3g} cells")
        tally = Tally(structure, Observed.of(evidence), None, self.budget)

        def at(logs: Numbers) -> tuple[float, Numbers]:
            chances = np.zeros(logs.size)
            log_total, chances[is_kept] = tally.expected(logs[is_kept])
            return log_total, chances

        return at


def field_graph(question: Question, cases: Cases | None) -> FactorGraph | None:
    """None unless whatever has infinitely many values is a leaf, and has no column."""
    graph = finite_graph(question, cases) if has_finite_columns(cases) else None
    if graph is None or all(map(graph.is_finite, graph.program.nodes)):
        return graph
    alone = FactorGraph(graph.store.unobserved(), tuple(graph.program.body.factors), {})
    return None if isinstance(finite_part(alone, question.request([])), Refusal) else graph


def _opened(graph: FactorGraph) -> FactorGraph:
    """With every finite node unknown."""
    if graph.store.intervened:
        raise ModelError("a model with factors cannot be fitted or scored under `do`", help="observe the nodes instead")
    store = graph.store.unobserved()
    for node in graph.program.nodes:
        if not graph.is_finite(node):
            store.observe(node, node.stored, graph.store.values(node.stored))
    # The total covers the values that the evidence ruled out, too.
    refuse_gaps(store, [(factor.axes, factor.term) for factor in graph.factors])
    for check in graph.program.body.checks:
        verify(store, check)
    return replace(graph, store=store, memo={}, prior=None)


def every_case(graph: FactorGraph, layout: Layout, outer: Reader) -> Points:
    """A row for each of the layout's points, and a column for each case of its scope. `outer` reads all but those."""
    cases, offsets = int(layout.cells), graph.offsets
    settings = np.indices(layout.shape).reshape(-1, cases) + layout.lows[:, None]

    def read(load: Term, address: Numbers, indices: Indices) -> Numbers:
        if load.value.is_random and load.value.is_derived:
            raise Intractable("a factor with a `param` cannot read a `let` of nodes that uses itself", load.value.span)
        values = outer(load, address, indices)
        for column, setting in zip(layout.scope.T, settings) if load.value in offsets else ():
            if (is_here := offsets[load.value] + address == column[:, None]).any():
                values = setting if is_here.all() else np.where(is_here, setting, values)
        return values

    return Points(read, {over: values[:, None] for over, values in layout.indices.items()}, (len(layout.places), cases))


def _any_branch(term: Term, varies: Callable[[Term], bool]) -> Term:
    """Reads whatever `term` may read, for any values of the parameters."""

    def rule(part: Term) -> Term | None:
        if part.op != "if" or not varies(part.args[0]):
            return None
        condition, then, otherwise = (cast(_any_branch(each, varies), "real") for each in part.args)
        return cast(condition + then + otherwise, part.kind)

    return rewrite(term, rule)
