"""Each node's law given its parents, fitted to a sample without gaps."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.ir.operations import Numbers
from ppl.learning.structure.kernels.scores import LEAST_VARIANCE, SPARE_ROWS
from ppl.learning.structure.sample import Parents, Sample
from ppl.learning.tables.smoothing import Smoothing


class Table(NamedTuple):
    """`probabilities` has an axis for each of `family`, which ends in the node."""

    family: list[int]
    probabilities: Numbers

    def log_density(self, sample: Sample, rows: Numbers) -> Numbers:
        return np.asarray(np.log(self.probabilities.ravel()[sample.cases(self.family, rows)]))


class Regression(NamedTuple):
    """For each case of the discrete parents: an intercept and a slope for each continuous one, and an sd."""

    family: list[int]
    coefficients: Numbers
    sds: Numbers

    def log_density(self, sample: Sample, rows: Numbers) -> Numbers:
        cases, values = sample.cases(self.family, rows), _values(sample, self.family, rows)
        residuals = values[:, -1] - (values[:, :-1] * self.coefficients[cases]).sum(axis=1)
        return np.asarray(-np.log(self.sds[cases]) - (residuals / self.sds[cases]) ** 2 / 2)


Law = Table | Regression


def _values(sample: Sample, family: list[int], rows: Numbers | slice) -> Numbers:
    columns = [sample.columns[member][rows] for member in family if not sample.sizes[member]]
    return np.column_stack([np.ones(len(columns[0])), *columns])


def _regression(sample: Sample, family: list[int]) -> Regression:
    """Least squares. A case with too few rows gets the node's overall mean and sd."""
    cases, values = sample.cases(family), _values(sample, family, slice(None))
    count, width = math.prod(max(1, sample.sizes[member]) for member in family), values.shape[1] - 1
    weights = np.ones(sample.rows) if sample.weights is None else sample.weights
    mean = np.average(values[:, -1], weights=weights)
    coefficients, variances = (
        np.zeros((count, width)),
        np.full(count, np.average((values[:, -1] - mean) ** 2, weights=weights)),
    )
    coefficients[:, 0] = mean
    values *= np.sqrt(weights)[:, None]
    totals, stops, order = np.bincount(cases, weights), np.bincount(cases).cumsum(), cases.argsort(kind="stable")
    for case in np.flatnonzero(totals >= width - 1 + SPARE_ROWS):
        own = values[order[stops[case - 1] if case else 0 : stops[case]]] if count > 1 else values
        coefficients[case] = np.linalg.lstsq(own[:, :-1], own[:, -1], rcond=math.sqrt(LEAST_VARIANCE))[0]
        variances[case] = ((own[:, -1] - own[:, :-1] @ coefficients[case]) ** 2).sum() / totals[case]
    return Regression(family, coefficients, np.sqrt(np.maximum(variances, LEAST_VARIANCE)))


def fitted_laws(
    sample: Sample, graph: Parents, smoothing: Smoothing, counts: Callable[[list[int]], Numbers]
) -> list[Law]:
    families = ([*sorted(parents), child] for child, parents in enumerate(graph))
    return [
        Table(family, smoothing.table(counts(family))) if sample.sizes[family[-1]] else _regression(sample, family)
        for family in families
    ]
