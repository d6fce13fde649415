"""Tables as HTML, for notebooks."""

from collections.abc import Iterable, Sequence
from html import escape

from ppl.errors import visible
from ppl.results.tables import Table

# These classes keep a notebook from reading text between dollar signs as mathematics.
_PLAIN = "tex2jax_ignore mathjax_ignore"


def as_html(tables: Iterable[Table], notes: Sequence[str] = (), title: str = "") -> str:
    heading = f"<p><b>{_text(title)}</b></p>" * bool(title)
    footing = f"<p><small>{'<br>'.join(map(_text, notes))}</small></p>" * bool(notes)
    return f'<div class="{_PLAIN}">{heading}{"".join(map(_table, tables))}{footing}</div>'


def _text(text: str) -> str:
    return escape(visible(text.strip()))


def _table(table: Table) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        if len(row) < len(table.header):
            return f'<tr><td colspan="{len(table.header)}" style="text-align:left">{_text(row[0])}</td></tr>'
        sides = ["left"] * table.left + ["right"] * len(row)
        cells = (f'<{tag} style="text-align:{side}">{_text(cell)}</{tag}>' for cell, side in zip(row, sides))
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<thead>{line(table.header, 'th')}</thead>" * any(table.header)
    return f"<table>{head}<tbody>{''.join(line(row, 'td') for row in table.rows)}</tbody></table>"
