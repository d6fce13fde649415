"""Tests of conditional independence. Each uses the rows in which its own variables are all present."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, xlogy

from ppl.arguments import listed
from ppl.errors import ModelError
from ppl.ir.operations import Numbers
from ppl.learning.structure.cases import cases_of, table_from
from ppl.learning.structure.kernels.scores import LEAST_VARIANCE
from ppl.learning.structure.limits import Names
from ppl.learning.structure.sample import Sample
from ppl.learning.structure.scoring import MOST_CELLS, Score, Scorer


class Outcome(NamedTuple):
    """A small `p_value` speaks against independence. For Fisher's z, `df` is the rows less the given, less 3."""

    statistic: float
    p_value: float
    df: float
    rows: float


class Tester:
    """Discrete variables get the G-test, or Pearson's; continuous ones Fisher's z; a mixture a likelihood ratio."""

    def __init__(self, sample: Sample, is_pearson: bool = False) -> None:
        self._sample, self._is_pearson, self._with_gaps = sample, is_pearson, set(sample.with_gaps)

    def __call__(self, first: int, second: int, given: Sequence[int]) -> Outcome:
        variables = [*given, first, second]
        discrete = sum(self._sample.sizes[variable] > 0 for variable in variables)
        if discrete == len(variables):
            return self._of_counts(self._counts(variables))
        return self._of_mixture(variables) if discrete else self._of_correlation(variables)

    @cached_property
    def _counter(self) -> Scorer:
        """To it, a gap is one more state."""
        sample = self._sample
        kept = [
            column if size else np.zeros(sample.rows, np.uint8) for column, size in zip(sample.columns, sample.sizes)
        ]
        sizes = [size + (variable in self._with_gaps) if size else 1 for variable, size in enumerate(sample.sizes)]
        return Scorer(Sample(sizes, kept, sample.weights), Score())

    def _complete(self, variables: list[int]) -> Sample:
        whole = self._sample
        part = Sample([whole.sizes[at] for at in variables], [whole.columns[at] for at in variables], whole.weights)
        if self._with_gaps.isdisjoint(variables):
            return part
        return part.take(np.flatnonzero(~np.any([part.is_gap(at) for at in range(len(variables))], axis=0)))

    def _counts(self, variables: list[int]) -> Numbers:
        """By stratum, and then by the last two."""
        shape = [self._sample.sizes[variable] for variable in variables]
        if math.prod(self._counter.sample.sizes[variable] for variable in variables) <= MOST_CELLS:
            return self._counter.counts(variables)[tuple(map(slice, shape))].reshape(-1, *shape[-2:])
        part, area = self._complete(variables), shape[-2] * shape[-1]
        strata = _strata(part, range(len(shape) - 2))
        # A stratum of one row adds nothing.
        is_shared = np.bincount(strata) > 1
        strata = np.where(is_shared, is_shared.cumsum(), 0)[strata]
        cells = strata * area + part.cases([len(shape) - 2, len(shape) - 1]) * (strata > 0)
        return np.bincount(cells, part.weights, (is_shared.sum() + 1) * area).reshape(-1, *shape[-2:]).astype(float)

    def _of_counts(self, counts: Numbers) -> Outcome:
        """States that a stratum never shows add no degrees of freedom."""
        first, second = counts.sum(axis=2), counts.sum(axis=1)
        totals = first.sum(axis=1)
        df = float((((first > 0).sum(axis=1) - 1) * ((second > 0).sum(axis=1) - 1))[totals > 0].sum())
        expected = first[:, :, None] * (second / np.where(totals > 0, totals, 1)[:, None])[:, None, :]
        is_used = (expected if self._is_pearson else counts) > 0
        seen, expected = counts[is_used], expected[is_used]
        statistic = (
            ((seen - expected) ** 2 / expected).sum() if self._is_pearson else 2 * seen @ np.log(seen / expected)
        )
        return _by_chi_square(float(statistic), df, float(totals.sum()))

    @cached_property
    def _scatter(self) -> tuple[Numbers, Numbers]:
        """Of all the continuous variables without gaps, beside each variable's place in it."""
        is_kept = [not size and at not in self._with_gaps for at, size in enumerate(self._sample.sizes)]
        return _scatter_within(self._sample, np.flatnonzero(is_kept).tolist(), [])[0], np.cumsum(is_kept) - 1

    def _of_correlation(self, variables: list[int]) -> Outcome:
        if self._with_gaps.isdisjoint(variables):
            whole, places = self._scatter
            scatter, rows = whole[np.ix_(places[variables], places[variables])], self._sample.total
        else:
            part = self._complete(variables)
            scatter, rows = _scatter_within(part, range(len(variables)), [])[0], part.total
        for pivot in range(len(variables) - 2):
            if scatter[pivot, pivot] > LEAST_VARIANCE * rows:
                scatter = scatter - np.outer(scatter[pivot], scatter[pivot] / scatter[pivot, pivot])
        df, (first, second) = rows - len(variables) - 1, scatter.diagonal()[-2:]
        if df <= 0 or min(first, second) <= LEAST_VARIANCE * rows:
            return Outcome(0.0, 1.0, max(df, 0.0), rows)
        correlation = scatter[-1, -2] / math.sqrt(first * second)
        z = math.atanh(correlation) * math.sqrt(df) if abs(correlation) < 1 else math.copysign(math.inf, correlation)
        return Outcome(z, math.erfc(abs(z) / math.sqrt(2)), df, rows)

    def _of_mixture(self, variables: list[int]) -> Outcome:
        """Each combination of the discrete variables has its own means, and all share one covariance."""
        part, first = self._complete(variables), len(variables) - 2
        given = list(range(first))
        sets = [*given, first, first + 1], given, [*given, first], [*given, first + 1]
        gain, df = (
            np.array([1, 1, -1, -1]) @ np.array([_mixed_fit(part, each) for each in sets]) if part.rows else (0, 0)
        )
        return _by_chi_square(2 * float(gain), float(df), part.total)


def _by_chi_square(statistic: float, df: float, rows: float) -> Outcome:
    statistic = max(statistic, 0.0)
    return Outcome(statistic, float(chdtrc(df, statistic)) if df > 0 else 1.0, df, rows)


def _strata(sample: Sample, variables: Sequence[int]) -> Numbers:
    """Numbers the combinations that occur."""
    strata = np.zeros(sample.rows, dtype=np.intp)
    for variable in variables:
        cells = strata * sample.sizes[variable] + sample.columns[variable]
        strata = ((np.bincount(cells) > 0).cumsum() - 1)[cells]
    return strata


def _scatter_within(sample: Sample, continuous: Sequence[int], discrete: Sequence[int]) -> tuple[Numbers, Numbers]:
    """The sums of products about each stratum's own means, and the strata's weights."""
    strata, weights = _strata(sample, discrete), np.ones(sample.rows) if sample.weights is None else sample.weights
    totals, centred = np.bincount(strata, weights), np.empty((len(continuous), sample.rows))
    for row, variable in zip(centred, continuous):
        row[:] = sample.columns[variable] - (np.bincount(strata, weights * sample.columns[variable]) / totals)[strata]
    return centred * weights @ centred.T, totals


def _mixed_fit(sample: Sample, variables: list[int]) -> tuple[float, float]:
    """The greatest log likelihood, but for terms that cancel in a test, and the count of free numbers."""
    continuous = [variable for variable in variables if not sample.sizes[variable]]
    scatter, totals = _scatter_within(
        sample, continuous, [variable for variable in variables if sample.sizes[variable]]
    )
    spread, width = (
        np.log(np.maximum(np.linalg.eigvalsh(scatter / sample.total), LEAST_VARIANCE)).sum(),
        len(continuous),
    )
    likelihood = xlogy(totals, totals / sample.total).sum() - sample.total * spread / 2
    return float(likelihood), totals.size * (1 + width) + width * (width + 1) / 2


def outcome_for(test: str, source: Any, first: Any, second: Any, given: Any, weights: Any) -> Outcome:
    table, asked = table_from(source), [str(name).strip() for name in (first, second, *listed(given))]
    headers = Names([name for name, _ in table.columns], {})
    for at, name in enumerate(asked):
        headers.one(name, ("first", "second", "given")[min(at, 2)])
        if name in asked[:at]:
            raise ModelError(f"the test names `{name}` twice")
    used = [
        (name, column)
        for name, column in table.columns
        if name in asked or (isinstance(weights, str) and name == weights)
    ]
    kinds = {"continuous" if test == "fisher-z" else "discrete": asked}
    cases = cases_of(source, table._replace(columns=used), kinds, weights, None)
    one, other, *rest = map(cases.names.index, asked)
    return Tester(cases.sample, is_pearson=test == "chi-square")(one, other, rest)
