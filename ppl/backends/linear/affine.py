"""Terms that are affine in the unknowns, and log joints that are quadratic, as numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.backends.linear.rows import Rows
from ppl.backends.predictors import without_nan_tests
from ppl.data.derived import Batch, components_of, stages
from ppl.errors import Intractable
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Piece, summands
from ppl.factors.squares import LINEAR, ROW, is_square
from ppl.ir.arrays import Array, Defined
from ppl.ir.derivatives import pull_back
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import ONE, Term, subterms

_MOST_ENTRIES = 1 << 26
# A recursive `let` is written out in the unknowns, which may take the square of its length.
_MOST_STAGES, _MOST_WRITTEN_OUT = 5000, 1 << 22


class NotAffine(Exception):
    pass


class Quadratic(NamedTuple):
    """The log joint is `constant + slopes @ x - weights @ rows(x) ** 2 / 2`."""

    rows: Rows
    weights: Numbers
    slopes: Numbers
    constant: float


class Lineariser:
    """The variables are the unknown elements of `graph.latents`, in order, and then those of `lets`."""

    def __init__(self, graph: FactorGraph, lets: Sequence[Array] = ()) -> None:
        self.graph, self.count, self.numbers = graph, 0, dict[Array, Numbers]()
        for array in (*(node.stored for node in graph.latents), *lets):
            mask = np.ones(graph.store.count(array.axes), bool) if array.is_derived else graph.unknown(array)
            self.numbers[array] = np.where(mask, self.count + mask.cumsum() - 1, -1)
            self.count += int(np.count_nonzero(mask))
        # Whatever depends on an unknown is NaN in the first, and on one that was dropped also in the second.
        self._seen, self._origin = Batch(graph.store, 1), self.batch(np.zeros((self.count, 1)))
        self._lets: dict[Array, Rows] = {}
        self._moving: dict[Array, bool] = {}

    def batch(self, values: Numbers) -> Batch:
        """From values with shape (variables, draws)."""
        batch = Batch(self.graph.store, values.shape[1])
        for array, numbers in self.numbers.items():
            batch.values[array] = found = values[numbers]
            found[numbers < 0] = batch.store.values(array)[numbers < 0, None]
        return batch

    def name(self, variable: int) -> str:
        array = next(array for array, numbers in self.numbers.items() if numbers.max() >= variable)
        return self.graph.store.element_name(array.name, array.axes, int((self.numbers[array] == variable).argmax()))

    def varies(self, term: Term) -> bool:
        return term.is_random and any(map(self._moves, term.arrays))

    def _moves(self, array: Array) -> bool:
        if array not in self._moving:
            nodes = self.graph.sources(array.element) if array.is_derived else [array]
            self._moving[array] = array.is_random and any(self.graph.store.hidden(node).any() for node in nodes)
        return self._moving[array]

    def known(self, term: Term, points: Points) -> Numbers:
        return self._seen.table(term, points)[:, 0]

    def rows(self, term: Term, points: Points) -> Rows:
        return self._rows(term, points, {})

    def _rows(self, term: Term, points: Points, unfinished: dict[Array, list[Rows]]) -> Rows:
        if any(
            self.varies(part) and (part.op not in LINEAR or part.kind != "real") for part in subterms(term, self.varies)
        ):
            raise NotAffine
        points, none = points.with_index(ROW, np.arange(len(points))), np.zeros(0, dtype=np.int64)
        entries: list[tuple[Numbers, Numbers, Numbers]] = [(none, none, np.zeros(0))]
        for sink in pull_back([(term, ONE)], self.varies, lambda _: False):
            array = sink.leaf.value
            for chunk in points.chunks(int(points(sink.loops[0].size).max(initial=1)) if sink.loops else 1):
                inner = chunk.expand(sink.loops)
                coefficients = self.known(sink.value, inner).astype(np.float64)
                used = np.flatnonzero(coefficients)
                rows, addresses = inner.indices[ROW][used], self.known(sink.leaf.args[0], inner)[used]
                if array.is_derived and array not in self.numbers:
                    parts = unfinished.get(array)
                    own = Rows.stacked([parts[at] for at in addresses]) if parts else self._let(array, addresses)
                    owners = own.owners
                    entries.append((rows[owners], own.variables, own.coefficients * coefficients[used][owners]))
                elif array in self.numbers:
                    variables = self.numbers[array].take(addresses, mode="clip")
                    is_free = variables >= 0
                    entries.append((rows[is_free], variables[is_free], coefficients[used][is_free]))
                _require_few(sum(entry[0].size for entry in entries), _MOST_ENTRIES)
        rows, variables, coefficients = map(np.concatenate, zip(*entries))
        offsets = self._origin.table(term, points)[:, 0].astype(np.float64)
        if np.isnan(offsets).any() or not np.isfinite(coefficients).all():
            raise NotAffine
        return Rows.of(rows, variables, coefficients, offsets)

    def _let(self, array: Array, addresses: Numbers) -> Rows:
        if array not in self._lets:
            self._write_out(components_of(array, self.graph.program.parents_of))
        rows = self._lets[array]
        addresses = addresses.clip(0, rows.offsets.size - 1)
        _require_few(int((rows.starts[addresses + 1] - rows.starts[addresses]).sum()), _MOST_ENTRIES)
        return rows.take(addresses)

    def _write_out(self, group: list[Array]) -> None:
        store, terms = self.graph.store, {a: a.source.term for a in group if isinstance(a.source, Defined)}
        if len(terms) < len(group):
            raise NotAffine
        points = {array: store.instances(array.axes) for array in group}
        if not store.program.is_recursive(group):
            self._lets[group[0]] = self.rows(terms[group[0]], points[group[0]])
            return
        runs, entries = stages(store, group), 0
        if len(runs) > _MOST_STAGES:
            raise Intractable(f"the `let` `{group[0].name}` recurs over {_MOST_STAGES:,} times; write it as a node")
        done = {array: [Rows.stacked([])] * len(points[array]) for array in group}
        for array, pieces in runs:
            found = self._rows(terms[array], points[array].select(pieces), done)
            entries += found.variables.size
            _require_few(entries, _MOST_WRITTEN_OUT)
            for at, piece in enumerate(pieces):
                done[array][piece] = found.take(np.array([at]))
        self._lets |= {array: Rows.stacked(parts) for array, parts in done.items()}

    def quadratic(self) -> Quadratic:
        graph, slopes, constant = self.graph, np.zeros(self.count), 0.0
        squares: list[tuple[Rows, Numbers]] = []

        def is_known(term: Term) -> bool:
            return not self.varies(term)

        for factor in graph.factors:
            term = without_nan_tests(factor.term, self.varies)
            for piece in summands(Piece(graph.instances(factor), term), is_known, lambda _: True, is_known):
                weights = self.known(piece.weight, piece.points).astype(np.float64)
                if not weights.all():
                    piece, weights = piece._replace(points=piece.points.select(weights != 0)), weights[weights != 0]
                try:
                    for rows, scale in self._parts(piece):
                        if scale:
                            squares.append((rows, -2 * scale * weights))
                        else:
                            constant += float(weights @ rows.offsets)
                            slopes += np.bincount(rows.variables, rows.coefficients * weights[rows.owners], self.count)
                        if not np.isfinite([constant, rows.offsets.sum(), weights.sum()]).all():
                            raise NotAffine
                except NotAffine:
                    what = f"the distribution of {factor.owner}" if factor.owner else "a factor"
                    raise Intractable(f"{what} is not Gaussian and linear in the unknowns", factor.span) from None
        weights = np.concatenate([np.zeros(0), *(weights for _, weights in squares)])
        return Quadratic(Rows.stacked([rows for rows, _ in squares]), weights, slopes, constant)

    def _parts(self, piece: Piece) -> Iterator[tuple[Rows, float]]:
        """Rows beside the multiples of their squares, or beside 0 if they are not squared."""
        points, term, _ = piece
        if not self.varies(term):
            none = np.zeros(0, dtype=np.int64)
            yield Rows(np.zeros(len(points) + 1, dtype=np.int64), none, np.zeros(0), self.known(term, points) + 0.0), 0
        elif is_square(term):
            yield self.rows(term.args[0], points), 1
        elif term.op in ("mul", "weigh"):
            first, second = (self.rows(arg, points) for arg in term.args)
            yield first.plus(second, 1), 0.25
            yield first.plus(second, -1), -0.25
        else:
            yield self.rows(term, points), 0


def _require_few(entries: int, most: int) -> None:
    if entries > most:
        raise Intractable(f"written out in the unknowns, it has over {most:,} coefficients")
