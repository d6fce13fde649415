"""Domains, axes and the flat arrays that terms load from. Nothing here depends on the data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np

from ppl.errors import Span, listing
from ppl.ir import terms
from ppl.ir.formulas import is_whole
from ppl.ir.labels import Label, show_label
from ppl.ir.operations import Numbers
from ppl.ir.terms import ZERO, Kind, Term, const, load

Members = Sequence[Label]
Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)
# Results of analyses, kept on the thing analysed with what they were worked out from.
Memo = dict[Any, Any]
_serials = count()


class Loop(NamedTuple):
    over: Term
    size: Term


@dataclass(frozen=True, eq=False)
class Domain:
    """A finite ordered set. A value in it is held as its position, from 0.

    Its members are the integers from `first`; or else `members`; or else it is open, and the data lists them.
    """

    size: Term
    first: Term | None = None
    members: tuple[Label, ...] | None = None
    name: str | None = None
    # How it was written, if it has no name.
    spelling: str | None = None
    # The axis of an array literal, which fits any axis of its length.
    is_literal: bool = False

    @staticmethod
    def of(members: Sequence[Label], name: str | None = None) -> Domain:
        start = members[0]
        is_range = isinstance(start, int) and list(members) == list(range(start, start + len(members)))
        return Domain(const(len(members)), const(int(start)) if is_range else None, tuple(members), name)

    def __str__(self) -> str:
        if self.name or self.spelling:
            return self.name or self.spelling or ""
        if self.members:
            return f"{{{listing(map(show_label, self.members))}}}"
        return f"0..{self.size - 1}"

    @property
    def is_open(self) -> bool:
        return self.first is None and self.members is None

    @property
    def varies(self) -> bool:
        """Whether its members depend on a plate's index or on a node."""
        return any(term.indices or term.is_random for term in (self.size, self.first) if term is not None)

    @property
    def has_text(self) -> bool:
        return any(isinstance(member, str) for member in self.members or ())

    @property
    def known_members(self) -> Members | None:
        """The members, if the model alone settles them."""
        if self.members is None and self.first is not None and self.first.op == self.size.op == "const":
            return range(self.first.value, self.first.value + self.size.value)
        return self.members

    def same_as(self, other: Domain) -> bool:
        if self.is_open or other.is_open or (self.name and other.name):
            return self.name == other.name and self.size is other.size
        if self.first is not None:
            return self.first is other.first and self.size is other.size
        return self.members == other.members

    def substitute(self, positions: Mapping[Term, Term]) -> Domain:
        if self.first is None or not (self.size.indices or self.first.indices):
            return self
        size, first = terms.substitute(self.size, positions), terms.substitute(self.first, positions)
        return replace(self, size=size, first=first)

    def fact(self, what: FactKind, label: Label | None = None) -> Array:
        """Something about an open domain that only the data tells."""
        key = what, label
        if key not in self._facts:
            self._facts[key] = Array(f"{self}.{what}", "int", source=Fact(what, self.name or "", label))
        return self._facts[key]

    @cached_property
    def _facts(self) -> dict[tuple[str, Label | None], Array]:
        return {}

    @cached_property
    def _values(self) -> Array:
        return self.fact("values") if self.members is None else constant_array(np.array(self.members, dtype=np.int64))

    def number(self, position: Term) -> Term:
        """The integer at `position`."""
        return load(self._values, terms.cast(position, "int")) if self.first is None else self.first + position

    def position(self, number: Term) -> Term:
        """Where `number` stands; out of range if it is no member."""
        whole = terms.cast(number, "int")
        if self.first is not None:
            found = whole - self.first
        elif self.members is not None:
            found = const(-1)
            for at, member in enumerate(self.members):
                found = found if isinstance(member, str) else terms.choose(whole.equals(member), at, found)
        else:
            offset, width = whole - load(self.fact("least")), load(self.fact("width"))
            listed = load(self.fact("positions"), terms.apply("within", offset, width))
            found = terms.choose((offset >= 0) & (offset < width), listed, -1)
        return terms.choose(is_whole(number), found, -1) if number.kind == "real" else found

    def holds(self, position: Term) -> Term:
        return (position >= 0) & (position < self.size)


BOOL = Domain.of((False, True), "bool")


@dataclass(frozen=True, eq=False)
class Axis:
    """An index that ranges over a domain. The domain may depend on the indices of earlier axes."""

    over: Term
    domain: Domain

    @staticmethod
    def along(domain: Domain, name: str = "k") -> Axis:
        return Axis(terms.index(name), domain)

    @property
    def size(self) -> Term:
        return self.domain.size

    @property
    def is_ragged(self) -> bool:
        return bool(self.size.indices)

    def substitute(self, positions: Mapping[Term, Term]) -> Axis:
        return Axis(self.over, self.domain.substitute(positions))


def loops_of(axes: Sequence[Axis]) -> tuple[Loop, ...]:
    return tuple(Loop(axis.over, axis.size) for axis in axes)


def axes_needed(axes: Sequence[Axis], *used: Term) -> tuple[Axis, ...]:
    """Those of `axes` that the terms depend on, and those that they in turn depend on."""
    wanted = set().union(*(term.indices for term in used))
    for axis in reversed(axes):
        if axis.over in wanted:
            wanted |= axis.size.indices | (ZERO if axis.domain.first is None else axis.domain.first).indices
    return tuple(axis for axis in axes if axis.over in wanted)


# Where an array's values come from.

FactKind = Literal["size", "values", "least", "width", "positions", "label", "is_numeric", "is_even"]


class Fact(NamedTuple):
    what: FactKind
    domain: str
    label: Label | None = None


class Given(NamedTuple):
    """From the data, or else from `default`."""

    default: Term | None = None


class Defined(NamedTuple):
    """`term`, at each element."""

    term: Term


class MatrixFunction(NamedTuple):
    """A function of each matrix in the last two axes of `operand`."""

    function: str
    operand: Array


class RowStarts(NamedTuple):
    """For each row of the last of `axes`, where it starts."""

    axes: tuple[Axis, ...]


@dataclass(eq=False)
class Array:
    """A flat array, in row order over `axes`. One with no source is a node, or is filled by whoever made it."""

    name: str
    kind: Kind
    axes: tuple[Axis, ...] = ()
    source: Fact | Given | Defined | MatrixFunction | RowStarts | None = None
    # The domain that its values are positions in.
    domain: Domain | None = None
    bounds: Bounds = UNBOUNDED
    is_random: bool = False
    constant: Numbers | None = None
    span: Span | None = None
    serial: int = field(default_factory=_serials.__next__, init=False)
    memo: Memo = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"Array({self.name})"

    @cached_property
    def address(self) -> Term:
        """The flat address of the element that the indices of its axes pick."""
        return flat_address(self.axes)

    @property
    def is_derived(self) -> bool:
        return isinstance(self.source, Defined | MatrixFunction)

    @property
    def element(self) -> Term:
        return load(self, self.address)


def flat_address(axes: Sequence[Axis]) -> Term:
    address = ZERO
    for depth, axis in enumerate(axes):
        if axis.is_ragged:
            address = load(Array("starts", "int", source=RowStarts(tuple(axes[: depth + 1]))), address) + axis.over
        else:
            address = address * axis.size + axis.over if depth else axis.over
    return address


def constant_array(values: Any) -> Array:
    flat = np.ravel(values)
    kind: Kind = "real" if flat.dtype.kind == "f" else "bool" if flat.dtype.kind == "b" else "int"
    flat = flat.astype(np.float64 if kind == "real" else np.int64)
    return Array("table", kind, bounds=(float(flat.min()), float(flat.max())), constant=flat)
