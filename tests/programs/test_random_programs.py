"""Random programs against their oracle. `program_checks.py` runs as a script to try many more."""

import pytest
from program_checks import CHECKS, EXACT, Trial, compare
from program_oracle import solve
from program_writer import KINDS, Writer

import ppl

QUICK = [Trial.auto, Trial.exact_methods, Trial.printing, Trial.spellings]


@pytest.mark.parametrize("seed", [0, 3, 4])
@pytest.mark.parametrize("kind", ["finite", "chain", "gaussian"])
def test_exact_answers_in_any_spelling(kind, seed):
    trial = Trial(kind, seed)
    for check in QUICK:
        check(trial)
    assert any(trial.tally[method] for method in EXACT)


@pytest.mark.parametrize("kind", ["continuous chain", "dirichlet"])
def test_sampled_answers(kind):
    Trial(kind, 0).auto()


@pytest.mark.parametrize("kind", ["chain", "gaussian"])
def test_an_answer_to_other_evidence_is_caught(kind):
    right, other = Writer(kind, 0), Writer(kind, 0, evidence=1)
    with pytest.raises(AssertionError, match="evidence"):
        compare(ppl.parse(other.program.text).infer(**other.program.arguments), right.program, solve(right))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 110))
@pytest.mark.parametrize("kind", KINDS)
def test_every_check(kind, seed):
    trial = Trial(kind, seed)
    for check in CHECKS:
        check(trial)
