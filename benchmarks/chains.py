"""Forward-backward and Viterbi beside hmmlearn's `scaling` mode. Every call gets a new sequence."""

import time
from pathlib import Path
from statistics import median

import numpy as np

import ppl

LETTERS = np.array(list("ACGT"))
TEXT = (Path(__file__).parents[1] / "tests/models/genome.pgm").read_text()
GENOME_TABLES = {
    "initial": np.array([0.5, 0.5]),
    "transition": np.array([[0.9998, 0.0002], [0.0002, 0.9998]]),
    "emission": np.array([[0.22, 0.27, 0.31, 0.2], [0.27, 0.21, 0.2, 0.32]]),
}
# The two libraries take turns. The first call of a turn finds the processor's caches full of the other one.
TURNS, CALLS = 15, 7


def timed(call, *arguments):
    started = time.process_time()
    call(*arguments)
    return time.process_time() - started


def compare(title, tables, codes, as_letters=False):
    from hmmlearn.hmm import CategoricalHMM

    model = ppl.parse(TEXT if as_letters else TEXT.replace("{A, C, G, T}", "0..3"))
    peer = CategoricalHMM(len(tables["initial"]), implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = tables.values()

    def smooth(bases):
        posterior = model.infer({**tables, "base": bases}, method="forward-backward")
        return posterior.log_evidence, posterior["state"].probs

    def decode(bases):
        best = model.map({**tables, "base": bases}, method="forward-backward")
        return best.log_joint, best["state"]

    for task, mine, theirs in (("smoothing", smooth, peer.score_samples), ("Viterbi", decode, peer.decode)):
        own, other = [], []
        for turn in range(TURNS):
            sequences = [np.roll(codes, 100 * (turn * CALLS + call)) for call in range(CALLS)]
            own += [timed(mine, LETTERS[sequence] if as_letters else sequence) for sequence in sequences]
            other += [timed(theirs, sequence[:, None]) for sequence in sequences]
        found, expected = mine(LETTERS[codes] if as_letters else codes), theirs(codes[:, None])
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-10)
        if task == "smoothing":
            np.testing.assert_allclose(found[1], expected[1], atol=1e-9)
        ratios = median(other) / median(own), median(other[::CALLS]) / median(own[::CALLS])
        yield (
            title,
            task,
            f"{median(own) * 1e3:.2f}",
            f"{median(other) * 1e3:.2f}",
            *(f"{ratio:.1f}" for ratio in ratios),
        )


def rows(folder):
    yield "sequence", "task", "ppl, ms", "hmmlearn, ms", "ratio", "ratio, first of a turn"
    yield ("---",) * 6
    genome = "".join((folder / "sequences/lambda_phage.fa").read_text().splitlines()[1:])
    codes = LETTERS.searchsorted(list(genome))
    yield from compare("lambda phage, 2 states", GENOME_TABLES, codes)
    yield from compare("the same, given to ppl as letters", GENOME_TABLES, codes, as_letters=True)
    rng = np.random.default_rng(0)
    for states, length in ((3, 1000), (7, 200_000), (24, 20_000)):
        shapes = {"initial": (states, ()), "transition": (states, states), "emission": (4, states)}
        tables = {name: rng.dirichlet(np.ones(size), rows) for name, (size, rows) in shapes.items()}
        yield from compare(f"random, {states} states, {length:,} steps", tables, rng.integers(4, size=length))
