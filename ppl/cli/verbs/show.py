"""`ppl show`: a saved result again, or further questions of it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

import ppl
from ppl.cli import output, plots
from ppl.cli.arguments import SWITCH, add_shared
from ppl.cli.inputs import queries_of
from ppl.ir import tree
from ppl.questions import queries
from ppl.questions.asking import Question
from ppl.storage.files import SUFFIXES, reopen
from ppl.storage.reports import Plain, Predicted, report_of

SUMMARY = "show a result that was saved as .ppl, or ask more of it"


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("saved", metavar="FILE", help="a .ppl or .topics file")
    add("--model", dest="shows_model", **SWITCH, help="print the model instead; of a fit, the fitted one")
    plots.add_options(parser, has_network=False)
    add_shared(parser, "-q/--query", "-t/--target", "--log-evidence", "--all")
    output.add_options(parser, SUFFIXES)


def run(options: Namespace) -> None:
    asked = queries_of(options)
    plots.check(options)
    result = reopen(options.saved)
    if options.plot and (options.shows_model or not isinstance(result, ppl.Posterior | dict)):
        raise ppl.Error("`--plot` draws a posterior", help="save one with `ppl run`, and leave out `--model`")
    if options.shows_model:
        text = _model_of(result)
        output.write(options, Plain(text.rstrip(), {"model": text}))
        return
    if options.query or options.target:
        result = _asked(result, asked, options)
    if options.log_evidence and not isinstance(result, ppl.Predictions):
        raise ppl.Error(f"`--log-evidence` is for predictions, and {options.saved} holds none")
    with suppress(BrokenPipeError):
        output.write(options, Predicted(result, True) if options.log_evidence else report_of(result))
    replies = result if isinstance(result, dict) else {}
    posteriors = [result] if isinstance(result, ppl.Posterior) else [each.posterior for each in replies.values()]
    output.warn_of_faults(posteriors)
    output.warn_unless(bool(posteriors) or getattr(result, "converged", True))
    if options.plot:
        plots.write_chart(options, list(replies), posteriors)


def _model_of(result: Any) -> str:
    from ppl.storage.results import compilations_of
    from ppl.syntax.printer import print_model

    return str(result.model.to_pgm()) if hasattr(result, "model") else print_model(compilations_of(result).statements)


def _asked(result: Any, asked: dict[str, tree.Query], options: Namespace) -> Any:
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
    for text, query in asked.items():
        if query.conditions:
            # New evidence needs a new run, which the saved model and data allow.
            replies[text] = queries.answer(question.compilations, query, question.call, insist=False)
        else:
            _, quantity, parts = queries.prepare(question.compilations, query, question.call)
            replies[text] = queries.reply(narrowed([quantity]), quantity, parts)
    return replies
