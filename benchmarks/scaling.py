"""Two worker processes and two threads against one, on chains and on a large E-step.

Figures are wall-clock seconds of a whole call, after a small one that loads the kernels. They need two idle cores.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[name] = "1"

import numpy as np  # noqa: E402

import ppl  # noqa: E402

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


def e_step(scale):
    rng = np.random.default_rng(0)
    states = rng.integers(24, size=(100, 200)).repeat(10, axis=1)
    data = {"y": states + rng.normal(size=states.shape), "mu": np.arange(24) + 0.3, "move": np.full((24, 24), 1 / 24)}
    return lambda **how: ppl.parse(SEQUENCES).fit(data, max_iter=max(1, int(200 * scale)), tol=0, **how).params["mu"]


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


def timed(job, scale, **how):
    job(0.002)(threads=1, **how)
    run, began = job(scale), time.perf_counter()
    return run(threads=1, **how), time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the draws and the iterations")
    parser.add_argument("--dask", action="store_true", help="also time a local Dask cluster")
    options = parser.parse_args()
    kinds = {"threads": ThreadPoolExecutor, "processes": processes} | ({"dask": dask} if options.dask else {})
    print(f"{'job':8}{'on':11}{'one, local':>11}{'two':>8}{'gain':>7}{'difference':>12}")
    for job in (chains, e_step):
        local, alone = timed(job, options.scale)
        for kind, make in kinds.items():
            with make(2) as executor:
                found, seconds = timed(job, options.scale, executor=executor)
            gap = np.abs(found - local).max()
            print(f"{job.__name__:8}{kind:11}{alone:11.2f}{seconds:8.2f}{alone / seconds:7.2f}{gap:12.1e}", flush=True)


if __name__ == "__main__":
    main()
