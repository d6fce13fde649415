"""How a command starts and ends."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

import ppl
from ppl.cli import output
from ppl.cli.bar import progress_bar
from ppl.cli.parsers import options_of
from ppl.errors import within_limits
from ppl.workers import connected

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = options_of(list(sys.argv[1:] if arguments is None else arguments))
    if arguments is None:
        # The process is about to end, so the collector's last passes would free nothing that matters.
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = 0
    try:
        output.check(options)
        with connected(getattr(options, "scheduler", None)) as options.executor, progress_bar(sys.stderr):
            status = within_limits(options.command)(options) or 0
        sys.stdout.flush()
    except ppl.Error as error:
        sys.stderr.write(error.render())
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, and Python would complain again as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
