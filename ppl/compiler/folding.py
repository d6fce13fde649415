"""Joining many terms without making a deep one, since every pass over terms recurses."""

from collections.abc import Callable, Sequence
from functools import reduce

from ppl.ir.terms import Term

# Up to this many terms are joined from left to right, exactly as they were written.
RUN = 16

Join = Callable[[Term, Term], Term]


class Fold:
    """A running result of an associative `join`, whose depth grows as the logarithm of the number of terms."""

    def __init__(self, join: Join, first: Term) -> None:
        self._join = join
        # The results of consecutive runs, with how many terms each holds.
        self._runs = [(first, 1)]

    def add(self, term: Term) -> None:
        runs = self._runs
        runs.append((term, 1))
        while len(runs) > 1 and (runs[-2][1] < RUN or runs[-2][1] == runs[-1][1]):
            (left, before), (right, after) = runs[-2:]
            runs[-2:] = [(self._join(left, right), before + after)]

    def result(self) -> Term:
        return reduce(self._join, (term for term, _ in self._runs))


def folded(join: Join, terms: Sequence[Term]) -> Term:
    fold = Fold(join, terms[0])
    for term in terms[1:]:
        fold.add(term)
    return fold.result()
