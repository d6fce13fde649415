"""PageRank beside a power iteration on SciPy's sparse matrices, from the edge list to errors that sum to 1e-10."""

from typing import Any

import numpy as np
from racing import Race, typical
from scipy import sparse

DAMPING, ERROR = 0.85, 1e-10
# A step that changes the ranks by this much in all leaves at most that error.
CHANGE = ERROR * (1 - DAMPING) / DAMPING


def made_up(pages: int, has_sites: bool) -> Any:
    """A third of the pages of a site have no links, and most links stay within it. Without sites, they go anywhere."""
    rng = np.random.default_rng(0)
    sources = rng.integers(pages, size=10 * pages)
    targets = (pages * rng.random(sources.size) ** 3).astype(np.int64)
    if has_sites:
        sources -= sources % 3 == 1
        leaves = (rng.random(sources.size) < 0.1) & (sources // 100 % 5 > 0)
        targets = np.where(leaves, targets, sources // 100 * 100 + 3 * (targets % 33) + (sources // 100 % 2))
    keys = np.unique(sources * pages + targets)
    return np.unique(np.divmod(keys, pages), return_inverse=True)[1].reshape(2, -1).T.copy()


def by_scipy(links: Any) -> Any:
    (sources, targets), pages = links.T, links.max() + 1
    out = np.bincount(sources, minlength=pages)
    matrix = sparse.csr_array((DAMPING / out[sources], (targets, sources)), shape=(pages, pages))
    ranks, change = np.full(pages, 1 / pages), 1.0
    while change > CHANGE:
        following = matrix @ ranks
        following += (1 - following.sum()) / pages
        ranks, change = following, np.abs(following - ranks).sum()
    return ranks


def compare(name: str, links: Any) -> Race:
    import ppl.markov

    (ours, ranks), (theirs, expected) = typical(lambda: ppl.markov.pagerank(links)), typical(lambda: by_scipy(links))
    assert np.abs(ranks.probs - expected).sum() < 2 * ERROR
    return Race("PageRank", "a real site, and 6 random webs", name, ours, "SciPy", theirs)


def races(folder):
    yield compare("Hollins", np.loadtxt(folder / "graphs/hollins_links.csv", np.int64, delimiter=",", skiprows=1))
    for pages in (1000, 30_000, 500_000):
        for has_sites in (True, False):
            yield compare(f"{pages:,} pages{' in sites' * has_sites}", made_up(pages, has_sites))
