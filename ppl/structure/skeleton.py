"""A directed graph over numbered vertices, and the walks that answer questions about it."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator
from enum import IntEnum

import numpy as np

from ppl.ir.operations import Numbers


class Role(IntEnum):
    NODE = 0
    LET = 1
    # One coordinate of a row.
    COORDINATE = 2
    # A vector that is drawn as a whole.
    ROW = 3
    # Stands for its parents together, so that many children can share them.
    BUNDLE = 4
    FACTOR = 5
    # A distribution's demand on its arguments, which binds them as a factor does.
    DEMAND = 6
    # A demand that the missing data may well meet.
    DOUBT = 7


_DETERMINISTIC = (Role.LET, Role.COORDINATE, Role.BUNDLE)
# Lists of neighbours take about 150 bytes a vertex.
_MOST_KEPT = 100_000


class _Adjacency(dict[int, list[int]]):
    """Each vertex's neighbours, listed when they are first asked for."""

    def __init__(self, count: int, tails: Numbers, heads: Numbers) -> None:
        self.degrees = np.bincount(tails, minlength=count)
        self._starts, self._heads = np.append(0, self.degrees.cumsum()).data, heads[tails.argsort(kind="stable")].data
        self._keeps = count <= _MOST_KEPT

    def __missing__(self, vertex: int) -> list[int]:
        found = self._heads[self._starts[vertex] : self._starts[vertex + 1]].tolist()
        if self._keeps:
            self[vertex] = found
        return found


class Skeleton:
    """Only nodes, `let`s and coordinates have names. A factor is a child of all that it reads, and always observed."""

    def __init__(self, roles: Numbers, parents: Numbers, children: Numbers) -> None:
        count = roles.size
        parents, children = np.divmod(np.sort(parents * count + children), max(count, 1))
        is_new = (np.diff(parents, prepend=-1) != 0) | (np.diff(children, prepend=-1) != 0)
        parents, children = parents[is_new], children[is_new]
        self.roles, self._role = roles, roles.astype(np.uint8).tobytes()
        self.parents, self.children = _Adjacency(count, children, parents), _Adjacency(count, parents, children)
        # Without the doubts, and with them.
        self._factors = [((roles >= Role.FACTOR) & (roles <= last)).tobytes() for last in (Role.DEMAND, Role.DOUBT)]
        self._constants = np.flatnonzero(np.isin(roles, _DETERMINISTIC) & (self.parents.degrees == 0)).tolist()

    @property
    def named(self) -> list[int]:
        return list(np.flatnonzero(self.roles < Role.ROW).tolist())

    def known(self, given: Iterable[int], with_doubts: bool = True) -> bytearray:
        """A mask of the factors, the given vertices, and all that those determine."""
        known, role, unknowns = bytearray(self._factors[with_doubts]), self._role, dict[int, int]()
        pending = [*given, *self._constants]
        for vertex in pending:
            if known[vertex]:
                continue
            known[vertex] = True
            functions = [child for child in self.children[vertex] if role[child] in _DETERMINISTIC]
            for other in (*functions, *(self.parents[vertex] if role[vertex] == Role.COORDINATE else ())):
                sources = self.children if role[other] == Role.ROW else self.parents
                unknowns[other] = (unknowns.get(other) or len(sources[other])) - 1
                if not unknowns[other]:
                    pending.append(other)
        return known

    def settled_in_cycles(self, given: Iterable[int]) -> set[int]:
        """Where a vertex is a whole array, a `let` that reads itself is still determined if all else is."""
        known = self.known(given)
        unknown = {vertex for vertex in range(len(known)) if not known[vertex]}
        settled = {vertex for vertex in unknown if self._role[vertex] in _DETERMINISTIC}
        loose = list(unknown - settled)
        for vertex in loose:
            loose += settled.intersection(self.children[vertex])
            settled.difference_update(self.children[vertex])
        return settled

    def bounces(self, sources: Iterable[int], known: bytearray, partly: Container[int] = ()) -> Iterator[int]:
        """Bayes ball: each unknown vertex that a ball from `sources` arrives at, nearest first, perhaps repeatedly.

        At a vertex that is `partly` known, it moves both as if it were known and as if it were not.
        """
        went_up, went_down = bytearray(len(known)), bytearray(len(known))
        parents, children = self.parents, self.children
        # Those that the ball has come to from a child, and from a parent.
        rising, falling, is_first = [vertex for vertex in sources if not known[vertex]], list[int](), True
        while rising or falling:
            above, below = list[int](), list[int]()
            for from_child, arrivals in ((True, rising), (False, falling)):
                for vertex in arrivals:
                    is_known = known[vertex]
                    if not went_up[vertex] and (from_child != is_known or (not is_known and vertex in partly)):
                        went_up[vertex] = True
                        above += parents[vertex]
                    if not (is_known or went_down[vertex]):
                        went_down[vertex] = True
                        below += children[vertex]
            if not is_first:
                yield from [vertex for vertex in rising + falling if not known[vertex]]
            rising, falling, is_first = above, below, False

    def separated(
        self, first: Collection[int], second: Collection[int], given: Iterable[int], with_doubts: bool = True
    ) -> bool:
        known = self.known(given, with_doubts)
        wanted = {vertex for vertex in second if not known[vertex]}
        return wanted.isdisjoint(first) and wanted.isdisjoint(self.bounces(first, known))

    def ancestors(self, vertices: Iterable[int]) -> set[int]:
        """With the vertices themselves."""
        found = set(vertices)
        pending = list(found)
        while pending:
            fresh = [parent for parent in self.parents[pending.pop()] if parent not in found]
            found.update(fresh)
            pending += fresh
        return found

    def _through_unnamed(self, vertices: Iterable[int], step: _Adjacency) -> set[int]:
        found, pending = set[int](), list(vertices)
        while pending:
            fresh = [other for other in step[pending.pop()] if other not in found]
            found.update(fresh)
            pending += [other for other in fresh if self._role[other] in (Role.ROW, Role.BUNDLE)]
        return found

    def named_parents(self, vertices: Iterable[int]) -> set[int]:
        """All the coordinates of a row count among the parents of each."""
        found = self._through_unnamed(vertices, self.parents)
        found.update(*(self.children[vertex] for vertex in found if self._role[vertex] == Role.ROW))
        return {vertex for vertex in found if self._role[vertex] < Role.ROW}

    def blanket(self, vertices: Collection[int]) -> set[int]:
        below = self._through_unnamed(vertices, self.children)
        children = {vertex for vertex in below if self._role[vertex] < Role.ROW}
        return (children | self.named_parents([*vertices, *below])).difference(vertices)

    def families(self) -> Iterator[set[int]]:
        """The named vertices that each distribution, `let` and factor ties together."""
        for vertex in np.flatnonzero(np.isin(self.roles, (Role.NODE, Role.LET, Role.ROW, Role.FACTOR))).tolist():
            role = self._role[vertex]
            own = self.children[vertex] if role == Role.ROW else [vertex] * (role != Role.FACTOR)
            yield self.named_parents([vertex]).union(own)
