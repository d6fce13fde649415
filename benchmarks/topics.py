"""Collapsed Gibbs sampling of topic models through `infer`, beside tomotopy: the time to reach one log joint.

tomotopy runs so many sweeps with fixed priors. Ours is timed for the fewest sweeps, in tens, that reach its log joint,
from the lists of words to the result; tomotopy's time leaves out adding the documents. Both log joints are worked out
here, from the topics of the tokens. `--long` runs four times as many sweeps, and adds the default run.

    python benchmarks/topics.py CORPUS.ldac.gz
"""

import argparse
import gzip
import resource
import time

import numpy as np
from scipy.special import gammaln

import ppl

ALPHA, ETA = 0.1, 0.01
SWEEPS = {20: 100, 100: 100, 500: 50}
TOKENS, LENGTH, WORDS = 10_000_000, 200, 20_000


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


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def peer(texts, size, sweeps, threads):
    import tomotopy

    model = tomotopy.LDAModel(k=size, alpha=ALPHA, eta=ETA, seed=0)
    model.optim_interval = 0
    for text in texts:
        model.add_doc(list(map(str, text)))
    seconds, _ = timed(lambda: model.train(sweeps, workers=threads))
    return seconds, log_joint([np.array(doc.words) for doc in model.docs], [doc.topics for doc in model.docs], size)


def ours(name, data, sweeps, threads=1):
    return ppl.load(name).infer(data, ["z"], chains=1, warmup=sweeps - 1, draws=1, seed=0, threads=threads)


def race(texts, size, sweeps, threads):
    data = {"w": texts, "K": size, "alpha": ALPHA, "eta": ETA}
    theirs, goal = peer(texts, size, sweeps, threads)
    modes = ours("lda", data, 2 * sweeps).modes
    needed = int(modes.sweeps[np.flatnonzero(modes.log_joint[0] >= goal * sum(map(len, texts)))[0]])
    seconds, topics = timed(lambda: [draws[0, -1] for draws in ours("lda", data, needed, threads)["z"].draws])
    print(
        f"{size:6} {threads:7}   {theirs:6.2f} s {sweeps:4} {goal:7.3f}   {seconds:6.2f} s {needed:4}"
        f" {log_joint(texts, topics, size):7.3f}   {theirs / seconds:5.1f}",
        flush=True,
    )


def variants(texts, sweeps):
    rng, tokens = np.random.default_rng(0), sum(map(len, texts))
    authors = [rng.choice(len(texts) // 4, rng.integers(1, 5), replace=False) for _ in texts]
    extras = {"lda": {}, "author_topic": {"author": authors}, "supervised_topics": {"y": rng.normal(size=len(texts))}}
    print("\nnanoseconds a token and sweep; a document has 1 to 4 authors")
    for size in (20, 100):
        for name, extra in extras.items():
            data = {"w": texts, "K": size, **extra}
            ours(name, data, 1)
            seconds, _ = timed(lambda name=name, data=data: ours(name, data, sweeps))
            print(f"{size:6} {name:18} {1e9 * seconds / tokens / sweeps:6.1f}", flush=True)


def large():
    """It runs first, so that the peak memory is its own."""
    model, rng = ppl.load("lda"), np.random.default_rng(0)
    texts = list(rng.integers(WORDS, size=(TOKENS // LENGTH, LENGTH)))
    model.infer({"w": texts[:10]}, chains=1, warmup=0, draws=1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds, _ = timed(lambda: model.infer({"w": texts}, chains=1, warmup=0, draws=1))
    grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    print(f"{TOKENS:,} tokens, bound and swept once: {seconds:.2f} s, {grown / TOKENS:.0f} bytes a token with tables")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "corpus", nargs="?", help="in LDA-C format, gzipped; with none, only ten million tokens are run"
    )
    parser.add_argument("--long", action="store_true")
    arguments = parser.parse_args()
    large()
    if not arguments.corpus:
        return
    texts, scale = read(arguments.corpus), 4 if arguments.long else 1
    print("\ntopics threads   tomotopy, sweeps, joint   ppl, sweeps, joint     ratio")
    for threads in (1, 2):
        for size, sweeps in SWEEPS.items():
            race(texts, size, scale * sweeps, threads)
    variants(texts, 50 * scale)
    if arguments.long:
        seconds, posterior = timed(lambda: ppl.load("lda").infer({"w": texts}, seed=0))
        print(f"\nby default: {seconds:.1f} s; {posterior.answer.note}")


if __name__ == "__main__":
    main()
