"""What one call leaves behind never changes the answer of the next."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ppl

TEXT = """
data stay = 0.8
data lift[groups] = 0.1
node a[groups] ~ Bernoulli(0.4)
node k ~ Binomial(most, 0.5)
data most: count = 1
plate t in steps {
  data group[t]: groups
  data w[t]
  let boost[t] = if first(t) then w[t] else (boost[t - 1] + w[t]) / 2
  node z[t] ~ Bernoulli(if first(t) then 0.5 else if z[t - 1] then stay else 1 - stay)
  node y[t] ~ Bernoulli(0.1 + 0.4 * z[t] + lift[group[t]] * a[group[t]] + boost[t] / (1 + k))
}
let some = any(z)
"""
CHAIN = """
param stay: unit = 0.9
plate d in D { plate t in T[d] {
  node z[d, t] ~ Bernoulli(if first(t) then 0.3 else if z[d, t - 1] then stay else 0.2)
  node y[d, t] ~ Normal(z[d, t], 1)
} }
"""


def calls(count, seed):
    """Each differs from the last in one way, as a stale cache needs."""
    rng = random.Random(seed)
    data, others = {}, {}

    def column(values):
        return [rng.choice(values) for _ in range(size)]

    changes = [
        lambda: data.update(y=column([0, 1, None])),
        lambda: data.update(y=column([0, 1])),
        lambda: data.update(w=column([0, 0.1, 0.2])),
        lambda: data.update(group=column(rng.choice([["p", "q"], ["q", "r"], [1, 2], [0, 5]]))),
        lambda: data.update(z=column([0, 1, None, None])),
        lambda: data.update(stay=rng.choice([None, 0.3, 1])),
        lambda: data.update(most=rng.choice([0, 1, 2])),
        lambda: data.update(some=rng.choice([None, True, False])),
        lambda: others.update(do=rng.choice([None, {"z[0]": 1}, {"z[0]": 0}, {"some": True}, {"k": 0}])),
        lambda: others.update(likelihood=rng.choice([None, {"z[0]": [1, rng.random()]}, {"some": [rng.random(), 1]}])),
    ]
    for at in range(count):
        if at % 12 == 0:
            size = rng.randint(1, 3)
        for change in changes[:5] if at % 12 == 0 else [rng.choice(changes)]:
            change()
        yield dict(data), dict(others)


def outcome(model, data, options, names=("a", "z", "k", "some")):
    try:
        post = model.infer(data, **options)
        rows = [row for name in names for row in post[name].estimates.probs.tolist()]
        return rows, str(post), post.exact and model.map(data, **options).log_joint
    except ppl.Error as error:
        return error.render()


@pytest.mark.parametrize(
    ("options", "count"),
    [({"method": "enumerate"}, 72), ({"method": "gibbs", "seed": 1, "draws": 20, "warmup": 5}, 20)],
    ids=["enumerate", "gibbs"],
)
def test_a_used_model_answers_as_a_fresh_one(options, count):
    used, answered = ppl.parse(TEXT), 0
    for data, others in calls(count, seed=count):
        found = outcome(used, data, others | options)
        assert found == outcome(ppl.parse(TEXT), data, others | options), (data, others)
        answered += not isinstance(found, str)
    assert answered > count / 3


def test_a_used_chain_answers_as_enumeration_does():
    used, rng = ppl.parse(CHAIN), random.Random(0)
    for lengths in [(2, 1), (1, 2), (1, 2), (3, 0), (0, 3), (3,), (1, 1, 1), (2, 1), (2, 1)]:
        rows = [[rng.choice([None, 0.5, -1, 2]) for _ in range(length)] for length in lengths]
        data = {"y": rows, "stay": rng.choice([0.9, 0.4])}
        post, fresh = (
            used.infer(data, "z", method="forward-backward"),
            ppl.parse(CHAIN).infer(data, "z", method="enumerate"),
        )
        assert post.log_evidence == pytest.approx(fresh.log_evidence)
        assert np.concatenate(post["z"].probs) == pytest.approx(np.concatenate(fresh["z"].probs))


def test_threads_may_share_a_model():
    shared, questions = ppl.parse(TEXT), list(calls(24, seed=3))
    expected = [outcome(ppl.parse(TEXT), data, others | {"method": "enumerate"}) for data, others in questions]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda call: outcome(shared, call[0], call[1] | {"method": "enumerate"}), questions * 2)
    assert list(found) == expected * 2


@pytest.mark.parametrize("method", ["enumerate", "forward-backward"])
def test_changing_an_array_in_place_between_calls(method):
    model, rolls, start = ppl.load("casino"), np.array([6.0, 6, 6]), np.array([0.5, 0.5])
    data = {"roll": rolls, "start": start}
    before = model.infer(data, method=method)
    rolls[:], start[:] = 1, [0.9, 0.1]
    after = model.infer(data, method=method)
    for post, given in ((before, {"roll": [6] * 3, "start": [0.5, 0.5]}), (after, data)):
        fresh = ppl.load("casino").infer(given, method="enumerate")
        assert post["die"].probs == pytest.approx(fresh["die"].probs)
        assert post["roll"].mean == pytest.approx(fresh["roll"].mean)


@pytest.mark.parametrize("method", ["enumerate", "forward-backward", "gibbs"])
def test_changing_a_result_changes_no_other(method):
    model, data = ppl.parse(CHAIN), {"y": [[0.5, 2.0]]}

    def arrays(post):
        found = [post["z"].probs, post["z"].mean, post["y"].mean, post["z"].sd, post.prob("z")]
        return [rows[0] for rows in [*found, model.map(data)["y"], model.simulate(data, seed=0)["y"]]]

    post = model.infer(data, method=method, seed=0)
    expected = [array.tolist() for array in arrays(post)]
    for array in arrays(post):
        array[...] = 99
    post["z"].states.clear()
    assert post["z"].states == [False, True]
    for again in (post, model.infer(data, method=method, seed=0)):
        assert [array.tolist() for array in arrays(again)] == expected


def test_draws_are_read_only():
    draws = ppl.parse("node x ~ Normal(0, 1)").infer(seed=0)["x"].draws
    with pytest.raises(ValueError, match="read-only"):
        draws[0] = 1


def test_queries_that_are_equal_as_numbers_are_not_confused():
    model = ppl.parse('node x: {"1", "true"} ~ Categorical([0.2, 0.8]); node b ~ Bernoulli(0.5)')
    assert model.query("P(x = true)") == pytest.approx(0.8)
    assert [model.query(text).names[1] for text in ("P(x, b = 1)", "P(x, b = true)")] == ["b == 1", "b == true"]
