"""One bad model for each message. To rewrite the `.expected` files, run this file as a script and read the diff."""

import json
from pathlib import Path

import pytest

import ppl

BAD_MODELS = sorted((Path(__file__).parent / "bad").glob("*.pgm"))


def error_of(path):
    data = path.with_suffix(".json")
    values = json.loads(data.read_text(encoding="utf-8")) if data.exists() else None
    with pytest.raises((ppl.ModelError, ppl.DataError)) as caught:
        model = ppl.parse(path.read_text(encoding="utf-8"), path.name)
        for query in model.queries:
            model.query(query, values)
        model.explain(values)
    return caught.value


@pytest.mark.parametrize("path", BAD_MODELS, ids=lambda path: path.stem)
def test_bad_model_is_explained(path):
    assert error_of(path).render() == path.with_suffix(".expected").read_text(encoding="utf-8")


def test_text_that_is_no_query():
    with pytest.raises(ppl.ModelError) as caught:
        ppl.parse("node x: bool").query("x = true")
    assert caught.value.render() == (
        "<query>:1:3: error: this is not a query\n  1 | x = true\n    |   ^\nhelp: write `P(targets | conditions)`\n"
    )


def test_soft_evidence_on_a_continuous_node():
    with pytest.raises(ppl.ModelError, match="soft evidence needs a variable with a finite domain, unlike `x`"):
        ppl.parse("node x ~ Normal(0, 1)").infer(likelihood={"x": [1, 2]})


def test_deep_nesting():
    with pytest.raises(ppl.ModelError, match="nested too deeply"):
        ppl.parse("let a = " + "exp(" * 5000 + "1" + ")" * 5000)


def test_a_long_line_is_cut_around_the_fault():
    with pytest.raises(ppl.ModelError) as caught:
        ppl.parse("let a = " + "1 + " * 200 + "oops" + " + 1" * 200)
    _, line, carets, _ = caught.value.render().splitlines()
    assert len(line) < 150
    assert line.index("oops") == carets.index("^^^^")


if __name__ == "__main__":
    for bad in BAD_MODELS:
        bad.with_suffix(".expected").write_text(error_of(bad).render(), encoding="utf-8")
