"""PageRank: the stationary distribution of a walk that follows links, and now and then jumps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.backends.options import fraction, whole_number
from ppl.data.cells import as_numbers
from ppl.data.columns import objects
from ppl.errors import DataError, Intractable, ModelError, counted, within_limits
from ppl.ir.labels import show_literal
from ppl.ir.operations import Numbers
from ppl.markov.kernels import links as k
from ppl.markov.links import Links, links_of
from ppl.networks.structure import starts_of
from ppl.results.tables import more_rows, show_table

# Python follows this many links sooner than a kernel is loaded.
_FEW_LINKS, _MOST_PAGES, _SHOWN, _RUN = 200, (1 << 31) - 1, 10, 4096


class Ranks(Mapping[Any, float]):
    """Each page's rank. `probs` has them in the order of `labels`, and their errors sum to at most `error`."""

    def __init__(self, labels: Sequence[Any], probs: Numbers, error: float, sweeps: int) -> None:
        self.labels, self.probs, self.error, self.sweeps = labels, probs, error, sweeps

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {label: at for at, label in enumerate(self.labels)}

    def __getitem__(self, label: Any) -> float:
        return float(self.probs[self._places[label]])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def top(self, count: int | None = _SHOWN) -> list[tuple[Any, float]]:
        """The highest, as (label, rank); all of them for None."""
        order = np.argsort(-self.probs, kind="stable")[: whole_number({"count": count}, "count", 0)]
        return [(self.labels[at], rank) for at, rank in zip(order.tolist(), self.probs[order].tolist())]

    def __repr__(self) -> str:
        rows = [[str(label), f"{rank:.6g}"] for label, rank in self.top()]
        return show_table(["page", "rank"], rows + more_rows(len(self) - _SHOWN))


@within_limits
def pagerank(
    links: Any,
    damping: float = 0.85,
    *,
    pages: Iterable[Any] | None = None,
    jump: Mapping[Any, float] | Iterable[Any] | None = None,
    tol: float = 1e-10,
    max_iter: int = 10_000,
) -> Ranks:
    """The walk follows a link with probability `damping`. Otherwise, and from a page with no links, it jumps.

    `pages` adds those that no link mentions. `jump` lists the pages that it jumps to, or gives them weights.
    """
    options = {"damping": damping, "tol": tol, "max_iter": max_iter}
    damping, tol, most = fraction(options, "damping", 0), fraction(options, "tol", 0), whole_number(options, "max_iter")
    found = links_of(links)
    if pages is not None:
        found = found._replace(labels=list(dict.fromkeys([*found.labels, *_labels(pages, "pages")])))
    if not 0 < len(found.labels) <= _MOST_PAGES:
        raise DataError(f"there are {len(found.labels):,} pages, but there must be from 1 to {_MOST_PAGES:,}")
    return _iterated(found, damping, _jumps(found.labels, jump), tol, most or 1)


def _labels(given: Any, argument: str) -> list[Any]:
    try:
        if not isinstance(given, str):
            return list(dict.fromkeys(given.tolist() if hasattr(given, "tolist") else given))
    except TypeError:
        pass
    raise ModelError(f"`{argument}` must be a list of pages' labels")


def _jumps(labels: Sequence[Any], jump: Any) -> Numbers:
    if jump is None:
        return np.full(len(labels), 1 / len(labels))
    given = dict(jump.items()) if hasattr(jump, "items") else dict.fromkeys(_labels(jump, "jump"), 1)
    places, weights = {label: at for at, label in enumerate(labels)}, as_numbers(objects(list(given.values())))
    for label in (label for label in given if label not in places):
        raise DataError(f"`jump` has {show_literal(label)}, which is not a page")
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise DataError("the weights in `jump` must be numbers, zero or more, and not all zero")
    return np.bincount([places[label] for label in given], weights / weights.sum(), len(labels))


def _iterated(links: Links, damping: float, jumps: Numbers, tol: float, most: int) -> Ranks:
    labels, sources, targets, given = links
    pages, count, is_weighted = len(labels), sources.size, given is not None
    group, sweep = (k.group.function, k.sweep.function) if count + pages < _FEW_LINKS else (k.group, k.sweep)
    if given is not None:
        # As a share of its page's largest, so that no sum overflows.
        np.maximum.at(largest := np.zeros(pages), sources, given)
        given = given / np.where(largest > 0, largest, 1)[sources]
    degrees, out = np.bincount(targets, minlength=pages), np.bincount(sources, given, pages) + 0.0
    # Nearby pages with as many links take their turns together, so that the processor foresees where each loop ends.
    # Those with no links out come last and only once, since all that reaches them jumps.
    runs, linked = np.where(out > 0, np.arange(pages) // max(_RUN, pages // 255 + 1), 255), np.count_nonzero(out)
    order = (runs * 256 + np.minimum(degrees, 255)).astype(np.uint16).argsort(kind="stable")
    starts, ends, others = starts_of(degrees[order]), np.empty(pages, np.int64), np.empty(count, np.int32)
    ends[order], weights, kept = starts[:-1], np.empty(count if is_weighted else 1), np.zeros(pages)
    group(count, is_weighted, sources, targets, weights if given is None else given, out, ends, others, weights, kept)
    shares, inside = damping / np.where(out > 0, out, 1), float(jumps @ (out > 0))
    if not inside:
        return Ranks(labels, jumps, 0.0, 0)
    ranks, leaks = jumps.copy(), (1 - shares * kept) / inside
    totals = np.array([ranks @ (leaks * (out > 0)), 1])
    state = others, weights, shares, jumps, leaks, ranks, ranks * shares, totals
    for done in range(1, most + 1):
        jumping, change = totals[0], sweep(int(linked), is_weighted, order, starts, *state)
        # What a sweep leaves unsolved is at most `damping * change`, and scaling to a sum of 1 may double the error.
        error = 2 * damping * change / (1 - damping) / totals[1]
        if error <= tol:
            totals[0] = jumping
            sweep(pages - int(linked), is_weighted, order[linked:], starts[linked:], *state)
            return Ranks(labels, ranks / ranks.sum(), float(error), done)
    message = f"after {counted(most, 'sweep')} the ranks' errors may still sum to {error:.2g}, and `tol` is {tol:.2g}"
    raise Intractable(message, help="raise `max_iter` or `tol`, or lower `damping`")
