"""The passes along chains, set up to run in a step's own memory and to read the sampler's state."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppl.backends.chains.code import Blocks, Job
from ppl.backends.chains.kernels import blocks as b
from ppl.backends.chains.kernels import gathering, logs, paths, scaled
from ppl.backends.chains.sharing import sharing_of
from ppl.backends.mcmc.kernels import frame
from ppl.backends.mcmc.paths.kernels.redrawing import draw_paths
from ppl.backends.mcmc.state import Layout, Room
from ppl.backends.mcmc.steps import Field, Step
from ppl.compiler.program import Variable
from ppl.errors import listing
from ppl.factors.graph import FactorGraph
from ppl.factors.sequences import Chains, find_chains
from ppl.ir.arrays import constant_array
from ppl.ir.formulas import absolute
from ppl.ir.operations import Numbers
from ppl.ir.terms import ZERO, cast, index, load
from ppl.native.kernel import Kernel
from ppl.native.linking import Environment
from ppl.native.module import Module
from ppl.native.statements import Call, Function, Put, Repeat, Statement, When

# With more joint states than this, drawing one node at a time costs far less.
_MOST_JOINT_STATES, _MOST_CELLS = 64, 1 << 26


def hidden_chains(graph: FactorGraph, nodes: Sequence[Variable]) -> Chains | None:
    """If these nodes form chains, and no continuous unknown's range depends on them."""
    chains, arrays = find_chains(graph, nodes), {node.stored for node in nodes}
    if chains is None or not chains.is_tied or (len(chains.slots) > 1 and chains.states > _MOST_JOINT_STATES):
        return None
    laws = [node.law for node in graph.latents if node.law and node not in nodes]
    if any(not arrays.isdisjoint(end.arrays) for law in laws for end in law.ends()):
        return None
    cells = chains.states ** (1 if sharing_of(chains, graph).tie is not None else 2)
    return chains if 0 < graph.store.count(chains.axes) * cells <= _MOST_CELLS else None


class Embedded:
    def __init__(self, graph: FactorGraph, room: Room, chains: Chains) -> None:
        self.room, self.steps = room, graph.store.count(chains.axes)
        self.blocks = Blocks(chains, sharing_of(chains, graph), room, room.layout.planes)
        self.beliefs = room.array("beliefs", self.steps * chains.states)
        self.work = self.steps * chains.states * (0.25 + chains.states / 64)

    def compile(self, graph: FactorGraph, others: Sequence[Function] = ()) -> tuple[Numbers, list[int]]:
        """The job's record, and the addresses of the `others`."""
        layout, blocks, count = self.room.layout, self.blocks, len(self.blocks.functions)
        module = Module(layout.planes, layout.local, blocks.lengths)
        addresses = module.compile([*blocks.functions, *others])
        environment = Environment(
            module.slots, layout.offsets | layout.local, layout.plane, lambda array: blocks.values(array, graph)
        )
        job, whole = Job(blocks, addresses[:count], environment, graph.store), np.array([0, self.steps])
        layout.kept += [module, job, whole]
        return job.with_fields({b.CUTS: whole, b.BELIEFS: -layout.local[self.beliefs]}), addresses[count:]


class Likelihood(Embedded):
    """The chains' total as a part of a density. Its gradient is the expected gradient of the log joint."""

    def __init__(self, graph: FactorGraph, room: Room, chains: Chains) -> None:
        super().__init__(graph, room, chains)
        self._pairs = room.array("pairs", (self.blocks.tables or self.steps) * chains.states**2)
        self._total, self._verdict = room.array("chain total", 1), room.array("verdict", 1)
        self.total, self.work = load(self._total), 3 * self.work

    def passes(self, graph: FactorGraph, between: Sequence[Sequence[Statement]]) -> list[Statement]:
        """They leave `total`, and run `between` for the own terms and the ties with the smoothed weights."""
        layout, lanes, is_finite = self.room.layout, self.blocks.lanes, absolute(self.total) < math.inf
        record, addresses = self.compile(graph, [Function(body) for body in between])
        record[[b.PAIRS, b.PAIRS_BY_STEP]] = -layout.local[self._pairs], not self.blocks.tables
        job = layout.supply(record.copy())
        record[[b.OWN_CODE, b.TIE_CODE]] = [address * bool(body) for address, body in zip(addresses, between)]
        gathering_job = layout.supply(record)

        def both(forward: Kernel[...], backward: Kernel[...]) -> list[Statement]:
            back: list[Statement] = [Call(layout.number(backward.address), job, self._verdict)]
            back += [Put(self._total, ZERO, load(self._verdict), True)]
            return [Call(layout.number(forward.address), job, self._total), When(is_finite, back)]

        return [
            *both(scaled.forward_kernel(lanes), scaled.backward_kernel(lanes)),
            When(~self.total.equals(self.total), both(logs.forward, logs.backward)),
            When(is_finite, [Call(layout.number(gathering.gather.address), gathering_job, self._verdict)]),
        ]


def path_step(graph: FactorGraph, layout: Layout, chains: Chains, is_summed: bool = False) -> Step:
    room, step = Room(layout, 8), index("step")
    embedded = Embedded(graph, room, chains)
    drawn, (record, _) = room.array("path", embedded.steps), embedded.compile(graph)
    record[[b.DRAWS, b.PAIRS]] = -layout.local[drawn], 1
    jobs = np.stack([record, record])
    jobs[1, b.IS_IN_LOGS] = True
    state = cast(load(drawn, step), "int")
    puts = [
        Put(slot.node.stored, step, load(constant_array(chains.positions(slot.node) + slot.low), state))
        for slot in chains.slots
        if not slot.lag
    ]
    kernels = scaled.forward_kernel(embedded.blocks.lanes), logs.forward, paths.draw
    fields: dict[int, Field] = {
        frame.PREPARE: Function([Repeat(step, layout.number(embedded.steps), puts)]),
        frame.EXTRA: jobs,
        frame.SECOND_EXTRA: np.array([*(kernel.address for kernel in kernels), embedded.steps]),
    }
    how = "summed out along the chain, then drawn whole" if is_summed else "drawn whole, by forward filtering"
    return Step(f"{listing(chains.nodes)}: {how}", draw_paths, 1, fields, memory=room.size, work=2 * embedded.work)
