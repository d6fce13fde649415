"""What may come next at the cursor."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import ppl
from ppl import library
from ppl.backends.registry import method_names
from ppl.cli.repl import evidence
from ppl.cli.repl.commands import BARE_WORDS, COMMANDS, usage
from ppl.cli.repl.reading import is_command
from ppl.cli.repl.session import SHARED_OPTIONS, Session
from ppl.compiler.functions import FUNCTIONS
from ppl.distributions.catalogue import NAMES
from ppl.ir import tree
from ppl.ir.arrays import Domain
from ppl.ir.labels import KEYWORDS, Label, show_label, show_name
from ppl.questions.asking import Question
from ppl.syntax.layout import STATEMENTS
from ppl.syntax.scanning import TYPES, Token, scan
from ppl.syntax.tables import name_of

_MOST_LABELS = 1000


class Choice(NamedTuple):
    """`text` replaces the last `length` characters."""

    text: str
    length: int
    about: str = ""


def choices(session: Session, text: str) -> list[Choice]:
    """For the text before the cursor."""
    line = text.rpartition("\n")[2].lstrip()
    name, space, rest = line.removeprefix(":").partition(" ")
    if line.startswith(":") and not space:
        return _starting(name, ((each, command.summary) for each, command in COMMANDS.items()))
    if space and is_command(line, BARE_WORDS):
        return _arguments(session, name.removesuffix("!"), rest.lstrip())
    return _in_language(session, text, is_statement=True)


def _starting(typed: str, offers: Iterable[tuple[str, str]]) -> list[Choice]:
    """Letter case and an opening quote may be left to the completion."""
    start = typed.lstrip('"`').casefold()
    found = [
        Choice(text, len(typed), about)
        for text, about in dict(offers).items()
        if text.lstrip('"`').casefold().startswith(start)
    ]
    return [each for each in found if each.text.startswith(typed)] or found


def _plain(words: Iterable[str], about: str = "") -> list[tuple[str, str]]:
    return [(word, about) for word in words]


def _arguments(session: Session, command: str, rest: str) -> list[Choice]:
    word, takes = rest.rpartition(" ")[2], COMMANDS[command].takes if command in COMMANDS else ""
    if command == "method":
        chosen = rest.split()[0] if rest != word else ""
        options = evidence.options_of(chosen) if chosen in ("auto", *method_names()) else SHARED_OPTIONS
        return _starting(word, _plain((f"{each}=" for each in options) if chosen else ["auto", *method_names()]))
    if command == "help":
        return _starting(word, _plain([*COMMANDS, "distributions", *sorted(NAMES)]))
    if command in ("load", "models"):
        return _starting(rest, _plain(library.model_paths(), "library")) + _files(rest) * (command == "load")
    if "FILE" in takes and command != "retract":
        return _files(rest) or _files(word)
    return _in_language(session, rest, is_statement=False) if takes else []


def _files(typed: str) -> list[Choice]:
    folder, start = os.path.split(typed)
    with suppress(OSError, ValueError), os.scandir(os.path.expanduser(folder) or ".") as entries:
        names = [each.name + os.sep * each.is_dir() for each in entries if each.name.startswith(start)]
        return [Choice(name, len(start)) for name in sorted(names) if start or not name.startswith(".")]
    return []


def _in_language(session: Session, text: str, is_statement: bool) -> list[Choice]:
    tokens = list(scan(text))
    if tokens and tokens[-1].kind == "comment":
        return []
    typed = tokens.pop().text if tokens and tokens[-1].kind in ("name", "keyword", "string", "number") else ""
    before = [token for token in tokens if token.is_code or token.kind == "newline"]
    previous, draft = before[-1].text if before else "\n", session.state.draft
    declared = [
        each for each, _ in tree.flatten(draft.statements) if isinstance(each, tree.Declaration | tree.DomainStatement)
    ]
    names = [(show_name(each.name.name), getattr(each, "kind", "domain")) for each in declared]
    distributions = [(f"{name}(", usage(name)) for name in sorted(NAMES)]
    if found := _starting(typed, _plain(_expected_labels(session, before), "label")):
        return found
    if previous == "~":
        return _starting(typed, [*distributions, *_plain(["if ", "match "])])
    if previous == ":" and is_statement:
        return _starting(typed, [*_plain(TYPES, "type"), *names])
    if not (is_statement and typed) or previous in STATEMENTS:
        return _starting(typed, names + _plain(STATEMENTS) * (is_statement and not before))
    if previous in ("\n", ";", "{"):
        return _starting(typed, [*_plain(STATEMENTS), *names, *_plain(_listed_labels(session), "label")])
    others = [*_plain(_listed_labels(session), "label"), *_plain(sorted(KEYWORDS - set(STATEMENTS))), *distributions]
    others += _plain((f"{name}(" for name in (*FUNCTIONS, "do", "likelihood")), "function")
    return _starting(typed, names) or _starting(typed, others)


def _listed_labels(session: Session) -> Iterator[str]:
    for variable in session.state.draft.model.compilations.plain.program.variables.values():
        members = variable.value.domain.members if variable.value.domain else None
        yield from (show_label(member) for member in members or () if isinstance(member, str))


def _expected_labels(session: Session, before: list[Token]) -> list[str]:
    """After `x =` or `x[3] ==`, the values of `x`; after `x[`, the labels of its first axis."""
    words = [token.text for token in before]
    sign = words.pop() if words else ""
    depth = 0
    while sign != "[" and words and (depth or words[-1] == "]"):
        depth += {"]": 1, "[": -1}.get(words.pop(), 0)
    variables = session.state.draft.model.compilations.plain.program.variables
    variable = variables.get(name_of(words[-1])) if words else None
    if (
        variable is None
        or sign not in ("=", "==", "!=", "[")
        or words[-2:-1] in (["let"], ["data"], ["param"], ["node"])
    ):
        return []
    domain = (variable.axes[0].domain if variable.axes else None) if sign == "[" else variable.value.domain
    members = _members(session, domain) if domain else []
    # Where a label has a variable's name, the language asks for quotes.
    return [json.dumps(each, ensure_ascii=False) if each in variables else show_label(each) for each in members]


def _members(session: Session, domain: Domain) -> list[Label]:
    if domain.members is not None:
        return list(domain.members[:_MOST_LABELS])
    with suppress(ppl.Error):
        if domain.is_open and not domain.size.indices:
            return list(Question(session.compilations, session.state.call).graph.store.members(domain)[:_MOST_LABELS])
    return []
