"""Everything that must hold of the data, verified before inference starts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ppl.compiler.context import describe_members
from ppl.compiler.program import Check, Tensor
from ppl.data.derived import any_in_piece
from ppl.data.placing import row_of
from ppl.data.store import Store
from ppl.errors import DataError, Error, ModelError
from ppl.factors.trials import TRIAL, trials_for
from ppl.ir.arrays import Array, Axis, Defined, Domain, Fact, Given, MatrixFunction, axes_needed
from ppl.ir.evaluate import Points
from ppl.ir.intervals import Intervals
from ppl.ir.labels import show_label, show_number
from ppl.ir.operations import Numbers
from ppl.ir.order import components
from ppl.ir.reads import INSTANCE, reads_of, spans_of
from ppl.ir.terms import Term

# A term, and the axes over which it is evaluated.
Use = tuple[tuple[Axis, ...], Term]


def verify(store: Store, check: Check) -> bool:
    """Raise if `check` fails. Returns whether it surely holds for every value of the unknowns."""
    return store.remember(check.memo, "holds", lambda: _verify(store, check))


def _terms_shown(check: Check) -> list[Term]:
    return [
        item.size if isinstance(item, Domain) else item.term if isinstance(item, Tensor) else item
        for item in check.shown
    ]


def _verify(store: Store, check: Check) -> bool:
    passes = ~check.guard | check.holds
    if not store.count(check.axes) or (check.observed and store.hidden(check.observed).all()):
        return True
    if (
        not (check.holds.indices or check.holds.is_random or check.holds.may_stray)
        and store.origin()(check.holds).all()
    ):
        return True
    axes = check.axes if check.observed else axes_needed(check.axes, passes, *_terms_shown(check))
    is_free = None
    if check.observed and (store.hidden(check.observed).any() or store.forced(check.observed).any()):
        is_free = any_in_piece(store, check.observed, store.hidden(check.observed) | store.forced(check.observed))
    is_known = not any(array.is_random and (array.is_derived or store.hidden(array).any()) for array in passes.arrays)

    def judged(points: Points) -> tuple[Points, Numbers, Numbers]:
        """Those that it concerns, whether it surely holds at each, and whether it may."""
        points = points if is_free is None else points.select(~is_free[points.indices[INSTANCE]])
        if is_known:
            return points, points.full(passes), points.full(passes)
        low, high = Intervals(store.bounds, points)(passes)
        return points, low > 0, high > 0

    if all(judged(run)[1].all() for run in store.runs(axes)):
        return True
    points, surely, possibly = judged(store.instances(axes))
    reads = reads_of(passes)
    unknown = [read for read in reads if read.array.is_derived or store.hidden(read.array).any()]
    is_strict = check.rigour != "soft" or all(read.array.domain for read in unknown) or _is_bare_node(store, check)
    if check.rigour == "search" and any(read.array.kind == "real" and _is_tied(store, read.array) for read in unknown):
        is_strict = False
    if check.observed or not is_strict:
        if possibly.all():
            return False
        surely = possibly
    points = points.select(~surely)
    trials = trials_for(store, passes, unknown, points, check.rigour == "proof")
    read, numbers = trials.read, np.arange(trials.size)
    # A `let` that refers to itself is tried at values that it may never take, so a failure there shows nothing.
    is_guess = check.rigour == "proof" and any(each.array.is_derived for each in unknown)
    for chunk in points.chunks(trials.size):
        indices = {**{over: values[:, None] for over, values in chunk.indices.items()}, TRIAL: numbers}
        for at, trial in np.argwhere(~Points(read, indices, (len(chunk), trials.size)).full(passes))[:1]:
            found = {**chunk.select(slice(at, at + 1)).indices, TRIAL: numbers[[trial]]}
            raise _unproven(check) if is_guess else _failure(store, check, axes, Points(read, found))
    if check.rigour == "proof" and not trials.is_complete:
        raise _unproven(check)
    return trials.is_complete


def _unproven(check: Check) -> ModelError:
    cure = "bound it with `min` and `max`, or end a `match` with a row of `_`"
    return ModelError("this depends on too many unknowns to show that it stays in range", check.span, cure)


def _is_tied(store: Store, array: Array) -> bool:
    """Whether its elements cannot be varied one by one within their bounds."""
    variable = store.program.variable_of.get(array)
    is_free = (
        variable and variable.law and not variable.is_vector and all(end.op == "const" for end in variable.law.ends())
    )
    return not is_free or any(array in other.term.arrays for other in store.program.body.factors if not other.owner)


def _is_bare_node(store: Store, check: Check) -> bool:
    """An argument that is simply a node must suit all of that node's values, unless something else restricts it."""
    term = next(iter(_terms_shown(check)), None)
    if term is None or term.op != "load" or not term.value.is_random or check.guard.is_random:
        return False
    return not _is_tied(store, term.value) and check.holds.arrays == term.arrays


def _failure(store: Store, check: Check, axes: tuple[Axis, ...], at: Points) -> Error:
    def text(item: Term | Tensor | Domain) -> str:
        if isinstance(item, Domain):
            return describe_members(item, store.members(item, at))
        value = at(item.term if isinstance(item, Tensor) else item).item()
        if isinstance(item, Tensor) and item.domain:
            return show_label(store.members(item.domain, at)[int(value)])
        return show_number(value)

    message = check.message.format(*map(text, check.shown))
    labels = [text(Tensor((), axis.over, axis.domain)) for axis in axes]
    if check.observed:
        name = check.observed.name
        variable = store.program.variable_of.get(check.observed)
        row = ""
        if variable and len(axes) == len(variable.axes):
            row = row_of(store.entries.get(name), variable, at.indices[INSTANCE].item(), store)
        message = f"`{name}[{', '.join(labels)}]`{row}: {message}" if labels else f"`{name}`{row}: {message}"
    elif where := [f"{axis.over.value} = {label}" for axis, label in zip(axes, labels) if axis.over.value != "k"]:
        message += f", where {', '.join(where)}"
    elif labels:
        message += f", at element [{', '.join(labels)}]"
    cure = check.help
    if cure is None and check.rigour == "soft" and not check.observed and _is_bare_node(store, check):
        cure = "give that node a type or a distribution whose values all suit"
    read = components(
        check.holds.arrays, lambda array: store.program.recipe(array)[1].arrays if array.is_derived else ()
    )
    is_about_data = check.observed or any(_comes_from_data(store, array) for group in read for array in group)
    return (DataError if is_about_data else ModelError)(message, check.span, cure)


def _comes_from_data(store: Store, array: Array) -> bool:
    if isinstance(array.source, Fact):
        return array.source.what not in ("size", "values")
    if array.is_random and not array.is_derived:
        return not store.hidden(array).all()
    return array.name in store.entries and isinstance(array.source, Given)


def refuse_gaps(store: Store, used: Iterable[Use]) -> None:
    """An input may have missing elements only where the model does not read them."""
    inputs = [variable.stored for variable in store.program.variables.values() if variable.role in ("data", "param")]
    gappy = [array for array in inputs if store.hidden(array).any()]
    for axes, term in _everything_evaluated(store, used) if gappy else ():
        for read in reads_of(term, gappy.__contains__):
            gaps = np.flatnonzero(store.hidden(read.array))
            for points in store.runs(axes):
                spans = spans_of(read, points, store.bounds, store.count(read.array.axes))
                after = gaps.searchsorted(spans.first)
                for gap in gaps[after[after < gaps.searchsorted(spans.last, side="right")][:1]]:
                    raise _missing(store, read.array, gap)


def _missing(store: Store, array: Array, address: int) -> DataError:
    place = row_of(store.entries.get(array.name), store.program.variable_of[array], address, store)
    cure = f"fill it in, or make `{array.name}` a node so that its gaps are inferred"
    return DataError(f"`{store.element_name(array.name, array.axes, address)}`{place} is missing", array.span, cure)


def _everything_evaluated(store: Store, used: Iterable[Use]) -> Iterator[Use]:
    pending = list(used)
    seen: set[Array] = set()
    while pending:
        axes, term = pending.pop()
        yield from ((axes[:depth], axis.size) for depth, axis in enumerate(axes) if axis.size.arrays)
        yield axes, term
        for array in sorted(term.arrays - seen, key=lambda array: array.serial):
            seen.add(array)
            if isinstance(array.source, Defined | MatrixFunction):
                pending.append(store.program.recipe(array))
            elif (
                isinstance(array.source, Given) and array.source.default is not None and array.name not in store.entries
            ):
                pending.append((array.axes, array.source.default))
