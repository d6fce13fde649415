"""Long arrays are checked a run at a time, which must find what one pass would."""

import tracemalloc

import numpy as np
import pytest

import ppl
from ppl.questions.asking import Call, Question

CHAINS = """
plate s in series { plate t in steps[s] {
  node z[s, t] ~ Bernoulli(if first(t) then 0.5 else if z[s, t - 1] then 0.9 else 0.1)
  node y[s, t] ~ Binomial(9, if z[s, t] then 0.7 else 0.2)
} }
"""


def bound(model, data):
    return Question(model.compilations, Call(data)).graph


def rows_of(lengths):
    return [np.ones(length, dtype=np.int64) for length in lengths]


def test_runs_are_the_instances_in_order():
    graph = bound(ppl.parse(CHAINS), {"y": rows_of([0, 65_536, 0, 0, 3, 140_000, 1, 0])})
    axes = graph.program.variables["y"].axes
    runs = list(graph.store.runs(axes))
    assert len(runs) > 2
    for over, whole in graph.store.instances(axes).indices.items():
        assert np.array_equal(np.concatenate([run.indices[over] for run in runs]), whole)


@pytest.mark.parametrize("value", [10, -1])
def test_a_fault_in_a_late_run_is_named(value):
    rows = rows_of([70_000, 0, 90_000])
    rows[2][88_888] = value
    with pytest.raises(ppl.Error, match=r"y\[2, 88888\]"):
        bound(ppl.parse(CHAINS), {"y": rows})


def test_binding_takes_little_more_room_than_the_data():
    model, data = ppl.parse(CHAINS), {"y": rows_of([10_000] * 200)}
    tracemalloc.start()
    bound(model, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 28 * 2_000_000
