"""`ppl completion`: a script that teaches a shell the commands and their options."""

from __future__ import annotations

from argparse import Namespace
from typing import Any


def add_command(chooser: Any) -> None:
    summary = "print a script that makes Tab complete these commands"
    parser = chooser.add_parser("completion", help=summary, description=summary[0].upper() + summary[1:] + ".")
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))

    def completion(options: Namespace) -> None:
        from ppl.cli.shells import script

        print(script(options.shell, chooser.choices))

    parser.set_defaults(command=completion)
