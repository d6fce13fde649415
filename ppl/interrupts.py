"""Ctrl-C in long work: putting it off to a tidy moment, and what it leaves behind."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

# So many values can be summarised in a few tenths of a second.
_BRIEF = 1 << 20


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a sampler. `make` gives what it had drawn, if anything, thinned to about so many values."""

    def __init__(self, make: Callable[[float], Any] | None = None) -> None:
        super().__init__(*["the draws so far are in this exception's `posterior`"] * bool(make))
        self.make, self._most = make, math.inf

    @cached_property
    def posterior(self) -> Any:
        """None if no draw had been kept. It is summarised only now, so that Ctrl-C need not wait for that."""
        return self.make(self._most) if self.make else None

    def thin(self) -> None:
        """Before `posterior` is read: leave it few enough draws to be summarised at once."""
        self._most = _BRIEF

    def __reduce__(self) -> tuple[Any, ...]:
        return Interrupted, ()


@contextmanager
def keeping(so_far: Callable[[], Callable[[float], Any] | None]) -> Iterator[None]:
    """Ctrl-C becomes `Interrupted`, with what `so_far` then gives unless it already carries draws."""
    try:
        yield
    except KeyboardInterrupt as stop:
        if isinstance(stop, Interrupted) and stop.make:
            raise
        raise Interrupted(so_far()).with_traceback(stop.__traceback__) from None


@contextmanager
def postponed(tidy: Callable[[], None] = lambda: None) -> Iterator[Callable[[bool], None]]:
    """Ctrl-C waits until the function that this gives is called, and if that says so, for `tidy`.

    A second one does not wait.
    """
    usual, waiting = signal.getsignal(signal.SIGINT), list[Any]()
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield lambda _: None
        return

    def hold(*arguments: Any) -> None:
        if waiting:
            usual(*arguments)
        waiting.append(arguments)

    def allow(tidies: bool) -> None:
        if waiting:
            if tidies:
                tidy()
            usual(*waiting.pop())

    signal.signal(signal.SIGINT, hold)
    try:
        yield allow
        allow(True)
    finally:
        signal.signal(signal.SIGINT, usual)
    if waiting:
        usual(*waiting.pop())
