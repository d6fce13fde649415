"""PageRank by Gauss-Seidel sweeps over each page's incoming links."""

from __future__ import annotations

from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Int32s, Ints


@Kernel
def group(
    count: int,
    is_weighted: int,
    sources: Ints,
    targets: Ints,
    given: Doubles,
    out: Doubles,
    ends: Ints,
    others: Int32s,
    weights: Doubles,
    kept: Doubles,
) -> float:
    """Sorts the links by target. `ends` comes as where each page's are to start.

    `kept` gains the weight of a page's links to pages that have some `out`.
    """
    for link in range(count):
        at = ends[targets[link]]
        others[at], ends[targets[link]] = sources[link], at + 1
        kept[sources[link]] += (given[link] if is_weighted else 1.0) * (out[targets[link]] > 0)
        if is_weighted:
            weights[at] = given[link]
    return 0.0


def _rank(
    pages: int,
    is_weighted: int,
    order: Ints,
    starts: Ints,
    others: Int32s,
    weights: Doubles,
    shares: Doubles,
    jumps: Doubles,
    leaks: Doubles,
    ranks: Doubles,
    flows: Doubles,
    totals: Doubles,
) -> float:
    """Gives the sum of the changes. The ranks keep whatever scale they drift to.

    A page sends `shares` of its rank down each unit of link, which makes its `flows`, and `leaks` times it
    to the pages by their `jumps`. `totals` has all that leaks, and then the sum of the ranks.
    """
    jumping, change, leaked, total = totals[0], 0.0, 0.0, 0.0
    for turn in range(pages):
        page = order[turn]
        rank = jumping * jumps[page]
        if is_weighted:
            for at in range(starts[turn], starts[turn + 1]):
                rank += flows[others[at]] * weights[at]
        else:
            for at in range(starts[turn], starts[turn + 1]):
                rank += flows[others[at]]
        change, leaked, total = change + abs(rank - ranks[page]), leaked + rank * leaks[page], total + rank
        ranks[page], flows[page] = rank, rank * shares[page]
    totals[0], totals[1] = leaked, total
    return change


# In order, since a vector gather is slower than the few links of most pages.
sweep = Kernel(_rank, keeps_order=True)
