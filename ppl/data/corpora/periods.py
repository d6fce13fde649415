"""Dates and numbers, gathered into periods."""

from __future__ import annotations

import math
import re
from typing import Any

from ppl.arguments import whole
from ppl.data.cells import as_label, as_numbers, is_gap
from ppl.data.columns import objects
from ppl.data.ordering import ascending
from ppl.errors import DataError
from ppl.ir.labels import show_literal
from ppl.ir.operations import Numbers

_YEAR, _MONTH = re.compile(r"[0-9]{4}"), re.compile(r"([0-9]{4})[-/]([0-9]{1,2})\b")
# Dates that cover this many years are gathered by year, unless the user says otherwise.
_MANY_YEARS = 10


def periods(name: str, cells: Numbers, every: int | str | None) -> list[Any]:
    """A period goes by its first year or number. A gap is None, and other labels stay as they are."""
    span = every if every is None or every == "month" else whole("every", every)
    labels: list[Any] = [None if is_gap(cell) else as_label(cell, True) for cell in cells.tolist()]
    distinct: list[Any] = [label for label in dict.fromkeys(labels) if label is not None]
    found: list[Any] = as_numbers(objects(distinct)).tolist()
    if span == "month":
        found = [_month(name, label) for label in distinct]
    elif not all(map(math.isfinite, found)):
        texts = list(map(str, distinct))
        years = [_YEAR.search(text) for text in texts]
        if all(years) and ascending(name, texts):
            found = [int(year[0]) for year in years if year]
            found = found if span or len(set(found)) >= _MANY_YEARS else distinct
        elif span:
            odd = next((text for text in texts if ascending(name, [text]) is None), texts[-1])
            message = f"`{name}` has {show_literal(odd)}, so its values are not all numbers, or all dates in one form"
            raise DataError(message, help="write dates as in 2024-01-31")
        else:
            found = distinct
    if isinstance(span, int):
        found = [int(number // span * span) for number in found]
    period = dict(zip(distinct, (as_label(each, False) for each in found)))
    return [period.get(label) for label in labels]


def _month(name: str, label: object) -> str:
    if not (match := _MONTH.match(str(label))):
        raise DataError(f"`{name}` has {show_literal(label)}, which gives no month", help="write it as in 2024-01-31")
    return f"{match[1]}-{int(match[2]):02}"
