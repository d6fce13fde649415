"""What a generated function is made of, besides terms.

Every one is `double f(double *state, int64 *env, int64 unit, double *out)`. `state` holds a chain's unknowns, and
`env` the addresses of everything else, so the code serves any data.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
    plane: int = VALUE


class Repeat(NamedTuple):
    """If it `is_wide`, its turns run side by side: none may read what another writes, and it holds no `When`."""

    over: Term
    size: Term
    body: Sequence[Statement]
    is_wide: bool = False


class When(NamedTuple):
    condition: Term
    body: Sequence[Statement]


class SolveMatrix(NamedTuple):
    """Call one of `matrices.KERNELS` on the matrices of this `order` that start at `places`. It may change them all."""

    function: str
    places: Sequence[tuple[Array, Term]]
    order: Term


class Call(NamedTuple):
    """Run the kernel at `address` on `(state, record, 0, out)`, and keep what it gives. It may change all of `out`."""

    address: Term
    record: Array
    result: Array


Statement = Put | Repeat | When | SolveMatrix | Call


class Function(NamedTuple):
    body: Sequence[Statement] = ()
    result: Term = ZERO


def plane_of(term: Term, planes: Mapping[Array, int]) -> int:
    """The plane that already holds `term`, if it is the log of a load; else 0. Data has every plane."""
    if term.op not in ("log", "log1m") or term.args[0].op != "load" or term.args[0].value is OUT:
        return 0
    plane = LOG if term.op == "log" else LOG1M
    return plane if plane <= planes.get(term.args[0].value, plane) else 0
