"""The log evidence of a Gaussian chain at many values of its parameters at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.backends.linear.affine import NotAffine
from ppl.backends.linear.chain.frame import Frame
from ppl.backends.linear.chain.passes import Passes
from ppl.backends.linear.chain.system import System, Templates, inputs_of, templates_of
from ppl.data.derived import Batch
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.evaluate import CHUNK_CELLS
from ppl.ir.operations import Numbers
from ppl.ir.order import components
from ppl.ir.terms import Term, subterms


class Constant:
    """The part of the log joint that no unknown changes."""

    def __init__(self, graph: FactorGraph, frame: Frame) -> None:
        self._parts = []
        for factor, term in frame.constants.items():
            points = graph.instances(factor)
            own = points.indices.keys()
            counts: Numbers = np.ones(len(points))
            parts = subterms(term, lambda part: part.kind != "bool")
            tests = [part for part in parts if part.kind != "real" and part.indices & own]
            if len(tests) <= 8 and all(
                test.kind == "bool" and test.indices <= own and not test.arrays for test in tests
            ):
                # Only a few conditions, such as `first(t)`, tell its instances apart.
                cases = sum(
                    (points(test) * np.uint8(1 << at) for at, test in enumerate(tests)), np.zeros(len(points), np.uint8)
                )
                counts = np.bincount(cases)
                firsts = np.array([(cases == case).argmax() for case in np.flatnonzero(counts)], dtype=np.int64)
                points, counts = points.select(firsts), counts[counts > 0]
            self._parts.append((term, points, counts))

    def at(self, batch: Batch) -> Numbers:
        """For each draw."""
        return sum((counts @ batch.table(term, points) for term, points, counts in self._parts), np.zeros(batch.size))


class Likelihood:
    """Values of `params` have the shape (elements, draws). Raises `NotAffine` if they could change the layout."""

    def __init__(self, graph: FactorGraph, system: System, params: Sequence[Array]) -> None:
        self._store, self._system, layout = graph.store, system, system.layout
        terms = [*(factor.term for factor in graph.factors), *(each.term for each in layout.frame.definitions.values())]
        self._moved, self._derived = set(params), list[Array]()
        for array in {array for term in terms for array in term.arrays}:
            self._follow(graph, array)
        if any(part.kind != "real" and part.indices and self._moves(part) for term in terms for part in subterms(term)):
            raise NotAffine
        self._constant, self._inputs = Constant(graph, layout.frame), inputs_of(Batch(graph.store, 1), system)
        self._has_own_inputs = any(self._moves(given.term) for given in layout.inputs)
        self._passes = Passes(system, self._inputs)
        self._chunk = max(1, CHUNK_CELLS // (len(system.templates.active) * layout.row_count * layout.column_count))

    def _moves(self, term: Term) -> bool:
        return not self._moved.isdisjoint(term.arrays)

    def _follow(self, graph: FactorGraph, start: Array) -> None:
        """Notes the derived arrays that the parameters move, each after those that it reads."""
        recipe = graph.program.recipe
        for group in components([start], lambda array: recipe(array)[1].arrays if array.is_derived else ()):
            if group[0] not in self._moved and any(each.is_derived and self._moves(recipe(each)[1]) for each in group):
                self._derived += [each for each in group if not each.is_random]
                self._moved.update(each for each in group if each not in self._system.layout.frame.lets)

    def _batch(self, values: Mapping[Array, Numbers], draws: slice) -> Batch:
        own = {array: np.ascontiguousarray(each[:, draws]) for array, each in values.items()}
        batch = Batch(self._store, next(iter(own.values())).shape[1], own)
        for array in self._derived:
            batch.derive(array)
        return batch

    def parts(self, values: Mapping[Array, Numbers], draws: slice = slice(None)) -> tuple[Templates, Numbers]:
        """The rows and the constant of each draw."""
        batch = self._batch(values, draws)
        return templates_of(batch, self._system.layout), self._constant.at(batch)

    def at(self, values: Mapping[Array, Numbers]) -> Numbers:
        """Minus infinity for values that the model cannot have."""
        count, found = next(iter(values.values())).shape[1], list[float]()
        with np.errstate(all="ignore"):
            for first in range(0, count, self._chunk):
                found += self._some(values, first, min(count, first + self._chunk))
        return np.where(np.isfinite(found), found, -np.inf)

    def _some(self, values: Mapping[Array, Numbers], first: int, stop: int) -> list[float]:
        try:
            templates, constants = self.parts(values, slice(first, stop))
            if (templates.active.reshape(stop - first, -1) != self._system.templates.active).any():
                raise NotAffine
            cells = templates.cells.reshape(stop - first, -1)
            if self._has_own_inputs:
                inputs = (inputs_of(self._batch(values, slice(at, at + 1)), self._system) for at in range(first, stop))
                squares, volumes = np.hstack(list(map(self._passes.backwards_with, cells[:, None], inputs)))
            else:
                squares, volumes = self._passes.backwards_with(cells, self._inputs)
        except NotAffine:
            middle = (first + stop) // 2
            return (
                [-np.inf] if middle == first else self._some(values, first, middle) + self._some(values, middle, stop)
            )
        return list(constants - squares / 2 + volumes)
