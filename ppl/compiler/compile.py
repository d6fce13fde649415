"""A whole model to a program: the table of names, and the order in which they are worked out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ppl.compiler import declarations, evidence
from ppl.compiler.context import Context, Pending, Want
from ppl.compiler.declarations import Heading, NodeType, heading_of, make_variable
from ppl.compiler.domains import bind_all, domain_of
from ppl.compiler.expressions import expression
from ppl.compiler.grids import Grids
from ppl.compiler.laws import Target, law_of
from ppl.compiler.outline import Outline, cycle_error
from ppl.compiler.program import Fragment, Program, Tensor, Variable
from ppl.compiler.values import refreshed
from ppl.distributions.laws import Law
from ppl.errors import ModelError, Span, did_you_mean
from ppl.ir import tree
from ppl.ir.arrays import Array, Axis, Defined, Domain, Fact
from ppl.ir.terms import ZERO, cast, load

_WIDTHS = ("count", "int", "unit", "positive", "real")


class Compiler:
    """Once built it is the scope in which queries and events are compiled.

    `forced` names the `let`s that an intervention may override. The `param`s in `freed` become nodes, with their priors
    if they have any, and with the types given there if they declare none.
    """

    def __init__(
        self,
        statements: tuple[tree.Statement, ...],
        forced: frozenset[str] = frozenset(),
        freed: Mapping[str, str | None] | None = None,
    ) -> None:
        self._outline, self._freed = Outline(statements), freed or {}
        self._forced_names = forced
        self._forced: dict[str, Array] = {}
        self._variables: dict[str, Variable] = {}
        self._domains: dict[str, Domain] = {}
        self._plates: dict[tuple[int, ...], Context] = {}
        self._body = Fragment()
        self._in_place: set[str] = set()
        self._sketching = self._is_complete = False
        self._grids = Grids(statements, self._context(()), self._variables, self._domains)
        may_recur = False
        for group in self._outline.groups:
            if self._outline.is_recursive(group):
                may_recur = True
                self._declare_recursive(group)
            else:
                self._declare(group[0])
        required: dict[str, Span] = {}
        for statement, plates in self._outline.statements:
            if isinstance(statement, tree.FactorStatement):
                if not plates and (factor := self._grids.factor(statement.potential)):
                    self._body.factors.append(factor)
                else:
                    evidence.add_factor(statement.potential, self._context(plates), self._body, self._variables)
            elif isinstance(statement, tree.Observe):
                evidence.add_observe(statement, self._context(plates), self._body, self._variables, required)
            elif isinstance(statement, tree.Declaration) and statement.kind == "param" and statement.law:
                declarations.check_prior(self._variables[statement.name.name], statement.law, self._context(plates))
            elif isinstance(statement, tree.Plate):
                # Even one that declares nothing must make sense.
                self._context(plates + statement.binders)
        self._is_complete = True
        queries = tuple(statement for statement, _ in self._outline.statements if isinstance(statement, tree.Query))
        variables = {name: self._variables[name] for name in self._outline.entries if name in self._variables}
        self.program = Program(
            variables | self._variables, self._domains, self._body, required, queries, self._forced, may_recur
        )

    def top_level(self, fragment: Fragment) -> Context:
        return Context(self, fragment.checks)

    def law_for(self, name: str, expr: tree.Expr, fragment: Fragment) -> Law:
        """A distribution for each element of a node, written as if it were the node's own."""
        variable, plates = self._variables[name], self._context(self._outline.entries[name].plates)
        if not any(isinstance(part, tree.Name) and part.name in plates.indices for part in tree.walk(expr)):
            # With no index in sight, it is written for the whole array at once.
            plates = self._context(())
        own = variable.axes[len(plates.axes) :]
        target = Target(str(variable), own, variable.domain)
        law = law_of(expr, replace(plates, checks=fragment.checks), target)
        if len(target.axes) > len(own):
            raise ModelError(f"this gives an array for each element of {variable}", expr.span, "add the subscripts")
        return law

    # The model's names, as expressions see them.

    def expression(self, expr: tree.Expr, context: Context, want: Want) -> Tensor:
        return expression(expr, context, want)

    def names(self) -> Iterable[str]:
        return self._outline.entries

    def is_variable(self, name: str) -> bool:
        return name in self._outline.entries and self._outline.entries[name].role != "domain"

    def is_domain(self, name: str) -> bool:
        return name in self._domains or (name in self._outline.entries and not self.is_variable(name))

    def declared_domains(self) -> Iterable[Domain]:
        return self._domains.values()

    def variable(self, name: tree.Name) -> Tensor:
        if name.name in self._in_place and name.name not in self._variables:
            heading, context = self._heading(name.name)
            if self._sketching:
                return refreshed(declarations.let_value(heading, replace(context, is_sketch=True)))
            self._declare(name.name)
        if name.name not in self._variables:
            raise Pending
        return refreshed(self._variables[name.name].value)

    def named_domain(self, name: tree.Name, rows: tuple[Axis, ...] | None) -> Domain:
        """An undeclared name is an open domain; a ragged one has a row for each element of `rows`."""
        if rows == () and name.name not in self._domains and name.name in self._outline.ragged:
            self._context(self._outline.ragged[name.name])
        if name.name not in self._domains:
            if self._is_complete:
                raise ModelError(f"unknown domain `{name.name}`", name.span, did_you_mean(name.name, self._domains))
            if rows == ():
                message = f"`{name.name}` is not declared, and its subscripts do not make it a ragged domain"
                cure = f"declare `data {name.name}[...]`, or subscript it with the indices of the plates around it"
                raise ModelError(message, name.span, cure)
            sizes = Array(
                name.name, "int", rows or (), Fact("size", name.name), bounds=(0, float("inf")), span=name.span
            )
            self._domains[name.name] = Domain(
                sizes.element if rows else load(sizes), ZERO if rows else None, name=name.name
            )
        domain = self._domains[name.name]
        if bool(domain.size.indices) != (rows is not None):
            if rows is None:
                cure = f"say which row, as in `{name.name}[d]`"
                raise ModelError(f"the domain `{name.name}` is ragged elsewhere", name.span, cure)
            raise ModelError(f"the domain `{name.name}` is not ragged", name.span, "drop its subscripts")
        return domain

    def _context(self, plates: tuple[tree.Binder, ...]) -> Context:
        key = tuple(map(id, plates))
        if key not in self._plates:
            self._plates[key] = (
                bind_all(plates[-1:], self._context(plates[:-1])) if plates else self.top_level(self._body)
            )
        return self._plates[key]

    def _heading(self, name: str) -> tuple[Heading, Context]:
        statement, plates = self._outline.entries[name]
        assert isinstance(statement, tree.Declaration)
        context = replace(self._context(plates), checks=[])
        return heading_of(statement, context), context

    def _declare(self, name: str) -> None:
        statement, plates = self._outline.entries[name]
        if isinstance(statement, tree.DomainStatement):
            domain = domain_of(statement.domain, self._context(()))
            # Another name for an open domain is that same domain.
            self._domains[name] = domain if domain.is_open else replace(domain, name=name)
            return
        if not plates and (tabled := self._grids.node(statement)):
            self._variables[name] = tabled[0]
            self._body.factors += tabled[1]
            return
        heading, context = self._heading(name)
        if name in self._freed:
            heading = declarations.as_node(heading, self._freed[name], context)
        if heading.statement.kind == "node":
            found = self._node_type(heading, context)
            self._variables[name] = self._node(heading, found)
            self._finish_node(name, found, context)
        elif statement.kind == "let":
            self._variables[name] = declarations.declare_let(heading, self._let_value(heading, context))
        else:
            self._variables[name] = declarations.declare_input(heading, context)
        self._body.checks += context.checks

    def _let_value(self, heading: Heading, context: Context) -> Tensor:
        value = declarations.let_value(heading, context)
        if heading.name not in self._forced_names:
            return value
        self._forced[heading.name] = Array(heading.name, "real", value.axes)
        return declarations.forced_value(value, self._forced[heading.name])

    def _node_type(self, heading: Heading, context: Context) -> NodeType:
        law, row = heading.statement.law, None
        if isinstance(law, tree.Call) and law.function.name == "Table":
            table, row = declarations.table_row(heading, law, context, bool(self._freed))
            self._variables[table.name] = table
        return declarations.node_type(heading, context, row)

    def _node(self, heading: Heading, found: NodeType) -> Variable:
        variable = make_variable(heading, found.own, found.support, found.domain, is_random=True)
        variable.is_ordered = heading.type == "ordered"
        return variable

    def _finish_node(self, name: str, found: NodeType, context: Context) -> None:
        self._variables[name].law = found.law
        self._body.factors += declarations.node_factors(self._variables[name], context)

    def _declare_recursive(self, group: list[str]) -> None:
        """Sketch each member's type from its base case, then compile, widening any type that proves too narrow."""
        entries = self._outline.entries
        kept_lets = self._outline.recursive_lets(group)
        kept = [name for name in group if name in kept_lets or entries[name].role == "node"]
        self._in_place = set(group) - set(kept)
        outside = {other for name in group for other in self._outline.uses[name] if other in self._variables}
        is_random = any(entries[name].role == "node" for name in group)
        is_random |= any(self._variables[name].value.term.is_random for name in outside)
        headings = {name: self._heading(name)[0] for name in kept}
        self._sketch(headings, is_random)
        marks = len(self._body.checks), len(self._body.factors)
        # A type only ever widens, so this ends.
        while not all(self._complete(name, headings, is_random) for name in kept):
            del self._body.checks[marks[0] :], self._body.factors[marks[1] :]
            for name in self._in_place:
                self._variables.pop(name, None)
        for name in group:
            if name not in self._variables:
                self._declare(name)
        self._in_place = set()

    def _sketch(self, headings: dict[str, Heading], is_random: bool) -> None:
        self._sketching = True
        left = list(headings)
        while left:
            for name in left:
                try:
                    context = replace(self._heading(name)[1], is_sketch=True)
                    self._assume(headings, name, self._type_of(headings[name], context)[0], is_random)
                except Pending:
                    continue
            if not any(name in self._variables for name in left):
                heading = headings[left[0]]
                if not heading.plates and not heading.own:
                    raise cycle_error([*left, left[0]], heading.statement.name)
                narrowest = "int" if heading.statement.kind == "let" else "real"
                guess = NodeType(heading.own, heading.type or narrowest, heading.domain, None)
                self._assume(headings, left[0], guess, is_random)
            left = [name for name in left if name not in self._variables]
        self._sketching = False

    def _type_of(self, heading: Heading, context: Context) -> tuple[NodeType, Tensor | None]:
        if heading.statement.kind == "node":
            return self._node_type(heading, context), None
        value = self._let_value(heading, context)
        return NodeType(value.axes[len(heading.plates) :], declarations.support_of(value), value.domain, None), value

    def _assume(self, headings: dict[str, Heading], name: str, found: NodeType, is_random: bool) -> None:
        headings[name] = heading = headings[name]._replace(own=found.own)
        if heading.statement.kind == "node":
            self._variables[name] = self._node(heading, found)
        else:
            self._variables[name] = make_variable(heading, found.own, found.support, found.domain, is_random=is_random)

    def _complete(self, name: str, headings: dict[str, Heading], is_random: bool) -> bool:
        """Compile a member under the assumed types. If its own is too narrow, widen it and say so."""
        context, assumed = self._heading(name)[1], self._variables[name]
        found, value = self._type_of(headings[name], context)
        if found.domain and assumed.domain:
            is_wide_enough = found.domain.same_as(assumed.domain)
        else:
            ranked = {found.support, assumed.support} <= set(_WIDTHS)
            is_wide_enough = found.support == assumed.support
            is_wide_enough |= ranked and _WIDTHS.index(found.support) < _WIDTHS.index(assumed.support)
        if not is_wide_enough or len(found.own) != len(headings[name].own):
            self._assume(headings, name, found, is_random)
            return False
        if value:
            assumed.stored.source = Defined(cast(value.term, assumed.stored.kind))
        else:
            self._finish_node(name, found, context)
        self._body.checks += context.checks
        return True
