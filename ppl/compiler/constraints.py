"""What a distribution's arguments must satisfy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.compiler.context import Context, quote, verbatim
from ppl.compiler.program import Tensor
from ppl.compiler.values import constant_of, stored, table, trailing_block
from ppl.distributions.family import SUM_TOLERANCE, Constraint
from ppl.errors import ModelError
from ppl.ir import tree
from ppl.ir.arrays import Array, constant_array
from ppl.ir.formulas import absolute, floor
from ppl.ir.intervals import typed_bounds
from ppl.ir.labels import show_number
from ppl.ir.operations import Numbers
from ppl.ir.terms import TRUE, ZERO, Term, cast, const, load, reduce, substitute

_LEEWAY = SUM_TOLERANCE + 1e-12
SUM_HELP = "probabilities must sum to 1, within 0.005"


def constrain(value: Tensor, constraint: Constraint, what: str, expr: tree.Expr, context: Context) -> Term:
    """Check `value`. Gives the condition that is left for the density to test."""
    message = (
        f"{verbatim(what)} must be {constraint.description}, but it {'can be' if value.term.is_random else 'is'} {{}}"
    )
    numbers = constant_of(value)
    if numbers is not None:
        for extreme in {numbers.min().item(), numbers.max().item()}:
            context.check(constraint.holds(const(extreme)), message, expr.span, const(extreme), rigour="soft")
        return TRUE
    holds = constraint.holds(value.term)
    return assume(holds, value, message, expr, context)


def assume(holds: Term, value: Tensor, message: str, expr: tree.Expr, context: Context) -> Term:
    if typed_bounds(holds)[0] == 1 or _is_positive_node(holds):
        return TRUE
    context.over(value.axes).check(holds, message, expr.span, value.term, rigour="soft")
    if all(array.domain or not array.is_random for array in holds.arrays):
        return TRUE
    for axis in reversed(value.axes):
        holds = reduce("sum", axis.over, axis.size, ~holds).equals(0)
    return holds


def _is_positive_node(holds: Term) -> bool:
    """A continuous unknown is never exactly at the end of its range."""
    if holds.op != "lt" or holds.args[0] is not const(0.0):
        return False
    term = holds.args[1]
    while term.op == "pow" and term.args[1].op == "const":
        term = term.args[0]
    return term.op == "load" and term.kind == "real" and term.value.is_random and term.value.bounds[0] >= 0


def as_simplex(value: Tensor, expr: tree.Expr, context: Context) -> Tensor:
    """`value`, checked to be probabilities along its last axis, and renormalised."""
    if not value.axes:
        raise ModelError(f"{quote(expr)} is one number, but an array of probabilities is needed", expr.span)
    if value.is_simplex:
        return value
    numbers = constant_of(value)
    if numbers is not None:
        rows = renormalised(numbers)
        if rows is None:
            raise _bad_row(numbers, expr)
        return table(rows, is_simplex=True)
    if (numbers := _rows_picked_from(value)) is not None and (rows := renormalised(numbers)) is not None:
        return replace(value, term=load(constant_array(rows), value.term.args[0]), is_simplex=True)
    source = trailing_block(value, 1)
    if source and not source.is_random and value.term.is_random:
        return _row_of_table(source, value, expr, context)
    return replace(value, term=value.term / _checked_total(value, expr, context), is_simplex=True)


@np.errstate(over="ignore")
def renormalised(numbers: Numbers) -> Numbers | None:
    """None unless every row along the last axis is probabilities."""
    totals = np.add.reduce(numbers, axis=-1, keepdims=True)
    return numbers / totals if np.abs(totals - 1).max() <= _LEEWAY and numbers.min() >= 0 else None


def each_renormalised(tables: Sequence[Numbers]) -> list[Numbers | None]:
    """As `renormalised`. Those of one width are worked together, since a call costs more than a small table."""
    widths: dict[int, list[int]] = {}
    for at, numbers in enumerate(tables):
        widths.setdefault(numbers.shape[-1], []).append(at)
    found: list[Numbers | None] = [None] * len(tables)
    for width, places in widths.items():
        rows = renormalised(np.concatenate([tables[at] for at in places], axis=None).reshape(-1, width))
        if rows is None:
            for at in places:
                found[at] = renormalised(tables[at])
            continue
        cells, stop = rows.ravel(), 0
        for at in places:
            start, stop = stop, stop + tables[at].size
            found[at] = cells[start:stop].reshape(tables[at].shape)
    return found


@np.errstate(over="ignore")
def first_bad_row(numbers: Numbers) -> tuple[tuple[int, ...], float]:
    """Its place and its sum."""
    is_sound = (np.abs(numbers.sum(axis=-1, keepdims=True) - 1) <= _LEEWAY) & (numbers >= 0)
    row = tuple(np.argwhere(~is_sound)[0][:-1].tolist())
    return row, numbers[row].sum()


def _rows_picked_from(value: Tensor) -> Numbers | None:
    """All the rows of a constant, if `value` is plainly one of them."""
    term, last = value.term, value.axes[-1]
    if term.op != "load" or term.value.constant is None or last.size.op != "const" or term.args[0].op != "add":
        return None
    start, step = term.args[0].args
    is_row = step is last.over and start.op == "mul" and start.args[1] is last.size and step not in start.indices
    is_row = is_row and last.size.value > 0 and term.value.constant.size % last.size.value == 0
    return term.value.constant.reshape(-1, last.size.value) if is_row else None


def _bad_row(numbers: Numbers, written: tree.Expr) -> ModelError:
    row, total = first_bad_row(numbers)
    for at in row:
        written = written.items[at] if isinstance(written, tree.ArrayLiteral) else written
    if (numbers[row] < 0).any():
        return ModelError(f"the row {quote(written)} has a negative probability", written.span)
    return ModelError(f"the row {quote(written)} sums to {show_number(total)}", written.span, SUM_HELP)


def _checked_total(value: Tensor, expr: tree.Expr, context: Context) -> Term:
    last, subject = value.axes[-1], verbatim(quote(expr))
    total = reduce("sum", last.over, last.size, value.term)
    message = f"{subject} has the negative probability {{}}"
    if typed_bounds(value.term)[0] < 0:
        context.over(value.axes).check(value.term >= 0, message, expr.span, value.term, rigour="soft")
    is_near = absolute(total - 1) <= _LEEWAY
    message = f"{subject} {'can sum' if total.is_random else 'sums'} to {{}}"
    context.over(value.axes[:-1]).check(is_near, message, expr.span, total, help=SUM_HELP, rigour="search")
    return total


def _row_of_table(source: Array, row: Tensor, expr: tree.Expr, context: Context) -> Tensor:
    """Any row may be picked, so all are checked and summed once."""
    whole = replace(context, axes=(), guard=TRUE)
    total = _checked_total(Tensor(source.axes, source.element), tree.head(expr) or expr, whole)
    totals = stored(Tensor(source.axes[:-1], total), whole, "row totals").term.value
    start = substitute(row.term.args[0], {row.axes[-1].over: ZERO})
    return replace(row, term=row.term / load(totals, cast(floor(start / row.axes[-1].size), "int")), is_simplex=True)
