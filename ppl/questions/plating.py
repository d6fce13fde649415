"""A model rewritten with one more plate around all that differs from case to case."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.compiler.outline import Outline
from ppl.data.cases import Cases
from ppl.data.entries import Entry
from ppl.errors import DataError, ModelError, Span
from ppl.ir import tree
from ppl.questions.asking import Call, Compilations, Question
from ppl.questions.batches import address_of

# Backticks cannot hold a line break, so no model has these names.
CASES, _CASE = "\ncases", "\ncase"


class Plated(Compilations):
    """Its names cannot be printed, so a worker is sent what `in_plate` made it from."""

    def __init__(
        self,
        statements: tuple[tree.Statement, ...],
        source: Compilations,
        inputs: frozenset[str],
        lets: Sequence[tuple[str, tree.Expr]],
    ) -> None:
        super().__init__(statements)
        self.source, self.inputs, self.lets = source.statements, inputs, lets


def refuse_hidden_roots(cases: Cases, given: Collection[str]) -> None:
    """Each row would have its own value of a continuous root, where one for them all is nearly always meant."""
    named = {*given, *(cases.variable_of(column).name for column in cases.columns)}
    for node in cases.program.nodes:
        if node.is_continuous and not cases.program.parents_of(node.stored) and node.name not in named:
            cure = f"make {node} a `param` if the rows share it; to infer it, put them in a plate and use `infer`"
            raise ModelError(f"the continuous node {node} has no parents and no column", node.span, cure)


def plated_cases(
    compilations: Compilations, cases: Cases, call: Call, lets: Sequence[tuple[str, tree.Expr]] = ()
) -> tuple[Compilations, Call] | None:
    """One model and one data set for all the rows, if they can be written so."""
    memo, key = cases.program.memo, ("plated", *cases.columns, *(name for name, _ in lets))
    names = frozenset(cases.variable_of(column).name for column in cases.columns)
    if key not in memo:
        statements = in_plate(compilations.statements, names, lets, cases.program.variables[min(names)].span)
        memo[key] = statements and Plated(statements, compilations, names, lets)
    if not memo[key]:
        return None
    return memo[key], replace(
        call, data=[*cases.shared, {CASES: len(cases), **_columns(compilations, cases, call, names)}]
    )


def _columns(compilations: Compilations, cases: Cases, call: Call, names: frozenset[str]) -> dict[str, Entry]:
    """Each variable's cells, with the rows as its first axis."""
    grids, example, placed = {}, None, set()
    for column, cells in cases.columns.items():
        variable = cases.variable_of(column)
        if not variable.axes:
            grids[column] = cells
        elif variable.name not in cases.inputs:
            example = example or Question(compilations, replace(call, data=cases.data_for(0)), awaited=names)
            shape, address = example.graph.store.shape(variable.axes), address_of(example, column)
            if (variable.name, address) in placed:
                raise DataError(f"`{column}` has two columns")
            placed.add((variable.name, address))
            if variable.name not in grids:
                grids[variable.name] = np.full((len(cases), *shape), None)
            grids[variable.name].reshape(len(cases), -1)[:, address] = cells
    inputs = {name: cases.input_entry(name) for name in cases.inputs}
    return inputs | {name: cases.entry(name, grid.ravel(), shape=grid.shape) for name, grid in grids.items()}


def in_plate(
    statements: tuple[tree.Statement, ...], inputs: Collection[str], lets: Sequence[tuple[str, tree.Expr]], span: Span
) -> tuple[tree.Statement, ...] | None:
    """The nodes, the `inputs` and all that uses them get a first axis over `CASES`; so do `lets`, which are added.

    None if the size of something would differ from case to case.
    """
    added = (
        tree.Declaration("let", tree.Name(name, span=span), (), None, value, None, span=span) for name, value in lets
    )
    outline = Outline((*statements, *added))
    varying = {name for name, entry in outline.entries.items() if entry.role == "node" or name in inputs}
    varying.update(name for name, _ in lets)
    for group in outline.groups:
        if any(other in varying for name in group for other in outline.uses[name]):
            varying.update(group)
    headings = (part for entry in outline.entries.values() for part in tree.walk(*entry.heading()))
    if outline.ragged or any(isinstance(part, tree.Name) and part.name in varying for part in headings):
        return None
    case = tree.Name(_CASE, span=span)
    binder, found = tree.Binder(case, tree.Name(CASES, span=span), span=span), []
    for statement, plates in outline.statements:
        if isinstance(statement, tree.Plate | tree.Query):
            continue
        name = statement.name.name if isinstance(statement, tree.Declaration | tree.DomainStatement) else None
        if name is None or name in varying:
            statement, plates = _subscripted(statement, varying, case), (binder, *plates)
        found.append(tree.Plate(plates, (statement,), span=statement.span) if plates else statement)
    return tuple(found)


def _subscripted(part: Any, varying: Collection[str], case: tree.Name) -> Any:
    def visit(inner: Any) -> Any:
        return _subscripted(inner, varying, case)

    match part:
        case tuple():
            return tuple(map(visit, part))
        case tree.Name() if part.name in varying:
            return tree.Subscript(part, (case,), span=part.span)
        case tree.Subscript(base=tree.Name() as base) if base.name in varying:
            return tree.Subscript(base, (case, *visit(part.indices)), span=part.span)
        case tree.Declaration():
            subscripts, value, law = (case, *part.subscripts), visit(part.value), visit(part.law)
            return tree.Declaration(part.kind, part.name, subscripts, part.type, value, law, span=part.span)
        case tree.Grid():
            return tree.Grid(visit(part.subjects), part.patterns, part.numbers, part.make_rows, span=part.span)
        case tree.Call() | tree.Reduction() | tree.Row() | tree.Binder():
            # The first field is a function, patterns or an index, and no use of a variable.
            first, *rest = part.fields()
            return type(part)(first, *map(visit, rest), span=part.span)
        case tree.Tree() if not isinstance(part, tree.Members):
            return type(part)(*map(visit, part.fields()), span=part.span)
    return part
