"""Writing a user's files."""

import os
from contextlib import suppress
from pathlib import Path

from ppl.errors import Error


def write_whole(path: Path, text: str) -> None:
    """A failure part way leaves any earlier file as it was."""
    target = path.resolve()
    is_device = target.exists() and not target.is_file()
    unfinished = target if is_device else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        unfinished.write_text(text, encoding="utf-8")
        if not is_device:
            unfinished.replace(target)
    except OSError as error:
        with suppress(OSError):
            if not is_device:
                unfinished.unlink()
        raise Error(f"cannot write {path}: {error.strerror}") from None
