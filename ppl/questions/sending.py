"""A model and a call in the form that goes to a worker: text and arrays, with no file left to read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.compiler.program import Program
from ppl.data.columns import Table
from ppl.data.corpora.recognising import corpus_data
from ppl.data.reading import is_unread, opened
from ppl.errors import Source
from ppl.questions.asking import Call, Compilations
from ppl.syntax.parser import parse_model
from ppl.syntax.printer import print_model


class Sent(NamedTuple):
    text: str
    call: Call

    @staticmethod
    def of(compilations: Compilations, call: Call) -> Sent:
        """Each task has one thread unless more are asked for, since the executor already fills the processors."""
        return Sent(print_model(compilations.statements), replace(call, workers=None, threads=call.threads or 1))

    def with_data(self, data: Any) -> Sent:
        return Sent(self.text, replace(self.call, data=data))

    def compiled(self) -> Compilations:
        return Compilations(parse_model(Source("<model>", self.text)))


def with_files_read(data: Any, program: Program) -> Any:
    if isinstance(data, list | tuple) and not isinstance(data, Table):
        return [with_files_read(part, program) for part in data]
    if data is None or isinstance(data, Mapping | Table):
        return data
    if corpus := corpus_data(data, program):
        return corpus
    return opened(data, program) if is_unread(data) else data
