"""The order of labels that come from a table's column or a dict's keys."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from ppl.data.columns import codes_of
from ppl.data.stamps import SORTABLE, stamps_of
from ppl.errors import DataError, listing
from ppl.ir.arrays import Members
from ppl.ir.operations import LARGEST_INTEGER, Numbers

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: at + 1 for at, name in enumerate(_MONTHS) for length in (3, 4, None)}
_NAME, _DAY = rf"(?P<name>{'|'.join(_MONTH_NUMBERS)})\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR, _ANY_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DATES = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
        rf"{_WEEKDAY}(?P<first>\d\d?)(?:[-/]|\. ?)(?P<other>\d\d?)(?:[-/]|\. ?){_YEAR}{_TIME}",
        rf"(?=\d+/|\d\d[-.]\d\d)(?P<first>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d\d){_TIME}",
        rf"{_WEEKDAY}{_DAY}[- /]?{_NAME}[- /,]*{_ANY_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_NAME}[- ]{_DAY}[-, ]+{_YEAR}{_TIME}",
        rf"{_YEAR}[- ]{_NAME}(?:[- ]{_DAY})?",
        rf"{_NAME}[- /,]*{_YEAR}",
        rf"{_YEAR}(?:[-/]|[- ]?m)(?P<month>\d\d?)",
        rf"(?P<month>\d\d?)[-/]{_YEAR}",
        # Quarters, half years and weeks.
        rf"{_YEAR}[-:/ ]?[qhw](?P<period>\d\d?)",
        rf"[qhw](?P<period>\d\d?)[-/ ]{_YEAR}",
    )
]
# As in POSIX, a year of two digits is from 1969 to 2068.
_PIVOT = 69
_FEW, _MANY = 4, 1000


def date_in(label: Any) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(str(label)) for form in _DATES)), None)


def ascending(domain: str, labels: list[Any]) -> list[Any] | None:
    """Numbers or dates in order. None for other labels, which have no order of their own."""
    if not any(isinstance(label, str) for label in labels):
        return sorted(labels)
    if all(_NUMBER.fullmatch(str(label)) for label in labels):
        return sorted(labels, key=lambda label: float(str(label).replace(",", ".")))
    if len(labels) > _MANY and _sort_as_text(labels):
        return sorted(labels)
    dates = []
    for label in labels:
        if not (match := date_in(label)):
            return None
        dates.append(match.groupdict())
    # The fields that hold the year, the month and the day, where the form does not say.
    ways = [("year", "first", "other"), ("year", "other", "first")][: 1 + any("first" in date for date in dates)]
    ways += [("first", "other", "year")] * all(len(date.get("first", "")) == len(date["year"]) for date in dates)
    readings = []
    for way in ways:
        with suppress(ValueError, OverflowError):
            moments = {label: _moment(date, *way) for label, date in zip(labels, dates)}
            readings.append(sorted(labels, key=moments.__getitem__))
    if labels in readings:
        return labels
    # A few rows could well descend by chance.
    if len(labels) > _FEW and labels[::-1] in readings:
        return labels[::-1]
    if any(other != readings[0] for other in readings):
        message = f"the dates in `{domain}` ({listing(labels, 3)}) may have the day or the month first"
        raise DataError(message, help="write them year first, as in 2024-01-31")
    return _checked_centuries(domain, readings[0], labels, dates) if readings else None


def _checked_centuries(domain: str, ordered: list[Any], labels: list[Any], dates: list[dict[str, Any]]) -> list[Any]:
    """Short years on both sides of the pivot leave the order in doubt, unless the rows' own order settles it."""
    years = [int(date["year"]) for date in dates if len(date["year"]) == 2]
    if not (any(_PIVOT - 20 <= year < _PIVOT for year in years) and any(year >= _PIVOT for year in years)):
        return ordered
    for written in (labels, labels[::-1]):
        start = ordered.index(written[0])
        if ordered[start:] + ordered[:start] == written:
            return written
    raise DataError(
        f"the century of the dates in `{domain}` ({listing(labels, 3)}) is in doubt", help="write years in full"
    )


def _moment(date: dict[str, Any], year_field: str, month_field: str, day_field: str) -> datetime:
    year = int(date[year_field])
    year += 0 if len(date[year_field]) > 2 else 1900 if year >= _PIVOT else 2000
    month = _MONTH_NUMBERS[date["name"].lower()] if "name" in date else date.get("month") or date.get(month_field) or 1
    day = date.get("day") or date.get(day_field) or date.get("period") or 1
    if "period" not in date and not 1 <= int(day) <= 31:
        raise ValueError(day)
    hour, zone = int(date.get("hour") or 0), date.get("zone") or "0"
    hour = hour % 12 + 12 * (date["half"].lower() == "pm") if date.get("half") else hour
    offset = int(zone) * 60 + int(date.get("zone_minutes") or 0) * (-1 if zone[0] == "-" else 1)
    since = timedelta(int(day) - 1, float(date.get("second") or 0), hours=hour, minutes=int(date.get("minute") or 0))
    return datetime(year, int(month), 1) + since - timedelta(minutes=offset)


def _sort_as_text(labels: Sequence[Any]) -> bool:
    """Whether all are written as the first is, digit for digit, and that is a date with its year first."""
    if set(map(type, labels)) != {str} or not SORTABLE.fullmatch(labels[0]):
        return False
    shapes = "\n".join([*labels, ""]).encode(errors="replace").translate(bytes.maketrans(b"123456789", b"0" * 9))
    return shapes == shapes[: len(labels[0]) + 1] * len(labels)


def ordered_at_once(cells: Numbers) -> Members | None:
    """The distinct members in a long column of whole numbers or plain dates, with no work on each one."""
    if cells.size <= _MANY:
        return None
    if stamps := stamps_of(cells):
        return stamps
    if known := codes_of(cells):
        labels = known.cells.tolist()
        return tuple(sorted(labels)) if _sort_as_text(labels) else None
    if cells.dtype.kind not in "iu" or cells.min() < -LARGEST_INTEGER or cells.max() > LARGEST_INTEGER:
        return None
    low, high = int(cells.min()), int(cells.max())
    if high - low < cells.size and np.bincount(cells.astype(np.intp) - low).all():
        return range(low, high + 1)
    numbers = np.sort(cells)
    return tuple(numbers[np.append(True, numbers[1:] > numbers[:-1])].tolist())
