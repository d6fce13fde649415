"""A learned network as statements of the language."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from ppl.errors import Source, Span
from ppl.formats.importing import statements_of
from ppl.formats.network import Network, Node, states_of
from ppl.formats.network import Table as Written
from ppl.ir import tree
from ppl.ir.labels import Label, show_label, show_literal, show_name
from ppl.learning.structure.cases import Cases
from ppl.learning.structure.laws import Law, Regression, Table
from ppl.learning.structure.sample import sorted_nodes
from ppl.syntax.parser import parse_model


def statements_for(cases: Cases, laws: list[Law]) -> tuple[tree.Statement, ...]:
    """Parents come before their children."""
    span, network, texts = Span(Source("<learned>", ""), 0, 0), Network(), []
    for node in sorted_nodes([law.family[:-1] for law in laws]):
        name, law = cases.names[node], laws[node]
        # A continuous node only holds its place here, so that no domain or bare label takes its name.
        network.nodes[name] = Node(name, states_of(cases.variables[node].labels or range(1)), span)
        if isinstance(law, Table):
            scope = [network.nodes[cases.names[member]] for member in law.family]
            network.tables[name] = Written(scope, law.probabilities, span)
        else:
            texts.append(_regression(cases, law))
    regressions = iter(parse_model(Source("<learned>", "".join(texts))) if texts else ())
    return tuple(
        next(regressions) if isinstance(each, tree.Declaration) and each.name.name not in network.tables else each
        for each in statements_of(network)
    )


def _regression(cases: Cases, law: Regression) -> str:
    *parents, child = law.family
    discrete = [parent for parent in parents if cases.variables[parent].labels]
    normals = list(_normals(cases, law, [parent for parent in parents if parent not in discrete]))
    if not discrete:
        return f"node {show_name(cases.names[child])} ~ {normals[0]}\n"

    def pattern(label: Label) -> str:
        return show_literal(label) if label in cases.names else show_label(label)

    combinations = product(*([pattern(label) for label in cases.variables[parent].labels] for parent in discrete))
    rows = "".join(f"  {', '.join(case)} -> {normal}\n" for case, normal in zip(combinations, normals))
    subjects = ", ".join(show_name(cases.names[parent]) for parent in discrete)
    return f"node {show_name(cases.names[child])} ~ match {subjects} {{\n{rows}}}\n"


def _normals(cases: Cases, law: Regression, parents: list[int]) -> Iterator[str]:
    """In the columns' own units."""
    own, others = cases.variables[law.family[-1]], [cases.variables[parent] for parent in parents]
    slopes = law.coefficients[:, 1:] * own.sd / np.array([other.sd for other in others])
    intercepts = own.mean + own.sd * law.coefficients[:, 0] - slopes @ np.array([other.mean for other in others])
    for intercept, row, sd in zip(intercepts.tolist(), slopes.tolist(), (law.sds * own.sd).tolist()):
        terms = (
            f" {'-+'[slope >= 0]} {abs(slope):.12g} * {show_name(cases.names[at])}" for slope, at in zip(row, parents)
        )
        yield f"Normal({intercept:.12g}{''.join(terms)}, {sd:.12g})"
