"""What each kind of result holds as text, as JSON and as CSV."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import Error
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.questions.queries import Reply
from ppl.results.arranging import as_written, element_names
from ppl.results.assignment import Assignment
from ppl.results.figures import Figures
from ppl.results.marginal import Joint, Marginal
from ppl.results.posterior import Posterior
from ppl.results.predictions import Predictions
from ppl.results.summary import footer, show_joint
from ppl.results.tables import show_chance
from ppl.storage.rendering import Columns, Result, Row, as_csv, height, records

if TYPE_CHECKING:
    from ppl.learning.result import Fit
    from ppl.topics import Topics


def report_of(result: Posterior | Assignment | Predictions | Fit | Topics | dict[str, Reply]) -> Result:
    if isinstance(result, Posterior):
        return Marginals(result)
    if isinstance(result, Assignment):
        return Best(result)
    if isinstance(result, Predictions):
        return Predicted(result)
    if isinstance(result, dict):
        return Replies(result)
    from ppl.learning.result import Fit

    if isinstance(result, Fit):
        return Estimated(result)
    from ppl.storage.topic_reports import Words

    return Words(result)


def _about(posterior: Posterior) -> Row:
    facts: Row = {"method": posterior.method, "exact": posterior.exact, "converged": posterior.converged}
    if posterior.exact:
        return facts | {"log_evidence": posterior.answer.log_evidence}
    facts |= {"note": posterior.answer.note}
    if posterior.approximate_log_evidence is not None:
        facts |= {"approximate_log_evidence": posterior.approximate_log_evidence}
    if posterior.effective_sample_size is not None:
        facts |= {"effective_sample_size": posterior.effective_sample_size}
    return facts | {
        "faults": posterior.faults,
        "acceptance": posterior.acceptance,
        "divergences": posterior.divergences,
    }


def _marginal_facts(marginal: Marginal) -> Row:
    estimates, names = marginal.estimates, ["mean", "sd"] * marginal.is_numeric
    if estimates.probs is not None:
        names += ["states", "probs"]
    if estimates.diagnostics or estimates.draws is not None:
        names += ["mcse"] * marginal.is_numeric + ["ess_bulk", "ess_tail", "r_hat"]
    return {name: getattr(marginal, name) for name in names}


def _long_columns(posterior: Posterior) -> Iterator[Columns]:
    return (Figures.of(*part).long_columns() for part in posterior.summary().parts)


class Plain(NamedTuple):
    message: str
    content: Any

    def text(self, most_rows: int | None) -> str:
        return self.message

    def facts(self) -> Any:
        return self.content

    def blocks(self) -> Iterable[Columns]:
        raise Error("this result is not a table", help="write it to a .json or .txt file")


class Marginals(NamedTuple):
    posterior: Posterior

    def text(self, most_rows: int | None) -> str:
        return self.posterior.summary().show(most_rows)

    def facts(self) -> Any:
        found = {marginal.name: _marginal_facts(marginal) for marginal, _ in self.posterior.summary().parts}
        return {**_about(self.posterior), "marginals": found}

    def blocks(self) -> Iterable[Columns]:
        return _long_columns(self.posterior)


def _event(posterior: Posterior) -> Marginal:
    return posterior.summary().parts[0][0]


def _is_sampled(posterior: Posterior) -> bool:
    estimates = None if posterior.exact else _event(posterior).estimates
    return estimates is not None and (estimates.draws is not None or estimates.diagnostics is not None)


def _show_probability(chance: float, posterior: Posterior) -> str:
    if posterior.exact:
        return f"= {show_chance(chance)}"
    if not _is_sampled(posterior):
        return f"~ {show_chance(chance)}"
    if 0 < chance < 1:
        return f"= {show_chance(chance)} +/- {_event(posterior).mcse:.2g}"
    # An outcome that was never drawn is below 3 / n, with 95% confidence.
    draws = round(posterior.effective_sample_size or _event(posterior).draws.size)
    return f"{'> 1 -' if chance else '<'} {min(1, 3 / draws):.1g}, as {'all' if chance else 'none'} of {draws:,} draws"


class Replies(NamedTuple):
    replies: Mapping[str, Reply]

    def text(self, most_rows: int | None) -> str:
        blocks = []
        for query, (value, posterior) in self.replies.items():
            if isinstance(value, float):
                lines = [f"{query} {_show_probability(value, posterior)}"]
            else:
                lines = [
                    query,
                    show_joint(value, most_rows and 4 * most_rows)
                    if isinstance(value, Joint)
                    else posterior.summary().tables(most_rows),
                ]
            blocks.append("\n".join([*lines, *footer(posterior)]))
        return "\n\n".join(blocks)

    def facts(self) -> Any:
        def one(value: Any, posterior: Posterior) -> Row:
            if isinstance(value, Marginal):
                return _marginal_facts(value)
            if isinstance(value, Joint):
                return vars(value)
            return {"probability": value} | ({"mcse": _event(posterior).mcse} if _is_sampled(posterior) else {})

        return {
            "queries": [
                {"query": query, **one(value, posterior), **_about(posterior)}
                for query, (value, posterior) in self.replies.items()
            ]
        }

    def blocks(self) -> Iterable[Columns]:
        for query, (value, posterior) in self.replies.items():
            if isinstance(value, Joint):
                cases = [json.dumps(case, ensure_ascii=False) for case in product(*value.states)]
                blocks: Iterable[Columns] = [{"state": cases, "probability": value.probs.ravel()}]
            else:
                blocks = [{"probability": [value]}] if isinstance(value, float) else _long_columns(posterior)
            yield from ({"query": [query] * height(block), **block} for block in blocks)


class Best(NamedTuple):
    best: Assignment

    def text(self, most_rows: int | None) -> str:
        return self.best.show(most_rows)

    def facts(self) -> Any:
        best = self.best
        return {"method": best.method, "exact": best.exact, "log_joint": best.log_joint, "values": dict(best)}

    def blocks(self) -> Iterable[Columns]:
        for node, addresses, values in self.best.chosen():
            yield {"name": element_names(node.name, node.axes, self.best.graph.store, addresses), "value": values}


class Estimated(NamedTuple):
    fit: Fit

    def text(self, most_rows: int | None) -> str:
        return self.fit.show(most_rows)

    def facts(self) -> Any:
        names = ("method", "exact", "converged", "log_likelihood", "iterations", "notes", "params", "trace")
        return {name: getattr(self.fit, name) for name in names}

    def blocks(self) -> Iterable[Columns]:
        return [dict(zip(("name", "value"), zip(*self.fit.elements())))]


class Predicted(NamedTuple):
    predictions: Predictions
    has_evidence: bool = False

    def _columns(self) -> Columns:
        from ppl.results.frames import unused

        found, count, columns = self.predictions, len(self.predictions), dict[str, Numbers]()
        for marginal in map(found.__getitem__, found.targets):
            store, axes, probs = marginal.store, marginal.value.axes[1:], marginal.estimates.probs
            for at, name in enumerate(element_names(marginal.name, axes, store, np.arange(store.count(axes)))):
                if probs is None:
                    for part, values in zip(("mean", "sd"), marginal.flat_moments):
                        columns[f"{part}({name})"] = values.reshape(count, -1)[:, at]
                    continue
                own = probs.reshape(count, -1, probs.shape[1])[:, at]
                columns[name] = as_written(marginal.table[1][own.argmax(axis=1)], marginal.value, store)
                columns |= {f"P({name} = {show_label(state)})": each for state, each in zip(marginal.states, own.T)}
        if self.has_evidence or not found.targets:
            columns[unused("log_evidence", columns)] = found.log_evidence
        return {unused("row", columns): found.rows, **columns}

    def text(self, most_rows: int | None) -> str:
        return "".join(as_csv(self.blocks()))

    def facts(self) -> Any:
        found, rows = self.predictions, records(self._columns())
        return {"method": found.method, "exact": found.exact, "converged": found.converged, "rows": rows}

    def blocks(self) -> Iterable[Columns]:
        return [self._columns()]
