"""What a format has no place for, kept in properties of our own that other tools pass over.

Another tool may edit the file and keep them, so each applies only as far as it still fits.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote, unquote

from ppl.errors import ModelError
from ppl.formats.network import Network, Node, States, identifiers, repeated, states_of
from ppl.formats.notes import Notes, notes_in
from ppl.ir.labels import Label, show_literal

_OWN = re.compile(r"ppl_(name|type|observed|notes|state_\w+|query_[0-9]+) = ?(.*)")
# What some format cannot hold in a property, and the space that a reader would tidy away.
_UNSAFE = re.compile('[%";\\\\\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]|[^\\S ]|^ | $| (?= )')
_LITERAL = re.compile(r"true|false|0|-?[1-9][0-9]{0,15}")
_STAND_INS = {'"': "'", ";": ","}


class Spelling(NamedTuple):
    """Which names and states a format can write, and the characters that its notes cannot have."""

    is_name: Callable[[str], object]
    is_state: Callable[[str], object]
    banned: str = ""


def stow(network: Network, spelling: Spelling | None) -> None:
    """Makes `network` one that the format can write. With no `spelling`, the format keeps names and types itself."""
    banned = spelling.banned if spelling else ""
    names = identifiers(network.nodes, "Node", spelling.is_name) if spelling else {}
    for name, node in network.nodes.items():
        own = {"observed": str(network.evidence[name])} if name in network.evidence else {}
        if spelling:
            own |= _respell(node, names[name], spelling)
        node.notes = _with_own(node.notes, own, banned)
    queries = {f"query_{at}": text for at, text in enumerate(network.queries, 1)}
    network.notes = _with_own(network.notes, queries, banned)
    _rekey(network)


def restore(network: Network, spelling: Spelling | None) -> None:
    """Undoes `stow`."""
    banned = spelling.banned if spelling else ""
    network.notes, own = _without_own(network.notes, banned)
    network.queries = [text for key, text in own.items() if key.startswith("query_")]
    noted = [node for node in network.nodes.values() if node.notes.properties]
    for node in noted:
        node.notes, own = _without_own(node.notes, banned)
        if (at := own.get("observed")) is not None:
            if not (at.isdecimal() and len(at) < 13 and int(at) < len(node.states)):
                message = f"`{node.name}` has `ppl_observed = {at[:25]}`, but no state of that number"
                raise ModelError(message, node.span)
            network.evidence[node.name] = int(at)
        if "name" in own:
            node.name = own["name"]
            if node.notes.title == _as_title(node.name):
                node.notes.title = ""
        if own and spelling:
            node.states = _true_states(node.states, own)
    if noted:
        _rekey(network)


def _respell(node: Node, name: str, spelling: Spelling) -> dict[str, str]:
    """Gives the properties that lead back."""
    own, texts = {}, [state if isinstance(state, str) else show_literal(state) for state in node.states]
    if (twice := repeated(texts)) is not None:
        raise ModelError(f"two states of `{node.name}` would both be written `{twice}`", node.span, "rename one")
    if name != node.name:
        own["name"] = node.name
        node.notes = replace(node.notes, title=node.notes.title or _as_title(node.name))
    kinds = {type(state) for state in node.states}
    if kinds != {str}:
        literals = (text for text, state in zip(texts, node.states) if not isinstance(state, str))
        own["type"] = kinds.pop().__name__ if len(kinds) == 1 else " ".join(literals)
    words = identifiers(texts, "State", spelling.is_state)
    node.name, node.states = name, tuple(words.values())
    return own | {f"state_{word}": text for text, word in words.items() if word != text}


def _true_states(words: Iterable[Label], own: dict[str, str]) -> States:
    """`type` is `bool` or `int`, or else it lists those of the states that are not text."""
    texts, listed = [own.get(f"state_{word}", str(word)) for word in words], set(own.get("type", "").split())

    def value(text: str) -> Label:
        if not _LITERAL.fullmatch(text):
            return text
        literal = text == "true" if text.isalpha() else int(text)
        return literal if text in listed or type(literal).__name__ in listed else text

    return states_of(list(map(value, texts)))


def _as_title(name: str) -> str:
    notes = Notes()
    notes.add("title", name)
    return notes.title


def _rekey(network: Network) -> None:
    old, network.nodes = network.nodes, {}
    for node in old.values():
        network.add_node(node)
    network.tables = {old[name].name: table for name, table in network.tables.items()}
    network.evidence = {old[name].name: at for name, at in network.evidence.items()}


def _shown(notes: Notes, banned: str) -> Notes:
    table = str.maketrans({sign: _STAND_INS[sign] for sign in banned})
    properties = [text.translate(table) for text in notes.properties]
    return Notes(notes.title.translate(table), notes.description.translate(table), notes.position, properties)


def _with_own(notes: Notes, own: dict[str, str], banned: str) -> Notes:
    shown = _shown(notes, banned)
    if shown != notes:
        own = own | {"notes": replace(notes, position=None).as_comments()}
    for key, text in own.items():
        spelt = _UNSAFE.sub(lambda found: quote(found[0], safe="", errors="surrogatepass"), text)
        shown.properties.append(f"ppl_{key} = {spelt}".rstrip())
    return shown


def _without_own(notes: Notes, banned: str) -> tuple[Notes, dict[str, str]]:
    found = [(text, _OWN.fullmatch(text)) for text in notes.properties]
    own = {each[1]: unquote(each[2]) for _, each in found if each}
    notes = replace(notes, properties=[text for text, each in found if not each])
    if "notes" in own:
        exact = replace(notes_in(own["notes"].split("\n"))[""], position=notes.position)
        notes = exact if _shown(exact, banned) == notes else notes
    return notes, own
