"""From a start to a summit, and the tests that a summit must pass to be called a mode."""

from __future__ import annotations

import numpy as np

from ppl.backends.modes.climbing import Curvature, Point, climb
from ppl.backends.modes.surface import Surface
from ppl.errors import Intractable
from ppl.ir.operations import Numbers

_STEPS, _PROBING_STEPS, _ROUNDS = 2000, 300, 12
# A bounded node's coordinate is a logarithm. It moves this far at most in a step, and is near its edge beyond that.
_STRIDE, _NEAR_EDGE, _AT_EDGE, _OFF_SCALE = 3.0, 8.0, 800.0, 250.0
_RUNGS, _PROBED_PER_NODE, _MOST_WALLS = 6, 8, 200
_TIE, _NUDGE, _SAME, _HUGE = 1e-8, 1e-2, 1e-4, 1e13
# A gain that leaves each unknown within 1e-10 standard deviations of a smooth top; and a gap that is surely none.
_SLIGHT_GAIN, _RETURNED = 1e-20, 1e-6
# A nudge that loses so many times the height has gone too far; one that loses only `_DROP` has not.
_PLUNGE, _DROP = 1e3, 100.0


def is_higher(point: Point, other: Point) -> bool:
    return point.height > other.height + _TIE + 1e-12 * abs(other.height)


class Search:
    def __init__(self, surface: Surface, rng: np.random.Generator) -> None:
        self._surface, self._rng = surface, rng
        self._strides, self._all = np.where(surface.is_bounded, _STRIDE, 1e100), np.ones(surface.count, dtype=bool)

    def _climb(self, point: Point, is_free: Numbers, steps: int = _STEPS) -> Point:
        return climb(self._surface.at, point, is_free, self._strides, steps)

    def only_summit(self) -> Point | None:
        """Of a smooth, concave surface. None unless one climb finds it, and it draws a nudged point back."""
        at, curvature = self._surface.at, Curvature(np.ones(self._all.size))
        start = at(np.zeros(self._all.size))
        if start.height == -np.inf:
            return None
        best = climb(at, start, self._all, self._strides, _STEPS, curvature, _SLIGHT_GAIN)
        nudged, shares = self._nudged(best)
        if nudged.height == -np.inf:
            return None
        again = climb(at, nudged, self._all, self._strides, _STEPS, curvature, _SLIGHT_GAIN)
        is_back = (np.abs(again.q - best.q) <= _RETURNED * shares * (1 + np.abs(best.q))).all()
        return best if is_back and np.abs(best.q).max() < _HUGE else None

    def _nudged(self, best: Point) -> tuple[Point, Numbers]:
        """With the share of a usual nudge that each coordinate took. The slope of a huge predictor can bear little."""
        at, nudge, shares = self._surface.at, self._nudge(best), np.ones(best.q.size)
        if (point := at(best.q + nudge)).height > best.height - _PLUNGE * (1 + abs(best.height)):
            return point, shares
        for coordinate in range(nudge.size):
            move = nudge * (np.arange(nudge.size) == coordinate)
            while shares[coordinate] > 1 / _HUGE and not at(best.q + shares * move).height > best.height - _DROP:
                shares[coordinate] /= 8
        return at(best.q + shares * nudge), shares

    def summit(self, point: Point, known: Point | None = None) -> Point:
        """Climbs afresh until that gains nothing, or comes to the summit that is `known`."""
        is_free = self._all
        for _ in range(_ROUNDS):
            before, point = point, self._climb(point, is_free, _PROBING_STEPS)
            if known and not is_higher(point, known) and np.allclose(point.q, known.q, _RETURNED, _RETURNED):
                return known
            self._require_bounded(point)
            point = self._climb(point, is_free)
            self._require_bounded(point)
            point, was_free = self._off_plateaus(self._between_kinks(point, is_free)), is_free
            is_free = ~self._walls(point)
            if not is_higher(point, before) and (is_free == was_free).all():
                return point
        name = self._surface.name(int(np.abs(point.gradient * is_free * (1 + np.abs(point.q))).argmax()))
        raise Intractable(f"no maximum was found: the density was still rising along {name}", help=_USE_INFER)

    def _between_kinks(self, point: Point, is_free: Numbers) -> Point:
        """A kink, as of a Laplace prior at 0, shortens every step until its coordinate is held there."""
        for _ in range(_STEPS):
            beyond = self._surface.at(point.q + 1e3 * self._forward(point)).gradient
            is_kink = (beyond * point.gradient < 0) & (np.abs(beyond - point.gradient) > 1e-3)
            if not is_kink.any():
                break
            before, point = point, self._climb(point, is_free & ~is_kink, _PROBING_STEPS // 10)
            if not point.height > before.height + 1e-13 * abs(before.height):
                break
        return point

    def _require_bounded(self, point: Point) -> None:
        """A density that grows without limit is followed until doubles can no longer tell its points apart."""
        surface, sizes = self._surface, np.abs(point.q)
        for at in np.flatnonzero(
            (sizes > 1e90) | (surface.is_bounded & (sizes > _OFF_SCALE) & (np.sign(point.q) * point.gradient > 1e-3))
        )[:1]:
            raise self._unbounded(int(sizes.argmax() if sizes.max() > _HUGE else at))
        depths = np.where(surface.is_bounded, -point.q, 0)
        if depths.max() > _NEAR_EDGE:
            shaken = (point.q + 1e-14 * sizes * self._rng.standard_normal(sizes.size) for _ in range(3))
            if all(1e-3 < point.height - surface.at(q).height < np.inf for q in shaken):
                raise self._unbounded(int((sizes if sizes.max() > _HUGE else depths).argmax()))

    def _unbounded(self, coordinate: int) -> Intractable:
        name = self._surface.name(coordinate)
        return Intractable(
            f"the density has no maximum: it grows without limit as {name} goes to the end of its range",
            help=f"{_USE_INFER}; or give it a prior that vanishes there, such as a `LogNormal` for a scale",
        )

    def _off_plateaus(self, point: Point) -> Point:
        """Near an edge the coordinates flatten every slope, even one that leads up and away from it."""
        while (
            is_inward := self._surface.is_bounded & (np.abs(point.q) > _NEAR_EDGE) & (point.q * point.gradient < 0)
        ).any():
            moved = self._surface.at(point.q - np.sign(point.q) * is_inward)
            if moved.height < point.height - 1e-13 * (1 + abs(point.height)):
                break
            point = moved
        return point

    def _is_blocked(self, point: Point, moves: Numbers) -> bool:
        return self._surface.at(point.q + moves).height < point.height - 1e-3

    def _forward(self, point: Point) -> Numbers:
        return np.asarray(1e-11 * (1 + np.abs(point.q)) * np.sign(point.gradient))

    def _walls(self, point: Point) -> Numbers:
        """The coordinates that the least move uphill takes over a cliff, as at a hard constraint."""
        forward, found = self._forward(point), ~self._all
        pending = [np.arange(found.size)]
        while pending and found.sum() < _MOST_WALLS:
            some, moves = pending.pop(), np.zeros(found.size)
            moves[some] = forward[some]
            if self._is_blocked(point, moves):
                found[some] = some.size == 1
                pending += np.array_split(some, 2) if some.size > 1 else []
        return found

    def _require_square_walls(self, point: Point) -> None:
        """Holding a coordinate at a wall finds the top only if the wall stays put as the others move."""
        walls, forward = self._walls(point), self._forward(point)
        for at in np.flatnonzero(walls):
            aside = 1e-7 * (1 + np.abs(point.q)) * self._rng.uniform(0.5, 1, walls.size)
            aside *= self._rng.choice([-1, 1], walls.size)
            for way in (aside, -aside):
                moves = np.where(walls, -1e3 * forward, way)
                moves[at] = forward[at]
                if self._surface.at(point.q + moves).height > point.height - 1e-3:
                    message = (
                        f"the mode lies against a constraint that ties {self._surface.name(int(at))} to other unknowns"
                    )
                    raise Intractable(message, help="write the constraint as a node's bounds, with `Truncated`")

    def _probe(self, best: Point, coordinate: int, way: int) -> Point:
        """The highest point on a walk towards one end, with the rest kept at their best. A funnel shows only so."""
        is_free, point, highest, gains = np.arange(best.q.size) != coordinate, best, best, list[float]()
        patience = _RUNGS - 2
        while len(gains) < patience + 2 or (len(gains) < 2 * _RUNGS and gains[-1] > gains[-2] + 0.01):
            below = self._surface.at(point.q + way * _STRIDE * ~is_free)
            if below.height == -np.inf:
                return highest
            below = self._climb(below, is_free, _PROBING_STEPS)
            # The way back from the other end is level at first, and then steepens as if there were no funnel.
            # A real number past where `exp` overflows is no logarithm, and that way back might take for ever.
            farthest = np.inf if self._surface.is_bounded[coordinate] else _AT_EDGE
            if abs(below.height - point.height) > 0.01 or not _NEAR_EDGE <= -way * below.q[coordinate] < farthest:
                gains.append(below.height - point.height)
            else:
                patience = _RUNGS + 2
            point, highest = below, max(highest, below, key=lambda each: each.height)
            if len(gains) >= patience and gains[-1] < min(-1, 2 * gains[-2]):
                return highest
            if len(gains) >= _RUNGS and gains[-1] > 0.01 and abs(gains[-2] - gains[-1]) < 0.02 * gains[-1]:
                raise self._unbounded(coordinate)
        return highest

    def mode(self, best: Point) -> Point:
        """`best`, or a higher summit that the tests came upon."""
        surface = self._surface
        for _ in range(_ROUNDS):
            probed = np.flatnonzero(surface.may_be_scales(_PROBED_PER_NODE))
            highest = max(
                [best, *(self._probe(best, int(at), way) for at in probed for way in (-1, 1))],
                key=lambda each: each.height,
            )
            if not is_higher(highest, best):
                self._require_square_walls(best)
                highest = self._returned(best)
            if not is_higher(highest, best):
                return self._at_edges(best)
            best = self.summit(highest)
        raise Intractable("no maximum was found: each summit led to a higher one", help=_USE_INFER)

    def _nudge(self, point: Point) -> Numbers:
        sizes = _NUDGE * np.where(self._surface.is_bounded, 1, 1 + np.abs(point.q))
        return np.asarray(sizes * self._rng.uniform(0.5, 1, sizes.size) * self._rng.choice([-1, 1], sizes.size))

    def _returned(self, best: Point) -> Point:
        """A true summit draws a nudged point back. A ridge, or a slope that only levels off, does not."""
        surface, values, is_free = self._surface, self._surface.values(best.q), ~self._walls(best)
        nudge = self._nudge(best) * is_free
        for way in (nudge, -nudge):
            start = surface.at(best.q + way)
            if start.height == -np.inf:
                continue
            point = self.summit(start, best)
            gaps = np.abs(surface.values(point.q) - values) / (1 + np.abs(values))
            if is_higher(point, best):
                return point
            name = surface.name_of_value(int(gaps.argmax()))
            if _SAME < gaps.max() < 2 * _NUDGE and is_higher(best, point) and best.height - point.height < 1:
                message = (
                    f"the maximum could not be pinned down: climbs from near it stop at different values of {name}"
                )
                raise Intractable(message, help="centre and scale the predictors, and smooth any kinks")
            if gaps.max() > _SAME and not is_higher(best, point):
                message = f"the density has no single maximum: it stays level, or keeps rising, as {name} moves"
                raise Intractable(message, help="give it a proper prior with one peak, and centre any predictors")
        return best

    def _at_edges(self, best: Point) -> Point:
        """A mode on a boundary is only approached, so it is put there."""
        near = np.flatnonzero(self._surface.is_bounded & (np.abs(best.q) > _NEAR_EDGE))
        values = self._surface.values(best.q)
        for some in [near, *near[:_MOST_WALLS, None]] if near.size else ():
            q = best.q.copy()
            q[some] = np.sign(q[some]) * _AT_EDGE
            point = self._surface.at(q)
            is_near = np.allclose(self._surface.values(q), values, rtol=_SAME, atol=_SAME)
            if is_near and abs(point.height - best.height) < _TIE:
                best = point
        return best


_USE_INFER = "use `infer`, whose posterior may be proper all the same"
