"""`ppl map`: the most probable values."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, GIVEN, add_inference, add_shared
from ppl.cli.inputs import call_of
from ppl.questions.asking import Question
from ppl.storage.files import WHOLE
from ppl.storage.reports import Best

SUMMARY = "find the most probable values"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", "files", *DATA, "-t/--target", *GIVEN, "--all")
    output.add_options(parser, (WHOLE, *output.TABLES))
    add_inference(parser, can_sample=False)


def run(options: Namespace) -> None:
    question = Question(ppl.load(options.model).compilations, call_of(options))
    output.write(options, Best(question.maximise(question.targets(options.target))))
