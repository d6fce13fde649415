"""FASTA files, as a table with a row for each letter."""

from __future__ import annotations

import numpy as np

from ppl.data.columns import Coded, Column, Columns, objects
from ppl.errors import DataError

SUFFIXES = (".fa", ".fasta", ".fna", ".faa", ".fas")
RECORD, LETTER = "record", "letter"


def read_fasta(content: bytes, name: str) -> Columns:
    """Letters are put in upper case, since lower case only marks repeats."""
    records: dict[str, list[bytes]] = {}
    for number, line in enumerate(map(bytes.strip, content.splitlines()), 1):
        if line.startswith(b">"):
            title = next(iter(line[1:].decode().split()), str(len(records)))
            if title in records:
                raise DataError(f"{name}, line {number}: there is already a record `{title}`")
            lines = records[title] = []
        elif line and not line.startswith(b";"):
            if not records or not line.isascii():
                raise DataError(f"{name}, line {number}: this is not FASTA", help="each record opens with a line >name")
            lines.append(line)
    sequences = [b"".join(lines).translate(None, b" \t").upper() for lines in records.values()]
    letters = np.frombuffer(b"".join(sequences), np.uint8)
    if not letters.size:
        raise DataError(f"{name} is empty")
    owners = np.arange(len(records)).repeat(list(map(len, sequences)))
    columns: list[tuple[str, Column]] = [
        (RECORD, Coded.of(objects(list(records)), owners)),
        (LETTER, Coded.of(objects(list(map(chr, range(128)))), letters)),
    ]
    return Columns(name, columns, np.arange(1, letters.size + 1), blank_rows=np.zeros(0, dtype=np.int64))
