"""The log joint over unbounded coordinates, as compiled code that Python can call."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppl.backends.mcmc.hamiltonian.step import Density
from ppl.backends.mcmc.hamiltonian.summing import Summed
from ppl.backends.mcmc.machine import Chain, Code
from ppl.backends.mcmc.starts import GeneratedSampler
from ppl.backends.mcmc.state import Layout
from ppl.backends.modes.climbing import Point
from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.factors.graph import FactorGraph
from ppl.factors.sequences import Chains
from ppl.ir.evaluate import ranks_within
from ppl.ir.operations import Numbers
from ppl.ir.terms import subterms
from ppl.results.cases import nodes_read


class Compiled:
    """What serves any data with the same structure."""

    def __init__(
        self, graph: FactorGraph, nodes: Sequence[Variable], summed: Sequence[Summed], chains: Chains | None
    ) -> None:
        self.nodes, self.layout, self.chains = nodes, Layout(graph), chains
        self.density = Density(
            graph, self.layout, nodes, summed, may_noncentre=False, has_jacobians=False, chains=chains
        )
        self.code = Code(self.layout, [self.density.inverse, self.density.function])
        self.starter = GeneratedSampler(self.layout, [], np.zeros(0, dtype=np.int64), "quasi-newton", [])


class Surface:
    """Unknowns that have no coordinates stay as they were last loaded."""

    def __init__(self, graph: FactorGraph, compiled: Compiled) -> None:
        self.chains = compiled.chains
        self.graph, self._compiled, self._environment = graph, compiled, compiled.code.link(graph.store)
        self._chain, density, layout = self._new_chain(0), compiled.density, compiled.layout
        self.count, self._memory = density.coordinates.count, np.zeros(density.room.size)
        self._q, self._gradient = (
            self._memory[layout.local[array] :][: self.count]
            for array in (density.coordinates.q, density.gradient.by_coordinates)
        )
        self._inverse, self._density = compiled.code.record[:2].tolist()
        self._firsts = np.cumsum([0, *density.coordinates.counts])
        # Where in the state each node's unknown elements are, and which coordinates are not simply values.
        self._cells = [
            layout.offsets[node.stored] + np.flatnonzero(graph.unknown(node.stored)) for node in compiled.nodes
        ]
        is_bounded = [
            node.support != "real"
            or node.is_ordered
            or np.isfinite(graph.store.limits(node.stored)).any()
            or any(end.is_random for end in (node.law.ends() if node.law else ()))
            for node in compiled.nodes
        ]
        self.is_bounded = np.array(is_bounded).repeat(density.coordinates.counts)

    def _call(self, function: int) -> float:
        return self._environment.call(function, self._chain.state, self._memory, 1)

    def chain_total(self, batch: Batch) -> float:
        """The log total of any chains that are summed out."""
        total = self._compiled.density.chain_total
        if total is None:
            return 0.0
        self.at(self.load(Batch(batch.store, 1, dict(batch.values))))
        return float(self._memory[self._compiled.layout.local[total]])

    def _new_chain(self, seed: int) -> Chain:
        return Chain(self._compiled.starter, self._environment, np.random.SeedSequence(seed))

    def starts(self, count: int, rng: np.random.Generator) -> list[Batch]:
        """Far apart, and each possible."""
        chains = [self._new_chain(int(rng.integers(1 << 62))) for _ in range(count)]
        self._compiled.starter.start(self.graph, chains, rng)
        return [chain.values(self.graph.store) for chain in chains]

    def load(self, batch: Batch) -> Numbers:
        """Gives the coordinates."""
        self._chain.load(batch, 0)
        self._call(self._inverse)
        return np.nan_to_num(self._q, posinf=10, neginf=-10)

    def at(self, q: Numbers) -> Point:
        self._q[:] = q
        height, gradient = self._call(self._density), self._gradient.copy()
        if not math.isfinite(height + gradient.sum()):
            return Point(q, height if math.isfinite(height) else -math.inf, np.nan_to_num(gradient, posinf=0, neginf=0))
        return Point(q, height, gradient)

    def batch(self, q: Numbers) -> Batch:
        self.at(q)
        return self._chain.values(self.graph.store)

    def values(self, q: Numbers) -> Numbers:
        """Of the continuous unknowns."""
        self.at(q)
        return self._chain.state[np.concatenate(self._cells)]

    def name_of_value(self, place: int) -> str:
        elements = np.concatenate([self.graph.unknown_elements([node]) for node in self._compiled.nodes])
        return f"`{self.graph.element_name(elements[place])}`"

    def name(self, coordinate: int) -> str:
        number = int(self._firsts.searchsorted(coordinate, side="right")) - 1
        node = self._compiled.nodes[number]
        if self._cells[number].size != self._firsts[number + 1] - self._firsts[number]:
            return str(node)
        return f"`{self.graph.element_name(self.graph.unknown_elements([node])[coordinate - self._firsts[number]])}`"

    def may_be_scales(self, most: int) -> Numbers:
        """A mask of the first coordinates of each node that is bounded, or whose exponential is taken."""
        parts = (part for factor in self.graph.factors for part in subterms(factor.term))
        raised = {array for part in parts if part.op == "exp" for array in nodes_read(self.graph, part)}
        counts = np.diff(self._firsts)
        is_raised = np.array([node.stored in raised for node in self._compiled.nodes]).repeat(counts)
        return np.asarray((self.is_bounded | is_raised) & (ranks_within(counts) < most))
