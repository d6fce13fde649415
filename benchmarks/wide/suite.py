"""Runs each task at each size through each interface. `WIDE` may name the tasks to run."""

import multiprocessing
import os
import re
import shlex
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from statistics import median

from prompts import Prompt
from racing import Growth, race, timed, typical
from startup import COMMAND, cold_seconds

import ppl
from wide import networks, regressions, series, texts

TASKS = [kind() for module in (networks, series, regressions, texts) for kind in module.TASKS]
SCRIPT = str(Path(__file__).parents[1] / "peer_script.py")
# Each file is used once at a prompt, and the first only to warm it up.
FILES = 4


def prepared(task, size):
    """Writes the model in the current folder. Gives it, and a function from a seed to data."""
    path = Path(task.model_file).resolve()
    path.write_text(task.text(size))
    return ppl.load(path), task.sampler(path, size)


def in_python(task, size, model, sample):
    seconds, answer = typical(partial(task.ours, model), sample)
    peers = {}
    for peer in task.peers(size):
        theirs, expected = typical(getattr(task, f"by_{peer}")(task.model_file), sample)
        task.check(answer, expected)
        peers[peer] = task.cost(theirs, expected)
    return task.cost(seconds, answer), peers


def script_of(task, peer):
    return [SCRIPT, f"{type(task).__module__}.{type(task).__name__}", peer, task.model_file]


def as_command(task, size, files):
    words = shlex.split(task.command.format(model=task.model_file, data=files[0], out="out.csv", size=size))
    peers = {peer: [sys.executable, *script_of(task, peer), files[0], "out.csv"] for peer in task.peers(size)}
    return cold_seconds([COMMAND, *words]), {peer: cold_seconds(command) for peer, command in peers.items()}


def _waits(prompt, rounds, undoing=()):
    """The median wait for a round of lines, after a first. A slow round is not repeated."""
    waits = []
    for lines in rounds:
        waits.append(sum(map(prompt.enter, lines)))
        for line in undoing:
            prompt.enter(line)
        if sum(waits[1:]) > 1:
            break
    return median(waits[1:])


def at_prompt(task, size, files):
    """A round starts from a file that is new to the session. The peer's prompt is IPython's."""
    attaches = "{data}" not in task.typed and "{data}" in task.command
    rounds = [[f":data {file}"] * attaches + [task.typed.format(data=file, out="out.csv", size=size)] for file in files]
    with Prompt(COMMAND, "repl", task.model_file) as prompt:
        for line in task.setting:
            prompt.enter(line)
        ours = _waits(prompt, rounds, [":undo"] * (attaches or task.typed.startswith(":fit")))
    peers = {}
    for peer in task.peers(size):
        with Prompt(sys.executable, "-m", "IPython", "--quick", "-i", *script_of(task, peer)) as prompt:
            out = "out.csv" if "{out}" in task.typed else None
            peers[peer] = _waits(prompt, ([f"answer({file!r}, {out!r})"] for file in files))
    return ours, peers


def _one_call(task, size):
    """In a process of its own, whose peak includes the data. A small call has loaded the kernels."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for each in (task.sizes[0], size):
            model, sample = prepared(task, each)
            seconds, _ = timed(task.ours, model, sample(0))
    return seconds, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def growth(task, size):
    found = []
    for each in (size, 10 * size):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found.append(process.submit(_one_call, task, each).result())
    return zip(*found)


def races(folder):
    warnings.simplefilter("ignore")
    chosen = os.environ.get("WIDE", "").split()
    for task in (each for each in TASKS if not chosen or type(each).__name__ in chosen):
        for size in task.sizes:
            row = task.feature, f"{size:,} {task.unit}"
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                model, sample = prepared(task, size)
                sample = cache(sample)
                yield race(*row, "", *in_python(task, size, model, sample))
                files = [f"data{seed}{task.data_suffix}" for seed in range(FILES)]
                for seed, file in enumerate(files):
                    task.write(sample(seed), file)
                for interface, is_there, run in (
                    ("command", task.command, as_command),
                    ("REPL", task.typed, at_prompt),
                ):
                    if is_there:
                        yield race(*row, "", *run(task, size, files), interface)
        yield Growth(*row, *growth(task, size))
