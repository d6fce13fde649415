"""Work on executors gives the local answer."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import ppl
from ppl import progress
from ppl import workers as module
from ppl.cli.main import main

MIXTURE = """
domain K = 1..2
param w[K]: simplex ~ Dirichlet([3, 3])
param mu[K]: real
param sd[K]: positive
plate n in N {
  node z[n]: K ~ Categorical(w)
  node y[n] ~ Normal(mu[z[n]], sd[z[n]])
}
"""
LOGISTIC = """
data x[N]: real
param a: real ~ Normal(0, 1)
param b: real
plate n in N { node y[n] ~ Bernoulli(1 / (1 + exp(-a - b * x[n]))) }
"""
SEQUENCES = """
domain K = 1..2
param move[K, K]: simplex
param mu[K]: real
plate s in S {
  plate t in T[s] {
    node z[s, t]: K ~ Categorical(if t == 0 then [0.5, 0.5] else move[z[s, t - 1]])
    node y[s, t] ~ Normal(mu[z[s, t]], 1)
  }
}
"""
LAGGED = "param b: real\nplate n in N { node y[n] ~ Normal(if first(n) then 0 else b * y[n - 1], 1) }"
NETWORK = """
node a: {u, v} ~ Categorical([0.3, 0.7])
node b: {u, v} ~ Categorical(if a == u then [0.9, 0.1] else [0.2, 0.8])
"""
ROWS = "param m: real\nparam s: positive\nnode x ~ Normal(m, s)\nnode y ~ Normal(2 * x, 1)"
rng = np.random.default_rng(0)
Y, X = rng.normal(size=300) + 4 * (rng.random(300) < 0.3), rng.normal(size=300)
START = {"w": [0.5, 0.5], "mu": [-1, 3], "sd": [1, 1]}


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    local["scheduler_kwargs"]["dashboard"] = False
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as found,
    ):
        yield found


@pytest.fixture(
    scope="module", params=["threads", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("processes", "dask"))]
)
def executor(request):
    if request.param == "dask":
        yield request.getfixturevalue("client")
        return
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) if request.param == "threads" else ProcessPoolExecutor(2, spawn) as pool:
        yield pool


def assert_same(found, local, tolerance=1e-6):
    assert found.log_likelihood == pytest.approx(local.log_likelihood, rel=1e-8)
    assert found.trace[-1] == pytest.approx(local.trace[-1], rel=1e-9)
    for name, values in local.params.items():
        np.testing.assert_allclose(found.params[name], values, atol=tolerance)


def cases(count=400):
    table = {name: np.array(each, dtype=object) for name, each in ppl.parse(NETWORK).simulate(n=count, seed=1).items()}
    table["a"][::3] = None
    return table


JOBS = {
    "mixture": (MIXTURE, lambda: {"y": Y}),
    "gradient": (LOGISTIC, lambda: {"x": X, "y": (X + Y > 1).astype(int)}),
    "sequences": (SEQUENCES, lambda: {"y": [Y[:50], Y[50:170], Y[170:]]}),
    "network": (NETWORK, cases),
    "rows": (ROWS, lambda: {"x": np.where(Y > 4, np.nan, X), "y": 2 * X + Y / 4}),
}


@pytest.mark.parametrize(
    "job", [job if job == "network" else pytest.param(job, marks=pytest.mark.slow) for job in JOBS]
)
def test_sharded_fit_equals_local(executor, job):
    model, data = ppl.parse(JOBS[job][0]), JOBS[job][1]()
    found = model.fit(data, restarts=1, executor=executor)
    assert "2 shards" in found.notes[-1]
    assert_same(found, model.fit(data, restarts=1), 1e-4)


@pytest.mark.slow
def test_a_plate_whose_elements_are_tied_is_not_sharded(executor):
    found = ppl.parse(LAGGED).fit({"y": Y}, executor=executor)
    assert "one worker" in found.notes[-1]
    assert found.params["b"] == pytest.approx(Y[1:] @ Y[:-1] / (Y[:-1] @ Y[:-1]))


@pytest.mark.slow
def test_restarts_equal_local(executor):
    model, options = ppl.parse(MIXTURE), {"restarts": 5, "seed": 3}
    found, local = (model.fit({"y": Y}, executor=each, **options) for each in (executor, None))
    assert found.restarts == local.restarts
    assert_same(found, local, 0)


@pytest.mark.slow
def test_partitioned_files(executor, tmp_path):
    for at, part in enumerate(np.split(Y, [40, 200])):
        np.savetxt(tmp_path / f"part-{at}.csv", part, header="y", comments="")
    model = ppl.parse(MIXTURE)
    found = model.fit([ppl.partitions(tmp_path / "part-*.csv"), START], executor=executor)
    assert_same(found, model.fit({"y": Y, **START}))


def test_a_partition_may_show_what_the_first_does_not(executor):
    parts = [{"a": ["u", "u"], "b": ["u", "u"]}, {"a": ["v", "u"], "b": ["v", "v"]}]
    model, whole = ppl.parse(NETWORK), {name: parts[0][name] + parts[1][name] for name in "ab"}
    found = model.fit(ppl.partitions(parts), smoothing="none", executor=executor)
    assert_same(found, model.fit(whole, smoothing="none"))


def interrupting(activity, turn, action):
    calls = []

    def listen(name, _):
        calls.extend([name] * (name == activity))
        if name == activity and len(calls) == turn:
            action()

    return calls, progress.listener.set(listen)


def kill_one(client):
    os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)


@pytest.mark.slow
def test_a_fit_survives_a_lost_worker(client):
    client.wait_for_workers(2)
    model, data = ppl.parse(MIXTURE), {"y": Y, **START}
    calm = model.fit(data, executor=client)
    calls, token = interrupting("fitting", 3, lambda: kill_one(client))
    found = model.fit(data, executor=client)
    progress.listener.reset(token)
    client.wait_for_workers(2)
    assert len(calls) > 3 and found.trace.tolist() == calm.trace.tolist()
    assert not any(client.run(lambda: len(__import__("ppl.workers").workers._kept)).values())


SCHOOLS = """
node m ~ Normal(0, 5)
node s ~ Gamma(2, 1)
plate n in N {
  node u[n] ~ Normal(m, s)
  node y[n] ~ Normal(u[n], 1)
}
"""
TOPICS = """
domain K = 1..3
domain V = 0..19
node phi[K, V] ~ Dirichlet(0.1)
plate d in D {
  node theta[d, K] ~ Dirichlet(0.5)
  plate i in I[d] {
    node z[d, i]: K ~ Categorical(theta[d])
    node w[d, i]: V ~ Categorical(phi[z[d, i]])
  }
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "gibbs", "nuts", "mh"])
def test_chains_give_the_local_draws(executor, method):
    options = {"method": method, "seed": 2, "chains": 3, "draws": None if method == "auto" else 300}
    found, local = (ppl.parse(SCHOOLS).infer({"y": Y[:8]}, executor=each, **options) for each in (executor, None))
    np.testing.assert_array_equal(found["u"].draws, local["u"].draws)


@pytest.mark.slow
def test_collapsed_chains_give_the_local_draws(executor):
    data, options = {"w": np.random.default_rng(1).integers(20, size=(60, 40))}, {"seed": 2, "draws": 40, "warmup": 40}
    found, local = (ppl.parse(TOPICS).infer(data, executor=each, **options) for each in (executor, None))
    np.testing.assert_array_equal(found["phi"].mean, local["phi"].mean)


@pytest.mark.slow
def test_a_sampled_query_equals_local(executor):
    options = {"method": "gibbs", "seed": 1}
    found, local = (ppl.parse(NETWORK).query("P(a = u | b = v)", executor=each, **options) for each in (executor, None))
    assert found == local == pytest.approx(0.03 / 0.59, abs=0.02)


@pytest.mark.slow
def test_chains_survive_a_lost_worker(client):
    client.wait_for_workers(2)
    model, options = ppl.parse(SCHOOLS), {"method": "nuts", "seed": 2, "draws": 300}
    calls, token = interrupting("sampling", 3, lambda: kill_one(client))
    found = model.infer({"y": Y[:8]}, executor=client, **options)
    progress.listener.reset(token)
    client.wait_for_workers(2)
    assert len(calls) > 3
    np.testing.assert_array_equal(found["u"].draws, model.infer({"y": Y[:8]}, **options)["u"].draws)


@pytest.mark.slow
def test_variational_equals_local(executor):
    data = {"w": np.random.default_rng(1).integers(7, size=(30, 40)) + 6 * (np.arange(30) % 3)[:, None]}
    options = {"method": "variational", "seed": 2, "restarts": 1}
    found, local = (ppl.parse(TOPICS).infer(data, executor=each, **options) for each in (executor, None))
    np.testing.assert_allclose(found["phi"].mean, local["phi"].mean, atol=1e-9)
    np.testing.assert_allclose(found["z"].probs[0], local["z"].probs[0], atol=1e-9)
    assert_same(*(ppl.parse(MIXTURE).fit({"y": Y}, executor=each, **options) for each in (executor, None)))
    with pytest.raises(ppl.ModelError, match="only for a plate"):
        ppl.parse(SCHOOLS).infer({"y": Y[:8]}, executor=executor, **options)
    with pytest.raises(ppl.Intractable, match="to partitions"):
        ppl.parse(MIXTURE).fit(ppl.partitions([{"y": Y}]), executor=executor, **options)


def test_shards_are_built_once(executor):
    shards = module.Shards(module.Workers(executor), [list] * 3)
    for _ in range(20):
        shards.each(list.append, 0)
    assert min(shards.each(len)) >= 20
    shards.close()


@pytest.mark.parametrize("job", ["network", pytest.param("gaussian", marks=pytest.mark.slow)])
def test_predictions_equal_local(executor, job):
    gaussian = "node u ~ Normal(0, 1)\nnode x ~ Normal(u, 1)\nnode y ~ Normal(x, 1)"
    text, table, target = (NETWORK, cases(), "a") if job == "network" else (gaussian, {"u": X, "y": Y}, "x")
    found, local = (ppl.parse(text).predict(table, target, executor=each) for each in (executor, None))
    np.testing.assert_allclose(found.to_pandas(), local.to_pandas(), atol=1e-12)
    np.testing.assert_allclose(found.log_evidence, local.log_evidence)


@pytest.mark.slow
def test_bootstrap_equals_local(executor):
    table = ppl.parse(NETWORK).simulate(n=25, seed=1)
    found, local = (ppl.learn_structure(table, bootstrap=12, executor=each) for each in (executor, None))
    assert found.confidence and found.confidence == local.confidence


def test_what_cannot_use_an_executor_says_so():
    model = ppl.parse(NETWORK)
    with ThreadPoolExecutor(1) as pool:
        for verb in (model.infer, model.map, model.simulate, model.explain, model.score, ppl.learn_structure):
            with pytest.raises(ppl.ModelError, match="use an `executor`"):
                verb(cases(9) if verb in (model.score, ppl.learn_structure) else {}, executor=pool)
    with pytest.raises(ppl.Error, match="the executor failed"):
        model.predict(cases(), executor=pool)
    with pytest.raises(ppl.ModelError, match="must be a"):
        model.fit(cases(), executor=2)
    with pytest.raises(ppl.ModelError, match="on workers"):
        model.fit(ppl.partitions([cases()]))
    with pytest.raises(ppl.ModelError, match="once for each"):
        model.fit([ppl.partitions([cases()]), {"a": "u"}], executor=pool)


@pytest.mark.slow
def test_commands_take_a_scheduler(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pgm").write_text(NETWORK)
    (tmp_path / "t.csv").write_text("a,b\n" + "u,u\nv,v\nv,u\nv,v\n" * 20)

    def printed(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    there = f" --scheduler {client.scheduler.address}"
    for line in (
        "predict m.pgm t.csv --log-evidence",
        "learn t.csv --bootstrap 3",
        "run m.pgm --method gibbs --seed 1",
    ):
        assert printed(line + there) == printed(line)
    assert main(("run m.pgm" + there).split()) == 1
    assert (
        printed("fit m.pgm --partitions t*.csv" + there).split("\n\n")[0] == printed("fit m.pgm t.csv").split("\n\n")[0]
    )
