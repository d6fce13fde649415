"""The XDSL files of GeNIe and SMILE, for discrete chance nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppl.compiler.constraints import SUM_HELP, renormalised
from ppl.errors import ModelError, Source, counted
from ppl.formats.extras import Spelling
from ppl.formats.markup import Element, escaped, root_of
from ppl.formats.network import IDENTIFIER, Network, Node, identifiers, numbers_of, spelt_rows
from ppl.formats.notes import Notes
from ppl.ir.operations import Numbers
from ppl.ir.order import components

_SUPPORTED = ("cpt", "deterministic", "noisymax")
SPELLING = Spelling(IDENTIFIER.fullmatch, IDENTIFIER.fullmatch)
# Properties of our own: for other formats' free text.
_NOTE = "ppl_note_"
# And for the nodes' order, if it does not have parents first.
_ORDER = "ppl_order"
_UNNAMED = "Network"
_WIDTH, _HEIGHT, _COLUMNS = 80, 40, 10


def read(source: Source) -> Network:
    return network_in(root_of(source))


def network_in(root: Element) -> Network:
    if root.tag != "smile":
        raise ModelError(f"this is not XDSL: it starts with `{root.tag}`, not `smile`", root.span)
    for dynamic in root.all("dynamic"):
        raise ModelError("dynamic networks are not supported", dynamic.span, "unroll it in GeNIe, and save that")
    network, elements = Network(), root.one("nodes").children
    for element in elements:
        network.add_node(_node(element))
    by_id = network.nodes
    genies = [genie for extensions in root.all("extensions") for genie in extensions.all("genie")]
    for element, node in zip(elements, by_id.values()):
        parents = network.find(element.words("parents"), element.span)
        scope = [*(_slowest_first(parents, genies) if len(parents) > 1 else parents), node]
        network.add_table(scope, _table(element, scope, network.reserve(scope, element.span)), element.span)
    network.require_sums()
    _add_properties(network.notes, root, "properties")
    for each in (each for group in root.all("properties") for each in group.all("property")):
        if each.attributes.get("id") == _ORDER:
            listed = (by_id[word] for word in each.text.split() if word in by_id)
            network.nodes = {node.name: node for node in listed} | network.nodes
    network.notes.add("title", root.attributes.get("id", ""))
    for genie in genies:
        _add_layout(genie, network.notes, by_id)
    if network.notes.title == _UNNAMED:
        network.notes.title = ""
    return network


def _slowest_first(parents: list[Node], genies: list[Element]) -> list[Node]:
    """SMILE varies the last parent fastest. aGrUM varies the first, and the sums of the rows do not show it."""
    for genie in genies:
        if (app := genie.attributes.get("app", "")).startswith("aGrUM 3.3."):
            return parents[::-1]
        if app.lower().startswith(("agrum", "pyagrum")):
            message = f"{app} may have written the tables in an order of its own"
            raise ModelError(message, genie.span, "load this file in that version, and save it as .bif")
    return parents


def _node(element: Element) -> Node:
    name = element.attribute("id")
    if element.tag not in _SUPPORTED or "dynamic" in element.attributes:
        kind = "temporal" if element.tag in _SUPPORTED else element.tag
        cure = "only `cpt`, `deterministic` and `noisymax` nodes can be read"
        raise ModelError(f"the {kind} node `{name}` is not supported", element.span, cure)
    notes, ids = Notes(), [state.attribute("id") for state in element.all("state")]
    _add_properties(notes, element)
    return Node(name, tuple(ids), element.span, notes)


def _add_properties(notes: Notes, element: Element, group: str = "") -> None:
    for each in (each for holder in (element, *element.all(group)) for each in holder.all("property")):
        key = each.attributes.get("id", "")
        if key != _ORDER:
            notes.add("property", each.text if key.startswith(_NOTE) else f"{key} = {each.text}")


def _add_layout(genie: Element, notes: Notes, by_id: dict[str, Node]) -> None:
    notes.add("title", genie.attributes.get("name") or notes.title)
    for comment in genie.all("comment"):
        notes.add("description", comment.text)
    pending = [element for element in genie.children if element.tag in ("node", "submodel")]
    for at, element in enumerate(pending):
        if element.tag == "submodel":
            pending += element.children
        elif element.tag == "node" and (node := by_id.get(element.attributes.get("id", ""))):
            for child in element.children:
                if child.tag == "name" and child.text != node.name:
                    node.notes.add("title", child.text)
                elif child.tag == "comment":
                    node.notes.add("description", child.text)
                elif child.tag == "position" and child.text != _box(None, at):
                    node.notes.add("position", child.text)


def _table(element: Element, scope: Sequence[Node], shape: list[int]) -> Numbers:
    what = f"the table of `{scope[-1].name}`"
    if element.tag == "cpt":
        return numbers_of(element.words("probabilities"), shape, what, element.one("probabilities").span)
    if element.tag == "noisymax":
        return _noisy_max(element, scope[-1].name, shape)
    span, results = element.one("resultingstates").span, element.words("resultingstates")
    positions = {state.attribute("id"): at for at, state in enumerate(element.all("state"))}
    for result in results:
        if result not in positions:
            raise ModelError(f"`{result}` is not a state of `{scope[-1].name}`", span)
    if len(results) != (needed := int(np.prod(shape[:-1]))):
        raise ModelError(f"{what} has {counted(len(results), 'state')}, but needs {needed:,}", span)
    taken = np.reshape([positions[result] for result in results], (*shape[:-1], 1))
    return np.asarray(taken == np.arange(shape[-1]), dtype=np.float64)


def _noisy_max(element: Element, name: str, shape: list[int]) -> Numbers:
    """Each parent, and then the leak, draws a state, and the node takes the earliest.

    A parent's rows come in the order of its `strengths`.
    """
    *sizes, width = shape
    span, what = element.one("parameters").span, f"the noisy-max node `{name}`"
    rows = renormalised(numbers_of(element.words("parameters"), [sum(sizes) + 1, width], what, span))
    if rows is None:
        raise ModelError(f"a row of the parameters of {what} does not sum to 1", span, SUM_HELP)
    strengths, starts = element.words("strengths"), np.cumsum([0, *sizes]).tolist()
    orders = [strengths[start : start + size] for start, size in zip(starts, sizes)]
    if len(strengths) != sum(sizes) or any(
        set(order) != set(map(str, range(size))) for order, size in zip(orders, sizes)
    ):
        raise ModelError(f"the `strengths` of {what} must list each parent's states once, from 0", element.span)
    table = rows[-1]
    for start, order in zip(starts, orders):
        own, before = rows[start + np.argsort(list(map(int, order)))], table[..., None, :]
        # Sums of products only, so that a rare state loses no digits.
        table = before * (own + _later(own)) + _later(before) * own
    return np.asarray(table)


def _later(rows: Numbers) -> Numbers:
    """For each state, the probability of those after it."""
    later = np.zeros(rows.shape)
    later[..., :-1] = rows[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return later


def write(network: Network) -> Iterator[str]:
    title = network.notes.title or _UNNAMED
    # SMILE needs each node after its parents.
    order = components(network.nodes, lambda name: [parent.name for parent in network.tables[name].scope[:-1]])
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield f'<smile version="1.0" id="{identifiers([title], _UNNAMED)[title]}" numsamples="10000">'
    shared = _noted(network.notes)
    if [name for (name,) in order] != list(network.nodes):
        shared[_ORDER] = " ".join(network.nodes)
    if shared:
        yield "\n".join(["  <properties>", *_properties(shared, "    "), "  </properties>"])
    yield "  <nodes>"
    for (name,) in order:
        (*parents, node), values, _ = network.tables[name]
        yield f'    <cpt id="{name}">'
        yield from (f'      <state id="{state}" />' for state in node.states)
        if parents:
            yield f"      <parents>{' '.join(parent.name for parent in parents)}</parents>"
        yield f"      <probabilities>{' '.join(spelt_rows(values, ' '))}</probabilities>"
        yield from _properties(_noted(node.notes), "      ")
        yield "    </cpt>"
    yield f'  </nodes>\n  <extensions>\n    <genie version="1.0" app="ppl" name="{escaped(title)}">'
    if network.notes.description:
        yield f"      <comment>{escaped(network.notes.description)}</comment>"
    for at, (name,) in enumerate(order):
        yield from _layout(network.nodes[name], at)
    yield "    </genie>\n  </extensions>\n</smile>"


def _noted(notes: Notes) -> dict[str, str]:
    found: dict[str, str] = {}
    for at, text in enumerate(notes.properties, 1):
        key, sign, value = text.partition(" = ")
        is_keyed = sign and IDENTIFIER.fullmatch(key) and key not in found
        found |= {key: value} if is_keyed and not key.startswith((_NOTE, _ORDER)) else {f"{_NOTE}{at}": text}
    return found


def _properties(texts: dict[str, str], indent: str) -> Iterator[str]:
    return (f'{indent}<property id="{key}">{escaped(text)}</property>' for key, text in texts.items())


def _box(position: tuple[int, int] | None, at: int) -> str:
    """A node with no position gets a place in a grid, and a slightly smaller box by which we know it again."""
    left, top = position or (20 + at % _COLUMNS * (_WIDTH + 40), 20 + at // _COLUMNS * (_HEIGHT + 40))
    return f"{left} {top} {left + _WIDTH - (not position)} {top + _HEIGHT}"


def _layout(node: Node, at: int) -> Iterator[str]:
    yield f'      <node id="{node.name}">\n        <name>{escaped(node.notes.title or node.name)}</name>'
    yield '        <interior color="e5f6f7" />\n        <outline color="000080" />'
    yield '        <font color="000000" name="Arial" size="8" />'
    yield f"        <position>{_box(node.notes.position, at)}</position>"
    if node.notes.description:
        yield f"        <comment>{escaped(node.notes.description)}</comment>"
    yield "      </node>"
