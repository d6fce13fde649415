"""Hill climbing: adding, dropping or turning one edge at a time, with a tabu list and restarts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np

from ppl.ir.operations import Numbers
from ppl.learning.structure.kernels.layout import TIE
from ppl.learning.structure.limits import Limits
from ppl.learning.structure.sample import Parents, ancestry
from ppl.learning.structure.scoring import Scorer
from ppl.progress import report

# The edges that a move adds or drops, each as (child, parent).
Move = tuple[tuple[int, int], ...]
# A restart drops or turns this share of the edges.
_SHAKEN, _FEWEST_SHAKEN = 0.25, 3
# Of one edge, on a walk among graphs that score the same.
_MOST_TURNS = 3


class _Climber:
    def __init__(self, scorer: Scorer, limits: Limits, start: Parents) -> None:
        self._scorer, self._limits, count = scorer, limits, scorer.count
        self.graph = [list(parents) for parents in start]
        self._is_edge, self._is_above = np.zeros((count, count), dtype=bool), ancestry(start)
        self.scores, self._gains = [0.0] * count, np.empty((count, count))
        for child, parents in enumerate(start):
            self._is_edge[child, parents] = True
            self._rescore(child)

    def _rescore(self, child: int) -> None:
        limits, parents = self._limits, self.graph[child]
        wanted = limits.allowed[child] if len(parents) < limits.most_parents else self._is_edge[child]
        self.scores[child], self._gains[child] = self._scorer.gains(child, parents, wanted)
        for parent in limits.required[child]:
            self._gains[child, parent] = -np.inf

    def best_move(self, is_barred: Numbers | None) -> tuple[float, Move]:
        gains = self._gains if is_barred is None else np.where(is_barred, -np.inf, self._gains)
        single = np.where(self._is_above.T, -np.inf, gains).ravel()
        best = float(single.max())
        child, parent = divmod(int((single >= best - TIE).argmax()), len(gains))
        # An edge often scores the same both ways. It ends better, on the whole, if it points at the less certain node.
        if single[parent * len(gains) + child] >= best - TIE and self.scores[child] > self.scores[parent] + TIE:
            child, parent = parent, child
        children, parents = self._is_edge.nonzero()
        turning = gains[children, parents] + gains[parents, children]
        better = (turning > best + TIE).nonzero()[0].tolist()
        for at in sorted(better, key=lambda at: -round(float(turning[at]) / TIE)):
            if self._can_turn(head := int(children[at]), tail := int(parents[at])):
                return float(turning[at]), ((head, tail), (tail, head))
        return best, ((child, parent),)

    def _can_turn(self, child: int, parent: int) -> bool:
        return not any(self._is_above[other, parent] for other in self.graph[child] if other != parent)

    def after(self, move: Move) -> Parents:
        graph = list(self.graph)
        for child, parent in move:
            kept = [other for other in graph[child] if other != parent]
            graph[child] = kept if self._is_edge[child, parent] else [*kept, parent]
        return graph

    def make(self, move: Move) -> None:
        self.graph, (child, parent) = self.after(move), move[0]
        if self._is_edge[child, parent]:
            self._is_above = ancestry(self.graph)
        else:
            self._is_above[self._is_above[:, child]] |= self._is_above[parent]
        for child, parent in move:
            self._is_edge[child, parent] ^= True
            self._rescore(child)

    def cross_plateau(self) -> None:
        """Turns edges that score the same both ways, the least turned first, until some move gains."""
        turns: Counter[frozenset[int]] = Counter()
        while self.best_move(None)[0] <= TIE:
            children, parents = self._is_edge.nonzero()
            is_level = np.abs(self._gains[children, parents] + self._gains[parents, children]) <= TIE
            level = (
                edge
                for edge in zip(children[is_level].tolist(), parents[is_level].tolist())
                if turns[frozenset(edge)] < _MOST_TURNS and self._can_turn(*edge)
            )
            if not (edge := min(level, key=lambda edge: turns[frozenset(edge)], default=None)):
                return
            turns[frozenset(edge)] += 1
            self.make((edge, edge[::-1]))

    def shake(self, rng: np.random.Generator) -> None:
        edges = np.argwhere(self._is_edge)
        for child, parent in rng.permutation(edges)[: max(_FEWEST_SHAKEN, int(_SHAKEN * len(edges)))].tolist():
            can_turn = self._can_turn(child, parent) and self._gains[parent, child] > -np.inf
            if self._gains[child, parent] > -np.inf:
                self.make(((child, parent), (parent, child)) if can_turn and rng.random() < 0.5 else ((child, parent),))


def climb(
    scorer: Scorer, limits: Limits, start: Parents, tabu: int = 0, fits: Callable[[Parents], bool] | None = None
) -> Parents:
    """With `tabu`, it goes on for so many moves past the best graph, and leaves alone the pairs of the latest ones.

    It makes no move to a graph that `fits` refuses.
    """
    climber = _Climber(scorer, limits, start)
    best, best_score, steps, best_step = climber.graph, sum(climber.scores), 0, 0
    walked_at = -1
    free_from = np.zeros((scorer.count, scorer.count)) if tabu or fits else None
    while True:
        # Nothing is tabu on the way to the first summit, so a tabu search does no worse than a plain one.
        gain, move = climber.best_move(None if free_from is None else free_from > steps)
        if gain <= TIE and walked_at < best_step == steps and not fits:
            walked_at = steps
            climber.cross_plateau()
            continue
        if gain == -np.inf or (gain <= TIE and steps - best_step >= tabu):
            return best
        if free_from is not None and fits and not fits(climber.after(move)):
            free_from[move[-1]] = np.inf
            continue
        climber.make(move)
        steps += 1
        if (score := sum(climber.scores)) > best_score + TIE:
            best, best_score, best_step = climber.graph, score, steps
        elif free_from is not None:
            # In a small graph, a long list would soon hold every pair.
            free_from[move[0]] = free_from[move[0][::-1]] = steps + min(tabu, scorer.count // 2)


def climb_with_restarts(scorer: Scorer, limits: Limits, tabu: int, restarts: int, seed: int) -> Parents:
    best = climb(scorer, limits, limits.required, tabu)
    for restart in range(restarts):
        report("searching", restart / restarts)
        shaken = _Climber(scorer, limits, best)
        shaken.shake(np.random.default_rng([seed, restart]))
        found = climb(scorer, limits, shaken.graph, tabu)
        best = found if scorer.total(found) > scorer.total(best) + TIE else best
    return best
