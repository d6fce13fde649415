"""Chow-Liu trees, and their widenings to small cliques."""

from __future__ import annotations

import heapq
from functools import partial

import numpy as np

from ppl.ir.operations import Numbers
from ppl.learning.structure.climbing import climb
from ppl.learning.structure.kernels.layout import TIE
from ppl.learning.structure.limits import Limits
from ppl.learning.structure.sample import Parents
from ppl.learning.structure.scoring import Scorer


def best_tree(scorer: Scorer, limits: Limits, root: int = 0, target: int | None = None, spans: bool = True) -> Parents:
    """Each node has at most one parent besides `target`. If it `spans`, it has as many edges as the limits allow.

    Among equally good trees, it is the one that runs from `root`.
    """
    count = scorer.count
    bases: Parents = [[] if target in (None, node) else [target] for node in range(count)]
    # The last column stands for having no parent.
    gains = np.full((count, count + 1), -np.inf)
    for child, base in enumerate(bases):
        wanted = limits.allowed[child].copy()
        wanted[base] = False
        if required := [parent for parent in limits.required[child] if parent != target]:
            gains[child, required] = 0
            continue
        if child != target and len(base) < limits.most_parents:
            gains[child, :count] = scorer.gains(child, base, wanted)[1]
        gains[child, count] = 0
    if spans:
        gains[:, count] -= 1 + 2 * np.abs(gains[np.isfinite(gains)]).max()
    gains[:, count] -= TIE * np.arange(count)
    gains[root, count] += TIE * (count + 1)
    return [base + [parent] * (parent < count) for base, parent in zip(bases, _arborescence(gains))]


def _arborescence(gains: Numbers) -> list[int]:
    """Chu, Liu and Edmonds: each node takes its best parent, and a cycle of them is merged to choose as one.

    gains: (n, n + 1), by child and parent, where the last is the root. It is overwritten.
    """
    count = len(gains)
    # A merged group takes the row of one member. For each parent, `entries` has the member that it would lead to.
    group, entries = np.arange(count + 1), np.arange(count).repeat(count + 1).reshape(gains.shape)
    choices: dict[int, tuple[int, int]] = {}
    merges, is_rooted = [], group == count
    for start in range(count):
        path = [int(group[start])]
        while not is_rooted[row := path[-1]]:
            gains[row, group == row] = -np.inf
            gains[row] -= gains[row].max()
            parent = int((gains[row] > -TIE / 2).argmax())
            choices[row] = int(entries[row, parent]), parent
            if (above := int(group[parent])) not in path:
                path.append(above)
                continue
            cycle = path[path.index(above) :]
            merges.append((above, group.copy(), {member: choices[member] for member in cycle}))
            best, everyone = np.array(cycle)[gains[cycle].argmax(axis=0)], np.arange(count + 1)
            gains[above], entries[above] = gains[best, everyone], entries[best, everyone]
            group[np.isin(group, cycle)] = above
            del path[path.index(above) + 1 :]
        is_rooted[path] = True
    for merged, before, inner in reversed(merges):
        edge = choices[merged]
        choices |= inner | {int(before[edge[0]]): edge}
    return [choices[node][1] for node in range(count)]


def is_narrow(graph: Parents, width: int) -> bool:
    """Whether eliminating the nodes with fewest neighbours first proves that the treewidth is at most `width`."""
    neighbours = [set[int]() for _ in graph]
    for child, parents in enumerate(graph):
        for member in (child, *parents):
            neighbours[member].update(parents, (child,))
    waiting, left = sorted((len(others), node) for node, others in enumerate(neighbours)), set(range(len(graph)))
    while len(left) > width + 1:
        size, node = heapq.heappop(waiting)
        if node in left and size == len(neighbours[node]):
            if size > width + 1:
                return False
            left.remove(node)
            for other in neighbours[node] - {node}:
                neighbours[other] = (neighbours[other] | neighbours[node]) - {node}
                heapq.heappush(waiting, (len(neighbours[other]), other))
    return True


def narrowed(scorer: Scorer, limits: Limits, wide: Parents, width: int) -> Parents:
    """The better of two climbs within `width`: from the best forest, and from the strongest edges of `wide`."""
    fits = partial(is_narrow, width=width)
    if fits(wide):
        return wide
    losses = [scorer.gains(child, parents, limits.allowed[child])[1] for child, parents in enumerate(wide)]
    edges = [(child, parent) for child, parents in enumerate(wide) for parent in parents]
    strongest = [list(parents) for parents in limits.required]
    for child, parent in sorted(edges, key=lambda edge: round(losses[edge[0]][edge[1]] / TIE)):
        if parent not in strongest[child]:
            strongest[child].append(parent)
            if not fits(strongest):
                strongest[child].pop()
    starts = [strongest] if any(limits.required) else [strongest, best_tree(scorer, limits, spans=False)]
    return max((climb(scorer, limits, start, fits=fits) for start in starts), key=scorer.total)
