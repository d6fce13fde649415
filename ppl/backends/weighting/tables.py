"""Forward draws of a network of tables, and the weights that its evidence gives them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ppl.backends.weighting import kernels
from ppl.data.derived import Batch
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.ir.order import depths
from ppl.networks.grounding import network_of, open_network
from ppl.networks.structure import NO_CHILD, UNKNOWN, Potentials, Structure

_VALUES_AT_ONCE, _FEWEST_CASES_AT_ONCE, _MOST_CASES_AT_ONCE = 1 << 19, 16, 2048


class _Tables:
    """What drawing needs of the tables, whatever the evidence."""

    def __init__(self, structure: Structure, potentials: Potentials) -> None:
        self.structure, sizes = structure, structure.sizes
        tables, strides, cells = structure.table_of_member, structure.strides, structure.cells
        child = structure.child[tables]
        is_own = child == structure.members
        is_parent = (child != NO_CHILD) & ~is_own
        self.order = depths(sizes.size, child[is_parent], structure.members[is_parent]).argsort(kind="stable")
        self.records = np.zeros((sizes.size, kernels.FIELDS), dtype=np.int64)
        self.records[:, kernels.SIZE], self.records[:, kernels.TABLE] = sizes, structure.own_table
        self.records[child[is_own], kernels.STRIDE] = strides[is_own]
        shapes = [cells[tables[is_own]], sizes[child[is_own]], strides[is_own], potentials.offsets[tables[is_own]]]
        self.sums, self.records[child[is_own], kernels.SUMS] = _running_sums(potentials.weights, np.array(shapes).T)

    def with_ancestors(self, variables: Numbers, evidence: Numbers) -> Numbers:
        """Those that must be drawn to know `variables`, in order."""
        is_needed, structure = np.zeros(evidence.size, dtype=bool), self.structure
        is_needed[variables] = True
        starts, members, needed = structure.starts.tolist(), structure.members.tolist(), is_needed.tolist()
        own = np.where(evidence == UNKNOWN, structure.own_table, -1).tolist()
        for variable in reversed(self.order.tolist()):
            if needed[variable] and own[variable] >= 0:
                for member in members[starts[own[variable]] : starts[own[variable] + 1]]:
                    needed[member] = True
        return np.asarray(self.order[np.array(needed, dtype=bool)[self.order]])


def _running_sums(weights: Numbers, tables: Numbers) -> tuple[Numbers, Numbers]:
    """Each table summed along its child's axis, up to exactly 1, and where it then starts.

    A row of `tables` has the cells, the child's size and stride, and the offset among `weights`.
    """
    distinct, which = np.unique(tables, axis=0, return_inverse=True)
    firsts, parts = distinct[:, 0].cumsum() - distinct[:, 0], [np.zeros(0)]
    for alike in np.split(distinct, np.flatnonzero(np.diff(distinct[:, :3], axis=0).any(axis=1)) + 1):
        for cells, size, stride, _ in alike[:1]:
            sums = weights[alike[:, 3:] + np.arange(cells)].reshape(-1, size, stride).cumsum(axis=1)
            parts.append(np.divide(sums, sums[:, -1:], out=np.ones_like(sums), where=sums[:, -1:] > 0).ravel())
    return np.concatenate(parts), firsts[which.ravel()]


class TableCases:
    """An endless supply of cases. Each follows from its number, so it can be drawn again in place of being kept."""

    # The log of a weight that no case exceeds, since each table's greatest is 1.
    bound = 0.0
    cases_at_once = 1 << 18

    def __init__(self, graph: FactorGraph, rng: np.random.Generator) -> None:
        network = network_of(graph)
        self.graph, self.structure, self.evidence = graph, network.structure, network.evidence
        self._potentials, self._done, self.width = network.potentials(), 0, self.evidence.size
        self._keys = rng.integers(1 << 64, size=self.evidence.size, dtype=np.uint64)

    @staticmethod
    def suit(graph: FactorGraph) -> bool:
        """Whether the model's text settles its tables, and they are small."""
        return open_network(graph) is not None

    @cached_property
    def _tables(self) -> _Tables:
        found: _Tables | None = self._potentials.memo.get("forward")
        if found is None or found.structure is not self.structure:
            found = self._potentials.memo["forward"] = _Tables(self.structure, self._potentials)
        return found

    @cached_property
    def _weighing(self) -> Numbers:
        """A mask of the tables that nothing is drawn from."""
        return np.asarray(np.append(self.evidence, 0)[self.structure.child] != UNKNOWN)

    @cached_property
    def _weighed(self) -> Numbers:
        members = self.structure.members[self._weighing[self.structure.table_of_member]]
        return self._tables.with_ancestors(members, self.evidence)

    @property
    def are_alike(self) -> bool:
        """Whether each unknown has a distribution of its own, and no weight depends on one."""
        structure = self.structure
        is_free = (self.evidence == UNKNOWN) & (structure.sizes > 1)
        is_read = is_free[structure.members] & self._weighing[structure.table_of_member]
        return not is_read.any() and not (is_free & (structure.own_table < 0)).any()

    @property
    def are_weighed(self) -> bool:
        return bool(self._weighing.any())

    @property
    def log_scale(self) -> float:
        """The log of what the mean weight must be multiplied by, to give the evidence."""
        is_uniform = (self.evidence == UNKNOWN) & (self.structure.own_table < 0)
        return float(self._potentials.shifts[self._weighing].sum() + np.log(self.structure.sizes[is_uniform]).sum())

    @property
    def cost(self) -> float:
        """Rough nanoseconds to weigh a case."""
        return float(20 + 3 * self._weighed.size + 2 * np.count_nonzero(self._weighing))

    @cached_property
    def _kind(self) -> np.dtype:
        return np.min_scalar_type(-int(self.structure.sizes.max(initial=1)))

    @property
    def case_bytes(self) -> int:
        return self.width * self._kind.itemsize

    def positions(self, cases: Numbers, order: Numbers | None = None) -> Iterator[tuple[slice, Numbers]]:
        """A run of `cases` at a time, with shape (variables, run). The next run overwrites it."""
        tables, structure, variables = self._tables, self.structure, self.evidence.size
        order = tables.order if order is None else order
        step = min(max(_VALUES_AT_ONCE // max(1, order.size), _FEWEST_CASES_AT_ONCE), _MOST_CASES_AT_ONCE, cases.size)
        room, cells, levels = np.empty(variables * step, np.int64), np.empty(step, np.int64), np.empty(step)
        for first in range(0, cases.size, max(1, step)):
            run = cases[first : first + step]
            values = room[: variables * run.size].reshape(variables, run.size)
            kernels.draw(
                order,
                order.size,
                tables.records,
                structure.starts,
                structure.members,
                structure.strides,
                tables.sums,
                self.evidence,
                self._keys,
                run,
                run.size,
                cells,
                levels,
                values,
            )
            yield slice(first, first + run.size), values

    def weigh(self, count: int) -> tuple[Numbers, Numbers]:
        """The log weights of the next cases, and their numbers."""
        cases, logs, structure = np.arange(self._done, self._done + count), np.zeros(count), self.structure
        tables, cells = np.flatnonzero(self._weighing), np.empty(_MOST_CASES_AT_ONCE, np.int64)
        self._done += count
        for run, values in self.positions(cases, self._weighed):
            kernels.weigh(
                tables,
                tables.size,
                self._potentials.offsets,
                structure.starts,
                structure.members,
                structure.strides,
                self._potentials.logs,
                values,
                values.shape[1],
                cells,
                logs[run],
            )
        return logs, cases

    def batch(self, cases: Numbers) -> Batch:
        store, offsets = self.graph.store, self.graph.offsets
        positions, values = np.empty((self.evidence.size, cases.size), self._kind), {}
        for run, drawn in self.positions(cases):
            positions[:, run] = drawn
        for node in store.program.nodes:
            array = node.stored
            own = positions[offsets[array] : offsets[array] + (store.count(node.axes) if node.axes else 1)]
            least = 0 if node.domain else int(store.limits(array)[0])
            values[array] = own + np.int64(least) if least else own
        return Batch(store, cases.size, values)
