"""The picture that `--plot` writes."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import ppl
from ppl.cli.output import check_destination

if TYPE_CHECKING:
    from ppl.ir import tree
    from ppl.questions.asking import Call

# Of a network that is drawn without being asked for.
_MOST_NODES = 250
_KINDS = ("auto", "density", "intervals", "trace", "rank", "autocorrelation", "sequence", "grid", "largest", "network")


def add_options(parser: argparse.ArgumentParser, has_network: bool = True) -> None:
    kinds = [kind for kind in _KINDS if has_network or kind != "network"]
    add = parser.add_argument_group("pictures").add_argument
    add("--plot", metavar="FILE", help="also draw the answer, in a .svg, .png or .pdf file")
    add("--plot-kind", default="auto", choices=kinds, metavar="KIND", help=", ".join(kinds))


def check_picture(path: str, formats: Sequence[str], options: argparse.Namespace) -> None:
    from ppl.pictures.picture import format_of

    format_of(path, formats)
    check_destination(path, options)


def check(options: argparse.Namespace) -> None:
    """Before the run, which may be long."""
    if not options.plot:
        if options.plot_kind != "auto":
            raise ppl.Error("`--plot-kind` needs a file to draw in", help="add `--plot FILE`")
        return
    from ppl.pictures import chart, dot

    is_network = options.plot_kind == "network"
    check_picture(options.plot, (dot.Diagram if is_network else chart.Chart).formats, options)
    if not is_network:
        chart.require_matplotlib()
    elif Path(options.plot).suffix.lower() != ".dot":
        dot.require_graphviz()


def write(
    options: argparse.Namespace,
    model: ppl.Model,
    call: Call,
    queries: Mapping[str, tree.Query],
    posteriors: Sequence[ppl.Posterior],
) -> None:
    """There is a posterior for each of the `queries`, by title, or just one if there are none."""
    if not options.plot:
        return
    from ppl.pictures import dot, drawing

    nodes, is_whole = model.compilations.plain.program.nodes, not (queries or options.target)
    is_network = is_whole and 1 < len(nodes) <= _MOST_NODES and all(node.domain and not node.axes for node in nodes)
    if options.plot_kind == "network" or (options.plot_kind == "auto" and is_network and dot.find_graphviz()):
        conditions = {query.conditions for query in queries.values()} if options.query else set()
        if len(conditions) > 1:
            raise ppl.Error("a network shows one posterior, but the queries have different conditions")
        call = replace(call, conditions=next(iter(conditions), ()))
        drawing.network(model.compilations, call, posteriors[0] if is_whole else None).save(options.plot)
    else:
        write_chart(options, list(queries), posteriors)


def write_chart(options: argparse.Namespace, titles: Sequence[str], posteriors: Sequence[ppl.Posterior]) -> None:
    from ppl.pictures import plotting

    subjects = [
        plotting.Subject.of(marginal, title)
        for title, posterior in zip_longest(titles, posteriors)
        for marginal, _ in posterior.summary().parts
    ]
    named = subjects if options.query or options.target else plotting.suited(subjects, options.plot_kind)
    plotting.chart_of(named, options.plot_kind, posteriors).save(options.plot)
