"""The closed forms of an M-step, each found from how the expected log joint reads a parameter.

Each says which sums to gather over the weighted cases, and then solves for the values with the greatest total.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import product

import numpy as np

from ppl.compiler.program import Variable
from ppl.distributions.family import TINY
from ppl.factors.conditionals import CONSTANT, Focus, Statistic
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import reading
from ppl.factors.squares import LINEAR, is_square
from ppl.ir.arrays import Array, Loop, MatrixFunction
from ppl.ir.derivatives import Sink, pull_back
from ppl.ir.formulas import log, weigh
from ppl.ir.operations import Numbers
from ppl.ir.terms import ONE, ZERO, Term, apply, const, index, load, substitute, subterms
from ppl.learning.em.addends import Addend, Varies, addends, single_addends
from ppl.learning.protocol import Values
from ppl.native.rooms import Arena, Weighted, nested
from ppl.native.statements import Put, Statement

# An expected count below this is no data at all.
NO_DATA = 1e-10
_MOST_COUPLED, _MOST_NESTED = 1500, 4
Found = list[list[Addend]]


class Update(ABC):
    """`found` has the addends of each weighted sum that read its `params`."""

    description: str
    sums: Array

    def __init__(self, graph: FactorGraph, params: Sequence[Variable], found: Found) -> None:
        self.params, self.found, self.count = params, found, sum(graph.store.count(each.axes) for each in params)

    @property
    def form(self) -> str:
        """What its sums mean."""
        return self.description

    @abstractmethod
    def gather(self, arena: Arena, pieces: Sequence[Weighted]) -> list[list[Statement]]:
        """For each piece, what adds its part to `sums`."""

    @abstractmethod
    def solve(self, sums: Numbers, values: Numbers) -> tuple[Numbers, Numbers]:
        """The new values, end to end, and a mask of those that had no data and so stay."""

    def step(self, sums: Numbers, values: Values) -> tuple[Values, Values]:
        """Overflow and division by 0 must be silenced by the caller."""
        after, is_idle = self.solve(sums, np.concatenate([values[each.name] for each in self.params]))
        found, idle, start = {}, {}, 0
        for name in (each.name for each in self.params):
            own = slice(start, start := start + values[name].size)
            found[name], idle[name] = after[own], is_idle[own]
        return found, idle

    def _add(self, address: Term, value: Term) -> Put:
        return Put(self.sums, address, value, True)


def _found(pieces: Sequence[Weighted], varies: Varies, split: bool = True) -> Found:
    """A requirement on a parameter alone is one that its type keeps."""

    def is_kept(addend: Addend) -> bool:
        loads = _loads(addend.term)
        # That a matrix is positive definite is a test of each pivot, which short sums spell out.
        is_of_matrix = len({part.value for part in loads}) == 1 and isinstance(loads[0].value.source, MatrixFunction)
        return addend.term.op != "require" or not (len(loads) <= 1 or is_of_matrix)

    return [list(filter(is_kept, (single_addends if split else addends)(each.term, varies))) for each in pieces]


def _loads(term: Term) -> list[Term]:
    return [part for part in subterms(term, lambda part: part.op != "load") if part.op == "load"]


def _is_log_of(term: Term, array: Array) -> bool:
    return term.op == "log" and term.args[0].op == "load" and term.args[0].value is array


class Counts(Update):
    """Probabilities whose logs are all that is read."""

    description = "expected counts"

    def __init__(self, graph: FactorGraph, params: Sequence[Variable], found: Found) -> None:
        super().__init__(graph, params, found)
        self._lengths = np.diff(graph.store.row_starts(params[0].axes))
        self._is_free, self._firsts = graph.unknown(params[0].stored), self._lengths.cumsum() - self._lengths

    def gather(self, arena: Arena, pieces: Sequence[Weighted]) -> list[list[Statement]]:
        self.sums = arena.array("counts", self.count)

        def added(addend: Addend, weight: Term) -> list[Statement]:
            return nested(addend.loops, [self._add(addend.term.args[0].args[0], addend.share(weight, ONE))])

        return [
            piece.looped([statement for addend in found for statement in added(addend, piece.weight)])
            for piece, found in zip(pieces, self.found)
        ]

    def solve(self, sums: Numbers, values: Numbers) -> tuple[Numbers, Numbers]:
        counts = np.maximum(sums, 0) * self._is_free
        totals = np.add.reduceat(counts, self._firsts).repeat(self._lengths)
        return np.where(totals < NO_DATA, values, counts / totals), totals < NO_DATA


class Elements(Update):
    """Rates, scales and chances: each element `x` enters as `a log x + b x ** power`, or `a log x + b log(1 - x)`."""

    description = "weighted averages"

    def __init__(self, graph: FactorGraph, params: Sequence[Variable], found: Found) -> None:
        super().__init__(graph, params, found)
        array = params[0].stored
        self._focus = focus = Focus(array, ZERO)
        self._expansions: dict[Term, tuple[Term, dict[Statistic, Term]] | None] = {}
        for term in (addend.term for each in found for addend in each):
            own = [part for part in subterms(term) if part.op == "load" and part.value is array]
            expansion = focus.expand(focus.on(term, own[0])) if len(own) == 1 else None
            self._expansions[term] = None if expansion is None else (own[0].args[0], expansion)
        keys = {key for each in self._expansions.values() if each for key in each[1]} - {CONSTANT}
        self._log, self._log1m = (Statistic(0, function) for function in (log(focus.x), apply("log1m", focus.x)))
        others = list(keys - {self._log})
        is_known = len(others) == 1 and (
            others[0].rest is ONE if params[0].support == "positive" else others == [self._log1m]
        )
        self.applies = is_known and self._log in keys and all(self._expansions.values())
        self._other = others[0] if self.applies else CONSTANT

    @property
    def form(self) -> str:
        return f"{self.description} of the power {self._other.power}"

    def gather(self, arena: Arena, pieces: Sequence[Weighted]) -> list[list[Statement]]:
        self.sums = arena.array("statistics", 3 * self.count)

        def added(addend: Addend, weight: Term) -> list[Statement]:
            address, expansion = self._expansions[addend.term] or (ZERO, {})
            puts = [
                self._add(3 * address + at, addend.share(weight, expansion[key]))
                for at, key in enumerate((self._log, self._other))
                if key in expansion
            ]
            return nested(addend.loops, [*puts, self._add(3 * address + 2, addend.counted(weight))])

        return [
            piece.looped([statement for addend in found for statement in added(addend, piece.weight)])
            for piece, found in zip(pieces, self.found)
        ]

    def solve(self, sums: Numbers, values: Numbers) -> tuple[Numbers, Numbers]:
        a, b, counts = sums.reshape(-1, 3).T
        if self._other == self._log1m:
            best = np.maximum(a, 0) / (np.maximum(a, 0) + np.maximum(b, 0))
        else:
            best = np.maximum(np.maximum(-a / (self._other.power * b), 0) ** (1 / self._other.power), TINY)
        is_idle = (counts < NO_DATA) | np.isnan(best)
        return np.where(is_idle, values, best), is_idle


def _slopes(addend: Addend, varies: Varies) -> list[Sink] | None:
    """Of the residual, if the addend is the square of one that is affine in the parameters."""
    if not is_square(addend.term):
        return None
    residual = addend.term.args[0]
    if any(part.op not in LINEAR or part.kind != "real" for part in subterms(residual, varies) if varies(part)):
        return None
    sinks = pull_back([(residual, ONE)], varies, lambda _: False)
    return None if any(varies(sink.value) or sink.leaf.value.is_derived for sink in sinks) else sinks


def _renamed(sink: Sink) -> Sink:
    """With loops of its own, so that it can be paired with itself."""
    fresh = {loop.over: index("k") for loop in sink.loops}
    loops = tuple(Loop(fresh[over], substitute(size, fresh)) for over, size in sink.loops)
    return Sink(substitute(sink.leaf, fresh), loops, substitute(sink.guard, fresh), substitute(sink.adjoint, fresh))


class Squares(Update):
    """Means and coefficients. The sums are about the present values, so large data lose no digits."""

    description = "weighted least squares"

    def __init__(self, graph: FactorGraph, params: Sequence[Variable], found: Found) -> None:
        super().__init__(graph, params, found)
        varies = reading(graph, [each.stored for each in params])
        slopes = {addend: _slopes(addend, varies) for each in found for addend in each}
        self._slopes = {addend: sinks for addend, sinks in slopes.items() if sinks is not None}
        self._is_diagonal = all(len(each) == 1 and not each[0].loops for each in self._slopes.values())
        depths = [len(addend.loops) + 2 * len(sink.loops) for addend, each in self._slopes.items() for sink in each]
        is_cheap = self._is_diagonal or (self.count <= _MOST_COUPLED and max(depths) <= _MOST_NESTED + 1)
        self.applies = len(self._slopes) == len(slopes) and is_cheap
        counts = [graph.store.count(each.axes) for each in params]
        self._offsets = dict(zip((each.stored for each in params), np.cumsum([0, *counts]).tolist()))

    def gather(self, arena: Arena, pieces: Sequence[Weighted]) -> list[list[Statement]]:
        self.sums = arena.array("squares", self.count * (2 + (1 if self._is_diagonal else self.count)))
        steady = arena.array("weights", max(map(len, self.found)))
        return [self._gathered(piece, found, steady) for piece, found in zip(pieces, self.found)]

    def _place(self, sink: Sink) -> Term:
        return const(self._offsets[sink.leaf.value]) + sink.leaf.args[0]

    def _gathered(self, piece: Weighted, found: list[Addend], steady: Array) -> list[Statement]:
        body, before, after, n = list[Statement](), list[Statement](), list[Statement](), self.count
        for at, addend in enumerate(found):
            sinks, weight, own = self._slopes[addend], piece.weight, list[Statement]()
            for sink in sinks:
                slope = self._add(self._place(sink), addend.share(weight, sink.value * addend.term.args[0]))
                count = self._add(n + self._place(sink), addend.counted(weight) * ~sink.value.equals(0))
                own += nested(sink.loops, [slope, count])
            # Slopes that are the same at every point are multiplied once, by the total of the weights.
            used = [term for sink in sinks for term in (sink.value, sink.leaf, *(loop.size for loop in sink.loops))]
            is_steady = not any(
                piece.points.over in term.indices for term in [*used, *(loop.size for loop in addend.loops)]
            )
            is_steady &= addend.share(weight, ONE).indices.isdisjoint(loop.over for loop in addend.loops)
            bends = []
            for first, second in product(sinks, map(_renamed, sinks)):
                cell = self._place(first) if self._is_diagonal else self._place(first) * n + self._place(second)
                both = first.value * second.value
                value = weigh(load(steady, at), both) if is_steady else addend.share(weight, both)
                bends += nested((*first.loops, *second.loops), [self._add(2 * n + cell, value)])
            body += nested(addend.loops, own if is_steady else own + bends)
            if is_steady:
                before.append(Put(steady, ZERO + at, ZERO))
                body.append(Put(steady, ZERO + at, addend.share(weight, ONE), True))
                after += nested(addend.loops, bends)
        return piece.looped(body, before, after)

    def solve(self, sums: Numbers, values: Numbers) -> tuple[Numbers, Numbers]:
        n = self.count
        slopes, is_idle, bends = sums[:n], sums[n : 2 * n] < NO_DATA, -sums[2 * n :]
        if self._is_diagonal:
            return np.where(is_idle, values, values + slopes / bends), is_idle
        bends = bends.reshape(n, n)
        scales = np.where(is_idle | (bends.diagonal() <= 0), 0, bends.diagonal() ** -0.5)
        scaled = bends * scales * scales[:, None]
        if not np.isfinite(scaled).all():
            return np.full(n, np.nan), is_idle
        return values + scales * np.linalg.lstsq(scaled, slopes * scales, rcond=1e-14)[0], is_idle


class Covariances(Update):
    """Matrices that are read only through their whitener `W`, as `log W[i, i] - (W r)[i] ** 2 / 2` for each `i`."""

    description = "weighted outer products"

    def __init__(self, graph: FactorGraph, params: Sequence[Variable], found: Found) -> None:
        super().__init__(graph, params, found)
        self._order, self._residuals = graph.store.shape(params[0].axes[-1:])[0], dict[Addend, Sink]()
        every = [addend for each in found for addend in each]
        varies = reading(graph, [params[0].stored])
        read = {part.value for addend in every for part in _loads(addend.term) if varies(part)}
        self.applies = all(_is_whitener(array, params[0].stored) for array in read)
        for addend in every if self.applies else ():
            if any(_is_log_of(addend.term, array) for array in read):
                continue
            sinks = pull_back([(addend.term.args[0], ONE)], varies, lambda _: False) if is_square(addend.term) else []
            if len(sinks) == 1 and len(sinks[0].loops) == 1 and addend.loops and not varies(sinks[0].value):
                self._residuals[addend] = sinks[0]
            else:
                self.applies = False

    def gather(self, arena: Arena, pieces: Sequence[Weighted]) -> list[list[Statement]]:
        self.sums = arena.array("products", 2 * self.count)

        def added(addend: Addend, weight: Term) -> list[Statement]:
            if (sink := self._residuals.get(addend)) is None:
                put = self._add(self.count + addend.term.args[0].args[0], addend.share(weight, ONE))
                return nested(addend.loops, [put])
            other = substitute(sink.value, {sink.loops[0].over: addend.loops[-1].over})
            put = self._add(sink.leaf.args[0], addend.share(weight, -2 * sink.value * other))
            return nested((*addend.loops, *sink.loops), [put])

        return [
            piece.looped([statement for addend in found for statement in added(addend, piece.weight)])
            for piece, found in zip(pieces, self.found)
        ]

    def solve(self, sums: Numbers, values: Numbers) -> tuple[Numbers, Numbers]:
        products, diagonals = sums.reshape(2, -1, self._order, self._order)
        counts = np.broadcast_to(diagonals[:, :1, :1], products.shape).ravel()
        best = (products + products.transpose(0, 2, 1)).ravel() / (2 * counts)
        return np.where(counts < NO_DATA, values, best), counts < NO_DATA


def _is_whitener(array: Array, covariance: Array) -> bool:
    inverse = array.source
    root = (
        inverse.operand.source if isinstance(inverse, MatrixFunction) and inverse.function == "lower_inverse" else None
    )
    return isinstance(root, MatrixFunction) and root.function == "cholesky" and root.operand is covariance


def closed_forms(graph: FactorGraph, params: Sequence[Variable], pieces: Sequence[Weighted]) -> list[Update]:
    """Means first, since scales are measured about the new ones. A parameter that is left out needs gradients."""
    means, others = list[Update](), list[Update]()

    def found(params: Sequence[Variable], split: bool = True) -> Found:
        return _found(pieces, reading(graph, [each.stored for each in params]), split)

    for param in params:
        if param.is_ordered or (tuple(graph.store.limits(param.stored)) != param.stored.bounds and not param.is_vector):
            continue
        if param.support == "real":
            for at, joined in enumerate([*([*each.params, param] for each in means), [param]]):
                if (squares := Squares(graph, joined, found(joined, split=False))).applies:
                    means[at : at + 1] = [squares]
                    break
            continue
        own = found([param])
        if param.support == "simplex" and all(_is_log_of(addend.term, param.stored) for each in own for addend in each):
            others.append(Counts(graph, [param], own))
        elif param.support in ("positive", "unit") and (elements := Elements(graph, [param], own)).applies:
            others.append(elements)
        elif param.support == "covariance" and (covariances := Covariances(graph, [param], own)).applies:
            others.append(covariances)
    return means + others


def in_stages(graph: FactorGraph, updates: Sequence[Update]) -> list[list[Update]]:
    """Those whose sums do not depend on each other's parameters share one pass over the data."""
    stages: list[list[Update]] = []
    for update in updates:
        terms = [term for each in update.found for addend in each for term in addend[1:]]
        after = [
            at
            for at, stage in enumerate(stages, 1)
            for other in stage
            if any(map(reading(graph, [each.stored for each in other.params]), terms))
        ]
        if (at := max(after, default=0)) == len(stages):
            stages.append([])
        stages[at].append(update)
    return stages
