"""Finding from the terms alone that finite unknowns form chains along their last axis, whatever the data's length.

The state of a step holds every such node's element there, and as many earlier elements as a factor looks back past the
step before. The log joint is then a sum over steps of a term in one state, and a term in two neighbouring states.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppl.compiler.program import Factor, Variable
from ppl.data.store import Store
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, Axis, Memo, RowStarts, constant_array, flat_address
from ppl.ir.formulas import require
from ppl.ir.operations import Numbers
from ppl.ir.sums import difference, tidied
from ppl.ir.terms import (
    ONE,
    TRUE,
    ZERO,
    Term,
    cast,
    choose,
    const,
    index,
    load,
    reduce,
    rewrite,
    substitute,
    subterms,
    total,
)

# The steps of all sequences are numbered in one run.
STEP, SEQUENCE, POSITION, STATE, BEFORE = map(index, ("step", "sequence", "position", "state", "before"))
MOST_STATES, _MOST_LAG = 4096, 12


class Slot(NamedTuple):
    """The part of a state that holds a node's element from `lag` steps back, as a position among its values."""

    node: Variable
    lag: int
    size: int
    low: int


@dataclass(frozen=True, eq=False)
class Chains:
    """`own` and `tie` stand for `factors`. They read the arrays in `made` beside the model's own."""

    axes: tuple[Axis, ...]
    slots: Sequence[Slot]
    factors: Sequence[Factor]
    own: Term
    tie: Term
    made: dict[Array, Callable[[FactorGraph], Numbers]]
    # What must hold of each sequence, for every instance of a factor to belong to one of its steps.
    fits: Term
    # Which of the nodes' own axes is the last of `axes`.
    along: int
    memo: Memo = field(default_factory=dict)

    @cached_property
    def states(self) -> int:
        return math.prod(slot.size for slot in self.slots)

    @property
    def nodes(self) -> list[Variable]:
        return [slot.node for slot in self.slots if not slot.lag]

    @property
    def is_tied(self) -> bool:
        return BEFORE in self.tie.indices

    def positions(self, node: Variable, lag: int = 0) -> Numbers:
        """What one slot holds in each state."""
        return _positions(self.slots, node, lag)

    def steps(self, store: Store, node: Variable) -> Numbers | None:
        """The step of each of a node's elements, unless they run in step. A constant has its sequence's last."""
        if len(node.axes) < len(self.axes):
            return store.row_starts(self.axes)[1:] - 1
        if self.along == len(self.axes) - 1:
            return None
        return np.moveaxis(np.arange(store.count(self.axes)).reshape(store.shape(self.axes)), -1, self.along).ravel()


def _positions(slots: Sequence[Slot], node: Variable, lag: int) -> Numbers:
    at = next(at for at, slot in enumerate(slots) if slot.node is node and slot.lag == lag)
    return np.asarray(np.indices([slot.size for slot in slots])[at].ravel())


def find_chains(graph: FactorGraph, nodes: Sequence[Variable]) -> Chains | None:
    """Of these finite nodes, and the factors that read them. None unless they form chains as they are laid out."""
    depths = {len(node.axes) for node in nodes}
    return _found(graph, nodes, depths.pop() - 1) if len(depths) == 1 else None


def find_any_chains(graph: FactorGraph, nodes: Sequence[Variable]) -> Chains | None:
    """Time may be any axis. A node that lacks it is a constant of its sequence, which every state then carries."""
    nodes = sorted(nodes, key=lambda node: -len(node.axes))
    axes = nodes[0].axes if nodes else ()
    for along in range(len(axes))[::-1][: 1 if any(axis.is_ragged for axis in axes) else None]:
        if found := _found(graph, nodes, along):
            return found
    return None


def _found(graph: FactorGraph, nodes: Sequence[Variable], along: int) -> Chains | None:
    return graph.remember(("chains along", along, *nodes), lambda: _find(graph, nodes, along))


def _find(graph: FactorGraph, nodes: Sequence[Variable], along: int) -> Chains | None:
    store = graph.store
    if along < 0 or any(node.is_vector for node in nodes):
        return None
    limits = [store.limits(node.stored) for node in nodes]
    if not all(0 <= high - low < MOST_STATES for low, high in limits):
        return None
    slots = tuple(Slot(node, 0, int(high - low) + 1, int(low)) for node, (low, high) in zip(nodes, limits))

    cut = frozenset(factor for factor in graph.factors if graph.inactive(factor) is not None)
    seen = frozenset(node for node in nodes if not graph.unknown(node.stored).all())
    # New lengths and new gaps need no new analysis, and so no new code.
    key = "chains", slots, along, cut, seen
    if key not in graph.memo:
        graph.memo[key] = _Finder(graph, slots, along, cut, seen).chains()
    found: Chains | None = graph.memo[key]
    return found if found and (found.fits is TRUE or store.instances(found.axes[:-1])(found.fits).all()) else None


class _Placed(NamedTuple):
    """A factor's term at a step, and how far back each of its loads of a chain's node looks."""

    term: Term
    lags: dict[Term, int]


class _Finder:
    def __init__(
        self, graph: FactorGraph, slots: Sequence[Slot], along: int, cut: frozenset[Factor], seen: frozenset[Variable]
    ) -> None:
        self._graph, self._slots, self._along, self._cut, self._seen = graph, slots, along, cut, seen
        self._depth, self._arrays = len(slots[0].node.axes), {slot.node.stored: slot for slot in slots}
        self._axes, self._is_turned = self._time_last(slots[0].node.axes), along < self._depth - 1
        self._constants = {slot.node.stored for slot in slots if len(slot.node.axes) < self._depth}
        self._time, self._fits = self._axes[-1].over, TRUE
        self._address, self._made = tidied(slots[0].node.stored.address), dict[Array, Callable[..., Numbers]]()
        loads = (part.value for part in subterms(self._address) if part.op == "load")
        self._starts = {len(array.source.axes): array for array in loads if isinstance(array.source, RowStarts)}

    def _time_last(self, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        at, depth = self._along, self._depth
        return axes if len(axes) < depth else (*axes[:at], *axes[at + 1 : depth], axes[at], *axes[depth:])

    def chains(self) -> Chains | None:
        graph, arrays = self._graph, self._arrays.keys()
        layouts = [self._time_last(slot.node.axes) for slot in self._slots]
        if not all(len(axes) >= self._depth - 1 and self._agree(axes) for axes in layouts):
            return None
        if any(not arrays.isdisjoint(graph.sources(factor.term)) for factor in graph.factors):
            return None
        factors = [factor for factor in graph.factors if not arrays.isdisjoint(factor.term.arrays)]
        placed = [found for factor in factors if (found := self._placed(factor))]
        if len(placed) < len(factors):
            return None
        slots = []
        for slot in self._slots:
            lags = [lag for each in placed for part, lag in each.lags.items() if part.value is slot.node.stored]
            slots += [slot._replace(lag=lag) for lag in range(max([1, *lags]))]
        if math.prod(slot.size for slot in slots) > MOST_STATES:
            return None
        terms = [self._in_states(each, slots) for each in placed] + [self._kept(slot, slots) for slot in slots]
        parts = [part for term in terms for part in _summands(self._stepwise(term))]
        own, tie = (total(part for part in parts if (BEFORE in part.indices) == is_tie) for is_tie in (False, True))
        own, tie = cast(own, "real"), cast(tie, "real")
        return Chains(self._axes, slots, factors, own, tie, self._made, self._fits, self._along)

    def _renamed(self, term: Term, axes: Sequence[Axis]) -> Term:
        """With the chains' own indices for those of `axes`, and their own row starts for any that are equal."""

        def rule(part: Term) -> Term | None:
            source = part.value.source if part.op == "load" else None
            if isinstance(source, RowStarts) and len(source.axes) in self._starts and self._agree(source.axes):
                return load(self._starts[len(source.axes)], rewrite(part.args[0], rule))
            return None

        return tidied(rewrite(substitute(term, {axis.over: own.over for axis, own in zip(axes, self._axes)}), rule))

    def _agree(self, axes: Sequence[Axis]) -> bool:
        return all(
            difference(self._renamed(axis.size, axes[:depth]), self._renamed(own.size, ())) is ZERO
            for depth, (axis, own) in enumerate(zip(axes, self._axes))
        )

    def _make(self, name: str, kind: str, make: Callable[[FactorGraph], Numbers]) -> Array:
        array = Array(name, "real" if kind == "real" else "int")
        self._made[array] = make
        return array

    def _placed(self, factor: Factor) -> _Placed | None:
        depth, term, time, axes = self._depth, factor.term, self._time, self._time_last(factor.axes)
        if len(axes) < depth - 1 or not self._agree(axes[: depth - 1]):
            return None
        if factor in self._cut:
            is_cut = self._make("cut", "int", partial(_inactive, factor))
            term = choose(load(is_cut, flat_address(factor.axes)).equals(0), term, 0.0)
        # Its axis after the sequences' runs along them, unless it reads the same steps all along that axis.
        own = [part for part in subterms(term) if part.op == "load" and part.value in self._arrays]
        is_along = any(axis.over in part.indices for axis in axes[depth - 1 : depth] for part in own)
        if len(axes) >= depth and all(part.value in self._constants for part in own):
            # It may be an output of every step, or of the constant alone.
            return None
        leading = axes[: depth - 1 + is_along]
        for axis in reversed(axes[len(leading) :]):
            term = reduce("sum", axis.over, axis.size, term)
        term, size = self._renamed(term, leading), self._renamed(leading[-1].size, leading) if is_along else ONE
        loads = [part for part in subterms(term) if part.op == "load" and part.value in self._arrays]
        offsets = {part: self._offset(part, is_along) for part in loads}
        outer = {axis.over for axis in self._axes[:-1]}
        if not loads or any(offset.is_random or not offset.indices <= outer for offset in offsets.values()):
            return None
        constants = {part: 0 for part in loads if part.value in self._constants}
        offsets = {part: offset for part, offset in offsets.items() if part not in constants} or offsets
        first = next(iter(offsets.values()))
        gaps = [difference(offset, first) for offset in offsets.values()]
        if any(gap.op != "const" for gap in gaps):
            return None
        shift = tidied(first + max(gap.value for gap in gaps))
        shift = ZERO if shift.op == "const" and shift.value < 0 else shift
        lags = {part: difference(shift, offset).value for part, offset in offsets.items()} | constants
        # A read of another sequence would look like one from far back in this.
        if max(lags.values()) > _MOST_LAG or not self._stays_in_row(factor.term, leading):
            return None
        length = self._renamed(self._axes[-1].size, ())
        moved = {part: substitute(part, {time: time - shift}) for part in loads}
        term = substitute(term, {time: time - shift})
        if shift is not ZERO or difference(size, length) is not ZERO:
            self._fits &= (size <= 0) | ((shift >= 0) & (shift + size <= length))
            term = choose((time >= shift) & (time < shift + size), term, 0.0)
        return _Placed(term, {moved[part]: lag for part, lag in lags.items()})

    def _own_address(self, node: Variable) -> Term:
        return self._renamed(node.stored.address, self._time_last(node.axes))

    def _offset(self, read: Term, is_along: bool) -> Term:
        """How many steps on from the factor's own, or else from the first. It varies with time if that is not told."""
        address, time = read.args[0], self._time
        if read.value in self._constants:
            return ZERO if difference(address, self._own_address(self._arrays[read.value].node)) is ZERO else time
        if not self._is_turned:
            return difference(address, self._address if is_along else difference(self._address, time))
        # Steps are then a row's length apart, which the data may settle.
        for offset in map(const, range(-_MOST_LAG, _MOST_LAG + 1)):
            there = substitute(self._address, {time: time + offset if is_along else offset})
            if difference(address, tidied(there)) is ZERO:
                return offset
        return time

    def _stays_in_row(self, term: Term, leading: Sequence[Axis]) -> bool:
        """An index that steps back is clamped, so the clamps show which axes are stepped along."""
        outer = {axis.over for axis in leading[: len(self._axes) - 1]}
        addresses = (part.args[0] for part in subterms(term) if part.op == "load" and part.value in self._arrays)
        clamped = (part.args[0] for address in addresses for part in subterms(address) if part.op == "within")
        return all(
            outer.isdisjoint(_plain_indices(position)) for position in map(tidied, clamped) if position not in outer
        )

    def _value(self, slots: Sequence[Slot], node: Variable, lag: int, state: Term) -> Term:
        return state if len(slots) == 1 else load(constant_array(_positions(slots, node, lag)), state)

    def _in_states(self, placed: _Placed, slots: Sequence[Slot]) -> Term:
        def value(part: Term, lag: int) -> Term:
            slot = self._arrays[part.value]
            found = self._value(slots, slot.node, *((lag - 1, BEFORE) if lag else (0, STATE)))
            return cast(found + slot.low, part.kind)

        return rewrite(placed.term, {part: value(part, lag) for part, lag in placed.lags.items()}.get)

    def _kept(self, slot: Slot, slots: Sequence[Slot]) -> Term:
        """That an earlier element is handed on, or that a known one has its value."""
        now = self._value(slots, slot.node, slot.lag, STATE)
        if slot.lag:
            return require(now.equals(choose(self._time > 0, self._value(slots, slot.node, slot.lag - 1, BEFORE), 0)))
        is_constant, before = slot.node.stored in self._constants, self._value(slots, slot.node, 0, BEFORE)
        kept = require((self._time <= 0) | now.equals(before)) if is_constant else ZERO
        if slot.node not in self._seen:
            return kept
        address = self._own_address(slot.node) if is_constant else self._address
        known = load(self._make("known", "int", partial(_known_positions, slot)), address)
        return kept + require((known < 0) | known.equals(now))

    def _stepwise(self, term: Term) -> Term:
        def rule(part: Term) -> Term | None:
            if self._time not in part.indices:
                return part
            rest = difference(part, self._address) if part.kind == "int" and not self._is_turned else None
            is_near = rest is not None and rest.indices.isdisjoint(self._address.indices)
            return STEP + rest if is_near and rest is not None else None

        outer = self._axes[:-1]
        places = {self._time: POSITION} | {axis.over: SEQUENCE for axis in outer}
        for axis in outer if len(outer) > 1 else ():
            places[axis.over] = load(self._make("index", "int", partial(_indices, outer, axis)), SEQUENCE)
        return substitute(rewrite(tidied(term), rule), places)


def _plain_indices(position: Term) -> set[Term]:
    """Those that it does arithmetic on, rather than looking something up by."""
    return {part for part in subterms(position, lambda part: part.op != "load") if part.op == "index"}


def _summands(term: Term) -> list[Term]:
    """Split only as far as keeps what needs no earlier state out of the ties."""
    if BEFORE not in term.indices:
        return [term]
    if term.op in ("add", "sub"):
        later = _summands(term.args[1])
        return _summands(term.args[0]) + (later if term.op == "add" else [-part for part in later])
    return [term]


def _inactive(factor: Factor, graph: FactorGraph) -> Numbers:
    found = graph.inactive(factor)
    assert found is not None
    return found


def _known_positions(slot: Slot, graph: FactorGraph) -> Numbers:
    """-1 where the element is unknown. One that nothing depends on is given any one value."""
    values = np.nan_to_num(graph.store.values(slot.node.stored) - slot.low)
    return np.where(graph.unknown(slot.node.stored), -1, np.where(values < 0, slot.size, values))


def _indices(axes: tuple[Axis, ...], axis: Axis, graph: FactorGraph) -> Numbers:
    return graph.store.instances(axes).indices[axis.over]


def sequence_starts(store: Store, chains: Chains) -> Numbers:
    return store.row_starts(chains.axes).astype(np.int64, copy=False)
