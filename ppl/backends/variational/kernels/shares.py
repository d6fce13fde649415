"""Sharing tokens out among their values, without keeping any token's shares."""

from __future__ import annotations

import math

from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Int32s, Ints, helper, shifted

# Below this a product of weights may have lost some of its terms to underflow.
_SMALLEST = 1e-200


@helper
def _in_logs(
    cases: int, width: int, tables: int, rows: Int32s, offsets: Doubles, logs: Doubles, shares: Doubles
) -> float:
    """Leaves the weights in `shares`, relative to the greatest, and gives its log."""
    peak = -math.inf
    for case in range(cases):
        for k in range(width):
            value = offsets[case]
            for table in range(tables):
                value += logs[rows[case * tables + table] * width + k]
            shares[case * width + k] = value
            peak = max(peak, value)
    for at in range(cases * width):
        shares[at] = math.exp(shares[at] - peak) if peak > -math.inf else 1.0
    return peak


@Kernel
def share(
    first: int,
    stop: int,
    width: int,
    tables: int,
    starts: Ints,
    rows: Int32s,
    repeats: Doubles,
    offsets: Doubles,
    priors: Doubles,
    logs: Doubles,
    weights: Doubles,
    counts: Doubles,
    shares: Doubles,
) -> float:
    """Adds each token's chances to its rows of `counts`, and gives the sum of the logs of their normalisers.

    A token has the cases from its place in `starts`, and a case has one of `rows` in each of at least two tables.
    `logs`, its exponential `weights`, and `counts` are (rows, width). `priors` is the exponential of `offsets`.
    """
    result = 0.0
    for token in range(first, stop):
        start, cases, total = starts[token], starts[token + 1] - starts[token], 0.0
        own = shifted(rows, start * tables)
        for case in range(cases):
            at, out, prior, part = case * tables, shifted(shares, case * width), priors[start + case], 0.0
            left, right = shifted(weights, own[at] * width), shifted(weights, own[at + 1] * width)
            for k in range(width):
                out[k] = value = prior * left[k] * right[k]
                part += value
            for table in range(2, tables):
                right, part = shifted(weights, own[at + table] * width), 0.0
                for k in range(width):
                    out[k] = value = out[k] * right[k]
                    part += value
            total += part
        if not total > _SMALLEST:
            result += repeats[token] * _in_logs(cases, width, tables, own, shifted(offsets, start), logs, shares)
            total = 0.0
            for at in range(cases * width):
                total += shares[at]
        result += repeats[token] * math.log(total)
        scale = repeats[token] / total
        for case in range(cases):
            out = shifted(shares, case * width)
            for table in range(tables):
                row = shifted(counts, own[case * tables + table] * width)
                for k in range(width):
                    row[k] += scale * out[k]
    return result
