"""Finding that the unknowns form chains: no factor ties more than two, and the ties make no loop."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.backends.protocol import Refusal
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import factor_layouts
from ppl.ir.operations import Numbers


class Seat(NamedTuple):
    """Where a layout's instances act: at `nodes`; or for a pair, on the tie from each of `nodes` to its parent."""

    nodes: Numbers
    # Where the first of the pair is the child, so that its table must be transposed.
    is_turned: Numbers
    # Whether `nodes` is every node, in order.
    is_whole: bool


class Forest(NamedTuple):
    """Node `i` is the unknown `elements[i]`. `seats` follow the factors' layouts in order."""

    elements: Numbers
    # The most values that a node has; the others are padded with impossible ones.
    width: int
    sizes: Numbers
    order: Numbers
    parent: Numbers
    seats: list[Seat]
    # The most tables that meet at a node, and on a tie; and the most children of a node.
    most_unary: int
    most_pairs: int
    most_children: int
    fewest_values: int
    # Whether every node with a parent has the next node for it.
    is_plain: bool


def find_forest(graph: FactorGraph) -> Forest | Refusal:
    return graph.remember("forest", lambda: _find_forest(graph))


def _find_forest(graph: FactorGraph) -> Forest | Refusal:
    elements = graph.unknown_elements()
    count, scopes = elements.size, []
    for factor in graph.factors:
        for layout in factor_layouts(graph, factor):
            if len(layout.shape) > 2:
                return Refusal(
                    f"{graph.describe(factor, layout.places[0])} ties {len(layout.shape)} unknowns together",
                    factor.span,
                )
            scopes.append(elements.searchsorted(layout.scope))
    pairs = np.concatenate([np.zeros((0, 2), dtype=np.int64), *(scope for scope in scopes if scope.shape[1] == 2)])
    order, parent = np.arange(count), np.full(count, -1)
    parent[pairs[:, 0]] = pairs[:, 1]
    if np.any(parent[pairs[:, 0]] != pairs[:, 1]):
        order, parent = _peel(count, np.unique(pairs, axis=0))
    if order.size < count:
        name = graph.element_name(elements[np.setdiff1d(np.arange(count), order)[0]])
        return Refusal(f"the ties between unknowns make a loop at `{name}`")
    seats = []
    for scope in scopes:
        is_turned = parent[scope[:, 0]] == scope[:, -1] if scope.shape[1] else np.zeros(0, dtype=bool)
        nodes = np.where(is_turned, scope[:, 0], scope[:, -1]) if scope.shape[1] else scope.ravel()
        seats.append(Seat(nodes, is_turned, np.array_equal(nodes, np.arange(count))))

    def most(width: int) -> int:
        nodes = [seat.nodes for seat, scope in zip(seats, scopes) if scope.shape[1] == width]
        return int(np.bincount(np.concatenate([np.zeros(0, dtype=np.int64), *nodes])).max(initial=0))

    sizes = graph.value_ranges(elements)[1].astype(np.int64)
    children = int(np.bincount(parent[parent >= 0]).max(initial=0))
    fewest = int(sizes.min()) if count else 1
    is_plain = np.array_equal(order, np.arange(count)) and bool(np.all((parent < 0) | (parent == order + 1)))
    return Forest(
        elements, int(sizes.max(initial=1)), sizes, order, parent, seats, most(1), most(2), children, fewest, is_plain
    )


def _peel(count: int, edges: Numbers) -> tuple[Numbers, Numbers]:
    """Remove leaves in turn. With one neighbour left, the sum of a node's neighbours is that neighbour."""
    degree = np.bincount(edges.ravel(), minlength=count).tolist()
    neighbours = np.bincount(edges.ravel(), edges[:, ::-1].ravel(), count).astype(np.int64).tolist()
    order, parent = [], [-1] * count
    for start in range(count):
        node = start
        while 0 <= degree[node] <= 1 and node <= start:
            order.append(node)
            has_parent, degree[node] = degree[node], -1
            if has_parent:
                above = parent[node] = neighbours[node]
                degree[above] -= 1
                neighbours[above] -= node
                node = above
    return np.array(order, dtype=np.int64), np.array(parent)
