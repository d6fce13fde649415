"""What the source of a kernel is written with."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ppl.ir.operations import Numbers

F = TypeVar("F", bound=Callable[..., Any])

# Python passes an array of the type in `DTYPES`; the kernel sees a pointer to its first element.
Doubles = Numbers
Floats = Numbers
Ints = Numbers
Words = Numbers
Int32s = Numbers
Shorts = Numbers
Bytes = Numbers
DTYPES = {
    "Doubles": np.float64,
    "Floats": np.float32,
    "Ints": np.int64,
    "Words": np.uint64,
    "Int32s": np.int32,
    "Shorts": np.uint16,
    "Bytes": np.uint8,
}

helpers: list[Callable[..., Any]] = []


def helper(function: F) -> F:
    """Marks a function that kernels call."""
    helpers.append(function)
    return function


# What only compiled code can do. `building.py` gives these their bodies.


def doubles_at(address: int) -> Doubles:
    raise NotImplementedError


def ints_at(address: int) -> Ints:
    raise NotImplementedError


def words_at(address: int) -> Words:
    raise NotImplementedError


def floats_at(address: int) -> Floats:
    raise NotImplementedError


def int32s_at(address: int) -> Int32s:
    raise NotImplementedError


def shorts_at(address: int) -> Shorts:
    raise NotImplementedError


def bytes_at(address: int) -> Bytes:
    raise NotImplementedError


def stack(count: int) -> Doubles:
    """Room for a constant number of doubles, which can then live in registers."""
    raise NotImplementedError


def shifted(pointer: Numbers, elements: int) -> Numbers:
    raise NotImplementedError


def call(address: int, first: Numbers, second: Numbers, number: int, last: Any) -> float:
    """Call a generated function, or another kernel, by its address."""
    raise NotImplementedError
