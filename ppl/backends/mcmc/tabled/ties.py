"""A network's tables as they bear on its unknowns, once the evidence is taken into account."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ppl.backends.mcmc.tabled.kernels import graphs
from ppl.errors import listing
from ppl.factors.graph import FactorGraph
from ppl.ir.evaluate import ranges
from ppl.ir.operations import Numbers
from ppl.networks.grounding import Network
from ppl.networks.structure import starts_of

_MOST_CELLS_SEARCHED = 1024


def runs(starts: Numbers, chosen: Numbers) -> tuple[Numbers, Numbers]:
    """The places in the `chosen` runs, end to end, and how long each run is."""
    firsts = starts[chosen]
    widths = starts[chosen + 1] - firsts
    return ranges(firsts, widths), widths


class Ties:
    """Table `t` is left with the unknowns `members[starts[t] : starts[t + 1]]`, and starts at `offsets[t]`.

    `barren` are the unknowns that no evidence depends on, parents first. The others are `swept`.
    """

    def __init__(self, graph: FactorGraph, network: Network) -> None:
        self.graph, self.network, self.potentials = graph, network, network.potentials()
        structure, self.sizes = network.structure, network.structure.sizes
        is_unknown = np.zeros(self.sizes.size, dtype=bool)
        is_unknown[graph.unknown_elements()] = True
        is_unknown &= self.sizes > 1
        self.known = np.maximum(network.evidence, 0)
        self.starts, self.members, self.table_of = structure.starts, structure.members, structure.table_of_member
        self.strides, self._cells, self.offsets = structure.strides, structure.cells, self.potentials.offsets
        if not (is_left := is_unknown[self.members]).all():
            self.offsets = self.cells_at(self.known)
            self.members, self.strides, self.table_of = (
                part[is_left] for part in (self.members, self.strides, self.table_of)
            )
            self.starts = starts_of(np.bincount(self.table_of, minlength=structure.tables))
        self.widths = np.diff(self.starts)
        self.barren = self._peel()
        is_unknown[self.barren] = False
        self.swept = np.flatnonzero(is_unknown)
        # The tables that bear on what is swept.
        self.is_active = np.ones(structure.tables, dtype=bool)
        self.is_active[structure.own_table[self.barren]] = False
        self.is_tie = self.is_active & (self.widths > 1)

    def _peel(self) -> Numbers:
        own_table, uses = self.network.structure.own_table, np.bincount(self.members, minlength=self.sizes.size)
        leaves, order = np.flatnonzero((uses == 1) & (own_table >= 0)), np.empty_like(self.sizes)
        order[: leaves.size] = leaves
        count = graphs.peel(self.starts, self.members, own_table, uses, order, leaves.size) if leaves.size else 0
        return order[: int(count)][::-1].copy()

    @cached_property
    def has_zero(self) -> Numbers:
        before, firsts = starts_of(self.potentials.logs == -np.inf), self.potentials.offsets
        return np.asarray(before[firsts + self._cells] > before[firsts])

    def cells_at(self, positions: Numbers) -> Numbers:
        """Where each table has its weight for these positions of the variables."""
        steps = positions[self.members].astype(np.int64) * self.strides
        return np.asarray(self.offsets + np.diff(starts_of(steps)[self.starts]))

    def broken(self, positions: Numbers) -> Numbers:
        """The tables that are zero there."""
        return np.flatnonzero((self.potentials.logs[self.cells_at(positions)] == -np.inf) & self.is_active)

    def with_safe_value(self, variables: Numbers) -> Numbers:
        """A mask of those that have a value that they can move to from any possible state, if that is cheap to see."""
        tables, value_starts = self.tables_over(variables), starts_of(self.sizes)
        is_large, is_risky = self._cells > _MOST_CELLS_SEARCHED, np.zeros(value_starts[-1], dtype=np.int64)
        tables = tables[self.has_zero[tables] & ~is_large[tables]]
        arrays = self.starts, self.members, self.strides, self.offsets, self.potentials.logs
        graphs.mark_risky(*arrays, tables, tables.size, value_starts, is_risky)
        has_one = np.minimum.reduceat(is_risky, value_starts[:-1]) == 0
        return np.asarray((has_one & ~self.touched(is_large & self.has_zero & self.is_active))[variables])

    def groups(self, is_tie: Numbers) -> Numbers:
        """For each variable, the least one that these tables join it to."""
        leaders, tables = np.arange(self.sizes.size), np.flatnonzero(is_tie)
        graphs.connect(self.starts, self.members, tables, tables.size, leaders, leaders.size)
        return leaders

    def touched(self, is_table: Numbers) -> Numbers:
        """A mask of the unknowns that these tables are over."""
        mask = np.zeros(self.sizes.size, dtype=bool)
        mask[self.members[is_table[self.table_of]]] = True
        return mask

    @cached_property
    def _by_variable(self) -> tuple[Numbers, Numbers]:
        places = np.flatnonzero(self.is_active[self.table_of])
        members = self.members[places]
        return starts_of(np.bincount(members, minlength=self.sizes.size)), places[members.argsort(kind="stable")]

    def places_of(self, variables: Numbers) -> tuple[Numbers, Numbers]:
        """Where each is among the `members` of active tables, end to end, and in how many."""
        starts, places = self._by_variable
        if variables.size == self.swept.size and np.array_equal(variables, self.swept):
            return places, np.diff(starts)[variables]
        found, counts = runs(starts, variables)
        return places[found], counts

    def tables_over(self, variables: Numbers) -> Numbers:
        tables = np.sort(self.table_of[self.places_of(variables)[0]])
        return tables[np.diff(tables, prepend=-1) > 0]

    def names(self, variables: Numbers) -> str:
        numbers = np.flatnonzero(np.bincount(self.graph.node_numbers(variables)))
        return listing(self.graph.program.nodes[number] for number in numbers)
