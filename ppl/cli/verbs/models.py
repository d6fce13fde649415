"""`ppl models`: the library."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import ppl
from ppl import library
from ppl.cli import output
from ppl.cli.arguments import add_shared
from ppl.data.files import read_text
from ppl.errors import did_you_mean
from ppl.results.tables import show_table
from ppl.storage.reports import Plain

SUMMARY = "list the library's models, or print one"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a model to print")
    add_shared(parser, "--json")


def run(options: Namespace) -> None:
    texts = {name: read_text(path) for name, path in library.model_paths().items()}
    if options.name is None:
        titles = {name: text.partition("\n")[0].removeprefix("# ") for name, text in texts.items()}
        output.write(options, Plain(show_table(["", ""], list(titles.items()), left=2), titles))
    elif options.name in texts:
        output.write(options, Plain(texts[options.name].rstrip(), {options.name: texts[options.name]}))
    else:
        cure = did_you_mean(options.name, texts, "`ppl models` lists them")
        raise ppl.ModelError(f"there is no library model `{options.name}`", help=cure)
