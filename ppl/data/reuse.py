"""Keeping an analysis from one call to the next, for as long as the arrays that it read stay the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from ppl.ir.arrays import Array, Memo
from ppl.ir.operations import Numbers

T = TypeVar("T")
# Something about an array, such as its values or which of them are hidden.
Key = tuple[str, Array]
_GLANCE = 64


def _are_same(first: Numbers, second: Numbers) -> bool:
    """To the bit, so that gaps match. New values mostly differ from the start."""
    return first is second or (
        first[:_GLANCE].tobytes() == second[:_GLANCE].tobytes() and first.tobytes() == second.tobytes()
    )


class _Analysis:
    def __init__(self) -> None:
        self.reads: dict[Key, Numbers] = {}
        self.uses: dict[_Analysis, None] = {}
        self.result: Any = None


class Tracked:
    """Arrays that are worked out once each, and whose readers are noted."""

    def __init__(self) -> None:
        self._known: dict[Key, Numbers] = {}
        self._reader: _Analysis | None = None
        # What has been found to hold for this data.
        self._current: set[_Analysis] = set()
        self._same: dict[Key, Numbers] = {}

    def _work_out(self, what: str, array: Array) -> Numbers:
        raise NotImplementedError

    def _as(self, reader: _Analysis | None, work: Callable[[], T]) -> T:
        outer, self._reader = self._reader, reader
        try:
            return work()
        finally:
            self._reader = outer

    def _fetch(self, key: Key) -> Numbers:
        found = self._known.get(key)
        if found is None:
            # What it is worked out from need not be noted, since it is itself compared.
            found = self._known[key] = self._as(None, lambda: self._work_out(*key))
        return found

    def _get(self, what: str, array: Array) -> Numbers:
        found = self._fetch((what, array))
        if self._reader:
            self._reader.reads[what, array] = found
        return found

    def remember(self, memo: Memo, key: Hashable, work: Callable[[], T]) -> T:
        """`work()`, or its last result if every array that it read then is the same now."""
        analysis: _Analysis | None = memo.get(key)
        if analysis is None or not self._holds(analysis):
            analysis = _Analysis()
            analysis.result = self._as(analysis, work)
            memo[key] = analysis
            self._current.add(analysis)
        if self._reader:
            self._reader.uses[analysis] = None
        result: T = analysis.result
        return result

    def _holds(self, analysis: _Analysis) -> bool:
        if analysis in self._current:
            return True
        for key, before in analysis.reads.items():
            if self._same.get(key) is not before:
                now = self._fetch(key)
                if not _are_same(now, before):
                    return False
                self._same[key] = before
        if not all(map(self._holds, analysis.uses)):
            return False
        self._current.add(analysis)
        return True


class Settled:
    """The arrays of `source` that depend on no node, and those of `keys`, for others that will have the same."""

    def __init__(self, source: Tracked, keys: Iterable[Key]) -> None:
        self._known = {key: source._fetch(key) for key in keys}
        self._known |= {key: found for key, found in source._known.items() if not key[1].is_random}
        self._stable: set[_Analysis] = set()
        self._last_current: set[_Analysis] = set()

    def lend(self, other: Tracked) -> None:
        Tracked.__init__(other)
        other._known = dict(self._known)

    def start(self, other: Tracked, own: Mapping[Key, Numbers]) -> None:
        """Also with each analysis that held for the last one, and read nothing but these arrays."""
        self.lend(other)
        other._known |= own
        self._stable = stable = {each for each in self._last_current.copy() if self._is_stable(each)}
        self._last_current = other._current = stable.copy()

    def _is_stable(self, analysis: _Analysis) -> bool:
        if analysis in self._stable:
            return True
        for key, before in analysis.reads.items():
            now = self._known.get(key)
            if now is None or not _are_same(now, before):
                return False
        return all(map(self._is_stable, analysis.uses))


def recent(memo: Memo, key: Hashable, make: Callable[[], T], most: int) -> T:
    """What `memo` has under `key`, or else `make()`. Only the `most` last used are kept."""
    found: T | None = memo.pop(key, None)
    memo[key] = found = make() if found is None else found
    for stale in list(memo)[:-most] if len(memo) > most else ():
        memo.pop(stale, None)
    return found
