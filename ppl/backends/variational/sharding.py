"""A field whose plate is on workers. The caller updates the blocks outside it, from the sums of the shards' slopes.

A shard's blocks depend on all the steps so far. So the caller keeps a recent copy of them and a journal of the steps
since, from which a shard that was lost catches up.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from ppl.backends.protocol import Division
from ppl.backends.variational.blocks import Block, Labels
from ppl.backends.variational.covariances import Pairs
from ppl.backends.variational.field import Field
from ppl.backends.variational.frames import Slopes, State, Summand
from ppl.backends.variational.normal import Normals
from ppl.backends.variational.shard import Names, Outline, Packed, Shard, Shared, Sides, Step, names_of
from ppl.backends.variational.sweeps import sweep
from ppl.compiler.program import Variable
from ppl.errors import Intractable
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.ir.terms import ZERO
from ppl.results.marginal import Estimates

# After so many updates on the shards, a new copy of their blocks takes the journal's place.
_LONGEST_JOURNAL, _ROUNDING = 30, 1e-9
_TIED = "its data does not fall into independent shards"


class _Away(Labels):
    """Stands for a block on the shards. Its updates wait in the journal until some sum is needed."""

    def __init__(self, spread: Spread, names: Names, width: int) -> None:
        self._spread, self._names, self.width, self.nodes, self.moments = spread, names, width, [], []

    def start(self, state: State, rng: np.random.Generator) -> None:
        self._spread.tell(Shard.start, self._names, state.is_warming, int(rng.integers(1 << 62)))

    def update(self, state: State, slopes: Slopes, rate: float = 1.0, only: Numbers | None = None) -> None:
        self._spread.tell(Shard.update, self._names, state.is_warming)
        self._spread.shorten_journal(after=self)

    def rename(self, state: State, order: Numbers) -> None:
        self._spread.tell(Shard.rename, self._names, order)

    def entropy(self, state: State) -> float:
        return 0.0

    def _absent(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError

    assign = probs = packed = unpack = estimate = draw = _absent


class _Sum(Summand):
    """Over the shards: of the summands that read `arrays`, or with none, of their whole share of the bound."""

    def __init__(self, spread: Spread, arrays: Sequence[Array] | None = None) -> None:
        self._spread, self.term = spread, ZERO
        self._keys = None if arrays is None else [spread.keys[array] for array in arrays if array in spread.keys]

    def total(self) -> float:
        return float(sum(self._spread.ask(Shard.total, self._keys)))

    def add_slopes(self, slopes: Slopes, scale: float = 1.0, meets_infinity: bool = False) -> None:
        spread = self._spread
        keys = {array: spread.keys[array] for array in slopes if array in spread.keys}
        for (array, key), parts in zip(keys.items(), zip(*spread.ask(Shard.slopes, [*keys.values()], meets_infinity))):
            found = sum(parts[1:], parts[0])
            slopes[array] += scale * (spread.pairs[key].pulled_back(found) if key in spread.pairs else found)


class Spread(Field):
    """It shares its state with `whole`, the field of the data that the caller holds. Raises `Intractable`."""

    def __init__(self, whole: Field, division: Division) -> None:
        vars(self).update(vars(whole))
        self.whole, self.division, self._shards = whole, division, division.shards
        if not len(self._shards):
            raise Intractable(_TIED)
        self.sides = sides = Sides(whole, division.local)
        self._outlines: list[Outline] = self._shards.each(Shard.outline)
        if any(each.form != sides.form() for each in self._outlines):
            cure = "give each the same sizes and the same nodes outside the plate, and leave out any that is empty"
            raise Intractable("the shards need different kinds of update, so their sums cannot be added", help=cure)
        if not division.is_whole and any(each.has_walls for each in self._outlines):
            raise Intractable("a hard constraint inside the plate cannot be checked in partitions", help="drop it")
        self.sizes = [each.size for each in self._outlines]
        self.pairs = {key: Pairs([each.ties[key] for each in self._outlines]) for key in sides.predictors}
        self.keys = {array: key for key, array in sides.arrays.items()}
        self.keys |= {each.array: key for key, each in self.pairs.items()}
        self._in_place_of = {block: self._pooled(block) for block in sides.shared}
        self._arrange()
        self.latents = [node for node in whole.latents if node.name not in division.local]
        self.constants = [each for each in whole.constants if not sides.is_local(each[0])]
        self.summands = [each for each in whole.summands if each not in sides.own.summands]
        self.link()
        self.summands.append(_Sum(self))
        for block in self._in_place_of.values():
            self.readers[block] = self.completed(self.readers[block], block.moments)
        # The number of the journal's first step, and how many of its steps the shards have been sent.
        self._first, self._journal, self._sent = 0, list[Step](), 0
        self._is_checked = not division.is_whole

    def _arrange(self) -> None:
        """The blocks in the whole field's order, and then any that only other shards have."""
        widths = {names: width for each in self._outlines for names, width in each.widths.items()}
        away = {names: _Away(self, names, width) for names, width in widths.items()}
        own = (self._in_place_of.get(block) or away.get(names_of(block)) for block in self.whole.blocks)
        blocks = list(dict.fromkeys([*filter(None, own), *away.values()]))
        self.finite = [block for block in blocks if isinstance(block, Labels) and block.width]
        self.continuous = [block for block in blocks if block not in self.finite]
        self.blocks = [*self.continuous, *self.finite]
        self._last = next((block for block in reversed(self.blocks) if isinstance(block, _Away)), None)
        self._tokens = list(dict.fromkeys(names for each in self._outlines for names in each.tokens))

    def _pooled(self, block: Block) -> Block:
        if not isinstance(block, Normals):
            return block
        pairs, theirs = self.pairs[names_of(block)], self.sides.predictors[names_of(block)].sizes
        tables = {array: rows for array, rows in block.tables().items() if array not in theirs}
        return block.with_tables(tables | {pairs.array: pairs.rows})

    def _gaussians(self) -> list[tuple[Normals, Normals]]:
        return [(a, b) for a, b in self._in_place_of.items() if isinstance(a, Normals) and isinstance(b, Normals)]

    def completed(self, summands: list[Summand], arrays: Sequence[Array]) -> list[Summand]:
        here = [summand for summand in summands if summand not in self.sides.own.summands]
        return [*here, _Sum(self, arrays)] if any(array in self.keys for array in arrays) else here

    # To and from the whole field.

    def take_over(self, rng: np.random.Generator) -> None:
        """From a start of the whole field. Where that is the first shard alone, the others start afresh."""
        for block, pooled in self._gaussians():
            weights, key = block.weights(self.state), names_of(block)
            pairs = self.pairs[key]
            weights[pairs.array] = pairs.pulled_back(self.sides.predictors[key].pulled_back(weights))
            own = [weights[array] for array in [*pooled.moments[len(pooled.means) :], None]]
            pooled.unpack(self.state, block.packed(self.state)[: 1 + 2 * len(block.means)] + own)
        self._rebase(self._cut() if self.division.is_whole else rng.integers(1 << 62, size=len(self._shards)).tolist())
        if not self._is_checked:
            saved = self.state.saved()
            sweep(self.whole, self.sides.tokens)
            bound = self.whole.bound()
            self.state.restore(saved)
            if not (math.isfinite(bound) and math.isclose(bound, self.bound(), rel_tol=_ROUNDING, abs_tol=_ROUNDING)):
                raise Intractable(_TIED)
            self._is_checked = True

    def _cut(self) -> list[Packed]:
        found: list[Packed] = [[] for _ in self._outlines]
        if any(len(each.lengths) != len(self.sides.own.blocks) for each in self._outlines):
            raise Intractable("some shards have no gaps in a node, or nothing but gaps")
        for number, arrays in enumerate(self.sides.packed()):
            lengths = [each.lengths[number] for each in self._outlines]
            if {*map(len, lengths)} != {len(arrays)} or np.sum(lengths, 0).tolist() != [each.size for each in arrays]:
                raise Intractable(_TIED)
            parts = [np.split(array, ends) for array, ends in zip(arrays, np.cumsum(lengths, axis=0).T)]
            for at, packed in enumerate(found):
                packed.append([each[at] for each in parts])
        return found

    def hand_back(self) -> None:
        """Leaves the whole field at these factors: all of them if it has all the data, or else the shared ones."""
        for block, pooled in self._gaussians():
            self.state.own[block] = self.state.own[pooled]
        if self.division.is_whole:
            self.sides.receive(self._shared(self._values()))
            blocks = zip(*self.ask(Shard.packed))
            self.sides.unpack([list(map(np.concatenate, zip(*parts))) for parts in blocks])

    # The journal.

    def _values(self) -> dict[Array, Numbers]:
        return {array: self.state.values[array] for array in self.keys}

    def _shared(self, values: dict[Array, Numbers]) -> Shared:
        keyed: dict[Hashable, Numbers] = {self.keys[array]: each for array, each in values.items()}
        return {key: self.pairs[key].covariance(each) if key in self.pairs else each for key, each in keyed.items()}

    def _rebase(self, bases: Sequence[Packed | int], is_there: bool = False) -> None:
        """Unless the shards are there already, the numbers skip one, so that each finds itself behind."""
        self._first += len(self._journal) + (not is_there)
        self._bases, self._told, self._journal, self._sent = bases, self._values(), [], 0
        self._base_values, self._is_behind = self._told, not is_there

    def _note_changes(self) -> None:
        values = self._values()
        if changed := self._shared({key: each for key, each in values.items() if each is not self._told[key]}):
            for method, *arguments in reversed(self._journal):
                if method is not Shard.receive:
                    break
                # No step has read these.
                for key in changed:
                    arguments[0].pop(key, None)
            self._journal.append((Shard.receive, changed))
        self._told = values

    def tell(self, *step: Any) -> None:
        self._note_changes()
        self._journal.append(step)

    def shorten_journal(self, after: Block) -> None:
        if after is self._last and sum(step[0] is Shard.update for step in self._journal) >= _LONGEST_JOURNAL:
            self._copy()

    def ask(self, *query: Any) -> list[Any]:
        """What each shard says, once it has taken every step so far."""
        self._note_changes()
        shards, first, journal, sent = self._shards, self._first, self._journal, self._sent
        found = (
            [None] * len(shards) if self._is_behind else shards.each(Shard.follow, first + sent, journal[sent:], query)
        )
        answers: dict[int, Any] = dict(enumerate(found))
        if behind := {at: self._bases[at] for at, each in answers.items() if each is None}:
            shared = self._shared(self._base_values)
            answers.update(zip(behind, shards.each(Shard.catch_up, shared, first, journal, query, own=behind)))
        self._sent, self._is_behind = len(journal), False
        return [each[0] for each in answers.values()]

    def _copy(self) -> None:
        """Tokens are not copied but worked out again, so nothing may have moved since their update."""
        self._note_changes()
        updates = [(Shard.update, names) for names in self._tokens]
        if updates and [step[:2] for step in self._journal[-len(updates) :]] != updates:
            self._journal += [(*step, self.state.is_warming) for step in updates]
        self._rebase(self.ask(Shard.packed), is_there=True)

    def saved(self) -> Any:
        if self._journal or self._is_behind:
            self._copy()
        return self.state.saved(), self._bases

    def restore(self, saved: Any) -> None:
        self.state.restore(saved[0])
        if self._journal or saved[1] is not self._bases:
            self._rebase(saved[1])

    def estimates(self, node: Variable) -> list[Estimates]:
        """Each shard's; or none, unless all have a factor for it."""
        is_everywhere = all(any(node.name in names for names in each.widths) for each in self._outlines)
        return self.ask(Shard.estimate, node.name) if is_everywhere else []

    def faults(self) -> list[str]:
        return [*super().faults(), *(fault for each in self.ask(Shard.faults) for fault in each)]
