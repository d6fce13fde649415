"""The Interchange Format for Bayesian Networks, version 0.15, with the looser names of real files."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from ppl.errors import ModelError, Source, Span, counted, did_you_mean, listing
from ppl.formats.extras import Spelling
from ppl.formats.network import Network, Node, States, numbers_of, show_row, spelt_rows, weights_in
from ppl.formats.notes import Notes
from ppl.formats.quoting import QUOTING, STRING, blanked, quoted, unquoted
from ppl.ir.operations import Numbers

_PROPERTY = rf"property\s(?:{QUOTING}|[^;])*+(?:;|\Z)"
_COMMENTS = re.compile(rf"{QUOTING}|\b{_PROPERTY}|(//.*+|/\*(?s:.*?)(?:\*/|\Z))")
_WORDS = re.compile(rf'{STRING}|[^\s,|"]++')
_LISTED = rf'(?:[^(){{}}";]++|{STRING})*+'
_TITLE = rf'[ \t]*+(\s*+(?:{STRING}|[^{{}};\n"]{{0,1000}}+))'
# Anything may stand between blocks.
_BLOCK = re.compile(rf"\b(?:(network|variable)\b{_TITLE}|probability\s*+\(({_LISTED})\))\s*+\{{")
_BODY = re.compile(rf'(?:[^{{}}"p]++|\b{_PROPERTY}|p|{STRING}|\{{(?:[^{{}}"]++|{STRING})*+\}})*+\}}')
_TYPE = rf'type\s++discrete\s*+\[\s*+([0-9]{{1,12}})\s*+\]\s*+\{{((?:[^{{}}"]++|{STRING})*+)\}}\s*+;?'
_FEATURE = re.compile(rf"[\s,]*+(?:({_PROPERTY})|{_TYPE}|(\S.*+))")
_ENTRY = re.compile(rf"[\s,]*+(?:(\({_LISTED}\)|table\b|default\b)([^;()]*+);|({_PROPERTY})|(\S(?s:.*)))")
_WORD = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
# A state may also start as a number does, as `2`, `1A` and `0_5` do, unless it could be taken for a float.
_NUMBERED = re.compile(r"-?[0-9]+|[0-9]+[^\W\deE][\w.-]*", re.ASCII)
_KEYED = re.compile(r"[A-Za-z_]\w* =", re.ASCII)
# Goes before a property that is not `key = value`, which some readers refuse.
_NOTE = "ppl_note = "
_KEYWORDS = frozenset({"network", "variable", "probability", "property", "type", "discrete", "default", "table"})


def _is_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text)) and text not in _KEYWORDS


SPELLING = Spelling(_is_word, lambda text: _is_word(text) or _NUMBERED.fullmatch(text), '";')


def read(source: Source) -> Network:
    text, network, tables, at = source.text, Network(), [], 0
    if "//" in text or "/*" in text:
        text = blanked(_COMMENTS, text)
    # By the text that declares them and nothing else.
    states: dict[str, States] = {}
    while block := _BLOCK.search(text, at):
        if not (body := _BODY.match(text, block.end())):
            head = Span(source, block.start(), block.end() - 1)
            raise ModelError("this block is never closed", head, "add `}`, or close its quotes; is the file cut short?")
        kind, at = block[1], body.end()
        if kind == "variable":
            name, span, notes = unquoted(block[2].strip()), Span(source, *block.span(2)), Notes()
            if not (own := states.get(written := body[0])):
                own = _states(name, span, _features(source, body, notes))
                states[written] = () if "property" in written else own
            network.add_node(Node(name, own, span, notes))
        elif kind:
            _features(source, body, network.notes)
            network.notes.add("title", "" if block[2].strip() == "unknown" else unquoted(block[2].strip()))
        else:
            tables.append((block[3], Span(source, block.start(), block.end() - 1), body))
    blocks, orders = {}, _Orders()
    for names, head, body in tables:
        child, *parents = network.find(_names(names, network) or [""], head)
        scope = [*parents, child]
        blocks[child.name] = own_block = _Block(scope, network.reserve(scope, head), body, head)
        network.add_table(scope, own_block.values(orders), head)
    network.require_sums(place=lambda table, row: blocks[table.scope[-1].name].place_of(row))
    network.require_tables()
    return network


def _words(text: str, count: int | None = None) -> list[str]:
    """Commas are optional, but some tools count on them and leave spaces in a name."""
    words = _WORDS.findall(text)
    if '"' in text:
        return list(map(unquoted, words))
    if count is None or len(words) == count:
        return words
    parts = [part.strip() for part in text.split(",")]
    return parts if len(parts) == count and all(parts) else words


def _names(text: str, network: Network) -> list[str]:
    parts = list(map(str.strip, text.replace("|", ",").split(",")))
    return parts if '"' not in text and all(map(network.nodes.__contains__, parts)) else _words(text)


def _add_property(notes: Notes, written: str) -> None:
    notes.add_property(unquoted(written.removeprefix("property").removesuffix(";").strip()).removeprefix(_NOTE))


def _parts(pattern: re.Pattern[str], body: re.Match[str]) -> Iterator[re.Match[str]]:
    return pattern.finditer(body.string, body.start(), body.start() + len(_inside(body)))


def _inside(body: re.Match[str]) -> str:
    return body[0][:-1].rstrip(" \t\n,")


def _features(source: Source, body: re.Match[str], notes: Notes) -> list[re.Match[str]]:
    """Notes the properties, and gives the types."""
    types = []
    for found in _parts(_FEATURE, body):
        if found[1]:
            _add_property(notes, found[1])
        elif found[2]:
            types.append(found)
        else:
            span, kind = Span(source, *found.span(4)), re.match(r"type\s+(?!discrete)(\w+)", found[4])
            message = f"variables of the type `{kind[1]}` are not supported" if kind else "this is not part of BIF"
            raise ModelError(message, span, "a variable has `type discrete [ 2 ] { a, b };`, and any `property ...;`")
    return types


def _states(name: str, span: Span, types: list[re.Match[str]]) -> States:
    if len(types) != 1:
        raise ModelError(f"`{name}` needs one `type`, not {len(types)}", span, "write `type discrete [ 2 ] { a, b };`")
    count = int(types[0][2])
    states = _words(types[0][3], count)
    if len(states) != count:
        message = f"`{name}` is declared with {counted(count, 'state')}, but lists {len(states)}"
        raise ModelError(message, Span(span.source, *types[0].span(3)))
    return tuple(states)


class _Orders(dict[tuple[tuple[str, ...], tuple[States, ...]], Numbers | None]):
    """By how a block's entries start and by its parents' states: the entry of each case, if each has just one."""

    def __missing__(self, key: tuple[tuple[str, ...], tuple[States, ...]]) -> Numbers | None:
        starts, states = key
        entries, order = {start: at for at, start in enumerate(starts)}, None
        if len(starts) == math.prod(map(len, states)):
            places = [entries.get(f"({case})", -1) for case in _cases(states)] if states else [entries.get("table", -1)]
            order = np.array(places) if len(set(places) - {-1}) == len(starts) else None
        self[key] = order
        return order


class _Block:
    """A `probability` block."""

    def __init__(self, scope: Sequence[Node], shape: list[int], body: re.Match[str], head: Span) -> None:
        self._scope, self._shape, self._body, self._head = scope, shape, body, head
        self._positions: list[dict[object, int]] = []

    def values(self, orders: _Orders) -> Numbers:
        """The usual block, with one row for each case, is read at one go."""
        if entries := _ENTRY.findall(_inside(self._body)):
            (starts, rows, _, _), width = zip(*entries), self._shape[-1]
            order = orders[starts, tuple([parent.states for parent in self._scope[:-1]])]
            words = " ; ".join(rows).replace(",", " ").split()
            if order is not None and words[width :: width + 1] == [";"] * (len(rows) - 1):
                del words[width :: width + 1]
                if len(words) == len(rows) * width and (numbers := weights_in(words)):
                    return np.array(numbers).reshape(-1, width).take(order, 0).reshape(self._shape)
        return self._row_by_row()

    def place_of(self, case: tuple[int, ...]) -> Span:
        rows = (entry for entry in _parts(_ENTRY, self._body) if entry[1] and entry[1][0] == "(")
        return next((self._place(row) for row in rows if self._case(row[1][1:-1]) == case), self._head)

    def _row_by_row(self) -> Numbers:
        """Rows override a `table`, which overrides a `default`."""
        name, found = self._scope[-1].name, {}
        for entry in _parts(_ENTRY, self._body):
            key, numbers, written, rest = entry.groups()
            if written:
                _add_property(self._scope[-1].notes, written)
                continue
            try:
                if rest:
                    cure = "write `(state, ...) numbers;`, `default numbers;` or `table numbers;`"
                    raise ModelError(f"this is not an entry of the table of `{name}`", None, cure)
                case = self._case(key[1:-1]) if key[0] == "(" else key
                what = f"the `{key}` of `{name}`" if isinstance(case, str) else show_row(self._scope, case)
                if case in found:
                    raise ModelError(f"{what} is given twice", None, "keep one")
                shape = [self._shape[-1], *self._shape[:-1]] if key == "table" else self._shape[-1:]
                found[case] = numbers_of(numbers.replace(",", " ").split(), shape, what, self._head)
            except ModelError as error:
                raise ModelError(error.message, self._place(entry), error.help) from None
        values = np.full(self._shape, found.pop("default", np.nan))
        if "table" in found:
            # The variable itself varies slowest.
            values[...] = np.moveaxis(found.pop("table"), 0, -1)
        for case, row in found.items():
            values[case] = row
        if np.isnan(values).any():
            missing = np.unravel_index(np.isnan(values).argmax(), self._shape)[:-1]
            raise ModelError(f"{show_row(self._scope, missing)} is missing", self._head, "add it, or a `default`")
        return values

    def _case(self, text: str) -> tuple[int, ...]:
        parents = self._scope[:-1]
        states = _words(text, len(parents))
        if len(states) != len(parents):
            has = f"`{self._scope[-1].name}` has {counted(len(parents), 'parent')}"
            raise ModelError(f"this row names {counted(len(states), 'state')}, but {has}")
        self._positions = self._positions or [{state: at for at, state in enumerate(each.states)} for each in parents]
        for state, parent, positions in zip(states, parents, self._positions):
            if state not in positions:
                cure = did_you_mean(state, map(str, parent.states), f"its states are {listing(parent.states)}")
                raise ModelError(f"`{state}` is not a state of `{parent.name}`", None, cure)
        return tuple([positions[state] for state, positions in zip(states, self._positions)])

    def _place(self, entry: re.Match[str]) -> Span:
        return Span(self._head.source, entry.end() - len(entry[0].lstrip(" \t\n,")), entry.end())


def _cases(states: Iterable[States]) -> Iterator[str]:
    return map(", ".join, product(*(map(str, each) for each in states)))


def write(network: Network) -> Iterator[str]:
    title = network.notes.title or "unknown"
    yield f"network {title if _is_word(title) else quoted(title)} {{"
    yield from _properties(network.notes.as_properties(with_title=False))
    yield "}"
    for node in network.nodes.values():
        yield f"variable {node.name} {{"
        yield f"  type discrete [ {len(node.states)} ] {{ {', '.join(map(str, node.states))} }};"
        yield from _properties(node.notes.as_properties())
        yield "}"
    for name in network.nodes:
        (*parents, _), values, _ = network.tables[name]
        given = f" | {', '.join(parent.name for parent in parents)}" if parents else ""
        yield f"probability ( {name}{given} ) {{"
        for case, row in zip(_cases(parent.states for parent in parents), spelt_rows(values, ", ")):
            yield f"  ({case}) {row};" if parents else f"  table {row};"
        yield "}"


def _properties(texts: list[str]) -> Iterator[str]:
    return (f"  property {text if _KEYED.match(text) else _NOTE + text};" for text in texts)
