"""Observed chains against closed forms and matrix powers."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ppl
from ppl.cli.main import main
from ppl.markov import Chain

THREE = [[0.25, 0, 0.75], [0, 0.7, 0.3], [0.5, 0.5, 0]]
TWO, SEQUENCE = [[0.3, 0.7], [0.6, 0.4]], [2, 2, 2, 1, 1, 2, 2, 1]
TEXT = """domain S = 1..{size}; data start[S]: simplex = {start}; data A[S, S]: simplex = {rows}
plate t in T {{ node x[t] ~ Categorical(if first(t) then start else A[x[t - 1]]) }}"""


def test_a_stationary_distribution():
    model = ppl.parse(TEXT.format(size=3, start=[1, 0, 0], rows=THREE))
    for chain in (Chain(THREE), Chain(sparse.csr_matrix(THREE)), Chain.of(model)):
        np.testing.assert_allclose(chain.stationary(), [0.2, 0.5, 0.3], rtol=1e-14)
        np.testing.assert_allclose(chain.marginal(10**30, start=[1, 0, 0]), [0.2, 0.5, 0.3], rtol=1e-13)
        assert chain.is_irreducible and chain.is_aperiodic and chain.is_reversible
    np.testing.assert_allclose(model.infer({"T": 200})["x"].probs[-1], [0.2, 0.5, 0.3])


def test_a_sequence_has_its_probability():
    model = ppl.parse(TEXT.format(size=2, start=[0.1, 0.9], rows=TWO))
    frame = pd.DataFrame(TWO, [1, 2], ["1", "2"]).iloc[:, ::-1]
    nested = {1: {1: 0.3, 2: 0.7}, 2: {2: 0.4, 1: 0.6}}
    for chain in (
        Chain(TWO, [0.1, 0.9], [1, 2]),
        Chain.of(model),
        Chain(frame, [0.1, 0.9]),
        Chain(nested, {2: 0.9, 1: 0.1}),
    ):
        assert round(chain.probability(SEQUENCE), 6) == 0.004355
        gappy = [None, 2, None, None, 1, 1, None]
        assert chain.log_probability(gappy) == pytest.approx(model.infer({"x": gappy}).log_evidence)
    assert round(math.exp(model.log_joint({"x": SEQUENCE})), 6) == 0.004355
    assert round(math.exp(model.infer({"x": SEQUENCE}).log_evidence), 6) == 0.004355
    assert Chain(THREE, 0).log_probability([0, 1]) == -math.inf


@pytest.mark.parametrize("seed", range(30))
def test_random_chains_agree_with_matrix_powers(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 7)
    weights = rng.random((size, size)) * (rng.random((size, size)) < 0.15) + np.eye(size)[rng.integers(size, size=size)]
    weights += weights.T * (seed % 3 == 0)
    rows = weights / weights.sum(axis=1, keepdims=True)
    chain, powers = Chain(rows, 0), np.array([np.linalg.matrix_power(rows, k) for k in range(40)])
    periods = [math.gcd(*np.flatnonzero(powers[:, state, state])) for state in range(size)]
    assert chain.periods.tolist() == periods and chain.is_aperiodic == (max(periods) == 1)
    assert chain.is_irreducible == powers.any(axis=0).all()
    np.testing.assert_allclose(chain.marginal(39), powers[39, 0], atol=1e-14)
    np.testing.assert_allclose(chain.marginal(1001), np.linalg.matrix_power(rows, 1001)[0], atol=1e-11)
    limits = [chain.stationary(members[0]) for members in chain.closed_classes]
    assert len(limits) == size - np.linalg.matrix_rank(rows - np.eye(size), 1e-10)
    np.testing.assert_allclose(limits @ rows, limits, atol=1e-14)
    flows = sum(limits)[:, None] * rows
    assert chain.is_reversible == np.allclose(flows, flows.T)


def queue(size, up=0.3):
    ends = np.zeros(size)
    ends[[0, -1]] = 1 - up, up
    return sparse.diags([np.full(size - 1, 1 - up), ends, np.full(size - 1, up)], [-1, 0, 1])


def test_rare_states_and_rare_moves_keep_their_digits():
    for size in (200, 20_000):
        chain = Chain(queue(size))
        np.testing.assert_allclose(chain.stationary()[:150], (3 / 7) ** np.arange(150) * 4 / 7, rtol=1e-10)
        assert chain.is_reversible
    slow = Chain([[1, 1e-20], [3e-20, 1]], 0)
    np.testing.assert_allclose(slow.stationary(), [0.75, 0.25])
    np.testing.assert_allclose(slow.marginal(10**19)[1], 0.25 * -math.expm1(-0.4))


@pytest.mark.slow
def test_a_large_periodic_chain_keeps_its_phase():
    rng, size = np.random.default_rng(0), 7500
    sources = np.arange(size).repeat(12)
    targets = (rng.integers(size // 3, size=sources.size) * 3 + sources + 1) % size
    chain = Chain(sparse.coo_array((np.full(sources.size, 1 / 12), (sources, targets)), (size, size)), 0)
    assert not chain.is_aperiodic and not chain.is_reversible
    for extra in range(3):
        np.testing.assert_allclose(chain.marginal(3 * 10**18 + extra), chain.marginal(90 + extra), atol=1e-14)
    np.testing.assert_allclose(chain.stationary() @ chain.matrix, chain.stationary(), atol=1e-15)


def test_any_spelling_of_a_model_gives_its_chain():
    text = """plate s in S, t in T[s] {
      node on[s, t] ~ if t == 0 then Bernoulli(0.9) else Bernoulli(if on[s, t - 1] then 0.4 else 0.7) }"""
    chain = Chain.of(ppl.parse(text))
    assert chain.states == [False, True] and round(chain.probability([x == 2 for x in SEQUENCE]), 6) == 0.004355
    np.testing.assert_allclose(Chain.of(ppl.load("casino")).stationary(), [2 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("chance", "message"),
    [
        ("if t < 2 then 0.5 else if x[t - 2] then 0.1 else if x[t - 1] then 0.2 else 0.3", "more of its past"),
        ("if first(t) then 0.5 else if x[t - 1] then 0.1 else 1 / (t + 1)", "no one matrix"),
        ("if first(t) then 0.5 else if x[t - 1] then 0.1 else p", "depends on `p`"),
    ],
)
def test_what_is_no_plain_chain_is_refused(chance, message):
    model = ppl.parse(f"node p ~ Beta(1, 1); plate t in T {{ node x[t] ~ Bernoulli({chance}) }}")
    for data in (None, {"T": 9}):
        with pytest.raises(ppl.ModelError, match=message):
            Chain.of(model, data)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: Chain(np.transpose(TWO)), "row of state 0 sums to 0.9"),
        (lambda: Chain([[1.5, -0.5], [0, 1]]), "from 0 to 1 has -0.5"),
        (lambda: Chain([[1, 0]]), "square"),
        (lambda: Chain([[1, 0], [1]]), "rows of one length"),
        (lambda: Chain(TWO, states="aa"), "2 different labels"),
        (lambda: Chain(TWO, [0.5, 0.6]), "sum to 1"),
        (lambda: Chain(TWO).marginal(3), "no `start`"),
        (lambda: Chain(TWO, 0).marginal(-1), "whole number"),
        (lambda: Chain(TWO, 0).probability(SEQUENCE), "has 2, which is no state"),
        (lambda: Chain(np.eye(2)).stationary(), "2 closed classes"),
    ],
)
def test_mistakes_are_named(ask, message):
    with pytest.raises(ppl.Error, match=message):
        ask()


def test_the_command(tmp_path, capsys):
    (path := tmp_path / "two.pgm").write_text(TEXT.format(size=2, start=[0.1, 0.9], rows=TWO))
    assert main(["markov", str(path), "--step", "1", "--sequence", "2,2,2,1,1,2,2,1", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["step 1"] == pytest.approx([0.57, 0.43]) and facts["stationary"] == pytest.approx([6 / 13, 7 / 13])
    assert round(facts["sequences"]["2,2,2,1,1,2,2,1"], 6) == 0.004355
