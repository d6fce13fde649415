"""What a learned graph must and must not have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.arguments import listed
from ppl.errors import Intractable, ModelError, counted, did_you_mean, listing
from ppl.ir.operations import Numbers
from ppl.ir.order import find_cycle
from ppl.learning.structure.kernels.layout import MOST_CANDIDATES
from ppl.learning.structure.sample import Parents
from ppl.learning.structure.scoring import MOST_CELLS


@dataclass(frozen=True)
class Limits:
    """`allowed[child, parent]` is what a search may use. `possible` is what the user has not ruled out, which may be
    more: no table can have a continuous parent, but that says nothing of the world.
    """

    required: Parents
    allowed: Numbers
    possible: Numbers
    most_parents: int

    def is_known(self, parent: int, child: int) -> bool:
        """Whether an edge between them can only run this way."""
        return parent in self.required[child] or not self.possible[parent, child]

    def loosened(self) -> Limits:
        """With no edge required."""
        return replace(self, required=[[] for _ in self.required])


class Names:
    """Finds the variables that options name. `left_out` says why other columns are not variables."""

    def __init__(self, names: Sequence[str], left_out: dict[str, str]) -> None:
        self.names, self._left_out = names, left_out
        self._numbers = {name: at for at, name in enumerate(names)}

    def one(self, name: Any, option: str) -> int:
        name = str(name).strip()
        if name in self._left_out:
            raise ModelError(f"`{option}` names `{name}`, which is no node: {self._left_out[name]}")
        if name not in self._numbers:
            cure = did_you_mean(name, self.names, f"the table has {listing(self.names)}")
            raise ModelError(f"`{option}` names `{name}`, which is not a column", help=cure)
        return self._numbers[name]

    def several(self, names: Any, option: str) -> list[int]:
        """Those that were left out are passed over."""
        return [self.one(name, option) for name in listed(names) if str(name).strip() not in self._left_out]


def _pairs(edges: Any, option: str) -> list[list[Any]]:
    pairs = [listed(edge) for edge in listed(edges)]
    if any(len(pair) != 2 for pair in pairs):
        raise ModelError(f"`{option}` must be a list of (parent, child) pairs", help='such as [("smoker", "cancer")]')
    return pairs


def limits_of(names: Names, sizes: list[int], required: Any, forbidden: Any, tiers: Any, most: int | None) -> Limits:
    count, name = len(sizes), names.names
    possible, tier = ~np.eye(count, dtype=bool), np.full(count, np.nan)
    for parent, child in _pairs(forbidden, "forbidden"):
        possible[np.ix_(names.several(child, "forbidden"), names.several(parent, "forbidden"))] = False
    for depth, members in enumerate(listed(tiers)):
        for member in names.several(members, "tiers"):
            if tier[member] < depth:
                raise ModelError(f"`{name[member]}` is in two tiers")
            tier[member] = depth
    possible &= ~(tier[:, None] < tier)
    is_discrete = np.array(sizes) > 0
    allowed = possible & (is_discrete | ~is_discrete[:, None])
    parents: Parents = [[] for _ in sizes]
    for parent, child in sorted(
        {(names.one(a, "required"), names.one(b, "required")) for a, b in _pairs(required, "required")}
    ):
        edge = f"the edge {name[parent]} -> {name[child]} is required"
        if parent != child and not possible[child, parent]:
            raise ModelError(
                f"{edge}, but " + ("it runs against the tiers" if tier[child] < tier[parent] else "also forbidden")
            )
        if parent != child and not allowed[child, parent]:
            cure = f"cut `{name[parent]}` into bands, or name it in `discrete`"
            raise ModelError(f"{edge}, but a discrete node cannot have a continuous parent", help=cure)
        parents[child].append(parent)
        if most is not None and len(parents[child]) > most:
            raise ModelError(
                f"`{name[child]}` has {counted(len(parents[child]), 'required parent')}, but may have only {most}"
            )
        if (
            math.prod(max(1, sizes[member]) for member in (child, *parents[child])) > MOST_CELLS
            or len(parents[child]) > MOST_CANDIDATES
        ):
            raise Intractable(
                f"`{name[child]}` has too many required parents",
                help=f"the limits are {MOST_CANDIDATES} parents, and {MOST_CELLS:,} cells in a table",
            )
    if cycle := find_cycle(range(count), parents.__getitem__):
        raise ModelError("the required edges form a cycle: " + " -> ".join(name[at] for at in reversed(cycle)))
    return Limits(parents, allowed, possible, count if most is None else min(most, count))
