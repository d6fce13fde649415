"""What follows a command's name."""

from __future__ import annotations

import json
import os
import re
import shlex
from argparse import ArgumentParser
from pathlib import Path
from typing import Any, NoReturn

import ppl
from ppl.cli.arguments import add_reading
from ppl.cli.repl.session import Attached
from ppl.ir import tree
from ppl.ir.labels import show_label
from ppl.syntax.parser import parse_event
from ppl.syntax.printer import print_expr
from ppl.syntax.scanning import Nesting, scan


def words(text: str) -> list[str]:
    """As a shell would split them, but with backslashes left alone for the sake of Windows paths."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise ppl.Error("a quotation is never closed") from None


def path_in(text: str) -> Path:
    """The whole text names one file, with or without quotes."""
    return Path(os.path.expanduser(" ".join(words(text)) if text[:1] in ("'", '"') else text))


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ppl.Error(message, help="`ppl run --help` lists the options for reading data files")


def files_in(text: str) -> tuple[Attached, ...]:
    """Paths, and then the command line's options for reading them."""
    parser = _Parser(add_help=False)
    parser.add_argument("paths", nargs="+", metavar="FILE")
    add_reading(parser)
    options = parser.parse_intermixed_args([text] if os.path.isfile(os.path.expanduser(text)) else words(text))
    return tuple(Attached(Path(os.path.expanduser(path)), options) for path in options.paths)


def options_in(text: str) -> tuple[str, dict[str, Any]]:
    """What comes before any `NAME=VALUE`, and those. A value is JSON or a bare word."""
    rest, *pairs = re.split(r"(?:^|(?<!--column)[\s,]+)([a-z][\w-]*)\s*=\s*", text)
    return rest.strip(), {name.replace("-", "_"): _plain(value) for name, value in zip(pairs[::2], pairs[1::2])}


def _plain(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return text


def items_in(text: str, by_spaces: bool = False) -> list[str]:
    """The pieces between commas, or spaces too, that are outside any bracket or quotation."""
    nesting, items = Nesting(), [""]
    for token in scan(text):
        nesting.take(token, text)
        if len(nesting.levels) == 1 and (token.text == "," or (by_spaces and token.kind == "space")):
            items.append("")
        elif token.kind != "comment":
            items[-1] += token.text
    return [item.strip() for item in items if item.strip()]


def key_of(target: tree.Expr) -> str:
    """A variable or an element, as data and `do` name it."""
    return target.name if isinstance(target, tree.Name) else print_expr(target)


def assignments_in(text: str) -> dict[str, Any]:
    found = {}
    for expr in (parse_event(item, "<input>") for item in items_in(text)):
        if not (isinstance(expr, tree.Binary) and expr.operator == "==" and tree.head(expr.left)):
            raise ppl.ModelError("expected `NAME = VALUE`", expr.span)
        found[key_of(expr.left)] = _value(expr.right)
    return found


def _value(expr: tree.Expr) -> Any:
    match expr:
        case tree.Literal():
            return expr.value
        case tree.Name():
            return expr.name
        case tree.Unary("-", tree.Literal(int() | float() as number)):
            return -number
        case tree.ArrayLiteral():
            return [_value(item) for item in expr.items]
    raise ppl.ModelError("expected a number, a label or an array of them", expr.span)


def show_value(value: Any) -> str:
    return f"[{', '.join(map(show_value, value))}]" if isinstance(value, list) else show_label(value)
