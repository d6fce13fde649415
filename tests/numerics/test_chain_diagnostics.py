"""R-hat, effective sample sizes and Monte Carlo error against ArviZ, and the verdict drawn from them."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ppl.results import diagnostics
from ppl.results.diagnostics import RunningSummary, diagnose
from ppl.results.verdict import worst_element


def autoregressive(rng, shape, correlation):
    noise = rng.normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise)


def after_an_outlier(rng, shape):
    draws = rng.normal(size=shape)
    draws[0, 0] = 1e30
    return draws


def with_one_stuck(rng, shape):
    draws = rng.normal(size=shape)
    draws[0, 3:] = 0.01
    return draws


KINDS = {
    "independent": lambda rng, shape: rng.normal(size=shape),
    "correlated": lambda rng, shape: autoregressive(rng, shape, 0.8),
    "very slow": lambda rng, shape: autoregressive(rng, shape, 0.999),
    "antithetic": lambda rng, shape: autoregressive(rng, shape, -0.8),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "counts": lambda rng, shape: rng.poisson(2, shape).astype(float),
    "rare flags": lambda rng, shape: (autoregressive(rng, shape, 0.5) > 1.8).astype(float),
    "repeats": lambda rng, shape: rng.normal(size=shape).repeat(5, axis=1)[:, : shape[1]],
    "far from zero": lambda rng, shape: 1e9 + 1e-3 * rng.normal(size=shape),
    "many magnitudes": lambda rng, shape: np.exp(-rng.exponential(100, shape)),
    "after an outlier": after_an_outlier,
    "one stuck": with_one_stuck,
    "apart": lambda rng, shape: rng.normal(size=shape) + np.arange(shape[0])[:, None],
    "unequal spreads": lambda rng, shape: rng.normal(size=shape) * (1 + np.arange(shape[0])[:, None]),
}


@pytest.mark.parametrize("shape", [(4, 1000), (2, 501), (1, 600), (3, 40)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_against_arviz(kind, shape):
    az = pytest.importorskip("arviz")
    draws = KINDS[kind](np.random.default_rng(0), shape)
    found = diagnose(draws[None])
    # Exact, and it spares ArviZ's own sums the cancellation.
    centred = draws - 1e9 * (kind == "far from zero")
    assert found.mean[0] == pytest.approx(draws.mean(), rel=1e-10)
    assert found.sd[0] == pytest.approx(centred.std(ddof=1), rel=1e-9)
    assert found.ess_bulk[0] == pytest.approx(az.ess(centred, method="bulk"), rel=1e-6)
    assert found.mcse[0] == pytest.approx(az.mcse(centred), rel=1e-6)
    # Splitting a chain of odd length leaves out its middle draw, which ArviZ counts towards the quantiles.
    split = np.delete(draws, shape[1] // 2, axis=1) if shape[1] % 2 else draws
    assert found.ess_tail[0] == pytest.approx(az.ess(split, method="tail", prob=(0.05, 0.95)), rel=1e-6)
    if shape[0] > 1:
        assert found.r_hat[0] == pytest.approx(az.rhat(draws), rel=1e-6)


def test_one_chain_is_compared_with_itself():
    draws = np.random.default_rng(0).normal(size=(2, 1, 1000))
    draws[1, :, 500:] += 2
    steady, drifting = diagnose(draws).r_hat
    assert steady < 1.01 and drifting > 1.3


def test_quantities_do_not_affect_each_other():
    rng = np.random.default_rng(0)
    draws = np.array([make(rng, (4, 1000)) for make in KINDS.values()] * 2)
    draws[3, 1, 7], draws[5, 2, 9], draws[8, 0, :2] = np.nan, np.inf, [1.7e308, -1.7e308]
    together = np.array(diagnose(draws))
    alone = np.hstack([np.array(diagnose(one[None])) for one in draws])
    np.testing.assert_allclose(np.delete(together, 8, axis=1), np.delete(alone, 8, axis=1), rtol=1e-9)
    assert np.isnan(together[3:, [3, 5]]).all() and np.isfinite(together[3, 8])


@pytest.mark.parametrize("length", [1000, 1001, 5])
def test_a_constant_has_no_spread(length):
    found = diagnose(np.full((1, 4, length), 0.1))
    assert (found.mean[0], found.sd[0]) == (0.1, 0) and np.isnan(found.r_hat[0])


def test_draws_that_the_tags_cannot_order_go_to_the_exact_sort(monkeypatch):
    """Putting them right by insertion would take quadratic time."""
    exactly_sorted, rng = [], np.random.default_rng(0)
    monkeypatch.setattr(diagnostics._Workspace, "_diagnose_any", lambda _, row, out: exactly_sorted.append(row[0, 0]))
    diagnose(np.array([KINDS[kind](rng, (4, 1000)) for kind in ("independent", "after an outlier", "counts")]))
    assert exactly_sorted == [1e30]


def summarised(draws, values=0, batches=20):
    summary = RunningSummary(*draws.shape[:2], least=0, values=values)
    for at, batch in enumerate(np.array_split(draws, batches, axis=2)):
        for part in np.array_split(batch, 2, axis=2):
            summary.add(part)
        summary.end_batch(2 * at // batches)
    return summary


def test_running_summary():
    rng = np.random.default_rng(0)
    centred = np.array([KINDS[kind](rng, (4, 1000)) for kind in ("independent", "correlated", "apart", "counts")])
    draws = centred + 1e9
    centred, found = draws - 1e9, summarised(draws).diagnose()
    np.testing.assert_allclose(found.mean, draws.mean(axis=(1, 2)), rtol=1e-14)
    np.testing.assert_allclose(found.sd, centred.std(axis=(1, 2), ddof=1))
    np.testing.assert_allclose(found.mcse, centred.reshape(4, 80, 50).mean(axis=2).std(axis=1, ddof=1) / np.sqrt(80))
    np.testing.assert_allclose(found.ess_bulk, (found.sd / found.mcse) ** 2)
    halves = centred.reshape(4, 8, 500)
    ratio = halves.mean(axis=2).var(axis=1, ddof=1) / halves.var(axis=2, ddof=1).mean(axis=1)
    np.testing.assert_allclose(found.r_hat, np.sqrt(ratio + 499 / 500))


def test_running_tallies_count_only_their_own_values():
    draws = np.random.default_rng(0).integers(-1, 4, (2, 3, 200))
    assert summarised(draws, values=3).tallies.tolist() == [[np.sum(row == k) for k in range(3)] for row in draws]


def fault(draws, running=False, must_move=True):
    found = summarised(draws).diagnose() if running else diagnose(draws)
    worst = worst_element(found, must_move, len(draws), draws.shape[1], is_sampled=True)
    return worst and worst[:2]


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize(
    ("quantities", "runs"),
    [(1, 400), (30, 100), (3000, 1)]
    + [pytest.param(*case, marks=pytest.mark.slow) for case in [(1, 5000), (100, 500), (10_000, 10)]],
)
def test_false_alarms_are_rare(quantities, runs, running):
    rng = np.random.default_rng(0)
    alarms = sum(bool(fault(autoregressive(rng, (quantities, 4, 1000), 0.5), running)) for _ in range(runs))
    assert alarms <= runs // 100


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (KINDS["apart"], "apart"),
        (lambda rng, shape: rng.normal(size=shape) + np.array([[0], [0], [0], [0.6]]), "slow"),
        (lambda rng, shape: autoregressive(rng, shape, 0.95), "slow"),
        (lambda rng, shape: np.full(shape, 0.1), "stuck"),
        (lambda rng, shape: np.zeros(shape) + np.array([[0.1], [0.1], [0.1], [0.7]]), "apart"),
        (lambda rng, shape: np.full(shape, 1e120), "drift"),
        (lambda rng, shape: np.full(shape, np.nan), "drift"),
    ],
)
@pytest.mark.parametrize("length", [1000, 1001])
def test_one_bad_quantity_among_many_is_named(make, kind, running, length):
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(50, 4, length))
    draws[17] = make(rng, (4, length))
    assert fault(draws, running) == (17, kind)


@pytest.mark.parametrize("kind", ["one stuck", "unequal spreads"])
def test_chains_that_differ_only_in_spread_are_caught(kind):
    assert fault(KINDS[kind](np.random.default_rng(0), (4, 1000))[None]) is not None


def test_a_quantity_that_need_not_move_passes():
    assert fault(np.ones((1, 4, 1000)), must_move=False) is None
