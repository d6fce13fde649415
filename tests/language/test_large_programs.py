"""Programs of the size that other tools export."""

import itertools

import numpy as np
import pytest

import ppl

COIN = "node b ~ Bernoulli(0.25)\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0" + "".join(f" {'+-'[k % 2]} {k} * b" for k in range(2000)), -1000 / 4),
        (" * ".join(["(1 + b / 1000)"] * 1000), 0.75 + 1.001**1000 / 4),
        (" or ".join(f"b + {k} == 1000" for k in range(1000)), 0.25),
        (" and ".join(f"b + {k} != 0" for k in range(1000)), 0.25),
        (" xor ".join(["b"] * 1001), 0.25),
        ("".join(f"if b + 998 <= {k} then {k} else " for k in range(1000)) + "0", 998.25),
        (f"max({', '.join(f'{k} * b' for k in range(1001))})", 250),
    ],
    ids=["sum", "product", "or", "and", "xor", "else if", "max"],
)
def test_long_expression(text, expected):
    model = ppl.parse(f"{COIN}let y = 1 * ({text})")
    assert model.infer()["y"].mean == pytest.approx(expected)
    assert ppl.parse(model.to_pgm()) == model


@pytest.mark.parametrize("row", ["Bernoulli({})", "Binomial(1, {} * scale)"])
def test_match_with_over_a_thousand_rows(row):
    chances = np.random.default_rng(0).random((11, 11, 11))
    rows = (f"{i}, {j}, {k} -> {row.format(chances[i, j, k])}" for i, j, k in itertools.product(range(11), repeat=3))
    lines = [
        "data scale = 1; node x[3] ~ DiscreteUniform(11)",
        "node y ~ match x[0], x[1], x[2] {",
        *rows,
        "}",
    ]
    assert ppl.parse("\n".join(lines)).query("P(y = 1 | x[1] = 4, x[0] = 9)") == pytest.approx(chances[9, 4].mean())


@pytest.mark.parametrize("label", ["k{}", "{}"])
def test_long_match_on_an_open_domain(label):
    labels = [label.format(k) for k in range(1200)]
    rows = "\n".join(f"{name} -> {k}" for k, name in enumerate(labels))
    model = ppl.parse(f"plate i in D {{ let y[i] = match i {{ {rows} }} }}")
    members = labels[::-1] if label == "k{}" else list(range(1200))[::-1]
    assert model.infer({"D": members})["y"].mean.tolist() == list(range(1200))[::-1]


def test_long_chain_of_nodes():
    lines = [f"node x{k} ~ Bernoulli(if x{k - 1} then 0.999 else 0.001)" for k in range(1000, 0, -1)]
    model = ppl.parse("\n".join([*lines, "node x0 ~ Bernoulli(1)"]))
    assert model.log_joint({f"x{k}": True for k in range(1001)}) == pytest.approx(1000 * np.log(0.999))


@pytest.mark.parametrize("start", ["data x0 = 1", "node x0 ~ Bernoulli(1)"])
def test_chain_of_lets(start):
    model = ppl.parse("\n".join([start, *(f"let x{k} = x{k - 1} + 2" for k in range(1, 21))]))
    assert model.infer(targets="x20")["x20"].mean == 41
