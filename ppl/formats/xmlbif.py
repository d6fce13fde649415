"""XMLBIF, version 0.3."""

from __future__ import annotations

from collections.abc import Iterator

from ppl.errors import ModelError, Source
from ppl.formats import xdsl
from ppl.formats.extras import Spelling
from ppl.formats.markup import Element, escaped, root_of
from ppl.formats.network import Network, Node, numbers_of, spelt_rows
from ppl.formats.notes import Notes


def _is_text(text: str) -> bool:
    return text.isprintable() and text == text.strip() != ""


SPELLING = Spelling(_is_text, _is_text)


def read(source: Source) -> Network:
    root = root_of(source)
    if root.tag == "smile":
        return xdsl.network_in(root)
    if root.tag != "bif":
        raise ModelError(f"this is not XMLBIF: it starts with `{root.tag}`, not `BIF`", root.span)
    element = root.one("network")
    for old in element.all("probability")[:1]:
        raise ModelError("XMLBIF before version 0.3 is not supported", old.span, "save it again as XMLBIF 0.3")
    network = Network(notes=_notes(element))
    for name in element.all("name"):
        network.notes.add("title", "" if name.text == "unknown" else name.text)
    for variable in element.all("variable"):
        name, kind = variable.one("name"), variable.attributes.get("type", "nature").lower()
        if kind not in ("nature", "chance", "discrete"):
            cure = "only variables of the type `nature` can be read"
            raise ModelError(f"the {kind} node `{name.text}` is not supported", variable.span, cure)
        states = tuple(outcome.text for outcome in variable.all("outcome"))
        notes = _notes(variable)
        if notes.description == name.text:
            notes.description = ""
        network.add_node(Node(name.text, states, name.span, notes))
    for definition in element.all("definition"):
        table = definition.one("table")
        scope = network.find([each.text for each in (*definition.all("given"), definition.one("for"))], definition.span)
        shape, what = network.reserve(scope, definition.span), f"the table of `{scope[-1].name}`"
        network.add_table(scope, numbers_of(table.text.split(), shape, what, table.span), table.span)
    network.require_sums()
    network.require_tables()
    return network


def _notes(element: Element) -> Notes:
    notes = Notes()
    for each in element.all("property"):
        notes.add_property(each.text)
    return notes


def write(network: Network) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>'
    yield f"<NAME>{escaped(network.notes.title or 'unknown')}</NAME>"
    yield from (f"<PROPERTY>{escaped(text)}</PROPERTY>" for text in network.notes.as_properties(with_title=False))
    for node in network.nodes.values():
        yield f'<VARIABLE TYPE="nature">\n  <NAME>{escaped(node.name)}</NAME>'
        yield from (f"  <OUTCOME>{escaped(state)}</OUTCOME>" for state in node.states)
        yield from (f"  <PROPERTY>{escaped(text)}</PROPERTY>" for text in node.notes.as_properties())
        yield "</VARIABLE>"
    for name in network.nodes:
        (*parents, _), values, _ = network.tables[name]
        yield f"<DEFINITION>\n  <FOR>{escaped(name)}</FOR>"
        yield from (f"  <GIVEN>{escaped(parent.name)}</GIVEN>" for parent in parents)
        yield f"  <TABLE>{' '.join(spelt_rows(values, ' '))}</TABLE>\n</DEFINITION>"
    yield "</NETWORK>\n</BIF>"
