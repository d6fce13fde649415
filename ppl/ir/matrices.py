"""Functions of whole matrices, for the reference evaluator. Each gives NaN for a matrix that it does not suit."""

from collections.abc import Callable

import numpy as np

from ppl.ir.operations import Numbers

SYMMETRY_TOLERANCE = 1e-8


def _cholesky(matrix: Numbers) -> Numbers:
    scale = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal())))
    if not np.all(np.abs(matrix - matrix.T) <= SYMMETRY_TOLERANCE * scale):
        raise np.linalg.LinAlgError
    return np.linalg.cholesky(matrix)


def _lower_inverse(matrix: Numbers) -> Numbers:
    if np.triu(matrix, 1).any() or not np.all(matrix.diagonal() > 0):
        raise np.linalg.LinAlgError
    return np.tril(np.linalg.inv(matrix))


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
    results = np.full(matrices.shape, np.nan)
    for matrix, result in zip(matrices, results):
        try:
            result[:] = MATRIX_FUNCTIONS[function](matrix)
        except np.linalg.LinAlgError:
            continue
    return results.reshape(values.shape)
