"""Checks on the options that backends take."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

from ppl.arguments import whole
from ppl.errors import ModelError


def whole_number(options: Mapping[str, Any], name: str, least: int = 1) -> int | None:
    return None if options.get(name) is None else whole(name, options[name], least)


def fraction(options: Mapping[str, Any], name: str, default: float) -> float:
    value = options.get(name, default)
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ModelError(f"`{name}` must be a number from 0 to below 1, not {value!r}")
    return float(value)
