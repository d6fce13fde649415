"""The loop: read from a terminal or a pipe, carry out, and go on after any mistake."""

from __future__ import annotations

import gc
import signal
import sys
import threading
import traceback
from _thread import interrupt_main
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from itertools import groupby
from types import FrameType

import ppl
from ppl.cache import cache_folder
from ppl.cli.bar import progress_bar
from ppl.cli.repl import charts, editing, screen
from ppl.cli.repl.commands import BARE_WORDS, carry_out
from ppl.cli.repl.draft import Draft, Entry, entries_of
from ppl.cli.repl.reading import Input, first_word, inputs
from ppl.cli.repl.session import Session, uncompiled
from ppl.errors import Source, within_limits
from ppl.garbage import without_collection
from ppl.questions import queries
from ppl.questions.asking import Call
from ppl.syntax.parser import parse_query

_WARM_UP = "node a ~ Bernoulli(0.5); node b: {x, y} ~ Categorical(match a { true -> [0.5, 0.5]; _ -> [0.1, 0.9] })"
# A model with more will need machine code, whose loader can be imported while its query is typed.
_FEW_NAMES, _NATIVE = 10, "ppl.native.machine"


def repl(opening: Sequence[str] = ()) -> int:
    """The commands in `opening` come first. Piped input gives the status 1 if any of it failed."""
    session = Session(is_interactive=sys.stdin.isatty() and sys.stdout.isatty())
    for command in opening:
        carry_out(session, [Input(command, 0, is_command=True)])
    return _converse(session) if session.is_interactive else _follow(session, _piped_lines())


def _piped_lines() -> Iterator[str]:
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            yield line.decode()
        except UnicodeDecodeError:
            raise ppl.Error(f"line {number} of the input is not UTF-8 text", help="save it as UTF-8") from None


def _attempt(session: Session, batch: Sequence[Input], replaced: Entry | None = None) -> bool:
    try:
        with progress_bar(sys.stderr):
            carry_out(session, batch, replaced)
    except ppl.Error as error:
        screen.complain(f"line {batch[0].line}: " * (not session.is_interactive) + error.render())
    except (EOFError, BrokenPipeError):
        raise
    except Exception:
        screen.complain(f"error: a fault in ppl itself; your model is as it was\n{traceback.format_exc()}")
    else:
        return True
    return False


def _follow(session: Session, lines: Iterable[str]) -> int:
    is_sound, waiting = True, list[Input]()
    with suppress(EOFError):
        for each in inputs(lines, BARE_WORDS):
            if each.is_statement and first_word(each.text) != "query":
                waiting.append(each)
                continue
            is_sound &= _add_all(session, waiting)
            waiting = []
            is_sound &= _attempt(session, [each])
        is_sound &= _add_all(session, waiting)
    return int(not is_sound)


def _add_all(session: Session, statements: list[Input]) -> bool:
    """As in a file, statements in a row may come in any order. If they fail together, each has its own turn."""
    with suppress(ppl.Error):
        if len(statements) > 1 and _add_together(session, statements):
            return True
    return sum(not _attempt(session, [each]) for each in statements) == 0


@within_limits
def _add_together(session: Session, statements: list[Input]) -> bool:
    """Each is still a step to undo. A redefinition would hide a mistake in what it replaces, so it is not tried."""
    drafts, seen = [session.state.draft], set[object]()
    notes: list[str] = []
    for each in statements:
        entries = entries_of(Source("<input>", each.text))
        if any(not seen.isdisjoint(entry.subjects) for entry in entries):
            return False
        seen.update(*(entry.subjects for entry in entries))
        draft, news = editing.with_entries(drafts[-1], entries)
        drafts.append(draft)
        notes += news
    _ = drafts[-1].model
    for each, draft in zip(statements, drafts[1:]):
        session.input = each.text
        session.advance(replace(session.state, draft=draft))
    for note in notes:
        screen.note(note)
    return True


def _batches(text: str) -> Iterator[list[Input]]:
    for are_statements, group in groupby(inputs(text.split("\n"), BARE_WORDS), lambda each: each.is_statement):
        run = list(group)
        yield from [run] if are_statements else ([each] for each in run)


def _warm_up() -> None:
    """Load what the first query would, while the user is still typing it."""
    with suppress(Exception):
        compilations = Draft(entries_of(Source("", _WARM_UP))).model.compilations
        list(charts.reply("", queries.answer(compilations, parse_query("P(a | b = x)"), Call(), insist=False)))


def _interrupt(number: int, frame: FrameType | None) -> None:
    """A library that is stopped half way through its import may never import again, so that is let finish."""
    if any(each.f_code.co_filename.startswith("<frozen importlib") for each, _ in traceback.walk_stack(frame)):
        threading.Timer(0.05, interrupt_main).start()
    else:
        raise KeyboardInterrupt


def _converse(session: Session) -> int:
    with without_collection():
        from ppl.cli.repl.terminal import Terminal

        # All this lasts to the end, and a pass of the collector over it would take longer than a query.
        gc.freeze()
    warming = threading.Thread(target=_warm_up, daemon=True)
    terminal = Terminal(session, warming.start)
    screen.note(f"ppl {ppl.__version__}. Type a statement or P(...); `:help` says more, and Ctrl-D leaves.")
    retry = ""
    while True:
        try:
            replaced, session.editing = session.editing, None
            text = terminal.read(retry or replaced.text[replaced.places[0].start :] if replaced else "")
            retry = ""
            signal.signal(signal.SIGINT, _interrupt)
            if warming.is_alive():
                warming.join()
            for batch in _batches(text):
                if not _attempt(session, batch, replaced):
                    # An edit that fails comes back to be mended.
                    session.editing, retry = replaced if batch[0].is_statement else None, text
                    break
                replaced = None
            if len(session.state.draft.subjects) > _FEW_NAMES and _NATIVE not in sys.modules:
                threading.Thread(target=import_module, args=[_NATIVE], daemon=True).start()
        except KeyboardInterrupt:
            session.state = uncompiled(session.state)
            screen.note("\ninterrupted; nothing is lost")
        except EOFError:
            break
    with suppress(ppl.Error):
        if editing.keep_unsaved(session, path := cache_folder() / "unsaved.pgm"):
            screen.note(f"the model was not saved; until next time, a copy is in {path}")
    return 0
