"""EM for the cases that the general estimator cannot take whole: gaps beside weights, or gaps of both kinds.

The E-step completes each row as several weighted ones, over which the mean of a quadratic is exact. The M-step is the
general estimator on that complete table.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl.data.cases import Cases
from ppl.data.columns import Coded, Column, Columns, objects
from ppl.data.store import Store
from ppl.errors import Error, ImpossibleEvidence, Intractable
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.evaluate import ranks_within
from ppl.ir.operations import Numbers
from ppl.learning.em import estimator as general
from ppl.learning.em.freeing import Twins
from ppl.learning.em.strides import Strides, stride_on
from ppl.learning.params import params_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Step, Values
from ppl.learning.rows.completion import Completion, Copies
from ppl.learning.rows.written import Written
from ppl.questions.plating import plated_cases

_MOST_CELLS = 1 << 26
# A copy with less than this share of its row is left out of the M-step.
_LEAST_SHARE = 1e-13
_M_STEPS, _ROUGH_STEPS, _MOST_RESTARTS = 3, 25, 6


def estimator(job: Job) -> Estimator | None:
    program = job.compilations.plain.program
    if job.cases and not params_of(program) and all(factor.owner for factor in program.body.factors):
        return Written(job, job.cases).through(_for_params)
    return _for_params(job)


def _for_params(job: Job) -> Estimator | None:
    try:
        return general.estimator(job)
    except Intractable as refusal:
        if job.cases and not (job.call.do or job.call.likelihood):
            with suppress(Intractable):
                if plated := plated_cases(job.compilations, job.cases, replace(job.call, options={})):
                    return Completing(job, job.cases, Twins(*plated))
        raise refusal


class Completing(Estimator):
    method, options = "em", general.Expectations.options

    def __init__(self, job: Job, cases: Cases, twins: Twins) -> None:
        self._job, self._cases, self._twins, graph = job, cases, twins, twins.first.graph
        completion = Completion(graph, fills_parents=True)
        if completion.copies @ np.maximum(1, 2 * completion.widths) * len(graph.factors) > _MOST_CELLS:
            raise Intractable("the completed table would be too large")
        self._weights = np.ones(len(cases)) if job.weights is None else job.weights
        self._rough = self._general(np.arange(len(cases)), _borrowed(graph), None)
        self.params, self.store = twins.params, twins.store
        hidden = (graph.store.hidden(graph.program.variables[node.name].stored) for node in twins.hidden)
        self.restarts = min(self._rough.restarts, _MOST_RESTARTS) if any(mask.all() for mask in hidden) else 1

    def _general(self, rows: Numbers, values: dict[Array, Numbers], weights: Numbers | None) -> Estimator:
        """For these rows of the table, with these values for some nodes."""
        cases, store = self._cases, self._twins.first.graph.store
        columns: dict[str, Column] = {
            name: Coded.of(each.cells, each.codes[rows]) if isinstance(each, Coded) else np.asarray(each)[rows]
            for name, each in cases.columns.compact.items()
        }
        columns |= {array.name: _column(array, own, store) for array, own in values.items()}
        table = Columns(cases.table.name, [*columns.items()], np.arange(rows.size), cases.table.uses_decimal_comma)
        filled = Cases(cases.program, table, cases.shared, ignore_unknown=True)
        found = general.estimator(Job(self._job.compilations, self._job.call, filled, weights))
        assert found is not None
        return found

    def given(self) -> Values:
        return self._twins.given

    def start(self, given: Values, rng: np.random.Generator) -> Values:
        start = self._rough.start(given, rng)
        return start if len(given) == len(self.params) else self._rough.run(start, Limits(_ROUGH_STEPS, 1e-3)).values

    def _expect(self, values: Values) -> tuple[float, Estimator]:
        """The log likelihood, and the estimator for the completed table."""
        log_likelihood, parts = 0.0, []
        for copies in Completion(self._twins.question(values).graph, fills_parents=True):
            totals, first = copies.totals(), copies.rows[0]
            weights = self._weights[first:][: totals.size]
            for row in np.flatnonzero((totals == -np.inf) & (weights > 0))[:1]:
                raise ImpossibleEvidence(f"{self._cases.place(first + row)} has probability 0 at the starting values")
            totals = np.where(weights > 0, totals, 0)
            log_likelihood += float(weights @ totals)
            shares = np.exp(
                np.where(self._weights[copies.rows] > 0, copies.logs - totals[copies.rows - first], -np.inf)
            )
            parts.append(_spread(copies, np.where(shares > _LEAST_SHARE, shares, 0) * self._weights[copies.rows]))
        rows, filled, weights_of = zip(*parts)
        joined = {array: np.concatenate([each[array] for each in filled]) for array in filled[0]}
        return log_likelihood, self._general(np.concatenate(rows), joined, np.concatenate(weights_of))

    def run(self, start: Values, limits: Limits) -> Run:
        notes: Sequence[str] = ()

        def step(values: Values) -> Step:
            nonlocal notes
            try:
                log_likelihood, completed = self._expect(values)
            except Error:
                if values is start:
                    raise
                return Step(-np.inf, -np.inf, values)
            here, best = (completed.run(values, Limits(count, limits.tol)) for count in (0, _M_STEPS))
            objective, notes = log_likelihood + here.trace[0] - here.log_likelihood, best.notes
            if best.has_collapsed:
                raise _Collapse(Run(values, log_likelihood, [objective], False, notes, True))
            return Step(log_likelihood, objective, best.values)

        try:
            found = stride_on(step, start, Strides(self._twins.free, self._twins.graph.store), limits)
        except _Collapse as collapse:
            return collapse.run
        return found._replace(notes=notes, converged=found.converged and found.log_likelihood > -np.inf)


class _Collapse(Exception):
    def __init__(self, run: Run) -> None:
        self.run = run


def _borrowed(graph: FactorGraph) -> dict[Array, Numbers]:
    """For a first guess, each continuous gap takes the value of some other row."""
    found, rng = {}, np.random.default_rng(0)
    for node in (node for node in graph.latents if node.is_continuous):
        values, is_gap = graph.store.values(node.stored), graph.store.hidden(node.stored)
        others = rng.gamma(1, size=values.size) if is_gap.all() else rng.choice(values[~is_gap], values.size)
        found[node.stored] = np.where(is_gap, others, values)
    return found


def _column(array: Array, values: Numbers, store: Store) -> Column:
    if array.domain is None:
        return values
    members = store.members(array.domain)
    return Coded.of(objects([*members, None]), np.nan_to_num(values, nan=len(members)).astype(np.intp))


def _spread(copies: Copies, weights: Numbers) -> tuple[Numbers, dict[Array, Numbers], Numbers]:
    """Each copy with a weight as two points on each axis of its Gaussian unknowns: their rows, values and weights."""
    widths = sum((slot >= 0 for slot in copies.slots.values()), np.zeros(weights.size, dtype=np.int64))
    counts = np.where(weights > 0, np.maximum(1, 2 * widths), 0)
    copy, (axis, side) = np.arange(weights.size).repeat(counts), np.divmod(ranks_within(counts), 2)
    values = {array: own[copy] for array, own in copies.values.items()}
    axes = np.linalg.inv(np.where((weights > 0)[:, None, None], copies.roots, np.eye(copies.roots.shape[1])))
    for array, slot in copies.slots.items():
        moves = slot[copy] >= 0
        at = copy[moves]
        values[array][moves] += (2 * side[moves] - 1) * np.sqrt(widths[at]) * axes[at, axis[moves], slot[at]]
    return copies.rows[copy], values, weights[copy] / counts[copy]
