"""Where a command's result goes."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

import ppl
from ppl import library
from ppl.cli.arguments import add_shared
from ppl.errors import Error, visible
from ppl.questions.asking import not_converged
from ppl.results.export import arviz_module
from ppl.results.summary import MOST_ROWS
from ppl.saving import is_same_file, write_whole
from ppl.storage.files import NETCDF, WHOLE, save
from ppl.storage.rendering import Cases, Result, rendered
from ppl.storage.reports import Best, Estimated, Marginals, Predicted, Replies

TEXTS, TABLES = (".json", ".txt"), (".json", ".csv", ".txt")
# The options of any command that name files to read, beside what those are.
_INPUTS = {
    **dict.fromkeys(("data", "new", "table", "corpus", "vocab", "stop_words", "unseen", "score"), "a data file"),
    "model": "the model",
    "saved": "the saved result",
}


def add_options(parser: ArgumentParser, suffixes: Sequence[str] = TABLES) -> None:
    parser.set_defaults(suffixes=suffixes)
    add_shared(parser, "--json")
    parser.add_argument("--out", metavar="FILE", help=f"write to this {_either(suffixes)} file")


def _either(suffixes: Sequence[str]) -> str:
    return f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"


def named_once(first: str | None, second: str | None) -> str | None:
    """An output that may be given with `--out` or without it."""
    if first and second:
        raise Error("the output is given twice", help="keep one")
    return first or second


def check_destination(path: str | Path, options: Namespace, also_read: Iterable[Path | None] = ()) -> None:
    """Refuse a bad name before any time is spent or any file is lost."""
    given = vars(options)
    inputs = [(each, "a data file") for each in also_read]
    for name, role in _INPUTS.items():
        named = given.get(name)
        inputs += [(each, role) for each in (named if isinstance(named, list) else [named])]
    if pattern := given.get("partitions"):
        inputs += [(each, "a data file") for each in ppl.partitions(pattern).parts]
    if model := given.get("model"):
        inputs += [(library.model_paths().get(model), "the model"), (library.sample_data(model), "a data file")]
    for source, role in inputs:
        if source and is_same_file(source, path):
            raise Error(f"this would overwrite {source}, which is {role}", help="write to another file")
    if given.get("checkpoint") and os.path.realpath(given["checkpoint"]) == os.path.realpath(path):
        raise Error(f"this would overwrite {path}, which is the checkpoint", help="write to another file")
    if os.path.isdir(path):
        raise Error(f"cannot write {path}: Is a directory")
    if not os.path.isdir(Path(path).parent):
        raise Error(f"cannot write {path}: there is no folder {Path(path).parent}")


def suffix_of(options: Namespace) -> str:
    return Path(getattr(options, "out", None) or "").suffix.lower()


def check(options: Namespace) -> None:
    """Of `--out`, before the command runs."""
    if not getattr(options, "out", None):
        return
    check_destination(options.out, options)
    if (suffix := suffix_of(options)) not in ("", *options.suffixes):
        cure = f"end its name in {_either(options.suffixes)}"
        raise Error(f"`--out` cannot write a {Path(options.out).suffix} file", help=cure)
    if suffix == WHOLE and options.json:
        raise Error("a .ppl file cannot go with `--json`", help="`ppl show FILE --json` gives it as JSON")
    if suffix == NETCDF:
        if options.query or options.json:
            raise Error("a .nc file holds draws, so it cannot go with `-q` or `--json`", help="use `-t`")
        arviz_module()


def write(options: Namespace, result: Result | Cases) -> None:
    path, suffix = getattr(options, "out", None), suffix_of(options)
    if path and suffix in (WHOLE, NETCDF):
        if not isinstance(result, Marginals | Replies | Best | Predicted | Estimated):
            raise Error(f"this result cannot be saved as {suffix}", help=f"end the name in {_either(TABLES)}")
        save(result[0], path)
        return
    most_rows = None if path or getattr(options, "all", False) else MOST_ROWS
    pieces = rendered(result, ".json" if options.json else suffix, most_rows)
    if path:
        write_whole(Path(path), pieces)
    else:
        sys.stdout.writelines(map(visible, pieces) if sys.stdout.isatty() else pieces)


def warn_of_faults(posteriors: Iterable[ppl.Posterior]) -> None:
    for posterior in posteriors:
        if not posterior.converged:
            sys.stderr.write(not_converged(posterior).render().replace("error:", "warning:", 1))


def warn_unless(has_converged: bool) -> None:
    if not has_converged:
        print("warning: the run did not pass its checks", file=sys.stderr)
