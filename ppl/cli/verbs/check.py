"""`ppl check`: whether a model is sound."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, add_shared
from ppl.cli.inputs import call_of, sample_of
from ppl.errors import counted
from ppl.factors.binding import needs_no_data
from ppl.questions import queries
from ppl.questions.asking import Question
from ppl.storage.reports import Plain

SUMMARY = "check a model, with its data or its defaults"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", "files", *DATA, "--json")


def run(options: Namespace) -> None:
    model, call = ppl.load(options.model), call_of(options)
    program, has_data = model.compilations.plain.program, bool(options.data or options.set or sample_of(options))
    facts: dict[str, Any] = {"ok": True, "nodes": len(program.nodes), "data_checked": has_data}
    text = f"{options.model}: ok, {counted(len(program.nodes), 'node')}"
    if has_data:
        facts["unknowns"] = Question(model.compilations, call).graph.unknown_elements().size
        text += f", {counted(facts['unknowns'], 'unknown')} with this data"
    if has_data or needs_no_data(program):
        for query in program.queries:
            queries.prepare(model.compilations, query, call)
        if not (has_data or program.queries):
            Question(model.compilations, call)
    output.write(options, Plain(text, facts))
