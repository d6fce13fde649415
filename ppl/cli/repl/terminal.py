"""The line editor: keys, colours, history and completion, on prompt_toolkit."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style

import ppl
from ppl.cache import cache_folder
from ppl.cli.repl.commands import BARE_WORDS
from ppl.cli.repl.completing import choices
from ppl.cli.repl.reading import is_command, missing_depth
from ppl.cli.repl.screen import STYLES
from ppl.cli.repl.session import Session
from ppl.errors import visible
from ppl.syntax.scanning import styled

_INDENT = "  "


class _Colours(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        def coloured(number: int) -> StyleAndTextTuples:
            line = document.lines[number]
            if is_command(line, BARE_WORDS):
                name, space, rest = line.partition(" ")
                return [("class:title", name), ("", space + rest)]
            return [(f"class:{style}", token.text) for style, token in styled(line)]

        return coloured


class _Choices(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        with suppress(ppl.Error):
            for text, length, about in choices(self._session, document.text_before_cursor):
                yield Completion(text, -length, visible(text.removesuffix("(")), about)


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        """A full disk is no reason to lose the line."""
        with suppress(OSError, UnicodeError):
            super().store_string(string)


def _history() -> History:
    path = cache_folder() / "history"
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except OSError:
        return InMemoryHistory()
    return _History(path)


def _keys() -> KeyBindings:
    keys = KeyBindings()

    def enter(event: KeyPressEvent) -> None:
        buffer, document = event.current_buffer, event.current_buffer.document
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
            return
        depth = missing_depth(buffer.text, BARE_WORDS)
        # Two empty lines end an input that is not whole, so that the parser can say what it lacks.
        is_given_up = document.is_cursor_at_the_end and not "".join(document.lines[-2:]).strip()
        if depth is None or is_given_up:
            buffer.validate_and_handle()
        else:
            buffer.insert_text("\n" + _INDENT * (missing_depth(document.text_before_cursor, BARE_WORDS) or 0))

    def close(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.current_line_before_cursor.isspace():
            buffer.delete_before_cursor(min(len(_INDENT), buffer.document.cursor_position_col))
        buffer.insert_text("}")

    def abandon(event: KeyPressEvent) -> None:
        # Up brings it back.
        event.current_buffer.append_to_history()
        event.app.exit(result="", style="class:aborting")

    for key in ("enter", "c-j"):
        keys.add(key, filter=~is_searching)(enter)
    keys.add("escape", "enter")(lambda event: event.current_buffer.newline())
    keys.add("}", filter=~is_searching)(close)
    keys.add("c-c", filter=~is_searching)(abandon)
    return keys


class Terminal:
    def __init__(self, session: Session, once_shown: Callable[[], None]) -> None:
        output = create_output()
        if isinstance(output, Vt100_Output):
            # Nothing here needs the cursor's row, and asking costs a round trip at every prompt.
            output.enable_cpr = False
        self._prompt = PromptSession[str](
            multiline=True,
            prompt_continuation=[("class:note", "...  ")],
            rprompt=self._hint,
            lexer=_Colours(),
            completer=_Choices(session),
            complete_while_typing=False,
            history=_history(),
            key_bindings=_keys(),
            style=Style.from_dict({name: style for name, (style, _) in STYLES.items()}),
            include_default_pygments_style=False,
            output=output,
        )

        def shown(_: object) -> None:
            self._prompt.app.after_render -= shown
            once_shown()

        self._prompt.app.after_render += shown

    def _hint(self) -> StyleAndTextTuples:
        text = self._prompt.default_buffer.text
        is_waiting = "\n" in text and not text.rpartition("\n")[2].strip() and missing_depth(text, BARE_WORDS)
        return [("class:note", "unfinished; two empty lines end it")] if is_waiting else []

    def read(self, start: str) -> str:
        """`start` is there to be edited. Ctrl-C gives nothing, and Ctrl-D raises `EOFError`."""
        return self._prompt.prompt([("class:title", "edit " if start else "ppl> ")], default=start)
