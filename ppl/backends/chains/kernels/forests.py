"""Message passing over a forest of nodes with `k` values each. On a chain it is forward-backward, or Viterbi.

`order` lists the nodes, each before its `parent`. Node `i` is tied to its parent by the table `pairs[links[i]]`, with
the parent's value first; a root's link is 0, a table of zeros. Row `i` of `beliefs` starts as its own potentials.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, helper, shifted, stack

# Sums of probabilities, rescaled; sums of logs; maxima of logs.
SCALED, LOGS, MAXIMA = range(3)
_RESCALE_BELOW = 1e-40
_LOST = 1e-200
# Logs are brought back to 0 once they fall this far, before they lose digits.
_DRIFT = 100.0


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    mode: int
    # `k`, if it is small enough for a node's values to stay in registers; otherwise 0.
    width: int
    # Whether the nodes are in order and each one's parent is the next, so that neither has to be read.
    is_plain: bool


@helper
def _times(mode: int, a: float, b: float) -> float:
    return a * b if mode == SCALED else a + b


@helper
def _message(mode: int, k: int, row: Doubles, belief: Doubles) -> float:
    """What a node tells one value of its parent."""
    total, top = 0.0, -math.inf
    if mode == SCALED:
        for j in range(k):
            total += row[j] * belief[j]
        return total
    for j in range(k):
        top = row[j] + belief[j] if row[j] + belief[j] > top else top
    if mode == MAXIMA or top == -math.inf:
        return top
    for j in range(k):
        total += math.exp(row[j] + belief[j] - top)
    return top + math.log(total)


@cache
def gather_kernel(variant: Variant) -> Kernel[Any]:
    mode, width, _ = variant

    def gather(
        beliefs: Doubles,
        values: int,
        nodes: Ints,
        count: int,
        tables: Doubles,
        which: Ints,
        shifts: Doubles,
        is_first: int,
    ) -> float:
        """Multiply in a table for each of `count` nodes; or if `is_first`, set every node's row in turn.

        Gives the sum of the tables' `shifts`.
        """
        k, total = width or values, 0.0
        for at in range(count):
            belief, table = shifted(beliefs, (at if is_first else nodes[at]) * k), shifted(tables, which[at] * k)
            total += shifts[which[at]]
            for j in range(k):
                belief[j] = table[j] if is_first else _times(mode, belief[j], table[j])
        return total

    return Kernel(gather, variant)


@cache
def collect_kernel(variant: Variant) -> Kernel[Any]:
    mode, width, is_plain = variant
    one = 1.0 if mode == SCALED else 0.0

    def collect(
        beliefs: Doubles,
        values: int,
        order: Ints,
        count: int,
        parent: Ints,
        pairs: Doubles,
        links: Ints,
        work: Doubles,
        is_strict: int,
    ) -> float:
        """Pass messages to the roots. Gives the log total; NaN if rescaling may have lost a value that matters.

        If `is_strict`, any value could matter, however faint, since the ties have zeros that could leave only it.
        """
        k, log_total = width or values, 0.0
        # Along a chain each message goes straight to the next node, without a trip through memory.
        belief, message = (stack(width), stack(width)) if width else (work, shifted(work, k))
        for j in range(k):
            message[j] = one
        for at in range(count):
            node, size = at if is_plain else order[at], 0.0 if mode == SCALED else -math.inf
            link = links[node]
            for j in range(k):
                belief[j] = _times(mode, beliefs[node * k + j], message[j])
                size = size + belief[j] if mode == SCALED else belief[j] if belief[j] > size else size
            if not link or not (_RESCALE_BELOW < size < 1 / _RESCALE_BELOW if mode == SCALED else size > -_DRIFT):
                if not (_LOST < size < 1 / _LOST if mode == SCALED else size > -math.inf):
                    return math.nan if mode == SCALED else size
                log_total += math.log(size) if mode == SCALED else size
                for j in range(k):
                    belief[j] = belief[j] / size if mode == SCALED else belief[j] - size
            for j in range(k):
                beliefs[node * k + j], message[j] = belief[j], one
            if not link:
                log_total += _message(mode, k, pairs, belief) if mode == LOGS else 0.0
                continue
            above = shifted(beliefs, (at + 1 if is_plain else parent[node]) * k)
            if mode == SCALED and is_strict:
                for j in range(k):
                    if 0 < belief[j] < 1e-120 or 0 < above[j] < 1e-80:
                        return math.nan
            for i in range(k):
                message[i] = _message(mode, k, shifted(pairs, (link * k + i) * k), belief)
            if not is_plain and order[at + 1] != parent[node]:
                for i in range(k):
                    above[i], message[i] = _times(mode, above[i], message[i]), one
        return log_total

    return Kernel(collect, variant)


@cache
def spread_kernel(variant: Variant) -> Kernel[Any]:
    mode, width, is_plain = variant

    def spread(
        beliefs: Doubles, values: int, order: Ints, count: int, parent: Ints, pairs: Doubles, links: Ints, work: Doubles
    ) -> float:
        """Turn collected beliefs into marginal probabilities, from the roots down."""
        k = width or values
        above, own = (stack(width), stack(width)) if width else (work, shifted(work, k))
        for at in range(count - 1, -1, -1):
            node = at if is_plain else order[at]
            belief, link = shifted(beliefs, node * k), links[node]
            for j in range(k):
                own[j] = 0.0
                if not link:
                    above[j] = 1.0 if j == 0 else 0.0
                elif not is_plain and parent[node] != order[at + 1]:
                    above[j] = beliefs[parent[node] * k + j]
            for i in range(k):
                row = shifted(pairs, (link * k + i) * k)
                message = _message(mode, k, row, belief)
                inverse, chance = 1 / (message if message > 0 else 1.0), above[i]
                for j in range(k):
                    if mode == SCALED:
                        # With few values, what counts is how little has to wait for the last node's result.
                        own[j] += chance * (inverse * row[j] * belief[j]) if width else chance * inverse * row[j]
                    elif chance > 0:
                        own[j] += chance * math.exp(row[j] + belief[j] - message)
            for j in range(k):
                belief[j] = above[j] = own[j] * belief[j] if mode == SCALED and not width else own[j]
        return 0.0

    return Kernel(spread, variant, keeps_order=width > 0)


@cache
def trace_kernel(variant: Variant) -> Kernel[Any]:
    _, width, is_plain = variant

    def trace_back(
        beliefs: Doubles, values: int, order: Ints, count: int, parent: Ints, pairs: Doubles, links: Ints, best: Ints
    ) -> float:
        """The values that give the maximum, from beliefs collected as MAXIMA."""
        k, choice = width or values, 0
        for at in range(count - 1, -1, -1):
            node, top = at if is_plain else order[at], -math.inf
            given = choice if is_plain or not links[node] else best[parent[node]]
            row = shifted(pairs, (links[node] * k + given) * k)
            for j in range(k):
                score = beliefs[node * k + j] + row[j]
                top, choice = (score, j) if score > top else (top, choice)
            best[node] = choice
        return 0.0

    return Kernel(trace_back, variant)
