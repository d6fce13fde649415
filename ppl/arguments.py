"""The forms in which a caller may give an argument."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ppl.errors import ModelError


def listed(given: Any) -> list[Any]:
    """None, one thing such as a name, or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def as_path(path: object, verb: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"`{verb}` takes a path, not a value of type `{type(path).__name__}`")
    return Path(path)
