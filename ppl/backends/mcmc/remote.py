"""Sweeping chains on workers. A chain's whole state goes there and back, so any worker can take any chain.

Tuning, recording and the checks stay with the caller, which is why the draws are those of a local run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.backends.mcmc.machine import Chain, Sampler, sweep_chain
from ppl.errors import Intractable
from ppl.ir.operations import Numbers

if TYPE_CHECKING:
    from ppl.backends.mcmc.driver import Run
    from ppl.workers import Copies


class _Stretch(NamedTuple):
    """`phase` numbers the sampler's records of steps. `shape` is that of one chain's draws."""

    form: Any
    phase: int
    sweeps: int
    thin: int
    is_random: bool
    kept: Numbers
    shape: tuple[int, int]
    snapshots: list[dict[str, Any]]


class _Begun(Exception):
    def __init__(self, run: Run) -> None:
        self.run = run


def _form(sampler: Sampler) -> Any:
    """Equal for samplers that were built alike, in whichever process."""
    steps = [(step.description, step.sites, step.memory, step.is_closing) for step in sampler.steps]
    return sampler.method, steps, [(array.name, int(at)) for array, at in sampler.layout.offsets.items()]


def _phases(sampler: Sampler) -> list[Numbers]:
    return [sampler.code.record, *sampler.settling]


class Sweeper:
    """For `Request.sweeper`, given copies of a `Bench`."""

    def __init__(self, copies: Copies) -> None:
        self._copies, self.has_swept = copies, False

    def __call__(self, run: Run, steps: Numbers, sweeps: int, thin: int, kept: Numbers, out: Numbers) -> None:
        copies, self.has_swept = self._copies, True
        phase = next(at for at, each in enumerate(_phases(run.sampler)) if each is steps)
        shared = _form(run.sampler), phase, sweeps, thin, run.settings.scan == "random", kept, out.shape[::2]
        count = min(copies.workers.count, len(run.chains))
        groups = [range(first, len(run.chains), count) for first in range(count)]
        tasks = [_Stretch(*shared, [run.chains[at].snapshot() for at in group]) for group in groups]
        for group, results in zip(groups, copies.map(Bench.sweep, tasks)):
            for at, (snapshot, draws) in zip(group, results):
                run.chains[at].restore(snapshot)
                out[:, at] = draws


class Bench:
    """On a worker: the samplers of a call. `begin` runs the call with a sweeper, which stops it at its first sweep."""

    def __init__(self, begin: Callable[[Callable[..., None]], object]) -> None:
        def stop(run: Run, *_: Any) -> None:
            raise _Begun(run)

        try:
            begin(stop)
            raise Intractable("a worker chose a method that has no chains", help="name the `method`")
        except _Begun as begun:
            self._run = begun.run
        self._form: Any = None
        self._chains: list[Chain] = []

    def _samplers(self) -> Iterator[Sampler]:
        """All that the call may turn to. Each is built only if none before it will do."""
        from ppl.backends.mcmc.collapsed.sampler import CollapsedSampler

        def with_stronger(sampler: Sampler | None) -> Iterator[Sampler]:
            while sampler:
                yield sampler
                sampler = sampler.stronger

        first, rival = self._run.sampler, self._run.rival
        yield from with_stronger(first)
        with suppress(Intractable):
            yield from with_stronger(rival.make() if rival else None)
        if isinstance(first, CollapsedSampler):
            for keeps_all in (False, True):
                yield from with_stronger(CollapsedSampler(first.collapse, first.settings, keeps_all))

    def sweep(self, stretch: _Stretch) -> list[tuple[dict[str, Any], Numbers]]:
        if stretch.form != self._form:
            sampler = next((each for each in self._samplers() if _form(each) == stretch.form), None)
            if sampler is None:
                raise Intractable("a worker built another sampler", help="give every worker this version of ppl")
            sampler.prepare()
            self._sampler, self._environment = sampler, sampler.code.link(self._run.graph.store)
            self._form, self._chains = stretch.form, []
        while len(self._chains) < len(stretch.snapshots):
            self._chains.append(Chain(self._sampler, self._environment, np.random.SeedSequence(0)))
        found, steps = [], _phases(self._sampler)[stretch.phase]
        for chain, snapshot in zip(self._chains, stretch.snapshots):
            chain.restore(snapshot)
            out = np.zeros(stretch.shape)
            sweep_chain(chain, steps, stretch.sweeps, stretch.thin, stretch.is_random, stretch.kept, out)
            # A thread's result is not pickled, and this chain may be another's before it is read.
            found.append((deepcopy(chain.snapshot()), out))
        return found
