"""A hundred Gibbs sweeps of a 512 by 512 grid, beside a numba loop for the one model. Ours includes its summaries."""

import numba
import numpy as np
from racing import Race, typical

import ppl

SIDE, COUPLING, SWEEPS, SHADES = 512, 0.3, 100, 3
GRID = f"""
data n = {SIDE}
plate i in 1..n-1, j in n {{
  factor exp({COUPLING} * s[i, j] * s[i - 1, j])
  factor exp({COUPLING} * s[j, i] * s[j, i - 1])
}}
"""
PLAIN = GRID + "node s[n, n]: {-1, 1}"
NOISY = GRID + "plate i in n, j in n { node s[i, j]: {-1, 1}; node y[i, j] ~ Normal(s[i, j], 1) }"


@numba.njit
def ising_loop(field, sweeps):
    """A border of zeros saves testing for the edge."""
    n = len(field)
    spins = np.zeros((n + 2, n + 2), np.int8)
    for _ in range(sweeps):
        for i in range(1, n + 1):
            for j in range(1, n + 1):
                around = spins[i - 1, j] + spins[i + 1, j] + spins[i, j - 1] + spins[i, j + 1]
                odds_against = np.exp(-2 * (COUPLING * around + field[i - 1, j - 1]))
                spins[i, j] = 1 if np.random.random() * (1 + odds_against) < 1 else -1
    return spins


@numba.njit
def potts_loop(seen, sweeps):
    """The library's `potts`, with its default smoothness and noise. The border has a shade of its own."""
    n, bond = len(seen), np.exp(1.2)
    shades, weights = np.full((n + 2, n + 2), SHADES, np.int8), np.empty(SHADES + 1)
    for _ in range(sweeps):
        for i in range(1, n + 1):
            for j in range(1, n + 1):
                for shade in range(SHADES + 1):
                    weights[shade] = 0.8 if shade == seen[i - 1, j - 1] else 0.2 / (SHADES - 1)
                for other in (shades[i - 1, j], shades[i + 1, j], shades[i, j - 1], shades[i, j + 1]):
                    weights[other] *= bond
                for shade in range(1, SHADES):
                    weights[shade] += weights[shade - 1]
                level, chosen = np.random.random() * weights[SHADES - 1], 0
                for shade in range(SHADES - 1):
                    chosen += level > weights[shade]
                shades[i, j] = chosen
    return shades


def compare(name, model, data, loop, given):
    ours, _ = typical(lambda: model.infer(data, method="gibbs", chains=1, warmup=0, draws=SWEEPS, threads=1))
    return Race(
        "`gibbs` on a grid", "Ising and Potts", name, ours, "a numba loop", typical(lambda: loop(given, SWEEPS))[0]
    )


def races(folder):
    rng = np.random.default_rng(1)
    noisy, seen = rng.normal(size=(SIDE, SIDE)), rng.integers(SHADES, size=(SIDE, SIDE))
    yield compare("Ising", ppl.parse(PLAIN), {}, ising_loop, np.zeros((SIDE, SIDE)))
    yield compare("Ising, with noisy pixels", ppl.parse(NOISY), {"y": noisy}, ising_loop, noisy)
    yield compare(f"Potts, {SHADES} shades", ppl.load("potts"), {"seen": seen}, potts_loop, seen)
