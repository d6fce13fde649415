"""Expressions to tensors of scalar terms."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import assert_never

import numpy as np

from ppl.compiler.branches import Arm, ambiguous_label, chosen_value, domain_of_labels, in_one_domain, is_label, leaves
from ppl.compiler.context import ANYTHING, Context, Pending, Want, limit_axes, quote, unknown, verbatim
from ppl.compiler.folding import RUN, Fold, Join, folded
from ppl.compiler.functions import call, matrix_product, probability, reduction
from ppl.compiler.program import Tensor
from ppl.compiler.values import (
    align,
    as_boolean,
    as_member,
    as_number,
    constant_of,
    find_label,
    is_continuous,
    literal_axis,
    number,
    one_number,
    pick_among,
    scalar,
    show_domain,
    single,
    table,
    unchecked_position,
)
from ppl.errors import ModelError, counted, did_you_mean, listing
from ppl.ir import tree
from ppl.ir.arrays import BOOL, Domain, Fact
from ppl.ir.formulas import is_whole
from ppl.ir.intervals import typed_bounds
from ppl.ir.labels import KEYWORDS, is_plain, show_label, show_name
from ppl.ir.operations import LARGEST_INTEGER
from ppl.ir.terms import TRUE, ZERO, Term, apply, cast, const, load

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow", "%": "mod"}
_LOGIC: dict[str, Join] = {"and": Term.__and__, "or": Term.__or__, "xor": lambda left, right: ~left.equals(right)}
_COMPARISONS: dict[str, Join] = {
    "==": Term.equals,
    "!=": _LOGIC["xor"],
    "<": Term.__lt__,
    "<=": Term.__le__,
    ">": Term.__gt__,
    ">=": Term.__ge__,
}


def expression(expr: tree.Expr, context: Context, want: Want) -> Tensor:
    if isinstance(expr, tree.Conditional | tree.Match):
        return chosen_value(expr, context, want)
    try:
        value = _plain(expr, context, want._replace(finish=None))
    except Pending:
        if not _is_test(expr):
            raise
        value = scalar(unknown())
    return want.finish(value, expr, context) if want.finish else value


def _is_test(expr: tree.Expr) -> bool:
    """Whether it is true or false, whatever its operands are."""
    if isinstance(expr, tree.Call | tree.Reduction):
        return expr.function.name in ("any", "all")
    return isinstance(expr, tree.Unary | tree.Binary) and expr.operator in ("not", *_LOGIC, *_COMPARISONS)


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
        case tree.Unary("-", tree.Literal(int(label))) if want.domain and want.domain.has_text:
            return _member(-label, want.domain, expr, context)
        case tree.Unary():
            value = number(expr.operand, context)
            return Tensor(value.axes, -value.term if expr.operator == "-" else value.term)
        case tree.Binary("-", tree.Literal(1), tree.Call(tree.Name("cdf"), (distribution, at), ())):
            # The subtraction would round a far tail to zero.
            return probability("survival", distribution, at, context)
        case tree.Binary() if want.domain and not want.steps and expr.span.text in (want.domain.members or ()):
            raise ModelError(f"the label {quote(expr)} needs quotes", expr.span, f"write {show_label(expr.span.text)}")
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
            raise ModelError(f"{quote(expr)} is a domain, not a value", expr.span, "for an array, write `[a, b, ...]`")
        case _:
            assert_never(expr)


def _member(label: str | int, domain: Domain, expr: tree.Expr, context: Context) -> Tensor:
    return Tensor((), cast(find_label(label, domain, expr, context), "bool" if domain is BOOL else "int"), domain)


def _literal(expr: tree.Literal, context: Context, domain: Domain | None) -> Tensor:
    if isinstance(expr.value, str):
        return _member(expr.value, domain or domain_of_labels([expr], context) or BOOL, expr, context)
    if domain and domain.has_text and isinstance(expr.value, float):
        return _member(str(expr.value), domain, expr, context)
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
    odd = [name for name in known if not is_plain(name) and expr.span.source.text.startswith(name, expr.span.start)]
    if longer := max((name for name in odd if name not in KEYWORDS), key=len, default=None):
        raise _needs_backticks(longer, expr)
    homes = [f"`{home}`" for home in context.symbols.declared_domains() if expr.name in (home.members or ())]
    if len(homes) > 1:
        cure = "say which by declaring a type, as in `let x: D = ...`"
        raise ModelError(f"`{expr.name}` is a label of more than one domain: {listing(homes)}", expr.span, cure)
    if expr.name.casefold() in ("inf", "infinity"):
        cure = "there is no infinite number; for no limit on one side, leave that bound out"
        raise ModelError(f"unknown name `{expr.name}`", expr.span, cure)
    otherwise = "declare it with `data`, `param`, `node` or `let`"
    raise ModelError(f"unknown name `{expr.name}`", expr.span, did_you_mean(expr.name, known, otherwise))


def _needs_backticks(name: str, expr: tree.Expr) -> ModelError:
    return ModelError(f"the name `{name}` needs backticks", expr.span, f"write {show_name(name)}, with the backticks")


def refuse_numbered_name(expr: tree.Expr, context: Context) -> None:
    """Where a file numbers its variables, `P(3 = 1)` would otherwise be a question about two constants."""
    if isinstance(expr, tree.Literal) and type(expr.value) is int and context.knows(str(expr.value)):
        raise _needs_backticks(str(expr.value), expr)


def _subscript(expr: tree.Subscript, context: Context) -> Tensor:
    value = context.value(expr.base)
    if len(expr.indices) > len(value.axes):
        has = f"{quote(expr.base)} has {counted(len(value.axes), 'axis', 'axes')}"
        cure = "drop a subscript, or add an axis to its declaration"
        raise ModelError(f"{has}, but is given {counted(len(expr.indices), 'subscript')}", expr.span, cure)
    for at in expr.indices:
        value = value.pick(ZERO if context.is_sketch else position_along(value.axes[0].domain, at, expr.base, context))
    return value


def position_along(domain: Domain, expr: tree.Expr, owner: tree.Expr, context: Context) -> Term:
    """The position that the subscript `expr` picks on one axis of `owner`."""

    def finish(value: Tensor, branch: tree.Expr, inner: Context) -> Tensor:
        if value.axes:
            base, index = owner.span.text, branch.span.text if isinstance(branch, tree.Name) else "g"
            cure = f"take one element at a time: in `plate i in {value.axes[0].domain}`, write `{base}[{index}[i]]`"
            raise ModelError(f"{quote(branch)} is an array, but a subscript is one value", branch.span, cure)
        if is_continuous(value.term):
            cure = "use a discrete node, or round it with `floor`"
            raise ModelError(f"{quote(branch)} is continuous, so it cannot be a subscript", branch.span, cure)
        return as_member(value, domain, branch, inner, f"the axis of {quote(owner)}, ")

    return cast(context.value(expr, Want(domain, finish, steps=True)).term, "int")


def _binary(expr: tree.Binary, context: Context, want: Want) -> Tensor:
    if expr.operator in ("and", "or", "xor"):
        return _logic(tree.chain(expr, [expr.operator]), context)
    if expr.operator in _COMPARISONS:
        return _comparison(expr, context)
    if expr.operator == "@":
        return matrix_product(expr, context)
    alike = ("+", "-") if expr.operator in "+-" else ("*",)
    if expr.operator in alike and len(links := tree.chain(expr, alike)) > RUN:
        return _long_chain(links, context)
    operands = expr.left, expr.right
    axis = want.domain if want.steps and expr.operator in "+-" else None
    # Only the left of `-` can be what steps.
    sides = (0, 1) if expr.operator == "+" else (0,)
    values = [
        context.value(operand, want if axis and side in sides and isinstance(operand, tree.Binary) else ANYTHING)
        for side, operand in enumerate(operands)
    ]
    for side in sides:
        if axis and _steps_along(values[side].domain, axis):
            start = single(values[side], operands[side])
            start = Tensor((), unchecked_position(start, axis, operands[side], context), axis)
            return _step(start, operands[1 - side], expr, context)
    axes, (left, right) = align([as_number(*pair, context) for pair in zip(values, operands)], operands, context)
    if expr.operator == "*" and not want.steps and _may_overflow(left, right):
        left = cast(left, "real")
    if expr.operator == "%":
        message = f"{verbatim(quote(expr))} divides by zero"
        context.over(axes).check(~right.equals(0), message, expr.span, rigour="soft")
    return Tensor(axes, apply(_ARITHMETIC[expr.operator], left, right))


def _may_overflow(left: Term, right: Term) -> bool:
    """Whether a product of two integers from the data or from nodes might not fit, and so wrap round."""
    if not all(term.kind == "int" and term.arrays for term in (left, right)):
        return False
    return not max(map(abs, typed_bounds(left))) * max(map(abs, typed_bounds(right))) <= LARGEST_INTEGER


def _operands(links: list[tree.Binary]) -> list[tree.Expr]:
    return [links[0].left, *(link.right for link in links)]


def _long_chain(links: list[tree.Binary], context: Context) -> Tensor:
    operands = _operands(links)
    axes, (first, *rest) = align([number(operand, context) for operand in operands], operands, context)
    if links[0].operator == "*":
        return Tensor(axes, folded(Term.__mul__, [cast(term, "real") for term in (first, *rest)]))
    signed = [-term if link.operator == "-" else term for link, term in zip(links, rest)]
    return Tensor(axes, folded(Term.__add__, [first, *signed]))


def _steps_along(own: Domain | None, axis: Domain) -> bool:
    """Whether a member of `own` is a place to step from on `axis`, and not just a number."""
    if own is None or own is BOOL:
        return False
    is_part = own.members is not None and axis.first is None and set(own.members) <= set(axis.members or ())
    return own.same_as(axis) or is_part


def _step(start: Tensor, distance: tree.Expr, expr: tree.Binary, context: Context) -> Tensor:
    steps, domain = one_number(distance, context), start.domain
    message = "a step must be a whole number, not {}"
    context.check(is_whole(steps), message, distance.span, steps)
    if domain and domain.size.op == "load" and isinstance(domain.size.value.source, Fact):
        message = f"{quote(expr)} steps along `{domain}`, whose members are unevenly spaced or in no given order"
        cure = f"list every member in order, as the data's entry `{domain}`"
        context.check(cast(load(domain.fact("is_even")), "bool"), verbatim(message), expr.span, help=cure)
    return replace(start, term=apply(_ARITHMETIC[expr.operator], start.term, cast(steps, "int")))


def _logic(links: list[tree.Binary], context: Context) -> Tensor:
    operator, operands, values = links[0].operator, _operands(links), []
    unsettled = Fold(Term.__and__, TRUE)
    for operand in operands:
        inner = context.given(unsettled.result())
        value = as_boolean(inner.value(operand), operand, inner)
        values.append(value)
        if not value.axes and operator != "xor":
            unsettled.add(value.term if operator == "and" else ~value.term)
    axes, aligned = align(values, operands, context)
    return Tensor(axes, folded(_LOGIC[operator], aligned), BOOL)


def _comparison(expr: tree.Binary, context: Context) -> Tensor:
    operands = [expr.left, expr.right]
    if isinstance(expr.right, tree.Literal) or is_label(expr.right, context):
        refuse_numbered_name(expr.left, context)
    # The side that is not a label says which domain the other is looked up in.
    lead = int(is_label(expr.left, context) or isinstance(expr.left, tree.Literal))
    first = context.value(operands[lead])
    second = context.value(operands[1 - lead], Want(first.domain))
    if first.domain and first.domain.has_text and second.domain and second.domain.is_open:
        # Only an open domain can look up the labels of another.
        first, second, lead = second, first, 1 - lead
    domain = first.domain
    if domain and second.domain and (domain.has_text or second.domain.has_text or domain.same_as(second.domain)):
        is_numeric = not domain.has_text and not domain.is_open and expr.operator not in ("==", "!=")
        domain = None if is_numeric else domain
    elif not (domain and domain.is_open and second.domain and second.domain.is_open):
        domain = None
    if domain and expr.operator not in ("==", "!="):
        _require_numeric_order(domain, operands[1 - lead])
        # A label outside the domain has no place in its order.
        second = Tensor(second.axes, as_member(second, domain, operands[1 - lead], context).term)
    elif domain:
        second = Tensor(second.axes, unchecked_position(second, domain, operands[1 - lead], context))
    else:
        first, second = as_number(first, operands[lead], context), as_number(second, operands[1 - lead], context)
    axes, (left, right) = align([second, first] if lead else [first, second], operands, context)
    return Tensor(axes, _COMPARISONS[expr.operator](left, right), BOOL)


def _require_numeric_order(domain: Domain, bound: tree.Expr) -> None:
    """`x < 2` reads as a test of numbers, so labels that only spell numbers must be in the same order."""
    for part in leaves(bound):
        sign, literal = (-1, part.operand) if isinstance(part, tree.Unary) else (1, part)
        if not isinstance(literal, tree.Literal) or isinstance(literal.value, str | bool):
            continue
        if domain.has_text and sign * literal.value not in (members := domain.members or ()):
            with suppress(ValueError):
                if all(float(low) < float(high) for low, high in pairwise(members)):
                    continue
            message = f"the labels of {show_domain(domain)} are not numbers in rising order"
            raise ModelError(message, part.span, f'to compare by their order, write "{sign * literal.value}"')


def _array(expr: tree.ArrayLiteral, context: Context, want: Want) -> Tensor:
    plain = [item.value for item in expr.items if isinstance(item, tree.Literal) and type(item.value) in (int, float)]
    if len(plain) == len(expr.items) and not want.domain:
        return table(np.array(plain))
    arms = [Arm(TRUE, item, context) for item in expr.items]
    values = [value for _, value in in_one_domain(arms, Want(want.domain))]
    for value, item in zip(values, expr.items):
        if bool(value.axes) != bool(values[0].axes):
            raise ModelError("an array's entries must be all scalars or all arrays", item.span)
    limit_axes(len(context.axes) + len(values[0].axes) + 1, expr)
    rows = [numbers for value in values if (numbers := constant_of(value)) is not None]
    if len(rows) == len(expr.items) and len({row.shape for row in rows}) == 1:
        return table(np.stack(rows), values[0].domain)
    inner, aligned = align(values, expr.items, context)
    axis = literal_axis(len(expr.items))
    options = [aligned[at % len(aligned)] for at in range(len(expr.items))]  # A sketch may have left some out.
    return Tensor((axis, *inner), pick_among(axis.over, options), values[0].domain)
