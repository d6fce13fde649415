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
from ppl.backends.chains.kernels import products
from ppl.backends.chains.kernels.products import WIDEST, Shape
from ppl.native import simd
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, doubles_at, helper, shifted, stack

_RESCALE, _LOST, _MOST_RATIO = 1e20, 1e-60, 1e62
# The processor does not foresee rows that are read from last to first, so they are fetched this many cells ahead.
_AHEAD = 512


@helper
def _shape(job: Ints, lanes: int) -> Shape:
    return (job[b.STREAMS], job[b.BLOCK], job[b.HEIGHT], job[b.WIDTH]) if lanes == WIDEST else (1, 0, lanes, lanes)


@helper
def _longest(cuts: Ints, streams: int) -> int:
    longest = 0
    for stream in range(streams):
        longest = max(longest, cuts[stream + 1] - cuts[stream])
    return longest


@cache
def forward_kernel(lanes: int) -> Kernel[Any]:
    is_wide = lanes == WIDEST

    def forward(state: Doubles, job: Ints, part: int, work: Doubles) -> float:
        """Gives the log total, and leaves the filtered weights. With `DOUBT`, only `backward` can vouch for them."""
        k, block, like, is_tied = job[b.STATES], b.block_of(job), simd.zeros(work, lanes), job[b.IS_TIED]
        shape = _shape(job, lanes)
        streams, width = shape[0], shape[3]
        vectors, beliefs, cuts = shifted(work, job[b.VECTORS]), b.result(job, b.BELIEFS, work), b.cuts_of(job, part)
        now, predicted = (vectors, shifted(vectors, streams * width)) if is_wide else (stack(lanes), stack(lanes))
        links, tables, shifts = shifted(work, job[b.LINKS]), shifted(work, job[b.FORTH]), shifted(work, job[b.SHIFTS])
        kinds, own_shifts = shifted(work, job[b.OWN_LINKS]), shifted(work, job[b.OWN_SHIFTS])
        emissions, longest, log_total, least = shifted(work, job[b.EMISSIONS]), _longest(cuts, streams), 0.0, like + 1
        b.begin(state, job, work, True)
        for stream in range(streams):
            b.set_first(shifted(now, stream * width), width, 1.0, 0.0)
        for done in range(0, longest, block):
            for stream in range(streams):
                left = cuts[stream + 1] - cuts[stream] - done
                if left > 0:
                    b.advance(state, job, cuts[stream] + done, min(block, left), work, stream * block, True)
            taken, factor, first = 0.0, 1.0, cuts[0] + done
            for t in range(min(block, longest - done)):
                if is_tied:
                    products.multiply(now, tables, shifted(links, t), shape, predicted, like)
                for stream in range(streams):
                    step, slot = (cuts[stream] + done if is_wide else first) + t, stream * block + t
                    if is_wide and step >= cuts[stream + 1]:
                        continue
                    row, kind, sums = shifted(now, stream * width), int(kinds[slot]), like
                    before = 0.0 if is_tied else products.total(row, width, like)
                    taken += shifts[int(links[slot])] + own_shifts[kind]
                    for at in range(0, width, lanes):
                        prior = simd.load(predicted, stream * width + at, like) if is_tied else like + before
                        own = simd.load(emissions, kind * width + at, like)
                        found = simd.larger(prior * own, simd.if_less(like, simd.smaller(prior, own), b.FLOOR, like))
                        least, sums = simd.smaller(least, simd.if_less(like, prior, prior, 1.0)), sums + found
                        simd.store(row, at, found)
                        if is_wide and job[b.PREDICTED]:
                            simd.store(doubles_at(job[b.PREDICTED]), step * width + at, prior)
                    size = simd.total(sums)
                    if not 1 / _RESCALE < size < _RESCALE:
                        if not _LOST < size < math.inf:
                            return math.nan
                        products.scale(row, width, 1 / size, like)
                        factor *= size
                        if not 1e-200 < factor < 1e200:
                            taken, factor = taken + math.log(factor), 1.0
                    for at in range(0, width, lanes):
                        simd.store_first(beliefs, step * k + at, k - at, simd.load(row, at, like))
            log_total += taken + math.log(factor)
        for stream in range(streams):
            log_total += math.log(products.total(shifted(now, stream * width), width, like))
        work[job[b.DOUBT]] = -simd.greatest(like - least) < 1 / _MOST_RATIO
        return log_total if log_total < math.inf else math.nan

    return Kernel(forward, lanes, keeps_order=True)


@helper
def _finish_pairs(job: Ints, table: int, pairs: Doubles, work: Doubles) -> None:
    """The sums of products lack only the table itself. They are cleared for their next use."""
    k, width, start = job[b.STATES], job[b.WIDTH], table * job[b.HEIGHT] * job[b.WIDTH]
    sums, forth = shifted(work, job[b.SUMS] + start), shifted(work, job[b.FORTH] + start)
    for i in range(k):
        for j in range(k):
            pairs[i * k + j], sums[i * width + j] = sums[i * width + j] * forth[i * width + j], 0.0


@cache
def backward_kernel(lanes: int) -> Kernel[Any]:
    is_wide = lanes == WIDEST

    def backward(state: Doubles, job: Ints, part: int, work: Doubles) -> float:
        """Turn the filtered weights into smoothed probabilities. It needs neither the emissions nor more memory."""
        k, block, like, is_tied = job[b.STATES], b.block_of(job), simd.zeros(work, lanes), job[b.IS_TIED]
        shape = _shape(job, lanes)
        streams, width = shape[0], shape[3]
        vectors, beliefs, cuts = shifted(work, job[b.VECTORS]), b.result(job, b.BELIEFS, work), b.cuts_of(job, part)
        cells, origin = streams * width, shifted(vectors, 3 * streams * width)
        later, earlier = (vectors, shifted(vectors, cells)) if is_wide else (stack(lanes), stack(lanes))
        ratios = shifted(vectors, 2 * cells) if is_wide else stack(lanes)
        links, forth, back = shifted(work, job[b.LINKS]), shifted(work, job[b.FORTH]), shifted(work, job[b.BACK])
        sums, longest, worst = shifted(work, job[b.SUMS]), _longest(cuts, streams), like
        wants_pairs, by_step, is_kept = job[b.PAIRS] != 0, job[b.PAIRS_BY_STEP], is_wide and job[b.PREDICTED] != 0
        b.share_tables(state, job, work, True)
        b.set_first(origin, width, 1.0, 0.0)
        for stream in range(streams):
            source = shifted(beliefs, (cuts[stream + 1] - 1) * k) if cuts[stream + 1] > cuts[stream] else origin
            for at in range(0, width, lanes):
                simd.store(later, stream * width + at, simd.load_first(source, at, k - at, like))
        for done in range(0, longest, block):
            count, ends = min(block, longest - done), (cuts[0], cuts[1] - done)
            for stream in range(streams):
                own = min(count, cuts[stream + 1] - done - cuts[stream])
                if own > 0:
                    b.link(state, job, cuts[stream + 1] - done - own, own, work, stream * block + count - own, True)
                    weights = shifted(later, stream * width)
                    products.scale(weights, width, 1 / products.total(weights, width, like), like)
            for t in range(count - 1, -1, -1):
                for stream in range(streams):
                    start, end = (cuts[stream], cuts[stream + 1] - done) if is_wide else ends
                    step, row = end - count + t, stream * width
                    source, held = shifted(beliefs, (step - 1) * k) if step > start else origin, k
                    if is_wide and step < start:
                        # A stream that has ended has no weight left.
                        held = 0
                        products.scale(shifted(later, row), width, 0.0, like)
                    for at in range(0, width, lanes):
                        simd.store(earlier, row + at, simd.load_first(source, at, held - at, like))
                        simd.prefetch(beliefs, step * k - _AHEAD + at)
                        simd.prefetch(beliefs, step * k - _AHEAD + at + lanes // 2)
                    # Only now, since a load that overlaps a store must wait for it.
                    for at in range(0, width, lanes):
                        simd.store_first(beliefs, step * k + at, held - at, simd.load(later, row + at, like))
                        if is_kept:
                            kept = doubles_at(job[b.PREDICTED])
                            simd.store(ratios, row + at, simd.load(kept, max(0, step) * width + at, like))
                if not is_tied:
                    for at in range(0, width, lanes):
                        simd.store(later, at, simd.load(earlier, at, like))
                    products.scale(later, width, 1 / products.total(later, width, like), like)
                    continue
                if not is_kept:
                    products.multiply(earlier, forth, shifted(links, t), shape, ratios, like)
                for at in range(0, cells, lanes):
                    ratio = simd.load(later, at, like) * (1 / simd.larger(simd.load(ratios, at, like), 1e-307))
                    simd.store(ratios, at, ratio)
                    worst = simd.larger(worst, ratio)
                products.multiply(ratios, back, shifted(links, t), shape, later, like)
                if wants_pairs:
                    products.add_products(earlier, ratios, shifted(links, t), shape, sums, like)
                    if by_step:
                        _finish_pairs(job, int(links[t]), b.pairs_at(job, part, ends[1] - count + t, 0, work), work)
                for at in range(0, cells, lanes):
                    simd.store(later, at, simd.load(earlier, at, like) * simd.load(later, at, like))
        for table in range(job[b.TABLES] if wants_pairs and not by_step else 0):
            _finish_pairs(job, table, b.pairs_at(job, part, 0, table, work), work)
        return 0.0 if simd.greatest(worst) < _MOST_RATIO else math.nan

    return Kernel(backward, lanes, keeps_order=True)
