"""A network as statements of the language, written as a person would write them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial

from ppl.compiler.declarations import TYPES
from ppl.errors import Source, Span
from ppl.formats.network import Network, Node, States, Table
from ppl.formats.questions import answerable
from ppl.ir import tree
from ppl.ir.labels import Label, is_plain

_Case = tuple[int, ...]
_ANY = -1
_LARGEST_WHOLE = 1e15
_LONGEST_DOMAIN_NAME = 28
# A last row of `_` must stand for this many rows, and for this share of them.
_FEWEST_DEFAULTS, _LEAST_DEFAULT_SHARE = 3, 0.25
_NEW_WORD = re.compile(r"(?:^|(?<=[\W_]))\w")


def statements_of(network: Network) -> tuple[tree.Statement, ...]:
    builder = Builder(network)
    declarations = [builder.node(node) for node in network.nodes.values()]
    factors = [tree.FactorStatement(builder.table(table, table.scope), span=table.span) for table in network.factors]
    observations = [builder.observe(network.nodes[name], at) for name, at in network.evidence.items()]
    statements: tuple[tree.Statement, ...] = (*builder.domains, *declarations, *factors, *observations)
    return (*statements, *answerable(network.queries, statements)) if network.queries else statements


def range_of(states: range) -> tree.Range:
    """Messages quote a range from its place, so it has a text of its own."""
    text = f"{states[0]}..{states[-1]}"
    span = Span(Source("<model>", text), 0, len(text))
    return tree.Range(tree.Literal(states[0], span=span), tree.Literal(states[-1], span=span), span=span)


def _number(value: float, span: Span) -> tree.Literal:
    return tree.Literal(int(value) if value.is_integer() and value < _LARGEST_WHOLE else value, span=span)


def _key(states: States) -> object:
    """Tells `true` from 1."""
    return states if isinstance(states, range) else (states, *map(type, states))


class Builder:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._uses = Counter(_key(node.states) for node in network.nodes.values())
        self._taken = {*network.nodes, *TYPES, "bool"}
        listed = {node.states for node in network.nodes.values() if isinstance(node.states, tuple)}
        self._taken.update(str(label) for states in listed for label in states)
        self._types: dict[object, tree.Expr] = {}
        self.domains: list[tree.DomainStatement] = []

    def node(self, node: Node) -> tree.Declaration:
        if (kind := self._types.get(key := _key(node.states))) is None:
            kind = self._types[key] = self._type(node)
        name, table = tree.Name(node.name, span=node.span), self._network.tables.get(node.name)
        if table is None:
            return tree.Declaration("node", name, (), kind, None, None, span=node.span)
        plain = tree.PlainTable(
            [each.name for each in table.scope[:-1]], None, table.values.reshape(-1, len(node.states))
        )
        return tree.Declaration.tabled(name, kind, plain, partial(self._law, table), node.span)

    def _law(self, table: Table) -> tree.Call:
        rows = self.table(table, table.scope[:-1])
        return tree.Call(tree.Name("Categorical", span=table.span), (rows,), (), span=table.span)

    def observe(self, node: Node, at: int) -> tree.Observe:
        value = self._label(node.states[at], node.span)
        return tree.Observe(tree.Name(node.name, span=node.span), value, span=node.span)

    def table(self, table: Table, subjects: Sequence[Node]) -> tree.Expr:
        values, span = table.values, table.span
        if not subjects:
            items = [_number(number, span) for number in values.ravel().tolist()]
            return tree.ArrayLiteral(tuple(items), span=span) if values.ndim else items[0]
        names = tuple([tree.Name(node.name, span=span) for node in subjects])
        numbers = values.reshape(-1, *values.shape[len(subjects) :])
        return tree.Grid(names, None, numbers, partial(self._rows, table, subjects), span=span)

    def _label(self, state: Label, span: Span) -> tree.Name | tree.Literal:
        is_bare = isinstance(state, str) and is_plain(state) and state != "_" and state not in self._network.nodes
        return tree.Name(state, span=span) if is_bare else tree.Literal(state, span=span)

    def _type(self, node: Node) -> tree.Expr:
        states, span = node.states, node.span
        if isinstance(states, range):
            return range_of(states)
        if _key(states) == _key((False, True)) and "bool" not in self._network.nodes:
            return tree.Name("bool", span=span)
        members = tree.Members(tuple([self._label(state, span) for state in states]), span=span)
        if self._uses[_key(states)] == 1:
            return members
        name = tree.Name(self._domain_name(states, node.name), span=span)
        self.domains.append(tree.DomainStatement(name, members, span=span))
        return name

    def _domain_name(self, states: tuple[Label, ...], first_user: str) -> str:
        """After its labels, as `YesNo`; or else after the first variable that has it."""
        words = [_NEW_WORD.sub(lambda letter: letter[0].upper(), str(state).lower()) for state in states]
        options = "".join(words), f"{words[0]}To{words[-1]}"
        names = [re.sub(r"[\W_]", "", option) for option in options if all(word[:1].isalpha() for word in words)]
        names += [re.sub(r"\W", "_", first_user) + "_states"]
        name = next((name for name in names if self._suits(name)), "States")
        while name in self._taken:
            name = f"{name}{len(self.domains) + 1}"
        self._taken.add(name)
        return name

    def _suits(self, name: str) -> bool:
        return len(name) <= _LONGEST_DOMAIN_NAME and is_plain(name) and name not in self._taken

    def _rows(self, table: Table, subjects: Sequence[Node]) -> Iterator[tree.Row]:
        values, span = table.values, table.span
        shape, number = values.shape[: len(subjects)], cache(partial(_number, span=span))
        results = list(map(tuple, values.reshape(math.prod(shape), -1).tolist()))
        rows = list(_merged((), shape, results))
        default, count = Counter(result for _, result in rows).most_common(1)[0]
        if count >= max(_FEWEST_DEFAULTS, _LEAST_DEFAULT_SHARE * len(rows)):
            rows = [*(row for row in rows if row[1] != default), ((_ANY,) * len(shape), default)]
        labels = [
            [*(self._label(state, span) for state in node.states), tree.Name("_", span=span)] for node in subjects
        ]
        for case, result in rows:
            items, patterns = tuple(map(number, result)), tuple([own[at] for own, at in zip(labels, case)])
            yield tree.Row(
                patterns, tree.ArrayLiteral(items, span=span) if values.ndim > len(shape) else items[0], span=span
            )


def _merged(case: _Case, shape: _Case, results: list[tuple[float, ...]]) -> Iterator[tuple[_Case, tuple[float, ...]]]:
    """The rows that start with `case`, with `_ANY` for a subject that makes no difference there."""
    if not shape:
        yield case, results[0]
        return
    step = len(results) // shape[0]
    if shape[0] > 1 and results[step:] == results[:-step]:
        yield from _merged((*case, _ANY), shape[1:], results[:step])
        return
    for at in range(shape[0]):
        yield from _merged((*case, at), shape[1:], results[at * step : (at + 1) * step])
