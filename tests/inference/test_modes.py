"""`map` for continuous unknowns, against closed forms and SciPy's optimisers."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import ppl
from ppl.backends.modes.concavity import is_concave
from ppl.questions.asking import Call, Question

LOGISTIC = "node a{0}; node b{0}; plate i in rows {{ data x[i]; node y[i] ~ Bernoulli(logit = a + b * x[i]) }}"
MIXTURE = """node mu[2]: ordered ~ Normal(0, 10); node s[2] ~ {}
plate i in rows {{ node z[i]: 0..1 ~ Categorical([0.4, 0.6]); node y[i] ~ Normal(mu[z[i]], s[z[i]]) }}"""
HIERARCHY = """node mu ~ Normal(0, 5); node tau ~ {}
plate j in groups {{ node theta[j] ~ Normal(mu, tau); node y[j] ~ Normal(theta[j], {}) }}"""
EFFECTS = {"y": [28, 8, -3, 7, -1, 1, 18, 12]}
CLUSTERS = np.random.default_rng(0).normal(np.repeat([-3, 3], [16, 24]), 1)


def mode(text, data=None):
    model = ppl.parse(text)
    best = model.map(data)
    assert not best.exact and best.log_joint == approx(model.log_joint({**(data or {}), **best}), abs=1e-9)
    return best


@pytest.mark.parametrize(
    ("text", "data", "expected"),
    [
        ("node x ~ Gamma(3, 2)", None, 1),
        ("node x ~ LogNormal(1, 0.5)", None, np.exp(0.75)),
        ("node x ~ Gamma(3, 2e9)", None, 1e-9),
        ("node x ~ Beta(2, 3); node k ~ Binomial(10, x)", {"k": 7}, 8 / 13),
        ("node x[3] ~ Dirichlet([2, 3, 5])", None, np.array([1, 2, 4]) / 7),
        ("node x[2, 2] ~ Wishart(6, [[2, 1], [1, 3]])", None, np.array([[6, 3], [3, 9]])),
        ("node x ~ Exponential(2)", None, 0),
        ("node x ~ Beta(1, 1); node k ~ Binomial(10, x)", {"k": 10}, 1),
        ("node x ~ Truncated(Normal(0, 1), lower = 2)", None, 2),
        ("node x[3] ~ Dirichlet([1, 2, 4])", None, [0, 0.25, 0.75]),
        ("node x ~ Exponential(1); node w ~ Gamma(3, x); node y[2] ~ Uniform(0, x)", {"y": [1, 4]}, 4),
        ("node x[2] ~ Laplace(0, 1); node y[2] ~ Normal(x, 1)", {"y": [0.5, 3]}, [0, 2]),
    ],
)
def test_closed_forms(text, data, expected):
    assert mode(text, data)["x"] == approx(expected, rel=1e-7, abs=1e-9 * np.max(expected))


@pytest.mark.parametrize("offset", [0, 2000, 1e6])
def test_logistic_regression(offset):
    rng = np.random.default_rng(1)
    x = rng.normal(size=200)
    y = rng.random(200) < special.expit(0.5 + x)
    best = mode(LOGISTIC.format(": real"), {"x": x + offset, "y": y})
    a, b = optimize.root(lambda w: np.stack([x * 0 + 1, x]) @ (y - special.expit(w[0] + w[1] * x)), [0, 0]).x
    assert (best["a"], best["b"]) == approx((a - b * offset, b), rel=1e-6)


def test_many_unknowns():
    y = np.random.default_rng(0).poisson(np.geomspace(1, 1000, 1000))
    best = mode("plate i in rows { node r[i] ~ Gamma(2, 1); node y[i] ~ Poisson(r[i]) }", {"y": y})
    assert best["r"] == approx((y + 1) / 2, rel=1e-6)


def test_many_kinks():
    y = np.random.default_rng(0).normal(0, 2, 250)
    best = mode("node b[k] ~ Laplace(0, 1); node y[k] ~ Normal(b, 1)", {"y": y})
    assert best["b"] == approx(np.sign(y) * np.maximum(np.abs(y) - 1, 0), abs=1e-5)


def test_the_higher_of_two_summits():
    best = mode("node x ~ Normal(0, 5); node y[3] ~ Cauchy(x, 0.1)", {"y": [-4, 3, 3]})
    assert best["x"] == approx(3, abs=0.01)


def test_a_hierarchy_whose_prior_keeps_its_scale_from_zero():
    def depth(w):
        logs = stats.norm.logpdf(w[2:], w[0], np.exp(w[1])).sum() + stats.norm.logpdf(EFFECTS["y"], w[2:], 2).sum()
        return -logs - stats.norm.logpdf(w[0], 0, 5) - stats.lognorm.logpdf(np.exp(w[1]), 0.5, scale=np.e)

    found = optimize.minimize(depth, [0, 2, *EFFECTS["y"]])
    best = mode(HIERARCHY.format("LogNormal(1, 0.5)", 2), EFFECTS)
    assert (best.log_joint, best["tau"]) == approx((-found.fun, np.exp(found.x[1])), rel=1e-4)


def test_labels_are_maximised_or_summed_out():
    def depth(w, combine):
        logs = np.log([0.4, 0.6]) + stats.norm.logpdf(CLUSTERS[:, None], w[:2], w[2:])
        return -combine(logs, axis=1).sum() - (stats.norm.logpdf(w[:2], 0, 10) + stats.lognorm.logpdf(w[2:], 0.3)).sum()

    text, data = MIXTURE.format("LogNormal(0, 0.3)"), {"y": CLUSTERS}
    joint, summed = mode(text, data), ppl.parse(text).map(data, targets=["mu", "s"])
    assert list(joint["z"]) == list(CLUSTERS > 0) and list(summed) == ["mu", "s"]
    for best, combine in ((joint, np.max), (summed, special.logsumexp)):
        found = optimize.minimize(depth, [-3, 3, 1, 1], args=(combine,))
        assert [*best["mu"], *best["s"], best.log_joint] == approx([*found.x, -found.fun], rel=1e-5)


def test_a_change_point_is_tried_at_each_place():
    y = np.random.default_rng(0).poisson(np.repeat([2, 7], [15, 25]))
    text = """node c ~ DiscreteUniform(0..39); node r[2] ~ Gamma(2, 1)
    plate t in 40 { node y[t] ~ Poisson(if t < c then r[0] else r[1]) }"""

    def height(part):
        rate = (part.sum() + 1) / (part.size + 1)
        return stats.gamma.logpdf(rate, 2) + stats.poisson.logpmf(part, rate).sum()

    heights, best = [height(y[:c]) + height(y[c:]) - np.log(40) for c in range(40)], mode(text, {"y": y})
    assert best["c"] == np.argmax(heights) and best.log_joint == approx(max(heights))


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        (HIERARCHY.format("HalfCauchy(5)", 10), EFFECTS, "no maximum.*`tau`"),
        (HIERARCHY.format("HalfCauchy(5)", 0.5), EFFECTS, "no maximum.*`tau`"),
        (HIERARCHY.format("Uniform(0, 100)", 1), {"y": 1000 + 50 * CLUSTERS}, "no maximum.*`tau`"),
        (HIERARCHY.format("Flat()", 0.5).replace("mu, tau", "mu, exp(tau)"), EFFECTS, "no maximum.*`tau`"),
        (
            HIERARCHY.format("HalfCauchy(1)", 0.5).replace("mu, tau", "mu, precision = tau"),
            EFFECTS,
            "no maximum.*`tau`",
        ),
        (MIXTURE.format("HalfNormal(2)"), {"y": CLUSTERS}, r"no maximum.*`s\["),
        (LOGISTIC.format(": real"), {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, "maximum.*`[ab]`"),
        (LOGISTIC.format(": real"), {"x": [0, 0, 0, 1, 1], "y": [0, 1, 0, 1, 1]}, "maximum.*`b`"),
        ("node p ~ Beta(2, 0.5)", None, "no maximum.*`p`"),
        ("node p ~ Gamma(0.5, 1)", None, "no maximum.*`p`"),
        ("node x: positive; factor x / (1 + x)", None, "maximum.*`x`"),
        ("node x ~ Normal(0, 1); node y ~ Normal(0, 2); factor x + y > 3", None, "against a constraint"),
        ("node x ~ Gamma(2, 1); node k ~ Poisson(x)", None, "`k` is a count"),
    ],
)
def test_refusals(text, data, message):
    with pytest.raises(ppl.Intractable, match=message):
        ppl.parse(text).map(data)


def test_continuous_nodes_are_left_out_only_if_nothing_depends_on_them():
    model = ppl.parse("node x ~ Gamma(3, 1); node y ~ Normal(0, x)")
    assert model.map(targets="x")["x"] == approx(2) and model.map()["x"] == approx(1)
    with pytest.raises(ppl.Intractable, match="cannot integrate `x` out"):
        model.map(targets="y")


REGRESSION = "node b[P] ~ {prior}\nplate i in N {{ data x[i, P]; data n[i]: count; node y[i] ~ {law} }}"


@pytest.mark.parametrize(
    ("prior", "law", "is_provable"),
    [
        ("Normal(0, 2)", "Bernoulli(logit = x[i] @ b)", True),
        ("Flat()", "Binomial(n[i], logit = x[i] @ b)", True),
        ("Logistic(0, 1)", "Poisson(exp(x[i] @ b / 2))", True),
        ("Normal(0, 2)", "Categorical(softmax([x[i, 0] * b[0], b[1]]))", True),
        ("Cauchy(0, 2)", "Bernoulli(logit = x[i] @ b)", False),
        ("Laplace(0, 2)", "Bernoulli(logit = x[i] @ b)", False),
        ("Normal(0, 2)", "Bernoulli(logit = b[0] * b[1])", False),
        ("Normal(0, 2)", "Normal(b[0]^2, 1)", False),
        ("Normal(0, 2)", "Normal(exp(b[0]), 1)", False),
        ("Normal(0, 2); factor exp(-sum(i in N: x[i, 0] * b[0]^2))", "Poisson(1)", False),
        ("Normal(0, 2); factor exp(-sum(i in N: n[i] * b[0]^2))", "Poisson(1)", True),
    ],
)
def test_only_a_concave_density_gets_one_start(prior, law, is_provable):
    data = {"x": [[1, 0.5], [-2, 1], [0.3, -1]], "n": [1, 4, 2], "y": [1, 0, 1]}
    graph = Question(ppl.parse(REGRESSION.format(prior=prior, law=law)).compilations, Call(data)).graph
    assert is_concave(graph, {node.stored for node in graph.latents}) == is_provable


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["", "node s ~ Gamma(3, 2)"])
@pytest.mark.parametrize("scale", [1e-12, 1e-6, 1e6, 1e9])
def test_a_huge_or_tiny_predictor_only_rescales_its_slope(scale, extra):
    text = "data x[N]: real\nnode a: real\nnode b: real\nplate i in N { node y[i] ~ Poisson(log_rate=a + b * x[i]) }"
    found = ppl.parse(f"{text}\n{extra}").map({"x": scale * np.array([-1, -1, 1, 1]), "y": [1, 3, 7, 9]}, seed=1)
    assert [found["a"], found["b"] * scale] == pytest.approx(np.log([4, 2]), rel=1e-5)


@pytest.mark.parametrize(("data", "do"), [({"b": [None, 2]}, None), ({}, {"b[1]": 2})])
def test_a_concave_climb_keeps_the_known_elements_of_a_node(data, do):
    text = "data x[N]: real\nnode b[2]: real\nplate i in N { node y[i] ~ Poisson(log_rate=b[0] + b[1] * x[i]) }"
    found = ppl.parse(text).map({"x": [1, 2, 3], "y": [1, 2, 3], **data}, do=do)
    assert found["b"] == pytest.approx([np.log(6 / np.exp([2, 4, 6]).sum()), 2])
