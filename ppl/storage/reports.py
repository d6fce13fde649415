"""Each result as text, JSON or CSV."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, product
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.errors import Error
from ppl.ir.operations import Numbers
from ppl.questions.queries import Reply
from ppl.questions.simulation import Tabled, as_batch, simulated
from ppl.results.arranging import as_written, element_names
from ppl.results.cases import labelled, random_variables, stored_values
from ppl.results.marginal import Joint, Marginal
from ppl.results.posterior import Assignment, Posterior
from ppl.results.summary import Summary, footer, show_assignment, show_chance, show_joint
from ppl.saving import guarded

if TYPE_CHECKING:
    from ppl.learning.result import Fit

Row = dict[str, Any]
_BYTES_AT_ONCE, _NUMBER_BYTES = 1 << 23, 24
# UTF-8 never has this byte.
_PADDING = b"\xff"


class Result(Protocol):
    def text(self, most_rows: int | None) -> str: ...
    def facts(self) -> Any: ...
    def rows(self) -> Iterable[Row]: ...


def report_of(result: Posterior | Assignment | Fit | dict[str, Reply]) -> Result:
    if isinstance(result, Posterior):
        return Marginals(result)
    if isinstance(result, Assignment):
        return Best(result)
    return Replies(result) if isinstance(result, dict) else Estimated(result)


def rendered(result: Result | Cases, suffix: str, most_rows: int | None = None) -> Iterable[str]:
    """As the suffix of a file asks, and otherwise as text."""
    pieces: Iterable[str]
    if suffix == ".json":
        pieces = [json.dumps(_plain(result.facts()), ensure_ascii=False)]
    elif isinstance(result, Cases):
        pieces = result.blocks()
    else:
        pieces = [as_csv(result.rows()) if suffix == ".csv" else result.text(most_rows)]
    return chain(pieces, "\n")


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biU":
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return guarded(value)
    return str(value).lower() if isinstance(value, bool) else _plain(value)


def _lines(rows: Iterable[Iterable[Any]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return stream.getvalue().removesuffix("\n")


def as_csv(rows: Iterable[Row]) -> str:
    listed = list(rows)
    header = list(dict.fromkeys(key for row in listed for key in row))
    return _lines([header, *(map(row.get, header) for row in listed)])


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


def _long_rows(summary: Summary) -> Iterator[Row]:
    """A row for each state of a discrete element."""
    for row in summary.rows:
        probs = row.pop("probs", None)
        yield from (
            ({"name": row["name"], "state": state, "probability": chance, **row} for state, chance in probs.items())
            if probs
            else [row]
        )


class Plain(NamedTuple):
    message: str
    content: Any

    def text(self, most_rows: int | None) -> str:
        return self.message

    def facts(self) -> Any:
        return self.content

    def rows(self) -> Iterable[Row]:
        raise Error("this result is not a table", help="write it to a .json or .txt file")


class Marginals(NamedTuple):
    posterior: Posterior

    def text(self, most_rows: int | None) -> str:
        return self.posterior.summary().show(most_rows)

    def facts(self) -> Any:
        found = {marginal.name: _marginal_facts(marginal) for marginal, _ in self.posterior.summary().parts}
        return {**_about(self.posterior), "marginals": found}

    def rows(self) -> Iterable[Row]:
        return _long_rows(self.posterior.summary())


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

    def rows(self) -> Iterable[Row]:
        for query, (value, posterior) in self.replies.items():
            if isinstance(value, Joint):
                cases = zip(product(*value.states), value.probs.ravel().tolist())
                rows: Iterable[Row] = (
                    {"state": json.dumps(case, ensure_ascii=False), "probability": chance} for case, chance in cases
                )
            else:
                rows = [{"probability": value}] if isinstance(value, float) else _long_rows(posterior.summary())
            yield from ({"query": query, **row} for row in rows)


class Best(NamedTuple):
    best: Assignment

    def text(self, most_rows: int | None) -> str:
        return show_assignment(self.best, most_rows)

    def facts(self) -> Any:
        best = self.best
        return {"method": best.method, "exact": best.exact, "log_joint": best.log_joint, "values": dict(best)}

    def rows(self) -> Iterable[Row]:
        for node, addresses, values in self.best.chosen():
            names = element_names(node.name, node.axes, self.best.graph.store, addresses)
            yield from ({"name": name, "value": value} for name, value in zip(names, values.tolist()))


class Estimated(NamedTuple):
    fit: Fit

    def text(self, most_rows: int | None) -> str:
        return self.fit.show(most_rows)

    def facts(self) -> Any:
        names = ("method", "exact", "converged", "log_likelihood", "iterations", "notes", "params", "trace")
        return {name: getattr(self.fit, name) for name in names}

    def rows(self) -> Iterable[Row]:
        return ({"name": name, "value": value} for name, value in self.fit.elements())


class Cases(NamedTuple):
    cases: Batch | Tabled
    # By default, every random one.
    variables: list[Variable] | None = None

    def blocks(self) -> Iterator[str]:
        """The CSV, some rows at a time."""
        batch = as_batch(self.cases)
        store, names, columns = batch.store, [], list[tuple[Numbers, Numbers | None]]()
        for variable in self.variables or random_variables(store.program):
            values, domain = stored_values(batch, variable), variable.value.domain
            names += element_names(variable.name, variable.axes, store, np.arange(len(values)))
            if domain and len(values):
                columns.append((values, _padded([_lines([[member]]) for member in store.members(domain)])))
            elif len(values):
                columns.append((as_written(values, variable.value, store), None))
        width = sum(len(values) * (_NUMBER_BYTES if labels is None else labels.shape[1]) for values, labels in columns)
        # A row of one empty cell would read as a blank line.
        gap, step = '""' * (len(names) == 1), _BYTES_AT_ONCE // (width + 1) + 1
        yield _lines([names])
        for first in range(0, batch.size if names else 0, step):
            rows = np.hstack([_cells(values[:, first : first + step].T, labels, gap) for values, labels in columns])
            rows[:, 0] = ord("\n")
            yield rows.tobytes().translate(None, _PADDING).decode(errors="surrogatepass")

    def facts(self) -> Any:
        return labelled(as_batch(self.cases), self.variables) if self.variables else simulated(self.cases)


def _padded(texts: list[str]) -> Numbers:
    """A row of bytes for each, after a comma."""
    cells = [f",{text}".encode(errors="surrogatepass") for text in texts]
    width = max(map(len, cells))
    return np.frombuffer(b"".join([cell.ljust(width, _PADDING) for cell in cells]), np.uint8).reshape(-1, width)


def _cells(values: Numbers, labels: Numbers | None, gap: str) -> Numbers:
    """A row of bytes for each row of `values`, which are positions among `labels` if there are any."""
    if labels is None:
        return _padded([",".join([str(x) if math.isfinite(x) else gap for x in row]) for row in values.tolist()])
    return labels.take(values.astype(np.intp), axis=0).reshape(len(values), -1)
