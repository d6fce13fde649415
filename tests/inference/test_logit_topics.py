"""Topics whose logits have a Gaussian prior, against importance sampling from that prior."""

import numpy as np
import pytest
from scipy.special import logsumexp

import ppl

TOKENS = """
plate d in docs {
  data period[d]: periods
  node theta[d, topics] ~ Dirichlet([1, 2])
  plate n in tokens[d] { node z[d, n] ~ Categorical(theta[d]); node w[d, n] ~ Categorical(WORDS) }
}
"""
HEAD = "domain periods = 3\ndomain topics = 2\ndomain vocab = 11\ndata spread[vocab]\n"
LATER = "Normal(0.8 * BEFORE + 0.1, spread[v])"
SPELLINGS = {
    "by period": (
        "plate t in periods, k in topics, v in vocab { node beta[t, k, v] ~ if t == 0 then Normal(0.5, 1.5) else "
        + LATER.replace("BEFORE", "beta[t - 1, k, v]")
        + " }\nplate t in periods { let phi[t, topics, vocab] = softmax(beta[t]) }",
        "phi[period[d], z[d, n]]",
    ),
    "by topic": (
        "plate k in topics, t in periods, v in vocab { node beta[k, t, v] ~ Normal("
        "if first(t) then 0.5 else (4 * beta[k, t - 1, v] + 0.5) / 5, if first(t) then 1.5 else spread[v]) }",
        "logits=beta[z[d, n], period[d]]",
    ),
}
# The middle period has no document, and the words fill one vector and part of another.
DATA = {"w": [[0, 0, 10], [10, 3, 10]], "period": [2, 0], "spread": np.linspace(0.2, 1.2, 11)}


def text_of(spelling):
    topics, words = SPELLINGS[spelling]
    return HEAD + topics + TOKENS.replace("WORDS", words)


def has_own_step(text, **options):
    return any("Gaussian logits" in step for step in ppl.parse(text).explain(DATA, **options).steps)


def test_the_step_follows_from_the_model_s_properties():
    text = text_of("by period")
    assert has_own_step(text) and has_own_step(text_of("by topic"))
    assert not has_own_step(text, steps={"beta": "nuts"})
    assert not has_own_step(text.replace("beta[t - 1, k, v]", "beta[t - 1, k, 0]"))
    assert not has_own_step(text.replace("beta[t - 1, k, v]", "beta[0, k, v]"))
    assert not has_own_step(text.replace("beta[t - 1, k, v]", "tanh(beta[t - 1, k, v])"))
    assert not has_own_step(text.replace("softmax(beta[t])", "softmax(2 * beta[t])"))
    assert not has_own_step(text + "factor exp(-beta[0, 0, 0] ^ 2)")


@pytest.mark.slow
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_moments_of_every_logit(spelling):
    rng = np.random.default_rng(0)
    beta = [rng.normal(0.5, 1.5, (400_000, 2, 11))]
    for _ in range(2):
        beta.append(rng.normal(0.8 * beta[-1] + 0.1, DATA["spread"]))
    weights = 1
    for words, period in zip(DATA["w"], DATA["period"]):
        phi = np.exp(beta[period] - logsumexp(beta[period], axis=2, keepdims=True))[:, :, words]
        weights = weights * np.einsum("sk,skn->sn", rng.dirichlet([1, 2], len(phi)), phi).prod(axis=1)
    mean, square = (np.array([np.average(each**power, 0, weights) for each in beta]) for power in (1, 2))
    found = ppl.parse(text_of(spelling)).infer(DATA, seed=0, draws=20_000)["beta"]
    order = (0, 1, 2) if spelling == "by period" else (1, 0, 2)
    assert found.mean.transpose(order) == pytest.approx(mean, abs=0.08)
    assert found.sd.transpose(order) == pytest.approx(np.sqrt(square - mean**2), abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [{}, {"beta": "slice"}])
def test_weights_of_unseen_words_reach_their_prior_or_fail_the_check(steps):
    """Thousands of tokens hide them from the log joint, and one at a time they creep."""
    rng = np.random.default_rng(0)
    data = {"w": list(rng.integers(5, size=(40, 500))), "period": np.arange(40) % 4, "K": 2, "vocab": 40, "drift": 0.05}
    text = ppl.load("dynamic_topics").to_pgm().replace("Normal(0, 3)", "Normal(0, 200)")
    posterior = ppl.parse(text).infer(data, seed=0, chains=1, warmup=200, draws=200, steps=steps or None)
    if steps:
        assert any("spread" in fault for fault in posterior.faults)
    else:
        assert posterior["beta"].draws[..., 5:].std() > 100
