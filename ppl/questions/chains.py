"""What a worker needs to build the sampler of a question for itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from ppl.backends.mcmc.remote import Bench, Sweeper
from ppl.questions import queries
from ppl.questions.asking import Question
from ppl.questions.sending import Sent, with_files_read
from ppl.results.posterior import Quantity
from ppl.syntax.parser import parse_query
from ppl.syntax.printer import print_query
from ppl.workers import Copies, Workers

# A query's text, or the targets' names.
Asked = str | list[str] | None


def _bench(sent: Sent, asked: Asked, calls: int) -> Bench:
    if isinstance(asked, str):
        question, quantity, _ = queries.prepare(sent.compiled(), parse_query(asked), sent.call)
        targets: list[Quantity] | None = [quantity]
    else:
        question = Question(sent.compiled(), sent.call)
        targets = question.targets(asked)
    # A model that is often asked is worth more preparation, and the worker must choose as the caller did.
    question.graph.program.memo["calls"] = calls
    return Bench(lambda sweeper: question.choice(targets, sweeper=sweeper).plan()[1].run())


@contextmanager
def sweeping_on(workers: Workers, question: Question, targets: list[Quantity] | None) -> Iterator[Sweeper]:
    call, program = question.call, question.graph.program
    options = {name: value for name, value in call.options.items() if name != "checkpoint"}
    call = replace(call, data=with_files_read(call.data, program), options=options, conditions=())
    names = None if targets is None else [target.name for target in targets]
    asked = print_query(question.query) if question.query else names
    recipe = partial(_bench, Sent.of(question.compilations, call), asked, program.memo.get("calls", 1))
    with closing(Copies(workers, recipe)) as copies:
        yield Sweeper(copies)
