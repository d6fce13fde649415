"""Where a chain keeps its unknowns, and the code that keeps derived arrays up to date."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.data.derived import stages
from ppl.data.store import Store
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, Defined, MatrixFunction, loops_of
from ppl.ir.evaluate import gather
from ppl.ir.operations import REDUCTIONS, Numbers
from ppl.ir.order import components
from ppl.ir.terms import ZERO, Kind, Term, arrays_in, const, index, load, substitute, subterms
from ppl.native.rooms import Arena, nested
from ppl.native.statements import LOG, LOG1M, VALUE, Put, Repeat, SolveMatrix, Statement, When

_ASSUMED_ROW = 16


def work_of(term: Term, store: Store) -> float:
    """Roughly how many times longer `term` takes than a plain density, for the loops inside it."""
    loops = (part for part in subterms(term, lambda part: part.op not in REDUCTIONS) if part.op in REDUCTIONS)
    sizes = ((loop, _ASSUMED_ROW if loop.args[0].indices else store.origin()(loop.args[0]).item()) for loop in loops)
    return 1 + sum(size * work_of(loop.args[1], store) / 4 for loop, size in sizes)


class _Update(NamedTuple):
    """How to work out a group of derived arrays again when one of `sources` changes."""

    sources: set[Array]
    body: list[Statement]
    work: float


class Places:
    """Where each array starts in a plane of the state, and the last plane that it uses.

    `supplied` has the values of the arrays that planning makes up, such as lists of neighbours.
    """

    offsets: dict[Array, int]
    plane: int

    def __init__(self) -> None:
        self.planes: dict[Array, int] = {}
        self.supplied: dict[Array, Numbers] = {}
        # What must be added to the state of a node to give its values, unless that is 0.
        self.lows: dict[Array, float] = {}
        # Where each array that only one step uses starts in that step's own memory.
        self.local: dict[Array, int] = {}
        # Whatever is known to generated code only by its address.
        self.kept: list[object] = []


class Positions(Places):
    """The state holds every element under its own number, as a position among its values."""

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__()
        self.offsets, last = graph.offsets, graph.program.nodes[-1]
        self.plane = self.offsets[last.stored] + graph.store.count(last.axes)
        self.lows = {node.stored: low for node in graph.latents if (low := graph.store.limits(node.stored)[0])}


class Layout(Places):
    """The state holds each node that has an unknown element and each derived array that a factor needs."""

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__()
        program = graph.program
        groups = program.groups(
            array for factor in graph.factors for array in arrays_in(factor.term) if array.is_derived
        )
        derived = [array for group in groups for array in group if array.is_derived]
        self.planes = {
            node.stored: {"positive": LOG, "simplex": LOG, "unit": LOG1M}.get(node.support, VALUE)
            for node in graph.latents
        }
        self.planes |= dict.fromkeys(derived, VALUE)
        starts = np.cumsum([0, *(graph.store.count(array.axes) for array in self.planes)]).tolist()
        self.offsets = dict(zip(self.planes, starts))
        self.plane = starts[-1] + 1
        self._updates: list[_Update] = []
        for group in components(
            derived, lambda array: [other for other in program.parents_of(array) if other.is_derived]
        ):
            group.sort(key=lambda array: array.serial)
            work = sum(
                graph.store.count(array.axes) * work_of(program.recipe(array)[1], graph.store) for array in group
            )
            self._updates.append(_Update(set(graph.sources(group[0].element)), self._update(graph, group), work))

    def supply(self, values: Numbers, kind: Kind = "int") -> Array:
        array = Array("list", kind)
        self.supplied[array] = np.ascontiguousarray(values, dtype=np.float64 if kind == "real" else np.int64)
        return array

    def number(self, value: int) -> Term:
        """An integer that generated code reads rather than holds, so that the code serves any size."""
        return load(self.supply(np.array([value])))

    def refresh(self, changed: set[Array]) -> list[Statement]:
        """Statements that work out again what is derived from the `changed` nodes."""
        updates = (update for update in self._updates if update.sources & changed)
        return [statement for update in updates for statement in update.body]

    def refresh_work(self, changed: set[Array]) -> float:
        return sum(update.work for update in self._updates if update.sources & changed)

    def _update(self, graph: FactorGraph, group: list[Array]) -> list[Statement]:
        program, store = graph.program, graph.store
        if not program.is_recursive(group):
            return nested(loops_of(program.recipe(group[0])[0]), [fill(group[0], {})])
        runs, turn = stages(store, group), index("turn")
        members = np.concatenate([np.zeros(0), *(np.full(pieces.size, group.index(array)) for array, pieces in runs)])
        pieces = np.concatenate([np.zeros(0, dtype=np.int64), *(pieces for _, pieces in runs)])
        whose, body = load(self.supply(members), turn), []
        for number, array in enumerate(group):
            axes = program.recipe(array)[0]
            indices = store.instances(axes).indices
            positions = {axis.over: load(self.supply(gather(indices[axis.over], pieces)), turn) for axis in axes}
            body.append(When(whose.equals(number) if len(group) > 1 else const(True), [fill(array, positions)]))
        return [Repeat(turn, self.number(pieces.size), body)]


class Room(Arena):
    """A step's own memory, after so many cells at its `start`."""

    def __init__(self, layout: Layout, start: int) -> None:
        super().__init__(layout.local, start)
        self.layout = layout


def fill(array: Array, positions: dict[Term, Term]) -> Put | SolveMatrix:
    """Computes one element, or one matrix, of a derived array."""
    if isinstance(array.source, Defined):
        return Put(array, substitute(array.address, positions), substitute(array.source.term, positions))
    assert isinstance(array.source, MatrixFunction)
    start = substitute(array.address, {**positions, **{axis.over: ZERO for axis in array.axes[-2:]}})
    return SolveMatrix(array.source.function, [(array.source.operand, start), (array, start)], array.axes[-1].size)
