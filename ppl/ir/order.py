"""Orders of directed graphs."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from ppl.ir.operations import Numbers

T = TypeVar("T", bound=Hashable)


def components(nodes: Iterable[T], parents: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """Strongly connected components, each after those of its parents. Tarjan's algorithm, with no recursion."""
    found: list[list[T]] = []
    entered: dict[T, int] = {}
    lowest: dict[T, int] = {}
    open_nodes: list[T] = []
    for root in nodes:
        path: list[tuple[T, Iterator[T], int]] = []
        arriving = [] if root in entered else [root]
        while arriving or path:
            if arriving:
                node = arriving.pop()
                entered[node] = lowest[node] = len(entered)
                path.append((node, iter(parents(node)), len(open_nodes)))
                open_nodes.append(node)
            node, rest, height = path[-1]
            for parent in rest:
                if parent not in entered:
                    arriving.append(parent)
                    break
                if parent in lowest:
                    lowest[node] = min(lowest[node], lowest[parent])
            else:
                path.pop()
                if lowest[node] < entered[node]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                else:
                    found.append(open_nodes[height:])
                    del open_nodes[height:]
                    for member in found[-1]:
                        del lowest[member]
    return found


def find_cycle(nodes: Iterable[T], parents: Callable[[T], Iterable[T]]) -> list[T] | None:
    """A cycle as a list in which each is a parent of the one before, and the last is the first again."""
    for component in components(nodes, parents):
        members, node = set(component), component[0]
        if len(members) > 1 or node in parents(node):
            visited: dict[T, int] = {}
            while node not in visited:
                visited[node] = len(visited)
                node = next(parent for parent in parents(node) if parent in members)
            return [*list(visited)[visited[node] :], node]
    return None


def depths(count: int, children: Numbers, parents: Numbers) -> Numbers:
    """For each of `count` nodes, the longest path that leads to it; -1 on or after a cycle."""
    order = parents.argsort(kind="stable")
    starts, targets = parents[order].searchsorted(np.arange(count + 1)).tolist(), children[order].tolist()
    waiting = np.bincount(children, minlength=count)
    ready, left, depth = np.flatnonzero(waiting == 0).tolist(), waiting.tolist(), [0] * count
    for node in ready:
        for child in targets[starts[node] : starts[node + 1]]:
            left[child] -= 1
            if not left[child]:
                depth[child] = depth[node] + 1
                ready.append(child)
    return np.where(np.array(left) > 0, -1, np.array(depth, dtype=np.int64))
