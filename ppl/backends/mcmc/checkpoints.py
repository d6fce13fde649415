"""A run's state in a file, from which it goes on to the very draws that it would have made."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from ppl import progress
from ppl.backends.mcmc.settings import Settings
from ppl.backends.protocol import Request
from ppl.data.archive import read_archive, write_archive
from ppl.errors import DataError, Error, ModelError
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, Defined, MatrixFunction
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term
from ppl.version import __version__

# Seconds between saves, unless saving would then take over this share of the time.
PERIOD, _MOST_SHARE = 30.0, 0.05
_KIND = "checkpoint"
_AFRESH = "delete it to start afresh, or name another file"


class Checkpoint:
    """One answer may take several runs, and the file has a `stage` for each. `seed` is the request's, or stands in."""

    def __init__(self, path: Path, graph: FactorGraph, request: Request, method: str, stage: str) -> None:
        settings = Settings.of(request.options)
        options = asdict(settings) | {"without": sorted(settings.without)}
        options |= {name: request.options.get(name) for name in ("max_memory", "proposals")}
        targets = None if request.targets is None else [target.name for target in request.targets]
        model, data = _digests(graph, [target.value.term for target in request.targets or ()])
        self._identity = {
            "version of ppl": __version__,
            "choice of targets": targets,
            "model or data": model,
            "data set": data,
            "method": method,
            "seed": request.seed,
            **{f"`{name}`": str(value) for name, value in options.items()},
        }
        self.path, self._due, self._is_written = path, 0.0, False
        self.seed: Any = np.random.SeedSequence(request.seed).entropy
        self._stage, self._stages = stage, self._read() if os.path.exists(path) else {}

    @staticmethod
    def of(graph: FactorGraph, request: Request, method: str, stage: str) -> Checkpoint | None:
        path = request.options.get("checkpoint")
        if path is not None and not isinstance(path, str | os.PathLike):
            raise ModelError(f"`checkpoint` must be a path, not {path!r}")
        return None if path is None else Checkpoint(Path(path), graph, request, method, stage)

    def take(self) -> dict[str, Any] | None:
        """The state that the file held of this stage, if any."""
        state: dict[str, Any] | None = self._stages.pop(self._stage, None)
        return state

    def _read(self) -> dict[str, Any]:
        with self.reading():
            found = read_archive(self.path)
            if found["kind"] != _KIND:
                raise ValueError(found["kind"])
            for what, value in self._identity.items():
                if found["identity"][what] != value:
                    raise DataError(f"the checkpoint {self.path} is of a run with another {what}", help=_AFRESH)
            self.seed, self._is_written = int(found["seed"]), True
            return dict(found["stages"])

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (BadZipFile, ZlibError, LookupError, ValueError, TypeError, EOFError, NotImplementedError):
            raise DataError(f"{self.path} is not a checkpoint, or is damaged", help=_AFRESH) from None

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, state: Mapping[str, Any]) -> None:
        """A file that can never be written is refused at once. Later, a full disk is no reason to lose the run."""
        began, document = time.monotonic(), {"kind": _KIND, "identity": self._identity, "seed": self.seed}
        try:
            write_archive(self.path, document | {"stages": self._stages | {self._stage: state}})
        except Error as error:
            if not self._is_written:
                raise
            progress.announce(f"{error.message}; the earlier checkpoint stays")
        self._is_written, now = True, time.monotonic()
        self._due = now + (max(PERIOD, (now - began) / _MOST_SHARE) if PERIOD else 0)


def _digests(graph: FactorGraph, targets: Sequence[Term]) -> tuple[str, str]:
    """Of the terms and sizes, and of the values that they read. Comments and the form of a data file are in neither."""
    model, data, store = hashlib.sha256(), hashlib.sha256(), graph.store
    reported = [each for each in graph.program.variables.values() if each.role == "node" or each.value.term.is_random]
    model.update(repr([(each.name, each.support) for each in reported]).encode())
    waiting: list[Term | Array] = [*targets, *(each.value.term for each in reported)]
    waiting += [term for factor in graph.factors for term in (factor.term, *(axis.size for axis in factor.axes))]
    numbers: dict[Term | Array, int] = {}
    while waiting:
        part = waiting.pop()
        is_new = part not in numbers
        model.update(b"%d," % numbers.setdefault(part, len(numbers)))
        if not is_new:
            continue
        if isinstance(part, Term):
            model.update(repr((part.op, part.kind, part.value if part.op == "const" else None)).encode())
            waiting += [*part.args, *([part.value] if isinstance(part.value, Term | Array) else [])]
        elif isinstance(part.source, Defined):
            waiting += [part.source.term, *(axis.size for axis in part.axes)]
        elif isinstance(part.source, MatrixFunction):
            model.update(part.source.function.encode())
            waiting.append(part.source.operand)
        else:
            for values in (store.values(part), *([store.forced(part)] if part in graph.offsets else [])):
                data.update(b"%d," % values.size + np.ascontiguousarray(values, dtype=float).tobytes())
    return model.hexdigest(), data.hexdigest()


def plain_state(owner: object, shared: Iterable[Numbers] = ()) -> dict[str, Any]:
    """Its attributes that are numbers, arrays or lists of them, but for views of the `shared` arrays."""
    bases = {id(array) for array in shared}

    def is_plain(value: Any) -> bool:
        if isinstance(value, np.ndarray):
            return id(value.base) not in bases
        return all(map(is_plain, value)) if isinstance(value, list) else isinstance(value, int | float | np.generic)

    return {name: value for name, value in vars(owner).items() if is_plain(value)}


def restore_plain(owner: object, state: Mapping[str, Any]) -> None:
    """Kernels trust the sizes of arrays, so those must stay."""
    for name, value in state.items():
        before = getattr(owner, name)
        if isinstance(before, np.ndarray) and (np.shape(value) != before.shape or value.dtype != before.dtype):
            raise ValueError(name)
        setattr(owner, name, value)
