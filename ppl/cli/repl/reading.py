"""Lines as whole inputs: a command, a question or a statement, which may run over several."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from ppl.syntax.layout import STATEMENTS
from ppl.syntax.scanning import Nesting, nesting_after, scan

_FIRST_WORD = re.compile(r"\s*(:?)(\w*|\?)(?:!(?!=))?(?=\s|$)")
_DATA_FILE = re.compile(r"""\s*data\s+(?:[^\s=:#`]+\.[a-zA-Z]\w*|".*"|'.*')\s*""")
# Neither can go on from the line before, so a bracket left open there does not swallow the rest.
_FRESH_START = re.compile(r":[a-z]|P\(")


class Input(NamedTuple):
    """`text` starts with any lines of comment that came before it. `line` is where its code starts."""

    text: str
    line: int
    is_command: bool = False

    @property
    def is_statement(self) -> bool:
        return not self.is_command and first_word(self.text) in STATEMENTS


def first_word(text: str) -> str:
    return next((token.text for token in scan(text) if token.is_code), "")


def is_command(line: str, commands: Container[str]) -> bool:
    """A command needs its colon only where it could be taken for a statement."""
    found = _FIRST_WORD.match(line)
    is_bare = found is not None and found[2] in commands and found[2] not in STATEMENTS
    return is_bare or line.lstrip().startswith(":") or bool(_DATA_FILE.fullmatch(line))


def inputs(lines: Iterable[str], commands: Container[str]) -> Iterator[Input]:
    """Each is given as soon as its last line has been read."""
    held, first, nesting = "", 0, Nesting()
    for number, line in enumerate(lines, 1):
        line = line.rstrip("\r\n").removeprefix("\ufeff") + "\n"
        if first and _FRESH_START.match(line):
            yield Input(held.rstrip(), first)
            held, first, nesting = "", 0, Nesting()
        if not first and is_command(line, commands):
            yield Input(line.strip(), number, is_command=True)
            held = ""
            continue
        for token in scan(line):
            nesting.take(token, line)
            if token.text in ("\n", ";") and first and nesting.is_finished:
                yield Input(held.rstrip(), first)
                held, first = "", 0
            elif token.text != ";" or first:
                held += token.text * bool(held or token.kind not in ("space", "newline"))
                first = first or number * token.is_code
    if first:
        yield Input(held.rstrip(), first)


def missing_depth(text: str, commands: Container[str]) -> int | None:
    """How deep the next line stands, if the text needs one."""
    last = [*inputs(text.split("\n"), commands)][-1:]
    if not last or last[0].is_command or (nesting := nesting_after(last[0].text)).is_finished:
        return None
    return max(1, sum(level.is_block for level in nesting.levels[1:]) + nesting.goes_on)
