"""Raw text to numbered words, beside scikit-learn's `CountVectorizer`; and a large corpus bound to a model.

python benchmarks/corpora.py DATA_FOLDER
"""

import argparse
import gzip
import time
from pathlib import Path

from sklearn.feature_extraction.text import CountVectorizer

import ppl

TOKENS, REPEATS = 10_000_000, 3


def seconds(work):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(REPEATS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    path = parser.parse_args().data / "corpora" / "sotu.tsv.gz"
    texts = [line.split("\t")[-1] for line in gzip.decompress(path.read_bytes()).decode().split("\n")[1:-1]]
    stop_words = [word for word in ppl.topics.ENGLISH if word.isalpha()]
    peer = seconds(lambda: CountVectorizer(stop_words=stop_words).fit_transform(texts))
    ours = seconds(lambda: ppl.topics.read(texts))
    print(f"| {len(texts):,} texts in memory | {ours:.2f} s | scikit-learn {peer:.2f} s | {peer / ours:.1f}x |")
    print(f"| the same from a zipped table | {seconds(lambda: ppl.topics.read(path)):.2f} s | | |")
    corpus = ppl.topics.read(texts)
    large = corpus[list(range(len(corpus))) * -(-TOKENS // corpus.codes.size)]
    starting = seconds(lambda: ppl.load("lda").infer(large, chains=1, warmup=0, draws=4))
    print(f"| bind {large.codes.size:,} tokens and sweep 4 times | {starting:.2f} s | | |")


if __name__ == "__main__":
    main()
