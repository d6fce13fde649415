"""XML as a small tree that knows its places. No entity is ever expanded or fetched."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import accumulate
from xml.parsers import expat

from ppl.errors import ModelError, Source, Span

_DECLARATION = re.compile(r"\A\s*+<\?xml\s[^>]*+>")
_DEEPEST = 1000
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "&#9;"})


@dataclass
class Element:
    """Tags and the names of attributes are in lower case."""

    tag: str
    attributes: dict[str, str]
    span: Span
    children: list[Element] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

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
    text = _DECLARATION.sub(lambda found: re.sub(".", " ", found[0]), source.text)
    line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    parser, path = expat.ParserCreate(), [Element("", {}, Span(source, 0, 0))]

    def here(width: int = 1) -> Span:
        start = min(line_starts[parser.CurrentLineNumber - 1] + parser.CurrentColumnNumber, len(text))
        return Span(source, start, start + width)

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(tag.lower(), {name.lower(): value for name, value in attributes.items()}, here(len(tag) + 1))
        if len(path) > _DEEPEST:
            raise ModelError(f"elements are nested over {_DEEPEST:,} deep, which is the limit", element.span)
        path[-1].children.append(element)
        path.append(element)

    def refuse_entity(name: str, *_: object) -> None:
        raise ModelError(f"the XML entity `{name}` is not supported", here(), "write its text in its place")

    parser.buffer_text = True
    # A default for an attribute would be copied into every element, much as an entity is.
    parser.specified_attributes = True
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: path.pop()
    parser.CharacterDataHandler = lambda piece: path[-1].pieces.append(piece)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise ModelError(f"this is not XML: {expat.ErrorString(error.code)}", here()) from None
    return path[0].children[0]
