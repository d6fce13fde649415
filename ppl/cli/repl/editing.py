"""Statements, and the commands that load, save, show and change the model."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import ppl
from ppl import library
from ppl.cli.repl import screen
from ppl.cli.repl.arguments import items_in, path_in
from ppl.cli.repl.draft import Draft, Entry, Place, entries_of, subject
from ppl.cli.repl.screen import Fragment
from ppl.cli.repl.session import Session, State, uncompiled
from ppl.cli.verbs import models as library_command
from ppl.compiler.outline import Outline
from ppl.data.files import extension, read_text
from ppl.errors import Source, counted, did_you_mean, listing
from ppl.formats.files import evidence_path
from ppl.ir import tree
from ppl.saving import write_whole
from ppl.syntax.printer import print_expr
from ppl.syntax.scanning import styled
from ppl.syntax.tables import name_of


def with_entries(draft: Draft, entries: Iterable[Entry]) -> tuple[Draft, list[str]]:
    """Also what the user should know of the change, besides that the entries are in."""
    notes = []
    for entry in entries:
        if again := sorted(each for each in entry.subjects if isinstance(each, str) and each in draft.subjects):
            notes.append(f"redefined {listing(again)}")
        before, draft = draft, draft.adding(entry)
        if entry.has_factor and (count := _count_factors(draft)) > _count_factors(before) > 0:
            notes.append(f"the model now has {count} factors; `:edit` changes one, and `:drop` removes one")
        statement = entry.statement
        if isinstance(statement, tree.Observe) and not statement.value and isinstance(statement.target, tree.Name):
            name = print_expr(statement.target)
            notes.append(f"{name} now needs data; to give its value here, write `observe {name} = ...`")
    return draft, notes


def _count_factors(draft: Draft) -> int:
    return sum(isinstance(each, tree.FactorStatement) for each, _ in tree.flatten(draft.statements))


def add(session: Session, text: str, replaced: Entry | None = None) -> list[Entry]:
    draft, entries = session.state.draft, entries_of(Source("<input>", text))
    if replaced in draft.entries:
        at = draft.entries.index(replaced)
        lead = replaced.text[: replaced.places[0].start]
        entries[:1] = [Entry(entry.statement, lead + entry.text) for entry in entries[:1]]
        draft, notes = Draft([*draft.entries[:at], *entries, *draft.entries[at + 1 :]]), list[str]()
    else:
        draft, notes = with_entries(draft, entries)
    session.change(draft=draft)
    for each in notes:
        screen.note(each)
    return entries


def load(session: Session, text: str) -> None:
    state, path = session.state, path_in(text) if text else session.state.path
    if path is None:
        raise ppl.Error("`:load` needs a file or the name of a library model", help="`:models` lists the library")
    is_file, built_in = os.path.isfile(path), library.model_paths().get(str(path))
    is_own = is_file and extension(path) == ".pgm"
    if is_own or (built_in and not is_file):
        text = read_text(path if is_file or not built_in else built_in, ppl.ModelError)
        draft = Draft(entries_of(Source(str(path), text)))
    else:
        draft = Draft.of(ppl.load(path))
    # A file that is loaded again has most likely been edited, and is meant for the same data.
    if is_own and state.path and path.resolve() == state.path.resolve():
        session.change(draft=draft)
    else:
        sample = None if is_file else library.sample_data(str(path))
        session.change(**vars(State(draft, path if is_own else None, sample=sample, options=state.shared_options)))
    session.kept.append(Draft(draft.entries))
    if is_own:
        session.remember(path)
    names, count = draft.model.graph.nodes, len(draft.model.queries)
    parts = [f"loaded {counted(len(names), 'variable')}: {listing(names)}"]
    parts += ["with its sample data"] * bool(session.state.sample)
    parts += [f"`:run` answers its {'query' if count == 1 else 'queries'}"] * bool(count)
    screen.note("; ".join(parts))


def save(session: Session, text: str, may_replace: bool) -> None:
    state, model = session.state, session.model
    path = path_in(text) if text else state.path
    if path is None:
        raise ppl.Error("`:save` needs a file's name", help="write `:save model.pgm`")
    path = path if path.suffix or not path.name else path.with_suffix(".pgm")
    for each in () if may_replace else [path, *[evidence_path(path)] * (extension(path) == ".uai")]:
        session.protect(each, "save")
    if extension(path) == ".pgm":
        write_whole(path, state.draft.text)
        session.state, written = replace(state, path=path), [path]
        session.kept.append(Draft(state.draft.entries))
    else:
        written = model.save(path, state.data or None)
    for each in written:
        session.remember(each)
    has_more = state.do or (state.data and extension(path) == ".pgm")
    screen.note(f"saved {listing(written)}" + ", without what `:data`, `:set` and `:do` gave" * bool(has_more))


def _find(draft: Draft, word: str) -> tuple[Entry, Place]:
    """The statement that declares a name, or the innermost that is on a line."""
    for first, entry in draft.numbered():
        if word.isdecimal() and 0 <= (line := int(word[:12]) - first) <= entry.text.count("\n"):
            lines = [[entry.text.count("\n", 0, end) for end in place[2:]] for place in entry.places]
            starting = [place for place, (start, _) in zip(entry.places, lines) if start == line]
            around = [place for place, (start, stop) in zip(entry.places, lines) if start <= line <= stop]
            if around:
                return entry, starting[0] if starting else around[-1]
        elif name_of(word) in entry.subjects:
            return entry, next(place for place in entry.places if subject(place.statement) == name_of(word))
    if word.isdecimal():
        raise ppl.ModelError(f"there is no statement on line {word}", help="`:show` numbers the lines")
    names = [each for each in draft.subjects if isinstance(each, str)]
    raise ppl.ModelError(f"the model declares no `{word}`", help=did_you_mean(word, names, "`:show` prints it"))


def show(session: Session, text: str) -> None:
    draft = session.state.draft
    wanted = [_find(draft, word)[0] for word in items_in(text, by_spaces=True)] or draft.entries
    if not wanted:
        screen.note("the model is empty")
        return
    digits = len(str(draft.text.count("\n")))
    for first, entry in draft.numbered():
        if entry in wanted:
            own = entry.text.lstrip("\n") if text or first < 1 else entry.text
            screen.write(_listed(own, first + len(entry.text) - len(own), digits))


def _listed(text: str, first: int, digits: int) -> Iterator[Fragment]:
    yield "note", f"{first:{digits}}  "
    for style, token in styled(text):
        yield style, token.text
        if token.kind == "newline":
            first += 1
            yield "note", f"{first:{digits}}  "


def edit(session: Session, text: str) -> None:
    if not session.is_interactive:
        raise ppl.Error("`:edit` needs a terminal", help="give the statement again to redefine it")
    session.editing = _find(session.state.draft, text)[0]


def mentions(statement: tree.Statement) -> set[str]:
    """The names in an observation or a query."""
    if isinstance(statement, tree.Observe):
        parts = tree.walk(statement.target, statement.value)
    else:
        parts = tree.walk(*statement.targets, *statement.conditions) if isinstance(statement, tree.Query) else iter(())
    return {part.name for part in parts if isinstance(part, tree.Name)}


def drop(session: Session, text: str) -> None:
    state, before = session.state, session.state.draft
    found = [_find(before, word) for word in items_in(text, by_spaces=True)]
    entries: dict[Entry, Entry | None] = {entry: entry for entry in before.entries}
    # Within a plate the last goes first, so that those before it stay where they are.
    for entry, place in sorted(set(found), key=lambda pair: -pair[1].start):
        left = entries[entry]
        now = left and next((each for each in left.places if each.start == place.start), None)
        entries[entry] = left.cutting(now) if left and now else left
    draft = Draft(entries.values())
    names = {each for each in before.subjects - draft.subjects if isinstance(each, str)}
    uses = Outline(before.statements).uses
    if users := [name for name in uses if name not in names and not names.isdisjoint(uses[name])]:
        needed = sorted(names.intersection(used for name in users for used in uses[name]))
        raise ppl.ModelError(
            f"{listing(needed)} is used by {listing(users)}", help="redefine those first, or drop them too"
        )
    tied = [each for each, _ in tree.flatten(draft.statements) if mentions(each) & names]
    values, do = (
        {key: value for key, value in given.items() if key not in names and key.partition("[")[0] not in names}
        for given in (state.values, state.do)
    )
    session.change(draft=draft.without(lambda each, _: each in tied), values=values, do=do)
    also = f", and {counted(len(tied), 'observation or query', 'observations and queries')}" * bool(tied)
    screen.note(f"dropped {listing(sorted(names)) or counted(len(found), 'statement')}{also}")


def undo(session: Session, text: str) -> None:
    _step(session, session.done, session.undone, "undo", "undid")


def redo(session: Session, text: str) -> None:
    _step(session, session.undone, session.done, "redo", "redid")


def _step(
    session: Session, source: list[tuple[State, str]], target: list[tuple[State, str]], verb: str, past: str
) -> None:
    if not source:
        raise ppl.Error(f"there is nothing to {verb}")
    state, typed = source.pop()
    target.append((uncompiled(session.state), typed))
    session.state = state
    lines = [line for line in typed.split("\n") if not line.lstrip().startswith("#") and line.strip()]
    screen.note(f"{past}: {lines[0]}" + " ..." * (len(lines) > 1))


def reset(session: Session, text: str) -> None:
    session.advance(State())
    screen.note("the model is empty; `:undo` brings it back")


def models(session: Session, text: str) -> None:
    library_command.run(Namespace(name=text or None, json=False))


def keep_unsaved(session: Session, path: Path) -> bool:
    """Write the model there, unless it is as it was loaded or saved. Gives whether it was written."""
    draft = session.state.draft
    if not draft.entries or any(each.entries == draft.entries or each.text == draft.text for each in session.kept):
        return False
    write_whole(path, draft.text)
    return True
