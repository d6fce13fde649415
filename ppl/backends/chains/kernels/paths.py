"""Whole paths: the most probable, and random ones."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from ppl.backends.chains.kernels import blocks as b
from ppl.backends.chains.kernels.logs import column_of, log_sum
from ppl.backends.chains.kernels.products import WIDEST
from ppl.native import simd
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, doubles_at, helper, shifted, shorts_at, stack
from ppl.native.simd import Vector


@helper
def _better(first: tuple[Vector, Vector], second: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
    """Of two scores, each beside its state. The first wins a tie."""
    return simd.larger(second[0], first[0]), simd.if_less(first[0], second[0], second[1], first[1])


@helper
def _best_of_two(scores: Doubles, table: Doubles, i: int, width: int, like: Vector) -> tuple[Vector, Vector]:
    first, second = (
        scores[i] + simd.load(table, i * width, like),
        scores[i + 1] + simd.load(table, (i + 1) * width, like),
    )
    return _better((first, simd.splat(i, like)), (second, simd.splat(i + 1, like)))


@helper
def _best_of_four(scores: Doubles, table: Doubles, i: int, width: int, like: Vector) -> tuple[Vector, Vector]:
    scores, table = shifted(scores, i), shifted(table, i * width)
    best, choice = _better(_best_of_two(scores, table, 0, width, like), _best_of_two(scores, table, 2, width, like))
    return best, choice + i


@helper
def _first_greatest(scores: Doubles, k: int) -> int:
    choice = 0
    for j in range(1, k):
        choice = j if scores[j] > scores[choice] else choice
    return choice


@cache
def viterbi_kernel(lanes: int) -> Kernel[Any]:
    is_wide = lanes == WIDEST

    def viterbi(state: Doubles, job: Ints, part: int, work: Doubles) -> float:
        """Gives the greatest log joint, and leaves its path in `DRAWS`. `BELIEFS` has 16 bits for each padded state."""
        k, like, is_tied = job[b.STATES], simd.zeros(work, lanes), job[b.IS_TIED]
        height, width = (job[b.HEIGHT], job[b.WIDTH]) if is_wide else (lanes, lanes)
        vectors, sources, path = shifted(work, job[b.VECTORS]), shorts_at(job[b.BELIEFS]), doubles_at(job[b.DRAWS])
        now, fresh = (vectors, shifted(vectors, width)) if is_wide else (stack(lanes), stack(lanes))
        links, tables, shifts = shifted(work, job[b.LINKS]), shifted(work, job[b.FORTH]), shifted(work, job[b.SHIFTS])
        emissions, (start, stop) = shifted(work, job[b.EMISSIONS]), b.steps_of(job, part)
        log_joint, last, choice = 0.0, shifted(vectors, 2 * width), 0
        own_links, own_shifts = shifted(work, job[b.OWN_LINKS]), shifted(work, job[b.OWN_SHIFTS])
        b.begin(state, job, work, False)
        b.set_first(now, width, 0.0, -math.inf)
        for first in range(start, stop, b.block_of(job)):
            count = min(job[b.BLOCK], stop - first)
            b.advance(state, job, first, count, work, 0, False)
            taken = 0.0
            if not is_tied:
                for t in range(count):
                    kind = int(own_links[t])
                    path[first + t] = choice = _first_greatest(shifted(emissions, kind * width), k)
                    taken += emissions[kind * width + choice] + own_shifts[kind]
                log_joint += taken
                continue
            for t in range(count):
                table, kind = int(links[t]), int(own_links[t])
                taken += shifts[table] + own_shifts[kind]
                for at in range(0, width, lanes):
                    columns = shifted(tables, table * height * width + at)
                    best = (
                        _best_of_four(now, columns, 0, width, like)
                        if lanes > 2
                        else _best_of_two(now, columns, 0, width, like)
                    )
                    for i in range(4, height, 4):
                        best = _better(best, _best_of_four(now, columns, i, width, like))
                    simd.store(fresh, at, best[0] + simd.load(emissions, kind * width + at, like))
                    simd.store(sources, (first + t) * width + at, best[1])
                for at in range(0, width, lanes):
                    simd.store(now, at, simd.load(fresh, at, like))
            # The scores go back to 0 before they lose digits.
            for at in range(0, width, lanes):
                simd.store(last, at, simd.load(now, at, like))
            choice = _first_greatest(last, k)
            log_joint += taken + last[choice]
            if not math.isfinite(log_joint):
                return float(log_joint)
            for at in range(0, width, lanes):
                simd.store(now, at, simd.load(now, at, like) - last[choice])
        for step in range(stop - 1, start - 1 if is_tied else stop, -1):
            path[step], choice = choice, sources[step * width + choice]
        return log_joint

    return Kernel(viterbi, lanes, keeps_order=True)


@helper
def _drawn(k: int, weights: Doubles, column: Doubles, is_tied: bool, in_logs: bool, u: float, sums: Doubles) -> int:
    total, top = 0.0, log_sum(k, weights, column, is_tied) if in_logs else 0.0
    for i in range(k):
        if in_logs:
            total += math.exp((weights[i] + column[i] if is_tied else weights[i]) - top)
        else:
            total += weights[i] * column[i] if is_tied else weights[i]
        sums[i] = total
    choice = 0
    for i in range(k - 1):
        choice += sums[i] <= u * total
    return choice


def _draw(state: Doubles, job: Ints, part: int, work: Doubles) -> float:
    """Backward, from the filtered weights. `DRAWS` has a row of `PAIRS` uniforms for each step, which become states."""
    k, size, in_logs, is_tied = job[b.STATES], job[b.PAIRS], job[b.IS_IN_LOGS] != 0, job[b.IS_TIED] != 0
    beliefs, draws, sums = b.result(job, b.BELIEFS, work), b.result(job, b.DRAWS, work), shifted(work, job[b.VECTORS])
    start, stop = b.steps_of(job, part)
    b.share_tables(state, job, work, not in_logs)
    for cell in range((stop - 1) * size, stop * size if stop > start else 0):
        draws[cell] = _drawn(k, shifted(beliefs, (stop - 1) * k), sums, False, in_logs, draws[cell], sums)
    for end in range(stop, start + 1, -b.block_of(job)):
        count = min(job[b.BLOCK], end - start - 1)
        b.link(state, job, end - count, count, work, 0, not in_logs)
        for t in range(count - 1, -1, -1):
            step = end - count + t - 1
            for cell in range(step * size, (step + 1) * size):
                column = column_of(job, t, int(draws[cell + size]), work)
                draws[cell] = _drawn(k, shifted(beliefs, step * k), column, is_tied, in_logs, draws[cell], sums)
    return 0.0


draw = Kernel(_draw)
