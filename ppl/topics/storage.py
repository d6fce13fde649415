"""Topics in a file: a zip of NumPy arrays and one JSON text, with no pickle."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.data.cells import as_label, is_gap
from ppl.data.columns import objects
from ppl.data.corpora.corpus import Corpus
from ppl.data.corpora.words import Tokeniser
from ppl.data.entries import is_nested
from ppl.data.files import extension, read_bytes
from ppl.data.limits import check_arrays
from ppl.errors import DataError, Error
from ppl.model import parse
from ppl.saving import write_whole
from ppl.topics.lessons import Lessons
from ppl.topics.tables import Tables

if TYPE_CHECKING:
    from ppl.topics.result import Topics

SUFFIX, _VERSION = ".topics", 1


def checked_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or extension(Path(path)) != SUFFIX:
        raise Error(f"topics are kept in a file whose name ends in {SUFFIX}, not in {path}")
    return Path(path)


def _plain(value: Any) -> Any:
    """What JSON has no form for."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if is_nested(value) else None if is_gap(value) else as_label(value, False)


def _members(members: Sequence[Any]) -> Any:
    return {"start": members.start, "stop": members.stop} if isinstance(members, range) else members


def _members_again(saved: Any) -> Sequence[Any]:
    return range(saved["start"], saved["stop"]) if isinstance(saved, dict) else tuple(saved)


def save(topics: Topics, path: str | os.PathLike[str]) -> Path:
    target, corpus, lessons = checked_path(path), topics.corpus, topics.lessons
    large = {name: each for name, each in lessons.values.items() if getattr(each, "dtype", None) == np.float64}
    about = {
        "version": _VERSION,
        "model": topics.model.to_pgm(),
        "vocabulary": _members(corpus.vocabulary),
        "columns": corpus.columns,
        "tokeniser": [sorted(corpus.tokeniser.stop_words), *corpus.tokeniser[1:]],
        "values": {name: each for name, each in lessons.values.items() if name not in large},
        "arrays": list(large),
        "members": {name: _members(each) for name, each in lessons.members.items()},
        **{"method": lessons.method, "labels": topics.labels, "notes": topics.notes, "converged": topics.converged},
    }
    arrays: dict[str, Any] = {
        "about": np.frombuffer(json.dumps(about, default=_plain).encode(), np.uint8),
        **{"codes": corpus.codes, "starts": corpus.starts, "stability": topics.stability, "unknown": topics.unknown},
        **topics.tables._asdict(),
        **{f"value{at}": each for at, each in enumerate(large.values())},
    }
    stream = io.BytesIO()
    np.savez(stream, **{name: each for name, each in arrays.items() if each is not None})
    write_whole(target, stream.getvalue())
    return target


def read(path: str | os.PathLike[str], kind: type[Topics]) -> Topics:
    stream = io.BytesIO(read_bytes(checked_path(path)))
    try:
        check_arrays(stream, Path(path))
        arrays = dict(np.load(stream, allow_pickle=False))
        about = json.loads(arrays["about"].tobytes())
        if about["version"] != _VERSION:
            raise DataError(f"{path} is in version {about['version']} of the format", help="upgrade ppl")
        return _rebuilt(kind, about, arrays, str(path))
    except (Error, MemoryError):
        raise
    except Exception:
        raise DataError(f"{path} is damaged, or was not written by `Topics.save`") from None


def _rebuilt(kind: type[Topics], about: dict[str, Any], arrays: dict[str, Any], name: str) -> Topics:
    stop_words, lower, min_length = about["tokeniser"]
    columns = {header: objects(cells) for header, cells in about["columns"].items()}
    tokeniser = Tokeniser(frozenset(stop_words), lower, min_length)
    corpus = Corpus(arrays["codes"], arrays["starts"], _members_again(about["vocabulary"]), columns, tokeniser)
    values = about["values"] | {each: arrays[f"value{at}"] for at, each in enumerate(about["arrays"])}
    lessons = Lessons(values, {key: _members_again(each) for key, each in about["members"].items()}, about["method"])
    tables = Tables(**{field: arrays[field] for field in Tables._fields if field in arrays})
    if (*tables.shares.shape, tables.chances.shape[1]) != (len(corpus), len(about["labels"]), len(corpus.vocabulary)):
        raise ValueError
    model, rest = parse(about["model"], name), {field: arrays.get(field) for field in ("stability", "unknown")}
    return kind(model, corpus, lessons, tables, about["labels"], about["notes"], about["converged"], **rest)
