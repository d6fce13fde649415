"""Forecasts against closed forms."""

import json

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.cli.main import main

WALK = """{head} plate t in {times} {{
  data u[t]
  node x[t] ~ Normal(if first(t) then 0 else x[t - 1] + u[t], 1)
  node y[t] ~ Normal(x[t], 2) }}"""
AHEAD = [1.0, -2.0, 4.0]
PAST = {"y": [1.0, None, 3.0, 2.0], "u": [0.0, 1.0, 1.0, 0.5]}


def walk(times="T", head=""):
    return ppl.parse(WALK.format(times=times, head=head))


def assert_walks_on(found, last, ahead=AHEAD):
    np.testing.assert_allclose(found["y"].mean, last.mean + np.cumsum(ahead))
    np.testing.assert_allclose(found["y"].sd ** 2, last.sd**2 + 4 + np.arange(1, len(ahead) + 1))


@pytest.mark.parametrize(
    ("times", "head", "sizes", "first"),
    [
        ("T", "", {}, 4),
        ("N", "data N;", {}, 4),
        ("1..N", "data N;", {"N": 4}, 5),
        ("T", "", {"T": [10, 20, 30, 40]}, 50),
    ],
)
def test_a_random_walk_spreads_out(times, head, sizes, first):
    model = walk(times, head)
    found = model.forecast(PAST | sizes, future={"u": AHEAD}, seed=0)
    assert_walks_on(found, walk().infer(PAST)["x[3]"])
    assert found.exact and found.steps == 3 and list(found) == ["x", "y"]
    assert found.summary().rows[0]["name"] == f"x[{first}]"
    assert found[f"y[{first}]"].mean == pytest.approx(found["y"].mean[0])
    assert found.whole["y"].mean.shape == (7,) and found["y"].draws.shape == (4, 1000, 3)
    assert found.log_evidence == pytest.approx(model.infer(PAST | sizes).log_evidence)
    assert found.prob("y > 0").shape == (3,)


@pytest.mark.parametrize(
    ("dates", "following"),
    [
        (["2024-02-26", "2024-02-27", "2024-02-28", "2024-02-29"], "2024-03-01"),
        (["2023-10-31", "2023-11-30", "2023-12-31", "2024-01-31"], "2024-02-29"),
        (["2023-01", "2023-04", "2023-07", "2023-10"], "2024-01"),
        (["mon", "tue", "wed", "thu"], "+1"),
    ],
)
def test_labels_go_on(dates, following):
    found = walk().forecast(pd.DataFrame({"T": dates, **PAST}), 1, {"u": [0]})
    assert found.summary().rows[0]["name"] == f'x["{following}"]'


def test_ragged_series_each_go_on_from_their_own_end():
    text = """plate s in S { plate t in %s { data u[s, t]
      node x[s, t] ~ Normal(if first(t) then 0 else x[s, t - 1] + u[s, t], 1); node y[s, t] ~ Normal(x[s, t], 2) } }"""
    data = {name: [values, values[:1]] for name, values in PAST.items()}
    for model, sizes in ((text % "T[s]", {}), ("data n[S]: count;" + text % "n[s]", {"n": [4, 1]})):
        found = ppl.parse(model).forecast(data | sizes, 3, {"u": [AHEAD, AHEAD]})
        ends = ppl.parse(model).infer(data | sizes)["x"].mean
        np.testing.assert_allclose(found["y"].mean, [row[-1] + np.cumsum(AHEAD) for row in ends])
        assert [row["name"] for row in found.summary().rows[2:4]] == ["x[0, 6]", "x[1, 1]"]


def test_hidden_states_move_by_their_matrix():
    model, data = ppl.load("casino"), {"roll": [6, 6, 1, 6, 6]}
    found, switch = model.forecast(data, 3), np.array([[0.95, 0.05], [0.1, 0.9]])
    expected = [model.infer(data)["die"].probs[-1] @ np.linalg.matrix_power(switch, k) for k in (1, 2, 3)]
    np.testing.assert_allclose(found["die"].probs, expected)
    np.testing.assert_allclose(found["roll"].probs[:, 5], np.array(expected) @ [1 / 6, 0.5])


def test_observations_in_the_model_and_interventions_in_the_future():
    model = ppl.parse(WALK.format(times="T", head="observe y = [1, 2, 3, 2];"))
    found = model.forecast({"u": PAST["u"]}, future={"u": AHEAD}, do={"x[4]": 10})
    np.testing.assert_allclose(found["x"].mean, [10, 8, 12])
    np.testing.assert_allclose(found["x"].sd ** 2, [0, 1, 2], atol=1e-12)


@pytest.mark.slow
def test_a_sampled_forecast_has_the_uncertainty_of_the_parameters():
    model = ppl.parse("node rate ~ Gamma(2, 1); plate t in T { node y[t] ~ Poisson(rate) }")
    found = model.forecast({"y": [3, 5, 4]}, 2, seed=0)
    np.testing.assert_allclose(found["y"].mean, 14 / 4, rtol=0.06)
    np.testing.assert_allclose(found["y"].sd ** 2, 14 / 4 + 14 / 16, rtol=0.15)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (walk(), {"steps": 2}, "needs the future values of `u`"),
        (walk(), {}, "needs a number of `steps`"),
        (walk(), {"steps": 0}, "`steps` must be a whole number"),
        (walk(), {"steps": 2, "future": {"u": AHEAD}}, "`future` has 3 steps, but 2 steps are asked for"),
        (walk(), {"steps": 1, "future": {"v": [1]}}, "`v`, which names nothing"),
        (walk(), {"steps": 1, "along": "days"}, "no plate `days`"),
        (walk("4"), {"steps": 1}, "fixes the length"),
        (walk(head="node z ~ Normal(mean(u), 1);"), {"steps": 1}, "more steps would change the past"),
        (walk(head="data k = 1;"), {"future": {"u": [1], "k": 2}}, "changes `k`"),
        (ppl.load("sprinkler"), {"steps": 1}, "no plate that is plainly time"),
    ],
)
def test_mistakes_are_named(model, arguments, message):
    with pytest.raises(ppl.Error, match=message):
        model.forecast(PAST, **arguments)


def test_the_command_reads_the_future_from_a_file(tmp_path, capsys):
    (tmp_path / "walk.pgm").write_text(walk("year").to_pgm())
    (tmp_path / "past.csv").write_text("year,flow,u\n2001,1,0\n2002,,1\n2003,3,1\n2004,2,0.5\n")
    words = ["forecast", *(str(tmp_path / name) for name in ("walk.pgm", "past.csv")), "--column", "y=flow", "--json"]
    (future := tmp_path / "future.csv").write_text("year,u\n2005,1\n2006,-2\n2007,4\n")
    assert main([*words, "--future", str(future), "-t", "y"]) == 0
    expected = walk().forecast(PAST, future={"u": AHEAD})["y"].mean
    assert json.dumps(expected[0])[:8] in capsys.readouterr().out
    for rows, message in (("2004,1", "ends at 2004"), ("2009,1", "unevenly spaced")):
        future.write_text(f"year,u\n{rows}\n")
        assert main([*words, "--future", str(future)]) == 1
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_forecast_is_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    ppl.plot(walk().forecast(PAST, future={"u": AHEAD})).save(path := tmp_path / "forecast.svg")
    assert "<svg" in path.read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["2024-03-01 0{}:00:00", "2024-03-01T0{}:00Z", "2024-03-01T0{}:30+01:00"])
def test_times_of_day_go_on_as_they_are_written(form):
    model = ppl.parse("plate t in T { node y[t] ~ Normal(if first(t) then 0 else y[t - 1], 1) }")
    found = model.forecast({"T": [form.format(hour) for hour in (1, 3, 5)], "y": [1, 2, 3]}, steps=2)
    assert list(found["y"].to_pandas().index) == [form.format(7), form.format(9)]
