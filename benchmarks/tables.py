"""Fitting a network's tables and scoring rows beside pyAgrum, on one thread each. `--large` adds a million rows.

An iteration of EM is the whole call's time over its iterations, so ours also pays for reading the table and planning.
"""

import gzip
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import ppl

MISSING, ADDED, PEER_ITERATIONS = 0.2, 0.5, 2


def timed(call):
    started = time.process_time()
    result = call()
    return time.process_time() - started, result


def with_gaps(table, share=MISSING):
    return table.mask(np.random.default_rng(0).random(table.shape) < share)


def peer_fit(gum, network, table, iterations=None):
    learner = gum.BNLearner(table.fillna("?"), network, ["?"])
    learner.setNumberOfThreads(1)
    learner.useSmoothingPrior(ADDED)
    if iterations:
        learner.useEM(1e-12)
        learner.EMsetMaxIter(iterations)
    fitted = learner.learnParameters(network.dag())
    return fitted, learner.EMnbrIterations() if iterations else 1


def reloaded(gum, network, scratch):
    gum.saveBN(network, str(path := Path(scratch, "peer.bif")))
    return ppl.load(path)


def compare(folder, name, scratch, has_em):
    import pyagrum as gum

    gum.setNumberOfThreads(1)
    path = Path(scratch, f"{name}.bif")
    path.write_bytes(gzip.decompress((folder / f"networks/{name}.bif.gz").read_bytes()))
    model, network = ppl.load(path), gum.loadBN(str(path))
    table, held_out = (pd.DataFrame(model.simulate(n=n, seed=n)).astype(str) for n in (100_000, 20_000))

    def report(job, ours, theirs, fitted, peer):
        scores = (each.score(held_out).mean for each in (fitted, reloaded(gum, peer, scratch)))
        print(
            f"{name:9}{job:34}{1e3 * ours:10.2f}{1e3 * theirs:11.1f}{theirs / ours:8.1f}",
            *map("{:10.4f}".format, scores),
        )

    model.fit(with_gaps(table[:2000]), max_iter=1)
    for rows in (1000, 100_000):
        ours, fitted = timed(lambda rows=rows: ppl.load(path).fit(table[:rows], threads=1).model)
        theirs, (peer, _) = timed(lambda rows=rows: peer_fit(gum, gum.loadBN(str(path)), table[:rows]))
        report(f"load and count {rows:,} rows", ours, theirs, fitted, peer)
    if has_em:
        gappy = with_gaps(table[:1000])
        ours, fit = timed(lambda: model.fit(gappy, threads=1))
        theirs, (peer, iterations) = timed(lambda: peer_fit(gum, network, gappy, PEER_ITERATIONS))
        report("an EM iteration, 1,000 rows", ours / fit.iterations, theirs / iterations, fit.model, peer)
        print(f"{'':9}({fit.iterations} iterations to converge, in {ours:.3f} s; the peer was stopped at {iterations})")


def large(form, missing):
    """In a process of its own, whose peak memory includes the table."""
    rng, rows, count = np.random.default_rng(0), 1_000_000, 100
    parents = [sorted(rng.permutation(at)[:2].tolist()) for at in range(count)]
    lines = (f"node x{at} ~ Table({', '.join(f'x{each}' for each in own)})" for at, own in enumerate(parents))
    codes = []
    for own in parents:
        copied = sum((codes[each] for each in own), np.int8(0)) % 3
        codes.append(np.where(rng.random(rows) < 0.7, copied, rng.integers(3, size=rows)).astype(np.int8))
    labels = ["low", "medium", "high"]
    gappy = (np.where(rng.random(rows) < missing, np.int8(-1), each) for each in codes)
    table = pd.DataFrame({f"x{at}": pd.Categorical.from_codes(each, labels) for at, each in enumerate(gappy)})
    del codes
    with tempfile.TemporaryDirectory() as scratch:
        if form == "csv":
            import pyarrow.csv

            pyarrow.csv.write_csv(pyarrow.table(table), path := Path(scratch, "rows.csv"))
            table = path
        seconds, fit = timed(lambda: ppl.parse("\n".join(lines)).fit(table, threads=1, max_iter=2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"1,000,000 x 100, {form}, {missing:.0%} missing: {fit.method}, {fit.iterations} iterations, ", end="")
    print(f"{seconds:.1f} s, peak {peak:.2f} GB")


def main(folder, is_large=False):
    print(f"{'':43}{'ours, ms':>10}{'peer, ms':>11}{'ratio':>8} held-out mean log likelihood: ours, peer")
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("alarm", "win95pts", "hepar2"):
            compare(folder, name, scratch, has_em=name == "alarm")
    for form, missing in (("frame", "0"), ("csv", "0"), ("frame", "0.05")) if is_large else ():
        subprocess.run([sys.executable, __file__, "--one", form, missing], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        large(sys.argv[2], float(sys.argv[3]))
    else:
        folders = [word for word in sys.argv[1:] if word != "--large"]
        if not folders:
            sys.exit("usage: python benchmarks/tables.py DATA_FOLDER [--large]")
        main(Path(folders[0]), "--large" in sys.argv)
