"""Memory that generated code writes in, and sums over weighted cases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ppl.ir.arrays import Array, Loop
from ppl.ir.formulas import weigh
from ppl.ir.terms import Term
from ppl.native.statements import Repeat, Statement
from ppl.native.vectors import LANES


class Arena:
    """Arrays laid end to end in `out`, after so many cells at its `start`. `local` is told where each one begins."""

    def __init__(self, local: dict[Array, int], start: int = 0) -> None:
        self.local, self.size, self.counts = local, start, dict[Array, int]()

    def array(self, name: str, count: int) -> Array:
        array = Array(name, "real", is_random=True)
        self.local[array], self.counts[array] = self.size, count
        self.size += count + LANES - count % LANES + LANES * bool(count % LANES)
        return array


class Weighted(NamedTuple):
    """The sum of `weight * term` over the `cases` of some unknowns, and inside those over the `points`."""

    term: Term
    weight: Term
    cases: Sequence[Loop]
    points: Loop
    is_wide: bool

    @property
    def value(self) -> Term:
        return weigh(self.weight, self.term)

    def looped(
        self, body: Sequence[Statement], before: Sequence[Statement] = (), after: Sequence[Statement] = ()
    ) -> list[Statement]:
        """`before` and `after` are done once for each case."""
        return nested(self.cases, [*before, Repeat(*self.points, body, self.is_wide), *after]) if body else []


def nested(loops: Sequence[Loop], body: Sequence[Statement]) -> list[Statement]:
    for over, size in reversed(loops):
        body = [Repeat(over, size, body)]
    return list(body)
