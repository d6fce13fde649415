"""The generated code of an EM iteration: totals, the sums of each closed form, and the gradient for all else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ppl.backends.chains.code import Blocks
from ppl.backends.chains.sharing import Sharing
from ppl.backends.mcmc.hamiltonian.coordinates import Coordinates
from ppl.backends.mcmc.hamiltonian.gradient import Gradient, derivations
from ppl.backends.mcmc.state import Layout, Room
from ppl.factors.pieces import reading
from ppl.factors.sequences import Chains
from ppl.ir.arrays import constant_array
from ppl.ir.operations import Numbers
from ppl.ir.terms import ONE, ZERO, Term, const, load
from ppl.learning.em.addends import varying_part
from ppl.learning.em.cases import enumerated
from ppl.learning.em.freeing import Twins
from ppl.learning.em.updates import Update, closed_forms, in_stages
from ppl.native.module import Module
from ppl.native.statements import Function, Put, Statement


class Pass(NamedTuple):
    """The numbers of three functions: for the factors outside any chains, and for the chains' own terms and ties."""

    direct: int | None
    own: int | None = None
    tie: int | None = None


class Machine:
    """It depends on the model's structure, and on the data only where no chains stand for a factor."""

    def __init__(
        self,
        twins: Twins,
        chains: Chains | None,
        sharing: Sharing | None,
        row_weights: Numbers | None,
        prior_share: float,
    ) -> None:
        graph = twins.graph
        self.layout = layout = Layout(graph)
        self.room = room = Room(layout, 0)
        self.blocks = Blocks(chains, sharing, room, layout.planes) if chains and sharing else None
        self._functions = list(self.blocks.functions) if self.blocks else []
        self.enumerated, self._totals = [], room.array("totals", 2)
        totals: list[Statement] = [Put(self._totals, ZERO + at, ZERO) for at in range(2)]
        for factor in (factor for factor in graph.factors if not chains or factor not in chains.factors):
            is_prior, weight = twins.is_prior(factor), ONE
            if is_prior and prior_share != 1:
                weight = const(prior_share)
            if row_weights is not None and not is_prior:
                weight = load(constant_array(row_weights), factor.axes[0].over)
            for each in enumerated(graph, room, factor, twins.hidden, weight):
                self.enumerated.append(each)
                if each.cells is None:
                    totals += each.weighted.looped([Put(self._totals, ZERO + is_prior, each.weighted.value, True)])
        self.pieces = [each.weighted for each in self.enumerated]
        self.pieces += [self.blocks.own, self.blocks.tie] if self.blocks else []
        self.refresh = self._function(layout.refresh({param.stored for param in twins.free}))
        # It gives the log density of the data that no hidden node bears on, and leaves the log prior.
        self.totals = self._function(totals, load(self._totals))
        updates = closed_forms(graph, twins.free, self.pieces)
        self.rest = [param for param in twins.free if not any(param in update.params for update in updates)]
        if self.rest and not twins.hidden:
            # Taking turns would only slow a climb that has no E-step to wait for.
            updates, self.rest = [], twins.free
        self.stages = [(stage, self._gathering(stage)) for stage in in_stages(graph, updates)]
        if self.rest:
            self._differentiate(twins)
        self.module = Module(layout.planes, layout.local, self.blocks.lengths if self.blocks else None)
        self.addresses = self.module.compile(self._functions)

    @property
    def log_prior_cell(self) -> int:
        return self.layout.local[self._totals] + 1

    def _function(self, body: Sequence[Statement], result: Term = ZERO) -> int:
        self._functions.append(Function(body, result))
        return len(self._functions) - 1

    def _pass(self, bodies: Sequence[Sequence[Statement]]) -> Pass:
        """Given what to do for each piece."""
        count = len(self.enumerated)
        direct = [statement for body in bodies[:count] for statement in body]
        return Pass(*(self._function(body) if body else None for body in (direct, *bodies[count:])))

    def _gathering(self, stage: Sequence[Update]) -> Pass:
        by_update = [update.gather(self.room, self.pieces) for update in stage]
        return self._pass([[statement for body in bodies for statement in body] for bodies in zip(*by_update)])

    def _differentiate(self, twins: Twins) -> None:
        graph, varies = twins.graph, reading(twins.graph, [param.stored for param in self.rest])
        self.coordinates = coordinates = Coordinates(graph, self.room, self.rest, ())
        assignments = [each._replace(log_jacobian=ZERO) for each in coordinates.assignments]
        pieces = [piece._replace(term=varying_part(piece.term, varies)) for piece in self.pieces]
        self.gradient = gradient = Gradient(
            graph, self.room, coordinates.q, [*assignments, *derivations(graph, self.layout)], [], pieces, True
        )
        self.inverse, self.forward = self._function(coordinates.inverse), self._function(gradient.forward)
        self.between, self.backward = self._pass(gradient.between), self._function(gradient.backward, gradient.total)
