"""Tables of counts: how often each cell of a table of probabilities has been drawn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl.compiler.program import Factor, Variable
from ppl.data.derived import Batch
from ppl.distributions.laws import Basic, Branch, Law
from ppl.errors import Span
from ppl.factors.conditionals import LogCount, log_counts
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import BOOL, Array, Axis, constant_array, flat_address, loops_of
from ppl.ir.evaluate import Indices, Points, gather
from ppl.ir.formulas import Vector, exp, log, log_rising, require, weigh
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import ONE, TRUE, ZERO, Term, apply, cast, choose, load, reduce, rewrite, total
from ppl.native.rooms import nested
from ppl.native.statements import Put, Statement

_COUNTING = ("Categorical", "Multinomial", "Bernoulli", "Binomial")


class Table:
    """If its `node` is integrated out, `cell` is the concentration of each cell; if it has none, the log probability.

    In a factor, `marker` stands for a draw. The state holds the `counts`, their `totals` by row, the `prior` of each
    cell and its `mass` by row. Where it has no node, its probabilities serve as its prior.
    """

    def __init__(self, name: str, axes: tuple[Axis, ...], cell: Term, span: Span, node: Variable | None = None) -> None:
        self.axes, self.cell, self.span, self.node, self.width = axes, cell, span, node, axes[-1].size
        self.varies_by_row = not node or bool(cell.indices - {axes[-1].over})
        own = axes if self.varies_by_row else axes[-1:] if cell.indices else ()
        self.counts, self.totals, self.prior, self.mass = (
            Array(f"{what} of {name}", "real", its, bounds=(0, np.inf), is_random=True)
            for what, its in (("counts", axes), ("totals", axes[:-1]), ("prior", own), ("mass", own[:-1]))
        )

    @property
    def arrays(self) -> list[Array]:
        return [self.counts, self.totals, self.prior, self.mass]

    def marker(self, address: Term) -> Term:
        return log(load(self.counts, address))

    def draws_in(self, term: Term) -> list[LogCount]:
        return log_counts(term, self.counts) or []

    def row_and_column(self, address: Term) -> tuple[Term, Term]:
        if len(self.axes) == 1:
            return ZERO, address
        if address.op == "add" and address.args[0].op == "mul" and address.args[0].args[1] is self.width:
            return address.args[0].args[0], address.args[1]
        row = cast(address / self.width, "int")
        return row, address - row * self.width

    def predictive(self, address: Term) -> tuple[Term, Term]:
        """The chance that the next draw is of this cell, as a part and a whole."""
        row, column = self.row_and_column(address)
        prior = load(self.prior, address if self.varies_by_row else column if self.prior.axes else ZERO)
        if not self.node:
            return prior, ONE
        part = load(self.counts, address) + prior
        whole = load(self.totals, row) + load(self.mass, row if self.varies_by_row else ZERO)
        return part, whole

    def adding(self, address: Term, weight: Term) -> list[Statement]:
        return [
            Put(self.counts, address, weight, True),
            Put(self.totals, self.row_and_column(address)[0], weight, True),
        ]

    @property
    def row_mass(self) -> Term:
        return reduce("sum", self.axes[-1].over, self.width, cast(self.cell, "real"))

    def filling(self) -> list[Statement]:
        """Statements that bring the prior up to date."""
        puts = [(self.prior, self.cell), (self.mass, self.row_mass)] if self.node else [(self.prior, exp(self.cell))]
        nests = (nested(loops_of(array.axes), [Put(array, array.address, value)]) for array, value in puts)
        return [statement for nest in nests for statement in nest]

    def factors(self) -> list[Factor]:
        """The log probability of all its draws, given the counts."""
        count, row_total, last = self.counts.element, self.totals.element, self.axes[-1]
        if self.node:
            cells = choose(count > 0, log_rising(cast(self.cell, "real"), count), 0)
            return [
                Factor(self.axes, cells, self.span),
                Factor(
                    self.axes[:-1], require(_validity(self.node.law)) - log_rising(self.row_mass, row_total), self.span
                ),
            ]
        # A normaliser is then worked out once for each row.
        own, shared = self.split_cell()
        term = reduce("sum", last.over, last.size, weigh(count, own)) + weigh(row_total, shared)
        return [Factor(self.axes[:-1], term, self.span)]

    def split_cell(self) -> tuple[Term, Term]:
        """As the sum of what varies along a row, and what does not."""
        parts, last = list(_signed_parts(self.cell)), self.axes[-1].over
        own, shared = (total(part for part in parts if (last in part.indices) == varies) for varies in (True, False))
        return own, shared

    def likelihood(self) -> Factor:
        """What the counts say of the node."""
        assert self.node is not None
        array, last, row = self.node.stored, self.axes[-1], flat_address(self.axes[:-1])
        if self.node.support == "unit":
            chance, (failures, successes) = load(array, row), (load(self.counts, row * 2 + at) for at in (0, 1))
            term = weigh(successes, log(chance)) + weigh(failures, apply("log1m", chance))
        else:
            term = reduce(
                "sum", last.over, last.size, weigh(self.counts.element, log(load(array, self.counts.address)))
            )
        return Factor(self.axes[:-1], term, self.span)

    def tally(
        self,
        graph: FactorGraph,
        factors: Iterable[Factor],
        labels: Mapping[Array, Numbers],
        skipped: Numbers | None = None,
    ) -> Numbers:
        """The counts at these values of the `labels`, without the instances that are `skipped`."""
        store, counts = graph.store, np.zeros(graph.store.count(self.axes))

        def read(term: Term, address: Numbers, indices: Indices) -> Numbers:
            return gather(labels[term.value], address) if term.value in labels else store.read(term, address, indices)

        for factor in factors:
            masks = [mask for mask in (graph.inactive(factor), skipped) if mask is not None]
            for loops, guard, address, weight in self.draws_in(factor.term):
                for run in store.runs(factor.axes):
                    for mask in masks:
                        run = run.select(~mask[run.indices[INSTANCE]])
                    width = int(np.prod([run(loop.size).max(initial=0) for loop in loops[:1]]))
                    for chunk in run.reading(read).chunks(width):
                        points = chunk.expand(loops)
                        points = points if guard is TRUE else points.select(points.full(guard))
                        np.add.at(
                            counts, points.full(address), 1.0 if weight is ONE else points.full(weight).astype(float)
                        )
        return counts

    def concentrations(self, batch: Batch) -> Numbers:
        """At one draw of the unknowns, in a shape that broadcasts to (rows, width)."""
        values = batch.table(self.cell, batch.store.instances(self.prior.axes))[:, 0].astype(float)
        return values.reshape(-1, batch.store.count(self.prior.axes[-1:]))


def _signed_parts(term: Term) -> Iterable[Term]:
    if term.op in ("add", "sub"):
        yield from _signed_parts(term.args[0])
        yield from (part if term.op == "add" else -part for part in _signed_parts(term.args[1]))
    else:
        yield term


def _concentration(law: Law, last: Term) -> Term | None:
    """A Beta is a Dirichlet over failure and success."""
    if isinstance(law, Branch):
        then, otherwise = _concentration(law.then, last), _concentration(law.otherwise, last)
        return None if then is None or otherwise is None else choose(law.condition, then, otherwise)
    if not isinstance(law, Basic):
        return None
    match law.family.name, law.arguments:
        case "Dirichlet", (Vector() as alpha,):
            return alpha[last]
        case "Beta", (Term() as a, Term() as b):
            return choose(last.equals(1), a, b)
        case "Uniform", (Term(op="const", value=0), Term(op="const", value=1)):
            return ONE
    return None


def _validity(law: Law | None) -> Term:
    """What its concentration must satisfy, and no check before inference could settle."""
    if isinstance(law, Branch):
        return choose(law.condition, _validity(law.then), _validity(law.otherwise))
    return law.valid if isinstance(law, Basic) else TRUE


def table_of(graph: FactorGraph, node: Variable) -> Table | None:
    """None unless the node is a Dirichlet or a Beta that is wholly unknown."""
    if not node.law or node.support not in ("simplex", "unit") or not graph.store.hidden(node.stored).all():
        return None
    last = Axis.along(node.axes[-1].domain if node.support == "simplex" else BOOL)
    cell = _concentration(node.law, last.over)
    if cell is None or (node.support == "simplex" and node.axes[-1].is_ragged):
        return None
    return Table(node.name, (*graph.program.factor_of[node.stored].axes, last), cell, node.span, node)


def with_markers(factor: Factor, table: Table, may_be_read: Callable[[Term], bool]) -> Factor | None:
    """The factor with its draws from the table's node marked; None if it has any other use for the node."""
    assert table.node is not None
    array, is_beta, law = table.node.stored, table.node.support == "unit", factor.owner and factor.owner.law
    parts = law.parts() if law else ()
    if not law or not all(
        isinstance(part, Branch) or (isinstance(part, Basic) and part.family.name in _COUNTING) for part in parts
    ):
        return None

    def rule(part: Term) -> Term | None:
        if array not in part.arrays:
            return part
        inner = part.args[0]
        if part.op not in ("log", "log1m") or inner.op not in ("if", "load"):
            return None
        if inner.op == "if":
            return rewrite(choose(inner.args[0], *(apply(part.op, branch) for branch in inner.args[1:])), rule)
        if inner.value is not array or not (is_beta or part.op == "log"):
            return None
        return table.marker(inner.args[0] * 2 + int(part.op == "log") if is_beta else inner.args[0])

    term = rewrite(factor.term, rule)
    draws = None if array in term.arrays else log_counts(term, table.counts)
    read = (each for draw in draws or () for each in (*draw[1:], *(loop.size for loop in draw.loops)))
    return replace(factor, term=term, memo={}) if draws is not None and all(map(may_be_read, read)) else None


def without_markers(term: Term, tables: Sequence[Table]) -> Term:
    counts = {table.counts for table in tables}

    def rule(part: Term) -> Term | None:
        if counts.isdisjoint(part.arrays):
            return part
        return (
            cast(ZERO, "real")
            if part.op == "log" and part.args[0].op == "load" and part.args[0].value in counts
            else None
        )

    return rewrite(term, rule)


def at_points(points: Points, over: Term) -> dict[Term, Term]:
    """Each index as a function of `over`, which numbers the points."""
    is_plain = {index: np.array_equal(values, np.arange(len(points))) for index, values in points.indices.items()}
    return {
        index: over if is_plain[index] else load(constant_array(values), over)
        for index, values in points.indices.items()
    }
