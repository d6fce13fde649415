"""`ppl repl`: the prompt that `ppl` alone gives, with a model already loaded."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from shlex import join, quote

from ppl.cli.arguments import add_shared

SUMMARY = "build and question a model at a prompt, as `ppl` alone does"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a model's file, or the name of a library model")
    add_shared(parser, "--data")


def run(options: Namespace) -> int:
    from ppl.cli.repl.running import repl

    opening = [f":load {quote(options.model)}"] if options.model else []
    if options.data:
        names = ("header", "sheet", "encoding", "decimal")
        reading = [f"--{name}={value}" for name in names if (value := getattr(options, name))]
        opening.append(f":data {join([*options.data, *reading, *(f'--column={each}' for each in options.column)])}")
    return repl(opening)
