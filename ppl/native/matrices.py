"""The matrix functions that generated code calls. Each fills `result` with NaN for a matrix that it does not suit."""

from __future__ import annotations

import math

from ppl.ir.matrices import SYMMETRY_TOLERANCE
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, helper


@helper
def _fail(result: Doubles, n: int) -> float:
    for cell in range(n * n):
        result[cell] = math.nan
    return 0.0


@Kernel
def cholesky(matrix: Doubles, result: Doubles, n: int) -> float:
    for i in range(n):
        for j in range(i + 1):
            rest = matrix[i * n + j]
            scale = math.sqrt(abs(matrix[i * n + i] * matrix[j * n + j]))
            is_symmetric = abs(rest - matrix[j * n + i]) <= SYMMETRY_TOLERANCE * scale
            for k in range(j):
                rest -= result[i * n + k] * result[j * n + k]
            if not is_symmetric or (i == j and not rest > 0):
                return _fail(result, n)
            result[j * n + i] = 0.0
            result[i * n + j] = math.sqrt(rest) if i == j else rest / result[j * n + j]
    return 0.0


@Kernel
def lower_inverse(matrix: Doubles, result: Doubles, n: int) -> float:
    for i in range(n):
        for j in range(n):
            if (j > i and matrix[i * n + j] != 0) or not matrix[i * n + i] > 0:
                return _fail(result, n)
            rest = 1.0 if i == j else 0.0
            for k in range(j, i):
                rest -= matrix[i * n + k] * result[k * n + j]
            result[i * n + j] = rest / matrix[i * n + i]
    return 0.0


@helper
def _all_reach(moves: Doubles, n: int, root: int) -> bool:
    """Whether every state before `root` can reach it. Its column is overwritten."""
    for _ in range(root):
        for i in range(root):
            for j in range(root):
                if moves[i * n + j] > 0 and moves[j * n + root] > 0:
                    moves[i * n + root] = 1.0
    reached = 0
    for i in range(root):
        reached += moves[i * n + root] > 0
    return reached == root


@Kernel
def stationary(matrix: Doubles, result: Doubles, n: int) -> float:
    """The distribution that a transition matrix leaves unchanged, in the first row of `result`.

    States are removed from the last down, as in Grassmann, Taksar and Heyman's method, which never subtracts.
    """
    for cell in range(n * n):
        result[cell] = matrix[cell]
    root = 0
    for last in range(n - 1, 0, -1):
        leaving = 0.0
        for j in range(last):
            leaving += result[last * n + j]
        if leaving == 0:
            # It never returns to an earlier state, so those are transient, or the answer is not unique.
            root = last
            break
        for i in range(last):
            result[i * n + last] /= leaving
            for j in range(last):
                result[i * n + j] += result[i * n + last] * result[last * n + j]
    if not _all_reach(result, n, root):
        return _fail(result, n)
    total = 0.0
    for j in range(n):
        weight = 1.0 if j == root else 0.0
        for i in range(root, j):
            weight += result[i] * result[i * n + j]
        result[j] = weight
        total += weight
    if not total > 0:
        return _fail(result, n)
    for j in range(n):
        result[j] /= total
    return 0.0


KERNELS = {"cholesky": cholesky, "lower_inverse": lower_inverse, "stationary": stationary}
