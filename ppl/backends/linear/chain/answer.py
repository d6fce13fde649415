"""The posterior of a Gaussian chain, smoothed or filtered."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppl.backends.linear.affine import Lineariser
from ppl.backends.linear.answer import Drawing, NormalAnswer
from ppl.backends.linear.chain.passes import Pass, Passes
from ppl.backends.linear.rows import Rows
from ppl.errors import Intractable
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.evaluate import CHUNK_CELLS
from ppl.ir.operations import Numbers
from ppl.results.marginal import Estimates
from ppl.results.posterior import Quantity

_FEW_UNKNOWNS = 24


class FarApart(Exception):
    """No one step holds all the variables of a row."""


class _Places(NamedTuple):
    """For each variable: the first and last steps whose outputs have it, which of those it is, and if it is static."""

    firsts: Numbers
    lasts: Numbers
    outputs: Numbers
    is_static: Numbers


class ChainAnswer(NormalAnswer):
    """`general` gives the answer of the solver for any sparsity, or raises `Intractable`."""

    def __init__(
        self, graph: FactorGraph, drawing: Drawing, passes: Passes, found: Pass, general: Callable[[], NormalAnswer]
    ) -> None:
        self._passes, self._found, self._solve, self._layout = passes, found, general, passes.system.layout
        super().__init__(graph, drawing)

    @cached_property
    def _general(self) -> NormalAnswer:
        return self._solve()

    @cached_property
    def lineariser(self) -> Lineariser:
        return Lineariser(self.graph, self._layout.frame.lets)

    def flat(self, array: Array, by_step: Numbers) -> Numbers:
        """An array's elements, from the outputs of each step. A static one's are those of the last that it spans."""
        layout = self._layout
        own = by_step[:, layout.outputs[array]]
        if array not in layout.numbers:
            return own.ravel()
        steps, elements = np.divmod(layout.numbers[array], layout.widths[array])
        return np.asarray(own[self._lasts(array, steps), elements])

    def _lasts(self, array: Array, firsts: Numbers) -> Numbers:
        if not self._layout.frame.is_static(array):
            return firsts
        return self._layout.starts(self._layout.frame.places[array].depth).searchsorted(firsts, side="right") - 1

    def estimate(self, quantity: Quantity) -> Estimates:
        array = quantity.variable and quantity.variable.array
        if array and array in self._layout.outputs and (array.is_derived or quantity.node):
            moments = self.flat(array, self._found.means), self.flat(array, self._found.sds)
            return self._normal(quantity, moments)
        try:
            return super().estimate(quantity)
        except FarApart:
            return self._across_steps(quantity)

    def _normal(self, quantity: Quantity, moments: tuple[Numbers, Numbers]) -> Estimates:
        return Estimates(moments=moments, make_draws=partial(self._draws, quantity), is_normal=True)

    def _across_steps(self, quantity: Quantity) -> Estimates:
        try:
            found = self._general.estimate(quantity)
        except Intractable:
            return self._from_draws(quantity)
        if found.draws is not None:
            return self._from_draws(quantity)
        found.make_draws = partial(self._draws, quantity)
        return found

    @cached_property
    def _places(self) -> _Places:
        layout, parts = self._layout, []
        for array, variables in self.lineariser.numbers.items():
            numbers = (
                layout.numbers[array][variables >= 0] if array in layout.numbers else np.flatnonzero(variables >= 0)
            )
            steps, elements = np.divmod(numbers, layout.widths[array])
            is_static = np.full(steps.size, layout.frame.is_static(array))
            parts.append((steps, self._lasts(array, steps), layout.outputs[array].start + elements, is_static))
        return _Places(*map(np.concatenate, zip(*parts)))

    @cached_property
    def _rooted(self) -> Pass:
        return self._passes.fresh().forwards(with_roots=True)

    def _picks(self, variables: Numbers, steps: Numbers) -> Numbers:
        """Which slot or output has each variable at its step."""
        layout, places = self._layout, self._places
        lags, outputs = np.maximum(steps - places.lasts[variables], 0), places.outputs[variables]
        table = np.full((max(map(len, layout.columns.values())) + 1, self._found.means.shape[1]), -1)
        table[0] = layout.slot_count + np.arange(table.shape[1])
        for array, columns in layout.columns.items():
            if not layout.frame.is_static(array):
                table[1 : len(columns), layout.outputs[array]] = columns[1:] - layout.fresh_count
        picks = table[np.minimum(lags, len(table) - 1), outputs]
        if (picks < 0).any() or (lags > layout.positions[steps]).any():
            raise FarApart
        return np.asarray(picks)

    def _means(self, variables: Numbers, steps: Numbers) -> Numbers:
        return np.asarray(
            self._found.means[np.minimum(steps, self._places.lasts[variables]), self._places.outputs[variables]]
        )

    def _steps_of(self, quantity: Quantity, rows: Rows) -> Numbers:
        """For each entry, the step at which its row is worked out."""
        firsts = self._places.firsts[rows.variables]
        return np.maximum.reduceat(firsts, rows.starts[:-1][rows.lengths > 0]).repeat(rows.lengths[rows.lengths > 0])

    def _spread(self, quantity: Quantity, rows: Rows) -> tuple[Numbers, Numbers]:
        steps, owners, count = self._steps_of(quantity, rows), rows.owners, rows.offsets.size
        means = rows.offsets + np.bincount(owners, rows.coefficients * self._means(rows.variables, steps), count)
        if rows.lengths.max(initial=0) <= 1:
            sds = self._found.sds[steps, self._places.outputs[rows.variables]]
            return means, np.bincount(owners, np.abs(rows.coefficients) * sds, count)
        picks, sds, used = self._picks(rows.variables, steps), np.zeros(count), np.flatnonzero(rows.lengths)
        for part in np.array_split(used, min(used.size, 1 + picks.size * self._rooted.roots // CHUNK_CELLS)):
            entries, starts = slice(rows.starts[part[0]], rows.starts[part[-1] + 1]), rows.starts[part]
            roots = self._passes.roots(self._rooted, steps[entries], picks[entries]) * rows.coefficients[entries, None]
            sds[part] = self._lengths(roots, starts - starts[0])
        return means, sds

    def _lengths(self, roots: Numbers, starts: Numbers) -> Numbers:
        """Of the sum of each run of roots."""
        return np.asarray(np.linalg.norm(np.add.reduceat(roots, starts), axis=1))

    def _joint(self, variables: Numbers) -> tuple[Numbers, Numbers]:
        is_free = variables >= 0
        steps = np.where(is_free, self._places.firsts[variables], 0).max(axis=1, keepdims=True, initial=0)
        steps, picks = np.broadcast_to(steps, variables.shape), np.zeros_like(variables)
        try:
            picks[is_free] = self._picks(variables[is_free], steps[is_free])
        except FarApart:
            return self._general._joint(variables)
        roots = self._passes.roots(self._rooted, steps, picks) * is_free[..., None]
        covariances = roots @ roots.swapaxes(1, 2) if roots.shape[2] > 4 else np.einsum("nas,nbs->nab", roots, roots)
        return np.where(is_free, self._means(variables, steps), 0), covariances

    def _draw(self, size: int, rng: np.random.Generator) -> Numbers:
        if is_tiny(self.graph):
            # The other solver may have answered the last call, and one seed must give the same draws.
            own, drawn = self.lineariser, self._general.sample(size, rng)
            parts = [drawn.derive(array)[numbers >= 0] for array, numbers in own.numbers.items()]
            return np.concatenate(parts)
        return np.asarray(
            self._passes.fresh(maps_all=True).draw(size, rng)[:, self._places.firsts, self._places.outputs].T
        )


def is_tiny(graph: FactorGraph) -> bool:
    """Whether the general solver can do without compiled code."""
    arrays = {*(node.stored for node in graph.latents), *graph.program.recursive_arrays}
    return sum(graph.store.count(array.axes) for array in arrays) <= _FEW_UNKNOWNS
