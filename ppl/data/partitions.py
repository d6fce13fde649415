"""`ppl.partitions`: data in parts, each of which only one worker need hold."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ppl.errors import DataError


@dataclass(frozen=True, eq=False)
class Partitions:
    parts: tuple[Any, ...]


def partitions(parts: str | os.PathLike[str] | Iterable[Any]) -> Partitions:
    """For `fit` or `variational`: a list of files or of any other data, or a pattern such as "part-*.csv"."""
    if isinstance(parts, str | os.PathLike):
        pattern, parts = parts, sorted(glob.glob(os.fspath(parts)))
        if not parts:
            raise DataError(f"no file matches `{pattern}`", help="list the paths, if only the workers can see them")
    if isinstance(parts, Mapping) or hasattr(parts, "columns") or not isinstance(parts, Iterable):
        raise DataError("`partitions` takes a list of data sets, or a pattern of file names")
    # A worker has a working folder of its own.
    found = tuple(os.path.abspath(part) if isinstance(part, str | os.PathLike) else part for part in parts)
    if not found:
        raise DataError("`partitions` was given no data")
    return Partitions(found)


def sources_in(data: Any) -> Sequence[Any]:
    return data if type(data) in (list, tuple) else [data]


def has_partitions(data: Any) -> bool:
    return type(data) is not dict and any(isinstance(each, Partitions) for each in sources_in(data))
