"""What each kind of vertex reads, with every random `let` kept as a variable of its own."""

from __future__ import annotations

from typing import NamedTuple

from ppl.compiler.program import STAND_IN, Program, Variable
from ppl.data.store import Store
from ppl.distributions.limited import Censored
from ppl.ir.arrays import Array, Axis, Defined
from ppl.ir.terms import FALSE, ZERO, Term, arrays_in, load, rewrite
from ppl.structure.inputs import demands, meets_demands
from ppl.structure.skeleton import Role


class Recipe(NamedTuple):
    """A vertex for each element of `axes`, whose parents are what `term` reads there."""

    role: Role
    axes: tuple[Axis, ...]
    term: Term
    # The array that its vertices are the elements of, or the rows or matrices of.
    array: Array | None = None
    # For a factor, its place among the program's.
    number: int = -1

    @property
    def sources(self) -> list[Array]:
        return [array for array in arrays_in(self.term) if array.name != STAND_IN]


def is_random(variable: Variable) -> bool:
    return variable.value.term.is_random


class Recipes:
    """The compiler works a `let` out in place, but leaves a test for an intervention there if asked to.

    `program` has such a test for every random `let`, which shows where it was used. `plain` holds the same data.
    """

    def __init__(self, program: Program, plain: Store) -> None:
        self.arrays = {
            name: variable.array or Array(name, variable.value.term.kind, variable.axes, is_random=True)
            for name, variable in program.variables.items()
            if variable.role == "node" or name in program.forced
        }
        self._lets = {forced: self.arrays[name] for name, forced in program.forced.items()}
        self.all = [recipe for name in self.arrays for recipe in self._of_variable(program.variables[name], program)]
        for number, factor in enumerate(program.body.factors):
            node = factor.owner
            if node is None:
                self.all.append(Recipe(Role.FACTOR, factor.axes, self._kept(factor.term), number=number))
            elif _is_unnormalised(node):
                self.all.append(Recipe(Role.DEMAND, factor.axes, self._kept(factor.term)))
            elif not (is_met := meets_demands(plain, plain.program.variables[node.name])):
                role = Role.DOUBT if is_met is None else Role.DEMAND
                self.all += [Recipe(role, c.axes, self._kept(~c.guard | c.holds)) for c in demands(node, program)]
        made = {recipe.array for recipe in self.all}
        for recipe in self.all:
            for array in recipe.sources:
                if array not in made:
                    made.add(array)
                    axes, term = program.recipe(array)
                    self.all.append(Recipe(Role.BUNDLE, axes, self._kept(term), array))

    def _of_variable(self, variable: Variable, program: Program) -> list[Recipe]:
        array = self.arrays[variable.name]
        if variable.role == "let":
            term = array.source.term if isinstance(array.source, Defined) else variable.value.term
            return [Recipe(Role.LET, array.axes, self._kept(term, array), array)]
        term = self._kept(program.recipe(array)[1]) if variable.law else ZERO
        if not variable.is_vector:
            return [Recipe(Role.NODE, array.axes, term, array)]
        rows = Array(f"{array.name} rows", "real", array.axes[: -variable.rank], is_random=True)
        return [Recipe(Role.ROW, rows.axes, term, rows), Recipe(Role.COORDINATE, array.axes, rows.element, array)]

    def _kept(self, term: Term, defining: Array | None = None) -> Term:
        """`term` reading each `let` in place of its formula, but for the one that it defines."""

        def rule(part: Term) -> Term | None:
            if self._lets.keys().isdisjoint(part.arrays):
                return part
            if part.op == "load" and part.value in self._lets:
                return load(self._lets[part.value], rewrite(part.args[0], rule))
            if let := tested(part):
                return FALSE if let is defining else ~FALSE
            if part.op == "if" and (let := tested(part.args[0])):
                return rewrite(part.args[2 if let is defining else 1], rule)
            return None

        def tested(part: Term) -> Array | None:
            is_test = part.op == "eq" and part.args[0] is part.args[1] and part.args[0].op == "load"
            return self._lets.get(part.args[0].value) if is_test else None

        return rewrite(term, rule) if self._lets else term


def _is_unnormalised(node: Variable) -> bool:
    """Whether its total may vary with its parents: it is only a likelihood, or they choose whether it is flat."""
    for law in node.law.parts() if node.law and not node.law.is_generative else ():
        if isinstance(law, Censored) and not (law.left is law.right is FALSE):
            return True
        if not law.is_proper and any(isinstance(each, Term) and each.is_random for each in vars(law).values()):
            return True
    return False
