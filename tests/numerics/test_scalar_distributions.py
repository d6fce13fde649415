"""Every scalar distribution against SciPy, through the public interface."""

import numpy as np
import pytest
from scalar_cases import CASES
from scipy import stats

import ppl

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.text)


def evaluated(expression, xs):
    """`expression` at each value of `x[i]`."""
    model = ppl.parse(f"data x[N]\nnode u ~ Uniform(0, 1)\nplate i in N {{ let y[i] = {expression} + (u > 2) }}")
    return model.simulate({"x": list(xs)}, seed=0)["y"][0]


def grid(case):
    """Points inside the support, at its ends and beyond them."""
    ends = [end for end in case.reference.support() if np.isfinite(end)]
    inside = case.quantiles(1e-9, 0.01, 0.2, 0.5, 0.8, 0.99, 1 - 1e-6)
    return np.unique([*inside, *(end + step for end in ends for step in (-1, 0, 1))]).astype(float)


def assert_fits(draws, cdf, is_discrete):
    """By a randomised probability transform, which is uniform for atoms too."""
    draws = draws.astype(float)
    upper = cdf(draws)
    lower = cdf(draws - 1) if is_discrete else upper
    assert stats.kstest(np.random.default_rng(0).uniform(lower, upper), "uniform").pvalue > 1e-4


def restricted(case, lower, upper):
    """The mass between two bounds, and the distribution function given it."""
    below = case.reference.cdf(lower - case.is_discrete)
    mass = case.reference.cdf(upper) - below
    return mass, lambda x: np.clip((case.reference.cdf(x) - below) / mass, 0, 1)


@every_case
def test_density_and_cdf(case):
    xs = grid(case)
    np.testing.assert_allclose(evaluated(f"density({case.text}, x[i])", xs), np.exp(case.log_density(xs)), rtol=1e-10)
    xs = np.concatenate([xs, xs + 0.5])
    np.testing.assert_allclose(evaluated(f"cdf({case.text}, x[i])", xs), case.reference.cdf(xs), rtol=1e-9)


@every_case
def test_log_joint(case):
    model = ppl.parse(f"node x ~ {case.text}")
    for x in case.quantiles(1e-9, 0.5, 1 - 1e-9):
        assert model.log_joint({"x": x}) == pytest.approx(case.log_density(x), rel=1e-10)


@every_case
def test_simulate(case):
    draws = ppl.parse(f"node x ~ {case.text}").simulate(n=5000, seed=1)["x"]
    assert_fits(draws, case.reference.cdf, case.is_discrete)


@every_case
@pytest.mark.parametrize("levels", [(0.2, 0.85), (0.9, None), (None, 0.04)])
def test_truncated(case, levels):
    lower, upper = (case.quantiles(level)[0] if level else end for level, end in zip(levels, (-np.inf, np.inf)))
    bounds = ", ".join(f"{name}={end}" for name, end in [("lower", lower), ("upper", upper)] if np.isfinite(end))
    law, xs = f"Truncated({case.text}, {bounds})", grid(case)
    mass, cdf = restricted(case, lower, upper)
    expected = np.where((lower <= xs) & (xs <= upper), np.exp(case.log_density(xs)) / mass, 0)
    np.testing.assert_allclose(evaluated(f"density({law}, x[i])", xs), expected, rtol=1e-9)
    np.testing.assert_allclose(evaluated(f"cdf({law}, x[i])", xs), cdf(xs), atol=1e-9)
    assert_fits(ppl.parse(f"node x ~ {law}").simulate(n=600, seed=2)["x"], cdf, case.is_discrete)


@every_case
def test_censored_at_bounds(case):
    lower, middle, upper = case.quantiles(0.2, 0.5, 0.9)
    law, xs = (
        f"Censored({case.text}, lower={lower}, upper={upper})",
        np.array([lower - 1, lower, middle, upper, upper + 1]),
    )
    atoms = case.reference.cdf(lower), case.reference.sf(upper - case.is_discrete)
    expected = np.select([xs == lower, xs == upper, xs == middle], [*atoms, np.exp(case.log_density(middle))])
    np.testing.assert_allclose(evaluated(f"density({law}, x[i])", xs), expected, rtol=1e-9)
    draws = ppl.parse(f"node x ~ {law}").simulate(n=4000, seed=3)["x"]
    assert [np.mean(draws == lower), np.mean(draws == upper)] == pytest.approx(atoms, abs=0.03)


@every_case
def test_censored_by_flags(case):
    law = f"Censored({case.text}, left = how[i] == 0, right = how[i] == 2)"
    xs = case.quantiles(0.3, 0.5, 0.8)
    expected = case.reference.logcdf(xs[0]) + case.log_density(xs[1]) + case.reference.logsf(xs[2] - case.is_discrete)
    model = ppl.parse(f"data how[N]\nplate i in N {{ node x[i] ~ {law} }}")
    assert model.log_joint({"how": [0, 1, 2], "x": xs}) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    "case", [case for case in CASES if not case.is_discrete and "Pareto" not in case.text], ids=lambda case: case.text
)
@pytest.mark.parametrize(("kind", "upper"), [("positive", np.inf), ("unit", 1)])
def test_a_type_truncates(case, kind, upper):
    mass, cdf = restricted(case, 0, upper)
    model, x = ppl.parse(f"node x: {kind} ~ {case.text}"), 0.4
    assert model.log_joint({"x": x}) == pytest.approx(case.log_density(x) - np.log(mass), rel=1e-9, abs=1e-12)
    assert_fits(model.simulate(n=600, seed=4)["x"], cdf, is_discrete=False)


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in CASES
        if "Cauchy" not in case.text and (not case.is_discrete or np.isinf(case.reference.support()[1]))
    ],
    ids=lambda case: case.text,
)
def test_moments(case):
    model = ppl.parse(f"node x[2] ~ {case.text}")
    gap = model.infer({"x": [*case.quantiles(0.5), None]}, targets="x", method="enumerate")["x[1]"]
    assert (gap.mean, gap.sd) == pytest.approx((case.reference.mean(), case.reference.std()))
