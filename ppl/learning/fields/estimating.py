"""The estimator for a model with factors: exact likelihood where that is affordable, else pseudo-likelihood."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.backends.modes.climbing import Point
from ppl.compiler.program import Variable
from ppl.distributions.laws import Law
from ppl.errors import ImpossibleEvidence, Intractable, ModelError, listing
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import Layout, lay_out
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term
from ppl.learning.ascent import Ascent, ascend
from ppl.learning.coordinates import Coordinates
from ppl.learning.fields.field import Field, every_case, field_graph
from ppl.learning.fields.likelihoods import METHODS, likelihood_of
from ppl.learning.params import blank_params, params_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Values
from ppl.learning.slopes import Dependence, Slopes, factor_of_prior, priors_of
from ppl.learning.tables.layout import has_finite_columns, placeholders, question_of
from ppl.learning.tables.tally import Tally, require_possible
from ppl.networks.structure import joined
from ppl.questions.asking import Question
from ppl.questions.plating import plated_cases

_RESTARTS = 5
# How far a start is moved from 0, where hidden sites are alike and a factor may be switched off.
_SHAKE_IF_HIDDEN, _SHAKE = 0.3, 1e-9
_MOST_CHECKED_CELLS = 1 << 22
# A fall in the objective that is too small to mark a maximum, and a slope that is only rounding.
_FLAT, _NO_SLOPE = 1e-6, 1e-9


def estimator(job: Job) -> Estimator | None:
    program = job.compilations.plain.program
    if not params_of(program) or all(factor.owner for factor in program.body.factors):
        return None
    job = job if has_finite_columns(job.cases) else _in_plate(job)
    params = params_of(program := job.compilations.plain.program)
    store, priors = job.compilations.store_for(job.call), priors_of(job.compilations)
    blank = blank_params(store)
    coordinates = Coordinates(params, priors, store)
    middle = coordinates.values(coordinates.point({}))
    question = question_of(job, placeholders(store, {each: middle[each.name] for each in blank}))
    graph = field_graph(question, job.cases)
    if graph is None:
        span = next(factor.span for factor in program.body.factors if factor.owner is None)
        cure = "the total over all nodes must be worked out, which needs them to be finite"
        raise Intractable("a model with this factor cannot be fitted", span, cure)
    return FieldEstimator(job, question, graph, coordinates, priors, blank)


def _in_plate(job: Job) -> Job:
    """Where inputs or continuous nodes have columns, each row has tables of its own."""
    assert job.cases is not None
    plated = plated_cases(job.compilations, job.cases, job.call) if job.weights is None else None
    if plated is None:
        message = "the rows of a model with factors cannot have their own sizes, nor both weights and inputs"
        raise Intractable(message, help="repeat the rows instead, or write the model with a plate over them")
    return Job(*plated, prior_share=job.prior_share)


class FieldEstimator(Estimator):
    options = ("max_memory",)

    def __init__(
        self,
        job: Job,
        question: Question,
        graph: FactorGraph,
        coordinates: Coordinates,
        priors: dict[str, Law],
        blank: list[Variable],
    ) -> None:
        """The parameters that are `blank` have no starting values."""
        if job.call.method not in METHODS:
            raise ModelError(
                f"a model with factors is not fitted by `{job.call.method}`", help=f"use {listing(METHODS)}"
            )
        self._job, self._coordinates, self._priors, self._blank = job, coordinates, priors, blank
        self.params, self.store = params_of(graph.program), graph.store
        checks = [~check.guard | check.holds for check in graph.program.body.checks]
        terms = [*(factor.term for factor in graph.factors), *checks]
        terms += [factor_of_prior(param, priors[param.name])[1] for param in self.params if param.name in priors]
        self._dependence = Dependence(self.store, self.params, terms)
        self._field = field = Field(question, graph, job.cases, self._dependence.varies)
        self._is_open = np.isnan(field.logs)
        self._conditions = list(self._varying_checks(checks))
        given = Tally(field.structure, field.observed, job.weights, field.budget)
        logs = np.where(self._is_open, 0, field.logs)
        require_possible(given, given.expected(logs)[0], logs, job)
        self._likelihood, self.is_exact, self._note = likelihood_of(field, given, job)
        self.method = "exact likelihood" if self.is_exact else "pseudo-likelihood"
        # The gaps of a single grid are no hidden layer, whose units could trade places.
        is_hidden = np.split(given.is_hidden[: field.elements], list(graph.offsets.values())[1:])
        self._has_hidden = any(each.any() if job.cases else each.size and each.all() for each in is_hidden)
        self._mean_weight = given.mean_weight
        self.restarts = _RESTARTS if self._has_hidden else 1

    def _varying_checks(self, conditions: list[Term]) -> Iterator[tuple[Term, Layout]]:
        """Such as that a potential is not negative."""
        graph = self._field.graph
        for check, term in zip(graph.program.body.checks, conditions):
            if self._dependence.varies(term) and not check.observed:
                with suppress(Intractable):
                    layouts = lay_out(graph, term, graph.store.instances(check.axes))
                    yield from (
                        (term, each) for each in layouts if each.cells * len(each.places) <= _MOST_CHECKED_CELLS
                    )

    def form(self) -> Any:
        return self.method, self._coordinates.starts.tolist()

    def _evaluate(self, q: Numbers) -> tuple[Point, float]:
        """Also gives the log likelihood."""
        if self._shards:
            found, totals = zip(*self._shards.each(FieldEstimator._evaluate, q))
            height, gradient = sum(each.height for each in found), np.sum([each.gradient for each in found], axis=0)
            return Point(q, height, gradient), sum(totals)
        graph, nowhere = self._field.graph, (Point(q, -np.inf, np.zeros(q.size)), -np.inf)
        slopes, logs = Slopes(self._dependence, self._coordinates.values(q)), self._field.logs.copy()
        if not all(every_case(graph, layout, slopes.read)(term).all() for term, layout in self._conditions):
            return nowhere
        parts = [(factor.term, every_case(graph, layout, slopes.read)) for factor, layout in self._field.parts]
        logs[self._is_open] = joined([points.full(term).ravel() for term, points in parts], np.float64)
        if not logs.max(initial=0) < np.inf:
            return nowhere
        log_likelihood, weights = self._likelihood(logs)
        cuts = np.cumsum([math.prod(points.shape) for _, points in parts], dtype=np.int64)
        for (term, points), own in zip(parts, np.split(weights[self._is_open], cuts)):
            slopes.add(term, points, own.reshape(points.shape))
        with_priors, share = (each for each in self.params if each.name in self._priors), self._job.prior_share
        log_prior = sum(slopes.add_prior(each, self._priors[each.name], share) for each in with_priors)
        point = Point(q, log_likelihood + log_prior, self._coordinates.slopes(q, slopes.total()))
        return (point, log_likelihood) if math.isfinite(point.height) and np.isfinite(point.gradient).all() else nowhere

    def given(self) -> Values:
        return {each.name: self.store.values(each.stored) for each in self.params if each not in self._blank}

    def start(self, given: Values, rng: np.random.Generator) -> Values:
        q = self._coordinates.point({name: values for name, values in given.items() if not np.isnan(values).any()})
        shake = (q == 0) * rng.normal(0, _SHAKE_IF_HIDDEN if self._has_hidden else _SHAKE, q.size)
        # What nothing reads stays as it was.
        return self._coordinates.values(q + shake * (self._evaluate(q + shake)[0].gradient != 0))

    def run(self, start: Values, limits: Limits) -> Run:
        point, _ = self._evaluate(self._coordinates.point(start))
        if point.height == -np.inf:
            raise ImpossibleEvidence(
                "the data has probability 0 at the start", help="give each `param` a starting value"
            )
        limits = limits._replace(tol=limits.tol * min(1, self._mean_weight))
        found = ascend(lambda q: self._evaluate(q)[0], point, limits)
        notes, converged = [self._note, *self._idle(found.point.q)], found.converged
        if converged and (name := self._runaway(found)):
            notes.append(
                f"The likelihood has no maximum: it goes on rising as `{name}` grows in size. Give it a prior."
            )
            converged = False
        elif not converged and len(found.trace) <= limits.max_iter:
            notes.append(
                "No step gains anything, though the slope is not 0. A `param` may need a type, such as `positive`."
            )
        q = found.point.q
        return Run(self._coordinates.values(q), self._evaluate(q)[1], found.trace, converged, notes)

    def _idle(self, q: Numbers) -> Iterator[str]:
        """A parameter with no slope away from the top, too, is not settled by the data."""
        moved = self._evaluate(q + np.random.default_rng(0).normal(0, 0.1, q.size))[0]
        parts = zip(self.params, np.split(moved.gradient, self._coordinates.starts[1:-1]))
        idle = [param for param, own in parts if (np.abs(own) < _NO_SLOPE * self._mean_weight).all()]
        if idle and moved.height > -np.inf:
            yield f"The {self.method} does not change with {listing(idle)}, so that is no estimate."

    def _runaway(self, found: Ascent) -> str | None:
        """The element that was still on the move, if a long way further on is no worse."""
        at, q = int(np.abs(found.drift).argmax()), found.point.q
        if not (self._coordinates.is_free[at] and found.drift[at] * q[at] > 0):
            return None
        if (
            self._evaluate(q + found.drift * (max(1, abs(q[at])) / abs(found.drift[at])))[0].height
            < found.point.height - _FLAT
        ):
            return None
        number = int(self._coordinates.starts.searchsorted(at, side="right")) - 1
        param = self.params[number]
        return self.store.element_name(param.name, param.axes, at - self._coordinates.starts[number])
