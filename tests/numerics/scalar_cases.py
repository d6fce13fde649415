"""Each scalar distribution as written in a model, beside SciPy's."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats


class Case(NamedTuple):
    text: str
    reference: Any

    @property
    def is_discrete(self):
        return hasattr(self.reference, "logpmf")

    def log_density(self, x):
        with np.errstate(all="ignore"):
            return self.reference.logpmf(x) if self.is_discrete else self.reference.logpdf(x)

    def quantiles(self, *levels):
        return self.reference.ppf(levels).tolist()


def finite(probabilities):
    return stats.rv_discrete(values=(np.arange(len(probabilities)), probabilities))()


CASES = [
    Case("Normal(1, 2)", stats.norm(1, 2)),
    Case("Normal(1, var=4)", stats.norm(1, 2)),
    Case("Normal(mean=1, precision=0.25)", stats.norm(1, 2)),
    Case("LogNormal(0.5, 0.8)", stats.lognorm(0.8, scale=math.exp(0.5))),
    Case("LogNormal(0.5, var=0.64)", stats.lognorm(0.8, scale=math.exp(0.5))),
    Case("LogNormal(0.5, precision=4)", stats.lognorm(0.5, scale=math.exp(0.5))),
    Case("Gamma(2.5, 4)", stats.gamma(2.5, scale=0.25)),
    Case("Gamma(1, scale=4)", stats.gamma(1, scale=4)),
    Case("Gamma(0.3, 1)", stats.gamma(0.3)),
    Case("Exponential(4)", stats.expon(scale=0.25)),
    Case("Exponential(scale=4)", stats.expon(scale=4)),
    Case("Beta(2, 3.5)", stats.beta(2, 3.5)),
    Case("Beta(1, 0.6)", stats.beta(1, 0.6)),
    Case("Uniform(-1, 3)", stats.uniform(-1, 4)),
    Case("InverseGamma(3.5, 2)", stats.invgamma(3.5, scale=2)),
    Case("Weibull(1.5, 2)", stats.weibull_min(1.5, scale=2)),
    Case("Weibull(1, 2)", stats.weibull_min(1, scale=2)),
    Case("HalfNormal(2)", stats.halfnorm(scale=2)),
    Case("HalfCauchy(2)", stats.halfcauchy(scale=2)),
    Case("Cauchy(1, 2)", stats.cauchy(1, 2)),
    Case("Laplace(1, 2)", stats.laplace(1, 2)),
    Case("Logistic(1, 2)", stats.logistic(1, 2)),
    Case("StudentT(4.5, 1, 2)", stats.t(4.5, 1, 2)),
    Case("StudentT(3, 0, 1)", stats.t(3)),
    Case("Pareto(3.5, 2)", stats.pareto(3.5, scale=2)),
    Case("Bernoulli(0.3)", stats.bernoulli(0.3)),
    Case("Bernoulli(logit=-0.4)", stats.bernoulli(special.expit(-0.4))),
    Case("Binomial(12, 0.3)", stats.binom(12, 0.3)),
    Case("Binomial(12, logit=0.4)", stats.binom(12, special.expit(0.4))),
    Case("Categorical([0.1, 0.3, 0.4, 0.2])", finite([0.1, 0.3, 0.4, 0.2])),
    Case("Categorical(logits=[0, 1, 0.5, -1])", finite(special.softmax([0, 1, 0.5, -1]))),
    Case("Poisson(4.5)", stats.poisson(4.5)),
    Case("Poisson(log_rate=1.5)", stats.poisson(math.exp(1.5))),
    Case("DiscreteUniform(1..6)", stats.randint(1, 7)),
    Case("BetaBinomial(12, 2, 1.5)", stats.betabinom(12, 2, 1.5)),
    Case("OrderedLogistic(0.5, [-1, 0.2, 2])", finite(np.diff(special.expit([-np.inf, -1.5, -0.3, 1.5, np.inf])))),
    Case("Geometric(0.2)", stats.geom(0.2, loc=-1)),
    Case("NegativeBinomial(2.5, 0.3)", stats.nbinom(2.5, 0.3)),
    Case("NegativeBinomial(mean=6, dispersion=2)", stats.nbinom(2, 0.25)),
]
