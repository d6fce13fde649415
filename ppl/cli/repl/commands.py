"""The table of commands, and carrying out one input."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import ppl
from ppl.cli.repl import asking, editing, evidence, screen
from ppl.cli.repl.draft import Entry
from ppl.cli.repl.reading import Input, first_word
from ppl.cli.repl.session import Session
from ppl.distributions.catalogue import FAMILIES, NAMES
from ppl.errors import did_you_mean, nearest, within_limits
from ppl.ir import tree
from ppl.results.tables import show_table
from ppl.syntax.layout import STATEMENTS
from ppl.syntax.scanning import scan

_INTRODUCTION = """\
Type statements to build a model, and a query to ask it something:
  node Rain ~ Bernoulli(0.2)
  node Wet ~ Bernoulli(if Rain then 0.9 else 0.1)
  P(Rain | Wet = true)
A statement about the same name replaces the old one. Tab completes, and Up recalls.
"""


class Command(NamedTuple):
    """In `takes`, brackets mark what may be left out. One that `writes` a file may be forced to replace it with `!`."""

    run: Callable[..., None]
    takes: str
    summary: str
    writes: bool = False


def _help(session: Session, text: str) -> None:
    name = text.removeprefix(":")
    if name in NAMES:
        screen.say(usage(name))
    elif name == "distributions":
        screen.say("\n".join(map(usage, sorted(NAMES))))
    else:
        chosen = {name: _command(name)} if name else COMMANDS
        rows = [[f":{each} {command.takes}".strip(), command.summary] for each, command in chosen.items()]
        screen.say((_INTRODUCTION + "\n") * (not name) + show_table(["", ""], rows, left=2))


def usage(distribution: str) -> str:
    family = FAMILIES.get(distribution)
    if family is None:
        return _WRAPPERS.get(distribution, distribution)
    spellings = [family.parameters, *(parameters for parameters, _ in family.variants)]
    return " or ".join(f"{distribution}({', '.join('|'.join(each.forms) for each in listed)})" for listed in spellings)


_WRAPPERS = {
    "Truncated": "Truncated(d, lower=, upper=)",
    "Censored": "Censored(d, lower=, upper=)",
    "Table": "Table(parent, ...)",
}


def _quit(session: Session, text: str) -> None:
    raise EOFError


COMMANDS = {
    "load": Command(editing.load, "[MODEL]", "read a file or a library model; alone, read it again"),
    "save": Command(editing.save, "[FILE]", "write the model, as .pgm or another format", writes=True),
    "models": Command(editing.models, "[NAME]", "list the library's models, or print one"),
    "show": Command(editing.show, "[NAME...]", "print the model, with line numbers"),
    "edit": Command(editing.edit, "NAME|LINE", "put a statement back on the prompt, to change it"),
    "drop": Command(editing.drop, "NAME|LINE...", "remove statements"),
    "data": Command(evidence.data, "[FILE...] [--OPTION X]", "attach data, with options as for `ppl run`"),
    "set": Command(evidence.set_values, "NAME = VALUE, ...", "give an input a value"),
    "observe": Command(evidence.observe, "[NAME = VALUE, ...]", "add evidence; alone, list all that is known"),
    "do": Command(evidence.intervene, "NAME = VALUE, ...", "intervene"),
    "retract": Command(evidence.retract, "[NAME...|FILE|data]", "take that back; alone, every `observe` and `do`"),
    "method": Command(evidence.method, "[NAME] [OPTION=X...]", "choose a method, such as `gibbs draws=500 seed=1`"),
    "run": Command(asking.run, "", "answer the model's own queries"),
    "summary": Command(asking.summary, "[NAME...]", "summarise every unknown, or these"),
    "map": Command(asking.most_probable, "[NAME...]", "find the most probable values"),
    "plan": Command(asking.plan, "[QUERY]", "show which method would run, and why"),
    "graph": Command(asking.graph, "", "show each variable's parents"),
    "draw": Command(asking.draw, "FILE [kind=KIND]", "draw `plates`, `factors` or `network` to a file", writes=True),
    "independent": Command(asking.independent, "A, B [| C...]", "test independence, by d-separation"),
    "blanket": Command(asking.blanket, "NAME...", "find the Markov blanket"),
    "fit": Command(asking.fit, "[FILE] [OPTION=X...]", "estimate the parameters, and put them in the model"),
    "simulate": Command(asking.simulate, "[N] [prior] [FILE]", "draw cases, to the screen or a .csv", writes=True),
    "undo": Command(editing.undo, "", "take back the last change"),
    "redo": Command(editing.redo, "", "make it again"),
    "reset": Command(editing.reset, "", "start afresh"),
    "help": Command(_help, "[TOPIC]", "explain a command, a distribution or `distributions`"),
    "quit": Command(_quit, "", "leave; so does Ctrl-D"),
}
_ALIASES = {
    "exit": "quit",
    "q": "quit",
    "?": "help",
    "h": "help",
    "explain": "plan",
    "model": "show",
    "dsep": "independent",
}
# These need no colon.
BARE_WORDS = {*COMMANDS, "exit", "?", "explain"}


def _command(name: str) -> Command:
    if command := COMMANDS.get(_ALIASES.get(name, name)):
        return command
    cure = did_you_mean(f":{name}", [f":{each}" for each in COMMANDS], "`:help` lists them")
    raise ppl.Error(f"there is no command `:{name}`", help=cure)


def _run_command(session: Session, text: str) -> None:
    found = re.fullmatch(r":?\s*([^\s!]*)(!?)\s*(.*?)(?:\s+#\s[^\"`]*)?", text)
    assert found
    name, is_forced, rest = found.groups()
    command = _command(name or "help")
    if (rest and not command.takes) or (not rest and command.takes[:1] not in ("", "[")):
        raise ppl.Error(f"`:{name}` takes {command.takes or 'nothing'}")
    command.run(session, rest, *[bool(is_forced)] * command.writes)


def _is_question(session: Session, text: str) -> bool:
    """Otherwise it is a statement gone wrong, which the parser of statements explains best."""
    tokens = [token for token in scan(text) if token.is_code]
    first, second = tokens[0], tokens[1] if len(tokens) > 1 else None
    if any(token.text == "~" for token in tokens) or first.text in ("for", "while"):
        return False
    is_known = first.kind != "name" or first.text.strip("`") in session.state.draft.subjects
    return (
        is_known
        or second is None
        or not (second.text == "=" or (second.kind == "name" and nearest(first.text, STATEMENTS)))
    )


@within_limits
def carry_out(session: Session, inputs: Sequence[Input], replaced: Entry | None = None) -> None:
    """One input, or several statements that stand or fall together."""
    first = inputs[0]
    session.input = text = "\n".join(each.text for each in inputs)
    # A variable keeps its name, even if a command has the same.
    if first.is_command and first_word(text) not in session.state.draft.subjects:
        _run_command(session, text)
    elif first.is_statement or not _is_question(session, text):
        for entry in editing.add(session, text, replaced):
            if isinstance(entry.statement, tree.Query):
                asking.answer(session, entry.statement)
    else:
        start = next(token.start for token in scan(text) if token.is_code)
        word = first_word(text)
        if (
            text[start:] == word
            and word not in session.state.draft.subjects
            and (close := nearest(word, COMMANDS, 0.75))
        ):
            raise ppl.Error(f"there is no variable or command `{word}`", help=f"did you mean `:{close}`?")
        asking.answer(session, asking.query_in(text[start:]))
