"""Operators, functions and reductions, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special, stats

import ppl

V, W = np.array([0.2, 0.7, 0.4]), np.array([3.0, -1.0, 2.0])
M = np.array([[1.0, 2.0, 3.0], [4.0, 6.0, 5.0]])
S = np.array([[2.0, 0.5], [0.5, 1.0]])
A = np.array([[0.9, 0.1], [0.3, 0.7]])
ARRAYS = {"v": V, "w": W, "M": M, "S": S, "A": A, "T": np.array([S, 3 * S])}

SAME_NAME = ["exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
CASES = {
    **{f"{name}(v)": getattr(np, name)(V) for name in SAME_NAME},
    **{f"a{name}(v)": getattr(np, f"arc{name}")(V) for name in ("sin", "cos", "tan")},
    **{f"{name}(w / 1.3)": getattr(np, name)(W / 1.3) for name in ("abs", "floor", "ceil", "round", "sign")},
    **{f"{name}(M)": getattr(np, name)(M) for name in ("sum", "prod", "min", "max", "mean")},
    **{f"{name}(i in 2: M[i])": getattr(np, name)(M, axis=0) for name in ("sum", "prod", "min", "max", "mean")},
    "sigmoid(w)": special.expit(W),
    "logit(v)": special.logit(V),
    "softplus(w)": np.logaddexp(0, W),
    "lgamma(v)": special.gammaln(V),
    "erf(v)": special.erf(V),
    "softmax(1000 * M)": special.softmax(1000 * M, axis=-1),
    "softmax(w)[2]": special.softmax(W)[2],
    "logsumexp(1000 * M)": special.logsumexp(1000 * M),
    "logsumexp(i in 2: M[i])": special.logsumexp(M, axis=0),
    "sd(M)": M.std(ddof=1),
    "sd(i in 2: M[i])": M.std(ddof=1, axis=0),
    "(w - mean(w)) / sd(w)": stats.zscore(W, ddof=1),
    "[any(w < 0), any(v < 0), all(w > 0), all(i in 3: v[i] > 0)]": [1, 0, 0, 1],
    "sum(w > 0)": 2,
    "sum(i in 3, j in i: v[i] * w[j])": np.tril(np.outer(V, W), -1).sum(),
    "sum(i in 1..2: sum(j in i..2: v[j]))": V[1] + 2 * V[2],
    "[sum(i in 0: v[i]), prod(i in 2..1: v[i])]": [0, 1],
    "[any(i in 0: v[i] > 0), all(i in 0: v[i] < 0)]": [0, 1],
    "sum(k in {7, 2, 4}: k * v[0])": 13 * V[0],
    "prod(i in 1..25: i) / 1e25": special.factorial(25) / 1e25,
    "min(v, w, 0.5)": np.minimum(np.minimum(V, W), 0.5),
    "-w^2": -(W**2),
    "2^-w[0]^2": 2.0**-9,
    "(-w)^3": -(W**3),
    "sqrt(w^2)": abs(W),
    "1 - v - w / 2 / 4": 1 - V - W / 8,
    "w % 2 + -7 % 3 + 7 / 2": W % 2 + 2 + 3.5,
    "v * [1, 2, 3]": V * [1, 2, 3],
    "[v, w][1]": W,
    "[[v[0], 1], [2, w[1]]]": [[0.2, 1], [2, -1]],
    "M[1][2]": 5,
    "M[w[0] - 2, w[2]]": 5,
    "(v > 0.3) + true": [1, 2, 2],
    "v > 0.3 and w > 0 or v < 0.3": [1, 0, 1],
    "not v > 0.3 xor w > 0": [0, 0, 1],
    "[w[0] == 3, w[0] != 3, w[0] <= 3, w[0] >= 4]": [1, 0, 1, 0],
    "if v[0] > 1 then w else if v[1] > 0.5 then v else 0": V,
    "if v[0] > 1 then w[7] else 1": 1,
    "[v[0] > 1 and w[7] > 0, v[0] < 1 or w[7] > 0]": [0, 1],
    "match w[1] { 3 -> 10; -1 -> 20; _ -> 30 }": 20,
    "v @ w": V @ W,
    "M @ v": M @ V,
    "A[0] @ M": A[0] @ M,
    "A @ S @ A": A @ S @ A,
    "transpose(M) @ M": M.T @ M,
    "A - transpose(A)": A - A.T,
    "transpose(A)[0]": A[:, 0],
    "diag(v)": np.diag(V),
    "diag(A @ S)": np.diag(A @ S),
    "cholesky(S)": np.linalg.cholesky(S),
    "cholesky(T[1])": np.linalg.cholesky(3 * S),
    "cholesky(T)[1]": np.linalg.cholesky(3 * S),
    "cholesky(A @ transpose(A))": np.linalg.cholesky(A @ A.T),
    "cholesky([[4]])": [[2]],
    "stationary(A)": [0.75, 0.25],
    "stationary([[0.5, 0.5], [1, 0]]) @ A": np.array([2, 1]) / 3 @ A,
    "[size(M), size(M[0]), size(2..5), size({a, b}), size(bool)]": [2, 3, 4, 2, 2],
    "density(Normal(w, 2), v)": stats.norm.pdf(V, W, 2),
    "density(Normal(w, 2), 1)": stats.norm.pdf(1, W, 2),
    "cdf(Gamma(2, 3), w)": stats.gamma.cdf(W, 2, scale=1 / 3),
    "density(Poisson(2), w)": stats.poisson.pmf(W, 2),
    "density(Poisson(2), v)": [0, 0, 0],
    "cdf(Binomial(4, v[0]), w + 0.5)": stats.binom.cdf(W, 4, 0.2),
    "density(Bernoulli(v[0]), w > 0)": [0.2, 0.8, 0.2],
    "density(Categorical(A[1]), w - 2)": [0.7, 0, 0.3],
    "cdf(Categorical(A[1]), w - 2)": [1, 0, 0.3],
    "density(DiscreteUniform(1..2), w)": [0, 0, 0.5],
    "density(MvNormal([0, 1], S), A)": stats.multivariate_normal([0, 1], S).pdf(A),
    "density(Dirichlet(2), A[0])": stats.dirichlet([2, 2]).pdf(A[0]),
    "density(if v[0] > 1 then Normal(0, 1) else Exponential(2), v)": stats.expon.pdf(V, scale=0.5),
    "cdf(Truncated(Normal(0, 1), lower = 0), w)": stats.halfnorm.cdf(W),
}
HEADINGS = {"v": "v[3]", "w": "w[3]", "M": "M[2, 3]", "S": "S[2, 2]", "A": "A[2, 2]", "T": "T[2, 2, 2]"}


@pytest.mark.parametrize("inputs", ["literal", "data", "node"])
@pytest.mark.parametrize("text", CASES)
def test_value(text, inputs):
    """Constants are folded, data is worked out once and nodes are read in place: three paths to one answer."""
    lines = {
        "literal": [f"let {name} = {array.tolist()}" for name, array in ARRAYS.items()],
        "data": [f"data {heading}" for heading in HEADINGS.values()],
        "node": [f"node {heading}: real" for heading in HEADINGS.values()],
    }[inputs]
    if inputs == "node" and (text.startswith("match") or "w[2]]" in text):
        with pytest.raises(ppl.ModelError, match="continuous"):
            ppl.parse("\n".join([*lines, f"let result = {text}"]))
        return
    model = ppl.parse("\n".join([*lines, f"let result = 1.0 * ({text})"]))
    found = model.infer({} if inputs == "literal" else ARRAYS, targets="result")["result"].mean
    assert np.shape(found) == np.shape(CASES[text])
    np.testing.assert_allclose(found, CASES[text], rtol=1e-9, atol=1e-12)


def test_an_untaken_branch_does_not_read_missing_data():
    model = ppl.parse("plate i in 2 { data x[i, 2]; data ok[i]: bool; let y[i] = if ok[i] then sum(x[i]) else 0 }")
    assert model.infer({"x": [[1, 2], [None, 3]], "ok": [True, False]})["y"].mean.tolist() == [3, 0]
