"""Saving a result in the format that its file's name asks for, and reopening it."""

from __future__ import annotations

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

from ppl.arguments import as_path
from ppl.data.files import extension
from ppl.errors import DataError, Error, within_limits
from ppl.results.export import arviz_module
from ppl.results.posterior import Posterior
from ppl.saving import write_whole
from ppl.storage.rendering import rendered
from ppl.storage.reports import report_of

WHOLE, NETCDF = ".ppl", ".nc"
SUFFIXES = (WHOLE, ".json", ".csv", ".txt", NETCDF)


@within_limits
def save(result: Any, path: str | os.PathLike[str]) -> None:
    """`result` is a posterior, an assignment, predictions, a fit, or a dict from queries to their replies."""
    file = as_path(path, "save")
    suffix = file.suffix.lower()
    if suffix not in SUFFIXES:
        cure = "use .ppl to reopen it whole, or .json, .csv, .txt or .nc"
        raise Error(f"cannot save a result as {file.name}", help=cure)
    if suffix == WHOLE:
        from ppl.data.archive import write_archive
        from ppl.storage.results import document_of

        write_archive(file, document_of(result))
    elif suffix == NETCDF:
        _write_netcdf(file, result)
    else:
        write_whole(file, rendered(report_of(result), suffix))


def _write_netcdf(path: Path, posterior: Any) -> None:
    from tempfile import TemporaryDirectory

    if not isinstance(posterior, Posterior):
        raise Error("a .nc file holds the draws of one posterior", help="use .ppl, .json or .csv")
    arviz_module()
    with TemporaryDirectory() as folder:
        try:
            posterior.to_arviz().to_netcdf(str(made := Path(folder, "draws.nc")))
        except (ValueError, OSError, ImportError) as error:
            raise Error(f"cannot write {path}: {error}") from None
        write_whole(path, made.read_bytes())


@within_limits
def reopen(path: str | os.PathLike[str]) -> Any:
    """What was saved in a `.ppl` file, or in a `.topics` one."""
    from ppl.data.archive import read_archive
    from ppl.storage.results import result_from

    if extension(file := as_path(path, "reopen")) == ".topics":
        from ppl.topics import load

        return load(file)
    try:
        return result_from(read_archive(file), str(path))
    except zipfile.BadZipFile:
        cure = "only a result that was saved as .ppl can be reopened"
        raise DataError(f"{path} is not a saved result, or is damaged", help=cure) from None
    except (LookupError, ValueError, TypeError, AttributeError, EOFError, NotImplementedError, zlib.error) as error:
        raise DataError(f"{path} is not a saved result, or is damaged ({error})") from None
