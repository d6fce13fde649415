"""Work on executors gives the local answer."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import ppl
from ppl import library, progress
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
SERIES = """
param drift: positive ~ Gamma(2, 1)
param noise: positive
plate s in S {
  plate t in T[s] {
    node x[s, t] ~ Normal(if first(t) then 0 else x[s, t - 1], drift)
    node y[s, t] ~ Normal(x[s, t], noise)
  }
}
"""
FIELD = """
param tie: real ~ Normal(0, 1)
param lean: real
node a: {u, v}
node b: {u, v}
factor exp(tie * (a == b) + lean * (b == u))
"""
rng = np.random.default_rng(0)
Y, X = rng.normal(size=300) + 4 * (rng.random(300) < 0.3), rng.normal(size=300)
START = {"w": [0.5, 0.5], "mu": [-1, 3], "sd": [1, 1]}


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    local["scheduler_kwargs"]["dashboard"] = False
    with (
        # The cluster would otherwise give up for good a worker that is found dead twice in a while.
        pytest.importorskip("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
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
    "series": (SERIES, lambda: {"y": [X[rows].cumsum() + Y[rows] for rows in np.split(np.arange(300), [50, 170])]}),
    "field": (FIELD, cases),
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


@pytest.mark.slow
@pytest.mark.parametrize("job", ["series", "field"])
def test_partitioned_series_and_fields(executor, job):
    model, data = ppl.parse(JOBS[job][0]), JOBS[job][1]()
    parts = [{name: each[rows] for name, each in data.items()} for rows in (slice(2), slice(2, None))]
    assert_same(model.fit(ppl.partitions(parts), executor=executor), model.fit(data), 1e-4)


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
    client.wait_for_workers(2, timeout=120)
    model, data = ppl.parse(MIXTURE), {"y": Y, **START}
    calm = model.fit(data, executor=client)
    calls, token = interrupting("fitting", 3, lambda: kill_one(client))
    found = model.fit(data, executor=client)
    progress.listener.reset(token)
    client.wait_for_workers(2, timeout=120)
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
    client.wait_for_workers(2, timeout=120)
    model, options = ppl.parse(SCHOOLS), {"method": "nuts", "seed": 2, "draws": 300}
    calls, token = interrupting("sampling", 3, lambda: kill_one(client))
    found = model.infer({"y": Y[:8]}, executor=client, **options)
    progress.listener.reset(token)
    client.wait_for_workers(2, timeout=120)
    assert len(calls) > 3
    np.testing.assert_array_equal(found["u"].draws, model.infer({"y": Y[:8]}, **options)["u"].draws)


WORDS = np.random.default_rng(1).integers(7, size=(30, 40)) + 6 * (np.arange(30) % 3)[:, None]
VARIATIONAL = {"method": "variational", "seed": 2}


def assert_same_means(found, local, names, tolerance=1e-8):
    for name in names:
        np.testing.assert_allclose(found[name].flat_moments, local[name].flat_moments, atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["lda", "mixture", "supervised_topics", "dynamic_topics", "linear_regression", "logistic_regression"]
)
def test_variational_equals_local(executor, name):
    model, data, options = ppl.load(name), library.sample_data(name), {"restarts": 2, "max_iter": 35, **VARIATIONAL}
    found, local = (model.infer(data, executor=each, **options) for each in (executor, None))
    assert "2 shards" in found.answer.note
    np.testing.assert_allclose(found.trace, local.trace, rtol=1e-8)
    assert_same_means(found, local, list(local), 1e-5)


@pytest.mark.slow
def test_variational_fit_equals_local(executor):
    found, local = (ppl.parse(MIXTURE).fit({"y": Y}, executor=each, **VARIATIONAL) for each in (executor, None))
    assert "2 shards" in found.notes[-1]
    assert_same(found, local)


@pytest.mark.slow
@pytest.mark.parametrize("text", [SCHOOLS, LAGGED.replace("param b: real", "node b ~ Normal(0, 1)")])
def test_variational_stays_whole_if_the_plate_is_tied(executor, text):
    found, local = (ppl.parse(text).infer({"y": Y[:8]}, executor=each, **VARIATIONAL) for each in (executor, None))
    assert "caller alone" in found.answer.note and found.trace == local.trace


@pytest.mark.slow
def test_a_partitioned_regression_has_the_exact_posterior(executor):
    model = ppl.parse(
        "data x[N, P]: real\nnode b[P] ~ Normal(0, 2)\n"
        "plate n in N { node y[n] ~ Normal(sum(p in P: x[n, p] * b[p]), 1) }"
    )
    x = np.column_stack([X, X + Y / 9, np.where(np.arange(300) < 40, 0, 1e4 * np.sin(Y))])
    parts = [{"x": x[rows], "y": Y[rows]} for rows in (slice(40), slice(40, 200), slice(200, 300))]
    found, exact = model.infer(ppl.partitions(parts), executor=executor, **VARIATIONAL), model.infer({"x": x, "y": Y})
    np.testing.assert_allclose(found["b"].flat_moments, exact["b"].flat_moments, rtol=1e-6)
    assert found.approximate_log_evidence == pytest.approx(exact.log_evidence)
    assert list(found) == ["b"] and found["b[0] + b[1]"].sd == pytest.approx(exact["b[0] + b[1]"].sd, rel=0.05)
    for part_only in (lambda: found["y"], lambda: found["sum(n in N: y[n])"], found.log_joint, found.simulate):
        with pytest.raises(ppl.Intractable, match="stayed on the workers"):
            part_only()


@pytest.mark.slow
def test_mixtures_over_partitioned_rows(executor, tmp_path):
    for at, part in enumerate(np.split(Y, [40, 200])):
        np.savetxt(tmp_path / f"part-{at}.csv", part, header="y", comments="")
    model, parts, options = ppl.load("mixture"), ppl.partitions(tmp_path / "part-*.csv"), {"tol": 1e-12, **VARIATIONAL}
    found = model.infer(parts, ["mean", "weight", "z"], executor=executor, **options)
    assert_same_means(found, model.infer({"y": Y}, **options), ["mean", "weight", "z"], 1e-3)
    fitted = ppl.parse(MIXTURE).fit([parts, START], executor=executor, **options)
    assert_same(fitted, ppl.parse(MIXTURE).fit({"y": Y, **START}, **options), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, -1])
def test_only_some_partitions_may_have_labels(executor, step):
    labels, model = np.where(np.arange(300) < 100, Y > 2, np.nan), ppl.load("mixture")
    parts = ppl.partitions([{"y": Y[:100], "z": labels[:100]}, {"y": Y[100:]}][::step])
    found = model.infer(parts, executor=executor, tol=1e-12, **VARIATIONAL)
    assert_same_means(found, model.infer({"y": Y, "z": labels}, tol=1e-12, **VARIATIONAL), ["mean", "weight"], 1e-4)


@pytest.mark.slow
def test_topics_of_partitioned_texts(executor, tmp_path):
    """The first partition lacks a word of each topic."""
    letters = np.array([f"w{letter * 3}" for letter in "abcdefghijklmnopqrs"])
    lines = [" ".join(letters[row[row % 6 != 3] if at < 6 else row]) + "\n" for at, row in enumerate(WORDS)]
    for name, own in {"part-0": lines[:6], "part-1": lines[6:17], "part-2": lines[17:], "whole": lines}.items():
        (tmp_path / f"{name}.txt").write_text("".join(own))
    model, options = ppl.load("lda"), {"targets": ["phi", "theta"], **VARIATIONAL}
    found = model.infer([ppl.partitions(tmp_path / "part-*.txt"), {"K": 3}], executor=executor, **options)
    local = model.infer([tmp_path / "whole.txt", {"K": 3}], **options)
    order = found["theta"].mean[:3].argmax(axis=1)[local["theta"].mean[:3].argmax(axis=1).argsort()]
    assert found.approximate_log_evidence == pytest.approx(local.approximate_log_evidence)
    np.testing.assert_allclose(found["phi"].mean[order], local["phi"].mean, atol=1e-4)
    np.testing.assert_allclose(found["theta"].mean[:, order], local["theta"].mean, atol=1e-4)
    assert "theta[29" in found.summary().show(None)


@pytest.mark.slow
@pytest.mark.parametrize("turn", [2, 25])
def test_variational_survives_a_lost_worker(client, turn):
    client.wait_for_workers(2, timeout=120)
    model, options = ppl.parse(TOPICS), {"executor": client, "restarts": 1, "targets": "theta", **VARIATIONAL}
    parts = ppl.partitions([{"w": part} for part in np.split(WORDS, 3)])
    calm = model.infer(parts, **options)
    calls, token = interrupting("warming up", turn, lambda: kill_one(client))
    found = model.infer(parts, **options)
    progress.listener.reset(token)
    client.wait_for_workers(2, timeout=120)
    assert len(calls) > turn and found.trace == calm.trace
    assert_same_means(found, calm, ["theta"], 0)


def test_variational_shards_that_are_lost_catch_up():
    model = ppl.parse(
        "node b ~ Gamma(1, 1)\nplate n in N {\n  node u[n] ~ Gamma(30, b)\n  node y[n] ~ Poisson(u[n])\n}"
    )
    data, options = {"y": np.arange(12)}, {"max_iter": 40, "tol": 0, **VARIATIONAL}
    calls, token = interrupting("raising the bound", 33, module._kept.clear)
    with ThreadPoolExecutor(2) as pool:
        found = model.infer(data, executor=pool, **options)
    progress.listener.reset(token)
    assert len(calls) > 33 and "2 shards" in found.answer.note
    assert_same_means(found, model.infer(data, **options), "bu", 1e-10)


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
@pytest.mark.parametrize("method", ["auto", "likelihood-weighting"])
def test_sampled_predictions_equal_local(executor, method):
    model = ppl.parse("node u ~ Normal(0, 1)\nnode x ~ StudentT(4, u, 1)\nnode y ~ Normal(x, 1)")
    # An intervention keeps the rows apart.
    options = {"method": method, "seed": 1} | ({} if method == "auto" else {"do": {"u": 1}})
    table = {"y": X[:5]} | ({"u": Y[:5]} if method == "auto" else {})
    found, local = (model.predict(table, ["x", "x > 0"], executor=each, **options) for each in (executor, None))
    assert not found.exact and found.converged
    np.testing.assert_array_equal(found.to_pandas(), local.to_pandas())


@pytest.mark.slow
def test_a_pool_that_loses_a_process_says_so():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        victim = pool.submit(os.getpid).result()
        _, token = interrupting("fitting", 2, lambda: os.kill(victim, signal.SIGKILL))
        with pytest.raises(ppl.Error, match="the executor failed: BrokenProcessPool"):
            ppl.parse(MIXTURE).fit({"y": Y, **START}, executor=pool)
        progress.listener.reset(token)


@pytest.mark.slow
@pytest.mark.parametrize("is_first_local", [False, True])
def test_a_checkpoint_resumes_on_an_executor(executor, tmp_path, is_first_local):
    model, options = ppl.parse(SCHOOLS), {"data": {"y": Y[:8]}, "method": "nuts", "seed": 2, "draws": 300}
    options["checkpoint"] = tmp_path / "run.checkpoint"
    _, token = interrupting("sampling", 9, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.infer(executor=None if is_first_local else executor, **options)
    progress.listener.reset(token)
    assert options["checkpoint"].exists()
    found = model.infer(executor=executor, **options)
    np.testing.assert_array_equal(found["u"].draws, model.infer(**options | {"checkpoint": None})["u"].draws)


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
    with pytest.raises(ppl.ModelError, match="read by workers"):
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
    (tmp_path / "y.csv").write_text("y\n" + "\n".join(map(str, Y)))
    (tmp_path / "mean.pgm").write_text("node m ~ Normal(0, 9)\nplate n in N { node y[n] ~ Normal(m, 1) }")
    whole, parted = (
        printed(f"run mean.pgm --method variational {how}") for how in ("y.csv", "--partitions y*" + there)
    )
    assert parted.split("\n\n")[0] == whole.split("\n\n")[0]
    assert main(("run m.pgm" + there).split()) == 1
    assert (
        printed("fit m.pgm --partitions t*.csv" + there).split("\n\n")[0] == printed("fit m.pgm t.csv").split("\n\n")[0]
    )


@pytest.mark.parametrize(
    ("slope", "mean"),
    [
        ("param b: real", "b * (x[i] - mean(x))"),
        ("param b: real\nlet z[N] = x / sd(x)", "b * z[i]"),
        ("node b ~ Normal(0, 9)", "b * (x[i] - mean(x))"),
        ("node b ~ Normal(0, 1 / size(N))", "b"),
        ("node b ~ Normal(max(x), 1)", "b"),
    ],
)
def test_partitions_refuse_what_needs_the_whole_plate(slope, mean):
    model = ppl.parse(f"data x[N]: real\n{slope}\nplate i in N {{ node y[i] ~ Normal({mean}, 1) }}")
    parts = ppl.partitions([{"x": [0, 1], "y": [0, 1]}, {"x": [8, 9], "y": [8, 9]}])
    verb, options = (model.fit, {}) if "param" in slope else (model.infer, VARIATIONAL)
    with ThreadPoolExecutor(1) as pool, pytest.raises(ppl.ModelError, match="the whole of `N`"):
        verb(parts, executor=pool, **options)
