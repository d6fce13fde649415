"""The members of open domains, found from the data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.cells import ISO_DATE, as_label, distinct_labels, is_gap
from ppl.data.entries import Entry, as_cells, is_nested
from ppl.data.sources import Supplied
from ppl.data.tables import in_natural_order
from ppl.errors import DataError, Intractable, Span
from ppl.ir.arrays import Fact, Members
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers

_WIDEST_CODES = 1 << 27


@dataclass(frozen=True)
class OpenDomain:
    members: Members
    # Text labels that had to be sorted have no order of the user's to step along or to list an array in.
    was_sorted: bool = False
    # Whether it is only the length of some array's axis.
    is_counted: bool = False

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.members, range) or not any(isinstance(member, str) for member in self.members)

    def fact(self, fact: Fact) -> Any:
        members = self.members
        if fact.what == "size":
            return len(members)
        if fact.what == "is_numeric":
            return self.is_numeric
        if fact.what == "label":
            spelt = [str(member).lower() for member in members] if isinstance(fact.label, bool) else members
            label: Any = str(fact.label).lower() if isinstance(fact.label, bool) else fact.label
            return spelt.index(label) if label in spelt else -1
        if fact.what == "is_even" and isinstance(members, range):
            return True
        if isinstance(members, range) or not self.is_numeric:
            numbers = np.arange(len(members)) + (members.start if isinstance(members, range) else 0)
        else:
            numbers = np.array(members, dtype=np.int64)
        if fact.what == "is_even":
            return not self.was_sorted and bool(np.all(np.diff(numbers, 2) == 0))
        return numbers if fact.what == "values" else _lookup(numbers, fact)


def _lookup(numbers: Numbers, fact: Fact) -> Any:
    """A table from each integer, less the least, to its position."""
    least = numbers.min() if numbers.size else 0
    width = numbers.max(initial=least - 1) - least + 1
    if fact.what != "positions":
        return least if fact.what == "least" else width
    if width > _WIDEST_CODES:
        cure = f"give the subscript the type `: {fact.domain}`"
        raise Intractable(f"the members of `{fact.domain}` lie too far apart to look up by value", help=cure)
    positions = np.full(width, -1)
    positions[numbers - least] = np.arange(numbers.size)
    return positions


def axes_along(
    name: str, entries: Mapping[str, Entry], variables: Mapping[str, Variable]
) -> Iterator[tuple[Entry, int]]:
    """Each entry with an axis over the domain or the size `name`, and the number of that axis."""
    for entry in entries.values():
        axes = variables[entry.name].axes
        for depth, axis in enumerate(axes if len(entry.shape or entry.nesting) == len(axes) else ()):
            size = axis.size.args[0] if axis.size.op == "int" else axis.size
            if size.op == "load" and size.value.name == name:
                yield entry, depth


def find_members(name: str, supplied: Supplied, entries: Mapping[str, Entry], span: Span | None) -> OpenDomain:
    variables = supplied.program.variables
    if name in supplied.domains:
        return _listed(name, supplied.domains[name])
    if name in supplied.domain_columns:
        labels = [label for cells in supplied.domain_columns[name] for label in distinct_labels(cells, True)]
        return OpenDomain(_members(name, in_natural_order(list(dict.fromkeys(labels)))))
    holders = [entry for entry in entries.values() if (own := variables[entry.name].domain) and own.name == name]
    labels = [label for entry in holders for label in distinct_labels(entry.cells, entry.table is not None)]
    if labels:
        is_text = any(isinstance(label, str) for label in labels)
        members = _members(name, sorted({str(label) if is_text else label for label in labels}))  # type: ignore[type-var]
        return OpenDomain(members, was_sorted=is_text and not all(ISO_DATE.fullmatch(str(label)) for label in members))
    uses = list(axes_along(name, entries, variables))
    keyed = [entry.nesting[depth] for entry, depth in uses if entry.nesting and entry.nesting[depth].keys is not None]
    labels = [
        label
        for level in keyed
        if level.keys is not None and (level.keys.dtype.kind in "OU" or not level.keys_are_optional)
        if not level.keys_are_optional or len(set(level.keys)) == level.counts.max()
        for label in distinct_labels(level.keys, True)
    ]
    if labels:
        return OpenDomain(_members(name, in_natural_order(list(dict.fromkeys(labels)))))
    if not uses:
        cure = f"give `{name}` in the data as a count or a list of labels, or declare it with `domain`"
        raise DataError(f"nothing in the data says what the members of `{name}` are", span, cure)
    return OpenDomain(range(axis_length(*uses[0])), is_counted=True)


def axis_length(entry: Entry, depth: int) -> int:
    if entry.shape is not None:
        return entry.shape[depth]
    level = entry.nesting[depth]
    return int(level.counts.max(initial=0) if level.ranks is None else level.ranks.max(initial=-1) + 1)


def _listed(name: str, given: Any) -> OpenDomain:
    if not is_nested(given):
        count = as_label(given, True)
        if type(count) is not int or count < 0:
            raise DataError(f"the domain `{name}` needs a count or a list of labels, not {given!r}")
        return OpenDomain(range(count))
    cells = as_cells(given if hasattr(given, "__array__") else list(given)).tolist()
    labels, seen = [as_label(cell, False) for cell in cells], set()
    for cell, label in zip(cells, labels):
        if is_nested(cell) or (is_gap(cell) and not isinstance(cell, str)):
            raise DataError(f"the domain `{name}` lists {cell!r}, which is not a label")
        if label in seen:
            raise DataError(f"the domain `{name}` lists {show_label(label)} twice")
        seen.add(label)
    return OpenDomain(_members(name, labels))


def _members(name: str, labels: list[Any]) -> Members:
    for label in labels:
        if isinstance(label, float):
            raise DataError(f"{label} cannot be a member of `{name}`", help="members are integers or text")
    if labels and all(type(label) is int for label in labels) and all(b == a + 1 for a, b in pairwise(labels)):
        return range(labels[0], labels[-1] + 1)
    return tuple(labels)
