"""What each statement adds to the joint density, against closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import beta, binom, dirichlet, halfnorm, norm, poisson, truncnorm

import ppl

Y = np.array([0.3, -1.2, 0.8, 2.0, -0.4])
JOINTS = [
    ("node s: positive ~ Normal(1, 2)", {"s": 0.5}, truncnorm.logpdf(0.5, -0.5, np.inf, 1, 2)),
    ("node s: unit ~ Normal(0, 2)", {"s": 0.5}, truncnorm.logpdf(0.5, 0, 0.5, 0, 2)),
    ("node m: real; node s: positive ~ Normal(m, 1)", {"m": -1, "s": 2}, truncnorm.logpdf(2, 1, np.inf, -1)),
    ("node s[2]: positive ~ Normal(0, [1, 2])", {"s": [1, 3]}, halfnorm.logpdf([1, 3], scale=[1, 2]).sum()),
    ("node s: real ~ Beta(2, 3)", {"s": 0.5}, beta.logpdf(0.5, 2, 3)),
    ("node n: count ~ Poisson(2); node k: int ~ Poisson(n)", {"n": 1, "k": 3}, poisson.logpmf([1, 3], [2, 1]).sum()),
    ("node n: count ~ DiscreteUniform(-2..1)", {"n": 1}, math.log(0.5)),
    ("node n: 0..3 ~ Binomial(3, 0.2)", {"n": 1}, binom.logpmf(1, 3, 0.2)),
    ("node n: {0, 1} ~ Bernoulli(0.2)", {"n": 1}, math.log(0.2)),
    ("node n: 2..3 ~ Truncated(Poisson(1), lower = 2, upper = 3)", {"n": 2}, math.log(0.75)),
    ("node m[2]: ordered ~ Normal(0, 1)", {"m": [0, 1]}, norm.logpdf([0, 1]).sum()),
    (
        "plate t in 3 { node y[t] ~ if first(t) then Bernoulli(0.3) else Poisson(1 + y[t - 1]) }",
        {"y": [1, 4, 2]},
        math.log(0.3) + poisson.logpmf([4, 2], [2, 5]).sum(),
    ),
    ("node p[2, 2] ~ Dirichlet(3)", {"p": [[0.2, 0.8], [0.2, 0.8]]}, 2 * dirichlet.logpdf([0.2, 0.8], [3, 3])),
    ("node p[2, 2] ~ Dirichlet([[1, 1], [2, 3]])", {"p": [[0.5, 0.5], [0.2, 0.8]]}, beta.logpdf(0.2, 2, 3)),
    ("node p ~ Dirichlet([2, 3])", {"p": [0.2, 0.8]}, beta.logpdf(0.2, 2, 3)),
    ("node x[2, 2] ~ Normal([0, 5], 1)", {"x": [[0, 5], [1, 5]]}, norm.logpdf([0, 0, 1, 0]).sum()),
    ("node x ~ Normal([0, 5], 1)", {"x": [0, 4]}, norm.logpdf([0, 1]).sum()),
    ("node a: real; node b: positive; node c[2]: simplex; node d: count", {"a": 1, "b": 2, "c": [0.5, 0.5], "d": 3}, 0),
    ("param m = 1 ~ Normal(0, 1); node x ~ Normal(m, 1)", {"x": 1}, norm.logpdf(0)),
    ("node x: real; factor exp(-1000 * x)", {"x": 3}, -3000),
    ("node x: real; factor exp(1000 * x) * exp(x) / exp(2 * x)", {"x": 3}, 2997),
    ("node x: real; factor exp(-1000 * x) + 2 * exp(-1000 * x)", {"x": 3}, math.log(3) - 3000),
    ("node x: real; factor sum(k in 1..2: k * exp(1000 * x))", {"x": 3}, math.log(3) + 3000),
    ("node x: unit; factor prod(k in 2000: x) * x^2000", {"x": 0.1}, 4000 * math.log(0.1)),
    ("node x: real; factor if x > 0 then exp(-x) else 0", {"x": 900}, -900),
    ("node x: real; factor density(Normal(0, 1), x)", {"x": 100}, norm.logpdf(100)),
    ("node x: real; factor cdf(Normal(0, 1), x)", {"x": -100}, norm.logcdf(-100)),
    ("node x: real; factor 1 - cdf(Normal(0, 1), x)", {"x": 100}, norm.logsf(100)),
    ("node x: real; factor sigmoid(x)", {"x": -1000}, -1000),
    ("node x: real; let w = exp(x); factor w", {"x": -1000}, -1000),
    ("data x; let w = exp(x); factor w", {"x": -1000}, -1000),
    ("data x[2]; factor prod(exp(x)) * sum(exp(x))", {"x": [1000, 1000]}, 3000 + math.log(2)),
    ("node x: real; factor x^2 * (x - 1) * x", {"x": -2}, math.log(24)),
    ("node x[2]: real; factor exp(x)", {"x": [1, 2]}, 3),
    ("node x: real; factor x > 0", {"x": -1}, -math.inf),
]


@pytest.mark.parametrize(("text", "values", "expected"), JOINTS)
def test_log_joint(text, values, expected):
    assert ppl.parse(text).log_joint(values) == pytest.approx(expected)


def test_garch():
    model = ppl.parse("""
        node a ~ Uniform(0, 1)
        plate t in times {
          let s[t] = if first(t) then 1 else sqrt(0.1 + a * y[t - 1]^2 + 0.5 * s[t - 1]^2)
          node y[t] ~ Normal(0, s[t])
        }
    """)
    sds = list(itertools.accumulate(Y[:-1], lambda s, y: math.sqrt(0.1 + 0.3 * y**2 + 0.5 * s**2), initial=1))
    assert model.log_joint({"a": 0.3, "y": Y}) == pytest.approx(norm.logpdf(Y, 0, sds).sum())


def test_autoregression_conditions_on_its_first_values():
    model = ppl.parse("""
        data K = 2
        data b[K] = [0.5, -0.2]
        plate t in times { node y[t] ~ if t < K then Flat() else Normal(sum(k in K: b[k] * y[t - 1 - k]), 1) }
    """)
    assert model.log_joint({"y": Y}) == pytest.approx(norm.logpdf(Y[2:], 0.5 * Y[1:-1] - 0.2 * Y[:-2]).sum())


def test_moving_average_errors_depend_on_each_other():
    model = ppl.parse("""
        plate t in times {
          let m[t] = if first(t) then 0 else 0.5 * e[t - 1]
          let e[t] = y[t] - m[t]
          node y[t] ~ Normal(m[t], 1)
        }
    """)
    errors = list(itertools.accumulate(Y, lambda e, y: y - 0.5 * e))
    assert model.log_joint({"y": Y}) == pytest.approx(norm.logpdf(errors).sum())


def test_a_tree_whose_parents_come_in_any_order():
    model = ppl.parse("""
        plate i in 4 {
          data parent[i]: int
          node x[i] ~ Bernoulli(if parent[i] < 0 then 1 else if x[parent[i]] then 0.5 else 0)
          let depth[i] = if parent[i] < 0 then 0 else depth[parent[i]] + 1
        }
    """)
    post = model.infer({"parent": [3, -1, 0, 1]}, targets=["x", "depth"])
    assert post["depth"].mean.tolist() == [2, 0, 3, 1]
    assert post["x"].probs[:, 1] == pytest.approx([0.25, 1, 0.125, 0.5])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let y[t] = if t < 2 then 1 else y[t - 1] + y[t - 2]", [1, 1, 2, 3]),
        ("let y[t] = if last(t) then 1 else y[t + 1] / 2", [0.125, 0.25, 0.5, 1]),
        ("let y[t] = 1 + sum(s in t: y[s])", [1, 2, 4, 8]),
        ("let y[t] = if first(t) then true else y[t - 1] + 1", [1, 2, 3, 4]),
        ("let y[t] = if first(t) then t else y[t - 1] + 5", [0, 5, 10, 15]),
        ("let b[t] = first(t) or not b[t - 1]; let y[t] = 1 * b[t]", [1, 0, 1, 0]),
        ("let b[t] = t > 0 and not b[t - 1]; let y[t] = if b[t] then 2 else 0", [0, 2, 0, 2]),
        ("let v[t] = if first(t) then [1, 0] else [[1, 1], [1, 0]] @ v[t - 1]; let y[t] = v[t, 0]", [1, 1, 2, 3]),
        ("let v[t, 2] = if first(t) then 1 else v[t - 1] * [2, 3]; let y[t] = sum(v[t])", [2, 5, 13, 35]),
        ("let k[t]: {a, b} = if first(t) or k[t - 1] == b then a else b; let y[t] = 1 * (k[t] == a)", [1, 0, 1, 0]),
        ("node b[t] ~ Bernoulli(0.5); let y[t] = b[t] + (if first(t) then 0 else y[t - 1])", [0.5, 1, 1.5, 2]),
        ("node b[t] ~ Bernoulli(0.5); let c[t] = b[t] and (first(t) or c[t - 1]); let y[t] = 16 * c[t]", [8, 4, 2, 1]),
    ],
)
def test_self_reference(body, expected):
    assert ppl.parse(f"plate t in 4 {{ {body} }}").infer(targets="y")["y"].mean == pytest.approx(expected)


def test_a_field_has_an_unnormalised_total():
    model = ppl.parse("""
        param J = 0.4
        node s[3]: {-1, 1}
        plate i in 1..2 { factor exp(J * s[i] * s[i - 1]) }
        factor s[0] == 1
    """)
    assert model.infer().log_evidence == pytest.approx(2 * math.log(2 * math.cosh(0.4)))


def test_a_table_is_a_param_with_a_row_for_each_case():
    model = ppl.parse("node a ~ Bernoulli(0.25); node b: {lo, hi} ~ Table(a)")
    assert model.query("P(b = hi)", {"b table": [[0.9, 0.1], [0.5, 0.5]]}) == pytest.approx(0.2)


DICE = "node d[2] ~ DiscreteUniform(1..6); let total = sum(d); let high = total > 9; let half = total / 2\n"


@pytest.mark.parametrize(
    ("evidence", "holds"),
    [
        ("total = 10", lambda a, b: a + b == 10),
        ("half = 4.5", lambda a, b: a + b == 9),
        ("high = true", lambda a, b: a + b > 9),
        ("not high", lambda a, b: a + b <= 9),
        ("d[1] = 2", lambda a, b: b == 2),
        ("d = [6, 2]", lambda a, b: (a, b) == (6, 2)),
        ("d[0] == d[1]", lambda a, b: a == b),
        ("d[0] > 2 and d[1] == 3", lambda a, b: a > 2 and b == 3),
        ("any(d == 6)", lambda a, b: 6 in (a, b)),
        ("d > 3", lambda a, b: min(a, b) > 3),
        ("d[0] > 4 and d[d[0] - 5] == 6", lambda a, b: a == b == 6),
    ],
)
def test_evidence_in_the_model_or_in_a_query(evidence, holds):
    cases = [a for a, b in itertools.product(range(1, 7), repeat=2) if holds(a, b)]
    post = ppl.parse(f"{DICE}observe {evidence}").infer()
    assert post.log_evidence == pytest.approx(math.log(len(cases) / 36))
    assert post.prob("d[0] = 6") == pytest.approx(cases.count(6) / len(cases))
    assert ppl.parse(DICE).query(f"P(d[0] = 6 | {evidence})") == pytest.approx(cases.count(6) / len(cases))


def test_observe_in_a_plate_takes_a_function_of_the_data():
    model = ppl.parse("plate i in N { data x[i]; node y[i] ~ Normal(0, 1); observe y[i] = log(x[i]) }")
    assert model.log_joint({"x": np.exp(Y)}) == pytest.approx(norm.logpdf(Y).sum())


def test_a_bare_observe_requires_data():
    model = ppl.parse("node y ~ Bernoulli(0.3); observe y")
    assert model.infer({"y": False}).log_evidence == pytest.approx(math.log(0.7))
    with pytest.raises(ppl.DataError, match="needs data"):
        model.infer()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("P(u = true | x)", 0.8),
        ("P(u == 1 | x = false)", 0.2),
        ("P(u and not x)", 0.1),
        ("P(u = true, x = true)", 0.4),
        ("P(u = true | do(x = true))", 0.5),
        ("P(x = true | do(u = true))", 0.8),
        ("P(x = true | do(p = 0.35))", 0.35),
        ("P(u = true | likelihood(x = [1, 3]))", 2.6 / 4),
        ("P(u = true | do(x = true) and likelihood(u = [1, 3]))", 0.75),
    ],
)
def test_queries(query, expected):
    model = ppl.parse(f"node u ~ Bernoulli(0.5); let p = if u then 0.8 else 0.2; node x ~ Bernoulli(p); query {query}")
    assert model.query(model.queries[0]) == pytest.approx(expected)
