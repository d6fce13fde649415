"""A block is one factor of the approximation. It holds the expected statistics of some nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.backends.variational.frames import Slopes, State
from ppl.compiler.program import Variable
from ppl.errors import Intractable, listing
from ppl.ir.arrays import Array, Loop
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term
from ppl.results.marginal import Estimates


class Scope(NamedTuple):
    """Where a term stands: at `points`, inside `loops`, with some finite elements `taken` to be at given positions."""

    points: Points
    loops: tuple[Loop, ...] = ()
    taken: tuple[tuple[Term, Term], ...] = ()
    # Whether the term came from multiplying a product out, and so is no log weight that could be minus infinity.
    is_product: bool = False

    def within(self, loop: Loop) -> Scope:
        return self._replace(loops=(*self.loops, loop))

    def settles(self, term: Term) -> bool:
        return not term.indices.difference(self.points.indices, (loop.over for loop in self.loops))


class Misfit(Exception):
    """A term that these nodes' factors give no expectation of."""

    def __init__(self, nodes: Sequence[Variable], how: str = "in a way that is not conjugate") -> None:
        self.nodes, self.how = nodes, how


class Block(ABC):
    nodes: Sequence[Variable]
    # What it writes in the state. The bound's slopes in these are all that an update needs.
    moments: list[Array]
    description: str
    # Whether an update goes straight to the best factor. Otherwise it may have to be shortened.
    is_exact = True
    # Masks of the elements that can be updated together.
    turns: Sequence[Numbers | None] = (None,)
    meets_infinity = False

    def expect(self, factors: Sequence[Term], scope: Scope) -> Term:
        """Of the product of terms that read no other block."""
        raise Misfit(self.nodes)

    def finish(self) -> None:
        """Once every term has been seen."""
        return

    @abstractmethod
    def start(self, state: State, rng: np.random.Generator) -> None: ...

    def sizes(self, state: State) -> dict[Array, int]:
        return {array: state.values[array].size for array in self.moments}

    @abstractmethod
    def update(self, state: State, slopes: Slopes, rate: float = 1.0, only: Numbers | None = None) -> None:
        """Go this share of the way. Raises `Improper` if that would be no distribution."""

    @abstractmethod
    def packed(self, state: State) -> list[Numbers]:
        """All that decides its next updates. Each array is flat, in the order of the outermost plate."""

    @abstractmethod
    def unpack(self, state: State, arrays: Sequence[Numbers]) -> None: ...

    @abstractmethod
    def entropy(self, state: State) -> float: ...

    @abstractmethod
    def estimate(self, state: State, node: Variable) -> Estimates: ...

    @abstractmethod
    def draw(self, state: State, size: int, rng: np.random.Generator) -> dict[Array, Numbers]:
        """Each node's values, with shape (elements, size)."""


class Labels(Block):
    """Of finite nodes. The last of them has `width` values."""

    meets_infinity = True
    width: int

    @abstractmethod
    def assign(self, state: State, probs: Numbers) -> None: ...

    @abstractmethod
    def probs(self, state: State) -> Numbers: ...

    def rename(self, state: State, order: Numbers) -> None:
        self.assign(state, self.probs(state)[:, order])


class Improper(Intractable):
    def __init__(self, nodes: Sequence[Variable]) -> None:
        super().__init__(
            f"the variational factor of {listing(nodes)} is improper, or beyond the range of double precision",
            nodes[0].span,
            "give it a proper prior, or data that bears on it",
        )


def blend(old: Numbers, new: Numbers, rate: float) -> Numbers:
    return new if rate == 1 else old + rate * (new - old)
