"""Backends from outside packages, found by entry point."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import json, ppl

def attempt(name, **options):
    try:
        return ppl.load(name).infer(**options).method
    except ppl.Error as error:
        return error.message

sprinkler, options = ppl.load("sprinkler"), {"method": "brute-force"}
post = sprinkler.infer({"Grass": "wet"}, **options)
print(json.dumps({
    "answer": [post["Sprinkler"].mean, post.log_evidence, post.prob("Sprinkler and not Rain")],
    "about": [post.method, post.exact],
    "do": sprinkler.query("P(Rain = true | do(Sprinkler = true))", **options),
    "joint": ppl.load("xor").query("P(X, Y | Z = true)", **options).probs.ravel().tolist(),
    "plan": sprinkler.explain(**options).steps,
    "passed over": sprinkler.explain().passed_over["brute-force"],
    "auto": attempt("sprinkler"),
    "option": attempt("sprinkler", max_cases=3, **options),
    "refusal": attempt("gaussian", **options),
    **{method: attempt("sprinkler", method=method) for method in ("absent", "impostor", "silent")},
}))
"""


def python(*arguments):
    path = os.pathsep.join(filter(None, [str(Path(__file__).with_name("plugin")), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def found():
    return python("-c", SCRIPT)


def test_it_answers_every_kind_of_question(found):
    assert found["about"] == ["brute-force", True]
    assert found["answer"] == pytest.approx([0.2781 / 0.6471, -0.435254, 0.189 / 0.6471], rel=1e-5)
    assert found["do"] == pytest.approx(0.5)
    assert found["joint"] == pytest.approx([0, 7 / 9, 2 / 9, 0])


def test_it_explains_and_refuses(found):
    assert found["plan"] == ["score every case"]
    assert found["passed over"] == "it runs only when asked for by name"
    assert found["option"] == "`brute-force` does not apply: there are 16 cases"
    assert found["refusal"] == "`brute-force` does not apply: `temperature` has infinitely many values"


def test_a_broken_one_fails_only_when_asked_for(found):
    assert found["auto"] == "enumerate"
    assert found["absent"].startswith("the backend `absent` failed to load: AttributeError")
    assert "is not an instance of" in found["impostor"]
    assert found["silent"] == "the backend `silent` gave a `NoneType` in place of its `Answer`"


def test_the_command_line_finds_it():
    reply = python("-m", "ppl", "run", "burglary", "--method", "brute-force", "--json")["queries"][1]
    assert (reply["method"], round(reply["mean"], 3)) == ("brute-force", 0.176)
