"""Expressions to tensors of scalar terms."""

from __future__ import annotations

from dataclasses import replace
from typing import assert_never

import numpy as np

from ppl.compiler.branches import Arm, ambiguous_label, chosen_value, domain_of_labels, in_one_domain, is_label
from ppl.compiler.context import Context, Want, quote, verbatim
from ppl.compiler.functions import call, matrix_product, reduction
from ppl.compiler.program import Tensor
from ppl.compiler.values import (
    align,
    as_boolean,
    as_member,
    as_number,
    constant_of,
    find_label,
    literal_axis,
    number,
    one_number,
    pick_among,
    scalar,
    single,
    table,
    unchecked_position,
)
from ppl.errors import ModelError, counted, did_you_mean
from ppl.ir import tree
from ppl.ir.arrays import BOOL, Domain, Fact
from ppl.ir.formulas import is_whole
from ppl.ir.terms import TRUE, ZERO, Term, apply, cast, const, load

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow", "%": "mod"}
_COMPARISONS = {
    "==": Term.equals,
    "!=": lambda left, right: ~left.equals(right),
    "<": Term.__lt__,
    "<=": Term.__le__,
    ">": Term.__gt__,
    ">=": Term.__ge__,
}


def expression(expr: tree.Expr, context: Context, want: Want) -> Tensor:
    if isinstance(expr, tree.Conditional | tree.Match):
        return chosen_value(expr, context, want)
    value = _plain(expr, context, want._replace(finish=None))
    return want.finish(value, expr, context) if want.finish else value


def _plain(expr: tree.Expr, context: Context, want: Want) -> Tensor:
    match expr:
        case tree.Literal():
            return _literal(expr, context, want.domain)
        case tree.Name():
            return _name(expr, context, want.domain)
        case tree.Subscript():
            return _subscript(expr, context)
        case tree.Unary(operator="not"):
            value = as_boolean(context.value(expr.operand), expr.operand, context)
            return replace(value, term=~value.term)
        case tree.Unary():
            value = number(expr.operand, context)
            return Tensor(value.axes, -value.term if expr.operator == "-" else value.term)
        case tree.Binary():
            return _binary(expr, context, want)
        case tree.Conditional() | tree.Match():
            return chosen_value(expr, context, want)
        case tree.ArrayLiteral():
            return _array(expr, context, want)
        case tree.Call():
            return call(expr, context)
        case tree.Reduction():
            return reduction(expr, context)
        case tree.Range() | tree.Members():
            raise ModelError(f"{quote(expr)} is a domain, not a value", expr.span)
        case _:
            assert_never(expr)


def _member(label: str | int, domain: Domain, expr: tree.Expr, context: Context) -> Tensor:
    return Tensor((), cast(find_label(label, domain, expr, context), "bool" if domain is BOOL else "int"), domain)


def _literal(expr: tree.Literal, context: Context, domain: Domain | None) -> Tensor:
    if isinstance(expr.value, str):
        return _member(expr.value, domain or domain_of_labels([expr], context) or BOOL, expr, context)
    if domain and not isinstance(expr.value, float):
        is_listed = domain.first is None and expr.value in (domain.members or ())
        if is_listed or (isinstance(expr.value, bool) and domain.first is None) or domain.has_text:
            return _member(expr.value, domain, expr, context)
    return scalar(const(expr.value))


def _name(expr: tree.Name, context: Context, domain: Domain | None) -> Tensor:
    if context.knows(expr.name):
        if domain and expr.name in (domain.members or ()):
            raise ambiguous_label(expr)
        axis = context.indices.get(expr.name)
        if axis is None:
            return context.symbols.variable(expr)
        return Tensor((), cast(axis.over, "bool") if axis.domain is BOOL else axis.over, axis.domain)
    is_domain = context.symbols.is_domain(expr.name)
    if domain and (domain.has_text or (domain.is_open and not is_domain)):
        return _member(expr.name, domain, expr, context)
    if is_domain:
        cure = f"count its members with `size({expr.name})`; if it is a number, declare `data {expr.name}`"
        raise ModelError(f"`{expr.name}` is a domain, not a value", expr.span, cure)
    if home := domain_of_labels([expr], context):
        return _member(expr.name, home, expr, context)
    known = [*context.indices, *context.symbols.names(), "true", "false"]
    cure = did_you_mean(expr.name, known, "declare it with `data`, `param`, `node` or `let`")
    raise ModelError(f"unknown name `{expr.name}`", expr.span, cure)


def _subscript(expr: tree.Subscript, context: Context) -> Tensor:
    value = context.value(expr.base)
    if len(expr.indices) > len(value.axes):
        has = f"{quote(expr.base)} has {counted(len(value.axes), 'axis', 'axes')}"
        raise ModelError(f"{has}, but is given {counted(len(expr.indices), 'subscript')}", expr.span)
    for at in expr.indices:
        value = value.pick(ZERO if context.is_sketch else position_along(value.axes[0].domain, at, expr.base, context))
    return value


def position_along(domain: Domain, expr: tree.Expr, owner: tree.Expr, context: Context) -> Term:
    """The position that the subscript `expr` picks on one axis of `owner`."""

    def finish(value: Tensor, branch: tree.Expr, inner: Context) -> Tensor:
        if value.term.op == "load" and value.term.kind == "real" and value.term.is_random:
            raise ModelError(f"{quote(branch)} is continuous, so it cannot be a subscript", branch.span)
        return as_member(single(value, branch), domain, branch, inner, f"the axis of {quote(owner)}, ")

    return cast(context.value(expr, Want(domain, finish, steps=True)).term, "int")


def _binary(expr: tree.Binary, context: Context, want: Want) -> Tensor:
    operands = expr.left, expr.right
    if expr.operator in ("and", "or", "xor"):
        return _logic(expr, context)
    if expr.operator in _COMPARISONS:
        return _comparison(expr, context)
    if expr.operator == "@":
        return matrix_product(expr, context)
    may_step = want.steps and expr.operator in "+-"
    values = [
        context.value(operand, want) if may_step and isinstance(operand, tree.Binary) else context.value(operand)
        for operand in operands
    ]
    if may_step and want.domain:
        for side in (0, 1) if expr.operator == "+" else (0,):
            own = values[side].domain
            if own and own is not BOOL and own.same_as(want.domain):
                return _step(single(values[side], operands[side]), operands[1 - side], expr, context)
    axes, aligned = align([as_number(*pair, context) for pair in zip(values, operands)], operands, context)
    return Tensor(axes, apply(_ARITHMETIC[expr.operator], *aligned))


def _step(start: Tensor, distance: tree.Expr, expr: tree.Binary, context: Context) -> Tensor:
    steps, domain = one_number(distance, context), start.domain
    message = f"a step is a whole number, but {verbatim(quote(distance))} is {{}}"
    context.check(is_whole(steps), message, distance.span, steps)
    if domain and domain.size.op == "load" and isinstance(domain.size.value.source, Fact):
        message = f"{verbatim(quote(expr))} steps along `{verbatim(domain)}`, whose members are unevenly spaced or in no given order"
        cure = f"list every member in order, as the data's entry `{domain}`"
        context.check(cast(load(domain.fact("is_even")), "bool"), message, expr.span, help=cure)
    return replace(start, term=apply(_ARITHMETIC[expr.operator], start.term, cast(steps, "int")))


def _logic(expr: tree.Binary, context: Context) -> Tensor:
    left = as_boolean(context.value(expr.left), expr.left, context)
    if not left.axes and expr.operator != "xor":
        context = context.given(left.term if expr.operator == "and" else ~left.term)
    right = as_boolean(context.value(expr.right), expr.right, context)
    axes, (a, b) = align([left, right], [expr.left, expr.right], context)
    return Tensor(axes, a & b if expr.operator == "and" else a | b if expr.operator == "or" else ~a.equals(b), BOOL)


def _comparison(expr: tree.Binary, context: Context) -> Tensor:
    operands = [expr.left, expr.right]
    # The side that is not a label says which domain the other is looked up in.
    lead = int(is_label(expr.left, context) or isinstance(expr.left, tree.Literal))
    first = context.value(operands[lead])
    second = context.value(operands[1 - lead], Want(first.domain))
    domain = first.domain
    if domain and second.domain and (domain.has_text or second.domain.has_text or domain.same_as(second.domain)):
        is_numeric = not domain.has_text and not domain.is_open and expr.operator not in ("==", "!=")
        domain = None if is_numeric else domain
    elif not (domain and domain.is_open and second.domain and second.domain.is_open):
        domain = None
    if domain:
        second = Tensor(second.axes, unchecked_position(second, domain, operands[1 - lead], context))
    else:
        first, second = as_number(first, operands[lead], context), as_number(second, operands[1 - lead], context)
    axes, (left, right) = align([second, first] if lead else [first, second], operands, context)
    return Tensor(axes, _COMPARISONS[expr.operator](left, right), BOOL)


def _array(expr: tree.ArrayLiteral, context: Context, want: Want) -> Tensor:
    plain = [item.value for item in expr.items if isinstance(item, tree.Literal) and type(item.value) in (int, float)]
    if len(plain) == len(expr.items) and not want.domain:
        return table(np.array(plain))
    arms = [Arm(TRUE, item, context) for item in expr.items]
    values = [value for _, value in in_one_domain(arms, Want(want.domain))]
    for value, item in zip(values, expr.items):
        if bool(value.axes) != bool(values[0].axes):
            raise ModelError("an array's entries must be all scalars or all arrays", item.span)
    rows = [numbers for value in values if (numbers := constant_of(value)) is not None]
    if len(rows) == len(expr.items) and len({row.shape for row in rows}) == 1:
        return table(np.stack(rows), values[0].domain)
    inner, aligned = align(values, expr.items, context)
    axis = literal_axis(len(expr.items))
    options = [aligned[at % len(aligned)] for at in range(len(expr.items))]  # A sketch may have left some out.
    return Tensor((axis, *inner), pick_among(axis.over, options), values[0].domain)
