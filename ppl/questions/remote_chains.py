"""`infer` by a sampler whose chains run on workers, each of which builds the sampler for itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from ppl.backends.mcmc.remote import Bench, Sweeper
from ppl.backends.protocol import Plan
from ppl.errors import ModelError
from ppl.questions.asking import Question
from ppl.questions.sending import Sent, with_files_read
from ppl.questions.wanted import wanted_by
from ppl.results.posterior import Quantity
from ppl.syntax.parser import parse_query
from ppl.syntax.printer import print_query
from ppl.workers import Copies, Workers

# A query's text, or the targets' names.
Asked = str | list[str] | None
_WITH_CHAINS = ("gibbs", "nuts", "mh")


def _bench(sent: Sent, asked: Asked, calls: int) -> Bench:
    if isinstance(asked, str):
        query = parse_query(asked)
        question = Question(sent.compiled(), replace(sent.call, conditions=query.conditions))
        targets: list[Quantity] | None = [wanted_by(query, question)[0]]
    else:
        question = Question(sent.compiled(), sent.call)
        targets = question.targets(asked)
    # A model that is often asked is worth more preparation, and the worker must choose as the caller did.
    question.graph.program.memo["calls"] = calls
    return Bench(lambda sweeper: question.choice(targets, sweeper=sweeper).plan()[1].run())


@contextmanager
def plan_on(workers: Workers, question: Question, targets: list[Quantity] | None) -> Iterator[tuple[str, Plan]]:
    call, program = question.call, question.graph.program
    options = {name: value for name, value in call.options.items() if name != "checkpoint"}
    call = replace(call, data=with_files_read(call.data, program), options=options, conditions=())
    names = None if targets is None else [target.name for target in targets]
    asked = print_query(question.query) if question.query else names
    recipe = partial(_bench, Sent.of(question.compilations, call), asked, program.memo.get("calls", 1))
    with closing(Copies(workers, recipe)) as copies:
        method, plan = question.choice(targets, sweeper=(sweeper := Sweeper(copies))).plan()
        if method not in _WITH_CHAINS:
            cure = f"leave it out, or ask for a `method` that has chains: {', '.join(_WITH_CHAINS)}"
            raise ModelError(f"`{method}` cannot use an `executor`", help=cure)
        copies.begin()
        yield method, plan
        if not sweeper.has_swept:
            raise ModelError("this posterior needs no chains, so it cannot use an `executor`", help="leave it out")
