"""Effective draws per CPU second, beside JAGS. Ours counts the whole `infer` call, with its diagnostics."""

import json
import time
from pathlib import Path
from statistics import median

import jags
import numpy as np

import ppl

CASES = {
    "rats": (Path(__file__).parents[1] / "tests/models/rats.pgm", "alpha_c beta_c tau_y tau_alpha tau_beta alpha beta"),
    "pumps": ("pumps", "alpha beta theta"),
}
LENGTH = {"chains": 4, "warmup": 1000, "draws": 1000}
SEEDS = range(1, 10)


def least_ess(draws):
    import arviz

    return min(arviz.ess(quantity) for quantity in draws)


def ours(model, data, monitored, seed):
    started = time.process_time()
    posterior = model.infer(data, method="gibbs", seed=seed, threads=1, **LENGTH)
    draws = [posterior[name].draws.reshape(LENGTH["chains"], LENGTH["draws"], -1) for name in monitored]
    seconds = time.process_time() - started
    return np.moveaxis(np.concatenate(draws, axis=2), 2, 0), seconds


def rows(folder):
    yield "model", "ppl, ESS/s", "JAGS, ESS/s", "ratio", "ppl, ms", "JAGS, ms"
    yield ("---",) * 6
    for name, (source, monitored) in CASES.items():
        model, data = ppl.load(source), json.loads((folder / "posteriors" / name / "data.json").read_text())
        ours(model, data, monitored.split(), 0)
        runs = {"ppl": [], "jags": [], "glm": []}
        for seed in SEEDS:
            runs["ppl"].append(ours(model, data, monitored.split(), seed))
            runs["jags"].append(jags.sample(name, data, monitored.split(), seed, **LENGTH))
            runs["glm"].append(jags.sample(name, data, monitored.split(), seed, **LENGTH, modules=["glm"]))
        mine, *peers = [
            (median(least_ess(draws) / seconds for draws, seconds in found), median(seconds for _, seconds in found))
            for found in runs.values()
        ]
        peer = max(peers)
        yield (
            name,
            f"{mine[0]:,.0f}",
            f"{peer[0]:,.0f}",
            f"{mine[0] / peer[0]:.1f}",
            f"{mine[1] * 1e3:.1f}",
            f"{peer[1] * 1e3:.0f}",
        )
