"""Collapsed samplers against enumeration, with the tables integrated out by their closed form."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.special import chdtrc, gammaln, logsumexp

import ppl
from ppl.backends.mcmc.collapsed import sweeps
from ppl.backends.mcmc.collapsed.kernels import dense

slow = pytest.mark.slow
TOPICS = """
data K = 2
domain topics = K
domain vocab = 3
data alpha[topics] = 0.6
data eta[vocab] = 0.3
node phi[topics, vocab] ~ Dirichlet(eta)
"""
LDA = f"""{TOPICS}
plate d in docs {{
  node theta[d, topics] ~ Dirichlet(alpha)
  plate n in tokens[d] {{
    node z[d, n] ~ Categorical(theta[d])
    node w[d, n] ~ Categorical(phi[z[d, n]])
  }}
}}
"""
FLAT = f"""{TOPICS}
node theta[docs, topics] ~ Dirichlet(alpha)
plate i in tokens {{ data doc[i]: docs; node z[i] ~ Categorical(theta[doc[i]]) }}
plate j in tokens {{ node w[j] ~ Categorical(phi[z[j]]) }}
"""
TEXTS = [[0, 0, 1], [], [2, 1, 2]]
DOCS, WORDS = np.array([0, 0, 0, 2, 2, 2]), np.array([0, 0, 1, 2, 1, 2])
ALPHA, ETA = np.array([0.4, 1.5]), np.array([0.2, 0.1, 0.7])
DATA = {"w": TEXTS, "alpha": ALPHA, "eta": ETA}


def counts_of(rows, columns, shape, weights=1):
    counts = np.zeros(shape)
    np.add.at(counts, (rows, columns), weights)
    return counts


def marginal(rows, columns, count, prior, weights=1):
    """The log probability of draws from `count` Dirichlet rows."""
    counts = counts_of(rows, columns, (count, len(prior)), weights)
    cells = gammaln(counts + prior) - gammaln(prior)
    return cells.sum() - (gammaln(counts.sum(axis=1) + np.sum(prior)) - gammaln(np.sum(prior))).sum()


def lda(z, alpha=ALPHA, eta=ETA):
    return marginal(DOCS, z, 3, alpha) + marginal(z, WORDS, len(alpha), eta)


def flat_draws(posterior, name):
    draws = posterior[name].draws
    draws = np.concatenate(draws, axis=2) if isinstance(draws, list) else draws
    return draws.reshape(draws.shape[0], draws.shape[1], -1).astype(int)


def assert_matches(text, data, values, log_joint, names=("z",), how="sweep", thin=8, draws=16_000):
    """`values` has those that each element may take."""
    model = ppl.parse(text)
    assert how in str(model.explain(data, method="gibbs"))
    posterior = model.infer(data, list(names), method="gibbs", draws=draws, chains=2, warmup=200, seed=1)
    drawn = np.concatenate([flat_draws(posterior, name) for name in names], axis=2)[:, ::thin]
    seen, cases = Counter(map(tuple, drawn.reshape(-1, len(values)).tolist())), list(product(*values))
    logs = np.array([log_joint(np.array(case)) for case in cases])
    found = np.array([seen[case] for case in cases])
    assert found[logs > -np.inf].sum() == seen.total()
    expected = np.exp(logs - logsumexp(logs)) * found.sum()
    # Rare cases are pooled with their like, in bins that each expect 10 or more.
    order = expected.argsort()
    bins = np.unique(expected[order].cumsum() // 20, return_inverse=True)[1]
    found, expected = np.bincount(bins, found[order]), np.bincount(bins, expected[order])
    found, expected = found[expected > 0], expected[expected > 0]
    assert chdtrc(found.size - 1, ((found - expected) ** 2 / expected).sum()) > 1e-4
    return posterior, np.array(cases), np.exp(logs - logsumexp(logs))


@pytest.fixture
def kernel(request, monkeypatch):
    """Makes a tiny corpus take the path of a large one."""
    if "sparse" in request.param:
        monkeypatch.setattr(sweeps, "FEWEST_SPARSE", 1)
    if "wide" in request.param:
        monkeypatch.setattr(dense, "MOST_IN_REGISTERS", 0)
    if "doubles" in request.param:
        monkeypatch.setattr(sweeps, "MOST_IN_FLOATS", 0)
    return "sparse" if "sparse" in request.param else "dense"


def kernels(*quick, also=()):
    return pytest.mark.parametrize(
        "kernel", [*quick, *(pytest.param(name, marks=slow) for name in also)], indirect=True
    )


@kernels("narrow", also=["wide", "sparse", "narrow doubles", "wide doubles", "sparse doubles"])
def test_topics_and_their_tables(kernel):
    posterior, cases, chances = assert_matches(LDA, DATA, [range(2)] * 6, lda, how=kernel)
    shares = [counts_of(DOCS, z, (3, 2)) + ALPHA for z in cases]
    mean = np.tensordot(chances, [rows / rows.sum(axis=1, keepdims=True) for rows in shares], 1)
    whole = ppl.parse(LDA).infer(DATA, method="gibbs", draws=5000, seed=0)
    assert whole["theta"].mean == pytest.approx(mean, abs=0.015)
    first = flat_draws(posterior, "z")[1, :20]
    assert posterior.answer.sample_stats["lp"][1, :20] == pytest.approx([lda(z) for z in first])


@slow
@pytest.mark.parametrize("size", [20, 40])
@kernels("dense", "sparse")
def test_topics_beyond_the_first_vector(kernel, size):
    alpha, docs, words = np.linspace(0.3, 0.01, size) ** 2, [0, 0, 0], [0, 0, 1]
    alpha[[1, 17, size - 1, size - 7]] = 0.5, 0.7, 0.9, 0.4
    data = {"w": [words], "K": size, "alpha": alpha, "eta": ETA}

    def log_joint(z):
        return marginal(docs, z, 1, alpha) + marginal(z, words, size, ETA)

    assert_matches(LDA, data, [range(size)] * 3, log_joint, how=kernel, draws=100_000)


@kernels("narrow", also=["wide"])
def test_a_prior_on_documents_that_outweighs_the_vocabulary(kernel):
    alpha, eta = np.array([9.0, 4.0]), np.array([0.05, 0.02, 0.03])
    data = {"w": TEXTS, "alpha": alpha, "eta": eta}
    assert_matches(LDA, data, [range(2)] * 6, lambda z: lda(z, alpha, eta), thin=60, draws=60_000)


@kernels("narrow", also=["wide"])
def test_a_prior_for_each_row(kernel):
    text = LDA.replace(
        "node phi[topics, vocab] ~ Dirichlet(eta)", "data seeds[topics, vocab]; data leaning[docs, topics]"
    )
    text = text.replace("Dirichlet(alpha)", "Dirichlet(leaning[d])")
    text += "plate k in topics { node phi[k, vocab] ~ Dirichlet(seeds[k]) }"
    seeds, leaning = np.array([[2, 0.1, 0.3], [0.2, 0.4, 0.1]]), np.array([[0.3, 1], [1, 1], [2, 0.5]])

    def log_joint(z):
        documents = sum(marginal(0 * z[d == DOCS], z[d == DOCS], 1, leaning[d]) for d in (0, 2))
        return documents + sum(marginal(0 * z[z == k], WORDS[z == k], 1, seeds[k]) for k in (0, 1))

    assert_matches(text, {"w": TEXTS, "seeds": seeds, "leaning": leaning}, [range(2)] * 6, log_joint)


def test_a_flat_table_in_any_order():
    order = np.array([0, 3, 1, 4, 2, 5])
    data = {**DATA, "docs": 3, "doc": DOCS[order], "w": WORDS[order]}
    assert_matches(FLAT, data, [range(2)] * 6, lambda z: lda(z[order.argsort()]))


def test_a_flat_table_with_a_missing_word():
    order = np.array([0, 3, 1, 4, 2, 5])
    data, known = {**DATA, "docs": 3, "doc": DOCS[order], "w": [0, 2, None, 1, 1, 2]}, np.arange(6) != 2

    def log_joint(z):
        return marginal(DOCS[order], z, 3, ALPHA) + marginal(z[known], WORDS[order][known], 2, ETA)

    assert_matches(FLAT, data, [range(2)] * 6, log_joint)


def test_missing_words_and_given_labels():
    data = {**DATA, "w": [[0, None, 1], [], [2, 1, 2]], "z": [[None] * 3, [], [None, 1, None]]}
    known = np.arange(6) != 1

    def log_joint(z):
        return marginal(DOCS, z, 3, ALPHA) + marginal(z[known], WORDS[known], 2, ETA)

    assert_matches(LDA, data, [range(2)] * 4 + [[1], range(2)], log_joint)


@kernels("narrow", also=["wide"])
def test_topics_that_are_given(kernel):
    phi = np.array([[0.7, 0.3, 0.0], [0.1, 0.4, 0.5]])
    with np.errstate(divide="ignore"):
        logs = np.log(phi)
    assert_matches(
        LDA, {**DATA, "phi": phi}, [range(2)] * 6, lambda z: marginal(DOCS, z, 3, ALPHA) + logs[z, WORDS].sum()
    )


def test_a_word_that_no_given_topic_has():
    with pytest.raises(ppl.ImpossibleEvidence, match=r"w\[2, 0\]|w\[2, 2\]"):
        ppl.parse(LDA).infer({**DATA, "phi": [[0.7, 0.3, 0], [0.5, 0.5, 0]]}, method="gibbs")


def test_a_set_of_topics_for_each_period():
    text = LDA.replace("phi[topics,", "phi[topics, periods,").replace("phi[z[d, n]]", "phi[z[d, n], period[d, n]]")
    text = text.replace("    node w", "    data period[d, n]: periods\n    node w")
    period = np.array([0, 0, 1, 1, 1, 0])
    data = {**DATA, "period": [[0, 0, 1], [], [1, 1, 0]]}
    assert_matches(
        text, data, [range(2)] * 6, lambda z: marginal(DOCS, z, 3, ALPHA) + marginal(2 * z + period, WORDS, 4, ETA)
    )


AUTHORS = f"""{TOPICS}
node theta[authors, topics] ~ Dirichlet(alpha)
plate d in docs {{
  data author[d, byline[d]]: authors
  plate n in tokens[d] {{
    node x[d, n] ~ DiscreteUniform(byline[d])
    node z[d, n] ~ Categorical(theta[author[d, x[d, n]]])
    node w[d, n] ~ Categorical(phi[z[d, n]])
  }}
}}
"""


@slow
@pytest.mark.parametrize("second", [1, 0])
@kernels("narrow", "sparse")
def test_authors(kernel, second):
    """A byline that names one author twice is left to the general step."""
    bylines = np.array([[0, second, 2], [0, second, 2], [0, second, 2], [1, -1, -1]])
    data = {**DATA, "w": [[0, 1, 0], [1]], "author": [[0, second, 2], [1]]}

    def log_joint(case):
        return marginal(bylines[np.arange(4), case[4:]], case[:4], 3, ALPHA) + marginal(case[:4], [0, 1, 0, 1], 2, ETA)

    values, how = [range(2)] * 4 + [range(3)] * 3 + [[0]], kernel if second else "given the counts"
    assert_matches(AUTHORS, data, values, log_joint, ("z", "x"), how, draws=60_000)


@slow
def test_authors_with_uneven_shares():
    text = AUTHORS.replace("data author[d, byline[d]]: authors", "data share[d, authors]: simplex")
    text = text.replace("DiscreteUniform(byline[d])", "Categorical(share[d])").replace("author[d, x[d, n]]", "x[d, n]")
    share = np.array([[0.7, 0, 0.3], [0, 0.4, 0.6]])

    def log_joint(case):
        z, x = case[:4], case[4:]
        return marginal(x, z, 3, ALPHA) + marginal(z, [0, 1, 1, 2], 2, ETA) + np.log(share[[0, 0, 1, 1], x]).sum()

    values = [range(2)] * 4 + [[0, 2]] * 2 + [[1, 2]] * 2
    assert_matches(text, {**DATA, "w": [[0, 1], [1, 2]], "share": share}, values, log_joint, ("z", "x"), draws=40_000)


@slow
@pytest.mark.parametrize(
    "mean", ["sum(n in tokens[d]: effect[z[d, n]])", "sum(k in topics: effect[k] * sum(n in tokens[d]: z[d, n] == k))"]
)
@pytest.mark.parametrize("word", [0, None])
@kernels("narrow", "wide")
def test_an_outcome_for_each_document(kernel, mean, word):
    text = f"{LDA}\nnode effect[topics] ~ Normal(0, 1)\nplate d in docs {{ node y[d] ~ Normal({mean}, 0.8) }}"
    y, known = np.array([2.0, -1.0]), (np.arange(6) != 1) | (word is not None)

    def log_joint(z):
        x = counts_of(DOCS, z, (3, 2))[[0, 2]]
        spread = x @ x.T + 0.64 * np.eye(2)
        outcome = -0.5 * (y @ np.linalg.solve(spread, y) + np.linalg.slogdet(spread)[1])
        return marginal(DOCS, z, 3, ALPHA) + marginal(z[known], WORDS[known], 2, ETA) + outcome

    data = {**DATA, "w": [[0, word, 1], [], [2, 1, 2]], "y": [2.0, None, -1.0]}
    assert_matches(text, data, [range(2)] * 6, log_joint, how="tested against", thin=40, draws=100_000)


def test_an_outcome_that_reads_a_label_that_was_set():
    text = LDA + "plate d in docs { node y[d] ~ Normal(sum(n in tokens[d]: z[d, n]), 0.5) }\nobserve y"
    model, data = ppl.parse(text), {**DATA, "w": [[0, 1]], "y": [1.0]}
    logs = [marginal([0], [z], 1, ALPHA) + marginal([1, z], [0, 1], 2, ETA) - 2 * z**2 for z in (0, 1)]
    found = model.infer(data, do={"z[0, 0]": 1}, method="gibbs", draws=3000, seed=0)["z[0, 1]"].probs
    assert found == pytest.approx(np.exp(logs - logsumexp(logs)), abs=0.02)


@slow
def test_a_prior_on_the_concentration():
    text = LDA.replace("Dirichlet(alpha)", "Dirichlet(strength * alpha)") + "node strength ~ Gamma(2, 1)"
    grid = np.linspace(0.005, 20, 400)

    def log_joint(z):
        return logsumexp([lda(z, strength * ALPHA) + np.log(strength) - strength for strength in grid])

    assert_matches(text, DATA, [range(2)] * 6, log_joint)


@slow
def test_logistic_normal_shares():
    text = LDA.replace("theta[d, topics] ~ Dirichlet(alpha)", "odds[d, topics] ~ Normal(alpha, 1)")
    text = text.replace("Categorical(theta[d])", "Categorical(logits=odds[d])")
    gaps = np.linspace(-10, 10, 401)
    log_shares, prior = -np.logaddexp(0, [gaps, -gaps]), -((gaps - (ALPHA[1] - ALPHA[0])) ** 2) / 4

    def log_joint(z):
        return logsumexp(counts_of(DOCS, z, (3, 2)) @ log_shares + prior, axis=1).sum() + marginal(z, WORDS, 2, ETA)

    assert_matches(text, DATA, [range(2)] * 6, log_joint, thin=12, draws=24_000)


@slow
def test_topics_that_are_not_dirichlet():
    text = LDA.replace("phi[topics, vocab] ~ Dirichlet(eta)", "beta[topics, vocab] ~ Normal(0, 1.5)")
    text = text.replace("Categorical(phi[z[d, n]])", "Categorical(logits=beta[z[d, n]])")
    betas = np.random.default_rng(0).normal(0, 1.5, (100_000, 3))
    logs = betas - logsumexp(betas, axis=1, keepdims=True)

    def log_joint(z):
        return marginal(DOCS, z, 3, ALPHA) + logsumexp(logs @ counts_of(z, WORDS, (2, 3)).T, axis=0).sum()

    assert_matches(text, DATA, [range(2)] * 6, log_joint, thin=12, draws=24_000)


def test_two_kinds_of_token_that_share_their_tables():
    extra = "plate d in docs { plate m in tags[d] { node u[d, m] ~ Categorical(theta[d])\n"
    text = LDA + extra + "node tag[d, m] ~ Categorical(phi[u[d, m]]) } }"
    data = {**DATA, "w": [[0, 0], [], [2, 1]], "tag": [[1], [], [2]]}
    assert_matches(text, data, [range(2)] * 6, lambda case: lda(case[[0, 1, 4, 2, 3, 5]]), ("z", "u"))


MIXTURE = f"{TOPICS}\nnode share[topics] ~ Dirichlet(alpha)\nplate d in docs {{ node z[d] ~ Categorical(share)\n"
BAGS = np.array([[2, 1, 0], [0, 0, 2], [1, 1, 1], [0, 2, 1]])
UNIGRAMS = MIXTURE + "plate n in tokens[d] { node w[d, n] ~ Categorical(phi[z[d]]) } }"


@pytest.mark.parametrize(
    ("text", "data", "first"),
    [
        (UNIGRAMS, {"w": [np.arange(3).repeat(bag) for bag in BAGS]}, range(2)),
        (UNIGRAMS, {"w": [np.arange(3).repeat(bag) for bag in BAGS], "z": [1, None, None, None]}, [1]),
        (
            MIXTURE + "data n[d]; node bag[d, vocab] ~ Multinomial(n[d], phi[z[d]]) }",
            {"bag": BAGS, "n": BAGS.sum(axis=1)},
            range(2),
        ),
    ],
    ids=["unigrams", "naive Bayes", "counts"],
)
def test_one_label_for_each_document(text, data, first):
    def log_joint(z):
        return marginal([0] * 4, z, 1, ALPHA) + marginal(z.repeat(3), [0, 1, 2] * 4, 2, ETA, BAGS.ravel())

    assert_matches(
        text, {"alpha": ALPHA, "eta": ETA, **data}, [first] + [range(2)] * 3, log_joint, how="given the counts"
    )


@pytest.mark.parametrize(("law", "trials"), [("Bernoulli(p[z[d], j])", 1), ("Binomial(2, p[z[d], j])", 2)])
def test_beta_chances(law, trials):
    text = MIXTURE + f"plate j in items {{ node y[d, j] ~ {law} }} }}\nnode p[topics, items] ~ Beta(0.5, 1.5)"
    y = BAGS.clip(max=trials)

    def log_joint(z):
        rows = np.tile((3 * z[:, None] + np.arange(3)).ravel(), 2)
        answers = marginal(rows, np.repeat([1, 0], 12), 6, np.array([1.5, 0.5]), np.append(y, trials - y))
        return marginal([0] * 4, z, 1, ALPHA) + answers

    assert_matches(text, {"alpha": ALPHA, "y": y}, [range(2)] * 4, log_joint, how="`p`: collapsed")


def test_hidden_markov_model():
    text = f"""{TOPICS}
    node start[topics] ~ Dirichlet(1)
    node move[topics, topics] ~ Dirichlet(alpha)
    plate t in steps {{
      node z[t] ~ Categorical(if first(t) then start else move[z[t - 1]])
      node w[t] ~ Categorical(phi[z[t]])
    }}"""

    def log_joint(z):
        return marginal(z[:-1], z[1:], 2, ALPHA) + marginal(z, WORDS, 2, ETA)

    assert_matches(text, {**DATA, "w": WORDS}, [range(2)] * 6, log_joint, how="`move`: collapsed", thin=16)


def test_it_can_be_turned_off_and_leaves_other_uses_alone():
    model = ppl.parse(LDA)
    assert "`theta`: collapsed" in str(model.explain(DATA))
    assert "collapsed" not in str(model.explain(DATA, without="collapsing"))
    plan = str(
        ppl.parse(LDA + "plate d in docs { node y[d] ~ Normal(theta[d, 0], 1) }").explain({**DATA, "y": [0, 1, 0]})
    )
    assert "`phi`: collapsed" in plan and "`theta`: collapsed" not in plan and "sweep" in plan
