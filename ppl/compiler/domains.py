"""Expressions that stand for domains."""

from collections.abc import Iterable

from ppl.compiler.context import Context, Want, quote, verbatim
from ppl.compiler.values import as_member, one_number, single
from ppl.errors import ModelError, counted
from ppl.ir import terms, tree
from ppl.ir.arrays import BOOL, Domain
from ppl.ir.formulas import is_whole, maximum
from ppl.ir.labels import Label
from ppl.ir.terms import ZERO, Term, cast

_LARGEST_END = 2**31


def domain_of(expr: tree.Expr, context: Context, may_be_random: bool = False) -> Domain:
    name = tree.head(expr)
    if isinstance(expr, tree.Members):
        return _listed(expr)
    if isinstance(expr, tree.Range):
        first, last = (_integer(end, context, may_be_random) for end in (expr.first, expr.last))
        return Domain(maximum(last - first + 1, 0), first, spelling=expr.span.text)
    if name is None or context.knows(name.name):
        size = _integer(expr, context, may_be_random)
        message = f"{verbatim(quote(expr))} is a size and must be zero or more, but it is {{}}"
        context.check(size >= 0, message, expr.span, size)
        return Domain(size, ZERO, spelling=expr.span.text)
    if isinstance(expr, tree.Subscript):
        return _ragged(name, expr, context)
    return BOOL if name.name == "bool" else context.symbols.named_domain(name, None)


def bind_all(binders: Iterable[tree.Binder], context: Context) -> Context:
    for binder in binders:
        context = context.bind(binder.index, domain_of(binder.domain, context))
    return context


def label_of(expr: tree.Name | tree.Literal) -> Label:
    if isinstance(expr, tree.Name):
        return expr.name
    if isinstance(expr.value, float):
        raise ModelError(f"a label is a name, an integer or quoted text, not {quote(expr)}", expr.span, "quote it")
    return expr.value


def _listed(expr: tree.Members) -> Domain:
    labels: dict[Label, None] = {}
    for written in expr.labels:
        if label_of(written) in labels:
            raise ModelError(f"{quote(written)} is listed twice", written.span, "remove one")
        labels[label_of(written)] = None
    return Domain.of(list(labels))


def _integer(expr: tree.Expr, context: Context, may_be_random: bool) -> Term:
    value = one_number(expr, context)
    if value.is_random and not may_be_random:
        raise _random_domain(expr)
    message = "a domain needs a whole number here, not {}"
    context.check(is_whole(value), message, expr.span, value, help="round it with `floor` or `ceil`")
    if value.op == "const" and abs(value.value) > _LARGEST_END:
        raise ModelError(
            f"{quote(expr)} is too large for a domain", expr.span, "for unbounded values, use the type `int`"
        )
    return cast(value, "int")


def _random_domain(expr: tree.Expr) -> ModelError:
    cure = "range over the largest case, and test each index with `if`"
    return ModelError(f"a domain cannot depend on the random {quote(expr)}", expr.span, cure)


def _ragged(name: tree.Name, expr: tree.Subscript, context: Context) -> Domain:
    """One row of a domain such as `tokens[d]`. Its first use says which axes it has rows for."""
    axes = [context.indices.get(at.name) if isinstance(at, tree.Name) else None for at in expr.indices]
    whole = context.symbols.named_domain(name, tuple(axis for axis in axes if axis) if all(axes) else ())
    rows = whole.size.value.axes
    if len(rows) != len(expr.indices):
        raise ModelError(f"the domain `{name.name}` takes {counted(len(rows), 'subscript')} elsewhere", expr.span)
    positions: dict[Term, Term] = {}
    for row, at in zip(rows, expr.indices):
        domain = row.domain.substitute(positions)
        value = single(context.value(at, Want(domain, steps=True)), at)
        positions[row.over] = as_member(value, domain, at, context).term
    size = terms.substitute(whole.size, positions)
    if size.is_random:
        raise _random_domain(expr)
    return Domain(size, ZERO, name=whole.name)
