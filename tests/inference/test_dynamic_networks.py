"""Chains with several tracks or a longer memory, against the forward recursion over their joint state."""

import itertools
import re

import numpy as np
import pytest
from scipy.stats import norm

import ppl

STAY = np.array([[0.8, 0.2], [0.1, 0.9]])
BITS = np.array(list(itertools.product((0, 1), repeat=3)))


def chain(plates, node, start, before, mean):
    step = f"Bernoulli(if {start} then 0.5 else if {before} then 0.9 else 0.2)"
    return f"plate {plates} {{ node {node} ~ {step} }}\nplate t in T {{ node y[t] ~ Normal({mean}, 1) }}"


# Beside each model, which track of the last step each track follows.
MODELS = {
    "factorial": (
        chain("k in 3, t in T", "z[k, t]", "first(t)", "z[k, t - 1]", "z[0, t] + 2 * z[1, t] - z[2, t]"),
        (0, 1, 2),
    ),
    "coupled": (
        chain("t in T, k in 3", "z[t, k]", "first(t)", "z[t - 1, (k + 1) % 3]", "z[t, 0] + 2 * z[t, 1] - z[t, 2]"),
        (1, 2, 0),
    ),
}


def forward(start, moves, means, y):
    chances, total = start, 0.0
    for at, fits in enumerate(norm.pdf(y[:, None], means)):
        chances = (chances @ moves if at else chances) * fits
        total, chances = total + np.log(chances.sum()), chances / chances.sum()
    return total


def cells_of(model, y):
    plan = str(model.explain({"y": y}, method="junction-tree"))
    return int(re.search(r"cliques and ([\d,]+) cells", plan)[1].replace(",", ""))


@pytest.mark.parametrize("steps", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [*MODELS, "second order"])
def test_cost_is_in_proportion_to_length(name, steps):
    y = np.random.default_rng(0).normal(1, 1.5, steps)
    if name in MODELS:
        text, follows = MODELS[name]
        start, means = np.full(8, 1 / 8), BITS @ [1, 2, -1]
        moves = STAY[BITS[:, None, follows], BITS].prod(axis=2)
    else:
        text = chain("t in T", "z[t]", "t < 2", "z[t - 2]", "z[t]")
        # The state is this step's value and the next one's.
        pairs = BITS[:4, 1:]
        start, means = np.full(4, 1 / 4), pairs[:, 0]
        moves = (pairs[:, None, 1] == pairs[:, 0]) * STAY[pairs[:, None, 0], pairs[:, 1]]
    model = ppl.parse(text)
    posterior = model.infer({"y": y}, method="junction-tree")
    assert posterior.log_evidence == pytest.approx(forward(start, moves, means, y), rel=1e-10)
    assert cells_of(model, y) / steps <= 1.05 * cells_of(model, y[:100]) / 100 <= 60
