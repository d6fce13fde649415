"""Counts and scores of families, from a sample without gaps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.ir.operations import Numbers
from ppl.learning.structure.kernels import counting, layout, scores
from ppl.learning.structure.sample import Parents, Sample
from ppl.native.kernel import address_of
from ppl.native.simd import aligned_zeros

SCORES = ("auto", "bic", "aic", "bdeu", "gaussian")
MOST_CELLS = 1 << 18
_ROWS_IN_LINE = 512
_REMEMBERED_FOR_EACH, _MOST_REMEMBERED = 1 << 10, 1 << 22


class Score(NamedTuple):
    """BDeu if there are `prior_rows`, else the log likelihood; less penalties.

    There is one for each free number, one for each edge, and a further one for each number that the data uses.
    """

    prior_rows: float = 0.0
    number_penalty: float = 0.0
    edge_penalty: float = 0.0
    used_penalty: float = 0.0


def score_for(name: str, sample: Sample, prior_rows: float, present: float = 1.0) -> Score:
    """`auto` charges a number as AIC does, and less if it is not used, which keeps weak edges and large
    sparse tables. Against false edges it charges each the log of the number of pairs that it was picked from.

    Gaps that were filled from a graph flatter its edges, so it charges more if only a share of cells was `present`.
    """
    half_log = 0.5 * math.log(max(sample.total, math.e))
    if name == "auto":
        scale, for_edge = 1 / max(present, 0.5), max(half_log, math.log(len(sample.sizes) ** 2 / 2))
        return Score(0.0, 0.4 * scale, for_edge * scale, 0.6 * scale)
    return Score(prior_rows) if name == "bdeu" else Score(0.0, 1.0 if name == "aic" else half_log)


def _random_words(count: int) -> Numbers:
    """The same in every process, and quicker than starting a generator."""
    words = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        words = (words ^ words >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(words.view(np.int64))


class Scorer:
    """`slots` is what the kernels take as their sample."""

    def __init__(self, sample: Sample, score: Score) -> None:
        self.sample, self.score, self.count = sample, score, len(sample.sizes)
        count, rows, sizes = self.count, sample.rows, np.array(sample.sizes)
        words = -(-rows // _ROWS_IN_LINE) * _ROWS_IN_LINE // 64
        first_bits = np.cumsum(sizes) - sizes
        codes = np.zeros((count, rows), dtype=np.uint8)
        bits = aligned_zeros(int(sizes.sum()) * words * 8, np.uint8).reshape(-1, words * 8)
        for variable in np.flatnonzero(sizes).tolist():
            codes[variable], size, first = sample.columns[variable], sample.sizes[variable], first_bits[variable]
            if sample.weights is None:
                is_in_state = codes[variable] == np.arange(size, dtype=np.uint8)[:, None]
                bits[first : first + size, : -(-rows // 8)] = np.packbits(is_in_state, axis=1)
        continuous = [column for column, size in zip(sample.columns, sample.sizes) if not size]
        values = np.array([np.ones(rows), *continuous]) if continuous else np.ones((1, 1))
        weighted = values if sample.weights is None or not continuous else values * sample.weights
        remembered = min(_REMEMBERED_FOR_EACH << count.bit_length(), _MOST_REMEMBERED)
        self._table, self._family = np.empty(MOST_CELLS), np.zeros(2 * count + 4, dtype=np.int64)
        # The kernels hold only addresses, so this keeps the arrays alive.
        self._arrays = {
            layout.SIZES: sizes,
            layout.CODES: codes,
            layout.BITS: bits,
            layout.FIRST_BITS: first_bits,
            layout.VALUES: values,
            layout.PLACES: np.cumsum(sizes == 0),
            layout.MOMENTS: weighted @ values.T,
            layout.MASKS: aligned_zeros(layout.MOST_MASKS * words, np.uint64),
            layout.MASK_CELLS: np.empty(layout.MOST_MASKS, dtype=np.int64),
            layout.MASK_TOTALS: np.empty(layout.MOST_MASKS, dtype=np.int64),
            layout.ROW_CELLS: np.empty(rows, dtype=np.int32),
            layout.KEYS: _random_words(2 * count),
            layout.TABLE: self._table,
            layout.SETTINGS: np.array([max(sample.total, math.e), *score]),
            layout.FAMILY: self._family,
            layout.MEMO_KEYS: np.zeros(remembered, dtype=np.int64),
            layout.MEMO_SCORES: np.empty(remembered),
        } | ({} if sample.weights is None else {layout.WEIGHTS: sample.weights})
        numbers = {slot: address_of(array) for slot, array in self._arrays.items()} | {
            layout.VARIABLES: count,
            layout.ROWS: rows,
            layout.WORDS: words,
            layout.CONTINUOUS: len(values),
            layout.MOST_CELLS: MOST_CELLS,
            layout.MEMO_SIZE: remembered,
            layout.COUNT: counting.count.address,
            layout.SCORE: scores.score.address,
        }
        self.slots = np.array([numbers.get(slot, 0) for slot in range(layout.SAMPLE_SLOTS)])
        self._nothing = np.zeros(count, dtype=bool)

    def counts(self, variables: Sequence[int]) -> Numbers:
        """With an axis for each of these discrete variables."""
        shape = [self.sample.sizes[variable] for variable in variables]
        cells = math.prod(shape)
        assert 0 < cells <= MOST_CELLS
        self._family[: len(variables)] = variables
        counting.count(self.slots, self._family, len(variables), cells)
        return self._table[:cells].reshape(shape).copy()

    def gains(self, child: int, parents: Sequence[int], wanted: Numbers) -> tuple[float, Numbers]:
        """The family's score, and the gain from adding or dropping each `wanted` variable; -inf for the others."""
        gains = np.empty(self.count)
        self._family[: len(parents) + 1] = [child, *parents]
        return scores.toggle(self.slots, self._family, len(parents) + 1, wanted.view(np.uint8), gains), gains

    def family(self, child: int, parents: Sequence[int]) -> float:
        return self.gains(child, parents, self._nothing)[0]

    def total(self, graph: Parents) -> float:
        return sum(self.family(child, parents) for child, parents in enumerate(graph))
