"""A model twice over: as it stands, for inference at given values, and with its `param`s as unknowns, for analysis."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.backends.registry import Choice, backend_named, choose
from ppl.compiler.compile import Compiler
from ppl.compiler.constraints import SUM_HELP
from ppl.compiler.program import Factor, Program, Variable
from ppl.data.sources import Overrides
from ppl.data.store import Store
from ppl.errors import Error, Intractable, ModelError, listing
from ppl.factors.barren import leaves_with_gaps, without_barren
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, MatrixFunction, constant_array
from ppl.ir.formulas import log, weigh
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, const, load, rewrite, subterms
from ppl.learning.params import blank_params, even_chances, params_of
from ppl.learning.protocol import Values
from ppl.learning.tables.smoothing import Smoothing
from ppl.questions.asking import Call, Compilations, Question
from ppl.questions.scope import Scope
from ppl.results.arranging import arrange
from ppl.results.posterior import Quantity

# Whether a condition holds at -1, 0.5 and 2.
_TYPES_BY_TRUTHS: dict[tuple[Any, ...], str] = {(False, True, True): "positive", (False, True, False): "unit"}


def _implied_type(program: Program, param: Variable) -> str | None:
    """What every use of a `param` requires of it, such as to be probabilities."""
    array, found = param.stored, dict[Term, str]()
    derived = [
        each for group in program.groups(a for f in program.body.factors for a in f.term.arrays) for each in group
    ]
    if any(isinstance(each.source, MatrixFunction) and each.source[:2] == ("cholesky", array) for each in derived):
        return "covariance"
    for check in program.body.checks:
        if check.message.endswith("must ascend") and set(check.holds.arrays) == {array}:
            return "ordered"
        shown = check.shown[0] if check.shown else None
        if not isinstance(shown, Term) or array not in shown.arrays:
            continue
        if check.help == SUM_HELP and shown.op == "sum" and _is_load(shown.args[1], array):
            return "simplex"
        if _is_load(shown, array):
            truths = tuple(rewrite(check.holds, {shown: const(x)}.get) for x in (-1.0, 0.5, 2.0))
            if implied := _TYPES_BY_TRUTHS.get(tuple(truth.value if truth.op == "const" else None for truth in truths)):
                found[shown] = implied if found.get(shown) != "unit" else "unit"
    uses = {part for factor in program.body.factors for part in subterms(factor.term) if _is_load(part, array)}
    return min(found.values()) if len(set(found.values())) == 1 and uses <= found.keys() else None


def _is_load(term: Term, array: Array) -> bool:
    return term.op == "load" and term.value is array


class _Freed(Compilations):
    """With no checks, since the model as it stands is checked at the starting values."""

    def __init__(self, compilations: Compilations) -> None:
        program = compilations.plain.program
        self.statements, self._scopes = compilations.statements, {}
        self._types = {param.name: _implied_type(program, param) for param in params_of(program)}
        self.plain = self.forcing(())

    def scope_of(self, forced: frozenset[str]) -> Scope:
        compiler = Compiler(self.statements, forced, self._types)
        compiler.program.body.checks.clear()
        return Scope(compiler)


class Twins:
    """`params` and `store` are of the model as it stands. `graph` has the `free` ones among its unknowns."""

    def __init__(self, compilations: Compilations, call: Call) -> None:
        self._compilations, self._call, program = compilations, call, compilations.plain.program
        self.params = params_of(program)
        for param in self.params:
            if param.stored.kind != "real":
                raise ModelError(f"{param} is not continuous, so it cannot be fitted", param.span, "make it `data`")
        if "freed" not in program.memo:
            program.memo["freed"] = _Freed(compilations)
        freed: _Freed = program.memo["freed"]
        self.store = store = compilations.store_for(call)
        domains = {axis.domain for param in self.params for axis in param.axes if axis.domain.is_open}
        self._domains = {domain.name or "": list(store.members(domain)) for domain in domains}
        blank = blank_params(store)
        self.given = {param.name: store.values(param.stored) for param in self.params if param not in blank}
        typed = freed.plain.program.variables
        self.neutral = {param.name: _neutral(param, typed[param.name], store) for param in self.params} | self.given
        self.first = self._first_question()
        unknown = {name: np.full(values.size, np.nan) for name, values in self.neutral.items()}
        # A probability that starts at 0 stays there.
        zeros = {name: each for name, each in self.given.items() if typed[name].support == "simplex" and not each.all()}
        graph = Question(freed, self._with(unknown, may_rebind=not zeros)).graph
        for name, values in zeros.items():
            node = graph.program.variables[name]
            graph.store.observe(node, node.stored, np.where(values == 0, 0, np.nan))
        self.graph = self._without_gaps(graph)
        self.free = [self.graph.program.variables[param.name] for param in self.params]
        self.hidden = [node for node in self.graph.latents if node not in self.free]

    def smooth(self, tables: Sequence[str], smoothing: Smoothing) -> None:
        """Gives each of these parameters the prior whose mode is its smoothed counts."""
        graph, priors = self.graph, []
        for table in map(graph.program.variables.__getitem__, tables if smoothing.strength else ()):
            is_free = graph.unknown(table.stored)
            added = load(constant_array(is_free * smoothing.added(is_free.size)), table.stored.element.args[0])
            priors.append(Factor(table.axes, weigh(added, log(table.stored.element)), table.span, name=table.name))
        if priors:
            self.graph = replace(graph, factors=(*graph.factors, *priors), memo={})

    def _with(self, values: Values, filled: Values | None = None, may_rebind: bool = False) -> Call:
        """Data in one plain dict can be bound again by a shorter way, if the next fit's is like it."""
        laid_out: dict[str, Any] = {
            each.name: arrange(values[each.name], each.axes, self.store) for each in self.params
        }
        for name, own in (filled or {}).items():
            laid_out[name] = arrange(own, self._compilations.plain.program.variables[name].axes, self.store)
        data = self._call.data
        if may_rebind and not self._domains and type(data) is list and len(data) == 1 and type(data[0]) is dict:
            return replace(self._call, data=data[0] | laid_out)
        return replace(self._call, data=[data, Overrides(self._domains | laid_out)])

    def question(self, values: Values, filled: Values | None = None) -> Question:
        """`filled` has other data for some nodes."""
        return Question(self._compilations, self._with(values, filled))

    def _first_question(self) -> Question:
        """Equal values may be what fails, as the two ends of a uniform distribution would; or else their size."""
        for size, step in ((1, 0), (1, 1e-3), (1, -1e-3), (1e-12, 0), (1, -1e12), (1, 1e12)):
            untyped = (param for param in self.params if param.support == "real" and param.name not in self.given)
            values = self.neutral | {
                each.name: self.neutral[each.name] * size + step * (at if abs(step) < 1 else (-1) ** at)
                for at, each in enumerate(untyped, 1)
            }
            with suppress(Error):
                question, self.neutral = Question(self._compilations, self._with(values, may_rebind=True)), values
                return question
        try:
            return self.question(self.neutral)
        except Error as error:
            if missing := [
                param for param in self.params if param.name not in self.given and param.name in error.message
            ]:
                error.help = f"give {missing[0]} a starting value"
            raise

    def _without_gaps(self, graph: FactorGraph) -> FactorGraph:
        """Unknowns on which nothing depends would only slow the climb, if they could be summed at all."""
        plain = self.first.graph
        droppable = frozenset(
            [*leaves_with_gaps(plain), *(node for node in plain.latents if not plain.is_finite(node))]
        )
        dropped = without_barren(plain, droppable).dropped
        if not dropped:
            return graph
        own = {graph.program.variables[array.name].stored: mask for array, mask in dropped.items()}
        return replace(graph, memo={}).dropping("gaps", lambda: own)

    def choice(self, question: Question, method: str) -> Choice:
        """Of a method that gives the posterior of the hidden nodes."""
        graph = question.graph
        targets = [Quantity.of(graph.program.variables[node.name]) for node in self.hidden]
        return choose(graph, question.request(None if len(targets) == len(graph.latents) else targets), method)

    def exact_method(self, method: str) -> str:
        """Chosen once, for every iteration."""
        chosen = self.choice(self.first, method).method
        if chosen is None or not backend_named(chosen).exact:
            cure = 'try `method="variational"`; or make the parameters nodes with priors, and use `infer`'
            raise Intractable(f"no exact method sums or integrates out {listing(self.hidden)}", help=cure)
        return chosen

    def is_prior(self, factor: Factor) -> bool:
        return (factor.owner.name if factor.owner else factor.name) in self.neutral


def _neutral(param: Variable, freed: Variable, store: Store) -> Numbers:
    count, support = store.count(param.axes), freed.support
    if support == "simplex":
        return even_chances(param, store)
    if support in ("covariance", "correlation"):
        return np.resize(np.eye(store.shape(param.axes[-1:])[0]), count)
    if freed.is_ordered:
        return np.resize(np.arange(store.shape(param.axes[-1:])[0]) + 0.5, count)
    return np.full(count, 0.5)
