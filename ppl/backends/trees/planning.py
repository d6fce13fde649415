"""Trees of buckets for what is asked of a network. Each follows from the question alone, never from earlier ones."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from ppl.backends.trees.kernels import planning
from ppl.backends.trees.kernels import records as r
from ppl.compiler.program import Variable
from ppl.data.reuse import recent
from ppl.errors import Intractable
from ppl.ir.arrays import Memo
from ppl.ir.operations import Numbers
from ppl.native.kernel import address_of
from ppl.networks.structure import UNKNOWN, Structure, joined, starts_of

MOST_BYTES = 4 << 30
_TREES_KEPT = 16
# How long a search may take beside the tree's own time: for a first order, and for a better one than that.
_EFFORT, _EFFORT_AGAIN = 0.4, 0.1
_NANOSECONDS_PER_CELL, _NANOSECONDS_PER_BUCKET = 2.0, 400.0
_NO_ORDER = np.zeros(0, dtype=np.int64)


class Asked:
    """Joint distributions, one for each row of each of `scopes`.

    `seeds` masks more variables that the answer must cover; if it `maximises`, those whose best values are wanted.
    If they `are_tables`, the scopes are the structure's own, and the result for a table that is pruned is 0.
    """

    def __init__(
        self,
        structure: Structure,
        scopes: Sequence[Numbers] = (),
        seeds: Numbers | None = None,
        maximises: bool = False,
        are_tables: bool = False,
    ) -> None:
        self.members = joined([scope.ravel() for scope in scopes])
        self.starts = starts_of(joined([np.full(len(scope), scope.shape[1]) for scope in scopes]))
        with np.errstate(over="ignore"):
            cells = joined([structure.sizes[scope].prod(axis=1, dtype=float) for scope in scopes], np.float64)
        self.cells = float(cells.sum())
        self.offsets = starts_of(np.minimum(cells, MOST_BYTES).astype(np.int64))
        self.seeds, self.maximises = None if seeds is None else seeds.astype(np.int64), maximises
        places = [*map(address_of, (self.starts, self.members, self.offsets))]
        # If the first rows are the elements of whole nodes, in order: those nodes.
        self.nodes: Sequence[Variable] = ()
        self.memo: Memo = {}
        places.append(0 if self.seeds is None else address_of(self.seeds))
        self.record, self.are_tables = np.array([cells.size, *places, maximises, are_tables]), are_tables
        self.address = address_of(self.record)

    @cached_property
    def key(self) -> tuple[object, ...]:
        seeds = None if self.seeds is None else np.packbits(self.seeds).tobytes()
        return self.members.tobytes(), self.starts.tobytes(), seeds, self.maximises, self.are_tables


def every_marginal(structure: Structure) -> Asked:
    if "every marginal" not in structure.memo:
        structure.memo["every marginal"] = Asked(structure, [np.arange(structure.sizes.size)[:, None]])
    asked: Asked = structure.memo["every marginal"]
    return asked


def every_table(structure: Structure) -> Asked:
    widths = np.diff(structure.starts)
    cuts = np.flatnonzero(np.diff(widths, prepend=-1, append=-1)).tolist()
    runs = [
        structure.members[structure.starts[first] : structure.starts[stop]].reshape(stop - first, widths[first])
        for first, stop in pairwise(cuts)
    ]
    return Asked(structure, runs, are_tables=True)


def record_of(structure: Structure) -> int:
    if "record" not in structure.memo:
        arrays = structure.sizes, structure.starts, structure.members, structure.child, structure.own_table
        record = np.array([structure.sizes.size, structure.tables, *map(address_of, arrays)])
        structure.memo.setdefault("record", (record, arrays, address_of(record)))
    address: int = structure.memo["record"][2]
    return address


class Tree:
    """The kernels' `buffer`, and what it points to."""

    def __init__(self, structure: Structure, asked: Asked, clique_room: int) -> None:
        self.structure, self.asked = structure, asked
        size = r.HEADER + (r.NEXT_TABLE - r.RANK) * (structure.sizes.size + 1) + structure.tables + asked.starts.size
        self.buffer = np.empty(size + clique_room, dtype=np.int64)
        self.buffer[: r.CAPACITY + 1] = record_of(structure), asked.address, self.buffer.size
        self.address = address_of(self.buffer)

    @cached_property
    def header(self) -> list[int]:
        found: list[int] = self.buffer[: r.HEADER].tolist()
        return found

    def part(self, field: int, length: int | None = None) -> Numbers:
        """By default, an entry for each bucket."""
        return self.buffer[self.header[field] :][: self.header[r.BUCKETS] if length is None else length]

    @property
    def order(self) -> Numbers:
        return self.part(r.VARIABLE)

    @property
    def covered(self) -> Numbers:
        """A mask of the variables that were not pruned."""
        return np.asarray(self.part(r.RANK, self.structure.sizes.size) != r.PRUNED)

    @property
    def cells(self) -> Numbers:
        """Of each bucket's clique."""
        return np.diff(self.part(r.MESSAGE_STARTS, self.header[r.BUCKETS] + 1)) * self.part(r.SIZE)

    @cached_property
    def bytes(self) -> float:
        return 8 * (self.header[r.MESSAGE_CELLS] + self.header[r.SPARE_CELLS] + self.asked.cells)

    @cached_property
    def cost(self) -> float:
        return _NANOSECONDS_PER_CELL * self.header[r.TOTAL_CELLS] + _NANOSECONDS_PER_BUCKET * self.header[r.BUCKETS]


def search(
    structure: Structure, evidence: Numbers, asked: Asked, effort: float, known: Numbers = _NO_ORDER
) -> Tree | None:
    """None if every order that was tried is beyond hope."""
    variables, ties = structure.sizes.size + 1, structure.members.size + asked.members.size
    clique_room, slots = 8 * variables + ties, 64 * (variables + ties)
    while True:
        tree, room = Tree(structure, asked, clique_room), np.empty(planning.FIXED + planning.ARRAYS * variables + slots)
        outcome = planning.plan(tree.address, evidence, known, known.size, effort, address_of(room), room.size)
        if outcome in (planning.BUILT, planning.HOPELESS):
            return tree if outcome == planning.BUILT else None
        if outcome == planning.NEEDS_TREE_ROOM:
            clique_room *= 8
        else:
            slots *= 4


def tree_for(
    structure: Structure,
    evidence: Numbers,
    asked: Asked,
    is_wide: bool = False,
    most_bytes: float = MOST_BYTES,
    table_bytes: float = 0,
) -> Tree:
    """Raises `Intractable` if it would not fit in memory, beside the tables.

    A question that `is_wide` needs most of the network, so it starts from the order that serves any evidence.
    """
    tree = _remembered(structure, evidence, asked, is_wide)
    if tree is None:
        raise Intractable(f"its tables would have over {planning.MOST_CELLS:.0e} cells, in every order that was tried")
    if tree.bytes + table_bytes > most_bytes:
        largest = max(tree.header[r.LARGEST], tree.asked.cells)
        needs = f"it needs {(tree.bytes + table_bytes) / 2**30:,.3g} GB for tables of up to {largest:.3g} cells"
        raise Intractable(f"{needs}; `max_memory` is {most_bytes / 2**30:.3g} GB")
    return tree


def _remembered(structure: Structure, evidence: Numbers, asked: Asked, is_wide: bool) -> Tree | None:
    def make() -> tuple[Tree | None]:
        whole = whole_tree(structure) if is_wide else None
        if whole is None:
            is_whole = is_wide and asked is every_marginal(structure) and is_unknown.all()
            return (None if is_whole else search(structure, evidence, asked, _EFFORT),)
        if asked is whole.asked and is_unknown.all():
            return (whole,)
        return (search(structure, evidence, asked, _EFFORT_AGAIN, whole.order),)

    is_unknown = evidence == UNKNOWN
    key = asked.key, is_wide, is_unknown.tobytes()
    return recent(structure.memo.setdefault("trees", {}), key, make, _TREES_KEPT)[0]


def whole_tree(structure: Structure) -> Tree | None:
    if "whole" not in structure.memo:
        unknown = np.full(structure.sizes.size, UNKNOWN)
        structure.memo["whole"] = search(structure, unknown, every_marginal(structure), _EFFORT)
    tree: Tree | None = structure.memo["whole"]
    return tree
