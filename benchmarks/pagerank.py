"""PageRank beside NetworkX and a power iteration on SciPy's sparse matrices, all to errors that sum to 1e-10.

Ours and SciPy's start from the edge list. NetworkX is given its graph ready made.
"""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import networkx as nx
import numpy as np
from scipy import sparse

import ppl.markov

DAMPING, ERROR, MOST_FOR_NETWORKX = 0.85, 1e-10, 1_000_000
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


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.5 and len(times) < 50):
        start, found = time.process_time(), run()
        times.append(time.process_time() - start)
    return min(times), found


def compare(name: str, links: Any) -> None:
    (own, ranks), (peer, expected) = timed(lambda: ppl.markov.pagerank(links)), timed(lambda: by_scipy(links))
    assert np.abs(ranks.probs - expected).sum() < 2 * ERROR
    other = np.nan
    if len(links) <= MOST_FOR_NETWORKX:
        graph = nx.DiGraph(links.tolist())
        other = timed(lambda: nx.pagerank(graph, DAMPING, max_iter=1000, tol=CHANGE / len(graph)))[0]
    cells = (f"{seconds * 1e3:10.2f}" for seconds in (own, peer, other))
    print(f"{name:8}{len(ranks):10,}{len(links):11,}", *cells, f"{peer / own:6.1f}{other / own:7.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="more edge lists: CSV with a header, and pages numbered from 0")
    print(f"{'ms':8}{'pages':>10}{'links':>11}", *(f"{name:>10}" for name in ("ours", "scipy", "networkx")), " ratios")
    for path in parser.parse_args().files:
        compare(os.path.basename(path)[:7], np.loadtxt(path, np.int64, delimiter=",", skiprows=1))
    for pages in (1000, 30_000, 500_000):
        for has_sites in (True, False):
            compare("sites" if has_sites else "random", made_up(pages, has_sites))


if __name__ == "__main__":
    main()
