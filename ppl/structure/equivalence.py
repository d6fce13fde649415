"""Graphs that imply the same independencies, and so cannot be told apart by data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import combinations
from typing import Generic, TypeVar

from ppl.errors import ModelError
from ppl.ir.order import find_cycle

T = TypeVar("T", bound=Hashable)


class Pattern(Generic[T]):
    """A graph in which only some edges have a direction. At first none has."""

    def __init__(self, edges: Iterable[tuple[T, T]]) -> None:
        self.edges = list(edges)
        self.adjacent, self.parents = defaultdict[T, set[T]](set), defaultdict[T, set[T]](set)
        for first, second in self.edges:
            self.adjacent[first].add(second)
            self.adjacent[second].add(first)

    def is_open(self, first: T, second: T) -> bool:
        return (
            second in self.adjacent[first] and first not in self.parents[second] and second not in self.parents[first]
        )

    def open_edges(self) -> list[tuple[T, T]]:
        return [edge for edge in self.edges if self.is_open(*edge)]

    def direct(self, parent: T, child: T) -> bool:
        """Unless the edge has a direction already, or this one would close a cycle."""
        if not self.is_open(parent, child):
            return False
        ancestors, waiting = {parent}, [parent]
        while waiting:
            new = self.parents[waiting.pop()] - ancestors
            ancestors |= new
            waiting += new
        if child not in ancestors:
            self.parents[child].add(parent)
        return child not in ancestors

    def propagate(self) -> None:
        """Directs each edge whose other direction would make a cycle or a new collider."""
        while sum(
            self._is_forced(*way) and self.direct(*way) for edge in self.open_edges() for way in (edge, edge[::-1])
        ):
            pass

    def _is_forced(self, tail: T, head: T) -> bool:
        """Meek's four rules."""
        adjacent, parents = self.adjacent, self.parents
        if parents[tail] - adjacent[head] - {head} or any(tail in parents[middle] for middle in parents[head]):
            return True
        beside = [other for other in parents[head] if self.is_open(tail, other)]
        if any(second not in adjacent[first] for first, second in combinations(beside, 2)):
            return True
        far = (other for middle in parents[head] & adjacent[tail] for other in parents[middle])
        return any(self.is_open(tail, other) and other != head and other not in adjacent[head] for other in far)

    def show(self, first: T, second: T) -> str:
        """The edge between them, or nothing."""
        if self.is_open(first, second):
            return f"{first} -- {second}"
        return "".join(f"{a} -> {b}" for a, b in ((first, second), (second, first)) if a in self.parents[b])

    def marks(self) -> dict[frozenset[T], tuple[T, ...]]:
        """The node that each edge points to, if any."""
        return {frozenset(edge): tuple(b for a, b in (edge, edge[::-1]) if a in self.parents[b]) for edge in self.edges}


def pattern_of(edges: Iterable[tuple[T, T]], known: Iterable[tuple[T, T]] = ()) -> Pattern[T]:
    """The CPDAG of an acyclic graph: an edge is directed if every equivalent graph with the `known` edges agrees."""
    pattern, parents = Pattern(edges), defaultdict[T, set[T]](set)
    for parent, child in pattern.edges:
        parents[child].add(parent)
    for parent, child in pattern.edges:
        if parents[child] - pattern.adjacent[parent] - {parent}:
            pattern.parents[child].add(parent)
    for parent, child in known:
        pattern.parents[child].add(parent)
    pattern.propagate()
    return pattern


def differences(first: Pattern[T], second: Pattern[T]) -> list[tuple[T, T]]:
    """The pairs that are joined in only one, or differently. Their count is the structural Hamming distance."""
    ours, theirs = first.marks(), second.marks()
    edges = {frozenset(edge): edge for edge in (*second.edges, *first.edges)}
    return [edge for pair, edge in edges.items() if ours.get(pair) != theirs.get(pair)]


def cpdag_of(edges: Iterable[tuple[T, T]]) -> Pattern[T]:
    """`pattern_of` for a user's edges, which may have repeats or a cycle."""
    distinct, parents = list(dict.fromkeys(edges)), defaultdict[T, list[T]](list)
    for parent, child in distinct:
        parents[child].append(parent)
    if cycle := find_cycle(list(parents), parents.__getitem__):
        raise ModelError("only a graph without cycles has a CPDAG, and this has " + " -> ".join(map(str, cycle[::-1])))
    return pattern_of(distinct)
