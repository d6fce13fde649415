"""Binding a call's arguments, choosing a method and running it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ppl.arguments import listed, whole
from ppl.backends.protocol import Division, Maximum, Plan, Request
from ppl.backends.registry import Choice, choose
from ppl.compiler.compile import Compiler
from ppl.compiler.program import Fragment, Variable
from ppl.data.derived import derive_fixed
from ppl.data.partitions import has_partitions
from ppl.data.sources import Supplied
from ppl.data.store import Store
from ppl.distributions.laws import Law
from ppl.errors import Error, ModelError, NotConverged, counted, within_limits
from ppl.factors.binding import Evidence, bind, check_without_data, prior_of
from ppl.factors.checks import refuse_gaps, verify
from ppl.factors.graph import FactorGraph
from ppl.factors.rebinding import bound_again
from ppl.interrupts import Interrupted
from ppl.ir import tree
from ppl.questions.scope import Compiled, Scope
from ppl.results.assignment import Assignment
from ppl.results.posterior import Answer, Posterior, Quantity
from ppl.workers import Workers, workers_of

_FAULTS_SHOWN = 6
# Of the exact methods.
_MOST_GENERAL = "junction-tree"


class Compilations:
    """A model, compiled once for each set of `let`s that is intervened on."""

    def __init__(self, statements: tuple[tree.Statement, ...]) -> None:
        self.statements, self._scopes = statements, dict[frozenset[str], Scope]()
        self.plain = self.forcing(())
        check_without_data(self.plain.program)

    def forcing(self, names: Iterable[str]) -> Scope:
        lets = frozenset(
            name for name in names if (found := self.plain.program.variables.get(name)) and found.role == "let"
        )
        if lets not in self._scopes:
            self._scopes[lets] = self.scope_of(lets)
        return self._scopes[lets]

    def store_for(self, call: Call) -> Store:
        """Of the data alone, before any evidence is bound or checked."""
        return Store(Supplied(self.plain.program, call.data, call.ignore_unknown), derive_fixed)

    def scope_of(self, forced: frozenset[str]) -> Scope:
        return Scope(Compiler(self.statements, forced))


@dataclass(frozen=True)
class Call:
    """The arguments that `infer`, `query`, `map` and `explain` share. `conditions` are those of a query."""

    data: Any = None
    do: Mapping[str, Any] | None = None
    likelihood: Mapping[str, Any] | None = None
    method: str = "auto"
    seed: int | None = None
    threads: int | None = None
    ignore_unknown: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    conditions: tuple[tree.Expr, ...] = ()
    workers: Workers | None = None

    def __post_init__(self) -> None:
        for name, least in (("seed", 0), ("threads", 1)):
            if (value := getattr(self, name)) is not None:
                whole(name, value, least)
        for name in ("do", "likelihood"):
            if not isinstance(getattr(self, name), Mapping | None):
                raise ModelError(f"`{name}` must be a dict from names to values")
        if not isinstance(self.method, str):
            raise ModelError(f"`method` must be a method's name, not {self.method!r}")

    @staticmethod
    def of(data: Any, arguments: Mapping[str, Any], takes_executor: bool = False) -> Call:
        """Whatever is not an argument of every method is an option of some."""
        if "targets" in arguments:
            raise ModelError("only `infer`, `map` and `explain` take `targets`")
        arguments = dict(arguments)
        workers = workers_of(arguments.pop("executor", None))
        if workers and not takes_executor:
            raise ModelError("only `infer`, `query`, `fit`, `predict` and `learn_structure` can use an `executor`")
        shared = {
            name: arguments[name]
            for name in ("do", "likelihood", "method", "seed", "threads", "ignore_unknown")
            if name in arguments
        }
        return Call(
            data,
            **shared,
            workers=workers,
            options={name: value for name, value in arguments.items() if name not in shared and value is not None},
        )


class Question:
    # The one that it was made for, if any.
    query: tree.Query | None = None

    def __init__(
        self,
        compilations: Compilations,
        call: Call,
        may_be_impossible: bool = False,
        awaited: frozenset[str] = frozenset(),
    ) -> None:
        """The nodes that are `awaited` will be observed later, so `observe` does not require them now."""
        if has_partitions(call.data):
            raise ModelError(
                'only `fit` and `method="variational"` take partitions', help="name it, or give the data whole"
            )
        do, likelihood, variables = call.do or {}, call.likelihood or {}, compilations.plain.program.variables
        forced = [key if key in variables else compilations.plain.elements("do", str(key))[0].name for key in do]
        if call.conditions:
            forced += [
                setting.variable.name for setting in compilations.plain.conditions(call.conditions).interventions
            ]
        self.call, self.scope = call, compilations.forcing(forced)
        self.compilations, self.evidence = compilations, Evidence(awaited=awaited)
        bind_whole, program = partial(self._bind, may_be_impossible), self.scope.program
        is_plain = not (do or likelihood or call.conditions or may_be_impossible or awaited or prior_of(program))
        self.graph: FactorGraph = bound_again(program, call.data, bind_whole) if is_plain else bind_whole()

    def _bind(self, may_be_impossible: bool) -> FactorGraph:
        call, prior, labelled, data = self.call, prior_of(self.scope.program), None, self.call.data
        if prior and type(data) is dict:
            labelled, data = prior.split(data)
        supplied = Supplied(self.scope.program, data, call.ignore_unknown)
        fragments = [self.scope.conditions(call.conditions)] if call.conditions else []
        observed = self.scope.parts("data", supplied.elements, fragments)
        self.evidence = Evidence(
            fragments,
            [part for part in observed if part.key not in supplied.overriding],
            [part for part in observed if part.key in supplied.overriding],
            self.scope.parts("do", call.do or {}, fragments),
            self.scope.parts("likelihood", call.likelihood or {}, fragments),
            self.evidence.awaited,
        )
        return bind(supplied, self.evidence, may_be_impossible, labelled)

    def verify(self, fragment: Fragment) -> None:
        for check in fragment.checks:
            verify(self.graph.store, check)

    def checked(self, compiled: Compiled) -> Quantity:
        quantity = compiled.quantity
        if quantity.variable is None:
            self.verify(compiled.fragment)
            refuse_gaps(self.graph.store, [(quantity.value.axes, quantity.value.term)])
        return quantity

    def resolve(self, text: str, as_event: bool = False) -> Quantity:
        whole = self.scope.wholes.get(text) if isinstance(text, str) and not as_event else None
        return whole or self._resolve(text, as_event)

    @within_limits
    def _resolve(self, text: str, as_event: bool) -> Quantity:
        if not isinstance(text, str):
            raise ModelError(f"expected a name or an expression in a string, not {text!r}")
        return self.checked(self.scope.quantity(text, as_event))

    def targets(self, written: str | Iterable[str] | None) -> list[Quantity] | None:
        if written is None:
            return None
        return list({quantity.name: quantity for quantity in map(self.resolve, listed(written))}.values())

    def _law_for(self, node: Variable, text: str) -> Law:
        law, fragment = self.scope.proposal(node, text)
        # Where a proposal's arguments are impossible, it is only refused.
        self.verify(
            replace(
                fragment,
                checks=[check for check in fragment.checks if check.rigour != "soft" or not check.holds.is_random],
            )
        )
        return law

    def request(self, targets: list[Quantity] | None, maximise: bool = False) -> Request:
        return Request(
            targets,
            self.call.options,
            self._law_for,
            maximise,
            self.call.seed,
            self.call.threads,
        )

    def choice(
        self,
        targets: list[Quantity] | None,
        maximise: bool = False,
        ask_all: bool = False,
        sweeper: Callable[..., None] | None = None,
        division: Division | None = None,
    ) -> Choice:
        memo = self.graph.program.memo
        request = self.request(targets, maximise)
        request = replace(request, sweeper=sweeper, division=division) if sweeper or division else request
        choice = choose(self.graph, request, self.call.method, ask_all)
        memo["calls"] = memo.get("calls", 1) + (not ask_all)
        return choice

    def infer(self, targets: list[Quantity] | None) -> Posterior:
        with self._planned(targets) as (method, plan):
            try:
                answer = plan.run()
            except Interrupted as stop:
                if so_far := stop.make:
                    stop.make = lambda most: Posterior(
                        part := so_far(most), part.method or method, self.resolve, targets
                    )
                raise
        if not isinstance(answer, Answer):
            raise _wrong_result(method, answer, "Answer")
        posterior = self._posterior(answer, method, targets)
        if answer.faults and not ("draws" in self.call.options or "max_iter" in self.call.options):
            raise not_converged(posterior)
        return posterior

    def _planned(self, targets: list[Quantity] | None) -> AbstractContextManager[tuple[str, Plan]]:
        assert not self.call.workers, "`question_for` makes the question that uses them"
        return nullcontext(self.choice(targets).plan())

    def _posterior(self, answer: Answer, method: str, targets: list[Quantity] | None) -> Posterior:
        may_ask_again = answer.exact and self.call.method == "auto" and method != _MOST_GENERAL
        ask_again = self._ask_again if may_ask_again and not self.call.options.get("filtered") else None
        return Posterior(answer, answer.method or method, self.resolve, targets, ask_again)

    def _ask_again(self, quantity: Quantity) -> Answer | None:
        options = {name: value for name, value in self.call.options.items() if name == "max_memory"}
        request = replace(self.request([quantity]), options=options)
        reply = choose(self.graph, request, _MOST_GENERAL).replies[_MOST_GENERAL]
        answer = reply.run() if isinstance(reply, Plan) else None
        return answer if isinstance(answer, Answer) else None

    def maximise(self, targets: list[Quantity] | None) -> Assignment:
        method, plan = self.choice(targets, maximise=True).plan()
        best = plan.run()
        if not isinstance(best, Maximum):
            raise _wrong_result(method, best, "Maximum")
        return Assignment(best.graph, best.values, best.log_joint, method, self.resolve, best.exact)


def _wrong_result(method: str, result: object, expected: str) -> Error:
    return Error(f"the backend `{method}` gave a `{type(result).__name__}` in place of its `{expected}`")


def not_converged(posterior: Posterior) -> NotConverged:
    from ppl.results.verdict import cure_for

    faults = posterior.faults
    lines = faults[:_FAULTS_SHOWN] + [f"and {counted(len(faults) - _FAULTS_SHOWN, 'more variable')}"] * (
        len(faults) > _FAULTS_SHOWN
    )
    message = f"`{posterior.method}` did not converge ({posterior.answer.note})" + "".join(
        f"\n  {line}" for line in lines
    )
    return NotConverged(message, posterior, cure_for(list(posterior.answer.faults)))
