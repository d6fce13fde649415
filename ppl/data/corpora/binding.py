"""A corpus as data for a topic model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.compiler.program import Program, Variable
from ppl.data.cells import is_gap
from ppl.data.columns import Coded, expanded, objects
from ppl.data.corpora.corpus import Corpus
from ppl.data.corpora.roles import Roles, find_roles, not_a_topic_model
from ppl.data.domains import OpenDomain
from ppl.data.entries import Entry, Level, as_cells, is_nested
from ppl.data.tables import name_for
from ppl.errors import DataError, Intractable, ModelError, counted
from ppl.ir.arrays import Domain
from ppl.ir.evaluate import row_numbers
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term

_SEVERAL = ";"
_MOST_COUNTS = 1 << 27


def columns_for(corpus: Corpus, program: Program) -> dict[str, Numbers]:
    """Those that name a variable, by that name."""
    found: dict[str, Numbers] = {}
    for header, cells in corpus.columns.items():
        if (name := name_for(header, program) or "") in program.variables:
            if name in found:
                raise DataError(f"the corpus has two columns for `{name}`")
            found[name] = cells
    return found


def roles_for(corpus: Corpus, program: Program) -> Roles:
    # A column with no repeats may be the documents' own names.
    facts = [name for name, cells in columns_for(corpus, program).items() if len(set(map(str, cells))) < len(cells)]
    if roles := find_roles(program, facts):
        return roles
    raise not_a_topic_model()


def as_data(corpus: Corpus, program: Program, roles: Roles | None = None) -> dict[str, Any]:
    """The words, the sizes, and each column that names a variable with an element for each document or token."""
    roles = roles or roles_for(corpus, program)
    if not corpus.vocabulary or not len(corpus):
        cure = "in raw text, `stop_words`, `min_length`, `min_count` and `max_share` say which are left out"
        raise DataError("the corpus has no words", help=cure if len(corpus) else None)
    word = roles.word
    data = members_data(roles.vocabulary, corpus.vocabulary, program)
    data |= members_data(roles.documents, range(len(corpus)), program)
    data |= _counts(corpus, program, roles, roles.tally[0]) if roles.tally else _tokens(corpus, roles)
    for name, cells in columns_for(corpus, program).items():
        variable = program.variables[name]
        if name in data:
            continue
        if roles.is_for_tokens(variable) and len(variable.axes) == len(word.axes):
            data[name] = Entry(name, cells.repeat(corpus.lengths), data[word.name].shape, data[word.name].nesting, "")
        elif roles.is_for_documents(variable) and len(variable.axes) <= 2:
            data[name] = _entry(variable, cells)
        else:
            message = f"the corpus has a column for {variable}, which has no element for each document"
            raise DataError(message, variable.span, "rename one of them")
    return data


def _tokens(corpus: Corpus, roles: Roles) -> dict[str, Entry]:
    name, words = roles.word.name, _cells(roles.vocabulary, corpus.vocabulary, corpus.codes)
    if not roles.document:
        return {name: Entry(name, words, nesting=(Level(np.array([len(corpus)])), Level(corpus.lengths)))}
    numbers = _cells(roles.documents, range(len(corpus)), row_numbers(corpus.starts))
    return {key: Entry(key, cells, cells.shape) for key, cells in ((name, words), (roles.document.name, numbers))}


def _counts(corpus: Corpus, program: Program, roles: Roles, trials: Term) -> dict[str, Numbers]:
    """With the documents' lengths, if an input is the number of trials."""
    if (cells := len(corpus) * len(corpus.vocabulary)) > _MOST_COUNTS:
        message = f"{roles.word} would hold {cells:,} counts; the limit is {_MOST_COUNTS:,}"
        raise Intractable(
            message, roles.word.span, "give each token a `Categorical` word, which takes no room for zeros"
        )
    inputs = filter(None, map(program.variable_of.get, trials.arrays))
    lengths = {each.name: corpus.lengths for each in inputs if each.role == "data" and roles.place_of(each)}
    return {roles.word.name: corpus.counts().toarray(), **lengths}


def members_data(domain: Domain, labels: Sequence[Any], program: Program) -> dict[str, Any]:
    """What makes room in `domain` for `labels`: the members of an open one, or else the input that counts them."""
    if domain.is_open:
        return {str(domain.name): OpenDomain(labels, is_counted=isinstance(labels, range))}
    size = domain.size.args[0] if domain.size.op == "int" else domain.size
    if (known := domain.known_members) is not None and len(known) < len(labels):
        raise DataError(f"`{domain}` has {counted(len(known), 'member')}, but {len(labels):,} are needed")
    if known is None and (size.op != "load" or size.value not in program.variable_of or size.value.axes):
        raise ModelError(f"the size of `{domain}` cannot be set", help="leave it undeclared, so that the data gives it")
    return {size.value.name: len(labels)} if known is None else {}


def _cells(domain: Domain, labels: Sequence[Any], codes: Numbers) -> Numbers:
    """For positions among `labels`. In a declared range of numbers, a word goes by its place."""
    if domain.first is not None:
        return np.asarray(codes + (domain.first.value if domain.first.op == "const" else 0))
    return codes if isinstance(labels, range) else expanded(Coded.of(objects(labels), codes))


def parts_of(cell: Any) -> list[Any]:
    """Of a cell that lists several values, such as a paper's authors."""
    if is_nested(cell):
        return list(cell)
    parts = [part.strip() for part in cell.split(_SEVERAL)] if isinstance(cell, str) else [cell]
    return [part for part in parts if not is_gap(part)]


def _entry(variable: Variable, cells: Numbers) -> Entry:
    name, rows = variable.name, np.arange(len(cells))
    if len(variable.axes) == 1:
        for at in (at for at, cell in enumerate(cells.tolist()) if is_nested(cell)):
            raise DataError(f"{variable} is one value for each document, but document {at} has a list")
        return Entry(name, cells, cells.shape, table="the corpus", rows=rows)
    listed = list(map(parts_of, cells.tolist()))
    widths = np.array(list(map(len, listed)))
    levels = Level(np.array([len(cells)])), Level(widths)
    flat = as_cells([part for parts in listed for part in parts])
    return Entry(name, flat, nesting=levels, table="the corpus", rows=rows.repeat(widths))
