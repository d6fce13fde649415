"""`ppl convert`: a model from one file format to another."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import ppl
from ppl import library
from ppl.cli.inputs import as_told
from ppl.data.files import extension
from ppl.formats import files
from ppl.saving import is_same_file


def add_command(chooser: Any) -> None:
    summary = "write a model in another file format"
    parser = chooser.add_parser("convert", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(command=convert)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file in any format, or the name of a library model")
    formats = ".pgm, .bif, .bifxml, .net, .xdsl or .uai, with or without .gz"
    add("result", nargs="?", metavar="OUTPUT", help=f"a file that ends in {formats}; by default, print it as .pgm")
    add("-o", "--out", dest="named_result", metavar="OUTPUT", help="another way to give OUTPUT")
    add("--data", action="append", default=[], metavar="FILE", help="inputs, sizes and evidence; may repeat")


def convert(options: Namespace) -> None:
    if options.result and options.named_result:
        raise ppl.Error("the output is given twice", help="keep one")
    if not (result := options.result or options.named_result):
        if options.data:
            raise ppl.Error("`--data` needs an output file", help="name one, such as out.pgm")
        sys.stdout.write(ppl.load(options.model).to_pgm())
        return
    path = Path(result)
    files.check_extension(path)
    outputs = [path, files.evidence_path(path)] if extension(path) == ".uai" else [path]
    for given in (options.model, library.model_paths().get(options.model), *options.data):
        if given and any(is_same_file(given, each) for each in outputs):
            raise ppl.Error(f"this would overwrite {given}, which is an input", help="write to another file")
    # A .pgm file needs no sizes or inputs.
    is_sampled = not (options.data or extension(path) == ".pgm" or os.path.isfile(options.model))
    data = library.sample_data(options.model) if is_sampled else as_told(options, options.data) or None
    for extra in ppl.load(options.model).save(path, data)[1:]:
        print(f"the evidence is in {extra}", file=sys.stderr)
