"""Running a topic model on a corpus, and keeping what it learnt for the next one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.program import Program
from ppl.data.cells import distinct_labels, folded
from ppl.data.corpora.binding import as_data, columns_for, roles_for
from ppl.data.corpora.corpus import Corpus
from ppl.data.corpora.roles import Roles
from ppl.data.domains import OpenDomain
from ppl.data.sources import Supplied
from ppl.data.tables import name_for
from ppl.errors import DataError, listing
from ppl.ir.arrays import Given
from ppl.ir.labels import show_label
from ppl.model import Model
from ppl.questions.asking import Call, Question
from ppl.results.arranging import arrange, as_written
from ppl.results.posterior import Posterior
from ppl.topics.mixture import mixture_of, topics_of
from ppl.topics.tables import Contexts, Tables, tabulate, typical

_FEW_TOKENS = 2000


class Lessons(NamedTuple):
    """All that is not about one document: inputs, the posterior means of nodes, and the members of open domains."""

    values: Mapping[str, Any]
    members: Mapping[str, Sequence[Any]]
    # The method that the user named.
    method: str = "auto"


class Run(NamedTuple):
    posterior: Posterior
    roles: Roles
    tables: Tables
    labels: list[Any]
    # The name of the node that is a token's topic.
    assignment: str | None


def run(model: Model, corpus: Corpus, call: Call, awaited: frozenset[str] = frozenset()) -> Run:
    """`call.data` has the corpus in it. A model whose topics cannot be read is refused before any time is spent."""
    _require_columns(model.compilations.plain.program, corpus, call)
    question = Question(model.compilations, call, awaited=awaited)
    store = question.graph.store
    roles = roles_for(corpus, store.program)
    labels = list(store.members(topics_of(store.program, roles)))
    mixture = mixture_of(store, roles, columns_for(corpus, store.program), corpus.starts)
    contexts = Contexts.of(mixture, store, len(corpus), len(labels) * len(corpus.vocabulary))
    posterior = question.infer(None)
    tables = tabulate(mixture, contexts, posterior, corpus, len(labels))
    return Run(posterior, roles, tables, labels, mixture.assignment.name if mixture.assignment else None)


def _require_columns(program: Program, corpus: Corpus, call: Call) -> None:
    roles, given = roles_for(corpus, program), Supplied(program, call.data, call.ignore_unknown).entries
    for name, variable in program.variables.items():
        source = variable.array and variable.array.source
        has_default = variable.default is not None or (isinstance(source, Given) and source.default is not None)
        if variable.role == "data" and not (name in given or has_default or roles.is_shared(variable)):
            cure = f'name the column that holds it, with `columns={{"{name}": HEADER}}` or `--column {name}=HEADER`'
            raise DataError(f"the model needs {variable}, but the documents have no such column", variable.span, cure)


def unused_outcomes(found: Run) -> list[str]:
    """Nodes such as a rating, which would have shaped the topics if the corpus had had their columns."""
    store = found.posterior.answer.graph.store
    program, nodes = store.program, store.program.nodes
    arrays = (array for group in program.node_groups for array in group)
    parents = {parent for array in arrays for parent in program.parents_of(array)}
    leaves = (node for node in nodes if node.stored not in parents and found.roles.is_for_documents(node))
    return [node.name for node in leaves if store.hidden(node.stored).all()]


def lessons_of(found: Run, corpus: Corpus, method: str) -> Lessons:
    store, roles, values = found.posterior.answer.graph.store, found.roles, {}
    # The sizes that a corpus gives will differ for the next.
    own = as_data(corpus[:1], store.program, roles)
    for name, variable in store.program.variables.items():
        is_input = variable.role in ("data", "param") and name in store.entries and name not in own
        if (is_input or variable.role == "node") and roles.is_shared(variable):
            flat = store.values(variable.stored) if is_input else typical(found.posterior, variable)
            labelled = as_written(np.nan_to_num(flat), variable.value, store) if variable.domain else flat
            values[name] = arrange(labelled, variable.axes, store)
    domains = {name: domain for name, domain in store.program.domains.items() if domain.is_open and not domain.varies}
    spare = {*own, *(axis.domain.name for axis in roles.tokens)}
    return Lessons(values, {name: store.members(each) for name, each in domains.items() if name not in spare}, method)


def run_again(model: Model, lessons: Lessons, corpus: Corpus, data: Any, options: Mapping[str, Any]) -> Run:
    """The documents' own unknowns, with all else fixed. A column for a node is left out, as that is to be predicted."""
    program = model.compilations.plain.program
    nodes = frozenset(node.name for node in program.nodes)
    corpus = replace(corpus, columns={h: c for h, c in corpus.columns.items() if name_for(h, program) not in nodes})
    roles = roles_for(corpus, program)
    own = as_data(corpus, program, roles)
    lessons = _widened(lessons, own, program, roles)
    members = {name: OpenDomain(each, is_counted=isinstance(each, range)) for name, each in lessons.members.items()}
    call = Call.of([own, lessons.values, members, data], {"method": lessons.method, **options})
    has_shares = any(node.is_continuous and node.axes[1:] and not roles.is_shared(node) for node in program.nodes)
    is_long = has_shares and roles.assignment(program) and corpus.codes.size > _FEW_TOKENS
    if is_long and call.method in ("auto", "gibbs") and not call.options:
        # The standard of the fit itself. Checking every token and share would take over ten times as long.
        call = replace(call, options={"checks": "joint", "chains": 1})
    return run(model, corpus, call, nodes)


def _widened(lessons: Lessons, own: Mapping[str, Any], program: Program, roles: Roles) -> Lessons:
    """With a place for each new label, such as an author, whose rows are then unknown."""
    values, members = dict(lessons.values), dict(lessons.members)
    for variable in (program.variables[name] for name in own if name in program.variables):
        name = variable.domain.name if variable.domain else None
        if name is None or name not in members:
            continue
        known = {folded(str(member)) for member in members[name]}
        new = [label for label in distinct_labels(own[variable.name].cells, True) if folded(str(label)) not in known]
        if new and any(axis.domain.name == name for a in roles.density(program)[0].arrays for axis in a.axes):
            message = f"the topics were not fitted for {listing(map(show_label, new))} in `{name}`"
            raise DataError(message, help=f"give {variable} one of {listing(map(show_label, members[name]))}")
        members[name] = (*members[name], *new) if new else members[name]
        for other, value in values.items() if new else ():
            widths = [(0, len(new) * (axis.domain.name == name)) for axis in program.variables[other].axes]
            if any(width for _, width in widths):
                values[other] = np.pad(np.asarray(value, dtype=float), widths, constant_values=np.nan)
    return lessons._replace(values=values, members=members)
