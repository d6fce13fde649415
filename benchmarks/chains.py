"""Hidden Markov models beside hmmlearn (`scaling`) and dynamax (jitted, float64). Every call gets new data.

python benchmarks/chains.py [--states 2 3 8] [--tasks smooth viterbi em] [--no-peers] [--memory]
"""

import argparse
import logging
import os
import resource
import time
from statistics import geometric_mean

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1")
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")

import numpy as np  # noqa: E402

import ppl  # noqa: E402

SYMBOLS, SEQUENCES, EM_STEPS, CALLS = 20, 10_000, 3, 3
OUTPUTS = {
    "categorical": ("data V = 20; param B[K, V]: simplex", "Categorical(B[z[*t]])"),
    "Gaussian": ("param mu[K]; param sd[K]: positive", "Normal(mu[z[*t]], sd[z[*t]])"),
}


def model_of(output, is_many):
    params, law = OUTPUTS[output]
    text = f"""
    param start[K]: simplex; param A[K, K]: simplex; {params}
    plate {"s in S, " * is_many}t in T {{
      node z[*t] ~ Categorical(if first(t) then start else A[z[*t - 1]])
      node y[*t] ~ {law}
    }}"""
    return ppl.parse(text.replace("*", "s, " * is_many))


def tables_of(output, k, rng):
    tables = {"start": rng.dirichlet(np.ones(k)), "A": 0.6 * np.eye(k) + 0.4 * rng.dirichlet(np.ones(k), k)}
    if output == "categorical":
        return tables | {"B": rng.dirichlet(np.ones(SYMBOLS), k)}
    return tables | {"mu": rng.normal(0, 2, k), "sd": rng.uniform(0.7, 1.5, k)}


def ours(output, tables, shape):
    model = model_of(output, len(shape) > 1)

    def smooth(y):
        posterior = model.infer({**tables, "y": y}, threads=1)
        return posterior.log_evidence, posterior["z"].probs

    def viterbi(y):
        return None, model.map({**tables, "y": y}, threads=1)["z"]

    def em(y):
        return None, model.fit({**tables, "y": y}, max_iter=EM_STEPS, threads=1).params["A"]

    return {"smooth": smooth, "viterbi": viterbi, "em": em}


def hmmlearn(output, tables, shape):
    from hmmlearn.hmm import CategoricalHMM, GaussianHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    lengths = [shape[1]] * shape[0] if len(shape) > 1 else None

    def fresh():
        options = {"implementation": "scaling", "init_params": "", "n_iter": EM_STEPS, "tol": -np.inf}
        if output == "categorical":
            peer = CategoricalHMM(len(tables["A"]), n_features=SYMBOLS, **options)
            peer.emissionprob_ = tables["B"]
        else:
            peer = GaussianHMM(len(tables["A"]), "diag", covars_prior=0, **options)
            peer.means_, peer.covars_ = tables["mu"][:, None], tables["sd"][:, None] ** 2
        peer.startprob_, peer.transmat_ = tables["start"], tables["A"]
        return peer

    return {
        "smooth": lambda y: fresh().score_samples(y.reshape(-1, 1), lengths),
        "viterbi": lambda y: (None, fresh().decode(y.reshape(-1, 1), lengths)[1]),
        "em": lambda y: (None, fresh().fit(y.reshape(-1, 1), lengths).transmat_),
    }


def dynamax(output, tables, shape):
    import jax

    jax.config.update("jax_enable_x64", True)
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother

    def logs(tables, y):
        if output == "categorical":
            return jnp.log(tables["B"]).T[y]
        return jax.scipy.stats.norm.logpdf(y[..., None], tables["mu"], tables["sd"])

    def over(function, tables, y):
        """Its inference functions, which are quicker than its model classes."""
        one = lambda y: function(tables["start"], tables["A"], logs(tables, y))  # noqa: E731
        return jax.vmap(one)(y) if len(shape) > 1 else jax.tree.map(lambda found: found[None], one(y))

    @jax.jit
    def smooth(tables, y):
        found = over(hmm_smoother, tables, y)
        return found.marginal_loglik.sum(), found.smoothed_probs

    @jax.jit
    def step(tables, y):
        found, flat = over(hmm_smoother, tables, y), y.ravel()
        weights, moves = found.smoothed_probs.reshape(flat.size, -1), found.trans_probs.sum(axis=0)
        new = {"start": found.initial_probs.mean(axis=0), "A": moves / moves.sum(axis=1, keepdims=True)}
        if output == "categorical":
            return new | {"B": (jax.ops.segment_sum(weights, flat, SYMBOLS) / weights.sum(axis=0)).T}
        mu = flat @ weights / weights.sum(axis=0)
        return new | {"mu": mu, "sd": jnp.sqrt((weights * (flat[:, None] - mu) ** 2).sum(axis=0) / weights.sum(axis=0))}

    def em(y):
        found = tables
        for _ in range(EM_STEPS):
            found = step(found, y)
        return None, found["A"].block_until_ready()

    viterbi = jax.jit(lambda tables, y: over(hmm_posterior_mode, tables, y))
    return {
        "smooth": lambda y: jax.block_until_ready(smooth(tables, y)),
        "viterbi": lambda y: (None, viterbi(tables, y).block_until_ready()),
        "em": em,
    }


def timed(call, samples):
    """The least CPU time after a first call, and the first call's result. A slow call is timed only once."""
    result, times = call(samples[0]), []
    for sample in samples[1:]:
        started = time.process_time()
        call(sample)
        times.append(time.process_time() - started)
        if times[-1] > 0.3:
            break
    return min(times), result


def compare(output, k, shape, tasks, libraries):
    rng = np.random.default_rng(k)
    tables, draw = tables_of(output, k, rng), rng.integers if output == "categorical" else rng.normal
    samples = [draw(0, SYMBOLS if output == "categorical" else 2, shape) for _ in range(CALLS + 1)]
    calls = [library(output, tables, shape) for library in libraries]
    for task in tasks:
        times, (own, *others) = zip(*(timed(each[task], samples) for each in calls))
        for other in others:
            if own[0] is not None:
                np.testing.assert_allclose(own[0], other[0], rtol=1e-9)
            # Paths that tie may differ.
            assert np.isclose(np.ravel(own[1]), np.ravel(other[1]), atol=1e-7).mean() > (
                0.98 if task == "viterbi" else 0.9999
            )
        yield task, times


def memory():
    tables, y = tables_of("Gaussian", 8, np.random.default_rng(0)), np.random.default_rng(0).normal(size=10**7)
    started = time.process_time()
    answer = model_of("Gaussian", False).infer({**tables, "y": y})["z"].probs
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"answer {answer.nbytes / 2**20:.0f} MB, process peak {peak:.0f} MB, {time.process_time() - started:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, nargs="+", default=[2, 3, 8, 13, 32, 50, 128])
    parser.add_argument("--tasks", nargs="+", default=["smooth", "viterbi", "em"])
    parser.add_argument("--steps", type=int, help="time only one sequence, of this length")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--memory", action="store_true", help="smooth ten million steps, and show the peak memory")
    options, ratios = parser.parse_args(), {}
    if options.memory:
        return memory()
    libraries = [ours] if options.no_peers else [ours, hmmlearn, dynamax]
    print("states, outputs, shape, task: ms for", ", ".join(library.__name__ for library in libraries))
    for k in options.states:
        steps = options.steps or (1_000_000 if k <= 3 else 200_000 if k <= 13 else 100_000 if k <= 50 else 30_000)
        for output in OUTPUTS:
            for shape in [(steps,), (SEQUENCES, max(10, steps // SEQUENCES))][: 1 if options.steps else 2]:
                for task, (own, *others) in compare(output, k, shape, options.tasks, libraries):
                    ratios.setdefault(task, []).append(min(others, default=own) / own)
                    shown = " ".join(f"{each * 1e3:8.1f}" for each in (own, *others))
                    print(f"{k:3} {output:11} {shape!s:12} {task:7} {shown} {ratios[task][-1]:6.1f}x", flush=True)
    for task, found in ratios.items():
        print(f"{task}: least {min(found):.1f}x, geometric mean {geometric_mean(found):.1f}x, most {max(found):.1f}x")


if __name__ == "__main__":
    main()
