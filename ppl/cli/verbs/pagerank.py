"""`ppl pagerank`: the ranks of the pages in a list of links."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from ppl.cli import output
from ppl.cli.arguments import MANY, WHOLE_NUMBER, add_reading, add_shared
from ppl.cli.inputs import as_told
from ppl.data.cells import as_label
from ppl.data.headers import Wanted
from ppl.results.tables import more_rows, show_table
from ppl.storage.rendering import Columns, records

if TYPE_CHECKING:
    from ppl.markov import Ranks

SUMMARY = "rank the pages in a list of links"


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", metavar="LINKS", help="a table with the columns source, target and perhaps weight")
    add("--pages", dest="new", **MANY, metavar="FILE", help="a table of pages, and their titles")
    add("--damping", type=float, default=0.85, metavar="X", help="the chance of following a link (default 0.85)")
    add("--jump", action="append", metavar="PAGE", help="jump only to this page; may repeat")
    add("--tol", type=float, default=1e-10, metavar="X", help="the most that the errors may sum to (default 1e-10)")
    add("--max-iter", type=int, default=10_000, metavar="N", help="default 10000")
    add("--top", **WHOLE_NUMBER, help="report only the highest")
    add_shared(parser, "--all")
    output.add_options(parser)
    add_reading(parser)


def run(options: Namespace) -> None:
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

    def _columns(self, count: int | None) -> Columns:
        top = self.ranks.top(count)
        columns = {"page": [page for page, _ in top], "rank": [rank for _, rank in top]}
        return columns | {"title": [self.titles.get(page, "") for page, _ in top]} if self.titles else columns

    def text(self, most_rows: int | None) -> str:
        columns = dict(self._columns(self.top if self.top is not None or most_rows is None else most_rows // 2))
        ranks = [f"{rank:.6g}" for rank in columns.pop("rank")]
        rows = [*zip(*(map(str, cells) for cells in columns.values()), ranks), *more_rows(len(self.ranks) - len(ranks))]
        return show_table([*columns, "rank"], rows, left=len(columns))

    def facts(self) -> Any:
        return {"pages": len(self.ranks), "error": self.ranks.error, "ranks": records(self._columns(self.top))}

    def blocks(self) -> Iterable[Columns]:
        return [self._columns(self.top)]
