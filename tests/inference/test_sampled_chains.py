"""Hidden chains under samplers, against a grid of exact likelihoods."""

import numpy as np
import pytest
from scipy.stats import norm

import ppl
from ppl.backends.mcmc.paths.embedding import hidden_chains
from ppl.backends.modes.surface import Compiled, Surface
from ppl.questions.asking import Call, Question

TEXT = """
node gap ~ Normal(1, 1); node push ~ Normal(0, 1)
plate t in T {
  data x[t]
  node z[t] ~ if first(t) then Bernoulli(0.5) else Bernoulli(logit = (if z[t - 1] then 2 else -2) + push * SLOPE)
  node y[t] ~ Normal(gap * z[t], 1)
}"""
RNG = np.random.default_rng(3)
X = RNG.normal(size=220)
Y = np.where(np.arange(220) % 13 == 5, np.nan, RNG.normal(1.5 * (np.cumsum(RNG.random(220) < 0.12) % 2)))


def on_a_grid(slope):
    """The posterior means of both parameters, and the chance of the last state."""
    gap, push = (each.ravel() for each in np.meshgrid(np.linspace(0.3, 2.8, 41), np.linspace(-2.5, 2.5, 61)))
    logs, on = norm.logpdf(gap, 1) + norm.logpdf(push), 0.5
    for t, y in enumerate(Y):
        up, stay = (1 / (1 + np.exp(-(base + push * slope[t]))) for base in (-2, 2))
        on = on * stay + (1 - on) * up if t else on
        if not np.isnan(y):
            high, low = on * norm.pdf(y, gap), (1 - on) * norm.pdf(y)
            logs, on = logs + np.log(high + low), high / (high + low)
    weights = np.exp(logs - logs.max())
    return [np.average(each, weights=weights) for each in (gap, push, on)]


@pytest.mark.parametrize("slope", ["x[t]", "1"])
@pytest.mark.parametrize(("method", "line"), [("nuts", "summed out along the chain"), ("gibbs", "forward filtering")])
def test_posterior(method, line, slope):
    model, data = ppl.parse(TEXT.replace("SLOPE", slope)), {"x": X, "y": Y}
    assert line in str(model.explain(data, method=method))
    found = model.infer(data, ["gap", "push", "z[219]"], method=method, seed=1, draws=800, warmup=300)
    for name, expected in zip(found, on_a_grid(X if slope == "x[t]" else np.ones(220))):
        assert found[name].mean == pytest.approx(expected, abs=0.2 * found[name].sd)


@pytest.mark.parametrize("slope", ["x[t]", "1"])
def test_the_gradient_is_that_of_the_exact_likelihood(slope):
    text, data = TEXT.replace("SLOPE", slope), {"x": X, "y": np.nan_to_num(Y)}
    model, point = ppl.parse(text), np.array([1.2, 0.4])
    graph = Question(model.compilations, Call(data)).graph
    gap, push, z = (graph.program.variables[name] for name in ("gap", "push", "z"))
    found = Surface(graph, Compiled(graph, [gap, push], [], hidden_chains(graph, [z]))).at(point)

    def exact(at):
        return model.infer(data | dict(zip(("gap", "push"), at))).log_evidence

    slopes = [(exact(point + step) - exact(point - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(found.gradient, slopes, rtol=1e-6)


def test_the_mode_with_the_chain_summed_out():
    model, data = ppl.parse(TEXT.replace("SLOPE", "1")), {"x": X, "y": Y}
    best = model.map(data, ["gap", "push"])

    def exact(gap, push):
        return model.infer(data | {"gap": gap, "push": push}, "z").log_evidence

    assert best.log_joint == pytest.approx(exact(best["gap"], best["push"]), abs=1e-9)
    assert all(exact(best["gap"] + a, best["push"] + b) < best.log_joint for a in (-1e-3, 1e-3) for b in (-1e-3, 1e-3))


def test_a_likelihood_that_underflows_is_redone_in_logs():
    """The path is plain, so the mean of the second state has a conjugate posterior."""
    model = ppl.parse("""
    node m ~ Normal(4, 0.01)
    plate t in T {
      node z[t] ~ Bernoulli(if first(t) then 0.5 else if z[t - 1] then 1 else 0.01); node y[t] ~ Normal(m * z[t], 1)
    }""")
    found = model.infer(
        {"y": [4] * 150 + [0] * 400 + [5] * 100}, ["m", "z[100]"], method="nuts", seed=0, draws=200, warmup=200
    )
    assert found["z[100]"].mean == 0
    assert found["m"].mean == pytest.approx((4e4 + 500) / (1e4 + 100), abs=0.002)
