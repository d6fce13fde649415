"""Climbs that end at no ordinary summit: against a wall beyond which the data is impossible, or nowhere at all."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.backends.modes.climbing import Point
from ppl.ir.operations import Numbers

Surface = Callable[[Numbers], Point]
# In coordinates along which the height bends by about 1: a step that only feels the way, and a slope worth following.
_TOUCH, _STEEP = 1e-7, 1e-4
_SIDESTEP, _MOST_PROBED, _MOST_AT_WALLS = 1e-3, 300, 2000
# Losses of height: one that is surely no rounding, one that is plain to see, and one that is nothing beside that.
_SLIGHT, _PLAIN, _NOTHING = 1e-7, 0.1, 1e-5
_MOST_DOUBLINGS = 20


class Ending(NamedTuple):
    """`is_wedged` if it might have gone on by sliding along a wall."""

    top: Point
    is_wedged: bool = False


def along_walls(at: Surface, top: Point, climb_on: Callable[[Point, Numbers], Point]) -> Ending:
    """A wall stops a climb in every coordinate, so those that meet one are held while the others go on."""
    is_held = np.zeros(top.q.size, dtype=bool)
    while True:
        ways = np.sign(top.gradient) * (np.abs(top.gradient) > _STEEP) * ~is_held
        if not ways.any() or at(top.q + _TOUCH * ways).height > -math.inf:
            break
        if np.count_nonzero(ways) > _MOST_AT_WALLS:
            return Ending(top, True)
        met = [place for place in np.flatnonzero(ways).tolist() if _is_blocked(at, top.q, place, ways[place])]
        if not met:
            return Ending(top, True)
        is_held[met] = True
        top = climb_on(top, ~is_held)
    # A slanted wall gives way when the other coordinates move.
    for place in np.flatnonzero(is_held).tolist():
        ways = np.sign(top.gradient)
        others = np.where(is_held, -ways, np.cos(np.arange(ways.size))) * (np.arange(ways.size) != place)
        for side in (_SIDESTEP, -_SIDESTEP):
            if not _is_blocked(at, top.q + side * np.where(is_held, np.sign(side), 1) * others, place, ways[place]):
                return Ending(top, True)
    return Ending(top)


def _is_blocked(at: Surface, q: Numbers, place: int, way: float) -> bool:
    return at(q + _TOUCH * way * (np.arange(q.size) == place)).height == -math.inf


def further_points(at: Surface, top: Point, trail: Sequence[tuple[float, Numbers]]) -> Iterator[Numbers]:
    """Those that are as high as `top`, along a line that falls steeply behind it. `trail` has the points tried."""
    behind = [(height, q) for height, q in trail if -math.inf < height < top.height - _SLIGHT]
    ways = [top.q - max(behind, key=lambda each: each[0])[1]] if behind else []
    ways += [top.q, *(np.diag(top.q) if top.q.size <= _MOST_PROBED else ())]
    for way in filter(np.any, ways):
        for _ in range(_MOST_DOUBLINGS):
            if not at(top.q + way).height > top.height - _NOTHING:
                break
            if at(top.q - way).height < top.height - _PLAIN:
                yield top.q + way
                break
            way = 2 * way
