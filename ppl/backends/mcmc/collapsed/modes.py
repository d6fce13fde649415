"""A run whose chains are not expected to agree. It is judged on label-free quantities, and reports one chain."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ppl.backends.interrupted import interruption, thinning
from ppl.backends.mcmc.checkpoints import Checkpoint
from ppl.backends.mcmc.collapsed.answer import ModeAnswer
from ppl.backends.mcmc.collapsed.sampler import LOG_JOINT, CollapsedSampler, Noting
from ppl.backends.mcmc.driver import FEWEST_SWEEPS, Run
from ppl.backends.mcmc.machine import Chain
from ppl.backends.mcmc.recording import LARGE
from ppl.backends.mcmc.settings import Settings
from ppl.backends.protocol import Request
from ppl.compiler.program import Variable
from ppl.errors import Intractable, counted
from ppl.factors.symmetry import exchangeable_labels
from ppl.interrupts import keeping
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.results.labels.modes import Matches, Modes, climbs_steadily, drift_of, rename
from ppl.results.sampled import MOST_DRAWS
from ppl.results.verdict import Fault
from ppl.threads import thread_count

_NOTED_EVERY = 10
# The first round is as long as this work allows, within these bounds; and so is the whole run.
_FIRST_WORK, _SHORTEST, _LONGEST = 1e8, 200, 1000
_MOST_WORK, _LEAST_BUDGET = 2e10, 3200
# What may still change between the halves of a round: the log joint for each draw that is counted, and a share of a
# scalar's size or of an array's spread, which chance moves less if the array is large.
MOST_DRIFT, _MOST_SMALL_DRIFT, _MOST_LARGE_DRIFT = 0.02, 0.1, 0.02
_USUAL_DRAWS, _LABEL_BYTES, _OTHER_BYTES = 100, 1 << 26, 1 << 28
# With `targets`: the most bytes in which every chain's draws are kept.
_TARGET_BYTES = 1 << 31
# Short trajectories serve, since what they are conditioned on changes at every sweep.
_DEEPEST = 3
# But most cells of large uncollapsed topics are held by their prior alone, and spread out only along long ones.
_MANY_CELLS, _DEEPEST_FOR_TOPICS, _FEWER_LONG_SWEEPS = 10_000, 6, 4

Draw = dict[Array, Numbers]


def sample_one_mode(sampler: CollapsedSampler, request: Request, settings: Settings) -> ModeAnswer:
    if checkpoint := Checkpoint.of(sampler.collapse.graph, request, sampler.method, "one mode"):
        request = replace(request, seed=checkpoint.seed)
    with ThreadPoolExecutor(thread_count(request.threads, settings.chains)) as pool:
        run = ModeRun(sampler, request, settings, pool)
        run.checkpoint = checkpoint
        if checkpoint and (saved := checkpoint.take()):
            with checkpoint.reading():
                run.restore(saved)
            del saved
        with keeping(run.so_far):
            return run.until_settled()


class Gathered(NamedTuple):
    """Of one round: the chain to report, the draws of each chain that is kept, and those chains' log joints."""

    best: int
    draws: dict[int, list[Draw]]
    heights: list[Numbers]


class ModeRun(Run):
    sampler: CollapsedSampler

    def __init__(
        self, sampler: CollapsedSampler, request: Request, settings: Settings, pool: ThreadPoolExecutor | None
    ) -> None:
        self._goes_far = sampler.slow_topic_cells > _MANY_CELLS
        settings = replace(settings, max_depth=_DEEPEST_FOR_TOPICS if self._goes_far else _DEEPEST)
        super().__init__(sampler.collapse.graph, sampler, request, settings, pool)
        self._noting = next(tuner for _, tuner in self.tuners if isinstance(tuner, Noting))
        # What suits one chain's mode does not suit another's.
        self.tuners = [
            (step, step.tuner([chain.memory[start:stop]], self.settings))
            for step, (start, stop) in zip(sampler.steps, pairwise(sampler.memory_starts))
            for chain in self.chains
            if step.tuner and not step.is_closing
        ]
        # The sweeps after which the label-free quantities were noted, and those as (quantity, chain).
        self._times, self._noted = list[int](), list[Numbers]()
        self._gathered: Gathered | None = None
        # The latest round that has a draw.
        self._shown: Gathered | None = None

    @property
    def work(self) -> float:
        return self.sampler.work * (_FEWER_LONG_SWEEPS if self._goes_far else 1)

    @property
    def log_joints(self) -> Numbers:
        """Of each chain, when it was last noted."""
        return np.asarray(self._noted[-1][0])

    def _note(self) -> None:
        if self._times[-1:] != [self.swept]:
            self._for_each_chain(lambda at: self.chains[at].run(0), _NOTED_EVERY * self.sampler.work)
            others = [[self._label_free(chain, node) for chain in self.chains] for node in self.sampler.collapse.rest]
            self._times.append(self.swept)
            self._noted.append(np.array([self._noting.taken()[:, -1], *others]))

    def _label_free(self, chain: Chain, node: Variable) -> float:
        """A scalar's value, or the spread of an array: the log joint hardly feels the weights of rare words."""
        cells = self.sampler.cells(chain, node.stored)
        return float(cells[self.graph.unknown(node.stored)].std() if node.axes else cells[0])

    def _advance(self, steps: Numbers, sweeps: int, thin: int, kept: Numbers, out: Numbers) -> None:
        stop = self.swept + sweeps
        while self.swept < stop:
            super()._advance(steps, min(stop - self.swept, _NOTED_EVERY - self.swept % _NOTED_EVERY), 0, kept, out)
            if not self.swept % _NOTED_EVERY:
                self._note()

    def sweep(self, count: int, pause: Callable[[], None] = lambda: None) -> None:
        """Leaves the counts in the state."""
        stop, nothing = self.swept + count, (np.zeros(0, dtype=np.int64), np.zeros((0, len(self.chains), 0)))
        while self.swept < stop:
            pause()
            self._slice(self.sampler.code.record, min(self.at_once, self._pace, stop - self.swept), 0, *nothing)
        self._note()

    def begin(self, warmup: int, planned: int) -> None:
        self.planned = planned
        if not self.is_started:
            self.sampler.start(self.graph, self.chains, self.rng)
        self._warm_up(warmup)

    def snapshot(self) -> dict[str, Any]:
        state = super().snapshot() | {"times": self._times, "noted": self._noted}
        if self._gathered:
            best, draws, heights = self._gathered
            named = [
                (at, [{array.name: values for array, values in draw.items()} for draw in own])
                for at, own in draws.items()
            ]
            state["gathered"] = best, named, heights
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._times, self._noted, nodes = state["times"], state["noted"], self.graph.program.variables
        if "gathered" in state:
            best, named, heights = state["gathered"]
            draws = {
                at: [{nodes[name].stored: values for name, values in draw.items()} for draw in own] for at, own in named
            }
            self._gathered = Gathered(best, draws, heights)
            self._shown = self._gathered if heights else None

    def so_far(self) -> Callable[[float], ModeAnswer] | None:
        if not (shown := self._shown):
            return None

        def make(most: float) -> ModeAnswer:
            width = len(shown.draws) * sum(values.size for values in shown.draws[shown.best][0].values())
            # The last is kept, and a table's moments need few draws.
            kept = slice(None, None, -thinning(len(shown.heights), width, most, fewest=2))
            draws = {at: own[kept][::-1] for at, own in shown.draws.items()}
            return self.answer(shown.best, draws, np.array(shown.heights[kept][::-1]).T, [interruption("log joint")])

        return make

    def _gather(self) -> Gathered:
        first, length = self.round.first, self.round.sweeps
        if not self._gathered:
            best = self._best()
            kept = range(len(self.chains)) if self._keeps_every_chain else [best]
            self._gathered = Gathered(best, {at: [] for at in kept}, [])
        (_, draws, heights), count, self.planned = self._gathered, self._draws_kept(length), first + length
        with self.pausing() as pause:
            for number in range(len(heights) + 1, count + 1):
                self.sweep(first + length * number // count - self.swept, pause)
                for at, own in draws.items():
                    own.append(self.sampler.values(self.chains[at]))
                heights.append(self.log_joints[list(draws)])
                self._shown = self._gathered
            self.save()
        return self._gathered

    def until_settled(self) -> ModeAnswer:
        settings = self.settings
        # Labels of whole documents settle far sooner than tokens do, and long trajectories need fewer sweeps.
        shortest = _SHORTEST if self.sampler.sweeps and not self._goes_far else _SHORTEST // 2
        length = int(np.clip(_FIRST_WORK / self.work, shortest, _LONGEST)) // 100 * 100
        least = _LEAST_BUDGET // (_FEWER_LONG_SWEEPS if self._goes_far else 1)
        budget = settings.max_sweeps or int(np.clip(_MOST_WORK / self.work, least, FEWEST_SWEEPS))
        warmup = length if self.request.options.get("warmup") is None else settings.warmup
        if settings.draws:
            length = settings.draws
        elif warmup + length > budget:
            warmup, length = min(warmup, budget // 2), budget - min(warmup, budget // 2)
        self.begin(warmup, warmup + length)
        if not self._gathered:
            self.round.first, self.round.sweeps = self.swept, length
        while True:
            best, draws, heights = self._gather()
            faults = self._faults(self.round.first) + self._still(draws[best])
            if settings.draws or not faults or budget - self.swept < self.round.sweeps:
                return self.answer(best, draws, np.array(heights).T, faults)
            self.round.first, self.round.sweeps, self._gathered = self.swept, min(self.swept, budget - self.swept), None

    def _best(self) -> int:
        """The chain whose log joint has lately been highest."""
        if len(self.chains) == 1:
            return 0
        self._note()
        return int(np.mean([noted[0] for noted in self._noted[-1 - len(self._noted) // 8 :]], axis=0).argmax())

    @cached_property
    def _bytes(self) -> tuple[int, int]:
        """Of one draw's labels, and of its other unknowns."""
        collapse, store = self.sampler.collapse, self.graph.store
        labels = sum(store.count(node.axes) * (1 + (store.limits(node.stored)[1] > 255)) for node in collapse.labels)
        return labels, 8 * sum(store.count(node.axes) for node in collapse.rest)

    @property
    def _keeps_every_chain(self) -> bool:
        """Whoever sets `draws` expects that many from each chain."""
        count, (labels, others) = (self.settings.draws or 0) * len(self.chains), self._bytes
        if self.request.targets is not None:
            return 0 < count * (labels + others) <= _TARGET_BYTES
        return 0 < count * labels <= _LABEL_BYTES and count * others <= _OTHER_BYTES

    def _draws_kept(self, sweeps: int) -> int:
        asked, (labels, others) = self.settings.draws, self._bytes
        if asked and self.request.targets is not None:
            if asked * (labels + others) > 8 * MOST_DRAWS:
                raise Intractable(
                    f"{asked:,} draws would not fit in memory", help="ask for fewer, or name no `targets`"
                )
            return asked
        return max(
            1, min(asked or _USUAL_DRAWS, sweeps, _LABEL_BYTES // max(1, labels), _OTHER_BYTES // max(1, others))
        )

    @property
    def draws_counted(self) -> float:
        return max(
            1.0, *(self.sampler.cells(self.chains[0], table.totals).sum() for table in self.sampler.collapse.tables)
        )

    def _faults(self, first: int) -> list[Fault]:
        noted = np.array([row for time, row in zip(self._times, self._noted) if time > first]).transpose(1, 2, 0)
        faults = []
        for node, values in zip([None, *self.sampler.collapse.rest], noted):
            (drift, noise), name = drift_of(values), node.name if node else "log joint"
            is_large = node is not None and self.graph.store.count(node.axes) > LARGE
            share = _MOST_LARGE_DRIFT if is_large else _MOST_SMALL_DRIFT
            allowed = share * np.abs(values.mean(axis=1)) if node else MOST_DRIFT * self.draws_counted
            if node and node.axes and not is_large:
                # The wider allowance is for chance, which does not move it the same way each time.
                allowed = np.where(climbs_steadily(values), _MOST_LARGE_DRIFT * values.mean(axis=1) - noise, allowed)
            if np.isnan(drift).any():
                faults.append(Fault(name, name, "slow", "has too few draws to check"))
            elif (np.abs(drift) > allowed + noise).any():
                how = f"still moved by {np.abs(drift).max():,.4g} in the last round"
                faults.append(Fault(name, name, "unsettled", "has a spread that " * bool(node and node.axes) + how))
        return faults

    def _still(self, draws: list[Draw]) -> list[Fault]:
        """A step that is always refused would look settled."""
        nodes = [node for node in self.sampler.collapse.rest if node.support != "simplex" and len(draws) > _NOTED_EVERY]
        still = [node for node in nodes if np.array_equal(draws[0][node.stored], draws[-1][node.stored])]
        return [Fault(node.name, node.name, "slow", "never moved") for node in still]

    def _matches(self, best: int) -> dict[str, Matches]:
        """For each label, and under the name of the table that tells most of it."""
        collapse, store, found = self.sampler.collapse, self.graph.store, dict[str, Matches]()
        for node in collapse.pickers:
            uses = [
                (table, depth)
                for table in collapse.tables
                for depth, axis in enumerate(table.axes[:-1])
                if node.domain and axis.domain.same_as(node.domain) and not any(each.is_ragged for each in table.axes)
            ]
            for table, depth in sorted(uses, key=lambda use: store.count(use[0].axes))[-1:]:
                counts = (
                    self.sampler.cells(chain, table.counts).reshape(store.shape(table.axes)) for chain in self.chains
                )
                rows = [np.moveaxis(each, depth, 0).reshape(each.shape[depth], -1) for each in counts]
                names = [node.name, *([table.node.name] if table.node else [])]
                found |= dict.fromkeys(names, Matches.of(rows, best))
        return found

    def _align(self, draws: dict[int, list[Draw]], matches: dict[str, Matches]) -> bool:
        """Each chain's labels take the names of their matches in the reported one, if they are exchangeable."""
        is_aligned = False
        for symmetry in exchangeable_labels(self.graph, is_pruned=True):
            for match in [matches[node.name] for node in symmetry.valued if node.name in matches][:1]:
                is_aligned = True
                for at, own in draws.items():
                    for draw in own:
                        rename(self.graph, symmetry, draw, match.labels[at])
        return is_aligned

    def answer(self, best: int, draws: dict[int, list[Draw]], heights: Numbers, faults: list[Fault]) -> ModeAnswer:
        matches, log_joints = self._matches(best), np.array([noted[0] for noted in self._noted]).T
        modes = Modes(best, np.array(self._times), log_joints, {name: each.stability for name, each in matches.items()})
        labels = "aligned" if len(draws) > 1 and self._align(draws, matches) else "as it found them"
        flat, seed = [draw for own in draws.values() for draw in own], int(self.rng.integers(1 << 62))
        answer = ModeAnswer(self.sampler.collapse, flat, modes, seed, len(draws))
        chains = "1 chain" if len(self.chains) == 1 else f"the best of {len(self.chains)} chains"
        answer.note = f"one mode, from {chains}: {counted(len(draws[best]), 'draw')}"
        answer.note += f" from {counted(self.swept, 'sweep')}, judged by the log joint{modes.note}"
        answer.note += f"; chain {best} is reported, and `draws` has each, its labels {labels}" * (len(draws) > 1)
        answer.faults, answer.sweeps, answer.sample_stats = faults, self.swept, {LOG_JOINT: heights}
        return answer
