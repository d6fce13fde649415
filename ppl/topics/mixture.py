"""A topic model as a mixture: the chance of each topic in a document, and of each word under a topic."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import NamedTuple

from ppl.compiler.program import Program, Variable
from ppl.data.corpora.roles import Roles, density_of, element_of, mixture_sum
from ppl.data.store import Store
from ppl.errors import ModelError
from ppl.ir.arrays import Array, Domain
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, apply, arrays_in, cast, index, load, rewrite, total

DOCUMENT, TOPIC, WORD = index("document"), index("topic"), index("word")
_MOST_VALUES = 10_000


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


def assignment_of(program: Program, roles: Roles) -> Variable | None:
    """Of several choices that a word depends on, a token's own comes first, and a mere switch last."""
    parents = (program.variable_of.get(array) for array in program.parents_of(roles.word.stored))
    choices = [node for node in parents if node and node.domain and node is not roles.word and _place_of(node, roles)]
    if mixture_sum(program, roles.word) or not choices:
        return None
    return max(
        choices, key=lambda node: (node.stored.kind != "bool", roles.is_for_tokens(node), _is_learnt(node, program))
    )


def _is_learnt(node: Variable, program: Program) -> bool:
    return bool(program.parents_of(node.stored))


def topics_of(program: Program, roles: Roles) -> Domain:
    if (assignment := assignment_of(program, roles)) and assignment.domain:
        return assignment.domain
    if found := mixture_sum(program, roles.word):
        summed, share, _ = found
        for axis in (axis for array in share.arrays for axis in array.axes if axis.size is summed.args[0]):
            return axis.domain
    raise ModelError(f"{roles.word} does not depend on a topic of its token or its document", roles.word.span)


def _place_of(variable: Variable, roles: Roles) -> tuple[Term, ...] | None:
    """The subscripts of its element for a token, if it has one for each token or each document."""
    token = tuple(axis.over for axis in roles.word.axes)
    if roles.is_for_tokens(variable) and len(variable.axes) == len(token):
        return token
    if roles.is_for_documents(variable) and len(variable.axes) == 1:
        return (element_of(roles.document, *token),) if roles.document else token[:1]
    return None


def mixture_of(store: Store, roles: Roles, columns: Container[str], starts: Numbers) -> Mixture:
    """The variables in `columns` are the same throughout a document, whose tokens begin at `starts`."""
    program, word = store.program, roles.word
    token, assignment = tuple(axis.over for axis in word.axes), assignment_of(program, roles)
    firsts = load(Array("firsts", "int", constant=starts), DOCUMENT)
    stand_ins = {
        word.stored.element: WORD,
        element_of(roles.document, *token) if roles.document else token[0]: DOCUMENT,
    }
    for variable in program.variables.values():
        if variable.name in columns and variable.array and roles.is_for_tokens(variable) and variable != roles.document:
            stand_ins[element_of(variable, *token)] = load(variable.array, firsts)
    others, choices = dict[Term, range](), [assignment] if assignment else []
    for node in (readers := [word]):
        for parent in filter(None, map(program.variable_of.get, program.parents_of(node.stored))):
            is_choice = parent.law and not parent.is_continuous and _place_of(parent, roles) == token
            if is_choice and parent not in readers and store.hidden(parent.stored).all():
                readers.append(parent)
                choices += [parent] * (parent is not assignment)
    for node in choices:
        own, (low, high) = TOPIC if node is assignment else index(node.name), store.limits(node.stored)
        if high - low > _MOST_VALUES and node is not assignment:
            raise ModelError(f"{node} has too many values to sum over for each token", node.span)
        others |= {} if node is assignment else {own: range(int(low), int(high) + 1)}
        stand_ins[element_of(node, *_place_of(node, roles) or ())] = cast(own, node.stored.kind)

    def for_token(node: Variable) -> Term:
        moved = dict(zip((axis.over for axis in node.axes), token))
        return rewrite(rewrite(density_of(program, node), moved.get), stand_ins.get)

    def is_settled(term: Term) -> bool:
        """By the document and the means of the unknowns."""
        nodes = filter(None, map(program.variable_of.get, arrays_in(term)))
        own = (node for node in nodes if roles.is_for_documents(node) or roles.is_for_tokens(node))
        return term.indices.isdisjoint(token) and all(n.is_continuous or not store.hidden(n.stored).any() for n in own)

    if found := mixture_sum(program, word):
        summed, share, chance = found
        stand_ins[summed.value] = TOPIC
        chances, prior = (apply("log", rewrite(each, stand_ins.get)) for each in (chance, share))
    else:
        chances, prior = for_token(word), total(for_token(node) for node in choices if node.law)
    is_known = is_settled(prior) and (assignment is None or assignment in readers)
    if not is_settled(chances) or not (is_known or chances.indices.isdisjoint(others)):
        cure = "`model.infer(corpus)` still runs it"
        raise ModelError(f"{word} depends on more than its topic and what is known of its document", word.span, cure)
    is_indirect = bool(assignment and assignment.law and not for_token(assignment).indices.isdisjoint(others))
    is_for_documents = bool(assignment and not roles.is_for_tokens(assignment))
    return Mixture(chances, prior if is_known else None, others, assignment, is_indirect, is_for_documents)
