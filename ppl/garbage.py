"""Keeping the cycle collector out of work that makes many objects and frees none."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection() -> Iterator[None]:
    """Its passes over the whole heap would double the time that a large network takes to load."""
    was_enabled = gc.isenabled()
    # If another thread has turned it off, that one may have turned it on again by now, and nobody else would.
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def count_as_old() -> None:
    """Put every object in the oldest generation, without the pass over them all that would otherwise come first."""
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
