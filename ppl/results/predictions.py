"""What `predict` returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ppl.errors import ModelError, counted, did_you_mean, listing
from ppl.ir.operations import Numbers
from ppl.results.arranging import arrange, as_written
from ppl.results.marginal import Marginal
from ppl.results.posterior import Posterior
from ppl.results.tables import Table

if TYPE_CHECKING:
    from ppl.data.cases import Cases

_MOST_ROWS, _MOST_COLUMNS = 20, 20


class Predictions:
    """Index it with a target for a marginal whose first axis is the rows, or with a number for one row's posterior.

    `rows` numbers the rows as their source does.
    """

    # The model's compilations, the cases and the call, for saving.
    origin: tuple[Any, Cases, Any]

    def __init__(
        self,
        marginals: Mapping[str, Marginal],
        rows: Numbers,
        methods: tuple[str, bool, bool],
        posterior_of: Callable[[int], Posterior],
        log_evidence: Callable[[], Numbers],
    ) -> None:
        self._marginals, self.rows, self._posterior_of, self._log_evidence = marginals, rows, posterior_of, log_evidence
        self.method, self.exact, self.converged = methods

    @property
    def targets(self) -> list[str]:
        return list(self._marginals)

    @cached_property
    def log_evidence(self) -> Numbers:
        """Of each row: the log probability of what it observes."""
        return self._log_evidence()

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Posterior]:
        return map(self._posterior_of, range(len(self)))

    def __contains__(self, name: object) -> bool:
        return name in self._marginals

    @overload
    def __getitem__(self, key: str) -> Marginal: ...
    @overload
    def __getitem__(self, key: int) -> Posterior: ...
    def __getitem__(self, key: str | int) -> Marginal | Posterior:
        if isinstance(key, int | np.integer):
            if not -len(self) <= key < len(self):
                raise ModelError(f"there is no row {key}, as the table has {counted(len(self), 'row')}")
            return self._posterior_of(int(key) % len(self))
        if not isinstance(key, str) or key not in self._marginals:
            cure = did_you_mean(str(key), self._marginals, f"they are {listing(self._marginals) or 'none'}")
            raise ModelError(f"`{key}` is not among the targets", help=cure)
        return self._marginals[key]

    def most_probable(self, target: str) -> Any:
        """For each row, and each element of the target, its most probable value taken alone."""
        marginal = self[target]
        probs, values = marginal.table
        best = as_written(values[probs.argmax(axis=1)], marginal.value, marginal.store)
        return arrange(best, marginal.value.axes, marginal.store)

    def to_pandas(self) -> Any:
        """A row for each case, and under each target a column for each of its states or statistics."""
        from ppl.results.frames import case_frame

        return case_frame(list(self._marginals.values()), self.rows)

    def to_xarray(self) -> Any:
        from ppl.results.frames import dataset

        return dataset(list(self._marginals.values()), rows=self.rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Whole, as `.ppl`, which `ppl.reopen` reads; or as `.json` or `.csv`."""
        import_module("ppl.storage.files").save(self, path)

    def __repr__(self) -> str:
        how = f"{'exact, ' if self.exact else ''}by {self.method}"
        return f"predictions of {listing(self._marginals) or 'nothing'} for {counted(len(self), 'row')}; {how}"

    def _repr_html_(self) -> str:
        from ppl.results.frames import case_columns
        from ppl.results.markup import as_html

        columns = case_columns(list(self._marginals.values()))
        shown = dict(islice(columns.items(), _MOST_COLUMNS))
        rows = [
            [str(row), *(f"{each[at]:.4g}" for each in shown.values())] for at, row in enumerate(self.rows[:_MOST_ROWS])
        ]
        left = ((len(self) - len(rows), "more row"), (len(columns) - len(shown), "more column"))
        notes = [f"and {counted(*pair)}" for pair in left if pair[0]]
        return as_html([Table(["row", *map(": ".join, shown)], rows)], [*notes, repr(self)])
