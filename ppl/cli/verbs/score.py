"""`ppl score`: the log likelihood of held-out data."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import ppl
from ppl.cli import output
from ppl.cli.verbs.fit import add_data_options, call_of

if TYPE_CHECKING:
    from ppl.learning.scoring import Score


def add_command(chooser: Any) -> None:
    summary = "find the log likelihood of held-out data"
    parser = chooser.add_parser("score", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(command=score)
    add_data_options(parser)
    parser.add_argument("--json", action="store_true", help="write JSON instead of text")
    parser.add_argument("--out", metavar="FILE", help=".json or .txt; or .csv, for the log likelihood of each row")


def score(options: Namespace) -> None:
    from ppl.learning.scoring import score as scored

    if not (options.table or options.data or options.set):
        raise ppl.DataError("`score` needs data", help="write `ppl score MODEL cases.csv`")
    output.write(options, _Shown(scored(ppl.load(options.model).compilations, call_of(options))))


class _Shown(NamedTuple):
    score: Score

    def text(self, most_rows: int | None) -> str:
        return repr(self.score)

    def facts(self) -> Any:
        return {"log_likelihood": self.score.log_likelihood, "mean": self.score.mean, "rows": self.score.rows.size}

    def rows(self) -> Iterable[output.Row]:
        pairs = zip(self.score.rows.tolist(), self.score.by_row.tolist())
        return ({"row": row, "log_likelihood": found} for row, found in pairs)
