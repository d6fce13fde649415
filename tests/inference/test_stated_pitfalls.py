"""Small inputs with known answers, under the methods that their other tests leave out."""

import math

import numpy as np
import pytest

import ppl

SAMPLED = {"seed": 0, "draws": 2000}
CHAIN = """
domain K = 2; data start[K]: simplex; param A[K, K]: simplex; param mu[K]
plate t in T { node z[t] ~ Categorical(if first(t) then start else A[z[t - 1]]); node y[t] ~ Normal(mu[z[t]], 1) }
"""
SERIES = {"start": [0.9, 0.1], "y": [5.0, 5.3, 0.2, -0.4, 4.1, 0.3, 0.1, 5.5, 2.4]}


@pytest.mark.parametrize("method", ["auto", "gibbs", "nuts"])
def test_a_domain_is_not_guessed_from_one_batch(method):
    model = ppl.parse("domain D = {a, b, c}; node p[D] ~ Dirichlet(1); node x[n] ~ Categorical(p)")
    found = model.infer({"x": list("aab")}, method=method, **SAMPLED)["p"]
    assert found.mean == pytest.approx([1 / 2, 1 / 3, 1 / 6], abs=0.02)
    with pytest.raises(ppl.DataError, match=r"`x\[2\]` is .?d"):
        model.infer({"x": list("aad")}, method=method)


@pytest.mark.parametrize("step", [1, -1])
def test_a_conjugate_update_is_exact_in_either_row_order(step):
    model = ppl.parse("node b ~ Normal(0, 1); data x[n]; node y[n] ~ Normal(x * b, 1)")
    found = model.infer({"x": [1, 3][::step], "y": [1, 6][::step]})["b"]
    assert (found.mean, found.sd**2) == pytest.approx((19 / 11, 1 / 11))


@pytest.mark.parametrize("method", ["forward-backward", "belief-propagation", "gibbs", "mh"])
def test_unlikely_evidence_does_not_underflow(method):
    model = ppl.parse(
        "node H ~ Bernoulli(0.3); node u[200] ~ Bernoulli(if H then 0.02 else 0.01)\n"
        "node v[200] ~ Bernoulli(if H then 0.01 else 0.02)"
    )
    is_sampler = method in ("gibbs", "mh")
    posterior = model.infer({"u": [1] * 200, "v": [1] * 200}, method=method, **SAMPLED if is_sampler else {})
    assert posterior["H"].mean == pytest.approx(0.3, abs=0.03 if is_sampler else 1e-9)
    if not is_sampler:
        assert posterior.log_evidence == pytest.approx(-1703.4386, abs=1e-4)


@pytest.mark.parametrize(
    "method",
    [
        "forward-backward",
        "belief-propagation",
        "gibbs",
        "mh",
        "likelihood-weighting",
        pytest.param("rejection", marks=pytest.mark.slow),
    ],
)
def test_impossible_evidence_is_not_pruned_away(method):
    model = ppl.parse(
        "node A ~ Bernoulli(0.3); node B ~ Bernoulli(if A then 1 else 0); node C ~ Bernoulli(if A then 0.6 else 0.2)"
    )
    with pytest.raises(ppl.ImpossibleEvidence, match="`A = false` and `B = true`"):
        model.infer({"A": 0, "B": 1}, targets=["C"], method=method)


def test_a_line_of_forty_is_a_chain():
    model = ppl.parse("plate t in 40 { node x[t] ~ Bernoulli(if first(t) then 1 else if x[t - 1] then 0.9 else 0.1) }")
    assert model.infer(method="forward-backward")["x[39]"].mean == pytest.approx(0.500083, abs=1e-6)


def test_small_shapes_leave_the_log_joint_finite_under_nuts():
    model = ppl.parse(
        "node g ~ Gamma(0.001, 1); node k ~ Poisson(g); node p[3] ~ Dirichlet(0.001); node z ~ Categorical(p)"
    )
    for data in (None, {"k": 0, "z": 1}):
        assert np.isfinite(model.infer(data, method="nuts", seed=0, draws=50, warmup=100).log_joint()).all()


def test_a_fixed_start_is_unchanged_by_fitting():
    fit = ppl.parse(CHAIN).fit(SERIES, seed=0)
    assert fit.converged and list(fit.params) == ["A", "mu"]
    hidden = fit.model.infer(SERIES | {"y": [math.nan]}, targets="z")["z[0]"]
    assert hidden.probs == pytest.approx([0.9, 0.1])


def test_two_iterations_are_not_convergence():
    fit = ppl.parse(CHAIN).fit(SERIES, seed=0, max_iter=2)
    assert not fit.converged and fit.iterations == 2
