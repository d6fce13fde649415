"""What users do with a learned model: refit it, score the table again, save the fit and look at it."""

import numpy as np
import pytest

import ppl
from ppl.errors import DataError

MIXED = """
node g: {a, b, c} ~ Categorical([0.2, 0.3, 0.5])
node x ~ Normal(0, 1)
node y ~ match g {
  a -> Normal(1 + 2 * x, 1)
  b -> Normal(1 - x * 2, 1)
  _ -> Normal(5 + 6 * x, 7)
}
"""


def mixed_rows():
    rng = np.random.default_rng(0)
    g, x = np.array(["a"] * 30 + ["b"] * 30 + ["c"] * 2), rng.normal(3, 2, 62)
    return {"g": g, "x": x, "y": np.where(g == "a", -x, 3 * x) + rng.normal(size=62)}


def test_written_normals_are_refitted_by_least_squares():
    rows = mixed_rows()
    fit = ppl.parse(MIXED).fit(rows)
    x, y = rows["x"], rows["y"]
    slopes, intercepts = np.transpose([np.polyfit(x[own], y[own], 1) for own in (slice(30), slice(30, 60))])
    assert fit.params["y slope on x"] == pytest.approx(slopes)
    assert fit.params["y intercept"] == pytest.approx(intercepts)
    assert fit.params["x sd"] == pytest.approx(x.std())
    assert fit.params["g table"] == pytest.approx(np.array([30.5, 30.5, 2.5]) / 63.5)
    assert "Normal(5 + 6 * x, 7)" in fit.model.to_pgm()
    assert any("too few rows" in note for note in fit.notes)
    assert ppl.parse(fit.model.to_pgm()).score(rows).log_likelihood == pytest.approx(fit.log_likelihood)


def test_a_written_line_is_refitted_through_gaps():
    rows = mixed_rows()
    x, y = rows["x"][:30], np.where(np.arange(30) < 10, np.nan, rows["y"][:30])
    fit = ppl.parse("node x ~ Normal(0, 1)\nnode y ~ Normal(-1 + 1 * x, 1)").fit({"x": x, "y": y})
    assert [fit.params["y slope on x"], fit.params["y intercept"]] == pytest.approx(np.polyfit(x[10:], y[10:], 1), 1e-3)
    assert fit.params["x intercept"] == pytest.approx(x.mean())


def test_columns_that_are_no_measurements():
    rng, count = np.random.default_rng(0), 900
    days = np.datetime64("2024-01-01") + rng.integers(60, size=count)
    table = {
        "admitted": days.astype(str),
        "packed": [int(str(day).replace("-", "")) for day in days],
        "record": rng.choice(10**8, count, replace=False) + 10**8,
        "case no": rng.choice(10**6, count, replace=False),
        "income": rng.choice(10**6, count, replace=False),
        "ward code": 7 * rng.integers(1, 30, count),
        "icd": rng.choice(["250.0", "250.00", "V58"], count),
    }
    model = ppl.learn_structure(table)
    assert set(model.left_out) == {"admitted", "packed", "record", "case no"}
    posterior = model.infer()
    assert len(posterior["ward code"].states) == 29
    assert list(posterior["icd"].states) == ["250.0", "250.00", "V58"]


def test_a_fraction_matches_however_it_is_spelt(tmp_path):
    (path := tmp_path / "doses.csv").write_text("dose\n" + "0.50\n2.50\n1.00\n2.5\n" * 10)
    assert ppl.learn_structure(path, smoothing="none").score(path).mean == pytest.approx(-1.5 * np.log(2))
    fit = ppl.parse("node dose ~ Table()").fit({"dose": np.array([0.5, 2.5, 1, 2.5])}, smoothing="none")
    assert fit.params["dose table"].tolist() == [0.25, 0.25, 0.5]
    with pytest.raises(DataError, match="not one of its values"):
        ppl.parse('node icd: {"401.9", V58} ~ Categorical([0.5, 0.5])').score({"icd": ["401.90", "V58"]})


def test_values_that_differ_in_case_are_noted():
    fit = ppl.parse("node x ~ Table()").fit({"x": ["yes", "Yes", "no"]})
    assert any("letter case" in note for note in fit.notes)


def test_predictions_show_as_a_table():
    model = ppl.parse('node a: {"<b>", c} ~ Categorical([0.25, 0.75])\nnode z ~ Bernoulli(0.5)')
    html = model.predict({"z": [True] * 25}, targets="a")._repr_html_()
    assert "a: &lt;b&gt;" in html
    assert html.count(">0.75<") == 20
    assert "and 5 more rows" in html


def test_hill_climbing_looks_past_a_summit_among_equivalent_graphs():
    # A first edge that points the wrong way leads to a full triangle, which no single move improves.
    rng = np.random.default_rng(0)
    for child, first, second in ("abc", "bac", "cab", "cba"):
        table = {first: rng.normal(size=3000), second: rng.normal(size=3000)}
        table[child] = table[first] + 0.8 * table[second] + 0.3 * rng.normal(size=3000)
        model = ppl.learn_structure(table, "hill-climbing")
        assert ppl.structural_distance(model, [(first, child), (second, child)]) == 0


@pytest.mark.parametrize("text", ["x;n\na;1.5\nb;0.5\n", "x\tn\na\t1,5\nb\t0,5\n"])
def test_weights_settle_the_decimal_mark(tmp_path, text):
    (path := tmp_path / "rows.csv").write_text(text)
    fit = ppl.parse("node x ~ Table()").fit(path, weights="n", smoothing="none")
    assert fit.params["x table"].tolist() == [0.75, 0.25]


def test_doubtful_states_and_exact_relations_are_noted():
    rng = np.random.default_rng(0)
    smokes = rng.random(200) < 0.5
    table = {"smokes": smokes, "packs": smokes * rng.normal(9, 2, 200), "stage": rng.choice(["I", "II", "?"], 200)}
    model = ppl.learn_structure(table)
    assert [note.split(" ")[:2] for note in model.notes] == [["In", "`stage`,"], ["`packs`", "follows"]]
    fit = model.fit(table)
    assert fit.converged
    assert fit.params["packs sd"] == pytest.approx([table["packs"][smokes].std()])
