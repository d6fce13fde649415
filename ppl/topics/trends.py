"""Topics' shares over time, or in groups."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.data.entries import is_nested
from ppl.data.ordering import ascending
from ppl.errors import DataError, counted, listing
from ppl.ir.operations import Numbers
from ppl.results.tables import show_table

if TYPE_CHECKING:
    from ppl.pictures.chart import Chart

MOST_PANELS = 24


@dataclass(frozen=True, eq=False, repr=False)
class Trends:
    """`shares` has a row for each of `periods` and a column for each of `labels`. `tokens` is each period's size."""

    by: str
    periods: list[Any]
    shares: Numbers
    tokens: Numbers
    labels: list[Any]
    top_words: list[list[Any]]
    # False for mere groups, such as parties.
    is_ordered: bool

    def __repr__(self) -> str:
        rows = [[str(period), *(f"{share:.3f}" for share in row)] for period, row in zip(self.periods, self.shares)]
        return show_table([self.by, *map(str, self.labels)], rows)

    def plot(self, topics: Iterable[Any] | None = None) -> Chart:
        """A panel for each of these topics, under its top words. By default, the largest ones, earliest peak first."""
        from ppl.pictures.chart import Chart, Panel

        if topics is None:
            largest = np.argsort(-(self.tokens @ self.shares), kind="stable")[:MOST_PANELS]
            places = sorted(largest.tolist(), key=lambda at: self.shares[:, at].argmax())
        else:
            places = [self._place(each) for each in (topics if is_nested(topics) else [topics])]
        if not places:
            raise DataError("name at least one topic to plot")
        height = 1.6 if self.is_ordered else min(12, 0.95 + 0.17 * len(self.periods))
        # The names of groups take room from a title.
        width = 38 if self.is_ordered else 20
        panels = [Panel(self._title(at), partial(self._draw, at), False, height, width) for at in places]
        note = f"share of the words, by {self.by}"
        rest = f"; not shown: {counted(len(self.labels) - len(places), 'smaller topic')}"
        return Chart(panels, [note + rest * (topics is None and len(places) < len(self.labels))])

    def _title(self, topic: int) -> str:
        return shorten(" ".join(map(str, [f"{self.labels[topic]}:", *self.top_words[topic]])), 38, placeholder="")

    def _place(self, topic: Any) -> int:
        names = list(map(str, self.labels))
        if str(topic) not in names:
            raise DataError(f"there is no topic {topic!r}", help=f"the topics are {listing(names)}")
        return names.index(str(topic))

    def _draw(self, topic: int, axes: Any) -> None:
        from ppl.pictures.chart import label_ticks, places_of
        from ppl.pictures.picture import ACCENT

        shares = self.shares[:, topic]
        if self.is_ordered:
            places = places_of(axes.xaxis, self.periods)
            axes.fill_between(places, shares, color=ACCENT, alpha=0.25, lw=0)
            axes.plot(places, shares, color=ACCENT, lw=1.2, marker="o" if shares.size < 8 else None, ms=3)
            axes.set_ylim(0, None)
            axes.margins(x=0.01)
        else:
            axes.barh(range(shares.size), shares, color=ACCENT)
            label_ticks(axes.yaxis, self.periods, 60)
            axes.invert_yaxis()
        (axes.yaxis if self.is_ordered else axes.xaxis).set_major_formatter(lambda share, _: f"{100 * share:g}%")
        axes.set_title(axes.get_title("left"), loc="left", size=9)


def trends_of(by: str, periods: Sequence[Any], masses: Numbers, labels: list[Any], words: list[list[Any]]) -> Trends:
    """A document with no period or no words counts for nothing."""
    used = [at for at in np.flatnonzero(masses.any(axis=1)).tolist() if periods[at] is not None]
    if not used:
        raise DataError(f"no document has both words and a value in `{by}`")
    distinct = list(dict.fromkeys(periods[at] for at in used))
    ordered = ascending(by, distinct)
    place = {period: at for at, period in enumerate(ordered or distinct)}
    totals = np.zeros((len(place), len(labels)))
    np.add.at(totals, [place[periods[at]] for at in used], masses[used])
    tokens = totals.sum(axis=1)
    return Trends(by, list(place), totals / tokens[:, None], tokens.round().astype(int), labels, words, bool(ordered))
