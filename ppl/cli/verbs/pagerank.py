"""`ppl pagerank`: the ranks of the pages in a list of links."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from ppl.cli import output
from ppl.cli.inputs import as_told
from ppl.data.cells import as_label
from ppl.data.headers import Wanted
from ppl.results.summary import show_table

if TYPE_CHECKING:
    from ppl.markov import Ranks


def add_command(chooser: Any) -> None:
    summary = "rank the pages in a list of links"
    parser = chooser.add_parser("pagerank", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(command=pagerank, data=[])
    add = parser.add_argument
    add("table", metavar="LINKS", help="a table with the columns source, target and perhaps weight")
    add("--pages", dest="new", action="append", default=[], metavar="FILE", help="a table of pages, and their titles")
    add("--damping", type=float, default=0.85, metavar="X", help="the chance of following a link (default 0.85)")
    add("--jump", action="append", metavar="PAGE", help="jump only to this page; may repeat")
    add("--tol", type=float, default=1e-10, metavar="X", help="the most that the errors may sum to (default 1e-10)")
    add("--max-iter", type=int, default=10_000, metavar="N", help="default 10000")
    add("--top", type=int, metavar="N", help="report only the highest")
    add("--all", action="store_true", help="show every page")
    add("--json", action="store_true", help="write JSON instead of a table")
    add("--out", metavar="FILE", help="write to this .json, .csv or .txt file")


def pagerank(options: Namespace) -> None:
    from ppl import markov
    from ppl.markov.links import table_from

    titles: dict[Any, str] = {}
    for path in options.new:
        labels, *others = (cells.tolist() for _, cells in table_from(path, Wanted()).columns)
        titles |= {
            as_label(label, True): str(title)
            for label, title in zip(labels, others[0] if others else [""] * len(labels))
        }
    jump = options.jump and [as_label(label, True) for label in options.jump]
    limits = {"tol": options.tol, "max_iter": options.max_iter}
    ranks = markov.pagerank(as_told(options, options.table), options.damping, pages=titles or None, jump=jump, **limits)
    output.write(options, _Shown(ranks, options.top, titles if any(titles.values()) else {}))


class _Shown(NamedTuple):
    ranks: Ranks
    top: int | None
    titles: dict[Any, str]

    def _rows(self, count: int | None) -> list[output.Row]:
        rows = [{"page": label, "rank": rank} for label, rank in self.ranks.top(count)]
        return [row | {"title": self.titles.get(row["page"], "")} for row in rows] if self.titles else rows

    def text(self, most_rows: int | None) -> str:
        count = self.top if self.top is not None or most_rows is None else most_rows // 2
        header = ["page", *["title"] * bool(self.titles)]
        rows = [[*(str(row[name]) for name in header), f"{row['rank']:.6g}"] for row in self._rows(count)]
        more = [[f"... and {len(self.ranks) - len(rows):,} more"]] * (len(rows) < len(self.ranks))
        return show_table([*header, "rank"], rows + more, left=len(header))

    def facts(self) -> Any:
        return {"pages": len(self.ranks), "error": self.ranks.error, "ranks": self._rows(self.top)}

    def rows(self) -> Iterable[output.Row]:
        return self._rows(self.top)
