"""What every suite reports, and how it reads the clock."""

import time
from statistics import median
from typing import NamedTuple

# A quick call is repeated for this long, or this many times.
SECONDS, MOST_CALLS = 0.25, 100


class Race(NamedTuple):
    """Races with the same `feature` and `inputs` share a row of the table. With no peer, `theirs` is None."""

    feature: str
    inputs: str
    case: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    interface: str = "Python"

    @property
    def ratio(self):
        return self.theirs and self.theirs / self.ours


class Growth(NamedTuple):
    """A process's seconds for one call and its peak megabytes, at a row's size and at ten times that."""

    feature: str
    inputs: str
    seconds: tuple[float, float]
    megabytes: tuple[float, float]


def race(feature, inputs, case, ours, peers, interface="Python"):
    """Against the fastest of `peers`, which gives each one's seconds."""
    peer = min(peers, key=peers.get, default="")
    return Race(feature, inputs, case, ours, peer, peers.get(peer), interface)


def timed(call, *arguments):
    started = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - started, result


def typical(call, sample=None):
    """The median seconds of the calls after a first, and the first's result. Call n is given `sample(n)`."""

    def once(number):
        return timed(call, sample(number)) if sample else timed(call)

    (_, result), times = once(0), []
    while sum(times) < SECONDS and len(times) < MOST_CALLS:
        times.append(once(len(times) + 1)[0])
    return median(times), result
