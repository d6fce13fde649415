"""Panels about whole arrays: intervals, sequences and grids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.ir.operations import Numbers
from ppl.pictures.chart import colours, label_ticks, legend, places_of
from ppl.pictures.picture import ACCENT, legible
from ppl.results.marginal import Marginal

_MOST_STEPS, _MOST_STATES = 1500, 20


class Spread(NamedTuple):
    """`ends` has five rows: the outer and inner lower ends, the mean, and the inner and outer upper ends."""

    ends: Numbers
    meaning: str


def spread_of(marginal: Marginal) -> Spread:
    found, (mean, sd) = marginal.estimates, marginal.flat_moments
    if found.draws is None and found.probs is None and not (found.is_normal or found.make_draws):
        return Spread(mean + np.arange(-2, 3)[:, None] * sd, "mean, with 1 and 2 sd")
    low, lower, upper, high = map(marginal.flat_quantile, (0.05, 0.25, 0.75, 0.95))
    return Spread(np.array([low, lower, mean, upper, high], dtype=float), "mean, with 50% and 90% intervals")


def has_states(marginal: Marginal) -> bool:
    """Whether a colour for each value tells more than a mean does."""
    probs = marginal.estimates.probs
    if probs is None:
        return False
    return not marginal.is_numeric or (marginal.value.domain is not None and probs.shape[1] <= _MOST_STATES)


def intervals(names: Sequence[str], spread: Spread, axes: Any) -> None:
    rows, (low, lower, mean, upper, high) = np.arange(len(names)), spread.ends
    axes.hlines(rows, low, high, color=ACCENT, lw=1)
    axes.hlines(rows, lower, upper, color=ACCENT, lw=3.5)
    axes.plot(mean, rows, "o", color="white", mec=ACCENT, ms=5)
    axes.set_yticks(rows, [legible(name, 40) for name in names])
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=spread.meaning)
    axes.grid(axis="x", color="#eeeeee")
    axes.set_axisbelow(True)


def ranking(labels: Sequence[Any], values: Numbers, axes: Any) -> None:
    """Bars from the top down, such as a topic's likeliest words."""
    axes.barh(range(len(labels)), values, color=ACCENT)
    axes.set_yticks(range(len(labels)), [legible(label, 20) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=3)


def _commonest(marginal: Marginal) -> tuple[Numbers, list[Any]]:
    """With the rarest values as one, if there are too many to tell apart by colour."""
    probs, states = marginal.table[0], marginal.states
    if len(states) <= _MOST_STATES:
        return probs, states
    kept = np.sort(np.argsort(-probs.sum(axis=0), kind="stable")[: _MOST_STATES - 1])
    return np.column_stack([probs[:, kept], 1 - probs[:, kept].sum(axis=1)]), [*(states[at] for at in kept), "(others)"]


def shares(names: Sequence[str], marginal: Marginal, axes: Any) -> None:
    """A stacked bar for each element."""
    probs, states = _commonest(marginal)
    starts, rows = probs.cumsum(axis=1) - probs, np.arange(len(names))
    bars = [axes.barh(rows, probs[:, at], left=starts[:, at], color=c) for at, c in enumerate(colours(len(states)))]
    axes.set_yticks(rows, [legible(name, 40) for name in names])
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6), xlabel="probability")
    legend(axes, bars, states)


def sequence(marginal: Marginal, steps: Sequence[Any], along: str, axes: Any) -> None:
    """More steps than there are pixels are averaged in runs."""
    places, run = places_of(axes.xaxis, steps), -(-len(steps) // _MOST_STEPS)
    starts = np.arange(0, len(steps), run)

    def averaged(rows: Numbers) -> Numbers:
        return np.asarray(np.add.reduceat(rows, starts, axis=-1) / np.diff(starts, append=len(steps)))

    if has_states(marginal):
        probs, states = _commonest(marginal)
        tops, middles = averaged(probs.T).cumsum(axis=0), averaged(places)
        half = np.diff(middles) / 2 if middles.size > 1 else np.array([0.5])
        edges = np.concatenate(
            [middles[:1] - half[0], middles[:-1] + half[: middles.size - 1], middles[-1:] + half[-1]]
        )
        bottoms, shades = [np.zeros(middles.size), *tops[:-1]], colours(len(states))
        bands = [axes.stairs(t, edges, baseline=b, fill=True, color=c, lw=0) for t, b, c in zip(tops, bottoms, shades)]
        axes.set(ylim=(0, 1), ylabel="probability")
        legend(axes, bands[::-1], states[::-1])
    else:
        spread = spread_of(marginal)
        middles, (low, lower, mean, upper, high) = averaged(places), averaged(spread.ends)
        for bottom, top in ((low, high), (lower, upper)):
            axes.fill_between(middles, bottom, top, color=ACCENT, alpha=0.2, lw=0)
        axes.plot(middles, mean, color=ACCENT, lw=1.2, marker="o" if middles.size == 1 else None)
        axes.set_title(spread.meaning, loc="right", size=8, color="#555555")
    axes.margins(x=0)
    axes.set_xlabel(legible(along) + f" (means of {run:,} at a time)" * (run > 1))


def grid(marginal: Marginal, axes: Any) -> None:
    """Two values show as the chance of the second, more as the likeliest, and numbers as their means."""
    from matplotlib.colors import to_rgba_array
    from matplotlib.patches import Patch

    rows, columns = (marginal.store.members(axis.domain) for axis in marginal.value.axes)
    shape = len(rows), len(columns)
    look = {"aspect": "equal" if 0.4 < shape[1] / shape[0] < 4 else "auto", "interpolation": "nearest"}
    if has_states(marginal) and len(marginal.states) != 2:
        probs, states = _commonest(marginal)
        palette = to_rgba_array(colours(len(states)))
        chance = 1 / len(states)
        # The less sure, the paler.
        strength = 0.15 + 0.85 * (probs.max(axis=1, keepdims=True) - chance) / (1 - chance or 1)
        axes.imshow((1 - strength * (1 - palette[probs.argmax(axis=1), :3])).clip(0, 1).reshape(*shape, 3), **look)
        legend(axes, [Patch(color=colour) for colour in palette], states)
        axes.set_title("paler is less sure", loc="right", size=8, color="#555555")
    elif has_states(marginal):
        image = axes.imshow(marginal.table[0][:, 1].reshape(shape), cmap="RdBu", vmin=0, vmax=1, **look)
        axes.figure.colorbar(image, label=f"probability of {legible(marginal.states[1], 30)}")
    else:
        axes.figure.colorbar(axes.imshow(marginal.flat_moments[0].reshape(shape), **look), label="mean")
    for axis, labels, own in zip((axes.yaxis, axes.xaxis), (rows, columns), marginal.value.axes):
        label_ticks(axis, labels, 10 if isinstance(labels, range) else 24)
        axis.set_label_text(legible(own.domain))
    if any(isinstance(label, str) for label in columns[:1]):
        axes.tick_params(axis="x", labelrotation=90)
