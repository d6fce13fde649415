"""How long a user of the REPL waits, by the clock, through a pseudo-terminal: `python benchmarks/repl.py`."""

import compileall
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pexpect
import prompt_toolkit

import ppl

COMMAND = str(Path(sys.executable).with_name("ppl"))
BASELINE = "import numpy, lark, prompt_toolkit; prompt_toolkit.prompt('ppl> ')"
SESSIONS = 11
# Nobody types a line faster than this.
TYPING = 0.2
MODEL = [
    "node Rain ~ Bernoulli(0.2)",
    "node Sprinkler ~ Bernoulli(if Rain then 0.01 else 0.4)",
    "node Wet ~ Bernoulli(if Rain or Sprinkler then 0.9 else 0.05)",
]


def started(cache, command, *arguments):
    """The process, and the seconds until its prompt."""
    begun = time.perf_counter()
    settings = os.environ | {"TERM": "xterm", "PPL_CACHE_DIR": cache}
    process = pexpect.spawn(command, list(arguments), env=settings, encoding="utf-8")
    process.delaybeforesend = process.delayafterread = None
    process.expect_exact("ppl>")
    return process, time.perf_counter() - begun


def entered(process, line, *replies):
    """The seconds from Enter until the replies and the next prompt are on the screen."""
    process.send(line)
    time.sleep(TYPING)
    process.expect([pexpect.TIMEOUT], timeout=0.01)
    process.buffer = ""
    begun = time.perf_counter()
    process.send("\r")
    # The line editor turns bracketed paste on again as it starts each prompt.
    for reply in (*replies, "\x1b[?2004h", "ppl>"):
        process.expect_exact(reply)
    return time.perf_counter() - begun


def session(cache):
    process, wait = started(cache, sys.executable, "-c", BASELINE)
    process.close(force=True)
    times = {"a bare prompt_toolkit prompt, after importing numpy and lark": wait}
    process, times["the prompt"] = started(cache, COMMAND)
    times["a statement"] = max(entered(process, line) for line in MODEL)
    times["the first query"] = entered(process, "P(Rain | Wet = true)", "exact, by")
    times["another query"] = entered(process, "P(Sprinkler, Rain | Wet = false)", "exact, by")
    entered(process, "node Rain ~ Bernoulli(0.3)", "redefined")
    times["a query after a redefinition"] = entered(process, "P(Rain | Wet = true)", "exact, by")
    entered(process, ":load asia", "loaded")
    times["the first query of `asia`"] = entered(process, "P(lung | xray = true, smoke = true)", "exact, by")
    process.close(force=True)
    return times


def rows(folder=None):
    for package in (ppl, prompt_toolkit):
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as cache:
        rounds = [session(cache) for _ in range(SESSIONS + 1)][1:]
    yield "wait", "median, ms", "best, ms"
    yield ("---",) * 3
    for name in rounds[0]:
        waits = [1000 * each[name] for each in rounds]
        yield name, f"{median(waits):.1f}", f"{min(waits):.1f}"


if __name__ == "__main__":
    for row in rows():
        print(f"| {' | '.join(row)} |")
