"""`ppl distance`: how two models' graphs differ."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import ppl
from ppl.cli import output
from ppl.cli.arguments import add_shared
from ppl.results.tables import show_table
from ppl.storage.reports import Plain

SUMMARY = "count the edges in which two models' CPDAGs differ"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs=2, metavar="MODEL", help="a file in any format, or the name of a library model")
    add_shared(parser, "--json")


def run(options: Namespace) -> None:
    from ppl.structure.equivalence import differences

    first, second = (ppl.load(name).graph.pattern for name in options.models)
    pairs = [(first.show(*pair), second.show(*pair)) for pair in differences(first, second)]
    lines = [f"structural Hamming distance {len(pairs)}"]
    if pairs:
        lines.append(show_table(options.models, [[edge or "no edge" for edge in pair] for pair in pairs], left=2))
    facts = {"distance": len(pairs), "differences": [[edge or None for edge in pair] for pair in pairs]}
    output.write(options, Plain("\n".join(lines), facts))
