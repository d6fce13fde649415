"""Long chains of `let`s, and evidence that contradicts itself within a plate."""

import pytest

import ppl


def chain(first, length):
    return "\n".join([first, *(f"let a{at + 1} = a{at} + 1" for at in range(length))])


def test_long_chain_over_data():
    model = ppl.parse(chain("data a0 = 1", 499) + "\nnode x ~ Bernoulli(1 / a499)")
    assert model.infer()["x"].mean == pytest.approx(1 / 500)


def test_chain_too_deep_to_evaluate_is_refused_when_read():
    with pytest.raises(ppl.ModelError, match="nested too deeply"):
        _ = ppl.parse(chain("node a0 ~ Bernoulli(0.5)", 900)).infer()["a900"]


def test_plate_may_not_observe_one_element_at_two_values():
    with pytest.raises(ppl.ImpossibleEvidence, match="`x` is given two different values, 0 and 2"):
        ppl.parse("node x ~ Normal(0, 1); plate i in 3 { observe x = i }").infer()
