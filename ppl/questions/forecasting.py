"""Forecasts: each series is lengthened by gaps, which are then inferred like any other unknown."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ppl.backends.options import whole_number
from ppl.compiler.program import Program
from ppl.data.lengthening import Lengthening, length_source, values_in, written_terms
from ppl.data.sources import Supplied
from ppl.errors import DataError, ModelError, counted, did_you_mean, listing
from ppl.factors.timing import time_axis, uses_in
from ppl.ir import tree
from ppl.ir.arrays import Axis, axes_needed
from ppl.questions.asking import Call, Compilations, Question
from ppl.results.forecast import Forecast
from ppl.results.posterior import Quantity


def forecast(
    compilations: Compilations,
    call: Call,
    steps: int | None,
    future: Any = None,
    targets: str | Iterable[str] | None = None,
    along: str | None = None,
) -> Forecast:
    """`call.do` and `call.likelihood` are about the lengthened series."""
    steps, program = whole_number({"steps": steps}, "steps"), compilations.plain.program
    if steps is None and future is None:
        raise ModelError("a forecast needs a number of `steps`, or the `future` values of its inputs")
    axes = _time(program, along)
    old = Question(compilations, Call(call.data, ignore_unknown=call.ignore_unknown)).graph.store
    lengthening = Lengthening(old, axes, steps, Supplied(program, future, call.ignore_unknown))
    data = lengthening.data()
    try:
        question = Question(_without_observations(compilations), replace(call, data=data))
    except DataError as error:
        for name, variable in program.variables.items():
            is_lacking = variable.role in ("data", "param") and name not in lengthening.given
            if is_lacking and error.message.startswith(f"`{name}[") and error.message.endswith(" is missing"):
                cure = f"give its next {counted(lengthening.steps, 'step')} as `future`, or make it a node"
                raise DataError(f"the forecast needs the future values of {variable}", variable.span, cure) from None
        raise
    own = question.graph.program
    source = length_source(_time(own, along)[-1])

    def depth(axes: Iterable[Axis]) -> int | None:
        return next((at for at, axis in enumerate(axes) if source in axis.size.arrays), None)

    wanted = question.targets(targets)
    if wanted is None:
        wanted = [Quantity.of(node) for node in own.nodes if depth(node.axes) is not None]
    return Forecast(question.infer(wanted), lengthening.steps, wanted, depth)


def _time(program: Program, along: str | None) -> tuple[Axis, ...]:
    """The axis of time, after those that its length depends on."""
    if (key := ("time", repr(along))) not in program.memo:
        axes = _find_time(program, along)
        _refuse_length_readers(program, axes[-1])
        program.memo[key] = axes
    found: tuple[Axis, ...] = program.memo[key]
    return found


def _find_time(program: Program, along: str | None) -> tuple[Axis, ...]:
    plates = {
        name: (factor.axes, axis)
        for factor in program.body.factors
        for axis in factor.axes
        for name in (str(axis.domain), axis.over.value)
    }
    names = list(dict.fromkeys(str(axis.domain) for _, axis in plates.values()))
    if along is not None and (not isinstance(along, str) or along not in plates):
        cure = did_you_mean(str(along), plates, f"its plates are over {listing(names) or 'nothing'}")
        raise ModelError(f"the model has no plate `{along}` to forecast along", help=cure)
    found = plates[along] if along else time_axis(uses_in(program), lambda array: array.is_random or array.is_derived)
    if found is None and len(names) != 1:
        cure = f"name one with `along`: {listing(names)}" if names else "put its steps in a plate"
        raise ModelError(
            "nothing in the model reads an earlier step, so it has no plate that is plainly time", help=cure
        )
    axes, time = found or plates[names[0]]
    return axes_needed(axes, time.over)


def _refuse_length_readers(program: Program, time: Axis) -> None:
    """More steps must not change what the model says of the past."""
    source = length_source(time)
    for term, span in written_terms(program):
        if any(part.op == "load" and part.value is source for part in values_in(term, source)):
            message = f"this depends on the length of `{time.domain}`, so more steps would change the past"
            raise ModelError(message, span, "work that number out beforehand, and give it as `data`")


def _without_observations(compilations: Compilations) -> Compilations:
    """The values that the model's text observes are in the lengthened data, and would now be too short."""
    kept = tuple(each for each in compilations.statements if not (isinstance(each, tree.Observe) and each.value))
    if len(kept) == len(compilations.statements):
        return compilations
    memo = compilations.plain.program.memo
    if "without observations" not in memo:
        memo["without observations"] = Compilations(kept)
    found: Compilations = memo["without observations"]
    return found
