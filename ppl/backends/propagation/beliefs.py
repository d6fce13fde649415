"""What can soundly be read from settled messages."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ppl.backends.propagation.messages import Messages
from ppl.errors import Intractable, listing
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.ir.reads import reads_of
from ppl.results.exact import ExactAnswer
from ppl.results.marginal import Estimates
from ppl.results.posterior import Quantity

_USE_ANOTHER = 'use `method="junction-tree"`, or a sampler'


class Beliefs(ExactAnswer):
    """Exact if there is a `log_evidence`, which is to say on a forest."""

    def __init__(self, graph: FactorGraph, messages: Messages, beliefs: Numbers, log_evidence: float | None) -> None:
        super().__init__(graph, 0.0)
        self.exact, self.log_evidence = log_evidence is not None, log_evidence
        self._messages, self._beliefs = messages, beliefs
        self.iterations = 1

    @cached_property
    def _eliminated(self) -> ExactAnswer:
        """On a forest, for what no one table's belief holds."""
        from ppl.backends.trees.answer import Eliminated, Solver
        from ppl.backends.trees.planning import MOST_BYTES, Asked

        assert self.log_evidence is not None
        network = self._messages.schedule.network
        nothing = Asked(network.structure), np.zeros(0)
        return Eliminated(self.graph, Solver(network, MOST_BYTES, None), self.log_evidence, [nothing])

    def estimate(self, quantity: Quantity) -> Estimates:
        """A reduction may be too wide to list its cases, which elimination need not do."""
        is_wide = self.exact and not quantity.node and any(read.loops for read in reads_of(quantity.value.term))
        if not is_wide:
            try:
                return super().estimate(quantity)
            except Intractable:
                if not self.exact:
                    raise
        return self._eliminated.estimate(quantity)

    def joints(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
        schedule = self._messages.schedule
        if len(shape) == 1:
            return np.asarray(self._beliefs[schedule.wiring.belief_at[scope] + np.arange(shape[0])])
        found = self._messages.table_joints(scope, math.prod(shape))
        apart = np.flatnonzero(~found.any(axis=1))
        if apart.size:
            if not self.exact:
                names = listing(f"`{self.graph.element_name(element)}`" for element in scope[apart[0]])
                message = f"{names} share no table, so loopy belief propagation says nothing of them together"
                raise Intractable(message, help=_USE_ANOTHER)
            found[apart] = self._eliminated.joints(scope[apart], shape).reshape(apart.size, -1)
        return found.reshape(-1, *shape)

    def draw_unknowns(self, size: int, rng: np.random.Generator) -> Numbers:
        if not self.exact:
            raise Intractable("loopy belief propagation makes no draws", help=_USE_ANOTHER)
        return np.asarray(self._messages.decode(size, rng)[self.graph.unknown_elements()])
