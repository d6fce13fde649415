"""Documents given as counts of words: LDA-C files and matrices."""

from __future__ import annotations

import io
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ppl.data.cells import composed
from ppl.data.corpora.words import Numbered
from ppl.data.entries import is_nested
from ppl.data.files import extension, read_bytes, read_utf8
from ppl.data.limits import check_arrays
from ppl.errors import DataError, Intractable, counted
from ppl.ir.evaluate import MOST_POINTS
from ppl.ir.labels import show_literal
from ppl.ir.operations import Numbers

SUFFIXES = (".ldac", ".lda-c", ".mtx", ".npz")
_LDAC_LINE = re.compile(r"\s*+(?:[0-9]{1,15}+(?:\s++[0-9]{1,15}+:[0-9]{1,15}+)*+)?\s*+")
_MOST_WORDS = 1 << 25


def lines_of(path: Path, encoding: str | None = None) -> list[str]:
    """Only a line's end parts two lines: a form feed inside a document does not."""
    lines = io.TextIOWrapper(io.BytesIO(read_utf8(path, encoding)), "utf-8").read().split("\n")
    return lines if lines[-1] else lines[:-1]


def is_ldac(lines: Sequence[str]) -> bool:
    """Such files go by many names, such as `ap.dat` and `corpus.txt`."""
    return any(":" in line for line in lines[:100]) and all(map(_LDAC_LINE.fullmatch, lines[:100]))


def vocabulary_beside(path: Path) -> Path | None:
    """For `ap.ldac.gz`, that is `ap.vocab.txt`, `ap.vocab` or `ap.ldac.vocab`."""
    name = path.name.removesuffix(".gz")
    stem = Path(name).stem
    return next(
        filter(Path.is_file, map(path.with_name, (f"{stem}.vocab.txt", f"{stem}.vocab", f"{name}.vocab"))), None
    )


def read_vocabulary(given: Any, encoding: str | None = None) -> tuple[Any, ...]:
    """From a file with a word on each line, a list, or a dict from each word to its number."""
    if isinstance(given, str | os.PathLike):
        words: list[Any] = [line.strip() for line in lines_of(Path(given), encoding)]
        while words and not words[-1]:
            words.pop()
    elif isinstance(given, Mapping) and set(given.values()) == set(range(len(given))):
        words = sorted(given, key=given.__getitem__)
    elif is_nested(given) and not isinstance(given, Mapping | set | frozenset):
        words = list(given)
    else:
        raise DataError("`vocabulary` must be a file's path, a list of words, or a dict from words to 0, 1, 2...")
    words = [as_word(word) for word in words]
    for word, times in Counter(words).most_common(1):
        if times > 1:
            raise DataError(f"the vocabulary lists {show_literal(word)} {times} times")
    return tuple(words)


def as_word(word: Any) -> str | int:
    if isinstance(word, bool) or not isinstance(word, str | int | np.integer):
        raise DataError(f"{word!r} cannot be a word", help="a word is text or a whole number")
    return composed(str(word)) if isinstance(word, str) else int(word)


def read_ldac(lines: Sequence[str], name: str, vocabulary: Sequence[Any] | None) -> Numbered:
    for at, line in enumerate(lines):
        if not _LDAC_LINE.fullmatch(line):
            cure = "a line is the number of pairs and then the pairs, as in `2 0:3 7:1`"
            raise DataError(f"{name}, line {at + 1}: this is not in the LDA-C format", help=cure)
    pairs = np.array([line.count(":") for line in lines], dtype=np.int64)
    numbers = np.fromstring(" ".join(line.strip() or "0" for line in lines).replace(":", " "), np.int64, sep=" ")
    starts = np.append(0, pairs.cumsum())
    heads = 2 * starts[:-1] + np.arange(pairs.size)
    for at in np.flatnonzero(numbers[heads] != pairs)[:1]:
        raise DataError(f"{name}, line {at + 1}: it promises {numbers[heads[at]]:,} pairs, but has {pairs[at]:,}")
    words, counts = np.delete(numbers, heads).reshape(-1, 2).T
    for at in () if vocabulary is None else np.flatnonzero(words >= len(vocabulary))[:1]:
        line, size = starts.searchsorted(at, side="right"), counted(len(vocabulary or ()), "word")
        raise DataError(f"{name}, line {line}: there is no word {words[at]}, as the vocabulary has {size}, from 0")
    return _spelt_out(words, counts, starts, range(words.max(initial=-1) + 1) if vocabulary is None else vocabulary)


def read_matrix(path: Path) -> Any:
    from scipy import io as scipy_io
    from scipy import sparse

    stream = io.BytesIO(read_bytes(path))
    try:
        check_arrays(stream, path)
        return scipy_io.mmread(stream, spmatrix=False) if extension(path) == ".mtx" else sparse.load_npz(stream)
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"cannot read {path} as a sparse matrix: {error}") from None


def of_matrix(matrix: Any, vocabulary: Sequence[Any] | None) -> Numbered:
    from scipy import sparse

    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise DataError("a matrix of counts has numbers, in a row for each document and a column for each word")
    if max(matrix.shape) > _MOST_WORDS:
        raise Intractable(f"the matrix has shape {matrix.shape}; the limit is {_MOST_WORDS:,} each way")
    if vocabulary is not None and len(vocabulary) != matrix.shape[1]:
        message = (
            f"the matrix has {counted(matrix.shape[1], 'column')}, but the vocabulary has {len(vocabulary):,} words"
        )
        raise DataError(message, help="transpose it" if len(vocabulary) == matrix.shape[0] else None)
    try:
        if hasattr(matrix, "check_format"):
            matrix.check_format()
    except ValueError as error:
        raise DataError(f"the sparse matrix is damaged: {error}") from None
    rows = sparse.csr_array(matrix).sorted_indices()
    counts = rows.data.astype(np.float64)
    for at in np.flatnonzero(~np.isfinite(counts) | (counts < 0) | (counts != np.floor(counts)))[:1]:
        place = f"row {rows.indptr.searchsorted(at, side='right') - 1}, column {rows.indices[at]}"
        cure = "give counts of words, not weights such as tf-idf"
        raise DataError(f"the matrix has {counts[at]:g} in {place}, which is not a count", help=cure)
    return _spelt_out(rows.indices, counts, rows.indptr, range(rows.shape[1]) if vocabulary is None else vocabulary)


def _spelt_out(words: Numbers, counts: Numbers, starts: Numbers, vocabulary: Sequence[Any]) -> Numbered:
    for size, most, what in ((counts.sum(dtype=float), MOST_POINTS, "tokens"), (len(vocabulary), _MOST_WORDS, "words")):
        if size > most:
            raise Intractable(f"the corpus has {size:,.0f} {what}; the limit is {most:,}")
    counts = counts.astype(np.int64)
    return Numbered(words.astype(np.int32).repeat(counts), np.append(0, counts.cumsum())[starts], vocabulary)
