"""A model's `param`s, and what their flat values need of the data's sizes."""

from __future__ import annotations

import numpy as np

from ppl.compiler.program import Program, Variable
from ppl.data.store import Store
from ppl.ir.arrays import Given
from ppl.ir.operations import Numbers


def params_of(program: Program) -> list[Variable]:
    return [variable for variable in program.variables.values() if variable.role == "param"]


def blank_params(store: Store) -> list[Variable]:
    """Those with no starting value in the model or the data."""
    unset = (param for param in params_of(store.program) if param.name not in store.entries)
    return [param for param in unset if not isinstance(source := param.stored.source, Given) or source.default is None]


def even_chances(param: Variable, store: Store) -> Numbers:
    lengths = np.diff(store.row_starts(param.axes))
    return np.asarray((1 / np.maximum(lengths, 1)).repeat(lengths))


def as_chances(weights: Numbers, param: Variable, store: Store) -> Numbers:
    """Each row divided by its total; NaN where that is 0."""
    starts = store.row_starts(param.axes)
    with np.errstate(invalid="ignore"):
        return np.asarray(weights / np.add.reduceat(weights, starts[:-1]).repeat(np.diff(starts)))
