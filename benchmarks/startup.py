"""How long a user waits: a cold command, a prompt, an edited model, and the compiling of each method's kernels."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from prompts import Prompt
from racing import Race, timed, typical

import ppl

COMMAND = str(Path(sys.executable).with_name("ppl"))
IMPORTS = "import numpy, lark"
# Every kind of step, so that every kernel of a sampler is compiled.
EVERY_STEP = """
node w[3] ~ Dirichlet(1); node p ~ Beta(1, 1); node rate ~ Gamma(1, 1); node m ~ Normal(0, 1); node s ~ HalfCauchy(1)
node a ~ Bernoulli(p); node b ~ Bernoulli(0.5); let c = a xor b; observe c = true
node on ~ Bernoulli(0.5); node u ~ Normal(on, 1); node v ~ Normal(u, 1); observe v = 1
node g ~ Gamma(1, 1); node h ~ InverseGamma(3, g); node f ~ Normal(0, var = h); observe f = 1
node j ~ Poisson(rate); node k ~ Poisson(2); let total = j + k; observe total = 40
plate i in 1500 { node z[i] ~ Categorical(w); node y[i] ~ Normal(m + z[i], s); observe y[i] = i % 3 }
"""


def _run(command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert not done.returncode, done.stderr


def cold_seconds(command, enough=1.0):
    """The least of as many new processes as take `enough` seconds, and of two unless the first takes far longer."""
    times = []
    while sum(times) < enough or (len(times) < 2 and sum(times) < 4 * enough):
        times.append(timed(_run, command)[0])
    return min(times)


def edited(text, edit):
    """Each edit changes a constant, so that new code has to be compiled."""
    model = ppl.parse(text.replace("Exponential(1)", f"Exponential(1 + {edit}e-6)"))
    return str(model.infer(ppl.library.model_paths()["pumps"].with_suffix(".json"), seed=edit).summary())


def first_prompt():
    with Prompt(COMMAND) as prompt:
        return prompt.wait


def races(folder):
    commands = {f"`ppl run {name}`": [COMMAND, "run", name] for name in ("burglary", "casino", "pumps")}
    for name, command in ({f"`{IMPORTS}` alone": [sys.executable, "-c", IMPORTS]} | commands).items():
        yield Race("waiting", name, "", cold_seconds(command, 2), interface="command")
    yield Race("waiting", "the first prompt", "", median(first_prompt() for _ in range(9)), interface="REPL")
    yield Race("waiting", "`pumps`, newly edited", "", typical(partial(edited, ppl.load("pumps").to_pgm()), int)[0])
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "all.pgm").write_text(EVERY_STEP)
        short = [f"{scratch}/all.pgm", "--warmup", "10", "--draws", "20"]
        for method, words in (("forward-backward", ["casino"]), ("gibbs", short), ("mh", short)):
            run = partial(_run, [COMMAND, "run", *words, "--method", method], PPL_CACHE_DIR=f"{scratch}/{method}")
            yield Race("waiting", f"`{method}`, with an empty cache", "", timed(run)[0], interface="command")
