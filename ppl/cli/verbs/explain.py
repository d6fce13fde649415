"""`ppl explain`: the plan for each query."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, GIVEN, add_inference, add_shared
from ppl.cli.inputs import call_of, queries_of
from ppl.questions import queries
from ppl.questions.asking import Question
from ppl.questions.explanation import explain
from ppl.storage.reports import Plain

SUMMARY = "show which method would run, and why"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", "files", *DATA, "-q/--query", "-t/--target", "--filtered", *GIVEN)
    output.add_options(parser, output.TEXTS)
    add_inference(parser)


def run(options: Namespace) -> None:
    model, call, found = ppl.load(options.model), call_of(options), {}
    for title, query in queries_of(options, model).items():
        question, quantity, _ = queries.prepare(model.compilations, query, call)
        found[title] = explain(question.graph, question.choice([quantity], ask_all=True))
    if not found:
        question = Question(model.compilations, call)
        found[""] = explain(question.graph, question.choice(question.targets(options.target), ask_all=True))
    text = "\n\n".join(f"{title}\n{explanation}".lstrip() for title, explanation in found.items())
    facts = {"plans": [{"query": title or None, **asdict(explanation)} for title, explanation in found.items()]}
    output.write(options, Plain(text, facts))
