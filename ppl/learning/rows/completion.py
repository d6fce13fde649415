"""Each row's evidence and posterior, where its unknowns are finite, or Gaussian given the finite ones.

A row is copied once for each case of its finite unknowns. All the copies are then worked out side by side.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.compiler.program import Factor
from ppl.distributions.laws import Basic, Branch
from ppl.errors import Intractable, listing
from ppl.factors.barren import sums_to_one
from ppl.factors.graph import FactorGraph
from ppl.factors.squares import LINEAR
from ppl.ir.arrays import Array
from ppl.ir.derivatives import pull_back
from ppl.ir.evaluate import Indices, Points, ranks_within
from ppl.ir.operations import Numbers
from ppl.ir.terms import ONE, Term, index, subterms

_COPY = index("copy")
_CELLS_AT_ONCE, _MOST_COPIES_OF_A_ROW = 1 << 21, 1 << 16


class Copies(NamedTuple):
    """`values` are those of the nodes with gaps: Gaussian ones at their means, and NaN where nothing depends on one."""

    rows: Numbers
    values: dict[Array, Numbers]
    # Of the row's data together with the copy's finite values.
    logs: Numbers
    # For each Gaussian node, its place among the copy's Gaussian unknowns, or -1; and the precision's Cholesky factor.
    slots: dict[Array, Numbers]
    roots: Numbers

    def totals(self) -> Numbers:
        """The log evidence of each row."""
        return np.logaddexp.reduceat(self.logs, np.flatnonzero(np.diff(self.rows, prepend=-1)))


class _Residual(NamedTuple):
    """A normal density's standardised value, and its slope along each Gaussian unknown."""

    factor: Factor
    term: Term
    slopes: list[tuple[Array, Term]]


class Completion:
    """`graph` is of a model in a plate of cases. Raises `Intractable` if this way does not apply.

    If it `fills_parents`, a finite node with children is filled in even where nothing that is observed depends on it.
    """

    def __init__(self, graph: FactorGraph, fills_parents: bool = False) -> None:
        self._graph, store, program = graph, graph.store, graph.program
        self.count = store.shape(program.nodes[0].axes[:1])[0]
        for factor in graph.factors:
            if factor.owner is None or graph.sources(factor.term):
                raise Intractable("a factor, an observed `let` or one that uses itself ties the nodes", factor.span)
        for node in graph.latents:
            if len(node.axes) > 1 or node.law is None or not sums_to_one(graph, node):
                raise Intractable(f"{node} is an array with gaps, or has no distribution of its own", node.span)
        is_kept = {node.stored: ~store.hidden(node.stored) for node in graph.latents}
        for array in (array for group in reversed(program.node_groups) for array in group):
            for parent in is_kept.keys() & program.parents_of(array):
                is_filled = fills_parents and graph.is_finite(program.variable_of[parent])
                is_kept[parent] = is_kept[parent] | is_kept.get(array, True) | is_filled
        self._is_kept = is_kept
        self._is_open = {array: mask for array in is_kept if (mask := is_kept[array] & store.hidden(array)).any()}
        self._finite = [array for array in self._is_open if graph.is_finite(program.variable_of[array])]
        self._gaussian = [array for array in self._is_open if array not in self._finite]
        self._residuals = [found for factor in graph.factors if (found := self._residual(factor))]
        self.copies, self.widths = np.ones(self.count), np.zeros(self.count, dtype=np.int64)
        for array in self._finite:
            self.copies[self._is_open[array]] *= np.ptp(store.limits(array)) + 1
        for array in self._gaussian:
            self.widths += self._is_open[array]
        if self.copies.max() > _MOST_COPIES_OF_A_ROW:
            raise Intractable(f"the finite gaps of one row have {self.copies.max():.3g} cases")

    def _residual(self, factor: Factor) -> _Residual | None:
        node = factor.owner
        assert node is not None and node.law is not None
        is_active = self._is_kept.get(node.stored, True)
        unknowns = {
            each for each in self._gaussian if each in factor.term.arrays and (self._is_open[each] & is_active).any()
        }
        if not unknowns:
            return None

        def varies(term: Term) -> bool:
            return not unknowns.isdisjoint(term.arrays)

        parts, moments = node.law.parts(), node.law.moments()
        if moments and all(
            isinstance(p, Branch) or (isinstance(p, Basic) and p.family.name == "Normal") for p in parts
        ):
            term = (node.stored.element - moments[0]) / moments[1] ** 0.5
            sinks = pull_back([(term, ONE)], varies, lambda _: False)
            is_linear = all(
                part.op in LINEAR and part.kind == "real" for part in subterms(term, varies) if varies(part)
            )
            # A product is linear in each row that gives one of its sides.
            pairs = ((sink.leaf.value, other) for sink in sinks for other in unknowns & sink.value.arrays)
            is_linear &= not any((self._is_open[a] & self._is_open[b] & is_active).any() for a, b in pairs)
            if is_linear and not varies(moments[1]):
                return _Residual(factor, term, [(sink.leaf.value, sink.value) for sink in sinks])
        names = listing(sorted(f"`{array.name}`" for array in unknowns))
        raise Intractable(f"{names} is missing in some rows, and {node} is not normal and linear in it", factor.span)

    def __iter__(self) -> Iterator[Copies]:
        """For a run of rows at a time."""
        costs = self.copies * (len(self._graph.factors) + self.widths.max() ** 2)
        for rows in np.split(np.arange(self.count), np.flatnonzero(np.diff(costs.cumsum() // _CELLS_AT_ONCE)) + 1):
            with np.errstate(all="ignore"):
                found = self._copies(rows)
            yield found

    def _copies(self, rows: Numbers) -> Copies:
        store, copies = self._graph.store, self.copies[rows].astype(np.int64)
        rows, cases = rows.repeat(copies), ranks_within(copies)
        values = {array: store.values(array)[rows] for array in self._is_kept}
        for array in self._finite:
            (low, high), is_open = store.limits(array), self._is_open[array][rows]
            cases, own = np.divmod(cases, np.where(is_open, int(high - low) + 1, 1))
            values[array] = np.where(is_open, low + own, values[array])
        slots, widths = {}, np.zeros(rows.size, dtype=np.int64)
        for array in self._gaussian:
            # Solving for the distance from a typical value loses less to rounding.
            is_open, seen = self._is_open[array][rows], store.values(array)[~store.hidden(array)][:1]
            values[array][is_open], slots[array] = seen.sum(), np.where(is_open, widths, -1)
            widths += is_open
        roots = self._solve(rows, values, slots, widths)
        logs = widths * math.log(2 * math.pi) / 2 - np.log(np.einsum("nii->ni", roots)).sum(axis=1)
        for factor in self._graph.factors:
            points = self._points(factor, rows, values)
            logs += np.bincount(points.indices[_COPY], points.full(factor.term), rows.size)
        return Copies(rows, values, np.where(np.isnan(logs), -np.inf, logs), slots, roots)

    def _points(self, factor: Factor, rows: Numbers, values: dict[Array, Numbers]) -> Points:
        """The factor's instances in each copy, unless it sums out to 1 there."""

        def read(load: Term, address: Numbers, indices: Indices) -> Numbers:
            own = values.get(load.value)
            return self._graph.store.read(load, address, indices) if own is None else own[indices[_COPY]]

        is_kept = self._is_kept.get(factor.owner.stored) if factor.owner else None
        copies = np.arange(rows.size) if is_kept is None else np.flatnonzero(is_kept[rows])
        return Points(read, {factor.axes[0].over: rows[copies], _COPY: copies}, copies.shape).expand(factor.loops[1:])

    def _solve(
        self, rows: Numbers, values: dict[Array, Numbers], slots: dict[Array, Numbers], widths: Numbers
    ) -> Numbers:
        """Moves the Gaussian unknowns to their means, and gives the roots of their precisions."""
        most, everyone = int(widths.max()), np.arange(rows.size)
        # The last slot, -1, takes what belongs to no unknown.
        precisions, pulls = np.zeros((rows.size, most + 1, most + 1)), np.zeros((rows.size, most + 1))
        for factor, term, slopes in self._residuals:
            points = self._points(factor, rows, values)
            copy, found = points.indices[_COPY], [(slots[array], points.full(slope)) for array, slope in slopes]
            for slot, slope in found:
                pulls[everyone, slot] -= np.bincount(copy, slope * points(term), rows.size)
                for other, second in found:
                    precisions[everyone, slot, other] += np.bincount(copy, slope * second, rows.size)
        precisions, pulls = precisions[:, :most, :most], pulls[:, :most]
        is_void = np.asarray(~np.isfinite(precisions).all(axis=(1, 2)))
        precisions[is_void] = 0
        precisions[:, range(most), range(most)] += (np.arange(most) >= widths[:, None]) | is_void[:, None]
        try:
            roots = np.linalg.cholesky(precisions)
        except np.linalg.LinAlgError:
            raise Intractable("some missing values are tied too tightly to be told apart") from None
        steps = np.linalg.solve(precisions, pulls[..., None])[..., 0]
        for array, slot in slots.items():
            values[array][slot >= 0] += steps[slot >= 0, slot[slot >= 0]]
        roots[is_void] = np.nan
        return np.asarray(roots)
