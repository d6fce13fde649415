"""The estimator for any directed model whose hidden nodes an exact method can sum or integrate out."""

from __future__ import annotations

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ppl import progress
from ppl.backends.chains.sharing import sharing_of
from ppl.backends.registry import backend_named
from ppl.compiler.program import Variable
from ppl.data.store import Store
from ppl.errors import ImpossibleEvidence, Intractable, ModelError, listing
from ppl.factors.sequences import find_chains
from ppl.ir.operations import Numbers
from ppl.learning.em.bridges import Bridges
from ppl.learning.em.collapse import has_collapsed, sudden_change
from ppl.learning.em.freeing import Twins
from ppl.learning.em.guessing import Guess
from ppl.learning.em.machine import Machine
from ppl.learning.em.reviving import revived
from ppl.learning.em.sharding import Shard, Sharded, form_of
from ppl.learning.em.stepping import Stepper
from ppl.learning.em.strides import Strides
from ppl.learning.jobs import as_one_instance
from ppl.learning.params import params_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Values
from ppl.learning.tables.families import blank_families
from ppl.learning.tables.smoothing import OPTIONS, Smoothing
from ppl.questions.asking import Call, Compilations
from ppl.results.arranging import element_names
from ppl.workers import Shards

# Starts are many where they are cheap, in expected cases of hidden elements.
_MOST_RESTARTS, _FEWEST_RESTARTS, _RESTART_CASES = 24, 4, 4e6
_BRIDGED_RESTARTS, _FEW_JOINT_STATES = 8, 256
# What a start is multiplied by, the smaller first.
_SIZES, _SMALLER = (1, 1e-3, 1e-6, 1e-9, 1e3, 1e6, 1e9), 4
_FINER_SIZES, _FEW_INSTANCES, _MORE_RESTARTS = (1, 0.1, 10, 0.01, 100), 10_000, 12
_GROWTH, _MATTERS = 1.05, 0.1
_RUNAWAY = "The likelihood has no maximum: it goes on rising as `{}` grows in size. Give it a prior."
_EDGE = "A prior has an infinite density at the end of its range, so it has no mode. Use one that is finite there."
_NO_START = "No start was found at which the data is possible. Give each `param` a starting value."
_WEDGED = (
    "It stopped at an edge beyond which the data is impossible, and there may be better values along that edge. "
    "Write the model so that each end of a range is one `param`."
)


def estimator(job: Job) -> Estimator | None:
    program = job.compilations.plain.program
    if not params_of(program):
        return None
    for factor in program.body.factors:
        if factor.owner is None:
            cure = "the total over all nodes must be worked out, which needs them to be finite"
            raise Intractable("a model with this factor cannot be fitted", factor.span, cure)
    if job.call.method != "auto" and not backend_named(job.call.method).exact:
        raise ModelError(f"`fit` cannot use `{job.call.method}` for this model", help="leave out `method`")
    smoothing = Smoothing.of(job.call.options)
    tables = [family.param.name for family in blank_families(job.compilations.statements, program)]
    if not tables and not job.call.options.keys().isdisjoint(OPTIONS):
        raise ModelError("`smoothing` is for `Table(...)` nodes, and the model has none", help="give a `param` a prior")
    compilations, call = as_one_instance(job)
    return Expectations(compilations, call, job.weights, smoothing, tables, job.cases is not None, job.prior_share)


def _bridges(twins: Twins, refusal: Intractable) -> Bridges:
    if all(map(twins.graph.is_finite, twins.hidden)):
        raise refusal
    try:
        return Bridges(twins)
    except Intractable as reason:
        raise Intractable(f"{refusal.message}: {reason.message}", help=refusal.help) from None


class Expectations(Estimator):
    options = OPTIONS

    def __init__(
        self,
        compilations: Compilations,
        call: Call,
        weights: Numbers | None,
        smoothing: Smoothing,
        tables: list[str],
        has_cases: bool,
        prior_share: float,
    ) -> None:
        self._twins = twins = Twins(compilations, call)
        twins.smooth(tables, smoothing)
        self.params, self.store, graph, hidden = twins.params, twins.store, twins.graph, twins.hidden
        if weights is not None and hidden:
            raise Intractable(
                f"rows with weights cannot have gaps in {listing(hidden)}", help="repeat the rows instead"
            )
        chains = find_chains(graph, hidden) if call.method in ("auto", "forward-backward") else None
        chains = chains if chains and (len(chains.slots) == 1 or chains.states <= _FEW_JOINT_STATES) else None
        bridges = None
        if hidden and not chains:
            try:
                call = replace(call, method=twins.exact_method(call.method))
            except Intractable as refusal:
                if has_cases or call.method != "auto" or not any(map(graph.is_finite, hidden)):
                    raise
                bridges = _bridges(twins, refusal)

        # The sharing is found outside, since the machine would otherwise be built again for any new counts.
        sharing = sharing_of(chains, graph) if chains else None
        build = partial(Machine, twins, chains, sharing, weights, prior_share)
        machine = graph.remember(("fit", chains, sharing, prior_share), build) if weights is None else build()
        self._stepper, self._starts = Stepper(twins, machine, call, bridges), 0
        self.method = "direct" if not hidden else "baum-welch" if chains and chains.is_tied else "em"
        if bridges:
            self.restarts = _BRIDGED_RESTARTS
        elif any(map(graph.is_finite, hidden)):
            cases = sum(graph.store.count(node.axes) * (np.ptp(graph.store.limits(node.stored)) + 1) for node in hidden)
            self.restarts = int(np.clip(_RESTART_CASES / max(1, cases), _FEWEST_RESTARTS, _MOST_RESTARTS))
        elif hidden or machine.rest or len(machine.stages) > 2:
            self.restarts, self.more_restarts = 3, _MORE_RESTARTS * (not hidden)

    def given(self) -> Values:
        return self._twins.given

    def start(self, given: Values, rng: np.random.Generator) -> Values:
        twins, stepper = self._twins, self._stepper
        if len(given) == len(self.params):
            return given
        seen = [node for node in twins.graph.program.nodes if node not in twins.free]
        guess = Guess(
            twins.graph, twins.hidden, [node for node in seen if not twins.graph.store.hidden(node.stored).all()], rng
        )
        if stepper.passes:
            guess.fill(stepper.passes, stepper.passes.job.blocks.chains)
        stepper.weigh(guess)
        # Equal values could hold a product of parameters at a saddle.
        shaken = {
            param.name: twins.neutral[param.name] * rng.uniform(0.5, 1.5, twins.neutral[param.name].size)
            for param in twins.free
            if param.support in ("real", "positive") and not param.is_ordered and param.name not in twins.given
        }
        for values in (twins.neutral | shaken, twins.neutral):
            stepper.forget()
            stepper.load(values)
            if stepper.is_possible():
                break
        if stepper.machine.rest:
            resized, self._starts = self._resized(values, given, rng), self._starts + 1
            values = resized if stepper.height(resized) > -math.inf else values
            stepper.load(values)
        if not twins.hidden:
            return values
        found = stepper.maximise(held=given)
        return found if all(np.isfinite(each).all() for each in found.values()) else values

    def _resized(self, values: Values, given: Values, rng: np.random.Generator) -> Values:
        """With sizes that suit the data's units. A coefficient that is far too large leaves no slope to follow."""
        height, rest = self._stepper.height, [each for each in self._stepper.machine.rest if each.name not in given]
        reals = [each.name for each in rest if each.support == "real"]

        def best(names: list[str], sizes: Iterable[float]) -> Values:
            return max((values | {name: values[name] * size for name in names} for size in sizes), key=height)

        values = best(reals, _SIZES[:_SMALLER]) if reals else values
        # The first start does no more. The next take each parameter in turn, one way and the other, and then any way.
        names = [each.name for each in rest if each.support in ("real", "positive", "covariance")]
        orders = names[:0], names, names[::-1], rng.permutation(names * 2).tolist()
        turn = self._starts % 3 if self._twins.hidden else min(self._starts, 3)
        if turn == 3:
            values = values | {name: values[name] * 10 ** rng.uniform(-4, 4) for name in names}
        graph = self._twins.graph
        is_small = sum(graph.store.count(factor.axes) for factor in graph.factors) <= _FEW_INSTANCES
        for name in orders[turn]:
            values = best([name], _SIZES)
            values = best([name], _FINER_SIZES) if is_small or turn == 3 else values
        return values

    def form(self) -> Any:
        return form_of(self._stepper)

    def as_shard(self) -> Shard:
        return Shard(self._stepper)

    def over(self, shards: Shards) -> Estimator:
        other = copy(self)
        other._stepper = Sharded(self._stepper, shards)
        return other

    def _has_collapsed(self) -> bool:
        stepper = self._stepper
        return stepper.has_collapsed() if isinstance(stepper, Sharded) else has_collapsed(stepper)

    def _strides(self) -> Strides:
        return Strides(self._twins.free, self._twins.graph.store)

    def run(self, start: Values, limits: Limits) -> Run:
        stepper, strides, values = self._stepper, self._strides(), start
        stepper.forget()
        log_likelihood, objective = stepper.expect(start, not limits.max_iter)
        if not math.isfinite(objective):
            return self._impossible(start, objective)
        trace, falling = [objective], None
        strides.note(start, objective)
        while len(trace) <= limits.max_iter and not strides.has_converged(limits.tol):
            progress.report("fitting", len(trace) / limits.max_iter)
            following, is_last = stepper.maximise(), len(trace) == limits.max_iter
            leap = strides.leap(following)
            found = stepper.expect(leap, is_last) if leap else (-math.inf, -math.inf)
            has_leapt = leap is not None and strides.landed(objective < found[1] < math.inf)
            found = found if has_leapt else stepper.expect(following, is_last)
            changed = sudden_change(stepper, values, stepper.values)
            falling = changed or falling or sudden_change(stepper, start, stepper.values)
            is_broken = not math.isfinite(found[1]) or found[1] < objective - 1e-6 * (1 + abs(objective))
            if is_broken or ((changed or (falling and len(trace) % 8 == 0)) and self._has_collapsed()):
                is_prior = math.isfinite(found[0]) and found[1] == math.inf and not falling
                return Run(values, log_likelihood, trace, False, [_EDGE if is_prior else _collapse_note(falling)], True)
            before, values, (log_likelihood, objective) = values, stepper.values, found
            strides.note(values, objective)
            if strides.has_converged(limits.tol) and (better := revived(stepper, before, objective)):
                values, (log_likelihood, objective), strides = better, stepper.expect(better), self._strides()
                strides.note(values, objective)
            trace.append(objective)
        is_done = strides.has_converged(limits.tol)
        if is_done and self._has_collapsed():
            return Run(values, log_likelihood, trace, False, [_collapse_note(falling)], True)
        doubts = self._doubts(values) if is_done and stepper.machine.rest else []
        return Run(values, log_likelihood, trace, is_done and not doubts, doubts + self._idle_notes())

    def _doubts(self, values: Values) -> list[str]:
        """Why a climb that gains no more is still not at a summit. A value may be best at the end of its range."""
        stepper, store = self._stepper, self._twins.graph.store
        if stepper.is_wedged:
            return [_WEDGED]
        with np.errstate(all="ignore"):
            found = [] if self._twins.hidden else list(stepper.further())
            top = stepper.height(values)
            for further, param in product(found, stepper.machine.rest):
                own, after = values[param.name], np.abs(further[param.name])
                growth = (after - _GROWTH * np.abs(own)) * (param.support in ("real", "positive"))
                is_most = np.arange(own.size) == growth.argmax()
                # One that is 0 but for rounding grows too, and makes no difference.
                if growth.max() > 0 and not stepper.height(values | {param.name: own * ~is_most}) > top - _MATTERS:
                    return [_RUNAWAY.format(_rows_of(param, is_most, store)[0])]
        return []

    def _impossible(self, start: Values, objective: float) -> Run:
        if len(self._twins.given) < len(self.params):
            note = _NO_START if objective == -math.inf else _collapse_note(None)
            return Run(start, -math.inf, [-math.inf], False, [note], True)
        raise ImpossibleEvidence(
            f"the data has {'an infinite density' if objective > 0 else 'probability 0'} at the starting values",
            help="a probability that starts at 0 stays there; give other values, or none",
        )

    def _idle_notes(self) -> list[str]:
        store, names = self._twins.graph.store, []
        for param in self._twins.free:
            if (idle := self._stepper.idle.get(param.name)) is not None and idle.any():
                names += _rows_of(param, idle, store)
        shown, ending = listing([f"`{name}`" for name in names]), "it stays" if len(names) == 1 else "they stay"
        return [f"There was no data for {shown}, so {ending} unchanged."] * bool(names)


def _rows_of(param: Variable, mask: Numbers, store: Store) -> list[str]:
    axes, places = param.axes[: len(param.axes) - param.rank], np.flatnonzero(mask)
    for depth in range(len(param.axes), len(axes), -1):
        places = np.unique(store.row_starts(param.axes[:depth]).searchsorted(places, side="right") - 1)
    return element_names(param.name, axes, store, places)


def _collapse_note(name: str | None) -> str:
    subject = f"`{name}` is collapsing" if name else "A variance is collapsing"
    return (
        f"{subject} onto a few observations, where the likelihood has no maximum, so the fit was stopped. "
        "Give it a prior, share it between states, or use fewer states."
    )
