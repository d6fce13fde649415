"""Natural, centred models: the seconds for a thousand effective draws of the worst quantity.

Two run under `gibbs` beside JAGS. Nine run under `auto` beside the figures in the file that `PEER_RESULTS` names, if
any: a line of JSON for each run on the same machine, with its `peer`, `model` and `ess_per_s`.
"""

import json
import os
from pathlib import Path
from statistics import median

import jags
import numpy as np
from racing import race, timed

MODELS = Path(__file__).parents[1] / "tests/models"
MONITORED = {
    "eight_schools": "mu tau theta",
    "rats": "alpha_c beta_c sigma sigma_alpha sigma_beta alpha beta",
    "pumps": "alpha beta theta",
    "seeds": "alpha0 alpha1 alpha2 alpha12 sigma b",
    "radon": "mu_alpha beta sigma_alpha sigma_y alpha",
    "kidiq": "beta sigma",
    "gauss_mix": "mu sigma theta",
    "coal": "early late switch",
    "big_logit": "mu sigma beta a",
}
LENGTH, SHORT = {"chains": 4, "warmup": 1000, "draws": 1000}, {"chains": 1, "warmup": 200, "draws": 300}
SEEDS = range(1, 6)
FOR_JAGS = {
    "rats": """model {
      for (i in 1:N) {
        for (j in 1:T) { Y[i, j] ~ dnorm(alpha[i] + beta[i] * (x[j] - xbar), tau_y) }
        alpha[i] ~ dnorm(alpha_c, tau_alpha); beta[i] ~ dnorm(beta_c, tau_beta)
      }
      alpha_c ~ dnorm(0, 0.000001); beta_c ~ dnorm(0, 0.000001)
      tau_y ~ dgamma(0.001, 0.001); tau_alpha ~ dgamma(0.001, 0.001); tau_beta ~ dgamma(0.001, 0.001)
      sigma <- 1 / sqrt(tau_y); sigma_alpha <- 1 / sqrt(tau_alpha); sigma_beta <- 1 / sqrt(tau_beta)
    }""",
    "pumps": """model {
      for (i in 1:N) { x[i] ~ dpois(theta[i] * t[i]); theta[i] ~ dgamma(alpha, beta) }
      alpha ~ dexp(1); beta ~ dgamma(0.1, 1)
    }""",
}


def logistic_data(rows=100_000, groups=1000):
    rng = np.random.RandomState(1)
    predictors, group = rng.standard_normal((rows, 5)), rng.randint(groups, size=rows)
    logits = (0.8 * rng.standard_normal(groups) - 0.5)[group] + predictors @ [1, -0.5, 0.25, 0, 0.75]
    return {"X": predictors, "group": group, "G": groups, "y": rng.random_sample(rows) < 1 / (1 + np.exp(-logits))}


def for_effective_draws(draws, seconds):
    """`draws` has the shape (quantities, chains, draws)."""
    import arviz

    return 1000 * seconds / min(arviz.ess(quantity) for quantity in draws)


def ours(name, data, method):
    """Only the model of many rows names its targets, since a large array's draws are otherwise not kept."""
    import ppl

    model, monitored = ppl.load(name if name == "pumps" else MODELS / f"{name}.pgm"), MONITORED[name].split()
    length, targets = (SHORT, monitored) if name == "big_logit" else (LENGTH, None)

    def sample(seed):
        posterior = model.infer(data, targets, method=method, seed=seed, threads=1, **length)
        draws = [posterior[each].draws.reshape(length["chains"], length["draws"], -1) for each in monitored]
        return np.moveaxis(np.concatenate(draws, axis=2), 2, 0)

    sample(0)
    return median(for_effective_draws(*timed(sample, seed)[::-1]) for seed in SEEDS)


def by_jags(name, data, modules):
    runs = (
        jags.sample(FOR_JAGS[name], data, MONITORED[name].split(), seed, **LENGTH, modules=modules) for seed in SEEDS
    )
    return median(for_effective_draws(*run) for run in runs)


def races(folder):
    def data_of(name):
        path = folder / "posteriors" / name / "data.json"
        return logistic_data() if name == "big_logit" else json.loads(path.read_text())

    for name in FOR_JAGS:
        data = data_of(name)
        peers = {"JAGS": min(by_jags(name, data, modules) for modules in ([], ["glm"]))}
        yield race("hierarchical models", "rats and pumps, by `gibbs`", name, ours(name, data, "gibbs"), peers)
    path = os.environ.get("PEER_RESULTS")
    runs = [run for run in map(json.loads, Path(path).read_text().splitlines() if path else ()) if "ess_per_s" in run]
    for name in MONITORED:
        peers = {run["peer"]: 1000 / run["ess_per_s"] for run in runs if run["model"] == name}
        yield race("hierarchical models", "9 classic ones, by `auto`", name, ours(name, data_of(name), "auto"), peers)
