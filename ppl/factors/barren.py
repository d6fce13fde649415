"""Unknowns that no evidence depends on. They sum out to 1, so inference can drop them and draw them afterwards."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ppl.compiler.program import Check, Factor, Variable
from ppl.data.derived import any_in_piece, dependencies
from ppl.data.store import Store
from ppl.errors import Intractable
from ppl.factors.checks import verify
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import lay_out, tabulate
from ppl.ir.arrays import Array, Axis
from ppl.ir.evaluate import Points
from ppl.ir.intervals import Intervals
from ppl.ir.operations import Numbers
from ppl.ir.reads import Read, reads_of, spans_of
from ppl.ir.terms import TRUE, Term, arrays_in, choose, every, is_const

_FEW_PARENTS = 16
_MOST_VISITS, _FEW_POINTS = 1 << 22, 4096


def without_barren(graph: FactorGraph, may_drop: frozenset[Variable] | None = None) -> FactorGraph:
    """`may_drop` limits which nodes can lose elements."""
    return graph.dropping(
        ("barren", may_drop), lambda: _find_barren(graph, lambda node: may_drop is None or node in may_drop)
    )


def leaves_with_gaps(graph: FactorGraph) -> list[Variable]:
    """Nodes with gaps that no factor but their own reads, so that the gaps can be dropped."""

    def is_read(node: Variable) -> bool:
        terms = (factor.parents if factor.owner else factor.term for factor in graph.factors)
        return any(node.stored in term.arrays or node.stored in graph.sources(term) for term in terms)

    def has_few_parents(node: Variable) -> bool:
        factor = graph.program.factor_of[node.stored]
        reads = reads_of(factor.parents)
        if len(reads) <= _FEW_PARENTS and not any(read.loops for read in reads):
            return True
        return widest_scope(graph, factor.parents, factor.axes) <= _FEW_PARENTS

    def work() -> list[Variable]:
        leaves = (node for node in graph.latents if node.law and not node.is_vector and not is_read(node))
        return list(filter(has_few_parents, leaves))

    return graph.remember("outputs", work)


def widest_scope(graph: FactorGraph, term: Term, axes: tuple[Axis, ...]) -> int:
    """The most hidden elements that it depends on at one point."""
    places, _ = graph.scope(term, graph.store.instances(axes), graph.store.hidden)
    return int(np.bincount(places).max(initial=0))


def sums_to_one(graph: FactorGraph, node: Variable) -> bool:
    law = node.law
    if law is None or not law.is_generative:
        return False
    factor = graph.program.factor_of[node.stored]
    is_valid = all(verify(graph.store, check) or _only_underflows(graph, check) for check in factor.assumes)
    return is_valid and _always(graph, law.has_mass(), factor)


def _only_underflows(graph: FactorGraph, check: Check) -> bool:
    """Whether it asks that something be above 0 which only rounding can make 0. Bounds cannot show that."""
    store, op, args = graph.store, check.holds.op, check.holds.args
    if not (op == "lt" and is_const(args[0], 0)):
        return False
    # A comparison fails for what is no number.
    holds = ~check.guard | (_is_truly_positive(args[1]) & (args[1] >= 0))

    def work() -> bool:
        return all(Intervals(store.bounds, points)(holds)[0].all() for points in store.runs(check.axes))

    return store.remember(check.memo, "underflows", work)


def _is_truly_positive(term: Term) -> Term:
    """A condition that is enough for it, in exact arithmetic."""
    match term.op if term.is_random else "":
        case "exp" | "sigmoid" | "softplus":
            return TRUE
        case "add" | "mul" | "div":
            return every(map(_is_truly_positive, term.args))
        case "pow":
            return _is_truly_positive(term.args[0])
        case "if":
            return choose(term.args[0], *map(_is_truly_positive, term.args[1:]))
    return term > 0


def _always(graph: FactorGraph, condition: Term, factor: Factor) -> bool:
    """Whether bounds, or else a table of every case, show that `condition` holds at each of the factor's instances."""
    if condition is TRUE:
        return True
    points = graph.store.instances(factor.axes)
    if Intervals(graph.store.bounds, points)(condition)[0].all():
        return True
    try:
        layouts = lay_out(graph, condition, points, graph.store.hidden)
        return all(tabulate(graph, condition, layout).values.all() for layout in layouts)
    except Intractable:
        return False


def _visits(read: Read, points: Points) -> float:
    """Roughly how many addresses it reads at all the points."""
    sizes = (loop.size for loop in read.loops if loop.size.indices <= points.indices.keys() and not loop.size.is_random)
    return len(points) * math.prod(float(points(size).mean()) for size in sizes) if read.loops and len(points) else 0


def _mark_read(store: Store, read: Read, points: Points, needed: Numbers) -> None:
    """Keeping an element is always safe, and one keeps its whole piece."""
    size = needed.size
    if _visits(read, points) > max(_MOST_VISITS, size):
        needed[:] = True
        return
    spans = spans_of(read, points, store.bounds, size)
    if spans.first is spans.last:
        needed[spans.first.clip(0, size - 1)] = True
    else:
        depth = np.bincount(spans.first, minlength=size + 1) - np.bincount(spans.last + 1, minlength=size + 1)
        needed |= depth.cumsum()[:size] > 0
    if any_in_piece(store, read.array, needed).all():
        needed[:] = True


def _find_barren(graph: FactorGraph, may_drop: Callable[[Variable], bool]) -> dict[Array, Numbers]:
    store, program = graph.store, graph.program
    candidates = [node.stored for node in program.nodes if may_drop(node) and store.hidden(node.stored).any()]
    if not candidates:
        return {}
    free = [factor for factor in graph.factors if factor.owner is None]
    groups = program.groups([*graph.offsets, *(array for factor in free for array in arrays_in(factor.term))])
    needed = {array: np.zeros(store.count(array.axes), dtype=bool) for group in groups for array in group}
    for node in program.nodes:
        is_droppable = node.stored in candidates and sums_to_one(graph, node)
        needed[node.stored] |= ~store.hidden(node.stored) if is_droppable else True

    def mark(term: Term, axes: tuple[Axis, ...], is_live: Numbers | None = None) -> None:
        samples = [store.instances(axes)]
        if len(samples[0]) > _FEW_POINTS:
            # The first point of each row often needs all that the others could, as in a mixture.
            starts = store.row_starts(axes)
            firsts = starts[:-1][np.diff(starts) > 0]
            samples.insert(0, samples[0].select(firsts if is_live is None else firsts[is_live[firsts]]))
        if is_live is not None and not is_live.all():
            samples[-1] = samples[-1].select(is_live)
        for points in samples:
            for read in reads_of(term, lambda array: array in needed and not needed[array].all()):
                _mark_read(store, read, points, needed[read.array])

    for factor in free:
        mark(factor.term, factor.axes)
    dropped = {}
    for group in reversed(groups):
        live = [any_in_piece(store, array, needed[array]) for array in group]
        if program.is_recursive(group) and not all(mask.all() for mask in live):
            live = _with_ancestors(graph, group, live)
        for array, mask in zip(group, live):
            axes, term = program.recipe(array)
            if any(other in needed and not needed[other].all() for other in term.arrays):
                mark(term, axes, mask & ~any_in_piece(store, array, store.forced(array)))
            if not array.is_derived and not mask.all():
                dropped[array] = ~mask
    return dropped


def _with_ancestors(graph: FactorGraph, group: list[Array], live: list[Numbers]) -> list[Numbers]:
    starts, children, parents = dependencies(graph.store, group)
    is_live = np.concatenate(live)
    open_edges = ~is_live[parents]
    parents_of: dict[int, list[int]] = {}
    for child, parent in zip(children[open_edges].tolist(), parents[open_edges].tolist()):
        parents_of.setdefault(child, []).append(parent)
    pending = [child for child in parents_of if is_live[child]]
    while pending:
        found = parents_of.pop(pending.pop(), [])
        is_live[found] = True
        pending += found
    return np.split(is_live, starts[1:-1])
