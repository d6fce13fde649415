"""Times ppl beside its peers: `python benchmarks/run.py DATA_FOLDER [SUITE]...`.

docs/benchmarks.md says what the folder holds.
"""

import argparse
import os
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import gibbs
import hierarchies
import ising
import networks
import startup

SUITES = {suite.__name__: suite.rows for suite in (networks, hierarchies, gibbs, ising, startup)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    options = parser.parse_args()
    for suite in options.suites:
        for row in SUITES[suite](options.data):
            print("| " + " | ".join(row) + " |", flush=True)
        print()


if __name__ == "__main__":
    main()
