"""The posterior of chains, from the passes along them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ppl.backends.chains.code import Blocks, Job
from ppl.backends.chains.passes import Passes, most_probable
from ppl.backends.chains.sharing import Sharing, sharing_of
from ppl.backends.finite import impossible
from ppl.backends.protocol import Maximum
from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.errors import Intractable
from ppl.factors.graph import FactorGraph
from ppl.factors.sequences import Chains
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.native.linking import Environment
from ppl.native.module import Module
from ppl.native.rooms import Arena
from ppl.results.exact import USE_A_SAMPLER, ExactAnswer, with_unknowns


def job_for(graph: FactorGraph, chains: Chains) -> Job:
    """All but the observed values is kept from the last call, since on a short series that is most of the work."""
    sharing = graph.remember(("sharing", chains), lambda: sharing_of(chains, graph))
    job, observed = graph.remember(("job", chains, sharing), lambda: _unobserved_job(graph, chains, sharing))
    return job.linked(job.environment.replacing({array: job.blocks.values(array, graph) for array in observed}))


def _unobserved_job(graph: FactorGraph, chains: Chains, sharing: Sharing) -> tuple[Job, list[Array]]:
    """With the arrays whose values it lacks."""
    if ("code", sharing) not in chains.memo:
        blocks = Blocks(chains, sharing, Arena({}), {})
        module = Module({}, blocks.arena.local, blocks.lengths)
        chains.memo["code", sharing] = blocks, module, module.compile(blocks.functions)
    blocks, module, addresses = chains.memo["code", sharing]
    observed: dict[Array, None] = {}

    def values(array: Array) -> Numbers:
        if not blocks.origins.get(array, array).is_random:
            return np.asarray(blocks.values(array, graph))
        observed[array] = None
        return np.zeros(0)

    return Job(blocks, addresses, Environment(module.slots, blocks.arena.local, 0, values), graph.store), list(observed)


def _whole(graph: FactorGraph, chains: Chains, total: float) -> float:
    """With the factors that read no unknown."""
    others = (factor for factor in graph.factors if factor not in chains.factors)
    total += sum(graph.log_densities(factor, Batch(graph.store, 1)).sum() for factor in others)
    if total == -math.inf:
        raise impossible(graph)
    if not math.isfinite(total):
        raise Intractable("an observation has an infinite density")
    return float(total)


def _unknown_rows(graph: FactorGraph, node: Variable, rows: Numbers) -> Numbers:
    unknown = graph.unknown(node.stored)
    return rows if unknown.all() else rows[unknown]


def _positions(graph: FactorGraph, chains: Chains, states: Numbers) -> Numbers:
    """Of the unknown elements in ascending order, given each step's state along the first axis."""
    if len(chains.slots) == 1:
        return _unknown_rows(graph, chains.nodes[0], states)
    nodes = sorted(chains.nodes, key=lambda node: graph.offsets[node.stored])
    return np.concatenate([_unknown_rows(graph, node, chains.positions(node)[states.astype(int)]) for node in nodes])


def maximum(graph: FactorGraph, chains: Chains, wanted: list[Variable], threads: int | None) -> Maximum:
    path, log_joint = most_probable(job_for(graph, chains), threads)
    log_joint = _whole(graph, chains, log_joint)
    return Maximum(graph, with_unknowns(graph, _positions(graph, chains, path), wanted), log_joint)


class Smoothed(ExactAnswer):
    """`general` gives a slower answer that can join steps which are far apart, if there is one."""

    def __init__(
        self, graph: FactorGraph, chains: Chains, threads: int | None, general: Callable[[], ExactAnswer | None]
    ) -> None:
        self._chains, self._threads, self._general = chains, threads, general
        self._passes = Passes(job_for(graph, chains), threads)
        super().__init__(graph, _whole(graph, chains, self._total()))

    def _total(self) -> float:
        return self._passes.forward()

    @cached_property
    def _beliefs(self) -> Numbers:
        return self._passes.backward()

    @cached_property
    def _pairs(self) -> Numbers:
        passes = Passes(self._passes.job, self._threads, pairs="by step")
        passes.smooth()
        return passes.pairs

    @cached_property
    def _far(self) -> ExactAnswer | None:
        return self._general()

    def marginals(self, node: Variable, size: int) -> Numbers:
        found, chains = self._beliefs, self._chains
        found = found if (steps := chains.steps(self.graph.store, node)) is None else found[steps]
        found = found if len(chains.slots) == 1 else found @ np.eye(size)[chains.positions(node)]
        return _unknown_rows(self.graph, node, found)

    def joints(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
        graph, chains = self.graph, self._chains
        numbers = graph.node_numbers(scope)
        steps = scope - np.array(list(graph.offsets.values()))[numbers]
        for node in chains.nodes:
            if (moved := chains.steps(graph.store, node)) is not None:
                is_own = numbers == graph.program.nodes.index(node)
                steps[is_own] = moved[steps[is_own]]
        newest = steps.max(axis=1)
        kinds = np.hstack([numbers, newest[:, None] - steps])
        is_alike = (kinds == kinds[:1]).all()
        distinct, labels = (kinds[:1], None) if is_alike else np.unique(kinds, axis=0, return_inverse=True)
        found = np.empty((len(scope), *shape))
        for label, kind in enumerate(distinct.tolist()):
            rows = slice(None) if labels is None else labels == label
            parts = [(graph.program.nodes[number], lag) for number, lag in zip(kind, kind[len(shape) :])]
            held = {(slot.node, slot.lag) for slot in chains.slots}
            starts = self._passes.job.starts
            is_one_sequence = np.array_equal(
                starts.searchsorted(newest[rows], side="right"),
                starts.searchsorted(steps[rows].min(axis=1), side="right"),
            )
            if is_one_sequence and all(part in held for part in parts):
                weights, cases = self._beliefs[newest[rows]], [chains.positions(*part) for part in parts]
            elif is_one_sequence and chains.is_tied and all(not lag or (node, lag - 1) in held for node, lag in parts):
                weights, k = self._neighbours(newest[rows]), chains.states
                cases = [
                    chains.positions(node, lag - 1).repeat(k) if lag else np.tile(chains.positions(node), k)
                    for node, lag in parts
                ]
            else:
                found[rows] = self._apart(scope[rows], shape)
                continue
            found[rows] = _by_case(weights, np.ravel_multi_index(cases, shape), math.prod(shape)).reshape(-1, *shape)
        return found

    def _neighbours(self, steps: Numbers) -> Numbers:
        return np.reshape(self._pairs[steps], (len(steps), -1))

    def _apart(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
        if self._far is None:
            raise Intractable("this joins steps that are far apart", help=USE_A_SAMPLER)
        return self._far.joints(scope, shape)

    def draw_unknowns(self, size: int, rng: np.random.Generator) -> Numbers:
        return _positions(self.graph, self._chains, Passes(self._passes.job, self._threads).draw(size, rng))


def _by_case(weights: Numbers, cases: Numbers, count: int) -> Numbers:
    """Sums the columns that have the same case."""
    if np.array_equal(cases, np.arange(count)):
        return weights
    found = np.zeros((count, len(weights)))
    np.add.at(found, cases, weights.T)
    return found.T


class Filtered(Smoothed):
    """Each step given only the evidence up to it."""

    note = "filtered: each step is given only the data up to it"

    def _total(self) -> float:
        return self._passes.filter()

    @cached_property
    def _beliefs(self) -> Numbers:
        return self._passes.beliefs

    def _neighbours(self, steps: Numbers) -> Numbers:
        raise _several_steps()

    def _apart(self, scope: Numbers, shape: tuple[int, ...]) -> Numbers:
        raise _several_steps()

    def draw_unknowns(self, size: int, rng: np.random.Generator) -> Numbers:
        raise _several_steps()


def _several_steps() -> Intractable:
    return Intractable("a filtered answer is about one step at a time", help="leave out `filtered`")
