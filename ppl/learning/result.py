"""What `fit` returns."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import counted
from ppl.ir.labels import show_number
from ppl.learning.protocol import Estimator, Job, Run
from ppl.learning.writing import with_values
from ppl.results.arranging import arrange, element_names
from ppl.results.tables import Table, show_table

_MOST_ROWS = 60


class Fitted(NamedTuple):
    job: Job
    estimator: Estimator
    run: Run


class Fit:
    """`trace` has the log likelihood, plus any log prior, at the start and after each iteration.

    `restarts` has its last value from each start. Unless `exact`, it is a bound, an estimate or a pseudo-likelihood.
    """

    def __init__(self, fitted: Fitted, restarts: Sequence[float], make_model: Callable[..., Any]) -> None:
        self.fitted, self.restarts, self._make_model = fitted, list(restarts), make_model
        _, estimator, run = fitted
        self.method, self.exact, self.converged = estimator.method, estimator.is_exact, bool(run.converged)
        self.log_likelihood, self.trace, self.notes = float(run.log_likelihood), np.array(run.trace), list(run.notes)

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

    @cached_property
    def params(self) -> dict[str, Any]:
        _, estimator, run = self.fitted
        return {
            each.name: arrange(run.values[each.name].copy(), each.axes, estimator.store) for each in estimator.params
        }

    @cached_property
    def model(self) -> Any:
        """The same model, with the fitted numbers in it."""
        job, estimator, run = self.fitted
        own = estimator.statements(run.values)
        return self._make_model(own or with_values(job.compilations.statements, run.values, estimator.store))

    def elements(self, most: int | None = None) -> Iterator[tuple[str, float]]:
        """Each number beside its name; at `most` so many of each parameter."""
        _, estimator, run = self.fitted
        for param in estimator.params:
            values = run.values[param.name][:most]
            yield from zip(
                element_names(param.name, param.axes, estimator.store, np.arange(values.size)), values.tolist()
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Whole, as `.ppl`, which `ppl.reopen` reads; or as `.json`, `.csv` or `.txt`."""
        import_module("ppl.storage.files").save(self, path)

    def headline(self) -> str:
        verdict = "converged" if self.converged else "NOT converged"
        starts = f", best of {len(self.restarts)} starts" * (len(self.restarts) > 1)
        likelihood = f"{'log likelihood' if self.exact else 'approximate log likelihood'} {self.log_likelihood:.10g}"
        return f"{self.method}: {likelihood}, {verdict} after {counted(self.iterations, 'iteration')}{starts}"

    def _table(self, most_rows: int | None) -> tuple[Table, list[str]]:
        """And a line for what it leaves out, if it does."""
        values = self.fitted.run.values
        count, share = sum(each.size for each in values.values()), None
        if most_rows is not None and count > most_rows:
            share = max(1, most_rows // len(values))
        rows = [(name, show_number(float(f"{value:.6g}"))) for name, value in self.elements(share)][:most_rows]
        return Table(["", "value"], rows), [f"and {count - len(rows):,} more"] * (count > len(rows))

    def show(self, most_rows: int | None = _MOST_ROWS) -> str:
        table, more = self._table(most_rows)
        return "\n".join([show_table(*table), *more, "", self.headline(), *self.notes])

    def _repr_html_(self) -> str:
        from ppl.results.markup import as_html

        table, more = self._table(_MOST_ROWS)
        return as_html([table], [*more, self.headline(), *self.notes])

    def __repr__(self) -> str:
        return self.show()

    def warn(self) -> None:
        warnings.warn(" ".join(["The fit did not converge.", *self.notes]), stacklevel=5)
