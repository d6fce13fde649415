"""The E-step and the M-step on one data set."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from ppl.backends.chains.code import Job
from ppl.backends.chains.passes import Passes
from ppl.backends.modes.climbing import Curvature, Point, climb
from ppl.errors import DataError, ImpossibleEvidence, ModelError
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.learning.em.bridges import Bridges
from ppl.learning.em.cases import Beliefs, Mixture
from ppl.learning.em.freeing import Twins
from ppl.learning.em.machine import Machine, Pass
from ppl.learning.em.summits import along_walls, further_points
from ppl.learning.protocol import Values
from ppl.native.linking import Environment
from ppl.native.simd import aligned_zeros
from ppl.native.statements import LOG, LOG1M
from ppl.questions.asking import Call

# Of the gradient's climb in one M-step: with weights that will change, and with nothing hidden.
_FEW_STEPS, _MANY_STEPS, _ENOUGH = 10, 500, 1e-13
_MOST_PROBED, _PROBES, _MOST_KEPT_NUMBERS = 300, 4, 1 << 21


class _Renumbered:
    """An answer about the model as it stands, asked about elements of its twin."""

    def __init__(self, answer: Any, twin: FactorGraph, mixture: Callable[..., Mixture] | None = None) -> None:
        self._answer, self._twin, self._mixture, plain = answer, twin, mixture, answer.graph
        starts = {array.name: start for array, start in plain.offsets.items()}
        self._shifts = np.array([starts.get(array.name, 0) - start for array, start in twin.offsets.items()])

    def _own(self, scope: Numbers) -> Numbers:
        return np.asarray(scope + self._shifts[self._twin.node_numbers(scope)])

    def joints(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
        return np.asarray(self._answer.joints(self._own(scope), shape))

    def moments(self, scope: Numbers) -> tuple[Numbers, Numbers]:
        if self._mixture:
            found = self.mixture(scope[:, :0], (), scope)
            return found.means[:, 0], found.covariances[:, 0]
        means, covariances = self._answer.moments(self._own(scope))
        return means, covariances

    def mixture(self, finite: Numbers, shape: tuple[int, ...], gaussian: Numbers) -> Mixture:
        assert self._mixture
        return self._mixture(self, finite, shape, gaussian)


class Stepper:
    """`expect` weighs the hidden nodes' cases at some values, and `maximise` then gives better values."""

    @np.errstate(all="ignore")
    def __init__(self, twins: Twins, machine: Machine, call: Call, bridges: Bridges | None = None) -> None:
        self.twins, self.machine, self._method, self._bridges = twins, machine, call.method, bridges
        graph, layout, blocks = twins.graph, machine.layout, machine.blocks
        self._state, self._work = np.zeros(3 * layout.plane + 16), aligned_zeros(machine.room.size)

        def values(array: Array) -> Numbers:
            if array in layout.supplied:
                return layout.supplied[array]
            return blocks.values(array, graph) if blocks else graph.store.values(array)

        self._environment = Environment(machine.module.slots, layout.offsets | layout.local, layout.plane, values)
        self.passes = (
            None
            if blocks is None
            else Passes(
                Job(blocks, machine.addresses[: len(blocks.functions)], self._environment, graph.store),
                call.threads,
                self._state,
                "by table",
            )
        )
        self._views: dict[tuple[Array, int], Numbers] = {}
        for node in () if blocks else twins.hidden:
            self._put(node.stored, np.nan_to_num(graph.store.values(node.stored)))
        self.values, self.idle = twins.neutral, dict[str, Numbers]()
        self.last_answer: Any = None
        self._curvature: tuple[Numbers, Curvature] | None = None
        # Of the last climb; and the height and place of the points tried since the run began, if nothing is hidden.
        kept = _MOST_KEPT_NUMBERS // max(_MOST_PROBED, machine.coordinates.count) if machine.rest else 0
        self.is_wedged, self._trail = False, deque[tuple[float, Numbers]](maxlen=kept)

    def _cells(self, array: Array, plane: int = 0) -> Numbers:
        if (array, plane) not in self._views:
            layout = self.machine.layout
            if array in layout.local:
                cells, count = self._work[layout.local[array] :], self.machine.room.counts[array]
            else:
                cells = self._state[layout.offsets[array] + plane * layout.plane :]
                count = self.twins.graph.store.count(array.axes)
            self._views[array, plane] = cells[:count]
        return self._views[array, plane]

    def _put(self, array: Array, values: Numbers) -> None:
        self._cells(array)[:] = values
        for plane in range(LOG, self.machine.layout.planes[array] + 1):
            self._cells(array, plane)[:] = np.log1p(-values) if plane == LOG1M else np.log(values)

    def _call(self, function: int) -> float:
        return self._environment.call(self.machine.addresses[function], self._state, self._work)

    def _run(self, functions: Pass) -> None:
        if functions.direct is not None:
            self._call(functions.direct)
        if self.passes:
            own, tie = (0 if each is None else self.machine.addresses[each] for each in functions[1:])
            self.passes.gather(own, tie, self._work)

    @np.errstate(all="ignore")
    def load(self, values: Values) -> None:
        self.values = values
        for param in self.twins.free:
            self._put(param.stored, values[param.name])
        self._call(self.machine.refresh)

    def forget(self) -> None:
        """Before a run from another start."""
        self._curvature, self.idle, self.is_wedged = None, {}, False
        self._trail.clear()

    def weigh(self, beliefs: Beliefs) -> None:
        for each in self.machine.enumerated:
            if each.cells is not None:
                self._cells(each.cells)[:] = each.found(beliefs)

    def expect(self, values: Values, is_last: bool = False) -> tuple[float, float]:
        """The log likelihood and the objective, which are not finite if the values are invalid."""
        self.load(values)
        total = self._call(self.machine.totals)
        if self.passes:
            total += self.passes.forward() if is_last else self.passes.smooth()
        elif self.twins.hidden:
            try:
                self.last_answer, mixture = self._answer(values)
            except (DataError, ModelError, ImpossibleEvidence):
                return -math.inf, -math.inf
            total = self.last_answer.log_evidence
            self.weigh(_Renumbered(self.last_answer, self.twins.graph, mixture))
        return total, total + float(self._work[self.machine.log_prior_cell])

    def _answer(self, values: Values) -> tuple[Any, Callable[..., Mixture] | None]:
        if self._bridges:
            return self._bridges.answer(values)
        return self.twins.choice(self.twins.question(values), self._method).plan()[1].run(), None

    def is_possible(self) -> bool:
        """Whether the loaded values suit the priors, and the data that no hidden node bears on."""
        return math.isfinite(self._call(self.machine.totals) + self._work[self.machine.log_prior_cell])

    def sums(self, stage: int) -> list[Numbers]:
        """For each of a stage's updates, under the present weights."""
        updates, gathering = self.machine.stages[stage]
        for update in updates:
            self._cells(update.sums)[:] = 0
        self._run(gathering)
        return [self._cells(update.sums) for update in updates]

    @np.errstate(all="ignore")
    def maximise(self, held: Collection[str] = ()) -> Values:
        """Each part in turn, given the latest values of the others."""
        for number, (stage, _) in enumerate(self.machine.stages):
            values = dict(self.values)
            for update, sums in zip(stage, self.sums(number)):
                found, idle = update.step(sums, self.values)
                values |= {name: each for name, each in found.items() if name not in held}
                self.idle |= idle
            self.load(values)
        if self.machine.rest:
            self.load(self.values | {name: each for name, each in self._climbed().items() if name not in held})
        return self.values

    def _place(self, q: Numbers) -> None:
        self._cells(self.machine.coordinates.q)[:] = q
        self._call(self.machine.forward)

    def at(self, q: Numbers) -> Point:
        machine = self.machine
        self._place(q)
        self._run(machine.between)
        height, gradient = self._call(machine.backward), self._cells(machine.gradient.by_coordinates)
        return Point(q, height if math.isfinite(height) else -math.inf, np.nan_to_num(gradient, posinf=0, neginf=0))

    def _here(self) -> Point:
        self._call(self.machine.inverse)
        return self.at(np.nan_to_num(self._cells(self.machine.coordinates.q), posinf=700, neginf=-700))

    def height(self, values: Values) -> float:
        """What the gradient's climb would start from, under the present weights."""
        self.load(values)
        found = self._here().height if self.is_possible() else -math.inf
        self.load(values)
        return found

    def _rest(self) -> Values:
        free = self.twins.graph.unknown
        return {each.name: self._cells(each.stored) * free(each.stored) for each in self.machine.rest}

    def further(self) -> Iterator[Values]:
        """Values that are far on from the present ones and no worse, though the way back falls steeply."""
        for q in further_points(self.at, self._here(), self._trail):
            self.at(q)
            yield self._rest()

    def _is_plain(self) -> Numbers:
        """Which coordinates have the data's units, unlike logs and logits."""
        found = []
        for param, count in zip(self.machine.rest, self.machine.coordinates.counts):
            if param.support == "covariance":
                rows, columns = np.tril_indices(self.twins.graph.store.shape(param.axes[-1:])[0])
                found.append(np.resize(rows != columns, count))
            else:
                found.append(np.full(count, param.support == "real"))
        return np.concatenate(found)

    def _climbed(self) -> Values:
        with np.errstate(all="ignore"):
            start = self._here()
            origin = start.q
            if start.height == -math.inf:
                return {}
            if self._curvature is None or not self.twins.hidden:
                self._curvature = self._scales(start), Curvature(np.ones(origin.size))
            scales, curvature = self._curvature

            def at(steps: Numbers) -> Point:
                point = self.at(origin + scales * steps)
                if not self.twins.hidden:
                    self._trail.append((point.height, point.q))
                return Point(steps, point.height, scales * point.gradient)

            ones, steps = np.ones(origin.size), _FEW_STEPS if self.twins.hidden else _MANY_STEPS
            # A log or a logit that moves far in one step may land where it can never be moved again.
            strides = np.where(self._is_plain(), math.inf, 3 / scales)
            top = climb(
                at, Point(0 * ones, start.height, scales * start.gradient), ones, strides, steps, curvature, _ENOUGH
            )
            top, self.is_wedged = along_walls(
                at, top, lambda point, is_free: climb(at, point, is_free, strides, steps, Curvature(ones), _ENOUGH)
            )
            if top.height <= start.height:
                self._curvature = None
                return {}
            at(top.q)
        return self._rest()

    def _scales(self, point: Point) -> Numbers:
        """How far each coordinate moves for a like change in height, so that the climb is the same in any units."""
        scales = np.ones(point.q.size)
        for at in range(scales.size if scales.size <= _MOST_PROBED else 0):
            step = 1e-4 * (abs(point.q[at]) or 1)
            for _ in range(_PROBES):
                moved = self.at(point.q + step * (np.arange(scales.size) == at))
                bend = abs(moved.gradient[at] - point.gradient[at]) / step
                if moved.height == -math.inf or not bend > 0:
                    step *= 1e-3 if moved.height == -math.inf else 1e3
                    continue
                scales[at] = bend**-0.5
                if 1e-4 < step / scales[at] < 1:
                    break
                step = 0.01 * scales[at]
        return scales
