"""Terms at any values of the parameters, and their slopes along those."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from ppl.compiler.program import Fragment, Variable
from ppl.data.derived import Batch, stages
from ppl.data.store import Store
from ppl.distributions.laws import Law
from ppl.errors import Intractable
from ppl.ir import tree
from ppl.ir.arrays import Array, Axis, Defined
from ppl.ir.derivatives import Sink, pull_back
from ppl.ir.evaluate import CHUNK_CELLS, Indices, Points, gather
from ppl.ir.formulas import Vector
from ppl.ir.operations import Numbers
from ppl.ir.order import components
from ppl.ir.terms import Term, cast, const
from ppl.learning.protocol import Values
from ppl.questions.asking import Compilations


def priors_of(compilations: Compilations) -> dict[str, Law]:
    return {
        each.name.name: compilations.plain.compiler.law_for(each.name.name, each.law, Fragment())
        for each, _ in tree.flatten(compilations.statements)
        if isinstance(each, tree.Declaration) and each.kind == "param" and each.law
    }


def factor_of_prior(param: Variable, law: Law) -> tuple[tuple[Axis, ...], Term]:
    """The axes that it repeats over, and its log density."""
    if not law.is_vector:
        return param.axes, cast(law.log_density(param.stored.element), "real")
    *axes, last = param.axes
    return tuple(axes), cast(law.log_density(Vector(last.over, last.size, param.stored.element)), "real")


class Dependence:
    """What depends on the parameters: their own arrays, and those that are made from them."""

    def __init__(self, store: Store, params: Sequence[Variable], terms: Sequence[Term]) -> None:
        """`terms` are all that will be asked about."""
        self.store, self.params, program = store, params, store.program
        self.arrays, self.groups = {param.stored for param in params}, list[list[Array]]()

        def derived_in(term: Term) -> list[Array]:
            return sorted((array for array in term.arrays if array.is_derived), key=lambda array: array.serial)

        roots = [array for term in terms for array in derived_in(term)]
        for group in components(roots, lambda array: derived_in(program.recipe(array)[1])):
            if any(self.varies(program.recipe(array)[1]) for array in group):
                if any(array.is_random or not isinstance(array.source, Defined) for array in group):
                    message = (
                        "a `param` cannot be fitted through a matrix function, or a `let` of nodes that uses itself"
                    )
                    raise Intractable(message, group[0].span)
                self.arrays.update(group)
                self.groups.append(sorted(group, key=lambda array: array.serial))
        self.sinks = cache(self._sinks)

    def varies(self, term: Term) -> bool:
        return not self.arrays.isdisjoint(term.arrays)

    def _sinks(self, term: Term) -> list[Sink]:
        return pull_back([(term, const(1.0))], self.varies, lambda _: False, meets_infinity=True)


class Slopes:
    """At one set of values. It gathers the slopes of a sum of terms."""

    def __init__(self, dependence: Dependence, values: Values) -> None:
        self._dependence, self._store = dependence, dependence.store
        batch = Batch(self._store, 1, {param.stored: values[param.name][:, None] for param in dependence.params})
        for group in dependence.groups:
            batch.derive(group[0])
        self._values = {array: batch.values[array][:, 0] for array in dependence.arrays}
        self._slopes = {array: np.zeros(own.size) for array, own in self._values.items()}

    def read(self, load: Term, address: Numbers, indices: Indices) -> Numbers:
        own = self._values.get(load.value)
        return self._store.read(load, address, indices) if own is None else gather(own, address)

    def add(self, term: Term, points: Points, weights: Numbers | float = 1.0) -> None:
        """Those of `term` times `weights`, summed over `points`, which must take the parameters from `read`."""
        for sink in self._dependence.sinks(term):
            slopes = self._slopes[sink.leaf.value]
            for inner, live in _turns(points, sink, 0, np.asarray(weights)):
                with np.errstate(all="ignore"):
                    found = np.where(live != 0, live * inner.full(sink.value), 0)
                addresses = inner.full(sink.leaf.args[0]).clip(0, max(0, slopes.size - 1))
                slopes += np.bincount(addresses.ravel(), found.ravel(), slopes.size)[: slopes.size]

    def add_prior(self, param: Variable, law: Law, share: float) -> float:
        """Gives this share of its log density."""
        axes, term = factor_of_prior(param, law)
        points = self._store.instances(axes).reading(self.read)
        self.add(term, points, share)
        return share * float(points.full(term).sum())

    def total(self) -> Values:
        """Along each parameter. Nothing may be added afterwards."""
        for group in reversed(self._dependence.groups):
            for array, pieces in reversed(stages(self._store, group)):
                assert isinstance(array.source, Defined)
                points = self._store.instances(array.axes).select(pieces).reading(self.read)
                self.add(array.source.term, points, self._slopes[array][pieces])
        return {param.name: self._slopes[param.stored] for param in self._dependence.params}


def _turns(points: Points, sink: Sink, depth: int, weights: Numbers) -> Iterator[tuple[Points, Numbers]]:
    """The points inside the sink's loops, a bounded run at a time, with a weight of 0 beyond a loop's end."""
    if depth == len(sink.loops):
        yield points, weights
        return
    over, size = sink.loops[depth]
    sizes, step = points(size), max(1, CHUNK_CELLS // max(1, math.prod(points.shape)))
    for first in range(0, longest := int(sizes.max(initial=0)), step):
        inner = points.inside(over, np.arange(first, min(first + step, longest)))
        yield from _turns(inner, sink, depth + 1, np.where(inner.indices[over] < sizes, weights, 0))
