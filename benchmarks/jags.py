"""Runs the JAGS program, and measures the CPU time of its updates alone."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np


def _as_r(name, value):
    array = np.asarray(value, dtype=float)
    numbers = f"c({', '.join(map(str, array.T.ravel()))})"
    return f"{name} <- " + (f"structure({numbers}, .Dim = c{array.shape})" if array.ndim > 1 else numbers) + "\n"


def sample(model, data, monitored, seed, chains, warmup, draws, modules=()):
    """Draws with shape (quantities, chains, draws), and CPU seconds."""
    # JAGS is the parent of the shell that `system` starts, and Linux reports its CPU time there in nanoseconds.
    read_clock = "system cut -d' ' -f1 /proc/$PPID/schedstat >> ticks"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").write_text(model)
        (folder / "data").write_text("".join(_as_r(*item) for item in data.items()))
        lines = [
            *(f"load {module}" for module in modules),
            'model in "model"',
            'data in "data"',
            f"compile, nchains({chains})",
        ]
        for chain in range(1, chains + 1):
            (folder / f"seed{chain}").write_text(
                f'.RNG.name <- "base::Mersenne-Twister"\n.RNG.seed <- {seed * 100 + chain}\n'
            )
            lines.append(f'parameters in "seed{chain}", chain({chain})')
        lines += ["initialize", read_clock, f"update {warmup}", *(f"monitor {node}" for node in monitored)]
        (folder / "script").write_text("\n".join([*lines, f"update {draws}", read_clock, "coda *", ""]))
        subprocess.run(["jags", "script"], cwd=folder, check=True, capture_output=True)
        values = [
            np.loadtxt(folder / f"CODAchain{chain}.txt")[:, 1].reshape(-1, draws) for chain in range(1, chains + 1)
        ]
        return np.stack(values, axis=1), float(np.ptp(np.loadtxt(folder / "ticks"))) / 1e9
