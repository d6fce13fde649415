"""`P(targets | conditions)`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from ppl.ir import tree
from ppl.questions.asking import Call, Compilations, Question, not_converged
from ppl.questions.remote import question_for
from ppl.questions.scope import Scope
from ppl.questions.wanted import wanted_by
from ppl.results.marginal import Joint
from ppl.results.posterior import Posterior, Quantity


class Reply(NamedTuple):
    """`value` is a probability, a `Marginal` or a `Joint`."""

    value: Any
    posterior: Posterior


def check_query(query: tree.Query, scope: Scope) -> None:
    scope.conditions(query.conditions)
    for target in query.targets:
        scope.quantity(target)


def prepare(
    compilations: Compilations, query: tree.Query, call: Call
) -> tuple[Question, Quantity, list[Quantity] | None]:
    question = question_for(compilations, replace(call, conditions=query.conditions))
    return question, *wanted_by(query, question)


def answer(compilations: Compilations, query: tree.Query, call: Call, insist: bool) -> Reply:
    """If `insist`, a run that fails its checks is refused even if its length was given, as a float has no verdict."""
    question, quantity, parts = prepare(compilations, query, call)
    posterior = question.infer([quantity])
    if insist and not posterior.converged:
        raise not_converged(posterior)
    return reply(posterior, quantity, parts)


def reply(posterior: Posterior, quantity: Quantity, parts: list[Quantity] | None) -> Reply:
    """To a query that `prepare` made these of."""
    if parts is None:
        return Reply(posterior.marginal(quantity), posterior)
    if not parts:
        return Reply(posterior.chance(quantity), posterior)
    states = [list(posterior.answer.graph.store.members(part.value.domain)) for part in parts if part.value.domain]
    probs = posterior.marginal(quantity).probs.reshape([len(listed) for listed in states])
    return Reply(Joint([part.name for part in parts], states, probs), posterior)
