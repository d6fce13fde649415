"""Which tables of a model are to be learned, and where their cells lie among those of its network."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.compiler.program import Factor, Program, Tensor, Variable
from ppl.distributions.laws import Basic
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import lay_out, tabulate
from ppl.ir import tree
from ppl.ir.arrays import Axis
from ppl.ir.formulas import Vector
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import ZERO, Term, cast, substitute
from ppl.learning.tables.layout import Tables
from ppl.networks.structure import NO_CHILD, joined


class Family(NamedTuple):
    """`param` has an axis for each of the `subjects`, and then the node's own."""

    node: Variable
    factor: Factor
    param: Variable
    subjects: tuple[tree.Expr, ...]
    # The variables that the subjects name, if each is a name and no two are the same.
    parents: tuple[Variable, ...] | None

    @property
    def is_written(self) -> bool:
        return self.param.array is None

    def address(self) -> Term:
        """Of the cell that holds, within `param`."""
        own = cast(self.node.stored.element, "int")
        if not self.is_written:
            assert isinstance(self.node.law, Basic)
            (row,) = self.node.law.arguments
            assert isinstance(row, Vector)
            return substitute(row.term, {row.over: own}).args[0]
        address = ZERO
        for parent, axis in zip(self.parents or (), self.param.axes):
            address = address * axis.size + cast(parent.value.term, "int")
        return address * self.param.axes[-1].size + own


def _laws(statements: tuple[tree.Statement, ...]) -> Iterator[tuple[str, tree.Expr]]:
    for statement, _ in tree.flatten(statements):
        if isinstance(statement, tree.Declaration) and statement.kind == "node" and statement.law:
            yield statement.name.name, statement.law


def blank_families(statements: tuple[tree.Statement, ...], program: Program) -> list[Family]:
    """Those of the nodes whose distribution is `Table(...)`."""
    variables, found = program.variables, []
    for name, law in _laws(statements):
        if isinstance(law, tree.Call) and law.function.name == "Table":
            names = {each.name for each in law.arguments if isinstance(each, tree.Name) and each.name in variables}
            are_names = len(names) == len(law.arguments) and not variables[name].axes
            parents = tuple(variables[each.name] for each in law.arguments if are_names and isinstance(each, tree.Name))
            node, param = variables[name], variables[f"{name} table"]
            found.append(
                Family(node, program.factor_of[node.stored], param, law.arguments, parents if are_names else None)
            )
    return found


def written_families(statements: tuple[tree.Statement, ...], program: Program) -> list[Family]:
    """Those of the nodes whose distribution only looks numbers up. A `let` that picks the row stays a parent."""
    if "written families" not in program.memo:
        program.memo["written families"] = list(_written(statements, program))
    return list(program.memo["written families"])


def _written(statements: tuple[tree.Statement, ...], program: Program) -> Iterator[Family]:
    variables = program.variables
    for name, law in _laws(statements):
        node = variables[name]
        if table := (factor := program.factor_of[node.stored]).table:
            names = dict.fromkeys(each.name for each in tree.walk(law) if isinstance(each, tree.Name))
            parents = [variables[name] for name in names if name in variables and variables[name].value.term.is_random]
            if not all(parent.domain and not parent.axes for parent in parents):
                parents = [program.variable_of[array] for array in table.nodes[:-1]]
            axes = tuple(Axis.along(each.domain) for each in (*parents, node) if each.domain)
            param = Variable(f"{name} table", "param", Tensor(axes, ZERO), law.span, support="simplex")
            subjects = tuple(tree.Name(parent.name, span=law.span) for parent in parents)
            yield Family(node, factor, param, subjects, tuple(parents))


def _scope(graph: FactorGraph, family: Family) -> list[int] | None:
    """If the family's table is one of the network's as it stands."""
    nodes = (*(family.parents or ()), family.node)
    if family.parents is None or not all(each.role == "node" and graph.store.hidden(each.stored)[0] for each in nodes):
        return None
    return [graph.offsets[each.stored] for each in nodes]


def add_family(tables: Tables, family: Family, cells: int) -> Numbers:
    """For each cell that the network gains, which of the family's `cells` it is."""
    graph, node, found = tables.graph, family.node.stored, []
    if scope := _scope(graph, family):
        tables.add(np.array([scope]), scope[-1])
        return np.arange(cells)
    for layout in lay_out(graph, address := family.address(), graph.instances(family.factor)):
        own = layout.indices[INSTANCE]
        tables.add(layout.scope, np.where(graph.unknown(node)[own], graph.offsets[node] + own, NO_CHILD))
        addresses, which = tabulate(graph, address, layout)
        found.append(addresses[which].ravel().astype(np.int64))
    return joined(found)


def written_numbers(graph: FactorGraph, family: Family, shape: tuple[int, ...]) -> Numbers:
    """A row that a `let` never picks is uniform."""
    table, parents = family.factor.table, family.parents or ()
    assert table is not None
    if table.nodes[:-1] == tuple(parent.array for parent in parents):
        return table.values.ravel()
    graph = replace(graph, store=graph.store.unobserved(), memo={})
    (layout,), numbers = lay_out(graph, family.address(), graph.store.instances(())), np.full(shape, 1 / shape[-1])
    addresses, logs = (tabulate(graph, term, layout).values for term in (family.address(), family.factor.term))
    numbers.flat[addresses.astype(np.int64)] = np.exp(logs)
    return numbers.ravel()
