"""What other tools' files hold: named variables with listed states, and tables over them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppl.compiler.branches import MOST_CASES
from ppl.compiler.constraints import SUM_HELP, each_renormalised, first_bad_row
from ppl.errors import ModelError, Span, counted, did_you_mean
from ppl.formats.notes import Notes
from ppl.ir.labels import Label, show_number
from ppl.ir.operations import Numbers
from ppl.ir.tree import MOST_AXES

MOST_CELLS = MOST_CASES
IDENTIFIER = re.compile(r"[A-Za-z]\w*", re.ASCII)
# Signs that tell states apart, as in `<5`, `12+` and `-1`.
_SIGNS = {"<=": "le", ">=": "ge", "<": "lt", ">": "gt", "+": "plus", "-": "minus"}
_SIGN = re.compile(r"[<>]=?|\+|(?<!\w)-")

States = tuple[Label, ...] | range


@dataclass
class Node:
    """`states` is a range where they are consecutive integers."""

    name: str
    states: States
    span: Span
    notes: Notes = field(default_factory=Notes)


class Table(NamedTuple):
    """`values` has an axis for each of `scope`. A conditional table is the distribution of the last of those."""

    scope: Sequence[Node]
    values: Numbers
    span: Span


@dataclass
class Network:
    nodes: dict[str, Node] = field(default_factory=dict)
    # The conditional tables, by their own variables' names.
    tables: dict[str, Table] = field(default_factory=dict)
    factors: list[Table] = field(default_factory=list)
    # The positions of the observed states.
    evidence: dict[str, int] = field(default_factory=dict)
    queries: list[str] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)
    cells: int = 0

    def add_node(self, node: Node) -> None:
        if not node.name or "\n" in node.name:
            raise ModelError("a variable's name must be one line of text", node.span)
        if node.name in self.nodes:
            cure = f"the first is on line {self.nodes[node.name].span.line}; rename one"
            raise ModelError(f"`{node.name}` is declared twice", node.span, cure)
        if not node.states:
            raise ModelError(f"`{node.name}` has no states", node.span)
        if isinstance(node.states, tuple) and (twice := repeated(node.states)) is not None:
            raise ModelError(f"`{node.name}` lists the state `{twice}` twice", node.span, "rename one")
        self.nodes[node.name] = node

    def find(self, names: Iterable[str], span: Span) -> list[Node]:
        try:
            return [self.nodes[name] for name in names]
        except KeyError as error:
            (name,) = error.args
            raise ModelError(f"there is no variable `{name}`", span, did_you_mean(name, self.nodes)) from None

    def reserve(self, scope: Sequence[Node], span: Span) -> list[int]:
        """The shape of one more table. A short file can describe a vast one, so this comes before any is made."""
        shape = [len(node.states) for node in scope]
        if len(shape) > MOST_AXES:
            raise ModelError(f"this table is over {len(shape)} variables; the limit is {MOST_AXES}", span)
        self.cells += math.prod(shape)
        if self.cells > MOST_CELLS:
            raise ModelError(f"with this table the file has over {MOST_CELLS:,} entries, which is the limit", span)
        return shape

    def add_table(self, scope: Sequence[Node], values: Numbers, span: Span) -> None:
        name = scope[-1].name
        if name in self.tables:
            raise ModelError(f"`{name}` has two tables", span, f"the first is on line {self.tables[name].span.line}")
        if (twice := repeated([node.name for node in scope])) is not None:
            raise ModelError(f"the table of `{name}` names `{twice}` twice", span)
        self.tables[name] = Table(scope, values, span)

    def require_sums(
        self, cure: str = SUM_HELP, place: Callable[[Table, tuple[int, ...]], Span] = lambda table, _: table.span
    ) -> None:
        """For all the tables at once. `place` says where a row was written."""
        tables = list(self.tables.values())
        for table, rows in zip(tables, each_renormalised([table.values for table in tables])):
            if rows is None:
                row, total = first_bad_row(table.values)
                raise ModelError(f"{show_row(table.scope, row)} sums to {show_number(total)}", place(table, row), cure)

    def require_tables(self) -> None:
        for node in self.nodes.values():
            if node.name not in self.tables:
                raise ModelError(f"`{node.name}` has no table of probabilities", node.span, "is the file cut short?")

    @property
    def is_directed(self) -> bool:
        return len(self.tables) == len(self.nodes) and not self.factors

    def require_directed(self, kind: str) -> None:
        cure = "save it as .uai or .pgm"
        for factor in self.factors:
            message = f"a {kind} file holds only each node's table given its parents, and this is an undirected factor"
            raise ModelError(message, factor.span, cure)
        for node in self.nodes.values():
            if node.name not in self.tables:
                raise ModelError(f"`{node.name}` has no distribution, which a {kind} file needs", node.span, cure)


def states_of(members: Sequence[Label]) -> States:
    if isinstance(members, range) or not members or any(type(member) is not int for member in members):
        return members if isinstance(members, range) else tuple(members)
    consecutive = range(int(members[0]), int(members[0]) + len(members))
    return consecutive if list(consecutive) == list(members) else tuple(members)


def repeated(items: Sequence[Label]) -> Label | None:
    if len(set(items)) == len(items):
        return None
    first = {item: at for at, item in reversed(list(enumerate(items)))}
    return next(item for at, item in enumerate(items) if first[item] != at)


def show_row(scope: Sequence[Node], case: Sequence[int]) -> str:
    given = ", ".join(f"{parent.name} = {parent.states[at]}" for parent, at in zip(scope[:-1], case))
    return f"the row of `{scope[-1].name}`" + (f" for `{given}`" if given else "")


def numbers_of(words: Sequence[str], shape: Sequence[int], what: str, span: Span) -> Numbers:
    """`what` has these words, which must be finite numbers that are zero or more."""
    if (numbers := weights_in(words)) is None:
        word = next(word for word in words if weights_in([word]) is None)
        raise ModelError(f"{what} has `{word[:40]}`, but needs a finite number, zero or more", span)
    if len(numbers) != math.prod(shape):
        raise ModelError(f"{what} has {counted(len(numbers), 'number')}, but needs {math.prod(shape):,}", span)
    return np.array(numbers).reshape(shape)


def weights_in(words: Sequence[str]) -> list[float] | None:
    try:
        numbers = list(map(float, words))
    except ValueError:
        return None
    text = "".join(words)
    # `float` also takes `1_0`, `nan` and `inf`.
    if "_" in text or "n" in text or "N" in text or math.inf in numbers or ("-" in text and min(numbers) < 0):
        return None
    return numbers


def spelt_rows(values: Numbers, separator: str) -> list[str]:
    """Each row along the last axis, in the fewest digits that read back exactly."""
    distinct, which = np.unique(values, return_inverse=True)
    words = np.array([repr(number + 0.0).removesuffix(".0") for number in distinct.tolist()], dtype=object)
    return list(map(separator.join, words[which.reshape(-1, *values.shape[-1:] or (1,))].tolist()))


def identifiers(
    texts: Iterable[str], prefix: str, is_allowed: Callable[[str], object] = IDENTIFIER.fullmatch
) -> dict[str, str]:
    """A text that is allowed stays as it is, and each of the others gets an identifier of its own."""
    found = {text: text if is_allowed(text) else "" for text in texts}
    taken = set(found.values())
    for at, text in enumerate(found):
        if not found[text]:
            word = _SIGN.sub(lambda sign: f" {_SIGNS[sign[0]]} ", text)
            word = re.sub(r"\W+", "_", word, flags=re.ASCII).strip("_")
            word = word if word[:1].isalpha() else prefix + word
            while word in taken or not is_allowed(word):
                word += f"_{at}"
            found[text] = word
            taken.add(word)
    return found
