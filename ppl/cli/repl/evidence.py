"""The commands that say what is known, and how questions are to be answered."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import ppl
from ppl.backends.registry import method_names, option_names
from ppl.cli.repl import editing, screen
from ppl.cli.repl.arguments import assignments_in, files_in, items_in, key_of, options_in, show_value
from ppl.cli.repl.draft import subject
from ppl.cli.repl.session import SHARED_OPTIONS, Session, State
from ppl.data.sources import Supplied
from ppl.errors import counted, did_you_mean, listing
from ppl.ir import tree
from ppl.questions.asking import Question
from ppl.syntax.parser import parse_event
from ppl.syntax.printer import print_expr, print_statement

_LONGEST_FACT = 60


def observations(state: State) -> list[tree.Observe]:
    return [each for each, _ in tree.flatten(state.draft.statements) if isinstance(each, tree.Observe)]


def facts(state: State) -> Iterator[str]:
    """All that an answer rests on besides its own conditions."""
    texts = [print_statement(each).removeprefix("observe ") for each in observations(state) if not _is_demand(each)]
    texts += [f"{name} = {show_value(value)}" for name, value in state.values.items() if value is not None]
    texts += [f"do({name} = {show_value(value)})" for name, value in state.do.items()]
    yield from (text if len(text) <= _LONGEST_FACT else text[:_LONGEST_FACT] + "..." for text in texts)
    sources = [str(each.path) for each in state.files] or ["the sample data"] * bool(state.sample)
    hidden = [name for name, value in state.values.items() if value is None]
    yield from [f"{', '.join(sources)} without {listing(hidden)}"] if hidden and sources else sources


def _is_demand(statement: tree.Observe) -> bool:
    return statement.value is None and tree.head(statement.target) is not None


def _list_facts(session: Session) -> None:
    screen.say("\n".join(facts(session.state)) or "nothing is observed, and no data is attached")


def supplied(state: State) -> Supplied:
    return Supplied(state.draft.model.compilations.plain.program, state.data, state.call.ignore_unknown)


def data(session: Session, text: str) -> None:
    if not text:
        return _list_facts(session)
    state, new = session.state, files_in(text)
    kept = tuple(old for old in state.files if all(old.path.resolve() != each.path.resolve() for each in new))
    if not state.draft.entries:
        for path, _ in new:
            if not path.is_file():
                raise ppl.DataError(f"there is no file {path}")
        session.change(files=kept + new)
        return screen.note("attached; it is read once there is a model")
    try:
        given = supplied(replace(state, files=new, values={}))
    except ppl.DataError:
        from ppl.learning.jobs import job_of

        cases = job_of(session.compilations, replace(state, files=kept + new).call).cases
        if cases is None:
            raise
        session.change(files=kept + new, sample=None)
        return screen.note(
            f"attached {counted(len(cases), 'independent case')}, which are for `:fit` and not for queries"
        )
    try:
        if kept:
            supplied(replace(state, files=kept + new))
    except ppl.DataError as error:
        error.help = f"`:retract {kept[0].path}` detaches the earlier file"
        raise
    names = [*given.entries, *given.elements, *given.domains]
    # A value that was set or hidden earlier would go on overriding the file.
    values = {name: value for name, value in state.values.items() if name not in names}
    session.change(files=kept + new, sample=None, values=values)
    screen.note(f"attached, with values for {listing(names) or 'nothing'}")


def set_values(session: Session, text: str) -> None:
    _change_if_sound(session, values={**session.state.values, **assignments_in(text)})


def intervene(session: Session, text: str) -> None:
    _change_if_sound(session, do={**session.state.do, **assignments_in(text)})


def _change_if_sound(session: Session, **changes: Any) -> None:
    """A model may still be waiting for other inputs, so then only the names can be checked."""
    compilations, state = session.compilations, replace(session.state, **changes)
    supplied(state)
    compilations.plain.parts("do", state.do, [])
    try:
        Question(compilations, state.call, may_be_impossible=True)
    except ppl.Error as error:
        try:
            Question(compilations, session.state.call, may_be_impossible=True)
        except ppl.Error:
            screen.note(f"not ready to answer yet: {error.message}")
        else:
            raise
    session.change(**changes)


def observe(session: Session, text: str) -> None:
    """It takes what may follow a query's `|`, so `Rain` alone means that it is true."""
    if not text:
        return _list_facts(session)
    variables, statements = session.compilations.plain.program.variables, []
    for item in items_in(text):
        expr = parse_event(item, "<input>")
        if isinstance(expr, tree.Binary) and expr.operator == "==" and tree.head(expr.left):
            is_fixed = not any(isinstance(part, tree.Name) and part.name in variables for part in tree.walk(expr.right))
            statements.append(f"{print_expr(expr.left)} {'=' if is_fixed else '=='} {print_expr(expr.right)}")
        else:
            statements.append(print_expr(expr) + " = true" * bool(tree.head(expr)))
    editing.add(session, "\n".join(f"observe {each}" for each in statements))


def retract(session: Session, text: str) -> None:
    state = session.state
    if not text:
        draft = state.draft.without(lambda each, _: isinstance(each, tree.Observe) and not _is_demand(each))
        state = replace(state, draft=draft, do={})
    elif attached := {each.path.resolve() for each in state.files} & _resolved(text):
        state = replace(state, files=tuple(each for each in state.files if each.path.resolve() not in attached))
    elif text == "data":
        state = replace(state, files=(), sample=None, values={})
    else:
        for item in items_in(text, by_spaces="=" not in text):
            state = _without(state, item)
    left = set(facts(state))
    gone = listing(fact for fact in facts(session.state) if fact not in left)
    session.change(**vars(state))
    screen.note(f"retracted {text or gone or 'nothing'}")


def _resolved(text: str) -> set[Path]:
    return {Path(os.path.expanduser(each)).resolve() for each in (text, text.strip("'\""))}


def _without(state: State, item: str) -> State:
    target = parse_event(item, "<input>")
    target = target.left if isinstance(target, tree.Binary) and tree.head(target.left) else target
    key, is_whole = key_of(target), isinstance(target, tree.Name)

    def is_about(statement: tree.Statement, _: object) -> bool:
        is_observation = isinstance(statement, tree.Observe)
        return is_observation and (key in editing.mentions(statement) if is_whole else subject(statement) == target)

    def kept(given: Mapping[str, Any]) -> dict[str, Any]:
        named = (key, *(name for name in given if name.startswith(f"{key}[")))
        return {name: value for name, value in given.items() if name not in named or value is None}

    found = replace(state, draft=state.draft.without(is_about), values=kept(state.values), do=kept(state.do))
    if (found.draft.entries, found.values, found.do) != (state.draft.entries, state.values, state.do):
        return found
    if is_whole and key in supplied(state).entries:
        # What a file says of it is hidden, and the file stays for the rest.
        return replace(state, values={**state.values, key: None})
    raise ppl.Error(f"nothing is known of `{item}`", help="`:observe` alone lists what is")


def options_of(method: str) -> list[str]:
    return list(dict.fromkeys([*SHARED_OPTIONS, *option_names(method)]))


def method(session: Session, text: str) -> None:
    if text:
        name, given = options_in(text)
        kept = session.state.shared_options if name else session.state.options
        options = {**kept, **({"method": name} if name else {}), **given}
        known = options_of(options.get("method", "auto"))
        for option in given:
            if option not in known:
                cure = did_you_mean(option, known, f"the options are {listing(known, 30)}")
                raise ppl.ModelError(f"there is no option `{option}` here", help=cure)
        session.change(options=options)
    options = dict(session.state.options)
    chosen = [options.pop("method", "auto"), *(f"{name}={show_value(value)}" for name, value in options.items())]
    screen.note(f"method: {' '.join(chosen)}" + f"\nthe methods are auto, {listing(method_names(), 30)}" * (not text))
