"""`ppl graph`: questions about a model's structure."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import NamedTuple

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, add_shared
from ppl.cli.inputs import call_of
from ppl.errors import counted
from ppl.results.tables import show_table
from ppl.storage.reports import Plain
from ppl.structure.graph import Graph

SUMMARY = "ask about a model's structure: separation, blankets, cliques and more"


def _edges(graph: Graph, options: Namespace) -> Plain:
    lines = [f"{counted(len(graph.nodes), 'variable')}: {', '.join(graph.nodes)}", counted(len(graph.edges), "edge")]
    lines += [f"{parent} -> {child}" for parent, child in graph.edges]
    return Plain("\n".join(lines), {"nodes": graph.nodes, "edges": graph.edges})


def _separated(graph: Graph, options: Namespace) -> Plain:
    (first, second), given = options.names, options.given
    is_separated = graph.d_separated(first, second, given)
    text = f"{first} is {'separated' if is_separated else 'not separated'} from {second}"
    return Plain(text + f" given {', '.join(given)}" * bool(given), {"separated": is_separated})


def _blanket(graph: Graph, options: Namespace) -> Plain:
    blanket = graph.view.blanket(options.names)
    return Plain(", ".join(blanket) or "the blanket is empty", {"blanket": blanket})


def _independencies(graph: Graph, options: Namespace) -> Plain:
    found = graph.independencies(options.names or None)
    text = "\n".join(map(str, found)) or "the graph implies no independence"
    return Plain(text, {"independencies": [each._asdict() for each in found]})


def _moral(graph: Graph, options: Namespace) -> Plain:
    moral = graph.moral_graph()
    joined = {name for edge in moral.edges for name in edge}
    lines = [f"{a} -- {b}" for a, b in moral.edges] + [name for name in moral.nodes if name not in joined]
    return Plain("\n".join(lines), moral._asdict())


def _cliques(graph: Graph, options: Namespace) -> Plain:
    cliques = graph.maximal_cliques()
    return Plain("\n".join(map(", ".join, cliques)), {"cliques": cliques})


def _factorisation(graph: Graph, options: Namespace) -> Plain:
    formula = graph.factorisation()
    return Plain(formula, {"factorisation": formula})


def _parameters(graph: Graph, options: Namespace) -> Plain:
    from ppl.structure.parameters import free_parameters

    counts = free_parameters(graph.view)
    total = sum(counts.values())
    if total.bit_length() > _MOST_BITS:
        raise ppl.Intractable(f"the count of free parameters is about 2^{total.bit_length() - 1:,}, too long to print")
    table = [show_table(["", ""], [(name, f"{count:,}") for name, count in counts.items()], left=1)] if counts else []
    return Plain("\n".join([*table, counted(total, "free parameter")]), {"free_parameters": total, "parts": counts})


class _Question(NamedTuple):
    answer: Callable[[Graph, Namespace], Plain]
    # The names that follow it, as the help shows them.
    takes: str = ""


_MOST_BITS = 10_000
_QUESTIONS = {
    "edges": _Question(_edges),
    "separated": _Question(_separated, "A B"),
    "blanket": _Question(_blanket, "A..."),
    "independencies": _Question(_independencies, "[A...]"),
    "moral": _Question(_moral),
    "cliques": _Question(_cliques),
    "factorisation": _Question(_factorisation),
    "parameters": _Question(_parameters),
}


def run(options: Namespace) -> None:
    question, count = _QUESTIONS[options.question], len(options.names)
    if not {"": count == 0, "A B": count == 2, "A...": count > 0, "[A...]": True}[question.takes]:
        cure = f"write `ppl graph MODEL {f'{options.question} {question.takes}'.strip()}`"
        cure += "; join several names on one side with commas" * (count > 2 and question.takes == "A B")
        raise ppl.ModelError(f"`{options.question}` cannot take {counted(count, 'name')}", help=cure)
    if options.given and question.answer is not _separated:
        raise ppl.ModelError("only `separated` takes `--given`")
    graph = ppl.load(options.model).graph
    if question.answer not in (_edges, _factorisation):
        graph = graph.with_data(call_of(options).data, options.ignore_unknown)
    output.write(options, question.answer(graph, options))


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", *DATA)
    add, usage = parser.add_argument, "; ".join(f"{name} {each.takes}".strip() for name, each in _QUESTIONS.items())
    add("question", nargs="?", default="edges", choices=_QUESTIONS, metavar="QUESTION", help=usage)
    add("names", nargs="*", metavar="NAME", help="a variable, an element such as x[3], or several joined by commas")
    add("--given", action="extend", nargs="+", default=[], metavar="NAME", help="what is known, for `separated`")
    output.add_options(parser, output.TEXTS)
