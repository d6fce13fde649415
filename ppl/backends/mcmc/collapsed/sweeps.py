"""The steps that sweep tokens, and each chain's own tables for them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ppl.backends.mcmc.collapsed.kernels import dense, transfers
from ppl.backends.mcmc.collapsed.kernels import record as r
from ppl.backends.mcmc.collapsed.kernels.choices import choice_sweep
from ppl.backends.mcmc.collapsed.kernels.sparse import sparse_sweep
from ppl.backends.mcmc.collapsed.runs import Runs
from ppl.backends.mcmc.collapsed.tables import Table
from ppl.backends.mcmc.collapsed.tokens import Tokens
from ppl.backends.mcmc.kernels import frame
from ppl.backends.mcmc.machine import Chain
from ppl.backends.mcmc.state import Layout
from ppl.backends.mcmc.steps import Field, Step
from ppl.data.derived import Batch
from ppl.data.store import Store
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.native.kernel import Kernel
from ppl.native.simd import aligned_zeros
from ppl.native.statements import Function

# With more topics than this, going through a word's own is quicker than going through them all in vectors.
FEWEST_SPARSE = 225
# Floats count exactly only so far, and lose the larger of two weights that are much further apart.
MOST_IN_FLOATS, _LEAST_PRIOR, _LEAST_MASS = 1 << 24, 1e-12, 1e-3
_USUAL_PRIORS, _EXPLORING_SWEEPS = (0.1, 0.01), 100


class Held(NamedTuple):
    """One chain's record, and the arrays that it points to, by field."""

    record: Numbers
    arrays: dict[int, Numbers]


class Sweep:
    """If it `is_shared`, other steps change its tables too. `handle` is where the state has a chain's record."""

    def __init__(
        self,
        store: Store,
        layout: Layout,
        tokens: Tokens,
        runs: Runs,
        handle: Array,
        is_shared: bool,
        outcome: Function | None,
    ) -> None:
        self.store, self.layout, self.tokens, self.runs, self.handle = store, layout, tokens, runs, handle
        self.is_shared, self.outcome, words = is_shared, outcome, tokens.words
        self.count, self.topics = int(runs.starts[-1]), store.count(tokens.documents.axes[-1:])
        self.width, self.size = -(-self.topics // r.LANES) * r.LANES, store.count(words.axes[-1:])
        has_one_prior = words.node and not words.varies_by_row and runs.first_rows.size == 1
        self.is_sparse = bool(has_one_prior and self.topics >= FEWEST_SPARSE and not (is_shared or outcome))
        self.real = np.float32 if self._suits_floats() else np.float64

    def _suits_floats(self) -> bool:
        for table in (self.tokens.documents, self.tokens.words):
            if table.node and not table.cell.is_random:
                prior = table.concentrations(Batch(self.store, 1))
                if prior.min() < _LEAST_PRIOR or (
                    table is self.tokens.words and prior.mean(axis=1).min() * self.size < _LEAST_MASS
                ):
                    return False
        return self.runs.mask.size < MOST_IN_FLOATS

    def _step(self, description: str, kernel: Kernel[Any], work: float, fields: dict[int, Field]) -> Step:
        return Step(description, kernel, 1, {frame.EXTRA: self.layout.offsets[self.handle], **fields}, work=work)

    def transfer(self, tasks: int) -> Step:
        cells = self.topics * (
            self.store.count(self.tokens.documents.axes[:-1]) + self.size * self.runs.first_rows.size
        )
        return self._step("", transfers.transfer(self.real), cells / 4, {frame.SECOND_EXTRA: tasks})

    def steps(self, heeds_outcome: bool = True) -> list[Step]:
        tokens, steps, outcome = self.tokens, [], self.outcome if heeds_outcome else None
        if tokens.choice:
            options = np.diff(self.runs.firsts)
            how = f"{tokens.choice}: draw among the up to {options.max():,} values that are possible, given the counts"
            work = np.diff(self.runs.starts) @ (options - 1)
            steps.append(self._step(how, choice_sweep(self.real), work, {}))
            steps[0].scratch = 3 * int(options.max())
        if self.is_sparse:
            kernel, how, work = sparse_sweep(self.real), "sparse sweep over each word's own", 12.0
        else:
            make = dense.narrow_sweep if self.width <= dense.MOST_IN_REGISTERS else dense.wide_sweep
            kernel = make(self.width, self.real, outcome is not None)
            how, work = "dense sweep in vectors over all", 2 + self.width / 32
        description = f"{tokens.pair.node}: {how} of its {self.topics:,} values, for {self.count:,} elements"
        description += "; each move is tested against what reads their counts" * (outcome is not None)
        fields: dict[int, Field] = {frame.DENSITY: outcome} if outcome else {}
        return [*steps, self._step(description, kernel, self.count * (work + 4 * len(fields)), fields)]

    def run(self, chain: Chain, step: Step) -> None:
        """For a step that calls no generated code."""
        spec = np.zeros(frame.STEP_FIELDS, dtype=np.int64)
        spec[list(step.fields)] = list(step.fields.values())
        step.kernel(spec, chain.record, 0, 1)

    def begin(self, chain: Chain, rng: np.random.Generator) -> None:
        """Gives every token a topic at random."""
        runs, store, offsets, real = self.runs, self.store, self.layout.offsets, self.real
        documents, groups = store.count(self.tokens.documents.axes[:-1]), runs.first_rows.size
        record, lanes = (
            np.zeros(r.FIELDS, dtype=np.int64),
            self.width if self.width <= dense.MOST_IN_REGISTERS else r.LANES,
        )
        record[: r.RUNS + 1] = self.topics, self.width, self.count, documents, self.size, groups, runs.documents.size
        record[r.ROW_STEP] = store.origin()(self.tokens.step).item() // self.size
        for field, node in ((r.TOPIC_NODE, self.tokens.pair.node), (r.CHOICE_NODE, self.tokens.choice)):
            record[field] = offsets.get(node.stored, -1) if node else -1
        arrays = {
            r.WORD_OF: runs.words,
            r.TOPIC_OF: rng.integers(self.topics, size=self.count, dtype=np.uint16),
            r.RUN_STARTS: runs.starts,
            r.RUN_DOCUMENTS: runs.documents,
            r.RUN_GROUPS: runs.groups,
            r.FIRST_ROWS: runs.first_rows,
            r.ONE_HOT: self._filled(np.eye(lanes + 1, lanes)),
            r.FROM_HERE: self._filled(np.triu(np.ones((lanes + 1, lanes)))),
            r.SPARE: aligned_zeros(2 * self.width + 2 * r.LANES, real),
            r.WORD_TABLE + r.TOTALS: aligned_zeros(groups * self.width, real),
            r.WORD_TABLE + r.MASS: self._filled(np.ones(groups * self.width)),
        }
        arrays |= {} if runs.sites is None else {r.SITES: runs.sites}
        arrays |= self._table(
            record, r.DOCUMENT_TABLE, self.tokens.documents, documents, self.tokens.documents.varies_by_row
        )
        is_varied = bool(self.tokens.words.prior.axes) and not self.is_sparse
        arrays |= self._table(
            record, r.WORD_TABLE, self.tokens.words, 0 if self.is_sparse else groups * self.size, is_varied
        )
        if self.tokens.choice:
            record[r.TEXTS], arrays = runs.starts.size - 1, arrays | self._choices()
        self._attach(chain, record, arrays)

    def _attach(self, chain: Chain, record: Numbers, arrays: dict[int, Numbers]) -> None:
        chain.held[self] = Held(record, {})
        chain.state.view(np.int64)[self.layout.offsets[self.handle]] = record.ctypes.data
        self._hold(chain, arrays)

    def held_by(self, chain: Chain) -> tuple[Numbers, list[int], list[Numbers]]:
        record, arrays = chain.held[self]
        return record, list(arrays), list(arrays.values())

    def hand_to(self, chain: Chain, record: Numbers, fields: list[int], arrays: list[Numbers]) -> None:
        copies = [self._filled(array) if array.dtype == self.real else array.copy() for array in arrays]
        self._attach(chain, record.copy(), dict(zip(fields, copies)))

    def explore(self, chain: Chain) -> None:
        """Finds topics as if both tables were collapsed, and all groups were one. They must then be loaded again."""
        (record, arrays), tokens = chain.held[self], self.tokens
        before, groups = record.copy(), self.runs.first_rows.size
        for at, table, prior in zip((r.DOCUMENT_TABLE, r.WORD_TABLE), (tokens.documents, tokens.words), _USUAL_PRIORS):
            if not table.node:
                record[at + r.IS_COLLAPSED] = 1
                arrays[at + r.PRIOR].reshape(-1, self.width)[:, : self.topics] = prior
        mass, pooled = arrays[r.WORD_TABLE + r.MASS], {}
        if not tokens.words.node:
            pooled = {r.WORD_TABLE + r.MASS: np.full_like(mass, _USUAL_PRIORS[1] * self.size)}
        if not (tokens.words.node or tokens.choice):
            pooled |= {r.WORD_OF: arrays[r.WORD_OF] % np.int32(self.size), r.RUN_GROUPS: 0 * self.runs.groups}
            for field in (r.WORD_TABLE + r.COUNTS, r.WORD_TABLE + r.TOTALS):
                pooled[field] = self._filled(arrays[field].reshape(groups, -1).sum(axis=0))
        record[list(pooled)] = [array.ctypes.data for array in pooled.values()]
        for step in self.steps(heeds_outcome=False) * _EXPLORING_SWEEPS:
            self.run(chain, step)
        record[:] = before

    def load(self, chain: Chain) -> None:
        """Once the state has every count and prior."""
        if self.is_sparse:
            start = self.layout.offsets[self.tokens.words.counts]
            totals = chain.state[start:][: self.store.count(self.tokens.words.axes)].reshape(-1, self.size).sum(axis=0)
            places = np.append(0, ((np.minimum(totals, self.topics).astype(np.int64) + 3) // 4 * 4).cumsum())
            arrays = {r.LIST_STARTS: places, r.LIST_LENGTHS: np.zeros(self.size, dtype=np.int32)}
            arrays[r.LIST_TOPICS] = np.zeros(places[-1] + r.LANES, dtype=np.uint16)
            self._hold(chain, arrays | {r.WORD_TABLE + r.COUNTS: aligned_zeros(places[-1] + r.LANES, self.real)})
        self.run(chain, self.transfer(transfers.LOAD_PRIORS | transfers.LOAD_COUNTS))

    def _hold(self, chain: Chain, arrays: dict[int, Numbers]) -> None:
        held: Held = chain.held[self]
        held.arrays.update({field: np.ascontiguousarray(array) for field, array in arrays.items()})
        held.record[list(held.arrays)] = [array.ctypes.data for array in held.arrays.values()]

    def _filled(self, values: Numbers) -> Numbers:
        room = aligned_zeros(values.size, self.real)
        room[:] = values.ravel()
        return room

    def _table(self, record: Numbers, at: int, table: Table, rows: int, is_varied: bool) -> dict[int, Numbers]:
        offsets, width = self.layout.offsets, self.store.count(table.axes[-1:])
        places = [offsets[array] for array in (table.counts, table.prior, table.totals, table.mass)]
        steps = self.width * is_varied, width * table.varies_by_row, bool(table.prior.axes)
        record[at + r.STATE_COUNTS : at + r.IS_COLLAPSED + 1] = *places, *steps, table.node is not None
        sizes = {r.COUNTS: rows, r.PRIOR: rows if is_varied else 1}
        return {at + field: aligned_zeros(count * self.width, self.real) for field, count in sizes.items()}

    def _choices(self) -> dict[int, Numbers]:
        """Every token starts with its text's first option."""
        runs = self.runs
        starts = np.append(runs.starts[1:].repeat(np.diff(runs.firsts)), self.count)
        starts[runs.firsts] = runs.starts
        return {
            r.WORD_OF: runs.words.copy(),
            r.RUN_STARTS: starts,
            r.TEXT_STARTS: runs.starts,
            r.TEXT_RUNS: runs.firsts,
            r.RUN_WEIGHTS: runs.weights.astype(self.real),
            r.RUN_VALUES: runs.values,
            r.FIRST_WORDS: runs.words,
            r.PLACE_OF: np.arange(self.count, dtype=np.int32),
            r.CHOICE_OF: np.zeros(self.count, dtype=np.uint16),
            r.HELD: np.zeros(np.diff(runs.starts).max(), dtype=np.uint16),
        }

    def write_labels(self, chain: Chain, labels: dict[Array, Numbers]) -> None:
        """Into arrays of the nodes' elements."""
        arrays, runs, choice = chain.held[self].arrays, self.runs, self.tokens.choice
        sites, topics = slice(None) if runs.sites is None else runs.sites, arrays[r.TOPIC_OF]
        labels[self.tokens.pair.node.stored][sites] = topics[arrays[r.PLACE_OF]] if choice else topics
        if choice:
            labels[choice.stored][sites] = runs.values[
                runs.firsts[:-1].repeat(np.diff(runs.starts)) + arrays[r.CHOICE_OF]
            ]

    def site_of(self, chain: Chain, token: int) -> int:
        if self.tokens.choice:
            token = int((chain.held[self].arrays[r.PLACE_OF] == token).argmax())
        return token if self.runs.sites is None else int(self.runs.sites[token])
