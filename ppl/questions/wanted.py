"""A query's targets as one quantity."""

from __future__ import annotations

from math import prod

import numpy as np

from ppl.compiler.program import Tensor
from ppl.compiler.values import pick_among
from ppl.errors import DataError, Intractable, ModelError
from ppl.ir import tree
from ppl.ir.arrays import BOOL, Axis, Domain
from ppl.ir.intervals import Intervals
from ppl.ir.terms import ZERO, Term, cast, const, substitute
from ppl.questions.asking import Question
from ppl.questions.scope import Scope
from ppl.results.arranging import element_names
from ppl.results.posterior import Quantity

MOST_JOINT_CELLS = 1 << 22


def is_event(expr: tree.Expr, scope: Scope) -> bool:
    """A variable on its own asks for its distribution, even if it is a Boolean."""
    return tree.head(expr) is None and scope.quantity(expr).quantity.value.domain is BOOL


def wanted_by(query: tree.Query, question: Question) -> tuple[Quantity, list[Quantity] | None]:
    """The one quantity that answers the query, and the parts of it if it is a joint distribution."""
    question.query = query
    scope, first = question.scope, query.targets[0]
    if all(is_event(target, scope) for target in query.targets):
        for other in query.targets[1:]:
            first = tree.Binary("and", first, other, span=first.span.to(other.span))
        return question.checked(scope.quantity(first, as_event=True)), []
    quantities = [question.checked(scope.quantity(target)) for target in query.targets]
    if len(quantities) == 1:
        return quantities[0], None
    return _together(question, quantities)


def _together(question: Question, quantities: list[Quantity]) -> tuple[Quantity, list[Quantity] | None]:
    """Finite values as one value that numbers their cases; any others as a vector."""
    store, name = question.graph.store, ", ".join(quantity.name for quantity in quantities)
    count = sum(store.count(quantity.value.axes) for quantity in quantities)
    too_large = Intractable(
        f"the joint distribution of {count:,} values has over {MOST_JOINT_CELLS:,} cases",
        help="ask for each alone, or for the probability of an event",
    )
    if not count:
        raise DataError(f"`{name}` has no elements with this data, so there is no joint distribution")
    if count > 1000:
        raise too_large
    parts = [_as_finite(question, part) for quantity in quantities for part in _elements(question, quantity)]
    domains = [part.value.domain for part in parts if part.value.domain]
    if len(domains) < len(parts):
        if any(isinstance(member, str) for domain in domains for member in store.members(domain)):
            raise ModelError(f"`{name}` mixes labels with numbers that have no table", help="ask for each alone")
        terms = [part.value.domain.number(part.value.term) if part.value.domain else part.value.term for part in parts]
        axis = Axis.along(Domain(const(len(parts)), members=tuple(part.name for part in parts), is_literal=True))
        return Quantity(name, Tensor((axis,), pick_among(axis.over, terms))), None
    sizes = [len(store.members(domain)) for domain in domains]
    if prod(sizes) > MOST_JOINT_CELLS:
        raise too_large
    case: Term = ZERO
    for part, size in zip(parts, sizes):
        case = case * size + cast(part.value.term, "int")
    return Quantity(name, Tensor((), case, Domain(const(prod(sizes)), ZERO))), parts


def _elements(question: Question, quantity: Quantity) -> list[Quantity]:
    store, value = question.graph.store, quantity.value
    points = store.instances(value.axes)
    names = element_names(quantity.name, value.axes, store, np.arange(len(points)))
    positions = [{axis.over: const(points.indices[axis.over][at]) for axis in value.axes} for at in range(len(points))]
    return [Quantity(name, Tensor((), substitute(value.term, at), value.domain)) for name, at in zip(names, positions)]


def _as_finite(question: Question, part: Quantity) -> Quantity:
    """An integer with known ends, as a member of that range."""
    store, value = question.graph.store, part.value
    if value.domain or value.term.kind != "int":
        return part
    low, high = (end.item() for end in Intervals(store.bounds, store.origin())(value.term))
    if not high - low < MOST_JOINT_CELLS:
        return part
    return part._replace(value=Tensor((), value.term - int(low), Domain(const(int(high - low) + 1), const(int(low)))))
