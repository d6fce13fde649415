"""`ppl predict`: a posterior for each row of a table."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, GIVEN, add_inference, add_shared
from ppl.cli.inputs import as_told, call_of
from ppl.storage.files import WHOLE
from ppl.storage.reports import Predicted

SUMMARY = "find a posterior for each row of a table of cases, as CSV"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model")
    parser.add_argument("table", nargs="?", metavar="TABLE", help="the cases; by default, the last --data")
    add_shared(parser, *DATA, "-t/--target", "--log-evidence", *GIVEN, "--scheduler")
    output.add_options(parser, (WHOLE, *output.TABLES))
    add_inference(parser)


def run(options: Namespace) -> None:
    from ppl.questions.prediction import predict

    if not (options.table or options.data):
        raise ppl.DataError("`predict` needs a table of cases", help="write `ppl predict MODEL cases.csv`")
    model, table = ppl.load(options.model), options.table or options.data.pop()
    # The options for reading are about the cases.
    table, options.column, options.header = as_told(options, table), [], None
    # A library model's sample observations are no part of anyone's cases.
    found = predict(model.compilations, table, options.target, call_of(options, {}))
    output.write(options, Predicted(found, options.log_evidence))
    output.warn_unless(found.converged)
