"""The block of nodes that are jointly Gaussian, as they stand or once their range is opened out.

The bound reads it through its means and through the variances of affine predictors. A slope in a variance is a
curvature, so an update is Laplace's: a Newton step, with the inverse curvature as the covariance. Both are averaged
over the factor itself, which keeps the bound a bound. Where the log joint is quadratic, one step is exact.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from ppl.backends.linear.affine import Quadratic
from ppl.backends.linear.gaussian import Gaussian
from ppl.backends.linear.rows import Rows
from ppl.backends.ordering import fronts_of
from ppl.backends.predictors import gauss_hermite
from ppl.backends.variational.blocks import Block, Improper, Scope, blend
from ppl.backends.variational.clusters import Clusters, Layout
from ppl.backends.variational.frames import POINT, Slopes, State
from ppl.compiler.program import Variable
from ppl.factors.graph import FactorGraph
from ppl.factors.squares import ROW
from ppl.ir.arrays import Array, Loop
from ppl.ir.derivatives import pull_back
from ppl.ir.evaluate import Points
from ppl.ir.formulas import exp, log, maximum, softplus
from ppl.ir.operations import Numbers
from ppl.ir.terms import ONE, ZERO, Term, apply, const, load
from ppl.results.marginal import Estimates

_MOST_OPERATIONS = 2e10
# No predictor starts with a variance above the inverse of this, since it may stand in an exponent.
_FIRST_WEIGHT = 10.0


class Range(NamedTuple):
    """An interval as the image of the whole line."""

    low: float
    high: float

    @property
    def is_whole(self) -> bool:
        return self.low == -math.inf and self.high == math.inf

    def value(self, free: Term) -> Term:
        if self.high == math.inf:
            return free if self.is_whole else self.low + exp(free)
        if self.low == -math.inf:
            return self.high - exp(free)
        return self.low + (self.high - self.low) * apply("sigmoid", free)

    def free(self, value: Term) -> Term:
        above = ZERO if self.low == -math.inf else log(value - self.low)
        return value if self.is_whole else above if self.high == math.inf else self._below(above, value)

    def _below(self, above: Term, value: Term) -> Term:
        return log(self.high - value) if self.low == -math.inf else above - log(self.high - value)

    def log_slope(self, free: Term) -> Term:
        width = self.high - self.low
        return free if width == math.inf else math.log(width) - softplus(free) - softplus(-free)


def _mapped(function: Range, values: Numbers, backwards: bool = False) -> Numbers:
    x = load(Array("x", "real"))
    return Points(lambda *_: values, shape=values.shape)(function.free(x) if backwards else function.value(x))


class Normals(Block):
    def __init__(self, graph: FactorGraph, state: State, nodes: Sequence[Variable], is_symmetric: bool) -> None:
        """If it `is_symmetric` about zero, as one side of a product is, it starts at random."""
        self.nodes, self._graph, self._state, self.is_symmetric = nodes, graph, state, is_symmetric
        self.ranges = {node: Range(*graph.store.limits(node.stored)) for node in nodes}
        self.means = {node: Array(f"E[{node.name}]", "real", is_random=True) for node in nodes}
        self.moments, self.count = list(self.means.values()), 0
        self._numbers: dict[Array, Numbers] = {}
        for node, array in self.means.items():
            unknown = graph.unknown(node.stored)
            self._numbers[array] = np.where(unknown, self.count + unknown.cumsum() - 1, -1)
            self.count += int(unknown.sum())
        self._tables: dict[Array, Rows] = {}
        self._variances: dict[tuple[Points, Term], Term] = {}

    def reads(self, term: Term) -> bool:
        return not term.arrays.isdisjoint(self._numbers)

    def variance(self, predictor: Term, scope: Scope) -> Term:
        if (scope.points, predictor) not in self._variances:
            self._variances[scope.points, predictor] = self._tabled(predictor, scope)
        return self._variances[scope.points, predictor]

    def covariance(self, first: Term, second: Term, scope: Scope) -> Term:
        if first is second:
            return self.variance(first, scope)
        return 0.5 * (self.variance(first + second, scope) - self.variance(first, scope) - self.variance(second, scope))

    def sd(self, variance: Term) -> Term:
        return maximum(variance, 1e-300) ** 0.5

    def _tabled(self, predictor: Term, scope: Scope) -> Term:
        """A row for each value of only those indices that its coefficients and subscripts depend on."""
        sinks, points = (
            pull_back([(predictor, ONE)], self.reads, lambda _: False),
            scope.points.reading(self._state.read),
        )
        parts = [part for sink in sinks for part in (sink.leaf, sink.value, *(loop.size for loop in sink.loops))]
        used = frozenset[Term]().union(*(part.indices for part in parts))
        rows, address = (Points(points.read), ZERO) if used.isdisjoint(points.indices) else (points, POINT)
        for depth, (over, size) in enumerate(scope.loops):
            if over in used:
                outer = points if size.indices <= points.indices.keys() else points.expand(scope.loops[:depth])
                longest = const(int(outer(size).max(initial=0)))
                rows, address = rows.expand([Loop(over, longest)]), address * longest + over
        rows, none = rows.with_index(ROW, np.arange(len(rows))), np.zeros(0, dtype=np.int64)
        entries: list[tuple[Numbers, Numbers, Numbers]] = [(none, none, np.zeros(0))]
        for sink in sinks:
            inner = rows.expand(sink.loops)
            variables = self._numbers[sink.leaf.value].take(inner.full(sink.leaf.args[0]), mode="clip")
            coefficients = inner.full(sink.value) + 0.0
            # Padding and branches that are not taken may have any coefficient, but never any weight.
            is_used = (variables >= 0) & np.isfinite(coefficients)
            entries.append((inner.indices[ROW][is_used], variables[is_used], coefficients[is_used]))
        array = Array("variance", "real")
        owners, variables, coefficients = map(np.concatenate, zip(*entries))
        self._tables[array] = Rows.of(owners, variables, coefficients, np.zeros(len(rows)))
        self.moments.append(array)
        return load(array, address)

    def finish(self) -> None:
        count, tables = self.count, list(self._tables.values())
        alone = Rows(np.arange(count + 1), np.arange(count), np.ones(count), np.zeros(count))
        self._ends = np.cumsum([rows.offsets.size for rows in tables], dtype=np.int64)
        self._rows, self._tabled_rows = Rows.stacked([*tables, alone]), Rows.stacked(tables)
        self._tables = dict.fromkeys(self._tables, alone)
        rows = self._rows
        self._layout = Layout.of(rows, count) or fronts_of(rows.owners, rows.variables, count, _MOST_OPERATIONS)
        opened = "" if all(each.is_whole for each in self.ranges.values()) else " on an open scale"
        self.description = "conjugate, jointly Gaussian" if self.is_exact else f"Gaussian{opened}, by Laplace updates"

    def tables(self) -> dict[Array, Rows]:
        """The predictors whose variances each of these moments holds."""
        numbers = np.split(np.arange(self._tabled_rows.offsets.size), self._ends)
        return {array: self._tabled_rows.take(own) for array, own in zip(self._tables, numbers)}

    def with_tables(self, tables: Mapping[Array, Rows]) -> Normals:
        other = copy(self)
        other._tables, other.moments = dict(tables), [*self.means.values(), *tables]
        other.finish()
        return other

    def weights(self, state: State) -> dict[Array | None, Numbers]:
        """Of the squares of the predictors in each table; and under None, of the variables alone."""
        return dict(zip([*self._tables, None], np.split(state.own[self, "weights"], self._ends)))

    def packed(self, state: State) -> list[Numbers]:
        means = [state.values[array] for array in self._numbers]
        earlier, run = state.own.get((self, "way"), (means, 0))
        return [np.full(self.count, run), *means, *earlier, *self.weights(state).values()]

    def unpack(self, state: State, arrays: Sequence[Numbers]) -> None:
        (runs, *rest), count = arrays, len(self._numbers)
        state.values.update(zip(self._numbers, rest))
        state.own[self, "way"] = rest[count : 2 * count], int(runs[0])
        self._set(state, np.concatenate(rest[2 * count :]), np.zeros(self.count))

    def start(self, state: State, rng: np.random.Generator) -> None:
        for node, array in self.means.items():
            seen = _mapped(self.ranges[node], self._graph.store.values(node.stored), backwards=True)
            state.values[array] = np.where(self._numbers[array] >= 0, 0.0, seen)
        self.halt(state)
        weights = np.full(self._rows.offsets.size, _FIRST_WEIGHT)
        self._set(state, weights, np.zeros(self.count))
        if self.is_symmetric:
            self._shift(state, rng.standard_normal(self.count))

    def _shift(self, state: State, step: Numbers) -> None:
        for array, numbers in self._numbers.items():
            state.values[array] = state.values[array] + np.where(numbers >= 0, step[numbers], 0.0)

    def coast(self, state: State) -> None:
        """Carries the means on in the way that they have been going, further the longer that has paid.

        The curvature of a softmax is overrated along the shift that leaves it unchanged, so steps that way are short.
        """
        means = [state.values[array] for array in self._numbers]
        earlier, run = state.own.get((self, "way"), (means, 0))
        state.own[self, "way"] = means, run + 1
        for array, mean, before in zip(self._numbers, means, earlier):
            state.values[array] = mean + run / (run + 3) * (mean - before)

    def halt(self, state: State) -> None:
        state.own.pop((self, "way"), None)

    def _set(self, state: State, weights: Numbers, pulls: Numbers) -> None:
        if not (np.isfinite(weights).all() and np.isfinite(pulls).all()):
            raise Improper(self.nodes)
        try:
            with np.errstate(all="ignore"):
                gaussian, variances = self._solved(weights, pulls)
        except np.linalg.LinAlgError:
            raise Improper(self.nodes) from None
        state.own[self], state.own[self, "weights"] = gaussian, weights
        self._shift(state, gaussian.mean)
        state.values.update(zip(self._tables, np.split(variances, self._ends)))

    def _solved(self, weights: Numbers, pulls: Numbers) -> tuple[Gaussian | Clusters, Numbers]:
        if isinstance(self._layout, Layout):
            clusters = Clusters(self._layout, weights, pulls)
            return clusters, clusters.row_variances()
        gaussian = Gaussian(Quadratic(self._rows, weights, pulls, 0.0), self._layout, is_one_of_many=True)
        if not ((gaussian.pivots > 0).all() and np.isfinite(gaussian.mean).all()):
            raise np.linalg.LinAlgError
        return gaussian, gaussian.variances(self._tabled_rows)

    def update(self, state: State, slopes: Slopes, rate: float = 1.0, only: Numbers | None = None) -> None:
        weights = np.concatenate([*(-2 * slopes[array] for array in self._tables), np.zeros(self.count)])
        weights[self._rows.lengths == 0] = 0
        pulls = np.concatenate([slopes[array][numbers >= 0] for array, numbers in self._numbers.items()])
        self._set(state, blend(state.own[self, "weights"], weights, rate), rate * pulls)

    def fault(self, state: State) -> str | None:
        """Why its covariance may be made of rounding."""
        elements = self._graph.unknown_elements
        gaussian: Gaussian | Clusters = state.own[self]
        numbers = np.concatenate([elements([node]) for node in self.nodes])
        return gaussian.fault(lambda variable: self._graph.element_name(int(numbers[variable])))

    def entropy(self, state: State) -> float:
        return float(state.own[self].log_volume + self.count / 2)

    def estimate(self, state: State, node: Variable) -> Estimates:
        mean, numbers, interval = state.values[self.means[node]], self._numbers[self.means[node]], self.ranges[node]
        sd = np.where(numbers >= 0, np.sqrt(state.own[self].marginal_variances[numbers]), 0.0)
        if interval.is_whole:
            return Estimates(moments=(mean, sd), is_normal=True)
        places, weights = gauss_hermite(48)
        values = _mapped(interval, mean[:, None] + sd[:, None] * places)
        mean = values @ weights
        return Estimates(moments=(mean, np.where(sd > 0, np.sqrt((values - mean[:, None]) ** 2 @ weights), 0.0)))

    def draw(self, state: State, size: int, rng: np.random.Generator) -> dict[Array, Numbers]:
        gaussian, drawn = state.own[self], {}
        noise = gaussian.draw(size, rng) - gaussian.mean[:, None]
        for node, array in self.means.items():
            numbers = self._numbers[array]
            free = state.values[array][:, None] + np.where(numbers[:, None] >= 0, noise[numbers], 0.0)
            drawn[node.stored] = _mapped(self.ranges[node], free)
        return drawn
