"""Random variates inside kernels. A generator is four 64-bit words."""

from __future__ import annotations

import math

import numpy as np

from ppl.ir.operations import Numbers
from ppl.native.pointers import Doubles, Words, helper

_LAYERS = 256
_TAIL = 3.6541528853610088


def _ziggurat() -> Numbers:
    """The widths of boxes of equal area that cover the right half of a normal curve, from the base up."""
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [area / height, _TAIL]
    while len(widths) < _LAYERS:
        widths.append(math.sqrt(-2 * math.log(area / widths[-1] + math.exp(-0.5 * widths[-1] ** 2))))
    return np.array([*widths, 0.0])


_WIDTHS = _ziggurat()


@helper
def bits(rng: Words) -> np.uint64:
    """Blackman and Vigna's xoshiro256++."""
    a, b, c, d = rng[0], rng[1], rng[2] ^ rng[0], rng[3] ^ rng[1]
    total = a + rng[3]
    rng[0], rng[1] = a ^ d, b ^ c
    rng[2], rng[3] = c ^ (b << np.uint64(17)), (d << np.uint64(45)) | (d >> np.uint64(19))
    return np.uint64(((total << np.uint64(23)) | (total >> np.uint64(41))) + a)


@helper
def uniform(rng: Words) -> float:
    """Strictly between 0 and 1."""
    return float(np.int64(bits(rng) >> np.uint64(11)) | 1) * 2.0**-53


@helper
def below(rng: Words, count: int) -> int:
    return int(uniform(rng) * count)


@helper
def normal(rng: Words) -> float:
    while True:
        word = np.int64(bits(rng))
        layer = word & (_LAYERS - 1)
        x = float(word >> 11) * 2.0**-52 * float(_WIDTHS[layer])
        if abs(x) < _WIDTHS[layer + 1]:
            return x
        if layer == 0:
            while True:
                excess = -math.log(uniform(rng)) / _TAIL
                if -2 * math.log(uniform(rng)) > excess * excess:
                    return _TAIL + excess if x > 0 else -_TAIL - excess
        lower = math.exp(0.5 * (x * x - _WIDTHS[layer] * _WIDTHS[layer]))
        upper = math.exp(0.5 * (x * x - _WIDTHS[layer + 1] * _WIDTHS[layer + 1]))
        if lower + uniform(rng) * (upper - lower) < 1:
            return x


@helper
def log_gamma(rng: Words, shape: float) -> float:
    """The logarithm of a Gamma(shape, 1) draw, by Marsaglia and Tsang's method."""
    if not shape > 0:
        # Nothing would ever be accepted.
        return math.nan
    boost = math.log(uniform(rng)) / shape if shape < 1 else 0.0
    d = (shape + 1 if shape < 1 else shape) - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        z = normal(rng)
        root = 1 + c * z
        if root > 0:
            v, u = root * root * root, uniform(rng)
            if u < 1 - 0.0331 * (z * z) * (z * z) or math.log(u) < 0.5 * z * z + d * (1 - v + math.log(v)):
                return math.log(d * v) + boost


@helper
def accumulate(logs: Doubles, count: int) -> float:
    """Turns log weights into running sums of weights, over the largest, whose log it gives. NaN weighs nothing."""
    top, running = -math.inf, 0.0
    for k in range(count):
        top = logs[k] if logs[k] > top else top
    for k in range(count):
        running += (1.0 if logs[k] == top else math.exp(logs[k] - top)) if logs[k] > -math.inf else 0.0
        logs[k] = running
    return top


@helper
def pick(rng: Words, running: Doubles, count: int) -> int:
    """A position, given the running sums of its weights."""
    level, position = uniform(rng) * running[count - 1], 0
    for k in range(count - 1):
        position += running[k] < level
    return position
