"""Excel workbooks."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from copy import copy
from itertools import islice
from typing import Any
from xml.parsers import expat

import numpy as np
import openpyxl
from openpyxl.utils import get_column_letter

from ppl.data import limits
from ppl.data.cells import as_label, folded
from ppl.data.columns import Column, Columns, objects
from ppl.data.headers import ROWS_BEFORE_HEADER, Form, Wanted, header_among, stated_header
from ppl.data.totals import refuse_total
from ppl.errors import DataError, Error, did_you_mean, listing

_MOST_ROWS, _PIECE = 1 << 20, 1 << 20
_AS_CSV = "save the sheet as CSV"


def read_workbook(content: bytes, name: str, wanted: Wanted, form: Form) -> Columns:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            limits.check_zip(archive, name, limits.allowance(len(content), limits.MOST_TEXT), _AS_CSV)
            for member in archive.infolist():
                _check_size(archive, member)
                _refuse_entities(archive, member, name)
        with _opened(content, values=True) as book:
            return _table(content, _chosen(book, name, wanted, form), name, wanted, form)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"cannot read {name} as a workbook: {error}", help="save it as .xlsx or .csv") from None


def _check_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """openpyxl reads some members at one go, which unpacks all that they hold and not only what they declare."""
    longer = copy(member)
    longer.file_size += 1
    with archive.open(longer) as stream:
        if sum(map(len, iter(lambda: stream.read(_PIECE), b""))) > member.file_size:
            raise ValueError(f"{member.filename} is longer than it declares")


def _refuse_entities(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> None:
    """openpyxl would expand them. They can be declared only before the first element."""

    def refuse(*_: object) -> None:
        message = f"{name} has an XML document type, whose entities are not supported"
        raise DataError(message, help="open the file in a spreadsheet, and save it again")

    def stop(*_: object) -> None:
        raise StopIteration

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler, parser.StartElementHandler = refuse, stop
    # Some members, such as pictures, are not XML.
    with archive.open(member) as stream, suppress(expat.ExpatError, StopIteration):
        while piece := stream.read(_PIECE):
            parser.Parse(piece)


@contextmanager
def _opened(content: bytes, values: bool) -> Iterator[Any]:
    # Its warnings are of styles and other things that are not read.
    with (
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=values)) as book,
    ):
        for sheet in book.worksheets:
            # Some programs state the wrong size.
            sheet.reset_dimensions()
        yield book


def _top(sheet: Any) -> list[list[str]]:
    rows = islice(sheet.values, ROWS_BEFORE_HEADER)
    return [["" if cell is None else str(as_label(cell, False)) for cell in row] for row in rows]


def _chosen(book: Any, name: str, wanted: Wanted, form: Form) -> Any:
    titles = [sheet.title for sheet in book.worksheets]
    if form.sheet is not None:
        for sheet in book.worksheets:
            if folded(sheet.title) == folded(form.sheet):
                return sheet
        cure = did_you_mean(form.sheet, titles, f"its sheets are {listing(titles)}")
        raise DataError(f"{name} has no sheet `{form.sheet}`", help=cure)
    tops = {sheet.title: top for sheet in book.worksheets if any(map(any, top := _top(sheet)))}
    if not tops:
        raise DataError(f"{name} is empty")
    fitting = [title for title, top in tops.items() if form.header or header_among(top, wanted)[0]]
    if len(fitting) > 1:
        raise DataError(f"several sheets of {name} may hold the data: {listing(fitting)}", help="name one as `sheet`")
    return book[next(iter(fitting or tops))]


def _rows(sheet: Any, width: int, name: str) -> Iterator[tuple[Any, ...]]:
    """One far cell stands for all the empty ones before it."""
    cells = 0
    for number, row in enumerate(sheet.values, 1):
        cells += max(width, len(row))
        if number > _MOST_ROWS or cells > limits.MOST_CELLS:
            what = f"{_MOST_ROWS:,} rows" if number > _MOST_ROWS else f"{limits.MOST_CELLS:,} cells"
            raise DataError(f"{name} has over {what}, which is the limit", help=_AS_CSV)
        yield row


def _table(content: bytes, sheet: Any, name: str, wanted: Wanted, form: Form) -> Columns:
    top, name = _top(sheet) or [[]], f"{name} [{sheet.title}]"
    line = header_among(top, Wanted(lambda _: False) if form.header else wanted)[1]
    header, skipped = (stated_header(form.header, top[line], name), line) if form.header else (top[line], line + 1)
    rows = list(islice(_rows(sheet, len(header), name), skipped, None))
    count = len(rows)
    while rows and not any(cell is not None for cell in rows[-1]):
        rows.pop()
    cells = [[row[at] if at < len(row) else None for row in rows] for at in range(len(header))]
    used = [at for at, title in enumerate(header) if wanted.reads(title)]
    # A program that writes a formula need not work it out, and it would then pass for a gap.
    if len(rows) < count or any(None in cells[at] for at in used):
        with _opened(content, values=False) as book:
            _refuse_bare_formulas(sheet, book[sheet.title], skipped, used, name)
    columns: list[tuple[str, Column]] = [(title, objects(column)) for title, column in zip(header, cells)]
    refuse_total(table := Columns(name, columns, np.arange(len(rows)) + skipped + 1, form.decimal == ","))
    return table


def _refuse_bare_formulas(results: Any, formulas: Any, skipped: int, used: list[int], name: str) -> None:
    for number, (found, written) in enumerate(islice(zip(results.rows, formulas.values), skipped, None), skipped + 1):
        for at in used:
            if at < len(found) and found[at].value is None and written[at] is not None and found[at].data_type == "n":
                message = f"cell {get_column_letter(at + 1)}{number} of {name} is a formula that has no value yet"
                raise DataError(message, help="open the file in a spreadsheet, and save it again")
