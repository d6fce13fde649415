"""Forward-backward on probabilities. Either pass gives NaN if the work must be done again in log space.

Raising a weight to `FLOOR` can only add to the total. What it adds is the rise times the backward message, which is at
most the greatest ratio of a smoothed probability to its predicted weight. So while those ratios stay below
`_MOST_RATIO`, no later evidence has revived a state that the floor held up, and the answer is exact to rounding.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from ppl.backends.chains.kernels import blocks as b
from ppl.native import simd
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, doubles_at, helper, shifted, stack
from ppl.native.simd import Vector

# With this many lanes a kernel takes any number of states. With fewer, they fit in one vector and stay in registers.
WIDEST = 16
# The processor does not foresee rows that are read from last to first, so they are fetched this many cells ahead.
_AHEAD = 512
_RESCALE, _LOST, _MOST_RATIO = 1e20, 1e-60, 1e62


@helper
def _scale(vector: Doubles, width: int, factor: float, like: Vector) -> None:
    """A vector that is narrower than the widest is the only one."""
    for at in range(0, width, WIDEST):
        simd.store(vector, at, simd.load(vector, at, like) * factor)


@helper
def _total(vector: Doubles, width: int, like: Vector) -> float:
    sums = simd.load(vector, 0, like)
    for at in range(WIDEST, width, WIDEST):
        sums += simd.load(vector, at, like)
    return float(simd.total(sums))


@cache
def forward_kernel(lanes: int) -> Kernel[Any]:
    is_wide = lanes == WIDEST

    def forward(state: Doubles, job: Ints, part: int, work: Doubles) -> float:
        """Gives the log total, and leaves the filtered weights. With `DOUBT`, only `backward` can vouch for them."""
        k, like, is_tied = job[b.STATES], simd.zeros(work, lanes), job[b.IS_TIED]
        height, width = (job[b.HEIGHT], job[b.WIDTH]) if is_wide else (lanes, lanes)
        vectors, beliefs = shifted(work, job[b.VECTORS]), b.result(job, b.BELIEFS, work)
        now, fresh = (vectors, shifted(vectors, width)) if is_wide else (stack(lanes), stack(lanes))
        links, tables, shifts = shifted(work, job[b.LINKS]), shifted(work, job[b.FORTH]), shifted(work, job[b.SHIFTS])
        emissions, (start, stop) = shifted(work, job[b.EMISSIONS]), b.steps_of(job, part)
        log_total, size, least = 0.0, 1.0, like + 1
        own_links, own_shifts = shifted(work, job[b.OWN_LINKS]), shifted(work, job[b.OWN_SHIFTS])
        b.begin(state, job, work, True)
        b.set_first(now, width, 1.0, 0.0)
        for first in range(start, stop, b.block_of(job)):
            count = min(job[b.BLOCK], stop - first)
            b.advance(state, job, first, count, work, True)
            taken, scale = 0.0, 1.0
            for t in range(count):
                table, kind, sums = int(links[t]), int(own_links[t]), like
                taken += shifts[table] + own_shifts[kind]
                for at in range(0, width, lanes):
                    columns = shifted(tables, table * height * width + at)
                    predicted = b.times(now, columns, height, width, like) if is_tied else like + size
                    own = simd.load(emissions, kind * width + at, like)
                    if is_wide and job[b.PREDICTED]:
                        simd.store(doubles_at(job[b.PREDICTED]), (first + t) * width + at, predicted)
                    found = simd.larger(
                        predicted * own, simd.if_less(like, simd.smaller(predicted, own), b.FLOOR, like)
                    )
                    least = simd.smaller(least, simd.if_less(like, predicted, predicted, 1.0))
                    simd.store(fresh, at, found)
                    sums += found
                size = simd.total(sums)
                if not 1 / _RESCALE < size < _RESCALE:
                    if not _LOST < size < math.inf:
                        return math.nan
                    _scale(fresh, width, 1 / size, like)
                    scale, size = scale * size, 1.0
                    if not 1e-200 < scale < 1e200:
                        taken, scale = taken + math.log(scale), 1.0
                for at in range(0, width, lanes):
                    found = simd.load(fresh, at, like)
                    simd.store(now, at, found)
                    simd.store_first(beliefs, (first + t) * k + at, k - at, found)
            log_total += taken + math.log(scale)
        work[job[b.DOUBT]] = -simd.greatest(like - least) < 1 / _MOST_RATIO
        return log_total + math.log(size) if log_total < math.inf else math.nan

    return Kernel(forward, lanes, keeps_order=True)


@helper
def _finish_pairs(job: Ints, sums: Doubles, table: int, pairs: Doubles, work: Doubles) -> None:
    k, width = job[b.STATES], job[b.WIDTH]
    forth = shifted(work, job[b.FORTH] + table * job[b.HEIGHT] * width)
    for i in range(k):
        for j in range(k):
            pairs[i * k + j] = sums[i * width + j] * forth[i * width + j]


@cache
def backward_kernel(lanes: int) -> Kernel[Any]:
    is_wide = lanes == WIDEST

    def backward(state: Doubles, job: Ints, part: int, work: Doubles) -> float:
        """Turn the filtered weights into smoothed probabilities. It needs neither the emissions nor more memory."""
        k, like, is_tied = job[b.STATES], simd.zeros(work, lanes), job[b.IS_TIED]
        height, width = (job[b.HEIGHT], job[b.WIDTH]) if is_wide else (lanes, lanes)
        vectors, beliefs, cells = shifted(work, job[b.VECTORS]), b.result(job, b.BELIEFS, work), height * width
        later, earlier = (vectors, shifted(vectors, width)) if is_wide else (stack(lanes), stack(lanes))
        ratios = shifted(vectors, 2 * width) if is_wide else stack(lanes)
        links, forth, back = shifted(work, job[b.LINKS]), shifted(work, job[b.FORTH]), shifted(work, job[b.BACK])
        sums, origin, (start, stop) = shifted(work, job[b.SUMS]), shifted(vectors, 3 * width), b.steps_of(job, part)
        wants_pairs, by_step, worst = job[b.PAIRS] != 0, job[b.PAIRS_BY_STEP], like
        b.share_tables(state, job, work, True)
        b.set_first(origin, width, 1.0, 0.0)
        for cell in range(max(1, job[b.TABLES]) * cells if wants_pairs else 0):
            sums[cell] = 0.0
        for at in range(0, width if stop > start else 0, lanes):
            simd.store(later, at, simd.load_first(beliefs, (stop - 1) * k + at, k - at, like))
        for end in range(stop, start, -b.block_of(job)):
            count = min(job[b.BLOCK], end - start)
            first = end - count
            b.link(state, job, first, count, work, True)
            _scale(later, width, 1 / _total(later, width, like), like)
            for t in range(count - 1, -1, -1):
                table, step = int(links[t]), first + t
                source = shifted(beliefs, (step - 1) * k) if step > start else origin
                for at in range(0, width, lanes):
                    simd.store(earlier, at, simd.load_first(source, at, k - at, like))
                for at in range(0, width, 8):
                    simd.prefetch(beliefs, step * k - _AHEAD + at)
                # Only now, since a load that overlaps a store must wait for it.
                for at in range(0, width, lanes):
                    simd.store_first(beliefs, step * k + at, k - at, simd.load(later, at, like))
                if not is_tied:
                    for at in range(0, width, lanes):
                        simd.store(later, at, simd.load(earlier, at, like))
                    _scale(later, width, 1 / _total(later, width, like), like)
                    continue
                for at in range(0, width, lanes):
                    if is_wide and job[b.PREDICTED]:
                        predicted = simd.load(doubles_at(job[b.PREDICTED]), step * width + at, like)
                    else:
                        predicted = b.times(earlier, shifted(forth, table * cells + at), height, width, like)
                    ratio = simd.load(later, at, like) * (1 / simd.larger(predicted, 1e-307))
                    worst = simd.larger(worst, ratio)
                    simd.store(ratios, at, ratio)
                for at in range(0, width, lanes):
                    message = b.times(ratios, shifted(back, table * cells + at), height, width, like)
                    simd.store(later, at, simd.load(earlier, at, like) * message)
                if wants_pairs:
                    own = sums if by_step else shifted(sums, table * cells)
                    for i in range(height):
                        for at in range(0, width, lanes):
                            before = like if by_step else simd.load(own, i * width + at, like)
                            simd.store(own, i * width + at, before + earlier[i] * simd.load(ratios, at, like))
                    if by_step:
                        _finish_pairs(job, sums, table, b.pairs_at(job, part, step, table, work), work)
        for table in range(job[b.TABLES] if wants_pairs and not by_step else 0):
            _finish_pairs(job, shifted(sums, table * cells), table, b.pairs_at(job, part, 0, table, work), work)
        return 0.0 if simd.greatest(worst) < _MOST_RATIO else math.nan

    return Kernel(backward, lanes, keeps_order=True)
