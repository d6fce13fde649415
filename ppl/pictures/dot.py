"""Graphviz's language, and its program. Vertices are numbered, so users' text appears only in escaped labels."""

from __future__ import annotations

import html
import shutil
import subprocess
from collections.abc import Iterable

from ppl.errors import Error, Intractable
from ppl.pictures.picture import FORMATS, INK, LONGEST, SHADE, Picture, legible

MOST_VERTICES, MOST_EDGES = 2_500, 6_000
_FONT = 'fontname="Helvetica,Arial,sans-serif"'
_HOW_TO_GET = (
    "install it with `apt install graphviz`, `brew install graphviz`, `winget install graphviz` or "
    "`conda install graphviz`; a .dot file can be written without it"
)
FACTOR = f'shape=square, style=filled, fillcolor="{INK}", label="", fixedsize=true, width=0.14, height=0.14'


def text(label: object, longest: int = LONGEST) -> str:
    """For an HTML-like label, where Graphviz still expands escapes such as `\\N`, and refuses an empty element."""
    return html.escape(legible(label, longest)).replace("\\", "\\\\").replace("]", "&#93;") or " "


def variable(label: str, share_observed: float, is_let: bool = False) -> str:
    """The attributes of a node or a `let`. One that is observed in part is shaded in half."""
    fill = "white" if not share_observed else SHADE if share_observed == 1 else f"{SHADE};0.5:white"
    return f'label=<{label}>, style=filled, fillcolor="{fill}"' + ", peripheries=2" * is_let


def check_size(vertices: int, edges: int = 0) -> None:
    for count, most, what in ((vertices, MOST_VERTICES, "vertices"), (edges, MOST_EDGES, "edges")):
        if count > most:
            cure = "draw a smaller model or data set, or the plate diagram of a model with plates"
            raise Intractable(f"the picture would have too many {what}; the limit is {most:,}", help=cure)


def find_graphviz() -> str | None:
    return shutil.which("dot")


def require_graphviz() -> str:
    if not (program := find_graphviz()):
        raise Error("drawing a graph needs Graphviz, whose program `dot` is not on the PATH", help=_HOW_TO_GET)
    return program


class Diagram(Picture):
    """`dot` is its source, which needs no Graphviz."""

    formats = (*FORMATS, "dot")

    def __init__(self, lines: Iterable[str], layout: str = "dot") -> None:
        lines = list(lines)
        # The search for a tidy layout takes minutes on a thousand vertices, unless it is cut short.
        hurry = ", nslimit=2, mclimit=0.3, splines=line" * (len(lines) > 600)
        heading = [
            f"graph [layout={layout}, {_FONT}, fontsize=11, nodesep=0.3, ranksep=0.4, pad=0.1{hurry}]",
            f'node [{_FONT}, fontsize=13, color="{INK}", width=0.55, height=0.55, margin="0.05,0.03"]',
            f'edge [{_FONT}, fontsize=10, color="#444444", arrowsize=0.7]',
        ]
        self.dot = "digraph model {\n" + "".join(f"  {line}\n" for line in [*heading, *lines]) + "}\n"

    def render(self, form: str) -> bytes:
        if form == "dot":
            return self.dot.encode()
        # In inches: a bitmap of a large network would otherwise take gigabytes.
        bitmap = ["-Gdpi=144", "-Gsize=50,50"] * (form == "png")
        done = subprocess.run([require_graphviz(), f"-T{form}", *bitmap], input=self.dot.encode(), capture_output=True)
        if done.returncode:
            raise Error(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout
