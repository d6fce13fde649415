"""Reading data files."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppl.data.entries import objects
from ppl.errors import DataError, Error, did_you_mean
from ppl.ir.operations import Numbers

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_DECIMAL_COMMA = re.compile(r"\s*[+-]?[0-9]*,[0-9]+\s*")


class Table(NamedTuple):
    """`rows` numbers the rows as the user sees them."""

    name: str
    columns: list[tuple[str, Numbers]]
    rows: Numbers
    uses_decimal_comma: bool = False


def read_text(path: Path, fault: type[Error] = DataError) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise fault(f"{path}, line {line}: this is not UTF-8 text", help="save the file as UTF-8") from None
    except OSError as error:
        nearby = [other.name for other in path.parent.glob(f"*{path.suffix}")] if not path.exists() else []
        raise fault(f"cannot read {path}: {error.strerror}", help=did_you_mean(path.name, nearby)) from None


def read_file(path: Path, is_known: Callable[[str], bool]) -> Table | dict[str, Any]:
    """`is_known` says whether a header names something in the model."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _read_json(path)
    if suffix in TABLE_SUFFIXES:
        return _read_table(path, is_known)
    if suffix in (".npy", ".npz"):
        try:
            loaded = np.load(path, allow_pickle=False)
            return {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:
            raise DataError(f"cannot read {path}: {error}") from None
    raise DataError(f"cannot tell what kind of data {path} holds", help="use .json, .csv, .tsv, .npy or .npz")


def _read_json(path: Path) -> Table | dict[str, Any]:
    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise DataError(f"{path} has the key `{key}` twice")
            found[key] = value
        return found

    try:
        content = json.loads(read_text(path), object_pairs_hook=no_repeats)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}:{error.lineno}:{error.colno}: this is not JSON: {error.msg}") from None
    if isinstance(content, list) and content and all(isinstance(record, dict) for record in content):
        headers = dict.fromkeys(key for record in content for key in record)
        columns = [(header, objects([record.get(header) for record in content])) for header in headers]
        return Table(str(path), columns, np.arange(1, len(content) + 1))
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold an object of names and values, or a list of such rows")
    return content


def _read_table(path: Path, is_known: Callable[[str], bool]) -> Table:
    """The header is the row near the top, under any separator, that names the most variables."""
    text = read_text(path)
    top = text.split("\n", _LINES_BEFORE_HEADER)[:_LINES_BEFORE_HEADER]
    try:
        candidates = [
            (sum(map(is_known, row)), bool(row), -line, len(row), -_SEPARATORS.index(separator))
            for line, written in enumerate(top)
            for separator in _SEPARATORS
            for row in csv.reader([written], delimiter=separator, skipinitialspace=True)
        ]
        _, _, skipped, width, choice = max(candidates)
        separator = _SEPARATORS[-choice] if width > 1 else "\t"
        stream = io.StringIO(text.split("\n", -skipped)[-1])
        records = list(csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise DataError(f"{path} is not a well-formed table: {error}") from None
    if not records or not records[0]:
        raise DataError(f"{path} is empty")
    header, rows = records[0], np.arange(2, len(records) + 1) - skipped
    for row, record in zip(rows, records[1:]):
        if len(record) != len(header):
            is_blank = not "".join(record).strip()
            if not is_blank and (len(record) < len(header) or "".join(record[len(header) :]).strip()):
                raise DataError(f"row {row} of {path} has {len(record)} cells, but the header has {len(header)}")
            record[:] = [""] * len(header) if is_blank else record[: len(header)]
    columns = [(name, objects(cells)) for name, *cells in zip(*records)]
    has_commas = any(
        any(map(_DECIMAL_COMMA.fullmatch, cells)) for name, cells in columns if separator != "," and is_known(name)
    )
    return Table(str(path), columns, rows, has_commas)
