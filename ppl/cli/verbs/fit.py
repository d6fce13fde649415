"""`ppl fit`: estimate a model's parameters."""

from __future__ import annotations

import sys
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ppl
from ppl.cli import commands, output
from ppl.cli.inputs import as_told
from ppl.formats import files
from ppl.saving import is_same_file

if TYPE_CHECKING:
    from ppl.questions.asking import Call

# Besides those that other commands have too.
_OPTIONS = ("weights", "smoothing", "strength")
_RESULT_SUFFIXES = (".ppl", ".json", ".csv", ".txt")


def add_command(chooser: Any) -> None:
    summary = "estimate a model's parameters from data"
    parser = chooser.add_parser("fit", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(command=fit)
    add_data_options(parser)
    add = parser.add_argument
    add("--smoothing", type=_smoothing, metavar="HOW", help="of tables: dirichlet, bdeu, none, or a count to add")
    add("--strength", type=float, metavar="X", help="dirichlet's count for each cell (0.5), or bdeu's for a table (1)")
    add(
        "--method",
        default="auto",
        metavar="M",
        help="how to infer the hidden nodes; for a field, exact or pseudo-likelihood",
    )
    add("--max-iter", type=int, metavar="N", help="default 1000")
    add("--tol", type=float, metavar="X", help="the gain in log likelihood that may be left (default 1e-8)")
    add("--restarts", type=int, metavar="N", help="how many starts to try")
    add("--seed", type=int, metavar="N")
    add("--partitions", metavar="PATTERN", help="files of independent data, for the workers of --scheduler to read")
    add("--all", action="store_true", help="show every number")
    add("--json", action="store_true", help="write JSON instead of a table")
    add(
        "--out",
        dest="result",
        metavar="FILE",
        help="the model, as .pgm or the like; or the whole fit, as .ppl, .json or .csv",
    )


def add_data_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .pgm file, another tool's file, or the name of a library model")
    add("table", nargs="?", metavar="DATA", help="a data file, as with --data")
    add("--data", action="append", default=[], metavar="FILE", help="a data file; may repeat")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="one more value, such as a start")
    add("--ignore-unknown", action="store_true", help="skip data that names nothing in the model")
    add("--weights", metavar="COLUMN", help="the column that says how many times each row counts")
    add("--max-memory", type=float, metavar="GB", help="for exact inference")
    add("--threads", type=int, metavar="N")


def _smoothing(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def call_of(options: Namespace) -> Call:
    options.data += [options.table] if options.table else []
    own = {name: value for name in _OPTIONS if (value := getattr(options, name, None)) is not None}
    call = commands.call_of(options)
    return replace(call, options={**call.options, **own})


def fit(options: Namespace) -> None:
    from ppl.learning.fitting import fit as fitted

    is_model = bool(options.result) and Path(options.result).suffix.lower() not in _RESULT_SUFFIXES
    options.out = None if is_model else options.result
    commands.check_out(options)
    if is_model:
        files.check_extension(Path(options.result))
        for given in (options.model, options.table or options.model, *options.data):
            if is_same_file(given, options.result):
                raise ppl.Error(f"`--out` would overwrite {given}, which is an input", help="write to another file")
    model, call = ppl.load(options.model), call_of(options)
    if options.partitions:
        parts = [as_told(options, path) for path in ppl.partitions(options.partitions).parts]
        # A library model's sample observations are no part of them.
        call = replace(call, data=[ppl.partitions(parts), *call.data[1:]])
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = fitted(model.compilations, call, model.rewritten)
    if is_model:
        found.model.save(options.result)
    output.write(options, output.Estimated(found))
    if not found.converged:
        print(" ".join(["warning: the fit did not converge.", *found.notes]), file=sys.stderr)
