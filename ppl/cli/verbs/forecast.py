"""`ppl forecast`: the next steps of each series."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import ppl
from ppl.cli import commands, output
from ppl.cli.inputs import as_told


def add_command(chooser: Any) -> None:
    summary = "forecast the next steps of each series"
    parser = chooser.add_parser("forecast", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(command=forecast)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .pgm file, or the name of a library model")
    add("table", nargs="?", metavar="DATA", help="a data file, as with --data")
    add("--data", action="append", default=[], metavar="FILE", help="a data file; may repeat")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="one more value, which overrides the files")
    add("-n", "--steps", type=int, metavar="N", help="how many; by default, as many as --future has")
    add("--future", dest="new", action="append", default=[], metavar="FILE", help="data for the future steps alone")
    add("--along", metavar="PLATE", help="the plate that is time, if nothing steps along it")
    add("-t", "--target", action="append", metavar="NAME", help="report only this; may repeat")
    add("--do", action="append", default=[], metavar="NAME=VALUE", help="an intervention")
    add("--ignore-unknown", action="store_true", help="skip data that names nothing in the model")
    add("--method", default="auto", metavar="M", help="as for `run`")
    for name in ("--seed", "--threads", "--chains", "--warmup", "--draws", "--max-sweeps"):
        add(name, type=int, metavar="N", help="as for `run`")
    add("--all", action="store_true", help="show every element of long arrays")
    add("--json", action="store_true", help="write JSON instead of tables")
    add("--out", metavar="FILE", help="write to this .json, .csv or .txt file")


def forecast(options: Namespace) -> None:
    from ppl.data.reading import Reading
    from ppl.questions.forecasting import forecast as forecasted

    options.data += [options.table] if options.table else []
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
    found = forecasted(
        model.compilations, commands.call_of(options), options.steps, future, options.target, options.along
    )
    output.write(options, output.Marginals(found))
    commands.warn_of_faults([found])
