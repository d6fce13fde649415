"""One function for each command."""

from __future__ import annotations

import json
import os
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import ppl
from ppl import library
from ppl.cli import output, plots
from ppl.cli.inputs import as_told, pairs_of
from ppl.data.files import read_text
from ppl.data.sources import Overrides
from ppl.errors import counted, did_you_mean
from ppl.factors.binding import needs_no_data
from ppl.ir import tree
from ppl.progress import announce
from ppl.questions import queries, simulation
from ppl.questions.asking import Call, Question, not_converged
from ppl.questions.explanation import explain as explained
from ppl.results.cases import known_variables
from ppl.results.export import arviz_module
from ppl.results.posterior import Quantity
from ppl.results.summary import show_table
from ppl.saving import is_same_file
from ppl.storage.files import NETCDF, WHOLE
from ppl.syntax.parser import parse_query
from ppl.syntax.printer import print_query

_SHARED = (
    *("method", "seed", "threads", "executor", "ignore_unknown", "max_memory"),
    *("chains", "warmup", "draws", "max_sweeps", "scan", "block", "damping", "max_iter", "tol", "filtered"),
    *("batch_size", "restarts", "checkpoint"),
    *("without", "checks", "metric", "target_accept", "max_depth"),
)
_OUT_SUFFIXES = ("", ".json", ".csv", ".txt")
# The commands whose results can be reopened, and those whose draws can go to ArviZ.
_SAVED_WHOLE, _SAVED_FOR_ARVIZ = ("run", "most_probable", "fit", "show"), ("run", "show")


def _assignments(texts: list[str], flag: str) -> dict[str, str]:
    return dict(pairs_of(texts, flag))


def _value(text: str) -> Any:
    """JSON, or else labels written bare, alone or in a list."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        is_list = text.startswith("[") and text.endswith("]") and "[" not in text[1:]
        return [_value(item.strip()) for item in text[1:-1].split(",")] if is_list else text


def _values(texts: list[str], flag: str) -> dict[str, Any]:
    return {name: _value(text) for name, text in _assignments(texts, flag).items()}


def _sample_data(options: Namespace) -> Path | None:
    return None if options.data or Path(options.model).is_file() else library.sample_data(options.model)


def _is_for_arviz(options: Namespace) -> bool:
    return options.command.__name__ in _SAVED_FOR_ARVIZ and Path(options.out or "").suffix.lower() == NETCDF


def check_out(options: Namespace) -> None:
    """Refuse a bad `--out` before any time is spent or any file is lost."""
    out = getattr(options, "out", None)
    if not out:
        return
    given = vars(options)
    files = (*given.get("data", ()), *given.get("new", ()), given.get("table"))
    inputs = [
        ("the model", given.get("model")),
        ("the saved result", given.get("saved")),
        *(("a data file", path) for path in (*files, _sample_data(options) if "model" in given else None)),
    ]
    for role, path in inputs:
        if path and is_same_file(path, out):
            raise ppl.Error(f"`--out` would overwrite {path}, which is {role}", help="write to another file")
    if given.get("checkpoint") and os.path.realpath(given["checkpoint"]) == os.path.realpath(out):
        raise ppl.Error(f"`--out` would overwrite {out}, which is the checkpoint", help="write to another file")
    if os.path.isdir(out):
        raise ppl.Error(f"cannot write {out}: Is a directory")
    if not os.path.isdir(Path(out).parent):
        raise ppl.Error(f"cannot write {out}: there is no folder {Path(out).parent}")
    if _is_for_arviz(options):
        if options.query or options.json:
            raise ppl.Error("a .nc file holds draws, so it cannot go with `-q` or `--json`", help="use `-t`")
        arviz_module()
        return
    suffix, is_reopened = Path(out).suffix.lower(), options.command.__name__ in _SAVED_WHOLE
    if suffix == WHOLE and is_reopened:
        if options.json:
            raise ppl.Error("a .ppl file cannot go with `--json`", help="`ppl show FILE --json` gives it as JSON")
    elif suffix not in _OUT_SUFFIXES:
        cure = f"end its name in {'.ppl, ' * is_reopened}.json, .csv or .txt"
        raise ppl.Error(f"`--out` cannot write a {Path(out).suffix} file", help=cure)


def call_of(options: Namespace, data: Any = None) -> Call:
    arguments = {name: getattr(options, name) for name in _SHARED if name in options}
    arguments["do"] = _values(getattr(options, "do", []), "--do")
    arguments["proposals"] = _assignments(getattr(options, "proposal", []), "--proposal") or None
    arguments["steps"] = _assignments(getattr(options, "step", []), "--step") or None
    files, own = as_told(options, options.data), Overrides(_values(options.set, "--set"))
    return Call.of(
        [data or _sample_data(options), *(files if isinstance(files, list) else [files]), own], arguments, True
    )


def _queries(model: ppl.Model, options: Namespace) -> list[tree.Query]:
    if options.query and options.target:
        raise ppl.ModelError("give either queries or targets, not both")
    own = () if options.target or _is_for_arviz(options) else model.compilations.plain.program.queries
    return [parse_query(text) for text in options.query] or list(own)


def _title(query: tree.Query) -> str:
    """On one line, and still a query, which a comment inside it would spoil."""
    lines = query.span.text.splitlines()
    return print_query(query) if len(lines) > 1 and "#" in query.span.text else " ".join(map(str.strip, lines))


def run(options: Namespace) -> None:
    plots.check(options, (options.model, *options.data))
    model, call = ppl.load(options.model), call_of(options)
    asked = {_title(query): query for query in _queries(model, options)}
    replies, posteriors, stop = dict[str, queries.Reply](), list[ppl.Posterior](), None
    if not asked:
        question = Question(model.compilations, call)
        posterior, stop = _until_interrupted(question, question.targets(options.target))
        posteriors += [] if posterior is None else [posterior]
    for number, (title, query) in enumerate(asked.items()):
        question, quantity, parts = queries.prepare(model.compilations, query, _numbered(call, number))
        posterior, stop = _until_interrupted(question, [quantity])
        if posterior is not None:
            posteriors.append(posterior)
            replies[title] = queries.reply(posterior, quantity, parts)
        if stop:
            break
    if stop and not posteriors:
        raise stop
    if stop and options.out:
        if os.path.isfile(out := Path(options.out)):
            # Part of a run must not take the place of a whole one.
            options.out = str(out.with_suffix(f".partial{out.suffix}"))
        announce(f"the draws so far go to {options.out}")
    # A reader that leaves early, as `head` does, must not cost the warning or the picture.
    with suppress(BrokenPipeError):
        output.write(options, output.Replies(replies) if replies else output.Marginals(posteriors[0]))
    warn_of_faults(posteriors)
    if stop:
        raise stop
    plots.write(options, model, call, asked, posteriors)


def _until_interrupted(
    question: Question, targets: list[Quantity] | None
) -> tuple[ppl.Posterior | None, ppl.Interrupted | None]:
    try:
        return question.infer(targets), None
    except ppl.Interrupted as stop:
        return stop.posterior, stop


def _numbered(call: Call, number: int) -> Call:
    """Each query is a run of its own, so those after the first have checkpoints FILE.2, FILE.3 and so on."""
    path = call.options.get("checkpoint")
    return replace(call, options={**call.options, "checkpoint": f"{path}.{number + 1}"}) if path and number else call


def warn_of_faults(posteriors: list[ppl.Posterior]) -> None:
    for posterior in posteriors:
        if not posterior.converged:
            sys.stderr.write(not_converged(posterior).render().replace("error:", "warning:", 1))


def check(options: Namespace) -> None:
    model, call = ppl.load(options.model), call_of(options)
    program, has_data = model.compilations.plain.program, bool(options.data or options.set or _sample_data(options))
    facts: dict[str, Any] = {"ok": True, "nodes": len(program.nodes), "data_checked": has_data}
    text = f"{options.model}: ok, {counted(len(program.nodes), 'node')}"
    if has_data:
        facts["unknowns"] = Question(model.compilations, call).graph.unknown_elements().size
        text += f", {counted(facts['unknowns'], 'unknown')} with this data"
    if has_data or needs_no_data(program):
        for query in program.queries:
            queries.prepare(model.compilations, query, call)
        if not (has_data or program.queries):
            Question(model.compilations, call)
    output.write(options, output.Plain(text, facts))


def explain(options: Namespace) -> None:
    model, call, found = ppl.load(options.model), call_of(options), {}
    for query in _queries(model, options):
        question, quantity, _ = queries.prepare(model.compilations, query, call)
        found[_title(query)] = explained(question.graph, question.choice([quantity], ask_all=True))
    if not found:
        question = Question(model.compilations, call)
        found[""] = explained(question.graph, question.choice(question.targets(options.target), ask_all=True))
    text = "\n\n".join(f"{title}\n{explanation}".lstrip() for title, explanation in found.items())
    facts = {"plans": [{"query": title or None, **asdict(explanation)} for title, explanation in found.items()]}
    output.write(options, output.Plain(text, facts))


def most_probable(options: Namespace) -> None:
    question = Question(ppl.load(options.model).compilations, call_of(options))
    output.write(options, output.Best(question.maximise(question.targets(options.target))))


def simulate(options: Namespace) -> None:
    model = ppl.load(options.model)
    if options.posterior or options.new or options.redraw:
        if options.prior:
            raise ppl.ModelError("`--prior` cannot go with `--posterior`, `--new` or `--redraw`")
        question = Question(model.compilations, call_of(options))
        drawn = simulation.predictive(question, options.n, as_told(options, options.new, may_lack=True), options.redraw)
        output.write(options, output.Cases(drawn, known_variables(question.graph, drawn)))
        return
    sample, sizes = _sample_data(options), None
    if sample:
        # Fresh cases of the same size are wanted, not the library's own observations back.
        store = Question(model.compilations, Call(sample)).graph.store
        program = store.program
        sizes = {
            name: value
            for name, value in json.loads(read_text(sample)).items()
            if name not in {node.name for node in program.nodes}
        }
        # An array that the user gives has a size of its own.
        given = {*_assignments(options.set, "--set"), *_assignments(options.do, "--do")} & set(program.variables)
        resized = {axis.domain.name for name in given for axis in program.variables[name].axes}
        pinned = (name for name, domain in program.domains.items() if domain.is_open and name not in resized)
        sizes |= {name: list(store.members(program.domains[name])) for name in pinned}
        ragged = {name: domain.size.value for name, domain in program.domains.items() if domain.size.indices}
        sizes |= {name: store.values(lengths) for name, lengths in ragged.items() if name not in resized}
    question = Question(model.compilations, call_of(options, [sizes] if sample else None), options.prior)
    batch = simulation.draw(simulation.forget_evidence(question) if options.prior else question, options.n)
    output.write(options, output.Cases(batch))


def models(options: Namespace) -> None:
    texts = {name: read_text(path) for name, path in library.model_paths().items()}
    if options.name is None:
        titles = {name: text.partition("\n")[0].removeprefix("# ") for name, text in texts.items()}
        output.write(options, output.Plain(show_table(["", ""], list(titles.items()), left=2), titles))
    elif options.name in texts:
        output.write(options, output.Plain(texts[options.name].rstrip(), {options.name: texts[options.name]}))
    else:
        cure = did_you_mean(options.name, texts, "`ppl models` lists them")
        raise ppl.ModelError(f"there is no library model `{options.name}`", help=cure)
