"""What is kept of a run, and the verdict on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.backends.interrupted import thinning
from ppl.backends.mcmc.checkpoints import plain_state, restore_plain
from ppl.backends.mcmc.state import Places
from ppl.data.derived import Batch
from ppl.errors import Intractable
from ppl.factors.forward import draw_forward
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import MOST_CELLS
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.results.diagnostics import RunningSummary, diagnose
from ppl.results.labels.alignment import Alignment
from ppl.results.posterior import Quantity
from ppl.results.sampled import MOST_DRAWS, Record, tally
from ppl.results.verdict import Fault, worst_element

# A node with more hidden elements than this keeps running summaries unless it is a target.
LARGE = 1000
# With targets, other nodes are checked from their draws only if they are this small.
_SMALL = 100
_ROOM_FOR_UNASKED = 1 << 27
# A large target of few values with more draws than this keeps them in a byte each, beside its running summaries.
_MANY_DRAWS = 1 << 25


class Track:
    """One quantity through a run."""

    def __init__(self, graph: FactorGraph, quantity: Quantity, is_wanted: bool) -> None:
        self.quantity, self.is_wanted, self.node = quantity, is_wanted, quantity.node
        count = graph.store.count(quantity.value.axes)
        self.addresses = np.flatnonzero(graph.store.hidden(self.node)) if self.node else np.arange(count)
        self.draws: Numbers | None = None
        self.running: RunningSummary | None = None


def _nodes_read(graph: FactorGraph, targets: Sequence[Quantity] | None) -> set[Array]:
    terms = [target.value.term for target in targets or ()]
    return {array for term in terms for array in (*term.arrays, *graph.sources(term)) if array in graph.offsets}


def tracks_of(graph: FactorGraph, targets: Sequence[Quantity] | None) -> list[Track]:
    """The targets, or else every unknown node and random scalar `let`; and every sampled node, since all must mix."""
    store, named = graph.store, {target.name: target for target in targets or ()}
    tracks = [Track(graph, target, True) for target in named.values() if target.value.term.is_random]
    latents, read = set(graph.latents), _nodes_read(graph, targets)
    for variable in graph.program.variables.values():
        is_let = variable.role == "let" and not variable.axes and variable.value.term.is_random
        is_reported = (is_let or variable.role == "node") if targets is None else variable.array in read
        if variable.name not in named and (variable in latents or is_reported):
            tracks.append(Track(graph, Quantity.of(variable), False))
    return [track for track in tracks if track.addresses.size and (not track.node or store.hidden(track.node).any())]


def _most_draws(tracks: Sequence[Track]) -> int:
    """How many draws of the targets may be kept, over all chains."""
    return MOST_DRAWS // max(1, sum(track.addresses.size for track in tracks if track.is_wanted))


class Recorder:
    """`kept` are the addresses in a chain's state that the kernels write out, a row each."""

    def __init__(
        self, graph: FactorGraph, layout: Places, targets: Sequence[Quantity] | None, chains: int, draws: int
    ) -> None:
        self.graph, self.chains, self.length, self.done = graph, chains, draws, 0
        # How many draws had been added when the last batch ended.
        self.batched = 0
        self.tracks = tracks_of(graph, targets)
        # A target's own nodes keep their draws too, so that events about it can be asked later.
        read = _nodes_read(graph, targets)
        self._worth_keeping = {track for track in self.tracks if targets is None or track.node in read}
        self._unknown = {node.stored: np.flatnonzero(graph.unknown(node.stored)) for node in graph.latents}
        starts = np.cumsum([0, *(addresses.size for addresses in self._unknown.values())])
        self._rows = {array: slice(start, stop) for array, start, stop in zip(self._unknown, starts, starts[1:])}
        self.kept = np.concatenate(
            [np.zeros(0, dtype=np.int64), *(layout.offsets[array] + at for array, at in self._unknown.items())]
        )
        self.alignment = Alignment(graph, self._rows)
        self._lows, self._spare = layout.lows, np.empty(0)
        self.width = self.kept.size + sum(track.addresses.size for track in self.tracks if not self._is_direct(track))
        if chains * draws > _most_draws(self.tracks):
            raise Intractable(
                f"the targets have over {MOST_DRAWS:,} draws in all", help="ask for fewer targets or draws"
            )
        room = _ROOM_FOR_UNASKED
        for track in sorted(self.tracks, key=lambda track: track.addresses.size):
            count = track.addresses.size
            room -= 0 if track.is_wanted else count * chains * draws
            node = track.quantity.variable
            low, high = graph.store.limits(node.stored) if node and track.node and graph.is_finite(node) else (0, -1)
            is_packed = track.is_wanted and count > LARGE and count * chains * draws > _MANY_DRAWS
            if is_packed := is_packed and -128 <= low <= high < 128 and count * (high - low) < 8 * MOST_CELLS:
                track.draws = np.empty((chains, draws, count), dtype=np.int8).transpose(2, 0, 1)
            is_large = count > (LARGE if track in self._worth_keeping else _SMALL) or room < 0
            if is_packed or (is_large and not track.is_wanted):
                track.running = RunningSummary(
                    count, chains, int(low), int(high - low + 1) if count * (high - low) < 8 * MOST_CELLS else 0
                )
        self.has_running = any(track.running for track in self.tracks)
        # With every row kept, the kernels write straight to where the draws stay.
        self.whole = None if self.has_running else np.empty((self.kept.size, chains, draws))
        for track in self.tracks:
            if self.whole is not None and track.node and self._is_direct(track):
                track.draws = self.whole[self._rows[track.node]]
            elif not track.running:
                track.draws = np.empty((track.addresses.size, chains, draws))

    @property
    def longest(self) -> int:
        """The most draws of each chain that a recorder like this one could keep."""
        return _most_draws(self.tracks) // self.chains

    def _is_direct(self, track: Track) -> bool:
        return track.node in self._unknown and track.node not in self.graph.dropped

    def buffer(self, length: int) -> Numbers:
        """Room for the next draws, with shape (rows, chains, draws). If they only pass through, each is contiguous."""
        if self.whole is not None:
            return self.whole[:, :, self.done : self.done + length]
        size = self.chains * length * self.kept.size
        if self._spare.size < size:
            self._spare = np.empty(size)
        return self._spare[:size].reshape(self.chains, length, self.kept.size).transpose(2, 0, 1)

    def add(self, columns: Numbers, rng: np.random.Generator) -> None:
        """`columns` has the next draws of the rows."""
        batch, length = None, columns.shape[2]
        for array, low in self._lows.items():
            columns[self._rows[array]] += low
        self.alignment.apply(columns)
        for track in self.tracks:
            if track.node and self._is_direct(track):
                if self.whole is not None:
                    continue
                values = columns[self._rows[track.node]]
            else:
                batch = batch or self.batch(columns, rng)
                value = track.quantity.value
                found = (
                    batch.values[track.node][track.addresses]
                    if track.node
                    else batch.table(value.term, self.graph.store.instances(value.axes))
                )
                values = found.reshape(-1, self.chains, length)
            if track.running:
                track.running.add(values)
            if track.draws is not None:
                track.draws[:, :, self.done : self.done + length] = values
        self.done += length

    def batch(self, columns: Numbers, rng: np.random.Generator) -> Batch:
        store, size = self.graph.store, columns.shape[1] * columns.shape[2]
        values: dict[Array, Numbers] = {}
        for array, addresses in self._unknown.items():
            values[array] = np.ascontiguousarray(columns[self._rows[array]]).reshape(addresses.size, size)
            if addresses.size < store.count(array.axes):
                sampled, values[array] = values[array], store.values(array)[:, None].repeat(size, axis=1)
                values[array][addresses] = sampled
        batch = Batch(store, size, values)
        draw_forward(batch, self.graph.dropped, rng)
        return batch

    def snapshot(self) -> dict[str, Any]:
        return {
            "counts": [self.done, self.batched],
            "draws": [draws[:, :, : self.done] for draws in self._stores],
            "running": [plain_state(track.running) for track in self.tracks if track.running],
            "alignment": self.alignment.snapshot(),
        }

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self.done, self.batched = snapshot["counts"]
        for draws, saved in zip(self._stores, snapshot["draws"], strict=True):
            draws[:, :, : self.done] = saved
        for running, saved in zip([each.running for each in self.tracks if each.running], snapshot["running"]):
            restore_plain(running, saved)
        self.alignment.restore(snapshot["alignment"])

    @property
    def _stores(self) -> list[Numbers]:
        """The arrays that hold draws, without those that are only views."""
        own = [track for track in self.tracks if self.whole is None or not self._is_direct(track)]
        return [draws for draws in (self.whole, *(track.draws for track in own)) if draws is not None]

    def cut_short(self, most: float) -> None:
        """So that `finish` tells of the draws that have been added, thinned to about `most` values."""
        if self.batched < self.done:
            self.end_batch(int(2 * self.done > self.length))
        width = self.chains * sum(len(track.draws) for track in self.tracks if track.draws is not None)
        step = thinning(self.done, width, most)
        self.length, self.whole = -(-self.done // step), None
        for track in self.tracks:
            if track.draws is not None:
                track.draws = track.draws[:, :, : self.done : step].copy(order="K")

    def end_batch(self, half: int) -> None:
        self.batched = self.done
        for track in self.tracks:
            if track.running:
                track.running.end_batch(half)

    def _must_move(self, track: Track) -> bool | Numbers:
        """Which elements are sampled and continuous, and not fixed by their type."""
        node = track.quantity.variable
        if track.node not in self._unknown or not node or not node.is_continuous or node.support == "simplex":
            return False
        if node.support == "correlation":
            order = self.graph.store.shape(node.axes[-1:])[0]
            return np.asarray(track.addresses % order**2 % (order + 1) > 0)
        return True

    def finish(self) -> tuple[list[Record], list[Fault]]:
        records, faults = [], []
        quantities = sum(track.addresses.size for track in self.tracks)
        for track in self.tracks:
            quantity, draws, table = track.quantity, track.draws, None
            if track.running:
                found, tallies = track.running.diagnose(), track.running.tallies
                table = (
                    (tallies / (self.chains * self.done), track.running.least + np.arange(tallies.shape[1]))
                    if tallies.size
                    else None
                )
            else:
                assert draws is not None
                found = diagnose(draws)
                if not (track.is_wanted or track in self._worth_keeping):
                    table = tally(draws, quantity.value, self.graph)
                    draws = None
            records.append(Record(quantity, track.addresses, found, draws, table))
            if not (track.is_wanted or track.node in self._unknown or np.isfinite(found.mean).all()):
                continue  # It says nothing of the chains that something made from them has no mean.
            if worst := worst_element(
                found, self._must_move(track), quantities, self.chains, is_sampled=track.node in self._unknown
            ):
                axes, name = quantity.value.axes, quantity.name
                element = self.graph.store.element_name(name, axes, track.addresses[worst[0]]) if axes else name
                faults.append(Fault(name, element, *worst[1:]))
        return records, faults
