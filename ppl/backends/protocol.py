"""What a backend is. Outside packages implement these and register under the entry-point group `ppl.backends`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ppl.compiler.program import Variable
from ppl.distributions.laws import Law
from ppl.errors import Span
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.results.posterior import Answer, Quantity
from ppl.workers import Shards


class Division(NamedTuple):
    """A plate cut into `shards` on workers. Each has its own elements of the `local` nodes, and they share the rest."""

    shards: Shards
    local: frozenset[str]
    # Whether the caller holds all the data, and not the first shard's alone.
    is_whole: bool

    @property
    def apart(self) -> frozenset[str]:
        """The nodes that must be approximated apart from the others, even at a loss."""
        return frozenset() if self.is_whole else self.local


@dataclass(frozen=True)
class Request:
    """What is asked. With no `targets`, that is every unknown."""

    targets: Sequence[Quantity] | None
    # The backend's own, each checked by name.
    options: Mapping[str, Any]
    # Compiles a distribution, written in the language, for each element of a node.
    law_for: Callable[[Variable, str], Law]
    # Whether the most probable values are wanted, rather than the posterior.
    maximise: bool = False
    seed: int | None = None
    threads: int | None = None
    # The cost of the best plan so far. Planning may be given up once it is clear that it will not be beaten.
    ceiling: float = math.inf
    # Whether `auto` is asking a method that is not exact, which may then leave the model to a later one.
    is_auto: bool = False
    # With an `executor`, for `variational`.
    division: Division | None = None
    # With an `executor`: what sweeps the built-in samplers' chains on its workers.
    sweeper: Callable[..., None] | None = None


class Refusal(NamedTuple):
    """`reason` completes "the method does not apply because ..."."""

    reason: str
    span: Span | None = None


class Maximum(NamedTuple):
    """The chosen nodes' flat values, NaN where an element was summed over."""

    graph: FactorGraph
    values: dict[Array, Numbers]
    log_joint: float
    # Whether no other values can be better.
    exact: bool = True


class Plan(NamedTuple):
    """`cost` is a rough count of nanoseconds, from sizes alone. `steps` say what would be done, a line each."""

    run: Callable[[], Answer | Maximum]
    cost: float
    steps: Callable[[], Sequence[str]] = tuple


class Backend(ABC):
    """`auto` takes the cheapest exact plan; or else that of the first other backend, by `rank`, that has one."""

    exact: ClassVar[bool] = False
    # None if it runs only when asked for by name.
    rank: ClassVar[int | None] = None
    maximises: ClassVar[bool] = False
    options: ClassVar[Sequence[str]] = ()

    def least_cost(self, graph: FactorGraph, request: Request) -> float:
        """A quick guess at the least that a plan would cost. `auto` does not ask for one that could not win.

        Below 0, it claims the question: if the method then gives a plan, no cheaper one is looked for.
        """
        return 0

    @abstractmethod
    def plan(self, graph: FactorGraph, request: Request) -> Plan | Refusal:
        """Decide from the structure, before any large allocation."""
