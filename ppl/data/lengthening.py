"""The same data with more steps at the end of each series: gaps, or whatever is given for the future."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.compiler.program import Program, Variable
from ppl.data.columns import Coded, expanded, objects
from ppl.data.derived import derive_fixed
from ppl.data.domains import OpenDomain, axis_length
from ppl.data.entries import Entry, Level
from ppl.data.sources import Supplied
from ppl.data.store import Store
from ppl.errors import DataError, ModelError, Span, counted
from ppl.ir.arrays import Array, Axis, Defined, Fact, Given, Members
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, subterms

# A date with a time of day: what joins the two, and any zone.
_CLOCK = re.compile(r"\d{4}-\d\d-\d\d([T ])[\d:.]+(Z|[+-][\d:]+)?")


def length_source(time: Axis) -> Array:
    """The input or the open domain that says how long an axis is."""
    sources = [array for array in time.size.arrays if isinstance(array.source, Fact | Given)]
    if len(sources) != 1 or any(array.is_derived for array in time.size.arrays):
        cure = "let the plate range over a name that the model does not declare, or over one `data` count"
        raise ModelError(f"the model fixes the length of `{time.domain}`, so it cannot be lengthened", help=cure)
    return sources[0]


def written_terms(program: Program) -> list[tuple[Term, Span | None]]:
    """Of the factors, the `let`s that are stored, and the parts that the compiler set aside to work out once."""
    terms: list[tuple[Term, Span | None]] = [(factor.term, factor.span) for factor in program.body.factors]
    terms += [(array.source.term, array.span) for array in program.variable_of if isinstance(array.source, Defined)]
    seen = set(program.variable_of)
    for term, span in terms:
        parts = sorted(term.arrays - seen, key=lambda array: array.serial)
        seen.update(parts)
        terms.extend((array.source.term, span) for array in parts if isinstance(array.source, Defined))
    return terms


def values_in(term: Term, source: Array) -> Iterator[Term]:
    """Its parts, but of an address only the subscripts, since strides and bounds may well have the length."""
    for part in subterms(term, lambda each: each.op not in ("load", "within") and source in each.arrays):
        yield part
        if part.op in ("load", "within") and source in part.arrays:
            for inner in subterms(part, lambda each: each.op != "within"):
                yield from values_in(inner.args[0], source) if inner.op == "within" else ()


class Lengthening:
    """`axes` end with time, and have whatever its length depends on. With no `steps`, `future` says how many."""

    def __init__(self, old: Store, axes: tuple[Axis, ...], steps: int | None, future: Supplied) -> None:
        self.old, self.program, self._axes, self.source = old, old.program, axes, length_source(axes[-1])
        self._is_labelled = isinstance(self.source.source, Fact) and not self.source.axes
        for key in future.elements:
            raise DataError(f"`future` cannot set the single element `{key}`", help="give all its future steps")
        self._others = {
            name: self._domain(name)
            for name, domain in self.program.domains.items()
            if domain.size.op == "load" and isinstance(domain.size.value.source, Fact) and name != self.source.name
        }
        self._future = self._bound(future, steps)
        lengths = np.unique(np.diff(self._future.row_starts(axes))) if future.entries else np.array([steps or 0])
        if lengths.size > 1 or not lengths.all() or (steps and lengths.size and lengths[0] != steps):
            found = " to ".join(f"{length:,}" for length in dict.fromkeys([lengths[0], lengths[-1]]))
            wanted = f"{counted(steps, 'step')} are asked for" if steps else "each series needs the same number"
            raise DataError(f"`future` has {found} steps, but {wanted}", help="give the future steps alone")
        self.steps = int(lengths[0]) if lengths.size else steps or 1

    def depth(self, axes: Sequence[Axis], name: str) -> int | None:
        """Which of the axes is time."""
        found = [depth for depth, axis in enumerate(axes) if self.source in axis.size.arrays]
        if len(found) > 1 or (found and any(axis.is_ragged for axis in axes[found[0] + 1 :])):
            raise ModelError(f"`{name}` cannot be lengthened, since its size at a step is not the same at every step")
        return found[0] if found else None

    def _domain(self, name: str) -> Any:
        sizes = self.program.domains[name].size.value
        if sizes.axes:
            return self._entry(name, sizes.axes, self.old.values(sizes))
        with suppress(DataError):
            return replace(self.old.open_domain(name), was_sorted=False)
        return None

    def _bound(self, future: Supplied, steps: int | None) -> Store:
        """The future as if it were all the data."""
        source, timed = self.source, [name for name in future.entries if self._is_timed(name)]
        given = {name: entry for name, entry in future.entries.items() if name not in timed}
        future.domains |= {name: domain for name, domain in self._others.items() if domain is not None}
        for name, variable in self.program.variables.items():
            if name in self.old.entries and not self._is_timed(name) and variable.array is not source:
                future.entries[name] = self._as_entry(variable, self._values(variable))
        if isinstance(source.source, Given):
            count = steps or max((self._length(future.entries[name]) for name in timed), default=0)
            own = np.diff(self.old.row_starts(self._axes)) if source.axes else self.old.count(self._axes[-1:])
            future.entries[source.name] = self._entry(source.name, source.axes, self.old.values(source) - own + count)
        store = Store(future, derive_fixed)
        for name, entry in given.items():
            variable = self.program.variables[name]
            values = store.placed(entry, variable)
            if not np.array_equal(
                np.where(np.isnan(values), self._values(variable), values), self._values(variable), True
            ):
                raise DataError(
                    f"`future` changes {variable}, which does not run over time", help="give it in the data"
                )
        future.entries = {name: future.entries[name] for name in timed}
        self.given = frozenset(timed)
        return store

    def _length(self, entry: Entry) -> int:
        depth = self.depth(self.program.variables[entry.name].axes, entry.name) or 0
        return axis_length(entry, depth) if depth < len(entry.levels) else 0

    def _is_timed(self, name: str) -> bool:
        return self.depth(self.program.variables[name].axes, name) is not None

    def _values(self, variable: Variable) -> Numbers:
        if variable.role == "let":
            return self.old.placed(self.old.entries[variable.name], variable)
        return self.old.values(variable.stored)

    def _entry(self, name: str, axes: tuple[Axis, ...], cells: Numbers, added: int = 0) -> Entry:
        """With `added` more steps along time."""
        levels, rows, time = [], 1, self.depth(axes, name) if added else None
        for depth, axis in enumerate(axes):
            counts = (
                np.diff(self.old.row_starts(axes[: depth + 1]))
                if axis.is_ragged
                else np.full(rows, self.old.count((axis,)))
            )
            levels.append(Level(counts + added * (depth == time)))
            rows = int(levels[-1].counts.sum())
        return Entry(name, cells, nesting=tuple(levels))

    def _as_entry(self, variable: Variable, values: Numbers, added: int = 0) -> Entry:
        if variable.domain:
            labels = objects([*self.old.members(variable.domain), None])
            values = expanded(Coded.of(labels, np.nan_to_num(values, nan=labels.size - 1).astype(np.int64)))
        return self._entry(variable.name, variable.axes, values, added)

    def data(self) -> dict[str, Any]:
        """Every value that the old store was given, and the sizes of its domains."""
        old, source = self.old, self.source
        found = {name: domain for name, domain in self._others.items() if domain is not None}
        for name, variable in self.program.variables.items():
            is_seen = variable.role == "node" and not old.hidden(variable.stored).all()
            if not (is_seen or name in old.entries or name in self.given):
                continue
            values, depth = self._values(variable), self.depth(variable.axes, name)
            if depth is not None:
                ends, width = old.row_starts(variable.axes[: depth + 1])[1:], old.count(variable.axes[depth + 1 :])
                more = self._future.placed(self._future.entries[name], variable) if name in self.given else np.nan
                values = np.insert(values, (ends * width).repeat(self.steps * width), more)
            found[name] = self._as_entry(variable, values, 0 if depth is None else self.steps)
        if not self._is_labelled:
            return found | {source.name: self._entry(source.name, source.axes, old.values(source) + self.steps)}
        before = old.open_domain(source.name)
        return found | {source.name: OpenDomain(self._members(before), is_counted=before.is_counted)}

    def _members(self, before: OpenDomain) -> Members:
        own, old = self._future.open_domain(self.source.name) if self.given else None, before.members
        if own is None or own.is_counted or before.is_counted:
            if isinstance(old, range):
                return range(old.start, old.stop + self.steps)
            return (*old, *_following(old, self.steps))
        if own.is_numeric != before.is_numeric or not set(old).isdisjoint(own.members):
            last, first = show_label(old[-1]), show_label(own.members[0])
            message = f"`{self.source.name}` ends at {last} in the data, but `future` starts at {first}"
            raise DataError(message, help="give the future steps alone")
        return (*old, *own.members)


def _following(members: Members, count: int) -> list[Any]:
    """Evenly spaced integers or dates go on as they began. Other labels are followed by `+1`, `+2` and so on."""
    ahead = np.arange(1, count + 1)
    if len(members) > 1 and not any(isinstance(member, str) for member in members):
        return list((int(members[-1]) + ahead * (int(members[-1]) - int(members[-2]))).tolist())
    texts, joint, zone = list(map(str, members)), "T", ""
    if texts and (clock := _CLOCK.fullmatch(texts[0])):
        joint, zone = clock.groups("")
        # Times in several zones are left as they are, and given no successors.
        is_alike = all(text.endswith(zone) and len(text) == len(texts[0]) for text in texts)
        texts = [text.removesuffix(zone).replace(joint, "T") for text in texts] if is_alike else []
    with suppress(ValueError, TypeError):
        dates = np.array(texts, dtype="datetime64")
        # A month is no fixed time, so a date is first taken as so far from the start or the end of its month.
        for unit, shift in (("datetime64[M]", 0), ("datetime64[M]", 1), (dates.dtype, 0)):
            whole = (dates.view(np.int64) + shift).view(dates.dtype).astype(unit)
            gaps, rests = np.unique(np.diff(whole)), np.unique(dates - whole)
            if gaps.size == rests.size == 1 and list(map(str, dates)) == texts:
                later = (whole[-1] + ahead * gaps[0] + rests[0]).astype(dates.dtype)
                return [str(date).replace("T", joint) + zone for date in later]
    return [f"+{step}" for step in ahead]
