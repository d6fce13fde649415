"""Collapsed Gibbs sampling of topic models through `infer`, beside tomotopy: the time to reach one log joint.

tomotopy runs so many sweeps with fixed priors. Ours is timed for the fewest sweeps, in tens, that reach its log joint,
from the lists of words to the result; tomotopy's time leaves out adding the documents. Its log joint is worked out
here, from the topics of the tokens.
"""

import gzip
from functools import partial

import numpy as np
from racing import Race, timed, typical
from scipy.special import gammaln

import ppl

ALPHA, ETA = 0.1, 0.01
SWEEPS = {20: 100, 100: 100, 500: 50}


def read(path):
    with gzip.open(path, "rt") as lines:
        return [np.repeat(*np.array([pair.split(":") for pair in line.split()[1:]], dtype=int).T) for line in lines]


def log_joint(texts, topics, size):
    """For each token."""
    words, z = np.unique(np.concatenate(texts), return_inverse=True)[1], np.concatenate(topics).astype(int)
    documents, total = np.arange(len(texts)).repeat([len(text) for text in texts]), 0
    for rows, columns, prior in ((documents, z, ALPHA), (z, words, ETA)):
        width = size if prior == ALPHA else words.max() + 1
        counts, totals = np.unique(rows * width + columns, return_counts=True)[1], np.bincount(rows)
        total += (gammaln(counts + prior) - gammaln(prior)).sum()
        total -= (gammaln(totals + width * prior) - gammaln(width * prior)).sum()
    return total / z.size


def peer(texts, size, sweeps):
    import tomotopy

    model = tomotopy.LDAModel(k=size, alpha=ALPHA, eta=ETA, seed=0)
    model.optim_interval = 0
    for text in texts:
        model.add_doc(list(map(str, text)))
    seconds, _ = timed(lambda: model.train(sweeps, workers=1))
    return seconds, log_joint([np.array(doc.words) for doc in model.docs], [doc.topics for doc in model.docs], size)


def ours(name, data, sweeps):
    return ppl.load(name).infer(data, ["z"], chains=1, warmup=sweeps - 1, draws=1, seed=0, threads=1)


def to_one_log_joint(texts, size, sweeps):
    data = {"w": texts, "K": size, "alpha": ALPHA, "eta": ETA}
    theirs, goal = peer(texts, size, sweeps)
    modes = ours("lda", data, 2 * sweeps).modes
    needed = int(modes.sweeps[np.flatnonzero(modes.log_joint[0] >= goal * sum(map(len, texts)))[0]])
    seconds, topics = timed(lambda: [draws[0, -1] for draws in ours("lda", data, needed)["z"].draws])
    assert log_joint(texts, topics, size) > goal - 0.01
    return Race("LDA to tomotopy's log joint", f"AP, {size} topics", f"{needed} sweeps", seconds, "tomotopy", theirs)


def variants(texts, sweeps=50):
    """A document has 1 to 4 authors."""
    rng = np.random.default_rng(0)
    authors = [rng.choice(len(texts) // 4, rng.integers(1, 5), replace=False) for _ in texts]
    extras = {"author_topic": {"author": authors}, "supervised_topics": {"y": rng.normal(size=len(texts))}}
    for size in (20, 100):
        plain, _ = typical(partial(ours, "lda", {"w": texts, "K": size}, sweeps))
        for name, extra in extras.items():
            seconds, _ = typical(partial(ours, name, {"w": texts, "K": size, **extra}, sweeps))
            yield Race(f"`{name}`", "AP, 20 and 100 topics", f"{size} topics", seconds, "our own LDA", plain)


def counting_words(path):
    from sklearn.feature_extraction.text import CountVectorizer

    texts = [line.split("\t")[-1] for line in gzip.decompress(path.read_bytes()).decode().split("\n")[1:-1]]
    stop_words = [word for word in ppl.topics.ENGLISH if word.isalpha()]
    theirs, _ = typical(lambda: CountVectorizer(stop_words=stop_words).fit_transform(texts))
    seconds, _ = typical(lambda: ppl.topics.read(texts))
    return Race("raw text to numbered words", "State of the Union", "", seconds, "scikit-learn", theirs)


def races(folder):
    texts = read(folder / "corpora/ap.ldac.gz")
    yield from (to_one_log_joint(texts, size, sweeps) for size, sweeps in SWEEPS.items())
    yield from variants(texts)
    yield counting_words(folder / "corpora/sotu.tsv.gz")
