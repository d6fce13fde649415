"""K-means, for telling a mixture's components apart at the start."""

from __future__ import annotations

import math

import numpy as np

from ppl.ir.operations import Numbers


def clusters(points: Numbers, count: int, rng: np.random.Generator, most_points: int, rounds: range) -> Numbers:
    """Each point's. The centres are drawn to lie far apart, and then move for one of these numbers of `rounds`."""
    sample = points[rng.integers(len(points), size=most_points)] if len(points) > most_points else points

    def nearest(points: Numbers) -> Numbers:
        return np.asarray((points @ centres.T - 0.5 * (centres**2).sum(axis=1)).argmax(axis=1))

    centres, distances = np.empty((count, points.shape[1])), np.full(len(sample), 1e100)
    for at in range(count):
        tried = sample[rng.choice(len(sample), 2 + int(math.log(count)), p=distances / distances.sum())]
        left = np.minimum(distances, [((sample - each) ** 2).sum(axis=1) + 1e-12 for each in tried])
        best = left.sum(axis=1).argmin()
        centres[at], distances = tried[best], left[best]
    for _ in range(rng.integers(rounds.start, rounds.stop)):
        choices = nearest(sample)
        for at in np.unique(choices):
            centres[at] = sample[choices == at].mean(axis=0)
    return nearest(points)
