"""The block of a finite node whose elements each keep their own chances."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ppl.backends.variational.blocks import Labels, Scope, blend
from ppl.backends.variational.frames import Slopes, State
from ppl.backends.variational.tallies import Tally
from ppl.compiler.program import Variable
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Piece
from ppl.ir.arrays import Array, Loop
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.reads import reads_of
from ppl.ir.terms import Term, apply, choose, load
from ppl.results.marginal import Estimates

# With more turns than this, all elements move at once by a step that is shortened until the bound rises.
_MOST_TURNS = 24
# Products of smaller chances underflow, which is many times slower.
_NEGLIGIBLE = 1e-140


def values_of(graph: FactorGraph, node: Variable) -> Numbers:
    low, high = graph.store.limits(node.stored)
    return np.arange(int(low), int(high) + 1)


def draw_positions(probs: Numbers, size: int, rng: np.random.Generator) -> Numbers:
    """From each row of chances, with shape (rows, size)."""
    uniforms, positions = rng.random((len(probs), size)), np.zeros((len(probs), size), dtype=np.int64)
    running = probs.cumsum(axis=1)
    for column in (running[:, :-1] / running[:, -1:]).T:
        positions += column[:, None] <= uniforms
    return positions


class Finite(Labels):
    def __init__(self, graph: FactorGraph, node: Variable, pieces: Iterable[Piece]) -> None:
        self.nodes, self.values, self.moments = [node], values_of(graph, node), [Array(f"P({node.name})", "real")]
        self.unknown, self._seen = graph.unknown(node.stored), graph.store.values(node.stored)
        self.width, turns = self.values.size, _turns(graph, node.stored, pieces)
        self.turns, self.is_exact = turns or [self.unknown], turns is not None
        self.description = f"chances of its {self.values.size:,} values"

    def forget_tallies(self) -> None:
        self._tallies: dict[tuple[Term, Loop, Points], Tally] = {}
        del self.moments[1:]

    def tally(self, points: Points, run: Loop, address: Term) -> Tally:
        key = address, run, points
        if key not in self._tallies:
            self._tallies[key] = Tally(points, run, address, self.unknown.size, self.width)
            self.moments += self._tallies[key].moments
        return self._tallies[key]

    def _set(self, state: State, probs: Numbers) -> None:
        state.values[self.moments[0]] = probs.ravel()
        for tally in self._tallies.values():
            state.values.update(tally.of(probs))

    def chance(self, element: Term, position: Term, scope: Scope) -> Term:
        """Given the elements that are taken, of which this may be one."""
        address = element.args[0]
        found = load(self.moments[0], apply("within", address, self.unknown.size) * self.values.size + position)
        for other, taken in scope.taken:
            if other.value is element.value:
                found = choose(address.equals(other.args[0]), position.equals(taken), found)
        return found

    def start(self, state: State, rng: np.random.Generator) -> None:
        """A little off even chances, which may be a saddle."""
        self.assign(state, rng.dirichlet(np.full(self.values.size, 5.0), self.unknown.size))

    def assign(self, state: State, probs: Numbers) -> None:
        self._set(state, np.where(self.unknown[:, None], probs, self._seen[:, None] == self.values))

    def probs(self, state: State) -> Numbers:
        return state.values[self.moments[0]].reshape(-1, self.values.size)

    def update(self, state: State, slopes: Slopes, rate: float = 1.0, only: Numbers | None = None) -> None:
        probs, logs = self.probs(state).copy(), slopes[self.moments[0]].reshape(-1, self.width)
        logs = sum((tally.pulled_back(slopes, probs) for tally in self._tallies.values()), logs)[only]
        with np.errstate(invalid="ignore"):
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
            weights[weights < _NEGLIGIBLE] = 0
            totals = weights.sum(axis=1, keepdims=True)
            probs[only] = np.where(totals > 0, blend(probs[only], weights / totals, rate), probs[only])
        self._set(state, probs)

    def packed(self, state: State) -> list[Numbers]:
        return [state.values[self.moments[0]]]

    def unpack(self, state: State, arrays: Sequence[Numbers]) -> None:
        self._set(state, arrays[0].reshape(-1, self.width))

    def entropy(self, state: State) -> float:
        probs = self.probs(state).ravel()
        return -float(probs @ np.log(np.maximum(probs, 1e-300)))

    def estimate(self, state: State, node: Variable) -> Estimates:
        return Estimates(self.probs(state), self.values)

    def draw(self, state: State, size: int, rng: np.random.Generator) -> dict[Array, Numbers]:
        return {self.nodes[0].stored: self.values[draw_positions(self.probs(state), size, rng)] + 0.0}


def _turns(graph: FactorGraph, array: Array, pieces: Iterable[Piece]) -> list[Numbers | None] | None:
    """Sets of elements of which no two share a term, so that each has its best chances whatever the others do."""
    left, count = graph.unknown(array).copy(), 0
    ties, members = [np.zeros(0, dtype=np.int64)], [np.zeros(0, dtype=np.int64)]
    for points, term, _ in pieces:
        reads = reads_of(term, lambda other: other is array)
        if len(reads) > 1 or any(read.loops for read in reads):
            places, elements = graph.scope(term, points, lambda other: graph.unknown(other) & (other is array))
            ties.append(count + places)
            members.append(elements - graph.offsets[array])
            count += len(points)
    tie, member = np.concatenate(ties), np.concatenate(members)
    # Hard constraints need turns most, and finite models have most of those.
    most = _MOST_TURNS // 4 if any(node.is_continuous for node in graph.latents) else _MOST_TURNS
    if np.bincount(tie).max(initial=0) > most:
        return None
    ranks, turns = np.random.default_rng(0).permutation(left.size), list[Numbers | None]()
    while left.any():
        free, chosen = left.copy(), np.zeros_like(left)
        while free.any():
            least, is_free = np.full(count, left.size), free[member]
            np.minimum.at(least, tie[is_free], ranks[member[is_free]])
            winners, is_taken = free.copy(), np.zeros(count, dtype=bool)
            winners[member[ranks[member] > least[tie]]] = False
            is_taken[tie[winners[member]]] = True
            chosen, free = chosen | winners, free & ~winners
            free[member[is_taken[tie]]] = False
        left &= ~chosen
        turns.append(chosen)
        if len(turns) > 4 * _MOST_TURNS:
            return None
    return turns
