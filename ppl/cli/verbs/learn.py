"""`ppl learn`: a network from a table."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import ppl
from ppl.cli import inputs, output
from ppl.formats import files
from ppl.saving import is_same_file

_PASSED_ON = (
    *("score", "prior_rows", "tabu", "restarts", "test", "alpha", "max_given", "root", "target", "treewidth"),
    *("max_parents", "weights", "smoothing", "strength", "bootstrap", "seed", "threads", "executor"),
)


def add_command(chooser: Any) -> None:
    summary = "learn a network's graph and numbers from a table"
    parser = chooser.add_parser("learn", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(command=learn)
    add = parser.add_argument
    add("table", metavar="TABLE", help="a row for each case, and a column for each variable")
    add("-o", "--out", dest="result", metavar="FILE", help="a .pgm file or another format; by default, print the model")
    add("--json", action="store_true", help="print the edges and findings as JSON")
    methods = "auto, hill-climbing, tabu, pc, grow-shrink, chow-liu, tan or treewidth"
    add("--method", default="auto", metavar="M", help=methods)
    add("--bootstrap", type=int, metavar="N", help="say how often each edge is found in N other samples")
    add("--smoothing", type=_number_or_name, metavar="S", help="dirichlet, bdeu, none, or a count to add to each cell")
    add("--strength", type=float, metavar="X", help="of the smoothing")
    add("--seed", type=int, metavar="N")
    add("--threads", type=int, metavar="N", help="for the bootstrap")
    several = {"action": "append", "default": []}
    add = parser.add_argument_group("columns").add_argument
    add("--ignore", **several, metavar="NAME,...", help="leave these out")
    add("--discrete", **several, metavar="NAME,...", help="their values are states")
    add("--continuous", **several, metavar="NAME,...", help="their values are measurements")
    add("--weights", metavar="NAME", help="the column that says how many cases a row stands for")
    add = parser.add_argument_group("what is known").add_argument
    add("--require", "--required", **several, metavar='"A -> B"', help="an edge to have; may repeat")
    add("--forbid", "--forbidden", **several, metavar='"A -> B"', help="an edge not to have; may repeat")
    add("--tier", **several, metavar="NAME,...", help="repeat it, earliest first; no edge runs to an earlier tier")
    add("--max-parents", type=int, metavar="N")
    add = parser.add_argument_group("the method's own").add_argument
    add("--score", metavar="NAME", help="auto, bic, aic, bdeu or gaussian")
    add("--prior-rows", type=float, metavar="X", help="BDeu's equivalent sample size (default 1)")
    add("--tabu", type=int, metavar="N", help="the length of the tabu list")
    add("--restarts", type=int, metavar="N")
    add("--test", metavar="NAME", help="auto, g, chi-square or fisher-z")
    add("--alpha", type=float, metavar="X", help="the tests' level (default 0.01)")
    add("--max-given", type=int, metavar="N", help="the largest set that may separate two nodes")
    add("--root", metavar="NAME", help="of the tree")
    add("--target", metavar="NAME", help="the class, for tan")
    add("--treewidth", type=int, metavar="N", help="default 2")
    inputs.add_reading_options(parser)


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _names(texts: list[str]) -> list[str]:
    """A name with a comma goes in double quotes, as in a CSV file."""
    import csv

    return [name.strip() for row in csv.reader(map(str.strip, texts), skipinitialspace=True) for name in row]


def _edges(texts: list[str], flag: str) -> list[list[str]]:
    for text in texts:
        if text.count("->") != 1:
            raise ppl.Error(f"`{flag}` takes an edge, not `{text}`", help='write it in quotes, as "smoker -> cancer"')
    return [text.split("->") for text in texts]


def learn(options: Namespace) -> None:
    if options.result:
        path = Path(options.result)
        files.check_extension(path)
        if not path.parent.is_dir():
            raise ppl.Error(f"cannot write {path}: there is no folder {path.parent}")
        if is_same_file(options.table, path):
            raise ppl.Error(
                f"`--out` would overwrite {options.table}, which is the table", help="write to another file"
            )
    model = ppl.learn_structure(
        inputs.as_told(options, options.table),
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
        output.write(options, output.Plain("\n".join(lines), _facts(model)))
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
