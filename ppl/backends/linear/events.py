"""Events that depend on the unknowns only through one affine expression, such as `1 < x - y and x - y < 2`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ppl.backends.linear.affine import Lineariser, NotAffine
from ppl.backends.linear.rows import Rows
from ppl.factors.squares import ROW
from ppl.ir.arrays import constant_array
from ppl.ir.evaluate import Points
from ppl.ir.operations import OPERATIONS, Numbers
from ppl.ir.terms import FALSE, Term, apply, choose, load, rewrite, subterms

_COMPARISONS = ("lt", "le", "eq")


def _without_sizes(term: Term) -> Term | None:
    for at, side in enumerate(term.args if term.op in _COMPARISONS else ()):
        if side.op == "abs":
            inner = side.args[0]
            cases = (apply(term.op, *term.args[:at], way, *term.args[at + 1 :]) for way in (-inner, inner))
            return choose(inner < 0, *cases)
    return None


class Event:
    """Raises `NotAffine` for any other event."""

    def __init__(self, lineariser: Lineariser, term: Term, points: Points) -> None:
        self._lineariser, self._points = lineariser, points.with_index(ROW, np.arange(len(points)))
        self._term = term = rewrite(term, _without_sizes)
        parts = subterms(term, lambda part: part.op not in _COMPARISONS)
        tests = [part for part in parts if part.op in _COMPARISONS and lineariser.varies(part)]
        if not len(points) or any(not test.indices <= points.indices.keys() for test in tests):
            raise NotAffine
        # Any other use of an unknown is still there once the comparisons are settled.
        settled = load(constant_array([True]), ROW)
        if lineariser.varies(rewrite(term, lambda part: settled if part in tests else None)):
            raise NotAffine
        self._gaps = {test: lineariser.rows(test.args[0] - test.args[1], points) for test in tests}
        self._leads = {test: _leads(rows) for test, rows in self._gaps.items()}
        common: Rows | None = None
        for test, rows in self._gaps.items():
            own = rows._replace(coefficients=rows.coefficients / self._leads[test][rows.owners])
            common = own if common is None else _shared(common, own)

    def chances(self, spread: Callable[[Rows], tuple[Numbers, Numbers]]) -> Numbers:
        """Of false and of true, at each point. `spread` gives the means and sds of some rows."""
        count, cuts, fixed = len(self._points), {}, {}
        for test, rows in self._gaps.items():
            mean, sd = spread(rows)
            scale = sd * np.sign(self._leads[test])
            cuts[test], fixed[test] = -mean / np.where(scale == 0, 1, scale), OPERATIONS[test.op](mean, 0)
        ends, found = (
            np.sort([np.full(count, -np.inf), *cuts.values(), np.full(count, np.inf)], axis=0),
            np.zeros((count, 2)),
        )
        for low, high in pairwise(ends):
            truths = {}
            for test, lead in self._leads.items():
                is_below = np.where(lead > 0, high <= cuts[test], low >= cuts[test]) & (test.op != "eq")
                truth = np.where(lead == 0, fixed[test], is_below)
                truths[test] = load(constant_array(truth), ROW) if truth.any() else FALSE
            holds = self._lineariser.known(rewrite(self._term, truths.get), self._points)
            # From the nearer tail, so that a rare event keeps its digits.
            near, far = np.exp(OPERATIONS["log_ndtr"](np.where(low > 0, [-low, -high], [high, low])))
            found[np.arange(count), holds.astype(np.int64)] += near - far
        return found


def _leads(rows: Rows) -> Numbers:
    """Each row's first coefficient, or 0."""
    return np.where(rows.lengths > 0, np.append(rows.coefficients, 0)[rows.starts[:-1]], 0)


def _shared(first: Rows, second: Rows) -> Rows:
    """The rows of either, which must be the same wherever both have any."""
    both = np.flatnonzero(first.lengths * second.lengths)
    a, b = first.take(both), second.take(both)
    is_alike = np.array_equal(a.starts, b.starts) and np.array_equal(a.variables, b.variables)
    if not is_alike or not np.allclose(a.coefficients, b.coefficients, rtol=1e-15, atol=0):
        raise NotAffine
    count = first.offsets.size
    return Rows.stacked([first, second]).take(np.arange(count) + count * (first.lengths == 0))
