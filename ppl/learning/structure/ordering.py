"""The search over orders, which `auto` uses.

The kernel draws each node's parents from a few candidates. Between its runs every node is tried against all the others,
which finds more candidates, and parents that only pay together.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from ppl.ir.operations import Numbers
from ppl.ir.order import components
from ppl.learning.structure.kernels import layout, orders
from ppl.learning.structure.limits import Limits
from ppl.learning.structure.sample import Parents, ancestry
from ppl.learning.structure.scoring import Scorer
from ppl.native.kernel import address_of
from ppl.progress import report

_NEW_CANDIDATES = 5
_MOST_ROUNDS = 12
# A graph gets the effort of at least so many nodes. In a tiny one, every node is a candidate for every other.
_SMALL, _TINY = 40, 10
_STEPS_AHEAD = 6
# A parent is worth a look if it would pay with this share of an edge's penalty waived, or else this much.
_WAIVED, _LEAST_SLACK = 0.75, 2.0
# Work is counted in processor cycles, roughly.
_CHUNK = 10**8
_KICK_WORK_FOR_EACH = 10**7
# In rows counted, where working out a score is like counting so many more.
_PAIR_WORK, _ROWS_LIKE_A_SCORE = 4 * 10**9, 20_000


class OrderSearch:
    """It keeps its graph and its candidates, so it can go on with other rows."""

    def __init__(self, limits: Limits, seed: int) -> None:
        self._limits, self._seed, count = limits, seed, len(limits.required)
        self.graph = [list(parents) for parents in limits.required]
        self._order, self._is_above = list(range(count)), ancestry(self.graph)
        self._candidates = [
            dict.fromkeys(np.flatnonzero(row).tolist() if count <= _TINY else ()) for row in limits.allowed
        ]
        # The families that have been tried against every other node on the present rows, and whether by looking ahead.
        self._widened: set[tuple[int, frozenset[int], bool]] = set()

    def run(self, scorer: Scorer, kicks: int) -> Parents:
        """`kicks` is for each node. They start once plain moves have done most of what they can."""
        best, is_kicking, has_tried_pairs = -np.inf, False, False
        self._widened.clear()
        for turn in range(_MOST_ROUNDS):
            report("searching", turn / _MOST_ROUNDS)
            self._widen(scorer, looks_ahead=turn > 0 or any(self.graph))
            if is_kicking and not has_tried_pairs:
                has_tried_pairs = True
                self._try_pairs(scorer)
            self._link_families()
            score = self._reorder(scorer, kicks * is_kicking)
            is_stuck = score <= best + layout.TIE
            if is_stuck and is_kicking:
                break
            best, is_kicking = score, is_stuck or turn > 0
        return self.graph

    def _link(self, first: int, second: int) -> None:
        for child, parent in ((first, second), (second, first)):
            if self._limits.allowed[child, parent]:
                self._candidates[child][parent] = None

    def _link_families(self) -> None:
        """Turning an edge calls for its parent to have the child's other parents."""
        for child, parents in enumerate(self.graph):
            for first, second in combinations([child, *parents], 2):
                self._link(first, second)

    def _widen(self, scorer: Scorer, looks_ahead: bool) -> None:
        slack = max(_LEAST_SLACK, _WAIVED * scorer.score.edge_penalty)
        self._is_above = ancestry(self.graph)
        for child, parents in enumerate(self.graph):
            if (family := (child, frozenset(parents), looks_ahead)) in self._widened:
                continue
            self._widened.add(family)
            gains = scorer.gains(child, parents, self._limits.allowed[child])[1]
            gains[parents] = -np.inf
            promising = [
                other for other in np.argsort(-gains, kind="stable")[:_NEW_CANDIDATES].tolist() if gains[other] > -slack
            ]
            for other in promising:
                self._link(child, other)
            if usable := [other for other in promising if not self._is_above[other, child]][:looks_ahead]:
                self._look_ahead(scorer, child, usable[0], slack)

    def _try_pairs(self, scorer: Scorer) -> None:
        """Finds two parents that tell nothing singly, as for an exclusive or. That takes the cube of the nodes, so in
        all but tiny graphs it is only for those without parents, and for as many of them as is affordable.
        """
        count = scorer.count
        children = [node for node in range(count) if count <= _TINY or not self.graph[node]]
        for child in children[: _PAIR_WORK // (count * count * (scorer.sample.rows + _ROWS_LIKE_A_SCORE))]:
            for first in np.flatnonzero(self._limits.allowed[child]).tolist():
                if first not in self.graph[child] and not self._is_above[first, child]:
                    self._look_ahead(scorer, child, first, 0.0)

    def _look_ahead(self, scorer: Scorer, child: int, first: int, slack: float) -> None:
        """Adds `first`, then others while they lose less than `slack`, and keeps the best of these sets."""
        parents, usable = list(self.graph[child]), self._limits.allowed[child] & ~self._is_above[:, child]
        best, other = scorer.family(child, parents), first
        for _ in range(min(_STEPS_AHEAD, min(self._limits.most_parents, layout.MOST_CANDIDATES) - len(parents))):
            parents.append(other)
            usable[parents] = False
            score, gains = scorer.gains(child, parents, usable)
            if score > best + layout.TIE:
                best, self.graph[child] = score, list(parents)
                self._is_above = ancestry(self.graph)
            other = int(gains.argmax())
            if not gains[other] > -slack:
                break

    def _reorder(self, scorer: Scorer, kicks: int) -> float:
        count, graph = scorer.count, self.graph
        candidates = np.full((count, layout.CANDIDATE_ROW), -1)
        slots, state = np.full((count, count), layout.NO_SLOT, np.uint8), np.zeros((layout.STATE_ROWS, count), np.int64)
        state[layout.ORDER] = [node for (node,) in components(self._order, graph.__getitem__)]
        state[layout.POSITION] = state[layout.ORDER].argsort()
        for node, required in enumerate(self._limits.required):
            # The latest candidates come first, in case there are too many.
            own = list(dict.fromkeys([*required, *graph[node], *reversed(self._candidates[node])]))[
                : layout.MOST_CANDIDATES
            ]
            candidates[node, : len(own)], slots[node, own] = own, range(len(own))
            state[layout.CHOSEN, node] = (1 << len(graph[node])) - 1
        arrays: dict[int, Numbers] = {
            layout.CANDIDATES: candidates,
            layout.SLOTS: slots,
            layout.REQUIRED: np.array([(1 << len(parents)) - 1 for parents in self._limits.required]),
            layout.STATE: state,
            layout.SAVED: state.copy(),
            layout.TRIAL: np.zeros(2 * count, dtype=np.int64),
            layout.QUEUE: np.zeros(count + 1, dtype=np.int64),
            layout.IS_QUEUED: np.zeros(count, dtype=np.uint8),
        }
        numbers = {slot: address_of(array) for slot, array in arrays.items()}
        numbers |= {layout.MOST_PARENTS: self._limits.most_parents, layout.RANDOM: self._seed}
        search = np.array([numbers[slot] for slot in range(layout.SEARCH_SLOTS)])
        done, kicks, budget = 0, kicks * max(count, _SMALL), _KICK_WORK_FOR_EACH * max(count, _SMALL)
        while (done := int(orders.improve(scorer.slots, search, done, kicks, _CHUNK))) >= 0:
            budget -= _CHUNK * (done > count)
            kicks = kicks if budget > 0 else done - count
        self._seed, self._order = int(search[layout.RANDOM]), state[layout.ORDER].tolist()
        is_chosen = (state[layout.CHOSEN, :, None] >> np.arange(candidates.shape[1]) & 1).astype(bool)
        self.graph = [own[chosen].tolist() for own, chosen in zip(candidates, is_chosen)]
        return float(state[layout.SCORES].view(np.float64).sum())
