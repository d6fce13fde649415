"""A model under way: its statements as they were written, and the edits that make one draft from another."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import ppl
from ppl.errors import Source
from ppl.garbage import without_collection
from ppl.ir import tree
from ppl.syntax.layout import STATEMENTS
from ppl.syntax.parser import parse_model
from ppl.syntax.scanning import Level, Nesting, scan

Plates = tuple[tree.Binder, ...]
Test = Callable[[tree.Statement, Plates], bool]

_REST_OF_LINE = re.compile(r"[^\S\n]*;?[^\S\n]*(#.*)?")


class Place(NamedTuple):
    """A statement, the plates round it, and the characters that spell it."""

    statement: tree.Statement
    plates: Plates
    start: int
    stop: int


def _places(text: str, statements: tuple[tree.Statement, ...]) -> list[Place]:
    """Each statement's keyword is reserved, so these keywords come in the order of the statements."""
    nesting, ranges, last = Nesting(), list[list[int]](), 0
    under_way: list[tuple[Level, list[int]]] = []
    for token in scan(text + "\n"):
        if token.text in STATEMENTS:
            ranges.append([token.start, 0])
            under_way.append((nesting.levels[-1], ranges[-1]))
        nesting.take(token, text)
        while under_way:
            level, extent = under_way[-1]
            if level in nesting.levels and (level is not nesting.levels[-1] or nesting.last):
                break
            extent[1] = last
            under_way.pop()
        last = token.stop if token.is_code and token.text != ";" else last
    return [Place(*each, *extent) for each, extent in zip(tree.flatten(statements), ranges, strict=True)]


def subject(statement: tree.Statement, plates: Plates = ()) -> Hashable:
    """What a later statement replaces it for having in common. Factors add up, so they have none."""
    match statement:
        case tree.Declaration() | tree.DomainStatement():
            return statement.name.name
        case tree.Observe():
            return (observed(statement), plates) if plates else observed(statement)
        case tree.Query():
            return statement
    return None


def observed(statement: tree.Observe) -> tree.Expr:
    """The variable or the element, in `x = 1`, `x == 1` or `not x`; or else the whole event."""
    target = statement.target
    if isinstance(target, tree.Unary) and target.operator == "not" and tree.head(target.operand):
        return target.operand
    if isinstance(target, tree.Binary) and target.operator == "==" and isinstance(target.right, tree.Literal):
        return target.left
    return target


@dataclass(frozen=True, eq=False)
class Entry:
    """A statement outside any plate. Its text has the comments above and beside it."""

    statement: tree.Statement
    spelling: str | Callable[[], str]

    @cached_property
    def text(self) -> str:
        return self.spelling if isinstance(self.spelling, str) else self.spelling()

    @cached_property
    def places(self) -> list[Place]:
        return _places(self.text, (self.statement,))

    @cached_property
    def subjects(self) -> set[Hashable]:
        return {subject(*each) for each in tree.flatten((self.statement,))} - {None}

    @property
    def code(self) -> str:
        return self.text[self.places[0].start : self.places[0].stop]

    @property
    def has_factor(self) -> bool:
        return any(isinstance(each, tree.FactorStatement) for each, _ in tree.flatten((self.statement,)))

    def replacing(self, place: Place, code: str) -> Entry:
        return _entry(self.text[: place.start] + code + self.text[place.stop :])

    def cutting(self, place: Place) -> Entry | None:
        """A plate that is left empty goes too."""
        if not place.plates:
            return None
        rest = _REST_OF_LINE.match(self.text, place.stop)
        before, after = self.text[: place.start], self.text[rest.end() if rest else place.stop :]
        is_own_line = after.startswith("\n") and before.rstrip(" \t").endswith("\n")
        text = (before.rstrip(" \t")[:-1] if is_own_line else before) + after
        return _entry(text).without(lambda each, _: isinstance(each, tree.Plate) and not each.body)

    def without(self, is_unwanted: Test) -> Entry | None:
        if not any(is_unwanted(*each) for each in tree.flatten((self.statement,))):
            return self
        rest = self.cutting(next(place for place in self.places if is_unwanted(place.statement, place.plates)))
        return rest and rest.without(is_unwanted)


def _entry(text: str) -> Entry:
    (statement,) = parse_model(Source("<model>", text))
    return Entry(statement, text)


@without_collection()
def entries_of(source: Source) -> list[Entry]:
    text, entries, done = source.text, [], 0
    places = [place for place in _places(text, parse_model(source)) if not place.plates]
    for place in places:
        rest = _REST_OF_LINE.match(text, place.stop)
        assert rest
        lead = text[done : place.start].removeprefix("\n")
        tail = text[rest.end() :].rstrip() if place is places[-1] and "#" in text[rest.end() :] else ""
        own = text[place.start : rest.end() if rest[1] else place.stop]
        entries.append(Entry(place.statement, lead.rstrip(" \t;") + own + tail))
        done = rest.end()
    return entries


class Draft:
    """Immutable. It is compiled, and so checked, when its `model` is first asked for."""

    def __init__(self, entries: Iterable[Entry | None] = ()) -> None:
        self.entries = tuple(filter(None, entries))

    @staticmethod
    def of(model: ppl.Model) -> Draft:
        """Of a model with no text of its own. It is printed only if need be, which takes longer than loading it."""
        printed = cache(lambda: entries_of(Source("<model>", model.to_pgm())))

        def text_of(at: int) -> str:
            return printed()[at].text

        draft = Draft(Entry(each, partial(text_of, at)) for at, each in enumerate(model.compilations.statements))
        vars(draft)["model"] = model
        return draft

    @cached_property
    @without_collection()
    def model(self) -> ppl.Model:
        return ppl.Model(self.statements)

    @property
    def statements(self) -> tuple[tree.Statement, ...]:
        return tuple(entry.statement for entry in self.entries)

    @property
    def text(self) -> str:
        return "".join(entry.text + "\n" for entry in self.entries).lstrip("\n")

    @cached_property
    def subjects(self) -> set[Hashable]:
        return set().union(*(entry.subjects for entry in self.entries))

    def numbered(self) -> Iterator[tuple[int, Entry]]:
        """Each entry, after the number that its text's first line has in the whole."""
        line = 1 - (len(self.entries[0].text) - len(self.entries[0].text.lstrip("\n")) if self.entries else 0)
        for entry in self.entries:
            yield line, entry
            line += entry.text.count("\n") + 1

    def without(self, is_unwanted: Test) -> Draft:
        return Draft(entry.without(is_unwanted) for entry in self.entries)

    def adding(self, new: Entry) -> Draft:
        """It takes the place of whatever says something else on the same subject."""
        touched = [old for old in self.entries if not old.subjects.isdisjoint(new.subjects)]
        if not touched:
            return Draft([*self.entries, new])
        if not isinstance(new.statement, tree.Plate):
            (old, *others) = touched
            (place, *more) = (each for each in old.places if subject(each.statement, each.plates) in new.subjects)
            if not (others or more) and _fits_in(new.statement, place.plates):
                edited = old.replacing(place, new.code) if place.plates else _under_comments_of(old, new)
                return Draft(edited if entry is old else entry for entry in self.entries)
        entries: list[Entry | None] = []
        for old in self.entries:
            if old not in touched:
                entries.append(old)
            # A plate that is typed again whole brings its own factors.
            elif not (new.has_factor and old.subjects <= new.subjects):
                entries.append(old.without(lambda *each: subject(*each) in new.subjects))
            entries += [new] * (old is touched[0])
        return Draft(entries)


def _under_comments_of(old: Entry, new: Entry) -> Entry:
    return new if new.places[0].start else Entry(new.statement, old.text[: old.places[0].start] + new.text)


def _fits_in(statement: tree.Statement, plates: Plates) -> bool:
    """`node y[i] ~ ...` needs no plate round it to redefine the `y` in a plate over `i`."""
    if isinstance(statement, tree.Declaration):
        return statement.subscripts[: len(plates)] == tuple(binder.index for binder in plates)
    return not plates
