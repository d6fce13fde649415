"""`ppl distance`: how two models' graphs differ."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import ppl
from ppl.cli import output
from ppl.results.summary import show_table


def add_command(chooser: Any) -> None:
    summary = "count the edges in which two models' CPDAGs differ"
    parser = chooser.add_parser("distance", help=summary, description=summary[0].upper() + summary[1:] + ".")
    parser.set_defaults(command=distance)
    parser.add_argument("models", nargs=2, metavar="MODEL", help="a file in any format, or the name of a library model")
    parser.add_argument("--json", action="store_true", help="write JSON instead of a table")


def distance(options: Namespace) -> None:
    from ppl.structure.equivalence import differences

    first, second = (ppl.load(name).graph.pattern for name in options.models)
    pairs = [(first.show(*pair), second.show(*pair)) for pair in differences(first, second)]
    lines = [f"structural Hamming distance {len(pairs)}"]
    if pairs:
        lines.append(show_table(options.models, [[edge or "no edge" for edge in pair] for pair in pairs], left=2))
    facts = {"distance": len(pairs), "differences": [[edge or None for edge in pair] for pair in pairs]}
    output.write(options, output.Plain("\n".join(lines), facts))
