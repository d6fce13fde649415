"""Faults that random programs found, each cut down to its cause."""

import numpy as np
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


@pytest.mark.parametrize(
    "law", ["Normal(0, exp(h))", "Gamma(2, exp(-h))", "Gamma(2, scale=exp(h))", "Gamma(2, 3 / exp(h))"]
)
def test_a_gap_whose_spread_is_an_exponential_is_left_out_of_the_sweeps(law):
    steps = ppl.parse(f"node h ~ Normal(0, 1); node y[2] ~ {law}").explain({"y": [1, None]}).steps
    assert "`y`: drawn afterwards where no evidence depends on it" in steps
    undefined = ppl.parse(f"node g ~ Normal(0, 1); let h = sqrt(g); node y[2] ~ {law}")
    assert "afterwards" not in undefined.explain({"y": [1, None]})


def test_map_gives_a_continuous_gap_that_is_a_target():
    best = ppl.parse("node b ~ Bernoulli(0.3); node y[2] ~ Normal(2, 1)").map(
        {"b": True, "y": [0, None]}, targets=["y"]
    )
    assert best["y"] == pytest.approx([0, 2])
    assert best.log_joint == pytest.approx(np.log(0.3 / (2 * np.pi)) - 2)


@pytest.mark.parametrize(
    "chance", ["1 / (1 + exp(-x))", "exp(x) / (exp(x) + 1)", "(1 + exp(-x))^-1", "1 - 1 / (1 + exp(x))"]
)
def test_a_sigmoid_that_is_spelt_out_keeps_its_tails(chance):
    model = ppl.parse(f"node x: real; node y ~ Bernoulli({chance})")
    assert model.log_joint({"x": 800, "y": False}) == pytest.approx(-800)
    assert model.log_joint({"x": -800, "y": True}) == pytest.approx(-800)


@pytest.mark.parametrize("softplus", ["log(1 + exp(x))", "log1p(exp(x))"])
def test_a_softplus_that_is_spelt_out_does_not_overflow(softplus):
    assert ppl.parse(f"node x: real; factor exp(-{softplus})").log_joint({"x": 800}) == pytest.approx(-800)


def test_a_fixed_let_may_pick_among_its_own_elements_by_their_values():
    model = ppl.parse(
        "plate i in 7 { let a[i] = if i < 3 then i else if a[i - 1] > 2 then a[i - 3] else a[i - 2] + a[i - 1] }\n"
        "node y[7] ~ Normal(a, 1)"
    )
    assert model.log_joint({"y": [0, 1, 2, 3, 1, 4, 3]}) == pytest.approx(-3.5 * np.log(2 * np.pi))


def test_a_range_with_a_random_start_ends_where_it_says():
    model = ppl.parse("node b ~ Bernoulli(0.5); node k ~ DiscreteUniform(b..2); data t[3] = [5, 6, 7]; let v = t[k]")
    assert model.query("P(v = 7)") == pytest.approx(5 / 12)


@pytest.mark.parametrize("law", ["Truncated(Poisson(exp(h)), upper=2)", "Truncated(Normal(exp(h), 1), upper=2)"])
def test_rounding_makes_no_mode_where_truncation_leaves_next_to_no_mass(law):
    model = ppl.parse(f"node h: real; node x ~ {law}")
    assert all(model.log_joint({"h": h, "x": 1}) < -29 for h in (31, 40, 50, 100, 300))


def test_a_truncated_count_under_a_vast_rate_is_at_its_bound():
    model = ppl.parse("node h: real; node x ~ Truncated(Poisson(exp(h)), upper=2)")
    assert [model.log_joint({"h": h, "x": 2}) for h in (20, 40, 300)] == pytest.approx([0, 0, 0], abs=1e-6)
