"""How text is split into statements, names and labels."""

import itertools

import pytest

import ppl

PLATE = "plate i in 3 {\n  node x[i] ~ Bernoulli(0.5)\n  factor x[i] > 0\n}"
SAME = [
    ("let a = 1 # one\n\n\nlet b = 2", "let a = 1; let b = 2;"),
    ("let a = 1\nlet b = 2", "\ufeff;\r\nlet a = 1;;\r\n\tlet b = 2 # no newline"),
    ("let a = exp(1 + 2)", "let a = exp(\n1 # one\n+ 2\n)"),
    ("let a = [1, 2]", "let a = [\n1\n,\n2,\n]"),
    ("let a = 1 + 2 * 3", "let a =\n1 +\n\n2 *\n3"),
    ("let a = 1 < 2 and not 2 >= 3", "let a = 1 <\n2 and\nnot\n2 >=\n3"),
    ("let a = (2 > 1)", "let a = (2 >\n1)"),
    ("let a = if true then 1 else 2", "let a = if true\n  then 1 # yes\n\n  else 2"),
    ("node a ~ Normal(0, 1)", "node a ~\n  Normal(0, 1)"),
    ("domain D = {a, b}", "domain D = {\n  a,\n  b,\n}"),
    ("let a = exp(match true { true -> 1; false -> -2 })", "let a = exp(match true {\ntrue -> 1\n\nfalse ->\n-2\n})"),
    (PLATE, "plate i in 3 <\n  node x[i] ~ Bernoulli(0.5)\n  factor x[i] > 0\n>"),
    (PLATE, "plate i in 3 < node x[i] ~ Bernoulli(0.5); factor x[i] > 0 >"),
    (PLATE, PLATE.replace(" {", "\n{")),
    ("plate i in 2 { plate j in 2 { node x[i, j]: bool } }", "plate i in 2 <plate j in 2 <node x[i, j]: bool>>"),
    ("plate i in 2 { plate j in 2 { node x[i, j]: bool } }", "plate i in 2 {plate j in 2 <node x[i, j]: bool>}"),
    ("let a = 1", "let `a` = (1)"),
    ("let a = [0.5, 1000.0, 2.0]", "let a = [.5, 1e3, 2.]"),
    ("node a: bool; query P(a == true | a == true)", "node a: bool; query P(a = true | a = true)"),
]


@pytest.mark.parametrize(("plain", "other"), SAME)
def test_layout_does_not_change_the_model(plain, other):
    assert ppl.parse(plain) == ppl.parse(other)


@pytest.mark.parametrize(
    "name", ["θ", "降雨", "वर्षा", "`blood pressure`", "`if`", "`a#b`", "sd", "P", "Normal", "do", "count", "unit"]
)
def test_only_keywords_are_reserved(name):
    model = ppl.parse(f"""
        node {name} ~ Bernoulli(0.25)
        node y ~ Bernoulli(if {name} then sd([0, 0.5, 1]) else 0.1)
        data n: count = 1
        data p: unit = 0.5
    """)
    assert model.query(f"P({name} = true | y)") == pytest.approx(0.125 / (0.125 + 0.075))


def test_quoted_labels_take_json_escapes():
    model = ppl.parse(r'node x: {"<5", "a \"b\"", "\u00e9#;", "if", -1} ~ Categorical([0.1, 0.2, 0.3, 0.15, 0.25])')
    assert list(model.infer()["x"].states) == ["<5", 'a "b"', "é#;", "if", -1]
    assert model.query('P(x = "é#;")') == pytest.approx(0.3)
    assert model.query("P(x = -1)") == pytest.approx(0.25)


def test_statement_order_does_not_matter():
    lines = [
        "domain Grass = {dry, wet}",
        "node rain ~ Bernoulli(p)",
        "let grass = if rain then wet else dry",
        "data p = 0.3",
    ]
    for order in itertools.permutations(lines):
        assert ppl.parse("\n".join(order)).query("P(grass = wet)") == pytest.approx(0.3)


def test_a_ragged_domain_may_be_used_before_its_plate():
    lines = ["let n = size(tokens[1])", "data D", "plate d in D, k in tokens[d] { data w[d, k] }"]
    for order in itertools.permutations(lines):
        assert ppl.parse("\n".join(order)).infer({"D": 2, "w": [[1], [1, 2, 3]]})["n"].mean == 3


def test_equals_in_a_query_leaves_a_distribution_its_keywords():
    model = ppl.parse("node x ~ Bernoulli(0.3)")
    assert model.query("P(density(Normal(if x = true then 0 else 9, var = 1), 0) > 0.1)") == pytest.approx(0.3)
