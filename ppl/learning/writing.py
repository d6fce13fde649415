"""A model's statements with fitted numbers in place of its starting values."""

from __future__ import annotations

from typing import Any

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.store import Store
from ppl.errors import Span
from ppl.ir import tree
from ppl.ir.arrays import Domain
from ppl.learning.protocol import Values
from ppl.results.arranging import arrange


def with_values(statements: tuple[tree.Statement, ...], values: Values, store: Store) -> tuple[tree.Statement, ...]:
    """The open domains and the sizes that the numbers are laid out along are kept, so that they keep their places."""
    variables, tables = store.program.variables, list[tree.Statement]()
    values = {**_sizes([variables[name] for name in values], store), **values}

    def rewritten(statement: tree.Statement) -> tree.Statement:
        if isinstance(statement, tree.Plate):
            return tree.Plate(statement.binders, tuple(map(rewritten, statement.body)), span=statement.span)
        if not isinstance(statement, tree.Declaration):
            return statement
        kind, name, subscripts, annotation, value, law = statement.fields()
        if name.name in values:
            value = literal_of(arrange(values[name.name], variables[name.name].axes, store), statement.span)
        elif isinstance(law, tree.Call) and law.function.name == "Table" and (key := f"{name.name} table") in values:
            table, span = tree.Name(key, span=law.span), law.span
            axes = tuple(_written(axis.domain, store, span) for axis in variables[key].axes)
            numbers = literal_of(arrange(values[key], variables[key].axes, store), span)
            tables.append(
                tree.Declaration("param", table, axes, tree.Name("simplex", span=span), numbers, None, span=span)
            )
            row = tree.Subscript(table, law.arguments, span=span) if law.arguments else table
            law = tree.Call(tree.Name("Categorical", span=span), (row,), (), span=span)
        return tree.Declaration(kind, name, subscripts, annotation, value, law, span=statement.span)

    body = tuple(map(rewritten, statements))
    return (*open_domains([variables[name] for name in values], store), *tables, *body)


def _sizes(params: list[Variable], store: Store) -> Values:
    """The scalar inputs that give their axes, such as a number of states."""
    axes = [axis for param in params for axis in param.axes]
    terms = [term for axis in axes for term in (axis.size, axis.domain.first) if term is not None]
    read = filter(None, (store.program.variable_of.get(array) for term in terms for array in term.arrays))
    inputs = [each for each in read if each.role == "data" and not each.axes and each.domain is None]
    found = {each.name: store.values(each.stored) for each in inputs}
    return {name: size.astype(int) if (size % 1 == 0).all() else size for name, size in found.items()}


def literal_of(numbers: Any, span: Span) -> tree.Expr:
    numbers = numbers.tolist() if isinstance(numbers, np.ndarray) else numbers
    if isinstance(numbers, list):
        return tree.ArrayLiteral(tuple(literal_of(row, span) for row in numbers), span=span)
    size = tree.Literal(abs(numbers), span=span)
    return tree.Unary("-", size, span=span) if numbers < 0 else size


def open_domains(params: list[Variable], store: Store) -> list[tree.DomainStatement]:
    found: dict[str, tree.DomainStatement] = {}
    for param in params:
        for domain in (axis.domain for axis in param.axes):
            if domain.is_open and domain.name and domain.name not in found:
                name = tree.Name(domain.name, span=param.span)
                found[domain.name] = tree.DomainStatement(name, _listed(domain, store, param.span), span=param.span)
    return list(found.values())


def _written(domain: Domain, store: Store, span: Span) -> tree.Expr:
    return tree.Name(domain.name, span=span) if domain.name else _listed(domain, store, span)


def _listed(domain: Domain, store: Store, span: Span) -> tree.Expr:
    members = list(store.members(domain))
    first = members[0]
    if type(first) is int and members == list(range(first, first + len(members))):
        return tree.Range(literal_of(first, span), literal_of(members[-1], span), span=span)
    return tree.Members(tuple(tree.Literal(member, span=span) for member in members), span=span)
