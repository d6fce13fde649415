"""Handing the smoothed probabilities back to generated code, a block at a time, as the weights of its sums."""

from __future__ import annotations

from ppl.backends.chains.kernels import blocks as b
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, shifted


def _gather(state: Doubles, job: Ints, part: int, work: Doubles) -> float:
    """`OWN_CODE` and `TIE_CODE` read the weights where a pass would have had them write logs. Either may be 0."""
    k, beliefs, (start, stop) = job[b.STATES], b.result(job, b.BELIEFS, work), b.steps_of(job, part)
    own, ties, is_shared = shifted(work, job[b.OWN]), shifted(work, job[b.TIES]), job[b.TABLES] != 0
    if job[b.TIE_CODE] and is_shared:
        b.transpose(b.pairs_at(job, part, 0, 0, work), k * k, job[b.TABLES], k * k, ties, b.tie_stride(job))
        b.generate(job[b.TIE_CODE], state, job, 0, job[b.TABLES], work)
    for first in range(start, stop if job[b.OWN_CODE] or not is_shared else start, b.block_of(job)):
        count = min(job[b.BLOCK], stop - first)
        b.locate(job, first, count, work)
        if job[b.OWN_CODE]:
            b.transpose(shifted(beliefs, first * k), k, count, k, own, job[b.BLOCK])
            b.generate(job[b.OWN_CODE], state, job, first, count, work)
        if job[b.TIE_CODE] and not is_shared:
            b.transpose(b.pairs_at(job, part, first, 0, work), k * k, count, k * k, ties, job[b.BLOCK])
            b.generate(job[b.TIE_CODE], state, job, first, count, work)
    return 0.0


gather = Kernel(_gather)
