"""Samplers on awkward dependence structures, against rejection from the prior.

In each model the evidence is the event `seen`, so the oracle only has to simulate and filter.
"""

import numpy as np
import pytest

import ppl

STRUCTURES = {
    "random subscript of an unknown array": """
        node m[3] ~ Normal(0, 1); node k ~ Categorical([0.5, 0.3, 0.2]); node j ~ DiscreteUniform(3)
        node seen ~ Bernoulli(logit = 2 * m[k] - m[j] + k)""",
    "subscript by the array itself": """
        node p[3] ~ DiscreteUniform(3); node seen ~ Bernoulli(if p[p[0]] == 2 then 0.9 else 0.1)""",
    "row chosen by an index, column by an unknown": """
        node x[2, 3] ~ Normal(0, 1); node c[2] ~ Categorical([0.6, 0.3, 0.1])
        plate i in 2 { node y[i] ~ Bernoulli(logit = 3 * x[i, c[i]] - 1) }; let seen = all(y)""",
    "ragged rows with a shared scale": """
        data size = [2, 0, 3]; node s ~ Gamma(12, 12)
        plate g in 3 { node m[g] ~ Normal(0, s); plate i in size[g] { node x[g, i] ~ Normal(m[g], s) } }
        node seen ~ Bernoulli(logit = sum(x) - 1)""",
    "triangular dependence": """
        plate i in 4 { node x[i] ~ Normal(sum(j in i: x[j]) / 2, 1) }
        node seen ~ Bernoulli(logit = 2 * x[3] - x[0])""",
    "two arrays that lean on each other": """
        plate t in 3 {
          node a[t] ~ Normal(if first(t) then 0 else b[t - 1], 1); node b[t] ~ Bernoulli(logit = a[t])
        }
        node seen ~ Bernoulli(if b[2] then 0.9 else 0.05)""",
    "recursion through its own outputs": """
        node w ~ Beta(2, 2)
        plate t in 4 {
          let v[t] = if first(t) then 1 else 0.2 + w * v[t - 1] + 0.3 * y[t - 1]^2; node y[t] ~ Normal(0, sqrt(v[t]))
        }
        node seen ~ Bernoulli(logit = 3 - 3 * abs(y[3]) + y[0])""",
    "branch between families": """
        node z ~ Bernoulli(0.4); node r ~ Gamma(3, 2); node x ~ if z then Exponential(r) else Normal(r, 1)
        node seen ~ Bernoulli(logit = 1 - 2 * x)""",
    "zero-inflated count": """
        node on ~ Bernoulli(0.6); node r ~ Gamma(4, 2); node k ~ if on then Poisson(r) else DiscreteUniform(0..0)
        node seen ~ Bernoulli(0.8^(k + 1))""",
    "thinned counts": """
        plate t in 3 { node n[t] ~ if first(t) then Poisson(5) else Binomial(n[t - 1], 0.7) }; let seen = n[2] == 1""",
    "bounds that depend on unknowns": """
        node a ~ Beta(1, 2); node b ~ Uniform(0, 1 - a); node c ~ Truncated(Normal(0, 1), lower = a, upper = 2 + b)
        node seen ~ Bernoulli(logit = 4 * b - 2 * c)""",
    "truncation with an unknown centre": """
        node m ~ Normal(0, 1.5); node s: positive ~ Normal(m, 1); node k ~ Truncated(Poisson(s), lower = 1, upper = 6)
        let seen = k == 1""",
    "rate in a branch chosen by a change point": """
        node cut ~ DiscreteUniform(4); node r[2] ~ Gamma(2, 2)
        plate t in 4 { node k[t] ~ Poisson(if t < cut then r[0] else 2 * r[1]) }; let seen = k[0] == 0 and k[3] > 1""",
    "weights of a chain": """
        node step[2, 2] ~ Dirichlet(1.5)
        plate t in 4 { node z[t] ~ Categorical(if first(t) then stationary(step) else step[z[t - 1]]) }
        let seen = z[0] == 0 and z[1] == 0 and z[3] == 1""",
    "unknown concentration": """
        node c ~ Gamma(4, 2); node p[2, 3] ~ Dirichlet(c); plate g in 2, i in 2 { node z[g, i] ~ Categorical(p[g]) }
        let seen = z[0, 0] == z[0, 1] and z[1, 0] == 2""",
    "covariance picked by a label": """
        data S = [[[1, 0.8], [0.8, 1]], [[2, -1], [-1, 1]]]; node z ~ Bernoulli(0.5); node x[2] ~ MvNormal(0, S[z])
        node seen ~ Bernoulli(logit = 2 * x[0] * x[1])""",
    "ordinal outcome": """
        node eta ~ Normal(0, 1); node gap ~ Gamma(3, 3); node y ~ OrderedLogistic(eta, [0, gap]); let seen = y == 1""",
    "inequality between continuous unknowns": """
        node x[3] ~ Normal(0, 1); node w ~ Exponential(1); let seen = max(x) < w and x[0] > x[1]""",
    "softmax of unknown scores": """
        node b[3] ~ Normal(0, 1); node y[3] ~ Categorical(logits = b); let seen = y[0] == 2 and y[1] != 0""",
    "uneven integer domain": """
        domain D = {-3, 1, 8}; node d[2] ~ DiscreteUniform(D); node x ~ Normal(d[0] - d[1], 6); let seen = x > 2""",
}


@pytest.mark.parametrize("method", ["gibbs", "mh"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_posterior_equals_filtered_prior(name, method):
    model = ppl.parse(STRUCTURES[name])
    prior = model.simulate(n=100_000, seed=0)
    posterior = model.infer({"seen": True}, method=method, seed=1, draws=6000)
    assert posterior.converged
    for node in posterior:
        drawn, kept = posterior[node].draws, prior[node]
        for found, expected in zip(drawn, kept) if isinstance(drawn, list) else [(drawn, kept)]:
            expected, least = expected[prior["seen"]].astype(float), posterior[node].diagnostics.ess_bulk.min()
            for moment in (lambda x: x, np.abs):
                error = moment(expected).std(axis=0) * np.sqrt(1 / len(expected) + 2 / min(least, 24_000))
                difference = moment(found.astype(float)).mean(axis=(0, 1)) - moment(expected).mean(axis=0)
                assert np.all(np.abs(difference) <= 4.5 * error), node
