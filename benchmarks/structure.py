"""Learning a graph, beside pyAgrum's hill climbing and MIIC and pgmpy's PC, on one thread each.

    python benchmarks/structure.py DATA_FOLDER [--all] [--saved FILE] [--pgmpy PYTHON] [--memory]

Times are CPU seconds. Ours runs from a data frame to a fitted model; a peer's from its own input to a bare graph. The
distance is between CPDAGs. A peer that takes over five minutes is out. `--saved` keeps the peers' graphs and times, and
uses them again for the same table; those figures are marked with a star.
"""

import argparse
import hashlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

QUICK = [("child", 20_000), ("alarm", 20_000), ("hepar2", 20_000), ("win95pts", 20_000), ("child", 200_000)]
ALL = [(name, rows) for rows in (20_000, 200_000) for name in ("child", "alarm", "hepar2", "win95pts", "andes")]
PEER_SECONDS = 300


def run_peer(peer, path):
    """In a process of its own, which for pgmpy may be another environment's."""
    if peer == "pc":
        import pandas as pd
        from pgmpy.estimators import PC

        frame, started = pd.read_csv(path).astype("category"), time.process_time()
        graph = PC(frame).estimate(variant="stable", ci_test="chi_square", n_jobs=1, show_progress=False)
        arcs, edges = list(graph.directed_edges), list(graph.undirected_edges)
    else:
        import pyagrum

        pyagrum.setNumberOfThreads(1)
        started = time.process_time()
        learner = pyagrum.BNLearner(path)
        learner.setNumberOfThreads(1)
        learner.useMIIC() if peer == "miic" else learner.useGreedyHillClimbing()
        names = learner.names()
        arcs, edges = [(names[parent], names[child]) for parent, child in learner.learnDAG().arcs()], None
    print(json.dumps({"seconds": time.process_time() - started, "arcs": arcs, "edges": edges}))


def peer_result(python, peer, frame):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "table.csv"), index=False)
        run = subprocess.run(
            [python, __file__, "--peer", peer, path],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (PEER_SECONDS, PEER_SECONDS)),
        )
    if run.returncode in (-signal.SIGKILL, -signal.SIGXCPU):
        return None
    if run.returncode:
        sys.exit(run.stderr)
    return json.loads(run.stdout.splitlines()[-1])


def distance(result, truth):
    from ppl.structure.equivalence import Pattern, cpdag_of, differences

    arcs = [tuple(arc) for arc in result["arcs"]]
    if result["edges"] is None:
        return len(differences(cpdag_of(arcs), truth.graph.pattern))
    pattern = Pattern([*arcs, *map(tuple, result["edges"])])
    for parent, child in arcs:
        pattern.parents[child].add(parent)
    return len(differences(pattern, truth.graph.pattern))


def simulated(truth, rows):
    """Without the columns that happen to be constant, which pyAgrum refuses."""
    import pandas as pd

    cases = truth.simulate(n=rows, seed=0)
    codes = {name: pd.factorize(cases.pop(name), sort=True)[0].astype("u1") for name in sorted(truth.graph.nodes)}
    codes = {name: column for name, column in codes.items() if column.any()}
    digest = hashlib.sha256(b"".join(column.tobytes() for column in codes.values())).hexdigest()[:12]
    return pd.DataFrame(codes).astype("category"), digest


def ours(frame, truth, method, **options):
    import ppl

    started = time.process_time()
    model = ppl.learn_structure(frame, method, **options)
    return time.process_time() - started, ppl.structural_distance(model, truth)


def compare(options):
    import ppl

    saved = json.loads(options.saved.read_text()) if options.saved and options.saved.exists() else {}
    peers = {"hc": sys.executable, "miic": sys.executable} | ({"pc": options.pgmpy} if options.pgmpy else {})
    for method in ("auto", "hill-climbing"):
        ppl.learn_structure(ppl.load("sprinkler").simulate(n=100, seed=0), method)
    print("| network | rows | auto | pyAgrum hc | MIIC | pgmpy PC | speed over the most accurate | our hc | speed |")
    print("| --- " * 9 + "|")
    for name, rows in ALL if options.all else QUICK:
        truth = ppl.load(options.data / f"networks/{name}.bif.gz")
        frame, digest = simulated(truth, rows)
        found, cells = {}, []
        for peer in ("hc", "miic", "pc"):
            is_saved = (key := f"{peer} {name} {rows} {digest}") in saved
            if not is_saved and peer in peers:
                saved[key] = peer_result(peers[peer], peer, frame)
                if options.saved:
                    options.saved.write_text(json.dumps(saved))
            if result := saved.get(key):
                found[peer] = distance(result, truth), result["seconds"]
            cell = "{} in {:.3g} s".format(*found[peer]) if result else "out" if key in saved else "not run"
            cells.append(cell + "*" * is_saved)
        seconds, missed = ours(frame, truth, "auto")
        # BDeu is the peer's default.
        climbing, climbing_missed = ours(frame, truth, "hill-climbing", score="bdeu")
        cells = [name, f"{rows:,}", f"{missed} in {seconds:.3g} s", *cells]
        cells += [f"{min(found.values())[1] / seconds:.1f}" if found else "", f"{climbing_missed} in {climbing:.3g} s"]
        print("|", " | ".join([*cells, f"{found['hc'][1] / climbing:.1f}" if "hc" in found else ""]), "|", flush=True)


def million_rows():
    """A hundred columns of three states, each with up to three parents."""
    import numpy as np

    import ppl

    rng, rows, columns, edges = np.random.default_rng(0), 10**6, {}, []
    for child in (f"v{at}" for at in range(100)):
        parents, cases = rng.permutation(list(columns))[: rng.integers(4)].tolist(), np.zeros(rows, np.int8)
        for parent in parents:
            cases = 3 * cases + columns[parent]
        sums, chance = rng.dirichlet([0.7] * 3, 3 ** len(parents)).cumsum(axis=1), rng.random(rows)
        columns[child] = (chance > sums[cases, 0]).astype(np.int8) + (chance > sums[cases, 1])
        edges += [(parent, child) for parent in parents]
    started = time.process_time()
    missed = ppl.structural_distance(ppl.learn_structure(columns), edges)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    seconds = time.process_time() - started
    print(f"1,000,000 rows by 100 columns: distance {missed} in {seconds:.1f} s, peak {peak:.2f} GB\n")


def main():
    if sys.argv[1:2] == ["--peer"]:
        return run_peer(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds networks/")
    parser.add_argument("--all", action="store_true", help="all ten cases, on which the peers take up to an hour")
    parser.add_argument("--saved", type=Path, help="a JSON file of the peers' results, read and added to")
    parser.add_argument("--pgmpy", metavar="PYTHON", help="an interpreter that has pgmpy")
    parser.add_argument("--memory", action="store_true", help="first learn a million rows by 100 columns")
    options = parser.parse_args()
    if options.memory:
        million_rows()
    return compare(options)


if __name__ == "__main__":
    main()
