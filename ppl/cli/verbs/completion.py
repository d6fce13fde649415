"""`ppl completion`: a script that teaches a shell the commands and their options."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

SUMMARY = "print a script that makes Tab complete these commands"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(options: Namespace) -> None:
    from ppl.cli.parsers import parsers
    from ppl.cli.shells import script

    print(script(options.shell, parsers()[1]))
