"""Each kind of result as the document of a `.ppl` file, and back."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

from ppl.compiler.program import Variable
from ppl.data.derived import derive_fixed
from ppl.data.sources import Supplied
from ppl.data.store import Store
from ppl.errors import Error
from ppl.ir.arrays import Members
from ppl.ir.labels import show_literal, show_name
from ppl.learning.protocol import Estimator, Job, Run
from ppl.learning.result import Fit, Fitted
from ppl.model import Model, parse
from ppl.questions import queries
from ppl.questions.asking import Call, Compilations, Question
from ppl.results.assignment import Assignment
from ppl.results.posterior import Posterior, Quantity
from ppl.results.predictions import Predictions
from ppl.storage.answers import SavedAnswer, answer_document
from ppl.storage.evidence import Document, call_document, call_from, data_document, data_from, require_same_evidence
from ppl.storage.predictions import predictions_document, predictions_from
from ppl.syntax.parser import parse_query
from ppl.syntax.printer import print_model
from ppl.version import __version__

Result = Posterior | Assignment | Predictions | Fit | Mapping[str, queries.Reply]


def document_of(result: Result) -> Document:
    """The keys of replies are their queries."""
    if isinstance(result, Fit):
        kind, body = "fit", _fit_document(result)
    elif isinstance(result, Assignment):
        kind, body = "assignment", _assignment_document(result)
    elif isinstance(result, Posterior):
        kind, body = "posterior", _posterior_document(result)
    elif isinstance(result, Predictions):
        kind, body = "predictions", predictions_document(result)
    else:
        kind, body = "replies", _replies_document(result)
    text = print_model(compilations_of(result).statements)
    return {"written_by": __version__, "kind": kind, "model": text, **body}


def compilations_of(result: Result) -> Compilations:
    if isinstance(result, Fit):
        return result.fitted.job.compilations
    if isinstance(result, Predictions):
        compilations: Compilations = result.origin[0]
        return compilations
    one = result if isinstance(result, Posterior | Assignment) else next(iter(result.values())).posterior
    return question_of(one).compilations


def result_from(document: Document, name: str) -> Result:
    model, kind = parse(document["model"], f"<the model in {name}>"), document["kind"]
    if kind == "replies":
        return SavedReplies(model.compilations, document)
    if kind == "predictions":
        return predictions_from(model.compilations, document)
    if kind == "fit":
        return _fit(model, document)
    question = Question(model.compilations, call_from(document["call"]))
    if kind == "assignment":
        return _assignment(question, document)
    return _posterior(question, document, question.targets(document["targets"]))


def question_of(result: Posterior | Assignment) -> Question:
    question = getattr(result.resolve, "__self__", None)
    if not isinstance(question, Question):
        raise Error("this result does not know its model, so it cannot be saved whole", help="save it as .json")
    return question


def _checked_call(question: Question) -> Document:
    document = call_document(question)
    call = replace(call_from(document), conditions=question.call.conditions)
    require_same_evidence(question, Question(question.compilations, call, may_be_impossible=True))
    return document


def _posterior_document(posterior: Posterior) -> Document:
    return {
        "call": _checked_call(question_of(posterior)),
        "targets": None if posterior.targets is None else list(posterior),
        "answer": answer_document(posterior),
    }


def _posterior(question: Question, document: Document, targets: list[Quantity] | None) -> Posterior:
    answer = SavedAnswer(question.graph, document["answer"], lambda: question.infer(targets))
    answer.expect(targets or [])
    return Posterior(answer, document["answer"]["method"], question.resolve, targets)


def _replies_document(replies: Mapping[str, queries.Reply]) -> Document:
    """They share one call, unless its data is complete only with the conditions of each."""
    first, shared = question_of(next(iter(replies.values())).posterior), None
    with suppress(Error):
        shared = _checked_call(Question(first.compilations, replace(first.call, conditions=())))
    listed = []
    for query, (_, posterior) in replies.items():
        call = None if shared else _checked_call(question_of(posterior))
        listed.append({"query": query, "call": call, "answer": answer_document(posterior)})
    return {"call": shared, "replies": listed}


class SavedReplies(dict[str, queries.Reply]):
    """`call` is what they were asked with, apart from their own conditions."""

    def __init__(self, compilations: Compilations, document: Document) -> None:
        self.compilations, self.call = compilations, document["call"] and call_from(document["call"])
        for each in document["replies"]:
            call = self.call or call_from(each["call"])
            question, quantity, parts = queries.prepare(compilations, parse_query(each["query"]), call)
            self[each["query"]] = queries.reply(_posterior(question, each, [quantity]), quantity, parts)


def _assignment_document(best: Assignment) -> Document:
    return {
        "call": _checked_call(question_of(best)),
        "method": best.method,
        "exact": best.exact,
        "log_joint": best.log_joint,
        "values": [{"name": array.name, "values": values} for array, values in best.stored.items()],
    }


def _assignment(question: Question, document: Document) -> Assignment:
    graph, values = question.graph, {}
    for each in document["values"]:
        node = graph.program.variables[each["name"]]
        values[node.stored] = each["values"].reshape(graph.store.count(node.axes))
    return Assignment(graph, values, document["log_joint"], document["method"], question.resolve, document["exact"])


def _fit_document(fit: Fit) -> Document:
    job, estimator, run = fit.fitted
    program, data = job.compilations.plain.program, data_document(estimator.store)
    # With a table of cases, the store may have a plate round the nodes, which the model lacks.
    names = {
        *program.domains,
        *(name for name, each in program.variables.items() if not job.cases or each.role == "data"),
    }
    found = {
        "data": {key: [each for each in listed if each["name"] in names] for key, listed in data.items()},
        "fitted_model": fit.model.to_pgm(),
        "params": [{"name": param.name, "values": run.values[param.name]} for param in estimator.params],
        **{name: getattr(fit, name) for name in ("method", "exact", "converged", "log_likelihood", "notes")},
        "trace": fit.trace,
        "restarts": fit.restarts,
    }
    if all(param.name in program.variables for param in estimator.params):
        return found
    # Written numbers were fitted, so a model that only declares them stands in to name their elements.
    return found | {
        "model": "".join(_declaration(param, estimator.store) for param in estimator.params),
        "data": {key: [] for key in data},
    }


def _declaration(param: Variable, store: Store) -> str:
    def spelt(members: Members) -> str:
        return "bool" if isinstance(members[0], bool) else f"{{{', '.join(map(show_literal, members))}}}"

    axes = ", ".join(spelt(store.members(axis.domain)) for axis in param.axes)
    return f"param {show_name(param.name)}{f'[{axes}]' * bool(axes)}\n"


class _Finished(Estimator):
    def __init__(self, store: Store, document: Document) -> None:
        self.store, self.method, self.is_exact = store, document["method"], document["exact"]
        self.params = [store.program.variables[each["name"]] for each in document["params"]]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Error("a saved fit cannot be run further", help="call `fit` on its `model`")

    given = start = run = _refuse


class _SavedFit(Fit):
    def __init__(self, fitted: Fitted, document: Document) -> None:
        super().__init__(fitted, document["restarts"], Model)
        self._text = document["fitted_model"]

    @cached_property
    def model(self) -> Any:
        return parse(self._text)


def _fit(model: Model, document: Document) -> Fit:
    data = data_from(document["data"])
    estimator = _Finished(Store(Supplied(model.compilations.plain.program, data), derive_fixed), document)
    sizes = (estimator.store.count(param.axes) for param in estimator.params)
    values = {each["name"]: each["values"].reshape(size) for each, size in zip(document["params"], sizes)}
    run = Run(values, document["log_likelihood"], document["trace"], document["converged"], document["notes"])
    return _SavedFit(Fitted(Job(model.compilations, Call(data)), estimator, run), document)
