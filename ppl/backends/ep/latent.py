"""Gaussian unknowns with other outcomes. Each site gets a Gaussian stand-in, and all are revised together."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl import progress
from ppl.backends.approximate import without_predictions
from ppl.backends.ep.quadrature import Cavities, tilted_moments
from ppl.backends.ep.settings import Settings, note_on
from ppl.backends.ep.sites import runs, split
from ppl.backends.linear.affine import Lineariser, Quadratic
from ppl.backends.linear.answer import Drawing, GaussianAnswer
from ppl.backends.linear.gaussian import Gaussian
from ppl.backends.linear.rows import Rows
from ppl.backends.ordering import fronts_of
from ppl.backends.protocol import Plan, Refusal, Request
from ppl.errors import ImpossibleEvidence, Intractable, counted, listing
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.results.verdict import Fault

_CHAINS, _USUAL_ITERATIONS, _MOST_OPERATIONS = 4, 20, 2e10
_SHORTEST_STEP = 1e-9
# Many sites can overshoot without limit, so one step may only double their loss, and add this for each unknown.
_SLACK = 10


def plan_latent(graph: FactorGraph, settings: Settings, request: Request) -> Plan | Refusal:
    graph = without_predictions(graph, [node for node in graph.latents if node.support != "real"])
    for node in graph.latents:
        if node.support != "real" or np.isfinite(graph.store.limits(node.stored)).any():
            return Refusal(f"{node} is neither a Gaussian nor the proportions of an admixture", node.span)
    if not graph.latents:
        return Refusal("no Gaussian unknown bears on the evidence")
    with np.errstate(all="ignore"):
        propagator = _Propagator(graph)
    count = propagator.rows.offsets.size
    step = f"approximate: {listing(graph.latents, 20)} jointly Gaussian, with {counted(count, 'site')} by quadrature"
    cost = _USUAL_ITERATIONS * (2000 * count + propagator.fronts.operations)
    return Plan(lambda: propagator.run(settings, request.seed), cost, lambda: [step])


class _Standing(NamedTuple):
    """The log of a stand-in is `shifts * u - precisions * u ** 2 / 2`. `mean` and `sd` are those of each u."""

    precisions: Numbers
    shifts: Numbers
    gaussian: Gaussian
    mean: Numbers
    sd: Numbers
    # Roughly the expected log of all sites, hard constraints aside.
    height: float


class _Propagator:
    def __init__(self, graph: FactorGraph) -> None:
        self.graph, self.lineariser = graph, Lineariser(graph)
        self.base, self.sites = split(graph)
        self.rows = Rows.stacked([each.rows for each in self.sites])
        # A site that reads no unknown is a constant.
        self._is_live = self.rows.lengths > 0
        self._all = Rows.stacked([self.base.rows, self.rows])
        self.fronts = fronts_of(self._all.owners, self._all.variables, self.lineariser.count, _MOST_OPERATIONS)

    def _standing(self, precisions: Numbers, shifts: Numbers, least: float = -math.inf) -> _Standing | None:
        """None unless they make a distribution with at `least` this height."""
        rows, base = self.rows, self.base
        slopes = base.slopes + np.bincount(rows.variables, rows.coefficients * shifts[rows.owners], base.slopes.size)
        weights, constant = np.append(base.weights, precisions), base.constant + float(shifts @ rows.offsets)
        gaussian = Gaussian(Quadratic(self._all, weights, slopes, constant), self.fronts, is_one_of_many=True)
        if not ((gaussian.pivots > 0).all() and np.isfinite(gaussian.mean).all()):
            return None
        mean, sd = rows.at(gaussian.mean), np.where(self._is_live, np.sqrt(gaussian.variances(rows)), 1.0)
        height, either_side = 0.0, mean + sd * np.array([[-1], [1]])
        for group, own in runs(self.sites):
            logs = group.logs(np.arange(own.stop - own.start), either_side[:, own])
            height += float(logs[np.isfinite(logs)].sum()) / 2
        return _Standing(precisions, shifts, gaussian, mean, sd, height) if height >= least and (sd > 0).all() else None

    def _tilted(self, now: _Standing) -> Numbers:
        cavities = now.mean, now.sd, 1 - now.precisions * now.sd**2, (now.precisions * now.mean - now.shifts) * now.sd
        found = np.tile([[math.log(2 * math.pi) / 2], [0], [1]], now.mean.size)
        for group, own in runs(self.sites):
            live, dead = np.flatnonzero(self._is_live[own]), np.flatnonzero(~self._is_live[own])
            found[:, own.start + live] = tilted_moments(group, Cavities(*(each[own] for each in cavities)), live)
            found[0, own.start + dead] += group.logs(dead, now.mean[own][None, dead])[0]
            if np.isneginf(found[0, own]).any():
                raise ImpossibleEvidence(
                    "`ep` finds no value of the unknowns that allows this evidence", group.factor.span
                )
        return found

    def run(self, settings: Settings, seed: int | None) -> GaussianAnswer:
        with np.errstate(all="ignore"):
            now, logs, iterations, change = self._iterate(settings)
        if fault := now.gaussian.fault(self.lineariser.name):
            raise Intractable(fault, help="give it a proper prior of a sensible width, or data that bears on it")
        answer = GaussianAnswer(self.lineariser, now.gaussian, Drawing((), _CHAINS, None, seed))
        stand_ins = now.mean * (now.shifts - now.precisions * now.mean / 2) + math.log(2 * math.pi) / 2
        answer.approximate_log_evidence = (
            now.gaussian.log_peak + now.gaussian.log_volume + float((logs - stand_ins).sum())
        )
        answer.exact, answer.log_evidence, answer.note = False, None, note_on(iterations, change)
        if not change <= settings.tol:
            name = self.graph.latents[0].name
            answer.faults = [Fault(name, name, "restless", f"and the rest still moved by {change:.2g} sd")]
        return answer

    def _iterate(self, settings: Settings) -> tuple[_Standing, Numbers, int, float]:
        zeros = np.zeros(self._is_live.size)
        now = self._standing(zeros, zeros) or self._standing(self._is_live + 0.0, zeros)
        if now is None:
            raise Intractable("the posterior is improper", help="give every unknown a proper prior")
        step, last_move = 1 - settings.damping, zeros
        for done in range(1, settings.max_iter + 1):
            logs, mean, variance = self._tilted(now)
            is_sound = np.isfinite(logs + mean) & (variance > 0) & (variance < np.inf)
            mean, variance = np.where(is_sound, mean, 0), np.where(is_sound, variance, 1)
            more = (1 / variance - 1) / now.sd**2
            pull = more * now.mean + mean / (variance * now.sd)
            least = now.height - abs(now.height) - _SLACK * self.lineariser.count
            step = min(step, 1 - settings.damping)
            while not (following := self._standing(now.precisions + step * more, now.shifts + step * pull, least)):
                if (step := step / 2) < _SHORTEST_STEP:
                    return now, logs, done, math.inf
            # Sites that each ask for next to nothing may still move the whole between them.
            move = (following.mean - now.mean) / now.sd
            changes = mean, variance - 1, move / step, (following.sd / now.sd - 1) / step
            change = float(np.abs(changes).max(initial=0)) if is_sound.all() else math.inf
            if change <= settings.tol or done == settings.max_iter:
                break
            # Sites that overshoot together swing to and fro.
            swings = move @ last_move < -0.5 * (last_move @ last_move)
            step = max(step / 2, _SHORTEST_STEP) if swings else 1.5 * step
            now, last_move = following, move
            progress.report("matching moments", done / settings.max_iter)
        return now, logs, done, change
