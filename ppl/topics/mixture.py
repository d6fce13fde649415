"""A topic model as a mixture: the chance of each topic in a document, and of each word under a topic."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import NamedTuple

from ppl.compiler.program import Program, Variable
from ppl.data.corpora.roles import Roles, element_of
from ppl.data.store import Store
from ppl.errors import ModelError
from ppl.ir.arrays import Array, Domain
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, apply, arrays_in, cast, index, load, rewrite, substitute, total

DOCUMENT, TOPIC, WORD = index("document"), index("topic"), index("word")
_MOST_VALUES = 10_000
_STILL_RUNS = "`model.infer(corpus)` still runs it"


class Mixture(NamedTuple):
    """Log chances, as terms in `DOCUMENT`, `TOPIC`, `WORD` and the indices of `others`.

    Those stand for a token's other hidden choices, such as its author, and map to the values that they may take.
    """

    word: Term
    # Of the topic and the other choices. None if that depends on more than the document.
    prior: Term | None
    others: Mapping[Term, range]
    # The node that is a token's topic, or its document's.
    assignment: Variable | None
    # Whether the topic's own distribution depends on the other choices.
    is_indirect: bool
    is_for_documents: bool


def topics_of(program: Program, roles: Roles) -> Domain:
    if (assignment := roles.assignment(program)) and assignment.domain:
        return assignment.domain
    if found := roles.mixture_sum(program):
        summed, share, _ = found
        for axis in (axis for array in share.arrays for axis in array.axes if axis.size is summed.args[0]):
            return axis.domain
    message = f"{roles.word} does not depend on a topic of its token or its document"
    raise ModelError(message, roles.word.span, _STILL_RUNS)


def _choices(store: Store, roles: Roles) -> list[Variable]:
    """The hidden finite nodes of a token that its word depends on, directly or through each other."""
    program, found = store.program, [roles.word]
    for node in found:
        for parent in filter(None, map(program.variable_of.get, program.parents_of(node.stored))):
            is_choice = (
                parent.law and not parent.is_continuous and roles.is_for_tokens(parent) and roles.place_of(parent)
            )
            if is_choice and parent not in found and store.hidden(parent.stored).all():
                found.append(parent)
    return found[1:]


def mixture_of(store: Store, roles: Roles, columns: Container[str], starts: Numbers) -> Mixture:
    """The variables in `columns` are the same throughout a document, whose tokens begin at `starts`."""
    program, word, assignment = store.program, roles.word, roles.assignment(store.program)
    token, choices = tuple(axis.over for axis in roles.tokens), _choices(store, roles)
    density, own = roles.density(program)
    stand_ins = {own: WORD, element_of(roles.document, *token) if roles.document else token[0]: DOCUMENT}
    first_token = load(Array("firsts", "int", constant=starts), DOCUMENT)
    for variable in program.variables.values():
        if variable.name in columns and variable.array and roles.is_for_tokens(variable) and variable != roles.document:
            stand_ins[element_of(variable, *token)] = load(variable.array, first_token)
    others: dict[Term, range] = {}
    for node in (node for node in choices if node is not assignment):
        over, (low, high) = index(node.name), store.limits(node.stored)
        if high - low > _MOST_VALUES:
            raise ModelError(f"{node} has too many values to sum over for each token", node.span, _STILL_RUNS)
        others[over], stand_ins[element_of(node, *token)] = range(int(low), int(high) + 1), cast(over, node.stored.kind)
    if assignment:
        stand_ins[element_of(assignment, *roles.place_of(assignment) or ())] = cast(TOPIC, assignment.stored.kind)

    def for_token(node: Variable) -> Term:
        moved = dict(zip((axis.over for axis in node.axes), token))
        return rewrite(substitute(program.factor_of[node.stored].term, moved), stand_ins.get)

    def is_settled(term: Term) -> bool:
        """By the document and the means of the unknowns."""
        nodes = filter(None, map(program.variable_of.get, arrays_in(term)))
        local = (node for node in nodes if not (roles.is_shared(node) or node.is_continuous))
        return term.indices.isdisjoint(token) and not any(store.hidden(node.stored).any() for node in local)

    if not assignment and (found := roles.mixture_sum(program)):
        summed, share, chance = found
        stand_ins[summed.value] = TOPIC
        chances, prior = (apply("log", rewrite(each, stand_ins.get)) for each in (chance, share))
    else:
        chances, prior = rewrite(density, stand_ins.get), total(map(for_token, choices))
    is_known = is_settled(prior) and (assignment is None or assignment in choices)
    if not is_settled(chances) or not (is_known or chances.indices.isdisjoint(others)):
        message = f"{word} depends on more than its topic and what is known of its document"
        raise ModelError(message, word.span, _STILL_RUNS)
    is_indirect = bool(assignment and is_known and not for_token(assignment).indices.isdisjoint(others))
    is_for_documents = bool(assignment and not roles.is_for_tokens(assignment))
    return Mixture(chances, prior if is_known else None, others, assignment, is_indirect, is_for_documents)
