"""CSV and its relatives. Python's own parser reads short files and irregular ones, and Arrow's reads the rest."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from ppl.data.cells import GAP_SPELLINGS
from ppl.data.columns import Coded, Column, Columns, objects, unread
from ppl.data.headers import ROWS_BEFORE_HEADER, Form, Wanted, header_among, stated_header
from ppl.data.limits import MOST_CELLS, check_empty_cells
from ppl.data.stamps import stamps_of
from ppl.data.totals import LAST_ROWS, TOTAL, refuse_total
from ppl.errors import DataError, counted
from ppl.ir.operations import Numbers
from ppl.saving import unguarded

_SEPARATORS = ",;\t|"
# A shorter file is read before Arrow would be imported.
_LONG_FILE, _LONG_TAIL = 1 << 18, 1 << 16
_SAMPLE_ROWS, _BLOCK_BYTES, _BLOCK_BYTES_A_COLUMN = 200, 1 << 20, 1 << 15
# In a larger file, labels are coded as they are parsed, which takes less room.
_MOST_HELD_AS_TEXT = 1 << 27
_DECIMAL_COMMA = re.compile(r"^ *[+\u2212-]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]+)? *$", re.MULTILINE)
_DECIMAL_POINT = re.compile(r"^ *[+\u2212-]?[0-9]*\.[0-9]+(?:[eE][+-]?[0-9]+)? *$", re.MULTILINE)
_THOUSANDS = re.compile(r" *[+\u2212-]?[1-9][0-9]{0,2}[,.][0-9]{3} *")
_LONE_QUOTE = re.compile(rb'(?<![^\t\n])"(?!(?:[^"\t]|"")*+"(?![^\t\r\n]))')


class _Layout(NamedTuple):
    """`skipped` counts the lines above the first row of values."""

    separator: str
    has_quotes: bool
    header: list[str]
    skipped: int


def read_delimited(content: bytes, name: str, wanted: Wanted, form: Form, allows_spaces: bool = False) -> Columns:
    """`content` is UTF-8."""
    if not content or content.isspace():
        raise DataError(f"{name} is empty")
    # A cell may be a whole document.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(content), 2**31 - 1)))
    layout = _layout(content, name, wanted, form, allows_spaces)
    # A cell that is written takes a byte at least, but an empty line stands for a whole row.
    if len(content) * len(layout.header) > MOST_CELLS:
        lines = max((_count_lines(content, end) for end in "\r\n" if ord(end) in content), default=0)
        check_empty_cells(name, lines * len(layout.header) - len(content))
    table = _read_long(content, name, layout, wanted, form) if len(content) > _LONG_FILE else None
    if table is None:
        table = _read_records(content, name, layout)
        comma = _uses_decimal_comma(table, layout, wanted, form)
        table = table._replace(uses_decimal_comma=comma)
        refuse_total(table)
    if b"'" not in content:
        return table
    return table._replace(columns=[(unguarded(header), _unguarded(column)) for header, column in table.columns])


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8")


def _split(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return []


def _layout(content: bytes, name: str, wanted: Wanted, form: Form, allows_spaces: bool) -> _Layout:
    lines = list(islice(_lines(content), ROWS_BEFORE_HEADER))
    splits = {separator: [_split(line, separator) for line in lines] for separator in _SEPARATORS}
    if allows_spaces and not any(len(row) > 1 for rows in splits.values() for row in rows[-1:]):
        splits[" "] = [_split(line, " ") for line in lines]

    def evenness(separator: str) -> tuple[int, bool]:
        widths = Counter(len(row) for row in splits[separator] if len(row) > 1)
        return max(widths.values(), default=0), separator != ","

    def rank(separator: str) -> tuple[int, int, int]:
        score, line = header_among(splits[separator], wanted)
        return score, min(2, len(splits[separator][line])), -line

    separator = max(splits, key=evenness if form.header or wanted.is_known is None else rank)
    rows = splits[separator]
    line = header_among(rows, Wanted(lambda _: False) if form.header else wanted)[1]
    may_be_numbers = form.header and len(form.header) == 1 and any(map(_DECIMAL_COMMA.match, lines))
    if may_be_numbers and not form.decimal:
        raise DataError(f"the commas in {name} may part columns or mark decimals", help="give `decimal`, as . or ,")
    if len(rows[line]) < 2 or (may_be_numbers and form.decimal == ","):
        # In a table of one column, a comma is part of a cell.
        separator = "\t"
    # Spreadsheets quote some cells between tabs, but other programs write each as it is.
    has_quotes = not (separator == "\t" and b'"' in content and _LONE_QUOTE.search(content))
    layout = _Layout(separator, has_quotes, [], line)
    first = next(_records(content, name, layout), None) or [""]
    if form.header:
        return layout._replace(header=stated_header(form.header, first, name))
    return layout._replace(header=first, skipped=line + 1 + "".join(first).count("\n"))


def _records(content: bytes, name: str, layout: _Layout) -> Iterator[list[str]]:
    reader = csv.reader(
        islice(_lines(content), layout.skipped, None),
        delimiter=layout.separator,
        quoting=csv.QUOTE_MINIMAL if layout.has_quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        yield from reader
    except csv.Error as error:
        cure = 'a cell that opens with " must close with one, and a " inside it is written twice'
        raise DataError(f"{name}, line {layout.skipped + reader.line_num}: {error}", help=cure) from None


def _read_records(content: bytes, name: str, layout: _Layout, most: int | None = None) -> Columns:
    # A header may end in a separator that the rows leave out.
    width, named = len(layout.header), max((at + 1 for at, cell in enumerate(layout.header) if cell.strip()), default=0)
    cells: list[str] = []
    for row, record in enumerate(islice(_records(content, name, layout), most), layout.skipped + 1):
        if len(record) != width:
            if "".join(record).strip() and (len(record) < named or "".join(record[width:]).strip()):
                raise DataError(f"row {row} of {name} has {counted(len(record), 'cell')}, but its header has {width}")
            record = (record + [""] * width)[:width]
        cells += map(sys.intern, record)
    grid = objects(cells).reshape(-1, width)
    return Columns(name, list(zip(layout.header, grid.T)), np.arange(len(grid)) + layout.skipped + 1)


def _texts(column: Column) -> list[str]:
    """Of times that are written alike, one stands for all."""
    if stamps := stamps_of(column):
        return [stamps[0]]
    cells = column.cells if isinstance(column, Coded) else column
    texts: list[str] = cells.tolist() if cells.dtype == object else []
    return texts


def _uses_decimal_comma(table: Columns, layout: _Layout, wanted: Wanted, form: Form) -> bool:
    """Semicolons go with decimal commas, where 1.500 may be either number. Elsewhere 1,500 may be."""
    if form.decimal:
        return form.decimal == ","
    is_used = wanted.is_numeric or wanted.reads
    text = "\n".join("\n".join(_texts(column)) for header, column in table.columns if is_used(header))

    def are_all_doubtful(numbers: Iterable[re.Match[str]]) -> bool:
        return all(_THOUSANDS.fullmatch(number[0]) for number in numbers)

    if layout.separator != ";":
        return "," in text and not are_all_doubtful(_DECIMAL_COMMA.finditer(text))
    return bool("," in text and _DECIMAL_COMMA.search(text)) or are_all_doubtful(_DECIMAL_POINT.finditer(text))


def _unguarded(column: Column) -> Column:
    texts = _texts(column)
    if "'" not in "".join(texts):
        return column
    texts = list(map(unguarded, texts))
    return column.respelt(texts) if isinstance(column, Coded) else objects(texts)


def _read_long(content: bytes, name: str, layout: _Layout, wanted: Wanted, form: Form) -> Columns | None:
    """None unless each line is one row of the full width, which both parsers then read alike."""
    has_quotes = layout.has_quotes and b'"' in content
    if layout.separator == " " or (has_quotes and not _has_plain_quotes(content, layout.separator)):
        return None
    # Any word that marks a total may be in a spare column, which would not be read.
    words = set(TOTAL.findall(b" ".join(content[-_LONG_TAIL:].splitlines()[-LAST_ROWS:]).decode(errors="ignore")))
    if any(content.count(word.encode()) <= LAST_ROWS for word in words):
        return None
    sample = _read_records(content, name, layout, _SAMPLE_ROWS)
    if not sample.rows.size:
        return None
    comma = _uses_decimal_comma(sample, layout, wanted, form)
    kinds = {
        at: _kind(header, cells, wanted, len(content) < _MOST_HELD_AS_TEXT)
        for at, (header, cells) in enumerate(sample.columns)
    }
    kinds = {at: kind for at, kind in kinds.items() if wanted.reads(layout.header[at])}
    found = _parsed(content, layout, kinds, comma) if kinds else None
    is_all_text = found is None and "numbers" in kinds.values()
    if is_all_text:
        # Some number is spelt in a way that Arrow does not know, or is no number.
        found = _parsed(content, layout, dict.fromkeys(kinds, "labels"), comma)
    if found is None:
        return None
    first = next(iter(found.values()))
    count = len(first.codes if isinstance(first, Coded) else first)
    if has_quotes and layout.skipped + count != _count_lines(content) + (not content.endswith(b"\n")):
        return None
    blank = _blank_rows(content, layout, list(found.values()), count)
    if blank is None:
        return None
    columns = [(header, found.get(at, unread(count))) for at, header in enumerate(layout.header)]
    table = Columns(name, columns, np.arange(layout.skipped + 1, layout.skipped + 1 + count), comma, blank)
    if "numbers" in kinds.values() and not is_all_text:
        # Every number was read with the sample's mark.
        return table
    return table._replace(uses_decimal_comma=_uses_decimal_comma(table, layout, wanted, form))


def _count_lines(content: bytes, end: str = "\n") -> int:
    blocks = np.array_split(np.frombuffer(content, np.uint8), len(content) // _BLOCK_BYTES + 1)
    return sum(int(np.count_nonzero(block == ord(end))) for block in blocks)


def _has_plain_quotes(content: bytes, separator: str) -> bool:
    """Whether quotes come in pairs that touch a separator, a line's end or each other on the outside."""
    codes, edges, done = np.frombuffer(content, np.uint8), np.zeros(256, dtype=bool), 0
    edges[list(f'{separator}\r\n"'.encode())] = True
    for start in range(0, codes.size, _BLOCK_BYTES):
        quotes = np.flatnonzero(codes[start : start + _BLOCK_BYTES] == ord('"')) + start
        quotes[done % 2 :: 2] -= 1
        quotes[1 - done % 2 :: 2] += 1
        if not edges[codes.take(quotes, mode="clip")].all():
            return False
        done += quotes.size
    return done % 2 == 0


def _kind(header: str, sample: Column, wanted: Wanted, has_room: bool) -> str:
    from ppl.data.arrow import FEW_WORDS, WORD_BYTES

    texts = _texts(sample)
    if wanted.has_numbers(header):
        return "labels" if any(text.strip().casefold() in ("true", "false") for text in texts) else "numbers"
    if has_room and len(set(texts)) <= FEW_WORDS and max(len(text.encode()) for text in texts) <= WORD_BYTES:
        return "words"
    distinct = sorted(set(texts))
    is_monotone = texts in (distinct, distinct[::-1])
    return "serials" if is_monotone or (len(distinct) > 0.9 * len(texts) and "".join(texts).isdigit()) else "labels"


def _parsed(content: bytes, layout: _Layout, kinds: dict[int, str], comma: bool) -> dict[int, Column] | None:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    from ppl.data.arrow import column_of, serials_of, words_of

    types = {
        "numbers": pa.float64(),
        "serials": pa.string(),
        "words": pa.string(),
        "labels": pa.dictionary(pa.int32(), pa.string()),
    }
    width = len(layout.header)
    options = (
        arrow_csv.ReadOptions(
            use_threads=False,
            block_size=max(_BLOCK_BYTES, _BLOCK_BYTES_A_COLUMN * width),
            column_names=list(map(str, range(width))),
        ),
        arrow_csv.ParseOptions(
            delimiter=layout.separator, quote_char='"' if layout.has_quotes else False, ignore_empty_lines=False
        ),
        arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types={str(at): types[kind] for at, kind in kinds.items()},
            null_values=[spelt for gap in GAP_SPELLINGS for spelt in (gap, gap.upper())],
            decimal_point="," if comma else ".",
            include_columns=list(map(str, kinds)),
        ),
    )
    start = 0
    for line in islice(re.finditer(rb"\r\n?|\n", content), layout.skipped):
        start = line.end()
    try:
        parsed = arrow_csv.read_csv(pa.BufferReader(pa.py_buffer(content)[start:]), *options).columns
    except pa.ArrowInvalid:
        return None
    found: dict[int, Column] = {}
    has_spaces = b" " in content
    for at, kind in kinds.items():
        # Each is let go once it is converted.
        column = {"serials": serials_of, "words": words_of}.get(kind, partial(column_of, is_fresh=True))(parsed.pop(0))
        if isinstance(column, Coded) and has_spaces and "\n " in "\n".join(["", *_texts(column)]):
            column = column.respelt([text.lstrip(" ") for text in _texts(column)])
        found[at] = column
    return found


def _blank_rows(content: bytes, layout: _Layout, columns: list[Column], count: int) -> Numbers | None:
    """A row of `NA` is not blank, nor is one with only spare cells. None if the lines cannot be told apart."""
    rows = None
    for column in columns:
        if isinstance(column, Coded):
            if all(map(str.strip, _texts(column))):
                return np.zeros(0, dtype=np.int64)
            is_blank = np.array([not text.strip() for text in _texts(column)])
            mask = is_blank[column.codes if rows is None else column.codes[rows]]
        else:
            mask = np.isnan(column if rows is None else column[rows])
        rows = np.flatnonzero(mask) if rows is None else rows[mask]
        if not rows.size:
            return rows
    assert rows is not None
    codes = np.frombuffer(content, np.uint8)
    ends = np.concatenate([[-1], np.flatnonzero(codes == ord("\n")), [codes.size][content.endswith(b"\n") :]])
    if ends.size != layout.skipped + count + 1:
        return None
    rows, quoted = rows + layout.skipped, '|" *"(?!")' * layout.has_quotes
    nothing = re.compile(rf"(?:[{layout.separator} \t\r]{quoted})*+".encode())
    spans = zip(ends[rows].astype(int).tolist(), ends[rows + 1].astype(int).tolist())
    return np.asarray(rows[[bool(nothing.fullmatch(content, start + 1, end)) for start, end in spans]] + 1)
