"""A model's statements with learned tables in them, each row beside its labels."""

from __future__ import annotations

from collections.abc import Sequence

from ppl.data.store import Store
from ppl.formats.importing import Builder
from ppl.formats.network import Network, Node, Table, states_of
from ppl.ir import tree
from ppl.ir.arrays import BOOL
from ppl.learning.protocol import Values
from ppl.learning.tables.families import Family
from ppl.learning.writing import open_domains

# A longer table is compiled far sooner as rows of a `Categorical`.
_MOST_BERNOULLI_ROWS = 64


def with_tables(
    statements: tuple[tree.Statement, ...], families: Sequence[Family], values: Values, store: Store
) -> tuple[tree.Statement, ...]:
    flat, program = list(tree.flatten(statements)), store.program
    untyped = {each.name.name for each, _ in flat if isinstance(each, tree.Declaration) and each.type is None}
    family_of, span = {family.node.name: family for family in families}, families[0].node.span
    # The builder keeps its labels and its domains' names clear of these.
    names = [*program.variables, *program.domains, *(binder.index.name for _, plates in flat for binder in plates)]
    nodes = {name: Node(name, range(1), span) for name in names if name != "bool"}
    for name in untyped & family_of.keys():
        nodes[name] = Node(name, states_of(store.members(family_of[name].param.axes[-1].domain)), span)
    builder = Builder(Network(nodes))

    def rewritten(statement: tree.Statement) -> tree.Statement:
        if isinstance(statement, tree.Plate):
            return tree.Plate(statement.binders, tuple(map(rewritten, statement.body)), span=statement.span)
        if not isinstance(statement, tree.Declaration) or statement.name.name not in family_of:
            return statement
        family, kind = family_of[statement.name.name], statement.type
        span, axes = family.param.span, family.param.axes
        scope = [Node("", states_of(store.members(axis.domain)), span) for axis in axes]
        numbers = values[family.param.name].reshape(store.shape(axes))
        is_bernoulli = family.node.domain is BOOL and numbers.size <= 2 * _MOST_BERNOULLI_ROWS
        rows = builder.table(Table(scope, numbers[..., 1] if is_bernoulli else numbers, span), scope[:-1])
        if isinstance(rows, tree.Grid):
            rows = tree.Grid(family.subjects, None, rows.numbers, rows.make_rows, span=span)
        law = tree.Call(tree.Name("Bernoulli" if is_bernoulli else "Categorical", span=span), (rows,), (), span=span)
        if kind is None and not is_bernoulli:
            kind = builder.node(nodes[family.node.name]).type
        return tree.Declaration("node", statement.name, statement.subscripts, kind, None, law, span=statement.span)

    body, implied = tuple(map(rewritten, statements)), {f"{name} values" for name in untyped}
    declared = [
        each for each in open_domains([each.param for each in families], store) if each.name.name not in implied
    ]
    return (*declared, *builder.domains, *body)
