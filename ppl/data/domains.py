"""The members of open domains, found from the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.cells import as_label, distinct_labels, is_gap
from ppl.data.entries import Entry, Level, as_cells, compound_cells, is_nested, wrong_rank
from ppl.data.ordering import ascending, ordered_at_once
from ppl.errors import DataError, Intractable, Span
from ppl.ir.arrays import Fact, Members
from ppl.ir.labels import show_label
from ppl.ir.operations import LARGEST_INTEGER, Numbers

if TYPE_CHECKING:
    from ppl.data.sources import Supplied

_WIDEST_CODES = 1 << 27

# Data, and the variable whose axes it runs along.
LaidOut = tuple[Entry, Variable]


@dataclass(frozen=True)
class OpenDomain:
    members: Members
    # Text labels that had to be sorted have no order of the user's to step along or to list an array in.
    was_sorted: bool = False
    # Whether it is only a count, or the length of some array's axis.
    is_counted: bool = False
    # That array's name.
    measured_from: str | None = None
    # The arrays whose distinct values it is.
    values_of: tuple[str, ...] = ()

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


def axes_along(name: str, given: Sequence[LaidOut]) -> Iterator[tuple[Entry, Variable, int]]:
    """Each entry with an axis over the domain or the size `name`, and the number of that axis."""
    for entry, variable in given:
        for depth, axis in enumerate(variable.axes):
            size = axis.size.args[0] if axis.size.op == "int" else axis.size
            if size.op == "load" and size.value.name == name:
                if entry.shape is not None and len(entry.shape) < len(variable.axes):
                    raise wrong_rank(entry.name, entry.shape, len(variable.axes))
                yield entry, variable, depth


def find_members(name: str, supplied: Supplied, given: Sequence[LaidOut], span: Span | None) -> OpenDomain:
    if name in supplied.domains:
        return _listed(name, supplied.domains[name])
    if name in supplied.domain_columns:
        return _of_keys(name, supplied.domain_columns[name])
    holders = [(entry, variable) for entry, variable in given if variable.domain and variable.domain.name == name]
    labels: list[Any] = [label for entry, _ in holders for label in _labels_in(entry)]
    uses = [(entry, depth) for entry, _, depth in axes_along(name, given)]
    # An observed change point is one place along its series, and does not list them all.
    are_lone = all(variable.role == "node" and not variable.axes for _, variable in holders)
    if labels and not (are_lone and any(axis_length(*use) > len(set(labels)) for use in uses)):
        labels = _alike(labels)
        for entry, _, depth in axes_along(name, holders):
            if found := _of_own_axis(name, labels, (entry, depth), _keys_along(name, uses), span):
                return found
        ordered = ascending(name, labels)
        # Text that looks like numbers, such as 007, may well be mere codes.
        is_code = isinstance(labels[0], str) and all(label.isdigit() for label in labels)
        members, sources = _members(name, ordered or sorted(labels)), tuple(entry.name for entry, _ in holders)
        return OpenDomain(members, was_sorted=ordered is None or is_code, values_of=sources)
    if keys := _keys_along(name, uses):
        return _of_keys(name, keys)
    if uses:
        return OpenDomain(range(axis_length(*uses[0])), is_counted=True, measured_from=uses[0][0].name)
    if holders and not any(entry.cells.size and variable.role == "node" for entry, variable in holders):
        # Any gaps in an input are reported where they are read.
        return OpenDomain(range(0))
    cure = f"give `{name}` in the data as a count or a list of labels, or declare it with `domain`"
    raise DataError(f"nothing in the data says what the members of `{name}` are", span, cure)


def _labels_in(entry: Entry) -> Sequence[Any]:
    cells = entry.cells
    if cells.dtype.kind in "iu" and cells.size and cells.min() >= 0 and cells.max() < cells.size:
        # Codes are marked off, which is quicker than sorting them and needs no copy.
        is_used = np.zeros(int(cells.max()) + 1, dtype=bool)
        is_used[cells] = True
        return list(np.flatnonzero(is_used).tolist())
    return distinct_labels(cells, entry.table is not None)


def _keys_along(name: str, uses: list[tuple[Entry, int]]) -> list[Numbers]:
    levels = (entry.nesting[depth] for entry, depth in uses if entry.nesting)
    return [level.keys for level in levels if level.keys is not None and _names_members(name, level, level.keys)]


def _names_members(name: str, level: Level, keys: Numbers) -> bool:
    """Whether an axis's keys are labels, and not a frame's leftover row numbers or an index of something else."""
    if not keys.size or not level.keys_are_optional or level.is_named_after(name):
        return bool(keys.size)
    are_labels = keys.dtype.kind in "OU" or (level.index_name is not None and bool(np.all(keys % 1 == 0)))
    return are_labels and bool(len(set(keys.tolist())) == level.counts.max())


def _of_own_axis(
    name: str, labels: list[Any], own: tuple[Entry, int], keys: list[Numbers], span: Span | None
) -> OpenDomain | None:
    """An array such as `parent[N]: N` need not take every value, but it has a place for each."""
    if keys:
        found = _of_keys(name, keys)
        return None if set(map(str, found.members)) < set(map(str, labels)) else found
    if any(type(label) is not int for label in labels):
        return None
    size, source = axis_length(*own), own[0].name
    firsts = [first for first in (0, 1) if first <= min(labels) and max(labels) < first + size]
    if len(firsts) == 2:
        cure = f"give `{name}` in the data: the count {size} for codes from 0, or else the list of its members"
        raise DataError(f"the codes in `{source}` may count the members of `{name}` from 0 or from 1", span, cure)
    return OpenDomain(range(firsts[0], firsts[0] + size), measured_from=source) if firsts else None


def _of_keys(name: str, columns: list[Numbers]) -> OpenDomain:
    if len(columns) == 1 and (members := ordered_at_once(columns[0])):
        return OpenDomain(members)
    labels = _alike([label for cells in columns for label in distinct_labels(cells, True)])
    return OpenDomain(_members(name, ascending(name, labels) or labels))


def _alike(labels: list[Any]) -> list[Any]:
    """Without repeats, and all text if any is."""
    is_text = any(isinstance(label, str) for label in labels)
    return list(dict.fromkeys(map(str, labels) if is_text else labels))


def axis_length(entry: Entry, depth: int) -> int:
    if entry.shape is not None:
        return entry.shape[depth]
    level = entry.nesting[depth]
    return int(level.counts.max(initial=0) if level.ranks is None else level.ranks.max(initial=-1) + 1)


def _listed(name: str, given: Any) -> OpenDomain:
    if isinstance(given, OpenDomain):
        return given
    if isinstance(given, Set):
        raise DataError(f"the domain `{name}` is given as a set, which has no order", help="give a list")
    if not is_nested(given):
        count = as_label(as_cells([given])[0], True)
        if type(count) is not int or not 0 <= count <= LARGEST_INTEGER:
            raise DataError(f"the domain `{name}` needs a count or a list of labels, not {given!r}")
        return OpenDomain(range(count), is_counted=True)
    cells = as_cells(given if hasattr(given, "__array__") else list(given))
    compound, labels = compound_cells(cells), {}
    for at, cell in enumerate(cells.tolist()):
        if at in compound[:1] or (is_gap(cell) and not isinstance(cell, str)):
            raise DataError(f"the domain `{name}` lists {cell!r}, which is not a label")
        label = as_label(cell, False)
        if str(label) in labels:
            raise DataError(f"the domain `{name}` lists {show_label(label)} twice")
        labels[str(label)] = label
    return OpenDomain(_members(name, list(labels.values())))


def _members(name: str, labels: list[Any]) -> Members:
    for label in labels:
        if isinstance(label, float):
            raise DataError(f"{label} cannot be a member of `{name}`", help="members are integers or text")
    if not labels or any(type(label) is not int for label in labels):
        return tuple(labels)
    if max(map(abs, labels)) > LARGEST_INTEGER:
        # Identifiers this long would not survive as doubles.
        return tuple(map(str, labels))
    return range(labels[0], labels[-1] + 1) if all(b == a + 1 for a, b in pairwise(labels)) else tuple(labels)
