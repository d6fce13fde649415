"""A checked model as arrays, factors and conditions to verify. It is the same for any data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from threading import RLock
from typing import Any, Literal, NamedTuple

from ppl.distributions.family import CONTINUOUS, MATRICES
from ppl.distributions.laws import Law
from ppl.errors import Span
from ppl.ir import tree
from ppl.ir.arrays import Array, Axis, Defined, Domain, Loop, MatrixFunction, Memo, loops_of
from ppl.ir.operations import Numbers
from ppl.ir.order import components
from ppl.ir.terms import ZERO, Term, reduce, substitute

# The name of an array that takes a node's place in its own density, to tell the node from its parents.
STAND_IN = ""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value: `term` for each value of the indices of `axes`. With a `domain`, `term` is a position in it."""

    axes: tuple[Axis, ...]
    term: Term
    domain: Domain | None = None
    # Whether it is known to be non-negative and to sum to 1 along its last axis.
    is_simplex: bool = False

    def pick(self, position: Term) -> Tensor:
        """The slice at a position of the first axis."""
        positions = {self.axes[0].over: position}
        rest = tuple(axis.substitute(positions) for axis in self.axes[1:])
        return Tensor(rest, substitute(self.term, positions), self.domain, self.is_simplex and bool(rest))


@dataclass(frozen=True, eq=False)
class Check:
    """`holds` must be true wherever `guard` is, over `axes`.

    `message` is formatted with what each of `shown` is at the offending element: a term's value, the label of a
    tensor's, or the members of a domain.
    """

    axes: tuple[Axis, ...]
    guard: Term
    holds: Term
    message: str
    span: Span
    shown: tuple[Term | Tensor | Domain, ...] = ()
    help: str | None = None
    # "proof": it must be shown to hold for every value of the unknowns. "search": no value tried may break it.
    # "soft": the density is zero where it fails, so counts and continuous unknowns may break it.
    rigour: Literal["proof", "search", "soft"] = "proof"
    # The node whose observed elements alone it concerns.
    observed: Array | None = None
    memo: Memo = field(default_factory=dict)


@dataclass(eq=False)
class Variable:
    """A `data`, `param`, `node` or `let`. `array` holds its elements, unless it is a `let` worked out in place."""

    name: str
    role: str
    value: Tensor
    span: Span
    array: Array | None = None
    # The named type that its values have, or "correlation".
    support: str = "real"
    law: Law | None = None
    is_ordered: bool = False
    # The literal that gives it a value when the data does not.
    default: Any = None

    def __str__(self) -> str:
        return f"`{self.name}`"

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.value.axes

    @property
    def domain(self) -> Domain | None:
        return self.value.domain

    @property
    def is_continuous(self) -> bool:
        return self.support in CONTINUOUS

    @property
    def rank(self) -> int:
        """How many of its last axes are drawn as a whole: 1 for a vector, and 2 for a matrix."""
        return 2 if self.support in MATRICES else self.law.rank if self.law else int(self.support == "simplex")

    @property
    def is_vector(self) -> bool:
        """Whether its last axis is drawn as a whole, alone or as part of a matrix."""
        return self.rank > 0

    @property
    def stored(self) -> Array:
        assert self.array is not None
        return self.array


class WrittenTable(NamedTuple):
    """A single factor whose potentials are written out: `values` has an axis for each of `nodes`.

    Those are distinct scalar nodes in domains that the model lists. If it is a node's own distribution, that node is
    the last, and each row sums to 1.
    """

    nodes: tuple[Array, ...]
    values: Numbers
    # Where they are known, the numbers before any row was renormalised.
    as_written: Numbers | None = None


@dataclass(frozen=True, eq=False)
class Factor:
    """A log potential for each element of `axes`: an instance. A node's own density has that node as `owner`."""

    axes: tuple[Axis, ...]
    term: Term
    span: Span
    owner: Variable | None = None
    # Conditions on an owner's arguments; where one fails, the density does not sum to 1.
    assumes: tuple[Check, ...] = ()
    # For an owner: a term that reads what its distribution depends on, and not the node itself.
    parents: Term = ZERO
    # The variable that it holds evidence about, or constrains.
    name: str = ""
    # The same as `term`, for methods that can then skip working it out.
    table: WrittenTable | None = None
    memo: Memo = field(default_factory=dict)

    @cached_property
    def loops(self) -> tuple[Loop, ...]:
        return loops_of(self.axes)


@dataclass(frozen=True, eq=False)
class Setting:
    """Gives the elements of `variable` at `address` the values `value`, over `axes`."""

    variable: Variable
    axes: tuple[Axis, ...]
    address: Term
    value: Term
    span: Span


@dataclass(eq=False)
class Fragment:
    """What some statements, or a question's conditions, add to a model."""

    factors: list[Factor] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    observations: list[Setting] = field(default_factory=list)
    interventions: list[Setting] = field(default_factory=list)
    # Whole variables given as literals, which are read exactly as data is.
    literals: list[tuple[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Program:
    """A compiled model."""

    variables: Mapping[str, Variable]
    domains: Mapping[str, Domain]
    body: Fragment
    required: Mapping[str, Span]
    queries: tuple[tree.Query, ...]
    # For each `let` that an intervention may override, the values that it is forced to.
    forced: Mapping[str, Array]
    # Whether some declarations use each other, or themselves.
    may_recur: bool
    memo: Memo = field(default_factory=dict)
    # Held while working out what every call shares.
    lock: RLock = field(default_factory=RLock)

    @cached_property
    def nodes(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables.values() if variable.role == "node")

    @cached_property
    def variable_of(self) -> dict[Array, Variable]:
        return {variable.array: variable for variable in self.variables.values() if variable.array}

    @cached_property
    def factor_of(self) -> dict[Array, Factor]:
        return {factor.owner.stored: factor for factor in self.body.factors if factor.owner}

    def recipe(self, array: Array) -> tuple[tuple[Axis, ...], Term]:
        """The axes over which `array` is made a piece at a time, and a term that reads what a piece needs."""
        source = array.source
        if isinstance(source, Defined):
            return array.axes, source.term
        if isinstance(source, MatrixFunction):
            (rows, columns), term = array.axes[-2:], source.operand.element
            return array.axes[:-2], reduce("sum", rows.over, rows.size, reduce("sum", columns.over, columns.size, term))
        factor = self.factor_of.get(array)
        return (factor.axes, factor.parents) if factor else (array.axes, ZERO)

    def parents_of(self, array: Array) -> list[Array]:
        """The arrays that `array` is made from: the random ones, if it is random itself."""
        factor = self.factor_of.get(array)
        found = factor.table.nodes[:-1] if factor and factor.table else self.recipe(array)[1].arrays
        return sorted(
            (other for other in found if other.is_random == array.is_random and other.name != STAND_IN),
            key=lambda other: other.serial,
        )

    def groups(self, arrays: Iterable[Array]) -> list[list[Array]]:
        """`arrays` and all that they are made from, each group after its parents. A group's members read each other."""
        return [sorted(group, key=lambda array: array.serial) for group in components(arrays, self.parents_of)]

    def is_recursive(self, group: list[Array]) -> bool:
        return len(group) > 1 or group[0] in self.recipe(group[0])[1].arrays

    @cached_property
    def fixed_lets(self) -> list[Array]:
        """Those that depend on no node, each after those that it uses."""
        arrays = (array for array in self.variable_of if array.is_derived and not array.is_random)
        return sorted(arrays, key=lambda array: array.serial)

    @cached_property
    def recursive_groups(self) -> list[list[Array]]:
        return list(filter(self.is_recursive, self.groups(self.variable_of))) if self.may_recur else []

    @cached_property
    def recursive_arrays(self) -> frozenset[Array]:
        return frozenset(array for group in self.recursive_groups for array in group)

    @cached_property
    def node_groups(self) -> list[list[Array]]:
        return self.groups(node.stored for node in self.nodes)
