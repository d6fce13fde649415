"""The block of finite nodes in a plate whose elements never meet in a term.

Each term of a token is then a row of a table, such as its document's or its word's, and the rest of the model needs
only the expected count in each cell. So no token's chances are kept, and tokens that are alike are worked out once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ppl.backends.variational.blends import Blend
from ppl.backends.variational.blocks import Labels, Misfit
from ppl.backends.variational.counting import Cases
from ppl.backends.variational.finite import draw_positions, values_of
from ppl.backends.variational.frames import POINT, Slopes, State, distinct, keys_of
from ppl.compiler.program import Variable
from ppl.errors import Intractable
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Piece, Unknowns
from ppl.ir.arrays import Array
from ppl.ir.evaluate import Points, ranges
from ppl.ir.operations import Numbers
from ppl.ir.order import components
from ppl.ir.terms import Term, cast, index, rewrite, substitute, subterms, total
from ppl.networks.structure import starts_of
from ppl.results.marginal import Estimates

# A point's row in its table.
CELLS = index("cells")
_MOST_CASES = 1 << 27
# Of a node that is not a target: the most chances that are worked out.
_MOST_CHANCES = 1 << 24


def _loads(term: Term, arrays: Sequence[Array]) -> list[Term]:
    return [part for part in subterms(term) if part.op == "load" and part.value in arrays]


def token_groups(graph: FactorGraph, nodes: Sequence[Variable], pieces: Sequence[Piece]) -> list[list[Variable]]:
    """Nodes of one group share their terms element by element, and get a joint factor."""
    is_known = Unknowns(graph).is_known
    arrays = [node.stored for node in nodes if node.axes and graph.unknown(node.stored).all()]
    ties: dict[Array, set[Array]] = {array: set() for array in arrays}
    misfits = set[Array]()
    for points, term, _ in pieces if arrays else ():
        loads = _loads(term, arrays)
        read = {load.value for load in loads}
        addresses = [load.args[0] for load in loads]
        fits = len(read) == len(loads) and len({graph.unknown(array).size for array in read}) == 1
        if fits and all(is_known(each) and each.indices <= points.indices.keys() for each in addresses):
            first, *others = map(points.full, addresses)
            fits = bool((np.diff(first) > 0).all()) and all(np.array_equal(first, other) for other in others)
            for array in read if fits else ():
                ties[array] |= read
        else:
            fits = False
        misfits |= set() if fits else read
    groups = components([array for array in arrays if array not in misfits], lambda array: ties[array] - misfits)
    return [[node for node in nodes if node.stored in group] for group in groups]


class Table(NamedTuple):
    """`term` is a log weight at each of `points` and each value of the lane."""

    points: Points
    term: Term
    counts: Array
    source: Piece


class Tokens(Labels):
    """The values of the last node lie along a `lane`, and those of the others make a token's cases."""

    def __init__(
        self,
        graph: FactorGraph,
        nodes: Sequence[Variable],
        pieces: Sequence[Piece] | Blend,
        is_fixed: Callable[[Term], bool],
    ) -> None:
        """The labels of a blend are no nodes."""
        self.nodes, self.lane, self._is_fixed, self.is_asked_for = nodes, index("lane"), is_fixed, False
        self.values = {node: values_of(graph, node) for node in nodes}
        self._indices = {node: self.lane if node is nodes[-1] else index("case") for node in nodes}
        if isinstance(pieces, Blend):
            source, weights, (over, size), logs = pieces
            self.width, self.size = int(graph.store.origin()(size).item()), weights.size
            terms = [
                (source.points, substitute(each, {over: self.lane}), np.arange(self.size), source) for each in logs
            ]
        else:
            self.width, self.size = self.values[nodes[-1]].size, graph.unknown(nodes[0].stored).size
            terms, weights = list(self._terms(pieces)), np.ones(self.size)
        codes = [self._codes(points, term, tokens) for points, term, tokens, _ in terms]
        self.firsts, self.kinds = distinct(codes, self.size)
        self.repeats = np.bincount(self.kinds, weights, self.firsts.size)
        self._shape = tuple(self.values[node].size for node in nodes[:-1])
        if self.firsts.size * math.prod(self._shape) > _MOST_CASES:
            raise Misfit(nodes, "together, and they have too many cases")
        self.kind_of, self._cases = np.divmod(
            np.arange(self.firsts.size * math.prod(self._shape)), math.prod(self._shape)
        )
        self.offsets = np.zeros(self._cases.size)
        self.tables: list[Table] = []
        rows = []
        # What the data settles comes first, since it may rule most cases out.
        for points, term, tokens, source in sorted(terms, key=lambda each: not self._is_offset(each[1])):
            present, at = self._at_cases(points, tokens)
            if self._is_offset(term):
                self.offsets[present] += at.full(term)
                self._keep((self.offsets > -np.inf) | (self._cases == 0))
                continue
            firsts, which = distinct(map(at.full, keys_of(term, at.indices, is_fixed)), len(at))
            numbers = np.arange(firsts.size)
            at = at.select(firsts).with_index(POINT, numbers).with_index(CELLS, numbers)
            self.tables.append(Table(at, term, Array("counts", "real"), source))
            rows.append(np.full(present.size, -1))
            rows[-1][present] = which
        self.moments = [table.counts for table in self.tables]
        self._lay_out(rows)
        self.description = f"expected counts in {len(rows)} tables, from {self.firsts.size:,} distinct elements"

    def _terms(self, pieces: Sequence[Piece]) -> Iterator[tuple[Points, Term, Numbers, Piece]]:
        """With indices in place of the nodes. Terms that have the same keys make one table."""
        merged: dict[tuple[Points, frozenset[Term]], tuple[list[Term], Term, Piece]] = {}
        for piece in pieces:
            term, loads = piece.weight * piece.term, _loads(piece.term, [node.stored for node in self.nodes])
            for node, over in self._indices.items():
                value = cast(int(self.values[node][0]) + over, node.stored.kind)
                term = rewrite(term, {load: value for load in loads if load.value is node.stored}.get)
            keys = keys_of(term, {*piece.points.indices, *self._indices.values()} - {self.lane}, self._is_fixed)
            merged.setdefault((piece.points, frozenset(keys)), ([], loads[0].args[0], piece))[0].append(term)
        for (points, _), (terms, address, piece) in merged.items():
            yield points, total(terms), points.full(address), piece

    def _codes(self, points: Points, term: Term, tokens: Numbers) -> Numbers:
        codes = np.full(self.size, -1)
        codes[tokens] = distinct(map(points.full, keys_of(term, points.indices, self._is_fixed)), len(points))[1]
        return codes

    def _is_offset(self, term: Term) -> bool:
        return self.lane not in term.indices and self._is_fixed(term)

    def _at_cases(self, points: Points, tokens: Numbers) -> tuple[Numbers, Points]:
        """A mask of the cases whose token is among these, and a point for each."""
        places = np.full(self.size, -1)
        places[tokens] = np.arange(tokens.size)
        places = places[self.firsts][self.kind_of]
        at = points.select(places[places >= 0])
        for node, positions in zip(self.nodes, np.unravel_index(self._cases, self._shape) if self._shape else ()):
            at = at.with_index(self._indices[node], positions[places >= 0])
        return places >= 0, at

    def _keep(self, cases: Numbers) -> None:
        self.kind_of, self._cases, self.offsets = self.kind_of[cases], self._cases[cases], self.offsets[cases]

    def _lay_out(self, rows: list[Numbers]) -> None:
        """The tables go end to end, and then a row of zeros for the cases that have no term in one."""
        self._ends = np.cumsum([0, *(len(table.points) for table in self.tables)])
        self._rows = np.full((self._cases.size, max(2, len(rows))), self._ends[-1], dtype=np.int32)
        for column, start, own in zip(self._rows.T, self._ends, rows):
            column[own >= 0] = start + own[own >= 0]
        self._starts = starts_of(np.bincount(self.kind_of, minlength=self.repeats.size))
        # The tables in which a token's cases have different rows, which must then keep a common scale.
        differs = (self._rows != self._rows[self._starts[self.kind_of]]).any(axis=0)
        self._contested = [slice(*ends) for ends, is_so in zip(pairwise(self._ends), differs) if is_so]
        self._most_cases = int(np.diff(self._starts).max(initial=1))
        self._priors = np.exp(np.minimum(self.offsets, 700))

    def token_rows(self) -> list[Numbers]:
        """In each table, the row of each distinct token's first case, or -1."""
        columns = self._rows[self._starts[:-1]].T
        return [
            np.where(column < self._ends[-1], column - start, -1) for column, start in zip(columns, self._ends[:-1])
        ]

    def restricted(self, kinds: Numbers) -> Tokens:
        """For a minibatch: only these tokens, and the rows that they use."""
        other, lengths = copy(self), self._starts[kinds + 1] - self._starts[kinds]
        cases = ranges(self._starts[kinds], lengths)
        other._keep(cases)
        other.kind_of, other.repeats, other.tables = np.arange(kinds.size).repeat(lengths), self.repeats[kinds], []
        rows = []
        for table, start, column in zip(self.tables, self._ends, self._rows[cases].T):
            is_present = column < self._ends[-1]
            firsts, which = distinct([column[is_present]], int(is_present.sum()))
            points = table.points.select(column[is_present][firsts] - start)
            other.tables.append(table._replace(points=points.with_index(CELLS, np.arange(firsts.size))))
            rows.append(np.full(column.size, -1))
            rows[-1][is_present] = which
        other._lay_out(rows)
        return other

    def sizes(self, state: State) -> dict[Array, int]:
        return {table.counts: len(table.points) * self.width for table in self.tables}

    def start(self, state: State, rng: np.random.Generator) -> None:
        self.update(state, {array: rng.standard_normal(size) for array, size in self.sizes(state).items()})

    def assign(self, state: State, probs: Numbers) -> None:
        """Counts from given chances of each token's lane, as a start."""
        counts = np.zeros((self._ends[-1] + 1, self.width))
        shares = probs[self.firsts][self.kind_of] * (self.repeats / np.diff(self._starts))[self.kind_of, None]
        for column in self._rows.T:
            np.add.at(counts, column, shares)
        state.values.update(zip(self.moments, np.split(counts.ravel(), self._ends[1:] * self.width)))

    def packed(self, state: State) -> list[Numbers]:
        """Nothing, since an update makes it all again from the other blocks."""
        return []

    def unpack(self, state: State, arrays: Sequence[Numbers]) -> None:
        return

    def update(self, state: State, slopes: Slopes, rate: float = 1.0, only: Numbers | None = None) -> None:
        logs = np.concatenate([*(slopes[array] for array in self.moments), np.zeros(self.width)]).reshape(
            -1, self.width
        )
        peaks = logs.max(axis=1, keepdims=True)
        if not np.isfinite(peaks).all():
            logs[np.isnan(logs)] = -np.inf
            peaks = np.nan_to_num(logs.max(axis=1, keepdims=True), neginf=0)
        for rows in self._contested:
            peaks[rows] = peaks[rows].max()
        logs -= peaks
        cases = Cases(self._starts, self._rows, self.repeats, self.offsets, self._priors, self._most_cases)
        counts, normaliser = cases.expected(logs)
        flat = counts.ravel()
        state.own[self] = logs, flat, normaliser
        state.values.update(zip(self.moments, np.split(flat, self._ends[1:] * self.width)))

    def entropy(self, state: State) -> float:
        """Together with the expected offsets, which stand nowhere else in the bound."""
        logs, counts, normaliser = state.own[self]
        return float(normaliser - counts @ np.maximum(logs.ravel(), -1e300))

    def shares(self, state: State) -> Numbers:
        """The chance of each case with each value of the lane."""
        logs = self.offsets[:, None] + sum(state.own[self][0][column] for column in self._rows.T)
        weights = np.exp(logs - np.maximum.reduceat(logs.max(axis=1), self._starts[:-1])[self.kind_of, None])
        return np.asarray(weights / np.bincount(self.kind_of, weights.sum(axis=1))[self.kind_of, None])

    def _case_chances(self, shares: Numbers) -> Numbers:
        chances = np.zeros((self.repeats.size, math.prod(self._shape)))
        chances[self.kind_of, self._cases] = shares.sum(axis=1)
        return chances

    def probs(self, state: State, node: Variable | None = None) -> Numbers:
        shares, at = self.shares(state), self.nodes.index(node or self.nodes[-1])
        if at == len(self._shape):
            return np.asarray(np.add.reduceat(shares, self._starts[:-1])[self.kinds])
        others = tuple(1 + axis for axis in range(len(self._shape)) if axis != at)
        return np.asarray(self._case_chances(shares).reshape(-1, *self._shape).sum(axis=others)[self.kinds])

    def require_room(self, node: Variable) -> None:
        if (chances := self.size * self.values[node].size) > _MOST_CHANCES and not self.is_asked_for:
            raise Intractable(f"its {chances:,} chances are not kept", help=f"name {node} in `targets`")

    def estimate(self, state: State, node: Variable) -> Estimates:
        self.require_room(node)
        return Estimates(self.probs(state, node), self.values[node])

    def draw(self, state: State, size: int, rng: np.random.Generator) -> dict[Array, Numbers]:
        shares, count = self.shares(state), math.prod(self._shape)
        cases = draw_positions(self._case_chances(shares)[self.kinds], size, rng)
        rows = (self.kind_of * count + self._cases).searchsorted(self.kinds[:, None] * count + cases)
        lanes = np.stack([draw_positions(shares[column], 1, rng)[:, 0] for column in rows.T], axis=1)
        positions = (*(np.unravel_index(cases, self._shape) if self._shape else ()), lanes)
        return {node.stored: self.values[node][own] + 0.0 for node, own in zip(self.nodes, positions)}
