"""What a command's options say of its data, its queries and its method."""

from __future__ import annotations

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import ppl
from ppl import library
from ppl.data.headers import Form
from ppl.data.reading import read
from ppl.data.sources import Overrides
from ppl.errors import DataError
from ppl.ir import tree
from ppl.questions.asking import Call
from ppl.syntax.parser import parse_query
from ppl.syntax.printer import print_query

_PASSED_ON = (
    *("method", "seed", "threads", "executor", "ignore_unknown", "max_memory"),
    *("chains", "warmup", "draws", "max_sweeps", "scan", "block", "damping", "max_iter", "tol", "filtered"),
    *("batch_size", "restarts", "checkpoint", "weights", "smoothing", "strength", "effective_size"),
    *("without", "checks", "metric", "target_accept", "max_depth"),
)


def pairs_of(texts: list[str], flag: str, form: str = "NAME=VALUE") -> list[tuple[str, str]]:
    parts = [text.partition("=") for text in texts]
    for name, sign, value in parts:
        if not (name.strip() and sign and value.strip()):
            raise DataError(f"`{flag}` takes {form}, not `{name}{sign}{value}`")
    return [(name.strip(), value.strip()) for name, _, value in parts]


def form_of(options: Namespace) -> Form:
    header = [name.strip() for name in options.header.split(",")] if options.header else None
    return Form(header, options.sheet or None, options.encoding or None, options.decimal)


def headers_of(options: Namespace) -> dict[str, list[str]]:
    """The columns that hold each name."""
    held: dict[str, list[str]] = {}
    for name, header in pairs_of(options.column, "--column", "NAME=HEADER"):
        held.setdefault(name, []).append(header)
    return held


def as_told(options: Namespace, files: Any, may_lack: bool = False) -> Any:
    """A path or a list of them, to be read as the options say."""
    held, form = headers_of(options), form_of(options)
    if not (held or any(form)) or (may_lack and not files):
        return files
    columns = {name: headers if len(headers) > 1 else headers[0] for name, headers in held.items()}
    return replace(read(files, columns, **form._asdict()), may_lack=may_lack)


def _value(text: str) -> Any:
    """JSON, or else labels written bare, alone or in a list."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        is_list = text.startswith("[") and text.endswith("]") and "[" not in text[1:]
        return [_value(item.strip()) for item in text[1:-1].split(",")] if is_list else text


def _values(texts: list[str], flag: str) -> dict[str, Any]:
    return {name: _value(text) for name, text in pairs_of(texts, flag)}


def sample_of(options: Namespace) -> Path | None:
    """The data that a library model runs on when it is given none."""
    return None if options.data or Path(options.model).is_file() else library.sample_data(options.model)


def call_of(options: Namespace, instead: Any = None) -> Call:
    """Its data starts with the partitions, or what is given `instead`, or else a library model's sample."""
    given = vars(options)
    arguments = {name: given[name] for name in _PASSED_ON if name in given}
    arguments["do"] = _values(given.get("do", []), "--do")
    arguments["likelihood"] = _values(given.get("likelihood", []), "--likelihood") or None
    arguments["proposals"] = dict(pairs_of(given.get("proposal", []), "--proposal")) or None
    arguments["steps"] = dict(pairs_of(given.get("step", []), "--step")) or None
    files, own = (
        as_told(options, options.data, may_lack=bool(given.get("partitions"))),
        Overrides(_values(options.set, "--set")),
    )
    if given.get("partitions"):
        instead = ppl.partitions([as_told(options, path) for path in ppl.partitions(options.partitions).parts])
    first = sample_of(options) if instead is None else instead
    return Call.of([first, *(files if isinstance(files, list) else [files]), own], arguments, takes_executor=True)


def queries_of(options: Namespace, model: ppl.Model | None = None) -> dict[str, tree.Query]:
    """By their titles: those of `-q`, or else the model's own unless there are targets."""
    if options.query and options.target:
        raise ppl.ModelError("give either queries or targets, not both")
    own = model.compilations.plain.program.queries if model and not options.target else ()
    return {_title(query): query for query in list(map(parse_query, options.query)) or own}


def _title(query: tree.Query) -> str:
    """On one line, and still a query, which a comment inside it would spoil."""
    lines = query.span.text.splitlines()
    return print_query(query) if len(lines) > 1 and "#" in query.span.text else " ".join(map(str.strip, lines))
