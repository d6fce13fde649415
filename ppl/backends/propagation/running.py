"""Passing messages until they settle, and the verdict on whether they did."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl import progress
from ppl.backends.finite import impossible
from ppl.backends.options import fraction, whole_number
from ppl.backends.propagation.beliefs import Beliefs
from ppl.backends.propagation.messages import Messages, Schedule
from ppl.backends.protocol import Maximum, Plan, Refusal
from ppl.compiler.program import Variable
from ppl.errors import NotConverged, counted
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import MOST_CELLS
from ppl.ir.operations import Numbers
from ppl.networks.grounding import network_of
from ppl.results.exact import with_unknowns
from ppl.results.verdict import Fault, cure_for

MOST_ITERATIONS = 1000
_USUAL_ITERATIONS = 50
_DECODED_EVERY = 10


class Settings(NamedTuple):
    damping: float
    max_iter: int | None
    tol: float

    @staticmethod
    def of(options: Mapping[str, Any]) -> Settings:
        return Settings(
            fraction(options, "damping", 0.5), whole_number(options, "max_iter"), fraction(options, "tol", 1e-8)
        )


class _Outcome(NamedTuple):
    beliefs: Numbers
    # How far each of them moved in the last iteration.
    moves: Numbers
    iterations: int
    change: float
    has_converged: bool

    @property
    def note(self) -> str:
        return f"approximate, after {counted(self.iterations, 'iteration')}, last change {self.change:.2g}"


def plan_run(graph: FactorGraph, settings: Settings, wanted: list[Variable] | None) -> Plan | Refusal:
    network = network_of(graph)
    if wanted is not None and network.structure.has_coins:
        network = network_of(graph, whole=True)
    schedule = Schedule(network)
    if (values := int(schedule.wiring.message_at[-1])) > 2 * MOST_CELLS:
        return Refusal(f"its messages need {values:,} values; the limit is {2 * MOST_CELLS:,}")
    size = f"{counted(schedule.variables.size, 'unknown')} and {counted(schedule.entries.size, 'table')}"
    if schedule.loops:
        limit = counted(settings.max_iter or MOST_ITERATIONS, "iteration")
        step = f"approximate: up to {limit} over {size}, which make {counted(schedule.loops, 'loop')}"
    else:
        step = f"exact: two passes over {size}, which make no loop"
    return Plan(
        lambda: _sum(graph, schedule, settings) if wanted is None else _maximise(graph, schedule, settings, wanted),
        schedule.cost * (_USUAL_ITERATIONS if schedule.loops else 1),
        lambda: [step],
    )


def _sum(graph: FactorGraph, schedule: Schedule, settings: Settings) -> Beliefs:
    messages = Messages(schedule, maximise=False)
    if not schedule.loops:
        log_evidence = messages.pass_twice()
        if log_evidence == -np.inf:
            raise impossible(graph)
        return Beliefs(graph, messages, _beliefs(graph, messages), log_evidence)
    outcome = _iterate(graph, messages, settings)
    answer = Beliefs(graph, messages, outcome.beliefs, None)
    answer.note, answer.iterations = outcome.note, outcome.iterations
    if not outcome.has_converged:
        answer.faults = [_restless(graph, schedule, outcome)]
    return answer


def _restless(graph: FactorGraph, schedule: Schedule, outcome: _Outcome) -> Fault:
    elements = graph.unknown_elements()
    moves = np.maximum.reduceat(outcome.moves, schedule.wiring.belief_at[:-1])[elements]
    element = elements[moves.argmax()]
    node = graph.program.nodes[int(graph.node_numbers(element))]
    description = f"still moved by {moves.max():.2g} in the last iteration"
    return Fault(node.name, graph.element_name(element), "restless", description)


def _beliefs(graph: FactorGraph, messages: Messages) -> Numbers:
    """A zero in a message is always a true one, even round a loop."""
    found = messages.beliefs()
    if found is None:
        raise impossible(graph)
    return found


def _iterate(
    graph: FactorGraph, messages: Messages, settings: Settings, watch: Callable[[int], None] = lambda _: None
) -> _Outcome:
    if messages.settled() == -np.inf:
        raise impossible(graph)
    limit, beliefs = settings.max_iter or MOST_ITERATIONS, _beliefs(graph, messages)
    for done in range(1, limit + 1):
        # The flat messages of the start have nothing worth keeping.
        damping = settings.damping if done > 1 else 0.0
        change = messages.sweep(done % 2 == 1, damping)
        if change == np.inf:
            raise impossible(graph)
        before, beliefs = beliefs, _beliefs(graph, messages)
        # Messages that are each too small to seem to change can still turn a belief between them.
        moves = np.abs(beliefs - before)
        change = max(change, moves.max() / (1 - damping))
        if change <= settings.tol:
            break
        watch(done)
        progress.report("passing messages", done / limit)
    return _Outcome(beliefs, moves, done, float(change), bool(change <= settings.tol))


def _maximise(graph: FactorGraph, schedule: Schedule, settings: Settings, wanted: list[Variable]) -> Maximum:
    messages, best, positions = Messages(schedule, maximise=True), -np.inf, schedule.known

    def decode(done: int = 0) -> None:
        nonlocal best, positions
        if done % _DECODED_EVERY == 0:
            found = messages.decode()[:, 0]
            if (log_joint := messages.log_joint(found)) > best:
                best, positions = log_joint, found

    if schedule.loops:
        outcome = _iterate(graph, messages, settings, decode)
        if not outcome.has_converged and not settings.max_iter:
            cure = f"{cure_for([_restless(graph, schedule, outcome)])}; with `max_iter`, the best so far is returned"
            raise NotConverged(f"`belief-propagation` did not converge ({outcome.note})", help=cure)
    elif messages.pass_twice() == -np.inf:
        raise impossible(graph)
    decode()
    if best == -np.inf:
        raise NotConverged(
            "`belief-propagation` found no values that are possible together", help="use an exact method"
        )
    values = with_unknowns(graph, positions[graph.unknown_elements(wanted)], wanted)
    return Maximum(graph, values, best, exact=not schedule.loops)
