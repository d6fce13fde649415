"""The step for a Gaussian node whose rows are the logits of a table of counts, and may each follow another row."""

from __future__ import annotations

import numpy as np

from ppl.backends.mcmc.collapsed.kernels import logits
from ppl.backends.mcmc.collapsed.rewrite import Collapse
from ppl.backends.mcmc.collapsed.tables import Table
from ppl.backends.mcmc.flattening import Flat
from ppl.backends.mcmc.kernels import frame
from ppl.backends.mcmc.state import Layout, Room
from ppl.backends.mcmc.steps import Field, Step
from ppl.compiler.program import Variable
from ppl.distributions.laws import Basic, Branch, Law
from ppl.factors.conditionals import CONSTANT, Focus, Statistic
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import reading
from ppl.ir.intervals import Intervals
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE, reads_of
from ppl.ir.terms import ZERO, Term, choose
from ppl.native.statements import Function, Put

_LINEAR = Statistic(1)
_WORK_FOR_A_CELL = 3


def logit_step(collapse: Collapse, layout: Layout, node: Variable) -> Step | None:
    """None unless the node is wholly unknown, and only its own prior and one table of topics read it."""
    graph, array = collapse.graph, node.stored
    reads = reading(graph, {array})
    tables = [table for table in collapse.tables if reads(table.cell)]
    is_alone = all(factor.owner is node or not reads(factor.term) for factor in collapse.others)
    is_topics = len(tables) == 1 and any(tables[0] is tokens.words for tokens in collapse.tokens)
    if not (is_alone and is_topics and graph.unknown(array).all()) or tables[0].node or array in collapse.hidden_behind:
        return None
    table, prior = tables[0], _normal(node.law)
    columns = graph.store.count(table.axes[-1:])
    table_rows = _table_rows(graph, table, node, columns)
    line = prior and not reads(prior[1]) and _line(node, prior[0])
    if table_rows is None or not prior or not line:
        return None
    slope, offset, address = line
    series = _series(graph, node, slope, address, columns)
    if series is None:
        return None
    room, flat = Room(layout, 0), Flat(layout, graph.store.instances(node.axes))
    puts = [Put(room.array("prior", flat.count), flat(INSTANCE), flat(term)) for term in (slope, prior[1], offset)]
    lengths, rows = list(map(len, series)), np.concatenate(series)
    plan: list[Field] = [len(series), columns, np.cumsum([0, *lengths]), rows, table_rows[rows]]
    plan += [*(layout.offsets[each] for each in (array, table.counts, table.totals)), room.size // len(puts)]
    return Step(
        f"{node}: Gaussian logits, so each column takes a short trajectory of its own, given the counts",
        logits.draw_logits,
        1,
        {frame.PREPARE: Function(flat.assign(puts)), frame.EXTRA: plan},
        scratch=(max(lengths) + 1) * logits.RECORD,
        memory=room.size,
        work=_WORK_FOR_A_CELL * flat.count,
    )


def _normal(law: Law | None) -> tuple[Term, Term] | None:
    """The mean and the precision."""
    if isinstance(law, Branch):
        then, otherwise = _normal(law.then), _normal(law.otherwise)
        if then is None or otherwise is None:
            return None
        return choose(law.condition, then[0], otherwise[0]), choose(law.condition, then[1], otherwise[1])
    if not isinstance(law, Basic) or law.family.name != "Normal":
        return None
    mean, precision = law.arguments
    assert isinstance(mean, Term) and isinstance(precision, Term)
    return mean, precision


def _line(node: Variable, mean: Term) -> tuple[Term, Term, Term] | None:
    """The mean as a slope times one of the node's own elements, plus an offset; and that element's address."""
    reads = reads_of(mean, lambda array: array is node.stored)
    if not reads:
        return ZERO, mean, ZERO
    if len(reads) > 1 or reads[0].loops or reads[0].address.is_random:
        return None
    focus = Focus(node.stored, reads[0].address)
    found = focus.expand(focus.on(mean, reads[0].load))
    if found is None or not found.keys() <= {CONSTANT, _LINEAR}:
        return None
    return found.get(_LINEAR, ZERO), found.get(CONSTANT, ZERO), reads[0].address


def _rows_at(addresses: Numbers, is_used: Numbers) -> Numbers | None:
    """The row that each row of `addresses` runs along, or -1 if none is used. None unless they all differ."""
    columns = addresses.shape[1]
    rows = np.where(is_used, addresses // columns, -1).max(axis=1)
    are_along = (addresses == rows[:, None] * columns + np.arange(columns))[is_used].all()
    return rows if are_along and np.bincount(rows[rows >= 0]).max(initial=0) <= 1 else None


def _table_rows(graph: FactorGraph, table: Table, node: Variable, columns: int) -> Numbers | None:
    """For each row of the node, the one of the table that is its softmax, or -1."""
    logit, count = table.split_cell()[0], graph.store.count(node.axes)
    if logit.op != "load" or logit.value is not node.stored or logit.args[0].is_random or count % columns:
        return None
    addresses = graph.store.instances(table.axes).full(logit.args[0]).reshape(-1, columns)
    rows = _rows_at(addresses, np.ones(addresses.shape, dtype=bool))
    if rows is None:
        return None
    found = np.full(count // columns, -1)
    found[rows] = np.arange(rows.size)
    return found


def _series(graph: FactorGraph, node: Variable, slope: Term, address: Term, columns: int) -> list[list[int]] | None:
    """The node's rows, in lists in which each follows the one before."""
    points = graph.store.instances(node.axes)
    low, high = Intervals(graph.store.bounds, points)(slope)
    above = _rows_at(points.full(address).reshape(-1, columns), ((low != 0) | (high != 0)).reshape(-1, columns))
    if above is None:
        return None
    below = {earlier: row for row, earlier in enumerate(above.tolist())}
    series = [[row] for row in np.flatnonzero(above < 0).tolist()]
    for rows in series:
        while rows[-1] in below:
            rows.append(below[rows[-1]])
    return series if sum(map(len, series)) == above.size else None
