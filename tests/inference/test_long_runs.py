"""Ctrl-C and checkpoints. The reference is always the same run, left alone."""

import itertools
import json
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import ppl
from ppl import interrupts, library, progress
from ppl.backends.mcmc import checkpoints, driver, sweeping
from ppl.backends.mcmc.kernels import frame
from ppl.cli.main import main

SMALL = "data m = 0\nnode x ~ Normal(m, 1)\nnode y ~ Normal(x, 1)\nnode z ~ Normal(x, 1)"
OPTIONS = {"method": "mh", "seed": 1, "warmup": 100, "draws": 300}


def stopped(run, slices):
    """What `run` gives, or the exception from a real SIGINT after so many slices of sweeps."""
    count = iter(range(1, 1 << 30))
    token = progress.listener.set(lambda *_: next(count) == slices and signal.raise_signal(signal.SIGINT))
    try:
        return run()
    except ppl.Interrupted as stop:
        return stop
    except ppl.NotConverged as failure:
        return failure.posterior
    finally:
        progress.listener.reset(token)


@pytest.fixture
def short_slices(monkeypatch):
    original = driver.Run._slice

    def sliced(run, *arguments):
        original(run, *arguments)
        run._pace = 23

    monkeypatch.setattr(driver.Run, "_slice", sliced)
    monkeypatch.setattr(sweeping, "_FIRST_SLICES", 1 << 30)


def resumed_throughout(run, slices):
    stops = 0
    while isinstance(found := stopped(run, slices), ppl.Interrupted):
        stops += 1
        assert stops < 200
        assert found.posterior is None or not found.posterior.converged
    return found, stops


def assert_same(found, expected):
    assert (found.answer.note, found.method, found.faults) == (expected.answer.note, expected.method, expected.faults)
    for name in expected:
        np.testing.assert_array_equal(found[name].mean, expected[name].mean)
        np.testing.assert_array_equal(found[name].sd, expected[name].sd)
    for name, values in expected.answer.sample_stats.items():
        np.testing.assert_array_equal(found.answer.sample_stats[name], values)


def test_ctrl_c_keeps_the_first_draws_of_the_whole_run(short_slices):
    model, usual = ppl.parse(SMALL), signal.getsignal(signal.SIGINT)
    whole = model.infer({"y": 1}, **OPTIONS)
    assert stopped(lambda: model.infer({"y": 1}, **OPTIONS), 2).posterior is None
    part = stopped(lambda: model.infer({"y": 1}, **OPTIONS), 10).posterior
    draws = part["x"].draws
    assert 0 < draws.shape[1] < 300 and not part.converged and "interrupted" in part.faults[0]
    np.testing.assert_array_equal(draws, whole["x"].draws[:, : draws.shape[1]])
    assert signal.getsignal(signal.SIGINT) is usual


def test_many_draws_are_thinned_for_a_prompt_summary(short_slices, monkeypatch):
    monkeypatch.setattr(interrupts, "_BRIEF", 1)
    model = ppl.parse(SMALL)
    whole, brief = (stopped(lambda: model.infer({"y": 1}, **OPTIONS), 16) for _ in range(2))
    brief.thin()
    np.testing.assert_array_equal(brief.posterior["x"].draws, whole.posterior["x"].draws[:, ::2])


@pytest.mark.parametrize("method", ["rejection", "likelihood-weighting"])
@pytest.mark.parametrize("is_brief", [False, True])
def test_ctrl_c_keeps_forward_draws(method, is_brief, monkeypatch):
    monkeypatch.setattr(interrupts, "_BRIEF", 5000)
    model = ppl.parse("node p ~ Beta(1, 1)\nnode y ~ Bernoulli(p)")
    stop = stopped(lambda: model.infer({"y": True}, method=method, seed=0, draws=10**8), 1)
    if is_brief:
        stop.thin()
    found = stop.posterior
    assert not found.converged and "interrupted" in found.faults[0]
    assert (found["p"].draws.size < 10_000) == is_brief and found["p"].mean == pytest.approx(2 / 3, abs=0.015)


@pytest.mark.parametrize("option", ["draws", "effective_size", "chains"])
def test_forward_draws_have_limits(option):
    with pytest.raises(ppl.Error, match=option):
        ppl.parse(SMALL).infer({"y": 1}, method="likelihood-weighting", **{option: 10**12})


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_a_slow_sweep_is_given_up_and_the_checkpoint_still_serves(threads, short_slices, tmp_path, monkeypatch):
    def run(**more):
        return ppl.parse(SMALL).infer({"y": 1}, threads=threads, **OPTIONS | {"method": "nuts"}, **more)

    def stalling(chain, *arguments):
        if next(calls) == 70:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while not chain.record[frame.STOP]:
                time.sleep(0.01)
        sweep_chain(chain, *arguments)

    whole, calls, sweep_chain = run(), itertools.count(), sweeping.sweep_chain
    for name, value in {"sweep_chain": stalling, "_WORK_WORTH_WATCHING": 0, "_WORK_WORTH_THREADS": 0}.items():
        monkeypatch.setattr(sweeping, name, value)
    draws = stopped(lambda: run(checkpoint=tmp_path / "run"), 0).posterior["x"].draws
    assert 0 < draws.shape[1] < 300
    np.testing.assert_array_equal(draws, whole["x"].draws[:, : draws.shape[1]])
    assert_same(run(checkpoint=tmp_path / "run"), whole)


def test_a_checkpoint_resumes_to_the_same_draws(short_slices, tmp_path):
    model, path = ppl.parse(SMALL), tmp_path / "run"
    found, stops = resumed_throughout(lambda: model.infer({"y": 1}, checkpoint=path, **OPTIONS), 3)
    assert stops > 4
    np.testing.assert_array_equal(found["z"].draws, model.infer({"y": 1}, **OPTIONS)["z"].draws)
    assert [each.name for each in tmp_path.iterdir()] == ["run"]


def test_a_run_with_no_seed_resumes_too(tmp_path):
    options = OPTIONS | {"seed": None, "checkpoint": tmp_path / "run"}
    first, second = (ppl.parse(SMALL).infer({"y": 1}, **options) for _ in range(2))
    np.testing.assert_array_equal(first["x"].draws, second["x"].draws)


def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    options = OPTIONS | {"checkpoint": (path := tmp_path / "run")}
    ppl.parse(SMALL).infer({"y": 1}, **options)
    before = path.read_bytes()
    for text, data, change, what in [
        (SMALL.replace("m, 1", "m, 2"), {"y": 1}, {}, "model"),
        (SMALL, {"y": 2}, {}, "data"),
        (SMALL, {"y": 1, "m": 1}, {}, "data"),
        (SMALL, {"z": 1}, {}, "data"),
        (SMALL, {}, {"do": {"y": 1}}, "data"),
        (SMALL, {"y": 1}, {"seed": 2}, "seed"),
        (SMALL, {"y": 1}, {"draws": 301}, "draws"),
        (SMALL, {"y": 1}, {"targets": "x"}, "targets"),
    ]:
        with pytest.raises(ppl.DataError, match=f"another .*{what}"):
            ppl.parse(text).infer(data, **options | change)
    assert path.read_bytes() == before
    ppl.parse(f"# A comment changes nothing.\n{SMALL}").infer({"y": 1.0}, threads=1, **options)
    for content in (b"my notes", before[: len(before) // 2]):
        path.write_bytes(content)
        with pytest.raises(ppl.DataError, match=r"checkpoint|damaged"):
            ppl.parse(SMALL).infer({"y": 1}, **options)
        assert path.read_bytes() == content
    with pytest.raises(ppl.Error, match="cannot write"):
        ppl.parse(SMALL).infer({"y": 1}, **options | {"checkpoint": tmp_path / "absent" / "run"})


def test_the_command_line_writes_the_draws_so_far_beside_an_earlier_result(short_slices, tmp_path, monkeypatch):
    (model := tmp_path / "m.pgm").write_text(SMALL)
    (out := tmp_path / "out.ppl").write_text("earlier")
    count = iter(range(1, 1 << 30))
    monkeypatch.setattr(progress, "report", lambda *_: next(count) == 10 and signal.raise_signal(signal.SIGINT))
    words = ["run", str(model), "--set", "y=1", "--out", str(out), "--checkpoint", str(tmp_path / "run")]
    words += [f"--{name}={value}" for name, value in OPTIONS.items()]
    assert main(words) == 130 and out.read_text() == "earlier"
    assert 0 < ppl.reopen(tmp_path / "out.partial.ppl")["x"].draws.shape[1] < 300
    assert main(words) == 0
    np.testing.assert_array_equal(ppl.reopen(out)["x"].draws, ppl.parse(SMALL).infer({"y": 1}, **OPTIONS)["x"].draws)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "slices"),
    [
        ("eight_schools", {"method": "nuts"}, 9),
        ("eight_schools", {"method": "mh", "max_sweeps": 5000}, 23),
        ("varying_slopes", {"draws": 200, "warmup": 200}, 4),
        ("mixture", {"method": "gibbs", "draws": 200, "warmup": 100}, 3),
        ("asia", {"method": "gibbs", "draws": 200, "warmup": 100}, 3),
        ("potts", {"method": "gibbs", "draws": 100, "warmup": 50}, 3),
        ("lda", {"draws": 60, "warmup": 40}, 3),
        ("lda", {"max_sweeps": 400}, 7),
    ],
)
def test_every_kind_of_sampler_resumes(name, options, slices, short_slices, tmp_path):
    def run(**more):
        return ppl.load(name).infer(library.sample_data(name), seed=3, **options, **more)

    found, stops = resumed_throughout(lambda: run(checkpoint=tmp_path / "run"), slices)
    assert stops > 1
    assert_same(found, stopped(run, 0))


@pytest.mark.slow
def test_running_summaries_and_aligned_labels_resume(short_slices, tmp_path):
    text = "domain K = 2\nnode w[K] ~ Dirichlet(2)\nnode mu[K] ~ Normal(0, 5)\nplate i in N {\n"
    text += "node z[i] ~ Categorical(w)\nnode y[i] ~ Normal(mu[z[i]], 1)\n}"
    data = {"y": np.random.default_rng(0).normal(size=1200) + 3 * (np.arange(1200) % 2)}

    def run(**more):
        return ppl.parse(text).infer(data, seed=3, method="gibbs", warmup=50, draws=600, **more)

    found, stops = resumed_throughout(lambda: run(checkpoint=tmp_path / "run"), 7)
    assert stops > 2 and "aligned" in found.answer.note
    assert_same(found, run())


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_draws(tmp_path):
    words = ["run", "eight_schools", "--seed", "1", "--method", "nuts", "--draws", "3000", "--json"]
    saving = [*words, "--checkpoint", str(tmp_path / "run")]
    script = f"""if True:
        import os, signal
        from ppl import progress
        from ppl.backends.mcmc import checkpoints
        from ppl.cli.main import main
        checkpoints.PERIOD = 0
        progress.report = lambda _, share: share > 0.6 and os.kill(os.getpid(), signal.SIGKILL)
        main({saving})"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    assert (tmp_path / "run").exists()
    resumed, whole = (subprocess.check_output([sys.executable, "-m", "ppl", *each]) for each in (saving, words))
    assert json.loads(resumed) == json.loads(whole)


def test_a_disk_that_fills_costs_only_the_later_checkpoints(short_slices, tmp_path, monkeypatch, capsys):
    saves = iter(range(1 << 30))

    def fsync(_):
        if next(saves) > 7:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoints, "PERIOD", 0)
    monkeypatch.setattr("os.fsync", fsync)
    first, second = (ppl.parse(SMALL).infer({"y": 1}, checkpoint=tmp_path / "run", **OPTIONS) for _ in range(2))
    assert "the earlier checkpoint stays" in capsys.readouterr().err
    np.testing.assert_array_equal(first["x"].draws, second["x"].draws)


@pytest.mark.slow
def test_a_run_that_changes_its_sampler_resumes(short_slices, tmp_path, monkeypatch):
    lineages, restore = set(), driver.Run.restore
    monkeypatch.setattr(driver.Run, "restore", lambda run, state: restore(run, state) or lineages.add(run.lineage))
    model = ppl.parse("node v ~ Normal(0, 3)\nnode x ~ Normal(0, exp(v))\nnode y ~ StudentT(3, x * v, 0.001)")

    def run(**more):
        return model.infer({"y": 1}, seed=3, max_sweeps=2500, **more)

    assert_same(resumed_throughout(lambda: run(checkpoint=tmp_path / "run"), 17)[0], stopped(run, 0))
    assert ("rival",) in lineages
