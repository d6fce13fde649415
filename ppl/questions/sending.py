"""A model and a call in the form that goes to a worker: text and arrays, with no file left to read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.program import Program
from ppl.data.columns import Columns, Table
from ppl.data.files import table_of_records
from ppl.data.frames import frame_columns
from ppl.data.reading import is_unread, opened, opened_compact
from ppl.errors import DataError, Source
from ppl.questions.asking import Call, Compilations
from ppl.questions.plating import Plated, in_plate
from ppl.results.marginal import Estimates
from ppl.syntax.parser import parse_event, parse_model
from ppl.syntax.printer import print_expr, print_model


class Sent(NamedTuple):
    text: str
    call: Call
    # For a model that is `Plated`: its inputs, and its `let`s as text.
    plating: tuple[frozenset[str], list[tuple[str, str]]] | None = None

    @staticmethod
    def of(compilations: Compilations, call: Call) -> Sent:
        """Each task has one thread unless more are asked for, since the executor already fills the processors."""
        call = replace(call, workers=None, threads=call.threads or 1)
        if not isinstance(compilations, Plated):
            return Sent(print_model(compilations.statements), call)
        lets = [(name, print_expr(value)) for name, value in compilations.lets]
        return Sent(print_model(compilations.source), call, (compilations.inputs, lets))

    def with_data(self, data: Any) -> Sent:
        return self._replace(call=replace(self.call, data=data))

    def compiled(self) -> Compilations:
        statements = parse_model(Source("<model>", self.text))
        if self.plating:
            lets = [(name, parse_event(text)) for name, text in self.plating[1]]
            statements = in_plate(statements, self.plating[0], lets, statements[0].span) or ()
        return Compilations(statements)


def _corpus_in(source: Any, program: Program) -> Mapping[str, Any] | None:
    if not (any(node.domain and node.axes for node in program.nodes) or hasattr(source, "vocabulary")):
        return None
    from ppl.data.corpora.recognising import corpus_data

    return corpus_data(source, program)


def _require_numbered_alike(corpus: Any, program: Program) -> None:
    """Each partition would number its documents, or its words, from the start."""
    from ppl.data.corpora.roles import find_roles

    if (roles := find_roles(program)) and roles.document:
        raise DataError("a corpus can be in partitions only if the plate of tokens is inside that of documents")
    if roles and roles.vocabulary.first is not None and not isinstance(getattr(corpus, "vocabulary", range(0)), range):
        raise DataError(f"the partitions' words have no places in `{roles.vocabulary}`", help="leave it undeclared")


def with_files_read(data: Any, program: Program) -> Any:
    if isinstance(data, list | tuple) and not isinstance(data, Table):
        return [with_files_read(part, program) for part in data]
    if data is None or isinstance(data, Mapping | Table):
        return data
    if corpus := _corpus_in(data, program):
        return corpus
    return opened(data, program) if is_unread(data) else data


def sources_of(data: Any, program: Program, weights: str | None, is_partition: bool = False) -> list[Any]:
    """In one flat list, with each file read, and its tables compact."""
    if isinstance(data, list | tuple) and not isinstance(data, Table | Columns):
        if len(data) > 1 and all(type(row) is dict for row in data) and data[0].keys() & data[1].keys():
            return [dict(table_of_records("the table", data).columns)]
        return [source for part in data for source in sources_of(part, program, weights, is_partition)]
    if data is None or isinstance(data, Mapping | Table | Columns):
        return [] if data is None else [data]
    if corpus := _corpus_in(data, program):
        if is_partition:
            _require_numbered_alike(data, program)
        return [corpus]
    return opened_compact(data, program, weights) if is_unread(data) else [frame_columns(data) or data]


def joined(parts: Sequence[Estimates]) -> Estimates:
    """What several workers found, end to end."""
    found = Estimates(excuse=parts[0].excuse, is_normal=all(each.is_normal for each in parts))
    tables = [(each.probs, each.values) for each in parts if each.probs is not None and each.values is not None]
    if len(tables) == len(parts):
        found.values = np.unique(np.concatenate([values for _, values in tables]))
        wide = [np.zeros((len(probs), found.values.size)) for probs, _ in tables]
        for own, (probs, values) in zip(wide, tables):
            own[:, found.values.searchsorted(values)] = probs
        found.probs = np.concatenate(wide)
    if len(moments := [each.moments for each in parts if each.moments]) == len(parts):
        means, spreads = zip(*moments)
        found.moments = np.concatenate(means), np.concatenate(spreads)
    return found
