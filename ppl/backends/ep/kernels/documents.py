"""Expectation propagation for the proportions of each group of tokens, after Minka and Lafferty (2002).

A token's likelihood is a weighted sum of the proportions. Its stand-in is a product of powers of them.
"""

from __future__ import annotations

import math

from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, helper, shifted

# What is noted of each group.
CHANGE, ITERATIONS, IS_PLAIN, LOG_EVIDENCE, NOTES = range(5)


@helper
def _log_gamma(x: float) -> float:
    product = 1.0
    while x < 8:
        product, x = product * x, x + 1
    small = 1 / (x * x)
    series = (1 / 12 - small * (1 / 360 - small * (1 / 1260 - small / 1680))) / x
    return (x - 0.5) * math.log(x) - x + 0.5 * math.log(2 * math.pi) + series - math.log(product)


@helper
def _log_beta(width: int, shapes: Doubles) -> float:
    result, total = 0.0, 0.0
    for k in range(width):
        result, total = result + _log_gamma(shapes[k]), total + shapes[k]
    return result - _log_gamma(total)


@helper
def _revise(
    width: int,
    repeats: float,
    step: float,
    is_plain: bool,
    weights: Doubles,
    powers: Doubles,
    shapes: Doubles,
    new: Doubles,
) -> float:
    """Gives the greatest change that one token asks of a shape, relative to it; or infinity if its cavity is improper.

    If it `is_plain` it matches the means alone, which keeps every cavity proper. Otherwise also the total variance.
    """
    total, mass, improper = 0.0, 0.0, 0
    for k in range(width):
        cavity = shapes[k] - powers[k]
        total, mass, improper = total + cavity, mass + weights[k] * cavity, improper + (not cavity > 0)
    if improper:
        return math.inf
    doubt, spread, scale, shrink = 0.0, 0.0, 1 / mass, 1 / (total + 1)
    for k in range(width):
        new[k] = share = weights[k] * (shapes[k] - powers[k]) * scale
        mean = (shapes[k] - powers[k] + share) * shrink
        doubt, spread = doubt + share * (1 - share), spread + mean * (1 - mean)
    ratio = 0.0 if is_plain or not spread > 0 else doubt * shrink / spread
    loss, change, fall = (total + 2) * ratio / (1 + ratio) * shrink, 0.0, 0.0
    for k in range(width):
        new[k] = asked = new[k] - loss * (shapes[k] - powers[k] + new[k]) - powers[k]
        change += abs(asked) / (1 + shapes[k])
        fall = max(fall, -asked / shapes[k])
    step = step if is_plain or repeats * step * fall < 0.5 else 0.5 / (repeats * fall)
    for k in range(width):
        powers[k] += step * new[k]
        shapes[k] += repeats * step * new[k]
    return repeats * change


@Kernel
def propagate(
    first: int,
    stop: int,
    width: int,
    most: int,
    step: float,
    tol: float,
    starts: Ints,
    rows: Ints,
    repeats: Doubles,
    weights: Doubles,
    priors: Doubles,
    all_shapes: Doubles,
    notes: Doubles,
    powers: Doubles,
    scratch: Doubles,
    wants_shares: int,
    shares: Doubles,
) -> float:
    """A group has the tokens from its place in `starts`, and a token one of the `rows` of `weights`.

    `powers` has room for the longest group. `weights`, `priors`, `all_shapes` and `shares` have rows of this `width`.
    """
    for group in range(first, stop):
        start, count, note = starts[group], starts[group + 1] - starts[group], shifted(notes, group * NOTES)
        shapes, prior = shifted(all_shapes, group * width), shifted(priors, group * width)
        for attempt in range(2):
            for k in range(width):
                shapes[k] = prior[k]
            # Sharing every token evenly at first keeps the earliest from deciding the outcome.
            for token in range(count):
                for k in range(width):
                    powers[token * width + k] = 1 / width
                    shapes[k] += repeats[start + token] / width
            change, done = math.inf, 0
            while done < most and not change <= tol:
                change, done = 0.0, done + 1
                for token in range(count):
                    own, times = shifted(weights, rows[start + token] * width), repeats[start + token]
                    asked = _revise(
                        width, times, step, attempt == 1, own, shifted(powers, token * width), shapes, scratch
                    )
                    change = max(change, asked)
                if change == math.inf and done > most // 50:
                    break
            note[CHANGE], note[ITERATIONS], note[IS_PLAIN] = change, done, attempt
            if change <= tol:
                break
        whole = _log_beta(width, shapes)
        note[LOG_EVIDENCE] = whole - _log_beta(width, prior)
        for token in range(count):
            own, total, mass = shifted(weights, rows[start + token] * width), 0.0, 0.0
            for k in range(width):
                scratch[k] = shapes[k] - powers[token * width + k]
                total, mass = total + scratch[k], mass + own[k] * scratch[k]
            note[LOG_EVIDENCE] += repeats[start + token] * (math.log(mass / total) + _log_beta(width, scratch) - whole)
            for k in range(width * wants_shares):
                shares[(start + token) * width + k] = own[k] * scratch[k] / mass
    return 0.0
