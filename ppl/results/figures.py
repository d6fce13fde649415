"""What is reported of the elements of a marginal."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.data.columns import objects
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.results.arranging import element_names
from ppl.results.tables import Table, show_chance

if TYPE_CHECKING:
    from ppl.results.marginal import Marginal


_MOST_STATES, _LIKELIEST = 12, 5


_FORMS = {"sd": ".4g", "mcse": ".2g", "ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}


_LEVELS = {"5%": 0.05, "95%": 0.95}


def has_states(marginal: Marginal) -> bool:
    """Whether it is best told by the probability of each value."""
    estimates = marginal.estimates
    is_sampled = estimates.diagnostics is not None or estimates.draws is not None
    # A sampler's plain numbers are only those that it happened to visit.
    return estimates.probs is not None and (marginal.value.domain is not None or not is_sampled)


def statistics(marginal: Marginal) -> dict[str, Numbers]:
    """The mean, the spread and what else is known of each element."""
    estimates, columns = marginal.estimates, dict(zip(("mean", "sd"), marginal.flat_moments))
    if estimates.draws is not None or estimates.probs is not None or estimates.is_normal:
        columns |= {name: marginal.flat_quantile(level) for name, level in _LEVELS.items()}
    return columns


def checks(marginal: Marginal) -> dict[str, Numbers]:
    if marginal.estimates.diagnostics is None and marginal.estimates.draws is None:
        return {}
    names = ["mcse"] * (not marginal.value.domain) + ["ess_bulk", "ess_tail", "r_hat"]
    return {name: getattr(marginal.diagnostics, name) for name in names}


def selected(marginal: Marginal, addresses: Numbers | None) -> tuple[list[str], Marginal]:
    """The names of some elements, and a marginal whose flat arrays have only those."""
    axes, store = marginal.value.axes, marginal.store
    if addresses is None:
        return element_names(marginal.name, axes, store, np.arange(store.count(axes))), marginal
    part = type(marginal)(marginal.name, marginal.value, store, marginal.estimates.select(addresses))
    return element_names(marginal.name, axes, store, addresses), part


class Figures(NamedTuple):
    """What is reported of some elements. `probs` has a column for each of `states`, and none if `columns` has means."""

    names: list[str]
    states: list[Any]
    probs: Numbers
    columns: dict[str, Numbers]

    @staticmethod
    def of(marginal: Marginal, addresses: Numbers | None, most_states: float = _MOST_STATES) -> Figures:
        """A number with more than `most_states` values is told by its statistics."""
        names, part = selected(marginal, addresses)
        if has_states(part) and (not part.is_numeric or len(part.states) <= most_states):
            return Figures(names, part.states, part.table[0], checks(part))
        return Figures(names, [], np.zeros((len(names), 0)), statistics(part) | checks(part))

    def rows(self) -> Iterator[dict[str, Any]]:
        probs = {"probs": [dict(zip(self.states, row)) for row in self.probs.tolist()]} if self.states else {}
        columns = {"name": self.names, **probs, **{name: values.tolist() for name, values in self.columns.items()}}
        return (dict(zip(columns, row)) for row in zip(*columns.values()))

    def long_columns(self) -> dict[str, Numbers]:
        """With a row for each state of each element."""
        own = {"state": np.tile(objects(self.states), len(self.names)), "probability": self.probs.ravel()}
        names, repeats = objects(self.names), len(self.states) or 1
        columns = {name: values.repeat(repeats) for name, values in self.columns.items()}
        return {"name": names.repeat(repeats), **(own if self.states else {}), **columns}

    def table(self) -> Table:
        if len(self.states) > _MOST_STATES:
            labels, order = list(map(show_label, self.states)), np.argsort(-self.probs, kind="stable")[:, :_LIKELIEST]
            rows = zip(order.tolist(), np.take_along_axis(self.probs, order, 1).tolist())
            listed = [", ".join(f"{labels[at]} {show_chance(chance)}" for at, chance in zip(*row)) for row in rows]
            cells = [("most probable", listed)]
        else:
            chances = zip(self.states, self.probs.T.tolist())
            cells = [(f" {show_label(state)}", list(map(show_chance, each))) for state, each in chances]
        forms = [] if self.states else _forms(self.columns["mean"], self.columns["sd"])
        for name, values in self.columns.items():
            texts = map(format, values.tolist(), repeat(_FORMS[name]) if name in _FORMS else forms)
            cells.append((name, ["-" if text == "nan" else text for text in texts]))
        return Table(["", *(name for name, _ in cells)], list(zip(self.names, *(texts for _, texts in cells))))


def _forms(mean: Numbers, sd: Numbers) -> list[str]:
    """With enough digits to show a mean that is large beside its spread."""
    with np.errstate(all="ignore"):
        extra = np.where((sd > 0) & np.isfinite(mean), np.log10(np.abs(mean) / sd), 0)
    return [f".{digits}g" for digits in np.clip(3 + extra, 4, 15).astype(int).tolist()]
