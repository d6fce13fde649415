"""Learning real networks from simulated cases, beside pyAgrum's hill climbing and MIIC.

Ours runs from a data frame to a fitted model; a peer from a CSV file to a bare graph. `auto` races the more accurate
peer, by the distance between CPDAGs, and must be no less accurate.
"""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from racing import Race, timed

import ppl

CASES = [("child", 20_000), ("alarm", 20_000), ("hepar2", 20_000), ("win95pts", 20_000), ("child", 200_000)]


def by_pyagrum(path, method):
    import pyagrum

    learner = pyagrum.BNLearner(str(path))
    learner.setNumberOfThreads(1)
    getattr(learner, f"use{method}")()
    names = learner.names()
    return [(names[parent], names[child]) for parent, child in learner.learnDAG().arcs()]


def simulated(truth, rows):
    """Without the columns that happen to be constant, which pyAgrum refuses."""
    cases = truth.simulate(n=rows, seed=0)
    codes = {name: pd.factorize(cases.pop(name), sort=True)[0].astype("u1") for name in sorted(truth.graph.nodes)}
    return pd.DataFrame({name: column for name, column in codes.items() if column.any()}).astype("category")


def scored(learn, truth):
    seconds, graph = timed(learn)
    return ppl.structural_distance(graph, truth), seconds


def races(folder):
    for method in ("auto", "hill-climbing"):
        ppl.learn_structure(ppl.load("sprinkler").simulate(n=100, seed=0), method)
    for name, rows in CASES:
        truth = ppl.load(folder / f"networks/{name}.bif.gz")
        frame = simulated(truth, rows)
        with tempfile.TemporaryDirectory() as scratch:
            frame.to_csv(path := Path(scratch, "table.csv"), index=False)
            climbing, miic = (scored(partial(by_pyagrum, path, each), truth) for each in ("GreedyHillClimbing", "MIIC"))
        # BDeu is the peer's default.
        for method, options, peer in (
            ("auto", {}, min(climbing, miic)),
            ("hill-climbing", {"score": "bdeu"}, climbing),
        ):
            missed, seconds = scored(partial(ppl.learn_structure, frame, method, threads=1, **options), truth)
            assert method != "auto" or missed <= peer[0]
            case = f"{name}, {rows:,} rows, distance {missed} against {peer[0]}"
            yield Race("`learn_structure`", f"4 real networks, by `{method}`", case, seconds, "pyAgrum", peer[1])
