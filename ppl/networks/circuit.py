"""A term of many unknowns, worked out a step at a time over small tables.

Whenever a partial result has fewer distinct values than cases, a new variable stands for it. So `any` over `n` parents
takes `n` small tables in place of one with `2^n` cells.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from ppl.data.derived import components_of, stages
from ppl.errors import Intractable
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, Defined, Loop
from ppl.ir.evaluate import TYPES, Points, empty_value, gather
from ppl.ir.intervals import Intervals
from ppl.ir.operations import OPERATIONS, REDUCTIONS, Numbers
from ppl.ir.terms import Term, cast, index, is_nonnegative
from ppl.networks.structure import NO_CHILD, Potentials, Sheaf, joined

_SMALL, _LARGEST, _MOST_CELLS = 8, 1 << 22, 1 << 26
_MOST_STAGES = 5000
_ROW = index("row")


class Signal(NamedTuple):
    """A function of some variables, ascending: the circuit's table of this number, with an axis for each."""

    scope: tuple[int, ...]
    table: int


class Circuit:
    """The variables that it adds are numbered as in a `Sheaf`. No variable of `apart` is hidden behind a new one."""

    def __init__(self, graph: FactorGraph, apart: Sequence[int] = ()) -> None:
        self.graph, self.apart, self.cells = graph, set(apart), 0
        self.tables: list[Numbers] = []
        # The sizes of the added variables; and for each potential its scope, its table of logs and its child.
        self._added: list[int] = []
        self._potentials: list[tuple[tuple[int, ...], int, int]] = []
        self._numbers: dict[Hashable, int] = {}
        self._summaries: dict[int, tuple[int, int] | None] = {}
        self._named: dict[Signal, Signal] = {}
        self._derived: dict[Array, list[Signal]] = {}
        self.has_coins = False
        # Subterms that `signals` should take as these, at the same points.
        self.known: dict[Term, list[Signal]] = {}

    def _number(self, table: Numbers) -> int:
        key = table.dtype.char, table.shape, table.tobytes()
        if key not in self._numbers:
            self._numbers[key] = len(self.tables)
            self.tables.append(table)
            self._spend(table.size)
        return self._numbers[key]

    def _spend(self, cells: float) -> None:
        self.cells += int(cells)
        if self.cells > _MOST_CELLS:
            raise Intractable("its partial results have too many values")

    def _constants(self, values: Numbers) -> list[Signal]:
        distinct, which = np.unique(values, return_inverse=True)
        signals = [Signal((), self._number(np.asarray(value))) for value in distinct]
        return [signals[at] for at in which.tolist()]

    def _add_variable(self, scope: tuple[int, ...], logs: int, values: int) -> Signal:
        variable = -2 - len(self._added)
        self._added.append(self.tables[values].size)
        self._potentials.append(((*scope, variable), logs, variable))
        return Signal((variable,), values)

    def named(self, signal: Signal) -> Signal:
        """The same, as a function of one new variable if that has enough fewer cases."""
        if len(signal.scope) < 2 or not self.apart.isdisjoint(signal.scope):
            return signal
        if signal.table not in self._summaries:
            table = self.tables[signal.table]
            values, which = np.unique(table, return_inverse=True)
            self._summaries[signal.table] = None
            if values.size <= 0.75 * table.size and values.size * table.size <= _LARGEST:
                logs = np.where(which.reshape(*table.shape, 1) == np.arange(values.size), 0, -np.inf)
                self._summaries[signal.table] = self._number(logs), self._number(values)
        summary = self._summaries[signal.table]
        if summary and signal not in self._named:
            self._named[signal] = self._add_variable(signal.scope, *summary)
        return self._named.get(signal, signal)

    def coin(self, chance: Signal) -> Signal:
        """A new variable that is 1 with this chance, and otherwise 0; or `chance` itself, if that is no chance."""
        table = self.tables[chance.table]
        if not chance.scope or not np.all((table >= 0) & (table <= 1)) or np.all((table == 0) | (table == 1)):
            return chance
        self.has_coins = True
        with np.errstate(divide="ignore"):
            logs = np.stack([np.log1p(-table), np.log(table)], axis=-1)
        return self._add_variable(chance.scope, self._number(logs), self._number(np.array([0.0, 1.0])))

    def _sizes(self, signals: Sequence[Signal]) -> dict[int, int]:
        return {each: size for signal in signals for each, size in zip(signal.scope, self.tables[signal.table].shape)}

    def combine(self, name: Hashable, function: Callable[..., Numbers], *signals: Signal) -> Signal:
        """`name` stands for `function`, so that a result is worked out once for all variables that are alike."""
        operands, sizes = list(signals), self._sizes(signals)
        if math.prod(sizes.values()) > _SMALL:
            for at in sorted(range(len(operands)), key=lambda at: -self.tables[operands[at].table].size):
                if math.prod(sizes.values()) > max(_SMALL, self.tables[operands[at].table].size):
                    operands[at] = self.named(operands[at])
                    sizes = self._sizes(operands)
        scope = tuple(sorted(sizes))
        key = name, *((signal.table, *map(scope.index, signal.scope)) for signal in operands)
        if key not in self._numbers:
            if math.prod(sizes.values()) > _LARGEST:
                raise Intractable("its partial results have too many values")
            shapes = ([sizes[each] if each in signal.scope else 1 for each in scope] for signal in operands)
            with np.errstate(all="ignore"):
                table = function(*(self.tables[signal.table].reshape(shape) for signal, shape in zip(operands, shapes)))
            self._numbers[key] = self._number(np.asarray(table))
        return Signal(scope, self._numbers[key])

    def signals(self, term: Term, points: Points, known: dict[Term, list[Signal]] | None = None) -> list[Signal]:
        """Raises `Intractable` if it reads a matrix function of unknowns, or if the partial results are too many."""
        known = self.known if known is None else known
        if term not in known:
            known[term] = self._work_out(term, points, known)
        return known[term]

    def _is_open(self, term: Term) -> bool:
        hidden = self.graph.store.hidden
        return any(array.is_random and (array.is_derived or hidden(array).any()) for array in term.arrays)

    def _work_out(self, term: Term, points: Points, known: dict[Term, list[Signal]]) -> list[Signal]:
        store, kind = self.graph.store, TYPES[term.kind]
        if not self._is_open(term):
            return self._constants(points.full(term))
        if term.op == "load" and term.value.is_random:
            if self._is_open(term.args[0]):
                return [self._pick(term.value, address) for address in self.signals(term.args[0], points, known)]
            return self._elements(term.value, points.full(term.args[0]))
        if term.op in REDUCTIONS:
            return self.fold(term, points)
        counts = [self._count_up_to(term, at, points) for at in range(len(term.args))]
        columns = [count or self.signals(arg, points, known) for arg, count in zip(term.args, counts)]

        def function(*tables: Numbers) -> Numbers:
            if term.op == "load":
                return gather(store.values(term.value), tables[0]).astype(kind)
            return np.asarray((np.where if term.op == "if" else OPERATIONS[term.op])(*tables), kind)

        def at_point(*signals: Signal) -> Signal:
            if term.op == "if" and not signals[0].scope:
                return signals[1 if self.tables[signals[0].table] else 2]
            return self.combine((term.op, term.kind, term.value), function, *signals)

        return list(map(at_point, *columns))

    def _pick(self, array: Array, address: Signal) -> Signal:
        """The element at an unknown address, found by going through those that it may be."""
        addresses = np.unique(self.tables[address.table])
        found, *others = self._elements(array, addresses)
        for at, element in zip(addresses[1:].tolist(), others):

            def step(wanted: Numbers, this: Numbers, earlier: Numbers, at: int = at) -> Numbers:
                return np.where(wanted == at, this, earlier)

            found = self.combine(("pick", at), step, address, element, found)
        return found

    def _unrolled(self, array: Array) -> list[Signal]:
        """The elements of a `let` that refers to itself, each worked out from the earlier ones."""
        if array not in self._derived:
            store = self.graph.store
            group = components_of(array, store.program.parents_of)
            terms = {each: cast(each.source.term, each.kind) for each in group if isinstance(each.source, Defined)}
            if len(terms) < len(group) or len(order := stages(store, group)) > _MOST_STAGES:
                raise Intractable(f"`{array.name}` is worked out whole")
            points = {member: store.instances(member.axes) for member in group}
            for member in group:
                # Only a branch that is not taken reads an element before it is made.
                self._derived[member] = self._constants(np.zeros(len(points[member]), TYPES[member.kind]))
            for member, pieces in order:
                for at, signal in zip(pieces.tolist(), self.signals(terms[member], points[member].select(pieces), {})):
                    self._derived[member][at] = signal
        return self._derived[array]

    def _elements(self, array: Array, addresses: Numbers) -> list[Signal]:
        graph, kind = self.graph, TYPES[array.kind]
        count = graph.store.count(array.axes)
        if not count:
            return self._constants(np.zeros(addresses.size, kind))
        addresses = addresses.clip(0, count - 1)
        if array.is_derived:
            return list(map(self._unrolled(array).__getitem__, addresses.tolist()))
        low, high = graph.store.limits(array)
        is_unknown = gather(graph.unknown(array), addresses)
        if is_unknown.any() and not (array.kind != "real" and high - low < _LARGEST):
            raise Intractable(f"`{array.name}` has too many values")
        seen = self._constants(np.nan_to_num(gather(graph.store.values(array), addresses)).astype(kind))
        values = self._number(np.arange(low, high + 1).astype(kind)) if is_unknown.any() else 0
        elements = (graph.offsets[array] + addresses).tolist()
        return [Signal((at,), values) if is_so else own for at, is_so, own in zip(elements, is_unknown.tolist(), seen)]

    def _count_up_to(self, comparison: Term, at: int, points: Points) -> list[Signal] | None:
        """A sum that never falls need not be followed past what it is compared with. `any` and `all` are such."""
        if comparison.op not in ("lt", "le", "eq") or comparison.args[1 - at].is_random:
            return None
        total = comparison.args[at].args[0] if comparison.args[at].op == "real" else comparison.args[at]
        if total.op != "sum" or total.kind != "int" or not is_count(total.args[1]):
            return None
        return self.fold(
            total, points, np.floor(np.nan_to_num(points.full(comparison.args[1 - at]))).clip(-1, 2**53) + 1
        )

    def fold(
        self, term: Term, points: Points, caps: Numbers | None = None, each: Callable[[Signal], Signal] | None = None
    ) -> list[Signal]:
        """A reduction, of `each` of its terms if that is given. A point's partial results stop at its cap."""
        if self._is_open(term.args[0]):
            raise Intractable("the length of a sum is unknown")
        join, body = OPERATIONS[REDUCTIONS[term.op][0]], term.args[1]
        assert isinstance(join, np.ufunc)
        inner = points.with_index(_ROW, np.arange(len(points))).expand([Loop(term.value, term.args[0])])
        # Terms that the data settles, as where a matrix of links is sparse, are dealt with at once.
        low, high = Intervals(self.graph.store.bounds, inner)(body)
        is_settled = low == high
        starts: Numbers = np.full(len(points), empty_value(term), dtype=TYPES[term.kind])
        join.at(starts, inner.indices[_ROW][is_settled], low[is_settled].astype(starts.dtype))
        inner, totals = inner.select(~is_settled), self._constants(starts)
        limits = [None] * len(points) if caps is None else caps.astype(np.int64).tolist()
        rows, terms = inner.indices[_ROW].tolist(), self.signals(body, inner, {})
        if term.op == "sum" and term.kind == "int" and rows:
            by_row: list[list[Signal]] = [[] for _ in totals]
            for row, signal in zip(rows, terms):
                by_row[row].append(signal)
            longest = int(np.bincount(rows).argmax())
            if base := self._base_for(by_row[longest], limits[longest]):
                return [self._sum_in_digits(*row, base) for row in zip(totals, by_row, limits)]
        for row, signal in zip(rows, terms):

            def step(total: Numbers, more: Numbers, cap: int | None = limits[row]) -> Numbers:
                return np.asarray(join(total, more) if cap is None else np.minimum(total + more, cap))

            totals[row] = self.combine((term.op, limits[row]), step, totals[row], each(signal) if each else signal)
        return totals

    def _base_for(self, counts: list[Signal], cap: int | None) -> int | None:
        """The base for their running total, if its tables would otherwise be too large."""
        distinct = {table: np.unique(self.tables[table]).tolist() for table in {count.table for count in counts}}
        steps = {table: [int(value) - int(values[0]) for value in values] for table, values in distinct.items()}
        most = sum(steps[count.table][-1] for count in counts)
        most = most if cap is None else min(most, cap)
        if most < 2 or max(map(len, steps.values())) * most > _LARGEST:
            return None
        # A bit for each total that is possible so far.
        totals, within, cells = 1, (2 << most) - 1, 0
        for count in counts:
            before, own = totals, steps[count.table]
            totals = reduce(or_, (before << step for step in own if step <= most)) & within
            cells += (totals != before) * before.bit_count() * len(own) * totals.bit_count()
            if cells > _MOST_CELLS:
                return math.isqrt(most)
        return None

    def _sum_in_digits(self, start: Signal, counts: list[Signal], cap: int | None, base: int) -> Signal:
        """Adding to a total of `n` values takes `n^2` cells, but only `n^1.5` if it is kept as two digits."""
        least = sum(int(self.tables[count.table].min(initial=0)) for count in counts)
        most = sum(int(self.tables[count.table].max(initial=0)) for count in counts)
        most = most if cap is None else min(most, cap)
        # The digits' tables know nothing of each other, so the high one would otherwise outgrow any true total.
        ends = least // base, -(-most // base)
        high, low = self._constants(np.zeros(2, np.int64))
        for count in counts:
            low = self.named(low)
            carry = self.combine(("carry", base), lambda low, more: (low + more) // base, low, count)
            low = self.combine(("low", base), lambda low, more: (low + more) % base, low, count)
            high = self.combine(("high", ends), lambda high, more: np.clip(high + more, *ends), high, carry)

        def total(start: Numbers, high: Numbers, low: Numbers) -> Numbers:
            return np.asarray(start + np.clip(base * high + low, least, most))

        return self.combine(("digits", base, least, most), total, start, high, low)

    def sheaf(self, ends: Sequence[tuple[Signal, int, int]] = ()) -> tuple[Sheaf, Potentials]:
        """The tables of the added variables; and of `ends`, each a log potential, its child and its instance."""
        potentials = [*self._potentials, *((signal.scope, signal.table, child) for signal, child, _ in ends)]
        scopes, numbers, children = zip(*potentials) if potentials else ((), (), ())
        used, which = np.unique(np.array(numbers, dtype=np.int64), return_inverse=True)
        logs = joined([self.tables[number].ravel() for number in used], np.float64)
        if np.any(logs == np.inf):
            raise Intractable("it has an infinite density")
        cells = np.array([self.tables[number].size for number in used], dtype=np.int64)
        places = [NO_CHILD] * len(self._potentials) + [place for _, _, place in ends]
        lists = [*map(len, scopes)], [each for scope in scopes for each in scope], children, [0] * len(places), places
        sheaf = Sheaf.of(*lists, self._added)
        return sheaf, Potentials.of_logs(np.where(np.isnan(logs), -np.inf, logs), cells, which)


def is_count(term: Term) -> bool:
    return is_nonnegative(term.args[0] if term.op == "int" else term)
