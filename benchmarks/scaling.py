"""Two worker processes and two threads against one, on chains and on a large E-step.

Figures are wall-clock seconds of the better of two whole calls, after a small one that loads the kernels. They need
two idle cores.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
from racing import Race, timed

import ppl

CORES, RUNS = 2, 2
REGRESSION = """
data x[N, P]: real
node b[P] ~ Normal(0, 1)
plate n in N { node y[n] ~ Bernoulli(1 / (1 + exp(-sum(p in P: x[n, p] * b[p])))) }
"""
SEQUENCES = """
domain K = 1..24
param move[K, K]: simplex
param mu[K]: real
plate s in S {
  plate t in T[s] {
    node z[s, t]: K ~ Categorical(move[if first(t) then 1 else z[s, t - 1]])
    node y[s, t] ~ Normal(mu[z[s, t]], 1)
  }
}
"""


def chains(scale):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 20))
    data = {"x": x, "y": (x @ rng.normal(size=20) / 3 + rng.logistic(size=len(x)) > 0).astype(int)}
    options = {"method": "nuts", "chains": 4, "warmup": 150, "draws": int(9000 * scale), "seed": 1}
    return lambda **how: ppl.parse(REGRESSION).infer(data, **options, **how)["b"].mean


def e_step(sequences, iterations, scale):
    rng = np.random.default_rng(0)
    states = rng.integers(24, size=(sequences, 200)).repeat(10, axis=1)
    data = {"y": states + rng.normal(size=states.shape), "mu": np.arange(24) + 0.3, "move": np.full((24, 24), 1 / 24)}
    return lambda **how: (
        ppl.parse(SEQUENCES).fit(data, max_iter=max(1, int(iterations * scale)), tol=0, **how).params["mu"]
    )


@contextmanager
def dask(count):
    from distributed import Client, LocalCluster

    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, host="127.0.0.1", **quiet) as cluster,
        Client(cluster) as client,
    ):
        yield client


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def after_a_small_one(job, **how):
    job(0.002)(threads=1, **how)
    return min((timed(partial(job(1), threads=1, **how)) for _ in range(RUNS)), key=lambda run: run[0])


def races(folder):
    jobs = {
        "4 chains of NUTS": chains,
        "200 EM steps on 200,000 points": partial(e_step, 100, 200),
        "80 EM steps on 1,000,000 points": partial(e_step, 500, 80),
    }
    for name, job in jobs.items():
        alone, expected = after_a_small_one(job)
        for kind, make in (("threads", ThreadPoolExecutor), ("processes", processes), ("Dask workers", dask)):
            with make(CORES) as executor:
                seconds, found = after_a_small_one(job, executor=executor)
            np.testing.assert_allclose(found, expected, atol=1e-3)
            yield Race("`executor=`", f"{name}, on two {kind}", "", seconds, "one thread", alone)
