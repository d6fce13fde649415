"""The command line's arguments, and how a command ends."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

import ppl
from ppl.cli import commands, inputs, plots, predict, verbs
from ppl.cli.bar import progress_bar
from ppl.cli.verbs import repl
from ppl.errors import within_limits
from ppl.workers import connected

_INTERRUPTED = 130
_WITH_SCHEDULER = ("run", "predict", "fit", "learn")
_WITH_FILES = ("run", "check", "explain", "map", "simulate")


def _parsers(chosen: str) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The whole, and each command's. Others than the `chosen` may be left out, to save time."""
    parser = argparse.ArgumentParser(
        prog="ppl", description="Inference on probabilistic graphical models. With no command, it gives a prompt."
    )
    parser.add_argument("--version", action="version", version=f"ppl {ppl.__version__}")
    chooser = parser.add_subparsers(metavar="COMMAND")
    summaries = {
        commands.run: "answer queries, or summarise every unobserved node",
        commands.check: "check a model, with its data or its defaults",
        commands.explain: "show which method would run, and why",
        commands.most_probable: "find the most probable values",
        commands.simulate: "draw cases from a model, as CSV",
        predict.predict: "find a posterior for each row of a table of cases, as CSV",
        commands.models: "list the library's models, or print one",
    }
    own = {"map" if command is commands.most_probable else command.__name__: command for command in summaries}
    others = [found.name for found in pkgutil.iter_modules(verbs.__path__)]
    names = [*own, *others]
    names = [chosen] if chosen in names and chosen != "completion" else names
    for name in filter(own.__contains__, names):
        command, summary = own[name], summaries[own[name]]
        add = (one := chooser.add_parser(name, help=summary, description=summary.capitalize() + ".")).add_argument
        one.set_defaults(command=command)
        add("--json", action="store_true", help="write JSON instead of tables")
        if name == "models":
            add("name", nargs="?", help="a model to print")
            continue
        add("model", metavar="MODEL", help="a .pgm file, another tool's file, or the name of a library model")
        if name == "predict":
            add("table", nargs="?", metavar="TABLE", help="the cases; by default, the last --data")
            add("--log-evidence", action="store_true", help="add the log probability of each row")
        else:
            add("files", nargs="*", metavar="DATA", help="data files, as with --data")
        add("--data", action="append", default=[], metavar="FILE", help="a data file, such as CSV or JSON; may repeat")
        add(
            "--set", action="append", default=[], metavar="NAME=VALUE", help="one more value, which overrides the files"
        )
        add("--ignore-unknown", action="store_true", help="skip data that names nothing in the model")
        if name == "check":
            continue
        add("--do", action="append", default=[], metavar="NAME=VALUE", help="an intervention")
        add("--method", default="auto", metavar="M", help="auto, junction-tree, gibbs and others; `explain` lists them")
        add("--max-memory", type=float, metavar="GB", help="the most that elimination may take (default 4)")
        add(
            "--out",
            metavar="FILE",
            help="write to this .json, .csv or .txt file"
            + ", or .ppl to reopen" * (name in ("run", "map"))
            + ", or .nc for ArviZ" * (name == "run"),
        )
        if name == "simulate":
            add("-n", type=int, default=1, help="the number of cases (default 1)")
            _add_predictive_options(one)
        else:
            add("-t", "--target", action="append", metavar="NAME", help="report only this; may repeat")
        if name in ("run", "explain"):
            add(
                "-q",
                "--query",
                action="append",
                default=[],
                metavar="QUERY",
                help='such as "P(A | B = true)"; may repeat',
            )
            filtered = "each state given only the observations up to its own step"
            add("--filtered", action="store_true", default=None, help=filtered)
        if name == "run":
            plots.add_options(one)
        if name in ("run", "map"):
            add("--all", action="store_true", help="show every element of long arrays")
        if name != "map":
            _add_sampler_options(one)
        if name in ("run", "map", "explain"):
            _add_propagation_options(one)
    for name in filter(others.__contains__, names):
        import_module(f"{verbs.__name__}.{name}").add_command(chooser)
    for name, one in chooser.choices.items():
        if name in _WITH_SCHEDULER:
            one.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
        if one.get_default("data") is not None:
            inputs.add_reading_options(one)
    return parser, chooser.choices


def _add_predictive_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("predictive draws").add_argument
    add("--prior", action="store_true", help="ignore the observations, but keep their sizes")
    add("--posterior", action="store_true", help="draw the observations again, from the posterior")
    add("--new", action="append", default=[], metavar="FILE", help="new inputs to predict at; may repeat")
    add("--redraw", action="append", default=[], metavar="NAME", help="draw this node afresh too; may repeat")


def _add_sampler_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sampling").add_argument
    add("--seed", type=int, metavar="N")
    add("--threads", type=int, metavar="N")
    add("--chains", type=int, metavar="N", help="default 4")
    add("--warmup", type=int, metavar="N", help="default 1000")
    add("--draws", type=int, metavar="N", help="kept draws of each chain; by default, until the checks pass")
    add("--max-sweeps", type=int, metavar="N", help="the most sweeps of each chain before giving up")
    add("--checkpoint", metavar="FILE", help="save the run here as it goes, and go on from here if the file exists")
    add("--scan", choices=("sequential", "random"))
    add("--block", choices=("auto", "zeros"), help="which discrete unknowns move together")
    add("--checks", choices=("auto", "joint"), help="joint: judge a collapsed model by its log joint")
    add("--proposal", action="append", default=[], metavar="NAME=DISTRIBUTION", help="for mh")
    add("--step", action="append", default=[], metavar="NAME=STEP", help="nuts, gibbs, slice or mh, for one node")
    add("--without", action="append", metavar="REWRITE", help="turn a rewrite off; may repeat")
    add("--metric", choices=("low-rank", "diagonal", "dense"), help="for nuts")
    add("--target-accept", type=float, metavar="X", help="for nuts: the acceptance rate that sets its step size")
    add("--max-depth", type=int, metavar="N", help="for nuts: a trajectory has at most 2^N steps")


def _add_propagation_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("approximations").add_argument
    add("--damping", type=float, metavar="X", help="the share of each old message that is kept")
    add("--batch-size", type=int, metavar="N", help="for variational: start with minibatches of this size")
    add("--restarts", type=int, metavar="N", help="for variational: how many starts to try")
    add("--max-iter", type=int, metavar="N")
    add("--tol", type=float, metavar="X", help="the change in the messages below which they have converged")


def _options(words: list[str]) -> argparse.Namespace:
    if not words:
        # Building every parser would only delay the prompt.
        return argparse.Namespace(command=repl.start, model=None, data=[])
    parser, own = _parsers(words[0])
    # Only a command's own parser lets options stand between its optional arguments.
    options = own[words[0]].parse_intermixed_args(words[1:]) if words[0] in own else parser.parse_args(words)
    if words[0] in _WITH_FILES:
        for word in options.files:
            if not (os.path.exists(word) or "." in word) or word.startswith("P("):
                own[words[0]].error(f"there is no data file `{word}`" + "; a query follows -q" * word.startswith("P("))
        options.data += options.files
    return options if "command" in options else parser.error("a command is needed")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options(list(sys.argv[1:] if arguments is None else arguments))
    if arguments is None:
        # The process is about to end, so the collector's last passes would free nothing that matters.
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = 0
    try:
        commands.check_out(options)
        with connected(getattr(options, "scheduler", None)) as options.executor, progress_bar(sys.stderr):
            status = within_limits(options.command)(options) or 0
        sys.stdout.flush()
    except ppl.Error as error:
        sys.stderr.write(error.render())
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, and Python would complain again as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
