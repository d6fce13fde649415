"""How often each edge is found again in other samples."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from functools import partial

import numpy as np

from ppl.learning.structure.methods import Search
from ppl.learning.structure.sample import Sample
from ppl.progress import listener, report
from ppl.structure.equivalence import Pattern
from ppl.threads import in_threads
from ppl.workers import Copies, Workers

_LARGEST_COUNT = 2**53


def _half(sample: Sample, rng: np.random.Generator) -> Sample:
    """Half of the cases vary as much as a full sample drawn with replacement, whose repeats would feign dependence."""
    if sample.weights is None:
        return sample.take(np.sort(rng.choice(sample.rows, -(-sample.rows // 2), replace=False)))
    whole = np.floor(np.minimum(sample.weights, _LARGEST_COUNT))
    weights = rng.binomial(whole.astype(np.int64), 0.5) + (sample.weights - whole) * rng.integers(2, size=sample.rows)
    return Sample(sample.sizes, sample.columns, weights).take(np.flatnonzero(weights)) if weights.any() else sample


def _again(search: Search, sample: Sample, number: int) -> Pattern[int]:
    quiet = listener.set(None)
    try:
        return search.pattern(search.run(_half(sample, np.random.default_rng([search.settings.seed, number]))))
    finally:
        listener.reset(quiet)


def _patterns(search: Search, sample: Sample, workers: Workers | None) -> Iterable[Pattern[int]]:
    again, numbers = partial(_again, search, sample), range(search.settings.bootstrap)
    if workers is None:
        return in_threads(again, numbers, search.settings.threads)
    with closing(Copies(workers, partial(partial, again))) as copies:
        return copies.map(operator.call, numbers, "bootstrap")


def edge_shares(
    search: Search, sample: Sample, workers: Workers | None = None
) -> tuple[Counter[tuple[int, int]], Counter[tuple[int, int]]]:
    """In how many samples each ordered pair is joined, and in how many the edge must run that way."""
    settings = search.settings
    joined, directed = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for done, pattern in enumerate(_patterns(search, sample, workers)):
        report("bootstrap", done / settings.bootstrap)
        ways = [way for edge in pattern.edges for way in (edge, edge[::-1])]
        joined.update(ways)
        directed.update((parent, child) for parent, child in ways if parent in pattern.parents[child])
    return joined, directed
