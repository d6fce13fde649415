"""Text in the language, compiled against a model: targets, events, conditions and proposals."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppl.compiler import evidence
from ppl.compiler.compile import Compiler
from ppl.compiler.program import Fragment, Variable
from ppl.compiler.values import as_boolean, number
from ppl.data.cells import as_label, as_numbers, is_gap
from ppl.data.entries import is_nested, objects
from ppl.distributions.laws import Law
from ppl.errors import DataError, Span
from ppl.ir import tree
from ppl.results.posterior import Quantity
from ppl.syntax.parser import parse_event
from ppl.syntax.printer import print_expr

T = TypeVar("T")
_REMEMBERED = 256


class Compiled(NamedTuple):
    """A quantity, and what must be checked of it once there is data."""

    quantity: Quantity
    fragment: Fragment


class Scope:
    """Equal text gives the same objects, so that what was planned and compiled for them is found again."""

    def __init__(self, compiler: Compiler) -> None:
        self.compiler, self.program = compiler, compiler.program
        self._recent: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        found = self._recent.pop(key, None) or make()
        self._recent[key] = found
        for stale in list(self._recent)[:-_REMEMBERED]:
            self._recent.pop(stale, None)
        return found

    def quantity(self, written: str | tree.Expr, as_event: bool = False) -> Compiled:
        if isinstance(written, str) and written in self.program.variables and not as_event:
            return Compiled(Quantity.of(self.program.variables[written]), Fragment())
        return self._once(
            (written, as_event),
            lambda: self._quantity(parse_event(written) if isinstance(written, str) else written, as_event),
        )

    def _quantity(self, expr: tree.Expr, as_event: bool) -> Compiled:
        fragment = Fragment()
        context = self.compiler.top_level(fragment)
        if isinstance(expr, tree.Name) and not as_event:
            return Compiled(Quantity.of(evidence.variable_named(expr, self.program.variables)), fragment)
        value = context.value(expr)
        name = print_expr(expr)
        if as_event:
            value, name = as_boolean(value, expr, context), f"P({name})"
        return Compiled(Quantity(name, value), fragment)

    def conditions(self, exprs: tuple[tree.Expr, ...]) -> Fragment:
        def make() -> Fragment:
            fragment = Fragment()
            for expr in exprs:
                evidence.add_condition(expr, self.compiler.top_level(fragment), fragment, self.program.variables)
            return fragment

        return self._once(exprs, make)

    def elements(self, observed: Mapping[str, Any], do: Mapping[str, Any], likelihood: Mapping[str, Any]) -> Fragment:
        """Evidence under keys such as `x[3]`."""
        fragment, variables = Fragment(), self.program.variables
        context = self.compiler.top_level(fragment)
        for given, settings in ((observed, fragment.observations), (do, fragment.interventions), (likelihood, None)):
            for key, value in given.items():
                target = parse_event(str(key), "<data>")
                variable = evidence.variable_named(target, variables)
                if (
                    not is_nested(value)
                    and is_gap(value)
                    and value not in ((variable.domain and variable.domain.members) or ())
                ):
                    continue
                literal = _literal(value, target.span, variable if settings is not None else None)
                if settings is None:
                    evidence.add_likelihood(target, number(literal, context), literal, context, fragment)
                else:
                    settings.append(evidence.setting(target, literal, context, variables))
        return fragment

    def proposal(self, node: Variable, text: str) -> tuple[Law, Fragment]:
        def make() -> tuple[Law, Fragment]:
            fragment = Fragment()
            return self.compiler.law_for(node.name, parse_event(text, "<proposal>"), fragment), fragment

        return self._once((node, text), make)


def _literal(value: Any, span: Span, variable: Variable | None) -> tree.Expr:
    """A Python value as the language would write it."""
    if is_nested(value):
        return tree.ArrayLiteral(tuple(_literal(item, span, variable) for item in value), span=span)
    domain = variable.domain if variable else None
    if domain and (domain.first is None or not isinstance(value, str)):
        return tree.Literal(
            value if value in (domain.members or ()) and isinstance(value, str) else as_label(value, True), span=span
        )
    found = float(as_numbers(objects([value]))[0])
    if not np.isfinite(found):
        raise DataError(f"the value of `{span.text}` must be a number, not {value!r}")
    return tree.Literal(found, span=span)
