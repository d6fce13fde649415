"""EM whose E-step is summed over shards of the data on workers. The M-step stays with the caller."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ppl.backends.modes.climbing import Point
from ppl.ir.operations import Numbers
from ppl.learning.em.collapse import has_collapsed
from ppl.learning.em.stepping import Stepper
from ppl.learning.protocol import Values
from ppl.workers import Shards


class _Weighing(NamedTuple):
    """An E-step. Every task names the one that it follows, so that a shard that is built afresh can catch up."""

    number: int
    values: Values
    is_last: bool


class Shard:
    """On a worker."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper, self._number = stepper, -1

    def _after(self, weighing: _Weighing, values: Values) -> Stepper:
        if weighing.number != self._number:
            self._stepper.expect(weighing.values, weighing.is_last)
            self._number = weighing.number
        self._stepper.load(values)
        return self._stepper

    def expect(self, weighing: _Weighing) -> tuple[float, float, list[Numbers]]:
        """The first stage's sums come too, which saves a journey."""
        stepper = self._stepper
        (total, objective), self._number = stepper.expect(weighing.values, weighing.is_last), weighing.number
        has_sums = stepper.machine.stages and math.isfinite(objective) and not weighing.is_last
        return total, objective, self.sums(weighing, weighing.values, 0) if has_sums else []

    def sums(self, weighing: _Weighing, values: Values, stage: int) -> list[Numbers]:
        return [each.copy() for each in self._after(weighing, values).sums(stage)]

    def point(self, weighing: _Weighing, values: Values, q: Numbers) -> Point:
        return self._after(weighing, values).at(q)

    def has_collapsed(self, weighing: _Weighing, values: Values) -> bool:
        return has_collapsed(self._after(weighing, values))


def form_of(stepper: Stepper) -> Any:
    """Equal for steppers whose sums can be added."""
    machine = stepper.machine
    stages = [
        [(each.form, [param.name for param in each.params], machine.room.counts[each.sums]) for each in stage]
        for stage, _ in machine.stages
    ]
    return stages, [param.name for param in machine.rest], [each.size for each in stepper.twins.neutral.values()]


class Sharded(Stepper):
    """Sums are added in the order of the shards, whichever worker finishes first."""

    def __init__(self, local: Stepper, shards: Shards) -> None:
        vars(self).update(vars(local))
        self._shards, self._weighing, self._first_sums = shards, _Weighing(0, local.values, False), list[Numbers]()

    def expect(self, values: Values, is_last: bool = False) -> tuple[float, float]:
        self.load(values)
        self._weighing = _Weighing(self._weighing.number + 1, values, is_last)
        totals, objectives, sums = zip(*self._shards.each(Shard.expect, self._weighing))
        self._first_sums = [np.sum(each, axis=0) for each in zip(*sums)]
        return sum(map(float, totals)), sum(map(float, objectives))

    def sums(self, stage: int) -> list[Numbers]:
        if not stage and self._first_sums and self.values is self._weighing.values:
            return self._first_sums
        found = self._shards.each(Shard.sums, self._weighing, self.values, stage)
        return [np.sum(each, axis=0) for each in zip(*found)]

    def at(self, q: Numbers) -> Point:
        self._place(q)
        points = self._shards.each(Shard.point, self._weighing, self.values, np.array(q))
        return Point(q, sum(each.height for each in points), np.sum([each.gradient for each in points], axis=0))

    def has_collapsed(self) -> bool:
        return any(self._shards.each(Shard.has_collapsed, self._weighing, self.values))
