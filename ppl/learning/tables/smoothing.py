"""From counts to a conditional table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError, did_you_mean
from ppl.ir.labels import show_number
from ppl.ir.operations import Numbers

OPTIONS = ("smoothing", "strength")
_DEFAULT = "dirichlet"
_STRENGTHS = {"dirichlet": 0.5, "bdeu": 1.0, "none": 0.0}
_STRONGEST = 1e100


class Smoothing(NamedTuple):
    """`strength` is a count that is added to each cell, or for BDeu one that is spread over a whole table."""

    kind: str
    strength: float

    @staticmethod
    def of(options: Mapping[str, Any]) -> Smoothing:
        kind, strength = options.get("smoothing", _DEFAULT), options.get("strength")
        if not isinstance(kind, str):
            if strength is not None:
                raise ModelError("a number for `smoothing` is the strength already", help="leave out `strength`")
            return Smoothing("dirichlet", _count("smoothing", kind))
        if (kind := kind.lower()) not in _STRENGTHS:
            cure = did_you_mean(kind, _STRENGTHS, "give dirichlet, bdeu, none, or the count to add to each cell")
            raise ModelError(f"there is no smoothing `{kind}`", help=cure)
        if kind == "none" and strength is not None:
            raise ModelError("`strength` is given, but `smoothing` is none")
        return Smoothing(kind, _STRENGTHS[kind] if strength is None else _count("strength", strength))

    def __str__(self) -> str:
        if not self.strength:
            return "no smoothing"
        strength = show_number(self.strength)
        return f"BDeu smoothing of strength {strength}" if self.kind == "bdeu" else f"{strength} added to each count"

    def added(self, cells: int) -> float:
        """To each count in a table of so many cells."""
        return self.strength / cells if self.kind == "bdeu" else self.strength

    def table(self, counts: Numbers) -> Numbers:
        """The last axis is the node's own. A row with nothing in it is uniform."""
        widths = np.full(counts.size // counts.shape[-1], counts.shape[-1])
        return normalised(counts.ravel() + self.added(counts.size), widths).reshape(counts.shape)


def normalised(counts: Numbers, widths: Numbers) -> Numbers:
    """Rows of these `widths`, end to end."""
    sums = np.add.reduceat(counts, widths.cumsum() - widths).repeat(widths)
    return np.asarray(np.divide(counts, sums, out=(1 / widths).repeat(widths), where=sums > 0))


def _count(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ModelError(f"`{name}` must be a number, 0 or more, not {value!r}")
    return min(float(value), _STRONGEST)
