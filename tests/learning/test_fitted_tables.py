import itertools
import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl
from ppl.cli.main import main
from ppl.learning.tables import tally

PAIR = "node A ~ Table()\nnode B ~ Table(A)"
GAPS = {"A": [0, 0, 1, 1, None, None], "B": [0, 0, 1, 1, 1, 1]}


@pytest.fixture(params=["listed", "trees"])
def engine(request, monkeypatch):
    if request.param == "trees":
        monkeypatch.setattr(tally, "is_tiny", lambda *_: False)


def random_network(rng, count=6):
    sizes = rng.integers(2, 4, count).tolist()
    parents = [sorted(rng.permutation(at)[: rng.integers(3)].tolist()) for at in range(count)]
    tables = [rng.dirichlet([0.7] * size, [sizes[p] for p in own]) for size, own in zip(sizes, parents)]
    lines = [f"node x{at}: {sizes[at]} ~ Table({', '.join(f'x{p}' for p in own)})" for at, own in enumerate(parents)]
    return ppl.parse("\n".join(lines)), parents, tables


def joint_of(parents, tables):
    operands = [part for at, own in enumerate(parents) for part in (tables[at], [*own, at])]
    return np.einsum(*operands, range(len(parents)))


def drawn_rows(rng, joint, count, missing):
    rows = np.column_stack(np.unravel_index(rng.choice(joint.size, count, p=joint.ravel()), joint.shape)).astype(float)
    rows[rng.random(rows.shape) < missing] = np.nan
    return rows


def picked(row):
    return tuple(slice(None) if math.isnan(cell) else int(cell) for cell in row)


def as_frame(rows):
    return pd.DataFrame(rows).add_prefix("x")


def test_no_row_with_a_gap_is_dropped(engine):
    fit = ppl.parse(PAIR).fit(GAPS, smoothing="none")
    assert fit.converged and fit.exact and fit.method == "EM"
    assert fit.model.query("P(A = 1)") == pytest.approx(2 / 3, abs=1e-6)
    assert fit.log_likelihood == pytest.approx(2 * math.log(1 / 3) + 4 * math.log(2 / 3))


@pytest.mark.parametrize(
    ("options", "added"),
    [({}, 0.5), ({"smoothing": 2}, 2), ({"smoothing": "BDeu", "strength": 6}, 1), ({"smoothing": 0}, 0)],
)
def test_counts_are_smoothed(options, added):
    model = ppl.parse("node A: {x, y, z} ~ Table()\nnode B: bool ~ Table(A)")
    fit = model.fit({"A": ["x", "x", "x", "y"], "B": [True, True, False, True]}, **options)
    counts = np.array([[1, 2], [0, 1], [1, 1] if not added else [0, 0]]) + added
    assert fit.params["B table"] == pytest.approx(counts / counts.sum(axis=1, keepdims=True))
    assert fit.method == "counts" and any("`B` at [z]" in note for note in fit.notes)


@pytest.mark.parametrize("seed", range(6))
def test_em_ends_at_a_fixed_point_of_brute_force(seed, engine):
    rng = np.random.default_rng(seed)
    model, parents, tables = random_network(rng)
    rows, weights = drawn_rows(rng, joint_of(parents, tables), 120, 0.3), rng.gamma(2, size=120)
    rows[:, seed % 3] = np.nan_to_num(rows[:, seed % 3])
    fit = model.fit(as_frame(rows), weights=weights, tol=1e-12)
    found = [fit.params[f"x{at} table"] for at in range(6)]
    joint = joint_of(parents, found)
    expected, logs = np.zeros(joint.shape), np.log([joint[picked(row)].sum() for row in rows])
    for row, weight in zip(rows, weights):
        expected[picked(row)] += weight * joint[picked(row)] / joint[picked(row)].sum()
    for at, own in enumerate(parents):
        counts = np.einsum(expected, range(6), [*own, at]) + 0.5
        assert found[at] == pytest.approx(counts / counts.sum(axis=-1, keepdims=True), abs=1e-6)
    assert fit.converged and fit.log_likelihood == pytest.approx(weights @ logs) and np.diff(fit.trace).min() > -1e-9
    score = fit.model.score(as_frame(rows), weights=weights)
    assert score.by_row == pytest.approx(logs) and score.mean == pytest.approx(weights @ logs / weights.sum())
    assert ppl.parse(fit.model.to_pgm()) == fit.model


def test_a_limit_is_not_convergence():
    fit = ppl.parse(PAIR).fit(GAPS, smoothing=0, max_iter=2)
    assert not fit.converged and fit.iterations == 2


def test_weights_are_repeats(tmp_path):
    model, rows = ppl.parse(PAIR), {"A": ["u", "v", None, "v"], "B": ["p", "q", "q", "p"]}
    repeated = {name: np.repeat(np.array(cells, dtype=object), [3, 1, 2, 0]) for name, cells in rows.items()}
    (tmp_path / "rows.csv").write_text("a;b;Count\nu;p;3\n;;\nv;q;1\nNA;q;2\nv;p;0\n")
    expected, counted = model.fit(repeated), rows | {"count": [3, 1, 2, 0]}
    for table in (counted, pd.DataFrame(counted), pl.DataFrame(counted), tmp_path / "rows.csv"):
        fit = model.fit(table, weights="count")
        assert fit.params["B table"] == pytest.approx(expected.params["B table"], abs=1e-4)
        assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)


def test_a_hidden_node_is_found_from_several_starts(engine):
    rng = np.random.default_rng(0)
    kind = rng.random(2000) < 0.3
    table = {f"y{at}": rng.random(2000) < np.where(kind, 0.9, 0.2) for at in range(5)}
    blank = ppl.parse("node H: 2 ~ Table()\n" + "\n".join(f"node y{at} ~ Table(H)" for at in range(5)))
    even = "Bernoulli(match H { 0 -> 0.5; 1 -> 0.5 })"
    saddle = ppl.parse("node H: 2 ~ Categorical([0.5, 0.5])\n" + "\n".join(f"node y{at} ~ {even}" for at in range(5)))
    for model in (blank, saddle):
        fit = model.fit(table, seed=1)
        assert fit.converged and len(fit.restarts) == 10
        assert sorted(fit.params["H table"]) == pytest.approx([0.3, 0.7], abs=0.04)
    again = fit.model.fit(table)
    assert len(again.restarts) == 1 and again.params["H table"] == pytest.approx(fit.params["H table"], abs=1e-4)


def test_only_blank_tables_are_fitted_beside_written_ones():
    model = ppl.parse("node ill: bool ~ Table()\nnode test ~ Bernoulli(if ill then 0.9 else 0.2)")
    fit = model.fit({"test": [True] * 41 + [False] * 59}, smoothing=0)
    assert fit.model.query("P(ill = true)") == pytest.approx((0.41 - 0.2) / 0.7, abs=1e-5)
    assert fit.model.query("P(test = true | ill = true)") == pytest.approx(0.9)


def test_a_let_stays_a_parent_and_may_be_a_column():
    roots = "node a ~ Bernoulli(0.3)\nnode b ~ Bernoulli(0.4)\n"
    model = ppl.parse(roots + "let any = a or b\nnode c ~ Bernoulli(if any then 0.8 else 0.1)")
    table = pd.DataFrame(model.simulate(n=500, seed=0))
    for columns in (["a", "b", "c"], ["a", "any", "c"]):
        fit = model.fit(table[columns], smoothing=0)
        assert fit.params["c table"][:, 1] == pytest.approx(table.groupby("any").c.mean().to_numpy(), abs=1e-5)
        assert "match any" in fit.model.to_pgm()
    table.loc[7, ["a", "any"]] = True, False
    with pytest.raises(ppl.ImpossibleEvidence, match="row 7"):
        model.fit(table)
    assert model.score(table).log_likelihood == -math.inf and "row 7" in repr(model.score(table))


def test_tables_in_plates_and_over_expressions(engine):
    model = ppl.parse("plate i in N { node A[i]: 2 ~ Table()\nnode B[i]: 2 ~ Table(A[i] == 1) }")
    fit = model.fit(GAPS, smoothing=0)
    assert fit.params["A table"] == pytest.approx([1 / 3, 2 / 3], abs=1e-6)
    assert fit.model.score(GAPS).log_likelihood == pytest.approx(fit.log_likelihood)
    tied = ppl.parse("node A: 2 ~ Table()\nplate i in 2 { node B[i]: 2 ~ Table(A) }")
    fit = tied.fit({"A": [0, 0, 1], "B[0]": [0, 1, 1], "B[1]": [0, 0, None]}, smoothing=0)
    assert fit.params["B table"] == pytest.approx(np.array([[0.75, 0.25], [0, 1]]), abs=1e-6)


def test_an_intervention_teaches_nothing_about_its_own_table():
    fit = ppl.load("sprinkler").fit({"Rain": [True, False, False, False]}, do={"Cloudy": True}, smoothing=0)
    assert fit.model.query("P(Rain = true | Cloudy = true)") == pytest.approx(0.25)
    assert fit.model.query("P(Cloudy = true)") == pytest.approx(0.5)
    assert any("says nothing" in note and "`Cloudy`" in note for note in fit.notes)


def test_awkward_labels_survive_every_format(tmp_path):
    labels = ["<5", "B", "_", "true story", 'a"b', "None"]
    model = ppl.parse("node `a b`: kinds ~ Table()\nnode B ~ Table(`a b`)\nnode C ~ Table(B, `a b`)")
    table = pd.DataFrame({"a b": labels * 2, "B": [3, 7, 7] * 4, "C": [True, False] * 6})
    fit = model.fit(table)
    assert fit.model.score(table).log_likelihood == pytest.approx(fit.log_likelihood)
    for suffix in ("pgm", "bif", "net", "xdsl"):
        fit.model.save(tmp_path / f"m.{suffix}")
        loaded = ppl.load(tmp_path / f"m.{suffix}").infer()
        assert loaded["C"].probs == pytest.approx(fit.model.infer()["C"].probs)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"A": ["x", "w"]}, {}, "row 1 of the table, `A` is `w`"),
        ({"A": ["x", "y"]}, {"smoothing": "bdue"}, "bdeu"),
        ({"A": ["x", "y"]}, {"smoothing": -1}, "0 or more"),
        ({"A": ["x", "y"]}, {"smoothing": 1, "strength": 2}, "strength"),
        ({"A": ["x", "y"]}, {"weights": [1, -1]}, "weight of row 1"),
        ({"A": ["x", "y"]}, {"weights": [0, 0]}, "sum to 0"),
        ({"A": ["x", "y"], "n": [1, None]}, {"weights": "n"}, "row 1 of the table is missing"),
        ({"A": ["x", "y"]}, {"weights": "n"}, "headed `n`"),
        ({"A": ["x", "y"]}, {"do": {"A": "x"}}, "one value for every row"),
    ],
)
def test_mistakes_are_named(table, options, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.parse("node A: {x, y} ~ Table()").fit(table, **options)


def test_a_table_about_something_else_is_named():
    with pytest.raises(ppl.DataError, match="no column of the table"):
        ppl.load("sprinkler").fit(pd.DataFrame({"height": [1, 2]}))


@pytest.mark.slow
def test_a_network_too_dense_for_one_tree_is_fitted_a_row_at_a_time():
    rng, side = np.random.default_rng(0), 48
    lines = []
    for i, j in itertools.product(range(side), repeat=2):
        parents = [f"x{(i - 1) * side + j}"] * bool(i) + [f"x{i * side + j - 1}"] * bool(j)
        lines.append(f"node x{i * side + j}: 2 ~ Table({', '.join(parents)})")
    rows = rng.integers(2, size=(40, side**2)).astype(float)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    fit = ppl.parse("\n".join(lines)).fit(as_frame(rows), max_iter=2)
    first = {f"x{at}": int(cell) for at, cell in enumerate(rows[0]) if not math.isnan(cell)}
    assert fit.model.score(as_frame(rows)).by_row[0] == pytest.approx(fit.model.infer(first, []).log_evidence)


def test_threads_do_not_change_the_result(shared):
    model = ppl.load(shared / "data" / "networks" / "alarm.bif.gz")
    table = pd.DataFrame(model.simulate(n=9000, seed=0))
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.2)
    one, two = (model.fit(table, threads=threads, max_iter=3) for threads in (1, 2))
    assert np.array_equal(one.trace, two.trace)
    assert one.log_likelihood == pytest.approx(one.model.predict(table, []).log_evidence.sum())


def test_the_commands(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pgm").write_text(PAIR)
    (tmp_path / "rows.csv").write_text("A,B,n\n0,0,2\n1,1,2\n,1,2\n")
    assert main(["fit", "m.pgm", "rows.csv", "--weights", "n", "--smoothing", "0", "--out", "fitted.pgm"]) == 0
    assert ppl.load("fitted.pgm").query("P(A = 1)") == pytest.approx(2 / 3, abs=1e-6)
    capsys.readouterr()
    assert main(["score", "fitted.pgm", "rows.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log_likelihood"] == pytest.approx(math.log(4 / 27))
    assert main(["score", "fitted.pgm", "rows.csv", "--out", "scores.csv"]) == 0
    assert pd.read_csv("scores.csv").log_likelihood.to_numpy() == pytest.approx(np.log([1 / 3, 2 / 3, 2 / 3]))


def test_rows_with_trees_of_their_own_count_the_same(monkeypatch):
    rng = np.random.default_rng(1)
    model, parents, tables = random_network(rng)
    table, weights = as_frame(drawn_rows(rng, joint_of(parents, tables), 40, 0.4)), rng.gamma(2, size=40)
    expected = model.fit(table, weights=weights, max_iter=3).trace
    monkeypatch.setattr(tally, "is_tiny", lambda *_: False)
    monkeypatch.setattr("ppl.backends.trees.counting._MOST_COMMON_CELLS", 3)
    assert model.fit(table, weights=weights, max_iter=3).trace == pytest.approx(expected)


def test_evidence_too_unlikely_for_plain_products_is_counted_in_logs(engine):
    signs = "\n".join(f"node y{at} ~ Bernoulli(if h then {1 + 2 * (at == 0)}e-200 else 1e-200)" for at in range(3))
    table = {"h": [True, False, None], "y0": [None, None, True], "y1": [None, None, True], "y2": [None, None, True]}
    fit = ppl.parse(f"node h: bool ~ Table()\n{signs}").fit(table, weights=[1, 2, 5], smoothing=0)
    grid = np.linspace(0.001, 0.999, 100_000)
    heights = np.log(grid) + 2 * np.log(1 - grid) + 5 * (np.log(1 + 2 * grid) + 600 * math.log(0.1))
    assert fit.params["h table"][1] == pytest.approx(grid[heights.argmax()], abs=1e-4)
    assert fit.log_likelihood == pytest.approx(heights.max(), abs=1e-6)
