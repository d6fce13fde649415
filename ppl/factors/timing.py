"""Which axis of a model is time: the one along which something reads its own past."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ppl.compiler.program import Program
from ppl.factors.checks import Use
from ppl.ir.arrays import Array, Axis, Defined
from ppl.ir.terms import Term, subterms


def uses_in(program: Program) -> list[Use]:
    """Its factors, and the `let`s that are kept as arrays."""
    lets = [(array.axes, array.source.term) for array in program.variable_of if isinstance(array.source, Defined)]
    return [*((factor.axes, factor.term) for factor in program.body.factors), *lets]


def is_alike(first: Axis, second: Axis) -> bool:
    """Whether they range over one domain, or over rows of one ragged domain."""
    a, b = first.domain, second.domain
    if first.is_ragged and second.is_ragged:
        return str(a) == str(b) if a.name or b.name else repr((a.first, a.size)) == repr((b.first, b.size))
    return a.same_as(b)


def loads_in(term: Term, is_wanted: Callable[[Array], bool]) -> Iterator[Term]:
    return (part for part in subterms(term) if part.op == "load" and is_wanted(part.value))


def steps_along(load: Term, axis: Axis) -> bool:
    """Whether one of its subscripts is the axis's index less something, as in `x[t - 1]`."""

    def is_index(term: Term) -> bool:
        return term is axis.over or (term.op == "add" and axis.over in term.args)

    def is_shift(term: Term) -> bool:
        return term.op == "sub" and is_index(term.args[0]) and term.args[1] not in term.args[0].args

    return any(map(is_shift, _arithmetic(load)))


def _arithmetic(load: Term) -> Iterator[Term]:
    """The parts of its address, but not of the loads in that, which only look up a member or a size."""
    return subterms(load.args[0], lambda part: part.op != "load")


def time_axis(uses: Sequence[Use], is_wanted: Callable[[Array], bool]) -> tuple[tuple[Axis, ...], Axis] | None:
    """The outermost axis along which a use reads an earlier element of a wanted array, beside that use's axes."""
    found = [
        (depth, axes)
        for axes, term in uses
        for load in loads_in(term, is_wanted)
        for depth, axis in enumerate(axes)
        if steps_along(load, axis) and any(is_alike(axis, own) for own in load.value.axes)
    ]
    if not found:
        # A factor's plate may be a part of the range that it steps along.
        found = [
            (depth, load.value.axes)
            for axes, term in uses
            for load in loads_in(term, is_wanted)
            for depth, axis in enumerate(axes[: len(load.value.axes)])
            if any(part.op == "sub" and axis.over in part.indices for part in _arithmetic(load))
        ]
    depth, axes = min(found, key=lambda pair: pair[0], default=(0, ()))
    return (axes, axes[depth]) if axes else None
