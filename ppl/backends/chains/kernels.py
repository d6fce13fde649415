"""Message passing over a forest of nodes with `k` values each. On a chain it is forward-backward, or Viterbi.

`order` lists the nodes, each before its parent. `parent` is -1 for a root. Node `i` is tied to its parent by the
table `pairs[links[i]]`, with the parent's value first. Row `i` of `beliefs` starts as its own potentials.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, helper, shifted, stack

# Sums of probabilities, rescaled; sums of logs; maxima of logs.
SCALED, LOGS, MAXIMA = range(3)
_RESCALE_BELOW = 1e-40
_LOST = 1e-200
# Logs are brought back to 0 once they fall this far, before they lose digits.
_DRIFT = 100.0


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
def gather_kernel(mode: int, width: int) -> Kernel[Any]:
    """`width` is `k` if it is small enough for the loops to be unrolled, and otherwise 0."""

    def gather(
        beliefs: Doubles, values: int, nodes: Ints, count: int, tables: Doubles, which: Ints, shifts: Doubles
    ) -> float:
        """Multiply in a table for each of `count` nodes. Gives the sum of the tables' `shifts`."""
        k, total = width or values, 0.0
        for at in range(count):
            belief, table = shifted(beliefs, nodes[at] * k), shifted(tables, which[at] * k)
            for j in range(k):
                belief[j] = belief[j] * table[j] if mode == SCALED else belief[j] + table[j]
            total += shifts[which[at]]
        return total

    return Kernel(gather, (mode, width))


@cache
def collect_kernel(mode: int, width: int) -> Kernel[Any]:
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
            node, size = order[at], 0.0 if mode == SCALED else -math.inf
            above = parent[node]
            for j in range(k):
                belief[j] = beliefs[node * k + j] * message[j] if mode == SCALED else beliefs[node * k + j] + message[j]
                size = size + belief[j] if mode == SCALED else belief[j] if belief[j] > size else size
            if above < 0 or not (_RESCALE_BELOW < size < 1 / _RESCALE_BELOW if mode == SCALED else size > -_DRIFT):
                if not (_LOST < size < 1 / _LOST if mode == SCALED else size > -math.inf):
                    return math.nan if mode == SCALED else size
                log_total += math.log(size) if mode == SCALED else size
                for j in range(k):
                    belief[j] = belief[j] / size if mode == SCALED else belief[j] - size
            for j in range(k):
                beliefs[node * k + j], message[j] = belief[j], one
            if above < 0:
                size = 0.0
                for j in range(k if mode == LOGS else 0):
                    size += math.exp(belief[j])
                log_total += math.log(size) if mode == LOGS else 0.0
                continue
            for j in range(k if mode == SCALED and is_strict else 0):
                if 0 < belief[j] < 1e-120 or 0 < beliefs[above * k + j] < 1e-80:
                    return math.nan
            for i in range(k):
                message[i] = _message(mode, k, shifted(pairs, (links[node] * k + i) * k), belief)
            if order[at + 1] != above:
                row = shifted(beliefs, above * k)
                for i in range(k):
                    row[i], message[i] = row[i] * message[i] if mode == SCALED else row[i] + message[i], one
        return log_total

    return Kernel(collect, (mode, width))


@cache
def spread_kernel(mode: int, width: int) -> Kernel[Any]:
    def spread(
        beliefs: Doubles, values: int, order: Ints, count: int, parent: Ints, pairs: Doubles, links: Ints, work: Doubles
    ) -> float:
        """Turn collected beliefs into marginal probabilities, from the roots down."""
        k = width or values
        above, own = (stack(width), stack(width)) if width else (work, shifted(work, k))
        for at in range(count - 1, -1, -1):
            node = order[at]
            belief, total = shifted(beliefs, node * k), 0.0
            if parent[node] < 0:
                for j in range(k):
                    own[j] = belief[j] if mode == SCALED else math.exp(belief[j])
                    total += own[j]
                for j in range(k):
                    belief[j] = above[j] = own[j] / total
                continue
            if parent[node] != order[at + 1]:
                for j in range(k):
                    above[j] = beliefs[parent[node] * k + j]
            for j in range(k):
                own[j] = 0.0
            for i in range(k):
                row = shifted(pairs, (links[node] * k + i) * k)
                message = _message(mode, k, row, belief)
                share = above[i] * (1 / (message if message > 0 else 1.0))
                for j in range(k):
                    if mode == SCALED:
                        own[j] += share * row[j]
                    elif above[i] > 0:
                        own[j] += above[i] * math.exp(row[j] + belief[j] - message)
            for j in range(k):
                belief[j] = above[j] = belief[j] * own[j] if mode == SCALED else own[j]
        return 0.0

    return Kernel(spread, (mode, width))


@cache
def trace_kernel(width: int) -> Kernel[Any]:
    def trace_back(
        beliefs: Doubles, values: int, order: Ints, count: int, parent: Ints, pairs: Doubles, links: Ints, best: Ints
    ) -> float:
        """The values that give the maximum, from beliefs collected as MAXIMA. The first of `pairs` is all zeros."""
        k, choice = width or values, 0
        for at in range(count - 1, -1, -1):
            node, top = order[at], -math.inf
            given = 0 if parent[node] < 0 else choice if parent[node] == order[at + 1] else best[parent[node]]
            row = shifted(pairs, (links[node] * k + given) * k)
            for j in range(k):
                score = beliefs[node * k + j] + row[j]
                top, choice = (score, j) if score > top else (top, choice)
            best[node] = choice
        return 0.0

    return Kernel(trace_back, (width,))
