"""Which columns of a table can be nodes, and of what kind."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.data.cells import as_label, as_numbers, folded, is_gap
from ppl.data.coding import coded
from ppl.data.columns import Coded, Column, Columns
from ppl.data.entries import compound_cells
from ppl.data.ordering import date_in
from ppl.errors import counted, listing
from ppl.ir.labels import Label
from ppl.ir.operations import Numbers
from ppl.learning.structure.sample import MOST_STATES

# Numbers are states if they have this few values; or more, if they are codes that count up from 0 or 1.
_FEW_WHOLE, _FEW_FRACTIONAL, _FEW_CODES = 20, 10, 100
_ROWS_FOR_FRACTION, _ROWS_FOR_CODE = 10, 20
# With fewer values than this, it means nothing that they hardly repeat.
_FEWEST_TELLING = 6
_GLANCE = 4096
_LARGEST, _LARGEST_LABEL = 1e150, 2**53
_NAMES_A_KEY = re.compile(r"(?:^|[\W_])(?i:id|uuid|key|mrn|ssn|phone)$|[a-z]I[Dd]$")
_NAMES_A_NUMBER = re.compile(r"(?:^|[\W_])(?i:no|nr|num|number)\.?$|[a-z](?:No|Number)$|#$")
_NAMES_A_CODE = re.compile(r"(?:^|[\W_])(?i:code|zip|zipcode|postcode)$|[a-z]Code$")
_PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_KEY_DIGITS = 8
_MAY_MARK_A_GAP = ("?", ".", "--", -99, -999, -9999)


class Variable(NamedTuple):
    """`column` is as a `Sample` has it. A continuous variable has no `labels`, and was standardised by the rest."""

    column: Numbers
    labels: Sequence[Label] = ()
    mean: float = 0.0
    sd: float = 1.0
    note: str = ""


class NoNode(Exception):
    """Says why."""


def variable_of(
    name: str, column: Column, table: Columns, kind: str | None, order: Sequence[Any], repeats: float
) -> Variable:
    """`kind` is the user's word, `order` a categorical's own, and `repeats` how many cases a row stands for."""
    cells = column.cells if isinstance(column, Coded) else column
    if compound_cells(cells) or cells.ndim > 1:
        raise NoNode("its cells hold more than one value")
    if not isinstance(column, Coded) and cells.dtype.kind == "f" and kind != "discrete":
        # Sorting a long column of measurements would be wasted.
        glance = np.unique(cells[:_GLANCE])
        if glance.size > MOST_STATES and (np.floor(glance) < glance).any():
            return _continuous(cells.astype(np.float64), column, table)
    cells, codes = column = coded(column)
    numbers = as_numbers(cells, table.uses_decimal_comma)
    is_present, is_number = ~np.isnan(numbers), np.isfinite(numbers)
    rows = repeats * (len(codes) if is_present.all() else np.count_nonzero(is_present[codes]))
    values, is_numeric = np.unique(numbers[is_number]), bool((is_number == is_present).all())
    if not rows:
        raise NoNode("it is empty")
    is_whole = is_numeric and not (np.floor(values) < values).any()
    if kind is None and not order and _are_dates(cells[is_present], values if is_whole else None):
        raise NoNode("it holds dates; a year, a month or a duration made from them can be a node")
    if kind is None and is_whole and _is_identifier(name, values, rows):
        raise NoNode("it looks like an identifier")
    is_code = is_whole and _NAMES_A_CODE.search(name)
    if kind is None and not is_numeric and values.size > max(_FEW_WHOLE, is_present.sum() / 2):
        kind = "continuous"
    is_measured = is_numeric and not (order or is_code or _are_states(values, is_whole, rows))
    if kind == "continuous" or (kind is None and is_measured):
        note = f"`{name}` has {values.size:,} whole numbers, and was taken as continuous." * (is_whole and not kind)
        return _continuous(numbers[codes], column, table)._replace(note=note)
    if is_present.sum() > 8 * MOST_STATES:
        raise _too_many(int(is_present.sum()), rows)
    labels = [_label(cell, number if is_numeric else None) for cell, number in zip(cells.tolist(), numbers.tolist())]
    found = _discrete(name, labels, codes, {_label(cell, None): at for at, cell in enumerate(order)})
    if kind is None and len(found.labels) >= _FEWEST_TELLING and len(found.labels) > rows / 2:
        raise _too_many(len(found.labels), rows)
    return found


def _too_many(count: int, rows: float) -> NoNode:
    if count > rows / 2:
        return NoNode(
            f"it looks like an identifier or free text, with {count:,} values in {counted(round(rows), 'row')}"
        )
    return NoNode(f"it has {count:,} values, and a node may have {MOST_STATES}")


def _is_identifier(name: str, values: Numbers, rows: float) -> bool:
    if values.size < max(_FEWEST_TELLING, min(rows, _FEW_WHOLE + 1)):
        return False
    is_dense = values.size > _FEW_WHOLE and values[-1] - values[0] < 3 * values.size
    are_long = values.size > _FEW_WHOLE and _KEY_DIGITS <= len(f"{values[0]:.0f}") == len(f"{values[-1]:.0f}")
    are_keys = is_dense or are_long or _NAMES_A_NUMBER.search(name) or np.ptp(np.diff(values)) == 0
    return bool(_NAMES_A_KEY.search(name) or (values.size >= rows and are_keys))


def _are_dates(cells: Numbers, whole_numbers: Numbers | None) -> bool:
    """As states, a few dates may be batches or visits. With many, the next table will have others."""
    if len(cells if whole_numbers is None else whole_numbers) <= _FEW_WHOLE:
        return False
    if whole_numbers is not None:
        return all(_PACKED_DATE.fullmatch(f"{number:.0f}") for number in whole_numbers[:_GLANCE])
    return all(date_in(as_label(cell, True)) for cell in cells[:_GLANCE])


def _are_states(values: Numbers, is_whole: bool, rows: float) -> bool:
    count = values.size
    if not is_whole:
        return count <= max(2, min(_FEW_FRACTIONAL, rows / _ROWS_FOR_FRACTION))
    are_codes = values[0] in (0, 1) and values[-1] - values[0] == count - 1
    most = max(min(_FEW_WHOLE, rows / 2), are_codes * min(_FEW_CODES, rows / _ROWS_FOR_CODE))
    return bool(count < _FEWEST_TELLING or count <= most)


def _continuous(numbers: Numbers, column: Column, table: Columns) -> Variable:
    for row in np.flatnonzero(np.abs(numbers) > _LARGEST)[:1]:
        cell = column.cells[column.codes[row]] if isinstance(column, Coded) else column[row]
        raise NoNode(f"row {table.rows[row]} has `{str(cell)[:40]}` where a number is needed")
    present = numbers[~np.isnan(numbers)]
    if not (span := np.ptp(present)):
        raise NoNode(f"it is constant, at `{present[0]:g}`")
    mean = float(present.mean())
    sd = float(span * ((present - mean) / span).std())
    return Variable((numbers - mean) / sd, (), mean, sd)


def _label(cell: Any, number: float | None) -> Label | None:
    """`number` is given if the whole column is numbers."""
    if is_gap(cell):
        return None
    label = as_label(cell, True)
    if number is not None and not number.is_integer():
        return label if isinstance(label, str) and "," in label else repr(number)
    # Among words, `250.0` and `250.00` are two codes.
    is_word = number is None and isinstance(cell, str) and cell.strip() != str(label)
    if isinstance(label, int) and (is_word or abs(label) >= _LARGEST_LABEL):
        return str(cell).strip()
    return repr(label) if isinstance(label, float) else label


def _discrete(name: str, labels: list[Label | None], codes: Numbers, order: Mapping[Label | None, int]) -> Variable:
    spellings: dict[str, list[Label]] = {}
    for label in dict.fromkeys(labels):
        if label is not None:
            spellings.setdefault(folded(str(label)), []).append(label)
    usual: dict[Label | None, Label] = {label: label for group in spellings.values() for label in group}
    note = ""
    if varied := [group for group in spellings.values() if len(group) > 1]:
        # Case is all that tells the genotypes AA, Aa and aa apart.
        texts = [str(label) for group in varied for label in group]
        are_words = all(
            len(set(text.lower())) > 1 and text[1:] in (text[1:].lower(), text.upper()[1:], text.title()[1:])
            for text in texts
        )
        outcome = "merged" if are_words else "kept apart"
        note = f"In `{name}`, labels that differ only in case were {outcome}: {listing(sorted(texts))}."
        counts = dict(zip(labels, np.bincount(codes).tolist()))
        for group in varied if are_words else ():
            usual |= dict.fromkeys(group, max(group, key=lambda label: (counts[label], str(label))))
    states = sorted(set(usual.values()), key=lambda label: (order.get(label, 0), _rank(label)))
    if len(states) < 2:
        raise NoNode(f"it is constant, at `{str(states[0])[:40]}`" if states else "it is empty")
    if len(states) > MOST_STATES:
        raise _too_many(len(states), len(codes))
    if marks := [f"`{label}`" for label in states if label in _MAY_MARK_A_GAP]:
        note = f"{note} In `{name}`, {listing(marks)} was taken as a state; a gap is empty or NA.".lstrip()
    position = {label: at for at, label in enumerate(states)}
    places = [len(states) if label is None else position[usual[label]] for label in labels]
    is_same = codes.dtype == np.uint8 and places == list(range(len(places)))
    column = codes if is_same else np.array(places, dtype=np.uint8).take(codes)
    return Variable(column, [False, True] if states == ["false", "true"] else states, note=note)


def _rank(label: Label) -> tuple[float, str]:
    """Numbers come first, by their value."""
    try:
        return float(str(label).replace(",", ".")), str(label)
    except ValueError:
        return np.inf, str(label)
