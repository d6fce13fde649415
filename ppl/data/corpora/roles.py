"""What plays which part in a topic model, found from its structure and never from its names."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from ppl.compiler.program import Program, Variable
from ppl.errors import ModelError
from ppl.ir.arrays import Domain
from ppl.ir.terms import Term, substitute, subterms


class Roles(NamedTuple):
    """`word` has an element for each token: in a row for each document, or in one plate that `document` places."""

    word: Variable
    documents: Domain
    document: Variable | None = None

    @property
    def vocabulary(self) -> Domain:
        assert self.word.domain is not None
        return self.word.domain

    def is_for_documents(self, variable: Variable) -> bool:
        return bool(variable.axes) and variable.axes[0].domain.same_as(self.documents)

    def is_for_tokens(self, variable: Variable) -> bool:
        own, tokens = variable.axes, self.word.axes
        return len(own) >= len(tokens) and all(
            str(mine.domain) == str(theirs.domain) or (mine.is_ragged and mine.size.arrays == theirs.size.arrays)
            for mine, theirs in zip(own, tokens)
        )


def density_of(program: Program, node: Variable) -> Term:
    return program.factor_of[node.stored].term


def element_of(variable: Variable, *indices: Term) -> Term:
    return substitute(variable.stored.element, {axis.over: at for axis, at in zip(variable.axes, indices)})


def mixture_sum(program: Program, word: Variable) -> tuple[Term, Term, Term] | None:
    """Where the topic is summed out by hand, as in `theta[d] @ phi`: the sum, its share, and its word's chance."""
    own = word.stored.element
    for part in subterms(density_of(program, word)):
        if part.op == "sum" and part.args[1].op == "mul":
            chances = [each for each in part.args[1].args if own in subterms(each)]
            shares = [each for each in part.args[1].args if own not in subterms(each)]
            if chances and shares:
                return part, shares[0], chances[0]
    return None


def _is_word(program: Program, node: Variable) -> bool:
    """Whether it is a choice among many, which hangs on another choice and on which nothing hangs."""
    if not (node.law and node.domain and node.domain.members != (False, True) and len(node.axes) in (1, 2)):
        return False
    others = (other.stored for other in program.nodes if other is not node)
    if node.domain.varies or any(node.stored in program.parents_of(other) for other in others):
        return False
    parents = (parent for parent in program.parents_of(node.stored) if parent is not node.array)
    return any(parent.domain for parent in parents) or bool(mixture_sum(program, node))


def find_roles(program: Program, columns: Container[str] = ()) -> Roles | None:
    """The names in `columns` are known to be facts about the documents, and so are not their numbers."""
    found = []
    for word in program.nodes:
        if len(word.axes) == 2 and _is_word(program, word):
            found.append(Roles(word, word.axes[0].domain))
        elif word.axes and _is_word(program, word):
            for other in program.variables.values():
                is_beside = len(other.axes) == 1 and other.axes[0].domain.same_as(word.axes[0].domain)
                if other.role == "data" and is_beside and other.domain and other.name not in columns:
                    found.append(Roles(word, other.domain, other))
    return max(found, key=lambda roles: (roles.word.axes[-1].is_ragged, roles.vocabulary.is_open), default=None)


def not_a_topic_model() -> ModelError:
    cure = (
        "give each token a `Categorical` word that depends on a topic, in a plate `tokens[d]` inside a plate of "
        "documents, or in one plate with `data doc[i]: docs`; `ppl models lda` shows the first"
    )
    return ModelError("the model has no node for the words of a corpus", help=cure)
