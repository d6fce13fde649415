"""A progress bar, on a terminal, once work has gone on for a while."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from ppl import progress

_PATIENCE = 0.5
_WIDTH = 30
_ERASE = "\r\x1b[K"


@contextmanager
def progress_bar(stream: TextIO) -> Iterator[None]:
    due, is_showing = time.monotonic() + _PATIENCE, False

    def show(activity: str, fraction: float) -> None:
        nonlocal due, is_showing
        if fraction >= 1:
            stream.write(_ERASE * is_showing)
            is_showing = False
        elif time.monotonic() >= due:
            filled = int(fraction * _WIDTH)
            # First, so that Ctrl-C just after the write still has the bar erased.
            due, is_showing = time.monotonic() + 0.1, True
            stream.write(f"{_ERASE}{activity} [{'#' * filled}{'.' * (_WIDTH - filled)}] {fraction:4.0%}")
        stream.flush()

    token = progress.listener.set(show if stream.isatty() else None)
    try:
        yield
    finally:
        progress.listener.reset(token)
        show("", 1)
