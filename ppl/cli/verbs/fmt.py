"""`ppl fmt`: lay out `.pgm` files in the standard way."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace
from codecs import BOM_UTF8
from pathlib import Path

import ppl
from ppl.cli.arguments import SWITCH
from ppl.data.files import decoded, extension, read_bytes
from ppl.data.limits import MOST_MODEL_BYTES, read_at_most, too_large
from ppl.errors import Source, counted, visible, within_limits
from ppl.saving import write_whole

SUMMARY = "lay out .pgm files in the standard way, in place"


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="FILE", help="a .pgm file, a folder of them, or - for standard input")
    add("--check", **SWITCH, help="change nothing, and fail if a file would change")
    add("--diff", **SWITCH, help="change nothing, and print what would change")


def run(options: Namespace) -> None:
    paths = [Path(given) for given in options.paths]
    files = [each for path in paths for each in (sorted(path.rglob("*.pgm")) if path.is_dir() else [path])]
    changed = failed = 0
    for path in files:
        try:
            changed += _format(path, options)
        except ppl.Error as error:
            if len(files) == 1:
                raise
            failed += 1
            sys.stderr.write(error.render())
    if failed:
        raise ppl.Error(f"{counted(failed, 'file')} could not be formatted")
    if changed and options.check:
        raise ppl.Error(f"{counted(changed, 'file')} would change", help="run `ppl fmt` without `--check`")


@within_limits
def _format(path: Path, options: Namespace) -> bool:
    """Whether the file changes."""
    from difflib import unified_diff

    from ppl.syntax.formatting import formatted

    is_piped = str(path) == "-"
    name = "<stdin>" if is_piped else str(path)
    content = read_at_most(sys.stdin.buffer, MOST_MODEL_BYTES) if is_piped else read_bytes(path, ppl.ModelError)
    if content is None:
        raise too_large(name, MOST_MODEL_BYTES, ppl.ModelError)
    if extension(path) not in ("", ".pgm"):
        raise ppl.Error(f"{name} is not a .pgm file", help="`ppl convert` writes other formats as .pgm")
    before = decoded(content, Path(name), ppl.ModelError)
    after = formatted(Source(name, before))
    # The file keeps its byte-order mark, and the line end of its first line.
    line_end = "\r\n" if content.partition(b"\n")[0].endswith(b"\r") else "\n"
    result = BOM_UTF8 * content.startswith(BOM_UTF8) + after.replace("\n", line_end).encode()
    if options.diff:
        changes = unified_diff(before.split("\n"), after.split("\n"), name, name, lineterm="")
        sys.stdout.writelines(f"{visible(line) if sys.stdout.isatty() else line}\n" for line in changes)
    elif is_piped and not options.check:
        sys.stdout.buffer.write(result if after != before else content)
    elif after != before:
        if not options.check:
            if not os.access(path, os.W_OK):
                raise ppl.Error(f"cannot write {name}: it is read-only")
            write_whole(path, result)
        print(visible(f"{'would change' if options.check else 'formatted'} {name}"), file=sys.stderr)
    return after != before
