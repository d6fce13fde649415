"""The mass, mean and variance of each site times the rest of the approximation, which is its cavity."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.backends.ep.sites import Sites
from ppl.backends.predictors import gauss_hermite
from ppl.ir.operations import Numbers

_AGREEMENT, _PANEL_ERROR, _MOST_HALVINGS, _CHUNK = 1e-9, 1e-7, 60, 1 << 13
_HERMITE = gauss_hermite(9), gauss_hermite(14)
# In standard deviations. The far ones catch a site whose mass lies well outside its cavity's.
_EDGES = np.array([-4096, -256, -32, -10, -5, -2, 0, 2, 5, 10, 32, 256, 4096])[:, None]
# Chebyshev points, pulled in a hair since a site may jump at the end of a panel.
_PLACES = np.cos(np.linspace(0, math.pi, 17))[:, None] * (1 - 1e-11)


def _weights(places: Numbers) -> Numbers:
    """That integrate polynomials over -1 to 1."""
    degrees = np.arange(places.size)
    integrals = np.divide(2, 1.0 - degrees**2, out=np.zeros(places.size), where=degrees % 2 == 0)
    return np.asarray(np.linalg.solve(np.polynomial.chebyshev.chebvander(places, degrees[-1]).T, integrals))


_FINE, _COARSE = _weights(_PLACES[:, 0]), _weights(_PLACES[::2, 0])


class Cavities(NamedTuple):
    """At `mean + sd * t` the log of each is `slope * t - precision * t ** 2 / 2`. It need not be proper."""

    mean: Numbers
    sd: Numbers
    precision: Numbers
    slope: Numbers

    def tilted(self, group: Sites, sites: Numbers, t: Numbers) -> Numbers:
        logs = group.logs(sites, self.mean[sites] + self.sd[sites] * t)
        return np.asarray(logs + t * (self.slope[sites] - 0.5 * self.precision[sites] * t))


def tilted_moments(group: Sites, cavities: Cavities, sites: Numbers) -> Numbers:
    """Rows of the log mass, the mean and the variance, all in terms of t."""
    found = np.zeros((3, sites.size))
    with np.errstate(all="ignore"):
        for start in range(0, sites.size, _CHUNK):
            some = sites[start : start + _CHUNK]
            rough, part = (_by_hermite(group, cavities, some, *rule) for rule in _HERMITE)
            is_easy = (np.abs(rough - part) < _AGREEMENT).all(axis=0) & (np.abs(part[2] - 1) < 0.5)
            if not is_easy.all():
                part[:, ~is_easy] = _by_panels(group, cavities, some[~is_easy])
            found[:, start : start + _CHUNK] = part
    return found


def _by_hermite(group: Sites, cavities: Cavities, sites: Numbers, places: Numbers, weights: Numbers) -> Numbers:
    t = places[:, None]
    logs = cavities.tilted(group, sites, t) + t**2 / 2
    peak = logs.max(axis=0)
    mass, first, second = (weights * places ** np.arange(3)[:, None]) @ np.exp(logs - peak)
    return np.stack([peak + np.log(mass * math.sqrt(2 * math.pi)), first / mass, second / mass - (first / mass) ** 2])


def _by_panels(group: Sites, cavities: Cavities, sites: Numbers) -> Numbers:
    """A panel is halved for as long as two rules differ on it by a share of the whole that matters."""
    count, precision = sites.size, cavities.precision[sites]
    is_wide = (precision > 0) & (precision < 0.25)
    wide = np.where(is_wide, cavities.slope[sites] / precision + _EDGES[3:-3] / np.sqrt(precision), 0)
    breaks = (group.breaks(sites) - cavities.mean[sites]) / cavities.sd[sites]
    breaks = np.where(np.isfinite(breaks), breaks, 0)
    edges = np.sort(np.concatenate([_EDGES.repeat(count, axis=1), wide, breaks, 1.5 * breaks]), axis=0)
    is_panel = edges[1:] > edges[:-1]
    owners, halves = np.nonzero(is_panel)[1], np.diff(edges, axis=0)[is_panel] / 2
    middles = edges[:-1][is_panel] + halves
    # A column for each panel: site, middle, half-width, greatest log; and relative to that, mass, error and moments.
    panels = np.zeros((8, 0))
    for depth in range(_MOST_HALVINGS + 1):
        offsets = halves * _PLACES
        logs = cavities.tilted(group, sites[owners], middles + offsets)
        peaks = logs.max(axis=0)
        values = halves * np.nan_to_num(np.exp(logs - peaks))
        mass = _FINE @ values
        sums = mass, np.abs(mass - _COARSE @ values[::2]), _FINE @ (values * offsets), _FINE @ (values * offsets**2)
        panels = np.concatenate([panels, np.stack([owners, middles, halves, peaks, *sums])], axis=1)
        owners, top = panels[0].astype(np.intp), np.full(count, -np.inf)
        np.maximum.at(top, owners, panels[3])
        scales = np.nan_to_num(np.exp(panels[3] - top[owners]))
        totals = np.bincount(owners, scales * panels[4], count)
        is_rough = scales * panels[5] > _PANEL_ERROR * totals[owners]
        if depth == _MOST_HALVINGS or not is_rough.any() or panels.shape[1] > 500 * count:
            break
        owners, halves = owners[is_rough].repeat(2), panels[2, is_rough].repeat(2) / 2
        middles, panels = panels[1, is_rough].repeat(2) + halves * np.resize([-1, 1], halves.size), panels[:, ~is_rough]
    middles, (mass, _, first, second) = panels[1], panels[4:] * scales / totals[owners]
    mean = np.bincount(owners, mass * middles + first, count)
    away = middles - mean[owners]
    return np.stack([top + np.log(totals), mean, np.bincount(owners, second + away * (2 * first + away * mass), count)])
