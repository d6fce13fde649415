"""`learn_structure` and `ppl learn` on tables as people have them."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.cli.main import main

METHODS = ["auto", "hill-climbing", "tabu", "pc", "grow-shrink", "chow-liu", "treewidth"]
EDGES = [("flu", "fever"), ("cold", "fever"), ("fever", "absent"), ("season", "flu")]


def patients(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    winter = rng.random(rows) < 0.5
    flu, cold = rng.random(rows) < np.where(winter, 0.5, 0.1), rng.random(rows) < 0.3
    fever = rng.random(rows) < 0.05 + 0.5 * flu + 0.4 * cold
    absent = np.where(rng.random(rows) < 0.1 + 0.7 * fever, "yes", "no")
    season = np.where(winter, "winter", "summer")
    return pd.DataFrame({"season": season, "flu": flu, "cold": cold.astype(int), "fever": fever, "absent": absent})


def measurements(rows=3000):
    rng = np.random.default_rng(0)
    a, b = rng.normal(100, 5, rows), rng.normal(0, 0.01, rows)
    c = 3 + 2 * a - 500 * b + rng.normal(0, 4, rows)
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": -c + rng.normal(0, 10, rows)})


@pytest.mark.parametrize("method", [method for method in METHODS if method != "chow-liu"])
@pytest.mark.parametrize("gaps", [0, 0.15])
def test_the_graph_is_found_with_and_without_gaps(method, gaps):
    for frame, edges in ((patients(), EDGES), (measurements(), [("a", "c"), ("b", "c"), ("c", "d")])):
        frame = frame.mask(np.random.default_rng(2).random(frame.shape) < gaps)
        model = ppl.learn_structure(frame, method)
        if method == "hill-climbing":
            assert set(map(frozenset, edges)) <= set(map(frozenset, model.graph.edges))
        else:
            assert ppl.structural_distance(model, edges) == 0
            assert list(map(set, model.undetermined)) == [{"season", "flu"}] * (edges is EDGES)


def test_tables_are_smoothed_counts():
    frame = patients()
    fevers = frame.fever[frame.flu & (frame.cold == 0)]
    question = "P(fever = true | flu = true, cold = 0)"
    assert ppl.learn_structure(frame).query(question) == pytest.approx((fevers.sum() + 0.5) / (len(fevers) + 1))
    assert ppl.learn_structure(frame, smoothing=0).query(question) == pytest.approx(fevers.mean())


def test_gaussian_nodes_give_the_sample_moments():
    frame = measurements()
    posterior = ppl.learn_structure(frame, required=[("a", "b")]).infer({"a": 90.0})
    slope, intercept = np.polyfit(frame.a, frame.c, 1)
    assert posterior.exact and posterior["c"].mean == pytest.approx(intercept + 90 * slope, rel=1e-8)
    assert posterior["c"].sd == pytest.approx((frame.c - slope * frame.a).std(ddof=0), rel=1e-8)


def test_gaps_that_depend_on_another_column_do_not_bias_a_regression():
    frame = measurements()
    model = ppl.learn_structure(frame.assign(c=frame.c.mask(frame.d > frame.d.median())))
    assert model.infer()["c"].mean == pytest.approx(frame.c.mean(), abs=0.4)
    assert "random fillings" in model.notes[0]


@pytest.mark.parametrize("method", ["auto", "pc", "grow-shrink"])
def test_a_mixed_table_gets_a_regression_for_each_case(method):
    frame, rng = patients(), np.random.default_rng(5)
    frame["age"] = rng.normal(50, 12, len(frame)).round().astype(int)
    frame["heat"] = 36 + 2 * frame.fever + 0.03 * frame.age + rng.normal(0, 0.3, len(frame))
    model = ppl.learn_structure(frame, method)
    assert ppl.structural_distance(model, [*EDGES, ("fever", "heat"), ("age", "heat")]) == 0
    assert "`age`" in model.notes[0] and ppl.parse(model.to_pgm()) == model
    slope, intercept = np.polyfit(frame.age[frame.fever], frame.heat[frame.fever], 1)
    assert f"true  -> Normal({intercept:.8f}"[:-1] in model.to_pgm() and f"{slope:.8f}"[:-1] in model.to_pgm()


def test_rows_with_gaps_are_not_dropped():
    table = {"A": [0, 0, 1, 1, None, None], "B": [0, 0, 1, 1, 1, 1]}
    for options in ({}, {"required": [("A", "B")]}, {"method": "chow-liu"}):
        assert ppl.learn_structure(table, smoothing=0, **options).query("P(A = 1)") == pytest.approx(2 / 3, abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_tie_is_reported_and_survives_saving(method, tmp_path):
    model = ppl.learn_structure({"B": [0] * 50 + [1] * 50, "A": [0] * 50 + [1] * 50}, method)
    assert model.graph.edges == model.undetermined == [("A", "B")]
    model.save(tmp_path / "tie.pgm")
    assert "A -- B: direction undetermined" in ppl.load(tmp_path / "tie.pgm").to_pgm()
    restored = pickle.loads(pickle.dumps(model))
    assert restored.undetermined == model.undetermined and restored.to_pgm() == model.to_pgm()


@pytest.mark.parametrize("method", METHODS)
def test_the_order_of_columns_and_rows_does_not_matter(method):
    frame = patients(300)
    shuffled = frame.sample(frac=1, random_state=0)[frame.columns[::-1]]
    assert ppl.learn_structure(frame, method).to_pgm() == ppl.learn_structure(shuffled, method).to_pgm()


def test_every_process_gives_the_same_model(tmp_path):
    patients(200).to_csv(path := tmp_path / "patients.csv", index=False)
    code = f"import ppl\nfor method in {METHODS}: print(ppl.learn_structure({str(path)!r}, method))"
    other = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert other.stdout == "".join(f"{ppl.learn_structure(path, method)}\n" for method in METHODS)


def test_every_kind_of_table_gives_the_same_model(tmp_path):
    polars, frame = pytest.importorskip("polars"), patients(500).astype({"flu": int, "fever": int})
    text = "Ward report\r\n\r\n" + frame.to_csv(index=False, sep=";", lineterminator="\r\n") + ";;;;\r\n"
    (tmp_path / "ward.csv").write_bytes(text.encode("utf-8-sig"))
    columns = frame.to_dict("list")
    others = [
        tmp_path / "ward.csv",
        columns,
        frame.to_dict("records"),
        polars.DataFrame(columns),
        frame.astype("category"),
    ]
    assert {ppl.learn_structure(other).to_pgm() for other in others} == {ppl.learn_structure(frame).to_pgm()}


def test_columns_that_cannot_be_nodes_are_named():
    frame, rng = patients(400), np.random.default_rng(0)
    spare = {
        "number": (rng.permutation(400) + 1000, "identifier"),
        "patient_id": (rng.integers(10**6, 10**7, 100).repeat(4), "identifier"),
        "name": ([f"P{at}" for at in range(400)], "identifier"),
        "remark": ([f"seen on day {at % 250}" for at in range(400)], "free text"),
        "site": (["north"] * 400, "constant"),
        "dose": ([2.5] * 399 + [None], "constant"),
        "unused": ([None] * 400, "empty"),
        "weight": (["?", *map(str, rng.normal(70, 9, 399))], "row 0 has `?`"),
        "lists": ([[at] for at in range(400)], "more than one value"),
    }
    model = ppl.learn_structure(frame.assign(**{name: cells for name, (cells, _) in spare.items()}))
    assert model == ppl.learn_structure(frame) and model.left_out.keys() == spare.keys()
    for name, (_, reason) in spare.items():
        assert reason in model.left_out[name] and f"Left out `{name}`" in model.to_pgm()


def test_labels_and_names_stay_as_they_were():
    rng = np.random.default_rng(0)
    labels = np.array(["<5", 'say "no"', "a\nnode x", "_", "if", "blood pressure", "None"])[rng.integers(7, size=700)]
    table = {"blood pressure": labels, "if`": np.char.add(labels, "!"), "θ": rng.normal(labels == "_", 0.1)}
    model = ppl.learn_structure(table | {"dose": rng.choice([0.5, 1, 10], 700), "Normal": rng.choice([3, 7], 700)})
    assert ppl.parse(model.to_pgm()) == model and "always go together" in model.notes[0]
    states = {name: model.infer(targets=name)[name].states for name in ("blood pressure", "dose", "Normal")}
    assert list(map(list, states.values())) == [sorted(set(labels)), ["0.5", 1, 10], [3, 7]]


def test_numbers_of_any_size_can_be_states_or_measurements():
    rng = np.random.default_rng(0)
    model = ppl.learn_structure({"a": rng.choice([-1, 1e100], 50), "b": rng.normal(size=50) * 1e-200})
    assert ppl.parse(model.to_pgm()) == model and model.graph.nodes == ["a", "b"]


def test_letter_case_and_the_order_of_categories():
    frame = patients(600)
    untidy = frame.assign(absent=np.where(frame.index % 7, frame.absent, frame.absent.str.upper()))
    assert (model := ppl.learn_structure(untidy)) == ppl.learn_structure(frame) and "merged" in model.notes[0]
    level = pd.Categorical(["low", "high", "mid"] * 20, ["low", "mid", "high"])
    posterior = ppl.learn_structure(pd.DataFrame({"gene": ["AA", "Aa", "aa", "Aa"] * 15, "level": level})).infer()
    assert list(posterior["gene"].states) == ["AA", "Aa", "aa"]
    assert list(posterior["level"].states) == ["low", "mid", "high"]


@pytest.mark.parametrize("method", ["auto", "pc", "chow-liu"])
def test_weights_stand_for_repeated_rows(method):
    frame = patients()
    merged = frame.value_counts().reset_index(name="n")
    assert ppl.learn_structure(merged, method, weights="n") == ppl.learn_structure(frame, method)


def test_the_bootstrap_tells_real_edges_from_chance():
    frame = patients().assign(noise=np.random.default_rng(9).integers(6, size=3000))
    model = ppl.learn_structure(frame, bootstrap=20, threads=2)
    assert all(model.confidence[edge] == model.confidence[edge[::-1]] == 1 for edge in EDGES)
    assert max([share for edge, share in model.confidence.items() if "noise" in edge], default=0) <= 0.3
    assert model.direction_confidence["flu", "fever"] > 0.8 > 0.2 > model.direction_confidence["season", "flu"]
    assert model.to_pgm() == ppl.learn_structure(frame, bootstrap=20, threads=1).to_pgm()
    assert "flu -> fever: joined in 100% of bootstrap samples" in model.to_pgm()


def test_a_long_table_finds_what_its_first_search_cannot():
    rng = np.random.default_rng(0)
    a = rng.random(300_000) < 0.5
    table = {"a": a, "b": rng.random(a.size) < 0.5 + 0.012 * a, "c": rng.random(a.size) < 0.5}
    assert ppl.structural_distance(ppl.learn_structure(table), [("a", "b")]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "chowliu"}, "chow-liu"),
        ({"alpha": 0.05}, "`auto` has no option `alpha`"),
        ({"max_parent": 2}, "max_parents"),
        ({"max_parents": -1}, "whole number"),
        ({"required": ("flu", "fever")}, "list of"),
        ({"required": [("flu", "fevr")]}, "`fever`"),
        ({"required": [("flu", "cold"), ("cold", "flu")]}, "cycle"),
        ({"required": [("flu", "flu")]}, "cycle"),
        ({"required": [("flu", "cold")], "forbidden": [("flu", "cold")]}, "also forbidden"),
        ({"required": [("flu", "cold")], "tiers": ["cold", "flu"]}, "against the tiers"),
        ({"required": [("flu", "cold")], "max_parents": 0}, "may have only 0"),
        ({"required": [("flu", "cold")], "continuous": "flu"}, "continuous parent"),
        ({"required": [("flu", "cold")], "ignore": "flu"}, "is no node"),
        ({"tiers": ["flu", ["flu", "cold"]]}, "two tiers"),
        ({"continuous": "season"}, "where a number is needed"),
        ({"method": "pc", "test": "fisher-z"}, "where a number is needed"),
        ({"method": "pc", "test": lambda *_: "yes"}, "must give a p-value"),
        ({"method": "tan"}, "needs a `target`"),
        ({"weights": [1, 2]}, "weights"),
        ({"ignore": ["season", "flu", "cold", "fever", "absent"]}, "no column"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.learn_structure(patients(50), **options)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (3, "as a table"),
        ({}, "no rows"),
        ({"a": [1, 2], "b": [1]}, "has 1 value"),
        ({"a": 1}, "flat list"),
        ({"a": [1], "b": ["x"]}, "constant"),
        (pd.DataFrame([[1, 2], [2, 1]], columns=["a", "a "]), "two columns"),
        ("nowhere.csv", "cannot read"),
    ],
)
def test_bad_tables_are_explained(table, message):
    with pytest.raises(ppl.DataError, match=message):
        ppl.learn_structure(table)


def test_the_commands(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (frame := patients()).to_csv("patients.csv")
    assert main(["learn", "patients.csv", "--out", "model.pgm"]) == 0
    assert "5 nodes and 4 edges, 1 of undetermined direction.\nLeft out `column 1`" in capsys.readouterr().out
    assert main(["run", "model.pgm", "-q", "P(absent = yes | fever = true)", "--json"]) == 0
    assert f"{(frame.absent[frame.fever] == 'yes').mean():.2f}"[:-1] in capsys.readouterr().out
    limits = ["--method", "pc", "--tier", "season", "--tier", "flu,cold", "--require", "cold -> absent"]
    assert main(["learn", "patients.csv", *limits, "--json", "-o", "other.bif"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert set(map(tuple, facts["edges"])) == {*EDGES, ("cold", "absent")} and facts["undetermined"] == []
    assert main(["distance", "model.pgm", "other.bif", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"distance": 1, "differences": [[None, "cold -> absent"]]}
    assert main(["learn", "patients.csv", "--out", "patients.csv"]) == 1
    assert len(pd.read_csv("patients.csv")) == len(frame)
