"""Kalman smoothing beside statsmodels and dynamax: means and variances of every state, for new data.

Each keeps what does not depend on the observations: our model, statsmodels' matrices, dynamax's compiled code.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from racing import race, typical
from wide.task import with_jax

import ppl

_STEP = """
  node x[{at}, K] ~ if first(t) then MvNormal(start, Q) else MvNormal(A @ x[{at} - 1], Q)
  node y[{at}, P] ~ MvNormal({H} @ x[{at}], R)
"""
Run = Callable[[Any], tuple[Any, Any]]


class Case(NamedTuple):
    states: int
    outputs: int
    steps: int
    series: int = 1
    # "gaps", "ragged" or "varying", for an observation matrix that changes with time.
    twist: str = ""

    def __str__(self) -> str:
        return f"{self.states} states, {self.outputs} outputs, {self.series} x {self.steps} {self.twist}"


CASES = [
    *(Case(*sizes, steps) for sizes in ((1, 1), (5, 2), (13, 4)) for steps in (100, 10_000)),
    *(Case(30, 10, steps) for steps in (100, 2000)),
    *(Case(*sizes, 2000, 1, "gaps") for sizes in ((1, 1), (13, 4))),
    *(Case(*sizes, 5000, 1, "varying") for sizes in ((2, 1), (13, 1))),
    *(Case(*sizes, 50, 1000) for sizes in ((1, 1), (5, 2), (13, 4))),
    Case(5, 2, 100, 300, "ragged"),
]


def system(case: Case) -> dict[str, Any]:
    rng, n, p = np.random.default_rng(0), case.states, case.outputs
    q, r = rng.normal(size=(n, n)), rng.normal(size=(p, p))
    design = rng.normal(size=(case.steps, p, n) if case.twist == "varying" else (p, n))
    spreads = {"Q": q @ q.T / n + np.eye(n), "R": r @ r.T / p + np.eye(p)}
    return {"start": np.zeros(n), "A": 0.95 * np.linalg.qr(q)[0], "H": design, **spreads}


def observations(case: Case, seed: int) -> Any:
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(case.series, case.steps, case.outputs))
    if case.twist == "gaps":
        y[rng.random(y.shape) < 0.1] = np.nan
    if case.twist == "ragged":
        return [row[: rng.integers(case.steps // 5, case.steps)] for row in y]
    return y if case.series > 1 else y[0]


def ours(case: Case, given: dict[str, Any]) -> Run:
    times, design = "T[s]" if case.twist == "ragged" else "T", "H[t]" if case.twist == "varying" else "H"
    step = _STEP.format(at="s, t" if case.series > 1 else "t", H=design)
    plate = f"plate s in S, t in {times}" if case.series > 1 else "plate t in T"
    inputs = f"data start[K]; data A[K, K]; data Q[K, K]; data R[P, P]; data H[{'T, ' * (design != 'H')}P, K]"
    model = ppl.parse(f"{inputs}\n{plate} {{{step}}}")

    def run(y: Any) -> tuple[Any, Any]:
        x = model.infer({**given, "y": y}, threads=1)["x"]
        return x.mean, x.sd

    return run


def statsmodels(case: Case, given: dict[str, Any]) -> Run:
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother

    def one(y: Any) -> tuple[Any, Any]:
        model = KalmanSmoother(case.outputs, case.states, smoother_output=SMOOTHER_STATE | SMOOTHER_STATE_COV)
        model.bind(np.ascontiguousarray(y))
        model["design"] = given["H"].transpose(1, 2, 0) if case.twist == "varying" else given["H"]
        model["transition"], model["selection"] = given["A"], np.eye(case.states)
        model["state_cov"], model["obs_cov"] = given["Q"], given["R"]
        model.initialize_known(given["start"], given["Q"])
        found = model.smooth()
        return found.smoothed_state.T, np.sqrt(found.smoothed_state_cov.diagonal())

    return one if case.series == 1 else lambda ys: tuple(zip(*map(one, ys)))


def dynamax(case: Case, given: dict[str, Any]) -> Run | None:
    if case.twist in ("gaps", "ragged"):
        return None
    jax = with_jax()
    from dynamax.linear_gaussian_ssm.inference import lgssm_smoother, make_lgssm_params

    params = make_lgssm_params(*(jax.numpy.asarray(given[name]) for name in ("start", "Q", "A", "Q", "H", "R")))

    def one(params: Any, y: Any) -> tuple[Any, Any]:
        found = lgssm_smoother(params, y)
        return found.smoothed_means, found.smoothed_covariances.diagonal(axis1=1, axis2=2) ** 0.5

    compiled = jax.jit(jax.vmap(one, (None, 0)) if case.series > 1 else one)
    return lambda y: jax.block_until_ready(compiled(params, y))


def races(folder):
    for case in CASES:
        runs = {entrant.__name__: entrant(case, system(case)) for entrant in (ours, statsmodels, dynamax)}
        times, answers = {}, []
        for name, run in runs.items():
            if run:
                times[name], found = typical(run, partial(observations, case))
                rows = (row for part in found for row in (part if case.series > 1 else [part]))
                answers.append(np.concatenate([np.ravel(row) for row in rows]))
                np.testing.assert_allclose(answers[0], answers[-1], atol=1e-5)
        yield race("Kalman smoothing", f"{len(CASES)} kinds, with 1 to 30 states", str(case), times.pop("ours"), times)
