"""What has been set up so far, and the steps that led there."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import ppl
from ppl.cli.inputs import as_told
from ppl.cli.repl.draft import Draft, Entry
from ppl.data.sources import Overrides
from ppl.questions.asking import Call, Compilations

# Those that every method takes.
SHARED_OPTIONS = ("seed", "threads", "ignore_unknown")


class Attached(NamedTuple):
    """A data file, and the options for reading it and those that were attached with it."""

    path: Path
    reading: Namespace


@dataclass(frozen=True)
class State:
    draft: Draft = field(default_factory=Draft)
    # The .pgm file that the model came from or last went to.
    path: Path | None = None
    files: tuple[Attached, ...] = ()
    # A library model's own data, which gives way to any file.
    sample: Path | None = None
    # Inputs that override the files. None hides what the files say of a name.
    values: Mapping[str, Any] = field(default_factory=dict)
    do: Mapping[str, Any] = field(default_factory=dict)
    # The method and its options.
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def data(self) -> list[Any]:
        groups = groupby(self.files, lambda each: each.reading)
        files = [as_told(reading, [each.path for each in group]) for reading, group in groups]
        sources = [each for found in files for each in (found if isinstance(found, list) else [found])]
        return [*(sources or filter(None, [self.sample])), *[Overrides(self.values)] * bool(self.values)]

    @property
    def shared_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in SHARED_OPTIONS}

    @property
    def call(self) -> Call:
        return Call.of(self.data or None, {**self.options, "do": self.do})


class Session:
    """A state changes only whole, and after its checks, so neither a mistake nor Ctrl-C can leave half a change."""

    def __init__(self, is_interactive: bool) -> None:
        self.state, self.is_interactive = State(), is_interactive
        # Each earlier or undone state, with the input that led away from it or to it.
        self.done: list[tuple[State, str]] = []
        self.undone: list[tuple[State, str]] = []
        # The input being carried out, and the entry that the next one is an edit of.
        self.input = ""
        self.editing: Entry | None = None
        # The models that were loaded or saved.
        self.kept: list[Draft] = []
        self._seen: dict[Path, tuple[int, int]] = {}

    @property
    def model(self) -> ppl.Model:
        if not self.state.draft.entries:
            cure = "type a statement such as `node Rain ~ Bernoulli(0.2)`, or `:load sprinkler`"
            raise ppl.ModelError("there is no model yet", help=cure)
        return self.state.draft.model

    @property
    def compilations(self) -> Compilations:
        return self.model.compilations

    def change(self, **changes: Any) -> None:
        state = replace(self.state, **changes)
        _ = state.draft.model, state.call
        self.advance(state)

    def advance(self, state: State) -> None:
        self.done, self.undone, self.state = [*self.done, (uncompiled(self.state), self.input)], [], state

    def remember(self, path: Path) -> None:
        """That the file, as it is now, holds nothing that this session did not read or write."""
        self._seen[path.resolve()] = _version(path)

    def protect(self, path: Path, command: str) -> None:
        if os.path.isfile(path) and self._seen.get(path.resolve()) != _version(path):
            why = "has changed since it was last read or written" if path.resolve() in self._seen else "exists"
            raise ppl.Error(f"{path} {why}", help=f"`:{command}!` replaces it")


def uncompiled(state: State) -> State:
    """Without its compiled model and the results that this keeps, which may be large or half made."""
    return replace(state, draft=Draft(state.draft.entries))


def _version(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_mtime_ns, found.st_size
