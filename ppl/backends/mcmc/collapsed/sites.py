"""The step for any label: its draws leave the counts, each value is weighed by what they predict, and they go back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.backends.mcmc.code import summed
from ppl.backends.mcmc.collapsed.rewrite import Collapse, restricted
from ppl.backends.mcmc.collapsed.tables import Table, at_points, without_markers
from ppl.backends.mcmc.kernels import draws, frame
from ppl.backends.mcmc.neighbours import Part, Units
from ppl.backends.mcmc.state import Layout
from ppl.backends.mcmc.steps import Step, step_for
from ppl.compiler.program import Factor, Variable
from ppl.factors.conditionals import LogCount
from ppl.factors.pieces import Unknowns
from ppl.ir.arrays import Axis, Domain
from ppl.ir.evaluate import Points
from ppl.ir.formulas import log, log_rising, weigh
from ppl.ir.operations import Numbers
from ppl.ir.terms import FALSE, ONE, ZERO, Term, choose, const, index, load, substitute, total
from ppl.native.rooms import nested
from ppl.native.statements import OUT, Function, Put, Repeat, Statement, When

_LEAST_PRODUCT = 1e-50


def _separated(collapse: Collapse, factor: Factor) -> Iterator[Factor]:
    """Its draws apart from the rest of it. Of a vector of counts, only those that are not zero are ever visited."""
    graph, is_known = collapse.graph, Unknowns(collapse.graph).is_known
    yield replace(factor, term=without_markers(factor.term, collapse.tables))
    for table in collapse.tables:
        for loops, guard, address, weight in table.draws_in(factor.term):
            term = choose(guard, weigh(weight, table.marker(address)), 0)
            if not (loops and is_known(weight) and all(is_known(loop.size) for loop in loops)):
                yield replace(factor, term=summed([Part(loops, [term])]))
                continue
            whole = (
                chunk.expand(loops) for chunk in graph.instances(factor).chunks(graph.store.count(table.axes[-1:]))
            )
            chunks = [chunk.select(chunk.full(weight) != 0) for chunk in whole]
            if count := sum(map(len, chunks)):
                indices = {over: np.concatenate([chunk.indices[over] for chunk in chunks]) for over in term.indices}
                axis = Axis.along(Domain(const(count), ZERO))
                yield Factor(
                    (axis,),
                    substitute(term, at_points(Points(graph.store.read, indices, (count,)), axis.over)),
                    factor.span,
                )


def label_step(collapse: Collapse, layout: Layout, node: Variable, mask: Numbers) -> Step:
    graph, k = collapse.graph, index("k")
    factors = [
        part
        for factor in collapse.factors
        if node.stored in factor.term.arrays
        for part in _separated(collapse, factor)
    ]
    units = Units(restricted(graph, factors, graph.latents), layout, node, mask)
    parts = list(units.parts())
    found = [
        (part.loops, table, draw)
        for part in parts
        for table in collapse.tables
        for draw in table.draws_in(total(part.terms))
    ]
    others = [part._replace(terms=[without_markers(term, collapse.tables) for term in part.terms]) for part in parts]

    low, high = map(int, graph.store.limits(node.stored))
    count = high - low + 1
    # Chances are multiplied together until they near underflow, which spares a logarithm for each.
    product = load(OUT, product_at := layout.number(count))
    folding = [Put(OUT, k, log(product), True), Put(OUT, product_at, ONE)]

    def for_each_draw(body: Callable[[Table, LogCount], Sequence[Statement]]) -> list[Statement]:
        nests = (nested((*loops, *draw.loops), [When(draw.guard, body(table, draw))]) for loops, table, draw in found)
        return [statement for nest in nests for statement in nest]

    def weighed(table: Table, draw: LogCount) -> list[Statement]:
        """Each is counted before the next is predicted, since two may fall in one row."""
        (part, whole), weight = table.predictive(draw.address), draw.weight
        many = log_rising(part, weight) - log_rising(whole, weight) if table.node else weigh(weight, log(part))
        once: list[Statement] = [
            Put(OUT, product_at, product * (part / whole)),
            When(product < _LEAST_PRODUCT, folding),
        ]
        cases: list[tuple[Term, list[Statement]]]
        cases = [(weight.equals(1), once), (~weight.equals(1), [Put(OUT, k, many, True)])]
        return [*(When(test, body) for test, body in cases if test is not FALSE), *table.adding(draw.address, weight)]

    leaving = for_each_draw(lambda table, draw: table.adding(draw.address, -draw.weight))
    returning = for_each_draw(lambda table, draw: table.adding(draw.address, draw.weight))
    trial: list[Statement] = [Put(node.stored, units.address, layout.number(low) + k), Put(OUT, k, summed(others))]
    trial.append(When(load(OUT, k) > -np.inf, [folding[-1], *for_each_draw(weighed), folding[0], *leaving]))
    fields = {
        frame.PREPARE: Function([*leaving, Repeat(k, layout.number(count), trial)]),
        frame.DENSITY: Function(returning),
        frame.REFRESHES: True,
    }
    how = f"draw from its {count:,} values, given the counts"
    return step_for(units, how, draws.draw_finite, fields=fields, scratch=count + 1, work=2 * count)
