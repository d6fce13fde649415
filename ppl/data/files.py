"""Reading data files."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from ppl.data import fasta, limits
from ppl.data.columns import Columns, Table, objects
from ppl.data.delimited import read_delimited
from ppl.data.headers import Form, Wanted
from ppl.errors import DataError, Error, ModelError, did_you_mean
from ppl.saving import is_zipped

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
# Besides UTF-8, these are what spreadsheets save. One code page cannot safely be told from another.
_WINDOWS_ENCODINGS = ["utf_16", "cp1252"]


def extension(path: Path) -> str:
    """In lower case, and without any `.gz`."""
    return (path.with_suffix("") if is_zipped(path) else path).suffix.lower()


def read_bytes(path: Path, fault: type[Error] = DataError) -> bytes:
    """`fault` is `ModelError` for the file of a model."""
    most = limits.MOST_MODEL_BYTES if fault is ModelError else limits.MOST_DATA_BYTES
    try:
        size, content = path.stat().st_size, None
        if size <= most and is_zipped(path):
            most = limits.allowance(size, limits.MOST_TEXT, most)
            with gzip.open(path) as unzipped:
                if (content := limits.read_at_most(cast(IO[bytes], unzipped), most)) is None:
                    raise limits.unpacks_too_far(path, most, "unzip it first", fault)
        elif size <= most:
            with path.open("rb") as stream:
                content = stream.read() if path.is_file() else limits.read_at_most(stream, most)
    except FileNotFoundError as error:
        nearby = [other.name for other in path.parent.glob("*") if other.suffix == path.suffix]
        raise fault(f"cannot read {path}: {error.strerror}", help=did_you_mean(path.name, nearby)) from None
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise fault(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if content is None:
        raise limits.too_large(path, most, fault)
    return content


def read_text(path: Path, fault: type[Error] = DataError) -> str:
    return decoded(read_bytes(path, fault), path, fault)


def decoded(content: bytes, path: Path, fault: type[Error], encoding: str = "utf-8-sig") -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeDecodeError as error:
        if extension(path) == ".ppl" and content.startswith(b"PK"):
            cure = f"open it with `ppl show` or `ppl.reopen`; `ppl show {path} --model` prints its model"
            raise fault(f"{path} is a saved result, not a model", help=cure) from None
        line, name = error.object.count(b"\n", 0, error.start) + 1, encoding.upper().removesuffix("-SIG")
        raise fault(f"{path}, line {line}: this is not {name} text", help="save the file as UTF-8") from None
    except (LookupError, UnicodeError):
        raise fault(f"{path}, line 1: the encoding `{encoding}` is not supported", help="use UTF-8") from None


def read_utf8(path: Path, encoding: str | None = None) -> bytes:
    content = read_bytes(path)
    if encoding:
        return decoded(content, path, DataError, encoding).removeprefix("\ufeff").encode()
    if not content.isascii() and content.decode(errors="ignore").encode() != content:
        from charset_normalizer import from_bytes

        found = from_bytes(content, threshold=1, cp_isolation=_WINDOWS_ENCODINGS, preemptive_behaviour=False).best()
        if found is None:
            cure = "save the file as UTF-8, or give its `encoding`"
            raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252", help=cure)
        content = str(found).encode()
    return content.removeprefix(codecs.BOM_UTF8)


def read_columns(path: Path, wanted: Wanted, form: Form) -> Columns | dict[str, Any]:
    suffix, name = extension(path), str(path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _read_json(path, read_utf8(path, form.encoding).decode(), has_lines=suffix != ".json")
    if suffix in _TEXT_SUFFIXES:
        return read_delimited(read_utf8(path, form.encoding), name, wanted, form, suffix in (".txt", ".dat"))
    if suffix in fasta.SUFFIXES:
        return fasta.read_fasta(read_utf8(path, form.encoding), name)
    if suffix in (".xlsx", ".xlsm"):
        from ppl.data.sheets import read_workbook

        return read_workbook(read_bytes(path), name, wanted, form)
    if suffix in (".parquet", ".pq"):
        from ppl.data.arrow import read_parquet

        return read_parquet(read_bytes(path), name, wanted)
    if suffix in (".npy", ".npz") and not is_zipped(path):
        try:
            with path.open("rb") as stream:
                limits.check_arrays(stream, path)
                loaded = np.load(stream, allow_pickle=False)
                return {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Error:
            raise
        except Exception as error:
            raise DataError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    cure = "use .csv, .tsv, .json, .xlsx, .parquet, .fasta, .npy or .npz"
    raise DataError(f"cannot tell what kind of data {path} holds", help=cure)


def table_of_records(name: str, records: Sequence[Mapping[str, Any]]) -> Table:
    headers = dict.fromkeys(key for record in records for key in record)
    limits.check_empty_cells(name, len(headers) * len(records) - sum(map(len, records)))
    columns = [(header, objects([record.get(header) for record in records])) for header in headers]
    return Table(name, columns, np.arange(1, len(records) + 1))


def _read_json(path: Path, text: str, has_lines: bool) -> Columns | dict[str, Any]:
    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise DataError(f"{path} has the key `{key}` twice")
            found[key] = value
        return found

    if has_lines:
        text = "[" + re.sub(r"(?<=\S)(?=[ \t\r]*\n\s*\S)", ",", text) + "]"
    try:
        content = json.loads(text, object_pairs_hook=no_repeats)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}:{error.lineno}:{error.colno}: this is not JSON: {error.msg}") from None
    except RecursionError:
        raise DataError(f"{path} is nested too deeply") from None
    except ValueError:
        raise DataError(f"{path} has a number with too many digits") from None
    if isinstance(content, list) and content and all(isinstance(record, dict) for record in content):
        return Columns.of(table_of_records(str(path), content))
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold an object of names and values, or a list of such rows")
    return content
