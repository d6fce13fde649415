"""Kalman smoothing and filtering beside statsmodels and dynamax: means and variances of every state, for new data.

Each keeps what does not depend on the observations: our model, statsmodels' matrices, dynamax's compiled code.
"""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[_name] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"

import numpy as np  # noqa: E402

import ppl  # noqa: E402

_STEP = """
  node x[{at}, K] ~ if first(t) then MvNormal(start, Q) else MvNormal(A @ x[{at} - 1], Q)
  node y[{at}, P] ~ MvNormal({H} @ x[{at}], R)
"""
_SECONDS = 0.25
Run = Callable[[Any], tuple[Any, Any]]


class Case(NamedTuple):
    states: int
    outputs: int
    steps: int
    series: int = 1
    # "gaps", "ragged" or "varying", for an observation matrix that changes with time.
    twist: str = ""

    def __str__(self) -> str:
        return f"{self.states:2} states, {self.outputs:2} outputs, {self.series} x {self.steps} {self.twist}"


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


def ours(case: Case, given: dict[str, Any], is_filtered: bool) -> Run:
    times, design = "T[s]" if case.twist == "ragged" else "T", "H[t]" if case.twist == "varying" else "H"
    step = _STEP.format(at="s, t" if case.series > 1 else "t", H=design)
    plate = f"plate s in S, t in {times}" if case.series > 1 else "plate t in T"
    inputs = f"data start[K]; data A[K, K]; data Q[K, K]; data R[P, P]; data H[{'T, ' * (design != 'H')}P, K]"
    model, options = ppl.parse(f"{inputs}\n{plate} {{{step}}}"), {"filtered": True} if is_filtered else {}

    def run(y: Any) -> tuple[Any, Any]:
        x = model.infer({**given, "y": y}, **options)["x"]
        return x.mean, x.sd

    return run


def statsmodels(case: Case, given: dict[str, Any], is_filtered: bool) -> Run:
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother

    def one(y: Any) -> tuple[Any, Any]:
        model = KalmanSmoother(case.outputs, case.states, smoother_output=SMOOTHER_STATE | SMOOTHER_STATE_COV)
        model.bind(np.ascontiguousarray(y))
        model["design"] = given["H"].transpose(1, 2, 0) if case.twist == "varying" else given["H"]
        model["transition"], model["selection"] = given["A"], np.eye(case.states)
        model["state_cov"], model["obs_cov"] = given["Q"], given["R"]
        model.initialize_known(given["start"], given["Q"])
        if is_filtered:
            found = model.filter()
            return found.filtered_state.T, np.sqrt(found.filtered_state_cov.diagonal())
        found = model.smooth()
        return found.smoothed_state.T, np.sqrt(found.smoothed_state_cov.diagonal())

    return one if case.series == 1 else lambda ys: tuple(zip(*map(one, ys)))


def dynamax(case: Case, given: dict[str, Any], is_filtered: bool) -> Run | None:
    if case.twist in ("gaps", "ragged"):
        return None
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, lgssm_smoother, make_lgssm_params

    params = make_lgssm_params(*(jax.numpy.asarray(given[name]) for name in ("start", "Q", "A", "Q", "H", "R")))

    def one(params: Any, y: Any) -> tuple[Any, Any]:
        found, kind = (lgssm_filter(params, y), "filtered") if is_filtered else (lgssm_smoother(params, y), "smoothed")
        return getattr(found, f"{kind}_means"), getattr(found, f"{kind}_covariances").diagonal(axis1=1, axis2=2) ** 0.5

    compiled = jax.jit(jax.vmap(one, (None, 0)) if case.series > 1 else one)
    return lambda y: jax.block_until_ready(compiled(params, y))


def timed(case: Case, run: Run) -> tuple[float, float, Any]:
    """The first call, the median of the later ones, and the first answer."""
    times: list[float] = []
    while len(times) < 3 or (sum(times[1:]) < _SECONDS and len(times) < 200):
        y, start = observations(case, len(times)), time.process_time()
        found = run(y)
        times.append(time.process_time() - start)
        if len(times) == 1:
            first = np.concatenate([np.ravel(row) for part in found for row in (part if case.series > 1 else [part])])
    return times[0], float(np.median(times[1:])), first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filtered", action="store_true", help="filter, in place of smoothing")
    parser.add_argument("--without", nargs="*", default=[], help="peers to leave out")
    options = parser.parse_args()
    entrants = [each for each in (ours, statsmodels, dynamax) if each.__name__ not in options.without]
    # So that no case pays for imports.
    for entrant in entrants:
        entrant(CASES[0], system(CASES[0]), options.filtered)(observations(CASES[0], 0))
    print(f"{'ms: first call, then median':44}", *(f"{each.__name__:>18}" for each in entrants), "  ratios")
    ratios = []
    for case in CASES:
        runs = [entrant(case, system(case), options.filtered) for entrant in entrants]
        own, *peers = results = [run and timed(case, run) for run in runs]
        for peer in filter(None, peers):
            np.testing.assert_allclose(own[2], peer[2], atol=1e-5)
        ratios.append([min((peer[at] for peer in peers if peer), default=np.nan) / own[at] for at in (0, 1)])
        cells = (f"{each[0] * 1e3:9.1f}{each[1] * 1e3:9.3f}" if each else " " * 18 for each in results)
        print(f"{case!s:44}", *cells, f"{ratios[-1][0]:6.1f}{ratios[-1][1]:6.1f}", flush=True)
    print("geometric means:", np.exp(np.log(ratios).mean(axis=0)).round(1))


if __name__ == "__main__":
    main()
