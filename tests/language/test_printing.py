"""Printed text parses back to the same tree."""

import random
from pathlib import Path

import pytest

import ppl
from ppl import library
from ppl.errors import Source, Span
from ppl.ir import tree
from ppl.syntax.parser import parse_model
from ppl.syntax.printer import print_model

NOWHERE = Span(Source("", ""), 0, 0)
NAMES = ["x", "P", "Normal", "θ", "e1", "_", "a b", "if", "true", "1", ">", "a#b", "x²", "वर्षा", '"']
LABELS = [0, 1, 17, True, False, "a", "", "<5", 'say "\\"\n', "é", "`", "\u2028"]
OPERATORS = ["+", "-", "*", "/", "%", "@", "^", "and", "or", "xor", "==", "!=", "<", "<=", ">", ">="]


def make(kind, *fields):
    return kind(*fields, span=NOWHERE)


class Trees(random.Random):
    def some(self, part, least=1):
        return tuple(part() for _ in range(self.randint(least, 3)))

    def maybe(self, part):
        return self.choice([part, lambda: None])()

    def name(self):
        return make(tree.Name, self.choice(NAMES))

    def label(self):
        return self.choice([self.name(), make(tree.Literal, self.choice([*LABELS, -3]))])

    def binder(self, depth=1):
        return make(tree.Binder, self.name(), self.domain(depth))

    def domain(self, depth=1):
        return self.choice(
            [
                lambda: self.expr(depth),
                lambda: make(tree.Range, self.expr(depth), self.expr(depth)),
                lambda: make(tree.Members, self.some(self.label)),
            ]
        )()

    def expr(self, depth=3):
        if depth <= 0:
            return self.choice([self.name(), make(tree.Literal, self.choice([*LABELS, 1.0, 0.1, 1e-300, 1e22]))])

        def part():
            return self.expr(depth - self.randint(1, 2))

        def row():
            return make(tree.Row, self.some(self.label), part())

        def call():
            keywords = self.some(lambda: make(tree.Keyword, self.choice(NAMES), part()), 0)
            # In a query, only a distribution's parentheses hold keywords.
            function = make(tree.Name, "Normal") if keywords else self.name()
            return make(tree.Call, function, self.some(lambda: self.domain(depth - 2), 0), keywords)

        forms = [
            *[lambda: make(tree.Binary, self.choice(OPERATORS), part(), part())] * 6,
            *[lambda: make(tree.Unary, self.choice(["-", "+", "not"]), part())] * 2,
            lambda: make(tree.Conditional, part(), part(), part()),
            lambda: make(tree.Subscript, part(), self.some(part)),
            lambda: make(tree.ArrayLiteral, self.some(part)),
            lambda: make(tree.Match, self.some(part), self.some(row)),
            lambda: make(tree.Reduction, self.name(), self.some(lambda: self.binder(depth - 2)), part()),
            call,
        ]
        return self.choice(forms)()

    def declaration(self):
        parts = self.some(self.domain, 0), self.maybe(self.domain), self.maybe(self.expr), self.maybe(self.expr)
        return make(tree.Declaration, self.choice(["data", "param", "node", "let"]), self.name(), *parts)

    def statement(self):
        forms = [
            self.declaration,
            lambda: make(tree.DomainStatement, self.name(), self.domain()),
            lambda: make(tree.FactorStatement, self.expr(4)),
            lambda: make(tree.Plate, self.some(self.binder), self.some(self.statement, 0)),
            lambda: make(tree.Observe, self.expr(), self.maybe(self.expr)),
            lambda: make(tree.Query, self.some(self.expr), self.some(self.expr, 0)),
        ]
        return self.choice(forms)()


@pytest.mark.parametrize("seed", range(10))
def test_random_trees_print_and_parse_back(seed):
    trees = Trees(seed)
    for _ in range(30):
        statements = trees.some(trees.statement)
        text = print_model(statements)
        assert parse_model(Source("printed", text)) == statements, text


def assert_round_trip(path):
    model = ppl.load(path)
    again = ppl.parse(model.to_pgm())
    assert (again, hash(again), again.to_pgm()) == (model, hash(model), model.to_pgm())


MODELS = [*library.model_paths().values(), *sorted((Path(__file__).parents[1] / "models").glob("*.pgm"))]


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_models_print_and_parse_back(path):
    assert_round_trip(path)


def test_acceptance_cases_print_and_parse_back(shared):
    for path in sorted((shared / "cases").glob("*.pgm")):
        assert_round_trip(path)


@pytest.mark.parametrize("other", ["true", "1.0", '"1"', "`1`", "[1]"])
def test_trees_that_python_would_equate_differ(other):
    assert parse_model(Source("", "let a = 1")) != parse_model(Source("", f"let a = {other}"))
