"""Whether jointly Gaussian unknowns form a chain, and the choice between its passes and the general solver."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.backends.linear.affine import Lineariser, NotAffine
from ppl.backends.linear.answer import NormalAnswer, drawing_for
from ppl.backends.linear.chain.answer import ChainAnswer, is_tiny
from ppl.backends.linear.chain.filtered import FilteredAnswer
from ppl.backends.linear.chain.frame import Frame
from ppl.backends.linear.chain.layout import Layout
from ppl.backends.linear.chain.likelihood import Constant
from ppl.backends.linear.chain.passes import Pass, Passes
from ppl.backends.linear.chain.system import System, inputs_of, signatures_of, system_of, templates_of
from ppl.backends.linear.planning import plan_gaussian
from ppl.backends.protocol import Maximum, Plan, Refusal, Request
from ppl.data.derived import Batch
from ppl.errors import Intractable, ModelError, counted, listing
from ppl.factors.graph import FactorGraph
from ppl.results.posterior import Answer

# With more slots than this, the general solver is asked first, since it can make use of sparsity within a step.
_MANY_SLOTS = 80
# A tiny model is answered without compiled code until it has been asked this often.
_FIRST_CALLS = 3
# An sd this many times the one given all other unknowns may be made of rounding.
_SUSPECT = 1e11


def plan_chain_or_any(graph: FactorGraph, request: Request) -> Plan | Refusal:
    is_filtered = request.options.get("filtered", False)
    if not isinstance(is_filtered, bool | np.bool_):
        raise ModelError(f"`filtered` must be True or False, not {is_filtered!r}")
    if is_filtered and request.maximise:
        return Refusal("the most probable values are given all the data, so they cannot be `filtered`")
    is_early = graph.program.memo.get("calls", 1) <= _FIRST_CALLS and is_tiny(graph)
    if not is_filtered and (is_early or graph.dropped or (request.maximise and request.targets is not None)):
        return plan_gaussian(graph, request)
    system = chain_system(graph, bool(is_filtered))
    if isinstance(system, Refusal):
        if not is_filtered:
            return plan_gaussian(graph, request)
        reply = plan_gaussian(graph, request) if not system.reason else None
        reason = system.reason or "its unknowns are tied in other ways than by squares that read their series' past"
        return reply if isinstance(reply, Refusal) else Refusal(f"it cannot be filtered: {reason}")
    if system.layout.slot_count > _MANY_SLOTS and not is_filtered:
        reply = plan_gaussian(graph, request)
        if isinstance(reply, Plan) and reply.cost < _cost(system):
            return reply
    return _plan(graph, request, system, bool(is_filtered))


def chain_system(graph: FactorGraph, is_filtered: bool = False) -> System | Refusal:
    return graph.remember(("chain", is_filtered), lambda: _system(graph, is_filtered))


def _system(graph: FactorGraph, is_filtered: bool) -> System | Refusal:
    """In layers, so that new parameters keep the layout, and new gaps keep the coefficients too."""
    store, nodes = graph.store, tuple(node.stored for node in graph.latents)
    gappy = tuple(array for array in nodes if not store.hidden(array).all())

    def build(every_let: bool) -> System:
        key = nodes, is_filtered, every_let
        frame = graph.memo.get(("frame", key)) or graph.memo.setdefault(
            ("frame", key), Frame(graph, is_filtered, every_let)
        )

        def layout() -> Layout:
            return graph.remember(("layout", key, gappy), lambda: Layout(graph, frame, gappy))

        templates = graph.remember(("templates", key, gappy), lambda: templates_of(Batch(store, 1), layout()))
        signatures = graph.remember(("signatures", key, gappy), lambda: signatures_of(store, layout()))
        return system_of(store, layout(), templates, *signatures)

    reason = ""
    has_lets = any(array.is_derived and array.is_random for array in graph.program.recursive_arrays)
    for every_let in (True, False) if has_lets else (True,):
        try:
            with np.errstate(all="ignore"):
                return build(every_let)
        except NotAffine:
            reason = ""
        except Intractable as refusal:
            reason = refusal.message
    return Refusal(reason)


def _cost(system: System) -> float:
    return system.layout.steps * (100.0 + system.layout.slot_count**2 * system.layout.fresh_count / 4)


def _plan(graph: FactorGraph, request: Request, system: System, is_filtered: bool) -> Plan | Refusal:
    layout, frame = system.layout, system.layout.frame
    drawing = drawing_for(graph, request, lambda: Lineariser(graph, frame.lets))
    if isinstance(drawing, Refusal):
        return drawing
    constant = graph.remember(("constant", frame), lambda: float(Constant(graph, frame).at(Batch(graph.store, 1))[0]))
    try:
        inputs = inputs_of(Batch(graph.store, 1), system)
    except NotAffine:
        constant = math.nan
    if not math.isfinite(constant):
        return Refusal("its log density is not a finite number")

    def run() -> Answer | Maximum:
        passes = Passes(system, inputs)
        found, squares, volume = passes.solve(is_filtered)
        if is_filtered:
            if not found.is_finite:
                raise Intractable("the filtered distributions are beyond the range of double precision")
            return FilteredAnswer(graph, drawing, passes, found, constant)
        if not math.isfinite(squares + volume) or not _is_sound(system, found):
            if math.isfinite(squares + volume) and not system.has_flat:
                raise Intractable("some step's posterior is beyond the range of double precision")
            # The general solver checks further, and names the unknown at fault.
            return _run_general(graph, request)
        answer = ChainAnswer(graph, drawing, passes, found, partial(_general_answer, graph, request))
        if request.maximise:
            values = {array: answer.flat(array, found.means) for array in reversed(frame.nodes)}
            return Maximum(graph, values, constant - squares / 2)
        answer.log_evidence = constant - squares / 2 + volume
        return answer

    def steps() -> list[str]:
        way = "filter" if is_filtered else "smoother"
        sizes = f"{counted(layout.steps, 'step')} with a state of {counted(layout.slot_count, 'number')}"
        return [f"{listing(graph.latents, 20)}: jointly Gaussian, by a Kalman {way} over {sizes}"]

    return Plan(run, _cost(system), steps)


def _is_sound(system: System, found: Pass) -> bool:
    if not (found.is_finite and system.has_flat):
        return found.is_finite
    layout = system.layout
    held = np.abs(system.templates.cells[:, : system.templates.active.max()]).max(axis=(0, 1), initial=0)
    return all(
        (held[columns] * found.sds[:, layout.outputs[array]].max(axis=0) < _SUSPECT).all()
        for array, columns in layout.fresh.items()
    )


def _run_general(graph: FactorGraph, request: Request) -> Answer | Maximum:
    reply = plan_gaussian(graph, request)
    if isinstance(reply, Refusal):
        cure = "give each unknown a proper prior of a sensible width, or data that bears on it"
        raise Intractable("the posterior is improper, or beyond the range of double precision", help=cure)
    return reply.run()


def _general_answer(graph: FactorGraph, request: Request) -> NormalAnswer:
    reply = plan_gaussian(graph, replace(request, targets=[]))
    if isinstance(reply, Refusal):
        raise Intractable(reply.reason, reply.span)
    answer = reply.run()
    assert isinstance(answer, NormalAnswer)
    return answer
