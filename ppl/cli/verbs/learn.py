"""`ppl learn`: a network from a table."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import ppl
from ppl.cli import output
from ppl.cli.arguments import MANY, NUMBER, WHOLE_NUMBER, add_reading, add_shared
from ppl.cli.inputs import as_told
from ppl.formats import files
from ppl.storage.reports import Plain

SUMMARY = "learn a network's graph and numbers from a table"
_PASSED_ON = (
    *("score", "prior_rows", "tabu", "restarts", "test", "alpha", "max_given", "root", "target", "treewidth"),
    *("max_parents", "weights", "smoothing", "strength", "bootstrap", "seed", "threads", "executor"),
)


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", metavar="TABLE", help="a row for each case, and a column for each variable")
    add("-o", "--out", dest="result", metavar="FILE", help="a .pgm file or another format; by default, print the model")
    methods = "auto, hill-climbing, tabu, pc, grow-shrink, chow-liu, tan or treewidth"
    add("--method", default="auto", metavar="M", help=methods)
    add("--bootstrap", **WHOLE_NUMBER, help="say how often each edge is found in N other samples")
    add_shared(parser, "--weights", "--smoothing", "--strength", "--seed", "--threads", "--scheduler", "--json")
    add = parser.add_argument_group("columns").add_argument
    add("--ignore", **MANY, metavar="NAME,...", help="leave these out")
    add("--discrete", **MANY, metavar="NAME,...", help="their values are states")
    add("--continuous", **MANY, metavar="NAME,...", help="their values are measurements")
    add = parser.add_argument_group("what is known").add_argument
    add("--require", "--required", **MANY, metavar='"A -> B"', help="an edge to have; may repeat")
    add("--forbid", "--forbidden", **MANY, metavar='"A -> B"', help="an edge not to have; may repeat")
    add("--tier", **MANY, metavar="NAME,...", help="repeat it, earliest first; no edge runs to an earlier tier")
    add("--max-parents", **WHOLE_NUMBER)
    add = parser.add_argument_group("the method's own").add_argument
    add("--score", metavar="NAME", help="auto, bic, aic, bdeu or gaussian")
    add("--prior-rows", **NUMBER, help="BDeu's equivalent sample size (default 1)")
    add("--tabu", **WHOLE_NUMBER, help="the length of the tabu list")
    add("--restarts", **WHOLE_NUMBER)
    add("--test", metavar="NAME", help="auto, g, chi-square or fisher-z")
    add("--alpha", **NUMBER, help="the tests' level (default 0.01)")
    add("--max-given", **WHOLE_NUMBER, help="the largest set that may separate two nodes")
    add("--root", metavar="NAME", help="of the tree")
    add("--target", metavar="NAME", help="the class, for tan")
    add("--treewidth", **WHOLE_NUMBER, help="default 2")
    add_reading(parser)


def _names(texts: list[str]) -> list[str]:
    """A name with a comma goes in double quotes, as in a CSV file."""
    import csv

    return [name.strip() for row in csv.reader(map(str.strip, texts), skipinitialspace=True) for name in row]


def _edges(texts: list[str], flag: str) -> list[list[str]]:
    for text in texts:
        if text.count("->") != 1:
            raise ppl.Error(f"`{flag}` takes an edge, not `{text}`", help='write it in quotes, as "smoker -> cancer"')
    return [text.split("->") for text in texts]


def run(options: Namespace) -> None:
    if options.result:
        files.check_extension(Path(options.result))
        output.check_destination(options.result, options)
    model = ppl.learn_structure(
        as_told(options, options.table),
        options.method,
        required=_edges(options.require, "--require"),
        forbidden=_edges(options.forbid, "--forbid"),
        tiers=[_names([tier]) for tier in options.tier],
        **{name: _names(getattr(options, name)) for name in ("ignore", "discrete", "continuous")},
        **{name: getattr(options, name) for name in _PASSED_ON},
    )
    if options.result:
        model.save(options.result)
    if options.json or options.result:
        lines = [model.findings.headline, *model.findings.remarks()]
        output.write(options, Plain("\n".join(lines), _facts(model)))
    else:
        sys.stdout.write(model.to_pgm())


def _facts(model: ppl.LearnedModel) -> dict[str, Any]:
    facts: dict[str, Any] = {"nodes": model.graph.nodes, "edges": model.graph.edges}
    facts |= {name: getattr(model, name) for name in ("undetermined", "left_out", "notes")}
    if model.blankets is not None:
        facts["blankets"] = {name: sorted(blanket) for name, blanket in model.blankets.items()}
    if model.confidence is not None and model.direction_confidence is not None:
        shares = ((edge, joined, model.direction_confidence[edge]) for edge, joined in model.confidence.items())
        facts["confidence"] = [{"edge": edge, "joined": joined, "directed": way} for edge, joined, way in shares]
    return facts
