"""`ppl predict`: a posterior for each row of a table."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import ppl
from ppl.cli import commands, output
from ppl.cli.inputs import as_told
from ppl.ir.labels import show_label
from ppl.results.arranging import as_written, element_names

if TYPE_CHECKING:
    from ppl.results.predictions import Predictions


def predict(options: Namespace) -> None:
    from ppl.questions.prediction import predict as predicted

    if not (options.table or options.data):
        raise ppl.DataError("`predict` needs a table of cases", help="write `ppl predict MODEL cases.csv`")
    model, table = ppl.load(options.model), options.table or options.data.pop()
    # The options for reading are about the cases.
    table, options.column, options.header = as_told(options, table), [], None
    call = commands.call_of(options)
    # A library model's sample observations are no part of anyone's cases.
    found = predicted(model.compilations, table, options.target, replace(call, data=call.data[1:]))
    output.write(options, _Table(found, options.log_evidence or not found.targets))


def _unused(name: str, columns: dict[str, Any]) -> str:
    """A target keeps its own name."""
    return _unused(f"{name}_", columns) if name in columns else name


class _Table(NamedTuple):
    predictions: Predictions
    has_evidence: bool

    def columns(self) -> dict[str, list[Any]]:
        found, count = self.predictions, len(self.predictions)
        columns: dict[str, list[Any]] = {}
        for marginal in map(found.__getitem__, found.targets):
            store, axes, probs = marginal.store, marginal.value.axes[1:], marginal.estimates.probs
            for at, name in enumerate(element_names(marginal.name, axes, store, np.arange(store.count(axes)))):
                if probs is None:
                    for part, values in zip(("mean", "sd"), marginal.flat_moments):
                        columns[f"{part}({name})"] = values.reshape(count, -1)[:, at].tolist()
                    continue
                own = probs.reshape(count, -1, probs.shape[1])[:, at]
                columns[name] = as_written(marginal.table[1][own.argmax(axis=1)], marginal.value, store).tolist()
                for state, chances in zip(marginal.states, own.T):
                    columns[f"P({name} = {show_label(state)})"] = chances.tolist()
        evidence = {_unused("log_evidence", columns): found.log_evidence.tolist()} if self.has_evidence else {}
        return {_unused("row", columns): found.rows.tolist(), **columns, **evidence}

    def text(self, most_rows: int | None) -> str:
        return output.as_csv(self.rows())

    def facts(self) -> Any:
        found = self.predictions
        return {"method": found.method, "exact": found.exact, "converged": found.converged, "rows": list(self.rows())}

    def rows(self) -> Iterable[output.Row]:
        columns = self.columns()
        return (dict(zip(columns, row)) for row in zip(*columns.values()))
