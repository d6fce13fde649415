"""`ppl markov`: what a model's Markov chain does before anything is observed."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, MANY, WHOLE_NUMBER, add_shared
from ppl.cli.inputs import call_of
from ppl.results.tables import show_chance, show_table
from ppl.storage.reports import Plain

SUMMARY = "describe a model's Markov chain: its properties and its distributions"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", *DATA)
    add = parser.add_argument
    add("--node", metavar="NAME", help="the chain, if there are several")
    add("--start", metavar="STATE", help="begin here, and not as the model does")
    add("--step", dest="moves", **MANY, **WHOLE_NUMBER, help="the marginal after N moves")
    add("--sequence", **MANY, metavar="A,B,...", help="its probability; may repeat")
    output.add_options(parser, output.TEXTS)


def run(options: Namespace) -> None:
    from ppl.markov import Chain

    call = call_of(options)
    chain = Chain.of(ppl.load(options.model), call.data, options.node, call.ignore_unknown)
    properties = {name: getattr(chain, f"is_{name}") for name in ("irreducible", "aperiodic", "reversible")}
    closed = chain.closed_classes
    limits = {"stationary" + f" from {each[0]}" * (len(closed) > 1): chain.stationary(each[0]) for each in closed}
    columns = limits | {f"step {step}": chain.marginal(step, options.start) for step in options.moves}
    chances = {
        text: chain.probability([word.strip() for word in text.split(",")], options.start) for text in options.sequence
    }
    rows = [
        [str(state), *(show_chance(each[at]) for each in columns.values())] for at, state in enumerate(chain.states)
    ]
    lines = [", ".join(name if holds else f"not {name}" for name, holds in properties.items())]
    lines += [f"P({text}) = {chance:.6g}" for text, chance in chances.items()]
    facts = {"states": list(chain.states), **properties, **columns, "sequences": chances}
    output.write(options, Plain(show_table(["", *columns], rows) + "\n\n" + "\n".join(lines), facts))
