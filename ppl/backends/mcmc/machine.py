"""Steps compiled for a model, and the chains that run them on one data set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.backends.mcmc.kernels import frame
from ppl.backends.mcmc.kernels.joint import REPAIR_SCRATCH
from ppl.backends.mcmc.state import Places
from ppl.backends.mcmc.steps import Field, Step
from ppl.data.derived import Batch
from ppl.data.store import Store
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.native.linking import Environment
from ppl.native.machine import library_of
from ppl.native.module import Module
from ppl.native.statements import LOG, LOG1M, Function

# Keeps what two threads write on different cache lines.
_PADDING = 16


class Code:
    """`fields` with every function compiled and every array and record replaced by its address."""

    def __init__(self, layout: Places, fields: list[Field]) -> None:
        self._layout, self._module, self._alive = layout, Module(layout.planes, layout.local), list[Numbers]()
        self._names = {id(function): self._module.add(function) for function in _functions(fields)}
        self._library = library_of(self._module.text)
        self.record = self._record(fields)

    def _record(self, fields: Sequence[Field]) -> Numbers:
        return np.array([*map(self._address, fields), 0], dtype=np.int64)

    def _address(self, field: Field) -> int:
        if isinstance(field, Function):
            return self._library.address(self._names[id(field)])
        if isinstance(field, int):
            return field
        self._alive.append(self._record(field) if isinstance(field, list) else np.ascontiguousarray(field))
        assert self._alive[-1].dtype in (np.int64, np.float64)
        return int(self._alive[-1].ctypes.data)

    def link(self, store: Store) -> Environment:
        layout = self._layout
        return Environment(
            self._module.slots,
            layout.offsets | layout.local,
            layout.plane,
            lambda array: layout.supplied[array] if array in layout.supplied else store.values(array),
        )


def _functions(fields: Sequence[Field]) -> Iterator[Function]:
    for field in fields:
        if isinstance(field, Function):
            yield field
        elif isinstance(field, list):
            yield from _functions(field)


class Visited(NamedTuple):
    """Where a run of so many `sweeps` found some elements, numbered as in the graph."""

    elements: Numbers
    means: Numbers
    sds: Numbers
    sweeps: int


class Sampler:
    """It depends on the model's structure and on which elements are observed, and seldom on their values."""

    # Whether the first sweeps may be far from typical for a long time, so that early failures say little of later ones.
    may_drift = True
    method = "gibbs"
    # For `explain`, beside the steps.
    notes: Sequence[str] = ()

    def __init__(self, layout: Places, steps: list[Step], at_risk: Numbers) -> None:
        self.layout, self.steps, self.at_risk = layout, steps, at_risk
        self.memory_starts = np.cumsum([0, *(step.sites * step.memory for step in steps)]).tolist()
        self.work = 50 + sum(step.sites * step.work for step in steps)
        self.closing = sum(step.is_closing for step in steps)

    def start(self, graph: FactorGraph, chains: Sequence[Chain], rng: np.random.Generator) -> None:
        """Put the chains far apart, at states where the evidence is possible."""
        raise NotImplementedError

    def trapped(self, graph: FactorGraph, chain: Chain, visited: Visited, rng: np.random.Generator) -> int | None:
        """One of these elements that has other possible values beyond the steps' reach."""
        raise NotImplementedError

    def refuse_impossible(self, graph: FactorGraph, chain: Chain) -> None:
        """When a step has found nothing to draw: raise, if the evidence is to blame."""

    def prepare(self) -> None:
        """Whatever `start` does to the sampler itself, for chains that are restored instead."""

    def held_by(self, chain: Chain) -> list[Any]:
        """What the chain holds beside its state, as plain arrays."""
        return []

    def hand_to(self, chain: Chain, held: list[Any]) -> None:
        """The reverse of `held_by`, once the chain has its state."""

    @cached_property
    def stronger(self) -> Sampler | None:
        """One that costs more to prepare, for when this one fails its checks."""
        return None

    @cached_property
    def code(self) -> Code:
        fields: list[Field] = []
        for step, own in zip(self.steps, self.memory_starts):
            known = {frame.KERNEL: step.kernel.address, frame.SITES: step.sites, frame.OWN: own, **step.fields}
            fields += [known.get(number, 0) for number in range(frame.STEP_FIELDS)]
        return Code(self.layout, fields)

    @cached_property
    def settling(self) -> list[Numbers]:
        """The steps' records for each phase of the first sweeps."""
        return []


class Chain:
    def __init__(self, sampler: Sampler, environment: Environment, seed: np.random.SeedSequence) -> None:
        self.sampler, self._environment = sampler, environment
        self.state = np.zeros(3 * sampler.layout.plane + _PADDING)
        self.memory = np.zeros(sampler.memory_starts[-1] + _PADDING)
        # What steps keep in arrays of their own, to which the state points.
        self.held: dict[object, Any] = {}
        self._rng = seed.generate_state(4 + _PADDING, np.uint64)
        self._scratch = np.zeros(max((step.scratch for step in sampler.steps), default=0) + REPAIR_SCRATCH + _PADDING)
        self.record = np.zeros(frame.CHAIN_FIELDS + _PADDING, dtype=np.int64)
        arrays = self.state, environment.table, self._rng, self._scratch, self.memory
        self.record[: frame.PLANE + 1] = [*(array.ctypes.data for array in arrays), sampler.layout.plane]

    def snapshot(self) -> dict[str, Any]:
        """All that decides its later draws, good in any process. The arrays are its own, not copies."""
        counters, held = self.record[frame.ADAPTING : frame.STOP], self.sampler.held_by(self)
        return {"state": self.state, "memory": self.memory, "rng": self._rng, "counters": counters, "held": held}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """In place, since records and tuners point into its arrays."""
        self.state[:], self.memory[:], self._rng[:] = snapshot["state"], snapshot["memory"], snapshot["rng"]
        self.record[frame.ADAPTING : frame.STOP] = snapshot["counters"]
        self.sampler.hand_to(self, snapshot["held"])

    def beside(self, sampler: Sampler, rng: np.random.Generator, shares_state: bool = True) -> Chain:
        """A chain of a sampler with no generated code."""
        other = Chain(sampler, self._environment, np.random.SeedSequence(int(rng.integers(1 << 62))))
        if shares_state:
            other.state, other.record[frame.STATE] = self.state, self.record[frame.STATE]
        return other

    def run(self, sweeps: int) -> None:
        """Sweeps in order, of which nothing is kept; or with 0, only the closing steps."""
        steps, closing = self.sampler.code.record, self.sampler.closing
        count = len(self.sampler.steps) - closing
        if not sweeps:
            steps, count, sweeps = steps[count * frame.STEP_FIELDS :], closing, 1
        frame.sweep(steps, count, 0, self.record, sweeps, 1, False, steps, 0, 0, 0, 0)

    def linked_to(self, environment: Environment) -> Numbers:
        """This chain's record, for other code."""
        record = self.record.copy()
        record[frame.ENV] = environment.table.ctypes.data
        return record

    def load(self, batch: Batch, draw: int) -> None:
        layout = self.sampler.layout
        planes = self.state[:-_PADDING].reshape(3, -1)
        for array, top in layout.planes.items():
            if not (array.is_derived or array in batch.values):
                continue
            values = batch.derive(array)[:, draw] if array.is_derived else batch.values[array][:, draw]
            cells = slice(layout.offsets[array], layout.offsets[array] + values.size)
            planes[0, cells] = values if array.kind == "real" else np.where(np.isnan(values), 0, values)
            with np.errstate(all="ignore"):
                if top >= LOG:
                    planes[LOG, cells] = np.log(values)
                if top == LOG1M:
                    planes[LOG1M, cells] = np.log1p(-values)

    def values(self, store: Store) -> Batch:
        offsets = self.sampler.layout.offsets
        nodes = [array for array in offsets if not array.is_derived]
        return Batch(
            store, 1, {array: self.state[offsets[array] :][: store.count(array.axes), None].copy() for array in nodes}
        )


def sweep_chain(
    chain: Chain, steps: Numbers, sweeps: int, thin: int, is_random: bool, kept: Numbers, out: Numbers
) -> None:
    """In this process. `out` has shape (rows, draws)."""
    closing, (rows, columns) = chain.sampler.closing, (stride // 8 for stride in out.strides)
    count, address = len(chain.sampler.steps) - closing, out.ctypes.data
    frame.sweep(steps, count, closing, chain.record, sweeps, thin, is_random, kept, kept.size, address, rows, columns)
