"""The time for variational LDA to reach scikit-learn's held-out perplexity, at 20 topics.

A tenth of the documents are held out. Every set of topics is scored by the same code: half of a document's tokens give
its shares, which then predict the other half.
"""

import numpy as np
from racing import Race, timed
from scipy.sparse import csr_array
from topics import ALPHA, ETA, read

import ppl

TOPICS = 20
# Ever more work, until the peer's perplexity is reached.
EFFORTS = [{"warmup": sweeps, "max_iter": 3} for sweeps in (15, 30, 45, 60, 90, 150, 300)]


def perplexity(topics, held_out):
    topics, rng, total, count = topics / topics.sum(axis=1, keepdims=True), np.random.default_rng(0), 0.0, 0
    for words in map(rng.permutation, held_out):
        seen, shares = topics[:, words[::2]], np.ones(len(topics))
        for _ in range(100):
            shares = ALPHA + shares * (seen @ (1 / (shares @ seen)))
        total += np.log(shares / shares.sum() @ topics[:, words[1::2]]).sum()
        count += words.size // 2
    return np.exp(-total / count)


def theirs(documents, words, method):
    from sklearn.decomposition import LatentDirichletAllocation

    owners = np.arange(len(documents)).repeat([each.size for each in documents])
    counts = csr_array((np.ones(owners.size), (owners, np.concatenate(documents))), (len(documents), words))
    peer = LatentDirichletAllocation(
        TOPICS, doc_topic_prior=ALPHA, topic_word_prior=ETA, learning_method=method, random_state=0
    )
    return timed(lambda: peer.fit(counts).components_)


def ours(documents, words, **options):
    data = {"w": documents, "vocab": words, "K": TOPICS, "alpha": ALPHA, "eta": ETA}
    options |= {"method": "variational", "seed": 0, "threads": 1, "restarts": 1}
    return timed(lambda: ppl.load("lda").infer(data, **options)["phi"].mean)


def races(folder):
    ours([np.arange(3)], 3)
    for name in ("reuters", "ap"):
        documents = read(folder / "corpora" / f"{name}.ldac.gz")
        held_out, words = documents[::10], int(max(map(max, documents))) + 1
        del documents[::10]
        by_default = ours(documents, words)
        for method in ("batch", "online"):
            peer_seconds, found = theirs(documents, words, method)
            goal, cut_short = perplexity(found, held_out), (ours(documents, words, **effort) for effort in EFFORTS)
            for inputs, runs in (("cut short", cut_short), ("by default", [by_default])):
                scored = ((seconds, perplexity(topics, held_out)) for seconds, topics in runs)
                seconds, reached = next(run for run in scored if run[1] <= goal)
                case = f"{name}, {method}, perplexity {reached:.0f} against {goal:.0f}"
                yield Race("variational LDA", f"2 corpora, {inputs}", case, seconds, "scikit-learn", peer_seconds)
