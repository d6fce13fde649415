"""Conjugate blocks. The bound is linear in their statistics, and its slopes are their natural parameters."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.special import betaln, gammaln, psi

from ppl.backends.mcmc.conjugates import Conjugate, conjugate_for
from ppl.backends.variational.blocks import Block, Improper, Misfit, Scope, blend
from ppl.backends.variational.frames import Slopes, State
from ppl.compiler.program import Variable
from ppl.distributions.family import NEARLY_ONE, TINY, log_gamma_draw
from ppl.factors.conditionals import CONSTANT, Focus, Statistic
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.evaluate import Points
from ppl.ir.formulas import weigh
from ppl.ir.operations import Numbers
from ppl.ir.terms import ONE, ZERO, Term, load, subterms, total
from ppl.results.marginal import Estimates


class Family(Block):
    """Natural parameters and moments have a row for each statistic, and the node's unknown elements along it."""

    def __init__(self, graph: FactorGraph, node: Variable) -> None:
        self.nodes, self.node, self.moments = [node], node, []
        unknown, self._seen = graph.unknown(node.stored), graph.store.values(node.stored)
        self._is_whole = bool(unknown.all())
        self._unknown: Numbers | slice = slice(None) if self._is_whole else unknown

    @abstractmethod
    def _initial(self) -> list[Numbers]:
        """Natural parameters to start from."""

    @abstractmethod
    def _statistics(self, values: Numbers) -> list[Numbers]: ...

    @abstractmethod
    def _expected(self, natural: list[Numbers], state: State, only: Numbers | None) -> list[Numbers]: ...

    @abstractmethod
    def log_normaliser(self, natural: list[Numbers]) -> float: ...

    @abstractmethod
    def _mean_and_sd(self, natural: list[Numbers]) -> tuple[Numbers, Numbers]: ...

    @abstractmethod
    def _draw(self, natural: list[Numbers], size: int, rng: np.random.Generator) -> Numbers: ...

    def start(self, state: State, rng: np.random.Generator) -> None:
        with np.errstate(all="ignore"):
            state.values.update(zip(self.moments, self._statistics(self._seen)))
        self._set(state, self._initial())

    def _set(self, state: State, natural: list[Numbers]) -> None:
        state.own[self] = natural
        for array, found in zip(self.moments, self._expected(natural, state, None)):
            if not self._is_whole:
                part, found = found, state.values[array].copy()
                found[self._unknown] = part
            state.values[array] = found

    def update(self, state: State, slopes: Slopes, rate: float = 1.0, only: Numbers | None = None) -> None:
        if only is None:
            olds = zip(state.own[self], self.moments)
            return self._set(state, [blend(old, slopes[array][self._unknown], rate) for old, array in olds])
        # A minibatch's elements change in place, since the others must cost nothing.
        natural = [slopes[array][only] for array in self.moments]
        for array, own, new, found in zip(self.moments, state.own[self], natural, self._expected(natural, state, only)):
            own[only], state.values[array][only] = new, found

    def packed(self, state: State) -> list[Numbers]:
        return [*(state.values[array] for array in self.moments), *state.own[self]]

    def unpack(self, state: State, arrays: Sequence[Numbers]) -> None:
        state.values.update(zip(self.moments, arrays))
        state.own[self] = list(arrays[len(self.moments) :])

    def entropy(self, state: State) -> float:
        pairs = zip(state.own[self], self.moments)
        return self.log_normaliser(state.own[self]) - sum(
            float(natural @ state.values[array][self._unknown]) for natural, array in pairs
        )

    def estimate(self, state: State, node: Variable) -> Estimates:
        mean, sd = self._seen.copy(), np.zeros(self._seen.size)
        with np.errstate(all="ignore"):
            mean[self._unknown], sd[self._unknown] = self._mean_and_sd(state.own[self])
        return Estimates(moments=(mean, sd))

    def draw(self, state: State, size: int, rng: np.random.Generator) -> dict[Array, Numbers]:
        values = self._seen[:, None].repeat(size, axis=1)
        values[self._unknown] = self._draw(state.own[self], size, rng)
        return {self.node.stored: values}

    def _require(self, *positives: Numbers) -> None:
        if not all(each.min(initial=1) > 0 and each.max(initial=1) < np.inf for each in positives):
            raise Improper(self.nodes)


class Scalars(Family):
    """Positive numbers or probabilities, in whichever row of the table of conjugates has their statistics."""

    def __init__(self, graph: FactorGraph, node: Variable, support: str) -> None:
        super().__init__(graph, node)
        self._focus, self._support, self._store = Focus(node.stored, ZERO), support, graph.store
        self._arrays: dict[Statistic, Array] = {}
        self._row: Conjugate

    def expect(self, factors: Sequence[Term], scope: Scope) -> Term:
        term = reduce(Term.__mul__, factors)
        loads = [part for part in subterms(term) if part.op == "load" and part.value is self.node.stored]
        is_single = len(loads) == 1 and scope.settles(loads[0])
        expansion = self._focus.expand(self._focus.on(term, loads[0])) if is_single else None
        if expansion is None:
            raise Misfit(self.nodes)
        moments = (ONE if key == CONSTANT else load(self._array(key), loads[0].args[0]) for key in expansion)
        return total(map(weigh, expansion.values(), moments))

    def _array(self, statistic: Statistic) -> Array:
        return self._arrays.setdefault(statistic, Array(f"E[{self.node.name}]", "real"))

    def finish(self) -> None:
        row = conjugate_for(self._support, self._focus.x, self._arrays)
        if row is None:
            raise Misfit(self.nodes)
        self._row, self.description = row, f"conjugate {row.family}"
        self.moments = [self._array(statistic) for statistic in row.statistics(self._focus.x)]

    def _shapes(self, natural: list[Numbers]) -> tuple[Numbers, Numbers]:
        """Of a Beta; or the shape and the rate of the Gamma that a power of the element has."""
        return (natural[0] + 1) / self._row.power, natural[1] + 1 if self._support == "unit" else -natural[1]

    def _initial(self) -> list[Numbers]:
        ones = np.ones(self._seen[self._unknown].size)
        return [10 * self._row.power * ones - 1, 9 * ones if self._support == "unit" else -10 * ones]

    def _statistics(self, values: Numbers) -> list[Numbers]:
        points = Points(lambda *_: values, shape=values.shape)
        return [points.full(self._focus.statistic(each)).copy() for each in self._row.statistics(self._focus.x)]

    def _expected(self, natural: list[Numbers], state: State, only: Numbers | None) -> list[Numbers]:
        self._require(*self._shapes(natural))
        a, b = self._shapes(natural)
        if self._support == "unit":
            return [psi(a) - psi(a + b), psi(b) - psi(a + b)]
        return [(psi(a) - np.log(b)) / self._row.power, a / b]

    def log_normaliser(self, natural: list[Numbers]) -> float:
        a, b = self._shapes(natural)
        logs = betaln(a, b) if self._support == "unit" else gammaln(a) - a * np.log(b) - np.log(abs(self._row.power))
        return float(logs.sum())

    def _mean_and_sd(self, natural: list[Numbers]) -> tuple[Numbers, Numbers]:
        from scipy.special import poch

        a, b = self._shapes(natural)
        if self._support == "unit":
            return a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b)
        first, second = (np.where(a + r > 0, poch(a, r) / b**r, np.inf) for r in np.array([1, 2]) / self._row.power)
        return first, np.where(second < np.inf, np.sqrt(np.maximum(second - first**2, 0)), np.inf)

    def _draw(self, natural: list[Numbers], size: int, rng: np.random.Generator) -> Numbers:
        a, b = (each[:, None].repeat(size, axis=1) for each in self._shapes(natural))
        if self._support == "unit":
            return np.asarray(rng.beta(a, b).clip(TINY, NEARLY_ONE))
        return np.asarray(np.exp(((log_gamma_draw(rng, a) - np.log(b)) / self._row.power).clip(-690, 690)))


class Simplexes(Family):
    description = "conjugate Dirichlet"

    def __init__(self, graph: FactorGraph, node: Variable) -> None:
        super().__init__(graph, node)
        self.moments = [Array(f"E[log {node.name}]", "real")]
        starts, unknown = graph.store.row_starts(node.axes), graph.unknown(node.stored)
        counts = np.diff(np.append(0, unknown.cumsum())[starts])
        if ((counts > 0) & (counts < np.diff(starts))).any():
            raise Misfit(self.nodes, "though only part of a row is observed")
        self._lengths = counts[counts > 0]
        self._starts = self._lengths.cumsum() - self._lengths

    def expect(self, factors: Sequence[Term], scope: Scope) -> Term:
        if len(factors) > 1 or factors[0].op != "log" or factors[0].args[0].op != "load":
            raise Misfit(self.nodes)
        return load(self.moments[0], factors[0].args[0].args[0])

    def _initial(self) -> list[Numbers]:
        return [np.zeros(self._lengths.sum())]

    def _statistics(self, values: Numbers) -> list[Numbers]:
        return [np.log(values)]

    def _expected(self, natural: list[Numbers], state: State, only: Numbers | None) -> list[Numbers]:
        alpha, lengths, starts = natural[0] + 1, self._lengths, self._starts
        if only is not None:
            starts = np.flatnonzero(self._starts.take(self._starts.searchsorted(only), mode="clip") == only)
            lengths = np.diff(starts, append=only.size)
        self._require(alpha)
        log = np.log if state.is_warming else psi
        return [log(alpha) - log(np.add.reduceat(alpha, starts)).repeat(lengths)]

    def log_normaliser(self, natural: list[Numbers]) -> float:
        alpha = natural[0] + 1
        return float(gammaln(alpha).sum() - gammaln(np.add.reduceat(alpha, self._starts)).sum())

    def _mean_and_sd(self, natural: list[Numbers]) -> tuple[Numbers, Numbers]:
        totals = np.add.reduceat(natural[0] + 1, self._starts).repeat(self._lengths)
        mean = (natural[0] + 1) / totals
        return mean, np.sqrt(mean * (1 - mean) / (totals + 1))

    def _draw(self, natural: list[Numbers], size: int, rng: np.random.Generator) -> Numbers:
        logs = log_gamma_draw(rng, natural[0][:, None].repeat(size, axis=1) + 1)
        weights = np.exp(logs - np.maximum.reduceat(logs, self._starts).repeat(self._lengths, axis=0))
        return np.asarray(np.maximum(weights / np.add.reduceat(weights, self._starts).repeat(self._lengths, 0), TINY))
