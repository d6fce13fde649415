"""Panels about single elements: their distributions, and how a sampler's chains moved."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.ir.operations import Numbers
from ppl.pictures.chart import colours, label_ticks, places_of
from ppl.pictures.picture import ACCENT, legible
from ppl.results.marginal import Marginal

_MOST_BARS, _MOST_POINTS, _BINS, _RANK_BINS, _LAGS = 12, 2000, 256, 20, 50


class Element(NamedTuple):
    """`marginal` has the estimates of this element alone."""

    name: str
    marginal: Marginal

    def draws(self) -> Numbers:
        """(chain, draw). Labels are their positions."""
        marginal, estimates = self.marginal, self.marginal.estimates
        draws = estimates.make_draws() if estimates.make_draws else estimates.draws
        if draws is None:
            raise ModelError(f"there are no draws of `{self.name}` to plot", help=estimates.excuse)
        if marginal.value.domain and marginal.is_numeric:
            return np.asarray(np.take(marginal.states, draws[0].astype(np.intp)), dtype=float)
        return np.asarray(draws[0], dtype=float)


def distribution(element: Element, axes: Any) -> None:
    marginal = element.marginal
    if marginal.estimates.probs is not None:
        return _bars(marginal.states, marginal.estimates.probs[0], marginal.is_numeric, axes)
    mean, sd = (moment[0] for moment in marginal.flat_moments)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=5)
    if sd == 0:
        axes.vlines(mean, 0, 1, color=ACCENT)
        return None
    if marginal.estimates.is_normal:
        scores = np.linspace(-4, 4, _BINS)
        places, heights = mean + sd * scores, np.exp(-(scores**2) / 2) / (sd * np.sqrt(2 * np.pi))
        low, high = (marginal.flat_quantile(level)[0] for level in (0.05, 0.95))
    else:
        draws = element.draws().ravel()
        (places, heights), (low, high) = smoothed(draws), np.quantile(draws, [0.05, 0.95], method="nearest")
    axes.plot(places, heights, color=ACCENT)
    axes.fill_between(places, heights, where=(places >= low) & (places <= high), color=ACCENT, alpha=0.25, lw=0)
    axes.set(ylim=(0, None), xlabel=f"mean {mean:.4g}; 90% in {low:.4g} to {high:.4g}")
    return None


def smoothed(draws: Numbers) -> tuple[Numbers, Numbers]:
    """A kernel density. It is reflected at the extreme draws, so that it never spills past a bound such as zero."""
    finite = draws[np.isfinite(draws)]
    least, lower, upper, most = np.quantile(finite, [0, 0.25, 0.75, 1]) if finite.size else np.zeros(4)
    spread = (upper - lower) or (most - least) or 1
    # A heavy tail would flatten all the rest.
    low, high = max(least, lower - 6 * spread), min(most, upper + 6 * spread)
    places = np.linspace(low, high, _BINS + 1)
    step = (high - low) / _BINS or 1
    inside = finite[(finite >= low) & (finite <= high)]
    counts = np.bincount(np.minimum((inside - low) / step, _BINS - 1).astype(np.intp), minlength=_BINS)
    # Silverman's rule, in bins.
    width = max(0.5, 0.9 * min(inside.std() or spread, spread / 1.34) * draws.size**-0.2 / step)
    kernel = np.exp(-((np.arange(-_BINS, _BINS + 1) / width) ** 2) / 2)
    heights = np.convolve(np.pad(counts, _BINS, "symmetric"), kernel / kernel.sum(), "valid")
    return (places[1:] + places[:-1]) / 2, heights / (draws.size * step)


def _bars(states: list[Any], probs: Numbers, is_numeric: bool, axes: Any) -> None:
    if is_numeric and len(states) > _MOST_BARS:
        order = np.argsort(states)
        seen = order[probs[order] > probs.max() * 1e-4]
        places = places_of(axes.xaxis, [states[at] for at in seen])
        axes.vlines(places, 0, probs[seen], color=ACCENT, lw=np.clip(120 / (np.ptp(places) + 1), 1, 6))
        axes.set(ylim=(0, None), ylabel="probability")
        return
    kept = np.argsort(-probs, kind="stable")[:_MOST_BARS] if len(states) > _MOST_BARS else np.arange(len(states))
    bars = axes.barh(range(len(kept)), probs[kept], color=ACCENT, height=0.6)
    axes.bar_label(bars, [f"{chance:.3g}" for chance in probs[kept]], padding=3)
    axes.set_yticks(range(len(kept)), [legible(states[at], 24) for at in kept])
    axes.set(xlim=(0, 1.18), xticks=[0, 0.5, 1], ylim=(len(kept) - 0.4, -0.6))
    if len(kept) < len(states):
        axes.set_xlabel(f"the {len(kept)} likeliest of {len(states):,} values")


def trace(element: Element, axes: Any) -> None:
    draws = element.draws()
    shown = np.arange(0, draws.shape[1], -(-draws.shape[1] // _MOST_POINTS))
    for chain, colour in zip(draws, colours(len(draws))):
        axes.plot(shown, chain[shown], color=colour, lw=0.5, alpha=0.7)
    if not element.marginal.is_numeric:
        label_ticks(axes.yaxis, element.marginal.states)
    axes.set_xlabel("draw")
    axes.margins(x=0)


def rank_counts(draws: Numbers) -> Numbers:
    """How many of each chain's draws fall in each twentieth of all of them. Ties are broken at random."""
    order = np.lexsort((np.random.default_rng(0).random(draws.size), draws.ravel()))
    bins = np.empty(draws.size, dtype=np.intp)
    bins[order] = np.arange(draws.size) * _RANK_BINS // draws.size
    return np.array([np.bincount(chain, minlength=_RANK_BINS) for chain in bins.reshape(draws.shape)])


def rank(element: Element, axes: Any) -> None:
    """Chains that agree have flat histograms, along the dashed lines."""
    counts = rank_counts(element.draws())
    scale, edges = 1.15 * counts.max(), np.linspace(0, 1, _RANK_BINS + 1)
    for chain, (row, colour) in enumerate(zip(counts, colours(len(counts)))):
        axes.stairs(chain + row / scale, edges, baseline=chain, fill=True, color=colour, alpha=0.8)
        axes.axhline(chain + counts.mean() / scale, color="black", lw=0.6, ls="--")
    axes.set(xlim=(0, 1), yticks=range(len(counts)), ylabel="chain", xlabel="rank among all draws")


def autocorrelation(element: Element, axes: Any) -> None:
    from ppl.results import diagnostics

    draws = element.draws()
    found = diagnostics.autocorrelation(draws[None], min(_LAGS, draws.shape[1] - 1))[0]
    axes.vlines(range(found.size), 0, found, color=ACCENT, lw=2)
    axes.axhline(0, color="black", lw=0.6)
    axes.set(ylim=(np.nanmin([*found, -0.1]) - 0.05, 1.05), xlabel="lag" if found[0] == 1 else "it never moved")
