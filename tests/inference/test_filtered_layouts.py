"""Filtering with time on any axis, and with a first state of its own, against enumeration of the data so far."""

import numpy as np
import pytest

import ppl

TABLES = "data A[2, 2] = [[0.8, 0.2], [0.3, 0.7]]\n"
Y = np.array([[0.2, 1.4], [np.nan, -0.3], [1.1, 0.9], [-0.5, 2.0]])
TIME_MAJOR = "node z[t, s] ~ Categorical(if first(t) then {} else A[z[t - 1, s]]); node y[t, s] ~ Normal(z[t, s], 1)"
FIRST = "node z0 ~ Categorical([0.1, 0.9]); node y0 ~ Normal(z0, 1); observe y0 = -1\n"
CHAIN = "node z[t] ~ Categorical(A[if first(t) then z0 else z[t - 1]])"


@pytest.mark.parametrize(
    ("text", "y", "known"),
    [
        (f"plate t in T, s in S {{ {TIME_MAJOR.format('[0.1, 0.9]')} }}", Y, None),
        (f"plate t in 1..4, s in 2 {{ {TIME_MAJOR.format('[0.1, 0.9]')} }}", Y, (2, 1)),
        (f"node z0[S] ~ Categorical([0.1, 0.9]); plate t in T, s in S {{ {TIME_MAJOR.format('A[z0[s]]')} }}", Y, None),
        (f"{FIRST} plate t in T {{ {CHAIN}; node y[t] ~ Normal(z[t], 1) }}", Y[:, 0], (2,)),
        (f"{FIRST} plate t in T {{ {CHAIN}; node y[t] ~ Normal(z[t] - z0, 1) }}", Y[:, 1], None),
    ],
)
def test_each_step_is_given_the_data_so_far(text, y, known):
    model, z = ppl.parse(TABLES + text), np.full(y.shape, np.nan)
    if known:
        z[known] = 0
    filtered = model.infer({"y": y, "z": z}, filtered=True)
    for t in range(len(y)):
        is_past = (np.arange(len(y)) <= t).reshape(-1, *[1] * (y.ndim - 1))
        so_far = {"y": np.where(is_past, y, np.nan), "z": np.where(is_past, z, np.nan)}
        exact = model.infer(so_far, targets=["z", "z0"][: 1 + ("z0" in text)], method="enumerate")
        np.testing.assert_allclose(filtered["z"].probs[t], exact["z"].probs[t])
        np.testing.assert_allclose(filtered["z > 0"].mean[t], exact["z"].mean[t])
    assert filtered.log_evidence == pytest.approx(exact.log_evidence)
    if "z0" in text:
        np.testing.assert_allclose(filtered["z0"].probs, exact["z0"].probs)
