"""The forms in which a caller may give an argument."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

from ppl.errors import ModelError


def listed(given: Any) -> list[Any]:
    """None, one thing such as a name, or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"`{name}` must be a whole number, {least} or more, not {value!r}")
    return int(value)


def as_path(path: object, verb: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"`{verb}` takes a path, not a value of type `{type(path).__name__}`")
    return Path(path)
