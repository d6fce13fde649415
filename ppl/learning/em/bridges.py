"""The E-step for a few Gaussian unknowns among finite ones, such as the gaps of a switching autoregression.

Gaussian unknowns that share a factor form a bridge. It is integrated out in each case of the finite unknowns that its
factors read, which leaves one table over those, and a model that an exact method for finite unknowns can take.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ppl.backends.registry import choose as backend_choice
from ppl.compiler.program import Factor
from ppl.data.derived import DRAW, Batch
from ppl.errors import ImpossibleEvidence, Intractable
from ppl.factors.squares import jointly_gaussian
from ppl.ir.arrays import Array, Axis, Domain, constant_array, flat_address
from ppl.ir.evaluate import Indices, Points
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import ZERO, Term, choose, const, index, load, total
from ppl.learning.em.cases import Beliefs, Mixture
from ppl.learning.em.freeing import Twins
from ppl.learning.protocol import Values

_BRIDGE, _TRIAL = index("bridge"), index("trial")
_MOST_CELLS = 1 << 24


class _Group(NamedTuple):
    """Bridges of one form, with a row of elements for each. Each factor's `Points` have their bridge as an index."""

    finite: Numbers
    shape: tuple[int, ...]
    lows: Numbers
    gaussian: Numbers
    instances: list[tuple[Factor, Points]]

    @property
    def cases(self) -> Numbers:
        """The position of each finite element in each case."""
        return np.indices(self.shape).reshape(len(self.shape), math.prod(self.shape)).T


class _Solved(NamedTuple):
    """For each bridge and case. The moments are about the elements' centres."""

    logs: Numbers
    means: Numbers
    covariances: Numbers


class Bridges:
    """Raises `Intractable` if they are not Gaussian, or too long."""

    def __init__(self, twins: Twins) -> None:
        self._twins, self._graph, graph = twins, twins.graph, twins.graph
        self._nodes = nodes = [node for node in twins.hidden if not graph.is_finite(node)]
        if len(jointly_gaussian(graph, nodes)[0]) < len(nodes) or not all(node.law for node in nodes):
            raise Intractable("the others are not Gaussian given the finite ones")
        size = sum(graph.store.count(node.axes) for node in graph.program.nodes)
        self._centres, self._steps, self._filled = np.zeros(size), np.ones(size), dict[str, Numbers]()
        for node in nodes:
            # A quadratic may be probed anywhere, but loses least to rounding near the data.
            values, first = graph.store.values(node.stored), graph.offsets[node.stored]
            seen, own = np.flatnonzero(~np.isnan(values)), slice(first, first + values.size)
            if seen.size < 2:
                raise Intractable(f"{node} is continuous, and has no data")
            self._centres[own] = self._filled[node.name] = np.interp(np.arange(values.size), seen, values[seen])
            self._steps[own] = np.abs(np.diff(values[seen])).mean() or 1
        self._absorbed = dict[str, Numbers]()
        self._groups = self._grouped(size)
        self._places = np.zeros((size, 3), dtype=np.int64)
        for number, group in enumerate(self._groups):
            self._places[group.gaussian] = np.moveaxis(np.indices((1, *group.gaussian.shape))[:, 0], 0, -1)
            self._places[group.gaussian, 0] = number

    def _grouped(self, size: int) -> list[_Group]:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        graph, hidden = self._graph, {node.stored for node in self._twins.hidden}
        is_gaussian = np.isin(np.arange(size), graph.unknown_elements(self._nodes))
        touching, links = [], []
        for factor in (each for each in graph.factors if any(node.stored in each.term.arrays for node in self._nodes)):
            if factor.owner is None:
                raise Intractable("a factor reads a continuous unknown", factor.span)
            points, anchors = graph.instances(factor), np.full(len(graph.instances(factor)), -1)
            places, elements = graph.scope(factor.term, points, lambda array: graph.unknown(array) & (array in hidden))
            anchors[places[is_gaussian[elements]]] = elements[is_gaussian[elements]]
            if factor.owner in self._nodes and not factor.owner.is_vector:
                own = graph.offsets[factor.owner.stored] + points.indices[INSTANCE]
                for element in np.setdiff1d(own[is_gaussian[own]], elements[elements == own[places]])[:1]:
                    raise Intractable(f"`{graph.element_name(element)}` is missing, and has no distribution")
            touching.append((factor, points.select(anchors >= 0), anchors[anchors >= 0]))
            links.append(np.column_stack([anchors[places], elements])[anchors[places] >= 0])
            absorbed = self._absorbed[factor.owner.name] = np.ones(graph.store.count(factor.axes), dtype=bool)
            absorbed[points.indices[INSTANCE][anchors < 0]] = False
        pairs = np.concatenate(links)
        ties = pairs[is_gaussian[pairs[:, 1]]]
        labels = connected_components(coo_array((np.ones(len(ties)), ties.T), (size, size)), directed=False)[1]
        members, forms = defaultdict[int, set[int]](set), defaultdict[Any, list[Any]](list)
        for label, element in zip(labels[pairs[:, 0]].tolist(), pairs[:, 1].tolist()):
            members[label].add(element)
        for label, found in members.items():
            row = np.array(sorted(found))
            finite, gaussian = row[~is_gaussian[row]], row[is_gaussian[row]]
            forms[gaussian.size, *graph.node_numbers(finite)].append((label, finite, gaussian))
        groups, cells = [], 0
        for form in forms.values():
            names, finite, gaussian = map(np.array, zip(*form))
            (lows, sizes), rows = graph.value_ranges(finite[0]), np.full(size, -1)
            rows[names], shape = np.arange(names.size), tuple(map(int, sizes))
            instances = [
                (factor, points.with_index(_BRIDGE, rows[labels[anchors]]).select(rows[labels[anchors]] >= 0))
                for factor, points, anchors in touching
            ]
            cells += sum(len(points) for _, points in instances) * math.prod(shape) * (gaussian.shape[1] + 1) ** 2
            if cells > _MOST_CELLS:
                name, count = graph.element_name(gaussian[0, 0]), gaussian.shape[1]
                raise Intractable(f"the gaps have too many cases, such as the {count:,} that are tied to `{name}`")
            groups.append(_Group(finite, shape, lows, gaussian, instances))
        return groups

    def _heights(self, group: _Group, probes: Numbers, batch: Batch) -> Numbers:
        """The sum of each bridge's factors, with shape (bridges, cases, probes)."""
        offsets, cases, hidden = self._graph.offsets, group.cases, {node.stored for node in self._twins.hidden}
        trials = np.arange(len(cases) * len(probes))

        def read(part: Term, address: Numbers, indices: Indices) -> Numbers:
            found = batch.read(part, address, indices)
            if part.value not in hidden:
                return found
            element, (case, probe) = offsets[part.value] + address, np.divmod(indices[_TRIAL], len(probes))
            for column, low, positions in zip(group.finite.T, group.lows, cases.T):
                found = np.where(element == column[indices[_BRIDGE]], low + positions[case], found)
            for column, moves in zip(group.gaussian.T, probes.T):
                own = column[indices[_BRIDGE]]
                found = np.where(element == own, self._centres[own] + self._steps[own] * moves[probe], found)
            return found

        heights = np.zeros((len(group.gaussian), trials.size))
        for factor, points in group.instances:
            indices = {over: values[:, None] for over, values in points.indices.items()}
            grid = Points(read, {**indices, _TRIAL: trials, DRAW: np.array(0)}, (len(points), trials.size))
            np.add.at(heights, points.indices[_BRIDGE], grid.full(factor.term) if len(points) else 0)
        return heights.reshape(len(heights), len(cases), len(probes))

    def _solve(self, group: _Group, batch: Batch) -> _Solved:
        width, steps = group.gaussian.shape[1], self._steps[group.gaussian][:, None]
        unit, (i, j) = np.eye(width), np.array([*combinations(range(width), 2)], dtype=np.int64).reshape(-1, 2).T
        heights = self._heights(group, np.vstack([np.zeros(width), unit, -unit, unit[i] + unit[j]]), batch)
        middle, up, down, both = np.split(heights, [1, 1 + width, 1 + 2 * width], axis=-1)
        precisions = (2 * middle - up - down)[..., None] * unit
        precisions[..., i, j] = precisions[..., j, i] = up[..., i] + up[..., j] - both - middle
        is_void = np.asarray(~np.isfinite(heights).all(axis=-1))
        precisions[is_void], slopes = unit, np.where(is_void[..., None], 0, (up - down) / 2)
        try:
            roots, covariances = np.linalg.cholesky(precisions), np.linalg.inv(precisions)
        except np.linalg.LinAlgError:
            raise ImpossibleEvidence("a gap has no proper distribution") from None
        means = (covariances @ slopes[..., None])[..., 0]
        widths = np.log(math.sqrt(2 * math.pi) * steps / np.einsum("...ii->...i", roots))
        logs = np.where(is_void, -np.inf, middle[..., 0] + (means * slopes / 2 + widths).sum(axis=-1))
        return _Solved(logs, means * steps, covariances * steps[..., None] * steps[..., None, :])

    def answer(self, values: Values) -> tuple[Any, Callable[..., Mixture]]:
        """About the model with its gaps filled, and a table for each bridge in place of its factors; and `_mixture`."""
        twins, question = self._twins, self._twins.question(values, self._filled)
        batch = Batch(self._graph.store, 1, {param.stored: values[param.name][:, None] for param in twins.free})
        with np.errstate(all="ignore"):
            solved, graph = [self._solve(group, batch) for group in self._groups], question.graph
        factors = [self._without_bridges(factor) for factor in graph.factors]
        for group, (logs, _, _) in zip(self._groups, solved):
            axis, case = Axis.along(Domain(const(len(logs)), ZERO)), ZERO
            for column, low, size in zip(group.finite.T, group.lows, group.shape):
                node = self._graph.program.nodes[int(self._graph.node_numbers(column[0]))]
                address = load(constant_array(column - self._graph.offsets[node.stored]), axis.over)
                array: Array = graph.program.variables[node.name].stored
                case = case * size + total([load(array, address), const(-int(low))])
            term = load(constant_array(logs), axis.over * logs.shape[1] + case)
            factors.append(Factor((axis,), term, self._nodes[0].span, name=self._nodes[0].name))
        graph = replace(graph, factors=tuple(factors), memo={}, prior=None)
        return backend_choice(graph, question.request(None), "junction-tree").plan()[1].run(), partial(
            self._mixture, solved
        )

    def _without_bridges(self, factor: Factor) -> Factor:
        if factor.owner is None or factor.owner.name not in self._absorbed:
            return factor
        is_absorbed = load(constant_array(self._absorbed[factor.owner.name]), flat_address(factor.axes))
        return replace(factor, term=choose(is_absorbed, 0.0, factor.term), table=None, memo={})

    def _mixture(
        self, solved: list[_Solved], answer: Beliefs, finite: Numbers, shape: tuple[int, ...], gaussian: Numbers
    ) -> Mixture:
        """Of rows of elements that lie in one bridge each, given the `answer` about the finite model."""
        (count, width), (numbers, bridges, _) = gaussian.shape, self._places[gaussian[:, 0]].T
        chances = np.zeros((count, math.prod(shape)))
        means, squares = np.zeros((*chances.shape, width)), np.zeros((*chances.shape, width, width))
        for number in np.unique(numbers):
            group, rows = self._groups[number], np.flatnonzero(numbers == number)
            own, columns = bridges[rows], self._places[gaussian[rows], 2]
            weights = answer.joints(group.finite[own], group.shape) if group.shape else np.ones(rows.size)
            weights, cases = weights.reshape(rows.size, -1), np.zeros((rows.size, 1), dtype=np.int64)
            for column, size in zip(finite[rows].T, shape):
                cases = cases * size + group.cases.T[(group.finite[own] == column[:, None]).argmax(axis=1)]
            at = rows[:, None], np.broadcast_to(cases, weights.shape)
            mean = solved[number].means[own[:, None], :, columns].transpose(0, 2, 1)
            spread = solved[number].covariances[own[:, None, None], :, columns[:, :, None], columns[:, None, :]]
            square = np.moveaxis(spread, -1, 1) + mean[..., None] * mean[..., None, :]
            np.add.at(chances, at, weights)
            np.add.at(means, at, weights[..., None] * mean)
            np.add.at(squares, at, weights[..., None, None] * square)
        totals = np.maximum(chances, 1e-300)[..., None]
        means, squares = means / totals, squares / totals[..., None]
        return Mixture(
            chances, means + self._centres[gaussian][:, None], squares - means[..., None] * means[..., None, :]
        )
