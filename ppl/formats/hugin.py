"""Hugin's NET language, for discrete chance nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ppl.compiler.constraints import each_renormalised
from ppl.errors import ModelError, Source, Span
from ppl.formats.extras import Spelling
from ppl.formats.network import IDENTIFIER, Network, Node, Table, numbers_of, show_row, spelt_rows
from ppl.formats.notes import Notes
from ppl.formats.quoting import QUOTING, STRING, blanked, quoted, unquoted
from ppl.ir.operations import Numbers

_COMMENTS = re.compile(rf"{QUOTING}|(%.*+)")
_HEAD = re.compile(r'\s*+([^{}";]*+)\{')
# Some tools leave states unquoted, even those with a semicolon.
_ATTRIBUTE = re.compile(rf'\s*+(\w++)\s*+=\s*+((?:\([^(){{}}"=]*+\)|[^{{}}";(]++|{STRING}|\()*+);')
# A value that runs on into an attribute that matters.
_SWALLOWED = re.compile(r"(?:data|states|state_values|subtype)\s*+=")
_CLOSE = re.compile(r"\s*+\}\s*+")
_NODE = re.compile(r"(?:discrete\s++)?node\s++(\S++)")
_POTENTIAL = re.compile(r"potential\s*+\(([^()|]*+)(?:\|([^()|]*+))?\)")
_UNSUPPORTED = re.compile(
    r"(?:discrete\s++)?(continuous|decision|utility|function|class|instance|temporal)\b\s*+(?:node\b)?\s*+(\w*)"
)
_STATES = re.compile(rf'{STRING}|[^\s(),"]++')
_ROWS = re.compile(r"\(([^()]*+)\)")
_NOTES = {"label": "title", "name": "title", "HR_Desc": "description", "position": "position"}
_KEYWORDS = (
    "net",
    "node",
    "potential",
    "class",
    "instance",
    "discrete",
    "continuous",
    "decision",
    "utility",
    "function",
)
# Numbered attributes of our own, for properties.
_NOTE = "ppl_note_"
SPELLING = Spelling(
    lambda text: IDENTIFIER.fullmatch(text) and text not in _KEYWORDS,
    lambda text: text and text.isprintable() and '"' not in text,
    '"',
)

Attributes = dict[str, tuple[str, Span]]


def read(source: Source) -> Network:
    network, potentials = Network(), []
    for head, span, attributes in _blocks(source):
        if head == "net":
            network.notes = _notes(attributes)
        elif found := _NODE.fullmatch(head):
            network.add_node(Node(found[1], _states(attributes), span, _notes(attributes, found[1])))
        elif found := _POTENTIAL.fullmatch(head):
            own, parents = (part.replace(",", " ").split() for part in (found[1], found[2] or ""))
            if len(own) != 1:
                raise ModelError("a potential over several nodes, or over none, is not supported", span)
            potentials.append(([*parents, *own], span, attributes))
        else:
            raise ModelError("expected `net`, `node` or `potential`", span)
    weights = []
    for written, span, attributes in potentials:
        scope = network.find(written, span)
        weights.append(_weights(scope, network.reserve(scope, span), attributes, span))
    for table, rows, (_, span, _) in zip(weights, each_renormalised([each.values for each in weights]), potentials):
        network.add_table(table.scope, _normalised(table) if rows is None else table.values, span)
    network.require_tables()
    return network


def _blocks(source: Source) -> Iterator[tuple[str, Span, Attributes]]:
    text = (blanked(_COMMENTS, source.text) if "%" in source.text else source.text).rstrip()
    at = 0
    while at < len(text):
        if not (head := _HEAD.match(text, at)):
            raise ModelError("expected `net`, `node` or `potential`, and then `{`", _word_at(source, text, at))
        title, attributes, at = head[1].rstrip(), {}, head.end()
        span = Span(source, head.start(1), head.start(1) + len(title))
        if found := _UNSUPPORTED.match(title):
            kind = found[1] if found[1] in ("class", "instance") else f"{found[1]} node"
            cure = "only discrete chance nodes outside any class can be read"
            raise ModelError(f"the {kind} `{found[2]}` is not supported", span, cure)
        while found := _ATTRIBUTE.match(text, at):
            (name, value), place = found.groups(), Span(source, *found.span(1))
            if "=" in value and _SWALLOWED.search(re.sub(STRING, "", value)):
                raise ModelError(f"`{name}` must end with `;`", place)
            if name in attributes and name in ("states", "data"):
                raise ModelError(f"`{name}` is given twice", place, "keep one")
            attributes[name], at = (value.rstrip(), place), found.end()
        if not (close := _CLOSE.match(text, at)):
            raise ModelError("expected `name = value;` or `}`", _word_at(source, text, at), "is the file cut short?")
        at = close.end()
        yield title, span, attributes


def _word_at(source: Source, text: str, at: int) -> Span:
    word = re.compile(r"\S+").search(text, at)
    return Span(source, *word.span()) if word else Span(source, at - 1, at)


def _list(attributes: Attributes, name: str) -> list[str]:
    return list(map(unquoted, _STATES.findall(attributes[name][0]))) if name in attributes else []


def _states(attributes: Attributes) -> tuple[str, ...]:
    """Those of a numbered, interval or Boolean node may have no labels."""
    states = _list(attributes, "states")
    if states and all(states):
        return tuple(states)
    values, subtype = _list(attributes, "state_values"), "".join(_list(attributes, "subtype"))
    if subtype == "interval":
        values = [f"{low} - {high}" for low, high in pairwise(values)]
    values = ["false", "true"] if subtype == "boolean" else values
    if len(values) == len(states) or not states:
        return tuple(state or value for state, value in zip(states or values, values))
    return tuple(states) if any(states) or len(states) == 1 else tuple(map(str, range(len(states))))


def _notes(attributes: Attributes, name: str = "") -> Notes:
    notes = Notes()
    for attribute, key in _NOTES.items():
        if attribute in attributes:
            text = unquoted(attributes[attribute][0], has_lines=key == "description")
            if text and (key, text) != ("title", name):
                notes.add(key, text)
    for attribute, (text, _) in attributes.items():
        if attribute.startswith(_NOTE):
            notes.add("property", unquoted(text))
    return notes


def _weights(scope: Sequence[Node], shape: list[int], attributes: Attributes, head: Span) -> Table:
    """With no `data` they are all equal."""
    what = f"the potential of `{scope[-1].name}`"
    if "model_data" in attributes and re.search(r"[^\s(),]", attributes["model_data"][0]):
        # Hugin works the table out again from them, whatever `data` has.
        cure = "in Hugin, transfer the expressions to the table and remove them"
        raise ModelError(f"{what} has expressions, which are not supported", attributes["model_data"][1], cure)
    if "data" not in attributes:
        return Table(scope, np.full(shape, 1 / shape[-1]), head)
    text, span = attributes["data"]
    if text.count("(") != text.count(")"):
        raise ModelError(f"the parentheses in {what} do not match", span)
    text = text.replace(",", " ")
    values = numbers_of(text.replace("(", " ").replace(")", " ").split(), shape, what, span)
    if len(set(map(len, map(str.split, _ROWS.findall(text))))) > 1:
        raise ModelError(f"the rows of {what} differ in length", span, f"each needs {shape[-1]} numbers")
    return Table(scope, values, span)


def _normalised(weights: Table) -> Numbers:
    scope, values, span = weights
    with np.errstate(over="ignore"):
        totals = values.sum(axis=-1, keepdims=True)
    for row in np.argwhere((totals == 0) | np.isinf(totals))[:1]:
        fault = "has only zeros" if totals[tuple(row)] == 0 else "has too large a sum"
        raise ModelError(f"{show_row(scope, row)} {fault}", span)
    return np.asarray(values / totals)


def write(network: Network) -> Iterator[str]:
    yield "net\n{"
    yield from _attributes(network.notes, "name")
    yield "}"
    for name, node in network.nodes.items():
        yield f"\nnode {name}\n{{"
        yield f"  states = ({' '.join(quoted(str(state)) for state in node.states)});"
        yield from _attributes(node.notes, "label")
        yield "}"
    for name in network.nodes:
        (*parents, _), values, _ = network.tables[name]
        given = f" | {' '.join(parent.name for parent in parents)}" if parents else ""
        yield f"\npotential ({name}{given})\n{{\n  data = {_nested(values)};\n}}"


def _attributes(notes: Notes, title: str) -> Iterator[str]:
    texts = {title: notes.title, "HR_Desc": notes.description}
    texts |= {f"{_NOTE}{at}": text for at, text in enumerate(notes.properties, 1)}
    for attribute, text in texts.items():
        if text:
            yield f"  {attribute} = {quoted(text)};"
    if notes.position:
        yield f"  position = ({notes.position[0]} {notes.position[1]});"


def _nested(values: Numbers) -> str:
    parts = [f"({row})" for row in spelt_rows(values, " ")]
    for depth, size in reversed(list(enumerate(values.shape[:-1], len("  data = (")))):
        between = "\n" + " " * depth
        parts = [f"({between.join(parts[at : at + size])})" for at in range(0, len(parts), size)]
    return parts[0]
