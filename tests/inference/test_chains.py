"""Chains, however they are spelt, against enumeration and against a plain forward-backward in logs."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import ppl
from ppl.backends.chains.answer import Smoothed

TABLES = """
param start[3]: simplex = [0.5, 0.3, 0.2]
param A[3, 3]: simplex = [[0.7, 0.3, 0], [0.1, 0.6, 0.3], [0.25, 0.25, 0.5]]
param mu[3] = [-1, 0.5, 2]
"""
STATE = "node z[t] ~ Categorical(if first(t) then start else A[z[t - 1]])"
OUTPUT = "node y[t] ~ Normal(mu[z[t]], 0.8)"
Y, X = [0.3, -1.2, 2.2, 0.9, 1.4], [0.5, -1, 0, 2, 1]
RAGGED = [[0.3, -1.2], [], [2.2], [0.9, 1.4, 0.1]]
NESTED = f"{STATE}; {OUTPUT}".replace("z[t", "z[s, t").replace("y[t", "y[s, t")
SPELLINGS = {
    "plain": (f"plate t in T {{ {STATE}; {OUTPUT} }}", {"y": Y}),
    "from one": (f"data T; plate t in 1..T {{ {STATE.replace('first(t)', 't == 1')}; {OUTPUT} }}", {"y": Y, "T": 5}),
    "years": (f"plate t in year {{ {STATE}; {OUTPUT} }}", {"y": Y, "year": list(range(1990, 2000, 2))}),
    "two plates": (f"plate t in T {{ {STATE} }}; plate t in T {{ {OUTPUT} }}", {"y": Y}),
    "gaps": (f"plate t in T {{ {STATE}; {OUTPUT} }}", {"y": [None, 1, None, 2, None]}),
    "known states": (f"plate t in T {{ {STATE}; {OUTPUT} }}", {"y": Y, "z": [None, 1, None, None, 0]}),
    "ragged": (f"plate s in S {{ plate t in T[s] {{ {NESTED} }} }}", {"y": RAGGED}),
    "rectangular": (f"plate s in S, t in T {{ {NESTED} }}", {"y": [Y[:3], X[:3]]}),
    "three axes": (
        "plate g in G { data b[g]; plate s in S, t in T { "
        + NESTED.replace("[s, ", "[g, s, ").replace("0.8", "b[g]")
        + " } }",
        {"y": [[Y[:2], X[:2]], [Y[2:4], X[2:4]]], "b": [0.5, 2]},
    ),
    "flat table": (
        f"plate t in T {{ data id[t]; {STATE.replace('first(t)', 'first(t) or id[t] != id[t - 1]')}; {OUTPUT} }}",
        {"y": Y, "id": [4, 4, 7, 7, 7]},
    ),
    "several outputs": (
        f"plate t in T {{ {STATE}; node y[t, 2] ~ Laplace(mu[z[t]], 1); node c[t] ~ Poisson(exp(mu[z[t]])) }}",
        {"y": list(zip(Y, X)), "c": [0, 3, None, 9, 1]},
    ),
    "covariate": (
        f"plate t in T {{ data x[t]; {OUTPUT}\n"
        "node z[t] ~ if first(t) then Categorical(start) else Categorical(logits = A[z[t - 1]] + x[t] * mu) }",
        {"y": Y, "x": X},
    ),
    "tables by season": (
        "domain Season = {wet, dry}; param B[Season, 3]: simplex = [[0.1, 0.2, 0.7], [0.6, 0.2, 0.2]]\n"
        f"plate t in T {{ data s[t]: Season; {OUTPUT}\n"
        "node z[t] ~ Categorical(if first(t) then start else 0.5 * A[z[t - 1]] + 0.5 * B[s[t]]) }",
        {"y": Y, "s": ["wet", "dry", "dry", "wet", "dry"]},
    ),
    "autoregression on two states": (
        f"plate t in T {{ {STATE}\n"
        "node y[t] ~ if first(t) then Flat() else Normal(mu[z[t]] + 0.5 * (y[t - 1] - mu[z[t - 1]]), 1) }",
        {"y": Y},
    ),
    "second order": (
        f"plate t in T {{ {OUTPUT}\n"
        "node z[t] ~ Categorical(if t < 2 then start else 0.3 * A[z[t - 1]] + 0.7 * A[z[t - 2]]) }",
        {"y": Y},
    ),
    "coupled": (
        f"plate t in T {{ {STATE}\n"
        "node b[t] ~ Bernoulli(if first(t) then 0.5 else 0.1 + 0.3 * z[t - 1] + 0.2 * b[t - 1])\n"
        "node y[t] ~ Normal(mu[z[t]] + b[t], 1) }",
        {"y": Y[:4]},
    ),
    "field": (
        "data x[5]; node z[5]: 0..2; plate t in 5 { factor exp(x[t] * mu[z[t]]) }\n"
        "plate t in 0..3 { factor A[z[t], z[t + 1]] }; factor z[4] != 0",
        {"x": X},
    ),
    "mixture": (f"plate t in T {{ node z[t] ~ Categorical(start); {OUTPUT} }}", {"y": Y}),
    "counts": (
        "plate t in T { node z[t] ~ Binomial(2, if first(t) then 0.5 else (1 + z[t - 1]) / 4); " + OUTPUT + " }",
        {"y": Y},
    ),
}


def flat(nested):
    return np.concatenate(nested) if isinstance(nested, list) else np.asarray(nested)


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_take_the_passes_and_match_enumeration(name):
    model, data = ppl.parse(TABLES + SPELLINGS[name][0]), SPELLINGS[name][1]
    found, truth = model.infer(data, method="forward-backward"), model.infer(data, method="enumerate")
    assert isinstance(found.answer, Smoothed)
    assert found.log_evidence == pytest.approx(truth.log_evidence, abs=1e-11)
    for node in truth:
        np.testing.assert_allclose(flat(found[node].mean), flat(truth[node].mean), atol=1e-12)
    np.testing.assert_allclose(flat(found["z"].probs), flat(truth["z"].probs), atol=1e-12)
    states = [node for node in ("z", "b") if node in truth]
    best, known = (model.map(data, states, method=method) for method in ("forward-backward", "enumerate"))
    assert best.log_joint == pytest.approx(known.log_joint, abs=1e-11)
    np.testing.assert_array_equal(flat(best["z"]), flat(known["z"]))
    drawn = found.answer.draw_unknowns(4000, np.random.default_rng(0))
    expected = truth.answer.joints(found.answer.graph.unknown_elements()[:2][None], (3, 3))[0]
    np.testing.assert_allclose(np.bincount(3 * drawn[0] + drawn[1], minlength=9) / 4000, expected.ravel(), atol=0.03)


@pytest.mark.parametrize("name", ["plain", "known states", "covariate", "second order", "coupled", "mixture"])
def test_events_over_several_steps(name):
    model, data = ppl.parse(TABLES + SPELLINGS[name][0]), SPELLINGS[name][1]
    found, truth = model.infer(data, targets="z", method="forward-backward"), model.infer(data, method="enumerate")
    for event in ["z[2] == z[3]", "z[2] < z[3]", "z[0] > z[3]"][: 2 if name in ("second order", "coupled") else 3]:
        assert found.prob(event) == pytest.approx(truth.prob(event), abs=1e-12)


@pytest.mark.parametrize("name", ["plain", "known states", "ragged", "covariate", "second order"])
def test_pairwise_marginals(name):
    model, data = ppl.parse(TABLES + SPELLINGS[name][0]), SPELLINGS[name][1]
    row, step = ("3, ", 1) if name == "ragged" else ("", 2)
    truth = model.query(f"P(z[{row}{step}], z[{row}{step + 1}])", data, method="enumerate").probs
    for method, error in (("forward-backward", 1e-12), ("gibbs", 0.04)):
        found = model.infer(data, "z", method=method, seed=0).pairwise("z")
        assert [len(each) for each in found] == ([1, 0, 0, 2] if row else [3] * 4)
        np.testing.assert_allclose((found[3] if row else found)[step], truth, atol=error)


def test_a_chain_along_the_first_axis_is_not_taken_for_one_along_the_last():
    model = ppl.parse(
        TABLES + "plate t in 3, s in 2 { " + NESTED.replace("s, t - 1", "t - 1, s").replace("[s, t", "[t, s") + "}"
    )
    data = {"y": np.reshape([*Y, 0], (3, 2))}
    found, truth = (model.infer(data, method=method) for method in ("forward-backward", "enumerate"))
    np.testing.assert_allclose(found["z"].probs, truth["z"].probs, atol=1e-12)


@pytest.mark.parametrize("name", ["plain", "gaps", "covariate", "second order", "coupled"])
def test_filtering_is_smoothing_of_the_data_so_far(name):
    model, data = ppl.parse(TABLES + SPELLINGS[name][0]), SPELLINGS[name][1]
    found = model.infer(data, filtered=True)
    for t, row in enumerate(found["z"].probs):
        truth = model.infer({key: values[: t + 1] for key, values in data.items()}, "z", method="enumerate")
        np.testing.assert_allclose(row, truth["z"].probs[-1], atol=1e-12)
    with pytest.raises(ppl.Intractable, match="one step at a time"):
        found.prob("z[0] == z[3]")


GENERAL = ppl.parse("""
param start[K]: simplex; param A[K, K]: simplex; param mu[K]
plate s in S { plate t in T[s] {
  node z[s, t] ~ Categorical(if first(t) then start else A[z[s, t - 1]])
  node y[s, t] ~ Normal(mu[z[s, t]], 1)
} }""")


def in_logs(start, A, mu, y):
    """The log likelihood, the filtered and smoothed probabilities, and the greatest log joint."""
    with np.errstate(divide="ignore"):
        own, moves = norm.logpdf(y[:, None], mu), np.log(A)
        forth, back = [np.log(start) + own[0]], [np.zeros(len(mu))]
    best = forth[0]
    for now, later in zip(own[1:], own[:0:-1]):
        forth.append(np.logaddexp.reduce(forth[-1][:, None] + moves, axis=0) + now)
        back.append(np.logaddexp.reduce(moves + later + back[-1], axis=1))
        best = (best[:, None] + moves).max(axis=0) + now
    total, forth = logsumexp(forth[-1]), np.array(forth)
    return (
        total,
        np.exp(forth - logsumexp(forth, axis=1, keepdims=True)),
        np.exp(forth + back[::-1] - total),
        best.max(),
    )


@pytest.mark.parametrize("spread", [1, 40])
@pytest.mark.parametrize("k", [1, 2, 5, 9, 35])
def test_random_chains_with_zeros(k, spread):
    rng = np.random.default_rng(k)
    A = rng.dirichlet(np.ones(k), k) * np.maximum(rng.random((k, k)) < 0.4, np.eye(k))
    tables = {"start": rng.dirichlet(np.ones(k)), "A": A / A.sum(axis=1, keepdims=True), "mu": rng.normal(0, spread, k)}
    data = tables | {
        "K": k,
        "y": [rng.normal(0, spread, length) for length in (1, 300, 7, 40, *rng.integers(1, 9, 16))],
    }
    totals, filtered, smoothed, best = zip(*(in_logs(*tables.values(), y) for y in data["y"]))
    found, path = GENERAL.infer(data), GENERAL.map(data)
    assert found.log_evidence == pytest.approx(sum(totals), rel=1e-12)
    np.testing.assert_allclose(flat(found["z"].probs), np.concatenate(smoothed), atol=1e-8)
    np.testing.assert_allclose(flat(GENERAL.infer(data, filtered=True)["z"].probs), np.concatenate(filtered), atol=1e-8)
    assert path.log_joint == pytest.approx(sum(best), rel=1e-12)
    assert GENERAL.log_joint(data | {"z": path["z"]}) == pytest.approx(sum(best), rel=1e-12)


def test_a_state_that_underflows_is_revived():
    """The total is a sum over the step at which the chain leaves its first state."""
    y = np.array([4.0] * 150 + [0.0] * 400)
    data = {"start": [0.5, 0.5], "A": [[0.99, 0.01], [0, 1]], "mu": [0, 4], "y": [y]}
    paths = [
        np.log(0.5)
        + max(n - 1, 0) * np.log(0.99)
        + (0 < n < 550) * np.log(0.01)
        + norm.logpdf(y, 4 * (np.arange(550) >= n)).sum()
        for n in range(551)
    ]
    found = GENERAL.infer(data)
    assert found.log_evidence == pytest.approx(logsumexp(paths), abs=1e-8)
    assert found["z"].probs[0][100, 0] == pytest.approx(1)
    assert not GENERAL.simulate(data, n=5, seed=0)["z"][0][:, :500].any()


def test_many_sequences_give_the_same_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    data = {"start": [0.5, 0.5], "A": [[0.9, 0.1], [0.3, 0.7]], "mu": [0, 2], "y": list(rng.normal(1, 2, (3000, 100)))}
    one, two = (GENERAL.infer(data, threads=threads) for threads in (1, 2))
    assert one.log_evidence == two.log_evidence
    np.testing.assert_array_equal(one["z"].probs, two["z"].probs)
    truth = in_logs(*(np.array(data[name]) for name in ("start", "A", "mu")), data["y"][2999])
    np.testing.assert_allclose(two["z"].probs[2999], truth[2], atol=1e-12)
    assert GENERAL.map(data, threads=1).log_joint == GENERAL.map(data, threads=2).log_joint


def test_impossible_evidence_is_refused():
    model = ppl.parse(TABLES + SPELLINGS["plain"][0])
    for verb in (model.infer, model.map):
        with pytest.raises(ppl.ImpossibleEvidence):
            verb({"y": Y, "z": [None, 0, 2, None, None]}, method="forward-backward")
