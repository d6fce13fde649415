"""`ppl.topics.read`: a corpus from whatever holds it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppl.arguments import whole
from ppl.data import reading
from ppl.data.cells import BAD, as_numbers, folded, is_gap
from ppl.data.columns import Columns, expanded, objects
from ppl.data.corpora import counts
from ppl.data.corpora.corpus import Corpus, fraction
from ppl.data.corpora.words import ENGLISH, Numbered, Tokeniser, numbered
from ppl.data.entries import is_nested
from ppl.data.files import extension, read_columns, table_of_records
from ppl.data.frames import frame_columns
from ppl.data.headers import Form, Wanted
from ppl.errors import DataError, did_you_mean, listing, within_limits
from ppl.ir.operations import Numbers

TEXT_COLUMN = "text"
LINE_SUFFIXES = ("", ".txt", ".text", ".dat")
_SHORTEST_WORD = 2
_PLAIN = Form()


class _EveryColumn(Wanted):
    """The text's column shows where the header is, but the others are wanted too."""

    def reads(self, header: str) -> bool:
        return True


@within_limits
def read(
    source: Any,
    text: str | None = None,
    *,
    vocabulary: Any = None,
    columns: Mapping[str, Any] | None = None,
    stop_words: str | os.PathLike[str] | Iterable[str] | None = "english",
    min_count: int = 1,
    max_share: float = 1,
    min_length: int = _SHORTEST_WORD,
    lower: bool = True,
    **form: Any,
) -> Corpus:
    """From a file, a frame, a list of texts or of lists of words, or a matrix of counts. Empty documents stay.

    `text` names a table's column. `stop_words`, `min_length` and `lower` say how raw text is split into words.
    `header`, `sheet`, `encoding` and `decimal` are those of `ppl.read`.
    """
    tokeniser = Tokeniser(_stop_words(stop_words), bool(lower), whole("min_length", min_length))
    limits = whole("min_count", min_count), fraction("max_share", max_share)
    if not isinstance(columns, Mapping | None):
        raise DataError("`columns` must be a dict from names to columns", help='as in {"author": "president"}')
    for name in form.keys() - Form._fields:
        known = [*read.__annotations__, *Form._fields]
        raise DataError(f"`read` has no option `{name}`", help=did_you_mean(name, known))
    corpus = corpus_of(source, tokeniser, text, vocabulary, reading.read(source, **form).form)
    return corpus.pruned(*limits).with_columns(**{str(name): each for name, each in (columns or {}).items()})


def _stop_words(given: Any) -> frozenset[str]:
    if isinstance(given, str | os.PathLike):
        return ENGLISH if given == "english" else _stop_words(" ".join(counts.lines_of(Path(given))).split())
    words = list(given) if isinstance(given, Iterable) else [given] * (given is not None)
    if not all(isinstance(word, str) for word in words):
        raise DataError('`stop_words` must be "english", None, a list of words, or the path of a file of them')
    return frozenset(map(Tokeniser().normal, words))


def corpus_of(
    source: Any, tokeniser: Tokeniser, text: str | None = None, vocabulary: Any = None, form: Form = _PLAIN
) -> Corpus:
    if not isinstance(text, str | None):
        raise DataError("`text` must be the name of a column")
    words = None if vocabulary is None else counts.read_vocabulary(vocabulary, form.encoding)
    table = None
    if isinstance(source, str | os.PathLike):
        source, table = _of_file(Path(source), text, words, form)
    elif not hasattr(source, "to_frame"):
        # A series is a list of texts, whatever its name.
        table = _table_of(source)
    if table is not None:
        source, columns = _text_of(table, text)
    elif text is not None:
        raise DataError(f"there is no column `{text}`, since the corpus is not a table")
    else:
        columns = {}
    if hasattr(source, "tocsr") or (isinstance(source, np.ndarray) and source.ndim > 1 and source.dtype.kind in "biuf"):
        source = counts.of_matrix(source, words)
    if isinstance(source, Numbered):
        source = Corpus(*source, tokeniser=_plain_tokeniser(source.labels))
    if not isinstance(source, Corpus):
        source = replace(_of_documents(source, tokeniser, words), columns=columns)
    corpus: Corpus = source
    return corpus if words is None or corpus.vocabulary is words else corpus.in_vocabulary(words)


def _plain_tokeniser(vocabulary: Sequence[Any]) -> Tokeniser:
    """For new text, where the corpus came already split."""
    words = () if isinstance(vocabulary, range) else vocabulary
    return Tokeniser(lower=all(str(word) == str(word).lower() for word in words))


def holds_lines(path: Path) -> bool:
    """Whether it has a document on each line, unless a column is named."""
    return extension(path) in LINE_SUFFIXES


def _of_file(path: Path, text: str | None, words: Sequence[Any] | None, form: Form) -> tuple[Any, Columns | None]:
    """Its documents, or else its table."""
    suffix = extension(path)
    if not os.path.exists(path) and " " in str(path) and not suffix[1:].isalnum():
        raise DataError(f"there is no file `{str(path)[:40]}`", help="put a text in a list, since a string is a path")
    if suffix not in counts.SUFFIXES and (suffix not in LINE_SUFFIXES or text is not None):
        wanted = _EveryColumn(lambda header: folded(header) == folded(text or TEXT_COLUMN))
        found = read_columns(path, wanted, form)
        return None, _without_blank_rows(found) if isinstance(found, Columns) else _table_of(found)
    lines = None if suffix in (".mtx", ".npz") else counts.lines_of(path, form.encoding)
    if lines is not None and suffix in LINE_SUFFIXES and not counts.is_ldac(lines):
        return lines, None
    if words is None and (beside := counts.vocabulary_beside(path)):
        words = counts.read_vocabulary(beside, form.encoding)
    if lines is None:
        return counts.of_matrix(counts.read_matrix(path), words), None
    return counts.read_ldac(lines, str(path), words), None


def _table_of(source: Any) -> Columns | None:
    if isinstance(source, Mapping):
        if not all(map(is_nested, source.values())) or len(set(map(len, source.values()))) != 1:
            raise DataError("a dict must hold columns, which are lists of one length")
        columns = [(str(name), objects(list(cells))) for name, cells in source.items()]
        return Columns("the table", list(columns), np.arange(len(columns[0][1])))
    if isinstance(source, list | tuple) and source and all(isinstance(row, Mapping) for row in source):
        return Columns.of(table_of_records("the table", source))
    return frame_columns(source)


def _without_blank_rows(table: Columns) -> Columns:
    """In a table of one column, a blank row is an empty document."""
    if len(table.columns) < 2:
        return table
    rows = np.arange(len(table.rows))
    for _, column in table.columns:
        cells = expanded(column, rows).tolist()
        rows = rows[np.array([cell is None or not str(cell).strip() for cell in cells], dtype=bool)]
    return Columns.of(table.select(np.delete(np.arange(len(table.rows)), rows))) if rows.size else table


def _with_decimal_points(cells: Numbers) -> Numbers:
    if cells.dtype != object or not any(isinstance(cell, str) and "," in cell for cell in cells.tolist()):
        return cells
    numbers = as_numbers(cells, uses_decimal_comma=True)
    return cells if (numbers == BAD).any() else numbers


def _text_of(table: Columns, text: str | None) -> tuple[Any, dict[str, Any]]:
    named = [(header.strip(), np.asarray(expanded(column))) for header, column in table.columns if header.strip()]
    if table.uses_decimal_comma:
        named = [(header, _with_decimal_points(cells)) for header, cells in named]
    headers, wanted = [header for header, _ in named], text or TEXT_COLUMN
    found = [at for at, header in enumerate(headers) if folded(header) == folded(wanted)]
    if len(found) != 1:
        cure = f"name the column of text with `text=` or `--text`; the columns are {listing(h[:30] for h in headers)}"
        message = f"{table.name} has {'several columns' if found else 'no column'} `{wanted}`"
        raise DataError(message, help=None if found else did_you_mean(wanted, headers, cure) if text else cure)
    return named.pop(found[0])[1], dict(named)


def _of_documents(source: Any, tokeniser: Tokeniser, words: Sequence[Any] | None) -> Corpus:
    if not isinstance(source, Iterable) or isinstance(source, bytes | Set):
        cure = "give a file's path, a frame, a list of texts or of lists of words, or a matrix of counts"
        raise DataError(f"cannot read a corpus from a value of type `{type(source).__name__}`", help=cure)
    documents = [each if isinstance(each, str) or is_nested(each) or not is_gap(each) else "" for each in source]
    are_split = any(map(is_nested, documents))
    for at, each in enumerate(documents):
        if isinstance(each, bytes | Mapping | os.PathLike) or (are_split and not is_nested(each) and each != ""):
            raise DataError(f"document {at} is a `{type(each).__name__}`", help="give all as text, or all as lists")
    try:
        found = numbered(documents) if are_split else tokeniser.split(map(str, documents))
    except TypeError:
        raise DataError("a document must be a flat list of words") from None
    labels: Sequence[Any] = [counts.as_word(label) for label in found.labels] if are_split else found.labels
    if not all(isinstance(label, int) for label in labels):
        labels = list(map(str, labels))
    elif words is not None and labels and not set(labels) & set(words):
        # Numbers beside a vocabulary of text are places in it.
        for label in labels:
            if not 0 <= label < len(words):
                raise DataError(f"there is no word {label}, as the vocabulary has {len(words):,} words, from 0")
        labels = [words[label] for label in labels]
    corpus = Corpus(found.codes, found.starts, labels, tokeniser=_plain_tokeniser(labels) if are_split else tokeniser)
    return corpus.in_vocabulary(tuple(sorted(set(labels))))
