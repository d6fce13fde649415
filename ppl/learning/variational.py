"""Variational EM: the parameters and the factors of the hidden nodes raise one bound in turn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ppl import progress
from ppl.backends.modes.climbing import Point
from ppl.backends.protocol import Division
from ppl.backends.variational.climbing import Climber, Settings, has_settled
from ppl.backends.variational.field import Field
from ppl.backends.variational.frames import Slopes, Summand
from ppl.backends.variational.sweeps import sweep
from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.distributions.family import TINY
from ppl.errors import Intractable, NotConverged
from ppl.ir.arrays import Array, MatrixFunction
from ppl.ir.operations import Numbers
from ppl.learning.ascent import ascend
from ppl.learning.coordinates import Coordinates
from ppl.learning.em.freeing import Twins
from ppl.learning.jobs import as_one_instance
from ppl.learning.params import as_chances, params_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Values
from ppl.questions.asking import Call, Compilations

_ASCENT = Limits(8, 1e-10)
# Of the bound's size: a fall that rounding alone could make.
_ROUNDING = 1e-13


def estimator(job: Job) -> Estimator | None:
    program = job.compilations.plain.program
    if job.call.method != "variational" or not params_of(program):
        return None
    for factor in (factor for factor in program.body.factors if factor.owner is None):
        raise Intractable("variational EM cannot divide by the total of a model with factors", factor.span)
    if job.weights is not None:
        raise Intractable("variational EM takes no `weights`", help="repeat the rows instead")
    return VariationalEM(*as_one_instance(job), Settings.of(job.call.options), job.local)


class VariationalEM(Estimator):
    method, is_exact, options = "variational", False, ("warmup",)

    def __init__(self, compilations: Compilations, call: Call, settings: Settings, local: frozenset[str]) -> None:
        self._twins = twins = Twins(compilations, call)
        self.params, self.store = twins.params, twins.store
        self._field = Field(twins.graph, {param.stored: twins.neutral[param.name] for param in twins.free}, local)
        self._climber, self._state, self._local = Climber(self._field, settings), self._field.state, local
        self.restarts = self._climber.starts
        self._readers = {param: list(filter(partial(self._reads, param), self._field.summands)) for param in twins.free}
        # The factors that went with each set of values handed out.
        self._saved: list[tuple[Values, Any]] = []

    def divide(self, division: Division) -> None:
        self._climber.divide(division)
        self.restarts = self._climber.starts

    def as_shard(self) -> Any:
        from ppl.backends.variational.shard import Shard

        return Shard(self._field, self._local)

    def _arrays(self, param: Variable) -> list[Array]:
        return [param.stored, *(each for each, sources in self._field.made_from.items() if param.stored in sources)]

    def _reads(self, param: Variable, summand: Summand) -> bool:
        """A matrix stays positive definite without being asked."""
        is_moot = param.rank == 2 and summand.term.op == "require"
        return not (is_moot or summand.term.arrays.isdisjoint(self._arrays(param)))

    def given(self) -> Values:
        return self._twins.given

    def start(self, given: Values, rng: np.random.Generator) -> Values:
        twins, field = self._twins, self._field
        guessed = [param for param in twins.free if param.name not in given]
        values = {param.stored: (twins.neutral | given)[param.name] for param in twins.free}
        for param in (param for param in guessed if param.axes and not param.is_ordered and param.rank < 2):
            # Equal values would leave interchangeable parts of the model alike for ever.
            noisy = values[param.stored] * np.exp(0.3 * rng.standard_normal(values[param.stored].size).clip(-2, 2))
            values[param.stored] = as_chances(noisy, param, twins.graph.store) if param.support == "simplex" else noisy
        field.pin(values)
        # Starting values that already tell the components apart decide the first labels.
        names = (param for param in twins.free if param.name in given and np.ptp(given[param.name]) > 0)
        leads = any(param.support != "simplex" or len(param.axes) > 1 for param in names)
        early = [param for param in guessed if not self._is_concentration(param)]
        self._climber.warm_up(rng, lambda: self._maximise(early), leads)
        return self._handed_out()

    def _is_concentration(self, param: Variable) -> bool:
        """Labels that are still at random suggest a vast one, which would then keep them so."""
        owners = (self._field.factor_of[summand].owner for summand in self._readers[param])
        return any(owner in self._field.latents and owner.support == "simplex" for owner in owners if owner)

    def _handed_out(self) -> Values:
        values = {param.name: self._state.values[param.stored] for param in self._twins.free}
        self._saved.append((values, self._climber.field.saved()))
        return values

    def run(self, start: Values, limits: Limits) -> Run:
        field, twins, note = self._climber.field, self._twins, self._climber.note
        field.restore(next(saved for values, saved in self._saved if values is start))
        allowance = limits.tol * max(1, self._climber.count * min(self._climber.count, 1e5) / 10)
        sweep(field)
        trace = [field.bound()]
        while len(trace) <= limits.max_iter and math.isfinite(trace[-1]) and not has_settled(trace, allowance):
            self._maximise(twins.free)
            sweep(field)
            trace.append(field.bound())
            progress.report("fitting", len(trace) / (limits.max_iter + 1))
        if not math.isfinite(trace[0]):
            raise NotConverged("the bound is not finite at the start", help="give the parameters other starting values")
        batch = Batch(
            twins.graph.store, 1, {each.stored: self._state.values[each.stored][:, None] for each in twins.free}
        )
        prior = sum(
            twins.graph.log_densities(each, batch).sum() for each in filter(twins.is_prior, twins.graph.factors)
        )
        notes = ["The log likelihood is a lower bound."]
        if collapsed := self._collapsed(trace):
            notes.append(f"{collapsed} is heading for a value at which the likelihood is infinite; give it a prior.")
        notes += [f"{note[0].upper()}{note[1:]}."] if note else []
        converged = has_settled(trace, allowance) and not collapsed
        return Run(self._handed_out(), trace[-1] - prior, trace, converged, notes, bool(collapsed))

    def _collapsed(self, trace: list[float]) -> Variable | None:
        """A spread that has shrunk to nothing beside its fellows."""
        for param in self._twins.free:
            values = self._state.values[param.stored]
            if param.rank == 2:
                values = np.linalg.eigvalsh(values.reshape(-1, *self.store.shape(param.axes[-2:])))
            is_spread = param.support in ("positive", "covariance") and self._spreads(param)
            if is_spread and not (math.isfinite(trace[-1]) and values.min() > 1e-12 * values.max()):
                return param
        return None

    def _spreads(self, param: Variable) -> bool:
        """Whether a continuous observation depends on it."""
        factors = self._twins.graph.factors
        owners = (each.owner for each in factors if not each.term.arrays.isdisjoint(self._arrays(param)))
        return any(owner and owner.is_continuous and owner not in self._twins.graph.latents for owner in owners)

    # The M-step.

    def _summands(self, params: Sequence[Variable]) -> list[Summand]:
        here = list(dict.fromkeys(each for param in params for each in self._readers[param]))
        return self._climber.field.completed(here, [array for param in params for array in self._arrays(param)])

    def _height(self, params: Sequence[Variable]) -> float:
        height = sum(each.total() for each in self._summands(params))
        return -math.inf if math.isnan(height) else height

    def _slopes(self, params: Sequence[Variable], arrays: Sequence[Array]) -> Slopes:
        slopes = {array: np.zeros(self._state.values[array].size) for array in arrays}
        for summand in self._summands(params):
            summand.add_slopes(slopes, meets_infinity=True)
        return slopes

    def _maximise(self, params: Sequence[Variable]) -> None:
        """A closed form is kept if it raises the bound. Whatever has none follows the slope."""
        others = []
        for param in params:
            solve = self._by_counts if param.support == "simplex" else self._by_products if param.rank == 2 else None
            before, old = self._height([param]) if solve else 0, self._state.values[param.stored]
            new = solve(param) if solve else None
            self._field.pin({param.stored: old if new is None else new})
            if new is None or not self._height([param]) >= before - _ROUNDING * abs(before):
                self._field.pin({param.stored: old})
                others += [param] * (param.rank < 2)
        if others:
            self._by_slopes(others)

    def _by_counts(self, param: Variable) -> Numbers:
        """Where only the logs of probabilities are read, each times its slope is its expected count."""
        old, slopes = self._state.values[param.stored], self._slopes([param], [param.stored])[param.stored]
        counts = np.multiply(old, slopes, out=np.zeros(old.size), where=(old > 0) & (slopes > 0))
        new = as_chances(counts, param, self._twins.graph.store)
        return np.where(np.isnan(new), old, np.maximum(new, TINY * (counts > 0)))

    def _by_products(self, param: Variable) -> Numbers | None:
        """In a root W of the precision the bound is `a log det W - trace(W B W') / 2`, so two slopes give a and B."""
        roots = [
            each for each in self._arrays(param)[1:] if any(each in one.term.arrays for one in self._readers[param])
        ]
        sources = [each.source for each in roots if isinstance(each.source, MatrixFunction)]
        is_precision = all(source[:2] == ("cholesky", param.stored) for source in sources)
        inner = [source.operand.source for source in sources if source.function == "lower_inverse"]
        is_covariance = inner == [MatrixFunction("cholesky", param.stored)] * len(sources)
        if not (is_precision or is_covariance) or any(
            param.stored in each.term.arrays for each in self._readers[param]
        ):
            raise Intractable(
                f"variational EM fits {param} only as the covariance or precision of a normal", param.span
            )
        eye, old = np.eye(self.store.shape(param.axes[-1:])[0]), self._state.values[param.stored]

        def slopes(scale: float) -> Numbers:
            self._state.values.update(dict.fromkeys(roots, np.resize(scale * eye, old.size)))
            return np.asarray(np.sum(list(self._slopes([param], roots).values()), axis=0).reshape(-1, *eye.shape))

        if not roots:
            return None
        first, second = slopes(1), slopes(2)
        counts = (2 * first - second)[:, :1, :1] / 1.5
        products, new = counts * eye - (first + first.mT) / 2, old.reshape(-1, *eye.shape).copy()
        is_sound = (counts.ravel() > 0) & (np.linalg.eigvalsh(np.nan_to_num(products))[:, 0] > 0)
        found = products[is_sound] / counts[is_sound]
        found = np.linalg.inv(found) if is_precision else found
        new[is_sound] = (found + found.mT) / 2
        return new.ravel()

    def _by_slopes(self, params: Sequence[Variable]) -> None:
        for param in (param for param in params if len(self._arrays(param)) > 1):
            raise Intractable(f"variational EM cannot fit {param} through a matrix function", param.span)
        priors = {param.name: param.law for param in params if param.law}
        coordinates, arrays = Coordinates(params, priors, self._twins.graph.store), [each.stored for each in params]
        old, before = {each.stored: self._state.values[each.stored] for each in params}, self._height(params)

        def at(q: Numbers) -> Point:
            self._field.pin(dict(zip(arrays, coordinates.values(q).values())))
            height = self._height(params)
            slopes = coordinates.slopes(q, {array.name: each for array, each in self._slopes(params, arrays).items()})
            return Point(q, height if math.isfinite(height) and np.isfinite(slopes).all() else -math.inf, slopes)

        with np.errstate(all="ignore"):
            point = at(coordinates.point({array.name: values for array, values in old.items()}))
            point = ascend(at, point, _ASCENT).point if point.height > -math.inf else point
        self._field.pin(dict(zip(arrays, coordinates.values(point.q).values())) if point.height >= before else old)
