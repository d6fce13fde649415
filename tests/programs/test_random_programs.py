"""Random programs against their oracle. `program_checks.py` runs as a script to try many more."""

import pytest
from program_checks import CHECKS, EXACT, Trial, compare, compare_density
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


@pytest.mark.parametrize("kind", ["continuous chain", "dirichlet", "hierarchy"])
def test_sampled_answers(kind):
    Trial(kind, 0).auto()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["hierarchy", "vectors"])
def test_densities(kind, seed):
    writer = Writer(kind, seed)
    compare_density(ppl.parse(writer.program.text), writer)


@pytest.mark.parametrize(("kind", "seed"), [("chain", 0), ("gaussian", 3)])
def test_an_answer_to_other_evidence_is_caught(kind, seed):
    right, other = Writer(kind, seed), Writer(kind, seed, evidence=1)
    with pytest.raises(AssertionError, match="evidence"):
        compare(ppl.parse(other.program.text).infer(**other.program.arguments), right.program, solve(right))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 110))
@pytest.mark.parametrize("kind", KINDS)
def test_every_check(kind, seed, request):
    if (kind, seed) == ("vectors", 109):
        reason = "a matrix has only NUTS, which diverges at a hard constraint on it"
        request.applymarker(pytest.mark.xfail(raises=ppl.NotConverged, reason=reason))
    trial = Trial(kind, seed)
    for check in CHECKS:
        check(trial)
