"""Tables of text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

from ppl.errors import text_width, visible

if TYPE_CHECKING:
    pass


class Table(NamedTuple):
    """The arguments of `show_table`."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1


def rows_shown(count: int, most_rows: int | None) -> int:
    return count if most_rows is None or count <= most_rows else most_rows // 2


def more_rows(count: int) -> list[list[str]]:
    """What stands in a table for the rows that were left out, if any were."""
    return [[f"... and {count:,} more"]] * (count > 0)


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
