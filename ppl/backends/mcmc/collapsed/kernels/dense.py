"""Exact Gibbs sweeps that weigh every topic of a token, in vectors.

Each token would have to wait for the one before it. So the weights are summed as if that one had no topic yet, and
only then mended in the one place that its topic changes.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ppl.backends.mcmc.collapsed.kernels import record as r
from ppl.backends.mcmc.collapsed.kernels.record import (
    AHEAD,
    LANES,
    counts_in_state,
    judged,
    record_of,
    rough_uniform,
    tokens_in,
    widened,
)
from ppl.backends.mcmc.kernels.frame import DENSITY, FAULT, RNG, generated
from ppl.native.kernel import Kernel
from ppl.native.pointers import (
    Ints,
    doubles_at,
    floats_at,
    helper,
    ints_at,
    shifted,
    stack,
    words_at,
)
from ppl.native.simd import Vector, first_above, lane, load, prefetch, running_sums, store, zeros

MOST_IN_REGISTERS = 2 * LANES


@cache
def narrow_sweep(width: int, real: Any, has_outcome: bool) -> Kernel[Any]:
    """For so few topics that a document's counts stay in registers."""
    reals_at = floats_at if real is np.float32 else doubles_at

    def sweep_narrow(spec: Ints, chain: Ints, first: int, last: int) -> float:
        record, rng, height = record_of(spec, chain), words_at(chain[RNG]), stack(1)
        left, right = shifted(record, r.DOCUMENT_TABLE), shifted(record, r.WORD_TABLE)
        word_of, topic_of, starts = tokens_in(record)
        one_hot, from_here, gains = (
            reals_at(record[r.ONE_HOT]),
            reals_at(record[r.FROM_HERE]),
            reals_at(record[r.SPARE]),
        )
        words, etas, eta_step = reals_at(right[r.COUNTS]), reals_at(right[r.PRIOR]), right[r.PRIOR_STEP]
        a, b, like = real(left[r.IS_COLLAPSED]), real(right[r.IS_COLLAPSED]), zeros(words, width)
        for run in range(record[r.RUNS] if first < last else 0):
            row, group = ints_at(record[r.RUN_DOCUMENTS])[run], ints_at(record[r.RUN_GROUPS])[run] * width
            alphas = shifted(reals_at(left[r.PRIOR]), row * left[r.PRIOR_STEP])
            document, alpha = load(reals_at(left[r.COUNTS]), row * width, like), load(alphas, 0, like)
            totals, mass = load(reals_at(right[r.TOTALS]), group, like), load(reals_at(right[r.MASS]), group, like)
            waiting, waiting_at = width, 0
            if has_outcome:
                height[0] = generated(spec[DENSITY], chain, row)
            for token in range(starts[run], starts[run + 1]):
                old, word = widened(topic_of[token]), widened(word_of[token])
                at, eta = word * width, shifted(etas, word * eta_step)
                for line in range(0, width, LANES):
                    prefetch(words, word_of[token + AHEAD] * width + line)
                gone = load(one_hot, old * width, like)
                document, totals, counts = document - gone, totals - gone, load(words, at, like) - gone
                share, fit, whole = document * a + alpha, counts * b + load(eta, 0, like), totals * b + mass
                weights = share * fit / whole
                store(gains, 0, (share + a) * (fit + b * real(at == waiting_at)) / (whole + b) - weights)
                sums, gain = running_sums(weights), gains[waiting]
                level = rough_uniform(rng) * (lane(sums, width - 1) + gain)
                new = first_above(sums + load(from_here, waiting * width, like) * gain, level)
                if new == width or eta[new] == 0 or alphas[new] == 0:
                    # By rounding; or else no topic is possible.
                    new, chain[FAULT] = old, chain[FAULT] if level > 0 else -1 - token
                if has_outcome and new != old:
                    new = judged(spec[DENSITY], chain, counts_in_state(record, chain, row), row, old, new, height)
                came = load(one_hot, waiting * width, like)
                document, totals = document + came, totals + came
                store(words, at, counts)
                store(words, waiting_at, load(words, waiting_at, like) + came)
                topic_of[token], waiting, waiting_at = new, new, at
            came = load(one_hot, waiting * width, like)
            store(words, waiting_at, load(words, waiting_at, like) + came)
            store(reals_at(left[r.COUNTS]), row * width, document + came)
            store(reals_at(right[r.TOTALS]), group, totals + came)
        return 0.0

    return Kernel(sweep_narrow, (width, real.__name__, has_outcome), keeps_order=True)


@cache
def wide_sweep(width: int, real: Any, has_outcome: bool) -> Kernel[Any]:
    """Each lane sums its own topics, so a draw finds first a lane and then a block."""
    reals_at = floats_at if real is np.float32 else doubles_at

    def sweep_wide(spec: Ints, chain: Ints, first: int, last: int) -> float:
        record, rng, height = record_of(spec, chain), words_at(chain[RNG]), stack(1)
        left, right = shifted(record, r.DOCUMENT_TABLE), shifted(record, r.WORD_TABLE)
        word_of, topic_of, starts = tokens_in(record)
        one_hot, from_here, ratios = (
            reals_at(record[r.ONE_HOT]),
            reals_at(record[r.FROM_HERE]),
            reals_at(record[r.SPARE]),
        )
        partial, before = shifted(ratios, width), shifted(ratios, 2 * width)
        words, etas, eta_step = reals_at(right[r.COUNTS]), reals_at(right[r.PRIOR]), right[r.PRIOR_STEP]
        a, b, like = real(left[r.IS_COLLAPSED]), real(right[r.IS_COLLAPSED]), zeros(words, LANES)
        for run in range(record[r.RUNS] if first < last else 0):
            row, group = ints_at(record[r.RUN_DOCUMENTS])[run], ints_at(record[r.RUN_GROUPS])[run] * width
            document = shifted(reals_at(left[r.COUNTS]), row * width)
            alpha = shifted(reals_at(left[r.PRIOR]), row * left[r.PRIOR_STEP])
            totals, mass = shifted(reals_at(right[r.TOTALS]), group), shifted(reals_at(right[r.MASS]), group)
            tables = document, alpha, totals, mass, ratios
            for block in range(0, width, LANES):
                _move(tables, a, b, block, like)
            waiting, waiting_in, came = 0, words, like
            if has_outcome:
                height[0] = generated(spec[DENSITY], chain, row)
            for token in range(starts[run], starts[run + 1]):
                old, word = widened(topic_of[token]), widened(word_of[token])
                counts, eta = shifted(words, word * width), shifted(etas, word * eta_step)
                coming, gone = word_of[token + AHEAD] * width, like - load(one_hot, (old & 15) * LANES, like)
                _move(tables, a, b, old & -LANES, gone)
                store(counts, old & -LANES, load(counts, old & -LANES, like) + gone)
                lanes = like
                for block in range(0, width, LANES):
                    prefetch(words, coming + block)
                    lanes += load(ratios, block, like) * (load(counts, block, like) * b + load(eta, block, like))
                    store(partial, block, lanes)
                gain = real(0)
                if token > starts[run]:
                    fit, is_same = counts[waiting] * b + eta[waiting], real(word_of[token - 1] == word)
                    ratio = (document[waiting] * a + alpha[waiting] + a) / (totals[waiting] * b + mass[waiting] + b)
                    gain = ratio * (fit + b * is_same) - ratios[waiting] * fit
                sums = running_sums(lanes)
                level = rough_uniform(rng) * (lane(sums, LANES - 1) + gain)
                sums += load(from_here, (waiting & 15) * LANES, like) * gain
                store(before, LANES, sums)
                new = chosen = first_above(sums, level) & 15
                rest = level - before[LANES - 1 + chosen]
                own_gain = gain * real(chosen == waiting & 15)
                for block in range(0, width, LANES):
                    topic = block + chosen
                    new += LANES * (partial[topic] <= (rest - own_gain if topic >= waiting else rest))
                if new >= width or eta[new] == 0 or alpha[new] == 0:
                    # By rounding; or else no topic is possible.
                    new, chain[FAULT] = old, chain[FAULT] if level > 0 else -1 - token
                if has_outcome and new != old:
                    new = judged(spec[DENSITY], chain, counts_in_state(record, chain, row), row, old, new, height)
                _move(tables, a, b, waiting & -LANES, came)
                store(waiting_in, waiting & -LANES, load(waiting_in, waiting & -LANES, like) + came)
                topic_of[token], waiting, waiting_in, came = new, new, counts, load(one_hot, (new & 15) * LANES, like)
            _move(tables, a, b, waiting & -LANES, came)
            store(waiting_in, waiting & -LANES, load(waiting_in, waiting & -LANES, like) + came)
        return 0.0

    return Kernel(sweep_wide, (width, real.__name__, has_outcome), keeps_order=True)


@helper
def _move(tables: Any, a: float, b: float, block: int, change: Vector) -> None:
    """Whole vectors are stored, since a vector cannot be read straight back from a store of one number."""
    document, alpha, totals, mass, ratios = tables
    counts, sums = load(document, block, change) + change, load(totals, block, change) + change
    store(document, block, counts)
    store(totals, block, sums)
    store(ratios, block, (counts * a + load(alpha, block, change)) / (sums * b + load(mass, block, change)))
