"""A million-row CSV, from the file to a model's arrays, beside `pandas.read_csv` alone.

Ours is the first step of every verb: the file is read, matched to the model, checked and bound.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from racing import Race, timed

import ppl
from ppl.questions.asking import Call, Question

ROWS, REPEATS = 1_000_000, 6
RNG = np.random.default_rng(0)
COLOURS = np.array(["red", "green", "blue", "amber", "violet"])


def numbers(gaps=0.0):
    return np.where(RNG.random(ROWS) < gaps, np.nan, RNG.normal(size=ROWS).round(6))


def labels(names):
    return names[RNG.integers(len(names), size=ROWS)]


def plated(*declarations):
    return "plate i in N {\n" + "\n".join(declarations) + "\n}"


def cases():
    """A title, a model, the columns, and how the file is written and pandas reads it."""
    normals = plated("data a[i]; data b[i]; data c[i]", "node y[i] ~ Normal(a[i] + b[i] + c[i], 1)")
    yield "4 columns of numbers", normals, {"a": numbers(), "b": numbers(), "c": numbers(), "y": numbers()}, {}
    columns = {"a": numbers(), "b": numbers(), "c": numbers(), "y": numbers(0.1)}
    yield "the same with gaps, ; and ,", normals, columns, {"sep": ";", "decimal": ","}
    yield "1 column of counts", plated("node k[i] ~ Poisson(3)"), {"k": RNG.poisson(3, ROWS)}, {}
    colour = f"domain Colour = {{{', '.join(COLOURS)}}}\n"
    colours = colour + plated(*(f"node {name}[i] ~ DiscreteUniform(Colour)" for name in "abcd"))
    yield "4 columns of labels", colours, {name: labels(COLOURS) for name in "abcd"}, {}
    long = np.char.add(COLOURS, "_or_thereabouts")
    text = colours.replace(", ".join(COLOURS), ", ".join(long))
    yield "the same, of 20 letters", text, {name: labels(long) for name in "abcd"}, {}
    yield "the same, quoted", colours, {name: labels(COLOURS) for name in "abcd"}, {"quoting": 1}
    grouped = "node m[towns] ~ Normal(0, 1)\n" + plated("data town[i]: towns", "node y[i] ~ Normal(m[town[i]], 1)")
    towns = np.array([f"Town {at}" for at in range(5000)])
    yield "5,000 labels, numbers, a spare", grouped, {"town": labels(towns), "y": numbers(), "note": numbers()}, {}
    series = plated("node y[i] ~ Normal(0, 1)")
    yield "a series by serial number", series, {"N": np.arange(ROWS) + 1, "y": numbers()}, {}
    minutes = pd.date_range("2020-01-01", periods=ROWS, freq="min")
    yield "a series by time of day", series, {"N": minutes, "y": numbers()}, {}
    grid = "plate p in people, w in weeks { node y[p, w] ~ Normal(0, 1) }"
    people, weeks = np.divmod(RNG.permutation(ROWS), 200)
    yield "a long table into two axes", grid, {"people": towns[people], "weeks": weeks, "y": numbers()}, {}
    ragged = "plate p in people { plate v in visits[p] { node y[p, v] ~ Normal(0, 1) } }"
    yield "a long table into ragged rows", ragged, {"people": labels(towns), "y": numbers()}, {}


def bound(text, path):
    """With a new model each time, so that nothing is remembered."""
    return Question(ppl.parse(text).compilations, Call(path)).graph.store


def races(folder):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "table.csv")
        for title, text, columns, form in cases():
            pd.DataFrame(columns).to_csv(path, index=False, **form)
            form.pop("quoting", None)
            calls = partial(bound, text, path), partial(pd.read_csv, path, **form)
            ours, theirs = (min(timed(call)[0] for _ in range(REPEATS)) for call in calls)
            yield Race("read, check and bind a CSV", "11 tables of a million rows", title, ours, "`read_csv`", theirs)
