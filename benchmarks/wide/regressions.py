"""Mixtures and regressions, beside scikit-learn, JAGS and NumPyro."""

from typing import NamedTuple

import numpy as np

from wide.task import Task, with_jax

CENTRES, EM_STEPS = np.array([-4.0, -1, 1, 5]), 20
SLOPES = np.array([1, -0.5, 0.25, 0, 0.75])
LENGTH = {"chains": 2, "warmup": 500, "draws": 500}


class FitMixture(Task):
    feature, unit, sizes = "EM for a mixture", "rows", (200, 200_000)
    command = f"fit {{model}} {{data}} --max-iter {EM_STEPS} --tol 0 --threads 1 --out fitted.pgm"
    typed = f":fit {{data}} max_iter={EM_STEPS} tol=0"
    model = f"""
    domain kinds = 4
    param share[kinds]: simplex = [0.25, 0.25, 0.25, 0.25]
    param centre[kinds] = {CENTRES.tolist()}
    param spread[kinds]: positive = [1, 1, 1, 1]
    plate i in rows {{ node kind[i] ~ Categorical(share); node y[i] ~ Normal(centre[kind[i]], spread[kind[i]]) }}"""

    def sample(self, size, rng):
        return {"y": rng.normal(rng.choice(CENTRES, size), 0.8)}

    def ours(self, model, data):
        return model.fit(data, max_iter=EM_STEPS, tol=0, threads=1).params["centre"]

    def by_sklearn(self, path):
        from sklearn.mixture import GaussianMixture

        starts = {"weights_init": np.full(4, 0.25), "means_init": CENTRES[:, None], "precisions_init": np.ones(4)}
        options = {"tol": 0, "reg_covar": 0, "max_iter": EM_STEPS, "init_params": "random_from_data", **starts}
        peer = GaussianMixture(4, covariance_type="spherical", **options)
        return lambda data: peer.fit(np.asarray(data["y"])[:, None]).means_


class OnOutcomes(Task):
    unit, sizes = "rows", (200, 100_000)
    model = f"""
    node b[5] ~ Normal(0, 1)
    plate i in rows {{
      {"; ".join(f"data x{at}[i]" for at in range(5))}
      node y[i] ~ Bernoulli(logit = {" + ".join(f"b[{at}] * x{at}[i]" for at in range(5))})
    }}"""

    def sample(self, size, rng):
        x = rng.normal(size=(5, size))
        return {f"x{at}": x[at] for at in range(5)} | {"y": (SLOPES @ x + rng.logistic(size=size) > 0).astype(int)}


class Mode(OnOutcomes):
    feature, command, typed = "`map` of a logistic regression", "map {model} {data} --threads 1 --out {out}", ":map"
    tolerance = 1e-4

    def ours(self, model, data):
        return model.map(data, threads=1)["b"]

    def by_sklearn(self, path):
        from sklearn.linear_model import LogisticRegression

        peer = LogisticRegression(fit_intercept=False, tol=1e-7)
        return lambda data: peer.fit(np.column_stack([data[f"x{at}"] for at in range(5)]), data["y"]).coef_


class Variational(OnOutcomes):
    """No peer has these two approximations for this model."""

    feature, method, sizes, typed = "`variational` on the same", "variational", (200, 20_000), "P(b)"
    command, setting = f"run {{model}} {{data}} --method {method} --out {{out}}", (f":method {method}",)

    def ours(self, model, data):
        return model.infer(data, method=self.method, threads=1)["b"].mean


class Expectations(Variational):
    feature, method = "`ep` on the same", "ep"
    command, setting = f"run {{model}} {{data}} --method {method} --out {{out}}", (f":method {method}",)


class Draws(NamedTuple):
    """With shape (quantities, chains, draws). JAGS gives the seconds of its updates, without its files."""

    values: np.ndarray
    seconds: float | None = None

    def __array__(self, dtype=None, copy=None):
        return self.values.mean(axis=(1, 2))


class Multilevel(Task):
    """Counts in groups of 20 rows. Python compares effective draws; the others compare runs of equal length."""

    feature, unit, sizes = "sample a multilevel Poisson regression", "rows", (200, 10_000)
    _length = " ".join(f"{name}={count}" for name, count in LENGTH.items())
    command = "run {model} {data} --threads 1 --out {out} --" + _length.replace(" ", " --")
    setting, typed = (f":method auto {_length}",), ":summary mean, spread, slope"
    model = """
    node mean ~ Normal(0, 2); node spread ~ HalfNormal(1); node slope ~ Normal(0, 1)
    node effect[shops] ~ Normal(mean, spread)
    plate i in rows {
      data shop[i]: shops; data price[i]
      node sold[i] ~ Poisson(exp(effect[shop[i]] + slope * price[i]))
    }"""
    for_jags = """model {
      mean ~ dnorm(0, 0.25); spread ~ dnorm(0, 1) T(0,); slope ~ dnorm(0, 1)
      for (g in 1:max(shop)) { effect[g] ~ dnorm(mean, 1 / spread^2) }
      for (i in 1:length(shop)) { sold[i] ~ dpois(rate[i]); log(rate[i]) <- effect[shop[i]] + slope * price[i] }
    }"""
    monitored = "mean", "spread", "slope"

    def sample(self, size, rng):
        shop, price = np.arange(size) // 20, rng.normal(size=size)
        effects = rng.normal(1, 0.5, size // 20)
        return {"shop": shop + 1, "price": price, "sold": rng.poisson(np.exp(effects[shop] - 0.3 * price))}

    def peers(self, size):
        return ["NumPyro", "JAGS"][: 1 + (size < 1000)]

    def ours(self, model, data):
        posterior = model.infer(data, seed=0, threads=1, **LENGTH)
        return Draws(np.array([posterior[name].draws for name in self.monitored]))

    def by_JAGS(self, path):
        import jags

        return lambda data: Draws(*jags.sample(self.for_jags, data, self.monitored, 1, **LENGTH))

    def by_NumPyro(self, path):
        jax = with_jax()
        from numpyro import distributions, infer, sample

        def model(shop, price, sold):
            mean, spread = sample("mean", distributions.Normal(0, 2)), sample("spread", distributions.HalfNormal(1))
            effect = sample("effect", distributions.Normal(mean, spread), sample_shape=(len(shop) // 20,))
            rate = jax.numpy.exp(effect[shop - 1] + sample("slope", distributions.Normal(0, 1)) * price)
            sample("sold", distributions.Poisson(rate), obs=sold)

        @jax.jit
        def chain(key, *columns):
            """Compiled whole, so that new data compiles nothing."""
            run = infer.MCMC(infer.NUTS(model), num_warmup=LENGTH["warmup"], num_samples=LENGTH["draws"])
            run.progress_bar = False
            run.run(key, *columns)
            return jax.numpy.stack([run.get_samples()[name] for name in self.monitored])

        def solve(data):
            columns = [np.asarray(data[name]) for name in ("shop", "price", "sold")]
            return Draws(np.stack([chain(jax.random.key(at), *columns) for at in range(LENGTH["chains"])], axis=1))

        return solve

    def check(self, ours, theirs):
        assert (np.abs(np.asarray(ours) - np.asarray(theirs)) < 0.4 * theirs.values.std(axis=(1, 2))).all()

    def cost(self, seconds, answer):
        from hierarchies import for_effective_draws

        return for_effective_draws(answer.values, answer.seconds or seconds)


TASKS = [FitMixture, Mode, Variational, Expectations, Multilevel]
