"""Whatever is done to a model's text, the only exception is a `ppl.Error` that can be shown."""

import json
import random
import re

import pytest

import ppl
from ppl import library

TOKEN = re.compile(r'"[^"\n]*"|\d+\.\d+|\w+|->|\.\.|[=<>!]=|\S|\n')
SPARE = ["0", "1", "-1", "0.5", "true", '"a"', "[1, 2]", "_", "..", "if", "not", "sum", "size", "Flat()", "simplex"]


def kind(token):
    return "value" if re.match(r'[\w"]|\[.', token) else "sign"


def mutated(text, rng):
    tokens = TOKEN.findall(re.sub("#.*", "", text))
    at = rng.randrange(len(tokens))
    alike = [token for token in tokens + SPARE if kind(token) == kind(tokens[at])]
    tokens[at : at + 1] = rng.choice([[], [rng.choice(tokens), tokens[at]], *[[rng.choice(alike)]] * 4])
    return " ".join(tokens)


@pytest.mark.parametrize("name", ["burglary", "casino", "mixture", "pumps"])
def test_mutations_are_accepted_or_explained(name):
    path, rng = library.model_paths()[name], random.Random(name)
    text, data = path.read_text(encoding="utf-8"), path.with_suffix(".json")
    values, refused = json.loads(data.read_text(encoding="utf-8")) if data.exists() else None, 0
    for _ in range(150):
        try:
            ppl.parse(mutated(text, rng)).explain(values, method="enumerate")
        except ppl.Error as error:
            refused += "error: " in error.render()
    assert refused > 75
