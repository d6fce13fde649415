"""`predict`, against `infer` on each row and against closed forms."""

import csv
import io
import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl
from ppl.backends.trees import abreast
from ppl.cli.main import main

NET = """
domain Size = {small, "(0, 5]", None}
node A ~ Bernoulli(0.3)
node B ~ Bernoulli(if A then 0.8 else 0.1)
node C: Size ~ Categorical(match A, B {
  true, true -> [0.1, 0.2, 0.7]; _, false -> [0.5, 0.5, 0]; _, _ -> [0.3, 0.3, 0.4]
})
node n ~ Binomial(3, if B then 0.2 else 0.6)
plate i in 2 { node s[i] ~ Bernoulli(if C == small then 0.9 else 0.3 + 0.1 * i) }
let both = A and s[0]
"""
COLUMNS = {
    "B": [True, None, False, None, True],
    "C": ["None", "small", None, None, "(0, 5]"],
    "n": [None, 3, 0, None, 1],
    "s[1]": [False, None, True, None, None],
}
ROWS = [dict(zip(COLUMNS, row)) for row in zip(*COLUMNS.values())]
TARGETS = ["A", "C", "n", "s", "s[0]", "both", "n + s[0] > 2"]


def assert_rows_agree(model, found, rows, targets, step=1, **options):
    assert len(found) == len(rows) and found.exact
    for at, row in list(enumerate(rows))[::step]:
        expected = model.infer([options.get("data"), row], do=options.get("do"), method="enumerate")
        assert found.log_evidence[at] == pytest.approx(expected.log_evidence, abs=1e-10)
        for target in targets:
            assert found[target].states == expected[target].states
            np.testing.assert_allclose(found[target].probs[at], expected[target].probs, atol=1e-10)


@pytest.mark.parametrize("method", ["auto", "junction-tree", "eliminate"])
@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame, lambda _: ROWS])
def test_each_row_equals_its_own_inference(form, method):
    model = ppl.parse(NET)
    assert_rows_agree(model, model.predict(form(COLUMNS), TARGETS, method=method), ROWS, TARGETS)


@pytest.mark.parametrize("options", [{"do": {"A": True}}, {"data": {"A": False}}, {"data": {"s[0]": True}}])
def test_what_the_rows_share(options):
    model = ppl.parse(NET)
    assert_rows_agree(model, model.predict(COLUMNS, ["C", "s"], **options), ROWS, ["C", "s"], **options)


@pytest.mark.parametrize(("threads", "most_abreast"), [(1, 0), (3, 0), (1, 8000)])
@pytest.mark.parametrize("weak", [0.2, 1e-200])
def test_many_rows_with_gaps(threads, most_abreast, weak, monkeypatch):
    monkeypatch.setattr(abreast, "MOST_MESSAGE_CELLS", most_abreast)
    rng, count = np.random.default_rng(0), 45
    lines = ["node x0 ~ Bernoulli(0.4)", "node x1 ~ Bernoulli(0.7)"]
    for at in range(2, count):
        a, b = rng.choice(range(max(0, at - 8), at), 2, replace=False)
        lines.append(f"node x{at} ~ Bernoulli(if x{a} then 0.8 else if x{b} then {weak} else 0.5)")
    model, cells = ppl.parse("\n".join(lines)), rng.integers(2, size=(1600, count)).astype(float)
    cells[rng.random(cells.shape) < rng.random((1600, 1))] = np.nan
    table = pd.DataFrame(cells, columns=[f"x{at}" for at in range(count)])
    found = model.predict(table, ["x3", "x40"], threads=threads)
    for row in rng.choice(1600, 30):
        expected = model.infer(table.iloc[row].to_dict())
        assert found.log_evidence[row] == pytest.approx(expected.log_evidence, abs=1e-9)
        for name in found.targets:
            np.testing.assert_allclose(found[name].probs[row], expected[name].probs, atol=1e-10)


@pytest.mark.parametrize("threads", [1, 2])
def test_rows_of_a_grid_that_their_evidence_cuts_up(threads):
    """An order for all rows would be far worse than each row's own."""
    model = ppl.parse(
        "plate i in 12, j in 12 { let near[i, j] = if i * j == 0 then 0 else x[i - 1, j] + x[i, j - 1]\n"
        "node x[i, j] ~ Binomial(2, 0.2 + near[i, j] / 6) }"
    )
    rng = np.random.default_rng(0)
    cells = np.where(rng.random((20, 12, 12)) < 0.6, np.nan, rng.integers(3, size=(20, 12, 12)))
    found = model.predict({f"x[{i}, {j}]": cells[:, i, j] for i, j in np.ndindex(12, 12)}, "x[5, 5]", threads=threads)
    for row in (0, 7, 19):
        expected = model.infer({"x": cells[row]}, targets="x[5, 5]", method="junction-tree")
        assert found.log_evidence[row] == pytest.approx(expected.log_evidence)
        assert found["x[5, 5]"].mean[row] == pytest.approx(expected["x[5, 5]"].mean)


def test_an_intervention_on_a_let():
    model = ppl.parse("node a[2] ~ Bernoulli(0.5); let either = any(a); node b ~ Bernoulli(0.4 * either + 0.2 * a[0])")
    found = model.predict({"b": [True, False]}, "a[0]", do={"either": True})
    np.testing.assert_allclose(found["a[0]"].mean, [0.6, 0.4])


@pytest.mark.parametrize("method", ["auto", "enumerate"])
def test_columns_may_be_elements_of_an_input(method):
    model = ppl.parse(
        'domain F = {age, "a, b"}; param b[F] = [1, -2]; data x[F]; data m[2, 2]\n'
        "node y ~ Bernoulli(logit=b @ x + m[0, 1] - 3 * m[1, 0])"
    )
    other, age, low, high = np.random.default_rng(0).normal(size=(4, 40))
    table = pd.DataFrame({'x["a, b"]': other, "x[age]": age, "m[1, 0]": low, "m[0,1]": high})
    found = model.predict(table, method=method)
    np.testing.assert_allclose(found["y"].mean, 1 / (1 + np.exp(2 * other - age - high + 3 * low)))
    assert found[7].prob("y") == pytest.approx(found["y"].mean[7])
    table.loc[5, "x[age]"] = None
    with pytest.raises(ppl.DataError, match=r"x\[age\]` \(row 5 "):
        model.predict(table, method=method)


@pytest.mark.parametrize("copies", [1, 20])
def test_rows_share_an_open_domain(copies):
    model, table = ppl.parse("data g: G; data w[G]; node y ~ Bernoulli(w[g])"), {"g": ["c", "a"] * copies}
    found = model.predict(table, data={"w": {"a": 0.1, "b": 0.5, "c": 0.9}})
    assert found["y"].mean[:2] == pytest.approx([0.9, 0.1]) and found[1].prob("y") == pytest.approx(0.1)
    with pytest.raises(ppl.DataError, match="no given order"):
        model.predict(table, data={"w": [0.1, 0.9]})
    found = ppl.parse("node g ~ DiscreteUniform(G)").predict(table)
    assert found.log_evidence == pytest.approx(math.log(0.5))


@pytest.mark.parametrize("copies", [1, 20])
def test_an_empty_row_has_gaps_like_any_other(copies):
    model = ppl.parse("node x ~ Bernoulli(0.5); node a ~ Bernoulli(0.3 + 0.5 * x); observe a")
    assert model.predict({"a": [True, None] * copies})["x"].mean[:2] == pytest.approx([8 / 11, 0.5])
    with pytest.raises(ppl.DataError, match="row 1 "):
        ppl.parse("data u = 0.2; node x ~ Bernoulli(u)").predict({"u": [0.5, None] * copies})


def test_a_model_with_no_node_and_a_column_that_is_no_element():
    assert ppl.parse("data u; let a = 3 * u").predict({"u": [1, 2] * 20}, "a")["a"].mean[:2].tolist() == [3, 6]
    with pytest.raises(ppl.DataError, match="axis"):
        ppl.parse("node a ~ Bernoulli(0.3); node x[2, 2] ~ Normal(a, 1)").predict({"x[0]": [None, 1]}, "a")


def test_columns_may_be_dicts_of_rows():
    model = ppl.parse("node a ~ Bernoulli(0.5); node b ~ Bernoulli(0.5); let both = a and b")
    found = model.predict({"a": {0: True, 1: False}, "b": {1: False, 0: True}}, "both")
    assert found["both"].mean.tolist() == [1, 0]
    with pytest.raises(ppl.DataError, match="other rows"):
        model.predict({"a": {0: True, 1: False}, "b": {0: True, 2: True}})
    with pytest.raises(ppl.DataError, match="no order"):
        model.predict({"a": {True, False}})


def test_chances_sum_to_one_under_vast_logs():
    model = ppl.parse(
        "node a ~ Bernoulli(0.5); node b[9] ~ Bernoulli(0.5); factor exp(-1e15 * a); factor exp(-1e15 * (not a))"
    )
    assert model.infer(method="junction-tree")["a"].probs.sum() == pytest.approx(1)
    np.testing.assert_allclose(model.predict({"b[0]": [True, False]}, "a")["a"].probs.sum(axis=1), 1)


def test_an_impossible_row_is_found_among_many():
    model = ppl.parse(NET + "node extra[9] ~ Bernoulli(if A then 0.4 else 0.5)")
    rng = np.random.default_rng(0)
    table = {f"extra[{at}]": rng.random(900) < 0.5 for at in range(9)} | {"B": [False] * 900, "C": ["small"] * 900}
    rows = pd.DataFrame(table).to_dict("records")
    found = model.predict(table, TARGETS)
    assert_rows_agree(model, found, rows, TARGETS, step=97)
    table["C"][700] = "None"
    with pytest.raises(ppl.ImpossibleEvidence, match="row 700 "):
        model.predict(table, "A")


def test_default_targets_rows_and_most_probable_values():
    found = ppl.parse(NET).predict({"B": [True, False], "n": [1, None]})
    assert found.targets == ["A", "C", "n", "s"]
    assert found.most_probable("A").tolist() == [True, False]
    assert found[0].prob("A") == found["A"].mean[0] == pytest.approx(24 / 31)
    with pytest.raises(ppl.ModelError, match="not among the targets"):
        found["B"]


BAYES = """
param shift = 2
data noise
node kind ~ Bernoulli(0.25)
node height ~ Normal(shift * kind, noise)
node width ~ Normal(-shift * kind, 1)
"""


def test_continuous_columns_and_inputs():
    rng = np.random.default_rng(0)
    height, width, noise = rng.normal(size=300), rng.normal(size=300), rng.uniform(0.5, 2, 300)
    width[::3] = np.nan
    found = ppl.parse(BAYES).predict({"height": height, "width": width, "noise": noise}, ["kind", "width"])
    chance = 1 / (1 + 3 * np.exp(-(2 * height - 2) / noise**2 - np.nan_to_num(-2 * width - 2)))
    assert found.exact
    np.testing.assert_allclose(found["kind"].mean, chance, atol=1e-10)
    np.testing.assert_allclose(found["width"].mean, np.where(np.isnan(width), -2 * chance, width), atol=1e-10)
    densities = np.exp(-0.5 * ((height[0] - np.array([0, 2])) / noise[0]) ** 2) / noise[0] / math.sqrt(2 * math.pi)
    assert found.log_evidence[0] == pytest.approx(math.log(densities @ [0.75, 0.25]))


def test_continuous_unknowns_are_sampled_for_each_row():
    model = ppl.parse("node a ~ Normal(0, 1); node b ~ Normal(a, 1); node c ~ Normal(b, 1)")
    found = model.predict({"a": [0, 4, -2], "c": [2, 4, 6]}, "b", method="gibbs", seed=0)
    assert found.converged and not found.exact
    np.testing.assert_allclose(found["b"].mean, [1, 4, 2], atol=0.12)
    with pytest.raises(ppl.ModelError, match="`param`"):
        model.predict({"c": [2, 4, 6]}, "b")


def test_a_size_may_differ_from_row_to_row():
    model = ppl.parse("data k; node coin[k] ~ Bernoulli(0.5); let luck = all(coin)")
    np.testing.assert_allclose(model.predict({"k": [1, 3]}, "luck")["luck"].mean, [0.5, 0.125])


@pytest.mark.parametrize(
    ("table", "error", "words"),
    [
        ({"B": [True, False], "C": ["small", "None"]}, ppl.ImpossibleEvidence, "row 1 .*`B = false` and `C = None`"),
        ({"C": ["small", "smal"]}, ppl.DataError, "row 1 .*smal"),
        ({"n": [1, 2, 1.5]}, ppl.DataError, "row 2 .*1.5"),
        ({"n": [1, 4]}, (ppl.DataError, ppl.ImpossibleEvidence), "row 1 "),
        ({"n": [1, 2], "B": [True]}, ppl.DataError, "has 1 value"),
        ({"nn": [1, 2]}, ppl.DataError, "`nn`"),
        ({"n": []}, ppl.DataError, "no rows"),
        (pd.DataFrame({"s": [True, False]}), ppl.DataError, "array"),
        (7, ppl.DataError, "`int`"),
    ],
)
def test_a_fault_is_named_with_its_row(table, error, words):
    with pytest.raises(error, match=words):
        ppl.parse(NET).predict(table, "A")


def test_the_command(tmp_path, capsys):
    (tmp_path / "net.pgm").write_text(NET)
    (tmp_path / "cases.csv").write_text("\ufeffid;b;N\r\n7;TRUE;\r\n;;\r\n8;false;NA\r\n9;;\r\n", newline="")
    arguments = ["predict", str(tmp_path / "net.pgm"), str(tmp_path / "cases.csv"), "--target", "A"]
    assert main([*arguments, "--log-evidence"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["row"] for row in rows] == ["2", "4", "5"]
    assert [float(row["P(A = true)"]) for row in rows] == pytest.approx([24 / 31, 6 / 69, 0.3])
    assert [float(row["log_evidence"]) for row in rows] == pytest.approx(np.log([0.31, 0.69, 1]))
    assert main([*arguments, "--json"]) == 0
    assert [row["A"] for row in json.loads(capsys.readouterr().out)["rows"]] == [True, False, False]
    assert main([*arguments, "--out", str(tmp_path / "cases.csv")]) != 0


def test_the_command_keeps_row_numbers_beside_a_node_called_row(tmp_path, capsys):
    (tmp_path / "m.pgm").write_text("node row ~ Bernoulli(0.25); node b ~ Bernoulli(0.5)")
    (tmp_path / "t.csv").write_text("b\ntrue\n")
    main(["predict", str(tmp_path / "m.pgm"), str(tmp_path / "t.csv")])
    header, line = capsys.readouterr().out.splitlines()
    assert header.startswith("row_,row,") and line.startswith("2,false,")
