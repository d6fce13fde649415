"""What a cell of data means: a gap, a number, or a member of a domain."""

from __future__ import annotations

import datetime
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count
from types import NoneType
from typing import Any

import numpy as np

from ppl.data.columns import codes_of
from ppl.data.stamps import stamps_of
from ppl.ir.arrays import Members
from ppl.ir.labels import Label
from ppl.ir.operations import Numbers

# Marks a cell that has no meaning, where NaN marks a gap.
BAD = -math.inf
GAP_SPELLINGS = frozenset({"", "na", "nan", "null", "n/a", "#n/a"})
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,15})(\.0*)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?")
# Between line breaks: a gap, an integer, or text with space at an end.
_NOT_PLAIN = re.compile(rf"\n(?:\s|(?<=\s\n)|(?:{'|'.join(GAP_SPELLINGS)}|{_INTEGER.pattern})\n)", re.IGNORECASE)
_FEW = 100
_TRUTH = {"false": False, "true": True}


def composed(text: str) -> str:
    """Some systems write an accent as a character of its own."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    return composed(text.strip()).casefold()


def is_gap(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in GAP_SPELLINGS
    return cell is None or type(cell).__name__ in ("NAType", "NaTType") or cell != cell


def as_label(cell: Any, from_table: bool) -> Label | float:
    """A cell as the member of an open domain. In a table `7` is a number, but `007` is text."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, str):
        cell = composed(cell.strip() if from_table else cell)
        return int(cell.partition(".")[0]) if from_table and _INTEGER.fullmatch(cell) else cell
    if isinstance(cell, datetime.date):
        return cell.isoformat().removesuffix("T00:00:00")
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    return cell if isinstance(cell, int) else str(cell)


def each_cell(cells: Numbers, meaning: Callable[[Any], float]) -> Numbers:
    """`meaning` of every cell, worked out once for each distinct one."""
    if known := codes_of(cells):
        return each_cell(known.cells, meaning)[known.codes]
    if cells.dtype == "U1" and cells.size:
        codes = np.ascontiguousarray(cells).view(np.uint32).astype(np.intp)
        table = np.zeros(codes.max() + 1)
        table[codes] = 1
        table[table > 0] = [meaning(chr(code).strip("\0")) for code in np.flatnonzero(table)]
        return table[codes]
    if cells.dtype.kind == "U" and cells.size > _FEW and (common := np.unique(cells[:_FEW])).size < _FEW / 4:
        # A search among the usual labels spares making a string of each cell.
        nearest = common.searchsorted(cells).clip(max=common.size - 1)
        found, is_other = each_cell(common, meaning)[nearest], common[nearest] != cells
        found[is_other] = each_cell(cells[is_other].astype(object), meaning)
        return np.asarray(found)
    items, numbers = cells.tolist(), defaultdict[Any, int](count().__next__)
    which = np.fromiter(map(numbers.__getitem__, items), np.intp, len(items))
    if (0 in numbers or 1 in numbers) and len(kinds := set(map(type, items)) - {str, NoneType}) > 1 and bool in kinds:
        # True and 1 are one key of a dict, but not one label.
        return np.fromiter(map(meaning, items), np.float64, len(items))
    return np.fromiter(map(meaning, numbers), np.float64, len(numbers))[which]


def as_numbers(cells: Numbers, uses_decimal_comma: bool = False) -> Numbers:
    def number(cell: Any) -> float:
        if is_gap(cell):
            return math.nan
        if isinstance(cell, str):
            # Word processors and spreadsheets write a true minus sign.
            cell = cell.strip().replace("\u2212", "-")
            if uses_decimal_comma and _DECIMAL_COMMA.fullmatch(cell):
                cell = cell.replace(",", ".")
            elif "_" in cell or (uses_decimal_comma and "." in cell):
                return BAD
            cell = _TRUTH.get(cell.casefold(), cell)
        try:
            return float(cell)
        except (TypeError, ValueError, OverflowError):
            return BAD

    if cells.dtype.kind not in "OU":
        return cells.astype(np.float64)
    if known := codes_of(cells):
        return as_numbers(known.cells, uses_decimal_comma).take(known.codes)
    if cells.size > _FEW and cells.dtype == object and not uses_decimal_comma:
        # Measurements are mostly distinct, so one pass beats a table of the distinct ones.
        with suppress(TypeError, ValueError, OverflowError):
            items = cells.tolist()
            if "_" not in "".join(items):
                return np.array([float(item or "nan") for item in items])
    return each_cell(cells, number)


def _are_consecutive(members: Members) -> bool:
    if not members or not isinstance(members[0], int):
        return False
    return isinstance(members, range) or tuple(members) == tuple(range(members[0], members[0] + len(members)))


def as_positions(cells: Numbers, members: Members, from_table: bool) -> Numbers:
    if cells.dtype.kind in "iuf" and _are_consecutive(members):
        is_whole = cells.dtype.kind != "f" or not (np.floor(cells) < cells).any()
        first = int(members[0])
        if is_whole and not ((cells < first).any() or (cells >= first + len(members)).any()):
            return np.subtract(cells, first, dtype=np.float64) if first else cells.astype(np.float64)
    known = codes_of(cells)
    if (
        known
        and known.cells.size == len(members) > _FEW
        and members == (stamps_of(cells) or tuple(known.cells.tolist()))
    ):
        return known.codes.astype(np.float64)
    if cells.dtype.kind in "iu" and len(members) > _FEW and isinstance(members, tuple) and isinstance(members[0], int):
        numbers = np.array(members)
        if numbers.dtype.kind == "i" and (np.diff(numbers) > 0).all():
            places = numbers.searchsorted(cells).clip(max=numbers.size - 1)
            return np.where(numbers[places] == cells, places, BAD)
    exact: dict[Any, int] = {member: at for at, member in enumerate(members)}

    @cache
    def loose() -> dict[str, float]:
        found: dict[str, float] = {}
        for at, member in enumerate(members):
            key = folded(str(member))
            found[key] = BAD if key in found else at
        return found

    @cache
    def fractions() -> dict[float, float]:
        """Where all members are numbers, `2.50` is `2.5`. Among words it may be another code."""
        numbers = as_numbers(np.array(members, dtype=object)).tolist()
        are_numbers = BAD not in numbers and len(set(numbers)) == len(numbers)
        return {number: at for at, number in enumerate(numbers) if number % 1} if are_numbers else {}

    are_bits = len(members) <= 2 and set(members) <= {0, 1}

    def position(cell: Any) -> float:
        if type(cell) in (str, int) and cell in exact:
            return exact[cell]
        if cell is None or (not isinstance(cell, str) and is_gap(cell)):
            return math.nan
        label = as_label(cell, from_table)
        text = folded(str(label))
        if text in _TRUTH and (isinstance(label, bool) or are_bits):
            return exact.get(_TRUTH[text], BAD) if are_bits else loose().get(text, BAD)
        if label in exact or str(label) in exact:
            return exact[label if label in exact else str(label)]
        if from_table and text in loose():
            return loose()[text]
        if from_table and fractions() and (number := as_numbers(np.array([text]))[0]) in fractions():
            return fractions()[number]
        return math.nan if is_gap(cell) else exact.get(as_label(cell, True), BAD)

    if cells.dtype.kind in "OU":
        return each_cell(cells, position)
    distinct, inverse = np.unique(cells, return_inverse=True)
    return np.array([position(cell) for cell in distinct.tolist()], dtype=np.float64)[inverse]


def _are_plain_words(cells: list[Any]) -> bool:
    """Whether each is text that is a label just as it stands."""
    if set(map(type, cells)) != {str} or not (text := "\n".join(["", *cells, ""])).isascii():
        return False
    return not _NOT_PLAIN.search(text)


def distinct_labels(cells: Numbers, from_table: bool) -> list[Label | float]:
    """In order of first appearance, without gaps. Numbers come sorted."""
    if known := codes_of(cells):
        cells = known.in_order()
        if cells.size > _FEW and _are_plain_words(texts := cells.tolist()):
            return list(dict.fromkeys(texts))
    items = dict.fromkeys(cells.tolist()) if cells.dtype.kind in "OU" else np.unique(cells).tolist()
    if cells.dtype.kind in "iub":
        return list(items)
    present = [cell for cell in items if not is_gap(cell)]
    labels = [as_label(cell, from_table) for cell in present]
    if from_table and any(isinstance(label, str) for label in labels):
        # Among words, `+1` and `1.0` are words too.
        labels = [composed(cell.strip()) if isinstance(cell, str) else label for cell, label in zip(present, labels)]
    return list(dict.fromkeys(labels))
