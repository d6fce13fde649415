"""The random variates that kernels draw."""

from __future__ import annotations

import math

import numpy as np
import pytest
from scipy import special, stats

from ppl.native import random
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Words

UNIFORM, NORMAL, NORMAL_TAIL, LOG_GAMMA, BELOW, PICK = range(6)


@Kernel
def fill(rng: Words, how: int, argument: float, logs: Doubles, count: int, out: Doubles) -> float:
    top = random.accumulate(logs, int(argument)) if how == PICK else 0.0
    for i in range(count):
        if how == UNIFORM:
            out[i] = random.uniform(rng)
        elif how == LOG_GAMMA:
            out[i] = random.log_gamma(rng, argument)
        elif how == BELOW:
            out[i] = random.below(rng, int(argument))
        elif how == PICK:
            out[i] = random.pick(rng, logs, int(argument))
        else:
            out[i] = random.normal(rng)
            while how == NORMAL_TAIL and abs(out[i]) < argument:
                out[i] = random.normal(rng)
    return top


def generator():
    return np.random.SeedSequence(7).generate_state(4, np.uint64)


def drawn(how, count, argument=0.0, logs=(0.0,), rng=None):
    out = np.empty(count)
    fill(generator() if rng is None else rng, how, argument, np.array(logs), count, out)
    return out


def xoshiro256_plus_plus(state):
    def rotated(word, by):
        return (word << by | word >> 64 - by) % 2**64

    while True:
        result = (rotated((state[0] + state[3]) % 2**64, 23) + state[0]) % 2**64
        shifted = (state[1] << 17) % 2**64
        for target, source in [(2, 0), (3, 1), (1, 2), (0, 3)]:
            state[target] ^= state[source]
        state[2] ^= shifted
        state[3] = rotated(state[3], 45)
        yield result


def test_the_generator_is_xoshiro256_plus_plus():
    rng, state = generator(), generator().tolist()
    expected = [(word >> 11 | 1) / 2**53 for _, word in zip(range(1000), xoshiro256_plus_plus(state))]
    assert drawn(UNIFORM, 1000, rng=rng).tolist() == expected
    assert rng.tolist() == state


def assert_uniform(levels):
    assert stats.kstest(levels[:100_000], "uniform").pvalue > 1e-3
    assert stats.chisquare(np.histogram(levels, 1000, (0, 1))[0]).pvalue > 1e-3


def test_normal():
    draws = drawn(NORMAL, 4_000_000)
    assert_uniform(special.ndtr(draws))
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.002
    expected = draws.size * 2 * special.ndtr(-3.7)
    assert abs(np.sum(np.abs(draws) > 3.7) - expected) < 4 * math.sqrt(expected)


def test_normal_tails():
    draws = drawn(NORMAL_TAIL, 20_000, 3.4)
    assert_uniform(special.ndtr(-np.abs(draws)) / special.ndtr(-3.4))
    assert np.mean(draws > 0) == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize("shape", [1e-3, 0.1, 0.999, 1, 2.5, 100, 1e8])
def test_log_gamma(shape):
    draws = drawn(LOG_GAMMA, 200_000, shape)
    # Where the draw itself underflows, its distribution function is a power.
    power = np.exp(shape * np.minimum(draws, 0) - special.gammaln(shape + 1))
    assert_uniform(np.where(draws < -600, power, special.gammainc(shape, np.exp(draws))))


@pytest.mark.parametrize("shape", [0.0, -2.0, math.nan])
def test_log_gamma_returns_for_an_impossible_shape(shape):
    assert np.isnan(drawn(LOG_GAMMA, 3, shape)).all()


def test_below():
    counts = np.bincount(drawn(BELOW, 70_000, 7).astype(int))
    assert counts.size == 7 and stats.chisquare(counts).pvalue > 1e-3


def test_pick_passes_over_impossible_and_undefined_weights():
    logs = [-np.inf, -1000.0, np.nan, -1000 + math.log(3), -np.inf]
    counts = np.bincount(drawn(PICK, 40_000, len(logs), logs).astype(int), minlength=5)
    assert counts[[0, 2, 4]].sum() == 0 and stats.chisquare(counts[[1, 3]], [10_000, 30_000]).pvalue > 1e-3
