"""`ppl draw`: a diagram of a model."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

import ppl
from ppl.cli import commands
from ppl.cli.plots import check_picture


def add_command(chooser: Any) -> None:
    summary = "draw a model: its plates, its factor graph, or its network with the marginals"
    parser = chooser.add_parser("draw", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(command=draw)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's file, or the name of a library model")
    add("picture", nargs="?", metavar="OUTPUT", help="a .svg, .png, .pdf or .dot file; by default, print it as SVG")
    add("-o", "--out", dest="named_picture", metavar="OUTPUT", help="another way to give OUTPUT")
    add("--kind", default="plates", choices=("plates", "factors", "network"), help="default plates")
    add("--data", action="append", default=[], metavar="FILE", help="what it observes is shaded; may repeat")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="one more value, which overrides the files")
    add("--observed", action="extend", nargs="+", default=[], metavar="NAME", help="shade these, with no data")
    add("--ignore-unknown", action="store_true", help="skip data that names nothing in the model")
    add("--do", action="append", default=[], metavar="NAME=VALUE", help="an intervention, for a network")
    add("--method", default="auto", metavar="M", help="how to find a network's marginals")
    add("--seed", type=int, metavar="N")


def draw(options: Namespace) -> None:
    from ppl.pictures import dot, drawing

    if options.picture and options.named_picture:
        raise ppl.Error("the output is given twice", help="keep one")
    if path := options.picture or options.named_picture:
        check_picture(path, dot.Diagram.formats, (options.model, *options.data))
    model = ppl.load(options.model)
    diagram = drawing.draw(model.compilations, commands.call_of(options), options.kind, options.observed)
    if path:
        diagram.save(path)
    else:
        sys.stdout.write(diagram.svg)
