"""Completion scripts, written from the argument parsers so that they cannot fall behind them."""

from __future__ import annotations

import re
from argparse import SUPPRESS, Action, ArgumentParser
from collections.abc import Iterator, Mapping
from shlex import quote
from typing import NamedTuple

from ppl import library
from ppl.backends.registry import method_names

_PATHS = ("FILE", "MODEL", "TABLE", "DATA", "OUTPUT")


class _Argument(NamedTuple):
    """`flags` is empty for a positional one. It takes one of `words`, a file, other text, or else nothing."""

    flags: list[str]
    help: str
    takes_value: bool
    words: list[str]
    takes_file: bool
    repeats: bool


class _Command(NamedTuple):
    name: str
    summary: str
    options: list[_Argument]
    positionals: list[_Argument]


def _argument(action: Action, parser: ArgumentParser) -> _Argument:
    words = [str(choice) for choice in action.choices or ()]
    if action.metavar == "MODEL" or (action.dest == "name" and parser.prog.endswith(" models")):
        words = list(library.model_paths())
    elif action.dest == "method" and not words and parser.get_default("method") == "auto" and _takes_model(parser):
        words = ["auto", *method_names()]
    summary, repeats = (action.help or "").replace("%%", "%"), action.nargs in ("*", "+")
    return _Argument(list(action.option_strings), summary, action.nargs != 0, words, action.metavar in _PATHS, repeats)


def _takes_model(parser: ArgumentParser) -> bool:
    return any(action.metavar == "MODEL" and not action.option_strings for action in parser._actions)


def script(shell: str, parsers: Mapping[str, ArgumentParser]) -> str:
    commands = []
    for name, parser in sorted(parsers.items()):
        arguments = [_argument(action, parser) for action in parser._actions if action.help != SUPPRESS]
        options, positionals = ([each for each in arguments if bool(each.flags) == kind] for kind in (True, False))
        commands.append(_Command(name, (parser.description or "").rstrip("."), options, positionals))
    return "\n".join({"bash": _bash, "zsh": _zsh, "fish": _fish}[shell](commands))


def _bash(commands: list[_Command]) -> Iterator[str]:
    def offer(arguments: list[_Argument]) -> str:
        words = " ".join(word for each in arguments for word in each.words)
        return f"words={quote(words)}" + "; files=1" * any(each.takes_file for each in arguments)

    yield "_ppl() {"
    yield "  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]} words= files= file"
    yield '  case "${COMP_WORDS[1]} $previous ${current:0:1}" in'
    for name, _, options, positionals in commands:
        for option in options:
            if option.takes_value:
                yield "    " + "|".join(f"'{name} {flag} '*" for flag in option.flags) + f") {offer([option])} ;;"
        yield f"    '{name} '*' -') words={quote(' '.join(flag for each in options for flag in each.flags))} ;;"
        yield f"    '{name} {name} '*) {offer(positionals[:1])} ;;"
        yield f"    '{name} '*) {offer(positionals)} ;;"
    yield "  esac"
    first = " ".join([*(command.name for command in commands), "--help", "--version"])
    yield f"  if ((COMP_CWORD == 1)); then words={quote(first)}; files=; fi"
    yield '  COMPREPLY=($(compgen -W "$words" -- "$current"))'
    yield "  if [[ $files ]]; then"
    yield '    while IFS= read -r file; do COMPREPLY+=("$file"); done < <(compgen -f -- "$current")'
    yield "  fi"
    yield "}"
    yield "complete -o filenames -F _ppl ppl"


def _zsh(commands: list[_Command]) -> Iterator[str]:
    def offer(argument: _Argument) -> str:
        words = f"({' '.join(argument.words)})" if argument.words else " "
        if argument.takes_file:
            return f'{{_alternative "names:name:{words}" files:file:_files}}' if argument.words else "_files"
        return words

    yield "#compdef ppl"
    yield "_ppl() {"
    yield "  if ((CURRENT == 2)); then"
    yield f"    local -a listed=({' '.join(quote(f'{each.name}:{each.summary}') for each in commands)})"
    yield "    _describe command listed"
    yield "    return"
    yield "  fi"
    yield "  shift words; ((CURRENT--))"
    yield "  case $words[1] in"
    for name, _, options, positionals in commands:
        specifications = [f"{'*' * each.repeats}:value:{offer(each)}" for each in positionals]
        for option in options:
            summary = re.sub(r"[\[\]:\\]", r"\\\g<0>", option.help)
            value = f":value:{offer(option)}" * option.takes_value
            specifications += [f"*{flag}[{summary}]{value}" for flag in option.flags]
        yield f"    {name}) _arguments {' '.join(map(quote, specifications))} ;;"
    yield "  esac"
    yield "}"
    yield 'if [[ $funcstack[1] == _ppl ]]; then _ppl "$@"; else compdef _ppl ppl; fi'


def _fish(commands: list[_Command]) -> Iterator[str]:
    def quoted(text: str) -> str:
        return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"

    def offer(argument: _Argument) -> str:
        return " -F" * argument.takes_file + f" -a {quoted(' '.join(argument.words))}" * bool(argument.words)

    yield 'function __ppl_command; set -l words (commandline -opc); test "$words[2]" = $argv[1]; end'
    yield "complete -c ppl -f"
    for name, summary, options, positionals in commands:
        yield f"complete -c ppl -n __fish_use_subcommand -a {name} -d {quoted(summary)}"
        start = f"complete -c ppl -n '__ppl_command {name}'"
        yield from (start + offer(each) for each in positionals if offer(each))
        for option in options:
            flags = "".join(f" -l {flag[2:]}" if flag[1] == "-" else f" -o {flag[1:]}" for flag in option.flags)
            value = (" -r" if option.takes_file else " -x") * option.takes_value
            yield f"{start}{flags}{value}{offer(option)} -d {quoted(option.help)}"
