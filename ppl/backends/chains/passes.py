"""Running the passes over a job's parts, on threads, and in log space wherever that proves needful."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from ppl.backends.chains.code import Job
from ppl.backends.chains.kernels import blocks as b
from ppl.backends.chains.kernels import gathering, logs, paths, scaled
from ppl.errors import Intractable
from ppl.ir.operations import Numbers
from ppl.native.simd import aligned_zeros
from ppl.results.spares import Spares
from ppl.threads import in_threads

MOST_CELLS = 1 << 30
# With more states than this, keeping the predicted weights costs less than working them out again.
_FEW_STATES, _MOST_KEPT = 32, 1 << 25
_NO_STATE = np.zeros(1)
_spares, _FEWEST_LENT = Spares(), 1 << 14
# What a part's beliefs hold.
_WEIGHTS, _LOGS, _SMOOTHED = range(3)


def room_for(*shape: int) -> Numbers:
    if math.prod(shape) > MOST_CELLS:
        raise Intractable(f"the answer has {math.prod(shape):.3g} numbers; the limit is {MOST_CELLS:,}")
    cells = math.prod(shape)
    return (_spares.lend(cells) if cells >= _FEWEST_LENT else np.empty(cells)).reshape(shape)


class Passes:
    """`state` holds whatever generated code does not read from the data.

    With `pairs`, smoothing also gives the joint distributions of neighbours: by step, or else summed for each table.
    """

    def __init__(self, job: Job, threads: int | None, state: Numbers = _NO_STATE, pairs: str | None = None) -> None:
        self.job, self._threads, self._state, self._blocks = job, threads, state, job.blocks
        self._count, k, tables = job.parts.size - 1, job.states, self._blocks.tables
        self.beliefs, by_step = room_for(job.steps, k), pairs == "by step" or not tables
        has_pairs = pairs is not None and self._blocks.chains.is_tied
        self.pairs = room_for(has_pairs * (job.steps if by_step else self._count * tables), k, k)
        self.record = job.with_fields(
            {b.BELIEFS: self.beliefs, b.PAIRS: self.pairs if has_pairs else 0, b.PAIRS_BY_STEP: by_step}
        )
        if (cuts := None if by_step else job.stream_cuts()) is not None:
            self._cuts = cuts
            self.record[[b.CUTS, b.STREAMS]] = cuts.ctypes.data, b.ABREAST
        elif k > _FEW_STATES and self.beliefs.size <= _MOST_KEPT and self._blocks.chains.is_tied:
            self._predicted = room_for(job.steps, self._blocks.width)
            self.record[b.PREDICTED] = self._predicted.ctypes.data
        self._holds, self._spare = [_WEIGHTS] * self._count, list[Numbers]()

    def _each(self, task: Callable[[int, Numbers], float]) -> float:
        return _over_parts(self.job, self._threads, self._spare, task)

    def _forward_in_logs(self, part: int, work: Numbers) -> float:
        self._holds[part] = _LOGS
        return logs.forward(self._state, self.record, part, work)

    def _forward(self, part: int, work: Numbers, is_final: bool = False) -> float:
        """If the filtered weights are what is wanted, a doubt about them cannot be settled by going back."""
        total = scaled.forward_kernel(self._blocks.lanes)(self._state, self.record, part, work)
        self._holds[part], is_doubtful = _WEIGHTS, work[self.record[b.DOUBT]]
        is_lost = math.isnan(total) or (is_doubtful and (is_final or not self._backward(part, work)))
        return self._forward_in_logs(part, work) if is_lost else total

    def _backward(self, part: int, work: Numbers) -> bool:
        holds, self._holds[part] = self._holds[part], _SMOOTHED
        kernel = logs.backward if holds == _LOGS else scaled.backward_kernel(self._blocks.lanes)
        return holds == _SMOOTHED or kernel(self._state, self.record, part, work) == 0

    def forward(self) -> float:
        """Gives the log total."""
        return self._each(self._forward)

    def backward(self) -> Numbers:
        """After `forward`: each step's smoothed probabilities."""
        self._each(self._backward)
        return self.beliefs

    def smooth(self) -> float:
        """Both passes, a part at a time."""

        def both(part: int, work: Numbers) -> float:
            total = self._forward(part, work)
            if math.isfinite(total):
                self._backward(part, work)
            return total

        return self._each(both)

    def _rows(self) -> Iterator[tuple[int, Numbers]]:
        return (
            (holds, self.beliefs[start:stop])
            for holds, start, stop in zip(self._holds, self.job.parts, self.job.parts[1:])
        )

    def filter(self) -> float:
        """Gives the log total, and leaves each step's filtered probabilities."""
        total = self._each(lambda part, work: self._forward(part, work, is_final=True))
        for holds, rows in self._rows() if math.isfinite(total) else ():
            if holds == _LOGS:
                np.exp(rows, out=rows)
            else:
                rows *= (1 / np.einsum("tk->t", rows))[:, None]
        return total

    def draw(self, size: int, rng: np.random.Generator) -> Numbers:
        """Paths, with shape (steps, size)."""
        draws = rng.random(out=room_for(self.job.steps, size))

        def drawn(part: int, work: Numbers) -> float:
            self._forward(part, work, is_final=True)
            record = self.job.with_fields({b.BELIEFS: self.beliefs, b.DRAWS: draws, b.PAIRS: size})
            record[b.IS_IN_LOGS] = self._holds[part] == _LOGS
            return paths.draw(self._state, record, part, work)

        self._each(drawn)
        return draws.astype(np.int64)

    def gather(self, own: int, tie: int, work: Numbers) -> None:
        """Call the generated functions at these addresses with the smoothed weights, to add up their sums in `work`."""
        record = self.record.copy()
        record[[b.OWN_CODE, b.TIE_CODE]] = own, tie
        for part in range(self._count):
            gathering.gather(self._state, record, part, work)


def most_probable(job: Job, threads: int | None) -> tuple[Numbers, float]:
    """Each step's state, and the log joint."""
    blocks, path = job.blocks, room_for(job.steps)
    sources = room_for(job.steps * blocks.chains.is_tied, (blocks.width + 3) // 4)
    record, viterbi = job.with_fields({b.BELIEFS: sources, b.DRAWS: path}), paths.viterbi_kernel(blocks.lanes)
    return path, _over_parts(job, threads, [], lambda part, work: viterbi(_NO_STATE, record, part, work))


def _over_parts(job: Job, threads: int | None, spare: list[Numbers], task: Callable[[int, Numbers], float]) -> float:
    """The sum of a task's results. `spare` keeps its memory for the next."""

    def run(part: int) -> float:
        try:
            work = spare.pop()
        except IndexError:
            work = aligned_zeros(job.blocks.arena.size)
        found = task(part, work)
        spare.append(work)
        return found

    return sum(in_threads(run, range(job.parts.size - 1), threads), 0.0)
