"""The options of `ep`, and the words for how a run ended."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ppl.backends.options import fraction, whole_number
from ppl.errors import counted


class Settings(NamedTuple):
    damping: float
    max_iter: int
    tol: float

    @staticmethod
    def of(options: Mapping[str, Any]) -> Settings:
        most = whole_number(options, "max_iter") or 1000
        return Settings(fraction(options, "damping", 0.2), most, fraction(options, "tol", 1e-6))


def note_on(iterations: int, change: float) -> str:
    return f"approximate, after {counted(iterations, 'iteration')}, last change {change:.2g}"
