"""On a worker: the blocks and summands of one shard of a plate, under the moments of the nodes outside it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from ppl.backends.variational.blocks import Block, Improper, Labels
from ppl.backends.variational.covariances import Predictors
from ppl.backends.variational.field import Field
from ppl.backends.variational.frames import Summand
from ppl.backends.variational.normal import Normals
from ppl.backends.variational.starts import size_of, start
from ppl.backends.variational.sweeps import sweep
from ppl.backends.variational.tokens import Tokens
from ppl.compiler.program import Factor
from ppl.errors import Intractable, listing
from ppl.ir.arrays import Array, Axis
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, arrays_in
from ppl.results.marginal import Estimates

# What shards share, under keys that are the same in every process.
Shared = dict[Hashable, Any]
# A method of `Shard`, and then its arguments.
Step = tuple[Any, ...]
Names = tuple[str, ...]
# What `Block.packed` gives, for each local block.
Packed = list[list[Numbers]]


def names_of(block: Block) -> Names:
    return tuple(node.name for node in block.nodes)


class Sides:
    """A field in two: `own` has what belongs to the plate of the `local` nodes, and `shared` has the other blocks."""

    def __init__(self, field: Field, local: Collection[str]) -> None:
        self._field, self._local, program = field, local, field.graph.program
        self._plates = [program.variables[name].axes[0].domain for name in local]
        for factor in (factor for factor in field.graph.factors if not self.is_local(factor)):
            if self.spans_plate(factor.axes, factor.term):
                raise Intractable(f"{factor.owner or 'a factor'} stands outside the plate, but depends on all of it")
        self.shared = [block for block in field.blocks if not self._holds_local(block)]
        self.own = own = copy(field)
        own.blocks, own.pinned = [block for block in field.blocks if block not in self.shared], []
        own.finite = [block for block in field.finite if block in own.blocks]
        own.continuous = [block for block in field.continuous if block in own.blocks]
        own.summands = [each for each in field.summands if self.is_local(field.factor_of[each])]
        own.constants = [each for each in field.constants if self.is_local(each[0])]
        own.link()
        self.tokens = [block for block in own.blocks if isinstance(block, Tokens)]
        read = {array for summand in own.summands for array in summand.term.arrays}
        self.arrays: dict[Hashable, Array] = dict(enumerate([*field.pinned, *field.made_from]))
        self.predictors: dict[Hashable, Predictors] = {}
        for block in self.shared:
            moments = list(block.means.values()) if isinstance(block, Normals) else block.moments
            self.arrays |= {(names_of(block), at): each for at, each in enumerate(moments)}
            if isinstance(block, Normals):
                tables = {array: rows for array, rows in block.tables().items() if array in read}
                self.predictors[names_of(block)] = Predictors(tables, block.count)
            elif isinstance(block, Labels):
                self._refuse_counting(block, read)

    def _is_cut(self, axes: Sequence[Axis]) -> bool:
        return any(axis.domain.same_as(plate) for axis in axes for plate in self._plates)

    def is_local(self, factor: Factor) -> bool:
        return factor.owner.name in self._local if factor.owner else self._is_cut(factor.axes[:1])

    def spans_plate(self, axes: Sequence[Axis], term: Term) -> bool:
        """Or its size, if only through `let`s."""
        sizes, program = {array for plate in self._plates for array in plate.size.arrays}, self._field.graph.program
        read, waiting = set[Array](), list(arrays_in(term))
        while waiting:
            read.add(array := waiting.pop())
            waiting += (
                [each for each in program.recipe(array)[1].arrays if each not in read] if array.is_derived else []
            )
        return self._is_cut(axes) or any(array in sizes or self._is_cut(array.axes) for array in read)

    def _holds_local(self, block: Block) -> bool:
        if not block.nodes:
            return any(self.is_local(self._field.factor_of[each]) for each in self._field.readers[block])
        if len(sides := {name in self._local for name in names_of(block)}) > 1:
            raise Intractable(f"{listing(block.nodes)} have one factor, which spans the plate")
        return sides.pop()

    def _refuse_counting(self, block: Labels, read: Collection[Array]) -> None:
        """Counts in tables, and tallies, are laid out by the data."""
        arrays = {node.stored for node in block.nodes if isinstance(block, Tokens)}
        factors = filter(self.is_local, self._field.graph.factors)
        if any(array in read for array in block.moments[1:]) or any(arrays & each.term.arrays for each in factors):
            raise Intractable(f"the plate counts the values of {listing(block.nodes)}, outside it")

    def form(self) -> Any:
        """Equal for shards whose sums can be added."""
        field, sizes = self._field, self._field.graph.store.count
        shared = [
            (names_of(block), [sizes(node.axes) for node in block.nodes], block.description)
            for block in self.shared
            if not isinstance(block, Tokens)
        ]
        return shared, [sizes(array.axes) for array in field.pinned]

    def receive(self, shared: Mapping[Hashable, Any]) -> None:
        for key, value in shared.items():
            found = self.predictors[key].variances(value) if key in self.predictors else {self.arrays[key]: value}
            self.own.state.values.update(found)

    def packed(self) -> Packed:
        return [block.packed(self.own.state) for block in self.own.blocks]

    def unpack(self, packed: Packed) -> None:
        for block, arrays in zip(self.own.blocks, packed):
            block.unpack(self.own.state, arrays)
        sweep(self.own, self.tokens)


class Outline(NamedTuple):
    """What the caller must know of a shard before the first sweep."""

    form: Any
    size: tuple[int, int]
    # For each local block: how many values its labels have, or 0. Shards with other gaps have other blocks.
    widths: dict[Names, int]
    tokens: list[Names]
    # Of each array that each local block packs.
    lengths: list[list[int]]
    ties: dict[Hashable, Any]
    has_walls: bool


class Shard:
    """It counts the steps that it has taken, so it takes none twice, and sees when it has missed one."""

    def __init__(self, field: Field, local: Collection[str]) -> None:
        self._sides = Sides(field, local)
        self._own, self._state, self._done = self._sides.own, field.state, -1

    def outline(self) -> Outline:
        sides, rng, self._done = self._sides, np.random.default_rng(0), -1
        for block in (block for block in self._own.blocks if block not in sides.tokens):
            block.start(self._state, rng)
        lengths = [[each.size for each in arrays] for arrays in sides.packed()]
        ties = {key: each.ties() for key, each in sides.predictors.items()}
        widths = {names_of(block): block.width if isinstance(block, Labels) else 0 for block in self._own.blocks}
        tokens, has_walls = list(map(names_of, sides.tokens)), any(map(sides.is_local, self._own.walls))
        return Outline(sides.form(), size_of(self._own), widths, tokens, lengths, ties, has_walls)

    def follow(self, first: int, steps: Sequence[Step], query: Step) -> tuple[Any] | None:
        """The steps are numbered from `first`. None if it has missed some earlier ones."""
        if not first <= self._done <= first + len(steps):
            return None
        try:
            for method, *arguments in steps[self._done - first :]:
                method(self, *arguments)
                self._done += 1
        except Improper as error:
            # The caller must not take it for a step of its own that was too long.
            raise Intractable(error.message, help=error.help) from None
        return (query[0](self, *query[1:]),)

    def catch_up(self, base: Packed | int, shared: Shared, first: int, steps: Sequence[Step], query: Step) -> Any:
        """`base` is its state before those steps, or else a seed to start from."""
        self._sides.receive(shared)
        if isinstance(base, int):
            self._state.is_warming = True
            start(self._own, np.random.default_rng(base), by_clusters=False)
            sweep(self._own, self._own.continuous)
        else:
            self._sides.unpack(base)
        self._done = first
        return self.follow(first, steps, query)

    # Steps.

    def receive(self, shared: Shared) -> None:
        self._sides.receive(shared)

    def _named(self, names: Names) -> list[Block]:
        """Several, if they are labels that were summed out."""
        return [block for block in self._own.blocks if names_of(block) == names]

    def update(self, names: Names, is_warming: bool) -> None:
        self._state.is_warming = is_warming
        sweep(self._own, self._named(names))

    def start(self, names: Names, is_warming: bool, seed: int) -> None:
        self._state.is_warming = is_warming
        for block in self._named(names):
            block.start(self._state, np.random.default_rng(seed))

    def rename(self, names: Names, order: Numbers) -> None:
        for block in self._named(names):
            if isinstance(block, Labels) and block.width == order.size:
                block.rename(self._state, order)

    # Queries.

    def _sizes(self, keys: Sequence[Hashable]) -> dict[Array, int]:
        sides, found = self._sides, dict[Array, int]()
        for key in keys:
            plain = [sides.arrays[key]] if key in sides.arrays else sides.predictors[key].sizes
            found |= {array: self._state.values[array].size for array in plain}
        return found

    def _readers(self, keys: Sequence[Hashable]) -> list[Summand]:
        arrays = self._sizes(keys)
        return [summand for summand in self._own.summands if not summand.term.arrays.isdisjoint(arrays)]

    def total(self, keys: Sequence[Hashable] | None) -> float:
        """Of the summands that read these; or its whole share of the bound."""
        return self._own.bound() if keys is None else sum(summand.total() for summand in self._readers(keys))

    def slopes(self, keys: Sequence[Hashable], meets_infinity: bool) -> list[Any]:
        sides, slopes = self._sides, {array: np.zeros(size) for array, size in self._sizes(keys).items()}
        for summand in self._readers(keys):
            summand.add_slopes(slopes, 1.0, meets_infinity)
        return [
            slopes[sides.arrays[key]] if key in sides.arrays else sides.predictors[key].pulled_back(slopes)
            for key in keys
        ]

    def packed(self) -> Packed:
        return self._sides.packed()

    def faults(self) -> list[str]:
        return self._own.faults()

    def estimate(self, name: str) -> Estimates:
        node = self._own.graph.program.variables[name]
        if isinstance(block := self._own.block_of[node], Tokens):
            block.is_asked_for = True
        return block.estimate(self._state, node)
