"""Each step's distribution given the data up to it."""

from __future__ import annotations

from functools import cached_property
from typing import NoReturn, cast

import numpy as np

from ppl.backends.linear.answer import Drawing
from ppl.backends.linear.chain.answer import ChainAnswer, FarApart
from ppl.backends.linear.chain.passes import Pass, Passes
from ppl.backends.linear.rows import Rows
from ppl.data.derived import Batch
from ppl.errors import Intractable, ModelError
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import flat_address
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import substitute
from ppl.results.marginal import Estimates
from ppl.results.posterior import Quantity

# A slope by a flat source that is this small beside its parts has cancelled.
_CANCELLED = 1e-10
_CURE = "leave out `filtered` for the posterior given all the data"


def _refuse_joint() -> NoReturn:
    raise ModelError("a filtered answer gives each step other data, so it has no joint draws", help=_CURE)


class FilteredAnswer(ChainAnswer):
    """What the data so far leaves flat has the mean NaN and an infinite sd."""

    def __init__(self, graph: FactorGraph, drawing: Drawing, passes: Passes, found: Pass, constant: float) -> None:
        super().__init__(graph, drawing._replace(inexact=()), passes, found, _refuse_joint)
        self.note, self._constant = "each step given the data up to it", constant

    def _evidence(self) -> float | None:
        squares, volume = self._passes.fresh().backwards()
        return self._constant - squares / 2 + volume if np.isfinite(squares + volume) else None

    # It takes a pass of its own, so it waits until it is read.
    log_evidence = cast(float | None, cached_property(_evidence))

    @cached_property
    def _rooted(self) -> Pass:
        return self._passes.fresh().forwards(is_filtered=True, with_roots=True)

    def _normal(self, quantity: Quantity, moments: tuple[Numbers, Numbers]) -> Estimates:
        return super()._normal(quantity, self._blanked(*moments))

    def _blanked(self, means: Numbers, sds: Numbers) -> tuple[Numbers, Numbers]:
        return np.where(np.isinf(sds), np.nan, means) if self._passes.system.has_flat else means, sds

    def _across_steps(self, quantity: Quantity) -> NoReturn:
        raise ModelError(f"`{quantity.name}` is not a quantity of one step, so it cannot be filtered", help=_CURE)

    def _from_draws(self, quantity: Quantity) -> NoReturn:
        raise ModelError(f"`{quantity.name}` has no closed form, so it cannot be filtered", help=_CURE)

    def _steps_of(self, quantity: Quantity, rows: Rows) -> Numbers:
        places, own = self._places, self._own_steps(quantity)
        firsts, lasts = places.firsts[rows.variables], places.lasts[rows.variables]
        if own is not None:
            steps = own[rows.owners]
        elif places.is_static[rows.variables].all():
            # By itself it is as the last step has it, but in an expression it may stand for any step.
            if quantity.value.term.op != "load" and rows.variables.size:
                raise FarApart
            steps = lasts
        else:
            steps = np.zeros(rows.offsets.size, dtype=np.int64)
            np.maximum.at(steps, rows.owners, np.where(places.is_static[rows.variables], 0, firsts))
            steps = steps[rows.owners]
        if ((steps < firsts) | (steps > lasts)).any():
            raise FarApart
        return steps

    def _own_steps(self, quantity: Quantity) -> Numbers | None:
        """The step of each element of a quantity that runs along the chain."""
        layout, store, axes = self._layout, self.graph.store, quantity.value.axes
        try:
            place = layout.frame.place(axes, is_timed=True)
        except Intractable:
            raise FarApart from None
        if place.depth < len(layout.frame.axes):
            return None
        points = layout.points(batch := Batch(store, 1))
        points = layout.points(batch, np.flatnonzero(points.full(place.present)))
        addresses = layout.table(points, substitute(flat_address(axes), place.positions), place.own)
        steps = np.full(store.count(axes), -1)
        steps[addresses] = points.indices[INSTANCE][:, None]
        return steps

    def _spread(self, quantity: Quantity, rows: Rows) -> tuple[Numbers, Numbers]:
        return self._blanked(*super()._spread(quantity, rows))

    def _lengths(self, roots: Numbers, starts: Numbers) -> Numbers:
        if not self._passes.system.has_flat:
            return super()._lengths(roots, starts)
        proper, flat = np.hsplit(roots, 2)
        is_flat = np.abs(np.add.reduceat(flat, starts)) > _CANCELLED * np.add.reduceat(np.abs(flat), starts)
        return np.where(is_flat.any(axis=1), np.inf, super()._lengths(proper, starts))

    def _joint(self, variables: Numbers) -> NoReturn:
        _refuse_joint()

    def _draw(self, size: int, rng: np.random.Generator) -> NoReturn:
        _refuse_joint()
