"""An iteration of EM for the tables of alarm, with a fifth of 1,000 rows' cells missing, beside pyAgrum.

It is the whole call's time over its iterations, so ours also pays for reading the table and planning.
"""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from racing import Race, timed

import ppl

ROWS, MISSING, ADDED, PEER_ITERATIONS = 1000, 0.2, 0.5, 2


def by_pyagrum(network, table):
    import pyagrum

    learner = pyagrum.BNLearner(table.fillna("?"), network, ["?"])
    learner.setNumberOfThreads(1)
    learner.useSmoothingPrior(ADDED)
    learner.useEM(1e-12)
    learner.EMsetMaxIter(PEER_ITERATIONS)
    learner.learnParameters(network.dag())
    return learner.EMnbrIterations()


def races(folder):
    import pyagrum

    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "alarm.bif")).write_bytes(
            gzip.decompress((folder / "networks/alarm.bif.gz").read_bytes())
        )
        model, network = ppl.load(path), pyagrum.loadBN(str(path))

    def sample(seed):
        table = pd.DataFrame(model.simulate(n=ROWS, seed=seed)).astype(str)
        return table.mask(np.random.default_rng(seed).random(table.shape) < MISSING)

    model.fit(sample(1), max_iter=1)
    ours, fit = timed(lambda table: model.fit(table, threads=1), sample(0))
    theirs, iterations = timed(by_pyagrum, network, sample(0))
    inputs = "alarm with gaps, for each EM step"
    yield Race("`fit` a network's tables", inputs, "", ours / fit.iterations, "pyAgrum", theirs / iterations)
