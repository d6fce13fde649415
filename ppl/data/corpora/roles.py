"""What plays which part in a topic model, found from its structure and never from its names."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from ppl.compiler.program import Program, Variable
from ppl.distributions.laws import Basic
from ppl.errors import ModelError
from ppl.ir.arrays import BOOL, Axis, Domain
from ppl.ir.formulas import Vector
from ppl.ir.terms import Term, apply, substitute, subterms


class Roles(NamedTuple):
    """`word` has an element for each token: in a row for each document, or in one plate that `document` places.

    Or else it has a row of counts for each document, which `tally` describes.
    """

    word: Variable
    documents: Domain
    document: Variable | None = None

    @property
    def tally(self) -> tuple[Term, Vector] | None:
        """The number of trials and the chances of a `Multinomial`."""
        law = self.word.law
        if isinstance(law, Basic) and law.family.name == "Multinomial":
            trials, chances = law.arguments
            assert isinstance(trials, Term) and isinstance(chances, Vector)
            return trials, chances
        return None

    @property
    def vocabulary(self) -> Domain:
        return self.word.domain or self.word.axes[-1].domain

    @property
    def tokens(self) -> tuple[Axis, ...]:
        """The axes over which words are drawn."""
        return self.word.axes[:1] if self.tally else self.word.axes

    def is_for_documents(self, variable: Variable) -> bool:
        return bool(variable.axes) and variable.axes[0].domain.same_as(self.documents)

    def is_for_tokens(self, variable: Variable) -> bool:
        if self.tally or len(variable.axes) < len(self.tokens):
            return False
        return all(
            str(mine.domain) == str(theirs.domain) or (mine.is_ragged and mine.size.arrays == theirs.size.arrays)
            for mine, theirs in zip(variable.axes, self.tokens)
        )

    def is_shared(self, variable: Variable) -> bool:
        """Whether it is the same for all documents."""
        return not (self.is_for_tokens(variable) or any(each.domain.same_as(self.documents) for each in variable.axes))

    def place_of(self, variable: Variable) -> tuple[Term, ...] | None:
        """The subscripts of its element for a token, if it has one for each token or each document."""
        token = tuple(axis.over for axis in self.tokens)
        if self.is_for_tokens(variable) and len(variable.axes) == len(token):
            return token
        if self.is_for_documents(variable) and len(variable.axes) == 1:
            return (element_of(self.document, *token),) if self.document else token[:1]
        return None

    def density(self, program: Program) -> tuple[Term, Term]:
        """The log chance of one word, and the part of that which is the word."""
        if self.tally:
            return apply("log", self.tally[1].term), self.tally[1].over
        return program.factor_of[self.word.stored].term, self.word.stored.element

    def assignment(self, program: Program) -> Variable | None:
        """The topic. Of several choices that a word depends on, a token's own comes first, and a mere switch last."""
        parents = filter(None, map(program.variable_of.get, program.parents_of(self.word.stored)))
        choices = [node for node in parents if node.domain and node is not self.word and self.place_of(node)]

        def rank(node: Variable) -> tuple[bool, ...]:
            return node.domain is not BOOL, self.is_for_tokens(node), bool(program.parents_of(node.stored))

        return max(choices, key=rank, default=None)

    def mixture_sum(self, program: Program) -> tuple[Term, Term, Term] | None:
        """Where the topic is summed out by hand, as in `theta[d] @ phi`: the sum, its share and its word's chance."""
        part, own = self.density(program)
        # A division is by the chances' total.
        while part.op in ("log", "div"):
            part = part.args[0]
        if part.op != "sum" or part.args[1].op != "mul":
            return None
        share, chance = sorted(part.args[1].args, key=lambda each: own in subterms(each))
        return None if own in subterms(share) else (part, share, chance)

    def has_topics(self, program: Program) -> bool:
        return bool(self.assignment(program) or self.mixture_sum(program))


def element_of(variable: Variable, *indices: Term) -> Term:
    return substitute(variable.stored.element, {axis.over: at for axis, at in zip(variable.axes, indices)})


def _readings(program: Program, word: Variable, columns: Container[str]) -> Iterator[Roles]:
    """A word is a choice among many, or a count of each, on which no other node depends."""
    if not word.law or len(word.axes) not in (1, 2) or word.domain is BOOL or (word.domain and word.domain.varies):
        return
    nested = Roles(word, word.axes[0].domain)
    if not (word.domain or (nested.tally and len(word.axes) == 2)):
        return
    if any(word.stored in program.parents_of(other.stored) for other in program.nodes if other is not word):
        return
    if len(word.axes) == 2:
        yield nested
        return
    for other in program.variables.values():
        is_beside = len(other.axes) == 1 and other.axes[0].domain.same_as(word.axes[0].domain)
        if other.role == "data" and is_beside and other.domain and other.name not in columns:
            yield Roles(word, other.domain, other)


def find_roles(program: Program, columns: Container[str] = ()) -> Roles | None:
    """The names in `columns` are known to be facts about the documents, and so are not their numbers."""

    def rank(roles: Roles) -> tuple[bool, ...]:
        return roles.has_topics(program), roles.word.axes[-1].is_ragged, roles.vocabulary.is_open

    return max((roles for node in program.nodes for roles in _readings(program, node, columns)), key=rank, default=None)


def not_a_topic_model() -> ModelError:
    cure = (
        "give each token a `Categorical` word that depends on a topic, in a plate `tokens[d]` inside a plate of "
        "documents, or in one plate with `data doc[i]: docs`; `ppl models lda` shows the first"
    )
    return ModelError("the model has no node for the words of a corpus", help=cure)
