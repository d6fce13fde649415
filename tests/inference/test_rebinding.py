"""Calls that differ only in observed values are bound by a shorter way, which must change nothing."""

import numpy as np
import pytest

import ppl

WALK = """data drift; data scale[T]; plate t in T {
  node x[t] ~ Normal(if first(t) then 0 else x[t - 1] * (if y[t - 1] > 0 then 0.5 else 1) + drift, scale[t])
  node y[t] ~ Normal(x[t], 1)
  node z[t] ~ Normal(x[t], 2) }"""


def test_answers_are_those_of_a_new_model():
    rng, model, scale, y, z = np.random.default_rng(0), ppl.parse(WALK), np.ones(30), np.zeros(30), np.zeros(30)
    for call in range(18):
        y[:], z[:] = rng.normal(size=(2, 30))
        z[call // 3] = np.nan if call > 8 else 0
        scale[3] += call % 6 == 5
        data = {"y": y, "z": z, "scale": scale, "drift": float(call > 14)}
        found, expected = model.infer(data), ppl.parse(WALK).infer(data)
        np.testing.assert_allclose(found["x"].mean, expected["x"].mean)
        assert found.log_evidence == pytest.approx(expected.log_evidence) and list(found) == list(expected)


@pytest.mark.parametrize(("wrong", "message"), [(9, r"k\[1\]"), (0.5, "whole|integer"), (np.inf, "finite")])
def test_new_values_are_still_checked(wrong, message):
    model = ppl.parse("node b ~ Bernoulli(0.5); plate t in T { node k[t] ~ Binomial(5, if b then 0.3 else 0.6) }")
    for count in range(4):
        model.infer({"k": np.array([1.0, count])})
    with pytest.raises(ppl.Error, match=message):
        model.infer({"k": np.array([1.0, wrong])})
