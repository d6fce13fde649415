"""What a table of plain numbers compiles to. Most methods read only its numbers, so its terms are made on demand."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from ppl.compiler.program import Factor, Tensor, Variable, WrittenTable
from ppl.distributions.catalogue import FAMILIES
from ppl.distributions.laws import Basic
from ppl.errors import Span
from ppl.ir.arrays import BOOL, Array, Domain, constant_array
from ppl.ir.formulas import Vector, log
from ppl.ir.terms import ZERO, Kind, Term, cast, index, load

_CATEGORICAL = FAMILIES["Categorical"]


def listed_node(name: str, domain: Domain, span: Span) -> Variable:
    kind: Kind = "bool" if domain is BOOL else "int"
    array = Array(name, kind, domain=domain, bounds=(0, domain.size.value - 1), is_random=True, span=span)
    value = object.__new__(_Value)
    vars(value).update(axes=(), domain=domain, array=array)
    return Variable(name, "node", value, span, array, "category")


def lookup(table: WrittenTable, span: Span, owner: Variable | None = None) -> Factor:
    """It also gives the `owner` its law."""
    factor = object.__new__(_Lookup)
    vars(factor).update(axes=(), span=span, owner=owner, table=table, memo={})
    if owner:
        owner.law = law = object.__new__(_Rows)
        vars(law).update(family=_CATEGORICAL, values=owner.value.domain, factor=factor)
    return factor


# Each of these is made without its base's constructor, which `replace` still uses. A field that is left out is worked
# out when it is first read. To a type checker, it stays a plain field.


class _Value(Tensor):
    if not TYPE_CHECKING:

        @cached_property
        def term(self) -> Term:
            return load(self.array, ZERO)


class _Rows(Basic):
    if not TYPE_CHECKING:

        @cached_property
        def arguments(self) -> tuple[Vector]:
            over = index("k")
            return (Vector(over, self.values.size, load(self.factor.cells, self.factor.parents + over)),)


class _Lookup(Factor):
    if not TYPE_CHECKING:

        @cached_property
        def cells(self) -> Array:
            return constant_array(self.table.values)

        @cached_property
        def term(self) -> Term:
            return log(load(self.cells, _address(self.table.nodes)))

        @cached_property
        def parents(self) -> Term:
            return _address(self.table.nodes[:-1]) * self.owner.domain.size if self.owner else ZERO


def _address(nodes: tuple[Array, ...]) -> Term:
    address = ZERO
    for node in nodes:
        assert node.domain is not None
        address = address * node.domain.size + cast(node.element, "int")
    return address
