"""Generated code for a log density and its gradient, by reverse mode over a series of assignments and then pieces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.backends.mcmc.flattening import Flat
from ppl.backends.mcmc.state import Layout, Room, fill
from ppl.data.derived import stages
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Piece
from ppl.ir.arrays import Array
from ppl.ir.derivatives import Sink, pull_back
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.order import components
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import ONE, TRUE, ZERO, Term, choose, index, load, substitute
from ppl.native.rooms import Weighted
from ppl.native.statements import OUT, VALUE, Put, Repeat, SolveMatrix, Statement, When, plane_of


class Assignment(NamedTuple):
    """Sets one array at each of `points`, and adds `log_jacobian` to the density."""

    points: Points
    puts: Sequence[Put | SolveMatrix]
    log_jacobian: Term = ZERO

    @property
    def array(self) -> Array:
        first = self.puts[0]
        return first.array if isinstance(first, Put) else first.places[1][0]

    @property
    def reads(self) -> list[Array]:
        found = (put.value.arrays if isinstance(put, Put) else [put.places[0][0]] for put in self.puts)
        return sorted(self.log_jacobian.arrays.union(*found), key=lambda array: array.serial)


def derivations(graph: FactorGraph, layout: Layout) -> list[Assignment]:
    return [
        Assignment(graph.store.instances(graph.program.recipe(array)[0]), [fill(array, {})])
        for array in layout.planes
        if array.is_derived
    ]


class Gradient:
    """`forward` makes the assignments, and `backward` then leaves the derivatives by `coordinates` in `by_coordinates`.

    `total` is the log density after both. For each sum in `weighted`, `between` has what the caller must run between
    the two, once its weights are there. Those count in the total only `with_weighted`.
    """

    def __init__(
        self,
        graph: FactorGraph,
        room: Room,
        coordinates: Array,
        assignments: Sequence[Assignment],
        pieces: list[Piece],
        weighted: Sequence[Weighted] = (),
        with_weighted: bool = False,
    ) -> None:
        self._graph, self._room, self._layout = graph, room, room.layout
        by_array = {each.array: each for each in assignments if len(each.points)}
        groups = components(by_array, lambda array: [other for other in by_array[array].reads if other in by_array])
        self._active, self._adjoints = {coordinates}, dict[tuple[Array, int], Array]()
        self._planes = {**self._layout.planes, **dict.fromkeys(self._layout.local, VALUE)}
        first = room.size
        self._total, self.by_coordinates = room.array("total", 1), self._adjoint(coordinates)
        self.forward: list[Statement] = []
        back: list[Statement] = []
        # Besides what has a derivative, whole numbers and truths that follow from it.
        moved = {coordinates}
        for group in groups:
            members = [by_array[array] for array in sorted(group, key=lambda array: array.serial)]
            if any(moved.intersection(member.reads) for member in members):
                moved.update(group)
                self._active.update(array for array in group if array.kind == "real")
                is_recursive = len(group) > 1 or group[0] in members[0].reads
                forth, undo = self._in_turn(members) if is_recursive else self._at_once(members[0])
                self.forward, back = self.forward + forth, undo + back
        self.backward = [statement for piece in pieces for statement in self._piece(piece)] + back
        self.between = [self._weighted(each, with_weighted) for each in weighted]
        cell = index("cell")
        clear = Put(OUT, self._layout.number(first) + cell, ZERO)
        self.forward.insert(0, Repeat(cell, self._layout.number(room.size - first), [clear], True))
        self.total = load(self._total)

    def _adjoint(self, array: Array, plane: int = VALUE) -> Array:
        if (array, plane) not in self._adjoints:
            count = self._room.counts[array] if array in self._room.counts else self._graph.store.count(array.axes)
            self._adjoints[array, plane] = self._room.array("adjoint", count)
        return self._adjoints[array, plane]

    def _pulled(self, seeds: Sequence[tuple[Term, Term]], turn: Term | None = None) -> list[Sink]:
        """With a `turn`, whatever does not depend on it is a leaf."""

        def is_leaf(term: Term) -> bool:
            return bool(plane_of(term, self._planes)) or (turn is not None and not term.indices)

        supplied = self._layout.supplied
        columns = {array for term, _ in seeds for array in term.arrays if array in supplied and array.kind == "real"}
        meets_infinity = any(np.isinf(supplied[array]).any() for array in columns)
        sinks = pull_back(seeds, lambda term: not self._active.isdisjoint(term.arrays), is_leaf, meets_infinity)
        # A table whose subscript alone moves has no adjoint.
        return [sink for sink in sinks if sink.leaf.op != "load" or sink.leaf.value in self._active]

    def _deposits(self, sinks: Sequence[Sink], is_wide: bool) -> list[Statement]:
        by_loops: dict[tuple[object, ...], list[Statement]] = {}
        found: list[Statement] = []
        for sink in sinks:
            plane = plane_of(sink.leaf, self._planes)
            leaf = sink.leaf.args[0] if plane else sink.leaf
            put = Put(self._adjoint(leaf.value, plane), leaf.args[0], sink.value if is_wide else sink.adjoint, True)
            body = found
            for depth, (over, size) in enumerate(sink.loops, 1):
                if sink.loops[:depth] not in by_loops:
                    body.append(Repeat(over, size, by_loops.setdefault(sink.loops[:depth], [])))
                body = by_loops[sink.loops[:depth]]
            body.append(put if is_wide or sink.guard is TRUE else When(sink.guard, [put]))
        return found

    def _looped(self, flat: Flat, seeds: list[tuple[Term, Term]], first: Sequence[Put] = ()) -> list[Statement]:
        """What is the same at every point gathers its adjoint in the loop, and passes it on once."""
        if flat.count == 1:
            return [*first, *self._deposits(self._pulled(seeds), False)]
        sinks, is_wide = self._pulled(seeds, flat.turn), flat.is_wide([term for term, _ in seeds])
        steady = [sink for sink in sinks if not sink.leaf.indices and not sink.loops]
        sums = self._room.array("sums", len(steady))
        gathering = [Put(sums, ZERO + at, sink.value, True) for at, sink in enumerate(steady)]
        varying = self._deposits([sink for sink in sinks if sink.leaf.indices or sink.loops], is_wide)
        # One that no point used may be undefined.
        later = [
            (sink.leaf if sink.guard is TRUE else choose(load(sums, at).equals(0), 0.0, sink.leaf), load(sums, at))
            for at, sink in enumerate(steady)
        ]
        return flat.loop([*first, *gathering, *varying], is_wide) + self._deposits(self._pulled(later), False)

    def _piece(self, piece: Piece) -> list[Statement]:
        flat = Flat(self._layout, piece.points)
        term = flat(piece.weight * piece.term)
        return self._looped(flat, [(term, ONE)], [Put(self._total, ZERO, term, True)])

    def _weighted(self, weighted: Weighted, is_counted: bool) -> list[Statement]:
        term, weight = choose(weighted.weight > 0, weighted.term, 0.0), weighted.weight
        deposits = self._deposits(self._pulled([(term, weight)]), weighted.is_wide)
        return weighted.looped(deposits and [*[Put(self._total, ZERO, weight * term, True)] * is_counted, *deposits])

    def _flattened(self, assignment: Assignment, flat: Flat, at: Term | None = None) -> Assignment:
        """`at` is the number of the one point that is wanted."""

        def own(term: Term) -> Term:
            return flat(term) if at is None else substitute(flat(term), {flat.turn: at})

        puts: list[Put | SolveMatrix] = [
            put._replace(address=own(put.address), value=own(put.value))
            if isinstance(put, Put)
            else put._replace(places=[(array, own(start)) for array, start in put.places], order=own(put.order))
            for put in assignment.puts
        ]
        return Assignment(assignment.points, puts, own(assignment.log_jacobian))

    def _seeds(self, assignment: Assignment) -> list[tuple[Term, Term]]:
        puts = (put for put in assignment.puts if isinstance(put, Put) and put.array in self._active)
        seeds = [(put.value, load(self._adjoint(put.array, put.plane), put.address)) for put in puts]
        return [*seeds, (assignment.log_jacobian, ONE)]

    def _jacobian(self, assignment: Assignment) -> list[Put]:
        return [Put(self._total, ZERO, assignment.log_jacobian, True)] * (assignment.log_jacobian is not ZERO)

    def _solved_back(self, solve: SolveMatrix) -> SolveMatrix:
        adjoints = [(self._adjoint(array), start) for array, start in reversed(solve.places)]
        return SolveMatrix(f"{solve.function}_back", [*solve.places, *adjoints], solve.order)

    def _at_once(self, assignment: Assignment) -> tuple[list[Statement], list[Statement]]:
        flat = Flat(self._layout, assignment.points)
        own = self._flattened(assignment, flat)
        if isinstance(solve := own.puts[0], SolveMatrix):
            return flat.loop([solve], False), flat.loop([self._solved_back(solve)], False)
        puts = [put for put in own.puts if isinstance(put, Put)]
        return flat.assign([*self._jacobian(own), *puts]), self._looped(flat, self._seeds(own))

    def _in_turn(self, members: Sequence[Assignment]) -> tuple[list[Statement], list[Statement]]:
        """Arrays that read themselves or each other, an element at a time and then in the opposite order."""
        layout, turn = self._layout, index("turn")
        whose, points = _order(self._graph, members)
        bodies: list[list[Statement]] = [[], []]
        for number, member in enumerate(members):
            flat = Flat(layout, member.points)
            for is_back, body in enumerate(bodies):
                step = -1 if is_back else 1
                own = self._flattened(member, flat, load(layout.supply(points[::step]), turn))
                made: list[Statement] = [*self._jacobian(own), *own.puts]
                if is_back and isinstance(solve := own.puts[0], SolveMatrix):
                    made = [self._solved_back(solve)]
                elif is_back:
                    made = self._deposits(self._pulled(self._seeds(own)), False)
                is_own = load(layout.supply(whose[::step]), turn).equals(number)
                body += [When(is_own, made)] if len(members) > 1 else made
        forth, back = ([Repeat(turn, layout.number(points.size), body)] for body in bodies)
        return [*forth], [*back]


def _order(graph: FactorGraph, members: Sequence[Assignment]) -> tuple[Numbers, Numbers]:
    """For each turn, the number of a member and of one of its points."""
    arrays = [member.array for member in members]
    if not graph.program.is_recursive(arrays):
        return np.zeros(len(members[0].points), dtype=np.int64), np.arange(len(members[0].points))
    whose, points = [], []
    for array, pieces in stages(graph.store, arrays):
        number = arrays.index(array)
        own = members[number].points.indices[INSTANCE]
        places = own.searchsorted(pieces).clip(max=own.size - 1)
        points.append(places[own[places] == pieces])
        whose.append(np.full(points[-1].size, number))
    return np.concatenate(whose), np.concatenate(points)
