"""`ppl simulate`: cases from a model, or predictive draws."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, GIVEN, MANY, SWITCH, add_inference, add_shared
from ppl.cli.inputs import as_told, call_of, pairs_of, sample_of
from ppl.data.files import read_text
from ppl.questions import simulation
from ppl.questions.asking import Call, Question
from ppl.results.cases import known_variables
from ppl.storage.rendering import Cases

SUMMARY = "draw cases from a model, as CSV"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", "files", *DATA, *GIVEN)
    parser.add_argument("-n", type=int, default=1, help="the number of cases (default 1)")
    output.add_options(parser)
    add = parser.add_argument_group("predictive draws").add_argument
    add("--prior", **SWITCH, help="ignore the observations, but keep their sizes")
    add("--posterior", **SWITCH, help="draw the observations again, from the posterior")
    add("--new", **MANY, metavar="FILE", help="new inputs to predict at; may repeat")
    add("--redraw", **MANY, metavar="NAME", help="draw this node afresh too; may repeat")
    add_inference(parser)


def run(options: Namespace) -> None:
    model = ppl.load(options.model)
    if options.posterior or options.new or options.redraw:
        if options.prior:
            raise ppl.ModelError("`--prior` cannot go with `--posterior`, `--new` or `--redraw`")
        question = Question(model.compilations, call_of(options))
        drawn = simulation.predictive(question, options.n, as_told(options, options.new, may_lack=True), options.redraw)
        output.write(options, Cases(drawn, known_variables(question.graph, drawn)))
        return
    sizes = [_sizes(model, sample, options)] if (sample := sample_of(options)) else None
    question = Question(model.compilations, call_of(options, sizes), options.prior)
    batch = simulation.draw(simulation.forget_evidence(question) if options.prior else question, options.n)
    output.write(options, Cases(batch))


def _sizes(model: ppl.Model, sample: Path, options: Namespace) -> dict[str, Any]:
    """Fresh cases of the same size are wanted, not the library's own observations back."""
    store = Question(model.compilations, Call(sample)).graph.store
    program, nodes = store.program, {node.name for node in store.program.nodes}
    sizes = {name: value for name, value in json.loads(read_text(sample)).items() if name not in nodes}
    # An array that the user gives has a size of its own.
    given = {name for name, _ in pairs_of(options.set, "--set") + pairs_of(options.do, "--do")} & set(program.variables)
    resized = {axis.domain.name for name in given for axis in program.variables[name].axes}
    pinned = (name for name, domain in program.domains.items() if domain.is_open and name not in resized)
    sizes |= {name: list(store.members(program.domains[name])) for name in pinned}
    ragged = {name: domain.size.value for name, domain in program.domains.items() if domain.size.indices}
    sizes |= {name: store.values(lengths) for name, lengths in ragged.items() if name not in resized}
    return sizes
