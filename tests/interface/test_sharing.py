"""One model on several threads, one cache among several processes, and many models in one process."""

import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ppl
from ppl import library

SAMPLING = {"seed": 1, "warmup": 60, "draws": 60}


def means(posterior):
    found = []
    for name in posterior:
        try:
            found.append(posterior[name].mean)
        except ppl.ModelError:
            found.append(posterior[name].probs)
    return np.concatenate([np.hstack(each) if isinstance(each, list) else np.ravel(each) for each in found])


@pytest.fixture
def restless():
    """Threads take turns so often that a race has every chance."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def assert_threads_agree(load, ask, cases):
    alone = [ask(load(), case) for case in cases]
    model = load()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: ask(model, case), cases * 4))
    for found, expected in zip(together, alone * 4):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    assert gc.isenabled()


def variants(name):
    """The library's data, with its last list in three orders."""
    data = json.loads(library.sample_data(name).read_text())
    nodes = [node.name for node in ppl.load(name).compilations.plain.program.nodes]
    key = [key for key in nodes if isinstance(data.get(key), list)][-1]
    return [data | {key: data[key][turn:] + data[key][:turn]} for turn in range(3)]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("enumerate", {}),
        *(slow(method, {}) for method in ("auto", "junction-tree", "eliminate", "belief-propagation", "variational")),
        *(slow(method, SAMPLING) for method in ("gibbs", "mh")),
        *(slow(method, {"draws": 500}) for method in ("likelihood-weighting", "rejection")),
    ],
)
def test_threads_share_a_network(method, options, restless):
    def ask(model, data):
        return means(model.infer(data, method=method, **{"seed": 1} | options))

    assert_threads_agree(lambda: ppl.load("burglary"), ask, [{}, {"JohnCalls": True}, {"JohnCalls": False}])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("casino", "forward-backward", {}),
        ("local_level", "linear-gaussian", {}),
        ("eight_schools", "nuts", SAMPLING),
        ("eight_schools", "gibbs", SAMPLING),
        ("eight_schools", "mh", SAMPLING),
        ("eight_schools", "likelihood-weighting", {"draws": 500}),
        ("mixture", "gibbs", SAMPLING),
        ("bayesian_gaussian", "variational", {}),
        ("lda", "variational", {"max_iter": 5, "restarts": 1}),
        ("lda", "gibbs", {"warmup": 10, "draws": 10}),
    ],
)
def test_threads_share_a_model_with_plates(name, method, options, restless):
    def ask(model, data):
        return means(model.infer(data, method=method, **{"seed": 1} | options))

    assert_threads_agree(lambda: ppl.load(name), ask, variants(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["casino", "local_level", "poisson_hmm"])
def test_threads_share_a_model_that_they_fit(name, restless):
    def ask(model, data):
        return model.fit(data, seed=1, max_iter=4, restarts=1).log_likelihood

    assert_threads_agree(lambda: ppl.load(name), ask, variants(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["casino", "local_level", "logistic_regression"])
def test_threads_share_a_model_that_they_maximise(name, restless):
    assert_threads_agree(lambda: ppl.load(name), lambda model, data: model.map(data).log_joint, variants(name))


@pytest.mark.slow
def test_threads_share_a_model_under_expectation_propagation(restless):
    text = "node a ~ Normal(0, 1)\nnode b ~ Normal(a, 1)\nnode y ~ Normal(b, 1)\nobserve a > 0"
    cases = [{"y": value} for value in (0.0, 1.0, 2.0)]
    assert_threads_agree(lambda: ppl.parse(text), lambda model, data: means(model.infer(data, method="ep")), cases)


def runs(cache, count=1):
    words = [sys.executable, "-m", "ppl", "run", "casino", "--method", "forward-backward", "--json"]
    settings = os.environ | {"PPL_CACHE_DIR": str(cache)}
    started = [
        subprocess.Popen(words, env=settings, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(count)
    ]
    outputs = [each.communicate() for each in started]
    assert [each.returncode for each in started] == [0] * count, outputs
    assert all(line.startswith(b"ppl: compiling") for _, errors in outputs for line in errors.splitlines())
    return outputs


@pytest.mark.slow
def test_a_shared_damaged_or_unwritable_cache_only_costs_time(tmp_path):
    (expected, _), (other, _) = runs(cache := tmp_path / "cache", 2)
    assert expected == other and runs(cache) == [(expected, b"")]
    files = [path for path in cache.rglob("*") if path.is_file()]
    for path in files:
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    assert len(files) > 1 and runs(cache)[0][0] == expected
    assert runs(cache) == [(expected, b"")]
    # Not even root can make a folder inside a file.
    assert runs(files[0] / "cache")[0][0] == expected


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_thousand_models_leave_nothing_behind():
    def after(numbers):
        for number in numbers:
            text = f"node x{number} ~ Gamma({2 + number / 1000}, 1)\nnode y ~ Normal(x{number}, 1)"
            method = "nuts" if number % 10 == 0 else "gibbs"
            ppl.parse(text).infer({"y": 1}, method=method, warmup=5, draws=5, chains=1)
        gc.collect()
        with open("/proc/self/statm") as file:
            return len(gc.get_objects()), int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    (objects, size), (later_objects, later_size) = after(range(200)), after(range(200, 1000))
    print(objects, later_objects, size, later_size)
    assert later_objects - objects < 800 and later_size - size < 8 << 20


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it limits the size of files")
@pytest.mark.parametrize("ending", ["SIG_IGN", "SIG_DFL"])
def test_a_full_disk_or_a_kill_part_way_damages_no_file(ending, tmp_path):
    """A write past the limit fails, or with the signal's default action kills the process."""
    results, models = ["r.ppl", "r.json", "r.csv", "r.txt"], ["m.pgm", "m.bif", "m.bif.gz", "m.net", "m.xdsl", "m.uai"]
    script = f"""if True:
        import os, resource, signal, ppl
        model = ppl.load("asia")
        posterior = model.infer()
        for name in {results + models}:
            if not os.fork():
                signal.signal(signal.SIGXFSZ, signal.{ending})
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))
                try:
                    (posterior if name in {results} else model).save(name)
                except ppl.Error as error:
                    os._exit(7 * ("too large" in str(error)))
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)"""
    for name in results + models:
        (tmp_path / name).write_text("earlier")
    codes = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()
    assert codes == ["7" if ending == "SIG_IGN" else "-25"] * len(results + models)
    assert {(tmp_path / name).read_text() for name in results + models} == {"earlier"}
    assert ending == "SIG_DFL" or len(list(tmp_path.iterdir())) == len(codes)
