"""Generated code for a block of steps at a time. It serves sequences of any lengths."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial

import numpy as np

from ppl.backends.chains.kernels import blocks as b
from ppl.backends.chains.kernels.products import WIDEST
from ppl.backends.chains.sharing import PLACES, Sharing, cases, numbered
from ppl.data.store import Store
from ppl.factors.graph import FactorGraph
from ppl.factors.sequences import BEFORE, POSITION, SEQUENCE, STATE, STEP, Chains, sequence_starts
from ppl.ir.arrays import Array, Loop
from ppl.ir.formulas import maximum, minimum
from ppl.ir.operations import REDUCTIONS, Numbers
from ppl.ir.sums import difference
from ppl.ir.terms import ZERO, Term, cast, const, index, load, rewrite, substitute, subterms
from ppl.native.kernel import address_of
from ppl.native.linking import Environment
from ppl.native.rooms import Arena, Weighted, nested
from ppl.native.statements import UNIT, Function, Put, Repeat
from ppl.native.vectors import LANES

_LANE = index("lane")
# A block's potentials should stay in the nearest cache.
_BLOCK_CELLS, _LONGEST_BLOCK, _SHORTEST_BLOCK = 1024, 256, 32


class Blocks:
    """The arrays in `held` are read from the state. Its own memory is taken from `arena`."""

    def __init__(self, chains: Chains, sharing: Sharing, arena: Arena, held: Mapping[Array, int]) -> None:
        self.chains, self.arena, self.held, k = chains, arena, held, chains.states
        self.made: dict[Array, Callable[[FactorGraph], Numbers]] = dict(chains.made)
        self._rows, self._counts, self.lengths = dict[Array, Array](), dict[Array, Term](), dict[Array, Term]()
        # The array that each row holds the values of.
        self.origins: dict[Array, Array] = {}
        self.lanes = 2 if k <= 2 else 4 if k <= 4 else 8 if k <= 8 else WIDEST
        self.width, height = k + -k % self.lanes, self.lanes if k <= 8 else k + -k % 4
        self.tables, kinds = cases(sharing.tie), cases(sharing.own)
        block = min(_LONGEST_BLOCK, max(_SHORTEST_BLOCK, _BLOCK_CELLS // k)) if self.tables else _BLOCK_CELLS // k**2
        block = max(LANES, block - block % LANES)
        stride, most = (self.tables + -self.tables % LANES, self.tables) if self.tables else (block, block)
        self.streams = b.ABREAST if self.lanes == WIDEST and self.tables and chains.is_tied else 1
        cells, slots = height * self.width * chains.is_tied, self.streams * block
        sizes = {b.COUNT: 1, b.SLOT: 1, b.ROWS: block, b.POSITIONS: block, b.LINKS: slots, b.OWN: k * block, b.DOUBT: 1}
        sizes |= {b.TIES: k * k * stride * chains.is_tied, b.SHIFTS: stride, b.OWN_LINKS: slots}
        sizes |= {b.EMISSIONS: (kinds or slots) * self.width, b.OWN_SHIFTS: kinds or slots}
        sizes |= {b.FORTH: most * cells, b.BACK: most * cells, b.SUMS: most * cells}
        arrays = {
            field: arena.array("block", size)
            for field, size in (sizes | {b.VECTORS: 4 * self.streams * self.width}).items()
        }
        self.record = np.zeros(b.FIELDS, dtype=np.int64)
        self.record[list(arrays)] = [arena.local[array] for array in arrays.values()]
        has_rows = not (chains.own.indices | chains.tie.indices).isdisjoint((SEQUENCE, POSITION))
        self.record[: b.SEQUENCES] = k, height, self.width, block, self.tables, kinds, chains.is_tied, has_rows
        self._places = {STEP: UNIT + _LANE} | {
            place: cast(load(arrays[field], _LANE), "int")
            for place, field in ((SEQUENCE, b.ROWS), (POSITION, b.POSITIONS))
        }
        points = Loop(_LANE, cast(load(arrays[b.COUNT]), "int"))
        slot = cast(load(arrays[b.SLOT]), "int") + _LANE
        link, tie = (_LANE, chains.tie) if sharing.tie is None else numbered(chains.tie, sharing.tie, _LANE)
        kind, own = (slot, chains.own) if sharing.own is None else numbered(chains.own, sharing.own, UNIT + _LANE)
        cell, pair = (
            load(arrays[b.OWN], STATE * block + _LANE),
            load(arrays[b.TIES], (BEFORE * k + STATE) * stride + _LANE),
        )
        self.own, self.tie = (
            self._weighted(chains.own, cell, (STATE,), points),
            self._weighted(tie, pair, (BEFORE, STATE), points),
        )
        links = [
            self._weighted(term, load(arrays[at], slot), (), points)
            for term, at in ((link, b.LINKS), (kind, b.OWN_LINKS))
        ]
        self.functions = [
            _filling(*each) for each in ([self._weighted(own, cell, (STATE,), points)], links, [self.tie])
        ]

    def _weighted(self, term: Term, cell: Term, states: Sequence[Term], points: Loop) -> Weighted:
        sizes = (part.args[0] for part in subterms(term) if part.op in REDUCTIONS)
        is_wide = all(size.indices.isdisjoint({_LANE, *PLACES}) for size in sizes)
        term = substitute(self._safe(term, is_wide), self._places)
        return Weighted(term, cell, [Loop(state, const(self.chains.states)) for state in states], points, is_wide)

    def _safe(self, term: Term, is_wide: bool) -> Term:
        """Both branches of a choice are worked out, and so are spare lanes, so no address may be trusted."""

        def rule(part: Term) -> Term | None:
            if part.op == "within":
                return _clamped(*(rewrite(arg, rule) for arg in part.args))
            if part.op != "load" or part.args[0] is ZERO:
                return None
            array, address = part.value, rewrite(part.args[0], rule)
            offset = difference(address, STEP)
            if not is_wide or offset.indices or offset.is_random or array in self.held:
                return load(array, _clamped(address, self._count(array)))
            if array not in self._rows:
                # The store keeps whole numbers as doubles too, so they need no copy.
                row = self._rows[array] = Array(array.name, "real", bounds=array.bounds)
                self.made[row], self.lengths[row] = partial(self.values, array), self._count(array)
                self.origins[row] = array
            return cast(load(self._rows[array], STEP + offset), array.kind)

        return rewrite(term, rule)

    def _count(self, array: Array) -> Term:
        def count(graph: FactorGraph) -> Numbers:
            is_known = array not in self.held and not array.is_random
            return np.array([self.values(array, graph).size if is_known else graph.store.count(array.axes)])

        if array not in self._counts:
            self._counts[array] = load(Array("count", "int"))
            self.made[self._counts[array].value] = count
        return self._counts[array]

    def values(self, array: Array, graph: FactorGraph) -> Numbers:
        return self.made[array](graph) if array in self.made else graph.store.values(array)


def _clamped(position: Term, size: Term) -> Term:
    """Unlike `within`, this may be worked out ahead of a loop."""
    return maximum(minimum(position, size - 1), 0)


def _filling(*sums: Weighted) -> Function:
    """Each term goes where its weight would be. The states are innermost, so that they share what the data settles."""
    puts = (Put(each.weight.value, each.weight.args[0], each.term) for each in sums)
    return Function([Repeat(*each.points, nested(each.cases, [put]), each.is_wide) for each, put in zip(sums, puts)])


# Of a part, in multiplications. It is cut by size alone, so that no result depends on the number of threads.
_PART_WORK, _STEP_WORK, _FEWEST_STEPS = 4e7, 300, 8192


class Job:
    """A kernel's record for one data set, and the arrays that it points to. `addresses` are of `blocks.functions`."""

    def __init__(self, blocks: Blocks, addresses: Sequence[int], environment: Environment, store: Store) -> None:
        starts, record = sequence_starts(store, blocks.chains), blocks.record.copy()
        self.blocks, self.record, self.environment, self.starts = blocks, record, environment, starts
        record[b.OWN_CODE : b.ENV + 1] = *addresses, address_of(environment.table)
        self.steps, self.states = int(starts[-1]), blocks.chains.states
        count = math.ceil(self.steps / max(_FEWEST_STEPS, _PART_WORK / (_STEP_WORK + self.states**2)))
        cuts = self._cuts(np.arange(count + 1) * self.steps // max(1, count))
        self.parts = cuts if count <= 1 else np.unique(cuts)
        record[b.SEQUENCES], record[b.STREAMS] = starts.size - 1, 1
        record[b.STARTS], record[b.CUTS] = address_of(starts), address_of(self.parts)

    def linked(self, environment: Environment) -> Job:
        """The same job on other values."""
        other = copy(self)
        other.environment, other.record = environment, self.with_fields({b.ENV: environment.table})
        return other

    def _cuts(self, steps: Numbers) -> Numbers:
        return self.starts[self.starts.searchsorted(steps)] if self.blocks.chains.is_tied else steps

    def stream_cuts(self) -> Numbers | None:
        """Each part cut into streams, if there are enough sequences to keep them about as long as each other."""
        streams, parts = self.blocks.streams, self.parts
        if streams == 1 or self.starts.size <= 2 * streams * parts.size:
            return None
        places = parts[:-1, None] + np.diff(parts)[:, None] * np.arange(streams) // streams
        return np.append(self._cuts(places.ravel()), self.steps)

    def with_fields(self, fields: Mapping[int, int | Numbers]) -> Numbers:
        """An array stands for its address, so the caller must keep it."""
        record = self.record.copy()
        for field, value in fields.items():
            record[field] = address_of(value) if isinstance(value, np.ndarray) else value
        return record
