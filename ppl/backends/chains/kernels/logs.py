"""Forward-backward in log space, for the rare parts that probabilities cannot hold."""

from __future__ import annotations

import math

from ppl.backends.chains.kernels import blocks as b
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, helper, shifted


@helper
def log_sum(k: int, logs: Doubles, column: Doubles, has_column: bool) -> float:
    top, total = -math.inf, 0.0
    for i in range(k):
        top = max(top, logs[i] + column[i] if has_column else logs[i])
    for i in range(k if top > -math.inf else 0):
        total += math.exp((logs[i] + column[i] if has_column else logs[i]) - top)
    return top + math.log(total)


@helper
def column_of(job: Ints, t: int, j: int, work: Doubles) -> Doubles:
    """The ties from each state into `j`, at step `t` of the block."""
    return shifted(work, job[b.BACK] + (int(work[job[b.LINKS] + t]) * job[b.HEIGHT] + j) * job[b.WIDTH])


def _forward(state: Doubles, job: Ints, part: int, work: Doubles) -> float:
    """Gives the log total, and leaves the logs of the filtered probabilities."""
    k, beliefs, earlier = job[b.STATES], b.result(job, b.BELIEFS, work), shifted(work, job[b.VECTORS])
    (start, stop), log_total = b.steps_of(job, part), 0.0
    b.begin(state, job, work, False)
    b.set_first(earlier, k, 0.0, -math.inf)
    for first in range(start, stop, b.block_of(job)):
        count = min(job[b.BLOCK], stop - first)
        b.advance(state, job, first, count, work, 0, False)
        for t in range(count):
            now, kind = shifted(beliefs, (first + t) * k), int(work[job[b.OWN_LINKS] + t])
            for j in range(k):
                predicted = log_sum(k, earlier, column_of(job, t, j, work), True) if job[b.IS_TIED] else 0.0
                now[j] = predicted + work[job[b.EMISSIONS] + kind * job[b.WIDTH] + j]
            size = log_sum(k, now, now, False)
            log_total += size + work[job[b.OWN_SHIFTS] + kind] + work[job[b.SHIFTS] + int(work[job[b.LINKS] + t])]
            if not math.isfinite(log_total):
                return float(log_total)
            for j in range(k):
                now[j] -= size
            earlier = now
    return log_total


def _backward(state: Doubles, job: Ints, part: int, work: Doubles) -> float:
    k, beliefs, vectors = job[b.STATES], b.result(job, b.BELIEFS, work), shifted(work, job[b.VECTORS])
    (start, stop), later, origin = b.steps_of(job, part), vectors, shifted(vectors, k)
    b.share_tables(state, job, work, False)
    b.set_first(origin, k, 0.0, -math.inf)
    if not job[b.IS_TIED] or stop == start:
        for cell in range(start * k, stop * k):
            beliefs[cell] = math.exp(beliefs[cell])
        return 0.0
    for cell in range(job[b.TABLES] * k * k if job[b.PAIRS] and not job[b.PAIRS_BY_STEP] else 0):
        b.pairs_at(job, part, 0, 0, work)[cell] = 0.0
    for j in range(k):
        later[j] = math.exp(beliefs[(stop - 1) * k + j])
    for end in range(stop, start, -b.block_of(job)):
        count = min(job[b.BLOCK], end - start)
        b.link(state, job, end - count, count, work, 0, False)
        for t in range(count - 1, -1, -1):
            step = end - count + t
            now, earlier = shifted(beliefs, step * k), shifted(beliefs, (step - 1) * k) if step > start else origin
            pairs = b.pairs_at(job, part, step, int(work[job[b.LINKS] + t]), work)
            for j in range(k):
                now[j], later[j] = later[j], 0.0
            for j in range(k):
                column = column_of(job, t, j, work)
                predicted = log_sum(k, earlier, column, True)
                for i in range(k):
                    both = now[j] * math.exp(earlier[i] + column[i] - predicted) if now[j] > 0 else 0.0
                    later[i] += both
                    if job[b.PAIRS]:
                        pairs[i * k + j] = both if job[b.PAIRS_BY_STEP] else pairs[i * k + j] + both
    return 0.0


forward, backward = Kernel(_forward, keeps_order=True), Kernel(_backward, keeps_order=True)
