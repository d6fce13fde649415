"""`ppl score`: the log likelihood of held-out data."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import ppl
from ppl.cli import output
from ppl.cli.arguments import DATA, GIVEN, add_shared
from ppl.cli.inputs import call_of
from ppl.storage.rendering import Columns

if TYPE_CHECKING:
    from ppl.learning.scoring import Score

SUMMARY = "find the log likelihood of held-out data"


def declare(parser: ArgumentParser) -> None:
    add_shared(parser, "model", "files", *DATA, *GIVEN, "--weights", "--max-memory", "--threads")
    output.add_options(parser)


def run(options: Namespace) -> None:
    from ppl.learning.scoring import score

    if not (options.data or options.set):
        raise ppl.DataError("`score` needs data", help="write `ppl score MODEL cases.csv`")
    output.write(options, _Shown(score(ppl.load(options.model).compilations, call_of(options))))


class _Shown(NamedTuple):
    score: Score

    def text(self, most_rows: int | None) -> str:
        return repr(self.score)

    def facts(self) -> Any:
        return {"log_likelihood": self.score.log_likelihood, "mean": self.score.mean, "rows": self.score.rows.size}

    def blocks(self) -> Iterable[Columns]:
        return [{"row": self.score.rows, "log_likelihood": self.score.by_row}]
