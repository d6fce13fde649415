"""Panels on a page of matplotlib. It never touches pyplot, so it opens no window and keeps no state."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Error
from ppl.ir.operations import Numbers
from ppl.pictures.picture import LONGEST, Picture, legible

# In inches.
_COLUMN, _MOST_COLUMNS = 3.2, 3
_MOST_TICKS = 8
_STYLE: Any = {
    # Users' text stays text: `$x$` is no formula, and in SVG it can be searched.
    **{"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "svg.hashsalt": "ppl"},
    **{"axes.formatter.use_mathtext": False, "axes.spines.top": False, "axes.spines.right": False},
    **{"font.size": 9, "axes.titlesize": 10, "legend.frameon": False},
}
_NO_DATE: Any = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class Panel(NamedTuple):
    """`draw` takes matplotlib's axes. A wide panel has a row to itself."""

    title: str
    draw: Callable[[Any], None]
    is_wide: bool = False
    height: float = 2.1
    # In characters, for a panel that is not wide.
    title_width: int = 38


def require_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise Error("plots need matplotlib, which is not installed", help="run `pip install matplotlib`")


@contextmanager
def _style() -> Iterator[None]:
    require_matplotlib()
    import matplotlib

    with matplotlib.rc_context(_STYLE):
        yield


class Chart(Picture):
    """`figure` is matplotlib's, and may be changed before the chart is saved."""

    def __init__(self, panels: Sequence[Panel], notes: Sequence[str] = (), columns: int = _MOST_COLUMNS) -> None:
        small = [panel for panel in panels if not panel.is_wide]
        columns = max(1, min(columns, len(small) if len(small) != 4 else 2))
        rows = [small[at : at + columns] for at in range(0, len(small), columns)]
        rows += [[panel] for panel in panels if panel.is_wide]
        heights = [max(panel.height for panel in row) for row in rows]
        width = max(_COLUMN * columns, 8 if len(small) < len(panels) else 4.8)
        with _style():
            from matplotlib.figure import Figure

            self.figure = Figure((width, sum(heights) + 0.2 * len(notes) + 0.2), layout="constrained")
            grid = self.figure.add_gridspec(len(rows), 1, height_ratios=heights)
            for line, row in enumerate(rows):
                # Each row has margins of its own, so that long labels in one do not squeeze the others.
                strip = self.figure.add_subfigure(grid[line])
                for column, panel in enumerate(row):
                    axes = strip.add_subplot(1, 1 if panel.is_wide else columns, column + 1)
                    letters = 2 * panel.title_width if panel.is_wide else panel.title_width
                    axes.set_title(fill(legible(panel.title, 2 * LONGEST), letters), loc="left")
                    panel.draw(axes)
            if notes:
                self.figure.supxlabel("\n".join(legible(note, 200) for note in notes), size=8, color="#555", wrap=True)

    def render(self, form: str) -> bytes:
        stream = io.BytesIO()
        with _style():
            self.figure.savefig(stream, format=form, dpi=130, metadata=_NO_DATE.get(form))
        return stream.getvalue()


def colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    if count > 20:
        return list(colormaps["turbo"](np.linspace(0, 1, count)))
    # The strong shades first, then the pale ones.
    return [colormaps["tab20"](2 * at % 20 + at // 10) for at in range(count)]


def legend(axes: Any, handles: Sequence[Any], labels: Sequence[object]) -> None:
    """Beside the panel. The texts are set afterwards, since matplotlib may drop one that starts with `_`."""
    box = axes.legend(
        handles, ["-"] * len(labels), loc="upper left", bbox_to_anchor=(1, 1), ncols=len(labels) // 11 + 1
    )
    for text, label in zip(box.get_texts(), labels):
        text.set_text(legible(label, 30))


def label_ticks(axis: Any, labels: Sequence[object], most: int = _MOST_TICKS) -> None:
    """Where the positions 0, 1, ... stand for `labels`."""
    places = range(0, len(labels), max(1, -(-len(labels) // most)))
    axis.set_ticks(places, [legible(labels[at], 30) for at in places])


def places_of(axis: Any, labels: Sequence[Any]) -> Numbers:
    """Along an axis, numbers stand at their values and other labels in order."""
    if isinstance(labels, range) or all(type(label) in (int, float) for label in labels):
        places = np.asarray(labels, dtype=float)
        if np.all(np.diff(places) > 0):
            axis.get_major_locator().set_params(integer=bool(np.all(places % 1 == 0)), nbins="auto")
            axis.get_major_formatter().set_useOffset(False)
            return places
    label_ticks(axis, labels, 6)
    return np.arange(len(labels), dtype=float)
