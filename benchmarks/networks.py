"""Exact inference, `predict`, `simulate` and loading beside pyAgrum, on one thread each.

Every query observes a new tenth of the nodes, at the values of a new simulated case.
"""

import gzip
import multiprocessing
import os
import resource
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from racing import race, timed

import ppl

NAMES = "alarm win95pts hepar2 pathfinder andes water pigs diabetes munin2 munin4 munin munin1 link"
NETWORKS = os.environ.get("NETWORKS", NAMES).split()
# On the widest networks, each of the peer's engines is first tried under these limits.
WIDEST, PEER_BYTES, PEER_SECONDS = ("munin1", "link"), 8 << 30, 20
ROWS = 10_000


def finishes(call):
    """Whether the peer can do it within its memory and time, tried in a process of its own."""

    def limited():
        resource.setrlimit(resource.RLIMIT_AS, (PEER_BYTES, PEER_BYTES))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        call()

    process = multiprocessing.get_context("fork").Process(target=limited)
    process.start()
    process.join(PEER_SECONDS)
    process.kill()
    process.join()
    return process.exitcode == 0


class Pair:
    """One network in both libraries."""

    def __init__(self, folder, name, scratch):
        import pyagrum

        pyagrum.setNumberOfThreads(1)
        self.gum, self.path = pyagrum, Path(scratch, f"{name}.bif")
        self.path.write_bytes(gzip.decompress((folder / f"networks/{name}.bif.gz").read_bytes()))
        self.model, self.rng = ppl.load(self.path), np.random.default_rng(0)
        self.nodes, self.cases = list(self.model.graph.nodes), self.model.simulate(n=ROWS, seed=0)
        self.states = {node: self.model.infer(targets=node)[node].states for node in self.nodes}
        self.network = pyagrum.loadBN(str(self.path))
        self.is_wide = name in WIDEST
        self.engines = [pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference]

    def evidence(self):
        row, nodes = self.rng.integers(ROWS), self.rng.choice(self.nodes, max(1, len(self.nodes) // 10), replace=False)
        return {str(node): self.cases[node][row : row + 1].tolist()[0] for node in nodes}

    def positions(self, evidence):
        return {node: self.states[node].index(value) for node, value in evidence.items()}

    def mine(self, model, evidence, targets=None):
        posterior = model.infer(evidence, targets, threads=1)
        assert posterior.exact
        return [posterior[node].probs for node in targets or self.nodes]

    def theirs(self, engine, positions, targets=None):
        engine.setEvidence(positions)
        if targets:
            engine.setTargets(set(targets))
        engine.makeInference()
        return [engine.posterior(node).toarray() for node in targets or self.nodes]

    def best_engine(self, ask, kinds, ours):
        """The least seconds of the engines that finish. pyAgrum reads its files in single precision."""
        runs = [ask(kind) for kind in kinds if not self.is_wide or finishes(partial(ask, kind))]
        for _, expected in runs:
            np.testing.assert_allclose(np.concatenate(ours), np.concatenate(expected), atol=1e-4)
        return min((seconds for seconds, _ in runs), default=None)

    def queries(self, count, one_target):
        """Mean seconds, ours and the better engine's, on models that have answered before."""
        questions = [(self.evidence(), [str(self.rng.choice(self.nodes))] * one_target) for _ in range(count + 1)]
        own = [timed(self.mine, self.model, evidence, targets or None) for evidence, targets in questions][1:]

        def ask(kind):
            engine = kind(self.network)
            other = [timed(self.theirs, engine, self.positions(given), targets) for given, targets in questions][1:]
            return np.mean([seconds for seconds, _ in other]), other[-1][1]

        kinds = self.engines + [self.gum.VariableElimination] * one_target
        return np.mean([seconds for seconds, _ in own]), self.best_engine(ask, kinds, own[-1][1])

    def first_query(self):
        evidence = self.evidence()
        own, positions = [timed(self.mine, ppl.load(self.path), evidence) for _ in range(3)], self.positions(evidence)

        def ask(kind):
            runs = [timed(lambda: self.theirs(kind(self.network), positions)) for _ in range(1 if self.is_wide else 3)]
            return median(seconds for seconds, _ in runs), runs[0][1]

        return median(seconds for seconds, _ in own), self.best_engine(ask, self.engines, own[0][1])

    def predict(self):
        """Half the nodes are columns, with a fifth of their cells missing. The peer's time is scaled from some rows."""
        target, *columns = map(str, self.rng.permutation(self.nodes)[: len(self.nodes) // 2 + 1])
        table = {node: np.where(self.rng.random(ROWS) < 0.2, None, self.cases[node].astype(object)) for node in columns}
        own, found = timed(lambda: self.model.predict(table, target, threads=1)[target].probs)
        rows = [{node: table[node][row] for node in columns if table[node][row] is not None} for row in range(100)]
        rows = list(map(self.positions, rows))

        def ask(kind):
            engine = kind(self.network)
            seconds, expected = timed(lambda: [self.theirs(engine, row, [target])[0] for row in rows])
            return seconds * ROWS / len(rows), expected

        return own, self.best_engine(ask, [*self.engines, self.gum.VariableElimination], found[: len(rows)])

    def simulate(self):
        own = median(timed(lambda seed=seed: self.model.simulate(n=ROWS, seed=seed, threads=1))[0] for seed in range(7))
        return own, timed(self.gum.BNDatabaseGenerator(self.network).drawSamples, ROWS)[0]

    def load(self, suffix):
        path = self.path.with_suffix(suffix)
        if not path.exists():
            self.model.save(path)
        rounds = [(timed(ppl.load, path)[0], timed(self.gum.loadBN, str(self.path))[0]) for _ in range(5)]
        return tuple(map(median, zip(*rounds)))


TASKS = {
    "every marginal": lambda pair: pair.queries(5 if len(pair.nodes) > 150 else 100, False),
    "every marginal, on a first call": Pair.first_query,
    "one marginal": lambda pair: pair.queries(20 if len(pair.nodes) > 150 else 200, True),
    "`predict`": Pair.predict,
    "`simulate`": Pair.simulate,
    "load BIF": lambda pair: pair.load(".bif"),
    "load `.pgm`": lambda pair: pair.load(".pgm"),
}


def races(folder):
    with tempfile.TemporaryDirectory() as scratch:
        for name in NETWORKS:
            pair = Pair(folder, name, scratch)
            for feature, task in TASKS.items():
                ours, theirs = task(pair)
                yield race(feature, f"{len(NETWORKS)} real networks", name, ours, {"pyAgrum": theirs} if theirs else {})
