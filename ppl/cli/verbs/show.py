"""`ppl show`: a saved result again, or further questions of it."""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from typing import Any

import ppl
from ppl.cli import commands, output, plots
from ppl.questions import queries
from ppl.questions.asking import Question
from ppl.storage.files import reopen
from ppl.storage.reports import report_of
from ppl.syntax.parser import parse_query


def add_command(chooser: Any) -> None:
    summary = "show a result that was saved as .ppl, or ask more of it"
    parser = chooser.add_parser("show", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(command=show)
    add = parser.add_argument
    add("saved", metavar="FILE", help="a .ppl file")
    add("-q", "--query", action="append", default=[], metavar="QUERY", help='such as "P(x > 0)"; may repeat')
    add("-t", "--target", action="append", metavar="NAME", help="report only this; may repeat")
    add("--model", dest="shows_model", action="store_true", help="print the model instead; of a fit, the fitted one")
    add("--all", action="store_true", help="show every element of long arrays")
    add("--json", action="store_true", help="write JSON instead of tables")
    add("--out", metavar="FILE", help="write to this .json, .csv, .txt, .nc or .ppl file")
    plots.add_options(parser, has_network=False)


def show(options: Namespace) -> None:
    if options.query and options.target:
        raise ppl.ModelError("give either queries or targets, not both")
    plots.check(options, [options.saved])
    result = reopen(options.saved)
    if options.plot and (options.shows_model or not isinstance(result, ppl.Posterior | dict)):
        raise ppl.Error("`--plot` draws a posterior", help="save one with `ppl run`, and leave out `--model`")
    if options.shows_model:
        text = _model_of(result)
        output.write(options, output.Plain(text.rstrip(), {"model": text}))
        return
    if options.query or options.target:
        result = _asked(result, options)
    with suppress(BrokenPipeError):
        output.write(options, report_of(result))
    replies = result if isinstance(result, dict) else {}
    posteriors = [result] if isinstance(result, ppl.Posterior) else [each.posterior for each in replies.values()]
    commands.warn_of_faults(posteriors)
    if options.plot:
        plots.write_chart(options, list(replies), posteriors)


def _model_of(result: Any) -> str:
    from ppl.storage.results import question_of
    from ppl.syntax.printer import print_model

    if isinstance(result, dict):
        result = next(iter(result.values())).posterior
    if isinstance(result, ppl.Posterior | ppl.Assignment):
        return print_model(question_of(result).compilations.statements)
    return str(result.model.to_pgm())


def _asked(result: Any, options: Namespace) -> Any:
    from ppl.storage.results import SavedReplies, question_of

    if isinstance(result, ppl.Posterior):
        question = question_of(result)
    elif isinstance(result, SavedReplies) and result.call:
        question = Question(result.compilations, result.call)
    else:
        raise ppl.Error(f"{options.saved} holds no posterior to ask more of", help="save one with `ppl run`")

    def narrowed(targets: Any) -> ppl.Posterior:
        if isinstance(result, SavedReplies):
            return question.infer(targets)
        return ppl.Posterior(result.answer, result.method, question.resolve, targets)

    if options.target:
        return narrowed(question.targets(options.target))
    replies = {}
    for text, query in zip(options.query, map(parse_query, options.query)):
        if query.conditions:
            # New evidence needs a new run, which the saved model and data allow.
            replies[text] = queries.answer(question.compilations, query, question.call, insist=False)
        else:
            _, quantity, parts = queries.prepare(question.compilations, query, question.call)
            replies[text] = queries.reply(narrowed([quantity]), quantity, parts)
    return replies
