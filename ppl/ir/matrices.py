"""Functions of whole matrices, for the reference evaluator. Each gives NaN for a matrix that it does not suit."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ppl.ir.operations import Numbers

SYMMETRY_TOLERANCE = 1e-8


def _cholesky(matrices: Numbers) -> Numbers:
    diagonals = matrices.diagonal(axis1=-2, axis2=-1)
    scale = np.sqrt(np.abs(diagonals[..., None] * diagonals[..., None, :]))
    if not np.all(np.abs(matrices - matrices.swapaxes(-2, -1)) <= SYMMETRY_TOLERANCE * scale):
        raise np.linalg.LinAlgError
    return np.linalg.cholesky(matrices)


def _lower_inverse(matrices: Numbers) -> Numbers:
    if np.triu(matrices, 1).any() or not np.all(matrices.diagonal(axis1=-2, axis2=-1) > 0):
        raise np.linalg.LinAlgError
    return np.tril(np.linalg.inv(matrices))


def _stationary(matrix: Numbers) -> Numbers:
    """Every row is the one distribution that `matrix` leaves unchanged."""
    # Only the moves between states are used, at their own scale, since 1 - matrix[i, i] loses rare ones.
    moves = matrix - np.diag(matrix.diagonal())
    system = (np.diag(moves.sum(axis=1)) - moves) / (moves.max() or 1) + 1
    if np.linalg.matrix_rank(system) < len(matrix):
        raise np.linalg.LinAlgError
    return np.broadcast_to(np.maximum(np.linalg.solve(system.T, np.ones(len(matrix))), 0), matrix.shape)


MATRIX_FUNCTIONS: dict[str, Callable[[Numbers], Numbers]] = {
    "cholesky": _cholesky,
    "lower_inverse": _lower_inverse,
    "stationary": _stationary,
}


def apply_to_matrices(function: str, values: Numbers, order: int) -> Numbers:
    """`values` holds square matrices of this order, end to end."""
    matrices = values.reshape(-1, order, order) if order else values.reshape(0, 0, 0)
    if function != "stationary":
        # These take all at once, unless one does not suit.
        with suppress(np.linalg.LinAlgError):
            return MATRIX_FUNCTIONS[function](matrices).reshape(values.shape)
    results = np.full(matrices.shape, np.nan)
    for matrix, result in zip(matrices, results):
        with suppress(np.linalg.LinAlgError):
            result[:] = MATRIX_FUNCTIONS[function](matrix)
    return results.reshape(values.shape)
