"""PC-stable and Grow-Shrink, which remove the edges that a test finds needless and then direct the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from ppl.errors import Intractable
from ppl.learning.structure.limits import Limits
from ppl.learning.structure.sample import Parents
from ppl.learning.structure.scoring import MOST_CELLS
from ppl.progress import report
from ppl.structure.equivalence import Pattern

# Gives the p-value, and then anything that orders p-values which round to 0.
Test = Callable[[int, int, Sequence[int]], tuple[float, float]]
Pair = tuple[int, int]
MOST_TESTS = 10**7


class Separated(NamedTuple):
    """`open_edges` are those that the tests leave without a direction."""

    graph: Parents
    open_edges: list[Pair]
    blankets: list[set[int]] | None


class Separator:
    def __init__(self, test: Test, alpha: float, sizes: list[int], limits: Limits, most_given: int | None) -> None:
        self._test, self._alpha, self._sizes, self._limits = test, alpha, sizes, limits
        self._nodes, self._most_given = range(len(sizes)), len(sizes) if most_given is None else most_given

    def _are_independent(self, first: int, second: int, given: Sequence[int]) -> bool:
        return self._test(first, second, given)[0] > self._alpha

    def pc(self) -> Separated:
        return self._from([set(self._nodes) - {node} for node in self._nodes])

    def grow_shrink(self) -> Separated:
        """Two nodes are in each other's blanket if the tests for either say so, since a large blanket weakens tests."""
        found = [self._blanket(node) for node in self._nodes]
        blankets = [{*found[node], *(other for other in self._nodes if node in found[other])} for node in self._nodes]
        return self._from([set(blanket) for blanket in blankets])._replace(blankets=blankets)

    def _blanket(self, node: int) -> list[int]:
        """The strongest joins first, which keeps the tests small."""
        report("finding blankets", node / len(self._nodes))
        blanket: list[int] = []
        while others := [other for other in self._nodes if other != node and other not in blanket]:
            (p_value, _), strongest = min((self._test(node, other, blanket), other) for other in others)
            if p_value > self._alpha:
                break
            blanket.append(strongest)
        for member in list(blanket):
            rest = [other for other in blanket if other != member]
            blanket = rest if self._are_independent(node, member, rest) else blanket
        return blanket

    def _from(self, adjacent: list[set[int]]) -> Separated:
        required = {(parent, child) for child in self._nodes for parent in self._limits.required[child]}
        for parent, child in required:
            adjacent[parent].add(child)
            adjacent[child].add(parent)
        separators = self._thin(adjacent, {(min(edge), max(edge)) for edge in required})
        allowed = self._limits.allowed
        edges = [(a, b) for a in self._nodes for b in sorted(adjacent[a]) if a < b and (allowed[a, b] or allowed[b, a])]
        pattern = Pattern(edges)
        ways = [way for edge in edges for way in (edge, edge[::-1])]
        for parent, child in [*sorted(required), *(way for way in ways if not allowed[way])]:
            pattern.direct(parent, child)
        for first, middle, second in self._colliders(pattern, separators):
            if middle not in pattern.parents[first] | pattern.parents[second]:
                pattern.direct(first, middle)
                pattern.direct(second, middle)
        pattern.propagate()
        open_edges = pattern.open_edges()
        for first, second in open_edges:
            if pattern.direct(first, second) or pattern.direct(second, first):
                pattern.propagate()
        return Separated([self._affordable(node, pattern.parents[node]) for node in self._nodes], open_edges, None)

    def _thin(self, adjacent: list[set[int]], kept: set[Pair]) -> dict[Pair, Sequence[int]]:
        """Tries ever larger sets of neighbours. Edges go only between sizes, so their order does not matter."""
        separators: dict[Pair, Sequence[int]] = {}
        for size in range(self._most_given + 1):
            pools = {(a, b): pool for a in self._nodes for b, pool in _on_paths(adjacent, a, size) if len(pool) >= size}
            if not pools:
                break
            if size > 1 and (tests := sum(math.comb(len(pool), size) for pool in pools.values())) > MOST_TESTS:
                message = f"the sets of {size} neighbours call for up to {tests:,} tests; the limit is {MOST_TESTS:,}"
                raise Intractable(message, help=f"set `max_given` to {size - 1}, or use the method `auto`")
            for at, ((first, second), pool) in enumerate(pools.items()):
                report(f"testing given {size}", at / len(pools))
                pair = min(first, second), max(first, second)
                if pair in separators or pair in kept:
                    continue
                tried = pools.get(pair) if first > second else None
                for given in combinations(pool, size):
                    is_new = tried is None or not all(member in tried for member in given)
                    if is_new and self._are_independent(first, second, given):
                        separators[pair] = given
                        break
            for first, second in separators:
                adjacent[first].discard(second)
                adjacent[second].discard(first)
        return separators

    def _colliders(self, pattern: Pattern[int], separators: dict[Pair, Sequence[int]]) -> list[tuple[int, int, int]]:
        """Common neighbours that make a separated pair dependent again, the surest first."""
        found = sorted(
            (self._test(first, second, [*given, middle]), first, middle, second)
            for (first, second), given in separators.items()
            for middle in pattern.adjacent[first] & pattern.adjacent[second]
            if middle not in given
        )
        return [(first, middle, second) for (p_value, _), first, middle, second in found if p_value <= self._alpha]

    def _affordable(self, child: int, found: set[int]) -> list[int]:
        """Without the weakest parents, if there are too many."""
        required = self._limits.required[child]
        parents = [*required, *(other for other in sorted(found - set(required)) if self._limits.allowed[child, other])]

        def are_too_many() -> bool:
            cells = math.prod(max(1, self._sizes[member]) for member in (child, *parents))
            return len(parents) > self._limits.most_parents or cells > MOST_CELLS

        if are_too_many():
            parents[len(required) :] = sorted(parents[len(required) :], key=lambda other: self._test(child, other, []))
        while are_too_many():
            parents.pop()
        return parents


def _on_paths(adjacent: list[set[int]], node: int, size: int) -> Iterator[tuple[int, list[int]]]:
    """Each neighbour, beside the others that can reach it without passing `node`. Only those can separate the two."""
    left = set(adjacent[node]) if len(adjacent[node]) > size else set()
    if not size:
        yield from ((neighbour, []) for neighbour in sorted(left))
        return
    while left:
        waiting = [min(left)]
        reached = {node, *waiting}
        while waiting and not left <= reached:
            new = adjacent[waiting.pop()] - reached
            reached |= new
            waiting += new
        part, left = sorted(left & reached), left - reached
        yield from ((neighbour, [other for other in part if other != neighbour]) for neighbour in part)
