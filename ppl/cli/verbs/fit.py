"""`ppl fit`: estimate a model's parameters."""

from __future__ import annotations

import sys
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, GIVEN, NUMBER, WHOLE_NUMBER, add_shared
from ppl.cli.inputs import call_of
from ppl.formats import files
from ppl.storage.files import WHOLE
from ppl.storage.reports import Estimated

SUMMARY = "estimate a model's parameters from data"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", "files", *DATA, *GIVEN, "--weights", "--smoothing", "--strength")
    add = parser.add_argument
    add("--method", default="auto", metavar="M", help="for the hidden nodes; of a field, exact or pseudo-likelihood")
    add("--max-iter", **WHOLE_NUMBER, help="default 1000")
    add("--tol", **NUMBER, help="the gain in log likelihood that may be left (default 1e-8)")
    add("--restarts", **WHOLE_NUMBER, help="how many starts to try")
    add_shared(parser, "--seed", "--threads", "--max-memory", "--scheduler", "--partitions", "--all", "--json")
    add(
        "--out",
        dest="result",
        metavar="FILE",
        help="the model, as .pgm or the like; or the fit, as .ppl, .json or .csv",
    )
    parser.set_defaults(suffixes=(WHOLE, *output.TABLES))


def run(options: Namespace) -> None:
    from ppl.learning.fitting import fit

    is_model = bool(options.result) and Path(options.result).suffix.lower() not in options.suffixes
    options.out = None if is_model else options.result
    output.check(options)
    if is_model:
        files.check_extension(Path(options.result))
        output.check_destination(options.result, options)
    model, call = ppl.load(options.model), call_of(options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = fit(model.compilations, call, model.rewritten)
    if is_model:
        found.model.save(options.result)
    output.write(options, Estimated(found))
    if not found.converged:
        print(" ".join(["warning: the fit did not converge.", *found.notes]), file=sys.stderr)
