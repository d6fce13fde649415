"""Times ppl beside its peers, and prints the table of docs/benchmarks.md, which also says what DATA_FOLDER holds.

Each case is printed to standard error as it finishes.
"""

import argparse
import compileall
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from racing import Growth, Race
from table import case_line, table_lines

SUITES = [
    *("wide.suite", "networks", "hierarchies", "ising", "chains", "kalman", "pagerank", "topics", "variational"),
    *("structure", "tables", "loading", "scaling", "startup"),
]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}


def run_suite(name, folder):
    """Its commands inherit the one core that it is held to, so that no library gains by threads."""
    suite, found = import_module(name), []
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-getattr(suite, "CORES", 1) :])
    for each in suite.races(folder):
        print(case_line(each), file=sys.stderr, flush=True)
        found.append(each._asdict())
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--suites", nargs="*", default=SUITES, choices=SUITES, metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--keep", type=Path, metavar="FILE", help="JSON that keeps each suite's last figures")
    options = parser.parse_args()
    os.environ |= ONE_THREAD
    compileall.compile_dir(Path(find_spec("ppl").origin).parent, quiet=1)
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    for name in options.suites:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            kept[name] = process.submit(run_suite, name, options.data.resolve()).result()
        if options.keep:
            options.keep.write_text(json.dumps(kept))
    figures = [(Race if "ours" in each else Growth)(**each) for name in SUITES for each in kept.get(name, ())]
    print(*table_lines(figures), sep="\n")


if __name__ == "__main__":
    main()
