"""Writing text, JSON and CSV."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, Protocol

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.garbage import without_collection
from ppl.ir.operations import Numbers
from ppl.questions.simulation import Tabled, as_batch, simulated
from ppl.results.arranging import as_written, element_names
from ppl.results.cases import labelled, random_variables, stored_values
from ppl.saving import guarded

Row = dict[str, Any]
# Some rows of a table, as a column under each header.
Columns = Mapping[str, Sequence[Any] | Numbers]
_CELLS_AT_ONCE, _BYTES_AT_ONCE, _NUMBER_BYTES = 1 << 18, 1 << 23, 24
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
# UTF-8 never has this byte.
_PADDING = b"\xff"


class Result(Protocol):
    def text(self, most_rows: int | None) -> str: ...

    def facts(self) -> Any: ...

    def blocks(self) -> Iterable[Columns]: ...


@without_collection()
def rendered(result: Result | Cases, suffix: str, most_rows: int | None = None) -> Iterable[str]:
    """As the suffix of a file asks, and otherwise as text."""
    pieces: Iterable[str]
    if suffix == ".json":
        pieces = [_as_json(result.facts())]
    elif isinstance(result, Cases):
        pieces = result.csv()
    else:
        pieces = as_csv(result.blocks()) if suffix == ".csv" else [result.text(most_rows)]
    return chain(pieces, "\n")


def _as_json(facts: Any) -> str:
    try:
        return json.dumps(facts, ensure_ascii=False, allow_nan=False, default=_plain)
    except ValueError:
        # Only a NaN or an infinity that is in no array needs the slow walk over everything.
        return json.dumps(_plain(facts), ensure_ascii=False)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        has_gaps = value.dtype.kind == "f" and not np.isfinite(value).all()
        return (np.where(np.isfinite(value), value.astype(object), np.array(None)) if has_gaps else value).tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def height(block: Columns) -> int:
    return len(next(iter(block.values()), ()))


def records(block: Columns) -> list[Row]:
    columns = (_plain(cells) if isinstance(cells, np.ndarray) else cells for cells in block.values())
    return [dict(zip(block, row)) for row in zip(*columns)]


def as_csv(blocks: Iterable[Columns]) -> Iterator[str]:
    """Some rows at a time. Cells are spelt column by column, which is several times faster than `csv.writer`."""
    listed = list(filter(height, blocks))
    header = list(dict.fromkeys(chain.from_iterable(listed)))
    gap, step = _gap(len(header)), _CELLS_AT_ONCE // (len(header) + 1) + 1
    yield ",".join(_texts(header, gap))
    for block in listed:
        for rows in (slice(first, first + step) for first in range(0, height(block), step)):
            columns = (_texts(block[name][rows], gap) if name in block else repeat(gap) for name in header)
            yield "\n" + "\n".join(map(",".join, zip(*columns)))


def _gap(columns: int) -> str:
    """A row of one empty cell would read as a blank line."""
    return '""' * (columns == 1)


def _texts(cells: Sequence[Any] | Numbers, gap: str) -> list[str]:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf" and np.isfinite(cells).all():
        return list(map(str, cells.tolist()))
    listed = cells.tolist() if isinstance(cells, np.ndarray) else cells
    kinds = set(map(type, listed))
    if kinds == {int}:
        return list(map(str, listed))
    # Only a cell that starts with neither a letter nor a digit can be a formula.
    if kinds == {str} and all(cell[:1].isalnum() for cell in listed):
        whole = "".join(listed)
        if not any(mark in whole for mark in ',"\r\n'):
            return list(listed)
    labels = {cell: _text(cell) or gap for cell in set(listed) if isinstance(cell, str)}
    return [labels.get(cell) or _text(cell) or gap for cell in listed]


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        text = guarded(cell)
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
    if cell is None or (isinstance(cell, float) and not math.isfinite(cell)):
        return ""
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


class Cases(NamedTuple):
    """Simulated cases, which may have many more columns than any other table."""

    cases: Batch | Tabled
    # By default, every random one.
    variables: list[Variable] | None = None

    def csv(self) -> Iterator[str]:
        """Some rows at a time."""
        batch = as_batch(self.cases)
        store, names, columns = batch.store, [], list[tuple[Numbers, Numbers | None]]()
        variables = self.variables or random_variables(store.program)
        gap = _gap(sum(store.count(variable.axes) for variable in variables))
        for variable in variables:
            values, domain = stored_values(batch, variable), variable.value.domain
            names += element_names(variable.name, variable.axes, store, np.arange(len(values)))
            if domain and len(values):
                columns.append((values, _padded(_texts(store.members(domain), '""'))))
            elif len(values):
                columns.append((as_written(values, variable.value, store), None))
        width = sum(len(values) * (_NUMBER_BYTES if labels is None else labels.shape[1]) for values, labels in columns)
        step = _BYTES_AT_ONCE // (width + 1) + 1
        yield ",".join(_texts(names, gap))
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
