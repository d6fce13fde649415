"""`ppl convert`: a model from one file format to another."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import ppl
from ppl.cli import output
from ppl.cli.arguments import add_shared
from ppl.cli.inputs import as_told, sample_of
from ppl.data.files import extension
from ppl.formats import files

SUMMARY = "write a model in another file format"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", "--data")
    add = parser.add_argument
    formats = ".pgm, .bif, .bifxml, .net, .xdsl or .uai, with or without .gz"
    add("result", nargs="?", metavar="OUTPUT", help=f"a file that ends in {formats}; by default, print it as .pgm")
    add("-o", "--out", dest="named_result", metavar="OUTPUT", help="another way to give OUTPUT")


def run(options: Namespace) -> None:
    if not (result := output.named_once(options.result, options.named_result)):
        if options.data:
            raise ppl.Error("`--data` needs an output file", help="name one, such as out.pgm")
        sys.stdout.write(ppl.load(options.model).to_pgm())
        return
    path = Path(result)
    files.check_extension(path)
    for each in [path, files.evidence_path(path)] if extension(path) == ".uai" else [path]:
        output.check_destination(each, options)
    # A .pgm file needs no sizes or inputs.
    sample = None if extension(path) == ".pgm" else sample_of(options)
    data = sample or as_told(options, options.data) or None
    for extra in ppl.load(options.model).save(path, data)[1:]:
        print(f"the evidence is in {extra}", file=sys.stderr)
