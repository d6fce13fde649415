"""What a generated function is made of, besides terms.

Every one is `double f(double *state, int64 *env, int64 unit, double *out)`. `state` holds a chain's unknowns, and
`env` the addresses of everything else, so the code serves any data.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ppl.ir.arrays import Array
from ppl.ir.terms import ZERO, Term, index

UNIT = index("unit")
OUT = Array("out", "real")

# An array in the state has its values in plane 0. Where they are positive their logs are in plane 1, and where they
# are probabilities log(1 - x) is in plane 2, since a double cannot hold a value as near to 0 or 1 as its log can.
VALUE, LOG, LOG1M = 0, 1, 2


class Put(NamedTuple):
    """Set an element of `OUT` or of an array in the state, or add to it."""

    array: Array
    address: Term
    value: Term
    adds: bool = False


class Repeat(NamedTuple):
    over: Term
    size: Term
    body: Sequence[Statement]


class When(NamedTuple):
    condition: Term
    body: Sequence[Statement]


class SolveMatrix(NamedTuple):
    """Work out the matrix of the derived `array` that starts at `address`."""

    array: Array
    address: Term


Statement = Put | Repeat | When | SolveMatrix


class Function(NamedTuple):
    body: Sequence[Statement] = ()
    result: Term = ZERO
