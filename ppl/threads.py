"""Spreading work over threads. Kernels run without the interpreter's lock, so that is enough."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def thread_count(asked: int | None, tasks: int) -> int:
    return 1 if tasks <= 1 else min(tasks, asked or os.cpu_count() or 1)


def in_threads(work: Callable[[T], R], items: Sequence[T], threads: int | None) -> Iterator[R]:
    """The results in order. An error or Ctrl-C cancels whatever has not begun."""
    count = thread_count(threads, len(items))
    if count == 1:
        yield from map(work, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(work, items)
