"""Results as tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, product, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.data.columns import objects
from ppl.errors import Intractable, text_width, visible
from ppl.garbage import without_collection
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.results.arranging import element_names

if TYPE_CHECKING:
    from ppl.results.marginal import Joint, Marginal
    from ppl.results.posterior import Posterior, Quantity

MOST_ROWS = 40
_MOST_STATES, _LIKELIEST = 12, 5
_FORMS = {"sd": ".4g", "mcse": ".2g", "ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}
_LEVELS = {"5%": 0.05, "95%": 0.95}


class Table(NamedTuple):
    """The arguments of `show_table`."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1


class Summary:
    """A row for each unknown element. It prints as tables, with long arrays cut short; `rows` has them all."""

    def __init__(self, parts: Sequence[tuple[Marginal, Numbers | None]], footer: Sequence[str] = ()) -> None:
        self.parts, self.footer = parts, footer

    @property
    @without_collection()
    def rows(self) -> list[dict[str, Any]]:
        return [row for part in self.parts for row in Figures.of(*part).rows()]

    def __repr__(self) -> str:
        return self.show()

    def _repr_html_(self) -> str:
        from ppl.results.markup import as_html

        return as_html(self.cells(MOST_ROWS), self.footer)

    def to_pandas(self) -> Any:
        """A row for each element, by name; for a discrete one, a row for each of its states."""
        from ppl.results.frames import summary_frame

        return summary_frame(self.parts)

    def show(self, most_rows: int | None = MOST_ROWS) -> str:
        return "\n\n".join(filter(None, [self.tables(most_rows), visible("\n".join(self.footer))]))

    @without_collection()
    def tables(self, most_rows: int | None) -> str:
        return "\n\n".join(show_table(*table) for table in self.cells(most_rows))

    def cells(self, most_rows: int | None) -> list[Table]:
        """Neighbours that have the same columns share a table."""
        tables = []
        for marginal, addresses in self.parts:
            count = marginal.store.count(marginal.value.axes) if addresses is None else len(addresses)
            if (shown := rows_shown(count, most_rows)) < count:
                addresses = np.arange(shown) if addresses is None else addresses[:shown]
            if count:
                header, rows, _ = Figures.of(marginal, addresses).table()
                tables.append(Table(header, [*rows, *more_rows(count - shown)]))
        groups = groupby(tables, lambda table: table.header)
        return [Table(header, [row for table in group for row in table.rows]) for header, group in groups]


def rows_shown(count: int, most_rows: int | None) -> int:
    return count if most_rows is None or count <= most_rows else most_rows // 2


def more_rows(count: int) -> list[list[str]]:
    """What stands in a table for the rows that were left out, if any were."""
    return [[f"... and {count:,} more"]] * (count > 0)


def summarise(posterior: Posterior, quantities: Sequence[Quantity]) -> Summary:
    parts, notes = [], []
    store = posterior.answer.graph.store
    for quantity in quantities:
        hidden = store.hidden(quantity.node) if quantity.node else None
        addresses = np.flatnonzero(hidden) if hidden is not None and hidden.any() and not hidden.all() else None
        try:
            parts.append((posterior.marginal(quantity), addresses))
        except Intractable as refusal:
            notes.append(f"`{quantity.name}` is left out: {refusal.message}")
    return Summary(parts, [*notes, *footer(posterior)])


def footer(posterior: Posterior) -> list[str]:
    answer = posterior.answer
    if answer.exact:
        evidence = "" if answer.log_evidence is None else f"; log evidence {round(answer.log_evidence, 12) + 0:.6g}"
        return [f"exact, by {posterior.method}{evidence}"]
    lines = [f"{posterior.method}: {answer.note}; {'converged' if posterior.converged else 'NOT CONVERGED'}"]
    if posterior.divergences:
        lines.append(f"divergences: {posterior.divergences:,}")
    if answer.acceptance:
        lines.append("accepted: " + ", ".join(f"{name} {rate:.0%}" for name, rate in answer.acceptance.items()))
    return lines + [f"  {fault}" for fault in posterior.faults]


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


def show_chance(chance: float) -> str:
    return f"{chance:.4f}" if chance == 0 or chance >= 0.001 else f"{chance:.2e}"


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are text. A row of one cell spans the table."""
    lines = [header, *rows]
    columns = zip(*(row for row in lines if len(row) == len(header)))
    padded = map("  ".join, zip(*(_padded(cells, at < left) for at, cells in enumerate(columns))))
    texts = [(next(padded) if len(row) == len(header) else visible(row[0])).rstrip() for row in lines]
    return "\n".join(texts if any(header) else texts[1:])


def _padded(cells: Sequence[str], is_text: bool) -> Iterator[str]:
    pad, whole = str.ljust if is_text else str.rjust, "".join(cells)
    if whole.isascii() and whole.isprintable():
        return map(pad, cells, repeat(max(map(len, cells))))
    shown = list(map(visible, cells))
    widths = [len(cell) if cell.isascii() else text_width(cell) for cell in shown]
    widest = max(widths)
    return (pad(cell, widest - width + len(cell)) for cell, width in zip(shown, widths))


def show_joint(joint: Joint, most_rows: int | None = 4 * MOST_ROWS) -> str:
    return show_table(*joint_table(joint, most_rows))


def joint_table(joint: Joint, most_rows: int | None = 4 * MOST_ROWS) -> Table:
    cases = zip(product(*joint.states), joint.probs.ravel()[:most_rows].tolist())
    rows = [[*map(show_label, case), show_chance(chance)] for case, chance in cases]
    return Table([*joint.names, "probability"], rows + more_rows(joint.probs.size - len(rows)), left=len(joint.names))
