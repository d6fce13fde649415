"""Gaussian chains, by climbing the likelihood that the Kalman pass gives.

EM crawls where a variance is small, as it often is in such models, and cannot move what a deterministic state reads.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.backends.linear.affine import NotAffine
from ppl.backends.linear.chain.likelihood import Likelihood
from ppl.backends.linear.chain.planning import chain_system
from ppl.backends.modes.climbing import Point
from ppl.backends.protocol import Refusal
from ppl.data.derived import Batch
from ppl.errors import ImpossibleEvidence
from ppl.factors.timing import time_axis, uses_in
from ppl.ir.operations import Numbers
from ppl.learning.ascent import ascend
from ppl.learning.em.freeing import Twins
from ppl.learning.params import params_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Values
from ppl.learning.series.coordinates import SUPPORTS, Coordinates

# Slopes are central differences, over this share of the distance in which the height falls by about a half.
_STEP = 1e-3
_SPREADS, _PROBES = 10.0 ** np.arange(-12, 13, 2), 6
# The coordinates are centred and scaled afresh after so many iterations, and a few more for each.
_CLIMB = 25
# A spread that has fallen this far while the height still rises is collapsing.
_COLLAPSED, _ROUNDING = 1e-16, 1e-13
# Logarithms of the factors by which an sd is widened.
_WIDENINGS = np.array([1.0, 4, 8, 13, 19])


def estimator(job: Job) -> Estimator | None:
    program = job.compilations.plain.program
    if job.cases or job.call.method not in ("auto", "linear-gaussian") or not params_of(program):
        return None
    if "is real series" not in program.memo:
        time = time_axis(uses_in(program), lambda array: array.is_random and array.kind == "real")
        program.memo["is real series"] = time and all(factor.owner for factor in program.body.factors)
    if not program.memo["is real series"]:
        return None
    twins = Twins(job.compilations, replace(job.call, options={}))
    graph = twins.first.graph
    if not graph.latents or any(node.support != "real" or node.is_ordered for node in graph.latents):
        return None
    if any(param.support not in SUPPORTS or param.is_ordered for param in twins.free):
        return None
    if isinstance(system := chain_system(graph), Refusal):
        return None
    try:
        return StateSpace(
            twins, Likelihood(graph, system, [graph.program.variables[each.name].stored for each in twins.free])
        )
    except NotAffine:
        return None


class StateSpace(Estimator):
    method = "kalman"

    def __init__(self, twins: Twins, likelihood: Likelihood) -> None:
        self._twins, self._likelihood, self.params, self.store = twins, likelihood, twins.params, twins.store
        self._supports = {param.name: param.support for param in twins.free}
        self._orders = {each.name: self.store.count(each.axes[-1:]) for each in self.params}
        self._arrays = {name: twins.first.graph.program.variables[name].stored for name in self._supports}
        self._priors = [factor for factor in twins.graph.factors if twins.is_prior(factor)]
        # Spreads alone seldom give several summits.
        self.restarts = (
            3 if any(self._supports[name] == "real" for name in self._supports.keys() - twins.given.keys()) else 1
        )
        self._started = 0

    def given(self) -> Values:
        return self._twins.given

    def form(self) -> Any:
        return self.method, [each.size for each in self._twins.neutral.values()]

    def log_likelihoods(self, values: Values) -> Numbers:
        if self._shards:
            return np.asarray(np.sum(self._shards.each(StateSpace.log_likelihoods, values), axis=0))
        return self._likelihood.at({self._arrays[name]: each for name, each in values.items()})

    def heights(self, values: Values) -> tuple[Numbers, Numbers]:
        """The log likelihood and the objective, for each column of values."""
        found = heights = self.log_likelihoods(values)
        graph = self._twins.graph
        own = {param.stored: np.ascontiguousarray(values[param.name]) for param in self._twins.free}
        batch = Batch(graph.store, found.size, own)
        for factor in self._priors:
            heights = heights + graph.log_densities(factor, batch).sum(axis=0)
        return found, heights

    def start(self, given: Values, rng: np.random.Generator) -> Values:
        """Every spread stands for one sd, which is the likeliest of a wide range, so the data's units do not matter."""
        values, self._started = self._twins.neutral | given, self._started + 1
        for name in (name for name, support in self._supports.items() if support == "real" and name not in given):
            # Equal values could hold a product at a saddle, and a large matrix of them would be explosive.
            size = values[name].size
            values[name] = values[name] * rng.uniform(0.2 if self._started == 1 else -1.8, 1.8, size) / math.sqrt(size)
        powers = self._powers(values, [name for name in values if name not in given])
        for name in powers if self._started > 1 else ():
            values[name] = values[name] * math.exp(powers[name] * rng.normal())

        for factors in (_SPREADS, np.array([0.1, 0.3, 1, 3, 10])) if powers else ():
            tried = {name: each[:, None] * factors ** powers.get(name, 0) for name, each in values.items()}
            best = self.heights(tried)[1].argmax()
            values = {name: each[:, best] for name, each in tried.items()}
        return values

    def _powers(self, values: Values, names: list[str]) -> dict[str, int]:
        """Of the sd that each spread is: 2 for a variance, and -2 for a precision."""
        names = [name for name in names if self._supports[name] in ("positive", "covariance")]
        scaled = {
            self._arrays[name]: np.outer(each, [1, *(1 + 3 * (name == other) for other in names)])
            for name, each in values.items()
        }
        try:
            with np.errstate(all="ignore"):
                templates, constants = self._likelihood.parts(scaled)
        except NotAffine:
            return {}
        cells, found = templates.cells.reshape(constants.size, -1), {}
        for name, own, constant in zip(names, cells[1:], constants[1:]):
            ratios = np.log2(np.abs(own[own * cells[0] != 0] / cells[0][own * cells[0] != 0]))
            if constant != constants[0] and np.abs(ratios).max(initial=0) > 0.1:
                found[name] = (1 if np.abs(ratios).max() > 1.5 else 2) * (1 if constant < constants[0] else -1)
        return found

    def run(self, start: Values, limits: Limits) -> Run:
        values, trace, converged = start, [float(self.heights(_columns(start))[1][0])], False
        if trace[0] == -math.inf:
            return self._impossible(start)
        for climb in range(limits.max_iter):
            before, enough = trace[-1], max(100 * limits.tol, 1e-10 * abs(trace[-1]))
            surface = _Surface(self, self._coordinates(self._revived(values, before + enough) if climb else values))
            most = min(_CLIMB + 4 * surface.origin.q.size, limits.max_iter + 1 - len(trace))
            ascent = ascend(surface.at, surface.origin, limits._replace(max_iter=most))
            values, trace = surface.values(ascent.point), trace + (ascent.trace[1:] or ascent.trace[:climb])
            # The curvature that a climb learns may be far off. Unless the summit is plain, a fresh one must agree.
            is_idle = trace[-1] - before < enough
            converged = ascent.converged and (surface.is_summit(ascent.point, enough) or (is_idle and climb > 0))
            is_lost = bool(self._fallen(start, values)) and (climb > 0 or not ascent.converged)
            if converged or is_lost or len(trace) > limits.max_iter or (is_idle and climb):
                break
        log_likelihood = float(self.heights(_columns(values))[0][0])
        is_stuck = not converged and len(trace) <= limits.max_iter
        for name in [*self._at_rounding(values, trace[-1]), *(self._fallen(start, values) if is_stuck else ())][:1]:
            note = (
                f"`{name}` is collapsing, where the likelihood has no maximum, so the fit was stopped. Give it a prior."
            )
            return Run(values, log_likelihood, trace, False, [note], True)
        notes = ["No step raises the likelihood, although it is not level there."] * is_stuck
        return Run(values, log_likelihood, trace, converged, notes)

    def _coordinates(self, centre: Values) -> Coordinates:
        return Coordinates(centre, self._supports, self._orders)

    def _revived(self, values: Values, height: float) -> Values:
        """With one spread much wider, if that passes `height`. Near zero its slope is too slight to be followed."""
        coordinates = self._coordinates(values)
        points = np.kron(np.eye(coordinates.size)[:, ~coordinates.is_real], _WIDENINGS)
        if not points.size:
            return values
        heights = self.heights(tried := coordinates.values(points))[1]
        return {name: each[:, heights.argmax()] for name, each in tried.items()} if heights.max() > height else values

    def _at_rounding(self, values: Values, height: float) -> list[str]:
        """The spreads that only the rounding of the data holds up. At a summit of zero they would not matter."""
        store, found = self._twins.first.graph.store, []
        largest = max(np.fmax.reduce(np.abs(store.values(node.stored)), initial=0) for node in store.program.nodes)
        for name, power in self._powers(values, list(values)).items():
            order = self._orders[name] if self._supports[name] == "covariance" else 1
            sds = values[name].reshape(-1, order, order).diagonal(axis1=1, axis2=2) ** (1 / power)
            if (is_tiny := sds < _ROUNDING * largest).any():
                roots = np.where(is_tiny, 100 ** (power / 2), 1)
                wider = values[name] * (roots[:, None] * roots[..., None]).ravel()
                found += [name] * bool(self.heights(_columns(values | {name: wider}))[1][0] < height - 1)
        return found

    def _fallen(self, start: Values, values: Values) -> list[str]:
        found = []
        for name, support in self._supports.items():
            if support == "covariance":
                matrices = values[name].reshape(-1, self._orders[name], self._orders[name])
                sds = np.sqrt(matrices.diagonal(axis1=1, axis2=2))
                if np.linalg.eigvalsh(matrices / sds[:, None] / sds[..., None]).min() < 1e-13:
                    found.append(name)
            if (
                support in ("positive", "covariance")
                and np.abs(values[name]).max() < _COLLAPSED * np.abs(start[name]).max()
            ):
                found.append(name)
        return found

    def _impossible(self, start: Values) -> Run:
        if len(self._twins.given) < len(self.params) and self.restarts > 1:
            return Run(start, -math.inf, [-math.inf], False, ["No start was possible; give starting values."], True)
        # This names the cause, if it can.
        self._twins.question(start).infer(None)
        raise ImpossibleEvidence("the data has probability 0 at the starting values", help="give other values")


def _columns(values: Values) -> Values:
    return {name: each[:, None] for name, each in values.items()}


class _Surface:
    """The objective over coordinates that are scaled by its curvature at their centre."""

    def __init__(self, estimator: StateSpace, coordinates: Coordinates) -> None:
        self._estimator, self._coordinates, size = estimator, coordinates, coordinates.size
        self._scales, self._bends = np.full(size, 0.1), dict[bytes, Numbers]()
        self._stencil = _STEP * np.column_stack([np.zeros(size), np.eye(size), -np.eye(size)])
        for _ in range(_PROBES):
            origin = self.at(np.zeros(size))
            bends = np.abs(self._bends.get(origin.q.tobytes(), np.full(size, 1e4)))
            factors = np.clip(
                np.maximum(bends, 1e-300) ** -0.5, 1e-3, np.where(coordinates.is_real, 1e2, 1 / self._scales)
            )
            self._scales, self.origin = self._scales * factors, origin._replace(gradient=origin.gradient * factors)
            if np.abs(np.log10(factors)).max() < 1.5:
                break

    def values(self, point: Point) -> Values:
        return {name: each[:, 0] for name, each in self._coordinates.values((self._scales * point.q)[:, None]).items()}

    def at(self, q: Numbers) -> Point:
        with np.errstate(all="ignore"):
            heights = self._estimator.heights(
                self._coordinates.values(self._scales[:, None] * (q[:, None] + self._stencil))
            )[1]
        if not np.isfinite(heights).all():
            return Point(q, -math.inf, np.zeros(q.size))
        above, below = heights[1:].reshape(2, -1)
        self._bends[q.tobytes()] = (2 * heights[0] - above - below) / _STEP**2
        return Point(q, float(heights[0]), (above - below) / (2 * _STEP))

    def is_summit(self, point: Point, enough: float) -> bool:
        """Whether it falls away clearly along each coordinate, and moving any alone would gain next to nothing."""
        bends = self._bends.get(point.q.tobytes())
        if bends is None or not 0.01 < bends.min() <= bends.max() < 300:
            return False
        return bool((point.gradient**2 / bends).sum() < 2 * enough)
