"""The order of labels that come from a table's column or a dict's keys."""

from __future__ import annotations

import re
from typing import Any

from ppl.errors import DataError, listing

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_TIME = r"(?:[T ]([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:\.([0-9]+))?)?(?:Z|[+-][0-9:]+)?)?"
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2})" + _TIME + ")?")
_YEAR_LAST = re.compile(r"([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})" + _TIME)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAMED = re.compile(
    rf"(?:([0-9]{{1,2}})[- ])?({'|'.join(_MONTHS)})[a-z]*[- ](?:([0-9]{{1,2}}),? )?([0-9]{{4}})", re.I | re.A
)


def ascending(domain: str, labels: list[Any]) -> list[Any] | None:
    """Numbers or dates in order. None for other labels, which have no order of their own."""
    if not any(isinstance(label, str) for label in labels):
        return sorted(labels)
    if all(_NUMBER.fullmatch(str(label)) for label in labels):
        return sorted(labels, key=lambda label: float(str(label).replace(",", ".")))
    if dates := _fields(_YEAR_FIRST, labels):
        return sorted(labels, key=dates.__getitem__)
    if not (dates := _fields(_YEAR_LAST, labels)):
        return None
    readings = [
        sorted(labels, key=lambda label: (dates[label][2], dates[label][month], dates[label]))
        for month in (0, 1)
        if all(fields[month] <= 12 for fields in dates.values())
    ]
    if labels in readings:
        return labels
    if len(readings) == 2 and readings[0] != readings[1]:
        message = f"the dates in `{domain}` ({listing(labels, 3)}) may have the day or the month first"
        raise DataError(message, help="write them year first, as in 2024-01-31")
    return readings[0] if readings else None


def _fields(form: re.Pattern[str], labels: list[Any]) -> dict[Any, tuple[float, ...]]:
    """The numbers in each label, or nothing unless all have this form."""
    found = {}
    for label in labels:
        text = str(label)
        if named := _MONTH_NAMED.fullmatch(text):
            text = f"{named[4]}-{_MONTHS.index(named[2].casefold()) + 1}-{named[1] or named[3] or 0}"
        match = form.fullmatch(text)
        if not match:
            return {}
        *whole, fraction = match.groups("0")
        found[label] = (*map(int, whole), float(f"0.{fraction}"))
    return found
