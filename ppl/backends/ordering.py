"""An order of elimination that keeps the factor of a sparse matrix sparse and its tree shallow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.errors import Intractable
from ppl.ir.evaluate import ranges, ranks_within
from ppl.ir.operations import Numbers
from ppl.networks.structure import starts_of

_MOST_CELLS, _MOST_OPERATIONS = 1 << 27, 1e11
_FEW_VARIABLES = 12


class Fronts(NamedTuple):
    """Variables are renumbered by `ranks`. A front eliminates a run of them, from its place in `pivots`.

    `starts` and `others` list each variable and the later ones that it is then tied to.
    """

    ranks: Numbers
    pivots: Numbers
    starts: Numbers
    others: Numbers
    operations: float


def fronts_of(rows: Numbers, variables: Numbers, count: int, most_operations: float = _MOST_OPERATIONS) -> Fronts:
    """Each round eliminates at once all groups of variables that have fewer ties than any of their neighbours.

    Ties are kept as cliques, sorted lists of (clique, variable): at first the `rows`, then what elimination joins.
    """
    cliques = np.append(rows, rows.max(initial=0) + 1 + np.arange(count))
    members, rng = np.append(variables, np.arange(count)), np.random.default_rng(0)
    if count <= _FEW_VARIABLES:
        cliques, members = np.zeros(count, dtype=np.int64), np.arange(count)
    left, ranks, done = np.arange(count), np.zeros(count, dtype=np.int64), 0
    owns, sizes, listed, cells, operations = [], [], [], 0.0, 0.0
    while left.size:
        cliques, members = _without_subsets(cliques, members, left.size)
        groups = _chosen(cliques, members, left.size, rng)
        is_chosen, fronts = groups >= 0, np.full(cliques[-1] + 1, -1)
        np.maximum.at(fronts, cliques, groups[members])
        is_joined = fronts[cliques] >= 0
        keys = np.sort(fronts[cliques[is_joined]] * left.size + members[is_joined])
        joined, within = np.divmod(keys[np.diff(keys, prepend=-1) > 0], left.size)
        own, size, pivots = np.bincount(groups[is_chosen]), np.bincount(joined), within[is_chosen[within]]
        ranks[left[pivots]] = done + np.arange(pivots.size)
        done, rest = done + pivots.size, size - own + 0.0
        cells += float(own @ (rest + (own + 1) / 2))
        operations += float(((size + 0.0) ** 3 - rest**3).sum() / 3)
        if cells > _MOST_CELLS or operations > most_operations:
            raise Intractable(f"its {count:,} unknowns are too densely tied, {size.max():,} of them all together")
        owns.append(own)
        sizes.append(size)
        listed.append(left[within])
        stays = ~is_chosen[within]
        cliques = np.append(cliques[~is_joined], fronts.size + joined[stays])
        members = ((~is_chosen).cumsum() - 1)[np.append(members[~is_joined], within[stays])]
        left = left[~is_chosen]
    own, size = np.concatenate(owns), np.concatenate(sizes)
    lists = np.sort(np.arange(size.size).repeat(size) * count + ranks[np.concatenate(listed)]) % count
    lengths = size.repeat(own) - ranks_within(own)
    others = lists[ranges(size.cumsum().repeat(own) - lengths, lengths)]
    return Fronts(ranks, starts_of(own), starts_of(lengths), others, operations)


def _without_subsets(cliques: Numbers, members: Numbers, count: int) -> tuple[Numbers, Numbers]:
    """Drops a clique whose members all have the same larger one as their largest, and renumbers the rest."""
    firsts = np.flatnonzero(np.diff(cliques, prepend=-1))
    sizes = np.diff(firsts, append=cliques.size)
    keys, largest = sizes * sizes.size + np.arange(sizes.size), np.zeros(count, dtype=np.int64)
    np.maximum.at(largest, members, keys.repeat(sizes))
    low, high = (extreme.reduceat(largest[members], firsts) for extreme in (np.minimum, np.maximum))
    stays = (low < high) | (low == keys)
    return np.arange(np.count_nonzero(stays)).repeat(sizes[stays]), members[stays.repeat(sizes)]


def _chosen(cliques: Numbers, members: Numbers, count: int, rng: np.random.Generator) -> Numbers:
    """Each variable's group, or -1. A group's variables are in the same cliques, and no other group is in those."""
    sizes = np.bincount(cliques)
    ties, signs = np.bincount(members, sizes[cliques] - 1, count), np.zeros(count, dtype=np.int64)
    np.add.at(signs, members, rng.integers(1 << 62, size=sizes.size)[cliques])
    _, firsts, groups, alike = np.unique(signs, return_index=True, return_inverse=True, return_counts=True)
    outside = ties[firsts] - (alike - 1) * np.bincount(members)[firsts]
    # Sorted by their random signs already, so equals come in no order that a chain could follow.
    priorities = (outside.astype(np.int64) * alike.size + np.arange(alike.size))[groups]
    least = np.minimum.reduceat(priorities[members], starts_of(sizes)[:-1])
    is_chosen = outside <= max(2 * outside.min() + 2, float(np.median(outside)))
    is_chosen[groups[members[priorities[members] > least[cliques]]]] = False
    return np.where(is_chosen, is_chosen.cumsum() - 1, -1)[groups]
