"""Faults that random programs found, each cut down to its cause."""

import pytest

import ppl


@pytest.mark.parametrize("untaken", ["other", "sqrt(u)"])
def test_a_lone_factor_may_have_no_number_in_a_branch_that_is_never_taken(untaken):
    model = ppl.parse(
        "data u = -1; node only ~ DiscreteUniform(1); node m ~ Normal(0, 1); node other ~ Normal(0, 1)\n"
        f"node y ~ Normal(if only == 0 then m else {untaken}, 1)"
    )
    found = model.infer({"y": 2}, method="nuts", without="summing", seed=0)["m"]
    assert (found.mean, found.sd) == pytest.approx((1, 0.5**0.5), abs=0.1)


def test_gaps_in_gaussian_nodes_alone_answer_every_affine_question():
    model = ppl.parse("plate i in N { node x[i] ~ Normal(1, 3); node y[i] ~ Normal(x[i], 4); let v[i] = 2 * x[i] }")
    posterior = model.infer({"x": [0, None], "y": [1, None]})
    assert posterior.exact
    assert [posterior["v[1]"].mean, posterior["v[1]"].sd, posterior["y[1]"].sd] == pytest.approx([2, 6, 5])


@pytest.mark.parametrize("law", ["Normal(0, exp(h))", "Gamma(2, exp(-h))", "Gamma(2, scale=exp(h))"])
def test_a_gap_whose_spread_is_an_exponential_is_left_out_of_the_sweeps(law):
    steps = ppl.parse(f"node h ~ Normal(0, 1); node y[2] ~ {law}").explain({"y": [1, None]}).steps
    assert "`y`: drawn afterwards where no evidence depends on it" in steps
    undefined = ppl.parse(f"node g ~ Normal(0, 1); let h = sqrt(g); node y[2] ~ {law}")
    assert "afterwards" not in undefined.explain({"y": [1, None]})
