import itertools
import random

import numpy as np
import pytest

import ppl
from ppl.ir.evaluate import Points, gather

HEAD = """
domain D = {lo, mid, hi}
node a: D ~ Categorical([0.2, 0.3, 0.499])
node b ~ Bernoulli(0.25)
node c: 1..2
node d ~ Categorical([0.5, 0.5])
"""
CASES = {"a": ["lo", "mid", "hi"], "b": ["false", "true"], "c": ["1", "2"], "d": ["0", "1"]}


def factors_of(text):
    return ppl.parse(text).compilations.plain.program.body.factors


def by_term(factor):
    nodes = factor.table.nodes
    found = np.empty(factor.table.values.shape)
    for case in np.ndindex(found.shape):
        known = dict(zip(nodes, case))

        def read(term, address, _, known=known):
            return np.array(known[term.value]) if term.value in known else gather(term.value.constant, address)

        found[case] = np.exp(Points(read)(factor.term)).item()
    return found


def random_statement(rng):
    def row():
        weights = [rng.choice([0, 1, 2, 7]) for _ in range(2)] + [1]
        return str([round(weight / sum(weights), 3) for weight in weights])

    def chance():
        return str(rng.choice([0, 1, round(rng.random(), 3)]))

    def match(result):
        subjects = rng.sample(list(CASES), rng.randint(1, 3))
        cases = list(itertools.product(*(CASES[name] for name in subjects)))
        rng.shuffle(cases)
        if rng.random() < 0.5:
            cases[rng.randrange(len(cases)) :] = [["_"] * len(subjects)]
        end = rng.choice(["\n", "; "])
        return f"match {', '.join(subjects)} {{\n{end.join(', '.join(case) + ' -> ' + result() for case in cases)}\n}}"

    return rng.choice(
        [
            f"node x: D ~ Categorical({match(row)})",
            f"node x ~ Categorical({match(row)})",
            f"node x ~ Bernoulli({match(chance)})",
            f"node x: D ~ {match(lambda: f'Categorical({row()})')}",
            f"node x ~ {match(lambda: f'Bernoulli({chance()})')}",
            f"node x ~ if b then Bernoulli({chance()}) else Bernoulli({match(chance)})",
            f"node x: D ~ Categorical([{row()}, {row()}][d])",
            f"node x ~ Bernoulli(if a == lo then {chance()} else 0.5)",
            f"factor {match(lambda: str(rng.choice([0, 3, 1e-300, 2.5e200])))}",
            "factor [[1, 2], [3, 4.5]][b, d]",
            "factor match a, a { lo, lo -> 2; hi, mid -> 9; _, _ -> 1 }",
        ]
    )


@pytest.mark.parametrize("seed", range(120))
def test_table_equals_term(seed):
    for factor in factors_of(HEAD + random_statement(random.Random(seed))):
        np.testing.assert_allclose(factor.table.values, by_term(factor), rtol=1e-12)
        assert len(set(factor.table.nodes)) == len(factor.table.nodes)
        if factor.owner:
            assert factor.table.nodes[-1] is factor.owner.stored
            np.testing.assert_allclose(factor.table.values.sum(axis=-1), 1, rtol=1e-15)


@pytest.mark.parametrize(
    "statement",
    [
        "param p = 0.5; node x ~ Bernoulli(p)",
        "node x ~ Bernoulli(logit = if b then -800 else 0)",
        "node x[3] ~ Bernoulli(0.5)",
        "node k ~ Poisson(1); node x ~ Bernoulli(if k > 1 then 0.1 else 0.2)",
        "factor exp(if b then 800 else 0)",
        "plate i in 2 { factor if b then 2 else 1 }",
    ],
)
def test_anything_else_has_no_table(statement):
    assert factors_of(HEAD + statement)[-1].table is None


CHAIN = """
domain D = {lo, hi}
node a: D ~ Categorical([0.25, 0.75])
node b: D ~ Categorical(match a {
  hi -> [0.5, 0.5]
  lo -> [0.1, 0.9]
})
"""


@pytest.mark.parametrize("kind", ["pgm", "bif", "xmlbif", "net", "xdsl", "uai"])
def test_a_network_makes_its_laws_only_when_asked(kind, tmp_path):
    model = ppl.load(ppl.parse(CHAIN).save(tmp_path / f"chain.{kind}")[0])
    _, factor = model.compilations.plain.program.body.factors
    assert "term" not in vars(factor) and "arguments" not in vars(factor.owner.law)
    assert "law" not in vars(model.compilations.statements[-1])
    np.testing.assert_allclose(by_term(factor), [[0.1, 0.9], [0.5, 0.5]])
    assert model.log_joint({"a": "lo", "b": "hi"}) == pytest.approx(np.log(0.25 * 0.9))
    assert ppl.parse(model.to_pgm()) == model


@pytest.mark.parametrize("row", ["[0.5 0.5]", "[0.5,, 0.5]", "[e, 1]", "[1e, 0]", "[1e999, 0]", "[1.0.0, 0]", "[ ]"])
@pytest.mark.parametrize("old", ["[0.25, 0.75]", "[0.1, 0.9]"])
def test_a_row_that_only_looks_like_numbers_is_refused_on_its_line(row, old):
    with pytest.raises(ppl.ModelError) as caught:
        ppl.parse(CHAIN.replace(old, row))
    assert caught.value.span.line == CHAIN[: CHAIN.index(old)].count("\n") + 1
