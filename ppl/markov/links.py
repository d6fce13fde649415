"""An edge list, whatever it came from, as numbered pages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from ppl.data.cells import as_label, as_numbers, each_cell, folded, is_gap
from ppl.data.columns import Columns, Table, objects
from ppl.data.frames import frame_columns
from ppl.data.headers import Wanted
from ppl.data.reading import Reading, compact, is_unread, only
from ppl.data.tables import empty_rows
from ppl.errors import DataError, listing
from ppl.ir.operations import Numbers

_ROLES = {
    "source": ("source", "from", "src", "fromnodeid"),
    "target": ("target", "to", "dst", "tonodeid"),
    "weight": ("weight",),
}
_FORMS = "give a file, a frame, a sparse matrix, a dict from each page to its targets, or (source, target) pairs"


class Links(NamedTuple):
    """`sources` and `targets` are places among `labels`."""

    labels: Sequence[Any]
    sources: Numbers
    targets: Numbers
    weights: Numbers | None


def links_of(given: Any) -> Links:
    if hasattr(type(given), "tocoo"):
        matrix = given.tocoo()
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise DataError(f"a matrix of links must be square, not of shape {matrix.shape}")
        weights = None if (matrix.data == 1).all() else _weights(matrix.data, None)
        return Links(range(matrix.shape[0]), matrix.row.astype(np.int64), matrix.col.astype(np.int64), weights)
    if hasattr(type(given), "is_directed"):
        edges = list(given.edges(data="weight", default=1))
        edges += [] if given.is_directed() else [(b, a, weight) for a, b, weight in edges if a != b]
        return _of_rows(edges, list(given))
    if isinstance(given, Mapping):
        if not all(isinstance(own, Iterable) and not isinstance(own, str) for own in given.values()):
            raise DataError("a dict of links gives each page a list of its targets, or a dict from them to weights")
        rows = [(page, to, own[to] if isinstance(own, Mapping) else 1) for page, own in given.items() for to in own]
        return _of_rows(rows, list(given))
    if is_unread(given) or frame_columns(given) is not None:
        return _of_table(given)
    if isinstance(given, np.ndarray) and given.ndim == 2 and given.shape[1] in (2, 3) and given.dtype.kind in "iuf":
        weights = _weights(given[:, 2], None) if given.shape[1] == 3 else None
        return Links(*_numbered(given[:, 0], given[:, 1], None), weights)
    if not isinstance(given, Iterable):
        raise DataError(f"cannot use a value of type `{type(given).__name__}` as links", help=_FORMS)
    return _of_rows(given.tolist() if isinstance(given, np.ndarray) else list(given), [])


def _of_rows(rows: list[Any], pages: list[Any]) -> Links:
    try:
        widths = set(map(len, rows)) or {2}
        if widths not in ({2}, {3}) or str in set(map(type, rows)):
            raise DataError("each link must be (source, target), or else each (source, target, weight)", help=_FORMS)
        cells = list(chain.from_iterable(rows))
        weights = _weights(objects(cells[2::3]), None) if widths == {3} else None
        if weights is not None:
            del cells[2::3]
        numbers = defaultdict[Any, int](count(len(pages)).__next__, zip(pages, count()))
        ends = np.fromiter(map(numbers.__getitem__, cells), np.int64, len(cells))
    except TypeError as error:
        raise DataError(f"these are not links between labels: {error}", help=_FORMS) from None
    for label, number in numbers.items():
        if label is None or label != label:
            raise DataError(f"link {int((ends == number).argmax()) // 2} has a missing end")
    return Links(list(numbers), ends[::2].copy(), ends[1::2].copy(), weights)


def _role(header: str) -> str | None:
    return next((role for role, names in _ROLES.items() if folded(header.lstrip("# ")) in names), None)


def table_from(source: Any, wanted: Wanted) -> Table:
    found = only(compact(source, wanted))
    if not isinstance(found, Columns):
        raise DataError("a table is needed here, with a header and a row for each item")
    table = found.select()
    return table.select(~empty) if (empty := empty_rows(table)).any() else table


def _of_table(source: Any) -> Links:
    table = table_from(
        source, Wanted(lambda header: _role(header) is not None, lambda header: _role(header) == "weight")
    )
    headers = [header.strip() for header, _ in table.columns]
    roles, reading = list(map(_role, headers)), source if isinstance(source, Reading) else Reading(source)
    if not {"source", "target"} <= set(roles):
        is_file, are_numbers = is_unread(reading.source), bool(np.isfinite(as_numbers(objects(headers))).all())
        if not (len(headers) in (2, 3) and are_numbers) and (is_file or len(headers) != 2):
            cure = "name the columns `source`, `target` and `weight`; or give `columns`, or `header` if it has none"
            raise DataError(f"cannot tell which columns of {table.name} ({listing(headers)}) are the links", help=cure)
        roles = ["source", "target", "weight"]
        if is_file:
            # A first row of numbers is a link.
            return _of_table(replace(reading, form=reading.form._replace(header=list(_ROLES)[: len(headers)])))
    for role in _ROLES:
        if roles.count(role) > 1:
            raise DataError(f"{table.name} has two columns for each link's {role}")
    columns = {role: cells for role, (_, cells) in zip(roles, table.columns)}
    weights = _weights(columns["weight"], table) if "weight" in columns else None
    return Links(*_numbered(columns["source"], columns["target"], table), weights)


def _place(link: int, table: Table | None) -> str:
    return f"row {table.rows[link]} of {table.name}" if table else f"link {link}"


def _weights(cells: Numbers, table: Table | None) -> Numbers:
    weights = as_numbers(cells, bool(table and table.uses_decimal_comma))
    for link in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1]:
        found = cells[link : link + 1].tolist()[0]
        raise DataError(f"{_place(link, table)} has the weight {found!r}, but it must be a number, zero or more")
    return weights


def _numbered(sources: Numbers, targets: Numbers, table: Table | None) -> tuple[Sequence[Any], Numbers, Numbers]:
    if sources.dtype.kind in "iu" and targets.dtype.kind in "iu" and sources.size:
        low, high = min(sources.min(), targets.min()), max(sources.max(), targets.max())
        if low < 0 or high > 8 * sources.size:
            labels, ends = np.unique(np.append(sources, targets), return_inverse=True)
            return labels.tolist(), ends[: sources.size], ends[sources.size :]
        # Codes are marked off, which is quicker than sorting them.
        sources, targets = (np.ascontiguousarray(ends, dtype=np.int64) for ends in (sources, targets))
        is_used = np.zeros(int(high) + 1, dtype=bool)
        is_used[sources] = is_used[targets] = True
        if is_used.all():
            return range(is_used.size), sources, targets
        places = is_used.cumsum() - 1
        return np.flatnonzero(is_used).tolist(), places[sources], places[targets]
    numbers = defaultdict[Any, int](count().__next__)

    def number(cell: Any) -> float:
        # `NA` may well be a page's name.
        is_missing = not cell.strip() if isinstance(cell, str) else is_gap(cell)
        return -1 if is_missing else numbers[as_label(cell, True)]

    first, second = (each_cell(cells, number).astype(np.int64) for cells in (sources, targets))
    for link in np.flatnonzero((first < 0) | (second < 0))[:1]:
        raise DataError(f"{_place(link, table)} has no {'source' if first[link] < 0 else 'target'}")
    return list(numbers), first, second
