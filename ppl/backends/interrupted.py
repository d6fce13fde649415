"""What the methods that draw share, when Ctrl-C cuts them short."""

from ppl.results.verdict import Fault

_FEWEST_DRAWS = 100


def interruption(name: str) -> Fault:
    return Fault(name, name, "slow", "and the rest were interrupted before the checks had passed")


def thinning(draws: int, width: int, most: float, fewest: int = _FEWEST_DRAWS) -> int:
    """One in this many of the `draws`, each of `width` values, comes to about `most` values, or the `fewest` draws."""
    return max(1, int(draws / max(most / max(width, 1), fewest)))
