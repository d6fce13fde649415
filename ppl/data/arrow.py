"""Arrow's columns as ours. Its own `to_numpy` would import pandas, which takes longer than reading most files."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ppl.data import limits
from ppl.data.columns import Coded, Column, Columns, code_type, objects, unread
from ppl.data.entries import as_cells
from ppl.data.headers import Wanted
from ppl.data.stamps import stamped
from ppl.errors import DataError
from ppl.ir.operations import LARGEST_INTEGER, Numbers

WORD_BYTES, FEW_WORDS, _SLOT_BITS = 8, 32, 14
_MASKS = np.array([(1 << 8 * length) - 1 for length in range(WORD_BYTES + 1)], np.uint64)
# No UTF-8 is all ones. The other is 2^64 over the golden ratio, which spreads words evenly.
_NO_WORD, _SCRAMBLER = _MASKS[-1], np.uint64(0x9E3779B97F4A7C15)


def read_parquet(content: bytes, name: str, wanted: Wanted) -> Columns:
    from pyarrow.parquet import ParquetFile

    try:
        about = ParquetFile(pa.BufferReader(content)).metadata
        if _unpacked_size(about) > (most := limits.allowance(len(content), limits.MOST_ARRAYS)):
            raise limits.unpacks_too_far(name, most, "save only the rows and columns that the model reads")
        opened = partial(ParquetFile, pa.BufferReader(content), metadata=about)
        try:
            table = opened(read_dictionary=_text_columns(about)).read(use_threads=False)
        except OSError:
            # Arrow cannot make a dictionary of text in a delta encoding.
            table = opened().read(use_threads=False)
        named = list(zip(table.column_names, table.columns))
        columns = [(title, column_of(chunks) if wanted.reads(title) else unread(len(table))) for title, chunks in named]
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"cannot read {name} as Parquet: {error}") from None
    # In a table of one column, a null is a missing value even at the end.
    is_blank = np.full(len(table), len(named) > 1 and all(chunks.null_count for _, chunks in named))
    for _, chunks in named if is_blank.any() else ():
        is_blank &= numbers_of(chunks.is_null().cast(pa.uint8()).chunks, pa.uint8(), 0) > 0
    return Columns(name, columns, np.arange(1, len(table) + 1), blank_rows=np.flatnonzero(is_blank) + 1)


def _unpacked_size(about: Any) -> int:
    """A run of equal values takes next to no room in the file, even before compression.

    Arrow ends the process if it is asked about a damaged chunk of a column, so only whole groups of rows are measured.
    """
    width = sum(max(WORD_BYTES, column.length) for column in about.schema)
    groups = map(about.row_group, range(about.num_row_groups))
    return sum(max(0, group.total_byte_size, group.num_rows * width) for group in groups)


def _text_columns(about: Any) -> list[str]:
    """Read as dictionaries, they keep each text once and do not copy it for each row."""
    return [each.path for each in about.schema if each.logical_type.type == "STRING" and each.path == each.name]


def column_of(chunks: Any, is_fresh: bool = False) -> Column:
    kind = chunks.type
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not chunks.null_count):
        return numbers_of(chunks.chunks, kind, np.nan)
    if pa.types.is_nested(kind) or pa.types.is_null(kind) or not len(chunks):
        return as_cells(chunks.to_pylist())
    # A dictionary that was made elsewhere may list what does not occur.
    is_fresh = is_fresh or not pa.types.is_dictionary(kind)
    if not pa.types.is_dictionary(kind):
        chunks = chunks.dictionary_encode()
    chunks = chunks.unify_dictionaries()
    cells = values_of(chunks.chunk(0).dictionary)
    if pa.types.is_nested(chunks.type.value_type):
        return as_cells(chunks.to_pylist())
    indices = [chunk.indices for chunk in chunks.chunks]
    places = numbers_of(indices, chunks.type.index_type, len(cells), code_type(len(cells) + 1))
    distinct = objects(cells + [None] * bool(chunks.null_count))
    return Coded(distinct, places) if is_fresh else Coded.of(distinct, places)


def _text_of(array: Any) -> tuple[Numbers, Numbers]:
    """The bytes of all its values, and where each starts and the last ends."""
    _, offsets, content = array.buffers()
    starts = np.frombuffer(offsets, np.int32, array.offset + len(array) + 1)[array.offset :]
    letters = np.frombuffer(content or b"", np.uint8)[starts[0] : starts[-1]]
    return letters, np.subtract(starts, starts[0], dtype=np.intp)


def words_of(chunks: Any) -> Column:
    """A few labels that each fit in a machine word are coded as integers, twice as fast as Arrow hashes text."""
    words, codes = np.full(1 << _SLOT_BITS, _NO_WORD), np.zeros(1 << _SLOT_BITS, np.uint8)
    labels, parts = list[str](), []
    for chunk in filter(len, chunks.chunks):
        letters, starts = _text_of(chunk)
        lengths, padded = np.diff(starts), np.append(letters, np.zeros(WORD_BYTES, np.uint8))
        if lengths.max() > WORD_BYTES or not letters.all():
            return column_of(chunks)
        own = np.ndarray(letters.size + 1, "<u8", padded, strides=(1,)).take(starts[:-1]) & _MASKS.take(lengths)
        slots = ((own * _SCRAMBLER) >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
        new = np.flatnonzero(words.take(slots) != own)
        while new.size:
            at = int(new[0])
            if words[slots[at]] != _NO_WORD or len(labels) == FEW_WORDS:
                return column_of(chunks)
            words[slots[at]], codes[slots[at]] = own[at], len(labels)
            labels.append(chunk[at].as_py())
            new = new[own[new] != own[at]]
        parts.append(codes.take(slots))
    return Coded(objects(labels), np.concatenate(parts))


def values_of(array: Any) -> list[Any]:
    """Arrow makes a scalar of its own for each value, so text of one length is split here."""
    if array.type == pa.string() and not array.null_count and len(array):
        letters, starts = _text_of(array)
        width = starts[1]
        if width and letters.min() > ord("\n") and (np.diff(starts) == width).all():
            lines = np.full((len(array), width + 1), ord("\n"), np.uint8)
            lines[:, :-1] = letters.reshape(-1, width)
            return str(lines.ravel()[:-1].data, "utf-8").split("\n")
    return list(array.to_pylist())


def _times_of(chunks: Any) -> Coded | None:
    width, pieces = len(chunks[0].as_py()), []
    for letters, starts in map(_text_of, filter(len, chunks.chunks)):
        if not np.array_equal(starts, np.arange(starts.size) * width):
            return None
        pieces.append(letters)
    return stamped(np.concatenate(pieces), width)


def serials_of(chunks: Any) -> Column:
    """Text that is mostly distinct, as row numbers and times are."""
    with suppress(pa.ArrowInvalid):
        # A failed cast takes as long as any other. A code such as 007 must stay text.
        if chunks[0].as_py().isdigit() and (whole := chunks.cast(pa.int64())).cast(pa.string()).equals(chunks):
            numbers = numbers_of(whole.chunks, pa.int64(), 0)
            if numbers.min() > -LARGEST_INTEGER and numbers.max() < LARGEST_INTEGER:
                return numbers
    if times := _times_of(chunks):
        return times
    from pyarrow import compute

    if compute.all(compute.less(chunks[:-1], chunks[1:])).as_py():
        cells = objects([text for chunk in chunks.chunks for text in values_of(chunk)])
        return Coded(cells, np.arange(len(cells), dtype=np.int32))
    return column_of(chunks)


def numbers_of(chunks: list[Any], kind: Any, gap: float, result: type | None = None) -> Numbers:
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    stored = np.dtype(f"{letter}{kind.byte_width}")
    numbers, done = np.empty(sum(map(len, chunks)), result or stored), 0
    for chunk in filter(len, chunks):
        (validity, values), own = chunk.buffers(), slice(chunk.offset, chunk.offset + len(chunk))
        part = numbers[done : done + len(chunk)]
        part[:] = np.frombuffer(values, stored, own.stop)[own]
        if chunk.null_count:
            part[np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[own] == 0] = gap
        done += len(chunk)
    return numbers
