"""Held-out perplexity of variational LDA, and the CPU time to reach it, beside scikit-learn's.

`python benchmarks/variational.py DATA_FOLDER [--slow]`. A tenth of the documents are held out. Every set of topics is
scored by the same code: half of a document's tokens give its shares, which then predict the other half.
"""

import argparse
import gzip
import os
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from scipy.sparse import csr_array

import ppl

ALPHA, ETA = 0.1, 0.01
# Ever more work, until the peer's perplexity is reached.
EFFORTS = [{"warmup": sweeps, "max_iter": 3} for sweeps in (15, 30, 45, 60, 90, 150, 300)]


def corpus(folder, name):
    with gzip.open(folder / "corpora" / f"{name}.ldac.gz", "rt") as lines:
        pairs = [np.array([pair.split(":") for pair in line.split()[1:]], dtype=int) for line in lines]
    documents = [each[:, 0].repeat(each[:, 1]) for each in pairs]
    held_out = documents[::10]
    del documents[::10]
    return documents, held_out, max(each[:, 0].max() for each in pairs) + 1


def perplexity(topics, held_out):
    topics, rng, total, count = topics / topics.sum(axis=1, keepdims=True), np.random.default_rng(0), 0.0, 0
    for words in map(rng.permutation, held_out):
        seen, shares = topics[:, words[::2]], np.ones(len(topics))
        for _ in range(100):
            shares = ALPHA + shares * (seen @ (1 / (shares @ seen)))
        total += np.log(shares / shares.sum() @ topics[:, words[1::2]]).sum()
        count += words.size // 2
    return np.exp(-total / count)


def theirs(documents, words, topics, method):
    from sklearn.decomposition import LatentDirichletAllocation

    owners = np.arange(len(documents)).repeat([each.size for each in documents])
    counts = csr_array((np.ones(owners.size), (owners, np.concatenate(documents))), (len(documents), words))
    peer = LatentDirichletAllocation(
        topics, doc_topic_prior=ALPHA, topic_word_prior=ETA, learning_method=method, random_state=0
    )
    began = time.process_time()
    return peer.fit(counts).components_, time.process_time() - began


def ours(documents, words, topics, **options):
    began = time.process_time()
    data = {"w": documents, "vocab": int(words), "K": topics, "alpha": ALPHA, "eta": ETA}
    posterior = ppl.load("lda").infer(data, method="variational", seed=0, threads=1, restarts=1, **options)
    return posterior["phi"].mean, time.process_time() - began


def rows(folder, is_slow=False):
    ours([np.arange(3)], 3, 2)
    yield "corpus", "topics", "scikit-learn", "its perplexity", "its time", "our perplexity", "our time", "ratio"
    cases = [("reuters", 20), ("ap", 20), *([("reuters", 100), ("ap", 100)] * is_slow)]
    for name, topics in cases:
        documents, held_out, words = corpus(folder, name)
        for method in ("batch", "online"):
            found, seconds = theirs(documents, words, topics, method)
            target = perplexity(found, held_out)
            for effort in EFFORTS:
                found, own_seconds = ours(documents, words, topics, **effort)
                if (reached := perplexity(found, held_out)) <= target:
                    break
            ratio = f"{seconds / own_seconds:.1f}" if reached <= target else "not reached"
            yield (
                name,
                str(topics),
                method,
                f"{target:.0f}",
                f"{seconds:.1f} s",
                f"{reached:.0f}",
                f"{own_seconds:.2f} s",
                ratio,
            )
        found, seconds = ours(documents, words, topics)
        yield (
            name,
            str(topics),
            "(ours to convergence)",
            "",
            "",
            f"{perplexity(found, held_out):.0f}",
            f"{seconds:.2f} s",
            "",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--slow", action="store_true", help="also at 100 topics")
    options = parser.parse_args()
    for row in rows(options.data, options.slow):
        print("| " + " | ".join(row) + " |", flush=True)
