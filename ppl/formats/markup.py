"""XML as a small tree that knows its places. No entity is ever expanded or fetched."""

from __future__ import annotations

import re
from bisect import bisect_left
from typing import NamedTuple
from xml.parsers import expat

import numpy as np

from ppl.errors import ModelError, Source, Span

_DECLARATION = re.compile(r"\A\s*+<\?xml\s[^>]*+>")
_DEEPEST = 1000
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "&#9;"})


class _Document(NamedTuple):
    source: Source
    # All its character data, in order.
    pieces: list[str]
    # The parser counts bytes, and these do not start a character.
    further_bytes: list[int]

    def span_at(self, byte: int, width: int = 1) -> Span:
        start = byte - bisect_left(self.further_bytes, byte)
        return Span(self.source, start, start + width)


class Element:
    """Tags and the names of attributes are in lower case. The document's pieces from `first` to `stop` lie in it."""

    __slots__ = ("_byte", "_document", "attributes", "children", "first", "stop", "tag")

    def __init__(self, tag: str, attributes: dict[str, str], document: _Document, byte: int) -> None:
        self.tag, self.attributes, self._document, self._byte = tag, attributes, document, byte
        self.first = self.stop = len(document.pieces)
        self.children: list[Element] = []

    @property
    def span(self) -> Span:
        return self._document.span_at(self._byte, len(self.tag) + 1)

    @property
    def text(self) -> str:
        """Without that of its children."""
        pieces, own, at = self._document.pieces, [], self.first
        for child in self.children:
            own += pieces[at : child.first]
            at = child.stop
        return "".join(own + pieces[at : self.stop]).strip()

    def all(self, tag: str) -> list[Element]:
        return [child for child in self.children if child.tag == tag]

    def one(self, tag: str) -> Element:
        found = self.all(tag)
        if len(found) != 1:
            raise ModelError(f"this `{self.tag}` needs one `{tag}`, not {len(found)}", self.span)
        return found[0]

    def words(self, tag: str) -> list[str]:
        return [word for child in self.all(tag) for word in child.text.split()]

    def attribute(self, name: str) -> str:
        if name not in self.attributes:
            raise ModelError(f"this `{self.tag}` has no `{name}`", self.span)
        return self.attributes[name]


def escaped(text: object) -> str:
    return str(text).translate(_ESCAPES)


def root_of(source: Source) -> Element:
    # The text is decoded already, and some tools put space before the declaration.
    text = _DECLARATION.sub(lambda found: " " * len(found[0]), source.text)
    content, parser = text.encode(errors="replace"), expat.ParserCreate("UTF-8")
    document = _Document(source, [], np.flatnonzero(np.frombuffer(content, np.uint8) >> 6 == 2).tolist())
    path, pieces = [Element("", {}, document, 0)], document.pieces

    def here() -> Span:
        return document.span_at(max(0, parser.CurrentByteIndex))

    def start(tag: str, attributes: dict[str, str]) -> None:
        if attributes and not "".join(attributes).islower():
            attributes = {name.lower(): value for name, value in attributes.items()}
        element = Element(tag.lower(), attributes, document, parser.CurrentByteIndex)
        if len(path) > _DEEPEST:
            raise ModelError(f"elements are nested over {_DEEPEST:,} deep, which is the limit", element.span)
        path[-1].children.append(element)
        path.append(element)

    def end(_: str) -> None:
        path.pop().stop = len(pieces)

    def refuse_entity(name: str, *_: object) -> None:
        raise ModelError(f"the XML entity `{name}` is not supported", here(), "write its text in its place")

    parser.buffer_text = True
    # A default for an attribute would be copied into every element, much as an entity is.
    parser.specified_attributes = True
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = pieces.append
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise ModelError(f"this is not XML: {expat.ErrorString(error.code)}", here()) from None
    # The parser and its handlers are a cycle, which must not keep the tree alive.
    return path.pop().children[0]
