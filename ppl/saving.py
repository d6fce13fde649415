"""Writing a user's files."""

import os
from contextlib import suppress
from pathlib import Path

from ppl.errors import Error


def write_whole(path: Path, text: str) -> None:
    """A failure part way leaves any earlier file as it was."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device cannot be replaced.
            path.write_text(text, encoding="utf-8")
        else:
            _replace(path.resolve(), text)
    except (OSError, ValueError) as error:
        raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def _replace(target: Path, text: str) -> None:
    unfinished = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        unfinished.write_text(text, encoding="utf-8")
        if target.exists():
            unfinished.chmod(target.stat().st_mode)
        unfinished.replace(target)
    finally:
        with suppress(OSError):
            unfinished.unlink()
