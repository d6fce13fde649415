"""Simulation from flat tables, and its CSV."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest
import random_models

import ppl
from ppl.cli.main import main

N = 60_000
LABELS = ["a,b", 'say "hi"', "très haut, et bien plus long que les autres", "=1+1", "x"]
MIXED = """
domain Word = {"a,b", "say \\"hi\\"", "très haut, et bien plus long que les autres", "=1+1", x}
node word: Word ~ Categorical([0.1, 0.2, 0.3, 0.4, 0])
node flag ~ Bernoulli(if word == "a,b" then 1 else 0)
node die ~ DiscreteUniform(3..8)
node k ~ Truncated(Binomial(4, 0.5), lower=2)
let twice = 2 * die
plate t in 4 { node z[t] ~ Bernoulli(if last(t) then 0.5 else if z[t + 1] then 0.9 else 0.2) }
"""


@pytest.mark.parametrize("seed", range(8))
def test_cases_follow_the_joint(seed):
    rng = np.random.default_rng(seed)
    a, b, c = (int(size) for size in rng.integers(1, 8, size=3))
    first, second, third = (random_models.rows(rng, shape, 0.3) for shape in [(a,), (a, b), (b, a, c)])
    lines = [
        f"data p = {first.tolist()}\nnode x ~ Categorical(p)",
        f"data q = {second.tolist()}\nnode y ~ Categorical(q[x])",
        f"data r = {third.tolist()}\nnode z ~ Categorical(r[y, x])",
    ]
    cases = ppl.parse("\n".join(rng.permutation(lines))).simulate(n=N, seed=seed)
    counts, expected = np.zeros((a, b, c)), N * np.einsum("a,ab,bac->abc", first, second, third)
    np.add.at(counts, (cases["x"], cases["y"], cases["z"]), 1)
    assert np.all(np.abs(counts - expected) <= 5 * np.sqrt(expected))


def test_large_and_small_runs_have_one_form():
    model = ppl.parse(MIXED)
    few, many = model.simulate(n=3, seed=0), model.simulate(n=N + 1, seed=0)
    assert [(name, a.dtype, a.shape[1:]) for name, a in few.items()] == [
        (name, a.dtype, a.shape[1:]) for name, a in many.items()
    ]
    assert [np.mean(many["word"] == label) for label in LABELS] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0], abs=0.01)
    assert np.array_equal(many["flag"], many["word"] == "a,b") and np.array_equal(many["twice"], 2 * many["die"])
    assert set(many["die"]) == set(range(3, 9)) and np.mean(many["k"] == 2) == pytest.approx(6 / 11, abs=0.01)
    assert many["z"][many["z"][:, 2], 1].mean() == pytest.approx(0.9, abs=0.01)


def test_threads_change_no_case():
    model = ppl.parse(MIXED)
    one, five = (model.simulate(n=300_001, seed=0, threads=threads) for threads in (1, 5))
    assert all(np.array_equal(one[name], five[name]) for name in one)


def test_csv_of_numbers_and_gaps(tmp_path, capsys):
    (tmp_path / "m.pgm").write_text("node x[2] ~ Normal(0, 1)\nlet root = sqrt(x[0])\nnode none[0] ~ Bernoulli(0.5)")
    assert main(["simulate", str(tmp_path / "m.pgm"), "-n", "20", "--seed", "0"]) == 0
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    x = ppl.load(tmp_path / "m.pgm").simulate(n=20, seed=0)["x"]
    assert header == ["x[0]", "x[1]", "root"] and [[float(a), float(b)] for a, b, _ in rows] == x.tolist()
    assert [not root for *_, root in rows] == (x[:, 0] < 0).tolist()


def test_evidence_and_interventions():
    model = ppl.parse(MIXED)
    assert model.simulate({"word": "a,b"}, n=N, seed=0)["flag"].all()
    assert set(model.simulate({"flag": True}, n=N, seed=0)["word"]) == {"a,b"}
    forced = model.simulate(n=N, seed=0, do={"flag": True})
    assert forced["flag"].all() and np.mean(forced["word"] == "a,b") == pytest.approx(0.1, abs=0.01)
    with pytest.raises(ppl.ImpossibleEvidence):
        model.simulate({"word": "a,b", "flag": False}, n=N)


def test_rejection_gives_as_many_distinct_cases_as_asked():
    model = ppl.parse("node p ~ Beta(1, 1)\nnode y ~ Bernoulli(p)")
    p = model.simulate({"y": True}, n=10_000, seed=0, method="rejection")["p"]
    assert np.unique(p).size == 10_000 and p.mean() == pytest.approx(2 / 3, abs=0.01)


@pytest.mark.parametrize("n", [5, 30_000])
def test_csv_has_the_same_cases(n, tmp_path, capsys):
    (tmp_path / "mixed.pgm").write_text(MIXED, encoding="utf-8")
    assert main(["simulate", str(tmp_path / "mixed.pgm"), "-n", str(n), "--seed", "4"]) == 0
    rows, cases = list(csv.DictReader(io.StringIO(capsys.readouterr().out))), ppl.parse(MIXED).simulate(n=n, seed=4)
    assert [row["word"] for row in rows] == ["'=1+1" if word == "=1+1" else word for word in cases["word"]]
    assert [row["z[3]"] == "true" for row in rows] == cases["z"][:, 3].tolist()
    assert [int(row["twice"]) for row in rows] == cases["twice"].tolist()


def test_a_small_run_loads_no_compiler_and_does_not_depend_on_one():
    script = (
        "import ppl, sys; model = ppl.load('sprinkler'); before = model.simulate(n=1000, seed=1)\n"
        "assert not {'numba', 'llvmlite'} & set(sys.modules)\n"
        "model.simulate(n=100_000); assert 'llvmlite' in sys.modules\n"
        "assert all((before[name] == now).all() for name, now in model.simulate(n=1000, seed=1).items())"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("slope", [0.5, 1, 1.05])
def test_a_long_series_is_drawn_in_compiled_passes(slope, monkeypatch):
    monkeypatch.setattr("ppl.questions.simulation.draw_forward", None)
    states = ppl.parse("""plate t in T {
      node z[t] ~ Bernoulli(if first(t) then 0.5 else if z[t - 1] then 0.9 else 0.05)
      node y[t] ~ Poisson(1 + 4 * z[t]) }""").simulate({"T": 6000}, n=20, seed=0)
    z, y = states["z"], states["y"]
    assert [z[:, 1:][z[:, :-1] == before].mean() for before in (0, 1)] == pytest.approx([0.05, 0.9], abs=0.01)
    assert [y[z == state].mean() for state in (0, 1)] == pytest.approx([1, 5], abs=0.05)
    walk = ppl.parse(f"plate t in T {{ node x[t] ~ Normal(if first(t) then 0 else {slope} * x[t - 1], 2) }}")
    x = walk.simulate({"T": 6000}, n=20, seed=0)["x"][:, :400]
    assert (x[:, 1:] - slope * x[:, :-1]).std() == pytest.approx(2, abs=0.06)
