"""Tokens: labels that are each drawn from a row of one table, and pick the row of another for one more draw."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.backends.mcmc.collapsed.tables import Table, at_points, without_markers
from ppl.compiler.program import Factor, Variable
from ppl.data.store import Store
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Unknowns
from ppl.ir.arrays import Array, Axis, Domain, axes_needed, constant_array, flat_address
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.reads import reads_of
from ppl.ir.terms import (
    ONE,
    TRUE,
    ZERO,
    Term,
    apply,
    cast,
    choose,
    const,
    index,
    is_const,
    load,
    reduce,
    rewrite,
    substitute,
    subterms,
)

_MOST_CELLS = 1 << 26
MOST_TOPICS = 1 << 15


class Pair(NamedTuple):
    """A label's own factor, and the one other that has an instance for each of its elements."""

    node: Variable
    own: Factor
    child: Factor


class Tokens(NamedTuple):
    """The addresses that a token draws are `document * topics + topic` and `word + topic * step`.

    Those terms are over the axes of `pair.own`. `document` may read another label, the `choice`.
    """

    pair: Pair
    documents: Table
    words: Table
    document: Term
    word: Term
    step: Term
    choice: Variable | None


def aligned(term: Term, axes: Sequence[Axis], onto: Sequence[Axis]) -> Term | None:
    """`term` over other axes; None unless they have the same sizes."""
    indices = {axis.over: other.over for axis, other in zip(axes, onto)}
    is_alike = len(axes) == len(onto) and all(substitute(a.size, indices) is b.size for a, b in zip(axes, onto))
    return substitute(term, indices) if is_alike else None


def element_of(node: Variable, axes: Sequence[Axis]) -> Term | None:
    return aligned(node.stored.element, node.stored.axes, axes)


def replaced(term: Term, old: Term, new: Term) -> Term:
    return rewrite(
        term, lambda part: cast(new, old.kind) if part is old else None if old.value in part.arrays else part
    )


def pair_of(node: Variable, factors: Sequence[Factor]) -> Pair | None:
    def reads_own_element(factor: Factor) -> bool:
        reads = reads_of(factor.term, lambda array: array is node.stored)
        return len(reads) == 1 and reads[0].load is element_of(node, factor.axes)

    found = [factor for factor in factors if factor.owner and factor.owner.domain and reads_own_element(factor)]
    own, children = ([factor for factor in found if (factor.owner is node) == is_own] for is_own in (True, False))
    return Pair(node, own[0], children[0]) if node.axes and len(own) == len(children) == 1 else None


def keys_of(term: Term, axes: Sequence[Axis], is_known: Callable[[Term], bool]) -> list[Term]:
    """The parts of `term` that the data settles, and that tell its instances apart."""
    plates = {axis.over for axis in axes}

    def is_key(part: Term) -> bool:
        return part.indices <= plates and is_known(part)

    return [part for part in subterms(term, lambda part: not is_key(part)) if is_key(part) and part.indices]


def contexts_of(store: Store, axes: tuple[Axis, ...], keys: Sequence[Term]) -> tuple[Points, Numbers]:
    """One instance for each distinct value of the keys, in order of appearance; and the number of each instance's."""
    points, codes = store.instances(axes), np.zeros(store.count(axes), dtype=np.int64)
    for key in keys:
        values = np.unique(points.full(key), return_inverse=True)[1]
        codes = np.unique(codes * codes.size + values, return_inverse=True)[1]
    firsts = np.unique(codes, return_index=True)[1]
    return points.select(np.sort(firsts)), firsts.argsort().argsort()[codes]


def tabulated(graph: FactorGraph, pair: Pair, factor: Factor, labels: Collection[Array]) -> tuple[Table, Factor] | None:
    """One of the pair's factors as a draw from a table that is not integrated out; None if that would be too large."""
    assert factor.owner is not None
    store, term, nodes = graph.store, factor.term, list(dict.fromkeys([pair.node, factor.owner]))
    axes = [Axis.along(node.domain) for node in nodes if node.domain and not node.domain.varies]
    elements = [element for node in nodes if (element := element_of(node, factor.axes)) is not None]
    for element, axis in zip(elements, axes):
        term = replaced(term, element, axis.over)
    if not len(axes) == len(elements) == len(nodes) or not term.arrays.isdisjoint({*labels, factor.owner.stored}):
        return None
    unknowns = Unknowns(graph)
    keys = keys_of(term, factor.axes, unknowns.is_known)
    if factor is pair.child and factor.owner.stored not in unknowns.nodes and unknowns.is_known(term):
        # Given topics need columns only for the words that occur, which in new documents are few.
        seen, whole = store.values(factor.owner.stored), axes[-1]
        used = np.flatnonzero(np.bincount(seen[~np.isnan(seen)].astype(np.intp)))
        columns = np.searchsorted(used, np.arange(store.count((whole,)))).clip(max=used.size - 1)
        axes[-1], elements[-1] = (
            Axis.along(Domain(const(used.size), ZERO)),
            load(constant_array(columns), cast(elements[-1], "int")),
        )
        term = substitute(term, {whole.over: load(constant_array(used), axes[-1].over)})
    plates = axes_needed(factor.axes, *keys)
    points, numbers = contexts_of(store, plates, keys)
    if not 0 < len(points) * np.prod(store.shape(axes), dtype=float) <= _MOST_CELLS:
        return None
    rows = Axis.along(Domain(const(len(points)), ZERO))
    table = Table(factor.owner.name, (rows, *axes), substitute(term, at_points(points, rows.over)), factor.span)
    address = flat_address(plates)
    address = address if len(points) == numbers.size else load(constant_array(numbers), address)
    for element, axis in zip(elements, axes):
        address = address * axis.size + element
    return table, replace(factor, term=table.marker(address), memo={})


def _as_line(term: Term, x: Term) -> tuple[Term, Term] | None:
    """The slope and the intercept of an address in `x`."""
    if x.value not in term.arrays:
        return ZERO, term
    if term is x:
        return ONE, ZERO
    if term.op == "within" or (term.op == "int" and term.args[0].kind != "real"):
        return _as_line(term.args[0], x)
    first, second = (_as_line(arg, x) for arg in term.args) if term.op in ("add", "sub", "mul") else (None, None)
    if not (first and second):
        return None
    if term.op != "mul":
        return apply(term.op, first[0], second[0]), apply(term.op, first[1], second[1])
    return (
        (first[0] * second[1] + first[1] * second[0], first[1] * second[1]) if ZERO in (first[0], second[0]) else None
    )


def _single_draw(factor: Factor, pair: Pair, tables: Sequence[Table]) -> tuple[Table, Term, Term] | None:
    """The table of a factor that is one draw and nothing else, and its address as a line in the label."""
    draws = [(table, draw) for table in tables for draw in table.draws_in(factor.term)]
    if len(draws) != 1 or not is_const(without_markers(factor.term, tables), 0):
        return None
    (table, (loops, guard, written, weight)), element = draws[0], element_of(pair.node, pair.own.axes)
    address = aligned(written, factor.axes, pair.own.axes)
    if loops or guard is not TRUE or weight is not ONE or address is None or element is None:
        return None
    line = _as_line(address, element)
    return (table, *line) if line and not (line[0].indices or line[0].is_random) else None


def tokens_of(graph: FactorGraph, pair: Pair, tables: Sequence[Table], labels: Collection[Variable]) -> Tokens | None:
    own, child = (_single_draw(factor, pair, tables) for factor in (pair.own, pair.child))
    if not own or not child or own[0] is child[0] or own[1] is not ONE:
        return None
    size, step, width = (int(graph.store.origin()(term).item()) for term in (child[0].width, child[1], own[0].width))
    others = [[node for node in labels if node.stored in line[2].arrays] for line in (own, child)]
    if not size or step % size or width > MOST_TOPICS or len(others[0]) > 1 or set(others[1]) - {pair.child.owner}:
        return None
    document = cast(own[2] / own[0].width, "int")
    if own[2].op == "mul" and own[2].args[1] is own[0].width:
        document = own[2].args[0]
    return (
        Tokens(pair, own[0], child[0], document, child[2], child[1], next(iter(others[0]), None)) if step > 0 else None
    )


def by_counts(factor: Factor, tokens: Tokens) -> Factor | None:
    """A factor of each document, with its sums over the document's topics as sums over the counts of them."""
    node, table, axes = tokens.pair.node, tokens.documents, tokens.pair.own.axes
    term, element = aligned(factor.term, factor.axes, axes[:-1]), element_of(node, axes)
    document = aligned(tokens.document, axes[:-1], factor.axes)
    if term is None or element is None or document is None or tokens.document is not flat_address(axes[:-1]):
        return None
    size = substitute(axes[-1].size, {axis.over: own.over for axis, own in zip(axes, factor.axes)})

    def count(topic: Term) -> Term:
        return load(table.counts, document * table.width + topic)

    def rule(part: Term) -> Term | None:
        if node.stored not in part.arrays:
            return part
        if part.op != "sum" or part.args[0] is not size:
            return None
        topic, own = index("k"), element_of(node, (*factor.axes, Axis(part.value, Domain(size))))
        body = part.args[1] if own is None else replaced(part.args[1], own, topic)
        if part.value in body.indices:
            return None
        test = body.args[0] if body.op in ("int", "real") else body
        if test.op == "eq" and topic in test.args:
            other = test.args[test.args[0] is topic]
            if topic not in other.indices:
                within = count(apply("within", other, table.width))
                return cast(choose((other >= 0) & (other < table.width), within, 0), part.kind)
        return cast(reduce("sum", topic, table.width, apply("weigh", count(topic), body)), part.kind)

    found = rewrite(factor.term, rule)
    return None if node.stored in found.arrays else replace(factor, term=found, memo={})
