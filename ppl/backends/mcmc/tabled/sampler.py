"""The sampler for a network of tables: its steps, its starts, and its test for modes that the chains missed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl.backends.finite import impossible
from ppl.backends.mcmc.blocks import MANY
from ppl.backends.mcmc.machine import Chain, Sampler, Visited
from ppl.backends.mcmc.starts import no_start
from ppl.backends.mcmc.state import Positions
from ppl.backends.mcmc.steps import Step
from ppl.backends.mcmc.tabled.blocks import Blocks, Drawing, Policy, block_step, plan_blocks
from ppl.backends.mcmc.tabled.sites import barren_step, site_steps
from ppl.backends.mcmc.tabled.ties import Ties
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.networks.grounding import network_of
from ppl.networks.structure import Potentials

# While a start is sought, a zero has a weight of this log, or of one low enough that the last zeros are left.
_MILD = -2.5
_SEARCH_ROUNDS, _SWEEPS_IN_ROUND = 122, 5
# A scout has found an element where the chains did once its mean over a window of sweeps is within so many sds.
_SCOUTS, _WINDOW, _NEAR = 12, 16, 1.5


class _Sweeps(Sampler):
    """The steps that depend on the state, with any weights for the tables."""

    def __init__(self, ties: Ties, blocks: Blocks, potentials: Potentials, closing: Sequence[Step] = ()) -> None:
        self._drawings = [Drawing(block, tree, potentials, False, turns) for block, tree, turns in blocks.overlapping]
        steps = site_steps(ties, potentials, blocks.singles) if blocks.singles.size else []
        if self._drawings:
            sizes = np.array([drawing.block.unknowns.size for drawing in self._drawings])
            steps.append(block_step(ties, self._drawings, sizes, False))
        is_tied = ties.touched(ties.is_tie)
        for block, _ in blocks.apart:
            is_tied[block.unknowns] = False
        super().__init__(Positions(ties.graph), [*steps, *closing], np.flatnonzero(is_tied))


class TableSampler(_Sweeps):
    may_drift = False

    def __init__(self, ties: Ties, policy: Policy) -> None:
        blocks = plan_blocks(ties, policy)
        self._ties, self._blocks, self._policy = ties, blocks, policy
        self._apart = [Drawing(block, tree, ties.potentials, True) for block, tree in blocks.apart]
        closing = [block_step(ties, self._apart, blocks.group_sizes, True)] if self._apart else []
        super().__init__(ties, blocks, ties.potentials, closing + ([barren_step(ties)] if ties.barren.size else []))

    @staticmethod
    def of(graph: FactorGraph, only_zeros: bool, most_bytes: float) -> TableSampler:
        return TableSampler(Ties(graph, network_of(graph, whole=True)), Policy(only_zeros, most_bytes))

    @cached_property
    def stronger(self) -> Sampler | None:
        if self._policy.only_zeros or self._policy.is_thorough or not self.at_risk.size:
            return None
        other = TableSampler(self._ties, self._policy._replace(is_thorough=True))
        has_more = other.at_risk.size < self.at_risk.size or self._blocks.has_loose_zeros
        return other if has_more or (other._blocks.overlapping and self.at_risk.size <= MANY) else None

    def prepare(self) -> None:
        for drawing in self._apart:
            drawing.is_possible()

    def start(self, graph: FactorGraph, chains: Sequence[Chain], rng: np.random.Generator) -> None:
        ties = self._ties
        settled = ties.potentials.logs[ties.offsets[ties.widths == 0]]
        if np.any(settled == -np.inf) or not all(drawing.is_possible() for drawing in self._apart):
            raise impossible(graph)
        for number, chain in enumerate(chains):
            # A strongly coupled field has a mode at each extreme, and chains must start in both to disagree.
            for table in self._place(chain, number if number < 2 else rng.random(ties.swept.size), rng)[:1]:
                if not self._blocks.exposed.size:
                    raise impossible(graph)
                factor, instance = ties.network.origin(table)
                place = graph.instances(factor).indices[INSTANCE].searchsorted(instance)
                raise no_start(graph, f"{graph.describe(factor, int(place))} stays impossible")

    def _place(self, chain: Chain, levels: Numbers | int, rng: np.random.Generator) -> Numbers:
        """Put each unknown so far along its values, and seek a possible state. Gives the tables that stay at 0."""
        ties, state = self._ties, chain.state[: self._ties.sizes.size]
        state[:], sizes = ties.known, ties.sizes[ties.swept]
        state[ties.swept] = np.minimum(np.floor(levels * sizes), sizes - 1)
        if not (ties.has_zero & ties.is_active).any():
            return np.zeros(0, dtype=np.int64)
        chain.run(0)
        if not self._blocks.exposed.size:
            # Each zero lies within one step, so a sweep finds a possible state if there is any.
            chain.run(1)
            return ties.broken(state)
        mild, harsh = (chain.beside(sampler, rng) for sampler in self._lenient)
        for turn in range(_SEARCH_ROUNDS):
            if not ties.broken(state).size:
                break
            (mild if turn % 4 == 2 else harsh).run(_SWEEPS_IN_ROUND if turn else 1)
        return ties.broken(state)

    @cached_property
    def _lenient(self) -> list[Sampler]:
        """Samplers to which all possible states are alike, and a zero is only unlikely."""
        ties, samplers = self._ties, list[Sampler]()
        for log in (_MILD, 2 * _MILD - math.log(np.count_nonzero(ties.has_zero))):
            logs = np.where(ties.potentials.logs == -np.inf, log, 0.0)
            floors = np.where(ties.has_zero, log, 0.0)
            potentials = Potentials(ties.potentials.offsets, np.zeros_like(floors), floors, np.exp(logs), logs.view)
            samplers.append(_Sweeps(ties, self._blocks, potentials))
        return samplers

    def trapped(self, graph: FactorGraph, chain: Chain, visited: Visited, rng: np.random.Generator) -> int | None:
        """A few chains may all fall into one mode by chance, so scouts start far apart and must each come to it."""
        scout = chain.beside(self, rng, shares_state=False)
        for _ in range(_SCOUTS):
            if self._place(scout, rng.random(self._ties.swept.size), rng).size:
                continue
            away, means, sds = visited.elements, visited.means, visited.sds
            for _ in range(0, visited.sweeps, _WINDOW):
                total = np.zeros(away.size)
                for _ in range(_WINDOW):
                    scout.run(1)
                    total += scout.state[away]
                is_away = np.abs(total / _WINDOW - means) > _NEAR * sds + 1e-9
                away, means, sds = away[is_away], means[is_away], sds[is_away]
                if not away.size:
                    break
            else:
                return int(away[0])
        return None
