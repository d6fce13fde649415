"""A question that workers help to answer."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ppl.backends.protocol import Plan
from ppl.data.partitions import has_partitions
from ppl.questions.asking import Call, Compilations, Question
from ppl.results.posterior import Answer, Posterior, Quantity
from ppl.workers import Workers


def question_for(compilations: Compilations, call: Call, awaited: frozenset[str] = frozenset()) -> Question:
    """For a call that may have an executor, and partitions."""
    if call.method == "variational" and (call.workers or has_partitions(call.data)):
        return _OverShards(compilations, call, awaited)
    return (_WithRemoteChains if call.workers else Question)(compilations, call, awaited=awaited)


def _workers_of(question: Question) -> Workers:
    assert question.call.workers
    return question.call.workers


class _WithRemoteChains(Question):
    def _planned(self, targets: list[Quantity] | None) -> AbstractContextManager[tuple[str, Plan]]:
        from ppl.questions.remote_chains import plan_on

        return plan_on(_workers_of(self), self, targets)


class _OverShards(Question):
    """If the data is in partitions, `call` and `graph` have the first."""

    def __init__(self, compilations: Compilations, call: Call, awaited: frozenset[str]) -> None:
        from ppl.questions.remote_shards import partitioned

        self._partitions = partitioned(compilations, call) if has_partitions(call.data) else None
        super().__init__(compilations, self._partitions.call if self._partitions else call, awaited=awaited)

    def _planned(self, targets: list[Quantity] | None) -> AbstractContextManager[tuple[str, Plan]]:
        from ppl.questions.remote_shards import plan_on

        return plan_on(_workers_of(self), self, self._partitions, targets)

    def _posterior(self, answer: Answer, method: str, targets: list[Quantity] | None) -> Posterior:
        from ppl.questions.remote_shards import OverPartitions

        return (
            OverPartitions(answer, self, targets) if self._partitions else super()._posterior(answer, method, targets)
        )
