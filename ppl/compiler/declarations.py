"""One `data`, `param`, `node` or `let` statement to a variable."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.compiler.branches import is_label
from ppl.compiler.constraints import as_simplex, constrain
from ppl.compiler.context import Context, Want, limit_axes, quote, verbatim
from ppl.compiler.domains import domain_of
from ppl.compiler.laws import Target, law_of, over_numbers
from ppl.compiler.matrices import as_matrix, factored, require_square
from ppl.compiler.program import STAND_IN, Factor, Tensor, Variable
from ppl.compiler.values import along, as_member, as_number, constant_of, refreshed, show_domain
from ppl.compiler.written import node_table
from ppl.distributions.catalogue import FAMILIES
from ppl.distributions.family import COUNT, MATRICES, POSITIVE, PROBABILITY, Constraint, Support
from ppl.distributions.laws import Basic, Law
from ppl.distributions.limited import truncate
from ppl.distributions.matrix import Factored
from ppl.errors import ModelError, counted, nearest
from ppl.ir import tree
from ppl.ir.arrays import BOOL, UNBOUNDED, Array, Axis, Bounds, Defined, Domain, Given
from ppl.ir.formulas import Vector, is_whole, require
from ppl.ir.intervals import typed_bounds
from ppl.ir.terms import ZERO, Kind, Term, cast, choose, const, substitute


class NamedType(NamedTuple):
    kind: Kind
    bounds: Bounds = UNBOUNDED
    constraint: Constraint | None = None
    # How many trailing axes it spans.
    rank: int = 0


TYPES = {
    "real": NamedType("real"),
    "positive": NamedType("real", (0, math.inf), POSITIVE),
    "unit": NamedType("real", (0, 1), PROBABILITY),
    "int": NamedType("int", constraint=Constraint("a whole number", is_whole)),
    "count": NamedType("int", (0, math.inf), COUNT),
    "simplex": NamedType("real", (0, 1), rank=1),
    "ordered": NamedType("real", rank=1),
    "covariance": NamedType("real", rank=2),
}
# Only a distribution makes a node a correlation matrix.
SUPPORTS = TYPES | {"correlation": NamedType("real", (-1, 1), rank=2)}
_FLAT_OVER: dict[str | None, Support] = {
    "int": "int",
    "count": "count",
    "simplex": "simplex",
    "covariance": "covariance",
}
_ELSEWHERE = {"float": "real", "double": "real", "integer": "int", "boolean": "bool", "probability": "unit"}


class Heading(NamedTuple):
    """What stands left of `=` or `~`."""

    statement: tree.Declaration
    plates: tuple[Axis, ...]
    own: tuple[Axis, ...]
    type: str | None
    domain: Domain | None

    @property
    def name(self) -> str:
        return self.statement.name.name


def heading_of(statement: tree.Declaration, context: Context) -> Heading:
    name, plates = statement.name.name, list(context.indices)
    written = [subscript.name if isinstance(subscript, tree.Name) else None for subscript in statement.subscripts]
    if written[: len(plates)] != plates:
        cure = f"write `{name}[{', '.join(plates)}]`, or move it out of the plate"
        raise ModelError(f"`{name}` is in a plate, so its subscripts start with its indices", statement.name.span, cure)
    own = tuple(Axis.along(domain_of(subscript, context)) for subscript in statement.subscripts[len(plates) :])
    annotation = statement.type
    if annotation is None:
        return Heading(statement, context.axes, own, None, None)
    if isinstance(annotation, tree.Name) and annotation.name in TYPES:
        return Heading(statement, context.axes, own, annotation.name, None)
    if isinstance(annotation, tree.Name) and annotation.name != "bool":
        word, symbols = annotation.name, context.symbols
        is_declared = symbols.is_variable(word) or symbols.is_domain(word)
        if not is_declared and (close := _ELSEWHERE.get(word) or nearest(word, [*TYPES, "bool"], cutoff=0.85)):
            raise ModelError(f"unknown type `{annotation.name}`", annotation.span, f"did you mean `{close}`?")
    domain = domain_of(annotation, context)
    if domain.varies:
        cure = "use one domain for all elements, or the type `int`"
        raise ModelError(f"the type of `{name}` differs from element to element", annotation.span, cure)
    return Heading(statement, context.axes, own, None, domain)


def make_variable(
    heading: Heading, own: tuple[Axis, ...], support: str, domain: Domain | None, **array: Any
) -> Variable:
    """A variable that is held in an array."""
    statement, axes = heading.statement, (*heading.plates, *own)
    limit_axes(len(axes), statement)
    rank = TYPES[heading.type].rank if heading.type else 0
    if len(own) < rank:
        message = f"`{heading.type}` spans {counted(rank, 'axis', 'axes')} that `{heading.name}` does not have"
        example = f"{heading.name}[{', '.join('K' * rank)}]"
        raise ModelError(message, statement.span, f"add {'it' if rank == 1 else 'them'}, as in `{example}`")
    kind, bounds = SUPPORTS[support][:2] if support in SUPPORTS else ("int", UNBOUNDED)
    if domain:
        kind, support = "bool" if domain is BOOL else "int", "category"
        bounds = (0, domain.size.value - 1 if domain.size.op == "const" else math.inf)
    held = Array(heading.name, kind, axes, domain=domain, span=statement.name.span, **{"bounds": bounds, **array})
    value = Tensor(axes, held.element, domain, support == "simplex")
    return Variable(heading.name, statement.kind, value, statement.name.span, held, support)


def _typed_value(heading: Heading, expr: tree.Expr, context: Context) -> tuple[tuple[Axis, ...], Tensor]:
    """The variable's own axes, and `expr` along them."""

    def finish(value: Tensor, branch: tree.Expr, inner: Context) -> Tensor:
        if heading.domain:
            return as_member(value, heading.domain, branch, inner, f"the type of `{heading.name}`, ")
        if heading.type is None:
            return value
        value, named = as_number(value, branch, inner), TYPES[heading.type]
        if named.constraint:
            constrain(value, named.constraint, f"`{heading.name}`", branch, inner)
        if heading.type == "simplex" and (value.axes or not heading.own):
            return as_simplex(value, branch, inner)
        return replace(value, term=cast(value.term, named.kind))

    value = context.value(expr, Want(heading.domain, finish))
    if not heading.own or not value.axes:
        return heading.own or value.axes, value
    if len(value.axes) > len(heading.own):
        message = f"{quote(expr)} has {counted(len(value.axes), 'axis', 'axes')}, but `{heading.name}` has"
        raise ModelError(f"{message} {len(heading.own)}", expr.span, "declare each of its axes, or none")
    split = len(heading.own) - len(value.axes)
    term = along(value, heading.own[split:], expr, context.over(heading.own[:split]), f"`{heading.name}`")
    return heading.own, replace(value, term=term)


def raw_literal(expr: tree.Expr, context: Context) -> Any:
    """`expr` as the lists, numbers and labels that data would give, or None if it is no literal."""
    if isinstance(expr, tree.ArrayLiteral):
        items = [raw_literal(item, context) for item in expr.items]
        return None if any(item is None for item in items) else items
    if isinstance(expr, tree.Literal):
        return expr.value
    if isinstance(expr, tree.Name):
        return expr.name if is_label(expr, context) else None
    if any(isinstance(part, tree.Name) for part in tree.walk(expr)):
        return None
    term = context.value(expr).term
    return term.value if term.op == "const" else None


def declare_input(heading: Heading, context: Context) -> Variable:
    statement = heading.statement
    own, default, literal, domain = heading.own, None, None, heading.domain
    if statement.value is not None:
        literal = raw_literal(statement.value, context)
        rank, row = 0, literal
        while isinstance(row, list):
            rank, row = rank + 1, row[0]
        # A whole literal is read as data is, so it may be ragged or give an open domain its members.
        is_whole_array = literal is not None and rank >= len(heading.plates) + len(own) and bool(rank or not own)
        is_whole_array &= not heading.plates or rank == len(heading.plates) + len(own)
        scratch = replace(context, checks=[])
        if not is_whole_array:
            own, value = _typed_value(heading, statement.value, context)
            literal, default, domain = None, value.term, value.domain if heading.type is None else None
        elif not any(axis.is_ragged for axis in (*heading.plates, *own)):
            whole = heading._replace(plates=(), own=(*heading.plates, *own))
            axes, value = _typed_value(whole, statement.value, scratch)
            own, domain = axes[len(heading.plates) :], domain or (value.domain if heading.type is None else None)
        if default is not None and default.is_random:
            cure = "use `let` for a value that depends on a node"
            raise ModelError(f"the default of `{heading.name}` is random", statement.value.span, cure)
    variable = make_variable(heading, own, heading.type or "real", domain, source=Given(default))
    variable.default, variable.is_ordered = literal, heading.type == "ordered"
    return variable


def as_node(heading: Heading, implied_type: str | None, context: Context) -> Heading:
    """That of a `param`, with the axes that its starting value gives it."""
    own, statement = declare_input(heading, replace(context, checks=[])).axes[len(heading.plates) :], heading.statement
    node = tree.Declaration("node", *statement.fields()[1:4], None, statement.law, span=statement.span)
    return heading._replace(statement=node, own=own, type=heading.type or (None if statement.law else implied_type))


def check_prior(variable: Variable, prior: tree.Expr, context: Context) -> None:
    """Inference uses a param as it stands, but a mistake in its prior is still reported."""
    law_of(prior, replace(context, checks=[]), Target(str(variable), variable.axes[len(context.axes) :], None))


def let_value(heading: Heading, context: Context) -> Tensor:
    assert heading.statement.value is not None
    if heading.type in ("ordered", "covariance"):
        message = f"a `let` cannot be declared `{heading.type}`"
        raise ModelError(message, heading.statement.name.span, "leave the type out; to constrain it, use a `factor`")
    own, value = _typed_value(heading, heading.statement.value, context)
    return replace(value, axes=(*heading.plates, *own))


def support_of(value: Tensor) -> str:
    return "category" if value.domain else "real" if value.term.kind == "real" else "int"


def declare_let(heading: Heading, value: Tensor) -> Variable:
    """One that depends on a node is worked out where it is used; any other is worked out once."""
    limit_axes(len(value.axes), heading.statement)
    support = support_of(value)
    if value.term.is_random or constant_of(value) is not None:
        return Variable(heading.name, "let", value, heading.statement.name.span, support=support)
    own, details = (
        value.axes[len(heading.plates) :],
        {"source": Defined(value.term), "bounds": typed_bounds(value.term)},
    )
    variable = make_variable(heading, own, support, value.domain, **details)
    variable.value = replace(variable.value, is_simplex=value.is_simplex)
    return variable


class NodeType(NamedTuple):
    own: tuple[Axis, ...]
    support: str
    domain: Domain | None
    law: Law | None


def node_type(heading: Heading, context: Context, table: Tensor | None = None) -> NodeType:
    """`table` is the row of probabilities, for a node whose distribution is `Table(...)`."""
    expr, named = heading.statement.law, heading.type
    if table:
        weights = Vector(table.axes[0].over, table.axes[0].size, table.term)
        law: Law = Basic(FAMILIES["Categorical"], (weights,), values=table.axes[0].domain)
        return NodeType(heading.own, "category", law.domain, law)
    if expr is None and named == "covariance":
        # Flat, but only over the matrices that are symmetric and positive definite.
        expr = tree.Call(tree.Name("Flat", span=heading.statement.span), (), (), span=heading.statement.span)
    if expr is None:
        support = "real" if named in (None, "ordered") else named or "real"
        return NodeType(heading.own, support, heading.domain, None)
    target = Target(f"`{heading.name}`", heading.own, heading.domain)
    law = law_of(expr, context, target)
    if heading.domain:
        return NodeType(
            target.axes, "category", heading.domain, _over_domain(law, heading, expr, context.over(target.axes))
        )
    if not law.is_proper and named in _FLAT_OVER and isinstance(law, Basic):
        law = replace(law, family=replace(law.family, support=_FLAT_OVER[named], is_vector=TYPES[named or ""].rank > 0))
    if named:
        law = _with_type(law, named, heading, expr, context)
    if law.domain:
        return NodeType(target.axes, "category", law.domain, law)
    if law.support in MATRICES:
        return NodeType(target.axes, law.support, None, law)
    low, high = typed_bounds(law.ends()[0])[0], typed_bounds(law.ends()[1])[1]
    support = "real" if low < 0 else "positive" if high > 1 else "unit"
    if law.is_discrete or law.support == "simplex":
        support = "simplex" if law.support == "simplex" else "int" if low < 0 else "count"
    return NodeType(target.axes, support, None, law)


def _over_domain(law: Law, heading: Heading, expr: tree.Expr, context: Context) -> Law | None:
    domain = heading.domain
    assert domain is not None
    if law.domain or (isinstance(law, Basic) and not law.is_proper):
        return law if law.domain else None
    low, high = law.ends()
    message = f"`{heading.name}` is declared over {show_domain(domain)}, which is not the domain of {quote(expr)}"
    cure = "a finite type never truncates; write `Truncated(...)`, or leave the type out"
    if not law.is_discrete or domain.first is None or typed_bounds(high)[0] == math.inf:
        raise ModelError(message, expr.span, cure)
    is_same = low.equals(domain.first) & high.equals(domain.first + domain.size - 1)
    context.check(is_same, verbatim(message), expr.span, help=cure)
    return law


def _with_type(law: Law, named: str, heading: Heading, expr: tree.Expr, context: Context) -> Law:
    wants_integers = TYPES[named].kind == "int"
    suits = law.is_discrete == wants_integers and (named == "simplex") == (law.support == "simplex")
    suits &= not (law.domain and law.domain.has_text)
    suits &= not (law.is_vector and named in ("positive", "unit"))
    suits &= (named == "covariance") == (law.rank == 2)
    if not suits and (law.is_proper or wants_integers or named == "covariance" or law.rank == 2):
        message = f"`{heading.name}` is declared `{named}`, but {quote(expr)} gives another kind of value"
        raise ModelError(message, expr.span, "leave the type out, or bound it with `Truncated(...)`")
    law = over_numbers(law, expr, context)
    if named in ("positive", "unit", "count") and not law.is_vector:
        return truncate(law, *map(const, TYPES[named].bounds))
    return law


def node_factors(variable: Variable, context: Context) -> list[Factor]:
    """A node's own density, and its constraint if it is `ordered`."""
    law, array, factors = variable.law, variable.stored, []
    # The node's value already runs over its plates.
    name, whole = tree.Name(variable.name, span=variable.span), replace(context, axes=())
    if variable.rank == 2:
        require_square(variable.value, name, whole)
    if law:
        axes = variable.axes[: len(variable.axes) - law.rank]

        def value_in(holder: Array) -> Any:
            if law.rank == 2 and holder is array:
                return factored(variable.value, name, replace(whole, checks=[]))
            if law.rank == 2:
                return Factored(*[as_matrix(Tensor(holder.axes, holder.element))] * 2)
            if law.is_vector:
                return Vector(holder.axes[-1].over, holder.axes[-1].size, holder.element)
            return variable.domain.number(holder.element) if variable.domain and not law.domain else holder.element

        x, parents = value_in(array), law.log_density(value_in(replace(array, name=STAND_IN)))
        assumes = tuple(check for check in context.checks if check.rigour == "soft" and check.holds.is_random)
        density, table = cast(law.log_density(x), "real"), None if assumes else node_table(variable)
        factors.append(Factor(axes, density, variable.span, variable, assumes, parents, table=table))
        shown = () if law.is_vector else (variable.value,)
        piece = "matrix" if law.rank == 2 else "row"
        message = (
            "{} is not a value that its distribution can give"
            if shown
            else f"its distribution cannot give this {piece}"
        )
        inner = replace(context, axes=axes)
        inner.check(law.is_observable(x), message, variable.span, *shown, rigour="soft", observed=array)
    if variable.is_ordered:
        last = variable.axes[-1]
        pairs = Axis.along(Domain(last.size - 1, ZERO))
        below, above = (substitute(array.element, {last.over: pairs.over + step}) for step in (0, 1))
        factors.append(Factor((*variable.axes[:-1], pairs), require(below < above), variable.span, name=variable.name))
    return factors


def table_row(heading: Heading, call: tree.Call, context: Context, is_free: bool) -> tuple[Variable, Tensor]:
    """The `param` that `Table(...)` stands for, as a node if it `is_free`, and the row of it that the parents pick."""
    parents = [context.value(parent) for parent in call.arguments]
    for parent, written in zip(parents, call.arguments):
        if parent.axes or parent.domain is None:
            cure = "a table's parents are single Booleans or members of domains"
            raise ModelError(
                f"{quote(written)} is not one finite value, so it cannot index a table", written.span, cure
            )
    if call.keywords:
        raise ModelError("`Table` takes no named arguments", call.keywords[0].span, "write `Table(parent, ...)`")
    if heading.type:
        message = f"`{heading.name}` is declared `{heading.type}`, but a table is over a finite domain"
        raise ModelError(message, call.span, "give it a domain as its type, or leave the type out")
    own = heading.domain or context.symbols.named_domain(tree.Name(f"{heading.name} values", span=call.span), None)
    axes = tuple(Axis.along(domain) for domain in [*(parent.domain for parent in parents), own] if domain)
    name = tree.Name(f"{heading.name} table", span=call.span)
    statement = tree.Declaration("node" if is_free else "param", name, (), None, None, None, span=call.span)
    held: dict[str, Any] = {"is_random": True} if is_free else {"source": Given()}
    table = make_variable(Heading(statement, (), axes, "simplex", None), axes, "simplex", None, **held)
    row = refreshed(table.value)
    for parent in parents:
        row = row.pick(cast(parent.term, "int"))
    return table, row


def forced_value(value: Tensor, forced: Array) -> Tensor:
    """A `let` that takes its value from `forced` wherever that has one."""
    given: Term = forced.element
    return replace(value, term=choose(given.equals(given), cast(given, value.term.kind), value.term), is_simplex=False)
