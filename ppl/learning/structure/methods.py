"""From a sample to a graph, by each method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.learning.structure.climbing import climb_with_restarts
from ppl.learning.structure.gaps import Filling
from ppl.learning.structure.limits import Limits
from ppl.learning.structure.ordering import OrderSearch
from ppl.learning.structure.sample import Parents, Sample
from ppl.learning.structure.scoring import Score, Scorer, score_for
from ppl.learning.structure.separating import Separator, Test
from ppl.learning.structure.settings import Settings
from ppl.learning.structure.trees import best_tree, narrowed
from ppl.structure.equivalence import Pattern, pattern_of

# A long table is first searched on this many of its rows, which settles most of the graph.
_FIRST_ROWS = 20_000
_FILLINGS, _SWEEPS = 5, 4


class Found(NamedTuple):
    """`scorer` and `filling` are what the search ended with, if it had them."""

    graph: Parents
    open_edges: Sequence[tuple[int, int]] = ()
    blankets: list[set[int]] | None = None
    scorer: Scorer | None = None
    filling: Filling | None = None


@dataclass(frozen=True)
class Search:
    settings: Settings
    limits: Limits
    names: list[str]
    root: int
    target: int | None

    def run(self, sample: Sample) -> Found:
        if self.settings.uses_tests:
            settings = self.settings
            separator = Separator(self._test(sample), settings.alpha, sample.sizes, self.limits, settings.max_given)
            return Found(*(separator.pc() if settings.method == "pc" else separator.grow_shrink()))
        if not sample.with_gaps:
            return self._by_score(sample)
        # Structural EM. Values drawn at random blur every column, so a first search would join nearly everything.
        filling = Filling(sample, self.settings.seed)
        graph = best_tree(self._scorer(filling.sample), self.limits.loosened(), spans=False)
        present = 1 - sum(sample.is_gap(variable).mean() for variable in sample.with_gaps) / len(sample.sizes)
        for _ in range(_FILLINGS):
            filling.redraw(graph, _SWEEPS)
            graph = self._by_score(filling.sample, present).graph
        return Found(graph, filling=filling)

    def pattern(self, found: Found) -> Pattern[int]:
        edges = [(parent, child) for child, parents in enumerate(found.graph) for parent in parents]
        pattern = pattern_of(edges, [edge for edge in edges if self.limits.is_known(*edge)])
        # Tests that contradict each other can leave an edge open which the graph, taken alone, would not.
        for first, second in found.open_edges:
            pattern.parents[first].discard(second)
            pattern.parents[second].discard(first)
        return pattern

    def _scorer(self, sample: Sample, present: float = 1.0) -> Scorer:
        settings = self.settings
        is_tree = settings.method in ("chow-liu", "tan")
        return Scorer(sample, Score() if is_tree else score_for(settings.score, sample, settings.prior_rows, present))

    def _by_score(self, sample: Sample, present: float = 1.0) -> Found:
        scorer = self._scorer(sample, present)
        return Found(self._searched(scorer, present), scorer=scorer)

    def _searched(self, scorer: Scorer, present: float) -> Parents:
        settings, limits, sample = self.settings, self.limits, scorer.sample
        for child, parents in enumerate(limits.required):
            if parents and scorer.family(child, parents) == -np.inf:
                raise ModelError(f"there are too few rows for the parents that `{self.names[child]}` must have")
        if settings.method in ("chow-liu", "tan"):
            return best_tree(scorer, limits, self.root, self.target)
        if settings.method in ("hill-climbing", "tabu"):
            return climb_with_restarts(scorer, limits, settings.tabu, settings.restarts, settings.seed)
        search = OrderSearch(limits, settings.seed)
        if sample.rows > 3 * _FIRST_ROWS:
            rows = np.random.default_rng(settings.seed).choice(sample.rows, _FIRST_ROWS, replace=False)
            search.run(self._scorer(sample.take(np.sort(rows)), present), settings.restarts)
        graph = search.run(scorer, settings.restarts)
        return narrowed(scorer, limits, graph, settings.treewidth) if settings.method == "treewidth" else graph

    def _test(self, sample: Sample) -> Test:
        own, names = self.settings.test, self.names

        def by_name(first: int, second: int, given: Sequence[int]) -> tuple[float, float]:
            answer = own(names[first], names[second], [names[member] for member in given])
            p_value = getattr(answer, "p_value", answer)
            if not isinstance(p_value, Real | np.bool_) or not 0 <= float(p_value) <= 1:
                raise ModelError(f"`test` must give a p-value, or True for independence, not {answer!r}")
            return float(p_value), 0.0

        if callable(own):
            return by_name
        from ppl.learning.structure.independence import Tester

        tester = Tester(sample, is_pearson=own == "chi-square")

        def built_in(first: int, second: int, given: Sequence[int]) -> tuple[float, float]:
            outcome = tester(first, second, given)
            return outcome.p_value, -abs(outcome.statistic)

        return built_in
