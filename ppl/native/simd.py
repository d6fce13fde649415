"""Explicit vectors for kernels. Only compiled code can call these; `simd_building.py` gives them their bodies.

A vector holds doubles or floats, and has `+ - * /` with another of its type or with a number. Its width is a constant
that need not be the processor's. Nothing has to be aligned, but rows that start on 64 bytes are quicker to read.
"""

from typing import Any

import numpy as np

from ppl.ir.operations import Numbers

Vector = Any
_ALIGNMENT = 64


def aligned_zeros(count: int, dtype: Any = np.float64) -> Numbers:
    """For Python: a flat array that starts on a cache line."""
    room = np.zeros(count * np.dtype(dtype).itemsize + _ALIGNMENT, dtype=np.uint8)
    skipped = -room.ctypes.data % _ALIGNMENT
    return np.asarray(room[skipped : skipped + room.size - _ALIGNMENT].view(dtype))


def zeros(pointer: Numbers, width: int) -> Vector:
    """Of the type that `pointer` points to. `width` must be a constant, so a helper takes a vector in its place."""
    raise NotImplementedError


def splat(value: float, like: Vector) -> Vector:
    raise NotImplementedError


def positions(like: Vector) -> Vector:
    """0, 1, 2 and so on."""
    raise NotImplementedError


def load(pointer: Numbers, at: int, like: Vector) -> Vector:
    """Converts from whatever `pointer` points to."""
    raise NotImplementedError


def store(pointer: Numbers, at: int, vector: Vector) -> None:
    raise NotImplementedError


def load_first(pointer: Numbers, at: int, count: int, others: Vector) -> Vector:
    """Reads only the first `count` lanes, and takes the rest from `others`."""
    raise NotImplementedError


def store_first(pointer: Numbers, at: int, count: int, vector: Vector) -> None:
    raise NotImplementedError


def prefetch(pointer: Numbers, at: int) -> None:
    raise NotImplementedError


def lane(vector: Vector, at: int) -> float:
    raise NotImplementedError


def larger(a: Vector, b: Vector | float) -> Vector:
    """`b` where either is NaN."""
    raise NotImplementedError


def smaller(a: Vector, b: Vector | float) -> Vector:
    """`b` where either is NaN."""
    raise NotImplementedError


def if_less(a: Vector, b: Vector | float, then: Vector | float, otherwise: Vector | float) -> Vector:
    raise NotImplementedError


def total(vector: Vector) -> float:
    raise NotImplementedError


def greatest(vector: Vector) -> float:
    """There must be no NaN."""
    raise NotImplementedError


def running_sums(vector: Vector) -> Vector:
    raise NotImplementedError


def first_above(vector: Vector, threshold: Vector | float) -> int:
    """The width, if no lane is."""
    raise NotImplementedError


def first_at_least(vector: Vector, threshold: Vector | float) -> int:
    """The width, if no lane is."""
    raise NotImplementedError


def exp(vector: Vector) -> Vector:
    """Of eight doubles."""
    raise NotImplementedError


def log(vector: Vector) -> Vector:
    """Of eight doubles."""
    raise NotImplementedError
