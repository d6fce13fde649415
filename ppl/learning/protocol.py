"""What `fit` asks of a way to estimate parameters. It owns restarts, limits and the result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ppl.backends.protocol import Division
from ppl.compiler.program import Variable
from ppl.data.cases import Cases
from ppl.data.store import Store
from ppl.ir import tree
from ppl.ir.operations import Numbers
from ppl.questions.asking import Call, Compilations
from ppl.workers import Shards

# The flat values of each parameter, by name.
Values = dict[str, Numbers]


@dataclass(frozen=True)
class Job:
    """`call.options` has only those that `fit` does not read itself.

    If the data is a table of independent cases, `cases` has it, and `call.data` only what the rows share.
    """

    compilations: Compilations
    call: Call
    cases: Cases | None = None
    # One for each case.
    weights: Numbers | None = None
    # Of the log prior, if the data is one shard among several.
    prior_share: float = 1
    # If so, and the method is `variational`: the nodes of which each shard has its own elements.
    local: frozenset[str] = frozenset()


class Limits(NamedTuple):
    max_iter: int
    # The gain in the objective that may be left when a run is called converged.
    tol: float


class Step(NamedTuple):
    """The `objective` is the log likelihood plus the log prior. Both are at the values before the step."""

    log_likelihood: float
    objective: float
    following: Values


class Run(NamedTuple):
    """`trace` has the objective at the start and after each iteration. `notes` are sentences for the user."""

    values: Values
    log_likelihood: float
    trace: Sequence[float]
    converged: bool
    notes: Sequence[str] = ()
    # Whether it was heading for an infinite likelihood, and so must lose to any run that was not.
    has_collapsed: bool = False


# Runs from each start, within its limits.
Runner = Callable[[Sequence[tuple[Values, Limits]]], list[Run]]


class Estimator(ABC):
    """For one model and its data."""

    method: str
    # The options that it reads from `Job.call`.
    options: ClassVar[Sequence[str]] = ()
    # False if its log likelihood is a bound, an estimate or a pseudo-likelihood.
    is_exact = True
    # How many starts to try when some parameter has no starting value.
    restarts = 1
    # How many more to try if those end at different heights.
    more_restarts = 0
    # Whether runs from several starts may share it on threads.
    is_thread_safe = False
    # What is estimated, and a store that knows the sizes and labels of their axes.
    params: Sequence[Variable]
    store: Store
    _shards: Shards | None = None

    @abstractmethod
    def given(self) -> Values:
        """The starting values that the model or the data states."""

    @abstractmethod
    def start(self, given: Values, rng: np.random.Generator) -> Values:
        """`given`, and a guess from the data for every other parameter."""

    @abstractmethod
    def run(self, start: Values, limits: Limits) -> Run:
        """`em.strides.stride_on` does this, given a function that takes one step."""

    def divide(self, division: Division) -> None:
        """In place of `over`, where a run depends on more than its start. It then spreads its own E-step."""
        raise NotImplementedError

    def form(self) -> Any:
        """Equal for estimators whose statistics can be added up; None if it cannot work in shards."""
        return None

    def as_shard(self) -> Any:
        """What a worker keeps of it."""
        return self

    def over(self, shards: Shards) -> Estimator:
        """One whose runs take their statistics from these shards, and not from its own data."""
        other = copy(self)
        other._shards = shards
        return other

    def statements(self, values: Values) -> tuple[tree.Statement, ...] | None:
        """The model with these numbers in it, if there is more to that than new values for its `param`s."""
        return None
