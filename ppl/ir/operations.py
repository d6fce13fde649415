"""What each scalar operation means, on NumPy arrays. Constant folding and the reference evaluator both read this."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[Any]

# Whole numbers are stored as doubles, which are exact up to here.
LARGEST_INTEGER = 2.0**53


def _special(name: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*arguments)

    return call


def _to_int(x: Any) -> Any:
    return np.fmin(np.fmax(x, -LARGEST_INTEGER), LARGEST_INTEGER).astype(np.int64)


# Functions that generated code also takes from SciPy.
SPECIAL = ("log_ndtr", "gammainc", "gammaincc", "betainc", "betaincc", "stdtr", "psi")

OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.true_divide,
    "pow": np.power,
    "mod": np.mod,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "not": np.logical_not,
    "int": _to_int,
    "real": lambda x: np.asarray(x, dtype=np.float64),
    # A product in which a zero weight wins over an infinity: 0 * log(0) is 0.
    "weigh": lambda weight, x: np.where(weight == 0, 0.0, weight * x),
    # The log of a condition.
    "require": lambda holds: np.where(holds, 0.0, -np.inf),
    # A position that may be out of range, held in range. A check before inference rules out that it matters.
    "within": lambda position, size: np.maximum(np.minimum(position, size - 1), 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    # Several times as quick as `logaddexp`.
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "log1m": lambda x: np.log1p(-x),
    # Minus infinity is read as a pole, as C reads it.
    "lgamma": lambda x: _special("gammaln")(np.where(x == -np.inf, 0.0, x)),
    "erf": _special("erf"),
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{name: _special(name) for name in SPECIAL},
}

# Reductions over an index: the operation that joins two values, and the value of an empty one.
REDUCTIONS: dict[str, tuple[str, float]] = {
    "sum": ("add", 0.0),
    "prod": ("mul", 1.0),
    "least": ("min", np.inf),
    "greatest": ("max", -np.inf),
}
