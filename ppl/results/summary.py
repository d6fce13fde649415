"""A posterior's summary, and joint distributions, as tables."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, product
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import Intractable, visible
from ppl.garbage import without_collection
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.results.figures import Figures
from ppl.results.markup import as_html
from ppl.results.tables import Table, more_rows, rows_shown, show_chance, show_table

if TYPE_CHECKING:
    from ppl.results.marginal import Joint, Marginal
    from ppl.results.posterior import Posterior, Quantity

MOST_ROWS = 40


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


def show_joint(joint: Joint, most_rows: int | None = 4 * MOST_ROWS) -> str:
    return show_table(*joint_table(joint, most_rows))


def joint_table(joint: Joint, most_rows: int | None = 4 * MOST_ROWS) -> Table:
    cases = zip(product(*joint.states), joint.probs.ravel()[:most_rows].tolist())
    rows = [[*map(show_label, case), show_chance(chance)] for case, chance in cases]
    return Table([*joint.names, "probability"], rows + more_rows(joint.probs.size - len(rows)), left=len(joint.names))
