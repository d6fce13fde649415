"""The options that say how a command's data files are read."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from ppl.data.reading import read
from ppl.errors import DataError

_FORM = ("sheet", "encoding", "decimal")


def add_reading_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading data files").add_argument
    add(
        "--column",
        action="append",
        default=[],
        metavar="NAME=HEADER",
        help="the column that holds a name of the model; repeat a name to lay several along its last axis",
    )
    add("--header", metavar="NAME,...", help="the names of the first columns, for a file that has no header")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--encoding", metavar="NAME", help="if it is not UTF-8, UTF-16 or Windows-1252")
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or , where the numbers leave it in doubt")


def pairs_of(texts: list[str], flag: str, form: str = "NAME=VALUE") -> list[tuple[str, str]]:
    parts = [text.partition("=") for text in texts]
    for name, sign, value in parts:
        if not (name.strip() and sign and value.strip()):
            raise DataError(f"`{flag}` takes {form}, not `{name}{sign}{value}`")
    return [(name.strip(), value.strip()) for name, _, value in parts]


def as_told(options: Namespace, files: Any, may_lack: bool = False) -> Any:
    """A path or a list of them, to be read as the options say."""
    held: dict[str, list[str]] = {}
    for name, header in pairs_of(getattr(options, "column", []), "--column", "NAME=HEADER"):
        held.setdefault(name, []).append(header)
    form = {name: value for name in _FORM if (value := getattr(options, name, None))}
    if names := getattr(options, "header", None):
        form["header"] = [name.strip() for name in names.split(",")]
    if not (held or form) or (may_lack and not files):
        return files
    columns = {name: headers if len(headers) > 1 else headers[0] for name, headers in held.items()}
    return replace(read(files, columns, **form), may_lack=may_lack)
