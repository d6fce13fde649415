"""`ppl.plot`: which panels show a posterior."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.arguments import listed
from ppl.errors import ModelError, counted, within_limits
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.pictures import arrays, elements
from ppl.pictures.chart import Chart, Panel, require_matplotlib
from ppl.pictures.picture import check_kind
from ppl.results.arranging import element_names
from ppl.results.marginal import Marginal
from ppl.results.posterior import Posterior
from ppl.results.summary import footer

_OF_ELEMENTS = {
    "density": elements.distribution,
    "trace": elements.trace,
    "rank": elements.rank,
    "autocorrelation": elements.autocorrelation,
}
KINDS = ("auto", *_OF_ELEMENTS, "intervals", "sequence", "grid", "largest")
_MOST_PANELS, _MOST_WIDE_PANELS, _MOST_ROWS, _FEW_ROWS, _LARGEST = 24, 8, 100, 20, 10


class Subject(NamedTuple):
    """`addresses` are the elements that are not observed, unless all are."""

    marginal: Marginal
    addresses: Numbers
    title: str

    @staticmethod
    def of(marginal: Marginal, title: str | None = None) -> Subject:
        store, variable = marginal.store, marginal.store.program.variables.get(marginal.name)
        addresses = np.arange(store.count(marginal.value.axes))
        # A forecast has the name of a node, but only its last steps.
        if (
            variable
            and variable.role == "node"
            and marginal.value is variable.value
            and store.hidden(variable.stored).any()
        ):
            addresses = addresses[store.hidden(variable.stored)]
        return Subject(marginal, addresses, title or marginal.name)

    def part(self, addresses: Numbers) -> Marginal:
        whole = self.marginal
        return Marginal(whole.name, whole.value, whole.store, whole.estimates.select(addresses))

    def names(self, addresses: Numbers) -> list[str]:
        whole = self.marginal
        return element_names(whole.name, whole.value.axes, whole.store, addresses) if whole.value.axes else [self.title]


@within_limits
def plot(result: Posterior | Marginal, names: str | Iterable[str] | None = None, kind: str = "auto") -> Chart:
    """A chart of a posterior, or of its `names`: variables, elements or expressions. `auto` suits each one's shape."""
    check_kind(kind, KINDS)
    require_matplotlib()
    if isinstance(result, Marginal) and names is None:
        return chart_of([Subject.of(result)], kind)
    if not isinstance(result, Posterior):
        message = f"`plot` takes a posterior, with or without names, or one marginal, not a `{type(result).__name__}`"
        raise ModelError(message, help="`model.infer` gives a posterior, and `model.draw` a diagram of the model")
    if names is None:
        return chart_of(suited([Subject.of(part) for part, _ in result.summary().parts], kind), kind, [result])
    return chart_of([Subject.of(result[text]) for text in listed(names)], kind, [result])


def suited(subjects: list[Subject], kind: str) -> list[Subject]:
    """Where the user named none: those that this kind can show. If there are none, all stay, to give the reason."""
    if kind == "auto":
        # Such as the topic of each word, which no picture can show.
        return [each for each in subjects if not _is_ragged(each)] or subjects
    return [each for each in subjects if not _objection(each, kind)] or subjects


def _is_ragged(subject: Subject) -> bool:
    return any(axis.is_ragged for axis in subject.marginal.value.axes)


def _objection(subject: Subject, kind: str) -> ModelError | None:
    marginal, name = subject.marginal, subject.marginal.name
    found, rank = marginal.estimates, len(marginal.value.axes)
    if kind == "grid" and (rank != 2 or _is_ragged(subject)):
        return ModelError(f"a grid needs two axes that are not ragged, which `{name}` lacks", help=_part_of(name, rank))
    if kind == "largest" and (rank not in (1, 2) or _is_ragged(subject) or not marginal.is_numeric):
        message = f"the largest means need one or two plain axes of numbers, which `{name}` lacks"
        return ModelError(message, help=_part_of(name, rank))
    if kind == "sequence" and rank not in (1, 2):
        return ModelError(f"a sequence needs one axis or two, but `{name}` has {rank}", help=_part_of(name, rank))
    # Draws made on demand are independent, so they give a density but say nothing of how a run went.
    has_density = kind == "density" and bool(found.is_normal or found.probs is not None or found.make_draws)
    if kind in _OF_ELEMENTS and found.draws is None and not has_density:
        return ModelError(f"a {kind} plot needs a sampler's draws, and `{name}` has none", help=found.excuse)
    return None


def _part_of(name: str, rank: int) -> str:
    return f"name a part of it, such as `{name}[0]`" if rank > 2 else "try the kind `auto`"


def _natural_kind(subject: Subject) -> str:
    marginal, count = subject.marginal, subject.addresses.size
    axes = marginal.value.axes
    if not axes:
        return "intervals" if _objection(subject, "density") else "density"
    steps = () if axes[-1].is_ragged else marginal.store.members(axes[-1].domain)
    are_names = any(isinstance(step, str) and not any(map(str.isdigit, step)) for step in steps[-1:])
    if are_names and len(steps) > _MOST_ROWS and not (arrays.has_states(marginal) or _objection(subject, "largest")):
        return "largest"
    if len(axes) == 1:
        # Codes that the data sorts its rows by, such as counties, are no steps of a sequence.
        inputs = (each for each in marginal.store.program.variables.values() if each.role == "data")
        codes = {each.domain.name for each in inputs if each.domain and each.domain.name}
        are_groups = count <= _MOST_ROWS and axes[0].domain.name in codes
        return "intervals" if count <= _FEW_ROWS or are_names or are_groups else "sequence"
    if len(axes) == 2 and _is_ragged(subject):
        return "sequence"
    return "grid" if len(axes) == 2 and (count > _FEW_ROWS or arrays.has_states(marginal)) else "intervals"


def chart_of(subjects: Sequence[Subject], kind: str, posteriors: Sequence[Posterior] = ()) -> Chart:
    """The foot of the chart says what was left out, and how any answer that is not exact was found."""
    subjects = [subject for subject in subjects if subject.addresses.size]
    if not subjects:
        raise ModelError("there is nothing to plot, since nothing is unknown", help="name what you want to see")
    for objection in filter(None, (_objection(subject, kind) for subject in subjects)):
        raise objection
    page = _Page()
    kinds = [_natural_kind(subject) if kind == "auto" else kind for subject in subjects]
    lone = [s for s, k in zip(subjects, kinds) if k == "intervals" and not s.marginal.value.axes]
    lone = [subject for subject in lone if not arrays.has_states(subject.marginal)][:_MOST_ROWS]
    page.add_lone_intervals(lone)
    for subject, own in zip(subjects, kinds):
        if not any(subject is other for other in lone):
            page.add(subject, own)
    notes = [f"not shown: {counted(page.left_out, 'more element')}; name them to see them"] * bool(page.left_out)
    notes += dict.fromkeys(footer(posterior)[0] for posterior in posteriors if not posterior.exact)
    return Chart(page.small + page.wide, notes, 2 if kind == "trace" else 3)


class _Page:
    def __init__(self) -> None:
        self.small, self.wide, self.left_out = list[Panel](), list[Panel](), 0

    def _first(self, addresses: Numbers, room: int) -> Numbers:
        self.left_out += addresses[room:].size
        return addresses[:room]

    def add_lone_intervals(self, subjects: list[Subject]) -> None:
        """Single values share a panel, so that they can be compared."""
        spreads = [arrays.spread_of(subject.marginal) for subject in subjects]
        for meaning in dict.fromkeys(spread.meaning for spread in spreads):
            names, ends = zip(*((s.title, each.ends) for s, each in zip(subjects, spreads) if each.meaning == meaning))
            draw = partial(arrays.intervals, names, arrays.Spread(np.hstack(ends), meaning))
            self.wide.append(Panel("", draw, True, 0.9 + 0.2 * len(names)))

    def add(self, subject: Subject, kind: str) -> None:
        marginal = subject.marginal
        if kind in _OF_ELEMENTS:
            addresses = self._first(subject.addresses, _MOST_PANELS - len(self.small))
            for at, name in enumerate(subject.names(addresses) if addresses.size else ()):
                element = elements.Element(name, subject.part(addresses[at : at + 1]))
                self.small.append(Panel(name, partial(_OF_ELEMENTS[kind], element)))
        elif kind == "largest":
            self.small += self._largest(subject, _MOST_PANELS - len(self.small))
        elif len(self.wide) >= _MOST_WIDE_PANELS:
            self.left_out += subject.addresses.size
        elif kind == "grid":
            self.wide.append(Panel(subject.title, partial(arrays.grid, marginal), True, 4.2))
        elif kind == "sequence":
            self.wide += self._sequences(subject, _MOST_WIDE_PANELS - len(self.wide))
        else:
            addresses = self._first(subject.addresses, _MOST_ROWS)
            names, part = subject.names(addresses), subject.part(addresses)
            if arrays.has_states(part):
                draw, lines = partial(arrays.shares, names, part), max(len(names), min(10, len(part.states)))
            else:
                draw, lines = partial(arrays.intervals, names, arrays.spread_of(part)), len(names)
            self.wide.append(Panel(subject.title, draw, True, 1 + 0.18 * lines))

    def _largest(self, subject: Subject, room: int) -> Iterator[Panel]:
        store, axes = subject.marginal.store, subject.marginal.value.axes
        labels = store.members(axes[-1].domain)
        rows = subject.marginal.flat_moments[0].reshape(-1, len(labels))
        self.left_out += rows[room:].size
        for at, row in enumerate(rows[:room]):
            order = np.argsort(-row, kind="stable")[:_LARGEST]
            subscript = f"[{show_label(store.members(axes[0].domain)[at])}]" if len(axes) == 2 else ""
            draw = partial(arrays.ranking, [labels[place] for place in order], row[order])
            yield Panel(f"{subject.title}{subscript}: largest means", draw, title_width=30)

    def _sequences(self, subject: Subject, room: int) -> Iterator[Panel]:
        """Of two axes, the steps run along a ragged one, or else along the longer."""
        store, axes = subject.marginal.store, subject.marginal.value.axes
        is_ragged = _is_ragged(subject)
        shape = () if is_ragged else store.shape(axes)
        along = 0 if len(axes) == 1 or (shape and shape[0] > shape[1]) else 1
        starts, left = store.row_starts(axes), store.count(axes)
        for at, label in enumerate([None] if len(axes) == 1 else store.members(axes[1 - along].domain)[:room]):
            if len(axes) == 2 and not along:
                addresses, title = starts[:-1] + at, f"{subject.title}[:, {show_label(label)}]"
            else:
                addresses = np.arange(starts[at], starts[at + 1])
                title = subject.title + f"[{show_label(label)}]" * (len(axes) == 2)
            left -= addresses.size
            if addresses.size:
                steps = store.members(
                    axes[along].domain, store.instances(axes).select(addresses[:1]) if is_ragged else None
                )
                draw = partial(arrays.sequence, subject.part(addresses), steps, str(axes[along].domain))
                yield Panel(title, draw, True, 2.4)
        self.left_out += left
