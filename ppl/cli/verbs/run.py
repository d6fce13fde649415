"""`ppl run`: the answers to queries."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import ppl
from ppl.cli import output, plots
from ppl.cli.arguments import DATA, GIVEN, add_inference, add_shared
from ppl.cli.inputs import call_of, queries_of
from ppl.progress import announce
from ppl.questions import queries
from ppl.questions.asking import Call, Question
from ppl.questions.remote import question_for
from ppl.results.posterior import Quantity
from ppl.storage.files import NETCDF, SUFFIXES, WHOLE
from ppl.storage.reports import Marginals, Replies

SUMMARY = "answer queries, or summarise every unobserved node"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", "files", *DATA, *GIVEN, "-q/--query", "-t/--target", "--filtered")
    add_shared(parser, "--scheduler", "--partitions", "--all")
    output.add_options(parser, SUFFIXES)
    plots.add_options(parser)
    add_inference(parser)


def run(options: Namespace) -> None:
    plots.check(options)
    model, call = ppl.load(options.model), call_of(options)
    asked = {} if output.suffix_of(options) == NETCDF else queries_of(options, model)
    replies, posteriors, stop = dict[str, queries.Reply](), list[ppl.Posterior](), None
    if not asked:
        question = question_for(model.compilations, call)
        posterior, stop = _until_interrupted(question, question.targets(options.target), options)
        posteriors += [] if posterior is None else [posterior]
    for number, (title, query) in enumerate(asked.items()):
        question, quantity, parts = queries.prepare(model.compilations, query, _numbered(call, number))
        posterior, stop = _until_interrupted(question, [quantity], options)
        if posterior is not None:
            posteriors.append(posterior)
            replies[title] = queries.reply(posterior, quantity, parts)
        if stop:
            break
    if stop and not posteriors:
        raise stop
    if stop and options.out:
        if os.path.isfile(out := Path(options.out)):
            # Part of a run must not take the place of a whole one.
            options.out = str(out.with_suffix(f".partial{out.suffix}"))
        announce(f"the draws so far go to {options.out}")
    # A reader that leaves early, as `head` does, must not cost the warning or the picture.
    with suppress(BrokenPipeError):
        output.write(options, Replies(replies) if replies else Marginals(posteriors[0]))
    output.warn_of_faults(posteriors)
    if stop:
        raise stop
    plots.write(options, model, call, asked, posteriors)


def _until_interrupted(
    question: Question, targets: list[Quantity] | None, options: Namespace
) -> tuple[ppl.Posterior | None, ppl.Interrupted | None]:
    try:
        return question.infer(targets), None
    except ppl.Interrupted as stop:
        if output.suffix_of(options) not in (WHOLE, NETCDF):
            stop.thin()
        elif stop.make:
            announce("saving every draw so far; Ctrl-C again gives them up")
        return stop.posterior, stop


def _numbered(call: Call, number: int) -> Call:
    """Each query is a run of its own, so those after the first have checkpoints FILE.2, FILE.3 and so on."""
    path = call.options.get("checkpoint")
    return replace(call, options={**call.options, "checkpoint": f"{path}.{number + 1}"}) if path and number else call
