"""The model format of the UAI inference competitions. It has no names, so ours follow the tables as comments."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from ppl.data.uai import COMMENT, numbered
from ppl.errors import ModelError, Source, Span, counted
from ppl.formats.network import Network, Node, States, Table, numbers_of, spelt_rows, states_of
from ppl.formats.notes import notes_in
from ppl.formats.quoting import blanked

SPELLING = None
_MOST_STATES = 2**31
_NAMED = re.compile(r"^# variable ([0-9]{1,12}): (\[.*+)", re.MULTILINE)
# The comments by which aGrUM's files are known: in a field, and after every scope of a network.
_AGRUM = re.compile(r"\s*+(?:MARKOV\n[0-9]++ # nbr Nodes\n|BAYES\n.++\n.++\n[0-9]++\n(?:(?:[0-9]++ )++  # .++\n)++\n)")
_AS_FACTORS = "rows must sum to 1, within 0.005; to use the tables as they stand, change `BAYES` to `MARKOV`"


class _Words:
    def __init__(self, source: Source) -> None:
        pieces = re.split(r"(\S+)", blanked(COMMENT, source.text))
        self._source, self._words, self._ends = source, pieces[1::2], list(accumulate(map(len, pieces)))
        self.at = 0

    def since(self, first: int) -> Span:
        return Span(self._source, self._ends[2 * first], self._ends[2 * self.at - 1])

    def take(self, count: int, what: str) -> list[str]:
        if self.at + count > len(self._words):
            end = self._ends[-2] if self._words else 0
            raise ModelError(
                f"the file ends before {what}", Span(self._source, max(0, end - 1), end), "is it cut short?"
            )
        self.at += count
        return self._words[self.at - count : self.at]

    def integer(self, what: str, least: int = 0, most: int = 2**62) -> int:
        (word,) = self.take(1, what)
        if not (word.isdecimal() and len(word) < 20 and least <= (number := int(word)) <= most):
            limits = f"from {least} to {most:,}" if most < 2**62 else f"{least} or more"
            raise ModelError(f"{what} must be a whole number, {limits}, not `{word[:40]}`", self.since(self.at - 1))
        return number

    def require_end(self) -> None:
        if self.at < len(self._words):
            self.at += 1
            raise ModelError("there is more after the last table", self.since(self.at - 1), "check the counts above")


def _names(source: Source) -> dict[int, tuple[str, States]]:
    names: dict[int, tuple[str, States]] = {}
    for found in _NAMED.finditer(source.text):
        try:
            written = json.loads(found[2])
        except ValueError:
            written = None
        match written:
            case [str(name), int(first), int(last)] if max(abs(first), abs(last)) <= _MOST_STATES:
                names[int(found[1])] = name, range(first, last + 1)
            case [str(name), list(states)] if all(isinstance(state, str | int) for state in states):
                names[int(found[1])] = name, states_of(states)
            case _:
                cure = 'write `["name", ["state", ...]]`, or remove it'
                raise ModelError("this comment does not name a variable", Span(source, *found.span()), cure)
    return names


def read(source: Source) -> Network:
    words, names, notes = _Words(source), _names(source), notes_in(COMMENT.findall(source.text))
    network = Network(notes=notes["network"])
    kind = words.take(1, "`BAYES` or `MARKOV`")[0].upper()
    if kind not in ("BAYES", "MARKOV"):
        raise ModelError(f"the kind of model `{kind[:40]}` is not supported", words.since(0), "use `BAYES` or `MARKOV`")
    for at in range(words.integer("the number of variables")):
        size, span = words.integer("a number of states", 1, _MOST_STATES), words.since(words.at - 1)
        name, states = names.get(at, (str(at), range(size)))
        if len(states) != size:
            message = f"variable {at} has {counted(size, 'state')}, but the comment that names it lists {len(states)}"
            raise ModelError(message, span, "correct the comment, or remove it")
        network.add_node(Node(name, states, span, notes[f"variable {at}"]))
    nodes, scopes = list(network.nodes.values()), []
    if sorted(names) == list(range(len(nodes))):
        # The comments are in the model's own order.
        network.nodes = {nodes[at].name: nodes[at] for at in names}
    for _ in range(words.integer("the number of tables")):
        first, width = words.at, words.integer("the size of a scope")
        scope = [nodes[words.integer("a variable", 0, len(nodes) - 1)] for _ in range(width)]
        scopes.append((scope, words.since(first)))
    if _AGRUM.match(source.text):
        _refuse_wide(scopes, 2 if kind == "BAYES" else 1)
    try:
        _read_tables(words, scopes, network, kind)
        words.require_end()
    finally:
        # A number too many or too few shifts all that follow, and the first bad sum is the nearest sign of it.
        network.require_sums(_AS_FACTORS)
    if kind == "BAYES":
        network.require_tables()
    return network


def _read_tables(words: _Words, scopes: list[tuple[list[Node], Span]], network: Network, kind: str) -> None:
    for at, (scope, head) in enumerate(scopes):
        shape, first, what = network.reserve(scope, head), words.at, f"table {at}"
        if (count := words.integer("the size of a table")) != math.prod(shape):
            message = f"{what} has {counted(count, 'entry', 'entries')}, but its scope needs {math.prod(shape):,}"
            raise ModelError(message, words.since(first), f"its scope is on line {head.line}")
        entries = words.take(count, f"the end of {what}")
        values = numbers_of(entries, shape, what, span := words.since(first))
        if kind == "BAYES" and scope:
            network.add_table(scope, values, span)
        else:
            network.factors.append(_over_distinct(Table(scope, values, head)))


def _refuse_wide(scopes: list[tuple[list[Node], Span]], widest: int) -> None:
    for scope, head in scopes:
        if len(scope) > widest:
            message = "this file has the comments of pyAgrum, which writes tables in another order than UAI prescribes"
            cure = "save a network from pyAgrum as .bif; or, if the last variable does vary fastest, remove them"
            raise ModelError(message, head, cure)


def _over_distinct(table: Table) -> Table:
    """A variable that a scope repeats has one value at a time."""
    distinct = {node.name: node for node in table.scope}
    if len(distinct) == len(table.scope):
        return table
    grids = dict(zip(distinct, np.indices([len(node.states) for node in distinct.values()], sparse=True)))
    return Table(list(distinct.values()), table.values[tuple(grids[node.name] for node in table.scope)], table.span)


def write(network: Network) -> Iterator[str]:
    numbers = {name: at for at, name in enumerate(numbered(network.nodes))}
    nodes = [network.nodes[name] for name in numbers]
    tables = [*(network.tables[name] for name in numbers if name in network.tables), *network.factors]
    yield "BAYES" if network.is_directed else "MARKOV"
    yield f"{len(numbers)}\n{' '.join(str(len(node.states)) for node in nodes)}\n{len(tables)}"
    for table in tables:
        yield " ".join(map(str, [len(table.scope), *(numbers[node.name] for node in table.scope)]))
    for table in tables:
        yield f"\n{table.values.size}"
        yield from (f" {row}" for row in spelt_rows(table.values, " "))
    yield from network.notes.as_comments("network ").splitlines()
    is_reordered = list(numbers) != list(network.nodes)
    for node in network.nodes.values():
        at = numbers[node.name]
        if is_reordered or (node.name, node.states) != (str(at), range(len(node.states))):
            states = [node.states[0], node.states[-1]] if isinstance(node.states, range) else [node.states]
            yield f"# variable {at}: {json.dumps([node.name, *states])}"
        yield from node.notes.as_comments(f"variable {at} ").splitlines()


def write_evidence(network: Network) -> str:
    evidence = network.evidence
    pairs = [f" {at} {evidence[name]}" for at, name in enumerate(numbered(network.nodes)) if name in evidence]
    return f"{len(pairs)}{''.join(pairs)}\n"
