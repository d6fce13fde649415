"""Domains, subscripts, labels and `match`."""

import numpy as np
import pytest

import ppl


def mean(text, data=None, name="y"):
    return np.asarray(ppl.parse(text).infer(data, targets=name)[name].mean).tolist()


@pytest.mark.parametrize(
    ("domain", "members"),
    [
        ("{b, a}", ["b", "a"]),
        ("{5, -1, 2}", [5, -1, 2]),
        ("-1..1", [-1, 0, 1]),
        ("3", [0, 1, 2]),
        ("K", [0, 1]),
        ("K + 1..2 * K", [3, 4]),
        ("size(E) - 1", [0, 1]),
        ("E", ["x", "y", "z"]),
        ("bool", [False, True]),
    ],
)
@pytest.mark.parametrize("form", ["domain D = {0}; node v ~ DiscreteUniform(D)", "node v: {0}"])
def test_members(domain, members, form):
    found = ppl.parse("data K = 2; domain E = {x, y, z}\n" + form.format(domain)).infer()["v"]
    assert list(found.states) == members
    assert found.probs == pytest.approx(1 / len(members))


@pytest.mark.parametrize(
    ("data", "members"),
    [
        ({"D": 3, "g": [0, 0]}, [0, 1, 2]),
        ({"D": ["z", "a"], "g": ["a"]}, ["z", "a"]),
        ({"g": ["z", "a", "z"]}, ["a", "z"]),
        ({"g": [2, 1, 2]}, [1, 2]),
        ({"g": [10, 0]}, [0, 10]),
    ],
)
def test_an_open_domain_takes_its_members_from_the_data(data, members):
    assert list(ppl.parse("data g[rows]: D; node v ~ DiscreteUniform(D)").infer(data)["v"].states) == members


STEPS = "plate t in D { data x[t]; let y[t] = if first(t) or last(t) then 0 else x[t + 1] - x[t - 1] }"
X = {"x": [1, 2, 4, 8]}
VALUES = [
    ("data x[1..3] = [5, 6, 7]; let y = x[1]", None, 5),
    ("data x[{7, 3}] = [5, 6]; let y = x[3]", None, 6),
    ("data x[bool] = [5, 6]; let y = [x[true], x[0]]", None, [6, 5]),
    ("data x[{true, false}] = [5, 6]; data b = false; let y = [x[true], x[b]]", None, [5, 6]),
    ("data x[{True, False}] = [5, 6]; data b = false; let y = [x[true], x[b]]", None, [5, 6]),
    ('data x[{a, b}] = [5, 6]; let y = [x[b], x["a"]]', None, [6, 5]),
    ("data x[{a, b, c}] = [5, 6, 7]; plate k in {c, a} { let y[k] = x[k] }", None, [7, 5]),
    ("data x[D]; let y = x[north]", {"x": {"south": 1, "north": 2}}, 2),
    ("data x[D]; let y = x[2004]", {"x": [1, 2], "D": [2000, 2004]}, 2),
    ("data x[D]; plate i in N { data g[i]: D; let y[i] = x[g[i]] }", {"x": [5, 6], "g": [2, 1, 2]}, [6, 5, 6]),
    ("data x[D]; plate i in N { data g[i]: D; let y[i] = x[g[i]] }", {"x": [5, 6], "g": [1, 0, 1]}, [6, 5, 6]),
    ("data N; data x[N]; plate i in 1..N-1 { let y[i] = x[i] - x[i - 1] }", X | {"N": 4}, [1, 2, 4]),
    ("data x[4]; plate i in 4 { let y[i] = x[3 - i] + x[(i + 1) % 4] }", X, [10, 8, 10, 2]),
    (STEPS, X, [0, 3, 6, 0]),
    (STEPS, X | {"D": [2000, 2004, 2008, 2012]}, [0, 3, 6, 0]),
    (STEPS, X | {"D": ["mon", "tue", "wed", "thu"]}, [0, 3, 6, 0]),
    (STEPS + "; domain D = {9, 1, 4, 5}", X, [0, 3, 6, 0]),
    (STEPS + "; domain D = {d, c, b, a}", X, [0, 3, 6, 0]),
    ("data x[{1, 2, 4, 5}]; plate t in {4, 5} { let y[t] = x[t - 2] }", X, [1, 2]),
    ("data x[{a, b, c, d}]; plate t in {c, d} { let y[t] = x[t - 1] }", X, [2, 4]),
    ("domain D = {0, 1, 3, 4}; data x[D]; plate t in D { let y[t] = x[5 - (t + 1)] }", X, [8, 4, 2, 1]),
    ("plate t in D { let y[t] = t - 2000 + (t > 2001) }", {"D": [2000, 2004]}, [0, 5]),
    ("plate t in {lo, mid, hi} { let y[t] = (t < hi) + (mid <= t) }", None, [1, 2, 1]),
    ("plate t in D { let y[t] = 1 * (t > b) }", {"D": ["c", "b", "a"]}, [0, 0, 1]),
    ("plate s in {a, b}, t in {b, c} { let y[s, t] = 1 * (s == t) }", None, [[0, 0], [1, 0]]),
    ("plate s in {a, b}, t in D { let y[s, t] = 1 * (t == s) }", {"D": ["b", "c"]}, [[0, 0], [1, 0]]),
    ("plate s in {a, b}, t in D { let y[s, t] = 1 * (s == t) }", {"D": ["b", "c"]}, [[0, 0], [1, 0]]),
    ("plate d in D { plate n in L[d] { data w[d, n] }; let y[d] = sum(w[d]) }", {"w": [[1, 2], [], [4]]}, [3, 0, 4]),
    ("plate d in D { data w[d, L[d]]; let y[d] = size(L[d]) + sum(w) }", {"w": [[1, 2], [], [4]]}, [9, 7, 8]),
    ("plate d in D { data w[d, L[d]] }; let y = mean(w) + w[1, 0]", {"w": [[1, 2], [6]]}, 9),
    ("plate d in 2 { data n[d]; let y[d] = sum(k in 1..n[d]: k) }", {"n": [3, 4]}, [6, 10]),
    ("plate i in 3 { plate j in i..2 { let z[i, j] = 10 * i + j } }; let y = z[1, 2] + sum(z[2])", None, 34),
    ("plate t in D { let y[t] = match t { b -> 1; _ -> 2 } }", {"D": ["a", "b"]}, [2, 1]),
    ("plate t in D { let y[t] = match t { 4 -> 1; 2 -> 5 } }", {"D": [2, 4]}, [5, 1]),
    ("plate t in N { data g[t]: D; let y[t] = match g[t] { true -> 1; false -> 5 } }", {"g": [True, False]}, [1, 5]),
    (
        "plate t in 1..3, b in bool { let y[t, b] = match t, b { 2, _ -> 1; _, 1 -> t; _, _ -> 0 } }",
        None,
        [[0, 1], [1, 1], [0, 3]],
    ),
    ("plate t in D { data x[t]; let y[t] = match t { 0 -> 0; _ -> x[t - 1] } }", X, [0, 1, 2, 4]),
    ("data x[{a, b}] = [5, 6]; data c = 1; let y = x[if c then b else a]", None, 6),
    ('data a = 1; data k: {a, b} = "a"; let y = match k { "a" -> a; b -> 2 }', None, 1),
    ("data n: int = 4000000000; let y = n * n * n", None, 6.4e28),
    ("let y[2, 3] = [1, 2, 3]", None, [[1, 2, 3], [1, 2, 3]]),
    ("plate i in 2 { data x[i] = 7; data z[i] = [1, 2]; let y[i] = x[i] + z[i] }", None, [8, 9]),
    ("data x = 1; param p = 2 * x; let y = p", {"x": 4}, 8),
    ("param p: positive = 2 ~ Gamma(1, 1); let y = p", {"p": 5}, 5),
]


@pytest.mark.parametrize(("text", "data", "expected"), VALUES)
def test_value(text, data, expected):
    assert mean(text, data) == expected


@pytest.mark.parametrize(
    "law",
    [
        "Categorical([0.2, 0.8])",
        "Categorical(if true then [0.2, 0.8] else [1, 0])",
        "Categorical(match b { true -> [0.4, 0.6]; false -> [0, 1] })",
        "match b { true -> Categorical([0.4, 0.6]); false -> Categorical([0, 1]) }",
        "if b then Categorical([0.4, 0.6]) else Categorical(p)",
        "Categorical([[0, 1], [0.4, 0.6]][b])",
        "Categorical(logits = [0, log(4)])",
        "Categorical([0.2008, 0.8032])",
    ],
)
def test_a_literal_fills_the_declared_type_by_position(law):
    model = ppl.parse(f"domain D = {{z, a}}; data p[D] = [0, 1]; node b ~ Bernoulli(0.5); node x: D ~ {law}")
    assert model.query("P(x = z)") == pytest.approx(0.2)


def test_categorical_takes_the_domain_of_its_last_axis():
    model = ppl.parse("data p[2, 3..4] = [[0.1, 0.9], [0.6, 0.4]]; node x[2] ~ Categorical(p)")
    found = model.infer()["x"]
    assert list(found.states) == [3, 4]
    np.testing.assert_allclose(found.probs, [[0.1, 0.9], [0.6, 0.4]])


def test_a_random_subscript_and_a_random_step():
    model = ppl.parse("""
        domain D = {a, b, c}
        data x[D] = [1, 10, 100]
        node k: D ~ Categorical([0.2, 0.3, 0.5])
        let y = if k == a then 0 else x[k - 1]
    """)
    assert model.infer()["y"].mean == pytest.approx(0.3 + 5)


def test_a_literal_branch_takes_the_open_domain_of_the_others():
    model = ppl.parse("data p[D]; node c: bool; node x ~ if c then Categorical([0.2, 0.8]) else Categorical(p)")
    for members in (["u", "v"], [1, 2]):
        found = model.infer({"p": [0.5, 0.5], "D": members})["x"]
        assert (list(found.states), found.probs.tolist()) == (members, pytest.approx([0.35, 0.65]))


def test_categorical_along_a_ragged_axis():
    text = "plate d in 2 { data p[d, L[d]]; node z[d] ~ Categorical(p[d]); let y[d] = p[d, z[d]] }"
    assert mean(text, {"p": [[1], [0.2, 0.8]]}) == pytest.approx([1, 0.68])


@pytest.mark.parametrize("domain", ["1..3", "{a, b, c}", "3"])
def test_density_reads_a_literal_as_a_node_does(domain):
    text = f"node x: {domain} ~ Categorical([0.2, 0.3, 0.5]); let y = density(Categorical([0.1, 0.2, 0.7]), x)"
    assert mean(text) == pytest.approx(0.43)


def test_a_typed_node_takes_its_axes_from_a_truncated_distribution():
    assert mean("node y: 0..1 ~ Truncated(Poisson([1, 2]), upper = 1)") == pytest.approx([1 / 2, 2 / 3])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("match sum(z[i]) { 0 -> 8; 1 -> 0; 2 -> 0; 3 -> 16 }", 3),
        ("if any(z[i]) then [8, 0, 0][sum(z[i]) - 1] else 0", 3),
        ("[0, 2][sum(k in 2: z[i, k] and not z[i, k + 1])]", 1),
    ],
)
def test_a_range_that_only_the_elements_together_respect(value, expected):
    text = f"plate i in 3 {{ node z[i, 3] ~ Bernoulli(0.5); let y[i] = {value} }}"
    assert mean(text) == pytest.approx([expected] * 3)


@pytest.mark.parametrize(
    "text",
    [
        "node z[3] ~ Bernoulli(0.5); node y ~ Bernoulli(if sum(z) == 1 then 1.5 - z[0] / 10 else 0.5)",
        "node z[99] ~ Bernoulli(0.5); node y ~ Bernoulli(if sum(z) == 50 then 1.5 - z[0] / 10 else 0.5)",
        "node k ~ Poisson(5000); let y = if k == 5000 then [1, 2][k] else 0",
        "node u ~ Normal(0, 9); let y = if u > 7 and u < 8 then [1, 2][5] else 0",
    ],
)
def test_a_fault_in_a_rare_case_is_found(text):
    with pytest.raises(ppl.ModelError, match=r"between 0 and 1|outside"):
        ppl.parse(text).explain()


def test_match_on_a_count():
    model = ppl.parse(
        "node n ~ Binomial(3, 0.5); node y ~ match n { 0 -> Bernoulli(1); 3 -> Bernoulli(0.5); _ -> Bernoulli(0) }"
    )
    assert model.query("P(y = true)") == pytest.approx(1.5 / 8)


def test_branches_over_different_integers_are_numbers():
    model = ppl.parse("node b ~ Bernoulli(0.5); node x ~ if b then DiscreteUniform(1..2) else DiscreteUniform({2, 7})")
    assert [model.query(f"P(x = {k})") for k in (1, 2, 3, 7)] == pytest.approx([0.25, 0.5, 0, 0.25])
