"""The log joint as a quadratic, plus functions that each read the unknowns through one affine predictor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.backends.linear.affine import Lineariser, NotAffine, Quadratic
from ppl.backends.linear.rows import Rows
from ppl.backends.predictors import is_affine, predictors_in, smoothed
from ppl.compiler.program import Factor
from ppl.errors import Intractable
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Piece, summands
from ppl.ir.arrays import Array
from ppl.ir.evaluate import Indices, Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import ZERO, Term, apply, index, load, rewrite, subterms, total

_PREDICTOR, _SITE = Array("predictor", "real", is_random=True), index("site")
_COMPARISONS = ("lt", "le")


class Sites(NamedTuple):
    """One for each of `rows`. `term` is their log, in the predictor and in `columns` of known numbers."""

    factor: Factor
    rows: Rows
    term: Term
    columns: dict[Array, Numbers]

    def evaluate(self, term: Term, sites: Numbers, values: Numbers) -> Numbers:
        """`values` of the predictor have shape (any, sites)."""

        def read(load: Term, address: Numbers, _: Indices) -> Numbers:
            return values if load.value is _PREDICTOR else self.columns[load.value].take(address, mode="clip")

        return Points(read, {_SITE: sites[None]}, values.shape).full(term)

    def logs(self, sites: Numbers, values: Numbers) -> Numbers:
        found = self.evaluate(self.term, sites, values)
        return np.where(np.isnan(found), -np.inf, found)

    def breaks(self, sites: Numbers) -> Numbers:
        """Values of the predictor at which a site may jump, or NaN; with shape (any, sites)."""
        found, ends = [np.zeros((0, sites.size))], np.array([[0.0], [1.0]]).repeat(sites.size, axis=1)
        for part in subterms(self.term):
            if part.op in _COMPARISONS and part.is_random:
                gap = part.args[1] - part.args[0]
                if is_affine(gap, lambda term: term.is_random, lambda term: not term.is_random):
                    at_zero, at_one = self.evaluate(gap, sites, ends)
                    with np.errstate(all="ignore"):
                        found.append((at_zero / (at_zero - at_one))[None])
        return np.concatenate(found)


def split(graph: FactorGraph) -> tuple[Quadratic, list[Sites]]:
    lineariser, sites = Lineariser(graph), list[Sites]()
    parts = [Lineariser(replace(graph, factors=())).quadratic()]
    for factor in graph.factors:
        try:
            parts.append(Lineariser(replace(graph, factors=(factor,))).quadratic())
        except Intractable:
            constant, own = _Splitter(lineariser, factor).split()
            parts[0], sites = parts[0]._replace(constant=parts[0].constant + constant), sites + own
    rows, weights, slopes, constants = zip(*parts)
    return Quadratic(Rows.stacked(rows), np.concatenate(weights), np.sum(slopes, axis=0), sum(constants)), sites


class _Splitter:
    def __init__(self, lineariser: Lineariser, factor: Factor) -> None:
        self._lineariser, self._factor, self._varies = lineariser, factor, lineariser.varies

    def _is_known(self, term: Term) -> bool:
        return not self._varies(term)

    def _is_predictor(self, term: Term) -> bool:
        return is_affine(term, self._varies, self._is_known)

    def _against_zero(self, term: Term) -> Term | None:
        """Comparing two predictors is comparing their difference."""
        if term.op in _COMPARISONS and all(self._varies(arg) and self._is_predictor(arg) for arg in term.args):
            return apply(term.op, ZERO, term.args[1] - term.args[0])
        return term if self._is_known(term) else None

    def _core(self, term: Term) -> Term:
        """A predictor without the known numbers that shift and scale it."""
        varying = list(filter(self._varies, term.args))
        if term.op in ("add", "sub", "neg", "mul", "weigh", "div", "if"):
            cores = set(map(self._core, varying))
            return cores.pop() if len(cores) == 1 else term
        return term

    def _refusal(self) -> Intractable:
        factor = self._factor
        what = f"the distribution of {factor.owner}" if factor.owner else "a factor"
        return Intractable(f"{what} is neither Gaussian nor a function of one affine predictor", factor.span)

    def split(self) -> tuple[float, list[Sites]]:
        lineariser, factor, constant = self._lineariser, self._factor, 0.0
        whole = Piece(lineariser.graph.instances(factor), rewrite(smoothed(factor.term), self._against_zero))
        terms: dict[tuple[Points, Term], list[Term]] = {}
        for points, term, weight in summands(whole, self._is_known, lambda _: True, lambda _: False):
            if self._is_known(term):
                constant += float(lineariser.known(weight * term, points).sum())
                continue
            cores = set(map(self._core, predictors_in(term, self._varies, self._is_predictor) or ()))
            if len(cores) != 1:
                raise self._refusal()
            terms.setdefault((points, cores.pop()), []).append(weight * term)
        return constant, [self._sites(points, core, total(parts)) for (points, core), parts in terms.items()]

    def _sites(self, points: Points, core: Term, term: Term) -> Sites:
        columns: dict[Array, Numbers] = {}
        store = self._lineariser.graph.store

        def rule(part: Term) -> Term | None:
            if part is core:
                return load(_PREDICTOR)
            if part.op != "const" and self._is_known(part) and part.indices <= points.indices.keys():
                columns[array := Array("column", part.kind)] = self._lineariser.known(part, points)
                return load(array, _SITE)
            if part.op == "load":
                columns[part.value] = store.values(part.value)
            return None

        try:
            return Sites(self._factor, self._lineariser.rows(core, points), rewrite(term, rule), columns)
        except NotAffine:
            raise self._refusal() from None


def runs(sites: list[Sites]) -> Iterator[tuple[Sites, slice]]:
    """Each beside its place among them all."""
    start = 0
    for each in sites:
        yield each, slice(start, start := start + each.rows.offsets.size)
