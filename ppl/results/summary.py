"""Results as tables."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import Intractable, text_width, visible
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.results.arranging import element_names

if TYPE_CHECKING:
    from ppl.results.marginal import Joint, Marginal
    from ppl.results.posterior import Assignment, Posterior, Quantity

MOST_ROWS = 40
_MOST_STATES = 12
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
    def rows(self) -> list[dict[str, Any]]:
        return [row for marginal, addresses in self.parts for row in _rows(marginal, addresses)]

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

    def tables(self, most_rows: int | None) -> str:
        return "\n\n".join(show_table(*table) for table in self.cells(most_rows))

    def cells(self, most_rows: int | None) -> list[Table]:
        lines: list[tuple[tuple[str, ...], list[str]]] = []
        for marginal, addresses in self.parts:
            addresses = np.arange(marginal.store.count(marginal.value.axes)) if addresses is None else addresses
            shown = addresses if most_rows is None or len(addresses) <= most_rows else addresses[: most_rows // 2]
            lines += [_cells(row) for row in _rows(marginal, shown)]
            if len(shown) < len(addresses):
                lines.append((lines[-1][0], [f"... and {len(addresses) - len(shown):,} more"]))
        return [Table(header, [cells for _, cells in group]) for header, group in groupby(lines, lambda line: line[0])]


def summarise(posterior: Posterior, quantities: Sequence[Quantity]) -> Summary:
    parts, notes = [], []
    store = posterior.answer.graph.store
    for quantity in quantities:
        hidden = store.hidden(quantity.node) if quantity.node else None
        try:
            parts.append(
                (posterior.marginal(quantity), np.flatnonzero(hidden) if hidden is not None and hidden.any() else None)
            )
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


def _rows(marginal: Marginal, addresses: Numbers | None) -> Iterator[dict[str, Any]]:
    names, part = selected(marginal, addresses)
    if has_states(part) and (not part.is_numeric or len(part.states) <= _MOST_STATES):
        states = part.states
        columns = {"probs": [dict(zip(states, row)) for row in part.table[0].tolist()]}
    else:
        columns = {name: values.tolist() for name, values in statistics(part).items()}
    columns |= {name: values.tolist() for name, values in checks(part).items()}
    for name, *values in zip(names, *columns.values()):
        yield {"name": name, **dict(zip(columns, values))}


def _cells(row: dict[str, Any]) -> tuple[tuple[str, ...], list[str]]:
    cells = {}
    probs = row.get("probs", {})
    if len(probs) > _MOST_STATES:
        likeliest = sorted(probs, key=probs.__getitem__, reverse=True)[:5]
        cells["most probable"] = ", ".join(f"{show_label(state)} {show_chance(probs[state])}" for state in likeliest)
    else:
        cells |= {f" {show_label(state)}": show_chance(chance) for state, chance in probs.items()}
    for column, value in row.items():
        if column not in ("name", "probs"):
            form = _FORMS.get(column, f".{_digits(row)}g")
            cells[column] = "-" if math.isnan(value) else format(value, form)
    return ("", *cells), [row["name"], *cells.values()]


def _digits(row: dict[str, Any]) -> int:
    """Enough to show a mean that is large beside its spread."""
    mean, sd = abs(row.get("mean", 0)), row.get("sd", 0)
    return max(4, min(15, 3 + int(math.log10(mean / sd)))) if 0 < sd < mean < math.inf else 4


def show_chance(chance: float) -> str:
    return f"{chance:.4f}" if chance == 0 or chance >= 0.001 else f"{chance:.2e}"


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are text. A row of one cell spans the table."""
    lines = [[cell if cell.isprintable() else visible(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(_width, column)) for column in zip(*(row for row in lines if len(row) == len(header)))]

    def line(row: Sequence[str]) -> str:
        gaps = (" " * (width - _width(cell)) for cell, width in zip(row, widths))
        return "  ".join(
            cell + gap if at < left else gap + cell for at, (cell, gap) in enumerate(zip(row, gaps))
        ).rstrip()

    return "\n".join(map(line, lines if any(header) else lines[1:]))


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() else text_width(cell)


def show_joint(joint: Joint, most_rows: int | None = 4 * MOST_ROWS) -> str:
    return show_table(*joint_table(joint, most_rows))


def joint_table(joint: Joint, most_rows: int | None = 4 * MOST_ROWS) -> Table:
    cases = zip(product(*joint.states), joint.probs.ravel()[:most_rows].tolist())
    rows = [[*map(show_label, case), show_chance(chance)] for case, chance in cases]
    more = [[f"... and {joint.probs.size - len(rows):,} more"]] * (joint.probs.size > len(rows))
    return Table([*joint.names, "probability"], rows + more, left=len(joint.names))


def show_assignment(best: Assignment, most_rows: int | None = MOST_ROWS) -> str:
    table, verdict = assignment_table(best, most_rows)
    return f"{show_table(*table)}\n\n{verdict}".lstrip()


def assignment_table(best: Assignment, most_rows: int | None = MOST_ROWS) -> tuple[Table, str]:
    rows = []
    for node, addresses, values in best.chosen():
        shown = addresses if most_rows is None or len(addresses) <= most_rows else addresses[: most_rows // 2]
        rows += [
            [name, show_label(value)]
            for name, value in zip(element_names(node.name, node.axes, best.graph.store, shown), values.tolist())
        ]
        rows += [[f"... and {len(addresses) - len(shown):,} more"]] * (len(shown) < len(addresses))
    verdict = f"{'exact' if best.exact else 'not proven best'}, by {best.method}; log joint {best.log_joint:.6g}"
    return Table(["", ""], rows, left=2), verdict
