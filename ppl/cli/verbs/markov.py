"""`ppl markov`: what a model's Markov chain does before anything is observed."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import ppl
from ppl.cli import commands, output
from ppl.results.summary import show_chance, show_table


def add_command(chooser: Any) -> None:
    summary = "describe a model's Markov chain: its properties and its distributions"
    parser = chooser.add_parser("markov", help=summary, description=summary[0].upper() + summary[1:] + ".")
    parser.set_defaults(command=markov)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .pgm file, or the name of a library model")
    add("--data", action="append", default=[], metavar="FILE", help="the model's inputs; may repeat")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="one more value, which overrides the files")
    add("--ignore-unknown", action="store_true", help="skip data that names nothing in the model")
    add("--node", metavar="NAME", help="the chain, if there are several")
    add("--step", dest="moves", action="append", default=[], type=int, metavar="N", help="the marginal after N moves")
    add("--sequence", action="append", default=[], metavar="A,B,...", help="its probability; may repeat")
    add("--json", action="store_true", help="write JSON instead of tables")
    add("--out", metavar="FILE", help="write to this .json or .txt file")


def markov(options: Namespace) -> None:
    from ppl.markov import Chain

    call = commands.call_of(options)
    chain = Chain.of(ppl.load(options.model), call.data, options.node, call.ignore_unknown)
    properties = {name: getattr(chain, f"is_{name}") for name in ("irreducible", "aperiodic", "reversible")}
    closed = chain.closed_classes
    limits = {"stationary" + f" from {each[0]}" * (len(closed) > 1): chain.stationary(each[0]) for each in closed}
    columns = limits | {f"step {step}": chain.marginal(step) for step in options.moves}
    chances = {text: chain.probability([word.strip() for word in text.split(",")]) for text in options.sequence}
    rows = [
        [str(state), *(show_chance(each[at]) for each in columns.values())] for at, state in enumerate(chain.states)
    ]
    lines = [", ".join(name if holds else f"not {name}" for name, holds in properties.items())]
    lines += [f"P({text}) = {chance:.6g}" for text, chance in chances.items()]
    facts = {"states": list(chain.states), **properties, **columns, "sequences": chances}
    output.write(options, output.Plain(show_table(["", *columns], rows) + "\n\n" + "\n".join(lines), facts))
