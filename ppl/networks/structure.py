"""Which variables each table is over, and the tables' numbers, as the flat arrays that kernels read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.ir.arrays import Memo
from ppl.ir.evaluate import row_numbers
from ppl.ir.operations import Numbers

UNKNOWN = NO_CHILD = -1


def starts_of(widths: Numbers) -> Numbers:
    return np.concatenate([np.zeros(1, dtype=np.int64), np.cumsum(widths, dtype=np.int64)])


def joined(arrays: Sequence[Numbers], kind: type = np.int64) -> Numbers:
    return np.concatenate([np.zeros(0, dtype=kind), *arrays], dtype=kind)


@dataclass(frozen=True, eq=False)
class Structure:
    """Table `t` is over the distinct variables `members[starts[t] : starts[t + 1]]`, of which the last varies fastest.

    Variable `v` has `sizes[v]` values, which are positions from 0. The first variables are the factor graph's
    elements, under their own numbers; any after those were added to split up a large table.
    """

    sizes: Numbers
    starts: Numbers
    members: Numbers
    # For a conditional distribution, the member that it sums to 1 over; else NO_CHILD. These make no cycle.
    child: Numbers
    # Whether some added variables are random given the elements, and so must be summed out rather than maximised.
    has_coins: bool = False
    memo: Memo = field(default_factory=dict)

    @property
    def tables(self) -> int:
        return self.child.size

    @cached_property
    def table_of_member(self) -> Numbers:
        return row_numbers(self.starts)

    @cached_property
    def own_table(self) -> Numbers:
        """For each variable, the table that it is the child of, or -1."""
        own, conditional = np.full(self.sizes.size, -1), np.flatnonzero(self.child != NO_CHILD)
        own[self.child[conditional]] = conditional
        return own

    @cached_property
    def strides(self) -> Numbers:
        """For each of `members`, how far apart its values lie in its table."""
        strides, widths = np.ones(self.members.size, dtype=np.int64), np.diff(self.starts)
        for back in range(2, int(widths.max(initial=0)) + 1):
            at = self.starts[1:][widths >= back] - back
            strides[at] = strides[at + 1] * self.sizes[self.members[at + 1]]
        return strides

    @cached_property
    def cells(self) -> Numbers:
        """Of each table."""
        return self.cell_at(self.sizes - 1) + 1

    def cell_at(self, positions: Numbers) -> Numbers:
        """The place in each table of the cell where the variables have these positions."""
        return np.diff(starts_of(self.strides * positions[self.members])[self.starts])

    def reads(self, mask: Numbers) -> Numbers:
        """Which tables are over some variable that is masked."""
        return np.asarray(np.diff(starts_of(mask[self.members])[self.starts]) > 0)

    def scope(self, table: int) -> Numbers:
        return self.members[self.starts[table] : self.starts[table + 1]]

    def select(self, kept: Numbers) -> Structure:
        """With only the tables that `kept` masks."""
        starts = starts_of(np.diff(self.starts)[kept])
        return Structure(self.sizes, starts, self.members[kept[self.table_of_member]], self.child[kept], self.has_coins)


@dataclass(frozen=True, eq=False)
class Potentials:
    """Table `t` is `exp(shifts[t])` times the `weights` from `offsets[t]` on. Equal tables may share their weights.

    A table's greatest weight is 1, unless all are 0. A weight may have underflowed, but its entry in `logs` has not.
    """

    offsets: Numbers
    shifts: Numbers
    # The log of each table's least weight that is not truly 0.
    floors: Numbers
    weights: Numbers
    find_logs: Callable[[], Numbers]
    memo: Memo = field(default_factory=dict)

    @cached_property
    def logs(self) -> Numbers:
        return self.find_logs()

    @staticmethod
    def of_logs(logs: Numbers, cells: Numbers, which: Numbers) -> Potentials:
        """`logs` has tables of so many `cells`, end to end, and table `t` is number `which[t]` among them."""
        offsets = starts_of(cells)[:-1]
        shifts = np.nan_to_num(np.maximum.reduceat(logs, offsets), neginf=0)
        logs = logs - shifts.repeat(cells)
        floors = np.minimum.reduceat(np.where(logs > -np.inf, logs, 0), offsets)
        return Potentials(offsets[which], shifts[which], floors[which], np.exp(logs), lambda: logs)

    @staticmethod
    def of_values(values: Numbers, cells: Numbers) -> Potentials:
        offsets = starts_of(cells)[:-1]
        tops = np.maximum.reduceat(values, offsets)
        shifts = np.log(tops, out=np.zeros(tops.size), where=tops > 0)
        least = np.minimum.reduceat(np.where(values > 0, values, np.inf), offsets)

        def find_logs() -> Numbers:
            return np.asarray(
                np.log(values, out=np.full(values.size, -np.inf), where=values > 0) - shifts.repeat(cells)
            )

        weights = values / np.where(tops > 0, tops, 1).repeat(cells)
        return Potentials(offsets, shifts, np.minimum(np.log(least) - shifts, 0), weights, find_logs)

    @staticmethod
    def join(parts: Sequence[Potentials]) -> Potentials:
        if len(parts) == 1:
            return parts[0]
        firsts = starts_of(np.array([part.weights.size for part in parts]))
        return Potentials(
            joined([part.offsets + first for part, first in zip(parts, firsts)]),
            joined([part.shifts for part in parts], np.float64),
            joined([part.floors for part in parts], np.float64),
            joined([part.weights for part in parts], np.float64),
            lambda: joined([part.logs for part in parts], np.float64),
        )

    def select(self, kept: Numbers) -> Potentials:
        return Potentials(self.offsets[kept], self.shifts[kept], self.floors[kept], self.weights, lambda: self.logs)


class Sheaf(NamedTuple):
    """Some tables, before they join a network. `added` are the sizes of the variables that they bring.

    Those are numbered -2, -3 and so on among `members` and `child`. Each table came from instance `places[t]` of factor
    number `factors[t]`; the place is -1 if it only defines an added variable.
    """

    widths: Numbers
    members: Numbers
    child: Numbers
    factors: Numbers
    places: Numbers
    added: Numbers = np.zeros(0, dtype=np.int64)
    has_coins: bool = False

    @staticmethod
    def of(*lists: Sequence[int]) -> Sheaf:
        arrays: list[Any] = [np.array(numbers, dtype=np.int64) for numbers in lists]
        return Sheaf(*arrays)
