"""Word of long work, for whoever is listening."""

import sys
from collections.abc import Callable
from contextvars import ContextVar

# Called with what is being done and the fraction of it that is done.
listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)


def report(activity: str, fraction: float) -> None:
    if listen := listener.get():
        listen(activity, fraction)


def announce(news: str) -> None:
    """For a wait that would otherwise be a mystery."""
    print(f"ppl: {news}", file=sys.stderr, flush=True)
