"""How much a file may hold or unpack to. Each limit is checked before the memory is taken."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import IO

from ppl.errors import DataError, Error

MOST_MODEL_BYTES, MOST_DATA_BYTES = 1 << 30, 16 << 30
# What a file of any size may unpack to. Honest arrays can shrink much further than honest text.
MOST_TEXT, MOST_ARRAYS = 256 << 20, 2 << 30
# A larger file may unpack to this many times its size.
MOST_RATIO = 100
# Cells that take no room in a file still take room in its table.
MOST_CELLS = 1 << 26
_PIECE = 1 << 20


def show_bytes(count: int) -> str:
    return f"{count / (1 << 30):.3g} GiB" if count >= 1 << 30 else f"{count >> 20} MiB"


def too_large(name: object, most: int, fault: type[Error] = DataError) -> Error:
    return fault(f"{name} is over {show_bytes(most)}, which is the limit")


def unpacks_too_far(name: object, most: int, cure: str | None, fault: type[Error] = DataError) -> Error:
    return fault(f"{name} unpacks to over {show_bytes(most)}, which is the limit for a file of its size", help=cure)


def allowance(packed: int, least: int, most: int = MOST_DATA_BYTES) -> int:
    """What a file of `packed` bytes may unpack to."""
    return min(max(least, MOST_RATIO * packed), most)


def read_at_most(stream: IO[bytes], most: int) -> bytes | None:
    """For a stream that does not know its length. None if it has more."""
    pieces, size = [], 0
    while piece := stream.read(_PIECE):
        if (size := size + len(piece)) > most:
            return None
        pieces.append(piece)
    return b"".join(pieces)


def check_zip(archive: zipfile.ZipFile, name: object, most: int, cure: str | None = None) -> None:
    """By the sizes that it declares, which hold for whoever reads its members a piece at a time."""
    members = archive.infolist()
    if sum(member.file_size for member in members) > most:
        raise unpacks_too_far(name, most, cure)
    for member in members:
        # `zipfile` unpacks the other kinds whole, whatever size they declare.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
            message = f"{name} is encrypted, or is compressed by a method that is not supported"
            raise DataError(message, help="save it again with the program that made it")


def check_arrays(stream: IO[bytes], path: Path) -> None:
    """Before `np.load`, which knows a zip by its first bytes and not by its name."""
    is_zip, size = stream.read(2) == b"PK", stream.seek(0, 2)
    if size > MOST_DATA_BYTES:
        raise too_large(path, MOST_DATA_BYTES)
    if is_zip:
        with zipfile.ZipFile(stream) as archive:
            check_zip(archive, path, allowance(size, MOST_ARRAYS), "save it without compression")
    stream.seek(0)


def check_empty_cells(name: str, count: int) -> None:
    if count > MOST_CELLS:
        message = f"the rows of {name} leave out over {MOST_CELLS:,} cells, which is the limit"
        raise DataError(message, help="remove the empty rows, and the columns that few rows have")
