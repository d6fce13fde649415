"""Giving generated code the addresses of one data set."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from copy import copy

import numpy as np

from ppl.ir.arrays import Array
from ppl.ir.operations import OPERATIONS, Numbers
from ppl.native import machine, matrices
from ppl.native.emit import Slot
from ppl.native.kernel import address_of
from ppl.native.statements import LOG, VALUE

_GENERATED = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


class Environment:
    """`env`, and the arrays that it points into.

    `offsets` says where each array starts in a plane of the state, and `plane` how long a plane is.
    """

    def __init__(
        self, slots: Mapping[Slot, int], offsets: Mapping[Array, int], plane: int, values: Callable[[Array], Numbers]
    ) -> None:
        self._arrays: dict[tuple[Array, int], tuple[int, Numbers]] = {}
        addresses = []
        for slot in slots:
            if isinstance(slot, str):
                addresses.append(
                    matrices.KERNELS[slot].address if slot in matrices.KERNELS else machine.special_address(slot)
                )
            elif slot[0] in offsets:
                addresses.append(offsets[slot[0]] + slot[1] * plane)
            else:
                self._arrays[slot] = len(addresses), (own := _native(values(slot[0]), *slot))
                addresses.append(address_of(own))
        self.table = np.array([*addresses, 0], dtype=np.int64)

    def replacing(self, values: Mapping[Array, Numbers]) -> Environment:
        """The same, but for these arrays."""
        other = copy(self)
        other._arrays, other.table = self._arrays.copy(), self.table.copy()
        for slot, (at, _) in self._arrays.items():
            if slot[0] in values:
                other._arrays[slot] = at, (own := _native(values[slot[0]], *slot))
                other.table[at] = address_of(own)
        return other

    def call(self, address: int, state: Numbers, out: Numbers, unit: int = 0) -> float:
        """Run a generated function."""
        return float(_GENERATED(address)(address_of(state), address_of(self.table), unit, address_of(out)))


def _native(values: Numbers, array: Array, plane: int) -> Numbers:
    if not values.size:
        values = np.zeros(1)
    if plane != VALUE:
        with np.errstate(all="ignore"):
            return np.asarray(OPERATIONS["log" if plane == LOG else "log1m"](values), dtype=np.float64)
    if array.kind == "real":
        return np.ascontiguousarray(values, dtype=np.float64)
    return np.ascontiguousarray(np.nan_to_num(values) if values.dtype.kind == "f" else values, dtype=np.int64)
