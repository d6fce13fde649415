"""What every drawing and chart is: something to save, or to show in a notebook."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from ppl.arguments import as_path
from ppl.errors import Error, ModelError, did_you_mean
from ppl.saving import write_whole

FORMATS = ("svg", "png", "pdf")
ACCENT, SHADE, INK = "#3b7bbf", "#c9ced6", "#222222"
# XML cannot hold these, even escaped.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
LONGEST = 60


def legible(label: object, longest: int = LONGEST) -> str:
    """A label as one line of bounded length."""
    text = _UNPRINTABLE.sub("\ufffd", str(label).lower() if isinstance(label, bool) else str(label))
    return text if len(text) <= longest else f"{text[: longest - 12]}…{text[-11:]}"


def format_of(path: str | os.PathLike[str], formats: Sequence[str] = FORMATS) -> str:
    found = as_path(path, "save").suffix.lower().removeprefix(".")
    if found not in formats:
        endings = ", ".join(f".{each}" for each in formats[:-1])
        raise Error(f"cannot write this picture to {path}", help=f"end its name in {endings} or .{formats[-1]}")
    return found


def check_kind(kind: object, kinds: Sequence[str]) -> None:
    if kind not in kinds:
        cure = did_you_mean(str(kind), kinds, f"the kinds are {', '.join(kinds)}")
        raise ModelError(f"there is no kind of picture `{kind}` here", help=cure)


class Picture(ABC):
    formats: ClassVar[Sequence[str]] = FORMATS

    @abstractmethod
    def render(self, form: str) -> bytes:
        """The content of a file in one of `formats`."""

    @property
    def svg(self) -> str:
        """One `<svg>` element, fit to stand inside a web page."""
        text = self.render("svg").decode()
        return text[text.index("<svg") :]

    @property
    def png(self) -> bytes:
        return self.render("png")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """In the format that the extension names."""
        content = self.render(format_of(path, self.formats))
        write_whole(Path(path), content)
        return Path(path)

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: `save` writes it as {', '.join(self.formats)}>"
