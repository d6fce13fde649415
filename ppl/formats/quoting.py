"""Strings and comments in the formats that look like C."""

import re

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
# For a search: with stray escaped quotes passed over, a string that never closes is scanned only once.
QUOTING = rf'{STRING}|\\"'
_STRING = re.compile(STRING)
_ESCAPE = re.compile(r'\\(["\\n])')


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def unquoted(text: str, has_lines: bool = False) -> str:
    """A backslash stays as it is, unless it comes before a quote or another, or starts a new line."""
    if text[:1] != '"' or not _STRING.fullmatch(text):
        return text
    if "\\" not in text:
        return text[1:-1]
    newline = "\n" if has_lines else "\\n"
    return _ESCAPE.sub(lambda found: newline if found[1] == "n" else found[1], text[1:-1])


def blanked(pattern: re.Pattern[str], text: str) -> str:
    """With spaces for what the pattern's one group finds, so that everything else keeps its place."""
    return pattern.sub(lambda found: " " * len(found[1]) if found[1] else found[0], text)
