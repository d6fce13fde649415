"""`ppl repl`: the prompt that `ppl` alone gives, with a model already loaded."""

from __future__ import annotations

from argparse import Namespace
from shlex import join, quote
from typing import Any


def add_command(chooser: Any) -> None:
    summary = "build and question a model at a prompt, as `ppl` alone does"
    parser = chooser.add_parser("repl", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(command=start, model=None, data=[])
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a model's file, or the name of a library model")
    parser.add_argument("--data", action="append", metavar="FILE", help="a data file; may repeat")


def start(options: Namespace) -> int:
    from ppl.cli.repl.running import repl

    opening = [f":load {quote(options.model)}"] if options.model else []
    if options.data:
        names = ("header", "sheet", "encoding", "decimal")
        reading = [f"--{name}={value}" for name in names if (value := getattr(options, name))]
        opening.append(f":data {join([*options.data, *reading, *(f'--column={each}' for each in options.column)])}")
    return repl(opening)
