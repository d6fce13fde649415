"""The posterior of one variable or expression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.compiler.program import Tensor
from ppl.data.store import Store
from ppl.errors import ModelError
from ppl.ir.operations import Numbers
from ppl.results.arranging import arrange, as_written
from ppl.results.spares import Spares

if TYPE_CHECKING:
    from ppl.results.diagnostics import Diagnostics

_FEWEST_LENT, _MOST_COPIED = 1 << 14, 1 << 18
_CELLS_AT_ONCE = 1 << 18
_copies = Spares()


@dataclass(slots=True)
class Estimates:
    """What a method found, with the elements along each array's first axis. Values in a domain are positions."""

    # The chance of each of `values`.
    probs: Numbers | None = None
    values: Numbers | None = None
    moments: tuple[Numbers, Numbers] | None = None
    # (elements, chains, draws)
    draws: Numbers | None = None
    diagnostics: Diagnostics | None = None
    # Why there are no draws.
    excuse: str = "an exact method makes none; use `simulate`, or a sampler"
    # Where the rest is in closed form: what makes draws if they are asked for, and whether each element is normal.
    make_draws: Callable[[], Numbers] | None = None
    is_normal: bool = False
    # Where the chains lie in different modes: the one that every summary describes.
    chain: int | None = None

    def select(self, addresses: Numbers) -> Estimates:
        def part(array: Numbers | None) -> Numbers | None:
            return None if array is None else array[addresses]

        moments = self.moments and (self.moments[0][addresses], self.moments[1][addresses])
        found = self.diagnostics
        diagnostics = None if found is None else type(found)(*(field[addresses] for field in found))
        make = self.make_draws
        chosen = replace(self, probs=part(self.probs), draws=part(self.draws), moments=moments, diagnostics=diagnostics)
        return replace(chosen, make_draws=lambda: make()[addresses]) if make else chosen


def of_chain(draws: Numbers, chain: int | None) -> Numbers:
    """Of (elements, chains, draws), and with the same axes."""
    return draws if chain is None else draws[:, chain : chain + 1]


def _quantile(draws: Numbers, level: float) -> Numbers:
    """Of each element. A vectorised sort is several times faster than the selection in `np.quantile`."""
    size = draws.shape[1] * draws.shape[2]
    found, step, (below, share) = np.empty(len(draws)), _CELLS_AT_ONCE // size + 1, divmod(level * (size - 1), 1)
    for first in range(0, len(draws), step):
        rows = draws[first : first + step].astype(np.float64, order="C").reshape(-1, size)
        rows.sort()
        between = np.quantile(rows[:, int(below) : int(below) + 2], share, axis=1)
        found[first : first + step] = np.where(np.isnan(rows[:, -1]), np.nan, between)
    return found


class Marginal:
    """Each attribute has the variable's axes; a ragged variable's is a list with an array for each row."""

    def __init__(self, name: str, value: Tensor, store: Store, estimates: Estimates, exact: bool = False) -> None:
        # An exact posterior may still answer a question from draws, if it has no closed form.
        self.exact = exact and estimates.draws is None
        self.name, self.value, self.store, self.estimates = name, value, store, estimates

    def _arranged(self, flat: Numbers) -> Any:
        """Later answers may be made from the same array, so it is copied; or if it is large, made read-only."""
        if _FEWEST_LENT <= flat.size <= _MOST_COPIED and flat.dtype == np.float64:
            own = _copies.lend(flat.size).reshape(flat.shape)
            own[...] = flat
        else:
            own = flat.copy() if flat.size <= _MOST_COPIED else flat.view()
        own.flags.writeable = flat.size <= _MOST_COPIED
        return arrange(own, self.value.axes, self.store)

    @property
    def is_numeric(self) -> bool:
        return self.value.domain is None or not any(isinstance(state, str) for state in self.states)

    @property
    def states(self) -> list[Any]:
        """The values that the last axis of `probs` stands for."""
        if self.value.domain:
            return list(self.store.members(self.value.domain))
        return list(as_written(self.table[1], self.value, self.store).tolist())

    @property
    def probs(self) -> Any:
        probs = self.estimates.probs
        return self._arranged(self.table[0]) if probs is None or self.value.axes else probs[0].copy()

    @property
    def table(self) -> tuple[Numbers, Numbers]:
        """Each element's chance of each value, and those values as they are stored."""
        if self.estimates.probs is None or self.estimates.values is None:
            raise ModelError(
                f"`{self.name}` has too many values to list", help="use `mean`, `sd`, or `prob` of an event"
            )
        return self.estimates.probs, self.estimates.values

    @cached_property
    def flat_moments(self) -> tuple[Numbers, Numbers]:
        if not self.is_numeric:
            raise ModelError(f"the values of `{self.name}` are labels, which have no mean", help="use `probs`")
        if self.estimates.moments and not self.value.domain:
            return self.estimates.moments
        probs, numbers = self.table[0], np.array(self.states, dtype=float)
        with np.errstate(invalid="ignore"):
            mean = probs @ numbers
            return mean, np.sqrt((probs * (numbers - mean[:, None]) ** 2).sum(axis=1))

    @property
    def mean(self) -> Any:
        return self._arranged(self.flat_moments[0])

    @property
    def sd(self) -> Any:
        return self._arranged(self.flat_moments[1])

    @property
    def _draws(self) -> Numbers:
        if self.estimates.make_draws:
            return self.estimates.make_draws()
        if self.estimates.draws is None:
            raise ModelError(f"there are no draws of `{self.name}`", help=self.estimates.excuse)
        return self.estimates.draws

    @property
    def flat_draws(self) -> Numbers:
        """With axes (element, chain, draw), and values as they are written."""
        return as_written(self._draws, self.value, self.store)

    @cached_property
    def draws(self) -> Any:
        """With axes (chain, draw, the variable's axes...). Read-only, as it may be too large to copy."""
        draws = self.flat_draws.view()
        draws.flags.writeable = False
        return arrange(draws, self.value.axes, self.store, leading=2)

    def flat_quantile(self, level: float) -> Numbers:
        if self.estimates.is_normal:
            from statistics import NormalDist

            mean, sd = self.flat_moments
            score = NormalDist().inv_cdf(level) if 0 < level < 1 else (level - 0.5) * np.inf
            return np.asarray(mean + sd * np.where(sd > 0, score, 0))
        is_packed = self.estimates.draws is not None and self.estimates.draws.dtype == np.int8
        if (self.estimates.draws is None or is_packed) and self.estimates.probs is not None:
            # The least value with this much probability at or below it, in numerical order.
            states = np.array(self.states)
            order = states.argsort()
            below = self.estimates.probs[:, order].cumsum(axis=1)
            found: Numbers = states[order][((below < level - 1e-9) | (below == 0)).sum(axis=1)]
            return found
        return _quantile(of_chain(self.flat_draws, self.estimates.chain), level)

    def quantile(self, level: float) -> Any:
        if not self.is_numeric:
            raise ModelError(f"the values of `{self.name}` are labels, which have no quantiles", help="use `probs`")
        if not isinstance(level, Real) or not 0 <= float(level) <= 1:
            raise ModelError(f"a quantile's level is a number from 0 to 1, not {level!r}")
        return self._arranged(self.flat_quantile(level))

    @cached_property
    def diagnostics(self) -> Diagnostics:
        from ppl.results.diagnostics import diagnose

        if self.estimates.diagnostics or self.estimates.chain is None:
            return self.estimates.diagnostics or diagnose(self._draws)
        draws = self._draws
        return diagnose(of_chain(draws, self.estimates.chain))._replace(r_hat=diagnose(draws).r_hat)

    @property
    def ess_bulk(self) -> Any:
        return self._arranged(self.diagnostics.ess_bulk)

    @property
    def ess_tail(self) -> Any:
        return self._arranged(self.diagnostics.ess_tail)

    @property
    def r_hat(self) -> Any:
        return self._arranged(self.diagnostics.r_hat)

    @property
    def mcse(self) -> Any:
        """The Monte Carlo standard error of `mean`."""
        found = self.diagnostics
        if not self.value.domain:
            return self._arranged(found.mcse)
        # A domain's values were checked as positions.
        return self._arranged(found.mcse * self.flat_moments[1] / np.where(found.sd > 0, found.sd, 1))

    def autocorrelation(self, lags: int = 50) -> Any:
        """Within the chains, at each lag from 0 to `lags` along a new last axis. NaN for what never moved."""
        from ppl.results.diagnostics import autocorrelation

        draws = self._draws
        if isinstance(lags, bool) or not isinstance(lags, int | np.integer) or not 0 <= lags < draws.shape[2]:
            raise ModelError(f"`lags` must be a whole number from 0 to {draws.shape[2] - 1}, not {lags!r}")
        numbers = as_written(draws, self.value, self.store) if self.is_numeric else draws
        return self._arranged(autocorrelation(numbers, int(lags)))

    def __repr__(self) -> str:
        from ppl.results.summary import Summary

        return str(Summary([(self, None)]))

    def _repr_html_(self) -> str:
        from ppl.results.summary import Summary

        return Summary([(self, None)])._repr_html_()

    def to_pandas(self, draws: bool = False) -> Any:
        """A row for each element, under its labels, and a column for each state or statistic.

        With `draws`, a row for each draw and a column for each element.
        """
        from ppl.results.frames import marginal_frame

        return marginal_frame(self, draws)

    def to_xarray(self, draws: bool = False) -> Any:
        """The variable's axes, and last its states or statistics; or with `draws`, first `chain` and `draw`."""
        from ppl.results.frames import marginal_array

        return marginal_array(self, draws)


@dataclass(frozen=True)
class Joint:
    """The distribution of several discrete values together. `probs` has an axis for each, and `states` a list."""

    names: list[str]
    states: list[list[Any]]
    probs: Numbers

    def __repr__(self) -> str:
        from ppl.results.summary import show_joint

        return show_joint(self)

    def _repr_html_(self) -> str:
        from ppl.results.markup import as_html
        from ppl.results.summary import joint_table

        return as_html([joint_table(self)])

    def to_pandas(self) -> Any:
        """A series with a level of its index for each value."""
        from ppl.results.frames import joint_series

        return joint_series(self)

    def to_xarray(self) -> Any:
        from ppl.results.frames import joint_array

        return joint_array(self)
