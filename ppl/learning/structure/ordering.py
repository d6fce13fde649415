"""The search over orders, which `auto` uses.

The kernel draws each node's parents from a few candidates. Between its runs every node is tried against all the others,
which finds more candidates, and parents that only pay together.
"""

from __future__ import annotations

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


class OrderSearch:
    """It keeps its graph and its candidates, so it can go on with other rows."""

    def __init__(self, limits: Limits, seed: int) -> None:
        self._limits, self._seed, count = limits, seed, len(limits.required)
        self.graph = [list(parents) for parents in limits.required]
        self._order = list(range(count))
        self._candidates = [
            dict.fromkeys(np.flatnonzero(row).tolist() if count <= _TINY else ()) for row in limits.allowed
        ]

    def run(self, scorer: Scorer, kicks: int) -> Parents:
        """`kicks` is for each node. They start once plain moves have done most of what they can."""
        best, is_kicking = -np.inf, False
        for turn in range(_MOST_ROUNDS):
            report("searching", turn / _MOST_ROUNDS)
            self._widen(scorer, looks_ahead=any(self.graph))
            score = self._reorder(scorer, kicks * is_kicking)
            is_stuck = score <= best + layout.TIE
            if is_stuck and (is_kicking or not kicks):
                break
            best, is_kicking = score, is_stuck or turn > 0
        return self.graph

    def _link(self, first: int, second: int) -> None:
        for child, parent in ((first, second), (second, first)):
            if self._limits.allowed[child, parent]:
                self._candidates[child][parent] = None

    def _widen(self, scorer: Scorer, looks_ahead: bool) -> None:
        graph, limits, slack = self.graph, self._limits, max(_LEAST_SLACK, _WAIVED * scorer.score.edge_penalty)
        is_ancestor = ancestry(graph)
        for child in range(scorer.count):
            parents = list(graph[child])
            best, gains = scorer.gains(child, parents, limits.allowed[child])
            score, gains[parents] = best, -np.inf
            for other in np.argsort(-gains, kind="stable")[:_NEW_CANDIDATES].tolist():
                if gains[other] > -slack:
                    self._link(child, other)
            usable = limits.allowed[child] & ~is_ancestor[:, child]
            for _ in range(min(_STEPS_AHEAD, limits.most_parents - len(parents)) * looks_ahead):
                usable[parents] = False
                other = int(np.argmax(np.where(usable, gains, -np.inf)))
                if not usable[other] or gains[other] <= -slack:
                    break
                parents.append(other)
                score, gains = scorer.gains(child, parents, usable)
                if score > best + layout.TIE and len(parents) <= layout.MOST_CANDIDATES:
                    best, graph[child] = score, list(parents)
                    is_ancestor = ancestry(graph)
        for child, parents in enumerate(graph):
            for parent in parents:
                self._link(child, parent)
                # Turning this edge calls for these.
                for other in parents:
                    self._link(parent, other)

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
