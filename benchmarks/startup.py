"""How long a user waits: a cold command, an edited model, and the one-off compilation of each method's kernels."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import ppl

COMMAND = str(Path(sys.executable).with_name("ppl"))
BASELINE = [sys.executable, "-c", "import numpy, lark"]
RATS = Path(__file__).parents[1] / "tests/models/rats.pgm"
# Every kind of step, so that every kernel of a sampler is compiled.
EVERY_STEP = """
node w[3] ~ Dirichlet(1); node p ~ Beta(1, 1); node rate ~ Gamma(1, 1); node m ~ Normal(0, 1); node s ~ HalfCauchy(1)
node a ~ Bernoulli(p); node b ~ Bernoulli(0.5); let c = a xor b; observe c = true
node on ~ Bernoulli(0.5); node u ~ Normal(on, 1); node v ~ Normal(u, 1); observe v = 1
node g ~ Gamma(1, 1); node h ~ InverseGamma(3, g); node f ~ Normal(0, var = h); observe f = 1
node j ~ Poisson(rate); node k ~ Poisson(2); let total = j + k; observe total = 40
plate i in 1500 { node z[i] ~ Categorical(w); node y[i] ~ Normal(m + z[i], s); observe y[i] = i % 3 }
"""


def seconds(command, **environment):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - started


def edited(text, old, data):
    """Each edit changes a constant, so that new code has to be compiled."""

    def once(edit):
        started = time.perf_counter()
        str(ppl.parse(text.replace(old, old.replace("1)", f"1 + {edit}e-6)"))).infer(data, seed=edit).summary())
        return time.perf_counter() - started

    return median([once(edit) for edit in range(1, 13)][1:])


def rows(folder):
    compileall.compile_dir(Path(ppl.__file__).parent, quiet=1)
    commands = {
        "import numpy, lark": BASELINE,
        **{f"ppl run {name}": [COMMAND, "run", name] for name in ("burglary", "casino", "pumps")},
    }
    rounds = [[seconds(command) for command in commands.values()] for _ in range(16)][1:]
    times = {f"cold `{name}`": median(column) for name, column in zip(commands, zip(*rounds))}
    for name, text, old in (
        ("pumps", ppl.load("pumps").to_pgm(), "Exponential(1)"),
        ("rats", RATS.read_text(), "Gamma(0.001, 0.001)"),
    ):
        data = json.loads((folder / "posteriors" / name / "data.json").read_text())
        times[f"{name}, newly edited, to its summary"] = edited(text, old, data)
    yield "wait", "seconds", "times the import"
    yield ("---",) * 3
    for name, value in times.items():
        yield name, f"{value:.3f}", f"{value / next(iter(times.values())):.1f}"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "all.pgm").write_text(EVERY_STEP)
        for method, model in (
            ("forward-backward", "casino"),
            ("gibbs", f"{scratch}/all.pgm"),
            ("mh", f"{scratch}/all.pgm"),
        ):
            length = [] if model == "casino" else ["--warmup", "10", "--draws", "20"]
            wait = seconds([COMMAND, "run", model, "--method", method, *length], PPL_CACHE_DIR=f"{scratch}/{method}")
            yield f"first use of `{method}`, with an empty cache", f"{wait:.1f}", ""
