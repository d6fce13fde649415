"""A program bound to data: the values of every array, worked out when first needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy

import numpy as np

from ppl.compiler.program import Program, Setting, Tensor, Variable
from ppl.data import placing
from ppl.data.domains import LaidOut, OpenDomain, axes_along, axis_length, find_members
from ppl.data.entries import Entry, Level, entry_of
from ppl.data.reuse import Key, Tracked
from ppl.data.sources import Supplied
from ppl.distributions.family import TINY
from ppl.errors import DataError, ImpossibleEvidence, Intractable
from ppl.ir.arrays import Array, Axis, Domain, Fact, Given, Members, RowStarts, axes_needed, loops_of
from ppl.ir.evaluate import MOST_POINTS, Indices, Points, gather
from ppl.ir.intervals import Interval, Intervals
from ppl.ir.labels import show_label, show_number
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import Term

# The arrays of a run this long stay in the processor's cache.
_RUN = 1 << 16


class Store(Tracked):
    """A node's values are doubles, NaN where it is hidden. Nothing that it hands out may be changed.

    `derive` works out a `let` or a matrix function that depends on no node. `labelled` observes single nodes at
    positions in their domains. `fixed` is from another store that had the same inputs, which are then not read again.
    """

    def __init__(
        self,
        supplied: Supplied,
        derive: Callable[[Store, Array], Numbers],
        labelled: Mapping[Array, int] | None = None,
        fixed: Mapping[Key, Numbers] | None = None,
    ) -> None:
        super().__init__()
        self.program: Program = supplied.program
        self.entries: dict[str, Entry] = dict(supplied.entries)
        self.labelled = labelled or {}
        self._known.update(fixed or ())
        for variable in self.program.variables.values() if fixed is None else ():
            if variable.default is not None and variable.name not in self.entries:
                self.entries[variable.name] = entry_of(variable.name, variable.default, len(variable.axes))
        # Other values whose axes may say what a domain's members are.
        self.hints: list[LaidOut] = []
        for name in supplied.domains:
            sizes = self.program.domains[name].size.value
            if sizes.axes:
                counts = Variable(name, "data", Tensor(sizes.axes, sizes.element), sizes.span, support="count")
                self.hints.append((entry_of(name, supplied.domains[name], len(sizes.axes)), counts))
        self._supplied, self._derive = supplied, derive
        self._domains: dict[str, OpenDomain] = {}
        self._counts: dict[tuple[Axis, ...], int] = {}
        # The other arrays that evidence has set, and those that interventions have.
        self.observed: dict[Array, None] = {}
        self.intervened: dict[Array, None] = {}

    def fixed(self) -> dict[Key, Numbers]:
        """What has been worked out from the inputs alone."""
        return {key: found for key, found in self._known.items() if key[1].source is not None and not key[1].is_random}

    def unobserved(self) -> Store:
        """The same inputs and sizes, with every node unknown."""
        other, nodes = copy(self), {node.stored for node in self.program.nodes}
        Tracked.__init__(other)
        other._known = {key: found for key, found in self._known.items() if key[1] not in nodes}
        other.labelled, other.observed = {}, {array: None for array in self.observed if array not in nodes}
        return other

    def values(self, array: Array) -> Numbers:
        return array.constant if array.constant is not None else self._get("values", array)

    def hidden(self, array: Array) -> Numbers:
        """Which elements of a node are unknown, or of an input are missing."""
        return self._get("hidden", array)

    def forced(self, array: Array) -> Numbers:
        """Which elements of a node an intervention sets."""
        return self._get("forced", array)

    def _work_out(self, what: str, array: Array) -> Numbers:
        source = array.source
        if what == "limits":
            return self._law_limits(array)
        if what == "range":
            values = self.values(array)
            return np.array([end.reduce(values) if values.size else 0 for end in (np.fmin, np.fmax)])
        if what == "values" and array in self.labelled:
            return np.array([float(self.labelled[array])])
        if what == "hidden" and (source is not None or array in self.observed or array in self.labelled):
            gaps = np.isnan(self.values(array))
            return gaps if gaps.any() else _filled(array, gaps.size, False)
        if what != "values" or array.is_random or source is None:
            return _filled(array, self.count(array.axes), {"values": np.nan, "hidden": True, "forced": False}[what])
        if isinstance(source, Fact):
            return self._row_lengths(array) if array.axes else self._fact(source)
        if isinstance(source, RowStarts):
            return self.remember(array.memo, what, lambda: self.row_starts(source.axes))
        if isinstance(source, Given):
            return self._input(self.program.variable_of[array], source)
        return self.remember(array.memo, what, lambda: self._derive(self, array))

    def _fact(self, fact: Fact) -> Numbers:
        if fact.what == "is_even" and self.program.domains[fact.domain].size.indices:
            return np.array([int(fact.domain not in self._supplied.uneven)])
        return np.atleast_1d(np.asarray(self.open_domain(fact.domain).fact(fact), dtype=np.int64))

    def _input(self, variable: Variable, source: Given) -> Numbers:
        if variable.name in self.entries:
            entry = self.entries[variable.name]
            if variable.domain or (content := entry.content()) is None:
                return self.placed(entry, variable)
            # Parameters usually stay the same while the evidence changes.
            domains = (axis.domain.name or "" for axis in variable.axes if axis.domain.is_open)
            orders = [self.open_domain(name).was_sorted for name in domains]
            memo = variable.stored.memo
            last = memo.get("given")
            if last is None or last[0] != (content, orders):
                last = memo["given"] = (content, orders), {}
            return self.remember(last[1], "placed", lambda: self.placed(entry, variable))
        if source.default is not None:
            values = self.instances(variable.axes).full(source.default).astype(np.float64)
            return placing.conform(values, variable, self)
        for entry, _, depth in () if variable.axes else axes_along(variable.name, self._laid_out()):
            return np.array([float(axis_length(entry, depth))])
        cure = "give it in the data, or give it a default with `= ...`"
        if variable.role == "param":
            cure = f"`fit` estimates it, and gives a model to use in place of this one; or {cure}"
        if variable.span.text != variable.name and variable.span.text.startswith("Table"):
            raise DataError("this table has no numbers yet", variable.span, f"use `fit`, or give them as {variable}")
        raise DataError(f"the data has no value for {variable}", variable.span, cure)

    def _row_lengths(self, sizes: Array) -> Numbers:
        """The size of each row of a ragged open domain."""
        name = sizes.name
        for entry, counts in self.hints:
            if entry.name == name:
                lengths = self.placed(entry, counts)
                for address in np.flatnonzero(np.isnan(lengths))[:1]:
                    raise DataError(f"the length `{self.element_name(name, sizes.axes, address)}` is missing")
                return lengths.astype(np.int64)
        for entry, variable, depth in axes_along(name, self._laid_out()):
            level = entry.levels[depth]
            rows = placing.descend(entry, variable, depth, self).full(variable.axes[depth].size.args[0])
            lengths = np.zeros(self.count(sizes.axes), dtype=np.int64)
            np.maximum.at(lengths, rows, level.counts if level.ranks is None else level.ranks + 1)
            return lengths
        cure = f"give `{name}` in the data as a list of counts, or give a variable that runs over it"
        raise DataError(f"nothing in the data says how long the rows of `{name}` are", sizes.span, cure)

    def _laid_out(self) -> list[LaidOut]:
        return [*((entry, self.program.variables[name]) for name, entry in self.entries.items()), *self.hints]

    def placed(self, entry: Entry, variable: Variable) -> Numbers:
        return placing.conform(placing.place(entry, variable, self), variable, self)

    # Evidence is set before anything reads it.

    def observe(self, variable: Variable, array: Array, values: Numbers, is_forced: bool = False) -> None:
        """Add `values`, NaN where they say nothing, to what `array` holds of `variable`."""
        before = self.values(array) if array in self.labelled else self._known.get(("values", array))
        if is_forced:
            self.intervened[array] = None
            self._known["forced", array] = self.forced(array) | ~np.isnan(values)
        if before is not None:
            for address in np.flatnonzero(np.abs(before - values) > 0)[:1]:
                raise self._conflict(variable, address, before[address], values[address])
            values = np.where(np.isnan(values), before, values)
        self._known["values", array] = values
        self._known.pop(("hidden", array), None)
        self._known.pop(("range", array), None)
        self.observed[array] = None

    def retract(self, array: Array, mask: Numbers) -> None:
        """Make these elements unknown again, if they were observed."""
        if ("values", array) in self._known:
            self._known["values", array] = np.where(mask, np.nan, self._known["values", array])

    def _conflict(self, variable: Variable, address: int, *values: float) -> ImpossibleEvidence:
        name, domain = self.element_name(variable.name, variable.axes, address), variable.domain
        shown = (show_label(self.members(domain)[int(value)]) if domain else show_number(value) for value in values)
        return ImpossibleEvidence(f"`{name}` is given two different values, {' and '.join(shown)}")

    def values_set_by(self, setting: Setting) -> Numbers:
        variable, points = setting.variable, self.instances(setting.axes)
        values = np.full(self.count(variable.axes), np.nan)
        addresses, given = points.full(setting.address), points.full(setting.value)
        values[addresses] = given
        for at in np.flatnonzero(np.abs(values[addresses] - given) > 0)[:1]:
            raise self._conflict(variable, addresses[at], given[at], values[addresses[at]])
        if variable.domain:
            return values
        shape = tuple(np.diff(self.row_starts(variable.axes[: depth + 1])) for depth in range(len(variable.axes)))
        return self.placed(Entry(variable.name, values, nesting=tuple(map(Level, shape))), variable)

    # Sizes and labels.

    def read(self, load: Term, address: Numbers, _: Indices) -> Numbers:
        return gather(self.values(load.value), address)

    def origin(self) -> Points:
        return Points(self.read)

    def instances(self, axes: tuple[Axis, ...]) -> Points:
        """Every element of `axes`, in row order, numbered by the index `INSTANCE`."""
        points = self.origin().expand(loops_of(axes))
        numbers = points.indices[axes[0].over] if len(axes) == 1 else np.arange(len(points))
        return points.with_index(INSTANCE, numbers)

    def runs(self, axes: tuple[Axis, ...]) -> Iterator[Points]:
        """The same points as `instances`, a bounded number at a time."""
        count = self.count(axes)
        if count <= _RUN:
            yield from [self.instances(axes)] * (count > 0)
            return
        starts, rows = self.row_starts(axes), self.instances(axes[:-1]).indices
        for first in range(0, count, _RUN):
            stop = min(first + _RUN, count)
            low, high = starts.searchsorted(first, side="right") - 1, starts.searchsorted(stop)
            widths, numbers = np.diff(starts[low : high + 1].clip(first, stop)), np.arange(first, stop)
            indices = {axis.over: rows[axis.over][low:high].repeat(widths) for axis in axes[:-1]}
            indices[axes[-1].over] = numbers - starts[low:high].repeat(widths) if axes[:-1] else numbers
            yield Points(self.read, {**indices, INSTANCE: numbers}, numbers.shape)

    def shape(self, axes: Iterable[Axis]) -> tuple[int, ...]:
        """The sizes of axes that are not ragged."""
        return tuple(max(0, self._scalar(axis.size)) for axis in axes)

    def _scalar(self, term: Term) -> int:
        if term.op == "const":
            return int(term.value)
        return int(
            self.values(term.value)[0] if term.op == "load" and not term.value.axes else self.origin()(term).item()
        )

    def count(self, axes: tuple[Axis, ...]) -> int:
        if not axes:
            return 1
        # An analysis must be seen to read the sizes.
        if self._reader or axes not in self._counts:
            self._counts[axes] = self._count(axes)
        return self._counts[axes]

    def _count(self, axes: tuple[Axis, ...]) -> int:
        ragged = max((depth + 1 for depth, axis in enumerate(axes) if axis.is_ragged), default=0)
        count = int(self.row_starts(axes[:ragged])[-1]) if ragged else 1
        for size in self.shape(axes[ragged:]):
            count *= size
        if count > MOST_POINTS:
            names = ", ".join(str(axis.domain) for axis in axes)
            raise Intractable(f"an array over [{names}] has {count:,} elements; the limit is {MOST_POINTS:,}")
        return count

    def row_starts(self, axes: tuple[Axis, ...]) -> Numbers:
        """Where each row along the last axis starts, and where the last one ends."""
        if not axes[-1].is_ragged:
            return np.arange(self.count(axes[:-1]) + 1) * self.shape(axes[-1:])[0]
        return np.concatenate([[0], np.maximum(self.instances(axes[:-1]).full(axes[-1].size), 0).cumsum()])

    def open_domain(self, name: str) -> OpenDomain:
        if name not in self._domains:
            span = self.program.domains[name].size.value.span
            self._domains[name] = find_members(name, self._supplied, self._laid_out(), span)
        return self._domains[name]

    def members(self, domain: Domain, at: Points | None = None) -> Members:
        """`at` is one point that picks the row of a ragged domain."""
        if domain.members is not None:
            return domain.members
        if domain.first is None:
            return self.open_domain(domain.name or "").members
        first, size = (
            self._scalar(term) if at is None else int(at(term).ravel()[0]) for term in (domain.first, domain.size)
        )
        return range(first, first + size)

    def element_name(self, name: str, axes: tuple[Axis, ...], address: int) -> str:
        if any(axis.is_ragged for axis in axes):
            at = self.instances(axes).select(slice(address, address + 1))
        else:
            positions = np.unravel_index([address], self.shape(axes)) if axes else ()
            at = Points(self.read, {axis.over: position for axis, position in zip(axes, positions)})
        return placing.describe_element(name, axes, at, self)

    # What is known of a random array before inference.

    def limits(self, array: Array) -> tuple[float, float]:
        """The least and greatest values that an unknown element may take."""
        if array.domain:
            return 0, self._scalar(array.domain.size) - 1
        variable = self.program.variable_of.get(array)
        law = variable.law if variable else None
        if law is None:
            return array.bounds
        low, high = self._get("limits", array)
        return float(low), float(high)

    def _law_limits(self, array: Array) -> Numbers:
        """From the ends of its distribution, such as a binomial's number of trials."""
        factor = self.program.factor_of[array]
        assert factor.owner is not None and factor.owner.law is not None
        self._known["limits", array] = np.array(array.bounds, dtype=float)  # It may depend on its own elements.
        least, most = factor.owner.law.ends()
        intervals = Intervals(self.bounds, self.instances(axes_needed(factor.axes, least, most)))
        forced = self.values(array)[self.forced(array)]
        lows, highs = np.append(intervals(least)[0], forced), np.append(intervals(most)[1], forced)
        low, high = (lows.min(), highs.max()) if lows.size else (0, 0)
        return np.array([np.ceil(low), np.floor(high)] if array.kind == "int" else [low, high], dtype=float)

    def bounds(self, array: Array, address: Interval) -> Interval:
        first, last = address
        is_exact = first is last or first == last
        if not array.is_random:
            values, (low, high) = self.values(array), self._get("range", array)
        else:
            low, high = self.limits(array)
            if array.kind == "real" and not array.is_derived and low >= 0:
                # A positive unknown is never drawn as zero or infinity.
                low, high = max(low, TINY), min(high, 1 / TINY)
            if array.is_derived or self.hidden(array).all():
                return np.asarray(low, dtype=float), np.asarray(high, dtype=float)
            values = self.values(array)
        seen = gather(values, np.nan_to_num(first, posinf=0, neginf=0).astype(np.int64)).astype(np.float64)
        is_known = is_exact & ~np.isnan(seen)
        return np.where(is_known, seen, low), np.where(is_known, seen, high)


def _filled(array: Array, size: int, value: float) -> Numbers:
    """The same object from call to call, which is then known to be unchanged without a look."""
    key = "filled", str(value)
    found: Numbers | None = array.memo.get(key)
    if found is None or found.size != size:
        found = array.memo[key] = np.full(size, value) if value else np.zeros(size, type(value))
        found.flags.writeable = False
    return found
