"""Many series with the same steps and gaps. One gives every step's map, which is then applied to all at once."""

from __future__ import annotations

import numpy as np

from ppl.backends.linear.chain.kernels import steps as s
from ppl.backends.linear.chain.kernels.abreast import ABREAST, abreast
from ppl.backends.linear.chain.system import System
from ppl.ir.operations import Numbers
from ppl.native.simd import aligned_zeros

# Of the numbers that the maps of one series are applied to; and of the products in one call of the kernel.
_MOST_GIVEN, _CHUNK_OPERATIONS = 1 << 20, 1 << 30


def _given(shape: Numbers) -> int:
    return sum(shape[: s.INPUTS + 1].tolist())


def common_length(system: System) -> int:
    """Of the series, if there are many and they are all alike; or else 0."""
    keys, length = system.keys, int(system.layout.positions[-1]) + 1
    if keys.size % length or keys.size < ABREAST * length or length * _given(system.shape) > _MOST_GIVEN:
        return 0
    is_closed = system.signatures[keys[length - 1], s.ENDED] == system.shape[s.SLOTS]
    return length if is_closed and (keys[length:] == keys[:-length]).all() else 0


def fill_means(
    shape: Numbers,
    inputs: Numbers,
    back: tuple[Numbers, Numbers] | None,
    forth: tuple[Numbers, Numbers],
    means: Numbers,
) -> float:
    """Writes the `means` of each step, from the pool and the records of each pass. With no pass `back`, it filters.

    Gives the least sum of squares; or NaN, if a mean is not finite.
    """
    slots, stride, steps = int(shape[s.SLOTS]), int(shape[s.STRIDE]), forth[1].size
    # Most slots are outputs too, and need not be worked out twice.
    columns = {pick: column for column, pick in enumerate(shape[s.PICKS :].tolist())}
    sources = [columns[pick] for pick in shape[s.PICKS : s.PICKS + slots].tolist()]
    fixed = steps, back is None, shape, np.array([*sources, min([*sources, slots])]), *(back or forth), *forth
    room = aligned_zeros((steps * (_given(shape) + 1) + stride) * ABREAST)
    chunk, squares = steps * ABREAST * max(1, _CHUNK_OPERATIONS // (room.size * stride)), 0.0
    for first in range(0, len(inputs), chunk):
        own = inputs[first : first + chunk]
        squares += abreast(len(own) // steps, *fixed, own, room, means[first:])
    return squares
