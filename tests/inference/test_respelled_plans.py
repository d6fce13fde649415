"""Two wordings of one model get one sampler."""

import pytest

import ppl

LOGITS = """
node a ~ Uniform(-1, 2)
node b ~ Normal(0, 1)
node k ~ Binomial(2, 0.5)
data t[0..2] = [0.2, 0.5, -0.1]
node y ~ Categorical(logits=[a, b, {}])
observe y = 1
"""
ROOT = """
node m ~ Uniform(-1, 2)
let x = if m > 0 then m * sqrt(m) else 0
node k ~ Binomial(2, {})
node y ~ Normal(k + m, 1)
observe y = 0.3
"""


@pytest.mark.parametrize(
    ("text", "wordings"),
    [
        (LOGITS, ["t[k]", "match k { 0 -> 0.2; 1 -> 0.5; 2 -> -0.1 }"]),
        (ROOT, ["logit=x", "sigmoid(x)"]),
        (ROOT.replace("k + m", "m"), ["logit=x", "sigmoid(x)"]),
        (ROOT.replace("m > 0 then m * sqrt(m) else 0", "not m >= 0 then 0 else sqrt(m)"), ["logit=x", "sigmoid(x)"]),
    ],
)
def test_a_wording_does_not_change_the_plan(text, wordings):
    first, second = (ppl.parse(text.replace("{}", wording)).explain() for wording in wordings)
    assert (first.method, first.steps) == (second.method, second.steps)
