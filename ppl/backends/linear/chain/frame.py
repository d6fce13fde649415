"""Which axis of a model is time, which are its series, and its densities as squares at each step. No data is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ppl.backends.linear.affine import NotAffine
from ppl.backends.predictors import without_nan_tests
from ppl.compiler.program import Factor
from ppl.errors import Intractable
from ppl.factors.checks import Use
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import reading
from ppl.factors.squares import is_square
from ppl.factors.timing import is_alike, loads_in, steps_along, time_axis
from ppl.ir.arrays import Array, Axis, Defined, Loop, loops_of
from ppl.ir.terms import ONE, TRUE, Term, choose, const, every, rewrite, substitute


class Place(NamedTuple):
    """Where something with some axes lies on the chain.

    It shares the first `depth` of the chain's axes, and `positions` gives its indices in theirs. With all of them it
    has a part at each step where it is `present`. With fewer it is *static*, and present at its first step alone.
    """

    depth: int
    positions: dict[Term, Term]
    present: Term
    own: tuple[Loop, ...]
    axes: tuple[Axis, ...]


class Square(NamedTuple):
    """`weight * term ** 2 / 2` leaves the log density at each turn of `loops`; or `term` defines a `let`."""

    loops: tuple[Loop, ...]
    term: Term
    weight: Term = ONE
    factor: Factor | None = None


class Frame:
    """Raises `Intractable` if the unknowns are no chain. `moving` has their `nodes`, children first, then `lets`.

    Unless it takes `every_let`, it leaves out those that no factor reads.
    """

    def __init__(self, graph: FactorGraph, is_filtered: bool, every_let: bool) -> None:
        program, self.nodes = graph.program, [node.stored for node in reversed(graph.latents)]
        reads = reading(graph, self.nodes)
        self.factors = [factor for factor in graph.factors if reads(factor.term)]
        wanted = [array for factor in self.factors for array in factor.term.arrays if array.is_derived]
        wanted += program.recursive_arrays if every_let else ()
        definitions = {
            array: array.source.term
            for array in _closure(graph, wanted)
            if isinstance(array.source, Defined) and array.kind == "real" and reads(array.element)
        }
        self.lets, self.moving = list(definitions), [*self.nodes, *definitions]
        self._varying = frozenset(self.nodes).union(array for array in _closure(graph, wanted) if reads(array.element))
        uses = [(factor.axes, factor.term) for factor in self.factors]
        self.axes = self._chain_axes([*uses, *((let.axes, term) for let, term in definitions.items())], is_filtered)
        self.indices = frozenset(axis.over for axis in self.axes)
        self.factor_places = {factor: self.place(factor.axes, self._reads_steps(factor)) for factor in self.factors}
        timed = {factor.owner.stored for factor in self.factors if factor.owner and self._reads_steps(factor)}
        self.places = {array: self.place(array.axes, array in timed) for array in self.moving}
        if is_filtered and any(place.depth < len(self.axes) - 1 for place in self.places.values()):
            raise Intractable("its series have different lengths and share an unknown, so no one order of steps holds")
        self.definitions = {}
        for let, term in definitions.items():
            place = self.places[let]
            self.definitions[let] = Square(place.own, choose(place.present, substitute(term, place.positions), 0.0))
        # What is left of each factor without its squares.
        self.constants = {factor: self._without_squares(factor.term) for factor in graph.factors}

    def varies(self, term: Term) -> bool:
        return term.is_random and not self._varying.isdisjoint(term.arrays)

    def is_static(self, array: Array) -> bool:
        return self.places[array].depth < len(self.axes)

    def _chain_axes(self, uses: Sequence[Use], is_filtered: bool) -> tuple[Axis, ...]:
        found = time_axis(uses, self._varying.__contains__)
        if found is None and is_filtered:
            # Nothing links the steps but what they share, such as a constant state.
            plates = [[axis for axis in axes if axis.over.value != "k" or len(axes) == 1] for axes, _ in uses]
            longest = max(plates, key=len, default=[])
            found = (tuple(longest), longest[-1]) if len(longest) == 1 or (longest and longest[-1].is_ragged) else None
        if found is None:
            raise Intractable("no unknown depends on an earlier step of its plate")
        axes, time = found

        def is_series(axis: Axis) -> bool:
            for array in self.moving:
                if (is_filtered or _find(array.axes, time)) and not _find(array.axes, axis):
                    return False
            for others, term in uses:
                own = _find(others, axis)
                for load in loads_in(term, self._varying.__contains__):
                    if _find(load.value.axes, axis) and (
                        not own or own.over not in load.indices or steps_along(load, own)
                    ):
                        return False
            return True

        series = [axis for axis in axes if axis is not time and (axis.over in time.size.indices or is_series(axis))]
        if any(not axis.size.indices <= {other.over for other in series} for axis in (*series, time)):
            raise Intractable("a ragged plate lies inside its steps")
        return (*series, time)

    def _reads_steps(self, factor: Factor) -> bool:
        return any(_find(array.axes, self.axes[-1]) for array in factor.term.arrays if array in self._varying)

    def place(self, axes: tuple[Axis, ...], is_timed: bool = False) -> Place:
        """If it `is_timed`, a range of integers that is not the chain's own may stand for part of that."""
        positions, own, present = dict[Term, Term](), list(axes), TRUE
        for ours in self.axes:
            found = _find(own, ours)
            if found and (found.is_ragged or ours.is_ragged or found.size is ours.size):
                positions[found.over] = ours.over
            elif is_timed and ours is self.axes[-1] and own and not own[0].domain.name:
                found = own[0]
                domain = found.domain.substitute(positions)
                if domain.first is None or ours.domain.first is None:
                    break
                positions[found.over] = ours.over + (ours.domain.first - domain.first)
                present = domain.holds(positions[found.over])
            else:
                break
            own.remove(found)
        if any(axis.is_ragged for axis in own):
            raise Intractable("a ragged plate lies inside its steps")
        present &= every(axis.over.equals(0) for axis in self.axes[len(positions) :])
        return Place(len(positions), positions, present, loops_of(own), axes)

    def squares(self, factor: Factor, is_cut: Term) -> Iterator[Square]:
        """`is_cut` is where an intervention removes it."""
        place = self.factor_places[factor]
        term, guard = (substitute(part, place.positions) for part in (factor.term, ~is_cut))
        for square in self._split(without_nan_tests(term, self.varies), place.own, const(-2.0), place.present & guard):
            yield square._replace(factor=factor)

    def _split(self, term: Term, loops: tuple[Loop, ...], weight: Term, guard: Term) -> Iterator[Square]:
        if not self.varies(term):
            return
        op, first, last = term.op, term.args[0], term.args[-1]
        if is_square(term):
            yield Square(loops, first, choose(guard, weight, 0.0))
        elif op in ("add", "sub", "neg"):
            yield from self._split(first, loops, weight, guard) if op != "neg" else ()
            yield from self._split(last, loops, weight if op == "add" else -weight, guard)
        elif op == "sum" and not first.indices and not self.varies(first):
            yield from self._split(last, (*loops, Loop(term.value, first)), weight, guard)
        elif op == "if" and not self.varies(first):
            yield from self._split(term.args[1], loops, weight, guard & first)
            yield from self._split(last, loops, weight, guard & ~first)
        elif op in ("mul", "weigh", "div") and not self.varies(last):
            yield from self._split(first, loops, weight / last if op == "div" else weight * last, guard)
        elif op in ("mul", "weigh") and not self.varies(first):
            yield from self._split(last, loops, weight * first, guard)
        else:
            raise NotAffine

    def _without_squares(self, term: Term) -> Term:
        def rule(part: Term) -> Term | None:
            return part if not self.varies(part) else const(0.0) if is_square(part) else None

        return rewrite(without_nan_tests(term, self.varies), rule) if self.varies(term) else term


def _find(axes: Sequence[Axis], like: Axis) -> Axis | None:
    return next((axis for axis in axes if is_alike(axis, like)), None)


def _closure(graph: FactorGraph, arrays: Sequence[Array]) -> list[Array]:
    """The random derived arrays among these and all that they are made from."""
    groups = graph.program.groups(
        sorted({array for array in arrays if array.is_random}, key=lambda array: array.serial)
    )
    return [array for group in groups for array in group if array.is_derived]
