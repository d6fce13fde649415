"""Everything that a user can cause, and the one way that it is shown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from unicodedata import category, east_asian_width

P = ParamSpec("P")
T = TypeVar("T")

_WIDEST_EXCERPT = 140
# What a terminal would obey and not show, such as an escape code or a change in the direction of writing.
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Source:
    """A named piece of text in the language."""

    name: str
    text: str


@dataclass(frozen=True, slots=True)
class Span:
    """Characters `start` to `stop` of a source."""

    source: Source
    start: int
    stop: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.stop]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def to(self, last: Span) -> Span:
        return Span(self.source, self.start, last.stop)

    def excerpt(self) -> str:
        """The span's first line with carets under it."""
        line = self.source.text.split("\n")[self.line - 1].rstrip().replace("\t", " ")
        skipped = max(0, self.column - 1 - _WIDEST_EXCERPT // 2) if len(line) > _WIDEST_EXCERPT else 0
        line, offset = line[skipped : skipped + _WIDEST_EXCERPT], self.column - 1 - skipped
        carets = "^" * max(1, text_width(visible(line[offset : offset + self.stop - self.start])))
        gutter = " " * len(str(self.line))
        return f"  {self.line} | {line}\n  {gutter} | {' ' * text_width(visible(line[:offset]))}{carets}"


def visible(text: str) -> str:
    """Control characters as the escapes that a label has for them."""
    return _UNSEEN.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def text_width(text: str) -> int:
    """Columns in a terminal, where an accent takes none and an ideograph two."""
    return sum(0 if category(char) in ("Mn", "Me") else 1 + (east_asian_width(char) in "WF") for char in text)


class Error(Exception):
    """A fault in what the user asked for: its cause, and where known its place and its cure."""

    def __init__(self, message: str, span: Span | None = None, help: str | None = None) -> None:
        super().__init__(message)
        self.message, self.span, self.help = message, span, help

    def render(self) -> str:
        lines = [f"error: {self.message}"]
        if self.span:
            lines = [f"{self.span.source.name}:{self.span.line}:{self.span.column}: {lines[0]}", self.span.excerpt()]
        if self.help:
            lines.append(f"help: {self.help}")
        return visible("\n".join(lines)) + "\n"

    def __str__(self) -> str:
        return self.render().rstrip("\n").removeprefix("error: ")


class ModelError(Error):
    """The model, a query or an option is wrong."""


class DataError(Error):
    """The data does not fit the model."""


class ImpossibleEvidence(Error):
    """The evidence has probability zero. `conflict` names a few observations that suffice for that, if known."""

    conflict: Sequence[str] = ()


class Intractable(Error):
    """The method cannot answer, or not within its limits."""


class NotConverged(Error):
    """A sampler used up its budget and still failed its checks. `posterior` is the run."""

    def __init__(self, message: str, posterior: Any = None, help: str | None = None) -> None:
        super().__init__(message, help=help)
        self.posterior = posterior

    def __reduce__(self) -> tuple[Any, ...]:
        """The run stays behind, so that the error itself can come back from another process."""
        return NotConverged, (self.message, None, self.help)


def within_limits(verb: Callable[P, T]) -> Callable[P, T]:
    """For what users call: running out of stack or of memory becomes an `Error`."""

    @wraps(verb)
    def guarded(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return verb(*arguments, **keywords)
        except RecursionError:
            cure = "use a plate or `sum(i in D: ...)` in place of a very long expression or chain of `let`s"
            raise ModelError("the model or its data is nested too deeply", help=cure) from None
        except MemoryError:
            raise Intractable("out of memory", help="name fewer `targets`, or ask for fewer draws") from None

    return guarded


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `word` most likely misspells."""
    from difflib import get_close_matches

    folded = {name.casefold(): name for name in known}
    close = get_close_matches(word.casefold(), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def did_you_mean(word: str, known: Iterable[str], otherwise: str | None = None) -> str | None:
    close = nearest(word, known)
    return f"did you mean `{close}`?" if close else otherwise


def listing(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
