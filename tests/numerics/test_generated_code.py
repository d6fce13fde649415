"""Generated code against the reference evaluator."""

import itertools

import numpy as np
import pytest
from random_terms import DATA, FLAGS, INTS, LENGTHS, POSITIVES, REALS, SIZE, Maker, compiled, points_with, random_values

from ppl.distributions.catalogue import FAMILIES
from ppl.distributions.laws import Basic
from ppl.distributions.limited import Censored, Truncated
from ppl.distributions.matrix import Factored
from ppl.ir import terms
from ppl.ir.formulas import Matrix, Vector, log
from ppl.ir.matrices import MATRIX_FUNCTIONS, apply_to_matrices
from ppl.ir.operations import OPERATIONS
from ppl.ir.terms import apply
from ppl.native.matrices import KERNELS
from ppl.native.statements import OUT, UNIT, Function, Put, Repeat, When

AWKWARD = [np.inf, -np.inf, np.nan, 0.0, 1.0, -1.0]


def assert_agree(expressions, sets_of_values, rtol=1e-7, atol=1e-10):
    run = compiled([Function(result=term) for term in expressions])
    for values in sets_of_values:
        points = points_with(values)
        for term, found in zip(expressions, run(values)):
            expected = points.full(term)
            if not np.allclose(found, expected, rtol, atol, equal_nan=True):
                np.testing.assert_allclose(found, expected, rtol, atol, err_msg=repr(term)[:2000])


@pytest.mark.parametrize("batch", [*range(3), *(pytest.param(k, marks=pytest.mark.slow) for k in range(3, 30))])
def test_random_terms(batch):
    rng = np.random.default_rng(batch)
    expressions = [Maker(100 * batch + k).number(3 + k % 2)[0] for k in range(100)]
    assert_agree(expressions, [random_values(rng), random_values(rng, AWKWARD), random_values(rng, AWKWARD)])


def test_each_operation_on_every_pair_of_awkward_numbers():
    x, y = terms.load(REALS, UNIT), terms.load(DATA, UNIT)
    binary = ["add", "sub", "mul", "div", "pow", "mod", "min", "max", "lt", "le", "eq", "weigh"]
    binary += ["gammainc", "gammaincc", "stdtr"]
    unary = [op for op in OPERATIONS if op not in (*binary, "not", "require", "within", "betainc", "betaincc")]
    expressions = [terms.apply(op, x, y) for op in binary] + [terms.apply(op, x) for op in unary]
    expressions += [x**power for power in (-4, -3, -2, -1, 2, 3, 4, 1.5)]
    # The square root of minus infinity differs between NumPy's own code paths.
    expressions += [terms.apply("max", x, -1) ** power for power in (-0.5, 0.5)]
    numbers = np.array([*AWKWARD, 0.5, -2.5, 1e-200, -1e-200, 1e200, -800])
    base = random_values(np.random.default_rng(0))
    assert_agree(expressions, [base | {REALS: numbers, DATA: np.roll(numbers, k)} for k in range(SIZE)], 1e-12, 1e-300)


def test_integer_operations():
    x, y = terms.load(INTS, UNIT), terms.load(LENGTHS, UNIT) - 2
    expressions = [
        terms.apply(op, x, y) for op in ("add", "sub", "mul", "mod", "min", "max", "lt", "le", "eq", "within")
    ]
    base = random_values(np.random.default_rng(0)) | {INTS: np.arange(SIZE) - 4.0}
    assert_agree(
        [*expressions, -x, terms.apply("abs", x)], [base | {LENGTHS: np.full(SIZE, k)} for k in range(6)], 0, 0
    )


def law_with_unknown_arguments(family):
    k, row = terms.index("k"), terms.index("row")
    size, arguments = terms.const(3), []
    for at, parameter in enumerate(family.parameters):
        address = UNIT + at + (k if parameter.rank else 0)
        positive = terms.load(POSITIVES, terms.apply("mod", address, SIZE))
        if parameter.rank == 2:
            arguments.append(Matrix(row, Vector(k, size, terms.choose(k <= row, positive + row, 0))))
        elif parameter.rank:
            arguments.append(Vector(k, size, k + apply("sigmoid", positive) if parameter.name == "cuts" else positive))
        elif parameter.name in ("n", "D"):
            arguments.append(terms.load(LENGTHS, UNIT) + 2)
        else:
            arguments.append(apply("sigmoid", log(positive)) if parameter.name == "p" else positive + 2 * at)
    return Basic(family, (*arguments, size) if family.rank == 2 else tuple(arguments))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_log_densities(family):
    law, k = law_with_unknown_arguments(family), terms.index("k")
    array = INTS if law.is_discrete else REALS
    x = terms.load(FLAGS if family.support == "bool" else array, UNIT)
    if family.rank == 2:
        row = terms.index("row")
        entry = terms.load(POSITIVES, terms.apply("mod", UNIT + row + k, SIZE))
        whole, root = (
            Matrix(row, Vector(k, terms.const(3), term)) for term in (terms.choose(k.equals(row), 1.0, x), entry)
        )
        x = Factored(whole, root)
    elif family.is_vector:
        x = Vector(k, terms.const(3), terms.load(array, terms.apply("mod", UNIT + k, SIZE)))
    elif family.support == "category":
        x = terms.apply("within", x, 3)
    laws = [law]
    if law.is_proper and not family.is_vector:
        bounds = terms.load(DATA, UNIT), terms.load(DATA, UNIT) * 1.5 + 2
        laws += [Truncated(law, *bounds), Censored(law, right=terms.load(FLAGS, UNIT), left=x < 1)]
    rng = np.random.default_rng(0)
    sets = [random_values(rng) for _ in range(4)]
    sets[1] |= {REALS: rng.random(SIZE), INTS: rng.integers(3, size=SIZE).astype(float), DATA: np.zeros(SIZE)}
    sets[2] |= {REALS: np.full(SIZE, 3000.0), DATA: np.full(SIZE, 2500.0), POSITIVES: rng.uniform(0.5, 2, SIZE)}
    sets[3] |= {POSITIVES: rng.uniform(2000, 3000, SIZE)}
    assert_agree([each.log_density(x) for each in laws], sets)


def test_statements_see_earlier_writes():
    k = terms.index("k")
    first = terms.load(REALS, 0)
    step = [Put(REALS, terms.ZERO, first * 2), When(first > 2, [Put(OUT, k, first, adds=True)])]
    run = compiled([Function([Put(REALS, terms.ZERO, terms.ONE), Repeat(k, terms.const(3), step)], first)])
    out = np.zeros(3)
    assert run(random_values(np.random.default_rng(0)), out).tolist() == [[8] * SIZE]
    assert out.tolist() == [0, 4 * SIZE, 8 * SIZE]


def assert_matrix_agrees(function, matrix):
    matrix = np.ascontiguousarray(matrix, dtype=float)
    found, rows = np.empty_like(matrix), 1 if function == "stationary" else len(matrix)
    KERNELS[function](matrix, found, len(matrix))
    expected = apply_to_matrices(function, matrix, len(matrix))
    np.testing.assert_allclose(found[:rows], expected[:rows], rtol=1e-8, atol=1e-12, err_msg=str(matrix))
    return found[:rows]


@pytest.mark.parametrize("order", [1, 2, 3, 7])
@pytest.mark.parametrize("function", MATRIX_FUNCTIONS)
def test_matrix_functions(function, order):
    rng = np.random.default_rng(order)
    square = rng.normal(size=(order, order))
    definite = square @ square.T + np.eye(order)
    suited = {"cholesky": definite, "lower_inverse": np.linalg.cholesky(definite)}
    matrix = suited.get(function, rng.dirichlet(np.ones(order), order))
    assert np.isfinite(assert_matrix_agrees(function, matrix)).all()


@pytest.mark.parametrize(
    ("function", "matrix"),
    [
        ("cholesky", [[1, 2], [2, 1]]),
        ("cholesky", [[1, 0.5], [0.4, 1]]),
        ("cholesky", [[1, 1], [1, 1]]),
        ("cholesky", [[1, 0], [0, np.nan]]),
        ("lower_inverse", [[1, 1], [0, 1]]),
        ("lower_inverse", [[1, 0], [1, 0]]),
        ("stationary", [[1, 0], [0, 1]]),
        ("stationary", [[np.nan, np.nan], [0.5, 0.5]]),
    ],
)
def test_an_unsuited_matrix_gives_nan(function, matrix):
    assert np.isnan(assert_matrix_agrees(function, matrix)).all()


def test_stationary_with_every_pattern_of_zeros():
    rows = [row for row in itertools.product([0, 1], repeat=3) if any(row)]
    for pattern in itertools.product(rows, repeat=3):
        weights = np.array(pattern) * [1, 2, 4]
        assert_matrix_agrees("stationary", weights / weights.sum(axis=1, keepdims=True))


def test_stationary_of_a_chain_that_rarely_moves():
    assert assert_matrix_agrees("stationary", [[1, 1e-20], [3e-20, 1]])[0] == pytest.approx([0.75, 0.25])
