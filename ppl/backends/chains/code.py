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
from ppl.native.machine import library_of
from ppl.native.module import Module
from ppl.native.rooms import Arena, Weighted, nested
from ppl.native.statements import UNIT, Function, Put, Repeat
from ppl.native.vectors import LANES

_LANE, _PLACES = index("lane"), frozenset({STEP, SEQUENCE, POSITION})
# A block's potentials should stay in the nearest cache.
_BLOCK_CELLS, _LONGEST_BLOCK, _SHORTEST_BLOCK = 1024, 256, 32
_MOST_TABLES, _MOST_TABLE_CELLS = 1024, 1 << 22
# How far before its first element, or after its last, a row of data may be read.
_MARGIN = 64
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
        self._padded, self._lasts = dict[Array, Array](), dict[Array, Term]()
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
            number += minimum(maximum(cast(feature, "int"), 0), size - 1) * stride
            value = floor((_LANE + 0.5) / stride) - size * floor((_LANE + 0.5) / (stride * size))
            decoded[feature], stride = cast(value, feature.kind), stride * size
        return number, rewrite(self.chains.tie, decoded.get)

    def _weighted(self, term: Term, cell: Term, states: Sequence[Term], points: Loop) -> Weighted:
        term = substitute(rewrite(term, self._safe), self._places)
        is_wide = not any(_LANE in part.args[0].indices for part in subterms(term) if part.op in REDUCTIONS)
        return Weighted(term, cell, [Loop(state, const(self.chains.states)) for state in states], points, is_wide)

    def _safe(self, part: Term) -> Term | None:
        """Both branches of a choice are worked out, and so are spare lanes, so no address may be trusted."""
        if part.op == "within":
            position, size = (rewrite(arg, self._safe) for arg in part.args)
            return maximum(minimum(position, size - 1), 0)
        if part.op != "load":
            return None
        array, address = part.value, rewrite(part.args[0], self._safe)
        offset = difference(address, STEP)
        if offset.op == "const" and abs(offset.value) <= _MARGIN - LANES and array not in self.held:
            if array not in self._padded:
                self._padded[array] = Array(array.name, array.kind, bounds=array.bounds)
                self.made[self._padded[array]] = partial(self._with_margins, array)
            return load(self._padded[array], STEP + (offset + _MARGIN))
        if address is ZERO:
            return part
        if array not in self._lasts:
            self._lasts[array] = load(last := Array("last", "int"))
            self.made[last] = partial(self._last_address, array)
        return load(array, maximum(minimum(address, self._lasts[array]), 0))

    def values(self, array: Array, graph: FactorGraph) -> Numbers:
        return self.made[array](graph) if array in self.made else graph.store.values(array)

    def _last_address(self, array: Array, graph: FactorGraph) -> Numbers:
        count = graph.store.count(array.axes) if array in self.held else self.values(array, graph).size
        return np.array([count - 1])

    def _with_margins(self, array: Array, graph: FactorGraph) -> Numbers:
        values = self.values(array, graph)
        length = max(values.size, graph.store.count(self.chains.axes)) + 2 * _MARGIN
        padded = np.empty(length, dtype=np.float64 if array.kind == "real" else np.int64)
        padded[:_MARGIN] = padded[_MARGIN + values.size :] = 0
        with np.errstate(invalid="ignore"):
            padded[_MARGIN:][: values.size] = values
        return padded


def _filling(weighted: Weighted) -> Function:
    """The states go innermost, so that what the data alone settles is worked out once for them all."""
    put = Put(weighted.weight.value, weighted.weight.args[0], weighted.term)
    return Function([Repeat(*weighted.points, nested(weighted.cases, [put]), weighted.is_wide)])


class ChainCode:
    """Compiled with any `others` that use the same memory, whose addresses are in `addresses`."""

    def __init__(self, blocks: Blocks, others: Sequence[Function] = ()) -> None:
        self.blocks, self._module = blocks, Module(blocks.held, blocks.arena.local)
        names = [self._module.add(function) for function in (*blocks.functions, *others)]
        self._library = library_of(self._module.text)
        (*self._own,) = map(self._library.address, names[: len(blocks.functions)])
        self.addresses = [self._library.address(name) for name in names[len(blocks.functions) :]]

    def job(
        self,
        graph: FactorGraph,
        offsets: Mapping[Array, int] | None = None,
        plane: int = 0,
        supplied: Mapping[Array, Numbers] | None = None,
    ) -> Job:
        """`offsets` and `plane` lay out the state, and `supplied` has any more arrays that `others` read."""
        blocks, extra = self.blocks, supplied or {}
        environment = Environment(
            self._module.slots,
            {**(offsets or {}), **blocks.arena.local},
            plane,
            lambda array: extra[array] if array in extra else blocks.values(array, graph),
        )
        record = blocks.record.copy()
        record[b.OWN_CODE : b.ENV + 1] = *self._own, environment.table.ctypes.data
        return Job(self, record, environment, sequence_starts(graph.store, blocks.chains))


# Of a part, in multiplications. It is cut by size alone, so that no result depends on the number of threads.
_PART_WORK, _STEP_WORK = 4e7, 300


class Job:
    """A kernel's record for one data set, and the arrays that it points to."""

    def __init__(self, code: ChainCode, record: Numbers, environment: Environment, starts: Numbers) -> None:
        self.code, self.record, self.environment, self.starts = code, record, environment, starts
        self.steps, self.states = int(starts[-1]), code.blocks.chains.states
        count = math.ceil(self.steps * (_STEP_WORK + self.states**2) / _PART_WORK)
        cuts = np.linspace(0, self.steps, count + 1).astype(np.int64)
        self.parts = np.unique(starts[starts.searchsorted(cuts)] if code.blocks.chains.is_tied else cuts)
        record[[b.SEQUENCES, b.STARTS, b.PARTS]] = starts.size - 1, starts.ctypes.data, self.parts.ctypes.data

    def with_fields(self, fields: Mapping[int, int | Numbers]) -> Numbers:
        """An array stands for its address, so the caller must keep it."""
        record = self.record.copy()
        for field, value in fields.items():
            record[field] = value.ctypes.data if isinstance(value, np.ndarray) else value
        return record
