"""Topics of raw text beside tomotopy, and the ranks of pages beside SciPy."""

from pathlib import Path

import numpy as np

from wide.task import Task

TOPICS, WORDS, LENGTH, SWEEPS = 12, 3000, 80, 100


class Topics(Task):
    """The answer is each document's shares of the topics."""

    feature, unit, sizes, data_suffix = "topics of raw text", "documents", (100, 10_000), ".txt"
    command = f"topics {{data}} -k {TOPICS} --chains 1 --warmup {SWEEPS - 1} --draws 1 --threads 1"

    def sampler(self, path, size):
        words = np.array(["w" + "".join(chr(97 + int(digit)) for digit in str(at)) for at in range(WORDS)])
        topics = np.random.default_rng(0).dirichlet(np.full(WORDS, 0.02), TOPICS)

        def sample(seed):
            rng = np.random.default_rng(seed)
            used = rng.multinomial(LENGTH, rng.dirichlet(np.full(TOPICS, 0.1), size))
            labels, drawn = np.tile(np.arange(TOPICS), size).repeat(used.ravel()), np.empty(size * LENGTH, int)
            for label, chances in enumerate(topics):
                drawn[labels == label] = rng.choice(WORDS, used[:, label].sum(), p=chances)
            return [" ".join(text) for text in words[drawn].reshape(size, LENGTH).tolist()]

        return sample

    def write(self, data, path):
        Path(path).write_text("\n".join(data))

    def read(self, path):
        return Path(path).read_text().splitlines()

    def ours(self, model, data):
        import ppl.topics

        options = {"chains": 1, "warmup": SWEEPS - 1, "draws": 1, "threads": 1, "seed": 0}
        return ppl.topics.fit(ppl.topics.read(data), "lda", topics=TOPICS, **options).shares

    def by_tomotopy(self, path):
        import tomotopy

        def solve(texts):
            model = tomotopy.LDAModel(k=TOPICS, alpha=0.1, eta=0.01, seed=0)
            model.optim_interval = 0
            for text in texts:
                model.add_doc(text.split())
            model.train(SWEEPS, workers=1)
            return np.array([document.get_topic_dist() for document in model.docs])

        return solve

    def check(self, ours, theirs):
        """Both have found documents to be mostly of one topic."""
        assert abs(ours.max(axis=1).mean() - theirs.max(axis=1).mean()) < 0.1


class PageRank(Task):
    feature, unit, sizes, tolerance = "PageRank", "links", (1000, 1_000_000), 1e-9
    command = "pagerank {data} --out {out}"

    def sample(self, size, rng):
        import pandas

        pages = size // 8
        sources = np.arange(size) % pages
        return pandas.DataFrame({"source": sources, "target": (sources + rng.zipf(1.3, size)) % pages})

    def ours(self, model, data):
        import ppl.markov

        return ppl.markov.pagerank(data).probs

    def by_SciPy(self, path):
        from pagerank import by_scipy

        return lambda data: by_scipy(data.to_numpy())


TASKS = [Topics, PageRank]
