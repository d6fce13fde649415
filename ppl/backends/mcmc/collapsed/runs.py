"""Tokens and their data, as the flat arrays that a sweep reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.backends.mcmc.collapsed.kernels.record import AHEAD
from ppl.backends.mcmc.collapsed.rewrite import Collapse
from ppl.backends.mcmc.collapsed.tokens import Tokens, aligned, element_of, keys_of, replaced
from ppl.data.store import Store
from ppl.factors.pieces import Unknowns
from ppl.ir.arrays import Axis
from ppl.ir.evaluate import Points, ranges
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import ZERO, Term, index

_VALUE = index("value")
_MOST_OPTIONS, _WORK_AT_A_POINT = 1 << 16, 32


class Runs(NamedTuple):
    """Tokens lie in **texts**, from each of `starts` to the next. Text `t` has the runs from `firsts[t]` to the next.

    Each is a document that its tokens may choose, with the `weights` of the `values` that mean it; most texts have one.
    """

    # Which of the node's elements are swept, and unless they are all in order, the address of each token.
    mask: Numbers
    sites: Numbers | None
    words: Numbers
    starts: Numbers
    firsts: Numbers
    documents: Numbers
    groups: Numbers
    values: Numbers
    weights: Numbers
    first_rows: Numbers


def _choosing(collapse: Collapse, tokens: Tokens) -> tuple[Term, Term] | None:
    """The document and its log weight, at each value of the choice; None if they depend on any other unknown."""
    choice, axes = tokens.choice, tokens.pair.own.axes
    if choice is None:
        return tokens.document, ZERO
    others = [
        factor for factor in collapse.factors if choice.stored in factor.term.arrays and factor is not tokens.pair.own
    ]
    element = element_of(choice, axes)
    weight = aligned(others[0].term, others[0].axes, axes) if [factor.owner for factor in others] == [choice] else None
    if element is None or weight is None or any(table.counts in weight.arrays for table in collapse.tables):
        return None
    document, weight = (replaced(term, element, _VALUE) for term in (tokens.document, weight))
    return (document, weight) if Unknowns(collapse.graph).is_known(document + weight) else None


def _changes(columns: Sequence[Numbers]) -> Numbers:
    """Where each run of equal rows starts."""
    differs = np.ones(len(columns[0]), dtype=bool)
    differs[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(differs)


def _sites(store: Store, axes: tuple[Axis, ...], keys: Sequence[Term], mask: Numbers) -> Numbers | None:
    """The addresses to sweep, unless they are all in order. A flat table in no order is sorted by its first key."""
    first = next(store.runs(axes))
    if len(axes) > 1 or not keys or 2 * _changes([first.full(keys[0])]).size < len(first):
        return None if mask.all() else np.flatnonzero(mask)
    # Keys that round alike only leave more runs to be merged.
    order = np.concatenate([run.full(keys[0]).astype(np.float32) for run in store.runs(axes)]).argsort(kind="stable")
    return np.asarray(order if mask.all() else order[mask[order]])


def _visited(store: Store, axes: tuple[Axis, ...], mask: Numbers, sites: Numbers | None) -> Iterator[Points]:
    if sites is None:
        return store.runs(axes)
    if len(axes) > 1:
        return (run.select(mask[run.indices[INSTANCE]]) for run in store.runs(axes))
    return Points(store.read, {axes[0].over: sites}, sites.shape).chunks(_WORK_AT_A_POINT)


def runs_of(collapse: Collapse, tokens: Tokens) -> Runs | None:
    """None if no token can be swept. One whose word is unknown, or whose choice is known, is left to other steps."""
    graph, store, (node, own, child) = collapse.graph, collapse.graph.store, tokens.pair
    assert child.owner is not None
    mask, choosing = graph.unknown(node.stored) & ~store.hidden(child.owner.stored), _choosing(collapse, tokens)
    if (cut := graph.inactive(child)) is not None:
        mask &= ~cut
    if choosing and tokens.choice:
        mask &= graph.unknown(tokens.choice.stored)
    if not choosing or not mask.any():
        return None
    keys = [key for term in choosing for key in keys_of(term, own.axes, lambda _: True)]
    size, count = store.count(tokens.words.axes[-1:]), int(np.count_nonzero(mask))
    words, done, parts = np.zeros(count + 2 * AHEAD, dtype=np.int32), 0, []
    sites = _sites(store, own.axes, keys, mask)
    for points in _visited(store, own.axes, mask, sites):
        rows = points.full(tokens.word) // size
        words[done : done + len(points)] = points.full(tokens.word) - rows * size
        columns = [rows, *map(points.full, keys)]
        at = _changes(columns)
        parts.append(
            [done + at, *(points.indices[axis.over][at] for axis in own.axes), *(column[at] for column in columns)]
        )
        done += len(points)
    starts, *columns = map(np.concatenate, zip(*parts))
    lengths, depth = np.diff(starts, append=count), len(own.axes)
    order = np.lexsort(columns[depth:])
    merged = _changes([column[order] for column in columns[depth:]])
    if 2 * merged.size < order.size:
        # Tokens that differ in their group, or in their options, may come in any order.
        moved = ranges(starts[order], lengths[order])
        words[:count], sites = words[moved], moved if sites is None else sites[moved]
        lengths, columns = np.add.reduceat(lengths[order], merged), [column[order[merged]] for column in columns]
    first_rows, groups = np.unique(columns[depth], return_inverse=True)
    rows = first_rows[:, None] + np.arange(store.count(tokens.documents.axes[-1:])) * (
        store.origin()(tokens.step) // size
    )
    texts = Points(store.read, {axis.over: column for axis, column in zip(own.axes, columns)}, lengths.shape)
    low, high = store.limits(tokens.choice.stored) if tokens.choice else (0, 0)
    owners, documents, values, weights = _options(texts, *choosing, np.arange(int(low), int(high) + 1))
    options = np.bincount(owners, minlength=lengths.size)
    is_distinct = np.unique(rows).size == rows.size and (
        not tokens.choice or np.unique(owners * (documents.max(initial=0) + 1) + documents).size == owners.size
    )
    if not (is_distinct and 0 < options.min() <= options.max() <= _MOST_OPTIONS):
        return None
    if first_rows.size > 1:
        words[:count] += (groups * size).astype(np.int32).repeat(lengths)
    starts, firsts = (np.append(0, each.cumsum()) for each in (lengths, options))
    return Runs(mask, sites, words, starts, firsts, documents, groups[owners], values, weights, first_rows)


def _options(texts: Points, document: Term, log_weight: Term, values: Numbers) -> list[Numbers]:
    """For each possible choice: its text, document, value and weight."""
    parts, done = [], 0
    for chunk in texts.chunks(values.size):
        points = chunk.inside(_VALUE, values)
        logs = points.full(log_weight).T
        owners, at = np.nonzero(logs > -np.inf)
        weights = np.exp(logs[owners, at] - np.fmax.reduce(logs, axis=1)[owners])
        parts.append([done + owners, points.full(document).T[owners, at], values[at], weights])
        done += len(chunk)
    return list(map(np.concatenate, zip(*parts)))
