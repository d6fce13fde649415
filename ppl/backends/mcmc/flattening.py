"""Terms over any points as one flat loop, in which all that the data settles is read from columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.backends.mcmc.state import Layout
from ppl.errors import Intractable
from ppl.factors.tables import MOST_CELLS
from ppl.ir.arrays import Loop
from ppl.ir.evaluate import Points, empty_value
from ppl.ir.operations import REDUCTIONS
from ppl.ir.terms import ZERO, Term, apply, cast, const, index, load, rebuild, reduce, substitute, subterms
from ppl.native.statements import Put, Repeat, Statement
from ppl.native.vectors import LANES

# A reduction this short is written out, so that its terms stay in registers; and so many terms at most, if they nest.
_SHORT, _MOST_WRITTEN_OUT = 8, 32
_FEWEST_WIDE = 3


class Flat:
    """`turn` numbers the points. Rewritten terms read it in place of the points' own indices."""

    def __init__(self, layout: Layout, points: Points) -> None:
        self.layout, self.points, self.count = layout, points, len(points)
        self.turn, self._done = index("turn"), dict[tuple[Term, tuple[Loop, ...]], Term]()
        self._padded = self.count + -self.count % LANES
        self._lengths: dict[Term, int] = {}

    def is_known(self, term: Term) -> bool:
        return not any(array in self.layout.planes or array in self.layout.local for array in term.arrays)

    def __call__(self, term: Term, loops: tuple[Loop, ...] = (), copies: int = 1) -> Term:
        """`loops` are the reductions round it, of which `copies` are being written out."""
        if (term, loops) not in self._done:
            self._done[term, loops] = self._rewritten(term, loops, copies)
        return self._done[term, loops]

    def _rewritten(self, term: Term, loops: tuple[Loop, ...], copies: int) -> Term:
        inner = [loop for loop in loops if loop.over in term.indices]
        if term.op == "const":
            return term
        if self.is_known(term):
            if inner and term.indices.isdisjoint(self.points.indices):
                return term
            if all(loop.over in self._lengths for loop in inner):
                return self._column(term, inner)
        if term.op in REDUCTIONS:
            return self._reduction(term, loops, copies)
        if term.op == "if" and (test := self(term.args[0], loops, copies)).op == "const":
            return self(term.args[1 if test.value else 2], loops, copies)
        return rebuild(term, [self(arg, loops, copies) for arg in term.args]) if term.args else term

    def _reduction(self, term: Term, loops: tuple[Loop, ...], copies: int) -> Term:
        over, (size, body) = index("k"), term.args
        if self.is_known(size) and size.indices <= self.points.indices.keys():
            lengths = self.points.full(size)
            if (lengths == lengths[0]).all():
                self._lengths[over] = length = max(0, int(lengths[0]))
                if length <= _SHORT and length * copies <= _MOST_WRITTEN_OUT:
                    parts = (substitute(body, {term.value: const(at)}) for at in range(length))
                    found, *others = [self(part, loops, copies * length) for part in parts] or [
                        const(empty_value(term))
                    ]
                    for other in others:
                        found = apply(REDUCTIONS[term.op][0], found, other)
                    return found
        loop = Loop(over, self(size, loops, copies))
        return reduce(term.op, over, loop.size, self(substitute(body, {term.value: over}), (*loops, loop), copies))

    def _column(self, term: Term, inner: Sequence[Loop]) -> Term:
        points, row, lengths = self.points, ZERO, [self._lengths[loop.over] for loop in inner]
        if self._padded * np.prod(lengths, dtype=float) > MOST_CELLS * 2:
            raise Intractable(f"the data of one factor has over {MOST_CELLS * 2:,} cells")
        for loop, length in zip(inner[::-1], lengths[::-1]):
            points = points.inside(loop.over, np.arange(length))
        for loop in inner:
            row = row * loop.size + loop.over
        values = points.full(term).reshape(-1, self.count)
        # A lone point has no loop to read a column in, even if its value is the NaN of a branch that is never taken.
        if self.count == 1 or (values == values[:, :1]).all():
            is_certain = term.kind == "bool" and not inner
            return const(bool(values[0, 0])) if is_certain else load(self.layout.supply(values[:, 0], term.kind), row)
        if term.kind == "int" and (np.diff(values) == 1).all():
            return load(self.layout.supply(values[:, 0]), row) + self.turn
        column = self.layout.supply(np.pad(values, ((0, 0), (0, self._padded - self.count)), "edge").ravel(), term.kind)
        return cast(load(column, row * self.layout.number(self._padded) + self.turn if inner else self.turn), term.kind)

    def is_wide(self, terms: Sequence[Term]) -> bool:
        """Whether these rewritten terms can be worked out for several points at once."""
        loops = (part for term in terms for part in subterms(term) if part.op in REDUCTIONS)
        return self.count >= _FEWEST_WIDE and not any(self.turn in loop.args[0].indices for loop in loops)

    def loop(self, body: Sequence[Statement], is_wide: bool) -> list[Statement]:
        if self.count == 1 or not body:
            return list(body)
        return [Repeat(self.turn, self.layout.number(self.count), body, is_wide)]

    def assign(self, puts: Sequence[Put]) -> list[Statement]:
        """Statements that do these, whose terms are already rewritten, at every point."""
        are_in_rows = all(put.adds or (put.address.op == "add" and put.address.args[1] is self.turn) for put in puts)
        return self.loop(puts, are_in_rows and self.is_wide([put.value for put in puts]))
