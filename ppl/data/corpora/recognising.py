"""Telling a corpus from the other data that a model may be given."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppl.compiler.program import Program
from ppl.data.cells import folded
from ppl.data.corpora.binding import as_data
from ppl.data.corpora.corpus import Corpus
from ppl.data.corpora.reading import LINE_SUFFIXES, TEXT_COLUMN, read
from ppl.data.corpora.roles import find_roles
from ppl.data.files import extension, read_utf8
from ppl.data.headers import ROWS_BEFORE_HEADER
from ppl.data.reading import Reading
from ppl.data.tables import name_for

_COUNTS, _TABLES = (".ldac", ".lda-c", ".mtx"), (".csv", ".tsv", ".tab")
_HEAD_BYTES = 1 << 16


def corpus_data(source: Any, program: Program) -> Mapping[str, Any] | None:
    """None unless `source` is a corpus, or holds one for this model: counts, lines of text, or a column `text`."""
    if isinstance(source, Corpus):
        return as_data(source, program)
    options: dict[str, Any] = {}
    if isinstance(source, Reading):
        if source.form.header:
            return None
        options = {"columns": dict(source.columns), **source.form._asdict()}
        source = source.source[0] if isinstance(source.source, list) and len(source.source) == 1 else source.source
    is_file = isinstance(source, str | os.PathLike)
    suffix = extension(Path(source)) if is_file else None
    if suffix not in _COUNTS:
        roles = find_roles(program)
        if not (roles and roles.has_topics(program) and roles.vocabulary.is_open):
            return None
        if roles.word.name in options.get("columns", ()):
            return None
        if is_file and suffix not in (*_TABLES, *LINE_SUFFIXES):
            return None
        headers = _first_cells(Path(source), options.get("encoding")) if is_file else _headers(source)
        names = {name_for(header, program) for header in headers} - {None}
        has_text = TEXT_COLUMN in map(folded, headers) and not name_for(TEXT_COLUMN, program)
        if roles.word.name in names or not (not names if suffix in LINE_SUFFIXES else has_text):
            return None
    return as_data(read(source, **options), program)


def _headers(frame: Any) -> list[str]:
    return [
        header for header in getattr(frame, "column_names", getattr(frame, "columns", ())) if isinstance(header, str)
    ]


def _first_cells(path: Path, encoding: str | None) -> list[str]:
    """What may be headers. A line of prose has none that names a variable, even if a word of it does."""
    lines = read_utf8(path, encoding)[:_HEAD_BYTES].decode(errors="ignore").splitlines()[:ROWS_BEFORE_HEADER]
    return [cell.strip(' "') for line in lines for cell in re.split("[,;\t|]", line)]
