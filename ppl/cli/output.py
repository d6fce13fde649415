"""Where a command's result goes."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

from ppl.errors import Error, visible
from ppl.results.summary import MOST_ROWS
from ppl.saving import write_whole
from ppl.storage.files import NETCDF, WHOLE, save
from ppl.storage.reports import Best, Cases, Estimated, Marginals, Plain, Replies, Result, Row, as_csv, rendered

__all__ = ["Best", "Cases", "Estimated", "Marginals", "Plain", "Replies", "Result", "Row", "as_csv", "write"]


def write(options: Namespace, result: Result | Cases) -> None:
    path = Path(options.out) if getattr(options, "out", None) else None
    suffix = path.suffix.lower() if path else ""
    if path and suffix in (WHOLE, NETCDF):
        if not isinstance(result, Marginals | Replies | Best | Estimated):
            raise Error(f"this result cannot be saved as {suffix}", help="end the name in .json, .csv or .txt")
        save(result[0], path)
        return
    pieces = rendered(
        result, ".json" if options.json else suffix, None if path or getattr(options, "all", False) else MOST_ROWS
    )
    if path:
        write_whole(path, pieces)
    else:
        sys.stdout.writelines(map(visible, pieces) if sys.stdout.isatty() else pieces)
