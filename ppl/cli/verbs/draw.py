"""`ppl draw`: a diagram of a model."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, GIVEN, add_inference, add_shared
from ppl.cli.inputs import call_of
from ppl.cli.plots import check_picture

SUMMARY = "draw a model: its plates, its factor graph, or its network with the marginals"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", *DATA, *GIVEN)
    add = parser.add_argument
    add("picture", nargs="?", metavar="OUTPUT", help="a .svg, .png, .pdf or .dot file; by default, print it as SVG")
    add("-o", "--out", dest="named_picture", metavar="OUTPUT", help="another way to give OUTPUT")
    add("--kind", default="plates", choices=("plates", "factors", "network"), help="default plates")
    add("--observed", action="extend", nargs="+", default=[], metavar="NAME", help="shade these, with no data")
    add_inference(parser)


def run(options: Namespace) -> None:
    from ppl.pictures import dot, drawing

    if path := output.named_once(options.picture, options.named_picture):
        check_picture(path, dot.Diagram.formats, options)
    model = ppl.load(options.model)
    diagram = drawing.draw(model.compilations, call_of(options), options.kind, options.observed)
    if path:
        diagram.save(path)
    else:
        sys.stdout.write(diagram.svg)
