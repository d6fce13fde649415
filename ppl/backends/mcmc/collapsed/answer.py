"""The labels and continuous unknowns at each kept draw, from which all else is worked out on demand."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.backends.mcmc.collapsed.rewrite import Collapse
from ppl.backends.mcmc.collapsed.tables import Table
from ppl.compiler.program import Tensor
from ppl.data.derived import DRAW, Batch
from ppl.distributions.family import NEARLY_ONE, TINY, log_gamma_draw
from ppl.errors import Intractable
from ppl.factors.forward import draw_forward
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, arrays_in
from ppl.results.labels.modes import Modes
from ppl.results.marginal import Estimates, of_chain
from ppl.results.posterior import Answer, Quantity
from ppl.results.sampled import MOST_DRAWS, tally

# A table's moments are exact given the counts, so they need fewer draws: as many as this work allows, within bounds.
_AVERAGING_WORK, _FEWEST_AVERAGED, _MOST_AVERAGED = 5e6, 40, 1000
_MOST_PROBABILITIES = 1 << 28


class LabelDraws(Estimates):
    """Their probabilities may take far more room than their draws, so they are made only when read."""

    def __init__(self, name: str, draws: Numbers, values: Numbers, chain: int | None) -> None:
        super().__init__(values=values, draws=draws, chain=chain)
        self._name, self._draws, self._values = name, draws, values
        del self.probs

    def __getattr__(self, name: str) -> Any:
        if name != "probs":
            raise AttributeError(name)
        count, size = len(self._draws), self._values.size
        if count * size > _MOST_PROBABILITIES:
            raise Intractable(
                f"`{self._name}` has over {_MOST_PROBABILITIES:,} probabilities",
                help="use its `draws`, or ask for part of it",
            )
        found, firsts = np.zeros(count * size), np.arange(count) * size - self._values[0]
        draws = of_chain(self._draws, self.chain)
        for draw in draws.reshape(count, -1).T:
            found[firsts + draw] += 1
        found /= draws.shape[1] * draws.shape[2]
        self.probs = found.reshape(count, size)
        return self.probs

    def select(self, addresses: Numbers) -> Estimates:
        return LabelDraws(self._name, self._draws[addresses], self._values, self.chain)


def from_draws(graph: FactorGraph, name: str, value: Tensor, draws: Numbers, chain: int | None) -> Estimates:
    if value.domain and not value.domain.varies:
        labels = draws if draws.dtype.kind in "iu" else draws.astype(np.int32)
        return LabelDraws(name, labels, np.arange(len(graph.store.members(value.domain))), chain)
    own = of_chain(draws, chain)
    moments = own.mean(axis=(1, 2)), own.std(axis=(1, 2), ddof=int(own.shape[2] > 1))
    probs, values = tally(own, value, graph) or (None, None)
    return Estimates(probs, values, moments, draws, chain=chain)


class ModeAnswer(Answer):
    exact = False

    def __init__(
        self, collapse: Collapse, draws: Sequence[dict[Array, Numbers]], modes: Modes | None, seed: int, chains: int = 1
    ) -> None:
        self.collapse, self.graph, self.modes, self._draws, self._seed = collapse, collapse.graph, modes, draws, seed
        self._tables = {table.node.stored: table for table in collapse.tables if table.node}
        self._shape = chains, len(draws) // chains
        self._chain = modes.reported if modes and chains > 1 else None
        # The numbers of the draws that summaries describe.
        self._reported = of_chain(np.arange(len(draws)).reshape(1, *self._shape), self._chain).ravel()
        self._wholes: dict[Array, Estimates] = {}

    @property
    def turnover(self) -> float:
        """The greatest share of a node's labels that differ between the first draw and the last."""
        first, last = (self._draws[number] for number in self._reported[[0, -1]])
        return max(
            (float(np.mean(first[node.stored] != last[node.stored])) for node in self.collapse.pickers), default=0
        )

    def estimate(self, quantity: Quantity) -> Estimates:
        term, variable_of = quantity.value.term, self.graph.program.variable_of
        array: Array | None = term.value if term.op == "load" and not term.args[0].is_random else None
        if array is None or array not in self.graph.offsets:
            return self._drawn(quantity.name, quantity.value)
        if array not in self._wholes:
            is_table = array in self._tables
            self._wholes[array] = (
                self._of_table(array) if is_table else self._drawn(array.name, variable_of[array].value)
            )
        whole = self._wholes[array]
        return (
            whole if quantity.node else whole.select(self.graph.store.instances(quantity.value.axes).full(term.args[0]))
        )

    def _nodes_in(self, term: Term) -> list[Array]:
        return [*(array for array in arrays_in(term) if not array.is_derived), *self.graph.sources(term)]

    def _posterior(self, table: Table, number: int, batch: Batch) -> Numbers:
        """The concentrations given one draw, a row for each of the table's."""
        counts = table.tally(self.graph, self.collapse.factors, self._draws[number])
        return np.asarray(counts.reshape(-1, self.graph.store.count(table.axes[-1:])) + table.concentrations(batch))

    def _of_table(self, array: Array) -> Estimates:
        table, node = self._tables[array], self.graph.program.variable_of[array]
        first, last = self._reported[[0, -1]].tolist()
        work = self.graph.store.count(table.axes) + sum(values.size for values in self._draws[0].values())
        count = int(np.clip(_AVERAGING_WORK / max(work, 1), _FEWEST_AVERAGED, _MOST_AVERAGED)) if self._draws[0] else 1
        numbers = np.unique(np.linspace(first, last, count).round().astype(int))
        mean, square = np.zeros((2, self.graph.store.count(table.axes)))
        for number in numbers:
            posterior = self._posterior(table, number, self._one(number, self._nodes_in(table.cell)))
            mass = posterior.sum(axis=1, keepdims=True)
            share = posterior / mass
            mean += share.ravel()
            square += (share * (posterior + 1) / (mass + 1)).ravel()
        own = slice(1, None, 2) if node.support == "unit" else slice(None)
        mean, square = mean[own] / numbers.size, square[own] / numbers.size
        moments = mean, np.sqrt(np.maximum(square - mean**2, 0))
        return Estimates(moments=moments, make_draws=lambda: self._values(array.name, node.value), chain=self._chain)

    def _drawn(self, name: str, value: Tensor) -> Estimates:
        return from_draws(self.graph, name, value, self._values(name, value), self._chain)

    def _values(self, name: str, value: Tensor) -> Numbers:
        """With shape (elements, chains, draws)."""
        store, term, axes, arrays = self.graph.store, value.term, value.axes, self._nodes_in(value.term)
        node = self.graph.program.variable_of.get(arrays[0]) if len(arrays) == 1 else None
        if node and node.value is value and node.stored in self._draws[0] and node.stored not in self.graph.dropped:
            return np.stack([draw[node.stored] for draw in self._draws]).T.reshape(-1, *self._shape)
        self._require_room(store.count(axes) * len(self._draws), f"the draws of `{name}`")
        batches = (self._one(number, arrays) for number in range(len(self._draws)))
        if any(axis.is_ragged for axis in axes) or not axes:
            points = store.instances(axes)
            return np.stack([batch.table(term, points)[:, 0] for batch in batches]).T.reshape(-1, *self._shape)
        # On a grid, a sum along one axis is worked out once for all of that axis.
        shape = store.shape(axes)
        grid = {
            DRAW: np.zeros(1, dtype=np.int64),
            **dict(zip((axis.over for axis in axes), np.indices(shape, sparse=True))),
        }
        return np.stack([Points(batch.read, grid, shape).full(term).ravel() for batch in batches]).T.reshape(
            -1, *self._shape
        )

    def _require_room(self, cells: int, what: str) -> None:
        if cells > MOST_DRAWS:
            raise Intractable(f"{what} would not fit in memory", help="ask for part of it, or for fewer `draws`")

    def _one(self, number: int, arrays: Collection[Array]) -> Batch:
        """The same values each time, of at least these nodes."""
        graph, draw = self.graph, self._draws[number]
        is_forward = not graph.dropped.keys().isdisjoint(arrays)
        wanted = {*arrays, *(node.stored for node in (graph.latents if is_forward else self.collapse.rest))}
        batch = Batch(graph.store, 1, {array: draw[array][:, None].astype(float) for array in wanted if array in draw})
        for at, (array, table) in enumerate(self._tables.items()):
            if array in wanted:
                logs = log_gamma_draw(
                    np.random.default_rng([self._seed, number, at + 1]), self._posterior(table, number, batch)
                )
                shares = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
                is_beta = graph.program.variable_of[array].support == "unit"
                batch.values[array] = (shares[:, 1] if is_beta else shares).clip(TINY, NEARLY_ONE).reshape(-1, 1)
        if is_forward:
            draw_forward(batch, graph.dropped, np.random.default_rng([self._seed, number, 0]))
        return batch

    @cached_property
    def _unknown(self) -> list[Array]:
        return [array for array in self.graph.offsets if self.graph.store.hidden(array).any()]

    def _batch(self, numbers: Iterable[int], size: int) -> Batch:
        store = self.graph.store
        self._require_room(size * sum(store.count(array.axes) for array in self._unknown), "the draws")
        values = {array: np.empty((store.count(array.axes), size)) for array in self._unknown}
        for at, number in enumerate(numbers):
            found = self._one(number, self._unknown).values
            for array, columns in values.items():
                columns[:, at] = found[array][:, 0]
        return Batch(store, size, values)

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        return self._batch(rng.choice(self._reported, size, replace=size > self._reported.size), size)

    def joint_draws(self) -> tuple[Batch, tuple[int, int]]:
        return self._batch(range(len(self._draws)), len(self._draws)), self._shape
