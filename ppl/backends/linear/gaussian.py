"""The Gaussian distribution whose log density is a sparse quadratic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ppl.backends.linear.affine import Quadratic
from ppl.backends.linear.kernels import fronts as k
from ppl.backends.linear.rows import Rows
from ppl.backends.ordering import Fronts, fronts_of
from ppl.ir.evaluate import row_numbers
from ppl.ir.operations import Numbers
from ppl.native.kernel import Kernel
from ppl.networks.structure import starts_of

# Python does this many operations sooner than a kernel is loaded.
_FEW_OPERATIONS, _USUAL_ITERATIONS = 20_000, 25
# A variance this many times the conditional one may be made of rounding: after rotations, and after sums.
_SUSPECT, _SUSPECT_IF_SUMMED, _AGREEMENT = 1e18, 1e8, 1e-5
_NEGLIGIBLE, _WIDEST = 1e-150, 1e120


def _integers(count: int) -> Numbers:
    return np.zeros(count, dtype=np.int64)


class Gaussian:
    """Its precision is never formed unless a weight is negative, since that would square its condition number.

    If it `is_one_of_many`, as in an iteration, far less work is worth loading the kernels for.
    """

    def __init__(self, quadratic: Quadratic, fronts: Fronts, is_one_of_many: bool = False) -> None:
        self._few = _FEW_OPERATIONS / (_USUAL_ITERATIONS if is_one_of_many else 1)
        self.quadratic, self.fronts, self.count = quadratic, fronts, fronts.ranks.size
        self._is_summed, self._cells = bool((quadratic.weights < 0).any()), np.zeros(fronts.others.size)
        self._factor = self.count, fronts.starts, fronts.others, self._cells
        sides, pulls = np.zeros(self.count), np.zeros(self.count)
        least = self._factorise(sides)
        self.pivots = self._cells[fronts.starts[:-1]]
        with np.errstate(all="ignore"):
            if quadratic.slopes.any():
                pulls[fronts.ranks] = quadratic.slopes
                self._run(k.solve_transposed, self._cells.size, *self._factor, pulls)
                least -= float(pulls @ (2 * sides + pulls / self.pivots))
            self.mean = self._solved(sides + pulls / self.pivots)
            self.log_peak = quadratic.constant - least / 2
            # The log of its integral, less the log of its peak.
            self.log_volume = float(self.count * math.log(2 * math.pi) - np.log(self.pivots).sum()) / 2

    def _run(self, kernel: Kernel[...], operations: float, *arguments: Any) -> float:
        with np.errstate(all="ignore"):
            return float((kernel.function if operations < self._few else kernel)(*arguments))

    @cached_property
    def _held(self) -> Numbers:
        """Each variable's precision given all the others, if no weight were negative."""
        rows, weights, *_ = self.quadratic
        with np.errstate(over="ignore"):
            return np.bincount(rows.variables, np.abs(weights)[rows.owners] * rows.coefficients**2, self.count)

    def _factorise(self, sides: Numbers) -> float:
        (rows, weights, *_), (ranks, pivots, starts, others, operations) = self.quadratic, self.fronts
        count, front_of, lasts = pivots.size - 1, row_numbers(pivots), pivots[1:] - 1
        sizes, widths = np.diff(starts)[pivots[:-1]], np.diff(starts)[lasts] - 1
        parents = np.where(widths > 0, front_of[others[starts[lasts] + (widths > 0)]], count)
        order = _integers(count)
        self._run(k.postorder, count, count, parents, _integers(count + 1) + 1, _integers(count + 1), order)
        kept = widths * (widths + 1)
        changes = (kept - np.bincount(parents, kept, count + 1)[:-1])[order]
        room = int((changes.cumsum() - changes + (sizes * (sizes + 1))[order]).max())
        variables, used = ranks[rows.variables], np.flatnonzero(rows.lengths)
        homes = front_of[np.minimum.reduceat(variables, rows.starts[used])]
        floors = np.zeros(self.count)
        floors[ranks] = self._held * _NEGLIGIBLE
        tree = count, order, pivots, np.bincount(parents, minlength=count), starts, others
        listing = starts_of(np.bincount(homes, minlength=count)), used[homes.argsort(kind="stable")]
        given = rows.starts, variables, rows.coefficients, rows.offsets, weights, floors, self._is_summed
        scratch = _integers(self.count), _integers(count), np.zeros(2 * sizes.max() + 1), np.zeros(room)
        operations += float((sizes[homes] ** 2.0).sum())
        least = self._run(k.factorise, operations, *tree, *listing, *given, *scratch, self._cells, sides)
        return least + float((weights * rows.offsets)[rows.lengths == 0] @ rows.offsets[rows.lengths == 0])

    def _solved(self, sides: Numbers) -> Numbers:
        width = sides.size // self.count
        if width > 1 and self._cells.size < self._few / 4:
            # Uncompiled, one right side whose elements are whole rows serves all the draws.
            k.solve.function(*self._factor, 1, sides)
        else:
            self._run(k.solve, self._cells.size * width, *self._factor, width, sides)
        return sides[self.fronts.ranks]

    @cached_property
    def _inverse(self) -> tuple[Numbers, Numbers]:
        found = np.zeros(self._cells.size), np.zeros(self.count)
        self._run(k.invert, self.fronts.operations, *self._factor, *found)
        return found

    def variances(self, rows: Rows) -> Numbers:
        out, variables = np.zeros(rows.offsets.size), self.fronts.ranks[rows.variables]
        scratch = _integers(self.count), _integers(self.count), np.zeros(self.count)
        given = out.size, rows.starts, variables, rows.coefficients
        self._run(k.variances, out.size * self._cells.size, *given, *self._factor, *self._inverse, *scratch, out)
        return out

    @cached_property
    def marginal_variances(self) -> Numbers:
        count = self.count
        return self.variances(Rows(np.arange(count + 1), np.arange(count), np.ones(count), np.zeros(count)))

    def covariances(self, variables: Numbers) -> Numbers:
        """Within each row of `variables`, where -1 stands for a constant."""
        ranks, _, starts, others, _ = self.fronts
        own, is_free = ranks[variables], variables >= 0
        is_pair = is_free[:, :, None] & is_free[:, None, :]
        wanted = np.minimum(own[:, :, None], own[:, None, :]) * self.count + np.maximum(
            own[:, :, None], own[:, None, :]
        )
        held = row_numbers(starts) * self.count + others
        places = held.searchsorted(wanted)
        if (held[places] == wanted)[is_pair].all():
            return np.where(is_pair, self._inverse[0][places], 0)
        # The factor has no entry for some pair, so it is made again with each row's variables tied together.
        rows, which = self.quadratic.rows, np.nonzero(is_free)[0]
        ties = Rows.of(which, variables[is_free], np.ones(which.size), np.zeros(len(variables)))
        both = Rows.stacked([rows, ties])
        return Gaussian(self.quadratic, fronts_of(both.owners, both.variables, self.count)).covariances(variables)

    def draw(self, size: int, rng: np.random.Generator) -> Numbers:
        """With shape (variables, size)."""
        noise = rng.standard_normal((self.count, size))
        noise /= np.sqrt(self.pivots)[:, None]
        draws = self._solved(noise)
        draws += self.mean[:, None]
        return draws

    def fault(self, name: Callable[[int], str]) -> str | None:
        """Why it is no distribution, or none that doubles can hold."""
        pivots, weights = self.pivots[self.fronts.ranks], self.quadratic.weights
        for variable in np.flatnonzero(pivots <= 0)[:1]:
            return f"the posterior is improper: nothing holds `{name(variable)}` in place, alone or along with others"
        with np.errstate(all="ignore"):
            variances = self.marginal_variances
            for variable in np.flatnonzero(~(np.isfinite(pivots + self.mean) & (self._held * variances < _WIDEST)))[:1]:
                return f"the posterior of `{name(variable)}` is beyond the range of double precision"
            if (self._held * variances).max() < (_SUSPECT_IF_SUMMED if self._is_summed else _SUSPECT):
                return None
            # What is real survives a slight change of the weights, and what is rounding does not.
            shaken = 0.7371 * weights * (1 + 1e-14 * np.random.default_rng(0).standard_normal(weights.size))
            again = Gaussian(self.quadratic._replace(weights=shaken), self.fronts).marginal_variances
            for variable in np.flatnonzero(~(np.abs(0.7371 * again / variances - 1) < _AGREEMENT))[:1]:
                return f"the posterior is improper, or too nearly so: next to nothing holds `{name(variable)}` in place"
        return None
