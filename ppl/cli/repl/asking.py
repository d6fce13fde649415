"""Queries, and the commands that work something out."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

import ppl
from ppl.cli.repl import charts, evidence, screen
from ppl.cli.repl.arguments import files_in, items_in, options_in, path_in
from ppl.cli.repl.draft import Draft, entries_of, subject
from ppl.cli.repl.editing import with_entries
from ppl.cli.repl.session import Session
from ppl.errors import Source, counted, listing
from ppl.ir import tree
from ppl.ir.labels import show_label
from ppl.questions import queries, simulation
from ppl.questions.asking import Question
from ppl.questions.explanation import explain
from ppl.results.arranging import as_written, element_names
from ppl.results.cases import random_variables, stored_values
from ppl.results.summary import MOST_ROWS, footer
from ppl.results.tables import show_table
from ppl.saving import write_whole
from ppl.storage.rendering import Cases, rendered
from ppl.structure.graph import Graph
from ppl.syntax.parser import parse_query
from ppl.syntax.printer import print_query, print_statement
from ppl.syntax.scanning import scan

_CASES = 5
_MOST_COLUMNS = 10


def _show(session: Session, lines: Iterable[charts.Line], notes: Iterable[str] = (), is_sound: bool = True) -> None:
    is_filtered = bool(session.state.options.get("filtered"))
    given = listing([*["each step's past alone"] * is_filtered, *evidence.facts(session.state)])
    remarks = [("note" if is_sound else "error", each) for each in notes] + [("note", f"given {given}")] * bool(given)
    rows = [*lines, *([each] for each in remarks)]
    screen.write(list(chain.from_iterable([*row, ("", "\n")] for row in rows))[:-1])


def query_in(text: str) -> tree.Query:
    """`Rain | Grass = wet` is short for the same in `P(...)`."""
    return parse_query(text if re.match(r"[pP]\s*\(", text) else f"P({text}\n)" if "#" in text else f"P({text})")


def answer(session: Session, query: tree.Query) -> None:
    found = queries.answer(session.compilations, query, session.state.call, insist=False)
    title = "".join("=" if token.text == "==" else token.text for token in scan(print_query(query)))
    _show(session, charts.reply(title, found), footer(found.posterior), found.posterior.converged)


def run(session: Session, text: str) -> None:
    own = () if text else session.compilations.plain.program.queries
    for at, query in enumerate(own):
        if at:
            screen.say("")
        answer(session, query)
    if not own:
        summary(session, text)


def summary(session: Session, text: str) -> None:
    question = Question(session.compilations, session.state.call)
    posterior = question.infer(question.targets(items_in(text, by_spaces=True) or None))
    found = posterior.summary()
    _show(session, charts.summary(found), found.footer, posterior.converged)


def most_probable(session: Session, text: str) -> None:
    question = Question(session.compilations, session.state.call)
    _show(session, [[("", str(question.maximise(question.targets(items_in(text, by_spaces=True) or None))))]])


def plan(session: Session, text: str) -> None:
    if text:
        question, quantity, _ = queries.prepare(session.compilations, query_in(text), session.state.call)
    else:
        question, quantity = Question(session.compilations, session.state.call), None
    screen.say(str(explain(question.graph, question.choice(quantity and [quantity], ask_all=True))))


def graph(session: Session, text: str) -> None:
    found = session.model.graph
    parents: dict[str, list[str]] = {name: [] for name in found.nodes}
    for parent, child in found.edges:
        parents[child].append(parent)
    rows = [[name, f"<- {', '.join(names)}" if names else ""] for name, names in parents.items()]
    screen.say(show_table(["", ""], rows, left=2))
    screen.note(found.factorisation() if len(rows) <= MOST_ROWS else counted(len(found.edges), "edge"))


def _unrolled(session: Session) -> Graph:
    call = session.state.call
    return session.model.graph.with_data(call.data, call.ignore_unknown)


def independent(session: Session, text: str) -> None:
    pair, given, *extra = [*re.split(r"\||\bgiven\b", text), ""]
    sides = [items_in(side, by_spaces=True) for side in re.split(r";|⊥|\band\b", pair)]
    sides = [[name] for name in sides[0]] if len(sides) == 1 else sides
    if len(sides) != 2 or not all(sides) or any(extra):
        cure = "write `:independent A, B | C`, or with several on a side, `:independent A, B; C | D`"
        raise ppl.ModelError("`:independent` takes two sides", help=cure)
    known = items_in(given, by_spaces=True)
    claim = f"{', '.join(sides[0])} and {', '.join(sides[1])}"
    condition = f" given {', '.join(known)}" * bool(known)
    if _unrolled(session).d_separated(sides[0], sides[1], known):
        screen.say(f"yes: {claim} are independent{condition}")
    else:
        screen.say(f"no: the graph connects {claim}{condition}, so they may be dependent")
    if any(evidence.facts(session.state)):
        screen.note("this is of the model's graph alone; name what is observed after a `|`")


def blanket(session: Session, text: str) -> None:
    screen.say(", ".join(_unrolled(session).view.blanket(items_in(text, by_spaces=True))) or "the blanket is empty")


def draw(session: Session, text: str, may_replace: bool) -> None:
    from ppl.pictures import drawing

    name, options = options_in(text)
    path, call, kind = path_in(name), session.state.call, options.pop("kind", "plates")
    if options or not name:
        raise ppl.Error("`:draw` takes a file and its kind", help="write `:draw model.svg kind=network`")
    if not may_replace:
        session.protect(path, "draw")
    drawing.draw(session.compilations, call if kind == "network" else replace(call, options={}), kind).save(path)
    session.remember(path)
    screen.note(f"drew {path}")


def simulate(session: Session, text: str, may_replace: bool) -> None:
    found = re.fullmatch(r"(?:([0-9]{1,12})(?:\s+|$))?(prior(?:\s+|$))?(.*)", text)
    assert found
    count, is_prior, path = int(found[1] or _CASES), bool(found[2]), path_in(found[3]) if found[3] else None
    if path and path.suffix.lower() != ".csv":
        cure = "write `:simulate 100`, `:simulate 100 prior` or `:simulate 100 cases.csv`"
        raise ppl.Error(f"`{found[3]}` is neither a number of cases nor a .csv file", help=cure)
    if path and not may_replace:
        session.protect(path, "simulate")
    question = Question(session.compilations, session.state.call, is_prior)
    cases = simulation.draw(simulation.forget_evidence(question) if is_prior else question, count)
    if path:
        write_whole(path, rendered(Cases(cases), ".csv"))
        session.remember(path)
        return screen.note(f"wrote {counted(count, 'case')} to {path}")
    batch = simulation.as_batch(cases)
    store, columns, total = batch.store, [], 0
    for variable in random_variables(store.program):
        values = stored_values(batch, variable)
        shown = as_written(values[: MOST_ROWS // 2, :MOST_ROWS], variable.value, store).tolist()
        names = element_names(variable.name, variable.axes, store, np.arange(len(shown)))
        columns += [[name, *map(_cell, row)] for name, row in zip(names, shown)]
        total += len(values)
    # With many elements, the cases go across.
    is_across = len(columns) > _MOST_COLUMNS
    rows = (
        [["", *map(str, range(1, min(count, _CASES) + 1))], *columns] if is_across else list(map(list, zip(*columns)))
    )
    rows = [row[: _CASES + 1] for row in rows] if is_across else rows
    is_cut = len(columns) < total or count > (_CASES if is_across else MOST_ROWS)
    screen.say(show_table(rows[0], rows[1:], left=int(is_across)) if rows else "nothing is random")
    if is_cut:
        screen.note(f"this is only a part; `:simulate {count} cases.csv` writes the whole")


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else show_label(value)


def fit(session: Session, text: str) -> None:
    state, (name, options) = session.state, options_in(text)
    source = replace(state, files=files_in(name)) if name else state
    # The result says the same as the warning.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = session.model.fit(
            source.data, **{**state.shared_options, **({"do": state.do} if state.do else {}), **options}
        )
    fitted = replace(state, draft=_refitted(state.draft, found.model))
    if found.fitted.job.cases is not None and not name:
        # A table of cases is no evidence about the one case that queries ask of.
        fitted = replace(fitted, files=(), sample=None)
    # Starting values in the data would otherwise go on overriding the fitted ones.
    fitted = replace(fitted, values={key: value for key, value in state.values.items() if key not in found.params})
    starts = found.params.keys() & evidence.supplied(fitted).entries.keys()
    session.change(**vars(replace(fitted, values={**fitted.values, **dict.fromkeys(starts)})))
    screen.say(str(found))
    screen.note(f"given {listing(evidence.facts(source)) or 'no data'}")
    detached = "; the table of cases is detached" * (fitted.files != state.files)
    screen.note(f"the model now has these values, which `:undo` takes back{detached}")


def _refitted(draft: Draft, model: ppl.Model) -> Draft:
    """Only the statements that differ are written anew, so that the rest keep their comments."""

    def leaves(statements: tuple[tree.Statement, ...]) -> list[tuple[tree.Statement, tuple[tree.Binder, ...]]]:
        return [each for each in tree.flatten(statements) if not isinstance(each[0], tree.Plate)]

    # Comparing large tables is slow, and a model with no text of its own has no comments to keep.
    if not any(isinstance(entry.spelling, str) for entry in draft.entries):
        return Draft.of(model)
    old, new = set(leaves(draft.statements)), leaves(model.compilations.statements)
    text = "\n".join(print_statement(each[0]) for each in new if each not in old and subject(each[0]))
    edited = with_entries(draft, entries_of(Source("<model>", text)))[0]
    is_same = Counter(leaves(edited.statements)) == Counter(new)
    return edited if is_same else Draft.of(model)
