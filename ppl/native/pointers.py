"""What the source of a kernel is written with."""

from collections.abc import Callable
from typing import Any, TypeVar

from ppl.ir.operations import Numbers

F = TypeVar("F", bound=Callable[..., Any])

# Python passes an array of float64, int64 or uint64; the kernel sees a pointer to its first element.
Doubles = Numbers
Ints = Numbers
Words = Numbers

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


def stack(count: int) -> Doubles:
    """Room for a constant number of doubles, which can then live in registers."""
    raise NotImplementedError


def shifted(pointer: Numbers, elements: int) -> Numbers:
    raise NotImplementedError


def call(address: int, first: Numbers, second: Numbers, number: int, last: Any) -> float:
    """Call a generated function, or another kernel, by its address."""
    raise NotImplementedError
