"""`ppl forecast`: the next steps of each series."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, GIVEN, MANY, WHOLE_NUMBER, add_inference, add_shared
from ppl.cli.inputs import as_told, call_of
from ppl.storage.reports import Marginals

SUMMARY = "forecast the next steps of each series"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", "files", *DATA)
    add = parser.add_argument
    add("-n", "--steps", **WHOLE_NUMBER, help="how many; by default, as many as --future has")
    add("--future", dest="new", **MANY, metavar="FILE", help="data for the future steps alone")
    add("--along", metavar="PLATE", help="the plate that is time, if nothing steps along it")
    add_shared(parser, "-t/--target", *GIVEN, "--all")
    output.add_options(parser)
    add_inference(parser)


def run(options: Namespace) -> None:
    from ppl.data.reading import Reading
    from ppl.questions.forecasting import forecast

    model, future = ppl.load(options.model), as_told(options, options.new) if options.new else None
    if isinstance(future, Reading):
        # The future has no column for what is to be forecast.
        variables = model.compilations.plain.program.variables
        kept = {
            name: held
            for name, held in future.columns.items()
            if name not in variables or variables[name].role != "node"
        }
        future = Reading(future.source, kept, future.form)
    found = forecast(model.compilations, call_of(options), options.steps, future, options.target, options.along)
    output.write(options, Marginals(found))
    output.warn_of_faults([found])
