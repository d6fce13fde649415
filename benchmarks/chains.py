"""Hidden Markov models beside hmmlearn (`scaling`) and dynamax (jitted, float64). Every call gets new data."""

import logging

import numpy as np
from racing import race, typical
from wide.task import with_jax

import ppl

SYMBOLS, SEQUENCES, EM_STEPS = 20, 10_000, 3
STEPS_FOR_STATES = {2: 1_000_000, 3: 1_000_000, 8: 200_000, 13: 200_000, 32: 100_000, 128: 20_000}
FEATURES = {"smooth": "smooth a hidden Markov model", "viterbi": "Viterbi", "em": "EM for a hidden Markov model"}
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
    jax = with_jax()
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


def compare(output, k, shape):
    """For each task, our seconds and the peers'."""
    tables = tables_of(output, k, np.random.default_rng(k))

    def sample(seed):
        rng = np.random.default_rng(seed)
        return rng.integers(SYMBOLS, size=shape) if output == "categorical" else rng.normal(0, 2, shape)

    calls = {library.__name__: library(output, tables, shape) for library in (ours, hmmlearn, dynamax)}
    for task in FEATURES:
        found = {name: typical(each[task], sample) for name, each in calls.items()}
        seconds, own = found.pop("ours")
        for _, other in found.values():
            if own[0] is not None:
                np.testing.assert_allclose(own[0], other[0], rtol=1e-9)
            # Paths that tie may differ.
            agreement = np.isclose(np.ravel(own[1]), np.ravel(other[1]), atol=1e-7).mean()
            assert agreement > (0.98 if task == "viterbi" else 0.9999)
        yield task, seconds, {name: theirs for name, (theirs, _) in found.items()}


def races(folder):
    for k, steps in STEPS_FOR_STATES.items():
        for output in OUTPUTS:
            for shape in ((steps,), (min(SEQUENCES, steps // 10), max(10, steps // SEQUENCES))):
                for task, *times in compare(output, k, shape):
                    case = f"{k} states, {output}, {' x '.join(map(str, shape))}"
                    yield race(FEATURES[task], "24 kinds, with 2 to 128 states", case, *times)
