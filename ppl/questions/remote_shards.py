"""`infer` by `variational`, over shards of a plate on workers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ppl.backends.approximate import without_predictions
from ppl.backends.protocol import Division, Plan
from ppl.backends.variational.answer import SharedPart
from ppl.backends.variational.field import Field
from ppl.backends.variational.shard import Shard
from ppl.compiler.program import Tensor
from ppl.data.domains import OpenDomain
from ppl.data.store import Store
from ppl.errors import DataError, ModelError
from ppl.ir.arrays import Axis, Domain
from ppl.ir.terms import ZERO, const
from ppl.questions.asking import Call, Compilations, Question
from ppl.questions.partitioning import Partitioned, refuse_totals
from ppl.questions.sending import Sent, joined
from ppl.questions.splitting import along_plate, nodes_within, observed_plates, open_domains
from ppl.results.marginal import Marginal
from ppl.results.posterior import Answer, Posterior, Quantity
from ppl.workers import Shards, Workers

_NO_DRAWS = "its factors stayed on the workers"


def local_nodes(store: Store, is_whole: bool) -> frozenset[str]:
    """Those of which each shard has its own elements."""
    for node in () if is_whole else store.program.nodes:
        if node.name in store.entries and not node.axes:
            raise DataError(f"{node} is in no plate, so the partitions cannot each have it", node.span)
    return nodes_within(store, observed_plates(store)[: 1 if is_whole else None])


def shared_domains(compilations: Compilations, call: Call) -> Mapping[str, OpenDomain]:
    store = compilations.store_for(call)
    refuse_totals(store.program, observed_plates(store))
    local, variables = local_nodes(store, False), store.program.variables.values()
    return open_domains(
        store, (each for each in variables if each.role in ("node", "param") and each.name not in local)
    )


def partitioned(compilations: Compilations, call: Call) -> Partitioned:
    if call.do or call.likelihood or call.conditions:
        raise ModelError("partitions cannot be given with `do`, `likelihood` or a query's conditions")
    return Partitioned(compilations, call, shared_domains)


def _shard(sent: Sent, local: frozenset[str]) -> Shard:
    question = Question(sent.compiled(), sent.call)
    return Shard(Field(without_predictions(question.graph), apart=local), local)


@contextmanager
def plan_on(
    workers: Workers, question: Question, partitions: Partitioned | None, targets: list[Quantity] | None
) -> Iterator[tuple[str, Plan]]:
    store = question.graph.store
    parts: Sequence[Any] = partitions.parts if partitions else along_plate(store, question.call, workers.count)
    sent, local = Sent.of(question.compilations, question.call), local_nodes(store, not partitions)
    with closing(Shards(workers, [partial(_shard, sent.with_data(part), local) for part in parts])) as shards:
        shards.begin()
        yield question.choice(targets, division=Division(shards, local, not partitions)).plan()


class OverPartitions(Posterior):
    """Of the nodes that the partitions share, and of targets in their plate, whose rows are numbered end to end."""

    def __init__(self, answer: Answer, question: Question, targets: Sequence[Quantity] | None) -> None:
        assert isinstance(answer, SharedPart)
        shared = [Quantity.of(node) for node in question.graph.latents if node.name not in answer.local]
        # A summary would take a node's size from the first partition.
        named = [each._replace(variable=None) if each.name in answer.gathered else each for each in targets or ()]
        # The question has one partition alone, so it must not be saved as the whole.
        super().__init__(answer, "variational", partial(question.resolve), shared if targets is None else named)
        self._gathered = {name: replace(joined(parts), excuse=_NO_DRAWS) for name, parts in answer.gathered.items()}

    def marginal(self, quantity: Quantity) -> Marginal:
        if (found := self._gathered.get(quantity.name)) is None:
            return super().marginal(quantity)
        store, value = self.answer.graph.store, quantity.value
        count = len(found.moments[0] if found.moments else () if found.probs is None else found.probs)
        rows = Axis.along(Domain(const(count // max(1, store.count(value.axes[1:]))), ZERO), "row")
        return Marginal(quantity.name, Tensor((rows, *value.axes[1:]), value.term, value.domain), store, found)
