"""Writing to the terminal. Text goes out only through here, so that none of a user's is taken for an escape code."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable
from typing import TextIO

from ppl.errors import visible

# A style, and some text.
Fragment = tuple[str, str]

# Each style as prompt_toolkit names it, and as the terminal does.
STYLES = {
    "statement": ("bold ansiblue", "1;34"),
    "keyword": ("ansiblue", "34"),
    "distribution": ("ansimagenta", "35"),
    "function": ("ansicyan", "36"),
    "type": ("ansicyan", "36"),
    **dict.fromkeys(("number", "constant"), ("ansiyellow", "33")),
    "string": ("ansigreen", "32"),
    **dict.fromkeys(("comment", "note"), ("ansibrightblack", "90")),
    **dict.fromkeys(("stray", "error"), ("ansired", "31")),
    "title": ("bold", "1"),
    "bar": ("ansicyan", "36"),
}


def width() -> int:
    return shutil.get_terminal_size().columns


def write(fragments: Iterable[Fragment], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    has_colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    pieces = (
        f"\x1b[{STYLES[style][1]}m{visible(text)}\x1b[0m" if has_colour and style in STYLES else visible(text)
        for style, text in fragments
    )
    stream.write("".join(pieces) + "\n")
    stream.flush()


def say(text: str) -> None:
    write([("", text)])


def note(text: str) -> None:
    write([("note", text)])


def complain(text: str) -> None:
    first, newline, rest = text.rstrip("\n").partition("\n")
    write([("error", first), ("", newline + rest)], sys.stderr)
