"""Expressions that stand for distributions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ppl.compiler.branches import Arm, choice_of, each_arm, nest
from ppl.compiler.constraints import as_simplex, assume, constrain
from ppl.compiler.context import Context, Pending, Want, quote, verbatim
from ppl.compiler.domains import domain_of
from ppl.compiler.matrices import matrix_function
from ppl.compiler.program import Tensor
from ppl.compiler.values import (
    along,
    as_boolean,
    as_number,
    one_number,
    refreshed,
    require_numbers,
    scalar,
    show_domain,
)
from ppl.distributions.catalogue import FAMILIES, NAMES
from ppl.distributions.discrete import DISCRETE_UNIFORM, VARYING_UNIFORM
from ppl.distributions.family import MATRICES, SIMPLEX, Family, Form, Parameter
from ppl.distributions.laws import Argument, Basic, Branch, Law, numeric
from ppl.distributions.limited import Censored, truncate
from ppl.errors import ModelError, counted, did_you_mean
from ppl.ir import tree
from ppl.ir.arrays import BOOL, Axis, Domain
from ppl.ir.formulas import Matrix, Vector
from ppl.ir.terms import FALSE, ONE, TRUE, ZERO, Term, cast, const, every

_ELSEWHERE = {"Gaussian": "Normal", "N": "Normal", "MultivariateNormal": "MvNormal", "InvGamma": "InverseGamma"}
_ELSEWHERE |= {"dnorm": "Normal", "dbern": "Bernoulli", "dcat": "Categorical", "dpois": "Poisson", "T": "StudentT"}


@dataclass
class Target:
    """What a distribution is for. If it has no axes of its own, the arguments may give it some."""

    name: str
    axes: tuple[Axis, ...]
    domain: Domain | None
    # Whether `domain` is a declared type, which the distribution's own domain must equal.
    is_declared: bool = True

    def fit(self, value: Tensor, rank: int, fills: int, expr: tree.Expr, context: Context) -> Tensor:
        """`value` with all but its last `rank` axes matched to the trailing ones that the family does not fill."""
        extra = len(value.axes) - rank
        if extra <= 0:
            return value
        if not self.axes:
            self.axes = refreshed(replace(value, axes=value.axes[: extra + min(fills, rank)], term=ZERO)).axes
        free = self.axes[: max(0, len(self.axes) - fills)]
        if extra > len(free):
            message = f"{quote(expr)} has {counted(len(value.axes), 'axis', 'axes')}, too many for {self.name}"
            raise ModelError(message, expr.span, "pick an element with a subscript")
        term = along(value, free[-extra:], expr, context.over(free[:-extra]), self.name)
        for axis in free[-extra:]:
            value = value.pick(axis.over)
        return replace(value, term=term)


def law_of(expr: tree.Expr, context: Context, target: Target) -> Law:
    if isinstance(expr, tree.Match):
        expr = _one_family(expr)
    if isinstance(expr, tree.Conditional | tree.Match):
        return _chosen_law(expr, context, target)
    name = expr.function if isinstance(expr, tree.Call) else expr
    if not isinstance(expr, tree.Call) or not isinstance(name, tree.Name):
        cure = "for a value that is not random, write `let x = ...`"
        if isinstance(name, tree.Name) and name.name in NAMES:
            cure = f"give its arguments: `{name.name}(...)`"
        raise ModelError(f"{quote(expr)} is not a distribution", expr.span, cure)
    if name.name in ("Truncated", "Censored"):
        return _limited(expr, context, target)
    if name.name == "Table":
        cure = "make whatever it depends on a parent: `node x ~ Table(a, b)`"
        raise ModelError("`Table(...)` must be a node's whole distribution", expr.span, cure)
    if name.name not in FAMILIES:
        close = did_you_mean(_ELSEWHERE.get(name.name, name.name), NAMES, "for a value, write `let x = ...`")
        raise ModelError(f"unknown distribution `{name.name}`", name.span, close)
    return _basic(FAMILIES[name.name], expr, context, target)


def _one_family(expr: tree.Match) -> tree.Expr:
    """Rows that differ only in a literal argument are one distribution over a table, however many they are."""
    calls = [row.result for row in expr.rows if isinstance(row.result, tree.Call)]
    if len(calls) < len(expr.rows) or any(len(call.arguments) != 1 or call.keywords for call in calls):
        return expr
    names = {call.function.name for call in calls}
    is_literal = all(isinstance(call.arguments[0], tree.ArrayLiteral) for call in calls)
    if names != {"Bernoulli"} and not (names == {"Categorical"} and is_literal):
        return expr
    rows = tuple(tree.Row(row.patterns, call.arguments[0], span=row.span) for row, call in zip(expr.rows, calls))
    return tree.Call(calls[0].function, (tree.Match(expr.subjects, rows, span=expr.span),), (), span=expr.span)


def _chosen_law(expr: tree.Conditional | tree.Match, context: Context, target: Target) -> Law:
    arms, laws = zip(*each_arm(choice_of(expr, context).arms, lambda arm: law_of(arm.result, arm.context, target)))
    first = next((law for law in laws if law.domain and not law.domain.is_literal), laws[0])
    laws = tuple(_by_position(law, first.domain, arm, target) for arm, law in zip(arms, laws))
    proper = [law for law in laws if law.is_proper]
    for arm, law in zip(arms, laws):
        is_labelled = any(other.domain and other.domain.has_text for other in (law, first))
        if law.is_proper and _kind_of_value(law) != _kind_of_value(proper[0]):
            message = f"{quote(arm.result)} gives another kind of value than the other branches"
            cure = "branches must be all discrete or all continuous, and all scalars or all vectors"
            if (law.is_discrete, law.is_vector) == (proper[0].is_discrete, proper[0].is_vector):
                cure = "simplexes, covariances and correlations each go only with their own kind"
            raise ModelError(message, arm.result.span, cure)
        if is_labelled and law.is_proper and not (law.domain and first.domain and _fits(law.domain, first.domain)):
            cure = "use one domain for every branch"
            raise ModelError(f"{quote(arm.result)} has other values than the other branches", arm.result.span, cure)
    if proper and all(law.domain and first.domain and _fits(law.domain, first.domain) for law in proper):
        shared = first.domain or proper[0].domain
        return nest(arms, [_relabelled(law, shared) for law in laws], Branch)
    like = numeric(proper[0]) if proper else None
    numbers = [
        over_numbers(law, arm.result, arm.context) if law.is_proper else _flat_like(law, like)
        for arm, law in zip(arms, laws)
    ]
    return nest(arms, numbers, Branch)


def _kind_of_value(law: Law) -> tuple[bool, int, str | None]:
    """Laws that agree in this have densities with respect to the same measure."""
    return law.is_discrete, law.rank, law.support if law.support in ("simplex", *MATRICES) else None


def over_numbers(law: Law, expr: tree.Expr, context: Context) -> Law:
    if law.domain:
        require_numbers(law.domain, expr, context)
    return numeric(law)


def _by_position(law: Law, domain: Domain | None, arm: Arm, target: Target) -> Law:
    """A branch over a literal takes the domain of the others, even if only the data tells its size."""
    if not law.domain or not law.domain.is_literal or not domain or domain.size.op == "const":
        return law
    return law_of(arm.result, arm.context, Target(target.name, target.axes, domain))


def _fits(domain: Domain, other: Domain) -> bool:
    return domain.same_as(other) or (domain.is_literal and domain.size is other.size)


def _relabelled(law: Law, domain: Domain | None) -> Law:
    if isinstance(law, Branch):
        return replace(law, then=_relabelled(law.then, domain), otherwise=_relabelled(law.otherwise, domain))
    if isinstance(law, Basic) and domain and not law.is_proper:
        family = replace(law.family, support="category", ends=lambda: (0, domain.size - 1))
        return replace(law, family=family, values=domain)
    return replace(law, values=domain) if isinstance(law, Basic) else law


def _flat_like(flat: Law, other: Law | None) -> Law:
    """`Flat()` beside a distribution of counts or of vectors is over the same kind of value."""
    if other is None or not isinstance(flat, Basic) or not (other.is_discrete or other.is_vector):
        return flat
    return replace(flat, family=replace(flat.family, support=other.support, is_vector=other.is_vector))


def _match_arguments(expr: tree.Call, parameters: Sequence[Parameter]) -> list[tuple[str, Form, tree.Expr]]:
    name, keywords = expr.function.name, {keyword for parameter in parameters for keyword in parameter.forms}
    usage = f"write `{name}({', '.join(parameter.name for parameter in parameters)})`"
    if len(expr.arguments) > len(parameters):
        message = f"`{name}` takes {counted(len(parameters), 'argument')}, not {len(expr.arguments)}"
        raise ModelError(message, expr.span, usage)
    for keyword in expr.keywords:
        if keyword.name not in keywords:
            cure = did_you_mean(keyword.name, keywords, f"its arguments are {', '.join(sorted(keywords))}")
            raise ModelError(f"`{name}` has no argument `{keyword.name}`", keyword.span, cure)
    matched = []
    for at, parameter in enumerate(parameters):
        given = [(parameter.name, argument) for argument in expr.arguments[at : at + 1]]
        given += [(keyword.name, keyword.value) for keyword in expr.keywords if keyword.name in parameter.forms]
        if not given:
            raise ModelError(f"`{name}` needs its argument `{parameter.name}`", expr.span, usage)
        if len(given) > 1:
            raise ModelError(
                f"`{name}` is given both `{given[0][0]}` and `{given[1][0]}`", given[1][1].span, "keep one"
            )
        matched.append((given[0][0], parameter.forms[given[0][0]], given[0][1]))
    return matched


def _basic(family: Family, expr: tree.Call, context: Context, target: Target) -> Law:
    keywords = {keyword.name for keyword in expr.keywords}
    variants = [variant for variant in family.variants if keywords & {parameter.name for parameter in variant[0]}]
    parameters, to_usual = variants[0] if variants else (family.parameters, lambda *arguments: arguments)
    matched = _match_arguments(expr, parameters)
    if family is DISCRETE_UNIFORM:
        return _uniform(matched[0][2], expr, context, target)
    conditions: list[Term] = []
    values = [
        _argument(
            f"the `{keyword}` of `{family.name}`", form, parameter.rank, family, written, context, target, conditions
        )
        for parameter, (keyword, form, written) in zip(parameters, matched)
    ]
    _give_axes(family, values, expr, target)
    inner = context.over(target.axes[: len(target.axes) - family.rank])
    shaped_arguments = [
        _shaped(value, parameter.rank, form, family, written, inner, target)
        for value, parameter, (_, form, written) in zip(values, parameters, matched)
    ]
    arguments = to_usual(*shaped_arguments)
    if family.rank == 2:
        arguments = (*arguments, target.axes[-1].size)
    if family.rule:
        message = f"in `{family.name}`, {verbatim(family.rule[0])}"
        conditions.append(assume(family.rule[1](*arguments), scalar(ZERO), message, expr, inner))
    own = BOOL if family.support == "bool" else None
    if family.support == "category":
        own = (
            values[0].axes[-1].domain if values[0].axes else Domain(values[1].axes[-1].size + 1, ZERO, is_literal=True)
        )
    law = Basic(family, tuple(arguments), every(conditions), own and _own_domain(own, expr, inner, target))
    # Where the domain differs from element to element, as along a ragged axis, the values are plain integers.
    return numeric(law) if law.domain and law.domain.varies else law


def _give_axes(family: Family, values: Sequence[Tensor], expr: tree.Call, target: Target) -> None:
    """A target with no axes takes those of a vector or a matrix from the first argument that has any."""
    if family.rank and not target.axes:
        axes = next((value.axes for value in values if value.axes), ())
        target.axes = refreshed(Tensor(axes[-family.rank :], ZERO)).axes
    if family.rank == 1 and not target.axes:
        cure = "give it an axis, as in `node p[K]`, or give an array as the argument"
        raise ModelError(f"`{family.name}` gives a vector, but {target.name} has no length", expr.span, cure)
    if len(target.axes) < family.rank:
        message = f"`{family.name}` gives a matrix, but {target.name} has {counted(len(target.axes), 'axis', 'axes')}"
        raise ModelError(message, expr.span, "give it two of its own, as in `node S[K, K]`")


def _uniform(over: tree.Expr, expr: tree.Call, context: Context, target: Target) -> Law:
    domain, message = domain_of(over, context, may_be_random=True), "`DiscreteUniform` needs a domain with a member"
    if domain.first is not None and domain.varies:
        valid = assume(domain.size > 0, scalar(ZERO), message, expr, context)
        # Bounds on `first + size - 1` would not see that `first` cancels.
        last = cast(one_number(over.last, context), "int") if isinstance(over, tree.Range) else domain.size - 1
        return Basic(VARYING_UNIFORM, (domain.first, last), valid)
    context.check(domain.size > 0, message, expr.span)
    return Basic(DISCRETE_UNIFORM, (domain.size,), values=_own_domain(domain, expr, context, target))


def _argument(
    what: str,
    form: Form,
    rank: int,
    family: Family,
    expr: tree.Expr,
    context: Context,
    target: Target,
    conditions: list[Term],
) -> Tensor:
    def finish(value: Tensor, branch: tree.Expr, inner: Context) -> Tensor:
        value = as_number(value, branch, inner)
        if len(value.axes) < rank and not (family.is_vector and rank == 1 and form.constraint is not SIMPLEX):
            raise ModelError(f"{what} must be {'a matrix' if rank == 2 else 'an array'}", branch.span)
        if form.constraint is SIMPLEX:
            return target.fit(as_simplex(value, branch, inner), rank, family.rank, branch, inner)
        is_literal = isinstance(branch, tree.ArrayLiteral)
        holds = constrain(value, form.constraint, what, branch, inner) if is_literal else TRUE
        for function in form.convert if rank == 2 else ():
            value = matrix_function(function, value, branch, inner)
        value = target.fit(value, rank, family.rank, branch, inner)
        if not is_literal and rank < 2:
            holds = constrain(value, form.constraint, what, branch, inner.over(target.axes))
        conditions.append(holds if inner.guard is context.guard else ~inner.guard | holds)
        return value

    try:
        return context.value(expr, Want(finish=finish))
    except Pending:
        if rank and not target.domain and not (family.is_vector and target.axes):
            raise
        axes = (Axis.along(target.domain),) if rank and target.domain else target.axes[-1:] * rank
        return Tensor(axes, ONE)


def _shaped(
    value: Tensor, rank: int, form: Form, family: Family, expr: tree.Expr, context: Context, target: Target
) -> Argument:
    """An argument in the form that the family's formulas take."""
    if rank == 0:
        return form.convert(value.term) if form.convert else value.term
    if not family.is_vector:
        vector = Vector(value.axes[0].over, value.axes[0].size, value.term)
    else:
        own = [Axis.along(target.axes[-1].domain) for _ in range(rank)]
        term = along(value, own, expr, context, target.name) if value.axes else value.term
        vector = Vector(own[-1].over, own[-1].size, term)
        if rank == 2:
            return Matrix(own[0].over, vector)
    return form.convert(vector) if form.convert else vector


def _own_domain(domain: Domain, expr: tree.Call, context: Context, target: Target) -> Domain:
    """The domain that a distribution over `domain` takes its values in."""
    declared = target.domain
    if declared is None:
        return domain
    if not target.is_declared:
        is_filled = declared.first is None or declared.size is domain.size
        if not domain.is_literal or not is_filled:
            return domain
    if not domain.same_as(declared):
        is_counted = domain.first is not None and declared.first is not None and not (domain.name and declared.name)
        is_counted |= domain.name is None and domain.first is ZERO and declared.is_open
        if not domain.is_literal and not is_counted and domain.members != (declared.members or ()):
            message = f"{target.name} is declared over {show_domain(declared)}, but {quote(expr)} is over"
            cure = "a finite type must be the distribution's own domain"
            raise ModelError(f"{message} {show_domain(domain)}", expr.span, cure)
        message = f"{verbatim(target.name)} has {{}} values, but {verbatim(quote(expr))} has {{}}"
        context.check(
            declared.size.equals(domain.size), message, expr.span, declared.size, domain.size, rigour="search"
        )
        if not domain.is_literal and domain.first is not None and declared.first is not None:
            message = f"the values of {verbatim(target.name)} start at {{}}, but those of the distribution at {{}}"
            context.check(declared.first.equals(domain.first), message, expr.span, declared.first, domain.first)
    return declared


def _limited(expr: tree.Call, context: Context, target: Target) -> Law:
    name = expr.function.name
    known = ("lower", "upper", "left", "right")[: 4 if name == "Censored" else 2]
    usage = f"write `{name}(distribution, lower = a, upper = b)`"
    if len(expr.arguments) != 1 or not expr.keywords:
        raise ModelError(f"`{name}` takes one distribution, and its bounds by name", expr.span, usage)
    untyped = replace(target, domain=None)
    law, target.axes = law_of(expr.arguments[0], context, untyped), untyped.axes
    if law.is_vector or (law.domain and law.domain.has_text) or (name == "Censored" and not law.is_proper):
        raise ModelError(f"`{name}` needs a distribution of one number", expr.arguments[0].span)
    limits = {"lower": const(-math.inf), "upper": const(math.inf), "left": FALSE, "right": FALSE}
    for at, keyword in enumerate(expr.keywords):
        if keyword.name not in known:
            cure = did_you_mean(keyword.name, known, usage)
            raise ModelError(f"`{name}` has no argument `{keyword.name}`", keyword.span, cure)
        if any(other.name == keyword.name for other in expr.keywords[:at]):
            raise ModelError(f"`{name}` is given `{keyword.name}` twice", keyword.span, "keep one")
        convert = as_number if keyword.name in known[:2] else as_boolean
        value = convert(context.value(keyword.value), keyword.value, context)
        limits[keyword.name] = target.fit(value, 0, 0, keyword.value, context).term
    lower, upper = limits["lower"], limits["upper"]
    if len({"lower", "upper"} & {keyword.name for keyword in expr.keywords}) == 2:
        in_order = lower <= upper if law.is_discrete else lower < upper
        assume(in_order, scalar(ZERO), "`lower` must be below `upper`", expr, context.over(target.axes))
    law = over_numbers(law, expr.arguments[0], context)
    return truncate(law, lower, upper) if name == "Truncated" else Censored(law, *limits.values())
