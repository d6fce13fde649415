"""An exact Gibbs sweep whose cost follows the number of topics that each word has.

A weight is ratio * count + ratio * prior. The first part is summed over the word's list, and the sum of the ratios in
the second is kept up to date. So the prior of a word must be the same in every topic.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ppl.backends.mcmc.collapsed.kernels import record as r
from ppl.backends.mcmc.collapsed.kernels.record import AHEAD, LANES, record_of, tokens_in, widened
from ppl.backends.mcmc.kernels.frame import RNG, STATE
from ppl.native.kernel import Kernel
from ppl.native.pointers import Ints, doubles_at, floats_at, helper, int32s_at, ints_at, shifted, shorts_at, words_at
from ppl.native.random import uniform
from ppl.native.simd import first_above, first_at_least, lane, load, prefetch, running_sums, store, zeros


@helper
def _by_ratio(ratios: Any, partial: Any, width: int, share: float) -> int:
    """The topic that lies this `share` of the way through the sum of the ratios. Rounding may put it past the end."""
    lanes = like = zeros(ratios, LANES)
    for block in range(0, width, LANES):
        lanes += load(ratios, block, like)
        store(partial, block, lanes)
    sums = running_sums(lanes)
    level = share * lane(sums, LANES - 1)
    new = chosen = first_above(sums, level) & 15
    rest = level - (lane(sums, chosen) - lane(lanes, chosen))
    for topic in range(chosen, width, LANES):
        new += LANES * (partial[topic] <= rest)
    return new


@helper
def _place_of(topics: Any, topic: int, length: int, like: Any) -> int:
    """`length`, if the list does not have it."""
    for at in range(0, length, LANES):
        gaps = load(topics, at, like) - topic
        found = first_at_least(like - gaps * gaps, 0.0)
        if found < LANES:
            return min(at + found, length)
    return length


@cache
def sparse_sweep(real: Any) -> Kernel[Any]:
    reals_at = floats_at if real is np.float32 else doubles_at

    def sweep_sparse(spec: Ints, chain: Ints, first: int, last: int) -> float:
        record, rng = record_of(spec, chain), words_at(chain[RNG])
        left, right, width = shifted(record, r.DOCUMENT_TABLE), shifted(record, r.WORD_TABLE), record[r.WIDTH]
        word_of, topic_of, starts = tokens_in(record)
        places, lengths = ints_at(record[r.LIST_STARTS]), int32s_at(record[r.LIST_LENGTHS])
        all_topics, all_counts = shorts_at(record[r.LIST_TOPICS]), reals_at(right[r.COUNTS])
        totals, mass, ratios = reals_at(right[r.TOTALS]), reals_at(right[r.MASS]), reals_at(record[r.SPARE])
        etas, eta_step = shifted(doubles_at(chain[STATE]), right[r.STATE_PRIOR]), right[r.STATE_COLUMN_STEP]
        a, like, partial = real(left[r.IS_COLLAPSED]), zeros(ratios, LANES), shifted(ratios, width)
        for run in range(record[r.RUNS] if first < last else 0):
            row = ints_at(record[r.RUN_DOCUMENTS])[run]
            document = shifted(reals_at(left[r.COUNTS]), row * width)
            alpha = shifted(reals_at(left[r.PRIOR]), row * left[r.PRIOR_STEP])
            for block in range(0, width, LANES):
                share = load(document, block, like) * a + load(alpha, block, like)
                store(ratios, block, share / (load(totals, block, like) + load(mass, block, like)))
            ratio_sum = 0.0
            for topic in range(width):
                ratio_sum += ratios[topic]
            for token in range(starts[run], starts[run + 1]):
                old, word, coming = widened(topic_of[token]), word_of[token], places[word_of[token + AHEAD]]
                prefetch(all_topics, coming)
                prefetch(all_counts, coming)
                prefetch(all_counts, coming + LANES)
                prefetch(all_counts, coming + 2 * LANES)
                prefetch(all_topics, coming + 2 * LANES)
                prefetch(places, word_of[token + 2 * AHEAD])
                prefetch(lengths, word_of[token + 2 * AHEAD])
                topics, counts, length = (
                    shifted(all_topics, places[word]),
                    shifted(all_counts, places[word]),
                    widened(lengths[word]),
                )
                own, ratio = _place_of(topics, old, length, like), ratios[old]
                lowered = ratios[old] = ((document[old] - real(1)) * a + alpha[old]) / (
                    totals[old] - real(1) + mass[old]
                )
                others = counts[own] - real(1)
                counts[own] = 0
                # Lists are padded with zeros to whole fours.
                listed, at = real(0), 0
                while at < length:
                    pair = ratios[topics[at]] * counts[at] + ratios[topics[at + 1]] * counts[at + 1]
                    listed += pair + (ratios[topics[at + 2]] * counts[at + 2] + ratios[topics[at + 3]] * counts[at + 3])
                    partial[at >> 2] = listed
                    at += 4
                unlisted = etas[word * eta_step] * (ratio_sum - ratio + lowered)
                # Many tokens keep their topic, so that is tried first, and needs no search.
                kept = lowered * others
                level, place, new = uniform(rng) * (kept + listed + unlisted) - kept, own, old
                if level < 0:
                    ratios[old], counts[own] = ratio, others + real(1)
                    continue
                if level < listed:
                    at = 0
                    while partial[at >> 2] <= level:
                        at += 4
                    rest = real(level) - (partial[(at >> 2) - 1] if at else real(0))
                    one = ratios[topics[at]] * counts[at]
                    two = one + ratios[topics[at + 1]] * counts[at + 1]
                    three = two + ratios[topics[at + 2]] * counts[at + 2]
                    at += (one <= rest) + (two <= rest) + (three <= rest)
                    place = at if counts[at] > 0 else own
                    new, counts[own] = widened(topics[place]), others
                else:
                    counts[own] = others
                    new = _by_ratio(ratios, partial, width, (level - listed) / unlisted)
                    new = new if new < width and alpha[new] > 0 else old
                    place = _place_of(topics, new, length, like)
                    if place == length and counts[own] == 0:
                        place = own
                    topics[place], length = new, length + (place == length)
                counts[place] += real(1)
                if new == old:
                    ratios[old] = ratio
                    continue
                document[old], totals[old] = document[old] - real(1), totals[old] - real(1)
                document[new], totals[new] = document[new] + real(1), totals[new] + real(1)
                raised = (document[new] * a + alpha[new]) / (totals[new] + mass[new])
                ratio_sum += (np.float64(lowered) - ratio) + (np.float64(raised) - ratios[new])
                ratios[new], topic_of[token] = raised, new
                if counts[own] == 0:
                    length -= 1
                    topics[own], counts[own] = topics[length], counts[length]
                    counts[length] = 0
                lengths[word] = length
        return 0.0

    return Kernel(sweep_sparse, real.__name__, keeps_order=True)
