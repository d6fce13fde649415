"""The whole text of every error about data, arguments and results. `UPDATE_GOLDEN=1` rewrites messages.txt."""

import os
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import ppl

GOLDEN = Path(__file__).with_name("messages.txt")

NET = ppl.parse("node Rain ~ Bernoulli(0.3)\nnode Wet ~ Bernoulli(if Rain then 0.8 else 0.1)")
COUNTS = ppl.parse("plate i in N {\n  data t[i]: positive\n  node y[i] ~ Poisson(t[i])\n}")
GRID = ppl.parse("plate i in A, j in B {\n  node x[i, j] ~ Normal(0, 1)\n}")
RAGGED = ppl.parse("plate d in D {\n  plate n in T[d] { node x[d, n] ~ Normal(0, 1) }\n}")
HOMES = ppl.parse("node a[counties] ~ Bernoulli(0.5)\ndata county[homes]: counties")
NORMAL = ppl.parse("node m ~ Normal(0, 1)\nnode s ~ Gamma(1, 1)\nlet twice = 2 * m")
CASINO = ppl.load("casino")


def saved(text, name="data.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def infer(text, data=None, **options):
    return ppl.parse(text).infer(data, **options)


def sampled(model, data=None, **options):
    return model.infer(data, method="gibbs", seed=0, **options)


def without_arviz():
    with mock.patch.dict(sys.modules, arviz=None):
        NET.infer().to_arviz()


def out_of_memory():
    with mock.patch("ppl.model.question_for", side_effect=MemoryError):
        NET.infer()


def summarised():
    return sampled(ppl.parse("node x[20000] ~ Normal(0, 1)"), draws=10, warmup=0)


def too_many_draws():
    with mock.patch("ppl.results.sampled.MOST_DRAWS", 10):
        return sampled(NORMAL)["m + s"]


def not_converged():
    """Two modes too far apart to cross. The figures in the message are random."""
    try:
        infer(
            "node x ~ Normal(0, 10); node y ~ Normal(x^2, 0.001)",
            {"y": 25},
            method="mh",
            seed=0,
            chains=16,
            max_sweeps=3000,
        )
    except ppl.NotConverged as error:
        raise ppl.NotConverged(re.sub(r"[0-9][0-9.,]*", "#", error.message), help="(a cure)") from None


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


CASES = {
    # Sources and names
    "not a source": lambda: NET.infer(3),
    "misspelt key": lambda: NET.infer({"wet": 1}),
    "unknown key": lambda: NET.infer({"zzz": 1}),
    "given twice": lambda: NET.infer([{"Wet": 1}, {"Wet": 0}]),
    "declared domain": lambda: CASINO.infer({"Die": 3}),
    "near miss": lambda: NET.infer(saved("Wet,Rainn\n1,0\n")),
    "no column used": lambda: NET.infer(saved("day,place\n1,0\n")),
    "node among a header's words": lambda: COUNTS.infer(saved("t,y_obs\n1,0\n")),
    "only subscripts": lambda: GRID.infer(saved("A,1,2\np,1,0\n")),
    "two columns": lambda: NET.infer(saved("Wet,WET\n1,0\n")),
    "required": lambda: infer("node x ~ Normal(0, 1)\nobserve x"),
    "no input": lambda: COUNTS.infer({"y": [1]}),
    "empty table of numbers": lambda: infer("node a ~ Bernoulli(0.5)\nnode b: bool ~ Table(a)"),
    # Files
    "no file": lambda: (saved("", "rain.csv"), NET.infer("rian.csv")),
    "folder": lambda: (os.mkdir("a.csv"), NET.infer("a.csv")),
    "not text": lambda: NET.infer(saved(b"Wet\n\x81\x8d\n")),
    "unknown extension": lambda: NET.infer("data.xls"),
    "no numpy file": lambda: NET.infer("data.npy"),
    "not json": lambda: NET.infer(saved('{\n  "Wet": yes}', "a.json")),
    "json key twice": lambda: NET.infer(saved('{"Wet": 1, "Wet": 0}', "a.json")),
    "json not an object": lambda: NET.infer(saved("[1, 2]", "a.json")),
    "json huge number": lambda: NET.infer(saved("9" * 5000, "a.json")),
    "empty file": lambda: NET.infer(saved("\n")),
    "short row": lambda: COUNTS.infer(saved("t,y\n1,2\n3\n")),
    "open quote": lambda: COUNTS.infer(saved('t,y\n1,"2\n')),
    # Tables
    "many rows for a scalar": lambda: NET.infer(saved("Wet\n1\n0\n")),
    "list in a cell": lambda: COUNTS.infer(pd.DataFrame({"t": [1, [2, 3]]})),
    "no key column": lambda: GRID.infer(saved("B,x\n1,2\n")),
    "no key": lambda: GRID.infer(saved("A,B,x\n1,1,2\n,2,3\n")),
    "no ragged key": lambda: RAGGED.infer(saved("D,T,x\n1,1,2\n1,,3\n")),
    "key outside its domain": lambda: GRID.infer([{"A": ["north"]}, saved("A,B,x\nnroth,1,2\n")]),
    "repeated row": lambda: GRID.infer(saved("A,B,x\np,1,2\nq,1,2\np,1,2\n")),
    "rows that disagree": lambda: infer("data t[N]", saved("N,t\np,1\np,2\n")),
    "doubtful dates": lambda: COUNTS.infer(saved("N,t\n01/02/2024,1\n03/01/2024,1\n02/01/2024,1\n")),
    # Values
    "fraction for a count": lambda: COUNTS.infer(saved("t,y\n1,2\n1,1.9\n")),
    "outside the support": lambda: infer("node y[N] ~ Binomial(3, 0.5)", saved("N,y\n2,5\n1,3\n")),
    "not positive": lambda: COUNTS.infer({"t": [1, 0]}),
    "infinite": lambda: NORMAL.infer({"m": np.inf}),
    "text for a number": lambda: COUNTS.infer({"t": ["low"]}),
    "thousands": lambda: COUNTS.infer(saved('t,y\n"1,500",2\n')),
    "outside a range": lambda: CASINO.infer(saved("roll\n6\n7\n")),
    "misspelt label": lambda: CASINO.infer({"die": ["fair", "laoded"]}),
    "missing input": lambda: COUNTS.infer(saved("t,y\n1,2\n,3\n")),
    "row sum": lambda: CASINO.infer({"throws": 2, "switch": [[0.5, 0.5], [0.9, 0.9]]}),
    "part of a simplex": lambda: infer("node p[2] ~ Dirichlet(1)", {"p": [0.5, None]}),
    "not ordered": lambda: infer("data c[2]: ordered", {"c": [2, 1]}),
    "not a covariance": lambda: infer("data S[2, 2]: covariance", {"S": [[1, 2], [2, 1]]}),
    "censored gap": lambda: infer("node x[2] ~ Censored(Normal(0, 1), upper=1)", {"x": [1, None]}),
    "continuous let": lambda: NORMAL.infer({"twice": 1}),
    "cycle": lambda: infer("plate i in N { data up[i]: N; node x[i] ~ Normal(x[up[i]], 1) }", {"up": [1, 0]}),
    # Shapes
    "list for a scalar": lambda: NET.infer({"Wet": [1, 0]}),
    "scalar for an array": lambda: COUNTS.infer({"t": 1}),
    "text for a sequence": lambda: infer("node x[N]: {A, C, G, T}", {"x": "ACGT"}),
    "a value never seen": lambda: infer("data B[S, O]; data y[T]: O", {"B": np.ones((2, 3)), "y": [0, 2, 2]}),
    "a value never seen, in lists": lambda: infer("data B[S, O]; data y[T]: O", {"B": [[1, 1, 1]], "y": [0, 2, 2]}),
    "index partly matches": lambda: infer("domain F = 1..2; data w[F]", {"w": pd.Series([1, 1], [2, 3])}),
    "too few axes": lambda: GRID.infer({"x": np.zeros(3)}),
    "too many axes": lambda: COUNTS.infer({"t": np.ones((3, 2))}),
    "lengths differ": lambda: COUNTS.infer({"t": [1, 2, 3], "y": [1, 2]}),
    "short inner row": lambda: GRID.infer({"x": [[1, 2], [3]]}),
    "uneven nesting": lambda: GRID.infer({"x": [[1, 2], 3]}),
    "list for an element": lambda: COUNTS.infer({"t": [1, [2]]}),
    "lists and dicts": lambda: GRID.infer({"x": [[1], {"a": 1}]}),
    "tuple for a key": lambda: COUNTS.infer({"t": {(1, 2): 3}}),
    "set": lambda: COUNTS.infer({"t": {1, 2}}),
    "two keys for an element": lambda: COUNTS.infer({"t": {1: 1, "1": 2}}),
    "dict for a ragged row": lambda: RAGGED.infer({"x": [{"a": 1}]}),
    "list along sorted labels": lambda: HOMES.infer({"county": ["b", "a"], "a": [1, 0]}),
    "too large": lambda: GRID.infer({"A": 10**6, "B": 10**6}),
    "too deep": lambda: NET.infer({"Wet": nested(5000)}),
    # Open domains
    "no members": lambda: GRID.infer({"A": 2}),
    "codes from 0 or 1": lambda: infer("data parent[N]: N", {"parent": [1, 1, 2]}),
    "no row lengths": lambda: RAGGED.infer({"D": 2}),
    "missing row length": lambda: RAGGED.infer({"T": [1, None]}),
    "bad count": lambda: GRID.infer({"A": -1}),
    "set of members": lambda: GRID.infer({"A": {"p"}}),
    "gap among members": lambda: GRID.infer({"A": ["p", None]}),
    "member twice": lambda: GRID.infer({"A": ["p", "p"]}),
    "fraction for a member": lambda: HOMES.infer({"county": [1.5]}),
    "members far apart": lambda: infer(
        "data k: int; node a[C] ~ Bernoulli(0.5); let b = a[k]", {"C": [0, 10**12], "k": 0}
    ),
    # Elements, interventions and soft evidence
    "element twice": lambda: GRID.infer({"A": 1, "B": 2, "x[0]": [1, 2], "x[0, 1]": 2}),
    "bad value under a key": lambda: GRID.infer({"A": 1, "B": 2, "x[0]": [1, "two"]}),
    "two values": lambda: NET.infer({"Rain": True}, do={"Rain": False}),
    "element of an input": lambda: COUNTS.infer({"t": [1], "t[0]": 2}),
    "do on an input": lambda: COUNTS.infer(do={"t": [1]}),
    "do on nothing": lambda: NET.infer(do={"rain": 1}),
    "do with a gap": lambda: NET.infer(do={"Rain": np.nan}),
    "do with a bad value": lambda: NET.infer(do={"Rain": "yes"}),
    "do outside the support": lambda: NORMAL.infer(do={"s": -1}),
    "negative weight": lambda: NET.infer(likelihood={"Rain": [-1, 1]}),
    "missing weight": lambda: NET.infer(likelihood={"Rain": {True: 0.8}}),
    # Arguments
    "bad seed": lambda: NET.infer(seed=-1),
    "bad do": lambda: NET.infer(do=["Rain"]),
    "bad method": lambda: NET.infer(method=None),
    "bad target": lambda: NET.infer(targets=[1]),
    "targets of a query": lambda: NET.query("P(Rain)", targets="Wet"),
    "query not text": lambda: NET.query(1),
    "bad n": lambda: NET.simulate(n=0),
    "huge n": lambda: NET.simulate(n=10**12),
    "out of memory": out_of_memory,
    "false constraint": lambda: ppl.parse("node x ~ Bernoulli(0.5)\nfactor x").simulate({"x": 0}),
    "log joint of a part": lambda: NET.log_joint({"Rain": 1}),
    "joint too large": lambda: CASINO.query("P(die, roll)", {"throws": 20}),
    "joint of nothing": lambda: CASINO.query("P(die, roll)", {"throws": 0}),
    "joint of labels and numbers": lambda: ppl.parse("node c: {a, b}; node x ~ Normal(0, 1)").query("P(c, x)"),
    "parse a path": lambda: ppl.parse(Path("a.pgm")),
    "load text": lambda: ppl.load("node x ~ Normal(0, 1)"),
    "load a number": lambda: ppl.load(1),
    "load nothing": lambda: ppl.load("sprinkle"),
    "save as": lambda: NET.save("net.txt"),
    "save nowhere": lambda: NET.save("absent/net.pgm"),
    # Results
    "no table": lambda: sampled(NORMAL)["m"].probs,
    "mean of labels": lambda: CASINO.infer({"throws": 1})["die"].mean,
    "quantile of labels": lambda: CASINO.infer({"throws": 1})["die"].quantile(0.5),
    "bad level": lambda: NET.infer()["Rain"].quantile(95),
    "exact draws": lambda: NET.infer()["Rain"].draws,
    "summarised draws": lambda: summarised()["x"].draws,
    "expression of summaries": lambda: summarised()["x[0] + x[1]"],
    "not a target": lambda: sampled(NORMAL, targets="m")["s"],
    "too many draws": too_many_draws,
    "sampled evidence": lambda: sampled(NORMAL).log_evidence,
    "summed over": lambda: NET.map(targets="Rain")["Wet"],
    "nothing to export": lambda: NET.infer(targets=[]).to_arviz(),
    "no arviz": without_arviz,
    "not converged": not_converged,
}


def golden():
    parts = re.split(r"^== (.*)\n", GOLDEN.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {name: text.removesuffix("\n") for name, text in zip(parts[1::2], parts[2::2])}


@pytest.mark.parametrize("name", CASES)
def test_message(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ppl.Error) as caught:
        CASES[name]()
    found = f"{type(caught.value).__name__}\n{caught.value.render()}"
    if os.environ.get("UPDATE_GOLDEN"):
        texts = golden() | {name: found}
        GOLDEN.write_text("".join(f"== {key}\n{texts[key]}\n" for key in CASES if key in texts), encoding="utf-8")
    assert found == golden()[name]
