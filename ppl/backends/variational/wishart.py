"""The conjugate block of a precision matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import multigammaln, psi

from ppl.backends.variational.blocks import Improper, Misfit, Scope
from ppl.backends.variational.families import Family
from ppl.backends.variational.frames import State
from ppl.compiler.program import Variable
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.ir.terms import ZERO, Term, apply, load


class Precisions(Family):
    """Densities read a matrix through its Cholesky factor, for which `root` stands.

    They only ever sum the logs along its diagonal, and products within a column over all columns. So each term of
    such a sum may be given an equal share of what the whole is expected to be.
    """

    description = "conjugate Wishart"

    def __init__(self, graph: FactorGraph, node: Variable) -> None:
        super().__init__(graph, node)
        if not self._is_whole:
            raise Misfit(self.nodes, "though part of it is observed")
        self.order, self.root = (
            graph.store.shape(node.axes[-1:])[0],
            Array(f"root of {node.name}", "real", is_random=True),
        )
        self.moments = [Array(f"E[log det {node.name}]", "real"), Array(f"E[{node.name}]", "real")]

    def split(self, address: Term) -> tuple[Term, Term]:
        """Where the row starts, and the column."""
        if self.order == 1:
            return address, ZERO
        if address.op != "add" or address.args[1].op != "index":
            raise Misfit(self.nodes)
        return address.args[0], address.args[1]

    def expect(self, factors: Sequence[Term], scope: Scope) -> Term:
        first, order = factors[0], self.order
        if len(factors) == 1 and first.op == "load" and first.value is self.node.stored:
            return load(self.moments[1], first.args[0])
        if len(factors) == 1 and first.op == "log" and first.args[0].value is self.root:
            return load(self.moments[0], apply("int", first.args[0].args[0] / order**2)) / (2 * order)
        if len(factors) == 2 and all(factor.value is self.root for factor in factors):
            (row, column), (other_row, other_column) = (self.split(factor.args[0]) for factor in factors)
            if column is other_column:
                return load(self.moments[1], row + apply("mod", apply("int", other_row / order), order)) / order
        raise Misfit(self.nodes)

    def _parameters(self, natural: list[Numbers]) -> tuple[Numbers, Numbers]:
        """The degrees of freedom, and a root of the scale."""
        slopes, freedom = natural[1].reshape(-1, self.order, self.order), 2 * natural[0] + self.order + 1
        self._require(freedom - self.order + 1)
        try:
            return freedom, np.linalg.inv(np.linalg.cholesky(-(slopes + slopes.mT))).mT
        except np.linalg.LinAlgError:
            raise Improper(self.nodes) from None

    def _initial(self) -> list[Numbers]:
        count, freedom = self._seen.size // self.order**2, self.order + 11
        return [np.full(count, 5.0), np.tile(-0.5 * freedom * np.eye(self.order).ravel(), count)]

    def _statistics(self, values: Numbers) -> list[Numbers]:
        return [values[:: self.order**2], values]

    def _log_scale(self, root: Numbers) -> Numbers:
        return np.asarray(self.order * math.log(2) + 2 * np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1))

    def _expected(self, natural: list[Numbers], state: State, only: Numbers | None) -> list[Numbers]:
        freedom, root = self._parameters(natural)
        logs = psi((freedom[:, None] - np.arange(self.order)) / 2).sum(axis=1) + self._log_scale(root)
        return [logs, (freedom[:, None, None] * root @ root.mT).ravel()]

    def log_normaliser(self, natural: list[Numbers]) -> float:
        freedom, root = self._parameters(natural)
        return float((freedom / 2 * self._log_scale(root) + multigammaln(freedom / 2, self.order)).sum())

    def _mean_and_sd(self, natural: list[Numbers]) -> tuple[Numbers, Numbers]:
        freedom, root = self._parameters(natural)
        scale, freedom = root @ root.mT, freedom[:, None, None]
        diagonal = scale.diagonal(axis1=1, axis2=2)
        return (freedom * scale).ravel(), np.sqrt(
            freedom * (scale**2 + diagonal[:, None] * diagonal[..., None])
        ).ravel()

    def _draw(self, natural: list[Numbers], size: int, rng: np.random.Generator) -> Numbers:
        from ppl.distributions.matrix import FAMILIES

        (freedom, root), draw = self._parameters(natural), FAMILIES[0].draw
        assert draw is not None
        whiteners = np.linalg.inv(root).repeat(size, axis=0)
        drawn = draw(rng, freedom.repeat(size), whiteners, np.array([self.order]))
        return drawn.reshape(freedom.size, size, -1).mT.reshape(-1, size)
