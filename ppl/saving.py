"""Writing a user's files."""

import gzip
import hashlib
import os
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ppl.errors import Error

# A sign before plain words, as in the labels "+" and "-ve", runs nothing.
_FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-][\w. +-]*[^\w. +-])")


def guarded(cell: str) -> str:
    """For CSV, with a ' before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def write_whole(path: Path, text: str | bytes | Iterable[str]) -> None:
    """A failure part way leaves any earlier file as it was."""
    try:
        pieces = [text] if isinstance(text, bytes) else map(str.encode, [text] if isinstance(text, str) else text)
        content = [gzip.compress(b"".join(pieces), 6, mtime=0)] if is_zipped(path) else pieces
        if path.exists() and not path.is_file():
            # A pipe or a device cannot be replaced.
            with path.open("wb") as file:
                file.writelines(content)
        else:
            _replace(path.resolve(), content)
    except (OSError, ValueError) as error:
        raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def _replace(target: Path, content: Iterable[bytes]) -> None:
    unfinished = target.with_name(f".{target.name[:48]}.{os.getpid()}.{threading.get_ident()}")
    try:
        with unfinished.open("wb") as file:
            # Before it holds anything, in case the earlier file was private.
            if target.exists():
                unfinished.chmod(target.stat().st_mode)
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(target)
    finally:
        with suppress(OSError):
            unfinished.unlink()


def read_sealed(path: Path) -> bytes | None:
    """None unless the file is just as `write_sealed` left it."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[:-32]).digest() == content[-32:]:
            return content[:-32]
    return None


def write_sealed(path: Path, content: bytes) -> None:
    """Whole or not at all, with a digest at its end. A cache that cannot be written only costs time."""
    with suppress(OSError, Error):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_whole(path, content + hashlib.sha256(content).digest())


def is_same_file(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    """Whether writing one would destroy the other."""
    return os.path.isfile(first) and os.path.isfile(second) and os.path.samefile(first, second)
