"""A hidden Markov model of counts beside hmmlearn and dynamax, and a seasonal trend beside statsmodels."""

import numpy as np

from wide.task import Task, with_jax

RATES = np.array([0.5, 2, 5, 11, 20])
START, MOVES = np.full(5, 0.2), 0.85 * np.eye(5) + 0.03
EM_STEPS, SEASONS, AHEAD = 10, 7, 28


class OnCounts(Task):
    unit, sizes = "steps", (500, 500_000)
    model = f"""
    domain regimes = 5
    param start[regimes]: simplex = {START.tolist()}
    param move[regimes, regimes]: simplex = {MOVES.tolist()}
    param rate[regimes]: positive = {RATES.tolist()}
    plate t in days {{
      node regime[t] ~ if first(t) then Categorical(start) else Categorical(move[regime[t - 1]])
      node calls[t] ~ Poisson(rate[regime[t]])
    }}"""

    def sample(self, size, rng):
        return {"calls": rng.poisson(RATES[rng.integers(5, size=size // 10)].repeat(10))}

    def by_hmmlearn(self, path):
        from hmmlearn.hmm import PoissonHMM

        def solve(data):
            peer = PoissonHMM(5, implementation="scaling", init_params="", n_iter=EM_STEPS, tol=-np.inf)
            peer.startprob_, peer.transmat_, peer.lambdas_ = START, MOVES, RATES[:, None]
            return self.with_hmmlearn(peer, np.asarray(data["calls"])[:, None])

        return solve

    def by_dynamax(self, path):
        jax = with_jax()
        from dynamax import hidden_markov_model

        def logs(calls, rates=RATES):
            return jax.scipy.stats.poisson.logpmf(calls[:, None], rates)

        compiled = jax.jit(lambda calls: self.with_dynamax(hidden_markov_model, logs, calls))
        return lambda data: np.asarray(compiled(np.asarray(data["calls"])))


class Smooth(OnCounts):
    feature, typed = "smooth a hidden Markov model", "P(regime)"
    command = "run {model} {data} -t regime --threads 1 --out {out}"

    def ours(self, model, data):
        return model.infer(data, threads=1)["regime"].probs

    def with_hmmlearn(self, peer, calls):
        return peer.predict_proba(calls)

    def with_dynamax(self, peer, logs, calls):
        return peer.hmm_smoother(START, MOVES, logs(calls)).smoothed_probs


class Viterbi(OnCounts):
    feature, command, typed = "Viterbi", "map {model} {data} --threads 1 --out {out}", ":map"

    def ours(self, model, data):
        return model.map(data, threads=1)["regime"]

    def with_hmmlearn(self, peer, calls):
        return peer.decode(calls)[1]

    def with_dynamax(self, peer, logs, calls):
        return peer.hmm_posterior_mode(START, MOVES, logs(calls))

    def check(self, ours, theirs):
        assert np.mean(ours == theirs) > 0.999


class BaumWelch(OnCounts):
    feature, sizes = "EM for a hidden Markov model", (500, 100_000)
    command = f"fit {{model}} {{data}} --max-iter {EM_STEPS} --tol 0 --threads 1 --out fitted.pgm"
    typed = f":fit {{data}} max_iter={EM_STEPS} tol=0"

    def ours(self, model, data):
        return model.fit(data, max_iter=EM_STEPS, tol=0, threads=1).params["rate"]

    def with_hmmlearn(self, peer, calls):
        return peer.fit(calls).lambdas_

    def with_dynamax(self, peer, logs, calls):
        def step(_, tables):
            found = peer.hmm_smoother(*tables[:2], logs(calls, tables[2]))
            moves, weights = found.trans_probs, found.smoothed_probs
            return found.initial_probs, moves / moves.sum(axis=1, keepdims=True), calls @ weights / weights.sum(axis=0)

        return with_jax().lax.fori_loop(0, EM_STEPS, step, (START, MOVES, RATES))[2]


class OnSales(Task):
    """A level and a weekly pattern, with a diffuse start."""

    unit, sizes, tolerance = "steps", (140, 70_000), 1e-4
    variances = 1.0, 0.1, 0.01
    model = f"""
    param noise: positive = {variances[0]}; param drift: positive = {variances[1]}
    param wear: positive = {variances[2]}
    plate t in days {{
      node level[t] ~ if first(t) then Flat() else Normal(level[t - 1], var=drift)
      node weekly[t] ~ if t < 6 then Flat() else Normal(-sum(j in 1..6: weekly[t - j]), var=wear)
      node sales[t] ~ Normal(level[t] + weekly[t], var=noise)
    }}"""

    def sample(self, size, rng):
        weekly = rng.normal(0, 0.3, (size // SEASONS, SEASONS)).cumsum(axis=0)
        weekly -= weekly.mean(axis=1, keepdims=True)
        return {"sales": rng.normal(0, 0.4, size).cumsum() + weekly.ravel() + rng.normal(size=size)}

    def by_statsmodels(self, path):
        from statsmodels.tsa.statespace.structural import UnobservedComponents

        def solve(data):
            peer = UnobservedComponents(np.asarray(data["sales"]), "llevel", seasonal=SEASONS, use_exact_diffuse=True)
            return self.with_statsmodels(peer)

        return solve


class Kalman(OnSales):
    feature, typed = "Kalman smoothing", "P(level)"
    command = "run {model} {data} -t level --threads 1 --out {out}"

    def ours(self, model, data):
        level = model.infer(data, threads=1)["level"]
        return np.column_stack([level.mean, level.sd])

    def with_statsmodels(self, peer):
        found = peer.smooth(self.variances, return_ssm=True)
        return np.column_stack([found.smoothed_state[0], np.sqrt(found.smoothed_state_cov[0, 0])])

    def check(self, ours, theirs):
        """The two start their weekly patterns a few days apart."""
        np.testing.assert_allclose(ours[70:], theirs[70:], atol=0.01)


class Forecast(OnSales):
    feature, tolerance = "`forecast`", 0.01
    command = f"forecast {{model}} {{data}} -n {AHEAD} -t sales --threads 1 --out {{out}}"

    def ours(self, model, data):
        sales = model.forecast(data, AHEAD, targets="sales", threads=1)["sales"]
        return np.column_stack([sales.mean, sales.sd])

    def with_statsmodels(self, peer):
        found = peer.filter(self.variances, cov_type="none").get_forecast(AHEAD)
        return np.column_stack([found.predicted_mean, found.se_mean])


class FitSeries(OnSales):
    feature, sizes, tolerance = "`fit` a state-space model", (140, 7000), 0.05
    command, typed = "fit {model} {data} --threads 1 --out fitted.pgm", ":fit {data}"

    def ours(self, model, data):
        return list(model.fit(data, threads=1).params.values())

    def with_statsmodels(self, peer):
        return peer.fit(self.variances, disp=False, return_params=True)


TASKS = [Smooth, Viterbi, BaumWelch, Kalman, Forecast, FitSeries]
