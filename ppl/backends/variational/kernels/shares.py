"""Sharing tokens out among their values, without keeping any token's shares."""

from __future__ import annotations

import math

from ppl.native import simd
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Int32s, Ints, helper, shifted

# Below this a product of weights may have lost some of its terms to underflow.
_SMALLEST = 1e-200
LANES = 8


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
        shares[at] = math.exp(shares[at] - peak) if peak > -math.inf else 1.0 * (at == 0)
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
    totals: Doubles,
    shares: Doubles,
) -> float:
    """Adds each token's chances to its rows of `counts`, and notes their normaliser in `totals`.

    It gives the sum of the logs of whatever it took out of those. `width` is a multiple of `LANES`.
    A token has the cases from its place in `starts`, and a case has one of `rows` in each of at least two tables.
    `logs`, its exponential `weights`, and `counts` are (rows, width). `priors` is the exponential of `offsets`.
    """
    result, none = 0.0, simd.zeros(weights, LANES)
    for token in range(first, stop):
        start, cases, sums = starts[token], starts[token + 1] - starts[token], none
        own = shifted(rows, start * tables)
        for case in range(cases):
            at, prior = case * tables, priors[start + case]
            left, right = shifted(weights, own[at] * width), shifted(weights, own[at + 1] * width)
            for k in range(0, width, LANES):
                value = simd.load(left, k, none) * simd.load(right, k, none) * prior
                for table in range(2, tables):
                    value *= simd.load(weights, own[at + table] * width + k, none)
                simd.store(shares, case * width + k, value)
                sums += value
        total = simd.total(sums)
        if not total > _SMALLEST:
            result += repeats[token] * _in_logs(cases, width, tables, own, shifted(offsets, start), logs, shares)
            total = 0.0
            for at in range(cases * width):
                total += shares[at]
        scale, totals[token] = repeats[token] / total, total
        for case in range(cases):
            for table in range(tables):
                row = shifted(counts, own[case * tables + table] * width)
                for k in range(0, width, LANES):
                    simd.store(row, k, simd.load(row, k, none) + simd.load(shares, case * width + k, none) * scale)
    return result
