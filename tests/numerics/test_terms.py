"""The simplifier, the reference evaluator and interval bounds, on random terms."""

from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from random_terms import INTS, POSITIVES, REALS, SIZE, UNKNOWNS, Maker, points_with, random_values

from ppl.ir import terms
from ppl.ir.evaluate import Points, gather
from ppl.ir.formulas import lgamma, log
from ppl.ir.intervals import Intervals, typed_bounds
from ppl.ir.order import components, depths, find_cycle
from ppl.ir.reads import INSTANCE, reads_of, spans_of
from ppl.native.statements import UNIT

BATCHES = [*range(4), *(pytest.param(batch, marks=pytest.mark.slow) for batch in range(4, 40))]


def meanings(meaning, values):
    """NaN at a unit where some step is infinite or undefined."""
    found = np.full(SIZE, np.nan)
    for unit in range(SIZE):
        with suppress(FloatingPointError), np.errstate(all="ignore"):
            found[unit] = meaning(values, {UNIT: unit})
    return found


@pytest.mark.parametrize("batch", BATCHES)
def test_simplified_terms_keep_their_values(batch):
    compared = 0
    for seed in range(300 * batch, 300 * (batch + 1)):
        term, meaning = Maker(seed).number(3)
        values = random_values(np.random.default_rng(seed))
        expected = meanings(meaning, values)
        is_defined = ~np.isnan(expected)
        found = points_with(values).full(term)
        np.testing.assert_allclose(found[is_defined], expected[is_defined], 1e-6, 1e-9, err_msg=f"{seed}: {term}")
        compared += is_defined.sum()
    assert compared > 150 * SIZE


def test_zero_has_one_sign():
    kept = terms.const(-0.0)
    assert (1 / terms.const(0.0)).value == (1 / kept).value == np.inf


def reader(values, hidden, limits):
    def read(array, address):
        first, last = address
        at = np.nan_to_num(first, posinf=0, neginf=0).astype(np.int64)
        is_known = (first == last) & ~gather(hidden.get(array, np.zeros(SIZE, bool)), at)
        low, high = limits.get(array, (values[array].min(), values[array].max()))
        return np.where(is_known, gather(values[array], at), low), np.where(is_known, gather(values[array], at), high)

    return read


def meets_infinity(term, values):
    """Whether any real step is infinite for any index, which bounds make no promise about."""
    seen = []

    class Watching(Points):
        def value(self, term):
            result = super().value(term)
            seen.append(np.isinf(result).any() or (term.kind == "int" and np.abs(result).max() > 2**53))
            return result

        def inside(self, over, positions):
            inner = super().inside(over, positions)
            return Watching(inner.read, inner.indices, inner.shape)

    plain = points_with(values)
    Watching(plain.read, plain.indices, plain.shape)(term)
    return any(seen)


@pytest.mark.parametrize("batch", BATCHES)
def test_bounds_hold_whatever_the_unknowns_are(batch):
    informative = 0
    for seed in range(200 * batch, 200 * (batch + 1)):
        rng, maker = np.random.default_rng(seed), Maker(seed)
        term = (maker.number(3) if seed % 2 else maker.condition(2, (UNIT,)))[0]
        values, hidden = random_values(rng), {array: rng.random(SIZE) < 0.6 for array in UNKNOWNS}
        limits = {array: array.bounds for array in UNKNOWNS} | (
            {REALS: (-3, 2.5), POSITIVES: (0, 2)} if seed % 3 else {}
        )
        values |= {array: np.clip(values[array], *limits[array]) for array in UNKNOWNS}
        low, high = Intervals(reader(values, hidden, limits), points_with(values))(term)
        least, greatest = typed_bounds(term)
        informative += (np.isfinite(low) & np.isfinite(high)).any()
        for _ in range(6):
            fresh = random_values(rng)
            trial = values | {a: np.where(hidden[a], np.clip(fresh[a], *limits[a]), values[a]) for a in UNKNOWNS}
            found = points_with(trial).full(term).astype(float)
            slack = 1e-12 * np.abs(np.nan_to_num(found)) if term.kind == "real" else 0
            with np.errstate(all="ignore"):
                escapes = (found + slack < np.fmax(low, least)) | (found - slack > np.fmin(high, greatest))
            escapes |= np.isnan(low) & ~np.isnan(found)
            assert not escapes.any() or meets_infinity(term, trial), f"{seed}: {term}"
    assert informative > 80


@pytest.mark.parametrize(
    ("make", "value"),
    [
        (lambda k: terms.apply("floor", (k + 42) / 49), 1),
        (lambda k: log(k) < 100, False),
        (lambda k: lgamma(k - 7.5), -15.147),
        (lambda k: terms.apply("int", k**0.5), -(2**53)),
    ],
)
def test_bounds_include_easily_missed_values(make, value):
    low, high = typed_bounds(make(terms.load(INTS)))
    assert low <= value <= high


def test_a_product_of_unknown_signs_may_be_negative():
    over, values = terms.index("k"), random_values(np.random.default_rng(0))
    term = terms.reduce("prod", over, terms.const(2), terms.load(REALS, over))
    read = reader(values, {REALS: np.ones(SIZE, bool)}, {REALS: (-1, 1)})
    assert np.all(Intervals(read, points_with(values))(term)[0] <= -1)


def test_an_element_outside_the_spans_does_not_matter():
    unread = 0
    for seed in range(300):
        rng, term = np.random.default_rng(seed), Maker(seed).number(3)[0]
        values, hidden = random_values(rng), {array: rng.random(SIZE) < 0.5 for array in UNKNOWNS}
        bounds = reader(values, hidden, {array: array.bounds for array in UNKNOWNS})
        points = points_with(values).with_index(INSTANCE, np.arange(SIZE))
        may_read = {array: np.zeros((SIZE, SIZE), bool) for array in UNKNOWNS}
        for read in reads_of(term):
            may_read[read.array][spans_of(read, points, bounds, SIZE).pairs()] = True
        first, second = random_values(rng), random_values(rng)
        before = values | {array: np.where(hidden[array], first[array], values[array]) for array in UNKNOWNS}
        unit = seed % SIZE
        after = before | {array: np.where(may_read[array][unit], before[array], second[array]) for array in UNKNOWNS}
        results = [points_with(trial).full(term)[unit] for trial in (before, after)]
        assert np.array_equal(*results, equal_nan=True) or meets_infinity(term, before), f"{seed}: {term}"
        unread += (~may_read[REALS][unit]).sum()
    assert unread > 150 * SIZE


@pytest.mark.parametrize("seed", range(20))
def test_orders_of_random_graphs(seed):
    edges = np.random.default_rng(seed).random((9, 9)) < 0.13
    reaches = np.linalg.matrix_power(edges + np.eye(9), 9) > 0

    def parents(node):
        return np.flatnonzero(edges[node]).tolist()

    place = {node: at for at, group in enumerate(components(range(9), parents)) for node in group}
    places = np.array([place[node] for node in range(9)])
    assert np.array_equal(places[:, None] == places, reaches & reaches.T)
    assert np.all((places[:, None] >= places)[edges])
    on_cycle, cycle = (edges & reaches.T).any(axis=1), find_cycle(range(9), parents)
    assert all(edges[pair] for pair in pairwise(cycle)) if on_cycle.any() else cycle is None
    depth = depths(9, *np.nonzero(edges))
    assert np.array_equal(depth < 0, reaches[:, on_cycle].any(axis=1))
    assert all(depth[node] == 1 + max(depth[parents(node)], default=-1) for node in np.flatnonzero(depth >= 0))
