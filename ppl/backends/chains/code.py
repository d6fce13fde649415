"""Generated code for a block of steps at a time. It serves sequences of any lengths."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from ppl.backends.chains.kernels import blocks as b
from ppl.backends.chains.kernels.scaled import WIDEST
from ppl.data.store import Store
from ppl.factors.graph import FactorGraph
from ppl.factors.sequences import BEFORE, POSITION, SEQUENCE, STATE, STEP, Chains, sequence_starts
from ppl.ir.arrays import Array, Loop
from ppl.ir.formulas import floor, maximum, minimum
from ppl.ir.operations import REDUCTIONS, Numbers
from ppl.ir.sums import difference
from ppl.ir.terms import ZERO, Term, cast, const, index, load, rewrite, substitute, subterms
from ppl.native.linking import Environment
from ppl.native.rooms import Arena, Weighted, nested
from ppl.native.statements import UNIT, Function, Put, Repeat
from ppl.native.vectors import LANES

_LANE, _PLACES = index("lane"), frozenset({STEP, SEQUENCE, POSITION})
# A block's potentials should stay in the nearest cache.
_BLOCK_CELLS, _LONGEST_BLOCK, _SHORTEST_BLOCK = 1024, 256, 32
_MOST_TABLES, _MOST_TABLE_CELLS = 1024, 1 << 22
# Each feature of a step that the ties depend on, with its number of values.
Features = tuple[tuple[Term, int], ...]


def tie_features(chains: Chains, store: Store) -> Features | None:
    """None if the steps differ in too many ways to share a few tables."""

    def is_feature(part: Term) -> bool:
        is_small = part.kind == "bool" or (part.op == "load" and part.kind == "int" and _has_few_values(part.value))
        return part in _PLACES or (is_small and bool(part.indices) and part.indices <= _PLACES)

    if "features" not in chains.memo:
        parts = subterms(chains.tie, lambda part: not (is_feature(part) or part.indices.isdisjoint(_PLACES)))
        chains.memo["features"] = [part for part in parts if is_feature(part)]
    if not _PLACES.isdisjoint(chains.memo["features"]):
        return None
    found = tuple(
        (part, 2 if part.kind == "bool" else int(store.limits(part.value)[1]) + 1) for part in chains.memo["features"]
    )
    tables = math.prod(size for _, size in found)
    return found if tables <= 2 or tables <= min(_MOST_TABLES, _MOST_TABLE_CELLS / chains.states**2) else None


def _has_few_values(array: Array) -> bool:
    return array.domain is not None


class Blocks:
    """The arrays in `held` are read from the state. Its own memory is taken from `arena`."""

    def __init__(self, chains: Chains, features: Features | None, arena: Arena, held: Mapping[Array, int]) -> None:
        self.chains, self.arena, self.held, k = chains, arena, held, chains.states
        self.made: dict[Array, Callable[[FactorGraph], Numbers]] = dict(chains.made)
        self._rows, self._counts, self.lengths = dict[Array, Array](), dict[Array, Term](), dict[Array, Term]()
        self.lanes = 4 if k <= 4 else 8 if k <= 8 else WIDEST
        self.width, height = k + -k % self.lanes, self.lanes if k <= 8 else k + -k % 4
        self.tables = 0 if features is None else max(1, math.prod(size for _, size in features))
        block = min(_LONGEST_BLOCK, max(_SHORTEST_BLOCK, _BLOCK_CELLS // k)) if self.tables else _BLOCK_CELLS // k**2
        block = max(LANES, block - block % LANES)
        stride, most = (self.tables + -self.tables % LANES, self.tables) if self.tables else (block, block)
        cells = height * self.width * chains.is_tied
        sizes = {b.COUNT: 1, b.ROWS: block, b.POSITIONS: block, b.LINKS: block, b.OWN: k * block, b.DOUBT: 1}
        sizes |= {b.TIES: k * k * stride * chains.is_tied, b.EMISSIONS: block * self.width, b.SHIFTS: stride}
        sizes |= {b.FORTH: most * cells, b.BACK: most * cells, b.SUMS: max(1, self.tables) * cells}
        arrays = {field: arena.array("block", size) for field, size in (sizes | {b.VECTORS: 4 * self.width}).items()}
        self.record = np.zeros(b.FIELDS, dtype=np.int64)
        self.record[list(arrays)] = [arena.local[array] for array in arrays.values()]
        has_rows = not (chains.own.indices | chains.tie.indices).isdisjoint((SEQUENCE, POSITION))
        self.record[: b.SEQUENCES] = k, height, self.width, block, self.tables, chains.is_tied, has_rows
        self._places = {STEP: UNIT + _LANE} | {
            place: cast(load(arrays[field], _LANE), "int")
            for place, field in ((SEQUENCE, b.ROWS), (POSITION, b.POSITIONS))
        }
        points = Loop(_LANE, cast(load(arrays[b.COUNT]), "int"))
        link, tie = self._coded(features)
        self.own = self._weighted(chains.own, load(arrays[b.OWN], STATE * block + _LANE), (STATE,), points)
        pair = load(arrays[b.TIES], (BEFORE * k + STATE) * stride + _LANE)
        self.tie = self._weighted(tie, pair, (BEFORE, STATE), points)
        links = self._weighted(link, load(arrays[b.LINKS], _LANE), (), points)
        self.functions = [_filling(each) for each in (self.own, links, self.tie)]

    def _coded(self, features: Features | None) -> tuple[Term, Term]:
        """The number of a step's table; and the tie, in terms of that number if tables are shared."""
        if features is None:
            return _LANE, self.chains.tie
        number, stride, decoded = ZERO, 1, {}
        for feature, size in features:
            number += _clamped(cast(feature, "int"), const(size)) * stride
            value = floor((_LANE + 0.5) / stride) - size * floor((_LANE + 0.5) / (stride * size))
            decoded[feature], stride = cast(value, feature.kind), stride * size
        return number, rewrite(self.chains.tie, decoded.get)

    def _weighted(self, term: Term, cell: Term, states: Sequence[Term], points: Loop) -> Weighted:
        sizes = (part.args[0] for part in subterms(term) if part.op in REDUCTIONS)
        is_wide = all(size.indices.isdisjoint({_LANE, *_PLACES}) for size in sizes)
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
            return cast(load(self._rows[array], STEP + offset), array.kind)

        return rewrite(term, rule)

    def _count(self, array: Array) -> Term:
        def count(graph: FactorGraph) -> Numbers:
            return np.array([graph.store.count(array.axes) if array in self.held else self.values(array, graph).size])

        if array not in self._counts:
            self._counts[array] = load(Array("count", "int"))
            self.made[self._counts[array].value] = count
        return self._counts[array]

    def values(self, array: Array, graph: FactorGraph) -> Numbers:
        return self.made[array](graph) if array in self.made else graph.store.values(array)


def _clamped(position: Term, size: Term) -> Term:
    """Unlike `within`, this may be worked out ahead of a loop."""
    return maximum(minimum(position, size - 1), 0)


def _filling(weighted: Weighted) -> Function:
    """The states go innermost, so that what the data alone settles is worked out once for them all."""
    put = Put(weighted.weight.value, weighted.weight.args[0], weighted.term)
    return Function([Repeat(*weighted.points, nested(weighted.cases, [put]), weighted.is_wide)])


# Of a part, in multiplications. It is cut by size alone, so that no result depends on the number of threads.
_PART_WORK, _STEP_WORK = 4e7, 300


class Job:
    """A kernel's record for one data set, and the arrays that it points to. `addresses` are of `blocks.functions`."""

    def __init__(self, blocks: Blocks, addresses: Sequence[int], environment: Environment, store: Store) -> None:
        starts, record = sequence_starts(store, blocks.chains), blocks.record.copy()
        self.blocks, self.record, self.environment, self.starts = blocks, record, environment, starts
        record[b.OWN_CODE : b.ENV + 1] = *addresses, environment.table.ctypes.data
        self.steps, self.states = int(starts[-1]), blocks.chains.states
        count = math.ceil(self.steps * (_STEP_WORK + self.states**2) / _PART_WORK)
        cuts = np.linspace(0, self.steps, count + 1).astype(np.int64)
        self.parts = np.unique(starts[starts.searchsorted(cuts)] if blocks.chains.is_tied else cuts)
        record[[b.SEQUENCES, b.STARTS, b.PARTS]] = starts.size - 1, starts.ctypes.data, self.parts.ctypes.data

    def with_fields(self, fields: Mapping[int, int | Numbers]) -> Numbers:
        """An array stands for its address, so the caller must keep it."""
        record = self.record.copy()
        for field, value in fields.items():
            record[field] = value.ctypes.data if isinstance(value, np.ndarray) else value
        return record
