"""A table's columns as the searches see them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl.ir.operations import Numbers
from ppl.ir.order import components

MOST_STATES = 255
# Each variable's parents.
Parents = list[list[int]]


@dataclass(frozen=True)
class Sample:
    """A discrete variable's column is codes below its size, which itself marks a gap.

    A continuous one has size 0, and its column is standardised, with NaN for a gap.
    """

    sizes: list[int]
    columns: list[Numbers]
    weights: Numbers | None = None

    @property
    def rows(self) -> int:
        return len(self.columns[0])

    @cached_property
    def total(self) -> float:
        return float(self.rows if self.weights is None else self.weights.sum())

    def is_gap(self, variable: int) -> Numbers:
        column, size = self.columns[variable], self.sizes[variable]
        return np.asarray(column == size if size else np.isnan(column))

    @cached_property
    def with_gaps(self) -> list[int]:
        return [variable for variable in range(len(self.sizes)) if self.is_gap(variable).any()]

    def take(self, rows: Numbers) -> Sample:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, columns=[column[rows] for column in self.columns], weights=weights)

    def cases(self, variables: list[int], rows: Numbers | slice = slice(None)) -> Numbers:
        """Each row's combination of the discrete ones among `variables`, the last varying fastest."""
        found = np.zeros(len(self.columns[0][rows]), dtype=np.intp)
        for variable in variables:
            if size := self.sizes[variable]:
                found *= size
                found += self.columns[variable][rows]
        return found


def sorted_nodes(graph: Parents) -> list[int]:
    """Parents before their children."""
    return [node for (node,) in components(range(len(graph)), graph.__getitem__)]


def ancestry(graph: Parents) -> Numbers:
    """Whether [node, other] has `other` above it, or is it."""
    masks = [1 << node for node in range(len(graph))]
    for node in sorted_nodes(graph):
        for parent in graph[node]:
            masks[node] |= masks[parent]
    packed = np.frombuffer(b"".join(mask.to_bytes(-(-len(graph) // 8), "little") for mask in masks), np.uint8)
    return np.unpackbits(packed.reshape(len(graph), -1), axis=1, count=len(graph), bitorder="little").view(bool)
