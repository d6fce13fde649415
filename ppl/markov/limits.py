"""Where a chain is after many steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ppl.errors import Intractable
from ppl.ir.evaluate import row_numbers
from ppl.ir.operations import Numbers
from ppl.markov.classes import Classes

_FEW_STATES, _MOST_DENSE, _PANEL, _MOST_ROUNDS = 300, 6000, 64, 300
_MOST_OPERATIONS, _MOST_MOVES, _STEP_COST = 2e10, 1 << 26, 10_000
# Distributions whose differences sum to less than this are the same.
_SAME = 1e-12


def stationary(matrix: Any) -> Numbers:
    """Of an irreducible chain, by taking states out and joining the moves through them (Grassmann, Taksar and Heyman).

    Nothing is subtracted, so rare states and rare moves keep their digits.
    """
    if matrix.shape[0] > _MOST_DENSE and (mixed := _mixed(matrix)) is not None:
        return mixed
    rounds, rng = [], np.random.default_rng(0)
    while matrix.shape[0] > _FEW_STATES and matrix.nnz < min(_MOST_MOVES, matrix.shape[0] ** 2 / 20):
        # Each round takes out states that make few new moves, no two of them neighbours.
        matrix = matrix - sparse.diags_array(matrix.diagonal())
        sources, targets, out = row_numbers(matrix.indptr), matrix.indices, matrix.sum(axis=1)
        joins = np.diff(matrix.indptr) * np.bincount(targets, minlength=out.size)
        costs = np.where(out > 1e-200, joins + rng.random(out.size), np.inf)
        goes = costs < np.median(costs) + 1
        goes[np.where(costs[sources] > costs[targets], sources, targets)] = False
        if goes.sum() * _MOST_ROUNDS < out.size - _MOST_DENSE or not goes.any():
            break
        staying = matrix[~goes]
        into = staying[:, goes] @ sparse.diags_array(1 / out[goes])
        rounds.append((goes, into))
        matrix = sparse.csr_array(staying[:, ~goes] + into @ matrix[goes][:, ~goes])
    if matrix.shape[0] > _MOST_DENSE:
        raise Intractable(f"the chain mixes slowly, and {matrix.shape[0]:,} of its states are all closely tied")
    found = _dense_stationary(matrix.toarray())
    for goes, into in reversed(rounds):
        whole = np.empty(goes.size)
        whole[~goes], whole[goes] = found, found @ into
        found = whole / whole.sum()
    return found


def _dense_stationary(moves: Numbers) -> Numbers:
    size, outs = len(moves), np.zeros(len(moves))
    for stop in range(size, 1, -_PANEL):
        first = max(1, stop - _PANEL)
        for state in range(stop - 1, first - 1, -1):
            later = slice(state + 1, stop)
            moves[state, :state] += moves[state, later] @ moves[later, :state]
            moves[:state, state] += moves[:state, later] @ moves[later, state]
            outs[state] = moves[state, :state].sum()
            moves[state, :state] /= outs[state] or 1
        moves[:first, :first] += moves[:first, first:stop] @ moves[first:stop, :first]
    found = np.ones(size)
    for state in range(1, size):
        found[state] = found[:state] @ moves[:state, state]
        found[:state] *= outs[state]
        if not (total := found[: state + 1].sum()) > 1e-290:
            raise Intractable("the chances of passing between parts of the chain are too small for double precision")
        found[: state + 1] /= total
    return found


def _mixed(matrix: Any) -> Numbers | None:
    """By lazy steps from two starts, if they soon meet. Each step's change would not show that the chain has mixed."""
    pair, backwards = np.random.default_rng(0).exponential(size=(matrix.shape[0], 2)), matrix.T.tocsr()
    pair, before = pair / pair.sum(axis=0), np.inf
    while (apart := np.abs(pair[:, 0] - pair[:, 1]).sum()) < before / 4:
        if apart < _SAME / 100:
            return np.asarray(pair[:, 0] / pair[:, 0].sum())
        for _ in range(30):
            pair = 0.2 * pair + 0.8 * (backwards @ pair)
        pair, before = pair / pair.sum(axis=0), apart
    return None


def after(
    matrix: Any, start: Numbers, steps: int, classes: Callable[[], Classes], settled: Callable[[], Numbers]
) -> Numbers:
    """`settled` gives the stationary distribution within each closed class, side by side."""
    size, cost, backwards, found = start.size, matrix.nnz + _STEP_COST, matrix.T, start
    squaring = steps.bit_length() * (size**3 / 20 + _STEP_COST) if size <= _MOST_DENSE else np.inf
    affordable = int(min(_MOST_OPERATIONS, squaring) / cost)
    for done in range(min(steps, affordable) if size > _FEW_STATES or steps <= affordable else 0):
        is_due = (
            size > _FEW_STATES and done >= 64 and done & (done - 1) == 0 and steps > max(4 * done, affordable // 100)
        )
        if is_due and (cycled := _cycled(found, steps - done, classes(), settled())) is not None:
            return cycled
        found = backwards @ found
    if steps <= affordable:
        return np.asarray(found / found.sum())
    if size > _MOST_DENSE:
        raise Intractable(f"the chain has not settled after {affordable:,} steps, and has too many states to go faster")
    power, found = matrix.toarray(), start
    while steps:
        found, steps = found @ power if steps & 1 else found, steps >> 1
        power = power @ power
        # Rounding in the sums would otherwise double each time.
        power /= power.sum(axis=1, keepdims=True)
    return np.asarray(found / found.sum())


def _cycled(now: Numbers, steps: int, classes: Classes, settled: Numbers) -> Numbers | None:
    """If all that is left is for mass to go round the phases of each closed class. No step can widen the difference."""
    periods = np.maximum(classes.periods, 1)
    firsts, period = (periods.cumsum() - periods)[classes.of_state], periods[classes.of_state]
    phases = firsts + classes.depths % period
    masses, shares = np.bincount(phases, now), settled * period
    if np.abs(masses[phases] * shares - now).sum() > _SAME:
        return None
    turns = np.array([steps % each for each in periods.tolist()])[classes.of_state]
    return np.asarray(masses[firsts + (classes.depths - turns) % period] * shares)
