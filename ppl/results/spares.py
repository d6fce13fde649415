"""Memory that is used again. Fresh pages would take as long to get as a quick method takes to fill them."""

from __future__ import annotations

import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from ppl.ir.operations import Numbers

MOST_SPARE_CELLS = 1 << 22


class Spares:
    """Keeps the last two arrays that it was given back."""

    def __init__(self) -> None:
        self._arrays = deque[Numbers](maxlen=2)

    def take(self, size: int) -> Numbers:
        """Of at least this size."""
        with suppress(IndexError):
            if (spare := self._arrays.pop()).size >= size:
                return spare
        return np.empty(size)

    def give(self, array: Numbers) -> None:
        if 1 < array.size <= MOST_SPARE_CELLS:
            self._arrays.append(array)

    def lend(self, size: int) -> Numbers:
        """It comes back by itself, when the last view of it is gone."""
        whole = self.take(size)
        # A small answer that is kept must not hold on to a large array.
        whole = whole if whole.size <= 2 * size else np.empty(size)
        # Views of an array over a buffer refer to that array, and not to `whole`.
        lent = np.frombuffer(whole.data, count=size)
        weakref.finalize(lent, self.give, whole)
        return lent
