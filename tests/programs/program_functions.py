"""The language's functions of numbers, each beside NumPy's."""

from functools import partial

import numpy as np
from scipy import special

# Each is defined for any number.
SMOOTH = {
    "tanh({})": np.tanh,
    "sin({})": np.sin,
    "cos({})": np.cos,
    "atan({})": np.arctan,
    "erf({})": special.erf,
    "softplus({})": lambda x: np.logaddexp(x, 0),
    "log1p({}^2)": lambda x: np.log1p(x**2),
    "log(2 + sin({}))": lambda x: np.log(2 + np.sin(x)),
    "log2(1 + {}^2)": lambda x: np.log2(1 + x**2),
    "log10(1 + {}^2)": lambda x: np.log10(1 + x**2),
    "expm1(-{}^2)": lambda x: np.expm1(-(x**2)),
    "lgamma(2 + sin({}))": lambda x: special.gammaln(2 + np.sin(x)),
    "logit(0.5 + sin({}) / 3)": lambda x: special.logit(0.5 + np.sin(x) / 3),
    "tan(sin({}))": lambda x: np.tan(np.sin(x)),
    "asin(sigmoid({}) / 2)": lambda x: np.arcsin(special.expit(x) / 2),
    "acos(sigmoid({}) / 2)": lambda x: np.arccos(special.expit(x) / 2),
    "sinh(atan({}))": lambda x: np.sinh(np.arctan(x)),
    "cosh(atan({}))": lambda x: np.cosh(np.arctan(x)),
}
# The shift keeps the round numbers of a program away from the jumps.
ROUGH = {
    "abs({})": np.abs,
    "min({}, 0.3)": lambda x: np.minimum(x, 0.3),
    "sign({} + 0.0012345)": lambda x: np.sign(x + 0.0012345),
    "floor({} + 0.0012345)": lambda x: np.floor(x + 0.0012345),
    "ceil({} + 0.0012345)": lambda x: np.ceil(x + 0.0012345),
    "round({} + 0.0012345)": lambda x: np.round(x + 0.0012345),
    "(({} + 0.0012345) % 1.5)": lambda x: (x + 0.0012345) % 1.5,
}
SUMMARIES = {
    "mean": partial(np.mean, axis=0),
    "logsumexp": partial(special.logsumexp, axis=0),
    "min": partial(np.min, axis=0),
    "max": partial(np.max, axis=0),
    "sd": partial(np.std, axis=0, ddof=1),
}
