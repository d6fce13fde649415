"""The `.ppl` container: a zip of one JSON document and the NumPy arrays that it refers to."""

from __future__ import annotations

import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppl.data import limits
from ppl.data.files import read_bytes
from ppl.errors import DataError
from ppl.ir.operations import Numbers
from ppl.saving import write_whole

FORMAT, VERSION = "ppl-result", 1
_DOCUMENT = "result.json"
# A fixed date, so that equal results make equal files.
_DATE = (1980, 1, 1, 0, 0, 0)


def write_archive(path: Path, document: Mapping[str, Any]) -> None:
    """An array that occurs twice is stored once."""
    arrays: dict[int, tuple[str, Numbers]] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"$array": arrays.setdefault(id(value), (f"arrays/{len(arrays)}.npy", value))[0]}
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        value = value.item() if isinstance(value, np.generic) else value
        return {"$number": str(value)} if isinstance(value, float) and not math.isfinite(value) else value

    text, content = json.dumps(plain({"format": FORMAT, "version": VERSION, **document}), indent=1), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT, _DATE), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.values():
            member = zipfile.ZipInfo(name, _DATE)
            member.compress_type = zipfile.ZIP_DEFLATED if _shrinks(array) else zipfile.ZIP_STORED
            with archive.open(member, "w", force_zip64=True) as stream:
                np.save(stream, array, allow_pickle=False)
    write_whole(path, content.getvalue())


def _shrinks(array: Numbers) -> bool:
    """Draws of real numbers hardly do, and trying is slow."""
    sample = np.asarray(array.flat[:2048]).tobytes()
    return len(zlib.compress(sample, 1)) < len(sample) / 4


def read_archive(path: Path) -> dict[str, Any]:
    """Damage shows as whatever error it leads to."""
    content = read_bytes(path)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # Draws that never change shrink a thousandfold, so the arrays are not held to the size of the file.
        limits.check_zip(archive, path, limits.MOST_DATA_BYTES)
        size = archive.getinfo(_DOCUMENT).file_size
        if size > (most := limits.allowance(len(content), limits.MOST_TEXT)):
            raise limits.unpacks_too_far(path, most, None)
        with archive.open(_DOCUMENT) as document:
            text, arrays = document.read(size), dict[str, Numbers]()
        head = json.loads(text)
        if head["format"] != FORMAT:
            raise ValueError("it is of another format")
        if head["version"] > VERSION:
            message = f"{path} is in version {head['version']} of the format, and this release reads up to {VERSION}"
            raise DataError(message, help="upgrade ppl")

        def restored(value: dict[str, Any]) -> Any:
            if value.keys() != {"$array"}:
                return float(value["$number"]) if value.keys() == {"$number"} else value
            name = value["$array"]
            if name not in arrays:
                with archive.open(name) as stream:
                    arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
            return arrays[name]

        return dict(json.loads(text, object_hook=restored))
