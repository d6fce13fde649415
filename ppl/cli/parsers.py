"""From the words of a command line to its options."""

from __future__ import annotations

import os
import pkgutil
from argparse import ArgumentParser, Namespace
from importlib import import_module

import ppl
from ppl.cli import verbs
from ppl.cli.arguments import add_reading


def parsers(chosen: str = "") -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """The whole, and each command's. If one is `chosen`, the others are left out, to save importing them."""
    description = "Inference on probabilistic graphical models. With no command, it gives a prompt."
    whole = ArgumentParser(prog="ppl", description=description)
    whole.add_argument("--version", action="version", version=f"ppl {ppl.__version__}")
    chooser, names = (
        whole.add_subparsers(metavar="COMMAND"),
        [each.name for each in pkgutil.iter_modules(verbs.__path__)],
    )
    for name in [chosen] if chosen in names else names:
        verb = import_module(f"{verbs.__name__}.{name}")
        parser = chooser.add_parser(
            name, help=verb.SUMMARY, description=f"{verb.SUMMARY[0].upper()}{verb.SUMMARY[1:]}."
        )
        parser.set_defaults(command=verb.run)
        verb.declare(parser)
        if parser.get_default("data") is not None:
            add_reading(parser)
    return whole, chooser.choices


def options_of(words: list[str]) -> Namespace:
    words = words or ["repl"]
    whole, own = parsers(words[0])
    # Only a command's own parser lets options stand between its optional arguments.
    options = own[words[0]].parse_intermixed_args(words[1:]) if words[0] in own else whole.parse_args(words)
    for word in getattr(options, "files", ()):
        if not (os.path.exists(word) or "." in word) or word.startswith("P("):
            own[words[0]].error(f"there is no data file `{word}`" + "; a query follows -q" * word.startswith("P("))
        options.data = [*options.data, word]
    return options if "command" in options else whole.error("a command is needed")
