"""The arguments that several commands take, each declared once."""

from __future__ import annotations

from argparse import ArgumentParser
from typing import Any

MANY: dict[str, Any] = {"action": "append", "default": []}
WHOLE_NUMBER: dict[str, Any] = {"type": int, "metavar": "N"}
NUMBER: dict[str, Any] = {"type": float, "metavar": "X"}
SWITCH: dict[str, Any] = {"action": "store_true"}


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


_SHARED: dict[str, tuple[dict[str, Any], str | None]] = {
    "model": ({"metavar": "MODEL"}, "a .pgm file, another tool's file, or the name of a library model"),
    "files": ({"nargs": "*", "metavar": "DATA"}, "data files, as with --data"),
    "--data": (MANY | {"metavar": "FILE"}, "a data file, such as CSV or JSON; may repeat"),
    "--set": (MANY | {"metavar": "NAME=VALUE"}, "one more value, which overrides the files"),
    "--ignore-unknown": (SWITCH, "skip data that names nothing in the model"),
    "--weights": ({"metavar": "COLUMN"}, "the column that says how many times each row counts"),
    "--do": (MANY | {"metavar": "NAME=VALUE"}, "an intervention"),
    "--likelihood": (MANY | {"metavar": "NAME=WEIGHTS"}, "soft evidence, such as A=[0.2,0.8]"),
    "-t/--target": ({"action": "append", "metavar": "NAME"}, "report only this; may repeat"),
    "-q/--query": (MANY | {"metavar": "QUERY"}, 'such as "P(A | B = true)"; may repeat'),
    "--filtered": (SWITCH | {"default": None}, "each state given only the observations up to its own step"),
    "--log-evidence": (SWITCH, "add the log probability of each row of predictions"),
    "--method": ({"default": "auto", "metavar": "M"}, "auto, junction-tree, gibbs and others; `explain` lists them"),
    "--max-memory": ({"type": float, "metavar": "GB"}, "the most that elimination may take (default 4)"),
    "--scheduler": ({"metavar": "ADDRESS"}, "run on the Dask cluster with this scheduler"),
    "--partitions": ({"metavar": "PATTERN"}, "files with parts of the data, for the workers of --scheduler to read"),
    "--smoothing": ({"type": _number_or_name, "metavar": "HOW"}, "of tables: dirichlet, bdeu, none, or a count to add"),
    "--strength": (NUMBER, "dirichlet's count for each cell (0.5), or bdeu's for a table (1)"),
    "--all": (SWITCH, "show every row of long tables"),
    "--json": (SWITCH, "write JSON"),
    "--seed": (WHOLE_NUMBER, None),
    "--threads": (WHOLE_NUMBER, None),
}
DATA = ("--data", "--set", "--ignore-unknown")
GIVEN = ("--do", "--likelihood")


def add_shared(parser: Any, *names: str) -> None:
    """To a parser, or to one of its groups."""
    for name in names:
        settings, summary = _SHARED[name]
        parser.add_argument(*name.split("/"), **settings, help=summary)


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading data files").add_argument
    summary = "the column that holds a name of the model; repeat a name to lay several along its last axis"
    add("--column", **MANY, metavar="NAME=HEADER", help=summary)
    add("--header", metavar="NAME,...", help="the names of the first columns, for a file that has no header")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--encoding", metavar="NAME", help="if it is not UTF-8, UTF-16 or Windows-1252")
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or , where the numbers leave it in doubt")


def add_inference(parser: ArgumentParser, can_sample: bool = True) -> None:
    """The choice of a method, and every method's options."""
    add_shared(parser.add_argument_group("the method"), "--method", "--max-memory", "--seed", "--threads")
    if can_sample:
        _add_sampling(parser)
    add = parser.add_argument_group("approximations").add_argument
    add("--damping", **NUMBER, help="the share of each old message that is kept")
    add("--batch-size", **WHOLE_NUMBER, help="for variational: start with minibatches of this size")
    add("--restarts", **WHOLE_NUMBER, help="for variational: how many starts to try")
    add("--max-iter", **WHOLE_NUMBER)
    add("--tol", **NUMBER, help="the change below which an iteration has converged")


def _add_sampling(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("sampling").add_argument
    add("--chains", **WHOLE_NUMBER, help="default 4")
    add("--warmup", **WHOLE_NUMBER, help="default 1000")
    add("--draws", **WHOLE_NUMBER, help="kept draws of each chain; by default, until the checks pass")
    add("--max-sweeps", **WHOLE_NUMBER, help="the most sweeps of each chain before giving up")
    add("--effective-size", **WHOLE_NUMBER, help="for weighted draws: how many independent ones they must be worth")
    add("--checkpoint", metavar="FILE", help="save the run here as it goes, and go on from here if the file exists")
    add("--scan", choices=("sequential", "random"))
    add("--block", choices=("auto", "zeros"), help="which discrete unknowns move together")
    add("--checks", choices=("auto", "joint"), help="joint: judge a collapsed model by its log joint")
    add("--proposal", **MANY, metavar="NAME=DISTRIBUTION", help="for mh")
    add("--step", **MANY, metavar="NAME=STEP", help="nuts, gibbs, slice or mh, for one node")
    add("--without", action="append", metavar="REWRITE", help="turn a rewrite off; may repeat")
    add("--metric", choices=("low-rank", "diagonal", "dense"), help="for nuts")
    add("--target-accept", **NUMBER, help="for nuts: the acceptance rate that sets its step size")
    add("--max-depth", **WHOLE_NUMBER, help="for nuts: a trajectory has at most 2^N steps")
